"""Multi-label decoding, from which published mAP is computed. Unlike a line, it keeps every class of each box."""

import cv2
import numpy as np

from edge.core.arrays import FloatArray, IntArray
from edge.core.detections import Detections
from edge.inference.candidates import split_fields
from edge.inference.decode import to_detections
from edge.inference.layouts import OutputLayout
from edge.preprocessing.letterbox import Letterbox

# The values of Ultralytics' validator.
VALIDATOR_NMS_IOU = 0.7
MAX_CANDIDATE_COUNT = 30_000


def decode_multilabel_predictions(
    output: FloatArray, layout: OutputLayout, letterbox: Letterbox, min_score: float
) -> Detections:
    """Return one detection per box and class after per-class NMS, in descending score order. `layout` must need NMS."""
    boxes, scores, extras = split_fields(output.astype(np.float32), layout)
    scores = scores[1:] * scores[0] if layout.has_objectness else scores
    indices, class_ids = np.nonzero((scores >= min_score).T)
    candidates = np.column_stack([boxes.T[indices], scores[class_ids, indices], class_ids, indices, extras.T[indices]])
    return to_detections(
        candidates[np.argsort(-candidates[:, 4])[:MAX_CANDIDATE_COUNT]], layout, letterbox, _select_boxes_per_class
    )


def _select_boxes_per_class(detections: Detections) -> IntArray:
    boxes, scores, class_ids = detections.rectangles_px, detections.scores, detections.class_ids
    kept_indices = cv2.dnn.NMSBoxesBatched(boxes, scores, class_ids, 0, VALIDATOR_NMS_IOU)  # type: ignore[arg-type]
    return np.array(kept_indices, int).ravel()
