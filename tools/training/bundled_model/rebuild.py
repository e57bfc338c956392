"""Train the bundled detector on renders and real images. An interrupted run resumes when started again."""

import json
import math
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from edge.config.bundled import BUNDLED_MODEL_DESCRIPTION
from edge.config.schema import Config
from edge.core.errors import InputError
from edge.core.file_writing import write_atomically
from edge.inference import loading
from edge.inference.metadata import METADATA_FORMAT

from ...common.output import show_progress
from ..offline import configure_ultralytics_offline, disable_asset_downloads
from ..recipe import TrainingRecipe
from . import m18k
from .crops import SIDE_PX
from .photos import read_bed_regions, read_image
from .pseudo_labels import predict_boxes
from .samples import Sources, generate_samples
from .scenes import DIAMETER_RANGE_PX
from .settings import Settings

CLASS_NAMES = ("mushroom",)
MIN_SCORE = 0.52


def prepare_work_directory(directory: Path, settings: Settings) -> None:
    """Create `directory`, or check that the run in it has the same `settings`."""
    path = directory / "settings.json"
    if path.exists() and json.loads(path.read_text()) != asdict(settings):
        raise InputError(f"{directory} holds a run with other settings: {path.read_text()}. Use another directory.")
    directory.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(asdict(settings)))


def collect_sources(beds_directory: Path, m18k_directory: Path, work_directory: Path, *, hold_out: bool) -> Sources:
    """List M18K's `train` images, and label the button-beds images with the model that is being replaced."""
    paths = sorted((m18k_directory / "train/images").glob("*.jpg"))
    if not paths:
        raise InputError(f"{m18k_directory}/train/images has no .jpg files. See engines/MODEL_CARD.md for the dataset.")
    labels_path = work_directory / "pseudo-labels.npz"
    if not labels_path.exists():
        teacher = loading.require_model_path(Config())
        boxes: dict[str, Any] = {
            name: predict_boxes(teacher, read_image(beds_directory / name)) for name in read_bed_regions()
        }
        with write_atomically(labels_path) as temporary_path:
            np.savez(temporary_path, **boxes)
    return Sources(beds_directory, tuple(p for p in paths if not (hold_out and m18k.is_held_out(p))), labels_path)


def export_network(network: Any, settings: Settings, work_directory: Path, output: Path) -> None:
    """Write `network` to `output` as ONNX, with the bundled model's metadata."""
    import torch

    from .. import export

    weights_path = work_directory / "trained.pt"
    torch.save({"model": network}, weights_path)
    edge_metadata = {
        "format": METADATA_FORMAT,
        "channels": settings.channels,
        "rebuild": "after_resize",
        "layout": "yolov8",
        "padding": "edge",  # as in the training crops
        "least_score": MIN_SCORE,
        "item_px": DIAMETER_RANGE_PX,
    }
    with write_atomically(output) as temporary_path:
        size = export.export_onnx(
            weights_path, temporary_path, TrainingRecipe(network=settings.network, size_px=SIDE_PX)
        )
        export.write_model_metadata(temporary_path, edge_metadata, asdict(settings) | size, BUNDLED_MODEL_DESCRIPTION)


def rebuild_model(
    beds_directory: Annotated[Path, typer.Argument(help="The button-beds images.")],
    m18k_directory: Annotated[Path, typer.Argument(help="The M18K dataset; only train/ is read.")],
    work_directory: Annotated[Path, typer.Argument(help="Samples (0.3 MB each) and checkpoints.")],
    output: Annotated[Path, typer.Argument(help="The ONNX file to write.")],
    network: Annotated[str, typer.Option(help="A network in engines/, with strides 8 and 16.")] = Settings.network,
    colour: Annotated[bool, typer.Option(help="RGB input instead of gggau.")] = Settings.channels == "rgb",
    samples: Annotated[int, typer.Option(min=1)] = Settings.sample_count,
    steps: Annotated[int, typer.Option(min=1)] = Settings.step_count,
    batch: Annotated[int, typer.Option(min=2)] = Settings.batch_size,
    learning_rate: Annotated[float, typer.Option(min=0)] = Settings.learning_rate,
    fine_tune: Annotated[bool, typer.Option(help="Start from the weights of the bundled model.")] = False,
    hold_out: Annotated[bool, typer.Option(help="Exclude some train recordings, to compare variants on.")] = False,
    time_limit_s: Annotated[float, typer.Option(min=1, help="Shorten the schedule to fit this time.")] = math.inf,
) -> None:
    """Train the mushroom detector, on a CUDA GPU if there is one."""
    settings = Settings(
        network, "rgb" if colour else "gggau", samples, steps, batch, learning_rate, fine_tune, hold_out
    )
    prepare_work_directory(work_directory, settings)
    sources = collect_sources(beds_directory, m18k_directory, work_directory, hold_out=hold_out)
    store = generate_samples(sources, work_directory / "samples", samples)

    configure_ultralytics_offline(work_directory.resolve() / "ultralytics")
    disable_asset_downloads()
    import torch

    from ..networks import build_network
    from ..pretrained_weights import load_pretrained_weights
    from .augmentation import reconstruct_channels
    from .training import train_network

    torch.manual_seed(0)
    model = build_network(network, CLASS_NAMES)
    checkpoint_path = work_directory / "checkpoint.pt"
    if fine_tune:
        inputs = reconstruct_channels(torch.from_numpy(store.images[:32]) / 255, settings.channels)
        load_pretrained_weights(model, loading.require_model_path(Config()), inputs)
    with show_progress("Training") as report:
        step_count = train_network(model, store, settings, checkpoint_path, time_limit_s, report)
    export_network(model, replace(settings, step_count=step_count), work_directory, output)


if __name__ == "__main__":
    try:
        typer.run(rebuild_model)
    except InputError as error:
        typer.echo(error, err=True)
        raise SystemExit(2) from None
