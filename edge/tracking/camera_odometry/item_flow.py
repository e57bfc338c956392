"""The common displacement of the items between two inference cycles. It needs no tracks, so any shift can be found."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edge.core.arrays import BoolArray, FloatArray
from edge.core.observation import Observation
from edge.measurement.camera_model import CameraModel
from edge.tracking.camera_odometry.flow import Exposure, Flow

MAX_SIZE_LOG_RATIO = 0.08
SEARCH_RATIO = 1.4  # of the drive's travel, in every direction
# Items of different heights and in different lanes agree on a shift to within this.
MATCH_RADIUS_MM = 1.5
MATCH_RADIUS_RATIO = 0.04  # of the travel
MIN_EXPECTED_SUPPORT = 0.25  # of the items: so many moving as expected prove that the belt does, even behind a queue
MIN_UNEXPECTED_SUPPORT = 0.4
MIN_LEAD_RATIO = 1.5  # of the best shift's support over any other's
MAX_CANDIDATE_COUNT = 64
MAX_SINGLE_ERROR_RATIO = 0.2  # one item is no evidence for a shift that is further from the travel, or its opposite
MIN_FIRST_STATIC_COUNT = 4  # before any motion was seen, fewer stationary detections may be parts of the machine
MAX_ITEM_COUNT = 128
NOISE_PX = 0.3


class ItemPositions(NamedTuple):
    exposure: Exposure
    plane_mm: FloatArray  # (n, 2), uncorrected for height
    depth_ratios: FloatArray  # which convert `plane_mm` to true positions
    log_sizes: FloatArray


def locate_items(
    observations: Sequence[Observation], exposure: Exposure, measured_with: CameraModel, calibrated: CameraModel
) -> ItemPositions:
    """Return the positions of `observations`, which were `measured_with` one model, in the `calibrated` model."""
    rows = np.array(
        [
            (*each.plane_centre_mm, each.along_mm, each.across_mm, each.depth_ratio, each.diameter_mm)
            for each in observations[:MAX_ITEM_COUNT]
        ]
    ).reshape(-1, 6)
    plane_mm = rows[:, :2]
    # The measurer's position also allows for the item's thickness. Near the axis, the ratio tends to `depth_ratio`.
    depth_ratios = (np.hypot(*rows[:, 2:4].T) + rows[:, 4]) / (np.hypot(*plane_mm.T) + 1)
    if measured_with is not calibrated:
        plane_mm = calibrated.project_to_belt_plane(measured_with.project_to_image(plane_mm))
    return ItemPositions(exposure, plane_mm, depth_ratios, np.log(np.maximum(rows[:, 5], 1e-3)))


class ItemMatcher:
    def __init__(self) -> None:
        self._fixtures_mm: FloatArray | None = None  # detections that stayed in place while the belt last moved

    def measure_flow(self, first: ItemPositions, second: ItemPositions, expected_mm: float) -> Flow | None:
        """Return the items that share one shift, or None if there is no consensus."""
        before, after = np.nonzero(np.abs(first.log_sizes[:, None] - second.log_sizes) < MAX_SIZE_LOG_RATIO)
        depth_ratios = (first.depth_ratios[before] + second.depth_ratios[after]) / 2
        shifts_mm = (second.plane_mm[after] - first.plane_mm[before]) * depth_ratios[:, None]
        radius_mm = MATCH_RADIUS_MM + MATCH_RADIUS_RATIO * expected_mm
        is_static = np.hypot(*shifts_mm.T) < radius_mm
        is_candidate = np.abs(shifts_mm).max(axis=1, initial=0) < SEARCH_RATIO * expected_mm + radius_mm
        if self._fixtures_mm is not None:
            distances_mm = np.abs(second.plane_mm[after][:, None] - self._fixtures_mm).max(axis=2)
            is_candidate &= ~(is_static & (distances_mm < radius_mm).any(axis=1))
        if not is_candidate.any():
            return None
        item_count = min(len(first.plane_mm), len(second.plane_mm))
        indices = np.flatnonzero(is_candidate)
        indices = indices[_find_consensus(shifts_mm[indices], expected_mm, radius_mm, item_count)]
        may_be_fixtures = self._fixtures_mm is None and is_static[indices].all()
        if len(indices) < (MIN_FIRST_STATIC_COUNT if may_be_fixtures else 1):
            return None
        positions_mm = (first.plane_mm[before[indices]] + second.plane_mm[after[indices]]) / 2
        return Flow("items", positions_mm, shifts_mm[indices], 1 - depth_ratios[indices], NOISE_PX)

    def record_motion(self, first: ItemPositions, second: ItemPositions) -> None:
        """Note that the belt moved between the frames, so that whatever stayed in place is no evidence of a jam."""
        distances_mm = np.abs(second.plane_mm[:, None] - first.plane_mm).max(axis=2)
        self._fixtures_mm = second.plane_mm[(distances_mm < MATCH_RADIUS_MM).any(axis=1)]


def _find_consensus(shifts_mm: FloatArray, expected_mm: float, radius_mm: float, item_count: int) -> BoolArray:
    """Return which of `shifts_mm` agree on the belt's shift; none if that is ambiguous."""
    shifts = shifts_mm[:, 0] + 1j * shifts_mm[:, 1]

    def gather_support(centre: complex) -> BoolArray:
        is_near = np.abs(shifts - centre) < radius_mm
        for _ in range(2):
            if is_near.any():
                is_near = np.abs(shifts - shifts[is_near].mean()) < radius_mm
        return np.asarray(is_near)

    is_expected = gather_support(expected_mm)
    if is_expected.sum() >= max(MIN_EXPECTED_SUPPORT * item_count, min(item_count, 2)):
        return is_expected
    candidates = shifts[:: len(shifts) // MAX_CANDIDATE_COUNT + 1]
    supports = (np.abs(candidates[:, None] - shifts) < radius_mm).sum(axis=1)
    best = candidates[supports.argmax()]
    is_best = gather_support(best)
    rival_support = supports[np.abs(candidates - best) > 2 * radius_mm].max(initial=0)
    is_conclusive = is_best.sum() >= max(MIN_UNEXPECTED_SUPPORT * item_count, MIN_LEAD_RATIO * rival_support)
    is_plausible = min(abs(best - expected_mm), abs(best + expected_mm)) < MAX_SINGLE_ERROR_RATIO * expected_mm
    min_count = 1 if is_plausible else 2 if abs(best) < radius_mm else 3
    return np.asarray(is_best & (is_conclusive and is_best.sum() >= min_count))
