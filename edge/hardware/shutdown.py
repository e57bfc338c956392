"""Switching outputs off after a kill, which leaves a board's pins and PWM unchanged.

A process records its outputs before it claims them, so this works even if the config has since been changed or broken.
"""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from edge.core.errors import MachineFault
from edge.hardware.jetpack import UnsafeReleaseError
from edge.hardware.pins import claim_pins
from edge.hardware.wire import ExpanderLine, PinRole, ServoPulses, Wire

BOOT_ID_PATH = Path("/proc/sys/kernel/random/boot_id")


def switch_off_outputs(wires: Iterable[Wire], pin_factory: Any) -> list[Wire]:
    """Switch off the outputs among `wires` and return them. Try all of them before raising MachineFault."""
    outputs = [wire for wire in wires if wire.is_output]
    faults = []
    pins_by_error: dict[str, list[str]] = {}
    for wire in outputs:
        try:
            with claim_pins([wire], pin_factory):
                pass
        except UnsafeReleaseError as error:
            pins_by_error.setdefault(str(error), []).append(str(wire.pin))
        except MachineFault as fault:
            faults.append(f"{wire.purpose.capitalize()} may still be on. {fault}")
    faults += [
        f"These pins cannot be held off: {', '.join(pins)}. Cut the power to their loads. {reason}"
        for reason, pins in pins_by_error.items()
    ]
    if faults:
        raise MachineFault("\n".join(faults), "not_off")
    return outputs


def read_output_record() -> tuple[str, list[Wire]] | None:
    """Return the board and the outputs of a process that has not switched them off, if any.

    A record from an earlier boot is ignored: booting reset the pins, and they may have been rewired.
    """
    try:
        boot_id, board, rows = json.loads(_get_record_path().read_text())
        return (board, [_parse_wire(*row) for row in rows]) if boot_id == BOOT_ID_PATH.read_text() else None
    except (OSError, ValueError, TypeError):  # absent, or truncated by a power failure
        return None


def delete_output_record() -> None:
    _get_record_path().unlink(missing_ok=True)


@contextmanager
def record_claimed_outputs(board: str, wires: Iterable[Wire], pin_factory: Any) -> Iterator[None]:
    """Record the outputs among `wires` for the block, after switching off those that a killed process recorded.

    Raises UnsafeReleaseError, with every PWM stopped and no line requested, if an output would float after the exit.
    """
    outputs = [wire for wire in wires if wire.is_output]
    usable_outputs = []
    recorded_outputs = record[1] if (record := read_output_record()) and record[0] == board else []
    if (release := getattr(pin_factory, "jetson_release", None)) and any(wire.is_header_gpio for wire in outputs):
        try:
            release.check_output_retention()
        except UnsafeReleaseError:
            with suppress(MachineFault):
                switch_off_outputs([*recorded_outputs, *outputs], pin_factory)
            raise
    switch_off_outputs(recorded_outputs, pin_factory)
    for wire in outputs:  # another user's run may have left them on, and a model can take minutes to load
        with suppress(MachineFault):  # reported when the pin is next claimed
            usable_outputs += switch_off_outputs([wire], pin_factory)
    _get_record_path().parent.mkdir(parents=True, exist_ok=True)
    rows = [[*wire[:4], wire.expander_line, wire.servo_pulses] for wire in outputs]
    _get_record_path().write_text(json.dumps([BOOT_ID_PATH.read_text(), board, rows]))
    try:
        yield
    finally:
        switch_off_outputs(usable_outputs, pin_factory)  # if this raises, the record is kept
        delete_output_record()


def _parse_wire(
    pin: int, role: PinRole, active_low: bool, purpose: str, expander_line: Any = None, servo_pulses: Any = None
) -> Wire:
    line, pulses = expander_line and ExpanderLine(*expander_line), servo_pulses and ServoPulses(*servo_pulses)
    return Wire(pin, role, active_low, purpose, (), line, pulses)


def _get_record_path() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "edge-grader", "outputs.json")
