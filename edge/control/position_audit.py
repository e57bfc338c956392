"""The camera's verdict on past odometer readings, on which a line without an encoder bases the outcome `sorted`."""

from math import inf

RETAINED_INTERVALS = 16


class PositionAudit:
    """Written by the vision thread and read by the control thread. Each attribute is replaced as a whole."""

    def __init__(self) -> None:
        self.checked_until_s = -inf  # the exposure time of the last frame that was compared with the odometer
        self._invalid_intervals_s: tuple[tuple[float, float], ...] = ()

    @property
    def is_position_known(self) -> bool:
        intervals_s = self._invalid_intervals_s
        return not intervals_s or intervals_s[-1][1] < inf

    def was_position_known(self, time_s: float) -> bool:
        return not any(start_s <= time_s <= end_s for start_s, end_s in self._invalid_intervals_s)

    def invalidate_position(self, since_s: float) -> None:
        """Declare the readings wrong from `since_s` until `restore_position` is called."""
        intervals_s = self._invalid_intervals_s[-RETAINED_INTERVALS:]
        if not self.is_position_known:
            intervals_s, since_s = intervals_s[:-1], min(since_s, intervals_s[-1][0])
        self._invalid_intervals_s = (*intervals_s, (since_s, inf))

    def restore_position(self, now_s: float) -> None:
        if not self.is_position_known:
            *earlier, (since_s, _) = self._invalid_intervals_s
            self._invalid_intervals_s = (*earlier, (since_s, now_s))
