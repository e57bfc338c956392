"""The classifier stage: crops each observation, and classifies only as many of an item's crops as its vote needs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edge.config.classifier import ClassifierConfig
from edge.core.arrays import FloatArray, ImageArray
from edge.core.frame import Frame
from edge.core.item_crop import ItemCrop
from edge.core.observation import Observation
from edge.inference.classifier import CropClassifier, open_classifier
from edge.inference.classifier_crops import crop_item
from edge.measurement.features import Feature

LABEL_FEATURE = "label"
SCORE_FEATURE = "label_score"
CERTAIN_SCORE = 0.9  # a vote with this score needs no further observation


class _Vote(NamedTuple):
    class_index: int
    score: float  # the class's mean probability


class ItemClassifier:
    """Gives items the features `label` and `label_score`. It holds no state of its own, and is thread-safe.

    Call `crop_items` while the frame is leased, `classify_tracks` on the tracks that finish together, and then
    `extract_item_features` on each.
    """

    def __init__(self, config: ClassifierConfig, classifier: CropClassifier | None = None) -> None:
        self._classifier = classifier or open_classifier(config.path, config.threads)
        self._min_count = config.min_observations
        self._max_count = max(config.max_observations, config.min_observations)
        self._keeps_crop = config.save_crops is not None
        self.labels = self._classifier.class_names
        self.features = (Feature(LABEL_FEATURE, "", labels=self.labels), Feature(SCORE_FEATURE, ""))

    def crop_items(self, frame: Frame, boxes_px: FloatArray) -> list[ItemCrop]:
        """Copy the item in each box out of `frame`."""
        side_px = self._classifier.spec.input_px
        return [ItemCrop(crop_item(frame.get_bgr(), box_px, side_px)) for box_px in boxes_px]

    def classify_tracks(self, tracks: Sequence[Sequence[Observation]]) -> None:
        """Classify crops in rounds, one batch for all `tracks` per round, until no vote needs another."""
        candidates = [_order_crops(observations) for observations in tracks]
        while pending := [crop for crops in candidates for crop in self._select_next_crops(crops)]:
            images = [crop.bgr for crop in pending if crop.bgr is not None]
            for crop, probabilities in zip(pending, self._classifier.compute_probabilities(images), strict=True):
                crop.probabilities = probabilities

    def extract_item_features(self, observations: Sequence[Observation]) -> dict[str, str | float | None]:
        """Return an item's label and score, and release its crops, except one if crops are being saved."""
        self.classify_tracks([observations])
        crops = _order_crops(observations)
        vote = _compute_vote(crops)
        kept_crop = next((crop for crop in crops if crop.bgr is not None), None) if self._keeps_crop else None
        for observation in observations:
            if observation.crop and observation.crop is not kept_crop:
                observation.crop.bgr = None
        return {
            LABEL_FEATURE: self.labels[vote.class_index] if vote else None,
            SCORE_FEATURE: round(vote.score, 3) if vote else None,
        }

    def _select_next_crops(self, crops: Sequence[ItemCrop]) -> list[ItemCrop]:
        classified_count = sum(crop.probabilities is not None for crop in crops)
        remaining = [crop for crop in crops if crop.probabilities is None and crop.bgr is not None]
        if classified_count < self._min_count:
            return remaining[: self._min_count - classified_count]
        vote = _compute_vote(crops)
        return remaining[:1] if vote and vote.score < CERTAIN_SCORE and classified_count < self._max_count else []


def take_kept_crop(observations: Sequence[Observation]) -> ImageArray | None:
    """Return the crop that `extract_item_features` kept for saving, and release it."""
    for observation in observations:
        if observation.crop and (bgr := observation.crop.bgr) is not None:
            observation.crop.bgr = None
            return bgr
    return None


def _order_crops(observations: Sequence[Observation]) -> list[ItemCrop]:
    """Return the crops of whole views, if there are any: the middle one, then each the farthest from those before."""
    whole_views = [observation for observation in observations if observation.crop and not observation.is_truncated]
    crops = [observation.crop for observation in whole_views or observations if observation.crop]
    if len(crops) < 3:
        return crops
    order = [len(crops) // 2, 0, len(crops) - 1]
    step = len(crops)
    while step > 1:
        step //= 2
        order += range(0, len(crops), step)
    return [crops[index] for index in dict.fromkeys(order)]


def _compute_vote(crops: Sequence[ItemCrop]) -> _Vote | None:
    rows = [crop.probabilities for crop in crops if crop.probabilities is not None]
    if not rows:
        return None
    means = np.mean(rows, axis=0)
    return _Vote(int(means.argmax()), float(means.max()))
