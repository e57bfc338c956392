"""The reader for COCO JSON, including the dialects of CVAT and Label Studio."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .labels import DatasetFiles, ImageLabels, LabelBox, LineLocator, ParsedLabels, parse_number
from .masks import decode_coco_mask, trace_mask_regions
from .parsing import PARSE_ERRORS, collect_errors, parse_size_px, read_json
from .shapes import Shape, create_polygon, create_rotated_box, merge_shapes, parse_points

# A segmentation whose bounding box differs from `bbox` by more than the sum of these is discarded.
BOX_TOLERANCE_PX = 2
BOX_TOLERANCE_RATIO = 0.1


def read_coco_file(files: DatasetFiles, path: Path, parsed: ParsedLabels, problems: list[str]) -> None:
    document = read_json(path)
    names = {str(category["id"]): str(category["name"] or "") for category in document["categories"]}
    is_from_label_studio = "label studio" in str(document.get("info")).lower()
    labels_by_id: dict[str, ImageLabels] = {}
    for image in document["images"]:
        labels = files.create_image_labels(path, str(image["file_name"]))
        labels.declared_size_px = parse_size_px(image.get("width"), image.get("height"))
        labels.is_drawn_upright = is_from_label_studio
        if labels_by_id.setdefault(str(image["id"]), labels) is not labels:
            raise ValueError(f"two images have the id {image['id']}")
    locator = LineLocator(path, b'"image_id"')
    for index, annotation in enumerate(document["annotations"]):
        format_location = partial(locator, index)
        if (image_labels := labels_by_id.get(str(annotation.get("image_id")))) is None:
            problems.append(f"{format_location()} belongs to no image of this file. Correct its image_id.")
            continue
        with collect_errors(image_labels.problems, path, format_location):
            if (name := names.get(str(annotation["category_id"]))) is None:
                raise ValueError(f"there is no category {annotation['category_id']}")
            shape = _parse_crowd(annotation, document) if annotation.get("iscrowd") else _parse_shape(annotation)
            image_labels.boxes.append(LabelBox(name, shape, format_location))
    parsed.class_names += names.values()
    # An annotation with an unknown image_id may belong to any image that appears to be empty.
    parsed.labels += (labels for labels in labels_by_id.values() if labels.boxes or labels.problems or not problems)


def _parse_crowd(annotation: dict[str, Any], document: dict[str, Any]) -> Shape:
    """Return the mask of one item, which CVAT exports with iscrowd set. Raises ValueError for a real crowd."""
    is_coco_release = "cocodataset.org" in str(document.get("info"))
    if isinstance(segmentation := annotation.get("segmentation"), dict) and not is_coco_release:
        regions = trace_mask_regions(decode_coco_mask(segmentation))
        if len(regions) == 1 or "attributes" in annotation:  # only CVAT's annotations have attributes
            return merge_shapes(regions)
    raise ValueError("iscrowd is set, but each item needs its own box")


def _parse_shape(annotation: dict[str, Any]) -> Shape:
    segmentation = annotation.get("segmentation")
    if segmentation and not annotation.get("bbox"):
        return _parse_segmentation(segmentation)
    left, top, width, height = map(parse_number, annotation["bbox"])
    corners = left, top, left + width, top + height
    if not segmentation:  # a segmentation is already rotated
        attributes = annotation.get("attributes")
        angle_deg = attributes.get("rotation") if isinstance(attributes, dict) else 0
        return create_rotated_box(corners, parse_number(angle_deg or 0))
    with suppress(*PARSE_ERRORS):  # box-only exporters write placeholders such as [[]]
        shape = _parse_segmentation(segmentation)
        tolerance_px = BOX_TOLERANCE_PX + BOX_TOLERANCE_RATIO * max(width, height)
        if np.abs(np.subtract(shape.corners, corners)).max() <= tolerance_px:
            return Shape(corners, shape.polygon)
    return Shape(corners)


def _parse_segmentation(segmentation: Any) -> Shape:
    if isinstance(segmentation, dict):
        return merge_shapes(trace_mask_regions(decode_coco_mask(segmentation)))
    parts = segmentation if isinstance(segmentation[0], list) else [segmentation]
    return merge_shapes([create_polygon(parse_points(part)) for part in parts])
