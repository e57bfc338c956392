"""Map a network camera's timestamps to this computer's monotonic clock."""

from math import inf

from edge.core.errors import MachineFault

MAX_DRIFT_RATIO = 2e-4  # twice the usual tolerance of a crystal
MAX_OFFSET_ERROR_S = 0.03
SETTLING_TIME_S = 1.0
SETTLING_TOLERANCE_S = 0.015
MAX_LATE_DURATION_S = 2.0


class ClockOffsetEstimator:
    """Estimates the offset between the clocks from the least delayed frames, which jitter does not affect.

    Their delay is a constant that no timestamp reveals. If it changes, the frames' times are no longer known.
    """

    def __init__(self, camera_name: str) -> None:
        self._camera_name = camera_name
        self.offset_s = inf  # add it to a timestamp to get the earliest time at which that frame could have arrived
        self.is_settled = False
        self._has_early_sample = False
        self._reference_offset_s = inf
        self._stable_since_s = self._late_since_s = inf
        self._last_arrival_s: float | None = None

    def add_sample(self, timestamp_s: float, arrived_s: float) -> None:
        """Update `offset_s`. Raise MachineFault if the latency has changed since it settled."""
        drift_s = 0.0 if self._last_arrival_s is None else MAX_DRIFT_RATIO * (arrived_s - self._last_arrival_s)
        self._last_arrival_s = arrived_s
        offset_s = arrived_s - timestamp_s
        excess_s = offset_s - self.offset_s
        is_early = self.is_settled and self._reference_offset_s - offset_s > MAX_OFFSET_ERROR_S
        if is_early and not self._has_early_sample:
            # At a disconnection, the parser emits its last frame without waiting for the next to start.
            self._has_early_sample = True
            return
        self.offset_s = min(self.offset_s + drift_s, offset_s)
        # The reference falls no faster than a clock drifts, so that many small decreases add up.
        self._reference_offset_s = max(self._reference_offset_s - drift_s, self.offset_s)
        decrease_s = self._reference_offset_s - self.offset_s
        if not self.is_settled:
            if decrease_s > SETTLING_TOLERANCE_S:  # many servers start with a burst of buffered frames
                self._reference_offset_s, self._stable_since_s = self.offset_s, arrived_s
            self.is_settled = arrived_s - self._stable_since_s >= SETTLING_TIME_S
        elif decrease_s > MAX_OFFSET_ERROR_S:
            raise self._create_fault(f"{1000 * decrease_s:.0f} ms earlier")
        self._late_since_s = min(self._late_since_s, arrived_s) if excess_s > MAX_OFFSET_ERROR_S + drift_s else inf
        if arrived_s - self._late_since_s > MAX_LATE_DURATION_S:
            raise self._create_fault(f"{1000 * excess_s:.0f} ms later")

    def _create_fault(self, change: str) -> MachineFault:
        return MachineFault(
            f"Frames from the camera {self._camera_name} arrive {change} than their timestamps predict, so its latency "
            "is not known. Give it a wired network of its own, or lower its resolution, rate or bit rate.",
            "camera_late",
        )
