"""The interface of a detector, and its output."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Protocol

import numpy as np

from edge.core.arrays import BoolArray, FloatArray, IntArray
from edge.core.frame import Frame
from edge.core.roi import Roi

MIN_CANDIDATE_SCORE = 0.1  # the lowest score that a detector reports if no minimum is stated
NO_CONTOUR: FloatArray = np.empty((0, 2))  # the contour of a detection whose mask is empty


@dataclass(frozen=True)
class Detections:
    boxes_px: FloatArray  # (n, 4): left, top, right, bottom
    scores: FloatArray
    class_ids: IntArray
    # From segmentation or blob analysis: each item's closed outline, as (k, 2) x and y. Pixel (0, 0) spans 0 to 1.
    contours_px: tuple[FloatArray, ...] | None = None
    oriented_boxes_px: FloatArray | None = None  # (n, 5): centre x and y, width, height, and clockwise angle in radians

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, selection: BoolArray | IntArray) -> "Detections":
        contours_px = self.contours_px
        if contours_px is not None:
            contours_px = tuple(contours_px[index] for index in np.arange(len(self))[selection])
        return Detections(
            self.boxes_px[selection],
            self.scores[selection],
            self.class_ids[selection],
            contours_px,
            None if self.oriented_boxes_px is None else self.oriented_boxes_px[selection],
        )

    @property
    def longer_sides_px(self) -> FloatArray:
        return np.asarray((self.boxes_px[:, 2:] - self.boxes_px[:, :2]).max(axis=1))

    @property
    def rectangles_px(self) -> FloatArray:
        """Left, top, width and height, as in OpenCV and COCO."""
        return np.hstack([self.boxes_px[:, :2], self.boxes_px[:, 2:] - self.boxes_px[:, :2]])

    def translate(self, x_px: float, y_px: float) -> "Detections":
        contours_px, oriented_boxes_px = self.contours_px, self.oriented_boxes_px
        return replace(
            self,
            boxes_px=self.boxes_px + np.array([x_px, y_px] * 2),
            contours_px=contours_px and tuple(contour_px + np.array([x_px, y_px]) for contour_px in contours_px),
            oriented_boxes_px=None
            if oriented_boxes_px is None
            else oriented_boxes_px + np.array([x_px, y_px, 0, 0, 0]),
        )

    @classmethod
    def concatenate(cls, parts: Sequence["Detections"]) -> "Detections":
        contours_px = [part.contours_px for part in parts if part.contours_px is not None]
        oriented_boxes_px = [part.oriented_boxes_px for part in parts if part.oriented_boxes_px is not None]
        return cls(
            np.concatenate([part.boxes_px for part in parts]),
            np.concatenate([part.scores for part in parts]),
            np.concatenate([part.class_ids for part in parts]),
            tuple(chain.from_iterable(contours_px)) if contours_px else None,
            np.concatenate(oriented_boxes_px) if oriented_boxes_px else None,
        )


class Detector(Protocol):
    @property
    def class_names(self) -> tuple[str, ...]: ...

    @property
    def min_score(self) -> float | None:
        """The minimum score from the config or the model's metadata, if any. Only a shelf receives lower scores."""

    def detect_objects(self, frame: Frame, roi: Roi) -> Detections:
        """Preprocess `frame`, and return the detections in `roi`, in frame pixels and by descending score."""
