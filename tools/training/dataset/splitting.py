"""Assignment of images to the train, val and test splits."""

import random
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date
from itertools import accumulate, combinations
from pathlib import Path
from typing import Literal

from edge.core.errors import InputError

from .copies import group_copies
from .images import SPLIT_NAMES, Dataset, LabelledImage

SplitMethod = Literal["date", "random"]
SPLIT_METHODS: tuple[SplitMethod, ...] = ("date", "random")
SPLIT_FRACTIONS = {"train": 0.70, "val": 0.15, "test": 0.15}
PAPER_SEED = 42
# Chronological orders, by preference. Testing on the newest dates best predicts future accuracy; the other orders are
# used only if the train split would be too small.
_SPLIT_ORDERS = (("train", "val", "test"), ("val", "train", "test"), ("val", "test", "train"))
MIN_TRAIN_FRACTION = 0.5


def split_dataset(dataset: Dataset, method: SplitMethod, seed: int = PAPER_SEED) -> Dataset:
    """Assign each image to a split. The augmented copies of a photo share its split."""
    groups = group_copies(sorted(dataset.images, key=_get_sort_key))
    splits = _split_by_date(groups) if method == "date" else _split_randomly(groups, seed)
    images = [replace(image, split=split) for group, split in zip(groups, splits, strict=True) for image in group]
    return replace(dataset, images=sorted(images, key=_get_sort_key))


def _get_sort_key(image: LabelledImage) -> tuple[str, Path]:
    return image.path.name, image.path


def generate_missing_class_warnings(dataset: Dataset) -> Iterator[str]:
    names = dataset.class_names
    for split in SPLIT_NAMES:
        counts = dataset.count_boxes(dataset.get_split(split))
        if missing_names := [name for name in names if not counts[name]]:
            consequence = "a model cannot learn" if split == "train" else "its scores do not cover"
            yield f"{split} has no {' or '.join(missing_names)}, so {consequence} that class. Label more images."
        if split == "train":
            names = tuple(name for name in names if counts[name])


def generate_leakage_warnings(dataset: Dataset, evaluated_images: Sequence[LabelledImage]) -> Iterator[str]:
    """Warn if `evaluated_images` include train images or their augmented copies, or share a date with them."""
    train_dates = {image.capture_date for image in dataset.get_split("train") if image.capture_date}
    shared_dates = train_dates & {image.capture_date for image in evaluated_images}
    if train_count := sum(image.split == "train" for image in evaluated_images):
        yield f"Scores are optimistic for a model trained on this dataset: {train_count} evaluated images are in train."
    elif copy_count := _count_copies_of_train_images(dataset, evaluated_images):
        yield (
            f"{copy_count} evaluated images are named as copies of a photo in train, so scores are optimistic. "
            "Split again: edge split"
        )
    elif shared_dates:
        day = min(map(str, shared_dates))
        yield (
            f"Train and {evaluated_images[0].split} both contain {day}, so scores are optimistic. "
            "Split by date: edge split"
        )


def _count_copies_of_train_images(dataset: Dataset, images: Sequence[LabelledImage]) -> int:
    groups = group_copies([*dataset.get_split("train"), *images])
    return sum(image.split != "train" for group in groups if group[0].split == "train" for image in group)


def _split_randomly(groups: Sequence[Sequence[LabelledImage]], seed: int) -> list[str]:
    """Split by one shuffle with Python's generator, as the paper did: 555 photos give 388, 83 and 84."""
    photo_count, image_count = len(groups), sum(map(len, groups))
    if photo_count < len(SPLIT_NAMES):
        copies = f", which are copies of {photo_count} photos," if photo_count < image_count else ""
        raise InputError(
            f"{image_count} images{copies} cannot fill train, val and test. Label more: a few hundred is typical."
        )
    order = list(range(photo_count))
    random.Random(seed).shuffle(order)
    val_count = max(1, int(photo_count * SPLIT_FRACTIONS["val"]))
    train_count = min(int(photo_count * SPLIT_FRACTIONS["train"]), photo_count - val_count - 1)
    splits = [""] * photo_count
    for rank, index in enumerate(order):
        splits[index] = SPLIT_NAMES[bisect_right((train_count, train_count + val_count), rank)]
    return splits


def _split_by_date(groups: Sequence[Sequence[LabelledImage]]) -> list[str]:
    images = [image for group in groups for image in group]
    days = [image.capture_date for image in images if image.capture_date]
    if undated_paths := [image.path for image in images if not image.capture_date]:
        raise InputError(
            f"{len(undated_paths)} of {len(images)} images have no date in their name, EXIF or directory, "
            f"such as {undated_paths[0]}. Put each day's images in a directory named like 2025-02-11, "
            "or use --by random, which gives optimistic scores."
        )
    split_by_date = assign_dates_to_splits(Counter(days))
    return [split_by_date[day] for group in groups if (day := group[0].capture_date)]


def assign_dates_to_splits(counts: Counter[date]) -> dict[date, str]:
    """Partition the dates into three contiguous ranges whose image `counts` are closest to 70:15:15."""
    days = sorted(counts)
    if len(days) < len(SPLIT_NAMES):
        raise InputError(
            f"The images are all from {' and '.join(map(str, days))}, but train, val and test each need a day of "
            "their own. Add images from another day, or use --by random, which gives optimistic scores."
        )
    cumulative_fractions = [0, *accumulate(counts[day] / counts.total() for day in days)]

    def compute_fractions(order: Sequence[str], boundaries: tuple[int, int]) -> dict[str, float]:
        first, second = cumulative_fractions[boundaries[0]], cumulative_fractions[boundaries[1]]
        return dict(zip(order, (first, second - first, 1 - second), strict=True))

    def find_best_boundaries(order: Sequence[str]) -> tuple[int, int]:
        return min(
            combinations(range(1, len(days)), 2),
            key=lambda boundaries: sum(
                (fraction - SPLIT_FRACTIONS[split]) ** 2
                for split, fraction in compute_fractions(order, boundaries).items()
            ),
        )

    order, boundaries = max(
        ((order, find_best_boundaries(order)) for order in _SPLIT_ORDERS),
        key=lambda plan: min(compute_fractions(*plan)["train"], MIN_TRAIN_FRACTION),
    )
    return {day: order[bisect_right(boundaries, index)] for index, day in enumerate(days)}
