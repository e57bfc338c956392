"""Corrects this run's image times when the wall clock is stepped, as NTP does on a board without an RTC."""

from collections import deque

from edge.core.clock import Clock
from edge.journal.writer import CLOCK_JUMP_THRESHOLD_S, Journal
from edge.shelf import store
from edge.shelf.tracker import ShelfState

MAX_CAPTURE_COUNT = 10_000


class ClockCorrector:
    def __init__(self, journal: Journal, clock: Clock, wall_clock: Clock) -> None:
        self._journal = journal
        self._clock = clock
        self._wall_clock = wall_clock
        self._wall_offset_s = wall_clock() - clock()
        self._capture_times = deque[float](maxlen=MAX_CAPTURE_COUNT)

    def record_capture(self, taken_at: float) -> None:
        """Record the time of a camera image. That of an image file does not depend on this clock."""
        self._capture_times.append(taken_at)

    def detect_jump_s(self) -> float:
        """Return the step of the wall clock since the previous call, or 0 if it is under the threshold."""
        offset_s = self._wall_clock() - self._clock()
        jump_s = round(offset_s - self._wall_offset_s, 2)
        self._wall_offset_s = offset_s
        return jump_s if abs(jump_s) >= CLOCK_JUMP_THRESHOLD_S else 0

    def apply_jump(self, state: ShelfState, jump_s: float, now_s: float) -> None:
        """Add `jump_s` to the recorded capture times, in `state` and in the rows of the journal's open lot."""
        corrected_times = {timestamp: round(timestamp + jump_s, 2) for timestamp in self._capture_times}
        for track in state.tracks:
            track.shift_timestamps(corrected_times)
        state.taken_at, state.occluded_since, state.hazy_since = (
            timestamp and corrected_times.get(timestamp, timestamp)
            for timestamp in (state.taken_at, state.occluded_since, state.hazy_since)
        )
        self._capture_times = deque(corrected_times.values(), MAX_CAPTURE_COUNT)
        self._journal.log_event(now_s, "clock_jump", by_s=jump_s)
        self._journal.enqueue_write(store.write_time_correction, corrected_times, jump_s)
