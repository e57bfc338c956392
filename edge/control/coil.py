"""A solenoid output with its thermal limits."""

from collections import deque
from collections.abc import Callable
from math import inf

from edge.config.outlets import CylinderConfig, EjectorConfig
from edge.control.state import MachineState
from edge.hardware.pins import DigitalOutput

TIMING_TOLERANCE_S = 1e-6  # an edge due within this interval is treated as due now


class Coil:
    """Enforces the maximum on-time and duty cycle for every caller."""

    def __init__(self, output: DigitalOutput, config: EjectorConfig | CylinderConfig) -> None:
        self._output = output
        self._config = config
        self._recent_pulses: deque[tuple[float, float]] = deque()  # (end time, duration)
        self._recent_on_s = 0.0
        self._on_since_s: float | None = None
        self._test_request: tuple[float, Callable[[], float] | None] | None = None
        self.off_deadline_s = inf

    @property
    def pulse_s(self) -> float:
        """The on-time of one ordinary pulse, or of a flap's test stroke."""
        return self._config.on_ms / 1000

    @property
    def is_on(self) -> bool:
        return self._on_since_s is not None

    def get_max_on_time_s(self, now_s: float) -> float:
        """Return the longest on-time that the limits allow from `now_s`."""
        config = self._config
        while self._recent_pulses and self._recent_pulses[0][0] < now_s - config.duty_window_s:
            self._recent_on_s -= self._recent_pulses.popleft()[1]
        remaining_s = config.most_duty * config.duty_window_s - self._recent_on_s if config.most_duty < 1 else inf
        return min(config.longest_on_ms / 1000, remaining_s)

    def energise(self, now_s: float, max_on_s: float = inf) -> None:
        """Switch on for `max_on_s`, or less if the limits require it."""
        self.deenergise(now_s)
        if (on_s := min(max_on_s, self.get_max_on_time_s(now_s))) > 0:
            self._on_since_s = now_s
            self.off_deadline_s = now_s + on_s
            self._output.on()

    def deenergise(self, now_s: float) -> None:
        if self._on_since_s is not None:
            self._recent_pulses.append((now_s, now_s - self._on_since_s))
            self._recent_on_s += now_s - self._on_since_s
            self._on_since_s = None
            self.off_deadline_s = inf
            self._output.off()

    def request_test_pulse(self, on_s: float, get_due_s: Callable[[], float] | None = None) -> None:
        """Request one pulse of `on_s`.

        Thread-safe. Without `get_due_s` it fires immediately if the machine is stopped. With it, it fires at the
        returned time if the machine is running. In any other state the request is discarded.
        """
        self._test_request = on_s, get_due_s

    def step(self, now_s: float, state: MachineState) -> float:
        if now_s >= self.off_deadline_s or state is MachineState.FAULT:
            self.deenergise(now_s)
        if self._test_request:
            on_s, get_due_s = self._test_request
            is_allowed = state is (MachineState.RUNNING if get_due_s else MachineState.STOPPED)
            if is_allowed and get_due_s and (wake_s := get_due_s()) > now_s + TIMING_TOLERANCE_S:
                return min(wake_s, self.off_deadline_s)
            self._test_request = None
            if is_allowed and not self.is_on:
                self.energise(now_s, on_s)
        return self.off_deadline_s
