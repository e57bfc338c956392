# mypy: disable-error-code="import-not-found,import-untyped"
"""Matching and average precision, by pycocotools."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass

import numpy as np
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from edge.core.arrays import FloatArray, IntArray
from edge.core.detections import Detections

MATCH_IOU = 0.5


@dataclass(frozen=True)
class MatchResult:
    # For each detection, concatenated over the images: the index of its match at IoU 0.5, or -1.
    ground_truth_indices: IntArray
    precision: FloatArray  # (10 IoUs from 0.5 to 0.95, 101 recalls from 0 to 1, classes); -1 for a class with no labels


def compute_overlaps(boxes_px: FloatArray, other_boxes_px: FloatArray, *, is_crowd: bool = False) -> FloatArray:
    """Return the (n, m) IoUs, or with `is_crowd`, the fraction of each of `boxes_px` inside each other box."""
    if not (len(boxes_px) and len(other_boxes_px)):
        return np.zeros((len(boxes_px), len(other_boxes_px)))
    rectangles = (
        np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).astype(float) for boxes in (boxes_px, other_boxes_px)
    )
    return np.asarray(coco_mask.iou(*rectangles, [int(is_crowd)] * len(other_boxes_px)))


def match_detections(
    ground_truth: Sequence[Detections], detections: Sequence[Detections], class_count: int
) -> MatchResult:
    with redirect_stdout(io.StringIO()):
        evaluator = COCOeval(
            _create_coco_dataset(ground_truth, class_count), _create_coco_dataset(detections, class_count), "bbox"
        )
        evaluator.params.areaRng = [[0, np.inf]]
        evaluator.params.areaRngLbl = ["all"]
        evaluator.params.maxDets = [max(map(len, detections)) + 1]
        evaluator.evaluate()
        evaluator.accumulate()
    matched_indices = np.full(sum(map(len, detections)), -1)
    for image_result in filter(None, evaluator.evalImgs):
        matched_indices[np.array(image_result["dtIds"], int) - 1] = image_result["dtMatches"][0] - 1
    return MatchResult(matched_indices, evaluator.eval["precision"][..., 0, 0])


def _create_coco_dataset(boxes_by_image: Sequence[Detections], class_count: int) -> COCO:
    annotations: list[dict[str, object]] = []
    for image_id, boxes in enumerate(boxes_by_image):
        for rectangle, score, class_id in zip(
            boxes.rectangles_px.tolist(), boxes.scores.tolist(), boxes.class_ids.tolist(), strict=True
        ):
            box = {"bbox": rectangle, "area": rectangle[2] * rectangle[3]}
            # Annotation IDs start at 1, because 0 means no match.
            ids = {"id": len(annotations) + 1, "image_id": image_id, "category_id": class_id}
            annotations.append({**box, **ids, "score": score, "iscrowd": 0})
    coco = COCO()
    coco.dataset = {
        "images": [{"id": image_id} for image_id in range(len(boxes_by_image))],
        "categories": [{"id": class_id} for class_id in range(class_count)],
        "annotations": annotations,
    }
    coco.createIndex()
    return coco
