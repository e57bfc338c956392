"""Precision and recall of the items that `edge detect` reports for M18K images."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from edge.core.arrays import FloatArray
from edge.inference.suppression import compute_iou_matrix

from .m18k import IMAGE_SIZE_PX, MAX_PIN_PX, get_bounding_boxes, read_outlines

MIN_IOU = 0.5


class Score(NamedTuple):
    true_positives: int
    false_positives: int
    label_count: int

    @property
    def precision(self) -> float:
        return self.true_positives / max(self.true_positives + self.false_positives, 1)

    @property
    def recall(self) -> float:
        return self.true_positives / max(self.label_count, 1)

    @property
    def f1(self) -> float:
        return 2 * self.true_positives / max(self.true_positives + self.false_positives + self.label_count, 1)


def match_boxes(detected_px: FloatArray, labelled_px: FloatArray) -> Score:
    """Match greedily, in the order of `detected_px`. Unmatched detections under `MAX_PIN_PX` are ignored."""
    overlaps = compute_iou_matrix(detected_px, labelled_px)
    true_positives = false_positives = 0
    for box, row in zip(detected_px, overlaps, strict=True):
        if row.size and row.max() >= MIN_IOU:
            overlaps[:, row.argmax()] = 0
            true_positives += 1
        elif (box[2:] - box[:2]).max() >= MAX_PIN_PX:
            false_positives += 1
    return Score(true_positives, false_positives, len(labelled_px))


def score_detections(image_paths: Sequence[Path], items: Sequence[Mapping[str, Any]]) -> dict[str, Score]:
    """Return the scores of `white`, `brown` and `all` caps. `items` are those of `edge detect --json`."""
    totals = {name: np.zeros(3, int) for name in ("white", "brown", "all")}
    for path in image_paths:
        rows = sorted((item for item in items if Path(item["file"]).stem == path.stem), key=lambda item: -item["score"])
        fields = np.array([[row[key] for key in ("x_px", "y_px", "width_px", "height_px")] for row in rows])
        centres, sizes = np.hsplit(fields.reshape(-1, 4), 2)
        boxes_px = np.clip(np.hstack([centres - sizes / 2, centres + sizes / 2]), 0, IMAGE_SIZE_PX * 2)
        score = match_boxes(boxes_px, get_bounding_boxes(read_outlines(path)))
        totals[path.name.partition("-")[0]] += score
        totals["all"] += score
    return {name: Score(*total.tolist()) for name, total in totals.items()}
