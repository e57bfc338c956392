"""Carrier counting from a photo sensor.

Each pulse is validated against the odometer, so a spurious or missing pulse cannot shift the count.
"""

from collections import deque
from collections.abc import Callable, Iterator
from math import inf

from edge.config.outlets import HangersConfig
from edge.control.odometer import OdometerReader
from edge.control.state import MachineState
from edge.core.errors import MachineFault
from edge.core.item import Carrier
from edge.hardware.pins import EdgeSource

PITCH_TOLERANCE = 0.15  # fraction of the pitch
MAX_MISSED_PULSES = 3  # consecutive


class Debouncer:
    """Reports a pulse once the sensor has been blocked for `debounce_s`, with the time of the bounce's first edge."""

    def __init__(self, source: EdgeSource, *, active_low: bool, debounce_s: float) -> None:
        self._source = source
        self._active_low = active_low
        self._debounce_s = debounce_s
        self._is_blocked = self._is_stably_blocked = False
        self._last_edge_s = self._first_edge_s = -inf

    def read_pulse_times_s(self, now_s: float) -> Iterator[float]:
        for edge in self._source.read_edges():
            yield from self._update_stable_state(edge.time_s)
            if edge.time_s - self._last_edge_s >= self._debounce_s:
                self._first_edge_s = edge.time_s
            self._is_blocked = edge.is_rising != self._active_low
            self._last_edge_s = edge.time_s
        yield from self._update_stable_state(now_s)

    def _update_stable_state(self, time_s: float) -> Iterator[float]:
        if self._is_blocked != self._is_stably_blocked and time_s - self._last_edge_s >= self._debounce_s:
            self._is_stably_blocked = self._is_blocked
            if self._is_blocked:
                yield self._first_edge_s


class CarrierCounter:
    """Numbers the carriers and computes the odometer position at which each crosses the camera axis."""

    def __init__(
        self, config: HangersConfig, source: EdgeSource, odometer: OdometerReader, log_event: Callable[..., None]
    ) -> None:
        self._config = config
        self._odometer = odometer
        self._log_event = log_event
        self._sensor = Debouncer(source, active_low=config.sensor_active_low, debounce_s=config.debounce_ms / 1000)
        self.counted_carriers: deque[Carrier] = deque(maxlen=1000)  # consumed by the vision thread
        self._number = 0  # number of the last carrier that passed the sensor
        self._pulse_mm: float | None = None  # odometer position of its pulse; None before the first pulse
        self._error_mm = 0.0  # deviation of that pulse from its expected position
        self._search_start_mm = 0.0
        self._missed_count = 0
        self._extra_pulse_logged_number = -1

    def get_crossing_mm(self, number: int) -> float:
        """Return the odometer position at which carrier `number` is on the camera axis, based on the latest pulse."""
        pulse_mm = inf if self._pulse_mm is None else self._pulse_mm
        return pulse_mm + (number - self._number) * self._config.pitch_mm + self._config.sensor_to_camera_mm

    def step(self, now_s: float, state: MachineState) -> float:
        pulse_times_s = list(self._sensor.read_pulse_times_s(now_s))
        if state is MachineState.FAULT:  # the belt may coast unmeasured, so restart the count
            self._pulse_mm = None
            self._missed_count = 0
            self._search_start_mm = self._odometer.get_position_mm(now_s)
            return inf
        for time_s in pulse_times_s:
            self._infer_missed_pulses(time_s)
            # Ignore a first pulse at standstill, such as from a hand in the beam.
            if self._odometer.get_speed_mm_s(time_s) or self._pulse_mm is not None:
                self._count_pulse(time_s)
        self._infer_missed_pulses(now_s - 2 * self._config.debounce_ms / 1000)
        return inf

    def _count_pulse(self, time_s: float) -> None:
        """Accept a pulse that is one pitch after the previous one, or log it as an extra pulse."""
        pitch_mm = self._config.pitch_mm
        belt_mm = self._odometer.get_position_mm(time_s)
        spacing_mm = pitch_mm if self._pulse_mm is None else belt_mm - self._pulse_mm
        if abs(spacing_mm - pitch_mm) <= PITCH_TOLERANCE * pitch_mm:
            self._missed_count = 0
            self._error_mm = spacing_mm - pitch_mm
            self._publish_carrier(belt_mm)
            return
        if abs(self._error_mm + spacing_mm) < abs(self._error_mm):  # the previous pulse was the spurious one
            self._pulse_mm = belt_mm
            self._error_mm = self._error_mm + spacing_mm
        # Log once per carrier: a vibrating flag must not flood the journal.
        if self._extra_pulse_logged_number != self._number:
            self._extra_pulse_logged_number = self._number
            self._log_event(time_s, "extra_pulse", after_hanger=self._number, by_mm=round(spacing_mm, 1))

    def _infer_missed_pulses(self, time_s: float) -> None:
        """Count carriers whose pulse is overdue. Raise MachineFault at `MAX_MISSED_PULSES` consecutive misses."""
        pitch_mm = self._config.pitch_mm
        belt_mm = self._odometer.get_position_mm(time_s)
        if self._pulse_mm is None:
            self._missed_count = int((belt_mm - self._search_start_mm) / pitch_mm)
        while self._pulse_mm is not None and belt_mm - self._pulse_mm > (1 + PITCH_TOLERANCE) * pitch_mm:
            self._missed_count = self._missed_count + 1
            self._error_mm = 0.0
            self._publish_carrier(self._pulse_mm + pitch_mm)
            self._log_event(time_s, "missed_pulse", hanger=self._number)
        if self._missed_count >= MAX_MISSED_PULSES:
            raise MachineFault(
                f"The hanger sensor has missed {MAX_MISSED_PULSES} hangers in a row. Check that the belt is not "
                "jammed or slipping, that the sensor is clean and aligned, and hangers.pitch_mm.",
                "hanger_count",
            )

    def _publish_carrier(self, pulse_mm: float) -> None:
        self._number = self._number + 1
        self._pulse_mm = pulse_mm
        self.counted_carriers.append(Carrier(self._number, self.get_crossing_mm(self._number)))
