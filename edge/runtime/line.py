"""A line's three tasks (control, vision and journal), and its shutdown order."""

from collections import Counter
from contextlib import ExitStack
from typing import Protocol

from edge.control.control_loop import ControlLoop
from edge.control.conveyor import Conveyor
from edge.core.clock import Scheduler, Task
from edge.journal.writer import Journal
from edge.runtime.supervisor import Supervisor


class VisionTask(Task, Protocol):
    def finish_inspection(self, now_s: float) -> None:
        """Complete the open work at shutdown. No further inference cycle is recorded."""


class Line(Supervisor):
    def __init__(
        self,
        vision: VisionTask,
        control_loop: ControlLoop,
        journal: Journal,
        clock: Scheduler,
        outcome_counts: Counter[str],
        conveyor: Conveyor | None = None,
    ) -> None:
        super().__init__(control_loop, clock, vision=vision, journal=journal)
        self.vision = vision
        self.journal = journal
        self.conveyor = conveyor
        self.outcome_counts = outcome_counts  # by grade where sorted, and as "unsorted: REASON" where not

    def close(self) -> None:
        """Switch the outputs off, record an outcome for every item, and close the journal, even if a step fails."""
        now_s = self.clock()
        with ExitStack() as stack:
            stack.callback(self.journal.close, now_s)
            stack.callback(self.journal.log_event, now_s, "closed", signal=self.stop_signal)
            stack.callback(self.control_loop.abort_jobs, now_s)
            stack.callback(self.vision.finish_inspection, now_s)
            self.control_loop.halt_outputs(now_s)
