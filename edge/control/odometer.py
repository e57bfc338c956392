"""The mapping between time and belt position."""

from bisect import bisect_right
from math import inf
from operator import itemgetter
from typing import NamedTuple, Protocol


class MotionSegment(NamedTuple):
    """An interval of constant belt speed."""

    start_s: float
    start_mm: float
    speed_mm_s: float


class OdometerReader(Protocol):
    def get_position_mm(self, time_s: float) -> float: ...

    def get_speed_mm_s(self, time_s: float) -> float: ...

    def get_arrival_time_s(self, position_mm: float) -> float: ...


class Odometer:
    """A piecewise-linear position history for one writer thread and any number of readers.

    It needs no lock, because the history is only appended to or replaced as a whole.
    """

    RETAINED_SEGMENTS = 4096  # 20 s of an encoder's corrections

    def __init__(self, now_s: float) -> None:
        self._history = [MotionSegment(now_s, 0.0, 0.0)]

    def set_speed(self, now_s: float, speed_mm_s: float) -> None:
        self.correct_position(now_s, self.get_position_mm(now_s), speed_mm_s)

    def correct_position(self, now_s: float, position_mm: float, speed_mm_s: float) -> None:
        """Start a new segment. `position_mm` is clamped to the previous segment's start to keep the history sorted."""
        segment = MotionSegment(now_s, max(position_mm, self._history[-1].start_mm), speed_mm_s)
        if len(self._history) >= 2 * self.RETAINED_SEGMENTS:
            self._history = self._history[-self.RETAINED_SEGMENTS :]
        self._history.append(segment)

    def get_position_mm(self, time_s: float) -> float:
        start_s, start_mm, speed_mm_s = self._find_segment(time_s)
        return start_mm + speed_mm_s * (time_s - start_s)

    def get_speed_mm_s(self, time_s: float) -> float:
        return self._find_segment(time_s).speed_mm_s

    def get_arrival_time_s(self, position_mm: float) -> float:
        """Return when the belt passed `position_mm`, or will at its current speed; infinity if it stopped short."""
        history = self._history
        index = bisect_right(history, position_mm, key=itemgetter(1))
        if index == 0:
            return -inf
        start_s, start_mm, speed_mm_s = history[index - 1]
        if position_mm == start_mm:
            return start_s
        corrected_s = history[index].start_s if index < len(history) else inf  # a correction may skip the position
        return min(start_s + (position_mm - start_mm) / speed_mm_s if speed_mm_s else inf, corrected_s)

    def _find_segment(self, time_s: float) -> MotionSegment:
        history = self._history
        return history[max(bisect_right(history, time_s, key=itemgetter(0)) - 1, 0)]


class CorrectedOdometer:
    """A linear correction of the drive's odometer, initially the identity. It is exact near the last correction.

    One thread may call `adjust_position` while others read, because the correction is replaced as a whole.
    """

    def __init__(self, drive: Odometer) -> None:
        self.drive = drive
        self._correction = (1.0, 0.0)  # scale and offset_mm

    @property
    def scale(self) -> float:
        """The belt's travel per millimetre that the drive's odometer reports."""
        return self._correction[0]

    def adjust_position(self, shift_mm: float, scale: float, time_s: float) -> None:
        """Add `shift_mm` to the reading at `time_s`, and advance from there by `scale` times the drive's travel."""
        position_mm = self.get_position_mm(time_s) + shift_mm
        self._correction = (scale, position_mm - scale * self.drive.get_position_mm(time_s))

    def get_position_mm(self, time_s: float) -> float:
        scale, offset_mm = self._correction
        return scale * self.drive.get_position_mm(time_s) + offset_mm

    def get_speed_mm_s(self, time_s: float) -> float:
        return self.scale * self.drive.get_speed_mm_s(time_s)

    def get_arrival_time_s(self, position_mm: float) -> float:
        scale, offset_mm = self._correction
        return self.drive.get_arrival_time_s((position_mm - offset_mm) / scale)
