"""Scores the shelf monitor's snapshots against the ground truth of each image."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from sqlite3 import Row

import numpy as np

from edge.shelf.snapshot import CapSnapshot, ShelfSnapshot
from edge.sim.shelf_camera import ShelfGroundTruth
from edge.sim.shelf_plant import HOUR_S, ShelfPlant

MAX_MATCH_DISTANCE = 0.3  # in diameters
MAX_PICK_LATENCY_IMAGES = 3


@dataclass(frozen=True)
class ShelfScore:
    """The field names are those of `edge simulate --json`."""

    days: float
    pictures: int
    spoiled_pictures: int
    skipped_pictures: int
    caps: int
    sightings: int
    found_pct: float | None
    found_all_pct: float | None
    phantom: int
    sized_pct: float | None
    cdr_pct: float | None
    diameter_error_pct: float | None
    unhidden_error_pct: float | None
    position_error_mm: float | None
    identity_pct: float | None
    identity_switches: int
    picks: int
    picks_noticed: int
    false_picks: int
    ready_right_pct: float | None
    forecast_pct: float | None
    harvest_error_h: float | None
    harvest_in_range_pct: float | None
    lamp_on_s_per_picture: float | None


class ShelfScorer:
    def __init__(self, plant: ShelfPlant) -> None:
        self._plant = plant
        self._samples = defaultdict[str, list[float]](list)
        self._number_by_cap: dict[int, int] = {}  # each true cap's latest track number
        self._cap_by_number: dict[int, int] = {}  # each track number's latest true cap
        self._any_cap_by_number: dict[
            int, int
        ] = {}  # the same, including caps that are too small or truncated to score
        self._switch_count = self._phantom_count = self._invalid_count = self._skipped_count = 0
        self._switched_caps: set[int] = set()
        self._last_scored_caps: set[int] = set()  # true caps that were scored in the last image that showed them
        self._hours: list[float] = []

    def add_snapshot(self, truth: ShelfGroundTruth, snapshot: ShelfSnapshot) -> None:
        """Score one image. A valid image that the monitor skipped counts as one in which it found nothing."""
        plant = self._plant
        is_invalid = self._plant.troubles.is_image_invalid(truth.hour)
        listed = () if snapshot.stale else snapshot.caps
        if is_invalid:
            self._invalid_count += 1
        if snapshot.stale is not None:
            self._skipped_count += 1
        self._hours.append(truth.hour)
        pairs = _match_caps(truth, listed, plant.config.camera.camera_model.px_per_mm)
        self._phantom_count += len(listed) - len(pairs)
        self._any_cap_by_number |= {cap.number: int(truth.cap_indices[index]) for index, cap in pairs.items()}
        is_scored = truth.is_inside_roi & (truth.diameters_mm >= plant.config.items.smallest_mm)
        self._last_scored_caps = self._last_scored_caps - set(truth.cap_indices.tolist()) | set(
            truth.cap_indices[is_scored].tolist()
        )
        for index in np.flatnonzero(is_scored).tolist():
            if not is_invalid:
                self._samples["found_all"].append(index in pairs)
                if truth.visible_fractions[index] >= 0.5:
                    self._samples["found"].append(index in pairs)
            if index in pairs:
                self._score_identity(int(truth.cap_indices[index]), pairs[index].number)
                self._score_measurement(truth, index, pairs[index], snapshot.taken_at or 0)

    def _score_identity(self, cap: int, number: int) -> None:
        previous_cap = self._cap_by_number.get(number, cap)
        if previous_cap != cap or self._number_by_cap.get(cap, number) != number:
            self._switch_count += 1
            self._switched_caps |= {cap, previous_cap}
        self._number_by_cap[cap] = number
        self._cap_by_number[number] = cap

    def _score_measurement(self, truth: ShelfGroundTruth, index: int, cap: CapSnapshot, taken_at: float) -> None:
        config, values = self._plant.config, self._samples
        true_mm = float(truth.diameters_mm[index])
        error_px = np.abs(cap.centre_px - truth.centres_px[index])
        values["cdr"].append(float(error_px[0] / config.camera.width_px + error_px[1] / config.camera.height_px))
        values["position"].append(float(np.linalg.norm((cap.x_mm, cap.y_mm) - truth.positions_mm[index])))
        values["sized"].append(cap.diameter_mm is not None)
        if cap.diameter_mm is None:
            return
        values["diameter"].append(abs(cap.diameter_mm - true_mm) / true_mm)
        if truth.visible_fractions[index] == 1:
            values["unhidden"].append(values["diameter"][-1])
        if not (harvest_mm := config.shelf.harvest_mm):
            return
        if not config.shelf.harvest_grades and (cap.ready or true_mm >= harvest_mm):
            values["ready"].append(cap.ready == (true_mm >= harvest_mm) or abs(true_mm - harvest_mm) < 0.5)
        remaining_h = self._plant.compute_hour_at_diameter(int(truth.cap_indices[index]), harvest_mm) - truth.hour
        if 0 < remaining_h <= 24 and not cap.ready:
            values["forecast"].append(cap.harvest_at is not None)
            if cap.harvest_at and cap.harvest_window:
                true_at = taken_at + remaining_h * HOUR_S
                values["harvest"].append(abs(cap.harvest_at - true_at) / HOUR_S)
                values["in_range"].append(cap.harvest_window[0] <= true_at <= cap.harvest_window[1])

    def compute_score(self, records: Sequence[Row]) -> ShelfScore:
        """Return the score of the snapshots so far. `records` are the journal's items."""
        outcomes = {record["number"]: record["outcome"] for record in records}
        plant = self._plant
        hours = self._hours or [0.0]
        cutoff_h = hours[-min(MAX_PICK_LATENCY_IMAGES, len(hours))]
        picks = [cap for cap in self._last_scored_caps if plant.pick_times_h[cap] <= cutoff_h]
        reported_picks = [
            self._any_cap_by_number.get(number) for number, outcome in outcomes.items() if outcome == "picked"
        ]
        truly_picked = {cap for cap in reported_picks if cap is not None and np.isfinite(plant.pick_times_h[cap])}

        def compute_mean(name: str, factor: float = 100) -> float | None:
            return round(factor * float(np.mean(self._samples[name])), 3) if self._samples[name] else None

        self._samples["identity"] = [cap not in self._switched_caps for cap in self._number_by_cap]
        return ShelfScore(
            days=round(hours[-1] / 24, 2),
            pictures=len(self._hours),
            spoiled_pictures=self._invalid_count,
            skipped_pictures=self._skipped_count,
            caps=len(self._number_by_cap),
            sightings=len(self._samples["found"]),
            found_pct=compute_mean("found"),
            found_all_pct=compute_mean("found_all"),
            phantom=self._phantom_count,
            sized_pct=compute_mean("sized"),
            cdr_pct=compute_mean("cdr"),
            diameter_error_pct=compute_mean("diameter"),
            unhidden_error_pct=compute_mean("unhidden"),
            position_error_mm=compute_mean("position", 1),
            identity_pct=compute_mean("identity"),
            identity_switches=self._switch_count,
            picks=len(picks),
            picks_noticed=len(truly_picked.intersection(picks)),
            false_picks=len(reported_picks) - len(truly_picked),  # unpicked, phantom or duplicate
            ready_right_pct=compute_mean("ready"),
            forecast_pct=compute_mean("forecast"),
            harvest_error_h=compute_mean("harvest", 1),
            harvest_in_range_pct=compute_mean("in_range"),
            lamp_on_s_per_picture=round(plant.lamp_on_s / len(hours), 2) if plant.config.shelf.lamp else None,
        )


def _match_caps(truth: ShelfGroundTruth, listed: tuple[CapSnapshot, ...], px_per_mm: float) -> dict[int, CapSnapshot]:
    """Match greedily by distance, one to one. Return the listed caps by their index in `truth`."""
    centres_px = np.array([cap.centre_px for cap in listed]).reshape(-1, 2)
    distances = np.linalg.norm(truth.centres_px[:, None] - centres_px, axis=2) / truth.diameters_mm[:, None] / px_per_mm
    pairs: dict[int, int] = {}
    for true_index, listed_index in sorted(
        np.argwhere(distances < MAX_MATCH_DISTANCE).tolist(), key=lambda pair: distances[tuple(pair)]
    ):
        if true_index not in pairs and listed_index not in pairs.values():
            pairs[true_index] = listed_index
    return {true_index: listed[listed_index] for true_index, listed_index in pairs.items()}
