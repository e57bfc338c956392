"""The format-independent representation of a dataset."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

import numpy as np

from edge.core.arrays import FloatArray, IntArray
from edge.core.errors import InputError

SPLIT_NAMES = ("train", "val", "test")


@dataclass(frozen=True, eq=False)
class LabelledImage:
    path: Path
    size_px: tuple[int, int]  # (width, height), upright
    boxes: FloatArray  # (n, 4): left, top, right, bottom, normalised to the upright image
    class_ids: IntArray
    split: str | None = None  # the split that the dataset assigns, if any
    is_exif_rotated: bool = False
    capture_date: date | None = None
    polygons: Mapping[int, FloatArray] = field(default_factory=dict)  # by box index: (k, 2), normalised like `boxes`
    ignored_boxes: FloatArray = field(default_factory=lambda: np.empty((0, 4)))  # regions that were left unlabelled

    @property
    def boxes_px(self) -> FloatArray:
        return self.boxes * (self.size_px * 2)

    @property
    def polygons_px(self) -> list[FloatArray]:
        return [polygon * self.size_px for polygon in self.polygons.values()]


def has_boxes(images: Sequence[LabelledImage]) -> bool:
    return any(len(image.boxes) for image in images)


@dataclass
class Dataset:
    root: Path
    format: str
    class_names: tuple[str, ...]
    images: list[LabelledImage]
    problems: list[str] = field(default_factory=list)  # label or image errors; the affected images are excluded
    notes: list[str] = field(default_factory=list)

    def get_split(self, name: str) -> list[LabelledImage]:
        return [image for image in self.images if image.split == name]

    def require_split(self, name: str) -> list[LabelledImage]:
        if images := self.get_split(name):
            return images
        raise InputError(f"{self.root} has no {name} images. Split it first: edge split {self.root} NEW_DIRECTORY")

    def count_boxes(self, images: Sequence[LabelledImage]) -> dict[str, int]:
        counts = Counter(int(class_id) for image in images for class_id in image.class_ids)
        return {name: counts[class_id] for class_id, name in enumerate(self.class_names)}
