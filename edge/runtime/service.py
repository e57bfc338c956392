"""The one interface through which a running line is commanded and observed."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import replace
from math import inf
from types import MappingProxyType
from typing import Any, NamedTuple, cast

from edge.config.schema import Machine, MovingMachine, ShelfMachine
from edge.config.wiring import list_wires
from edge.control.interlock import InterlockCommand
from edge.control.sort_job import SortJob
from edge.control.state import MachineState
from edge.core.errors import InputError
from edge.core.timing import StageTimers
from edge.journal.records import Lot
from edge.runtime import commands, events
from edge.runtime.commands import Command, CommandRejectedError
from edge.runtime.history import read_unreset_fault
from edge.runtime.line import Line
from edge.runtime.lot_requests import LotRequestFilter
from edge.runtime.recipe_manager import RecipeManager
from edge.runtime.settings import SETTINGS_EVENT, OperatorSettings, get_speed_range
from edge.runtime.shelf_status import ShelfStatusProvider
from edge.runtime.sorter_status import SorterStatusProvider
from edge.runtime.status import FaultStatus, LineStatus, LotStatus, StageTiming, Valve, describe_fault
from edge.runtime.vision_loop import VisionLoop
from edge.shelf.monitor import ShelfMonitor
from edge.shelf.snapshot import CapSnapshot
from edge.shelf.tracks import CapOutcome

TICK_S = 0.02
MAX_COMMAND_AGE_S = 3.0  # after this, the sender may have walked up to the machine
INTERLOCK_TIMEOUT_S = 1.0
TEST_PULSE_GAP_S = 0.25
TIMING_INTERVAL_S = 1.0


class _PendingCommand(NamedTuple):
    """A command in the interlock's queue. Once that is empty, `get_rejection` returns why it failed, or None."""

    future: Future[None]
    deadline_s: float
    get_rejection: Callable[[], str | None]


class LineService:
    """Create it before `line` runs. Its public methods are thread-safe, and the control thread never waits for them.

    It runs as one of the line's tasks. It touches no pin: the interlock decides what moves.
    """

    def __init__(
        self, line: Line, config: Machine, stages: StageTimers, settings: OperatorSettings | None = None
    ) -> None:
        self.line = line
        self.config = config
        self._stages = stages
        self._settings = settings or OperatorSettings()
        self.recipes = RecipeManager(config, line.journal.lot.setup.class_names, line.vision, self._settings)
        self._speed_range = get_speed_range(config)
        self._valves = {wire.pin: wire.purpose for wire in list_wires(dict(config)) if wire.role == "coil"}
        self._vision = cast(VisionLoop | ShelfMonitor, line.vision)
        self._provider: SorterStatusProvider | ShelfStatusProvider
        if isinstance(config, ShelfMachine):
            self._provider = ShelfStatusProvider(
                cast(ShelfMonitor, line.vision), config, self.recipes.catalog.grade_names
            )
        else:
            vision, moving_config = cast(VisionLoop, line.vision), cast(MovingMachine, config)
            self._provider = SorterStatusProvider(vision, moving_config, self.recipes.catalog.grade_names)
        self._lock = threading.RLock()
        self._bus = events.EventBus()
        self._lot_filter = LotRequestFilter()
        self._pending: list[_PendingCommand] = []
        self._stopped_at_s = line.clock()
        self._next_test_s = -inf
        self._warnings_by_source: dict[str, str | None] = {}
        self._timings: tuple[StageTiming, ...] = ()
        self._next_timing_s = -inf
        self._previous_fault = read_unreset_fault(line.journal.path, is_simulated=line.journal.is_simulated)
        for stage in stages.get_timers_by_name().values():
            stage.samples_s.clear()  # warm-up samples
        self._apply_settings(self._settings)
        line.journal.set_item_observer(self._publish_item)
        line.interlock.set_state_observer(self._publish_state)
        if isinstance(self._vision, ShelfMonitor):
            self._vision.set_cap_observer(self._publish_cap)
        line.add_task("service", self)

    def submit_command(self, command: Command, source: str, issued_at_s: float | None = None) -> Future[None]:
        """Execute `command` without blocking, and return a future that is done once it has taken effect.

        The future raises InputError for an invalid argument, and CommandRejectedError if the state does not allow it.
        `source` names the sender in the journal. `issued_at_s` is the `as_of_s` of the status that the sender acted on.
        """
        future: Future[None] = Future()
        future.set_running_or_notify_cancel()  # a command cannot be cancelled
        try:
            with self._lock:
                now_s = self.line.clock()
                issued_at_s = now_s if issued_at_s is None else min(issued_at_s, now_s)
                if get_rejection := self._execute_command(command, source, issued_at_s):
                    self._pending.append(_PendingCommand(future, now_s + INTERLOCK_TIMEOUT_S, get_rejection))
        except (InputError, CommandRejectedError) as error:
            future.set_exception(error)
        else:
            if get_rejection:
                self._resolve_pending()
            else:
                future.set_result(None)
        return future

    def get_state(self) -> tuple[MachineState, FaultStatus | None]:
        """Return the `state` and `fault` of `get_status`, without the cost of computing the rest."""
        fault = self.line.fault
        return (MachineState.FAULT, describe_fault(fault)) if fault else (self.line.interlock.state, None)

    def get_status(self) -> LineStatus:
        line = self.line
        with self._lock:
            now_s = line.clock()
            lot = line.journal.lot
            recipe = self._settings.recipe
            if now_s >= self._next_timing_s:
                self._timings = tuple(self._compute_timings())
                self._next_timing_s = now_s + TIMING_INTERVAL_S
            state, fault = self.get_state()
            warnings = [self._previous_fault, line.journal.warning, *self._warnings_by_source.values()]
            production = self._provider.get_status(now_s)
            return LineStatus(
                as_of_s=now_s,
                machine=self.config.machine,
                state=state,
                fault=fault,
                closing=line.stop_event.is_set(),
                lot=LotStatus(lot.id, lot.name, lot.started_at),
                recipe=recipe,
                recipes=tuple(self.recipes.catalog.recipes),
                limits_mm=self.recipes.catalog.get_limits_mm(recipe),
                grade_rules=MappingProxyType(self.recipes.catalog.describe_grades(recipe)),
                speed_range=self._speed_range,
                valves=tuple(Valve(pin, name) for pin, name in self._valves.items()),
                stages=self._timings,
                journal_free_bytes=line.journal.free_bytes,
                warnings=(*production.warnings, *filter(None, warnings)),
                notice=self._settings.notice,
                production=production,
            )

    def set_warning(self, source: str, message: str | None) -> None:
        """Add an adapter's `message` to the status's warnings, in place of its previous one. None clears it."""
        with self._lock:
            self._warnings_by_source[source] = message

    def subscribe_events(self, queue_size: int = events.DEFAULT_QUEUE_SIZE) -> events.Subscription:
        """Return a queue of the events from now on. A slow subscriber loses its oldest events and delays nothing."""
        return self._bus.subscribe_events(queue_size)

    def step(self, now_s: float) -> float:
        """Complete pending commands and deliver events. The line calls this in the service's own thread."""
        self._resolve_pending()
        with self._lock:
            if isinstance(self._provider, SorterStatusProvider):
                self._provider.sample_rates(now_s)
        self._bus.dispatch_events()
        return now_s + TICK_S

    def close(self) -> None:
        """Deliver the remaining events and end every subscription. Call it once the line has closed."""
        self.step(self.line.clock())
        self._bus.close()

    def _execute_command(self, command: Command, source: str, issued_at_s: float) -> Callable[[], str | None] | None:
        """Return None if `command` is complete, or its `get_rejection` function if it waits for the interlock."""
        line = self.line
        if isinstance(command, commands.Stop):  # never rejected
            self._stopped_at_s = line.clock()
            return self._request_interlock("stop", source, lambda: None)
        if line.stop_event.is_set():
            raise CommandRejectedError("The line is closing.")
        if line.clock() - issued_at_s > MAX_COMMAND_AGE_S:
            raise CommandRejectedError(
                "That took too long to arrive, so it was not carried out. Check the network, and try again."
            )
        if isinstance(command, commands.Start | commands.FireValve) and issued_at_s < self._stopped_at_s:
            raise CommandRejectedError("Someone has pressed stop since. Check that it is safe, and try again.")
        match command:
            case commands.Start():
                return self._request_interlock("start", source, self._get_start_rejection)
            case commands.ResetFault():
                return self._reset_fault(source)
            case commands.SetSpeed(speed_mm_s):
                self._set_speed(speed_mm_s, source)
            case commands.SelectRecipe(name):
                self._select_recipe(name, source)
            case commands.EditLimits():
                self._edit_limits(command, source)
            case commands.StartLot():
                self._start_lot(command, source, issued_at_s)
            case commands.FireValve(pin):
                self._fire_valve(pin, source)
            case commands.DismissNotice(notice_id):
                self._dismiss_notice(notice_id, source)
            case _:
                raise TypeError(f"{command!r} is not a command of edge.runtime.commands.")
        return None

    def _request_interlock(
        self, command: InterlockCommand, source: str, get_rejection: Callable[[], str | None]
    ) -> Callable[[], str | None]:
        self.line.interlock.submit_request(command, source)
        return get_rejection

    def _resolve_pending(self) -> None:
        line = self.line
        with self._lock:
            is_processed = not line.interlock.has_pending_commands or line.stop_event.is_set()
            now_s = line.clock()
            results: list[tuple[Future[None], str | None]] = []
            waiting = []
            for pending in self._pending:
                if is_processed:
                    results.append((pending.future, pending.get_rejection()))
                elif now_s > pending.deadline_s:
                    message = "The line does not answer. If anything is moving, use the emergency stop."
                    results.append((pending.future, message))
                else:
                    waiting.append(pending)
            self._pending = waiting
        for future, rejection in results:  # without the lock, because this runs the futures' callbacks
            if rejection:
                future.set_exception(CommandRejectedError(rejection))
            else:
                future.set_result(None)

    def _get_start_rejection(self) -> str | None:
        if self.line.interlock.state is MachineState.RUNNING:
            return None
        if fault := self.line.fault:
            return f"It cannot start until its fault has been reset. {fault}"
        return "It did not start: a stop button is pressed, or its wire is open. Release it, and try again."

    def _reset_fault(self, source: str) -> Callable[[], str | None]:
        interlock = self.line.interlock
        if (fault := interlock.fault) is None:
            raise CommandRejectedError("There is no fault to reset.")
        if interlock.acknowledged_fault is not fault:
            raise CommandRejectedError(
                "The line is still recording the items that were in view. Try again in a moment."
            )
        message = "The emergency stop is still pressed, or its wire is open. Release it, then reset."
        return self._request_interlock("reset", source, lambda: message if interlock.fault is fault else None)

    def _set_speed(self, speed_mm_s: float, source: str) -> None:
        if self._speed_range is None:
            raise CommandRejectedError("This machine's speed is not set from here: it has no stepper.")
        min_mm_s, max_mm_s = self._speed_range
        if not min_mm_s <= speed_mm_s <= max_mm_s:
            raise InputError(
                f"Give a speed_mm_s from {min_mm_s:g} to {max_mm_s:g}. To go faster, raise belt.speed_mm_s in the "
                "config, so that it is checked."
            )
        self._apply_settings(replace(self._settings, speed_mm_s=speed_mm_s))
        self._log_event("speed", speed_mm_s=speed_mm_s, by=source)
        self._bus.publish_event(events.SpeedChanged(self.line.clock(), speed_mm_s, source))

    def _select_recipe(self, name: str, source: str) -> None:
        if name not in self.recipes.catalog.recipes:
            raise InputError(f"There is no such recipe. Use one of: {', '.join(self.recipes.catalog.recipes)}.")
        if name == self._settings.recipe:
            return
        self._apply_settings(replace(self._settings, recipe=name))
        now_s = self.line.clock()
        conveyor = self.line.conveyor
        position = {"along_mm": round(conveyor.odometer.get_position_mm(now_s), 1)} if conveyor else {}
        self._log_event("recipe", name=name, by=source, **position)
        self._bus.publish_event(events.RecipeSelected(now_s, name, source))

    def _edit_limits(self, command: commands.EditLimits, source: str) -> None:
        name = command.name or self._settings.recipe
        settings, changes = self.recipes.edit_limits(self._settings, name, command.limits)
        if changes:
            self._apply_settings(settings)
            self._log_event("limits", name=name, changes=changes, by=source)

    def _start_lot(self, command: commands.StartLot, source: str, issued_at_s: float) -> None:
        journal = self.line.journal
        now_s = self.line.clock()
        ended_lot_id = journal.lot_id
        if not self._lot_filter.should_start_lot(command, ended_lot_id, issued_at_s, now_s):
            return
        lot = journal.start_lot(now_s, command.name)
        self._lot_filter.record_start(command, ended_lot_id, now_s)
        self.recipes.reset_lot_counts()
        if isinstance(self._provider, SorterStatusProvider):
            self._provider.reset_lot_counts()
        self._store_settings()  # in every lot, because the earlier lots may be archived
        self._log_event("new_lot", name=lot.name, by=source)
        self._bus.publish_event(events.LotStarted(now_s, lot.id, lot.name, source))

    def _fire_valve(self, pin: int, source: str) -> None:
        interlock = self.line.interlock
        now_s = self.line.clock()
        if pin not in self._valves:
            raise InputError(f"Give the pin of a valve. They are: {', '.join(map(str, self._valves)) or 'none'}.")
        if interlock.is_stop_pressed:
            raise CommandRejectedError(
                "Nothing is fired while a stop button is pressed, or its wire is open. Release it first."
            )
        if interlock.has_pending_commands or interlock.fault or interlock.state is not MachineState.STOPPED:
            raise CommandRejectedError("A valve is tested only while the line is stopped, with no fault.")
        coil = self.line.control_loop.coils[pin]
        pulse_s = coil.pulse_s
        if now_s < self._next_test_s or coil.is_on:
            raise CommandRejectedError("The last pulse has only just been sent. Try again.")
        self._next_test_s = now_s + pulse_s + TEST_PULSE_GAP_S
        coil.request_test_pulse(pulse_s)
        self._log_event("test_fire", pin=pin, valve=self._valves[pin], by=source)

    def _dismiss_notice(self, notice_id: str | None, source: str) -> None:
        if (notice := self._settings.notice) is None:
            return
        if notice_id not in (None, notice.id):
            raise CommandRejectedError("The program has restarted again since. Read the new notice, then dismiss it.")
        self._apply_settings(replace(self._settings, notice=None))
        self._log_event("notice_dismissed", by=source)

    def _apply_settings(self, settings: OperatorSettings) -> None:
        line = self.line
        self._settings = settings
        self._vision.set_recipe(self.recipes.apply_settings(settings, line.clock()))
        if line.conveyor and settings.speed_mm_s is not None:
            line.conveyor.set_speed_setpoint(settings.speed_mm_s)
        line.journal.change_setup(line.clock(), settings.apply_to(self.config).model_dump_json())
        self._store_settings()

    def _store_settings(self) -> None:
        stored = self._settings.to_stored(self.config)
        self._log_event(SETTINGS_EVENT, **stored.model_dump(mode="json", exclude_none=True))

    def _log_event(self, kind: str, **detail: Any) -> None:
        self.line.journal.log_event(self.line.clock(), kind, **detail)

    def _publish_state(self, now_s: float, state: MachineState, fault: BaseException | None) -> None:
        """Publish a transition. The control thread calls this, so it takes no lock."""
        if state is MachineState.RUNNING:
            self._previous_fault = None
        self._bus.publish_event(events.StateChanged(now_s, state, describe_fault(fault) if fault else None))

    def _publish_cap(self, lot_id: int, cap: CapSnapshot, outcome: CapOutcome) -> None:
        self._bus.publish_event(events.CapRecorded(self.line.clock(), lot_id, cap, outcome))

    def _publish_item(self, job: SortJob, lot: Lot) -> None:
        """Publish a recorded item. The control thread calls this, so it takes no lock."""
        assert job.outcome is not None
        self.recipes.record_job(job)
        event = events.ItemRecorded(self.line.clock(), lot.id, job.item, job.grade, job.outcome)
        self._bus.publish_event(event)

    def _compute_timings(self) -> Iterator[StageTiming]:
        for name, stage in self._stages.get_timers_by_name().items():
            if samples_s := sorted(stage.samples_s.copy()):
                median_s, p99_s = (samples_s[int(quantile * len(samples_s))] for quantile in (0.5, 0.99))
                yield StageTiming(name, round(1000 * median_s, 3), round(1000 * p99_s, 3))
