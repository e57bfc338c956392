"""Options that `train` and `study` share, and their validation."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from edge.core.errors import InputError

from ..training.recipe import DETR_NETWORK, STRIDE_PX

Choice = TypeVar("Choice", bound=str)
MIN_DETR_SIZE_PX = 128  # RT-DETR selects its top 300 grid cells

DatasetArgument = Annotated[Path, typer.Argument(metavar="DATA", help="Dataset directory, or its data.yaml.")]
SizeOption = Annotated[
    int, typer.Option(min=64, max=1920, metavar="PX", help="Longer side of the network input; a multiple of 32.")
]
EpochsOption = Annotated[int, typer.Option(min=1, max=10_000, metavar="N", help="Number of training epochs.")]
BatchOption = Annotated[int, typer.Option(min=2, max=1024, metavar="N", help="Batch size, in images.")]
WeightsOption = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="Initial weights: a .pt or .onnx file of the same network, or `bundled`."),
]
RebuildOption = Annotated[
    str,
    typer.Option(
        metavar="WHEN", help="When to reconstruct channels: after_resize (faster) or before_resize (as in the paper)."
    ),
]
OverheadOption = Annotated[
    bool, typer.Option("--overhead", help="Augment with vertical flips, for a camera that points straight down.")
]
DeviceOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="cpu, mps or a GPU index. Default: a GPU if available.")
]


def parse_choice(flag: str, value: str, choices: Sequence[Choice]) -> Choice:
    for choice in choices:
        if choice.replace("_", "-") == value.strip().lower().replace("_", "-"):
            return choice
    raise InputError(f"{flag} cannot be {value!r}. Choose from {', '.join(choices)}.")


def parse_choices(flag: str, values: Sequence[str], choices: Sequence[Choice]) -> list[Choice]:
    """Parse the values of a repeatable option, each of which may be a comma-separated list. Drop duplicates."""
    return list(dict.fromkeys(parse_choice(flag, name, choices) for names in values for name in names.split(",")))


def validate_input_size(size_px: int, networks: Sequence[str]) -> None:
    if remainder_px := size_px % STRIDE_PX:
        raise InputError(f"--size must be a multiple of {STRIDE_PX}. Use {size_px - remainder_px + STRIDE_PX}.")
    if DETR_NETWORK in networks and size_px < MIN_DETR_SIZE_PX:
        raise InputError(f"{DETR_NETWORK} needs a --size of {MIN_DETR_SIZE_PX} or more.")
