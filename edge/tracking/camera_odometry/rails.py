"""The side rails: fixed background that shows whether the camera has moved, and a second reference of length."""

from collections import deque
from statistics import median
from typing import NamedTuple

import cv2
import numpy as np

from edge.core.arrays import FloatArray
from edge.measurement.camera_model import CameraModel
from edge.tracking.camera_odometry.flow import estimate_sigma
from edge.tracking.camera_odometry.plane_grid import PlaneGrid, Span

COLUMN_COUNT = 31
MIN_VISIBLE_COLUMN_COUNT = 9
CLEAR_ROW_COUNT = 10
BOX_MARGIN_PX = 3
MIN_EDGE_CONTRAST = 0.1  # the log ratio of the levels two cells apart
MIN_EDGE_SIGMAS = 6
MIN_EDGE_RATIO = 0.3  # of the strongest edge on the same side
MAX_SIDEWAYS_SHIFT_MM = 8.0
MAX_HEIGHT_ERROR = 0.015
WIDTH_TOLERANCE = 0.02  # edges whose spacing is further from the stated width are not taken for the rails
REFERENCE_GAIN = 0.02  # per cycle. An edge may be the belt's own, which wanders slowly.
MIN_CYCLE_COUNT = 3
SPACING_CYCLE_COUNT = 9
VIEW_MARGIN_MM = 6.0  # an edge that is closer to the border of the view is not found


class RailPositions(NamedTuple):
    """Across positions; NaN for a rail that is not visible."""

    first_mm: float
    last_mm: float


class RailLocator:
    """Finds the first straight edge on each side, searching outward from `inner_span_mm` to `view_span_mm`."""

    def __init__(
        self, camera_model: CameraModel, along_span_mm: Span, inner_span_mm: Span, view_span_mm: Span, factor: int
    ) -> None:
        cell_mm = factor / camera_model.px_per_mm
        along_mm = np.linspace(*along_span_mm, COLUMN_COUNT)
        self._grids = [
            PlaneGrid(camera_model, along_mm, inner_mm + sign * cell_mm * np.arange(max(count, 8)), factor)
            for inner_mm, outer_mm, sign in zip(inner_span_mm, view_span_mm, (-1, 1), strict=True)
            for count in [int(sign * (outer_mm - inner_mm) / cell_mm)]
        ]

    def locate_rails(self, downscaled: FloatArray, item_boxes_px: FloatArray) -> RailPositions:
        return RailPositions(*(_locate_edge_mm(grid, downscaled, item_boxes_px) for grid in self._grids))


class RailMonitor:
    """Compares the rails with where they were, and with `width_mm` about `centre_mm` if the width is stated."""

    def __init__(self, width_mm: float | None, centre_mm: float, view_span_mm: Span) -> None:
        self._width_mm = width_mm
        self._centre_mm = centre_mm
        self._view_span_mm = view_span_mm
        self._reference_mm: FloatArray | None = None
        self._recent_mm = np.full((MIN_CYCLE_COUNT, 2), np.nan)
        self._spacings_mm: deque[float] = deque(maxlen=SPACING_CYCLE_COUNT)

    @property
    def magnification(self) -> float | None:
        """The apparent spacing of the rails over the stated one, or None if either is unknown."""
        return median(self._spacings_mm) / self._width_mm if self._width_mm and self._spacings_mm else None

    def add_positions(self, rails: RailPositions) -> str | None:
        """Return a description of the camera's movement, if the last `MIN_CYCLE_COUNT` cycles agree on one."""
        if (spacing_mm := rails.last_mm - rails.first_mm) > 0:
            self._spacings_mm.append(spacing_mm)
        self._recent_mm = np.vstack([self._recent_mm[1:], self._complete_positions(rails)])
        if not np.ptp(self._recent_mm, axis=0).max() < MAX_SIDEWAYS_SHIFT_MM / 4:
            return None
        rails_mm = self._recent_mm.mean(axis=0)
        if self._reference_mm is None:
            self._reference_mm = rails_mm
        is_stated_width = self._width_mm and abs(np.ptp(rails_mm) / self._width_mm - 1) < WIDTH_TOLERANCE
        offset_mm = abs(rails_mm.mean() - self._centre_mm)
        if is_stated_width and offset_mm > MAX_SIDEWAYS_SHIFT_MM:
            return f"rails belt.width_mm apart are centred {offset_mm:.0f} mm from belt.offset_mm"
        # A change on one side alone is an object beside the belt.
        first_mm, last_mm = shifts_mm = rails_mm - self._reference_mm
        if first_mm * last_mm > 0 and np.abs(shifts_mm).min() > MAX_SIDEWAYS_SHIFT_MM:
            return f"the rails have shifted sideways by {abs(shifts_mm.mean()):.0f} mm in its view"
        widening = (last_mm - first_mm) / np.ptp(self._reference_mm)
        if abs(widening) > MAX_HEIGHT_ERROR and abs(first_mm + last_mm) < abs(last_mm - first_mm) / 2:
            return f"the spacing of the rails has changed by {widening:+.1%} in its view"
        self._reference_mm = self._reference_mm + REFERENCE_GAIN * shifts_mm
        return None

    def _complete_positions(self, rails: RailPositions) -> FloatArray:
        """Infer the position of a rail that has left the view from the other rail."""
        rails_mm = np.array(rails)
        expected_mm = self._reference_mm
        if expected_mm is None and self._width_mm:
            expected_mm = self._centre_mm + np.array([-0.5, 0.5]) * self._width_mm
        if expected_mm is None or np.isnan(rails_mm).sum() != 1:
            return rails_mm
        inferred_mm = expected_mm + np.nansum(rails_mm - expected_mm)
        was_inside, is_inside = (
            ((positions_mm - self._view_span_mm) * (1, -1))[np.isnan(rails_mm)] > VIEW_MARGIN_MM
            for positions_mm in (expected_mm, inferred_mm)
        )
        return np.asarray(inferred_mm if was_inside and not is_inside else rails_mm)


def _locate_edge_mm(grid: PlaneGrid, downscaled: FloatArray, item_boxes_px: FloatArray) -> float:
    levels = cv2.GaussianBlur(np.log(grid.sample_image(downscaled) + 16), (1, 3), 0)
    gradients = levels[2:] - levels[:-2]
    # Items are excluded, because a row of long ones has straight edges too.
    x, y = np.moveaxis(grid.points_px[1:-1], 2, 0)
    boxes_px = item_boxes_px + BOX_MARGIN_PX * np.array([-1, -1, 1, 1])
    is_near = (boxes_px[:, 2:] > (x.min(), y.min())) & (boxes_px[:, :2] < (x.max(), y.max()))
    for left, top, right, bottom in boxes_px[is_near.all(axis=1)].tolist():
        gradients[(x > left) & (x < right) & (y > top) & (y < bottom)] = np.inf
    visible_counts = np.isfinite(gradients).sum(axis=1)
    is_visible = visible_counts >= MIN_VISIBLE_COLUMN_COUNT
    medians = np.sort(gradients, axis=1)[np.arange(len(gradients)), visible_counts // 2]
    strengths = np.where(is_visible, np.abs(medians), 0)
    noise = estimate_sigma(np.sort(strengths)[: 2 * len(strengths) // 3])
    threshold = max(MIN_EDGE_CONTRAST, MIN_EDGE_SIGMAS * noise, MIN_EDGE_RATIO * strengths.max())
    before, centre, after = strengths[:-2], strengths[1:-1], strengths[2:]
    indices = np.flatnonzero((centre > threshold) & (centre > before) & (centre >= after))
    # If items hide the rows just inside an edge, it may be the rail's outer one.
    if not len(indices) or not is_visible[max(indices[0] - CLEAR_ROW_COUNT, 0) : indices[0] + 3].all():
        return np.nan
    index = indices[0]
    fraction = (after[index] - before[index]) / (4 * centre[index] - 2 * (before[index] + after[index]))
    return float(np.interp(index + 2 + fraction, np.arange(len(grid.across_mm)), grid.across_mm))
