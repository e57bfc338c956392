"""The Numba kernels of non-maximum suppression. Boxes are in descending score order.

`limits` holds NMS_IOU_THRESHOLD, MAX_NESTED_IOU and MIN_NESTED_SHARE.
"""

from math import cos, exp, log, sin, sqrt

import numpy as np

from edge.core.arrays import FloatArray, IntArray
from edge.preprocessing.simd import jit_inline, jit_kernel

Corners = tuple[float, float, float, float]


@jit_inline
def _compare_boxes(first: Corners, second: Corners, limits: FloatArray) -> tuple[np.float32, bool]:
    """Return the IoU of two upright boxes, and whether one is nested in the other."""
    width = max(min(first[2], second[2]) - max(first[0], second[0]), 0.0)
    height = max(min(first[3], second[3]) - max(first[1], second[1]), 0.0)
    first_area = (first[2] - first[0]) * (first[3] - first[1])
    second_area = (second[2] - second[0]) * (second[3] - second[1])
    iou = np.float32(width * height / (first_area + second_area - width * height))
    return iou, (iou <= limits[1]) & (width * height >= limits[2] * min(first_area, second_area))


@jit_inline
def _get_corners(boxes: FloatArray, index: int) -> Corners:
    return boxes[index, 0], boxes[index, 1], boxes[index, 2], boxes[index, 3]


@jit_kernel
def select_boxes(boxes: FloatArray, class_ids: IntArray, limits: FloatArray) -> IntArray:
    """Return the indices of the boxes that duplicate no earlier selected box."""
    selected, selected_class_ids = np.empty((2, len(boxes)), np.int64)
    selected_count = 0
    lefts, tops, rights, bottoms = np.empty((4, len(boxes)))
    for index in range(len(boxes)):
        box = _get_corners(boxes, index)
        overlap_count = 0
        for other in range(selected_count):  # no early exit, so that the loop is vectorised
            iou, is_nested = _compare_boxes(box, (lefts[other], tops[other], rights[other], bottoms[other]), limits)
            is_exempt = is_nested & (selected_class_ids[other] != class_ids[index])
            overlap_count += int((iou > limits[0]) & (not is_exempt))
        if not overlap_count:
            lefts[selected_count], tops[selected_count], rights[selected_count], bottoms[selected_count] = box
            selected[selected_count], selected_class_ids[selected_count] = index, class_ids[index]
            selected_count += 1
    return np.asarray(selected[:selected_count])


@jit_inline
def _compute_covariance(oriented_box: FloatArray) -> tuple[float, float, float]:
    """Return the xx, yy and xy terms for a uniform distribution over `oriented_box`."""
    along, across = oriented_box[2] ** 2 / 12, oriented_box[3] ** 2 / 12
    cosine, sine = cos(oriented_box[4]), sin(oriented_box[4])
    return along * cosine**2 + across * sine**2, along * sine**2 + across * cosine**2, (along - across) * cosine * sine


@jit_inline
def _compute_probiou(first: FloatArray, second: FloatArray) -> float:
    """Return one minus the Hellinger distance between the Gaussians of two oriented boxes (arXiv:2106.06072)."""
    first_terms, second_terms = _compute_covariance(first), _compute_covariance(second)
    xx, yy, xy = first_terms[0] + second_terms[0], first_terms[1] + second_terms[1], first_terms[2] + second_terms[2]
    dx, dy = first[0] - second[0], first[1] - second[1]
    determinant = xx * yy - xy**2
    bhattacharyya = (yy * dx**2 + xx * dy**2 - 2 * xy * dx * dy) / (4 * determinant)
    bhattacharyya += log(36 * determinant / (first[2] * first[3] * second[2] * second[3])) / 2
    return 1 - sqrt(1 - exp(-max(bhattacharyya, 0.0)))


@jit_kernel
def select_oriented_boxes(
    oriented_boxes: FloatArray, boxes: FloatArray, class_ids: IntArray, limits: FloatArray
) -> IntArray:
    """Return the indices of the oriented boxes that duplicate no earlier box, selected or not, as Ultralytics does."""
    is_selected = np.ones(len(boxes), np.bool_)
    for index in range(len(boxes)):
        for other in range(index):
            iou, is_nested = _compare_boxes(_get_corners(boxes, index), _get_corners(boxes, other), limits)
            if iou == 0 or (is_nested and class_ids[index] != class_ids[other]):
                continue
            if _compute_probiou(oriented_boxes[index], oriented_boxes[other]) >= limits[0]:
                is_selected[index] = False
                break
    return np.flatnonzero(is_selected)
