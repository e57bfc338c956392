"""Comparison of a built model's detections with the float model's, before the result is written."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from edge.core.arrays import FloatArray
from edge.core.detections import Detections, Detector
from edge.core.frame import Frame
from edge.core.roi import Roi
from edge.inference.suppression import compute_iou_matrix
from edge.tracking.confirmation import DEFAULT_MIN_SCORE

CONFIDENT_SCORE = 0.4  # a box with this score in one model must reach DEFAULT_MIN_SCORE in the other
MIN_MATCH_IOU = 0.5
MIN_AGREEMENT = 0.85
MIN_CONCLUSIVE_BOX_COUNT = 10
MAX_SCORE_SHIFT = 0.15
COMPARED_SCORE_COUNT = 10
CONFIDENT_PROBABILITY = 0.6  # a class with this probability in one classifier must be the most probable in the other


@dataclass(frozen=True)
class ModelAgreement:
    """Counts of confident boxes. The field names are keys of `edge build --json`."""

    pictures: int
    float_boxes: int
    kept: int  # of `float_boxes`, the number that the built model also detects
    built_boxes: int
    invented: int  # of `built_boxes`, the number that the float model does not detect
    score_shift: float  # mean absolute difference of each image's highest scores

    @property
    def is_conclusive(self) -> bool:
        return self.float_boxes >= MIN_CONCLUSIVE_BOX_COUNT

    @property
    def is_degraded(self) -> bool:
        tolerated_count = 0 if self.is_conclusive else 1
        has_missed_boxes = self.float_boxes - self.kept - tolerated_count > (1 - MIN_AGREEMENT) * self.float_boxes
        has_extra_boxes = self.invented - tolerated_count > (1 - MIN_AGREEMENT) * self.built_boxes
        return has_missed_boxes or has_extra_boxes or not self.score_shift < MAX_SCORE_SHIFT

    def __str__(self) -> str:
        noun = "image" if self.pictures == 1 else "images"
        return (
            f"on {self.pictures} held-back {noun} it finds "
            f"{self.kept} of the float model's {self.float_boxes} confident detections, "
            f"adds {self.invented}, and moves scores by {self.score_shift:.3f}"
        )


class ClassifierAgreement(ModelAgreement):
    """Each confidently classified image counts as one box."""

    def __str__(self) -> str:
        return (
            f"on {self.pictures} held-back images it repeats {self.kept} of the float model's {self.float_boxes} "
            f"confident labels, and moves their probabilities by {self.score_shift:.3f}"
        )


def compare_probabilities(reference: FloatArray, built: FloatArray) -> ClassifierAgreement:
    """Compare two classifiers' outputs, each of shape (image count, class count)."""
    is_same = reference.argmax(axis=1) == built.argmax(axis=1)
    is_reference_confident, is_built_confident = (
        each.max(axis=1) >= CONFIDENT_PROBABILITY for each in (reference, built)
    )
    masks = is_reference_confident, is_reference_confident & is_same, is_built_confident, is_built_confident & ~is_same
    float_count, kept_count, built_count, changed_count = np.sum(masks, axis=1).tolist()
    shift = round(float(np.abs(reference - built).max(axis=1).mean()), 4)
    return ClassifierAgreement(len(reference), float_count, kept_count, built_count, changed_count, shift)


def compare_detectors(
    reference: Detector, built: Detector, frames: Iterator[Frame], roi: Roi | None = None
) -> ModelAgreement:
    """Run both detectors on `roi` of each frame (by default the whole frame), and compare their detections."""
    image_count = 0
    counts = np.zeros(4, int)
    shifts = [np.empty(0)]
    for frame in frames:
        frame_roi = roi or Roi(0, 0, frame.width_px, frame.height_px)
        expected = reference.detect_objects(frame, frame_roi)
        actual = built.detect_objects(frame, frame_roi)
        image_count += 1
        counts += (*_count_matches(expected, actual), *_count_matches(actual, expected))
        top_scores = np.zeros((2, min(max(len(expected), len(actual)), COMPARED_SCORE_COUNT)))
        for row, scores in zip(top_scores, (expected.scores, actual.scores), strict=True):
            row[: len(scores)] = scores[: len(row)]
        shifts.append(np.abs(top_scores[0] - top_scores[1]))
    float_boxes, kept, built_boxes, confirmed_count = counts.tolist()
    shift = float(np.concatenate(shifts).sum() / max(sum(map(len, shifts)), 1))
    return ModelAgreement(image_count, float_boxes, kept, built_boxes, built_boxes - confirmed_count, round(shift, 4))


def _count_matches(detections: Detections, others: Detections) -> tuple[int, int]:
    """Return the number of confident `detections`, and how many of those have a match in `others`."""
    detections = detections[detections.scores >= CONFIDENT_SCORE]
    others = others[others.scores >= DEFAULT_MIN_SCORE]
    is_match = (compute_iou_matrix(detections.boxes_px, others.boxes_px) >= MIN_MATCH_IOU) & (
        detections.class_ids[:, None] == others.class_ids
    )
    return len(detections), int(is_match.any(axis=1).sum())
