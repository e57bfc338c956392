"""`edge channels`: convert an image or a dataset, or write a preview, and print the result."""

from pathlib import Path

import typer

from edge.core.errors import InputError
from edge.preprocessing.modes import ChannelMode

from ...common.output import print_json, show_progress
from . import channel_conversion, listing


def run_channels_command(
    mode: ChannelMode | None, source: Path, target: Path, *, overwrite: bool, as_json: bool
) -> None:
    """Convert `source` to `mode`, or write a preview of all modes if `mode` is None."""
    if not source.exists():
        raise InputError(f"There is no image or directory at {source}. Check the path.")
    if source.suffix.lower() in listing.LISTING_SUFFIXES and source.is_file():
        source = source.parent
    if mode is None:
        result = channel_conversion.write_preview(source, target, overwrite=overwrite)
    elif source.is_dir():
        with show_progress("Converting") as on_progress:
            result = channel_conversion.convert_dataset(mode, source, target, on_progress)
    else:
        result = channel_conversion.convert_image(mode, source, target, overwrite=overwrite)
    if as_json:
        print_json({"mode": mode or "preview", **vars(result), "target": str(result.target)})
    elif source.is_dir():
        print(f"Wrote {result.photos} {mode} images and {result.other_files} other files to {result.target}.")
    else:
        print(f"Wrote {result.target}.")
    for message in (*result.notes, *result.errors):
        typer.echo(message, err=True)
    if result.errors:
        raise typer.Exit(2)
