"""Finds the detections that outline the same item."""

import numpy as np

from edge.core.arrays import BoolArray, FloatArray, IntArray
from edge.core.detections import Detections
from edge.measurement.ellipse import Ellipses
from edge.measurement.jit import require_float64
from edge.preprocessing.simd import jit_inline, jit_kernel

# Of the larger extent along the line between the centres. Two items cannot be this close.
DUPLICATE_DISTANCE_RATIO = 0.25
MAX_NESTED_AREA_RATIO = 0.85  # a box of another class that is this much smaller is an item on or in the other


def find_duplicates(ellipses_px: Ellipses, detections: Detections) -> BoolArray:
    """Return which detections coincide with an earlier one, which has a higher score."""
    sides_px = detections.boxes_px[:, 2:] - detections.boxes_px[:, :2]
    is_duplicate = np.zeros(len(detections), bool)
    centres_px, shapes_px = require_float64(ellipses_px.centres), require_float64(ellipses_px.shapes)
    areas_px = require_float64(sides_px[:, 0] * sides_px[:, 1])
    _mark_duplicates(centres_px, shapes_px, areas_px, detections.class_ids.astype(np.intp), is_duplicate)
    return is_duplicate


@jit_inline
def _is_near_centre(shapes: FloatArray, index: int, x: float, y: float) -> bool:
    xx, xy, yy = shapes[index, 0, 0], shapes[index, 0, 1], shapes[index, 1, 1]
    return bool(yy * x * x - 2 * xy * x * y + xx * y * y < (2 * DUPLICATE_DISTANCE_RATIO) ** 2 * (xx * yy - xy * xy))


@jit_kernel
def _mark_duplicates(
    centres: FloatArray, shapes: FloatArray, areas: FloatArray, class_ids: IntArray, is_duplicate: BoolArray
) -> None:
    for index in range(len(centres)):
        for other in range(index):
            x, y = centres[index, 0] - centres[other, 0], centres[index, 1] - centres[other, 1]
            if _is_near_centre(shapes, index, x, y) or _is_near_centre(shapes, other, x, y):
                area_ratio = min(areas[index], areas[other]) / max(areas[index], areas[other])
                if class_ids[index] == class_ids[other] or area_ratio > MAX_NESTED_AREA_RATIO:
                    is_duplicate[index] = True
                    break
