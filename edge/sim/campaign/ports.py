"""The clock, the detector and the disk, each failing as a `FaultPlan` specifies."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from unittest.mock import patch

from edge.core.clock import JOIN_TIMEOUT_S
from edge.core.detections import Detections, Detector
from edge.core.errors import MachineFault
from edge.core.frame import Frame
from edge.core.roi import Roi
from edge.journal import disk_space
from edge.journal.writer import Journal
from edge.sim.campaign.plan import FaultPlan, InjectedFault
from edge.sim.shelf_run import FastForwardClock

HANG_DURATION_S = 60.0
DISK_SIZE_BYTES = 32 * 10**9


class InjectedError(Exception):
    """The exception of an `inference_bug` fault. A trial may end only with this or with a MachineFault."""


class FaultInjectingClock(FastForwardClock):
    """A virtual clock with wall-clock jumps. It is also a task, which blocks all the others during a pause."""

    def __init__(self, plan: FaultPlan, epoch_s: float) -> None:
        super().__init__()
        self._plan = plan
        self._epoch_s = epoch_s
        self._pending_pauses = plan.select_faults("pause")
        self.pauses_s: list[tuple[float, float]] = []

    def get_wall_time_s(self) -> float:
        offset_s = sum(jump.magnitude for jump in self._plan.select_faults("clock_jump") if jump.start_s <= self())
        return self._epoch_s + self() + offset_s

    def step(self, now_s: float) -> float:
        if self._pending_pauses and now_s >= self._pending_pauses[0].start_s:
            self._now_s = max(now_s, self._pending_pauses.pop(0).end_s)
            self.pauses_s.append((now_s, self._now_s))
        return self._pending_pauses[0].start_s if self._pending_pauses else inf

    def block_task(self, duration_s: float) -> None:
        """Block the calling task. If the line stops meanwhile, shutdown waits for the task as it would for a thread."""
        until_s = self() + duration_s
        self.sleep(duration_s)
        self._now_s = max(self(), min(until_s, self() + JOIN_TIMEOUT_S))

    def compute_active_duration_s(self, start_s: float, end_s: float) -> float:
        """Return the length of the interval, less the time in which the process was paused."""
        paused_s = sum(max(min(end_s, until_s) - max(start_s, since_s), 0) for since_s, until_s in self.pauses_s)
        return end_s - start_s - paused_s


class FaultInjectingDetector:
    """Wraps a real detector with a modelled latency and the plan's inference faults."""

    def __init__(self, detector: Detector, plan: FaultPlan, clock: FaultInjectingClock, latency_s: float) -> None:
        self._detector = detector
        self._plan = plan
        self._clock = clock
        self._latency_s = latency_s
        self._triggered_faults: set[InjectedFault] = set()
        self.class_names = detector.class_names
        self.min_score = detector.min_score

    def detect_objects(self, frame: Frame, roi: Roi) -> Detections:
        stall = self._trigger_fault("inference_stall")
        if self._trigger_fault("inference_hang"):
            self._clock.block_task(HANG_DURATION_S)
        else:
            self._clock.block_task(stall.magnitude if stall else self._latency_s)
        if self._trigger_fault("inference_bug"):
            raise InjectedError("Injected fault: the detector raised an exception.")
        if self._trigger_fault("inference_fault"):
            raise MachineFault("Injected fault: the engine failed.", "engine")
        return self._detector.detect_objects(frame, roi)

    def _trigger_fault(self, kind: str) -> InjectedFault | None:
        """Return a fault of this kind that is active, or that has started and has not yet affected an inference."""
        now_s = self._clock()
        for fault in self._plan.select_faults(kind):
            if fault.start_s <= now_s and (now_s < fault.end_s or fault not in self._triggered_faults):
                self._triggered_faults.add(fault)
                return fault
        return None


class FaultInjectingDisk:
    """Wraps the journal's task. A slow write is modelled as a delayed tick."""

    def __init__(self, journal: Journal, plan: FaultPlan, clock: FaultInjectingClock) -> None:
        self._journal = journal
        self._plan = plan
        self._clock = clock
        self._is_writing = False
        self._connection: sqlite3.Connection | None = None
        journal.enqueue_write(lambda connection, _lot: setattr(self, "_connection", connection))

    def step(self, now_s: float) -> float:
        slowdown = self._plan.find_active_fault(now_s, "slow_disk")
        self._is_writing = bool(slowdown) and not self._is_writing
        if slowdown and self._is_writing:
            return now_s + slowdown.magnitude
        self._set_growth_allowed(not self._plan.find_active_fault(now_s, "failing_disk"))
        return self._journal.step(now_s)

    @contextmanager
    def patch_disk_space(self) -> Iterator[None]:
        """Report the plan's free space. On exit, allow the final rows, for which the journal has reserved space."""

        def get_disk_space_bytes(_: object) -> tuple[int, int]:
            is_full = self._plan.find_active_fault(self._clock(), "full_disk")
            return 0 if is_full else DISK_SIZE_BYTES // 2, DISK_SIZE_BYTES

        try:
            with patch.object(disk_space, "get_disk_space_bytes", get_disk_space_bytes):
                yield
        finally:
            self._set_growth_allowed(True)

    def _set_growth_allowed(self, is_allowed: bool) -> None:
        if self._connection:
            self._connection.execute(f"PRAGMA max_page_count = {2**30 if is_allowed else 1}")
