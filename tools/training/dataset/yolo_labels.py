"""YOLO's label files: finding each image's file, and parsing and formatting its lines."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edge.core.errors import InputError
from edge.core.file_reading import read_text
from edge.integrations.collector.pseudo_labels import format_yolo_labels

from .file_names import casefold_name, list_sanitized_stems, sanitize_stem
from .images import LabelledImage
from .labels import IMAGE_DIRECTORY_NAMES, MAX_TEXT_FILE_BYTES, DatasetFiles, ImageLabels, LabelBox, parse_number
from .shapes import Shape, create_polygon, list_box_vertices

MAX_SCORED_BOX_OVERHANG = 0.02  # a model clips its boxes to the image, so more implies another column order


class ClassList(NamedTuple):
    file: Path
    class_names: list[str]


def find_label_files(files: DatasetFiles) -> dict[Path, Path]:
    """Map each labelled image to its label file: a sidecar file, or its path with `labels` in place of `images`.

    A label file that matches no image exactly may have a percent-encoded or prefixed name, or keep the image's suffix.
    """
    text_files = {(casefold_name(path.parent), casefold_name(path.stem)): path for path in files.find_by_suffix(".txt")}
    label_paths = {}
    for image_path in files.image_paths:
        keys = ((directory, casefold_name(image_path.stem)) for directory in _list_label_directories(image_path))
        if label_path := next(filter(None, map(text_files.get, keys)), None):
            label_paths[image_path] = label_path
    unlabelled_images = defaultdict(list)
    for image_path in files.image_paths:
        for directory in _list_label_directories(image_path) if image_path not in label_paths else ():
            for stem in {*list_sanitized_stems(image_path.stem), sanitize_stem(image_path.name)}:
                unlabelled_images[directory, stem].append(image_path)
    used_paths = set(label_paths.values())
    candidates = defaultdict(list)
    for (directory, stem), label_path in text_files.items():
        for key in list_sanitized_stems(stem) if label_path not in used_paths else ():
            if len(image_paths := unlabelled_images.get((directory, key), [])) == 1 and _is_same_upload(
                stem, image_paths[0].stem
            ):
                candidates[image_paths[0]].append(label_path)
                break
    return label_paths | {image_path: paths[0] for image_path, paths in candidates.items() if len(paths) == 1}


def _is_same_upload(first_stem: str, second_stem: str) -> bool:
    """Return False if the stems have different upload prefixes, which belong to different photos."""
    first, second = list_sanitized_stems(first_stem), list_sanitized_stems(second_stem)
    return first[0].startswith(second[0]) or min(len(first), len(second)) == 1


def _list_label_directories(image_path: Path) -> Iterator[str]:
    parts = casefold_name(image_path.parent).split("/")
    yield "/".join(parts)
    for index in reversed(range(len(parts))):
        if parts[index] in IMAGE_DIRECTORY_NAMES:
            yield "/".join([*parts[:index], "labels", *parts[index + 1 :]])


def read_lines(path: Path) -> list[str]:
    return read_text(path, MAX_TEXT_FILE_BYTES).splitlines()


def read_label_file(image_path: Path, label_path: Path | None, names: ClassList) -> tuple[ImageLabels, bool]:
    """Return the image's labels, and whether a line ends in a score."""
    labels = ImageLabels(image_path, label_path or image_path, is_in_pixels=False)
    try:
        rows = [line.split() for line in read_lines(label_path)] if label_path else []
    except InputError as error:
        rows = []
        labels.problems.append(str(error))
    # A polygon with a score has an even field count, but so has one with a missing coordinate.
    are_all_scored = all(len(fields) % 2 == 0 for fields in rows)
    for line_number, fields in enumerate(rows, 1):
        format_location = partial("{}:{}".format, label_path, line_number)
        try:
            if fields:
                labels.boxes.append(LabelBox(*_parse_label_line(fields, names, are_all_scored), format_location))
        except ValueError as error:
            labels.problems.append(f"{format_location()} {error}. Correct the line.")
    return labels, any(fields and len(fields) % 2 == 0 for fields in rows)


def _parse_label_line(fields: list[str], names: ClassList, are_all_scored: bool) -> tuple[str, Shape]:
    field_error = f"has {len(fields)} fields, not a class, then x, y, width and height or a polygon, then any score"
    has_score = len(fields) % 2 == 0
    if len(fields) < 5 or (has_score and len(fields) > 6 and not are_all_scored):
        raise ValueError(field_error)
    class_id, *values = map(parse_number, fields)
    if has_score and not 0 <= values.pop() <= 1:
        raise ValueError(field_error)
    if class_id not in range(len(names.class_names)):
        raise ValueError(
            f"has class {fields[0]}, but class IDs range from 0 to {len(names.class_names) - 1} in {names.file}"
        )
    if max(values) > 1.5:
        raise ValueError("is in pixels, not normalised to the range 0 to 1")
    if len(values) > 4:
        return names.class_names[int(class_id)], create_polygon(np.reshape(values, (-1, 2)))
    x, y, width, height = values
    corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    if has_score and max(abs(value - 0.5) for value in corners) > 0.5 + MAX_SCORED_BOX_OVERHANG:
        raise ValueError(field_error)
    return names.class_names[int(class_id)], Shape(corners)


def format_label_file(image: LabelledImage) -> str:
    """Return the text of the image's label file.

    If it has a polygon, each box is written as four vertices, because trainers read all lines of a file alike.
    """
    if not image.polygons:
        return format_yolo_labels(image.boxes, image.class_ids)
    polygons = (image.polygons.get(index, list_box_vertices(box)) for index, box in enumerate(image.boxes))
    return "".join(
        f"{class_id} {' '.join(f'{value:.6f}' for value in polygon.ravel().tolist())}\n"
        for class_id, polygon in zip(image.class_ids, polygons, strict=True)
    )
