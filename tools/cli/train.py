"""Options of `edge train`."""

from pathlib import Path
from typing import Annotated

import typer

from edge.core.errors import InputError
from edge.preprocessing.modes import MODES

from ..training.recipe import BUNDLED_NETWORK, BUNDLED_WEIGHTS, NETWORKS, RECONSTRUCTION_ORDERS, TrainingRecipe
from . import options, training_options


def train(
    data: training_options.DatasetArgument,
    channels: Annotated[
        str, typer.Option(metavar="MODE", help=f"Channel mode: {', '.join(MODES)}.")
    ] = TrainingRecipe.channels,
    network: Annotated[
        str, typer.Option(metavar="NAME", help=f"Architecture: {', '.join(NETWORKS)}.")
    ] = TrainingRecipe.network,
    output: Annotated[
        Path, typer.Option(metavar="FILE", help="Output ONNX file. Checkpoints go to NAME-training, next to it.")
    ] = Path("model.onnx"),
    size: training_options.SizeOption = TrainingRecipe.size_px,
    epochs: training_options.EpochsOption = TrainingRecipe.epochs,
    weights: training_options.WeightsOption = None,
    overhead: training_options.OverheadOption = False,
    rebuild: training_options.RebuildOption = TrainingRecipe.rebuild,
    batch: training_options.BatchOption = TrainingRecipe.batch,
    seed: Annotated[int, typer.Option(min=0, max=2**31, metavar="K", help="Random seed.")] = TrainingRecipe.seed,
    device: training_options.DeviceOption = None,
    overwrite: options.Overwrite = False,
    as_json: options.JsonOption = False,
) -> None:
    """Train a detector on a split dataset and export it to ONNX. Repeat the command to resume an interrupted run."""
    from ..training.train_command import run_train_command

    network = training_options.parse_choice("--network", network, NETWORKS)
    recipe = TrainingRecipe(
        network=BUNDLED_NETWORK if weights == BUNDLED_WEIGHTS and network == TrainingRecipe.network else network,
        channels=training_options.parse_choice("--channels", channels, MODES),
        rebuild=training_options.parse_choice("--rebuild", rebuild, RECONSTRUCTION_ORDERS),
        size_px=size,
        epochs=epochs,
        batch=batch,
        seed=seed,
        weights=weights,
        overhead=overhead,
    )
    training_options.validate_input_size(size, [recipe.network])
    if output.suffix.lower() != ".onnx":
        raise InputError(f"--output {output} must end in .onnx, because the extension selects the backend.")
    run_train_command(data, recipe, output, device=device, overwrite=overwrite, as_json=as_json)
