"""Detect the target's corners in an image with sub-pixel accuracy."""

from dataclasses import dataclass, replace
from functools import cache

import cv2
import numpy as np

from edge.core.arrays import BoolArray, FloatArray, ImageArray, IntArray

from . import target
from .chessboard import find_chessboard_grid

MIN_CORNER_COUNT = 12
MIN_MARKER_COUNT = 4  # three markers also decode in a mirrored image
MAX_EDGE_WIDTH = 0.115  # in squares; with more blur, a marker biases the position of the adjacent corner
MAX_CHESSBOARD_EDGE_WIDTH = 0.25
CHESSBOARD_CLEAR_RATIO = 0.3
MAX_SEARCH_SIDE_PX = 1280  # markers are detected at this size or less; corners are refined at full size


class UnusableViewError(Exception):
    """An image is unusable for calibration. The message is a predicate that follows the image's name."""


@dataclass(frozen=True)
class TargetView:
    name: str
    corner_ids: IntArray
    corners_px: FloatArray  # pixel centres are at half-integers, as in the runtime
    is_on_belt: bool = False  # False for a handheld view
    chessboard_shape: tuple[int, ...] | None = None  # the rows and columns of corners in view, if it has no markers

    def select_corners(self, mask: BoolArray) -> "TargetView":
        return replace(self, corner_ids=self.corner_ids[mask], corners_px=self.corners_px[mask])

    @property
    def can_estimate_pose(self) -> bool:
        """Whether the corners are numerous enough, and span more than two lines, to determine a pose."""
        if len(self) < MIN_CORNER_COUNT * 2 / 3:
            return False
        positions = target.get_corner_positions(self.corner_ids)
        singular_values = np.linalg.svd(positions - positions.mean(axis=0))[1]
        return bool(singular_values[-1] > 1.3)

    def __len__(self) -> int:
        return len(self.corner_ids)


def detect_target(
    luma: ImageArray, name: str = "", *, is_on_belt: bool = False, allow_chessboard: bool = False
) -> TargetView:
    """Return the target's corners in `luma`. Raise UnusableViewError if they are too few or blurred."""
    scale = min(MAX_SEARCH_SIDE_PX / max(luma.shape), 1)
    scaled_luma = cv2.resize(luma, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    corners, ids, markers, _ = _get_charuco_detector().detectBoard(scaled_luma)
    if ids is not None and len(markers) >= MIN_MARKER_COUNT:
        corners_px = corners.reshape(-1, 2).astype(float) / scale
        view = TargetView(name, target.convert_to_corner_ids(ids.ravel()), corners_px, is_on_belt)
    elif allow_chessboard and (grid := find_chessboard_grid(scaled_luma)) is not None:
        corner_ids = target.convert_to_corner_ids(np.arange(grid.size // 2), grid.shape[1])
        view = TargetView(name, corner_ids, (grid.reshape(-1, 2) + 0.5) / scale - 0.5, is_on_belt, grid.shape[:2])
    else:
        subject = "target or chessboard" if allow_chessboard else "target"
        raise UnusableViewError(f"shows no {subject}, or one that is blurred, mirrored or too far away")
    if len(view) >= MIN_CORNER_COUNT:
        view = _refine_corners(view, luma)
    if len(view) < MIN_CORNER_COUNT or not view.can_estimate_pose:
        raise UnusableViewError(f"shows only {len(view)} corners, but a block of {MIN_CORNER_COUNT} is required")
    if _measure_edge_width(view, luma) > (MAX_CHESSBOARD_EDGE_WIDTH if view.chessboard_shape else MAX_EDGE_WIDTH):
        raise UnusableViewError("is blurred; focus on the belt and hold the target still")
    return view


@cache
def _get_charuco_detector() -> cv2.aruco.CharucoDetector:
    """Return a detector that decodes slightly blurred markers and accepts corners up to the image border."""
    board_parameters = cv2.aruco.CharucoParameters()
    board_parameters.minMarkers = 1
    board_parameters.tryRefineMarkers = True
    marker_parameters = cv2.aruco.DetectorParameters()
    marker_parameters.perspectiveRemovePixelPerCell = 8
    marker_parameters.perspectiveRemoveIgnoredMarginPerCell = 0.3
    return cv2.aruco.CharucoDetector(target.create_charuco_board(), board_parameters, marker_parameters)


def _get_clear_ratio(view: TargetView) -> float:
    """Return the distance from a corner, in squares, within which there is no other feature."""
    return CHESSBOARD_CLEAR_RATIO if view.chessboard_shape else (1 - target.MARKER_SIZE_RATIO) / 2


def _refine_corners(view: TargetView, luma: ImageArray) -> TargetView:
    """Refine the corners with cornerSubPix, dropping those whose search window crosses the image border.

    The detector's own corners differ by half a pixel between OpenCV versions; those of cornerSubPix do not.
    """
    distances_px = np.linalg.norm(view.corners_px[:, None] - view.corners_px, axis=2)
    distances_squares = np.linalg.norm(
        target.get_corner_positions(view.corner_ids)[:, None] - target.get_corner_positions(view.corner_ids), axis=2
    )
    sides_px = np.where(
        (distances_squares > 0) & (distances_squares < 1.5), distances_px / np.maximum(distances_squares, 1), np.inf
    ).min(axis=1)
    window_radii_px = np.maximum(np.rint(sides_px * _get_clear_ratio(view) - 1.5), 2)
    margins_px = np.minimum(view.corners_px, luma.shape[::-1] - view.corners_px).min(axis=1)
    is_inside = margins_px > window_radii_px + 2
    criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 40, 1e-3)
    refined_px = [
        cv2.cornerSubPix(luma, corner_px.astype(np.float32).reshape(1, 1, 2), (int(radius_px),) * 2, (-1, -1), criteria)
        for corner_px, radius_px in zip(view.corners_px[is_inside], window_radii_px[is_inside], strict=True)
    ]
    return replace(view.select_corners(is_inside), corners_px=np.reshape(refined_px, (-1, 2)).astype(float) + 0.5)


def _measure_edge_width(view: TargetView, luma: ImageArray) -> float:
    """Return the median width of the squares' edges, in squares, along the more blurred axis."""
    positions = target.get_corner_positions(view.corner_ids)
    max_width = 0.0
    offsets = np.linspace(-1, 1, 33) * _get_clear_ratio(view) * 0.75
    for step in ((1, 0), (0, 1)):
        first, second = np.nonzero((positions[:, None] + step == positions).all(axis=2))
        if not len(first):
            return np.inf
        sides_px = view.corners_px[second] - view.corners_px[first]
        middles_px = view.corners_px[first] + sides_px / 2 - 0.5
        samples_px = middles_px[:, None] + offsets[:, None] * (sides_px[:, ::-1] * [1, -1])[:, None]
        x, y = np.ascontiguousarray(samples_px.transpose(2, 0, 1), np.float32)
        profiles = cv2.remap(luma, x, y, cv2.INTER_LINEAR).astype(float)
        levels = (profiles - profiles.min(axis=1, keepdims=True)) / (np.ptp(profiles, axis=1, keepdims=True) + 1)
        max_width = max(max_width, float(np.median(((levels > 0.1) & (levels < 0.9)).mean(axis=1)) * np.ptp(offsets)))
    return max_width
