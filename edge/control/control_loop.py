"""The control loop: the only task that drives outputs or has a deadline."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from math import inf

from edge.config.schema import SafetyConfig
from edge.control.coil import Coil
from edge.control.conveyor import Conveyor
from edge.control.interlock import Interlock
from edge.control.state import ControlComponent, MachineState
from edge.core.errors import WatchdogTimeoutError
from edge.core.timing import StageTimer
from edge.hardware.pins import Pins

MAX_TICK_INTERVAL_S = 0.005  # maximum latency of new jobs and the e-stop; polling avoids cross-thread wake-ups
VISION_TIMEOUT_S = 10.0
HALT_LOCK_TIMEOUT_S = 0.05
ABORT_LOCK_TIMEOUT_S = 1.0


class ControlLoop:
    """Steps the interlock and every component on the control thread. The vision thread only schedules jobs."""

    def __init__(
        self,
        safety: SafetyConfig,
        pins: Pins,
        interlock: Interlock,
        conveyor: Conveyor | None,
        coils: dict[int, Coil],
        components: Sequence[ControlComponent],
        stage: StageTimer,
    ) -> None:
        self._pins = pins
        self._conveyor = conveyor
        self._timer = stage
        self._watchdog_s = safety.watchdog_ms / 1000
        self.interlock = interlock
        self.coils = coils
        self._components = [*filter(None, [conveyor]), *components, *coils.values()]
        self._vision_deadline_s = inf
        self._last_tick_s = inf
        self._is_halted = False
        self._tick_lock = threading.Lock()

    def step(self, now_s: float) -> float:
        """Run one tick and return the time of the next. Any exception switches the outputs off first."""
        with self._tick_lock, self._timer:
            try:
                wake_s = now_s + MAX_TICK_INTERVAL_S if self._is_halted else self._run_tick(now_s)
            except BaseException:
                with suppress(Exception):  # report the original exception
                    self._enter_safe_state(now_s)
                raise
            if self._is_halted:  # halted during this tick, which may have switched an output on again
                self._pins.switch_off_outputs()
            return wake_s

    def feed_vision_watchdog(self, now_s: float, timeout_s: float = VISION_TIMEOUT_S) -> None:
        """Arm or restart the vision watchdog. Called by the vision thread, which must call again within `timeout_s`."""
        self._vision_deadline_s = now_s + timeout_s

    def check_watchdog(self, now_s: float) -> None:
        """Raise WatchdogTimeoutError if the last tick is older than `safety.watchdog_ms`.

        Thread-safe. Each tick also calls it, because a stall may have blocked every thread.
        """
        if not self._is_halted and (elapsed_s := now_s - self._last_tick_s) > self._watchdog_s:
            raise WatchdogTimeoutError(
                f"Control loop watchdog timeout: no tick for {1000 * elapsed_s:.0f} ms (safety.watchdog_ms = "
                f"{1000 * self._watchdog_s:g}). Check the board's load and free memory.",
                "watchdog",
            )

    def halt_outputs(self, now_s: float) -> None:
        """Switch all outputs off permanently. Thread-safe, even if the control thread is blocked."""
        self._is_halted = True
        with self._try_lock_tick(HALT_LOCK_TIMEOUT_S) as is_locked:
            if is_locked:
                self._enter_safe_state(now_s)
            else:
                self._pins.switch_off_outputs()

    def abort_jobs(self, now_s: float) -> None:
        """Record outcomes for jobs scheduled after `halt_outputs`, or held by a tick that was blocked during it."""
        with self._try_lock_tick(ABORT_LOCK_TIMEOUT_S):
            self._notify_fault(now_s)

    @contextmanager
    def _try_lock_tick(self, timeout_s: float) -> Iterator[bool]:
        """Wait up to `timeout_s` for the current tick to end, and yield whether the lock was acquired."""
        is_locked = self._tick_lock.acquire(timeout=timeout_s)
        try:
            yield is_locked
        finally:
            if is_locked:
                self._tick_lock.release()

    def _enter_safe_state(self, now_s: float) -> None:
        """Switch the outputs off and notify the components.

        A delayed notification would make them record travel and strokes that never happened.
        """
        try:
            self._pins.switch_off_outputs()
        finally:
            self._notify_fault(now_s)

    def _notify_fault(self, now_s: float) -> None:
        """Step every component in the FAULT state.

        All are stepped even if one raises (an encoder's pin may), so that no item is left without an outcome.
        """
        with ExitStack() as stack:
            for component in reversed(self._components):
                stack.callback(component.step, now_s, MachineState.FAULT)

    def _run_tick(self, now_s: float) -> float:
        interlock = self.interlock
        self.check_watchdog(now_s)
        self._last_tick_s = now_s
        if now_s > self._vision_deadline_s:
            raise WatchdogTimeoutError(
                f"Vision loop watchdog timeout: no cycle for {VISION_TIMEOUT_S:.0f} s. Check the camera, the model "
                "and free memory.",
                "vision_hung",
            )
        was_faulted = interlock.state is MachineState.FAULT
        # Read the acknowledgement before aborting, so that no job scheduled before a reset fires after it.
        can_reset = was_faulted and interlock.acknowledged_fault is interlock.fault
        if was_faulted:
            self._notify_fault(now_s)
        interlock.step(now_s, is_moving=bool(self._conveyor and self._conveyor.is_moving(now_s)), can_reset=can_reset)
        if interlock.state is MachineState.FAULT:
            if not was_faulted:
                self._enter_safe_state(now_s)
            return now_s + MAX_TICK_INTERVAL_S
        return min(
            [now_s + MAX_TICK_INTERVAL_S, *(component.step(now_s, interlock.state) for component in self._components)]
        )
