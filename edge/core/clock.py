"""Clock and scheduler interfaces. Time is injected, so the same code runs in real time and on a virtual clock."""

import gc
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Protocol

from edge.core.realtime_policy import NICENESS, RealTimePolicyGovernor, list_thread_ids

GC_THRESHOLD = 200  # allocations between collections; keeps each short, whatever the application had set
# A thread asks for the GIL only after waiting this long without a wake-up, and each brief release by NumPy is one.
# So it must be shorter than the time between two NumPy calls, or a valve edge can wait for milliseconds.
SWITCH_INTERVAL_S = 0.00002
JOIN_TIMEOUT_S = 5.0
REAL_TIME_PRIORITY = 10  # above every ordinary thread, and below the kernel's interrupt threads at 50
NO_REALTIME_PRIORITY_WARNING = (
    "The control thread may not have real-time priority, so valve edges can be several milliseconds late. "
    "Run the line with `edge service`, or allow this user rtprio 10 and nice -20 in limits.conf."
)

Clock = Callable[[], float]  # monotonic seconds
StepFunction = Callable[[float], float]


class Task(Protocol):
    def step(self, now_s: float) -> float:
        """Do the work that is due, without blocking, and return the time of the next step."""


class Scheduler(Protocol):
    """A clock that also runs tasks."""

    def __call__(self) -> float: ...

    def run_tasks(self, steps: Mapping[str, StepFunction], stopping: threading.Event) -> AbstractContextManager[None]:
        """Run `steps` until `stopping` is set or the block exits. The first task has the real-time deadlines."""

    def sleep(self, duration_s: float) -> None:
        """Wait for `duration_s` while the tasks run. Return early if they stop."""


class RealTimeScheduler:
    """Runs each task on its own thread, by the monotonic clock."""

    def __init__(self) -> None:
        self._stopping = threading.Event()

    def __call__(self) -> float:
        return time.monotonic()

    @contextmanager
    def run_tasks(self, steps: Mapping[str, StepFunction], stopping: threading.Event) -> Iterator[None]:
        def run_task(step: StepFunction) -> None:
            while not stopping.wait(step(time.monotonic()) - time.monotonic()):
                pass

        threads = [
            threading.Thread(target=run_task, args=(step,), name=name, daemon=True) for name, step in steps.items()
        ]
        self._stopping = stopping
        with _configure_low_latency_interpreter(), _raise_process_priority():
            try:
                for thread in threads:
                    thread.start()
                if set_realtime_priority(threads[0]):
                    governor = RealTimePolicyGovernor([threads[0].native_id])
                    threads.append(
                        threading.Thread(target=governor.run_checks, args=(stopping,), name="priority", daemon=True)
                    )
                    threads[-1].start()
                    set_realtime_priority(threads[-1])
                yield
            finally:
                stopping.set()
                self._stopping = threading.Event()
                for thread in filter(threading.Thread.is_alive, threads):
                    thread.join(JOIN_TIMEOUT_S)

    def sleep(self, duration_s: float) -> None:
        self._stopping.wait(duration_s)


def set_realtime_priority(thread: threading.Thread) -> bool:
    """Set `thread` to SCHED_FIFO, and return whether that was permitted.

    Without it, the thread may wait several milliseconds for a core when all are busy.
    """
    if sys.platform == "linux" and thread.native_id:
        with suppress(OSError):  # requires root or an rtprio limit
            policy = os.SCHED_FIFO | os.SCHED_RESET_ON_FORK
            os.sched_setscheduler(thread.native_id, policy, os.sched_param(REAL_TIME_PRIORITY))
            return True
    return False


@contextmanager
def _raise_process_priority() -> Iterator[None]:
    """Set every thread of the process to `NICENESS`, which the threads that they start inherit.

    Any thread that is preempted while holding the GIL blocks the control thread (priority inversion).
    """
    niceness_by_thread_id = {}
    for thread_id in list_thread_ids():
        with suppress(OSError):  # the thread has ended, or this is not permitted
            niceness_by_thread_id[thread_id] = os.getpriority(os.PRIO_PROCESS, thread_id)
            os.setpriority(os.PRIO_PROCESS, thread_id, NICENESS)
    try:
        yield
    finally:
        default_niceness = niceness_by_thread_id.get(threading.get_native_id(), 0)
        for thread_id in list_thread_ids():
            with suppress(OSError):
                os.setpriority(os.PRIO_PROCESS, thread_id, niceness_by_thread_id.get(thread_id, default_niceness))


def can_set_realtime_priority() -> bool:
    """Return whether this process may use SCHED_FIFO, by trying it on a temporary thread."""
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(lambda: set_realtime_priority(threading.current_thread())).result()


@contextmanager
def _configure_low_latency_interpreter() -> Iterator[None]:
    """Shorten the GIL switch interval, and exclude the objects created at start-up from garbage collection."""
    interval_s = sys.getswitchinterval()
    thresholds = gc.get_threshold()
    sys.setswitchinterval(SWITCH_INTERVAL_S)
    gc.freeze()
    gc.set_threshold(GC_THRESHOLD)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        gc.unfreeze()
        sys.setswitchinterval(interval_s)
