"""Options of `edge channels`."""

from pathlib import Path
from typing import Annotated

import typer

from edge.core.errors import InputError
from edge.preprocessing.modes import MODES

from . import options

PREVIEW = "preview"


def channels(
    mode: Annotated[str, typer.Argument(help=f"{', '.join(MODES)}; or {PREVIEW}, for a comparison of all seven.")],
    source: Annotated[Path, typer.Argument(metavar="SRC", help="An image, an image directory or a YOLO dataset.")],
    target: Annotated[
        Path, typer.Argument(metavar="DST", help="A PNG file if SRC is an image; otherwise a new directory.")
    ],
    overwrite: options.Overwrite = False,
    as_json: options.JsonOption = False,
) -> None:
    """Convert an image or a dataset to gray, gradient and filter channels."""
    from ..training.dataset.channels_command import run_channels_command

    channel_mode = next((known for known in MODES if known == mode.lower()), None)
    if channel_mode is None and mode.lower() != PREVIEW:
        raise InputError(f"There is no mode {mode!r}. Choose from {', '.join(MODES)}, or {PREVIEW}.")
    run_channels_command(channel_mode, source, target, overwrite=overwrite, as_json=as_json)
