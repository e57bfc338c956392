"""The terminal of a running line: reads commands, prints the state, and notifies systemd."""

import os
import select
import signal
import sys
from concurrent.futures import Future
from contextlib import suppress

from edge.control.interlock import InterlockCommand
from edge.control.state import MachineState
from edge.core.errors import InputError
from edge.integrations.plant import accepts_remote_command
from edge.runtime.commands import ResetFault, Start, Stop
from edge.runtime.service import LineService
from edge.runtime.status import FaultStatus
from edge.runtime.supervisor import WATCHDOG_POLL_INTERVAL_S

from ..common.output import format_counts
from .keyboard import flush_terminal_input
from .systemd import notify_systemd

STATUS_INTERVAL_S = 0.5
_ENTER_COMMANDS: dict[MachineState, InterlockCommand] = {MachineState.STOPPED: "start", MachineState.FAULT: "reset"}
_COMMAND_NAMES: dict[bytes, InterlockCommand] = {b"start": "start", b"stop": "stop", b"reset": "reset"}
_COMMANDS: dict[InterlockCommand, Start | Stop | ResetFault] = {"start": Start(), "stop": Stop(), "reset": ResetFault()}


class StdinCommandReader:
    """Reads `start`, `stop` and `reset` from standard input. At a terminal, Enter selects the state's next command."""

    def __init__(self) -> None:
        self.is_open = sys.stdin is not None
        self._buffer = b""
        for number in (signal.SIGTTIN, signal.SIGTTOU):  # terminal access would suspend a background process
            signal.signal(number, signal.SIG_IGN)
        flush_terminal_input()

    def read_commands(self, state: MachineState) -> list[InterlockCommand]:
        with suppress(OSError):
            if self.is_open and select.select([sys.stdin], [], [], 0)[0]:
                data = os.read(sys.stdin.fileno(), 256)
                self.is_open = bool(data)
                self._buffer = self._buffer[-256:] + data
        *lines, self._buffer = self._buffer.lower().split(b"\n")
        if lines and not sys.stdin.isatty():  # the input may be the rest of the calling script
            lines = [line for line in lines if line.strip()]
        # Unrecognised input stops the line: the operator may be trying to stop it.
        return [
            _COMMAND_NAMES.get(line.strip(), "stop") if line.strip() else _ENTER_COMMANDS.get(state, "stop")
            for line in lines
        ]


def operate_line(service: LineService, *, has_panel: bool = False) -> None:
    """Run the line until a signal arrives, or until it is stopped and no control remains that could start it."""
    line = service.line
    reader = StdinCommandReader()
    has_controls = has_panel or service.config.safety.start_pin is not None
    can_start_remotely = has_controls or accepts_remote_command(service.config, "start")
    can_reset_remotely = has_controls or accepts_remote_command(service.config, "reset")
    pending: list[Future[None]] = []
    printed_text = ""
    status_due_s = 0.0
    has_run = False
    line.set_fault_reset_allowed(reader.is_open or can_reset_remotely)
    if not service.config.requires_manual_start:
        pending.append(service.submit_command(Start(), "start-up"))
    with line.run_tasks():
        notify_systemd("READY=1")
        while line.wait(WATCHDOG_POLL_INTERVAL_S):
            # Before the state is read, so that a command is either pending or reflected in the state.
            pending = [future for future in pending if not future.done()]
            state, fault = service.get_state()
            # The state line shows each command's result.
            pending += [service.submit_command(_COMMANDS[name], "keyboard") for name in reader.read_commands(state)]
            line.set_fault_reset_allowed(reader.is_open or can_reset_remotely)
            has_operator = reader.is_open or (can_reset_remotely if fault else can_start_remotely)
            has_run = has_run or state is not MachineState.STOPPED
            if not (has_operator or pending) and state in (MachineState.STOPPED, MachineState.FAULT):
                break
            has_keyboard = reader.is_open and sys.stdin.isatty()
            text = _describe_state(state, fault, line.journal.warning, has_keyboard=has_keyboard)
            if text != printed_text:
                printed_text = text
                _print_line(text, "\n")
            if line.clock() >= status_due_s:
                status_due_s = line.clock() + STATUS_INTERVAL_S
                counts = format_counts(dict(sorted(line.outcome_counts.copy().items())))
                notify_systemd(f"WATCHDOG=1\nSTATUS={' '.join(text.split())} Items: {' '.join(counts.split())}")
                if sys.stderr.isatty():
                    _print_line(f"Items: {counts}"[: os.get_terminal_size(sys.stderr.fileno()).columns - 1], "")
        notify_systemd("STOPPING=1")
    if sys.stderr.isatty():
        _print_line("", "")
    if not (has_run or line.stop_signal or line.fault):
        raise InputError(
            "Nothing could start the line: it has no terminal and no start button. Run it in a terminal, or add "
            "--panel, --modbus or safety.start_pin."
        )


def _describe_state(state: MachineState, fault: FaultStatus | None, warning: str | None, *, has_keyboard: bool) -> str:
    text = f"Fault, with every output off. {fault.message}" if fault else f"{state.value.capitalize()}."
    if has_keyboard and state is not MachineState.STOPPING:
        text += f" Press Enter to {_ENTER_COMMANDS.get(state, 'stop')}, or Ctrl-C to close."
    return f"{text} {warning}" if warning and not fault else text


def _print_line(text: str, end: str) -> None:
    with suppress(OSError):  # a closed terminal must not stop the line
        erase_line = "\r\033[K" if sys.stderr.isatty() else ""
        print(erase_line + text, end=end, file=sys.stderr, flush=True)
