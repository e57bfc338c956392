"""Assign the frames of a live stream strictly increasing times, in seconds from the first frame."""

from collections import deque
from collections.abc import Callable

RATE_WINDOW_FRAMES = 90
CORRECTION_FRAMES = 30  # the time constant with which the clock converges to the arrival times
MAX_INTERVAL_RATIO = 1.05  # between consecutive intervals. A faster change would be taken for missing frames.
MIN_INTERVAL_S = 0.001
MIN_STALL_S = 0.5
MIN_STALL_INTERVALS = 5
MAX_BUFFERED_STALL_S = 2.0  # a sender is assumed to drop frames in a longer stall
MAX_TIMESTAMP_LEAD_S = 10.0  # a timestamp step that exceeds the arrival interval by more is a clock reset


class StreamClock:
    """Follows the camera's timestamps, or without any a smoothed arrival time.

    Frames arrive in bursts although they were exposed evenly, so a stall becomes a gap in the times only if no burst
    makes up for it. `is_followed_by_burst` takes the arrival time of the frame after a stall.
    """

    def __init__(self, nominal_fps: float, is_followed_by_burst: Callable[[float], bool] = lambda _: False) -> None:
        self._is_followed_by_burst = is_followed_by_burst
        self._interval_s = 1 / nominal_fps
        self._time_s = 0.0
        self._first_arrival_s = 0.0
        self._arrivals_s: deque[float] = deque(maxlen=RATE_WINDOW_FRAMES)
        self._last_timestamp_s: float | None = None

    def assign_time_s(self, timestamp_s: float | None, arrived_s: float) -> float:
        if not self._arrivals_s:
            self._first_arrival_s = arrived_s
        elif timestamp_s is None:
            self._time_s += self._estimate_step_s(arrived_s)
        else:
            step_s = 0.0 if self._last_timestamp_s is None else timestamp_s - self._last_timestamp_s
            is_valid = 0 < step_s < arrived_s - self._arrivals_s[-1] + MAX_TIMESTAMP_LEAD_S
            self._time_s += step_s if is_valid else self._interval_s
            if is_valid and step_s < MIN_STALL_S:
                self._interval_s = step_s
        self._last_timestamp_s = timestamp_s
        self._arrivals_s.append(arrived_s)
        return self._time_s

    def _estimate_step_s(self, arrived_s: float) -> float:
        mean_s = (arrived_s - self._arrivals_s[0]) / len(self._arrivals_s)
        lag_s = arrived_s - self._first_arrival_s - self._time_s
        target_s = max(mean_s + (lag_s - mean_s) / CORRECTION_FRAMES, mean_s / 2, MIN_INTERVAL_S)
        previous_s = self._interval_s
        self._interval_s = min(max(target_s, previous_s / MAX_INTERVAL_RATIO), previous_s * MAX_INTERVAL_RATIO)
        stall_s = min(arrived_s - self._arrivals_s[-1], lag_s)
        is_gap = stall_s > max(MIN_STALL_S, MIN_STALL_INTERVALS * mean_s) and (
            stall_s > MAX_BUFFERED_STALL_S or not self._is_followed_by_burst(arrived_s)
        )
        return stall_s if is_gap else self._interval_s
