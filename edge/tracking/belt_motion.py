"""The motion model of items on a belt. In belt coordinates most are stationary, but one may lag or roll ahead."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np

from edge.core.arrays import FloatArray
from edge.core.observation import Observation
from edge.tracking.association import SIZE_GATE, UNMATCHED_COST, Arrival, CandidatePair, list_candidate_pairs
from edge.tracking.extents import (
    GATE_SEPARATION,
    Extent,
    compute_mean_diameters,
    compute_separations,
    convert_shape_to_extent,
)
from edge.tracking.track import MAX_OBSERVATIONS, Track

GATE_GROWTH_PER_MM = 0.06  # along the belt, per mm of travel since the last observation
MAX_GATE_GROWTH_RATIO = 0.25  # of the length, so that the gate never includes a neighbour
# An item that lags is recognised by its size, to within this log ratio: of two outlines, and of a box.
OUTLINE_SIZE_TOLERANCE = 0.06
BOX_SIZE_TOLERANCE = 0.15
OTHER_SIZE_COST = 0.3  # the fraction of a pair's gain that it loses if the sizes differ by more
MIN_LAG_COST = 0.6  # two items that lag are less likely than one that does not
MAX_LEAD_RATIO = 0.5  # of the belt's travel: how far an item can roll ahead
MIN_SPEED_SAMPLE_MM = 10  # of travel
MAX_COMMON_SLIP = 0.2


@dataclass(eq=False, kw_only=True)
class BeltTrack(Track):
    extent_mm: Extent = (0, 0, 0)
    trailing_miss_count: int = 0  # the misses since its last observation
    has_lagged: bool = False
    # A track that began where this one would be if it had lagged. They are merged unless this one is observed again.
    successor: "BeltTrack | None" = None


class BeltMotionModel:
    """`max_lag_travel_mm` is the longest travel over which an item that lags is still recognised."""

    def __init__(self, max_lag_travel_mm: float) -> None:
        self._max_lag_travel_mm = max_lag_travel_mm
        self._belt_mm = 0.0
        self._speed_ratios: deque[float] = deque(maxlen=15)
        self.lagging_pairs: set[tuple[int, int]] = set()  # of the last `compute_costs`: outside the normal gate

    def advance_tracks(self, tracks: Sequence[BeltTrack], belt_mm: float) -> None:
        """Predict `tracks` for the cycle at `belt_mm`, allowing for the slip that is common to the recent items."""
        slip = 1 - median(self._speed_ratios) if len(self._speed_ratios) > 2 else 0
        for track in tracks:
            track.crossing_mm += slip * (belt_mm - self._belt_mm)
        self._belt_mm = belt_mm

    def compute_costs(self, tracks: Sequence[BeltTrack], observations: Sequence[Observation]) -> list[CandidatePair]:
        """The cost is the squared distance in position and log size, normalised by the gate."""
        predicted = stack_track_states(tracks)
        observed = np.array(
            [(self._belt_mm - each.along_mm, each.across_mm, *_get_extent(each)) for each in observations]
        )
        lags_mm = observed[:, 0] - predicted[:, :1]
        across_mm = observed[:, 1] - predicted[:, 1:2]
        extents_mm = (predicted[:, None, 2:] + observed[:, 2:]) / 2
        last = [track.observations[-1] for track in tracks]
        travel_mm = np.abs(self._belt_mm - np.array([[each.belt_mm] for each in last]))
        gate_mm = GATE_SEPARATION * extents_mm[..., 0]
        growth_mm = np.minimum(GATE_GROWTH_PER_MM * travel_mm, MAX_GATE_GROWTH_RATIO * extents_mm[..., 0])
        size_errors = np.log(compute_mean_diameters(observed[:, 2:]) / compute_mean_diameters(predicted[:, None, 2:]))
        tolerances = np.maximum.outer(*([_get_size_tolerance(each) for each in side] for side in (last, observations)))
        size_costs = np.minimum((size_errors / tolerances) ** 2, 1)
        growth_mm *= size_costs < 1  # an observation of another size at that distance is of a touching neighbour
        separations = compute_separations(lags_mm * gate_mm / (gate_mm + growth_mm), across_mm, extents_mm)
        costs = (separations / GATE_SEPARATION) ** 2 + (size_errors / SIZE_GATE) ** 2
        is_inside_gate = costs < UNMATCHED_COST
        costs += OTHER_SIZE_COST * size_costs * (UNMATCHED_COST - costs)
        across_costs = (across_mm / (0.25 * (extents_mm[..., 2] + np.abs(lags_mm)))) ** 2
        is_lagging = (
            ~is_inside_gate
            & (size_costs + across_costs < 1)
            & (lags_mm > -MAX_LEAD_RATIO * travel_mm)
            & (lags_mm < travel_mm + gate_mm / 2)
            & (travel_mm < self._max_lag_travel_mm)
        )
        rows, columns = np.nonzero(is_lagging)
        costs[rows, columns] = MIN_LAG_COST + (1 - MIN_LAG_COST) * (size_costs + across_costs)[rows, columns]
        self.lagging_pairs = set(zip(rows.tolist(), columns.tolist(), strict=True))
        return list_candidate_pairs(costs)

    def estimate_initial_slip(
        self, tracks: Sequence[BeltTrack], observations: Sequence[Observation], matches: dict[int, int]
    ) -> bool:
        """Until the common slip is known, correct `tracks` by that of `matches`. Return whether they were corrected."""
        if len(self._speed_ratios) > 2 or len(matches) < 2:
            return False
        travels_mm = [self._belt_mm - track.observations[-1].belt_mm for track in tracks]
        slips = [
            (self._belt_mm - observations[index].along_mm - tracks[row].crossing_mm) / travels_mm[row]
            for index, row in matches.items()
            if travels_mm[row] > MIN_SPEED_SAMPLE_MM and (row, index) not in self.lagging_pairs
        ]
        if len(slips) < 2:
            return False
        slip = median(slips)
        for track, travel_mm in zip(tracks, travels_mm, strict=True):
            track.crossing_mm += slip * travel_mm
        return True

    def create_track(self, observation: Observation) -> BeltTrack:
        track = BeltTrack([], 0, 0, 0)
        self.update_state(track, observation)
        return track

    def update_state(self, track: BeltTrack, observation: Observation) -> None:
        for last in track.observations[-1:]:
            if (travel_mm := observation.belt_mm - last.belt_mm) > MIN_SPEED_SAMPLE_MM:
                speed_ratio = (observation.along_mm - last.along_mm) / travel_mm
                if abs(speed_ratio - 1) < MAX_COMMON_SLIP:
                    self._speed_ratios.append(speed_ratio)
        track.crossing_mm = self._belt_mm - observation.along_mm
        track.across_mm = observation.across_mm
        track.diameter_mm = observation.diameter_mm
        track.extent_mm = _get_extent(observation)
        track.observations = [*track.observations[1 - MAX_OBSERVATIONS :], observation]
        track.trailing_miss_count = 0
        track.successor = None

    def predict_arrival(self, track: BeltTrack) -> Arrival:
        return Arrival(track.crossing_mm, GATE_SEPARATION * track.extent_mm[0])


def stack_track_states(tracks: Sequence[BeltTrack]) -> FloatArray:
    """Return rows of crossing_mm, across_mm and the extent."""
    return np.array([(track.crossing_mm, track.across_mm, *track.extent_mm) for track in tracks]).reshape(-1, 5)


def _get_extent(observation: Observation) -> Extent:
    """Return the extent in (crossing_mm, across_mm), whose first axis points against the travel."""
    if not observation.has_outline:
        length_mm, width_mm = observation.footprint
        return length_mm, 0.0, width_mm
    along_mm, skew_mm, across_mm = convert_shape_to_extent(observation.plane_shape_mm2, observation.depth_ratio)
    return along_mm, -skew_mm, across_mm


def _get_size_tolerance(observation: Observation) -> float:
    return OUTLINE_SIZE_TOLERANCE if observation.has_outline and not observation.is_truncated else BOX_SIZE_TOLERANCE
