"""Parsing of the metadata that exporters write into a model."""

import ast
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, Field, NonNegativeInt, PositiveFloat, ValidationError

from edge.config.model import ChannelOrder, InputName, LayoutName, ReconstructionOrder
from edge.core.errors import InputError

METADATA_FORMAT = 1
Padding = Literal["gray", "edge"]  # Ultralytics' constant gray, or replication of the image's border
# Ultralytics changed RT-DETR's output somewhere between these two releases.
LAST_VERSION_WITH_DETR_SCORES = (8, 3, 200)
FIRST_VERSION_WITH_DETR_CLASS = (8, 4, 190)
Schema = TypeVar("Schema", bound=BaseModel)


class EdgeMetadata(BaseModel):
    """The JSON object under the `edge` metadata key. The field names are a stored format."""

    format: int = METADATA_FORMAT
    channels: InputName | None = None
    rebuild: ReconstructionOrder | None = None
    channel_order: ChannelOrder | None = None
    layout: LayoutName | None = None
    padding: Padding = "gray"
    least_score: Annotated[float, Field(gt=0, lt=1)] | None = None
    item_px: tuple[PositiveFloat, PositiveFloat] | None = None
    largest_label_px: PositiveFloat | None = None


class _RfDetrMetadata(BaseModel):
    class_id_to_name: dict[NonNegativeInt, str] = {}


def read_edge_metadata(metadata: Mapping[str, str]) -> EdgeMetadata:
    edge_metadata = _parse_json(metadata, "edge", EdgeMetadata)
    if edge_metadata.format > METADATA_FORMAT:
        raise InputError(f"its metadata has format {edge_metadata.format}, from a newer release. Upgrade edge-grader.")
    return edge_metadata


def read_rfdetr_classes(metadata: Mapping[str, str]) -> dict[int, str]:
    """Return the class name of each used logit slot, in slot order. Only recent RF-DETR releases write them."""
    names = _parse_json(metadata, "rfdetr_inference", _RfDetrMetadata).class_id_to_name
    return {slot: names[slot] for slot in sorted(names) if names[slot]}


def _parse_json(metadata: Mapping[str, str], key: str, schema: type[Schema]) -> Schema:
    try:
        return schema.model_validate_json(metadata.get(key, "{}"))
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, (key, *first_error["loc"])))
        raise InputError(f"its {location} metadata is invalid ({first_error['msg']}). Export it again.") from error


def parse_literal(metadata: Mapping[str, str], key: str, allowed_types: tuple[type, ...]) -> Any:
    """Parse `metadata[key]` as a Python literal (Ultralytics does not write JSON). Return None if it is absent."""
    try:
        value = ast.literal_eval(metadata.get(key, "None"))
        if value is None or isinstance(value, allowed_types):
            return value
    except (ValueError, SyntaxError, RecursionError):
        pass
    raise InputError(f"its {key!r} metadata cannot be read. Export it again.")


def identify_exporter(metadata: Mapping[str, str]) -> Literal["ultralytics", "yolov5"] | None:
    if "ultralytics" in (metadata.get("author", "") + metadata.get("description", "")).lower():
        return "ultralytics"
    # The original YOLOv5 repository, and YOLOv9's, which derives from it, write these two keys and nothing else.
    exporter_keys = {key for key in metadata if not key.startswith(("onnx.", "edge"))}
    return "yolov5" if exporter_keys == {"stride", "names"} else None


def list_exporter_layouts(metadata: Mapping[str, str]) -> list[LayoutName] | None:
    """Return the layouts that are consistent with `metadata`, or None if its exporter is unknown."""
    if read_rfdetr_classes(metadata):
        return ["rfdetr"]
    exporter = identify_exporter(metadata)
    head = metadata.get("head")
    family = metadata.get("description", "").lower().partition(" model")[0]
    if exporter != "ultralytics":
        return ["yolov5", "yolov9"] if exporter else None
    if head == "RTDETRDecoder" or (head is None and re.search("rt-?detr", family)):
        version = tuple(map(int, re.findall(r"\d+", metadata.get("version", ""))[:3]))
        if version >= FIRST_VERSION_WITH_DETR_CLASS:
            return ["rtdetr"]
        return (
            ["rtdetr-scores"] if version and version <= LAST_VERSION_WITH_DETR_SCORES else ["rtdetr", "rtdetr-scores"]
        )
    if (parse_literal(metadata, "args", (dict,)) or {}).get("nms") or parse_literal(metadata, "end2end", (bool,)):
        return ["end2end"]
    if "yolo" in family or head or metadata.get("task", "detect") != "detect":
        return ["yolov8", "end2end"]
    return ["yolov8", "end2end", "rtdetr", "rtdetr-scores"]
