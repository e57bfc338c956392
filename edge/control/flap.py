"""Flap timing.

A flap starts a stroke only if the belt that it sweeps stays empty until the stroke ends. It is therefore extended
before an item arrives, held through a run of its grade, and retracted in the next gap that is long enough.
"""

from bisect import insort
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from math import inf

from edge.config.conveyor import DriveConfig
from edge.config.outlets import FLAP_STROKE_MARGIN, FlapTiming
from edge.control.coil import TIMING_TOLERANCE_S, Coil
from edge.control.gate_passage import GatePassage
from edge.control.odometer import OdometerReader
from edge.control.sort_job import Outcome, SortJob

SWEEP_HISTORY_LENGTH = 256


@dataclass(eq=False)
class _Occupancy:
    """The odometer readings between which an item is within the flap's sweep."""

    entry_mm: float
    exit_mm: float
    job: SortJob
    is_scheduled: bool = False

    @property
    def is_target(self) -> bool:
        return self.is_scheduled and not (self.job.outcome or self.job.skip_reason)


class Flap:
    """Plans, moves and records one lane's flap, with the interface of `Valve`. Runs on the control thread."""

    def __init__(
        self,
        coil: Coil,
        odometer: OdometerReader,
        distance_mm: float,
        timing: FlapTiming,
        drive: DriveConfig,
        record_outcome: Callable[[SortJob, Outcome], None],
    ) -> None:
        self._coil = coil
        self._odometer = odometer
        self._distance_mm = distance_mm
        self._timing = timing
        self._drive = drive
        self._record_outcome = record_outcome
        self._occupancies: list[_Occupancy] = []  # by entry
        self._swept_intervals_mm: deque[tuple[float, float]] = deque(maxlen=SWEEP_HISTORY_LENGTH)  # while not at rest
        self._is_extended = False  # as commanded
        self._is_test_stroke = False
        self._stroke_end_s = -inf
        self._last_step = (-inf, 0.0, 0.0)  # time, position and speed

    def add_obstacle(self, job: SortJob, passage: GatePassage) -> None:
        """Keep the strokes clear of `job`. It is struck if it was graded after the flap had reached it."""
        half_length_mm = self._timing.footprint_mm / 2
        occupancy = _Occupancy(
            passage.leading_edge_mm + self._distance_mm - half_length_mm,
            passage.trailing_edge_mm + self._distance_mm + half_length_mm,
            job,
        )
        insort(self._occupancies, occupancy, key=lambda entry: entry.entry_mm)
        if any(_overlaps(occupancy, *interval_mm) for interval_mm in self._swept_intervals_mm):
            self._record_outcome(job, Outcome.STRUCK)

    def remove_obstacle(self, job: SortJob) -> None:
        self._occupancies = [occupancy for occupancy in self._occupancies if occupancy.job is not job]

    def schedule_job(self, job: SortJob) -> None:
        """Divert `job`, which has been added as an obstacle."""
        for occupancy in self._occupancies:
            occupancy.is_scheduled |= occupancy.job is job

    def count_exposed_items(self, belt_mm: float) -> int:
        """Return the number of items within the sweep at odometer reading `belt_mm`. Thread-safe."""
        return sum(_overlaps(occupancy, belt_mm, belt_mm) for occupancy in self._occupancies.copy())

    def step(
        self, now_s: float, belt_mm: float, speed_mm_s: float, *, is_armed: bool, is_position_known: bool
    ) -> float:
        """Start a stroke if one is due. Return the seconds until the next, assuming constant belt speed."""
        self._record_contacts(belt_mm)
        self._last_step = (now_s, belt_mm, speed_mm_s)
        if now_s >= self._coil.off_deadline_s - TIMING_TOLERANCE_S:
            self._coil.deenergise(now_s)
        if self._coil.is_on != self._is_extended:  # the on-time limit, or an operator's test stroke
            self._is_test_stroke = self._coil.is_on
            self._start_stroke(now_s)
        if self._is_test_stroke:
            return inf
        if self._is_extended:
            due_mm = self._retract_when_due(now_s, belt_mm, speed_mm_s)
        elif is_armed:
            due_mm = self._extend_when_due(now_s, belt_mm, speed_mm_s, is_position_known=is_position_known)
        else:
            return inf
        return max((due_mm - belt_mm) / speed_mm_s, 2 * TIMING_TOLERANCE_S) if speed_mm_s else inf

    def abort_pulse(self, now_s: float) -> None:
        """Record the return stroke that switching the outputs off causes, during which the belt may coast."""
        belt_mm = self._odometer.get_position_mm(now_s)
        self._record_contacts(belt_mm)
        if self._is_extended or now_s < self._stroke_end_s:
            coasting_mm = self._last_step[2] * FLAP_STROKE_MARGIN * self._timing.closing_ms / 1000
            self._record_strikes(belt_mm, belt_mm + coasting_mm)
        if self._is_extended:
            self._start_stroke(now_s)
        self._is_test_stroke = False
        self._last_step = (now_s, belt_mm, 0.0)

    def clear_jobs(self) -> None:
        self._occupancies = []
        self._swept_intervals_mm.clear()

    def _extend_when_due(self, now_s: float, belt_mm: float, speed_mm_s: float, *, is_position_known: bool) -> float:
        """Extend for the next target, or skip it. Return the odometer reading at which that is due."""
        timing = self._timing
        lead_mm = self._get_planned_travel_mm(timing.opening_ms, speed_mm_s)
        for index, target in enumerate(self._occupancies):
            if not target.is_target:
                continue
            if belt_mm < target.entry_mm - lead_mm:
                return target.entry_mm - lead_mm
            run_exit_mm = self._find_run_exit_mm(index, speed_mm_s)
            is_obstructed = any(
                earlier.exit_mm + timing.clearance_mm > belt_mm for earlier in self._occupancies[:index]
            )
            if not is_position_known:
                target.job.skip_reason = Outcome.UNCERTAIN
            elif belt_mm + speed_mm_s * timing.opening_ms / 1000 > target.entry_mm:
                target.job.skip_reason = Outcome.LATE
            elif is_obstructed or run_exit_mm is None:
                target.job.skip_reason = Outcome.TOO_CLOSE
            elif (hold_s := self._get_hold_time_s(run_exit_mm - belt_mm, speed_mm_s)) > timing.longest_on_ms / 1000:
                target.job.skip_reason = Outcome.TIMED_OUT
            elif hold_s > self._coil.get_max_on_time_s(now_s):
                target.job.skip_reason = Outcome.RESTING
            else:
                self._coil.energise(now_s)
                self._start_stroke(now_s)
                return run_exit_mm
        return inf

    def _retract_when_due(self, now_s: float, belt_mm: float, speed_mm_s: float) -> float:
        """Retract unless an item is in the way or the run goes on. Return the reading at which to check again.

        An item of another grade that leaves no gap for the stroke is diverted too, and recorded as struck.
        """
        timing = self._timing
        for index, occupancy in enumerate(self._occupancies):
            if (clear_mm := occupancy.exit_mm + timing.clearance_mm) <= belt_mm:
                continue
            if occupancy.entry_mm < belt_mm + speed_mm_s * timing.closing_ms / 1000:
                return clear_mm
            run_exit_mm = self._find_run_exit_mm(index, speed_mm_s) if occupancy.is_target else None
            if run_exit_mm is not None and (
                now_s + self._get_hold_time_s(run_exit_mm - belt_mm, speed_mm_s) <= self._coil.off_deadline_s
                or occupancy.entry_mm < belt_mm + self._get_planned_travel_mm(timing.opening_ms, speed_mm_s)
            ):
                return clear_mm
            break
        self._coil.deenergise(now_s)
        self._start_stroke(now_s)
        return belt_mm

    def _find_run_exit_mm(self, first_index: int, speed_mm_s: float) -> float | None:
        """Return the first reading, after a run of targets, at which the flap can retract; None if it has no gap."""
        clearance_mm = self._timing.clearance_mm
        min_gap_mm = clearance_mm + self._get_planned_travel_mm(self._timing.closing_ms, speed_mm_s)
        exit_mm = self._occupancies[first_index].exit_mm
        for follower in self._occupancies[first_index + 1 :]:
            if follower.entry_mm - exit_mm >= min_gap_mm:
                break
            if not follower.is_target:
                return None
            exit_mm = max(exit_mm, follower.exit_mm)
        return exit_mm + clearance_mm

    def _get_planned_travel_mm(self, stroke_ms: float, speed_mm_s: float) -> float:
        """Return the belt to keep empty for a stroke, allowing for a slow stroke and an accelerating belt."""
        stroke_s = FLAP_STROKE_MARGIN * stroke_ms / 1000
        mean_speed_mm_s = min(
            speed_mm_s + self._drive.ramp_mm_s2 * stroke_s / 2, max(speed_mm_s, self._drive.speed_mm_s)
        )
        return mean_speed_mm_s * stroke_s + self._timing.clearance_mm

    def _get_hold_time_s(self, distance_mm: float, speed_mm_s: float) -> float:
        """Return the time in which the belt travels `distance_mm`. A stationary belt is assumed to start."""
        return distance_mm / (speed_mm_s or self._drive.speed_mm_s)

    def _start_stroke(self, now_s: float) -> None:
        self._is_extended = not self._is_extended
        stroke_ms = self._timing.opening_ms if self._is_extended else self._timing.closing_ms
        self._stroke_end_s = now_s + stroke_ms / 1000

    def _record_contacts(self, belt_mm: float) -> None:
        """Record what the flap touched since the last step, from the belt's actual travel."""
        last_s, last_mm, _ = self._last_step
        is_moving = last_s < self._stroke_end_s
        if not (is_moving or self._is_extended):
            return
        stroke_end_mm = min(self._odometer.get_position_mm(self._stroke_end_s), belt_mm) if is_moving else last_mm
        if is_moving:
            self._record_strikes(last_mm, stroke_end_mm)
        intervals_mm = self._swept_intervals_mm
        start_mm = intervals_mm.pop()[0] if intervals_mm and intervals_mm[-1][1] >= last_mm else last_mm
        intervals_mm.append((start_mm, belt_mm if self._is_extended else stroke_end_mm))
        for occupancy in self._occupancies if self._is_extended else ():
            if not occupancy.is_target:
                if _overlaps(occupancy, last_mm, belt_mm):
                    self._record_outcome(occupancy.job, Outcome.STRUCK)
            elif occupancy.exit_mm <= belt_mm:
                self._record_outcome(occupancy.job, Outcome.SORTED)

    def _record_strikes(self, first_mm: float, last_mm: float) -> None:
        for occupancy in self._occupancies:
            if _overlaps(occupancy, first_mm, last_mm):
                self._record_outcome(occupancy.job, Outcome.STRUCK)


def _overlaps(occupancy: _Occupancy, first_mm: float, last_mm: float) -> bool:
    return occupancy.entry_mm < last_mm and occupancy.exit_mm > first_mm
