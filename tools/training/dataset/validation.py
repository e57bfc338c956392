"""Validation of one image's labels against the image, and their normalisation to its upright frame."""

from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import ExifTags

from edge.core.arrays import FloatArray
from edge.core.errors import InputError
from edge.sources.image_files import ImageHeader, read_image_header

from .days import parse_date
from .images import LabelledImage
from .labels import BACKGROUND_CLASS, IGNORE_CLASS, ImageLabels, normalize_name
from .listing import SPLIT_KEYS
from .shapes import is_axis_aligned_box

Value = TypeVar("Value")
MIN_VISIBLE_FRACTION = 0.15  # a box may extend past the image's corner; one further out belongs to another image
BORDER_TOLERANCE_RATIO = 1.02


def validate_labels(labels: ImageLabels, path: Path, class_ids: dict[str, int], root: Path) -> LabelledImage | None:
    """Return the image with normalised labels, or None if it is unusable. Errors are appended to `labels.problems`."""
    try:
        header = read_image_header(path)
        boxes, polygons = _normalize_shapes(labels, header, path)
    except InputError as error:
        labels.problems.append(str(error))
        return None
    clipped = boxes.clip(0, 1)
    sizes = (boxes[:, 2:] - boxes[:, :2]).tolist()
    visible_areas = (clipped[:, 2:] - clipped[:, :2]).prod(axis=1).tolist()
    index_by_item: dict[tuple[float, ...], int] = {}  # keyed by class ID and box, which removes duplicates
    ignored_indices = []
    for index, (box, corners, size) in enumerate(zip(labels.boxes, clipped.tolist(), sizes, strict=True)):
        name = normalize_name(box.class_name).casefold()
        if not name:
            labels.problems.append(f"{box.format_location()} has no class. Name it.")
        elif name == IGNORE_CLASS:
            ignored_indices.append(index)
        elif min(size) <= 0:
            labels.problems.append(f"{box.format_location()} has no area, or its corners are swapped. Draw it again.")
        elif visible_areas[index] < MIN_VISIBLE_FRACTION * size[0] * size[1]:
            labels.problems.append(f"{box.format_location()} lies outside the image. Draw it again.")
        elif name != BACKGROUND_CLASS:
            index_by_item.setdefault((class_ids[name], *corners), index)
    indices = list(index_by_item.values())
    directories = path.parts[len(root.parts) : -1][::-1]
    return LabelledImage(
        path,
        header.upright_size_px,
        clipped[indices],
        np.array([key[0] for key in index_by_item], int),
        split=labels.split
        or _find_first(SPLIT_KEYS.get(directory.lower().rstrip("0123456789")) for directory in directories),
        is_exif_rotated=header.orientation != 1,
        capture_date=_find_first(
            map(parse_date, (path.name, str(header.exif_tags.get(ExifTags.Base.DateTimeOriginal, "")), *directories))
        ),
        polygons={
            item_index: polygons[index].clip(0, 1) for item_index, index in enumerate(indices) if index in polygons
        },
        ignored_boxes=clipped[ignored_indices],
    )


def _normalize_shapes(labels: ImageLabels, header: ImageHeader, path: Path) -> tuple[FloatArray, dict[int, FloatArray]]:
    """Return the boxes, and the polygons by box index, as fractions of the upright image."""
    upright_px = header.upright_size_px
    declared_px = labels.declared_size_px or upright_px
    corners = np.array([box.shape.corners for box in labels.boxes], float).reshape(-1, 2, 2)
    polygons = {index: box.shape.polygon for index, box in enumerate(labels.boxes) if box.shape.polygon is not None}
    frames_px = np.tile(np.array(declared_px, float), (len(corners), 1, 1))  # the size that each shape refers to
    orientation = 1
    if not _has_same_aspect_ratio(declared_px, upright_px):
        if not _has_same_aspect_ratio(declared_px, header.stored_size_px):
            raise InputError(
                f"{labels.label_path}: the labels are for an image of {declared_px[0]:g}x{declared_px[1]:g}, but "
                f"{path} is {upright_px[0]}x{upright_px[1]}. Restore the labelled image, or label this one."
            )
        fits_only_upright = _fits_frame(corners, declared_px[::-1]) and not _fits_frame(corners, declared_px)
        if labels.is_drawn_upright or fits_only_upright:
            # Label Studio's COCO export scales boxes by the displayed size, but polygons by the declared size.
            indices = [index for index in range(len(corners)) if fits_only_upright or index not in polygons]
            frames_px[indices] = declared_px[::-1]
        else:
            orientation = header.orientation
            labels.is_assumed_sideways = bool(labels.boxes)
    if not labels.is_in_pixels:
        frames_px[:] = 1
    oriented_corners = _apply_exif_orientation(corners / frames_px, orientation)
    return np.where(_list_mirrored_axes(orientation), oriented_corners[:, ::-1], oriented_corners).reshape(-1, 4), {
        index: _apply_exif_orientation(polygon / frames_px[index], orientation)
        for index, polygon in polygons.items()
        if not is_axis_aligned_box(polygon)
    }


def _fits_frame(points_px: FloatArray, size_px: tuple[float, ...]) -> bool:
    return bool((points_px <= np.multiply(size_px, BORDER_TOLERANCE_RATIO)).all())


def _find_first(values: Iterable[Value | None]) -> Value | None:
    return next(filter(None, values), None)


def _has_same_aspect_ratio(first_px: tuple[float, ...], second_px: tuple[float, ...]) -> bool:
    """Compare aspect ratios, not sizes, because labels remain valid for a resized image."""
    return abs(first_px[0] * second_px[1] / (first_px[1] * second_px[0]) - 1) < 0.01


def _list_mirrored_axes(orientation: int) -> list[bool]:
    return [orientation in (6, 7), orientation in (7, 8)]


def _apply_exif_orientation(points: FloatArray, orientation: int) -> FloatArray:
    """Transform normalised points. EXIF orientations 5 to 8 swap the axes, and mirror neither, x, both or y."""
    if orientation < 5:
        return points
    return np.where(_list_mirrored_axes(orientation), 1 - points[..., ::-1], points[..., ::-1])
