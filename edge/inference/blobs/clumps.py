"""Splits the touching items that have no clear neck, given the size and the shape of the image's other items."""

from collections.abc import Sequence
from itertools import combinations
from statistics import median

import cv2
import numpy as np

from edge.core.arrays import FloatArray
from edge.inference.blobs.contours import Contour
from edge.inference.blobs.shapes import compute_irregularity, list_concavities
from edge.inference.blobs.splitting import MAX_NOTCH_COUNT

MIN_REFERENCE_COUNT = 5  # of regular items, whose median area is the typical one
MAX_REFERENCE_IRREGULARITY = 0.03
MIN_CLUMP_AREA_RATIO = 1.25  # of the typical area
MAX_CLUMP_AREA_RATIO = 6
MIN_PART_AREA_RATIO = 0.35
MAX_PART_AREA_RATIO = 1.8
MIN_CLUMP_IRREGULARITY = 0.03
MIN_NOTCH_DEPTH_RATIO = 0.07  # of the square root of the typical area
MAX_SEAM_RATIO = 1.0
MAX_IRREGULARITY_RATIO = 0.5  # of the parts' mean to the clump's
_SUBPIXEL_SCALE = 8  # `list_concavities` takes integer points


def estimate_typical_area_px(contours: Sequence[Contour]) -> float | None:
    """Return the median area of the regular contours, or None if there are fewer than MIN_REFERENCE_COUNT."""
    shapes = [_measure_shape(contour.points_px) for contour in contours]
    areas_px = [area_px for area_px, irregularity in shapes if area_px and irregularity < MAX_REFERENCE_IRREGULARITY]
    return median(areas_px) if len(areas_px) >= MIN_REFERENCE_COUNT else None


def split_clumps(contours: Sequence[Contour], typical_area_px: float) -> list[Contour]:
    """Cut each oversize, irregular contour between two notches, if that gives regular parts of the typical area.

    Blur and shadows widen the neck between small items. A single item with a waist is not oversize, and stays whole.
    """
    return [
        contour._replace(points_px=part)
        for contour in contours
        for part in _split_clump(contour.points_px, typical_area_px)
    ]


def _split_clump(points_px: FloatArray, typical_area_px: float) -> list[FloatArray]:
    area_px, irregularity = _measure_shape(points_px)
    is_oversize = MIN_CLUMP_AREA_RATIO < area_px / typical_area_px < MAX_CLUMP_AREA_RATIO
    if not is_oversize or irregularity < MIN_CLUMP_IRREGULARITY:
        return [points_px]
    best_parts, best_irregularity = [], MAX_IRREGULARITY_RATIO * irregularity
    for first, second in combinations(_find_notches(points_px, MIN_NOTCH_DEPTH_RATIO * typical_area_px**0.5), 2):
        seam_px = float(np.hypot(*(points_px[first] - points_px[second])))
        if seam_px > MAX_SEAM_RATIO * typical_area_px**0.5:
            continue
        seam = np.linspace(points_px[second], points_px[first], round(seam_px) + 1)[1:-1]
        parts = [
            np.concatenate([points_px[first : second + 1], seam]),
            np.concatenate([points_px[second:], points_px[: first + 1], seam[::-1]]),
        ]
        areas_px, irregularities = np.transpose([_measure_shape(part) for part in parts])
        is_single = areas_px < MAX_PART_AREA_RATIO * typical_area_px  # the other part may be several items
        if areas_px.min() > MIN_PART_AREA_RATIO * typical_area_px and is_single.any():
            part_irregularity = float(np.average(irregularities, weights=areas_px * is_single))
            if part_irregularity < best_irregularity:
                best_parts, best_irregularity = parts, part_irregularity
    return [piece for part in best_parts for piece in _split_clump(part, typical_area_px)] or [points_px]


def _measure_shape(points_px: FloatArray) -> tuple[float, float]:
    """Return the area and the irregularity of a contour."""
    outline = points_px.astype(np.float32)
    return cv2.contourArea(outline), compute_irregularity(outline)


def _find_notches(points_px: FloatArray, min_depth_px: float) -> list[int]:
    """Return the sorted indices of the deepest points of the deepest concavities."""
    indices, depths = list_concavities(np.rint(points_px[:, None] * _SUBPIXEL_SCALE).astype(np.int32))
    deepest = np.argsort(-depths)[:MAX_NOTCH_COUNT]
    return sorted(indices[deepest[depths[deepest] > min_depth_px * _SUBPIXEL_SCALE]].tolist())
