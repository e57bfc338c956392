"""Reads example photos from one directory per class."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edge.core.arrays import FloatArray, IntArray
from edge.core.errors import InputError
from edge.core.file_reading import is_hidden, raise_listing_error
from edge.core.parallel import map_ordered
from edge.inference.classifier_crops import CROP_SUFFIX, compute_crop_window, crop_item, resize_image
from edge.inference.classifier_locator import get_outline_box, locate_item
from edge.inference.classifier_spec import Framing
from edge.sources.image_files import find_image_files, read_image

from .augmentation import Sample
from .background import describe_background

MIN_CLASS_SIZE = 3
MAX_EXAMPLE_COUNT = 10_000
MAX_CLASS_COUNT = 200
MIN_LOCATED_RATIO = 0.7  # in every class. Otherwise what is located may be a defect, or clutter
_LAYOUT_REMEDY = "Give each class a subdirectory of photos, such as good/ and bad/."


class ClassListing(NamedTuple):
    paths_by_class: dict[str, list[Path]]
    warnings: list[str]


@dataclass(frozen=True)
class ExampleSet:
    """Item i of each sequence belongs to example i."""

    class_names: tuple[str, ...]
    paths: list[Path]
    class_ids: IntArray
    samples: list[Sample]
    whole_samples: list[Sample]  # the alternative to `samples` if `framing` is "item"
    backgrounds: FloatArray  # see `describe_background`
    framing: Framing
    warnings: list[str]


class _LoadedPhoto(NamedTuple):
    whole: Sample
    item: Sample | None
    background: FloatArray


def list_examples(directories: Sequence[Path]) -> ClassListing:
    """List each class's photos. A directory with photos only directly in it is one class. Names ignore case."""
    paths_by_class: dict[str, list[Path]] = {}
    names_by_key: dict[str, str] = {}
    warnings = []
    for directory in {path.resolve(): path for path in directories}.values():
        if not directory.is_dir():
            raise InputError(f"There is no directory {directory}. {_LAYOUT_REMEDY}")
        paths = find_image_files(directory, on_error=raise_listing_error)
        nested_paths = [path for path in paths if path.parent != directory]
        if not paths:
            raise InputError(f"{directory} holds no photos. {_LAYOUT_REMEDY}")
        if nested_paths and len(nested_paths) < len(paths):
            warnings.append(
                f"Skipped {len(paths) - len(nested_paths)} photos directly in {directory}: they have no class."
            )
        for path in nested_paths or paths:
            name = path.relative_to(directory).parts[0] if nested_paths else directory.resolve().name
            name = unicodedata.normalize("NFC", name.encode(errors="backslashreplace").decode()).strip()
            paths_by_class.setdefault(names_by_key.setdefault(name.casefold(), name), []).append(path)
    warnings += [
        f"Skipped {child}: it holds no photos."
        for directory in directories
        for child in sorted(directory.iterdir())
        if child.is_dir() and not is_hidden(child.name) and not _has_class(names_by_key, child.name)
    ]
    example_count = sum(map(len, paths_by_class.values()))
    if example_count > MAX_EXAMPLE_COUNT or len(paths_by_class) > MAX_CLASS_COUNT:
        raise InputError(
            f"There are {example_count} photos in {len(paths_by_class)} classes. The limits are {MAX_EXAMPLE_COUNT} "
            f"photos and {MAX_CLASS_COUNT} classes. Teach from a subset."
        )
    _check_class_sizes({name: len(paths) for name, paths in paths_by_class.items()})
    return ClassListing(dict(sorted(paths_by_class.items())), warnings)


def load_examples(listing: ClassListing, side_px: int, on_progress: Callable[[float], None]) -> ExampleSet:
    """Decode and crop the photos. One that cannot be read is skipped with a warning."""
    class_names = tuple(listing.paths_by_class)
    entries = [(class_id, path) for class_id, paths in enumerate(listing.paths_by_class.values()) for path in paths]
    warnings = list(listing.warnings)
    loaded = []
    for index, result in enumerate(map_ordered(lambda entry: _load_photo(entry[1], side_px), entries)):
        on_progress(index / len(entries))
        if isinstance(result, str):
            warnings.append(f"Skipped a photo: {result}")
        else:
            loaded.append((*entries[index], result))
    counts = Counter(class_id for class_id, _, _ in loaded)
    _check_class_sizes({name: counts[class_id] for class_id, name in enumerate(class_names)}, warnings)
    missed_counts = Counter(class_id for class_id, _, photo in loaded if photo.item is None)
    photo_counts = Counter(class_id for class_id, path, _ in loaded if not path.name.endswith(CROP_SUFFIX))
    is_located = all(missed_counts[key] <= (1 - MIN_LOCATED_RATIO) * count for key, count in photo_counts.items())
    return ExampleSet(
        class_names=class_names,
        paths=[path for _, path, _ in loaded],
        class_ids=np.array([class_id for class_id, _, _ in loaded]),
        samples=[photo.item if is_located and photo.item else photo.whole for _, _, photo in loaded],
        whole_samples=[photo.whole for _, _, photo in loaded],
        backgrounds=np.array([photo.background for _, _, photo in loaded]),
        framing="item" if is_located else "whole",
        warnings=warnings,
    )


def _has_class(names_by_key: dict[str, str], directory_name: str) -> bool:
    return unicodedata.normalize("NFC", directory_name).strip().casefold() in names_by_key


def _check_class_sizes(counts: dict[str, int], causes: Sequence[str] = ()) -> None:
    for name, count in counts.items():
        if count < MIN_CLASS_SIZE:
            problem = f"Class {name} has {count} usable photos, and needs {MIN_CLASS_SIZE} or more. Aim for 20."
            raise InputError("\n".join([*causes, problem]))


def _load_photo(path: Path, side_px: int) -> _LoadedPhoto | str:
    """Return the photo in both framings, or an error message."""
    try:
        bgr = read_image(path)
    except InputError as error:
        return str(error)
    whole = Sample(resize_image(bgr, (side_px, side_px)), None)
    outline_px = locate_item(bgr)
    to_whole = side_px / np.array([bgr.shape[1], bgr.shape[0]])
    background = describe_background(whole.crop, None if outline_px is None else outline_px * to_whole)
    if path.name.endswith(CROP_SUFFIX):  # it has the belt's own background and framing
        return _LoadedPhoto(whole, whole, background)
    if outline_px is None:
        return _LoadedPhoto(whole, None, background)
    box_px = get_outline_box(outline_px)
    centre_px, window_px = compute_crop_window(box_px)
    item = Sample(crop_item(bgr, box_px, side_px), ((outline_px - centre_px) / window_px + 0.5) * side_px)
    return _LoadedPhoto(whole, item, background)
