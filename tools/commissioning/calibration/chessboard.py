"""Detect a plain chessboard of any size. Its corners have no identity, so their numbering follows the image."""

import cv2
import numpy as np

from edge.core.arrays import FloatArray, ImageArray

SEED_PATTERN = (3, 3)  # the detector grows this to the largest visible grid
# The long axis of the grid is numbered along this direction. It is oblique, since boards are usually laid square.
REFERENCE_DIRECTION = (1, 0.6)


def find_chessboard_grid(luma: ImageArray) -> FloatArray | None:
    """Return the inner corners as (rows, columns, 2), unmirrored and with no more rows than columns, or None."""
    is_found, corners, grid_types = cv2.findChessboardCornersSBWithMeta(luma, SEED_PATTERN, cv2.CALIB_CB_LARGER)
    if not is_found:
        return None
    grid = corners.reshape(*grid_types.shape[:2], 2).astype(float)
    transposed = grid.transpose(1, 0, 2)
    # A square grid has no long axis, so take the axis that is nearer to the reference direction.
    grid = max(grid, transposed, key=lambda axes: (axes.shape[1], abs(_project_first_row(axes))))
    if _project_first_row(grid) < 0:
        grid = grid[:, ::-1]
    is_mirrored = np.linalg.det([grid[0, -1] - grid[0, 0], grid[-1, 0] - grid[0, 0]]) < 0
    return grid[::-1] if is_mirrored else grid


def _project_first_row(grid: FloatArray) -> float:
    return float((grid[0, -1] - grid[0, 0]) @ REFERENCE_DIRECTION)
