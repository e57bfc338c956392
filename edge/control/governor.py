"""Belt speed limiting from the vision loop's measured timing."""

from collections import deque
from collections.abc import Callable
from statistics import median_high

from edge.config.timing_budget import TimingBudget
from edge.control.conveyor import Conveyor

MIN_OBSERVATIONS = 2


class SpeedGovernor:
    """Lowers the speed limit when inference falls behind, and restores it. Runs on the vision thread."""

    def __init__(
        self, budget: TimingBudget, rated_speed_mm_s: float, conveyor: Conveyor, log_event: Callable[..., None]
    ) -> None:
        self._budget = budget
        self._conveyor = conveyor
        self._log_event = log_event
        self._rated_speed_mm_s = self._logged_mm_s = rated_speed_mm_s
        self._cycle_durations_s: deque[float] = deque(maxlen=3)  # the median of 3 rejects one outlier
        self._latencies_s: deque[float] = deque(maxlen=3)
        self.max_speed_mm_s = 0.0  # the speed that inference can currently sustain

    def update_speed_limit(self, now_s: float, cycle_duration_s: float, latency_s: float) -> None:
        """Update the limit from the last inference cycle's duration and its exposure-to-decision latency."""
        self._cycle_durations_s.append(cycle_duration_s)
        self._latencies_s.append(latency_s)
        self.max_speed_mm_s = compute_max_speed_mm_s(
            self._budget, median_high(self._cycle_durations_s), median_high(self._latencies_s)
        )
        limit_mm_s = min(self.max_speed_mm_s, self._rated_speed_mm_s)
        self._conveyor.set_speed_limit(limit_mm_s)
        has_throttling_changed = (limit_mm_s == self._rated_speed_mm_s) != (self._logged_mm_s == self._rated_speed_mm_s)
        if has_throttling_changed or abs(limit_mm_s / self._logged_mm_s - 1) > 0.1:
            self._log_event(
                now_s, "speed_limit", speed_mm_s=round(limit_mm_s, 1), look_ms=round(1000 * cycle_duration_s, 1)
            )
            self._logged_mm_s = limit_mm_s


def compute_max_speed_mm_s(budget: TimingBudget, cycle_duration_s: float, latency_s: float) -> float:
    """Return the highest speed at which each item gets `MIN_OBSERVATIONS` and a grade before the first outlet."""
    # The cycle that completes an item may have to wait for the previous cycle..
    decision_time_s = cycle_duration_s + latency_s
    return min(
        budget.visible_travel_mm / MIN_OBSERVATIONS / (cycle_duration_s + budget.frame_period_s),
        budget.outlet_distance_mm / (budget.lead_time_s + decision_time_s),
    )
