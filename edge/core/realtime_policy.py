"""Gives a line's other threads a real-time policy while the process has CPU time to spare.

Even at nice -20, a thread that holds the GIL can lose its core to another program for a time slice, and the control
thread then waits for it. A real-time policy prevents that. But the kernel throttles all real-time threads, the control
thread included, once they use 95% of a core, so the policy is withdrawn under a high load.
"""

import os
import threading
import time
from collections import deque
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

NICENESS = -20
WORKER_PRIORITY = 1  # the lowest real-time priority
START_DELAY_S = 1.0
CHECK_INTERVAL_S = 0.2
# The mean over these intervals. With one more at full load, a second's total still stays under 95%.
MAX_LOAD_CORES = 0.9
INTERVAL_COUNT = 4


class RealTimePolicyGovernor:
    """Switches every thread but the caller and `excluded_ids` between SCHED_RR and SCHED_OTHER at `NICENESS`."""

    def __init__(self, excluded_ids: Collection[int | None]) -> None:
        self._excluded_ids = excluded_ids
        self._promoted_ids: set[int] = set()

    def run_checks(self, stopping: threading.Event) -> None:
        """Follow the load until `stopping` is set. The calling thread needs a priority above `WORKER_PRIORITY`."""
        interval_s = START_DELAY_S
        loads_cores: deque[float] = deque(maxlen=INTERVAL_COUNT)
        started_s, started_cpu_s = time.monotonic(), time.process_time()
        while not stopping.wait(interval_s):
            now_s, cpu_s = time.monotonic(), time.process_time()
            loads_cores.append(min((cpu_s - started_cpu_s) / (now_s - started_s), 1))  # throttling is per core
            self.apply_load(sum(loads_cores) / len(loads_cores))
            interval_s, started_s, started_cpu_s = CHECK_INTERVAL_S, now_s, cpu_s
        self._demote_threads()

    def apply_load(self, load_cores: float) -> None:
        if load_cores > MAX_LOAD_CORES:
            self._demote_threads()
            return
        thread_ids = set(list_thread_ids()) - {threading.get_native_id(), *self._excluded_ids}
        for thread_id in thread_ids - self._promoted_ids:
            _set_policy(thread_id, os.SCHED_RR, WORKER_PRIORITY)
        self._promoted_ids = thread_ids

    def _demote_threads(self) -> None:
        for thread_id in self._promoted_ids.intersection(list_thread_ids()):
            _set_policy(thread_id, os.SCHED_OTHER, 0)
        self._promoted_ids = set()


def list_thread_ids() -> list[int]:
    """Return the native IDs of the process's threads, including those of libraries. Empty except on Linux."""
    return [int(path.name) for path in Path("/proc/self/task").glob("*")]


def _set_policy(thread_id: int, policy: int, priority: int) -> None:
    """Set a policy that child processes do not inherit, since their load is not measured."""
    with suppress(OSError):  # the thread has ended, or this is not permitted
        os.sched_setscheduler(thread_id, policy | os.SCHED_RESET_ON_FORK, os.sched_param(priority))
        os.setpriority(os.PRIO_PROCESS, thread_id, NICENESS)
