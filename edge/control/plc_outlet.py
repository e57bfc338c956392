"""An outlet without pins, whose ejector a PLC drives. It takes the place of one lane's `Valve`."""

from collections.abc import Callable
from math import inf

from edge.control.gate_passage import GatePassage
from edge.control.sort_job import Outcome, SortJob


class PlcOutlet:
    """Records a job as sorted if the PLC has acknowledged it `lead_s` before the gate, and otherwise as late."""

    def __init__(self, distance_mm: float, lead_s: float, record_outcome: Callable[[SortJob, Outcome], None]) -> None:
        self._distance_mm = distance_mm
        self._lead_s = lead_s
        self._record_outcome = record_outcome
        self._passages: dict[SortJob, GatePassage] = {}
        self._queue: list[tuple[float, SortJob]] = []  # by the odometer reading at which the job reaches the gate

    def add_obstacle(self, job: SortJob, passage: GatePassage) -> None:
        self._passages[job] = passage

    def remove_obstacle(self, job: SortJob) -> None:
        self._passages.pop(job, None)

    def schedule_job(self, job: SortJob) -> None:
        self._queue.append((self._passages[job].crossing_mm + self._distance_mm, job))
        self._queue.sort(key=lambda entry: entry[0])

    def count_exposed_items(self, belt_mm: float) -> int:
        """Return 0: this outlet has no test pulse."""
        return 0

    def step(
        self, now_s: float, belt_mm: float, speed_mm_s: float, *, is_armed: bool, is_position_known: bool
    ) -> float:
        """Record the jobs that are due. It needs no tick of its own, so it returns infinity."""
        while self._queue and belt_mm + speed_mm_s * self._lead_s >= self._queue[0][0]:
            _, job = self._queue.pop(0)
            if not job.is_acknowledged:
                job.skip_reason = Outcome.LATE
            else:  # the PLC fires whether or not the position that it was given still holds
                self._record_outcome(job, Outcome.SORTED if is_armed and is_position_known else Outcome.STRUCK)
        return inf

    def abort_pulse(self, now_s: float) -> None:
        """Do nothing: the PLC stops its own ejectors when the state register shows a fault."""

    def clear_jobs(self) -> None:
        self._queue = []
        self._passages.clear()
