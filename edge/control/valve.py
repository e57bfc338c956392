"""Valve timing.

Pulses are scheduled by belt position minus the valve delay, so speed ramps and decision latency do not affect accuracy.
"""

from bisect import insort
from collections import deque
from collections.abc import Callable
from math import inf

from edge.config.outlets import EjectorConfig
from edge.control.coil import TIMING_TOLERANCE_S, Coil
from edge.control.gate_passage import GatePassage
from edge.control.odometer import OdometerReader
from edge.control.sort_job import Outcome, SortJob
from edge.control.valve_pulse import Target, ValvePulse, plan_valve_pulse

PLANNING_LEAD_S = 0.005
JET_HISTORY_LENGTH = 64


class Valve:
    """Plans, fires and records the pulses of one valve. Runs on the control thread."""

    def __init__(
        self,
        coil: Coil,
        odometer: OdometerReader,
        distance_mm: float,
        ejector: EjectorConfig,
        record_outcome: Callable[[SortJob, Outcome], None],
    ) -> None:
        self._coil = coil
        self._distance_mm = distance_mm
        self._ejector = ejector
        self._record_outcome = record_outcome
        self._passages: dict[SortJob, GatePassage] = {}  # of every item on the belt that this jet could touch
        self._queue: list[Target] = []
        self._pulse: ValvePulse | None = None
        self._odometer = odometer
        self._is_open = False
        self._energised_s = -inf
        self._min_on_s = (ejector.on_ms - ejector.pulse_ms / 2) / 1000  # yields half a pulse
        # Belt covered by recent pulses.
        self._jet_intervals_mm: deque[tuple[float, float]] = deque(maxlen=JET_HISTORY_LENGTH)

    def add_obstacle(self, job: SortJob, passage: GatePassage) -> None:
        """Keep the jet clear of `job`. It is struck if it was graded after a neighbour's pulse that covered it."""
        self._passages[job] = passage
        intervals_mm = self._jet_intervals_mm
        if (
            intervals_mm
            and passage.leading_edge_mm < intervals_mm[-1][1]
            and any(passage.overlaps_interval(*interval_mm) for interval_mm in intervals_mm)
        ):
            self._record_outcome(job, Outcome.STRUCK)

    def remove_obstacle(self, job: SortJob) -> None:
        self._passages.pop(job, None)

    def count_exposed_items(self, belt_mm: float) -> int:
        """Return the number of items in front of the valve at odometer reading `belt_mm`. Thread-safe."""
        at_gate_mm, half_mm = belt_mm - self._distance_mm, self._ejector.footprint_mm / 2
        passages = self._passages.copy().values()
        return sum(passage.overlaps_interval(at_gate_mm - half_mm, at_gate_mm + half_mm) for passage in passages)

    def schedule_job(self, job: SortJob) -> None:
        """Fire at `job`, which has been added as an obstacle."""
        insort(self._queue, Target(job, self._passages[job]), key=_get_crossing_mm)

    def step(
        self, now_s: float, belt_mm: float, speed_mm_s: float, *, is_armed: bool, is_position_known: bool
    ) -> float:
        """Open or close the valve if due. Return the seconds until the next action, assuming constant belt speed."""
        at_gate_mm = belt_mm - self._distance_mm
        if not is_armed and self._coil.is_on and not self._is_open:  # an operator's test pulse
            self._record_strikes(at_gate_mm, at_gate_mm)
        while self._is_open or (is_armed and (self._pulse or self._queue)):
            if self._pulse is None:
                wait_s = self._plan_pulse(at_gate_mm, speed_mm_s)
            elif not self._is_open:
                wait_s = self._open_when_due(
                    self._pulse, now_s, at_gate_mm, speed_mm_s, is_position_known=is_position_known
                )
            else:
                wait_s = self._close_when_due(self._pulse, now_s, at_gate_mm, speed_mm_s)
            if wait_s > TIMING_TOLERANCE_S:
                return wait_s
        return inf

    def abort_pulse(self, now_s: float) -> None:
        """End the current pulse as the outputs switch off.

        An open valve's items count as sorted only if they were hit whether or not the belt coasts.
        """
        if self._pulse and self._is_open:
            at_gate_mm = self._odometer.get_position_mm(now_s) - self._distance_mm
            coasting_mm = self._odometer.get_speed_mm_s(self._energised_s) * self._ejector.closing_ms / 1000
            has_min_on_time = now_s - self._energised_s >= self._min_on_s
            self._record_pulse(
                self._pulse, at_gate_mm if has_min_on_time else -inf, at_gate_mm + coasting_mm, Outcome.STOPPED
            )
        self._pulse = None

    def clear_jobs(self) -> None:
        self._queue = []
        self._passages.clear()
        self._jet_intervals_mm.clear()

    def _plan_pulse(self, at_gate_mm: float, speed_mm_s: float) -> float:
        """Plan a pulse for the first queued job once it is near the gate. Return the seconds until then."""
        ejector = self._ejector
        job, passage = self._queue[0]
        if job.outcome:
            del self._queue[0]
            return 0
        lead_s = (ejector.opening_ms + ejector.pulse_ms / 2) / 1000 + PLANNING_LEAD_S
        earliest_mm = passage.crossing_mm - passage.aim_tolerance_mm
        wait_s = _compute_travel_time_s(earliest_mm - at_gate_mm, speed_mm_s) - lead_s
        if wait_s <= TIMING_TOLERANCE_S:
            self._queue = [target for target in self._queue if target.job.outcome is None]
            self._pulse = plan_valve_pulse(self._queue, self._passages, ejector, speed_mm_s)
            if self._pulse:
                del self._queue[: len(self._pulse.targets)]
            else:
                del self._queue[0]
                job.skip_reason = Outcome.LATE if at_gate_mm > passage.crossing_mm else Outcome.TOO_CLOSE
        return wait_s

    def _open_when_due(
        self, pulse: ValvePulse, now_s: float, at_gate_mm: float, speed_mm_s: float, *, is_position_known: bool
    ) -> float:
        """Energise the coil if `pulse` is due, or skip it if it cannot fire. Return the seconds until it is due."""
        ejector = self._ejector
        opens_mm = at_gate_mm + speed_mm_s * ejector.opening_ms / 1000
        wait_s = _compute_travel_time_s(pulse.open_mm - opens_mm, speed_mm_s)
        if wait_s > TIMING_TOLERANCE_S:
            return wait_s
        # A late opening still fires if at least half a pulse hits this item and clears the next.
        pulse_mm = speed_mm_s * ejector.pulse_ms / 1000
        close_mm = min(max(pulse.close_mm, opens_mm + pulse_mm), pulse.latest_close_mm)
        min_length_mm = max(pulse_mm / 2, speed_mm_s * (ejector.closing_ms - ejector.opening_ms) / 1000)
        job, passage = pulse.targets[0]
        if not is_position_known:
            job.skip_reason = Outcome.UNCERTAIN
        elif opens_mm > passage.crossing_mm + passage.aim_tolerance_mm or close_mm - opens_mm < min_length_mm:
            job.skip_reason = Outcome.LATE
        elif self._coil.get_max_on_time_s(now_s) < ejector.on_ms / 1000:
            job.skip_reason = Outcome.RESTING
        else:
            self._coil.energise(now_s)
            self._is_open = True
            self._energised_s = now_s
            pulse.close_mm = close_mm
            return 0
        self._pulse = None
        for target in pulse.targets[1:]:
            insort(self._queue, target, key=_get_crossing_mm)
        return 0

    def _close_when_due(self, pulse: ValvePulse, now_s: float, at_gate_mm: float, speed_mm_s: float) -> float:
        """De-energise the coil at the end of `pulse` or at the on-time limit. Return the seconds until then."""
        closes_mm = at_gate_mm + speed_mm_s * self._ejector.closing_ms / 1000
        # Acceleration or an encoder correction must not shorten the pulse below the minimum on-time.
        remaining_s = max(
            _compute_travel_time_s(pulse.close_mm - closes_mm, speed_mm_s), self._energised_s + self._min_on_s - now_s
        )
        wait_s = min(remaining_s, self._coil.off_deadline_s - now_s)
        if wait_s <= TIMING_TOLERANCE_S:
            self._coil.deenergise(now_s)
            self._record_pulse(pulse, closes_mm, closes_mm, Outcome.TIMED_OUT)
        return wait_s

    def _record_pulse(
        self, pulse: ValvePulse, min_closed_mm: float, max_closed_mm: float, skip_reason: Outcome
    ) -> None:
        """Record outcomes from the jet's actual interval, which differs from the plan after a stall, jam or fault.

        The jet ended between `min_closed_mm` and `max_closed_mm`. Jobs that it missed get `skip_reason`.
        """
        ejector = self._ejector
        self._pulse = None
        self._is_open = False
        opened_mm = self._odometer.get_position_mm(self._energised_s + ejector.opening_ms / 1000) - self._distance_mm
        for job, passage in pulse.targets:
            hit_radius_mm = passage.aim_tolerance_mm + ejector.clearance_mm / 2
            if opened_mm - hit_radius_mm <= passage.crossing_mm <= min_closed_mm + hit_radius_mm:
                job.valve_open_mm = pulse.open_mm + self._distance_mm
                job.valve_close_mm = pulse.close_mm + self._distance_mm
                self._record_outcome(job, Outcome.SORTED)
        self._record_strikes(min(opened_mm, max_closed_mm), max_closed_mm)
        for job, _ in pulse.targets:
            job.skip_reason = skip_reason

    def _record_strikes(self, opened_mm: float, closed_mm: float) -> None:
        """Store the belt interval that the jet covered, and record every item that overlaps it as struck."""
        first_mm = opened_mm - self._ejector.footprint_mm / 2
        last_mm = closed_mm + self._ejector.footprint_mm / 2
        self._jet_intervals_mm.append((first_mm, last_mm))
        for job, passage in self._passages.items():
            if passage.overlaps_interval(first_mm, last_mm):
                self._record_outcome(job, Outcome.STRUCK)


def _get_crossing_mm(target: Target) -> float:
    return target.passage.crossing_mm


def _compute_travel_time_s(distance_mm: float, speed_mm_s: float) -> float:
    if speed_mm_s:
        return distance_mm / speed_mm_s
    return inf if distance_mm > 0 else 0
