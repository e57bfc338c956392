"""Distances between items in units of their own size, so that long items that lie side by side stay apart.

An item's *extent* is the symmetric matrix [[xx, xy], [xy, yy]] that maps a circle of diameter 1 to its outline.
"""

from math import sqrt

import numpy as np

from edge.core.arrays import FloatArray

Extent = tuple[float, float, float]  # xx, xy, yy
GATE_SEPARATION = 0.55  # the maximum distance of an item from its predicted position
MIN_SEPARATION = 0.6  # two items are never closer than this, even if one lies partly on the other
MAX_WIDENING_RATIO = 1.4
STEM_SEPARATION = 0.95  # of two items this close, one partly covers the other


def convert_shape_to_extent(shape: FloatArray, scale: float = 1.0) -> Extent:
    """Return the extent of an ellipse with the (2, 2) `shape` of `edge.measurement.ellipse`: twice its square root."""
    (xx, xy), (_, yy) = shape.tolist()
    root_determinant = sqrt(max(xx * yy - xy * xy, 1e-12))
    factor = 2 * scale / sqrt(xx + yy + 2 * root_determinant)
    return factor * (xx + root_determinant), factor * xy, factor * (yy + root_determinant)


def compute_mean_diameters(extents: FloatArray) -> FloatArray:
    """Return the diameter of the circle of equal area, for each row of `extents`."""
    return np.asarray(np.sqrt(np.maximum(extents[..., 0] * extents[..., 2] - extents[..., 1] ** 2, 1e-12)))


def compute_overlaps(states: FloatArray) -> FloatArray:
    """Return the pairwise separations of `states`, each widened towards a circle.

    A box on one half of a round item gives a flat outline, which would not overlap that of the other half.
    """
    means = (states[:, 2] + states[:, 4]) / 2
    deviations = np.maximum(np.hypot(states[:, 2] - means, states[:, 3]), 1e-9)
    increases = np.minimum((MAX_WIDENING_RATIO - 1) * (means - deviations), 2 * deviations) / 2
    circles = means[:, None] * (1, 0, 1)
    extents = (
        circles + increases[:, None] * (1, 0, 1) + (states[:, 2:] - circles) * (1 - increases / deviations)[:, None]
    )
    widened = np.hstack([states[:, :2], extents])
    return compute_pairwise_separations(widened, widened)


def compute_separations(x_offsets: FloatArray, y_offsets: FloatArray, extents: FloatArray) -> FloatArray:
    """Return the length of each offset in units of its (..., 3) extent. Items that touch are about 1 apart."""
    xx, xy, yy = extents[..., 0], extents[..., 1], extents[..., 2]
    determinants = np.maximum(xx * yy - xy * xy, 1e-12)
    return np.asarray(np.hypot(yy * x_offsets - xy * y_offsets, xx * y_offsets - xy * x_offsets) / determinants)


def compute_pairwise_separations(states: FloatArray, other_states: FloatArray) -> FloatArray:
    """Return the separation of each of `states` from each of `other_states`. A row is x, y and an extent."""
    return compute_separations(
        other_states[:, 0] - states[:, :1],
        other_states[:, 1] - states[:, 1:2],
        (states[:, None, 2:] + other_states[:, 2:]) / 2,
    )
