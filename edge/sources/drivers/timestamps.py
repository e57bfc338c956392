"""Interpret and validate a driver's timestamps and sequence numbers."""

from enum import Enum
from math import floor

SEQUENCE_WRAP = 2**32
MAX_GAP_FRAMES = 1_000_000  # a larger gap is a counter reset
MAX_DELIVERY_S = 0.25  # from the sensor to this process, in addition to two frame periods


class TimestampReference(Enum):
    """The instant that a timestamp marks.

    The value is the offset from it to the middle of the middle row's exposure, in (exposure times, readout times).
    """

    EXPOSURE_START = (0.5, 0.5)
    READOUT_START = (-0.5, 0.5)
    READOUT_END = (-0.5, -0.5)

    def compute_mid_exposure_offset_s(self, exposure_s: float, readout_s: float) -> float:
        return self.value[0] * exposure_s + self.value[1] * readout_s


class TimestampValidator:
    """Distinguish an old timestamp from one on another clock, which is in the future or before the camera started."""

    def __init__(self, started_s: float, period_s: float) -> None:
        self._started_s = started_s
        self._period_s = period_s
        self.max_age_s = 2 * period_s + MAX_DELIVERY_S
        self.is_trusted = True

    def validate_timestamp(self, timestamp_s: float | None, now_s: float) -> bool:
        """Update and return `is_trusted`. A timestamp that is plausible but old leaves it unchanged."""
        # Some drivers report a frame's end time before it has been reached.
        if timestamp_s is None or not self._started_s - self.max_age_s <= timestamp_s <= now_s + self._period_s:
            self.is_trusted = False
        elif timestamp_s >= now_s - self.max_age_s:
            self.is_trusted = True
        return self.is_trusted


class FrameGapDetector:
    """Compute each frame's sequence step from the previous frame: 1, plus the number of dropped frames."""

    def __init__(self, period_s: float) -> None:
        self._period_s = period_s
        self._last_sequence_number: int | None = None
        self._phase_s: float | None = None

    def count_frames_by_sequence(self, number: int) -> int:
        """Return the sequence step from the driver's 32-bit frame counter."""
        sequence_step = (
            1 if self._last_sequence_number is None else (number - self._last_sequence_number) % SEQUENCE_WRAP
        )
        self._last_sequence_number = number
        return sequence_step if 0 < sequence_step <= MAX_GAP_FRAMES else 1

    def count_frames_by_time(self, time_s: float) -> int:
        """Return the sequence step from a timestamp. Tracks the frame phase, so that a late frame is not a drop."""
        if self._phase_s is None:
            self._phase_s = time_s
            return 1
        sequence_step = max(1, floor((time_s - self._phase_s) / self._period_s + 0.25))
        expected_s = self._phase_s + sequence_step * self._period_s
        self._phase_s = min(time_s, expected_s + 0.2 * (time_s - expected_s))
        return sequence_step
