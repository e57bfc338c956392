"""Switch off the outputs of a killed run, and those of a config (`edge off`)."""

import sys

from edge.core.errors import InputError, MachineFault
from edge.hardware.boards import BOARDS
from edge.hardware.pin_factory import GpiodFactory
from edge.hardware.shutdown import delete_output_record, read_output_record, switch_off_outputs
from edge.hardware.wire import Wire

from ..common.output import print_json, print_summary

PINMUX_WARNING = (
    "On a Jetson a released pin stays off only if its pinmux is GPIO. Verify that with: edge selftest CONFIG --loopback"
    " OUT:IN"
)


def run_off_command(config_name: str | None, *, as_json: bool) -> None:
    """Switch the outputs off and list them. Raise MachineFault, after trying all of them, if any may still be on."""
    off_wires: list[Wire] = []
    attempted_pins: set[int] = set()
    fault_messages: list[str] = []
    warnings: set[str] = set()

    def switch_board_off(board: str, wires: list[Wire], *, is_recorded: bool) -> None:
        """Switch `wires` off. A fault is deferred, so that it cannot leave the remaining outputs on."""
        pending_wires = [wire for wire in wires if wire.pin not in attempted_pins]
        with GpiodFactory(BOARDS[board]) as pin_factory:
            try:
                off_wires.extend(switch_off_outputs(pending_wires, pin_factory))
            except MachineFault as fault:
                fault_messages.append(str(fault))
            else:
                if is_recorded:
                    delete_output_record()
        attempted_pins.update(wire.pin for wire in wires)
        if BOARDS[board].is_tegra and any(wire.is_header_gpio for wire in off_wires):
            warnings.add(PINMUX_WARNING)

    # The record comes first: the config is slow to import and load, and may have changed since the run.
    if output_record := read_output_record():
        switch_board_off(*output_record, is_recorded=True)
    if config_name:
        from edge.config.load import load_wiring

        try:
            board, wires = load_wiring(config_name)
            if wires:
                switch_board_off(board, wires, is_recorded=False)
        except InputError as error:
            if not fault_messages:
                raise
            fault_messages.append(str(error))
    elif not output_record:
        raise InputError(
            "No run of this user's has left outputs on. To switch off a config's outputs anyway: edge off CONFIG"
        )
    if fault_messages:
        raise MachineFault("\n".join(fault_messages), "not_off")
    for warning in warnings:
        print(warning, file=sys.stderr)
    if as_json:
        print_json({"off": [{"pin": wire.pin, "purpose": wire.purpose} for wire in off_wires]})
    else:
        title = "These outputs are off." if off_wires else "There are no outputs to switch off."
        print_summary(title, {f"pin {wire.pin}": wire.purpose for wire in sorted(off_wires)})
