"""Options of `edge eval`."""

from math import isnan
from pathlib import Path
from typing import Annotated

import typer

from edge.core.errors import InputError

from . import options, training_options


def evaluate(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="An .onnx or .engine file, `bundled` or `blobs`.")],
    data: training_options.DatasetArgument,
    split: Annotated[
        str | None,
        typer.Option("--split", metavar="NAME", help="test, val, train or all. Default: test, else val, else all."),
    ] = None,
    plots: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Output directory for the figures. Default: ./NAME-eval.")
    ] = None,
    map_class: Annotated[
        list[str] | None,
        typer.Option(metavar="OLD=NEW", help="Rename or merge a class of the labels or the model. May be repeated."),
    ] = None,
    ignore_class: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Score neither this class nor detections of its items. May be repeated."),
    ] = None,
    min_size_px: Annotated[
        float, typer.Option(min=0, max=1e6, metavar="PX", help="Ignore items whose box's longer side is under this.")
    ] = 0,
    config: options.ConfigOption = None,
    channels: options.ChannelsOption = None,
    layout: options.LayoutOption = None,
    overwrite: options.Overwrite = False,
    as_json: options.JsonOption = False,
) -> None:
    """Evaluate a model on labelled images, with the same inference code as a line."""
    from ..training.dataset.images import SPLIT_NAMES
    from ..training.evaluation.eval_command import run_eval_command
    from ..training.evaluation.selection import SelectionOptions, parse_class_mapping

    if isnan(min_size_px):  # NaN passes the option's range check
        raise InputError("--min-size-px must be a number.")
    selection = SelectionOptions(list(map(parse_class_mapping, map_class or ())), ignore_class or (), min_size_px)
    requested_split = split and training_options.parse_choice("--split", split, (*SPLIT_NAMES, "all"))
    settings = options.load_offline_config(config, None, path=model, channels=channels, layout=layout)
    inputs = options.list_input_files(config, settings)
    run_eval_command(
        model,
        settings,
        data,
        requested_split,
        plots,
        selection=selection,
        inputs=inputs,
        overwrite=overwrite,
        as_json=as_json,
    )
