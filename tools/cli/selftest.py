"""The `edge selftest` command."""

from pathlib import Path
from typing import Annotated

import typer

from . import options


def selftest(
    config: options.ConfigArgument,
    snapshot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Camera snapshot to write. Default: ./NAME-snapshot.jpg.")
    ] = None,
    loopback: Annotated[
        list[str] | None,
        typer.Option(metavar="OUT:IN", help="Pulse pin OUT and read it on pin IN through a jumper. Repeatable."),
    ] = None,
    move: Annotated[bool, typer.Option("--move", help="Move the belt about 100 mm and measure its travel.")] = False,
    fire: Annotated[bool, typer.Option("--fire", help="Fire each valve once.")] = False,
    simulate: Annotated[bool, typer.Option("--simulate", help="Run the checks against the simulator.")] = False,
    overwrite: options.Overwrite = False,
    as_json: options.JsonOption = False,
) -> None:
    """Check a board, its camera and its wiring. Nothing moves or fires without a flag."""
    from edge.config.load import find_config, load_machine

    from ..commissioning.selftest.checklist import SelftestOptions
    from ..commissioning.selftest.pins import parse_loopback_wires
    from ..commissioning.selftest.selftest_command import run_selftest_command

    machine = load_machine(config)
    selftest_options = SelftestOptions(
        snapshot=snapshot or Path(f"{find_config(config).stem}-snapshot.jpg"),
        jumpers=[parse_loopback_wires(machine, text) for text in loopback or ()],
        should_move=move,
        should_fire=fire,
        is_simulated=simulate,
    )
    inputs = options.list_input_files(config, machine)
    if not run_selftest_command(machine, selftest_options, inputs=inputs, overwrite=overwrite, as_json=as_json):
        raise typer.Exit(1)
