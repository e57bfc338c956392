"""The ChArUco target. All paper sizes have the same pattern, so only the square size varies."""

from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from edge.core.arrays import BoolArray, FloatArray, IntArray

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COLUMNS, ROWS = 10, 7  # with an odd row count, all OpenCV versions generate the same board
MARKER_SIZE_RATIO = 2 / 3  # of a square; corner refinement needs the remaining white margin
PAPER_SIZES_MM = {  # width, height, square side
    "a4": (297.0, 210.0, 25.0),
    "letter": (279.4, 215.9, 25.0),
    "a3": (420.0, 297.0, 36.0),
}
TOP_MARGIN_MM = 9.0
_CELLS_PER_SQUARE = 18
_ID_STRIDE = 1000


def create_charuco_board() -> Any:
    markers = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_4X4_50)
    return cv2.aruco.CharucoBoard((COLUMNS, ROWS), 1.0, MARKER_SIZE_RATIO, markers)


def get_corner_positions(ids: Any) -> FloatArray:
    """Return the positions of the inner corners `ids` on the target, in squares."""
    return np.stack([ids % _ID_STRIDE, ids // _ID_STRIDE], axis=1).astype(float)


def convert_to_corner_ids(indices: Any, column_count: int = COLUMNS - 1) -> IntArray:
    """Convert row-major indices in a grid of inner corners to IDs, which do not depend on the grid's size."""
    rows, columns = np.divmod(indices, column_count)
    return np.asarray(rows * _ID_STRIDE + columns, np.int64)


def render_target_page(paper: str) -> "Figure":
    """Render the target page at true size, as vector graphics."""
    from matplotlib.figure import Figure
    from matplotlib.patches import PathPatch
    from matplotlib.path import Path

    width_mm, height_mm, square_mm = PAPER_SIZES_MM[paper]
    figure = Figure(figsize=(width_mm / 25.4, height_mm / 25.4))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width_mm), ylim=(height_mm, 0))
    axes.set_axis_off()
    left_mm = (width_mm - COLUMNS * square_mm) / 2
    rows, ends = np.nonzero(np.diff(np.pad(_create_black_cell_mask(), [(0, 0), (1, 1)]), axis=1))
    top, start, stop = rows[::2], ends[::2], ends[1::2]
    runs = np.array([[start, top], [stop, top], [stop, top + 1], [start, top + 1]]).transpose(2, 0, 1)
    outline = Path.make_compound_path_from_polys(runs * square_mm / _CELLS_PER_SQUARE + [left_mm, TOP_MARGIN_MM])
    axes.add_patch(PathPatch(outline, facecolor="black", linewidth=0, snap=False))

    ruler_mm = TOP_MARGIN_MM + ROWS * square_mm + 7
    ticks_mm = left_mm + square_mm * np.arange(COLUMNS + 1)
    axes.hlines(ruler_mm, ticks_mm[0], ticks_mm[-1], "black", linewidth=0.5)
    axes.vlines(ticks_mm, ruler_mm - 2, ruler_mm + 2, "black", linewidth=0.5)
    caption = (
        f"Edge Grader target. At true size this line is {COLUMNS * square_mm:g} mm. "
        f"Measure it, divide by {COLUMNS}, and give that as --square-mm. Stick the sheet on a flat, stiff board."
    )
    axes.text(left_mm, ruler_mm + 7, caption, fontsize=8)
    return figure


def _create_black_cell_mask() -> BoolArray:
    """Return the mask of black cells. OpenCV's own rendering rounds some markers off the centres of their squares."""
    chequers = np.indices((ROWS, COLUMNS)).sum(axis=0) % 2 == 0
    is_black = chequers.repeat(_CELLS_PER_SQUARE, axis=0).repeat(_CELLS_PER_SQUARE, axis=1)
    side = round(MARKER_SIZE_RATIO * _CELLS_PER_SQUARE)
    markers = create_charuco_board().getDictionary()
    for marker_id, (top, left) in enumerate(
        np.argwhere(~chequers) * _CELLS_PER_SQUARE + (_CELLS_PER_SQUARE - side) // 2
    ):
        is_black[top : top + side, left : left + side] = markers.generateImageMarker(marker_id, side) == 0
    return np.asarray(is_black)
