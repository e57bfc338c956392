"""Splits a mask of touching items at its necks, by a watershed of the distance transform, and at its notches."""

from collections.abc import Iterator
from itertools import combinations

import cv2
import numpy as np

from edge.core.arrays import FloatArray, ImageArray, IntArray
from edge.inference.blobs.shapes import compute_solidity, list_concavities, pad_mask

# A neck separates two items if it is narrower than this share of the smaller one's breadth. Two discs that overlap
# by a third of their diameter reach it; the waist of a kidney bean is over 0.85.
MAX_NECK_RATIO = 0.76
MIN_NECK_DEPTH_PX = 0.7  # a shallower saddle is rasterisation noise
KNOB_RADIUS_RATIO = 0.4  # a part with less of its neighbour's radius is a knob, unless its neck is narrow
MAX_KNOB_NECK_RATIO = 0.55
MIN_NOTCH_DEPTH_RATIO = 0.35  # of the inscribed radius
MIN_NOTCH_COSINE = -0.35  # an opening angle under 110 degrees; a natural waist is rounder
MAX_NOTCH_COUNT = 8
MIN_PART_SOLIDITY = 0.88
MIN_PART_AREA_RATIO = 0.25  # of the remainder
_NEIGHBOURS = [(row, column) for row in (-1, 0, 1) for column in (-1, 0, 1) if row or column]


def split_mask(mask: ImageArray) -> Iterator[tuple[ImageArray, tuple[int, int]]]:
    """Yield each item of a binary `mask` as its own mask, with the x and y of that mask's origin."""
    padded = pad_mask(mask)
    distances = cv2.GaussianBlur(cv2.distanceTransform(padded, cv2.DIST_L2, cv2.DIST_MASK_PRECISE), (0, 0), 0.8)
    distances = np.asarray(distances * padded, np.float32)
    labels, peaks = _label_basins(distances)
    labels = _merge_basins(labels, peaks, distances)[labels]
    rows, columns = np.nonzero(padded)
    pixel_labels = labels[rows, columns]
    order = np.argsort(pixel_labels, kind="stable")
    for indices in np.split(order, np.flatnonzero(np.diff(pixel_labels[order])) + 1):
        part_rows, part_columns = rows[indices], columns[indices]
        top, left = int(part_rows.min()), int(part_columns.min())
        part = np.zeros((part_rows.max() - top + 1, part_columns.max() - left + 1), np.uint8)
        part[part_rows - top, part_columns - left] = 1
        yield part, (left - 1, top - 1)


def split_outline(outline: IntArray, radius_px: float) -> list[IntArray]:
    """Cut `outline` between two sharp notches. Long items that lie side by side have these, but no neck.

    `radius_px` is that of the largest inscribed circle.
    """
    indices, depths_px = list_concavities(outline)
    indices = indices[depths_px > max(MIN_NOTCH_DEPTH_RATIO * radius_px, 2)]
    points = outline[:, 0]
    arm_length = max(round(0.7 * radius_px), 3)
    before, after = (points[(indices + step) % len(points)] - points[indices] for step in (-arm_length, arm_length))
    cosines = (before * after).sum(axis=1) / np.maximum(np.hypot(*before.T) * np.hypot(*after.T), 1)
    best_parts, best_solidity = None, max(compute_solidity(outline), MIN_PART_SOLIDITY)
    for first, second in combinations(np.sort(indices[cosines > MIN_NOTCH_COSINE][:MAX_NOTCH_COUNT]), 2):
        point_count = int(np.abs(points[first] - points[second]).max()) + 1
        seam = np.rint(np.linspace(outline[second], outline[first], point_count)[1:-1]).astype(outline.dtype)
        parts = [
            np.concatenate([outline[first : second + 1], seam]),
            np.concatenate([outline[second:], outline[: first + 1], seam[::-1]]),
        ]
        areas_px = sorted(map(cv2.contourArea, parts))
        solidity = max(map(compute_solidity, parts))  # the other part may be several items
        if areas_px[0] > MIN_PART_AREA_RATIO * max(areas_px[1], 1) and solidity > best_solidity:
            best_parts, best_solidity = parts, solidity
    return [piece for part in best_parts for piece in split_outline(part, radius_px)] if best_parts else [outline]


def _label_basins(distances: FloatArray) -> tuple[IntArray, FloatArray]:
    """Label each pixel, from 1, by the local maximum that steepest ascent reaches. Also return those maxima."""
    flat = distances.ravel()
    pixels = np.flatnonzero(flat)
    offsets = np.array([0, *(row * distances.shape[1] + column for row, column in _NEIGHBOURS)])
    lengths = np.array([1, *np.hypot(*np.transpose(_NEIGHBOURS))], np.float32)
    slopes = (flat[pixels[:, None] + offsets] - flat[pixels, None]) / lengths
    positions = np.zeros(flat.size, np.int64)
    positions[pixels] = np.arange(len(pixels))
    parents = positions[pixels + offsets[slopes.argmax(axis=1)]]
    while not np.array_equal(grandparents := parents[parents], parents):
        parents = grandparents
    is_peak = parents == np.arange(len(pixels))
    positions[pixels] = np.cumsum(is_peak)[parents]
    return positions.reshape(distances.shape), np.append(np.float32(0), flat[pixels[is_peak]])


def _merge_basins(labels: IntArray, peaks: FloatArray, distances: FloatArray) -> IntArray:
    """Return the item label of each basin, after merging those that no neck separates, highest saddle first."""
    flat_labels, flat = labels.ravel(), distances.ravel()
    keys, saddles = [], []
    for offset in (1, labels.shape[1]):
        first, second = flat_labels[:-offset], flat_labels[offset:]
        indices = np.flatnonzero((first != second) & (first > 0) & (second > 0))
        keys.append(first[indices] * len(peaks) + second[indices])
        saddles.append(np.minimum(flat[indices], flat[indices + offset]))
    order = np.argsort(-np.concatenate(saddles), kind="stable")
    order = order[np.sort(np.unique(np.concatenate(keys)[order], return_index=True)[1])]
    parents, radii = list(range(len(peaks))), peaks.tolist()

    def find_root(label: int) -> int:
        while parents[label] != label:
            parents[label] = parents[parents[label]]
            label = parents[label]
        return label

    for key, saddle in zip(np.concatenate(keys)[order].tolist(), np.concatenate(saddles)[order].tolist(), strict=True):
        small, large = sorted(map(find_root, divmod(key, len(peaks))), key=radii.__getitem__)
        neck_ratio = MAX_KNOB_NECK_RATIO if radii[small] < KNOB_RADIUS_RATIO * radii[large] else MAX_NECK_RATIO
        if saddle > min(neck_ratio * radii[small], radii[small] - MIN_NECK_DEPTH_PX):
            parents[small] = large
    return np.array([find_root(label) for label in range(len(peaks))])
