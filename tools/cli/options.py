"""Flags that several subcommands share, and how they override a config."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from edge.config.schema import Config

MAX_INT64 = 2**63 - 1  # SQLite's largest integer

JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace output files that this command did not write. Never a journal.")
]
ConfigArgument = Annotated[str, typer.Argument(help="A path, or the name of a bundled config.")]
ConfigOption = Annotated[
    str | None, typer.Option("--config", metavar="CONFIG", help="Grades, camera and model from a config.")
]
ModelOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="ONNX, .engine or `blobs`; by default the bundled mushroom detector."),
]
ClassesOption = Annotated[
    list[str] | None, typer.Option("--class", metavar="NAME", help="Only this class. May be repeated.")
]
ScaleOption = Annotated[
    float | None, typer.Option(metavar="X", help="The scale at the item. Sizes and size grades need one.")
]
ChannelsOption = Annotated[
    str | None,
    typer.Option(metavar="MODE", help="The model's input, if its metadata does not say: rgb, bgr-0-255, ..."),
]
LayoutOption = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The model's output, if its metadata does not say: yolox, rfdetr, ..."),
]
CsvOption = Annotated[Path | None, typer.Option(metavar="FILE", help="Write a row per item.")]
VideoOutputOption = Annotated[
    Path | None, typer.Option("--video", metavar="OUT", help="Write an annotated clip (.mp4 or .avi).")
]


def load_offline_config(config: str | None, px_per_mm: float | None, **model_flags: Any) -> "Config":
    """Return the sections of `config` that apply to images and videos, with the flags applied."""
    from edge.pipeline.settings import resolve_inspection_config

    return resolve_inspection_config(config, px_per_mm, **model_flags)


def list_input_files(config: str | None, settings: "Config") -> list[Path | None]:
    """Return the config, model and calibration files, which no output may replace."""
    from edge.config.load import find_config
    from edge.inference.loading import get_model_path

    classifier_path = settings.classifier.path if settings.classifier else None
    return [find_config(config) if config else None, get_model_path(settings), classifier_path, settings.calibration]


def filter_set_options(**flags: Any) -> dict[str, Any]:
    """Return the flags that have a non-empty value."""
    return {key: value for key, value in flags.items() if value}
