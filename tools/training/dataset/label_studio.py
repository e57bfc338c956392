"""The reader for Label Studio's JSON and JSON-MIN exports, whose coordinates are percentages of the upright image."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from edge.sources.image_files import is_image_file

from .file_names import parse_image_url
from .labels import DatasetFiles, ImageLabels, LabelBox, ParsedLabels, parse_number
from .masks import decode_brush_mask, trace_mask_regions
from .parsing import collect_errors, parse_size_px, read_json
from .shapes import Shape, create_ellipse, create_polygon, create_rotated_box, merge_shapes, parse_points

Region = dict[str, Any]  # a result's `value`, with `original_width` and `original_height`
_GEOMETRY_KEYS = (
    "x",
    "y",
    "width",
    "height",
    "radiusX",
    "radiusY",
    "rotation",
    "points",
    "rle",
    "vertices",
    "imageDataURL",
)


class _Annotation(NamedTuple):
    regions: list[Region]
    is_ground_truth: bool
    updated_at: str  # ISO 8601


def read_label_studio_file(files: DatasetFiles, path: Path, parsed: ParsedLabels, problems: list[str]) -> None:
    document = read_json(path)
    annotations_by_url: dict[str, list[_Annotation]] = {}  # JSON-MIN has one record per annotation
    for number, task in enumerate(document if isinstance(document, list) else [document], 1):
        with collect_errors(problems, path, partial("{} (task {})".format, path, number)):
            is_minimal = not isinstance(task.get("data"), dict)
            annotations = list(_parse_minimal_record(task) if is_minimal else _parse_task(task))
            annotations_by_url.setdefault(_find_image_url(task if is_minimal else task["data"]), []).extend(annotations)
    for url, annotations in annotations_by_url.items():
        if annotations:
            best = max(
                reversed(annotations), key=lambda item: (item.is_ground_truth, bool(item.regions), item.updated_at)
            )
            parsed.labels.append(_create_labels(files, path, parse_image_url(url), best.regions))
    counts = list(map(len, annotations_by_url.values()))
    if unannotated_count := counts.count(0):
        parsed.notes.append(
            f"{unannotated_count} tasks in {path} have only predictions, drafts or cancelled annotations; skipped."
        )
    if repeated_count := sum(count > 1 for count in counts):
        parsed.notes.append(
            f"{repeated_count} tasks in {path} have several annotations; "
            "the ground truth is used, or else the newest with regions."
        )


def _parse_task(task: dict[str, Any]) -> Iterator[_Annotation]:
    for annotation in task.get("annotations") or task.get("completions") or ():
        if not (annotation.get("was_cancelled") or annotation.get("skipped")):
            regions = [{**result, **result.get("value", {})} for result in annotation["result"]]
            yield _Annotation(
                list(filter(_has_geometry, regions)),
                bool(annotation.get("ground_truth")),
                str(annotation.get("updated_at") or ""),
            )


def _parse_minimal_record(record: dict[str, Any]) -> Iterator[_Annotation]:
    regions = [item for value in record.values() if isinstance(value, list) for item in value if _has_geometry(item)]
    is_annotated = regions or record.get("annotation_id", record.get("annotator"))
    if is_annotated and not record.get("was_cancelled"):
        yield _Annotation(regions, False, str(record.get("updated_at") or ""))


def _has_geometry(region: object) -> bool:
    return isinstance(region, dict) and any(key in region for key in _GEOMETRY_KEYS)


def _find_image_url(data: dict[str, Any]) -> str:
    """Return the task's image, whose key is chosen by the project's labelling interface."""
    urls = [value for value in (data.get("image"), *data.values()) if isinstance(value, str)]
    return next((url for url in urls if is_image_file(Path(parse_image_url(url)))), None) or str(data["image"])


def _create_labels(files: DatasetFiles, path: Path, image_name: str, regions: list[Region]) -> ImageLabels:
    labels = files.create_image_labels(path, image_name)
    labels.is_in_pixels = False
    labels.is_drawn_upright = True
    # With separate <Rectangle> and <Labels> tags, each region is listed once per tag.
    merged_regions: dict[str, Region] = {}
    for region in regions:
        merged_regions.setdefault(json.dumps([region.get(key) for key in _GEOMETRY_KEYS]), {}).update(region)
    for number, region in enumerate(merged_regions.values(), 1):
        format_location = partial("{} (image {}, region {})".format, path, image_name, number)
        with collect_errors(labels.problems, path, format_location):
            size_px = parse_size_px(region.get("original_width"), region.get("original_height"))
            labels.declared_size_px = size_px or labels.declared_size_px
            labels.boxes.append(LabelBox(_get_class_name(region), _parse_shape(region, size_px), format_location))
    return labels


def _get_class_name(region: Region) -> str:
    names = next((region[key] for key in region if key.endswith("labels") and region[key]), region.get("choices"))
    return str(names[0] if isinstance(names, list) and names else names or "")


def _parse_shape(region: Region, size_px: tuple[float, float] | None) -> Shape:
    """Return the region's shape, normalised to [0, 1]. A rotation is applied in pixels, where angles are true."""
    angle_deg = parse_number(region.get("rotation") or 0)
    if size_px is None and (angle_deg or "rle" in region):
        raise KeyError("original_width")
    size = np.array(size_px or (1, 1))

    def parse_pair(x_key: str, y_key: str) -> list[float]:
        return list(np.array([parse_number(region[x_key]), parse_number(region[y_key])]) * size / 100)

    if "rle" in region:
        shape = merge_shapes(trace_mask_regions(decode_brush_mask(region["rle"], int(size[0]), int(size[1]))))
    elif "points" in region:
        shape = create_polygon(parse_points(region["points"]) * size / 100)
    elif "radiusX" in region:
        shape = create_ellipse(parse_pair("x", "y"), parse_pair("radiusX", "radiusY"), angle_deg)
    elif "height" in region:
        top_left = parse_pair("x", "y")
        shape = create_rotated_box([*top_left, *np.add(top_left, parse_pair("width", "height"))], angle_deg, top_left)
    else:
        raise ValueError("a keypoint, vector or bitmask is not a supported shape")
    return Shape(list(shape.corners / np.tile(size, 2)), None if shape.polygon is None else shape.polygon / size)
