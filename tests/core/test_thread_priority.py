"""While a line runs, no thread that can hold the GIL has ordinary priority."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from edge.core.clock import RealTimeScheduler, can_set_realtime_priority
from edge.core.realtime_policy import NICENESS, RealTimePolicyGovernor, list_thread_ids


def get_niceness():
    return os.getpriority(os.PRIO_PROCESS, threading.get_native_id())


@pytest.mark.skipif(os.geteuid() or not can_set_realtime_priority(), reason="needs permission to raise priorities")
def test_earlier_and_later_threads_are_raised_and_then_restored():
    original_niceness = get_niceness()
    with ThreadPoolExecutor(1) as earlier, ThreadPoolExecutor(1) as later:
        earlier.submit(get_niceness).result()
        with RealTimeScheduler().run_tasks({"control": lambda now_s: now_s + 1}, threading.Event()):
            raised = earlier.submit(lambda: [get_niceness(), later.submit(get_niceness).result()]).result()
            assert [get_niceness(), *raised] == [NICENESS] * 3
        restored = [executor.submit(get_niceness).result() for executor in (earlier, later)]
    assert [get_niceness(), *restored] == [original_niceness] * 3


def test_real_time_policy_is_withdrawn_under_a_high_load():
    if not can_set_realtime_priority():
        pytest.skip("needs permission for real-time priority")
    governor = RealTimePolicyGovernor(list_thread_ids())
    stopping = threading.Event()
    worker = threading.Thread(target=stopping.wait, daemon=True)
    worker.start()
    policies = []
    for load_cores in (0.5, 0.95, 0.5):
        governor.apply_load(load_cores)
        policies.append(os.sched_getscheduler(worker.native_id) & ~os.SCHED_RESET_ON_FORK)
    stopping.set()
    assert policies == [os.SCHED_RR, os.SCHED_OTHER, os.SCHED_RR]
