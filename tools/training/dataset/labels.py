"""Labels as parsed by a format's reader, before they are validated against the images."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from math import isfinite
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple
from urllib.parse import unquote

from edge.core.file_reading import MB, read_bytes
from edge.sources.image_files import is_image_file

from .file_names import casefold_name, list_sanitized_stems, sanitize_stem
from .shapes import Shape, merge_shapes

MAX_TEXT_FILE_BYTES = 4 * MB  # a YOLO or VOC file has the boxes of one image
MAX_JSON_FILE_BYTES = 256 * MB  # a COCO file has all boxes of a dataset, and a LabelMe file embeds its image
# LabelMe's reserved class names, which its converters also write to other formats.
IGNORE_CLASS = "__ignore__"
BACKGROUND_CLASS = "_background_"
IMAGE_DIRECTORY_NAMES = ("images", "jpegimages")
_PREVIEW_DIRECTORY = re.compile(
    r"visual|preview|thumb|overlay|annotat|segmentation|mask|draw|render|debug|(?<![a-z])vi[sz](?![a-z])", re.IGNORECASE
)


class LabelBox(NamedTuple):
    class_name: str
    shape: Shape
    format_location: Callable[[], str]  # returns the file and line; evaluated only for error messages


@dataclass
class ImageLabels:
    """The labels of one image."""

    image_path: Path | None
    label_path: Path
    boxes: list[LabelBox] = field(default_factory=list)
    is_in_pixels: bool = True  # False if the corners are normalised to [0, 1]
    declared_size_px: tuple[float, float] | None = None
    is_drawn_upright: bool = False  # the tool applies EXIF orientation, even if it declares the stored size
    is_assumed_sideways: bool = False  # set by validation if it took the labels to be in the stored orientation
    split: str | None = None
    problems: list[str] = field(default_factory=list)


@dataclass
class ParsedLabels:
    labels: list[ImageLabels] = field(default_factory=list)
    class_names: list[str] = field(default_factory=list)  # in the dataset's own order, where it has one
    notes: list[str] = field(default_factory=list)


class DatasetFiles:
    """An index of a dataset's files, for matching label files to images."""

    def __init__(self, root: Path, paths: Sequence[Path]) -> None:
        self.root = root
        self._suffixes = {path: path.suffix.lower() for path in paths}
        self.image_paths = [path for path in paths if is_image_file(path)]
        self._images_by_stem = defaultdict(list)
        self._images_by_sanitized_stem = defaultdict(list)
        for image_path in self.image_paths:
            self._images_by_sanitized_stem[sanitize_stem(image_path.stem)].append(image_path)
            self._images_by_stem[casefold_name(image_path.stem)].append(image_path)
        image_keys = {(image_path.parent, casefold_name(image_path.stem)) for image_path in self.image_paths}
        # In VOC's layout, images in Annotations are previews of those in JPEGImages.
        voc_directories = {
            directory.with_name("Annotations") for directory, _ in image_keys if directory.name == "JPEGImages"
        }
        self._sidecar_locations = {
            (path.parent, suffix)
            for path, suffix in self._suffixes.items()
            if (path.parent, casefold_name(path.stem)) in image_keys and path.parent not in voc_directories
        }

    def find_by_suffix(self, *suffixes: str) -> list[Path]:
        return [path for path, suffix in self._suffixes.items() if suffix in suffixes]

    def has_image(self, stem: str) -> bool:
        return casefold_name(stem) in self._images_by_stem

    def create_image_labels(self, label_path: Path, *image_names: str) -> ImageLabels:
        """Return empty labels for the first of `image_names` that matches exactly one best image.

        Names are matched by stem, since paths in label files come from other computers. Sidecar label files match only
        in their own directory, so that the label of a deleted image does not attach to another image of the same name.
        """
        is_sidecar = (label_path.parent, label_path.suffix.lower()) in self._sidecar_locations
        directory = label_path.parent if is_sidecar else self.root
        problem = f"there is no image {image_names[-1]}. Put it in {directory}, or remove its labels."
        for name, same_stem_paths in self._find_same_stem_images(image_names):
            if candidates := [
                image_path for image_path in same_stem_paths if not is_sidecar or image_path.parent == directory
            ]:
                ranks = [_rank_candidate(image_path, name, label_path) for image_path in candidates]
                best_rank = max(ranks)
                best_paths = [path for path, rank in zip(candidates, ranks, strict=True) if rank == best_rank]
                if len(best_paths) == 1:
                    return ImageLabels(best_paths[0], label_path)
                problem = f"{len(best_paths)} images match {name.stem}, such as {best_paths[0]} and {best_paths[1]}. "
                problem += "Move or rename all but one."
        return ImageLabels(None, label_path, problems=[f"{label_path}: {problem}"])

    def _find_same_stem_images(self, image_names: Sequence[str]) -> Iterator[tuple[PureWindowsPath, list[Path]]]:
        """Yield each name with the images of its stem: first as written, then decoded and without an upload prefix."""
        for name in map(PureWindowsPath, image_names):
            yield name, self._images_by_stem.get(casefold_name(name.stem), [])
        for name in (PureWindowsPath(unquote(image_name)) for image_name in image_names):
            for stem in list_sanitized_stems(name.stem):
                yield name, self._images_by_sanitized_stem.get(stem, [])


def _rank_candidate(image_path: Path, declared_path: PureWindowsPath, label_path: Path) -> tuple[int, ...]:
    """Return a sort key for how well `image_path` matches the label file's location and its declared image path."""
    hints = {*label_path.parts[:-1], label_path.stem, *label_path.stem.split("_")}  # as in instances_train2017.json
    directories = set(image_path.parts[:-1])
    is_preview = (
        _PREVIEW_DIRECTORY.search(image_path.parent.name) and image_path.parent not in label_path.parent.parents
    )
    return (
        len(directories & set(declared_path.parts)),
        not is_preview,
        len(directories & hints) + (1 if image_path.parent == label_path.parent else 0),
        image_path.suffix.lower() == declared_path.suffix.lower(),
        image_path.parent.name.lower() in IMAGE_DIRECTORY_NAMES,
    )


def merge_grouped_boxes(grouped_boxes: Iterable[tuple[object, LabelBox]]) -> list[LabelBox]:
    """Merge the boxes that share a class and a group ID other than None. They are parts of one occluded item."""
    groups: dict[object, list[LabelBox]] = defaultdict(list)
    for index, (group_id, box) in enumerate(grouped_boxes):
        groups[index if group_id is None else (box.class_name, str(group_id))].append(box)
    return [boxes[0]._replace(shape=merge_shapes([box.shape for box in boxes])) for boxes in groups.values()]


def normalize_name(name: str) -> str:
    """Collapse whitespace and apply NFC normalisation, since macOS stores accents decomposed."""
    return " ".join(unicodedata.normalize("NFC", name).split())


class LineLocator:
    """Maps a box index to its line in a file by counting `marker`. JSON and XML parsers report no line numbers."""

    def __init__(self, path: Path, marker: bytes) -> None:
        self._path, self._marker = path, marker

    def __call__(self, index: int) -> str:
        return f"{self._path}:{self._lines[index] if index < len(self._lines) else 1} (box {index + 1})"

    @cached_property
    def _lines(self) -> list[int]:
        segments = re.split(self._marker, read_bytes(self._path, MAX_JSON_FILE_BYTES).replace(b"\0", b""))
        return [1 + count for count in accumulate(segment.count(b"\n") for segment in segments[:-1])]


def parse_number(text: Any) -> float:
    """Parse a finite number, or raise ValueError. A comma is a decimal separator: no format uses it between numbers."""
    try:
        value = float(str(text).replace(",", "."))
    except ValueError:
        value = float("nan")
    if not isfinite(value):
        raise ValueError(f"{str(text)[:40]!r} is not a number")
    return value
