"""Detection metrics for one model on one set of images."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

import numpy as np

from edge.core.arrays import FloatArray, IntArray
from edge.core.detections import Detections

from ..dataset.images import LabelledImage
from .coco import match_detections

METRIC_NAMES = ("precision", "recall", "f1", "map50", "map50_95", "line_map50")
CANDIDATE_THRESHOLDS = np.arange(15, 75, 5) / 100
MetricValues = dict[str, Any]


@dataclass(frozen=True)
class EvaluationMetrics:
    """The field names are keys of `edge eval --json`."""

    photos: int
    least_score: float  # the score threshold of every metric except mAP
    best_least_score: float | None  # the threshold that maximises F1 over all boxes; None if no box is correct
    overall: MetricValues  # the mean over the classes that have labels
    by_class: dict[str, MetricValues]
    confusion: list[list[int]]  # [true class][predicted class]; the last index is background
    centre_deviation_pct: float | None
    diameter_error_pct: float | None
    pr_curves: dict[str, list[float]]  # precision at recalls of 0, 0.01 ... 1, at IoU 0.5
    sizes: dict[str, MetricValues] = field(default_factory=dict)  # by group, as in `summarize_size_errors`


def compute_metrics(
    images: Sequence[LabelledImage],
    detections: Sequence[Detections],
    class_names: Sequence[str],
    min_score: float,
    multilabel_detections: Sequence[Detections] | None = None,
) -> EvaluationMetrics:
    """Compute the metrics of `detections`, which are what a line receives.

    mAP and the PR curves use `multilabel_detections` if given, and otherwise `detections`.
    """
    ground_truth = [Detections(image.boxes_px, np.ones(len(image.boxes)), image.class_ids) for image in images]
    matches = match_detections(ground_truth, detections, len(class_names))
    all_labels = Detections.concatenate(ground_truth)
    all_detections = Detections.concatenate(detections)
    multilabel_matches = (
        matches
        if multilabel_detections is None
        else match_detections(ground_truth, multilabel_detections, len(class_names))
    )
    is_true_positive = matches.ground_truth_indices >= 0
    is_confident = all_detections.scores >= min_score
    by_class: dict[str, MetricValues] = {}
    pr_curves = {}
    for class_id, name in enumerate(class_names):
        is_selected = is_confident & (all_detections.class_ids == class_id)
        label_count = int((all_labels.class_ids == class_id).sum())
        detection_count = int(is_selected.sum())
        true_positive_count = int((is_selected & is_true_positive).sum())
        curves = multilabel_matches.precision[:, :, class_id]
        averages = curves[0].mean(), curves.mean(), matches.precision[0, :, class_id].mean()
        rates = (
            true_positive_count / max(detection_count, 1),
            true_positive_count / max(label_count, 1),
            _compute_f1(true_positive_count, detection_count, label_count),
        )
        values = map(float, (*rates, *averages)) if label_count else [None] * len(METRIC_NAMES)
        by_class[name] = {
            "labelled": label_count,
            "found": detection_count,
            **dict(zip(METRIC_NAMES, values, strict=True)),
        }
        if label_count:
            pr_curves[name] = curves[0].round(4).tolist()
    overall: MetricValues = {"labelled": len(all_labels), "found": int(is_confident.sum())}
    overall |= {metric: fmean(by_class[name][metric] for name in pr_curves) for metric in METRIC_NAMES}
    f1_scores = [
        _compute_f1((is_true_positive & is_kept).sum(), is_kept.sum(), len(all_labels))
        for is_kept in all_detections.scores >= CANDIDATE_THRESHOLDS[:, None]
    ]

    confident = [boxes[boxes.scores >= min_score] for boxes in detections]
    matched_indices = match_detections(_erase_classes(ground_truth), _erase_classes(confident), 1).ground_truth_indices
    is_matched = matched_indices >= 0
    image_sizes_px = np.repeat([image.size_px for image in images], list(map(len, confident)), axis=0)
    centre_pct, diameter_pct = _compute_errors_pct(
        all_labels[matched_indices[is_matched]], all_detections[is_confident][is_matched], image_sizes_px[is_matched]
    )
    return EvaluationMetrics(
        photos=len(images),
        least_score=min_score,
        best_least_score=float(CANDIDATE_THRESHOLDS[np.argmax(f1_scores)]) if max(f1_scores) else None,
        overall=overall,
        by_class=by_class,
        confusion=_compute_confusion_matrix(
            all_labels.class_ids, all_detections.class_ids[is_confident], matched_indices, len(class_names)
        ),
        centre_deviation_pct=centre_pct,
        diameter_error_pct=diameter_pct,
        pr_curves=pr_curves,
    )


def _compute_f1(true_positive_count: int, detection_count: int, label_count: int) -> float:
    return 2 * true_positive_count / max(detection_count + label_count, 1)


def _erase_classes(boxes_by_image: Sequence[Detections]) -> list[Detections]:
    return [replace(boxes, class_ids=np.zeros_like(boxes.class_ids)) for boxes in boxes_by_image]


def _compute_confusion_matrix(
    label_ids: IntArray, predicted_ids: IntArray, matched_indices: IntArray, background_id: int
) -> list[list[int]]:
    counts = np.zeros((background_id + 1, background_id + 1), int)
    np.add.at(counts, (np.append(label_ids, background_id)[matched_indices], predicted_ids), 1)
    np.add.at(counts[:, background_id], np.delete(label_ids, matched_indices[matched_indices >= 0]), 1)
    return list(counts.tolist())


def _compute_errors_pct(
    labels: Detections, detections: Detections, image_sizes_px: FloatArray
) -> tuple[float | None, float | None]:
    """Return the mean centre deviation and diameter error, as defined in the YOLOv5s-CBAM paper.

    Centre deviation is |dx| / image width + |dy| / image height. The diameter is the box's longer side.
    """
    if not len(labels):
        return None, None
    offsets_px = (detections.boxes_px - labels.boxes_px).reshape(-1, 2, 2).mean(axis=1)
    centre = np.abs(offsets_px / image_sizes_px).sum(axis=1)
    diameter = np.abs(detections.longer_sides_px / labels.longer_sides_px - 1)
    return 100 * float(centre.mean()), 100 * float(diameter.mean())
