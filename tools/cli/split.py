"""Options of `edge split`."""

from pathlib import Path
from typing import Annotated

import typer

from . import options
from .training_options import parse_choice

FORMATS = ("yolo", "labelme", "voc", "coco", "cvat", "label-studio")


def split(
    source: Annotated[
        Path, typer.Argument(metavar="SRC", help="Images with YOLO, LabelMe, VOC, COCO, CVAT or Label Studio labels.")
    ],
    target: Annotated[Path, typer.Argument(metavar="DST", help="Output directory; must be new or empty.")],
    by: Annotated[
        str, typer.Option(metavar="date|random", help="date keeps each day in one split; random follows the paper.")
    ] = "date",
    seed: Annotated[
        int, typer.Option(min=0, max=options.MAX_INT64, metavar="K", help="Random seed for --by random.")
    ] = 42,
    format_name: Annotated[
        str | None,
        typer.Option("--format", metavar="NAME", help=f"Label format, if SRC has several: {', '.join(FORMATS)}."),
    ] = None,
    skip_bad: Annotated[
        bool, typer.Option("--skip-bad", help="Skip images with invalid labels instead of failing.")
    ] = False,
    as_json: options.JsonOption = False,
) -> None:
    """Split labelled images into a YOLO dataset with train, val and test sets."""
    from ..training.dataset.split_command import run_split_command
    from ..training.dataset.splitting import SPLIT_METHODS

    method = parse_choice("--by", by, SPLIT_METHODS)
    format_name = format_name and parse_choice("--format", format_name, FORMATS)
    run_split_command(source, target, method, seed, format_name, skip_invalid=skip_bad, as_json=as_json)
