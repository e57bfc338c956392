"""The reader for "CVAT for images 1.1" XML."""

from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

from edge.core.errors import InputError

from .labels import MAX_JSON_FILE_BYTES, DatasetFiles, LabelBox, ParsedLabels, merge_grouped_boxes, parse_number
from .listing import SPLIT_KEYS
from .masks import decode_run_lengths, trace_mask_regions
from .parsing import collect_errors, parse_size_px, read_xml
from .shapes import Shape, create_ellipse, create_polygon, create_rotated_box, merge_shapes, parse_points


def read_cvat_file(files: DatasetFiles, path: Path, parsed: ParsedLabels, _problems: list[str]) -> None:
    document = read_xml(path, MAX_JSON_FILE_BYTES)
    if document.find("track") is not None:
        raise InputError(f'{path} has video tracks. Export the task as "CVAT for images 1.1", with its images.')
    parsed.class_names += (element.text or "" for element in document.iterfind("meta//labels/label/name"))
    for image in document.iterfind("image"):
        name, subset = image.attrib["name"], image.get("subset", "")
        labels = files.create_image_labels(path, f"{subset}/{name}" if subset else name)
        labels.split = SPLIT_KEYS.get(subset.lower())
        parsed.labels.append(labels)
        with collect_errors(labels.problems, path, partial("{} (image {})".format, path, name)):
            labels.declared_size_px = parse_size_px(image.get("width"), image.get("height"))
        grouped_boxes = []
        for number, element in enumerate((element for element in image if element.tag != "tag"), 1):
            format_location = partial("{} (image {}, shape {})".format, path, name, number)
            with collect_errors(labels.problems, path, format_location):
                is_part = element.tag in ("polygon", "mask") and element.get("group_id") != "0"
                box = LabelBox(element.get("label", ""), _parse_shape(element), format_location)
                grouped_boxes.append((element.get("group_id") if is_part else None, box))
        labels.boxes = merge_grouped_boxes(grouped_boxes)


def _parse_shape(element: Element) -> Shape:
    def parse_attributes(*names: str) -> list[float]:
        return [parse_number(element.attrib[name]) for name in names]

    angle_deg = parse_number(element.get("rotation") or 0)
    match element.tag:
        case "box":
            return create_rotated_box(parse_attributes("xtl", "ytl", "xbr", "ybr"), angle_deg)
        case "ellipse":
            return create_ellipse(parse_attributes("cx", "cy"), parse_attributes("rx", "ry"), angle_deg)
        case "polygon":
            return create_polygon(parse_points(element.attrib["points"].replace(";", ",").split(",")))
        case "mask":
            height_px, width_px = map(int, parse_attributes("height", "width"))
            mask = decode_run_lengths(element.attrib["rle"].split(","), height_px, width_px)
            return merge_shapes(trace_mask_regions(mask, parse_attributes("left", "top")))
    raise ValueError(f"a <{element.tag}> does not enclose an item")
