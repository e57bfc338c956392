"""Selection of the candidates in a network's raw output, and decoding of their box fields.

A candidate row holds four box fields, the score, the class ID, its index in the output, and then any extra fields.
"""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from edge.core.arrays import FloatArray
from edge.inference.layouts import GRID_STRIDES_PX, UNUSED_SLOT, OutputLayout, compute_grid_shapes

SCORE_FIELD, CLASS_FIELD, INDEX_FIELD, FIRST_EXTRA_FIELD = 4, 5, 6, 7
MIN_UNUSED_SLOT_SCORE = 0.5  # a higher score in an unused slot shows that the class numbering is wrong
# Exports do not state their box encoding. In pixels, boxes within these limits would be specks in the top left corner.
MAX_NORMALISED_VALUE = 2
MAX_GRID_OFFSET, MAX_LOG_SIZE = 40, 6


class PassOutput(NamedTuple):
    """The result of one inference pass, on the host."""

    candidates: FloatArray
    row_count: int  # before filtering by score
    masks: FloatArray | None = None  # (prototypes or candidates, height, width)


def assemble_rows(outputs: Sequence[FloatArray], layout: OutputLayout) -> FloatArray:
    """Return the three-dimensional tensor that `layout` describes, from the model's `outputs`."""
    if layout.assembly == "yolov7_nms":  # batch index, corners, class, score
        return outputs[0][None, :, [1, 2, 3, 4, 6, 5]]
    if layout.assembly != "boxes_and_logits":
        return outputs[layout.rows_index]
    slot_class_ids = np.array(layout.slot_class_ids)
    scores = 0.5 + 0.5 * np.tanh(outputs[1][0].astype(np.float32) / 2)  # a sigmoid that cannot overflow
    scores[(slot_class_ids == UNUSED_SLOT) & (scores <= MIN_UNUSED_SLOT_SCORE)] = 0
    return np.column_stack([outputs[0][0], scores.max(axis=1), slot_class_ids[scores.argmax(axis=1)]])[None]


def split_fields(rows: FloatArray, layout: OutputLayout) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return views of the box, score and decoded extra fields of `rows`, each with one column per candidate."""
    fields = rows[0] if layout.is_fields_first else rows[0].T
    extra_start = len(fields) - layout.extra_field_count
    return fields[:4], fields[4:extra_start], fields[extra_start : extra_start + layout.decoded_extra_count]


def compute_scores(rows: FloatArray, layout: OutputLayout) -> FloatArray:
    """Return the score of each candidate's best class."""
    score_fields = split_fields(rows, layout)[1]
    if not layout.has_class_scores:
        return np.asarray(score_fields[0], np.float32)
    scores = score_fields[layout.has_objectness :].max(axis=0).astype(np.float32, copy=False)
    return np.asarray(scores * score_fields[0] if layout.has_objectness else scores)


def filter_candidates(rows: FloatArray, layout: OutputLayout, min_score: float) -> FloatArray:
    """Return the candidate rows with score >= `min_score`. The TensorRT backend has its own kernel."""
    scores = compute_scores(rows, layout)
    indices = np.flatnonzero(scores >= min_score)
    boxes, score_fields, extras = (fields[:, indices] for fields in split_fields(rows, layout))
    class_ids = score_fields[layout.has_objectness :].argmax(axis=0) if layout.has_class_scores else score_fields[1]
    return np.column_stack([boxes.T, scores[indices], class_ids, indices, extras.T])


def read_pass_output(
    outputs: Sequence[FloatArray], layout: OutputLayout, rows: FloatArray, min_score: float
) -> PassOutput:
    """Filter `rows`, which were assembled from `outputs`, on the host."""
    masks = None if layout.masks_index is None else outputs[layout.masks_index][0]
    return PassOutput(filter_candidates(rows, layout, min_score), layout.get_row_dimensions(rows.shape)[0] or 0, masks)


def are_grid_offsets(boxes: FloatArray) -> bool:
    """Return whether YOLOX's `boxes` are undecoded, as they are unless it is exported with --decode_in_inference."""
    return bool((np.abs(boxes[:, :2]) < MAX_GRID_OFFSET).all() and (boxes[:, 2:] < MAX_LOG_SIZE).all())


def decode_box_fields(candidates: FloatArray, layout: OutputLayout, width_px: int, height_px: int) -> FloatArray:
    """Return the four box fields of `candidates` in pixels of a `width_px` x `height_px` network input."""
    boxes = candidates[:, :4].astype(np.float64)
    if layout.has_grid_offsets and are_grid_offsets(boxes):
        grid_shapes = np.array(compute_grid_shapes(width_px, height_px))
        level_starts = np.cumsum([0, *map(prod, grid_shapes[:-1])])
        indices = candidates[:, INDEX_FIELD].astype(int)
        levels = np.searchsorted(level_starts, indices, side="right") - 1
        rows, columns = np.divmod(indices - level_starts[levels], grid_shapes[levels, 1])
        boxes = np.column_stack([boxes[:, 0] + columns, boxes[:, 1] + rows, np.exp(boxes[:, 2:])])
        return np.asarray(boxes * np.array(GRID_STRIDES_PX)[levels, None])
    if layout.is_detr or (np.abs(boxes) <= MAX_NORMALISED_VALUE).all():
        boxes *= [width_px, height_px] * 2
    return boxes
