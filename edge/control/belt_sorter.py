"""The sorter of a belt machine."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from heapq import heappop, heappush
from itertools import count
from math import inf

from edge.config.outlets import EjectorConfig, FlapTiming, GateConfig
from edge.config.schema import BeltMachine
from edge.config.timing_budget import resolve_gate_timings
from edge.control.coil import Coil
from edge.control.flap import Flap
from edge.control.gate_passage import predict_gate_passage
from edge.control.odometer import OdometerReader
from edge.control.plc_outlet import PlcOutlet
from edge.control.position_audit import PositionAudit
from edge.control.sort_job import Outcome, SortJob
from edge.control.sorter import Sorter
from edge.control.valve import Valve


class BeltSorter(Sorter):
    """Routes jobs to one valve or flap per lane and grade, or to the end of the belt.

    With an `audit`, a pulse's items are recorded once the camera has checked the belt's position during that pulse.
    """

    def __init__(
        self,
        config: BeltMachine,
        coils: Mapping[int, Coil],
        odometer: OdometerReader,
        record: Callable[[SortJob], None],
        audit: PositionAudit | None = None,
    ) -> None:
        super().__init__(record)
        self._config = config
        self._odometer = odometer
        self._audit = audit
        self._timings = resolve_gate_timings(config.ejector, config.gates, config.expanders) or [config.ejector]
        self._valves_by_gate = [
            self._create_outlets(gate, timing, coils) for gate, timing in zip(config.gates, self._timings, strict=False)
        ]
        self._valves = [valve for valves in self._valves_by_gate for valve in valves]
        self._gate_indices: dict[str | None, int] = {gate.grade: index for index, gate in enumerate(config.gates)}
        self._distances_mm = [gate.distance_mm for gate in config.gates] or [0]
        # A heap of (the odometer reading at which it is clear of every gate, sequence number, job).
        self._jobs: list[tuple[float, int, SortJob]] = []
        self._sequence = count()
        self._unaudited_jobs: deque[tuple[float, SortJob]] = deque()  # with the time of the pulse
        self._now_s = -inf

    def schedule_job(self, job: SortJob) -> None:
        """Predict the job's passage of each gate on the caller's thread, and queue it."""
        job.passages = [
            predict_gate_passage(job.item, distance_mm, self._config.belt, timing)
            for distance_mm, timing in zip(self._distances_mm, self._timings, strict=True)
        ]
        super().schedule_job(job)

    def count_exposed_items(self, belt_mm: float) -> dict[int, int]:
        return {
            pin: valve.count_exposed_items(belt_mm)
            for gate, valves in zip(self._config.gates, self._valves_by_gate, strict=True)
            for pin, valve in zip(gate.pins, valves, strict=False)
        }

    def _create_outlets(
        self, gate: GateConfig, timing: EjectorConfig, coils: Mapping[int, Coil]
    ) -> Sequence[Valve | Flap | PlcOutlet]:
        """Return the outlet of each lane of `gate`."""
        belt, distance_mm = self._config.belt, gate.distance_mm
        if not gate.pins:
            return [PlcOutlet(distance_mm, timing.opening_ms / 1000, self._record_hit) for _ in range(belt.lanes)]
        if isinstance(timing, FlapTiming):
            return [Flap(coils[pin], self._odometer, distance_mm, timing, belt, self._record_hit) for pin in gate.pins]
        return [Valve(coils[pin], self._odometer, distance_mm, timing, self._record_hit) for pin in gate.pins]

    def _route_job(self, job: SortJob) -> None:
        gate_index = self._gate_indices.get(job.grade)
        passage = job.passages[gate_index or 0]
        job.lane = None if passage.lane_index is None else passage.lane_index + 1
        clear_mm = max(
            at_gate.trailing_edge_mm + distance_mm + timing.footprint_mm
            for at_gate, distance_mm, timing in zip(job.passages, self._distances_mm, self._timings, strict=True)
        )
        heappush(self._jobs, (clear_mm, next(self._sequence), job))
        for valves, at_gate in zip(self._valves_by_gate, job.passages, strict=False):
            for lane_index in at_gate.covered_lanes:
                valves[lane_index].add_obstacle(job, at_gate)
        if passage.lane_index is None:
            job.skip_reason = Outcome.OUTSIDE_LANES
        elif job.grade is None:
            job.skip_reason = Outcome.NO_GRADE
        elif not (passage.is_predictable if gate_index is None else passage.is_certain):
            job.skip_reason = Outcome.UNCERTAIN
        elif gate_index is not None and job.outcome is None:
            self._valves_by_gate[gate_index][passage.lane_index].schedule_job(job)

    def _actuate_outlets(self, now_s: float, *, is_armed: bool) -> float:
        self._now_s = now_s
        belt_mm = self._odometer.get_position_mm(now_s)
        speed_mm_s = self._odometer.get_speed_mm_s(now_s)
        is_known = self._audit is None or self._audit.is_position_known
        wait_s = inf
        for valve in self._valves:
            wait_s = min(wait_s, valve.step(now_s, belt_mm, speed_mm_s, is_armed=is_armed, is_position_known=is_known))
        while self._jobs and belt_mm > self._jobs[0][0] and self._finalize_passed_job(self._jobs[0][2]):
            self._remove_obstacle(heappop(self._jobs)[2])
        if self._audit:  # a stationary belt triggers no further frame
            self._publish_audited_jobs(self._audit.checked_until_s if speed_mm_s else inf)
        return now_s + wait_s

    def _abort_jobs(self, now_s: float) -> None:
        self._now_s = now_s
        for valve in self._valves:
            valve.abort_pulse(now_s)
        self._publish_audited_jobs(inf)
        for valve in self._valves:
            valve.clear_jobs()
        for _, _, job in sorted(self._jobs):
            self._record_outcome(job, job.skip_reason or Outcome.STOPPED)
        self._jobs.clear()

    def _record_hit(self, job: SortJob, outcome: Outcome) -> None:
        """Record that a jet hit `job`. An item that was struck may still be on the belt."""
        if outcome is Outcome.SORTED:
            self._remove_obstacle(job)
        if outcome is Outcome.SORTED and self._audit and job.outcome is None:
            job.outcome = outcome
            self._unaudited_jobs.append((self._now_s, job))
        else:
            self._record_outcome(job, outcome)

    def _publish_audited_jobs(self, until_s: float) -> None:
        while self._audit and self._unaudited_jobs and self._unaudited_jobs[0][0] <= until_s:
            fired_s, job = self._unaudited_jobs.popleft()
            self._publish_outcome(job, Outcome.SORTED if self._audit.was_position_known(fired_s) else Outcome.STRUCK)

    def _remove_obstacle(self, job: SortJob) -> None:
        for valves, at_gate in zip(self._valves_by_gate, job.passages, strict=False):
            for lane_index in at_gate.covered_lanes:
                valves[lane_index].remove_obstacle(job)

    def _finalize_passed_job(self, job: SortJob) -> bool:
        """Record the outcome of a job that has passed every gate, if it is known. Return whether the job has one."""
        if job.skip_reason or job.grade == self._config.end_of_belt:
            self._record_outcome(job, job.skip_reason or Outcome.SORTED)
        return job.outcome is not None
