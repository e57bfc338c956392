"""The classes and items that an evaluation scores."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edge.core.arrays import BoolArray
from edge.core.detections import Detections
from edge.core.errors import InputError

from ..dataset.images import LabelledImage
from ..dataset.labels import normalize_name
from .coco import MATCH_IOU, compute_overlaps


@dataclass(frozen=True)
class SelectionOptions:
    class_mappings: Sequence[tuple[str, str]] = ()  # (old name, new name), for both the labels and the model
    ignored_classes: Sequence[str] = ()
    min_size_px: float = 0  # of a box's longer side


def parse_class_mapping(text: str) -> tuple[str, str]:
    old_name, _, new_name = map(normalize_name, text.rpartition("="))
    if not (old_name and new_name):
        raise InputError(f"--map-class is {text!r}. Give two class names, as in: --map-class big=mushroom")
    return old_name, new_name


class ItemSelector:
    """Gives labels and detections common class IDs, and removes the ignored ones. Classes are matched by name."""

    def __init__(self, label_names: Sequence[str], model_names: Sequence[str], options: SelectionOptions) -> None:
        self.notes: list[str] = []
        self._min_size_px = options.min_size_px
        _validate_options(options, label_names, model_names)
        new_label_names, new_model_names = (_rename_classes(names, options) for names in (label_names, model_names))
        spellings: dict[str, str] = {}
        for name in filter(None, new_label_names):
            spellings.setdefault(_get_key(name), name)
        if not spellings:
            raise InputError("--ignore-class excludes every class of the labels. Keep at least one.")
        self.class_names = tuple(spellings.values())
        class_ids = {key: class_id for class_id, key in enumerate(spellings)}
        self._label_class_ids, self._model_class_ids = (
            np.array([class_ids.get(_get_key(name), -1) for name in names])
            for names in (new_label_names, new_model_names)
        )
        self._check_common_classes(label_names, new_model_names)

    @property
    def merges_model_classes(self) -> bool:
        return bool(np.bincount(self._model_class_ids[self._model_class_ids >= 0]).max() > 1)

    def select_labels(self, image: LabelledImage) -> LabelledImage:
        indices = np.flatnonzero(self._find_scored_labels(image)).tolist()
        return replace(
            image,
            boxes=image.boxes[indices],
            class_ids=self._label_class_ids[image.class_ids[indices]],
            polygons={new: image.polygons[old] for new, old in enumerate(indices) if old in image.polygons},
        )

    def select_detections(self, image: LabelledImage, detections: Detections) -> Detections:
        """Return the detections that count as true or false positives in `image`, which still has all its labels.

        A detection is ignored if it matches an ignored label better than any scored one. One that matches no label is
        ignored if it is under the minimum size, or mostly inside an ignored region.
        """
        detections = replace(detections, class_ids=self._model_class_ids[detections.class_ids])
        detections = detections[detections.class_ids >= 0]
        is_scored = self._find_scored_labels(image)
        ious = compute_overlaps(detections.boxes_px, image.boxes_px)
        scored_ious, ignored_ious = (ious[:, mask].max(axis=1, initial=0) for mask in (is_scored, ~is_scored))
        coverage = compute_overlaps(detections.boxes_px, image.ignored_boxes * (image.size_px * 2), is_crowd=True)
        is_exempt = (coverage.max(axis=1, initial=0) >= MATCH_IOU) | (detections.longer_sides_px < self._min_size_px)
        is_matched = np.maximum(scored_ious, ignored_ious) >= MATCH_IOU
        return detections[np.where(is_matched, scored_ious >= ignored_ious, ~is_exempt)]

    def _find_scored_labels(self, image: LabelledImage) -> BoolArray:
        sides_px = (image.boxes_px[:, 2:] - image.boxes_px[:, :2]).max(axis=1)
        return np.asarray((self._label_class_ids[image.class_ids] >= 0) & (sides_px.round(2) >= self._min_size_px))

    def _check_common_classes(self, label_names: Sequence[str], model_names: Sequence[str]) -> None:
        """Raise InputError unless the model has a class of the labels. An ignored class has an empty name."""
        active_names = list(dict.fromkeys(filter(None, model_names)))
        if not active_names:
            raise InputError("--ignore-class excludes every class of the model. Keep at least one.")
        if self._model_class_ids.max() < 0 and len(active_names) == len(self.class_names) == 1:
            self.notes.append(
                f"The model's one class, {active_names[0]}, is taken for the labels' one, {self.class_names[0]}."
            )
            self._model_class_ids = np.array([0 if name else -1 for name in model_names])
        missing_names = [
            name
            for name, class_id in zip(label_names, self._label_class_ids, strict=True)
            if class_id >= 0 and class_id not in self._model_class_ids
        ]
        if missing_names and self._model_class_ids.max() < 0:
            flags = " ".join(
                f"--map-class {shlex.quote(f'{name}={active_names[index % len(active_names)]}')}"
                for index, name in enumerate(missing_names)
            )
            raise InputError(
                f"The model finds {', '.join(active_names)}, but the labels are of {', '.join(self.class_names)}. "
                f"To leave a class out, use --ignore-class. To pair them{' by position' * (len(active_names) > 1)}, "
                f"add: {flags}"
            )
        if missing_names:
            self.notes.append(
                f"The model has no class {', '.join(missing_names)}, which counts against it. "
                "edge eval has --ignore-class and --map-class."
            )
        if unlabelled_count := int((self._model_class_ids < 0).sum()) - model_names.count(""):
            self.notes.append(f"{unlabelled_count} of the model's classes are not in the labels, and are ignored.")


def _get_key(name: str) -> str:
    return normalize_name(name).casefold()


def _rename_classes(names: Sequence[str], options: SelectionOptions) -> list[str]:
    """Return the new name of each class, or "" if its old or new name is ignored."""
    new_names = {_get_key(old_name): new_name for old_name, new_name in options.class_mappings}
    ignored_keys = set(map(_get_key, options.ignored_classes))
    pairs = ((name, new_names.get(_get_key(name), name)) for name in names)
    return [new if ignored_keys.isdisjoint(map(_get_key, (old, new))) else "" for old, new in pairs]


def _validate_options(options: SelectionOptions, label_names: Sequence[str], model_names: Sequence[str]) -> None:
    known_keys = set(map(_get_key, [*label_names, *model_names]))
    new_keys = {_get_key(new_name) for _, new_name in options.class_mappings}
    for flag, names, valid_keys in (
        ("--map-class", [old_name for old_name, _ in options.class_mappings], known_keys),
        ("--ignore-class", options.ignored_classes, known_keys | new_keys),
    ):
        if unknown_names := [name for name in names if _get_key(name) not in valid_keys]:
            raise InputError(
                f"{flag} names {unknown_names[0]!r}, but the labels are of {', '.join(label_names)} and the model "
                f"finds {', '.join(model_names)}. Use one of those."
            )
