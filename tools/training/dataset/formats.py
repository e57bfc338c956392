"""Readers for LabelMe and Pascal VOC, which have one label file per image."""

from functools import partial
from math import dist
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from .labels import (
    MAX_TEXT_FILE_BYTES,
    DatasetFiles,
    ImageLabels,
    LabelBox,
    LineLocator,
    ParsedLabels,
    merge_grouped_boxes,
    parse_number,
)
from .parsing import collect_errors, parse_size_px, read_json, read_xml
from .shapes import Shape, compute_bounding_box, create_ellipse, create_polygon, create_rotated_box, parse_points


def read_labelme(files: DatasetFiles, paths: list[Path]) -> ParsedLabels:
    parsed = ParsedLabels()
    for path in paths:
        labels = ImageLabels(None, path)
        with collect_errors(labels.problems, path):
            document = read_json(path)
            labels = files.create_image_labels(path, path.name, str(document.get("imagePath") or path.name))
        parsed.labels.append(labels)
        if labels.problems:
            continue
        with collect_errors(labels.problems, path):
            labels.declared_size_px = parse_size_px(document.get("imageWidth"), document.get("imageHeight"))
            locator = LineLocator(path, b'"label"')
            grouped_boxes = []
            for index, shape in enumerate(document["shapes"]):
                with collect_errors(labels.problems, path, format_location := partial(locator, index)):
                    box = LabelBox(str(shape["label"] or ""), _parse_labelme_shape(shape), format_location)
                    is_part = shape.get("shape_type") in ("polygon", "mask")
                    grouped_boxes.append((shape.get("group_id") if is_part else None, box))
            labels.boxes = merge_grouped_boxes(grouped_boxes)
    return parsed


def _parse_labelme_shape(shape: dict[str, Any]) -> Shape:
    shape_type = str(shape.get("shape_type") or "").strip().lower()
    points = [(parse_number(x), parse_number(y)) for x, y in shape["points"]]
    if shape_type in ("point", "points", "line", "linestrip") or len(points) < 2:
        raise ValueError(f"a {shape_type or 'single point'} does not enclose an item")
    if shape_type == "circle":
        return create_ellipse(points[0], [dist(points[0], points[1])] * 2)
    if shape_type in ("polygon", ""):
        return create_polygon(parse_points(points))
    return Shape(compute_bounding_box(parse_points(points)))


def read_voc(files: DatasetFiles, paths: list[Path]) -> ParsedLabels:
    parsed = ParsedLabels()
    for path in paths:
        labels = ImageLabels(None, path)
        with collect_errors(labels.problems, path):
            document = read_xml(path, MAX_TEXT_FILE_BYTES)
            labels = files.create_image_labels(path, path.name, (document.findtext("filename") or path.name).strip())
        parsed.labels.append(labels)
        if labels.problems:
            continue
        with collect_errors(labels.problems, path):
            labels.declared_size_px = parse_size_px(document.findtext("size/width"), document.findtext("size/height"))
        locator = LineLocator(path, b"<object[ >]")
        for index, item in enumerate(document.iter("object")):
            with collect_errors(labels.problems, path, format_location := partial(locator, index)):
                labels.boxes.append(LabelBox(item.findtext("name") or "", _parse_voc_box(item), format_location))
    return parsed


def _parse_voc_box(item: Element) -> Shape:
    coordinates = {element.tag: element.text for element in item.iterfind("bndbox/*")}
    corners = [parse_number(coordinates[name]) for name in ("xmin", "ymin", "xmax", "ymax")]
    angle_deg = item.findtext("attributes/attribute[name='rotation']/value")  # written by CVAT
    return create_rotated_box(corners, parse_number(angle_deg or 0))
