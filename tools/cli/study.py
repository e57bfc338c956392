"""Options of `edge study`."""

from pathlib import Path
from typing import Annotated

import typer

from edge.preprocessing.modes import MODES

from ..training.recipe import NETWORKS, RECONSTRUCTION_ORDERS, TrainingRecipe
from . import options, training_options


def study(
    data: training_options.DatasetArgument,
    output: Annotated[Path, typer.Option(metavar="DIR", help="Output directory for models and results.")] = Path(
        "study"
    ),
    channels: Annotated[
        list[str] | None,
        typer.Option(metavar="MODE,...", help="Channel modes; the first is the baseline. Default: all seven."),
    ] = None,
    seeds: Annotated[
        int, typer.Option(min=1, max=100, metavar="N", help="Number of seeds, one model each, per result row.")
    ] = 3,
    by: Annotated[list[str] | None, typer.Option(metavar="date,random", help="Split methods. Default: date.")] = None,
    network: Annotated[list[str] | None, typer.Option(metavar="NAME,...", help="Architectures. Default: tiny.")] = None,
    size: training_options.SizeOption = TrainingRecipe.size_px,
    epochs: training_options.EpochsOption = TrainingRecipe.epochs,
    weights: training_options.WeightsOption = None,
    overhead: training_options.OverheadOption = False,
    rebuild: training_options.RebuildOption = TrainingRecipe.rebuild,
    batch: training_options.BatchOption = TrainingRecipe.batch,
    device: training_options.DeviceOption = None,
    overwrite: options.Overwrite = False,
    as_json: options.JsonOption = False,
) -> None:
    """Compare channel modes, networks and split methods over several seeds. Repeat it to resume or extend a study."""
    from ..training.dataset.splitting import SPLIT_METHODS
    from ..training.study_command import run_study_command

    modes = training_options.parse_choices("--channels", channels or MODES, MODES)
    splits = training_options.parse_choices("--by", by or SPLIT_METHODS[:1], SPLIT_METHODS)
    networks = training_options.parse_choices("--network", network or NETWORKS[:1], NETWORKS)
    training_options.validate_input_size(size, networks)
    order = training_options.parse_choice("--rebuild", rebuild, RECONSTRUCTION_ORDERS)
    recipe = TrainingRecipe(rebuild=order, size_px=size, epochs=epochs, batch=batch, weights=weights, overhead=overhead)
    run_study_command(
        data, output, recipe, splits, networks, modes, seeds, device=device, overwrite=overwrite, as_json=as_json
    )
