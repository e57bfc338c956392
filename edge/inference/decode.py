"""Decoding of a network's candidates into one detection per item."""

from dataclasses import replace
from functools import cache

import numpy as np

from edge.core.arrays import FloatArray
from edge.core.detections import Detections
from edge.inference.candidates import (
    CLASS_FIELD,
    FIRST_EXTRA_FIELD,
    INDEX_FIELD,
    SCORE_FIELD,
    decode_box_fields,
)
from edge.inference.layouts import OutputLayout
from edge.inference.masks import MaskDecoder
from edge.inference.suppression import (
    IndexSelector,
    restore_diagonal_neighbours,
    select_distinct_boxes,
    suppress_overlaps,
)
from edge.preprocessing.letterbox import Letterbox

MIN_COARSE_SCORE = 0.5  # at a coarse scale, any bright region gets a low, nonzero score


def to_detections(
    candidates: FloatArray,
    layout: OutputLayout,
    letterbox: Letterbox,
    select_boxes: IndexSelector = select_distinct_boxes,
    masks: FloatArray | None = None,
) -> Detections:
    """Convert candidate rows to one detection per item, in frame pixels and in descending score order."""
    input_size_px = letterbox.width_px, letterbox.height_px
    boxes = decode_box_fields(candidates, layout, *input_size_px)
    sizes = boxes[:, 2:] - boxes[:, :2] if layout.has_corner_boxes else boxes[:, 2:]
    is_valid = (sizes[:, 0] > 0) & (sizes[:, 1] > 0)
    if not is_valid.all():
        candidates, boxes = candidates[is_valid], boxes[is_valid]
    oriented_boxes = None
    if layout.extra_fields == "angle":
        oriented_boxes = np.column_stack([boxes, candidates[:, FIRST_EXTRA_FIELD]])
        cosines, sines = np.abs(np.cos(oriented_boxes[:, 4:])), np.abs(np.sin(oriented_boxes[:, 4:]))
        boxes[:, 2:] = boxes[:, 2:] * cosines + boxes[:, :1:-1] * sines
    if not layout.has_corner_boxes:
        boxes = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
    scores, class_ids = candidates[:, SCORE_FIELD].astype(np.float64), candidates[:, CLASS_FIELD].astype(int)
    detections = Detections(boxes, scores, class_ids, oriented_boxes_px=oriented_boxes)
    indices = select_boxes(detections) if layout.needs_nms else np.argsort(-scores, kind="stable")
    if masks is None:
        return _map_to_frame(detections[indices], letterbox)
    decoder = MaskDecoder(
        masks, input_size_px, candidates[:, FIRST_EXTRA_FIELD:], candidates[:, INDEX_FIELD].astype(int)
    )
    content_boxes = np.clip(boxes, letterbox.content_roi[:2] * 2, letterbox.content_roi[2:] * 2)  # exclude the padding
    get_contour = cache(lambda index: decoder.trace_contour(index, content_boxes[index]))
    if layout.needs_nms:
        indices = restore_diagonal_neighbours(detections, indices, get_contour)
    return _map_to_frame(replace(detections[indices], contours_px=tuple(map(get_contour, indices.tolist()))), letterbox)


def _map_to_frame(detections: Detections, letterbox: Letterbox) -> Detections:
    """Map `detections` from the network's input to the frame. Oriented boxes are not clipped to the ROI."""
    contours_px, oriented_boxes_px = detections.contours_px, detections.oriented_boxes_px
    if contours_px is not None:
        contours_px = tuple(map(letterbox.to_frame_coordinates, contours_px))
    if oriented_boxes_px is not None:
        centres_px = letterbox.to_frame_coordinates(oriented_boxes_px[:, :2], clip=False)
        sizes_px = oriented_boxes_px[:, 2:4] * letterbox.frame_px_per_input_px.mean()
        oriented_boxes_px = np.hstack([centres_px, sizes_px, oriented_boxes_px[:, 4:]])
    boxes_px = letterbox.to_frame_coordinates(detections.boxes_px)
    return Detections(boxes_px, detections.scores, detections.class_ids, contours_px, oriented_boxes_px)


def merge_scales(fine: Detections, coarse: Detections) -> Detections:
    """Merge the detections of a fine and a coarse inference pass.

    Fine boxes inside a coarse box are either blemishes on one item or the items of a cluster. The higher score decides.
    """
    coarse = coarse[coarse.scores >= MIN_COARSE_SCORE]
    centres = (fine.boxes_px[:, None, :2] + fine.boxes_px[:, None, 2:]) / 2
    top_left = coarse.boxes_px[:, :2]
    bottom_right = coarse.boxes_px[:, 2:]
    offsets = (centres - (top_left + bottom_right) / 2) / np.maximum(bottom_right - top_left, 1)
    is_contained = np.linalg.norm(offsets, axis=2) < 0.42
    is_contained &= fine.longer_sides_px[:, None] < 0.75 * coarse.longer_sides_px
    is_single_item = ~(is_contained & (fine.scores[:, None] > coarse.scores)).any(axis=0)
    return suppress_overlaps(
        Detections.concatenate([fine[~is_contained[:, is_single_item].any(axis=1)], coarse[is_single_item]])
    )
