"""A classifier's input and classes, read from its metadata."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, ValidationError

from edge.core.errors import InputError
from edge.inference.layouts import get_static_size
from edge.inference.metadata import parse_literal

CLASSIFIER_TASK = "classify"  # the value of the `task` metadata key, as in Ultralytics
METADATA_KEY = "edge_classifier"
METADATA_FORMAT = 1
# How a photo becomes a crop: around the item found in it, the whole photo, or its central square as in Ultralytics.
Framing = Literal["item", "whole", "centre"]


class ClassifierMetadata(BaseModel):
    """The JSON object under METADATA_KEY. The field names are a stored format."""

    format: int = METADATA_FORMAT
    kind: Literal["classes", "anomaly"] = "classes"
    framing: Framing = "centre"
    backbone: str = ""


@dataclass(frozen=True)
class ClassifierSpec:
    class_names: tuple[str, ...]  # of an anomaly classifier: the normal class, then the unusual one
    input_px: int
    fixed_batch_size: int | None
    framing: Framing
    is_anomaly: bool


def is_classifier_metadata(metadata: Mapping[str, str]) -> bool:
    return metadata.get("task") == CLASSIFIER_TASK


def read_classifier_spec(metadata: Mapping[str, str], input_shape: Sequence[int | str | None]) -> ClassifierSpec:
    """Raise InputError, with a message that continues "Cannot use PATH: ", unless the model is a classifier."""
    if not is_classifier_metadata(metadata):
        raise InputError(
            "its metadata does not describe a classifier. Make one with `edge teach`, or export an Ultralytics "
            "classification model. A detector belongs under --model."
        )
    try:
        settings = ClassifierMetadata.model_validate_json(metadata.get(METADATA_KEY, "{}"))
    except ValidationError as error:
        raise InputError(
            f"its {METADATA_KEY} metadata is invalid or from a newer release. Teach it again, or upgrade edge-grader."
        ) from error
    if settings.format > METADATA_FORMAT:
        raise InputError(f"its metadata has format {settings.format}, from a newer release. Upgrade edge-grader.")
    names = parse_literal(metadata, "names", (dict, list, tuple)) or ()
    if len(names) < 2:
        raise InputError("its metadata has fewer than two class names. Export it again.")
    sizes = [get_static_size(dimension) for dimension in input_shape]
    trained_px = parse_literal(metadata, "imgsz", (int, list, tuple))
    input_px = (sizes[-1] if sizes else None) or (trained_px[0] if isinstance(trained_px, list | tuple) else trained_px)
    if len(sizes) != 4 or sizes[1] not in (3, None) or not isinstance(input_px, int) or sizes[2] != sizes[3]:
        raise InputError(f"its input shape is {list(input_shape)}, not [batch, 3, side, side]. Export it again.")
    return ClassifierSpec(
        class_names=tuple(
            unicodedata.normalize("NFC", str(name)) for name in (names.values() if isinstance(names, dict) else names)
        ),
        input_px=input_px,
        fixed_batch_size=sizes[0],
        framing=settings.framing,
        is_anomaly=settings.kind == "anomaly",
    )
