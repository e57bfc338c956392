"""Belt travel measurement from a single-channel encoder, with slip and standstill monitoring."""

from collections import deque
from math import inf

from edge.config.conveyor import EncoderConfig
from edge.control.odometer import Odometer
from edge.core.errors import MachineFault
from edge.hardware.pins import EdgeSource

SPEED_WINDOW_S = 0.02
STANDSTILL_TIMEOUT_S = 0.25
MAX_READ_INTERVAL_S = 0.025
SLIP_WINDOW_MM = 100.0
STALL_DISTANCE_MM = 10.0  # exceeds the belt's stretch at start-up
EDGES_PER_PULSE = 2
SETTLING_S = 0.1  # after the motor stops
MAX_CREEP_MM = 1.0  # at standstill, after settling


class Encoder:
    """Corrects the odometer at each pulse. Only rising edges count, because the duty cycle is rarely 50%."""

    def __init__(self, config: EncoderConfig, source: EdgeSource, odometer: Odometer) -> None:
        self._source = source
        self._odometer = odometer
        self.pulse_mm = 1 / config.counts_per_mm
        self.travel_mm = 0.0  # at the last pulse
        self._recent_pulses: deque[tuple[float, float]] = deque()  # (time, position)
        self._speed_mm_s = 0.0
        self._last_read_s = inf
        self._valid_since_s = -inf

    def get_position_valid_since_s(self, now_s: float) -> float:
        """Return the end of the last gap in polling, or infinity during one.

        Only the last few edges are buffered, so positions within a gap are unknown.
        """
        return inf if now_s - self._last_read_s > MAX_READ_INTERVAL_S else self._valid_since_s

    def step(self, now_s: float) -> None:
        self._correct_odometer(now_s)
        if now_s - self._last_read_s > MAX_READ_INTERVAL_S:
            self._valid_since_s = now_s
        self._last_read_s = now_s

    def _correct_odometer(self, now_s: float) -> None:
        pulses = self._recent_pulses
        edge = next((edge for edge in reversed(self._source.read_edges()) if edge.is_rising), None)
        if edge:
            self.travel_mm = (edge.number + 1) // EDGES_PER_PULSE * self.pulse_mm
            pulses.append((edge.time_s, self.travel_mm))
            while len(pulses) > 2 and edge.time_s - pulses[1][0] >= SPEED_WINDOW_S:
                pulses.popleft()
            span_s = edge.time_s - pulses[0][0]
            self._speed_mm_s = (self.travel_mm - pulses[0][1]) / span_s if span_s > 0 else 0.0
        elif not pulses or (now_s - pulses[-1][0]) * self._speed_mm_s < self.pulse_mm:
            return
        # If the next pulse is overdue, the belt has slowed down and has not reached that pulse's position.
        elapsed_s = now_s - pulses[-1][0]
        extrapolated_mm = min(self._speed_mm_s * elapsed_s, self.pulse_mm)
        speed_mm_s = extrapolated_mm / elapsed_s if elapsed_s > 0 else self._speed_mm_s
        if elapsed_s > STANDSTILL_TIMEOUT_S:
            speed_mm_s = 0.0
            pulses.clear()
        self._odometer.correct_position(now_s, self.travel_mm + extrapolated_mm, speed_mm_s)


class SlipMonitor:
    """Compares commanded with measured travel, and raises MachineFault on a stall or excessive slip."""

    def __init__(self, config: EncoderConfig, encoder: Encoder, commanded: Odometer) -> None:
        self._max_slip = config.most_slip_pct / 100
        self._encoder = encoder
        self._commanded = commanded
        self._window_start = self._last_pulse = (0.0, 0.0)  # commanded and measured travel

    def reset_window(self, now_s: float) -> None:
        self._window_start = self._last_pulse = (self._commanded.get_position_mm(now_s), self._encoder.travel_mm)

    def check_slip(self, now_s: float) -> None:
        commanded_mm = self._commanded.get_position_mm(now_s)
        measured_mm = self._encoder.travel_mm
        positions_mm = (commanded_mm, measured_mm)
        if measured_mm > self._last_pulse[1]:
            self._last_pulse = positions_mm
        if commanded_mm - self._last_pulse[0] > max(STALL_DISTANCE_MM, 4 * self._encoder.pulse_mm):
            raise MachineFault(
                "The belt has stalled: the stepper is driven, but the encoder shows no movement. Clear the jam, and "
                "check the motor's power and the encoder's wheel and cable.",
                "belt_stalled",
            )
        if (driven_mm := commanded_mm - self._window_start[0]) >= SLIP_WINDOW_MM:
            moved_mm = measured_mm - self._window_start[1]
            self._window_start = positions_mm
            if abs(moved_mm - driven_mm) > self._max_slip * driven_mm + self._encoder.pulse_mm:
                raise MachineFault(
                    f"The belt is slipping: it moved {moved_mm:.0f} mm for {driven_mm:.0f} mm of steps. "
                    "Tension and dry it, or check steps_per_mm and counts_per_mm with `edge calibrate`.",
                    "belt_slip",
                )


class StandstillMonitor:
    """Raises MachineFault on encoder pulses at standstill.

    One channel cannot distinguish forward motion from backward motion or vibration, so such pulses invalidate every
    item's position.
    """

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._settled_s = inf
        self._rest_mm = 0.0
        self._coasting_end_s = inf
        self._last_mm = 0.0
        self.uncommanded_travel_mm = 0.0  # cumulative travel during faults, when the belt should be stationary

    def handle_fault(self, now_s: float, stopping_time_s: float) -> None:
        """Accumulate the travel after the belt has coasted to a stop. During a fault it may be moved by hand."""
        self._settled_s = inf
        self._coasting_end_s = min(self._coasting_end_s, now_s + stopping_time_s)
        if now_s > self._coasting_end_s:
            self.uncommanded_travel_mm += self._encoder.travel_mm - self._last_mm
        self._last_mm = self._encoder.travel_mm

    def check_standstill(self, now_s: float, *, is_at_rest: bool) -> None:
        self._settled_s = min(self._settled_s, now_s + SETTLING_S) if is_at_rest else inf
        self._coasting_end_s = inf
        if now_s < self._settled_s:
            self._rest_mm = self._encoder.travel_mm
        elif self._encoder.travel_mm - self._rest_mm > max(MAX_CREEP_MM, 1.5 * self._encoder.pulse_mm):
            raise MachineFault(
                "The encoder shows movement while the belt should be stationary, so item positions are invalid. If "
                "nobody moved the belt, check that the encoder's wheel does not vibrate, and shield its cable.",
                "belt_moved",
            )
