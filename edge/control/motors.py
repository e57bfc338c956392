"""Belt drives: a stepper motor, or an external drive controlled by a run-permit output."""

from math import inf

from edge.config.conveyor import DriveConfig, StepperConfig
from edge.control.odometer import Odometer
from edge.core.errors import InputError, MachineFault
from edge.hardware.pins import DigitalOutput, Pins, PwmOutput

RAMP_TICK_S = 0.01
MIN_RAMP_HZ = 20  # a new rate takes effect only when the current period ends
MAX_RATE_JUMP = 0.05  # between adjacent PWM frequencies, as a fraction of the maximum step rate
ENABLE_LEAD_S = 0.2  # some drivers ignore steps for this long after they are enabled
MIN_OFF_TIME_S = 1.0  # limits contactor wear
RESPONSE_TIMEOUT_S = 3.0  # for a drive to start, or to stop after its ramp time


def check_step_rates(steps: PwmOutput, config: StepperConfig, speed_mm_s: float, ramp_mm_s2: float) -> None:
    """Raise InputError if the PWM controller cannot generate `speed_mm_s`, or cannot ramp up to it smoothly."""
    if (clock := steps.clock) is None:
        return
    max_rate_hz = speed_mm_s * config.steps_per_mm
    controller = f"the PWM controller of pin {config.step_pin}"
    if max_rate_hz < clock.min_hz:
        raise InputError(
            f"belt.speed_mm_s needs {max_rate_hz:,.0f} steps/s, but the minimum of {controller} is "
            f"{clock.min_hz:,.0f} Hz. Select finer microstepping on the driver, and raise steps_per_mm to match."
        )
    actual_hz = clock.get_actual_hz(max_rate_hz)
    jump_hz = max(clock.get_resolution_hz(max_rate_hz), max_rate_hz - actual_hz)
    if jump_hz > max(MAX_RATE_JUMP * max_rate_hz, ramp_mm_s2 * RAMP_TICK_S * config.steps_per_mm):
        raise InputError(
            f"belt.speed_mm_s needs {max_rate_hz:,.0f} steps/s, where {controller} is too coarse: the ramp would jump "
            f"by {jump_hz / config.steps_per_mm:.0f} mm/s. Select coarser microstepping on the driver and lower "
            "steps_per_mm to match, or lower the speed."
        )


class Stepper:
    """Ramps the step rate toward a target speed, and records the commanded travel in `commanded`."""

    def __init__(self, config: StepperConfig, ramp_mm_s2: float, pins: Pins, commanded: Odometer) -> None:
        self._steps_per_mm = config.steps_per_mm
        self._ramp_mm_s2 = ramp_mm_s2
        self._commanded = commanded
        self._steps = pins.pwm_outputs[config.step_pin]
        self._enable = pins.outputs.get(config.enable_pin or 0)
        self._is_enabled = False
        self._speed_mm_s = 0.0
        self._next_tick_s = -inf
        # The ramp generates no steps below this rate. A target below the controller's minimum runs at that minimum.
        self._min_ramp_hz = max(MIN_RAMP_HZ, self._steps.clock.min_hz if self._steps.clock else 0)

    @property
    def is_at_rest(self) -> bool:
        return not self._speed_mm_s

    def step(self, now_s: float, target_mm_s: float) -> float:
        if target_mm_s == self._speed_mm_s:
            return inf
        if self._enable and not self._is_enabled:  # stays enabled through a stop, for holding torque
            self._enable.on()
            self._is_enabled = True
            self._next_tick_s = now_s + ENABLE_LEAD_S
        if now_s >= self._next_tick_s:
            # The speed change is bounded even after a late tick, or the motor would lose steps.
            max_change_mm_s = self._ramp_mm_s2 * RAMP_TICK_S
            self._speed_mm_s = min(
                max(target_mm_s, self._speed_mm_s - max_change_mm_s), self._speed_mm_s + max_change_mm_s
            )
            rate_hz = self._speed_mm_s * self._steps_per_mm
            is_below_min_rate = rate_hz < self._min_ramp_hz and self._speed_mm_s != target_mm_s
            rate_hz = self._steps.set_frequency_hz(0 if is_below_min_rate else rate_hz)
            self._commanded.set_speed(now_s, rate_hz / self._steps_per_mm)
            self._next_tick_s = now_s + RAMP_TICK_S
        return self._next_tick_s

    def handle_fault(self, now_s: float) -> None:
        if self._speed_mm_s:
            self._commanded.set_speed(now_s, 0)
        self._is_enabled = False
        self._speed_mm_s = 0.0


class ExternalDrive:
    """A drive that sets its own speed. The `measured` odometer verifies that it follows the permit output."""

    def __init__(self, config: DriveConfig, permit: DigitalOutput, measured: Odometer) -> None:
        self._permit = permit
        self._measured = measured
        self._stop_timeout_s = config.speed_mm_s / config.ramp_mm_s2 + RESPONSE_TIMEOUT_S
        self._is_permitted = False
        self._changed_s = -inf
        self._last_consistent_s = inf
        self.is_at_rest = False  # standstill was measured since the permit was withdrawn

    def step(self, now_s: float, target_mm_s: float) -> float:
        if self._is_permitted and not target_mm_s:
            self._permit.off()
            self._is_permitted = False
            self._changed_s = now_s
        elif target_mm_s and not self._is_permitted and now_s - self._changed_s >= MIN_OFF_TIME_S:
            self._permit.on()
            self._is_permitted = True
            self._changed_s = now_s
        is_moving = self._measured.get_speed_mm_s(now_s) > 0
        self.is_at_rest = not self._is_permitted and (self.is_at_rest or not is_moving)
        if self._is_permitted == is_moving or self._last_consistent_s > now_s:
            self._last_consistent_s = now_s
        mismatch_s = now_s - max(self._last_consistent_s, self._changed_s)
        if self._is_permitted and mismatch_s > RESPONSE_TIMEOUT_S:
            raise MachineFault(
                "The conveyor has its permit, but the encoder shows no movement. Check its drive, and the encoder's "
                "wheel and cable.",
                "belt_stalled",
            )
        if not self._is_permitted and mismatch_s > self._stop_timeout_s:
            raise MachineFault(
                "The conveyor runs without its permit. Check that belt.permit_pin really stops its drive.",
                "belt_runaway",
            )
        return inf

    def handle_fault(self, now_s: float) -> None:
        self._is_permitted = False
        self._changed_s = now_s
        self.is_at_rest = False
