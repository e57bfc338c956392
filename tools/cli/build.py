"""Options of `edge build`."""

from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from edge.core.errors import InputError

from . import options


class Precision(str, Enum):
    FP16 = "fp16"
    INT8 = "int8"


class Target(str, Enum):
    TENSORRT = "tensorrt"
    CPU = "cpu"


def build(
    model: Annotated[
        Path | None, typer.Argument(help="An ONNX detector or classifier. Default: the bundled one.")
    ] = None,
    precision: Annotated[
        Precision | None, typer.Option(case_sensitive=False, help="Default: fp16 for TensorRT, int8 for the CPU.")
    ] = None,
    images: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Images or a video from the line. Required for INT8.")
    ] = None,
    target: Annotated[
        Target, typer.Option(case_sensitive=False, help="Inference backend to build for.")
    ] = Target.TENSORRT,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Output file. Default: ./NAME.PRECISION.engine or .onnx.")
    ] = None,
    config: options.ConfigOption = None,
    channels: options.ChannelsOption = None,
    layout: options.LayoutOption = None,
    overwrite: options.Overwrite = False,
    as_json: options.JsonOption = False,
) -> None:
    """Build a TensorRT engine, or an INT8 model for the CPU, from ONNX."""
    from ..export.build_command import run_build_command

    for_tensorrt = target is Target.TENSORRT
    precision = precision or (Precision.FP16 if for_tensorrt else Precision.INT8)
    if precision is Precision.FP16 and not for_tensorrt:
        raise InputError("FP16 is no faster on a CPU. Use --precision int8, or run the float ONNX model.")
    if precision is Precision.INT8 and images is None:
        raise InputError(
            "INT8 needs calibration images from your line. Pass an image directory or a video as --images."
        )
    settings = options.load_offline_config(config, None, path=model, channels=channels, layout=layout)
    inputs = [images, *options.list_input_files(config, settings)]
    run_build_command(
        settings,
        precision.value,
        images,
        output,
        for_tensorrt=for_tensorrt,
        inputs=inputs,
        overwrite=overwrite,
        as_json=as_json,
    )
