"""The `edge off` command."""

from typing import Annotated

import typer

from . import options


def off(
    config: Annotated[
        str | None, typer.Argument(help="Also switch off this config's outputs, besides those of a killed run.")
    ] = None,
    as_json: options.JsonOption = False,
) -> None:
    """Switch every output off. Pins and PWM keep their state when a process is killed."""
    from ..operation.off_command import run_off_command

    run_off_command(config, as_json=as_json)
