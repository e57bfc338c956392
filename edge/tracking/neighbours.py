"""Fixed-radius neighbour search on a uniform grid."""

import numpy as np

from edge.core.arrays import FloatArray, IntArray


def find_nearby_pairs(points: FloatArray, other_points: FloatArray, radius: float) -> tuple[IntArray, IntArray]:
    """Return index pairs into two non-empty (n, 2) arrays: all within `radius`, and some up to three times as far.

    The time and the memory are proportional to the number of pairs, apart from one sort.
    """
    cells = np.floor(np.vstack([points, other_points]) / radius).astype(np.int64)
    cells -= cells.min(axis=0)
    row_length = cells[:, 0].max() + 2  # an empty column separates the rows
    keys, other_keys = np.split(cells[:, 1] * row_length + cells[:, 0], [len(points)])
    order = np.argsort(other_keys, kind="stable")
    # The 3 x 3 cells around a point are three contiguous ranges of keys.
    middle_keys = (keys[:, None] + row_length * np.array([-1, 0, 1])).ravel()
    starts = np.searchsorted(other_keys[order], middle_keys - 1)
    counts = np.searchsorted(other_keys[order], middle_keys + 1, side="right") - starts
    sorted_indices = np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
    return np.repeat(np.arange(len(middle_keys)) // 3, counts), order[sorted_indices]
