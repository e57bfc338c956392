"""Items that do not ride the belt: they slip, roll, stick, queue behind each other, or are taken off.

An item's motion is a function of the belt's position, so it pauses when the belt does. Between `motion_start_mm` and
`motion_end_mm` it loses `lag_ratio` of the belt's travel, and moves across by `drift_ratio` of it.
One that `is_taken_off` disappears when the belt reaches `removal_mm`.
"""

from collections.abc import Collection

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from edge.config.conveyor import BeltConfig
from edge.core.arrays import FloatArray
from edge.sim.scene_items import (
    NEIGHBOURS_PER_LANE,
    BodyArray,
    compute_contact_distances_mm,
    get_lane_centres_mm,
    get_lane_indices,
    get_radii_mm,
)

ITEM_FRACTIONS = {"slipping": 0.03, "rolling": 0.04, "sticking": 0.015, "removal": 0.02}
SLIP_RATIOS = (0.02, 0.08)
ROLL_RATIOS = (-0.4, 0.5)  # a negative lag is a roll ahead of the belt
STICK_TRAVELS_MM = (20, 100)
_MOTION_FIELDS = ("motion_start_mm", "motion_end_mm", "lag_ratio", "drift_ratio", "spin_rad_per_mm")


def advance_bodies(bodies: BodyArray, belt_mm: float | FloatArray) -> BodyArray:
    """Return a copy of `bodies` as they lie at `belt_mm`. `lag_ratio` is 0 where a body rides the belt just then."""
    travel_mm = _compute_active_travel_mm(bodies, belt_mm)
    moved = bodies.copy()
    moved["crossing_mm"] += travel_mm * bodies["lag_ratio"]
    moved["across_mm"] += travel_mm * bodies["drift_ratio"]
    moved["angle"] += travel_mm * bodies["spin_rad_per_mm"]
    moved["lag_ratio"] *= (bodies["motion_start_mm"] <= belt_mm) & (belt_mm < bodies["motion_end_mm"])
    return moved


def is_removed(bodies: BodyArray, belt_mm: float | FloatArray) -> NDArray[np.bool_]:
    return np.asarray(bodies["is_taken_off"] & (bodies["removal_mm"] <= belt_mm))


def compute_total_lags_mm(bodies: BodyArray) -> FloatArray:
    return np.asarray((bodies["motion_end_mm"] - bodies["motion_start_mm"]) * bodies["lag_ratio"])


def add_item_motion(
    caps: BodyArray, parts: Collection[str], belt: BeltConfig, view_mm: FloatArray, end_mm: float, rng: Generator
) -> None:
    """Give some of `caps` a motion of their own, which begins before or within the camera's view.

    `view_mm` is the view's extent along the belt, and `end_mm` is the distance from the camera to the belt's end.
    """
    fractions = [fraction * (part in parts) for part, fraction in ITEM_FRACTIONS.items()]
    if not any(fractions):
        return
    kinds = rng.choice([*ITEM_FRACTIONS, ""], len(caps), p=[*fractions, 1 - sum(fractions)])
    view_length_mm = float(np.ptp(view_mm))
    lane_centres_mm = get_lane_centres_mm(get_lane_indices(caps["across_mm"], belt), belt)
    for index in np.flatnonzero(kinds != "").tolist():
        cap = caps[index]
        start_mm = cap["crossing_mm"] + view_mm[0] + rng.uniform(0.25, 0.6) * view_length_mm
        if kinds[index] == "removal":
            cap["is_taken_off"], cap["removal_mm"] = True, start_mm
            continue
        if kinds[index] == "slipping":
            start_mm = cap["crossing_mm"] + 2 * view_mm[0]
            travel_mm, cap["lag_ratio"] = 1.1 * (end_mm - 2 * view_mm[0]), rng.uniform(*SLIP_RATIOS)
        elif kinds[index] == "sticking":
            travel_mm, cap["lag_ratio"] = rng.uniform(*STICK_TRAVELS_MM), 1
        else:
            travel_mm, cap["lag_ratio"] = rng.uniform(0.1, 0.3) * view_length_mm, rng.uniform(*ROLL_RATIOS)
            slack_mm = max(belt.lane_width_mm / 2 - float(get_radii_mm(cap)), 0)
            if abs(offset_mm := cap["across_mm"] - lane_centres_mm[index]) <= slack_mm:
                cap["drift_ratio"] = (slack_mm * rng.uniform(-1, 1) - offset_mm) / travel_mm
            cap["spin_rad_per_mm"] = rng.uniform(-0.5, 0.5) / cap["major_mm"]
        cap["motion_start_mm"], cap["motion_end_mm"] = start_mm, start_mm + travel_mm
    for index in range(1, len(caps)):
        _queue_behind_leaders(caps[index : index + 1], caps[max(index - NEIGHBOURS_PER_LANE * belt.lanes, 0) : index])


def _compute_active_travel_mm(bodies: BodyArray, belt_mm: float | FloatArray) -> FloatArray:
    return np.asarray(np.clip(belt_mm, bodies["motion_start_mm"], bodies["motion_end_mm"]) - bodies["motion_start_mm"])


def _queue_behind_leaders(cap: BodyArray, leaders: BodyArray) -> None:
    """If `cap` (one row) would run into any of `leaders`, make it ride the belt until it touches, and then follow."""
    if not (cap["lag_ratio"].any() or leaders["lag_ratio"].any()):
        return
    # A rolling item may be anywhere between its first and last position across the belt.
    cap_span_mm, leader_spans_mm = (
        np.sort([bodies["across_mm"], advance_bodies(bodies, np.inf)["across_mm"]], axis=0) for bodies in (cap, leaders)
    )
    apart_mm = np.maximum(cap_span_mm[0] - leader_spans_mm[1], leader_spans_mm[0] - cap_span_mm[1]).clip(0)
    contact_mm = compute_contact_distances_mm(get_radii_mm(cap) + get_radii_mm(leaders), apart_mm)
    gaps_mm = (cap["crossing_mm"] - leaders["crossing_mm"] - contact_mm).clip(0)[contact_mm > 0]
    leaders = leaders[contact_mm > 0]
    # Lags are piecewise linear, so the closest approach is where a motion starts or ends.
    knots_mm = np.concatenate([bodies[name] for bodies in (cap, leaders) for name in _MOTION_FIELDS[:2]])[:, None]
    own_lags_mm, lags_mm = (
        _compute_active_travel_mm(bodies, knots_mm) * bodies["lag_ratio"] for bodies in (cap, leaders)
    )
    if not (lags_mm - own_lags_mm > gaps_mm).any():
        return
    for name in _MOTION_FIELDS:
        cap[name] = 0
    excess_mm = compute_total_lags_mm(leaders) - gaps_mm
    if (is_blocking := excess_mm > 0).any():
        blockers = leaders[is_blocking]
        cap["lag_ratio"] = blockers["lag_ratio"].max()
        cap["motion_start_mm"] = (blockers["motion_start_mm"] + gaps_mm[is_blocking] / blockers["lag_ratio"]).min()
        cap["motion_end_mm"] = cap["motion_start_mm"] + excess_mm.max() / cap["lag_ratio"]
