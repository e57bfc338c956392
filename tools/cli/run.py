"""`edge run`: the real line."""

from pathlib import Path
from typing import Annotated

import typer

from ..common.output import format_counts, print_json, print_summary
from ..common.overwrite import check_outputs
from ..operation.panel import PanelOption, PortOption, open_panel, validate_panel_options
from ..operation.plant import ModbusOption, MqttOption, apply_plant_options, print_addresses
from . import options


def run(
    config: options.ConfigArgument,
    journal: Annotated[
        Path | None, typer.Option(metavar="FILE", help="By default the config's, or NAME.sqlite beside the config.")
    ] = None,
    once: Annotated[
        bool, typer.Option("--once", help="A shelf: capture one image, or process its new photos, and exit.")
    ] = False,
    photos: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A shelf: watch this directory, with no pins.")
    ] = None,
    use_defaults: Annotated[
        bool, typer.Option("--no-restore", help="Do not restore the last run's recipe, speed and lot name.")
    ] = False,
    panel: PanelOption = False,
    port: PortOption = None,
    modbus: ModbusOption = None,
    mqtt: MqttOption = None,
    overwrite: options.Overwrite = False,
    as_json: options.JsonOption = False,
) -> None:
    """Run the real line. Nothing moves until it is started: by its button, the panel, a PLC, or Enter."""
    import cv2

    from edge.config.load import find_config, load_machine
    from edge.config.schema import ShelfMachine
    from edge.integrations.plant import open_plant_connections
    from edge.runtime.startup import get_journal_path, prepare_line

    from ..common.shelf_outputs import list_shelf_outputs
    from ..operation import shelf
    from ..operation.terminal import operate_line

    validate_panel_options(is_enabled=panel, port=port)
    machine = apply_plant_options(load_machine(config), modbus, mqtt)
    machine = shelf.override_image_directory(machine, photos) if once or photos else machine
    journal = journal or get_journal_path(config, machine)
    outputs = list_shelf_outputs(machine.shelf.output, "run") if isinstance(machine, ShelfMachine) else []
    inputs = options.list_input_files(config, machine)
    directories = [path.parent for path, _ in outputs if path]
    check_outputs(outputs, inputs, overwrite=overwrite, journal=journal, directories=directories)
    cv2.setNumThreads(1)  # at these image sizes, OpenCV's pool only competes with the control thread
    title = find_config(config).stem
    with (
        prepare_line(machine, journal, restore_settings=not use_defaults) as prepared,
        open_panel(title, machine, prepared.detector, prepared.stages, is_enabled=panel, port=port) as serve_panel,
        open_plant_connections(machine, journal, is_simulated=False) as connections,
        prepared.open_service() as service,
        serve_panel(line := service.line, service),
    ):
        connections.serve_line(service)
        print_addresses(machine, connections)
        for warning in prepared.collect_warnings(line):
            typer.echo(warning, err=True)
        if once:
            shelf.run_single_pass(service)
        else:
            operate_line(service, has_panel=panel)
    counts = dict(sorted(line.outcome_counts.items()))
    if isinstance(machine, ShelfMachine):
        shelf.report_shelf_run(machine, line, as_json=as_json)
    elif as_json:
        print_json({"journal": str(journal), "lot": line.journal.lot_id, "counts": counts, "signal": line.stop_signal})
    else:
        summary = {"items": format_counts(counts), "journal": f"{journal}, lot {line.journal.lot_id}"}
        print_summary("The line has closed, with every output off.", summary)
    if line.stop_signal:
        raise typer.Exit(128 + line.stop_signal)
