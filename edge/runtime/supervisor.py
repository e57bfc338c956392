"""Runs the line's tasks, latches their exceptions as faults, and decides whether the process can continue."""

import logging
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from edge.control.control_loop import ControlLoop
from edge.core.clock import Scheduler, Task
from edge.core.errors import MachineFault, WatchdogTimeoutError

# SIGTSTP (Ctrl-Z) is included: a suspended process would leave the belt running and its valves unchanged.
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGTSTP)
WATCHDOG_POLL_INTERVAL_S = 0.05
RETRY_INTERVAL_S = 0.05
logger = logging.getLogger(__name__)


class Supervisor:
    def __init__(self, control_loop: ControlLoop, clock: Scheduler, **tasks: Task) -> None:
        self.control_loop = control_loop
        self.interlock = control_loop.interlock
        self.clock = clock
        self.tasks: dict[str, Task] = {"control": control_loop, **tasks}
        self._is_fault_reset_allowed = False
        self.stop_signal: int | None = None
        self.stop_event = threading.Event()
        self._fatal_fault: BaseException | None = None

    @property
    def fault(self) -> BaseException | None:
        return self._fatal_fault or self.interlock.fault

    def add_task(self, name: str, task: Task) -> None:
        """Add `task`, or replace the task of that name. Call it before `run_tasks`."""
        self.tasks[name] = task

    def set_fault_reset_allowed(self, is_allowed: bool) -> None:
        """Declare whether an operator can reset a fault. If not (the default), the first fault ends the run.

        Called by the main thread, which knows the available controls: terminal, panel or start button.
        """
        self._is_fault_reset_allowed = is_allowed

    def latch_fault(self, fault: BaseException) -> None:
        """Latch `fault`, and stop the run if it is a bug, a watchdog timeout, or cannot be reset. Thread-safe."""
        self.interlock.latch_fault(self.clock(), fault)
        if not self._fatal_fault and (not isinstance(fault, MachineFault) or isinstance(fault, WatchdogTimeoutError)):
            self._fatal_fault = fault if self._is_fault_reset_allowed else self.interlock.fault
            if self._fatal_fault is not self.interlock.fault:  # it superseded a fault that was waiting for its reset
                self.interlock.log_fault(self.clock(), fault)
        if (self._fatal_fault or not self._is_fault_reset_allowed) and not self.stop_event.is_set():
            self.stop()
        # The owner raises `self.fault`. Any other bug would lose its traceback. Logging can block, so it comes last.
        if fault is not self.fault and isinstance(fault, Exception) and not isinstance(fault, MachineFault):
            logger.error("A task failed after an earlier fault.", exc_info=fault)

    def stop(self) -> None:
        """End the run and switch the outputs off at once, since the main thread may be blocked. Thread-safe."""
        self.stop_event.set()
        with self.catch_faults():
            self.control_loop.halt_outputs(self.clock())

    @contextmanager
    def catch_faults(self) -> Iterator[None]:
        try:
            yield
        except BaseException as fault:
            self.latch_fault(fault)

    @contextmanager
    def run_tasks(self) -> Iterator[None]:
        steps = {name: partial(self._step_task, task) for name, task in self.tasks.items()}
        with self.clock.run_tasks(steps, self.stop_event):
            try:
                yield
            finally:
                self.stop()

    def run(self, is_finished: Callable[[], bool] = lambda: False) -> None:
        """Run until `is_finished` (polled at 20 Hz) returns True, a stop signal arrives, or a fault cannot be reset."""
        with self.run_tasks():
            while self.wait(WATCHDOG_POLL_INTERVAL_S) and not is_finished():
                pass

    def wait(self, duration_s: float) -> bool:
        """Sleep for `duration_s`, check the control loop's watchdog, and return whether the tasks are still running."""
        self.clock.sleep(duration_s)
        with self.catch_faults():
            self.control_loop.check_watchdog(self.clock())
        return not self.stop_event.is_set()

    @contextmanager
    def stop_on_signals(self, *, interrupt: bool = False) -> Iterator[None]:
        """Stop the line on `STOP_SIGNALS`, whose default action would leave the valves unchanged.

        With `interrupt`, the first signal also raises SystemExit, which ends a prompt.
        """

        def handle_signal(signal_number: int, _: object) -> None:
            is_first = self.stop_signal is None
            self.stop_signal = signal_number
            threading.Thread(target=self.stop).start()  # the interrupted code may be holding a lock that it needs
            if interrupt and is_first:
                raise SystemExit(128 + signal_number)

        with ExitStack() as handlers:
            if threading.current_thread() is threading.main_thread():
                for signal_number in STOP_SIGNALS:
                    if signal.getsignal(signal_number) is not signal.SIG_IGN:  # as under nohup
                        handlers.callback(signal.signal, signal_number, signal.signal(signal_number, handle_signal))
            yield

    def _step_task(self, task: Task, now_s: float) -> float:
        try:
            return task.step(now_s)
        except BaseException as fault:
            self.latch_fault(fault)
            return now_s + RETRY_INTERVAL_S
