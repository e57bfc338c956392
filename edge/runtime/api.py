"""Runs a whole line from Python, with a callback for each item."""

import logging
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2

from edge.config.load import load_machine
from edge.config.schema import Machine, MovingMachine
from edge.core.errors import InputError
from edge.integrations.plant import accepts_remote_command, open_plant_connections
from edge.runtime.commands import Start
from edge.runtime.components import Hardware
from edge.runtime.item_callback import ItemCallback, ItemCallbackError, ItemDispatcher
from edge.runtime.service import LineService
from edge.runtime.startup import get_journal_path, prepare_line

__all__ = ["ItemCallbackError", "LineResult", "run_line"]

DEFAULT_MAX_BACKLOG = 10_000
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class LineResult:
    counts: Mapping[str, int]  # by grade for sorted items, and by "unsorted: OUTCOME" for the rest
    lot_id: int
    journal_path: Path | None  # None if a simulated run used a temporary journal
    stop_signal: int | None  # the signal that ended the run, such as SIGINT


def run_line(
    config: str | Path | Machine,
    on_item: ItemCallback | None = None,
    *,
    start: bool = False,
    duration_s: float = inf,
    stop_event: threading.Event | None = None,
    journal_path: str | Path | None = None,
    hardware: Hardware | None = None,
    restore_settings: bool = True,
    max_backlog: int = DEFAULT_MAX_BACKLOG,
) -> LineResult:
    """Run a line until `duration_s` has passed, `stop_event` is set, or a stop signal arrives.

    It opens the real camera and pins, as `edge run` does. To simulate, pass `hardware` from
    `edge.sim.run.connect_plant`. A belt moves only if `start` is True, or once its start button is pressed. A machine
    fault is raised, unless the config has a start button with which to reset it. On return, every output is off.
    On real hardware, it also serves the config's `modbus` and `mqtt` sections, through which it can be commanded.

    `on_item` is called once for each item, in order, when its outcome is final. It runs in a thread of its own, so
    nothing waits for it. If it is more than `max_backlog` items behind, the line stops with the MachineFault
    `callback_backlog`. It receives every remaining item before `run_line` exits. If it raises, the line stops and
    ItemCallbackError is raised. The journal has every item in all cases.
    """
    machine = config if isinstance(config, Machine) else load_machine(config)
    is_simulated = hardware is not None and hardware.is_simulated
    if is_simulated:  # it must reach neither the real PLC nor the real broker
        machine = machine.model_copy(update={"modbus": None, "mqtt": None})
    _validate_arguments(machine, on_item, start=start, duration_s=duration_s, max_backlog=max_backlog)
    journal_path = _select_journal_path(journal_path, config, machine, is_simulated=is_simulated)
    with ExitStack() as resources:
        path = journal_path or Path(resources.enter_context(TemporaryDirectory()), "journal.sqlite")
        resources.callback(cv2.setNumThreads, cv2.getNumThreads())
        cv2.setNumThreads(1)  # at these image sizes, OpenCV's pool only competes with the control thread
        with (
            ExitStack() as after_hardware,
            prepare_line(machine, path, hardware=hardware, restore_settings=restore_settings) as prepared,
            open_plant_connections(machine, path, is_simulated=is_simulated) as connections,
            prepared.open_service() as service,
        ):
            line = service.line
            connections.serve_line(service)
            for warning in prepared.collect_warnings(line):
                logger.warning("%s", warning)
            if on_item:
                after_hardware.callback(ItemDispatcher(service, on_item, max_backlog).close)
            _run_service(service, start, duration_s, stop_event.is_set if stop_event else lambda: False)
    return LineResult(dict(sorted(line.outcome_counts.items())), line.journal.lot_id, journal_path, line.stop_signal)


def _run_service(service: LineService, start: bool, duration_s: float, is_stop_requested: Callable[[], bool]) -> None:
    line = service.line
    if is_stop_requested():
        return
    has_button = service.config.safety.start_pin is not None
    line.set_fault_reset_allowed(has_button or accepts_remote_command(service.config, "reset"))
    if start or not service.config.requires_manual_start:
        service.submit_command(Start(), "python").add_done_callback(_log_rejection)
    end_s = line.clock() + duration_s
    line.run(lambda: is_stop_requested() or line.clock() >= end_s)


def _log_rejection(command: Future[None]) -> None:
    if error := command.exception():
        logger.warning("The start command was rejected. %s", error)


def _validate_arguments(
    config: Machine, on_item: ItemCallback | None, *, start: bool, duration_s: float, max_backlog: int
) -> None:
    if on_item is not None and not callable(on_item):
        raise InputError(f"on_item is {on_item!r}. Give a function that takes an Item.")
    if on_item and not isinstance(config, MovingMachine):
        raise InputError(f"on_item does not apply to a {config.machine}. Remove it, and read the pick list instead.")
    can_start = start or config.safety.start_pin is not None or accepts_remote_command(config, "start")
    if config.requires_manual_start and not can_start:
        raise InputError("Nothing could start the line. Pass start=True, or add safety.start_pin to the config.")
    if not duration_s > 0:
        raise InputError(f"duration_s is {duration_s:g}. Give a number above 0.")
    if max_backlog < 1:
        raise InputError(f"max_backlog is {max_backlog}. Give 1 or more.")


def _select_journal_path(
    journal_path: str | Path | None, source: str | Path | Machine, config: Machine, *, is_simulated: bool
) -> Path | None:
    """Return None for a temporary journal: a simulation never writes to the real one by default."""
    if journal_path is not None:
        return Path(journal_path)
    if is_simulated:
        return None
    if not isinstance(source, Machine):
        return get_journal_path(source, config)
    if config.journal is None:
        raise InputError("The config object has no `journal`, and no file to put one beside. Pass journal_path.")
    return config.journal
