"""The true belt. Its motion follows the drive's pins, and it shares no code with the runtime's odometer."""

import threading
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from math import inf, nan

import numpy as np

from edge.config.conveyor import DriveConfig, MotorConfig
from edge.sim.motor import TrueMotor
from edge.sim.pins import PinChange
from edge.sim.troubles import Troubles

RAMP_STEP_S = 0.004  # time step of a ramp that no pin commands
_UNDRIVEN = PinChange(0, 0, nan, 0)


class TrueBelt:
    def __init__(self, config: DriveConfig, troubles: Troubles = Troubles()) -> None:  # noqa: B008 - it is frozen
        self._config = config
        self._troubles = troubles
        self._drive_pins: tuple[int | None, ...] = (config.permit_pin,)
        if stepper := config.stepper:
            self._drive_pins = (stepper.step_pin, stepper.direction_pin, stepper.enable_pin)
        elif motor := config.motor:
            self._drive_pins = (motor.pwm_pin, motor.direction_pin, motor.enable_pin)
        self._motor = config.motor and TrueMotor(config.motor, troubles.step_length_ratio)
        self._last_changes: dict[int | None, PinChange] = {}
        self._driven_mm_s = 0.0
        self._segments = [(-1e9, 0.0, 0.0)]  # (start_s, start_mm, speed_mm_s), including the predicted future
        self._lock = threading.RLock()
        self.started_s = 0.0

    def apply_pin_change(self, change: PinChange) -> bool:
        """Apply `change`, and return whether it is on one of the drive's pins."""
        if change.header_pin not in self._drive_pins:
            return False
        self._last_changes[change.header_pin] = change
        if self._motor and self._config.motor:
            self._drive_motor(self._motor, self._config.motor, change.time_s)
            return True
        driven_mm_s = self._compute_driven_speed_mm_s() * self._troubles.step_length_ratio
        if driven_mm_s != self._driven_mm_s:
            self._driven_mm_s = driven_mm_s
            with self._lock:
                self._replan_motion(change.time_s)
        return True

    def get_motion_state(self, time_s: float) -> tuple[float, float]:
        """Return the position in mm and the speed in mm/s."""
        with self._lock:
            start_s, start_mm, speed_mm_s = self._segments[bisect_right(self._segments, (time_s, inf, inf)) - 1]
        return start_mm + speed_mm_s * (time_s - start_s), speed_mm_s

    def get_arrival_time_s(self, position_mm: float) -> float:
        with self._lock:
            index = max(bisect_left(self._segments, position_mm, key=lambda segment: segment[1]) - 1, 0)
            start_s, start_mm, speed_mm_s = self._segments[index]
        return start_s + (position_mm - start_mm) / speed_mm_s if speed_mm_s > 0 else inf

    def _compute_driven_speed_mm_s(self) -> float:
        config, stepper = self._config, self._config.stepper
        if stepper is None:
            is_permitted = self._last_changes[config.permit_pin].level == (not config.permit_active_low)
            return config.speed_mm_s if is_permitted else 0.0
        step, direction, enable = (self._last_changes.get(pin, _UNDRIVEN) for pin in self._drive_pins)
        is_enabled = stepper.enable_pin is None or enable.level == (not stepper.enable_active_low)
        is_forward = stepper.direction_pin is None or direction.level == stepper.reverse
        steps_per_s = step.frequency_hz if is_enabled and 0 < step.level < 1 else 0
        return steps_per_s / stepper.steps_per_mm * (1 if is_forward else -1)

    def _drive_motor(self, motor: TrueMotor, config: MotorConfig, now_s: float) -> None:
        """Replace the segments after the motor's dead time with its response to the present pin levels."""
        reference, direction, enable = (self._last_changes.get(pin, _UNDRIVEN) for pin in self._drive_pins)
        duty = 0.0 if reference is _UNDRIVEN else abs(reference.level - config.pwm_active_low)
        if self._troubles.runaway_s is not None and now_s - self.started_s >= self._troubles.runaway_s:
            duty = 1.0
        is_enabled = config.enable_pin is None or enable.level == (not config.enable_active_low)
        sign = 1 if config.direction_pin is None or direction.level == config.reverse else -1
        times_s, speeds_mm_s = zip(*motor.apply_duty(now_s, duty if is_enabled else 0), strict=True)
        with self._lock:
            self._replace_segments(times_s, lambda time_s: sign * speeds_mm_s[bisect_right(times_s, time_s) - 1])

    def _replan_motion(self, now_s: float) -> None:
        """Replace the segments after `now_s` with the motion that follows if no pin changes again."""
        speed_mm_s = self.get_motion_state(now_s)[1]
        ramp_mm_s2 = self._config.ramp_mm_s2
        if self._config.stepper:
            ramp_mm_s2 = (not self._driven_mm_s and self._troubles.coasting_mm_s2) or inf
        ramp_s = abs(self._driven_mm_s - speed_mm_s) / ramp_mm_s2
        ramp_times_s = (now_s, now_s + ramp_s)

        def get_driven_speed_mm_s(time_s: float) -> float:
            if not ramp_s:
                return self._driven_mm_s
            return float(np.interp(time_s + RAMP_STEP_S / 2, ramp_times_s, (speed_mm_s, self._driven_mm_s)))

        self._replace_segments([*np.arange(*ramp_times_s, RAMP_STEP_S).tolist(), *ramp_times_s], get_driven_speed_mm_s)

    def _replace_segments(self, times_s: Sequence[float], get_driven_speed_mm_s: Callable[[float], float]) -> None:
        """Start a segment at each of `times_s` and at each later change of grip, replacing those from the first on."""
        first_s = min(times_s)
        del self._segments[bisect_right(self._segments, (first_s, inf, inf)) :]
        grips = [(self.started_s + time_s, ratio) for time_s, ratio in self._troubles.grip]
        start_mm = self.get_motion_state(first_s)[0]
        for time_s in sorted({*times_s, *(time_s for time_s, _ in grips if time_s > first_s)}):
            grip = next((ratio for since_s, ratio in reversed(grips) if since_s <= time_s), 1.0)
            if time_s > first_s:
                start_mm = self.get_motion_state(time_s)[0]
            self._segments.append((time_s, start_mm, grip * get_driven_speed_mm_s(time_s)))
