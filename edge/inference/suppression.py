"""Non-maximum suppression (NMS): one detection per item."""

from collections.abc import Callable

import cv2
import numpy as np

from edge.core.arrays import FloatArray, IntArray
from edge.core.detections import Detections

# NMS is class-agnostic, since an item has one class. The threshold is low enough to merge duplicate boxes, and above
# the IoU of touching items.
NMS_IOU_THRESHOLD = 0.55
# The exception is a box inside one of another class, such as a fruit in a cup. Above this IoU they are one item.
MAX_NESTED_IOU = 0.85
MIN_NESTED_SHARE = 0.95  # of the smaller box's area, inside the larger
# An outline that fills less of its box is long and diagonal, so the box also covers its neighbours.
MAX_DIAGONAL_FILL = 0.5
MAX_NEIGHBOUR_OVERLAP = 0.25  # of the smaller outline's area; a duplicate shares more
IndexSelector = Callable[[Detections], IntArray]


def suppress_overlaps(detections: Detections) -> Detections:
    """Apply NMS, and return the remaining detections in descending score order."""
    indices = select_distinct_boxes(detections)
    if detections.contours_px is not None:
        indices = restore_diagonal_neighbours(detections, indices, detections.contours_px.__getitem__)
    return detections[indices]


def select_distinct_boxes(detections: Detections) -> IntArray:
    """Return the indices that NMS keeps, in descending score order."""
    class_ids = detections.class_ids
    if detections.oriented_boxes_px is not None or (class_ids[1:] != class_ids[:-1]).any():
        return select_distinct_boxes_compiled(detections)
    # OpenCV gives the same result for upright boxes of one class, and an RGB model then need not load Numba.
    indices = cv2.dnn.NMSBoxes(detections.rectangles_px, detections.scores, 0, NMS_IOU_THRESHOLD)  # type: ignore[arg-type]
    return np.array(indices, int).ravel()


def select_distinct_boxes_compiled(detections: Detections) -> IntArray:
    """Run `select_distinct_boxes` in Numba, on boxes with positive areas and scores. Equal scores keep their order.

    With 100 items in view OpenCV takes about 1 ms, which is longer than all the other work around an engine.
    """
    from edge.inference import suppression_kernels

    order = np.argsort(-detections.scores.astype(np.float32), kind="stable")
    arguments = (
        np.asarray(detections.boxes_px[order], np.float64),
        np.asarray(detections.class_ids[order], np.int64),
        np.array([NMS_IOU_THRESHOLD, MAX_NESTED_IOU, MIN_NESTED_SHARE], np.float32),
    )
    if detections.oriented_boxes_px is None:
        return np.asarray(order[suppression_kernels.select_boxes(*arguments)])
    return np.asarray(order[suppression_kernels.select_oriented_boxes(detections.oriented_boxes_px[order], *arguments)])


def restore_diagonal_neighbours(
    detections: Detections, kept_indices: IntArray, get_contour: Callable[[int], FloatArray]
) -> IntArray:
    """Return `kept_indices` and those of suppressed detections whose outlines lie beside the kept ones, by score."""
    boxes_px = detections.boxes_px

    def is_diagonal(index: int) -> bool:
        area_px = _compute_area(get_contour(index))
        return bool(0 < area_px < MAX_DIAGONAL_FILL * np.prod(boxes_px[index, 2:] - boxes_px[index, :2]))

    diagonal_indices = {index for index in kept_indices.tolist() if is_diagonal(index)}
    if not diagonal_indices:
        return kept_indices
    kept = kept_indices.tolist()
    order = np.argsort(-detections.scores, kind="stable")
    for index in order[~np.isin(order, kept)].tolist():
        ious = compute_iou_matrix(boxes_px[[index]], boxes_px[kept])[0]
        rivals = [kept[position] for position in np.argsort(-ious)[: (ious > NMS_IOU_THRESHOLD).sum()]]
        if (
            diagonal_indices.issuperset(rivals)
            and is_diagonal(index)
            and all(
                _compute_overlap(get_contour(index), get_contour(rival)) < MAX_NEIGHBOUR_OVERLAP for rival in rivals
            )
        ):
            kept.append(index)
            diagonal_indices.add(index)
    return np.asarray(order[np.isin(order, kept)])


def compute_iou_matrix(first_boxes: FloatArray, second_boxes: FloatArray) -> FloatArray:
    overlap_sizes = np.minimum(first_boxes[:, None, 2:], second_boxes[:, 2:]) - np.maximum(
        first_boxes[:, None, :2], second_boxes[:, :2]
    )
    intersections = np.maximum(overlap_sizes, 0).prod(axis=2)
    areas = [(boxes[:, 2:] - boxes[:, :2]).prod(axis=1) for boxes in (first_boxes, second_boxes)]
    return np.asarray(intersections / (areas[0][:, None] + areas[1] - intersections))


def _compute_area(contour_px: FloatArray) -> float:
    return cv2.contourArea(contour_px.astype(np.float32)) if len(contour_px) else 0


def _compute_overlap(first_px: FloatArray, second_px: FloatArray) -> float:
    """Return the share of the smaller outline's area that is inside the other."""
    points_px = np.vstack([first_px, second_px]).astype(np.int32)
    points_px -= points_px.min(axis=0)
    masks = np.zeros((2, *(points_px.max(axis=0)[::-1] + 1)), np.uint8)
    for mask, polygon_px in zip(masks, np.split(points_px, [len(first_px)]), strict=True):
        cv2.fillPoly(mask, [polygon_px], 1)
    return np.count_nonzero(masks[0] & masks[1]) / min(map(np.count_nonzero, masks))
