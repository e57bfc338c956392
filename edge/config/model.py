"""The `model` section."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from edge.config.fields import (
    CaseInsensitive,
    ConfigSection,
    Names,
)
from edge.preprocessing.modes import ChannelMode

ReconstructionOrder = Literal["before_resize", "after_resize"]
ChannelOrder = Literal["gray_first", "gray_last"]
# A channel mode, in the value range of the model's family, or else explicit planes and their value range.
InputName = Literal[
    ChannelMode, "rgb-0-1", "rgb-0-255", "rgb-imagenet", "bgr-0-1", "bgr-0-255", "gray-0-1", "gray-0-255"
]
LayoutName = Literal[
    "yolov5",
    "yolov7",
    "yolov7-end2end",
    "yolov8",
    "yolov8-transposed",
    "yolov9",
    "yolox",
    "end2end",
    "rtdetr",
    "rtdetr-scores",
    "rfdetr",
    "rfdetr-from-0",
]


class ModelConfig(ConfigSection):
    path: Path | None = None
    """An ONNX file, a TensorRT engine, or `blobs` for [blob analysis](blobs.md). Default: the bundled model."""
    classes: Names = ()
    """Only detections of these classes are items. Default: all."""
    least_score: Annotated[float, Field(ge=0.01, lt=1)] | None = None
    """The minimum detection score. For a model that states none, it is 0.25 for photos, and belts use [the tracker's
    thresholds](tracking.md#confirmation). Default: model metadata."""
    input_px: Annotated[int, Field(ge=32, le=1920)] | None = None
    """The longer side of the input, for a model of dynamic size. Default: automatic."""
    threads: Annotated[int, Field(ge=1, le=64)] | None = None
    """The number of inference threads. `edge grade` and `edge detect` reserve no core for valves, and use up to 8.
    Default: cores - 1, up to 4."""
    channels: Annotated[InputName | None, CaseInsensitive] = None
    """The [channel mode](models.md#channel-modes) of the model's input, or its [planes and value
    range](models.md#inputs). Default: model metadata."""
    rebuild: Annotated[ReconstructionOrder | None, CaseInsensitive] = None
    """Whether channels are reconstructed [before or after resizing](models.md#metadata). Default: model metadata."""
    channel_order: Annotated[ChannelOrder | None, CaseInsensitive] = None
    """The position of the gray plane among the reconstructed channels. Default: model metadata."""
    layout: Annotated[LayoutName | None, CaseInsensitive] = None
    """The [layout](models.md#your-own-model) of the model's output. Default: model metadata."""
    class_names: Names = ()
    """The model's class names, in index order. Default: model metadata."""
