"""The base class of the sorters."""

from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Callable
from math import inf

from edge.control.sort_job import Outcome, SortJob
from edge.control.state import MachineState
from edge.core.errors import MachineFault

MAX_PENDING_JOBS = 10_000


class Sorter(ABC):
    """Receives jobs from the vision thread, and records exactly one outcome for each on the control thread."""

    def __init__(self, record: Callable[[SortJob], None]) -> None:
        self.outcome_counts: Counter[str] = Counter()
        # Keyed by (grade, or None if unsorted; diameter in whole millimetres).
        self.size_histogram: Counter[tuple[str | None, int]] = Counter()
        self.channel_counts: Counter[int] = Counter()  # sorted items, by channel number
        self._record = record
        self._pending_jobs: deque[SortJob] = deque()
        self._job_observer: Callable[[SortJob], None] | None = None

    def set_job_observer(self, observer: Callable[[SortJob], None]) -> None:
        """Call `observer` on the vision thread for each job, once it is queued. It must not block."""
        self._job_observer = observer

    def schedule_job(self, job: SortJob) -> None:
        """Queue `job`. Thread-safe. A job that already has an outcome is only an obstacle for the valves to avoid."""
        self._pending_jobs.append(job)
        if self._job_observer:
            self._job_observer(job)
        if len(self._pending_jobs) > MAX_PENDING_JOBS:
            raise MachineFault(
                f"The control loop has stopped consuming jobs: over {MAX_PENDING_JOBS} are pending. Check the board's "
                "load.",
                "overload",
            )

    def step(self, now_s: float, state: MachineState) -> float:
        while self._pending_jobs:
            self._route_job(self._pending_jobs.popleft())
        if state is MachineState.FAULT:
            self._abort_jobs(now_s)
            return inf
        return self._actuate_outlets(now_s, is_armed=state is not MachineState.STOPPED)

    @abstractmethod
    def count_exposed_items(self, belt_mm: float) -> dict[int, int]:
        """Return, by pin, the number of tracked items that a test pulse at `belt_mm` would strike. Thread-safe."""

    @abstractmethod
    def _route_job(self, job: SortJob) -> None: ...

    @abstractmethod
    def _actuate_outlets(self, now_s: float, *, is_armed: bool) -> float:
        """Drive the outlets and return the next deadline.

        Unless `is_armed`, no new pulse may start: someone may be moving the belt by hand.
        """

    @abstractmethod
    def _abort_jobs(self, now_s: float) -> None:
        """Record an outcome for every job.

        The outputs are off and the belt may have coasted, so positions are invalid.
        """

    def _record_outcome(self, job: SortJob, outcome: Outcome) -> None:
        if not job.outcome:  # it may have been struck by one valve just before another fires at it
            self._publish_outcome(job, outcome)

    def _publish_outcome(self, job: SortJob, outcome: Outcome) -> None:
        job.outcome = outcome
        self.outcome_counts[str(job.grade) if outcome is Outcome.SORTED else f"unsorted: {outcome.value}"] += 1
        diameter_mm = int(job.item.diameter_mm or 0)  # never None on a machine, whose camera has a scale
        self.size_histogram[job.grade if outcome is Outcome.SORTED else None, diameter_mm] += 1
        if job.channel and outcome is Outcome.SORTED:
            self.channel_counts[job.channel] += 1
        self._record(job)
