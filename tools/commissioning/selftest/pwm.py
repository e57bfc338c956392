"""Check that a PWM controller accepts every rate that the line uses, at a duty cycle of 0."""

from collections.abc import Iterator
from itertools import pairwise
from math import inf

from edge.config.conveyor import StepperConfig
from edge.config.schema import Machine, MovingMachine
from edge.control.motors import Stepper, check_step_rates
from edge.control.odometer import Odometer
from edge.control.signals import check_trigger_rate
from edge.hardware.pins import Pins, PwmOutput, claim_pins
from edge.hardware.wire import Wire
from edge.runtime.components import Hardware

from .check_result import CheckResult


class _ZeroDutyPwmOutput(PwmOutput):
    """Sets each rate with a duty of 0, and records the rate that would be generated."""

    def __init__(self, pwm_output: PwmOutput) -> None:
        self._pwm_output = pwm_output
        self.clock = pwm_output.clock
        self.actual_rates_hz = [0.0]

    def set_frequency_hz(self, rate_hz: float, duty: float = 0.5) -> float:
        self.actual_rates_hz.append(self._pwm_output.set_frequency_hz(rate_hz, duty=0))
        return self.actual_rates_hz[-1]


def check_pwm(config: Machine, wire: Wire, hardware: Hardware) -> Iterator[CheckResult]:
    """Request the drive's rates or the camera's trigger rate on `wire`, without sending a pulse."""
    with claim_pins([wire], hardware.pin_factory) as pins:
        pwm_output = _ZeroDutyPwmOutput(pins.pwm_outputs[wire.pin])
        if wire.key[0] == "belt" and isinstance(config, MovingMachine) and config.belt.stepper:
            summary = _sweep_ramp(pwm_output, config.belt.stepper, config.belt.speed_mm_s, config.belt.ramp_mm_s2)
        elif wire.key[0] == "belt" and isinstance(config, MovingMachine) and config.belt.motor:
            summary = f"its controller generates {pwm_output.set_frequency_hz(config.belt.motor.pwm_hz):,.0f} Hz"
        else:
            check_trigger_rate(pwm_output, config.camera.fps)
            summary = f"its controller generates {pwm_output.set_frequency_hz(config.camera.fps):,.2f} Hz"
    yield CheckResult(f"PWM, pin {wire.pin}", "pass", f"{summary}; no pulse was sent")


def _sweep_ramp(pwm_output: _ZeroDutyPwmOutput, config: StepperConfig, speed_mm_s: float, ramp_mm_s2: float) -> str:
    """Run the stepper's ramp up and down without its enable pin, and return a summary of the rates."""
    check_step_rates(pwm_output, config, speed_mm_s, ramp_mm_s2)
    pins = Pins()
    now_s = 0.0
    pins.pwm_outputs[config.step_pin] = pwm_output
    stepper = Stepper(config, ramp_mm_s2, pins, Odometer(now_s))
    for target_mm_s in (speed_mm_s, 0):
        while (next_tick_s := stepper.step(now_s, target_mm_s)) < inf:
            now_s = next_tick_s
    rates_hz = set(pwm_output.actual_rates_hz) - {0} or {0}
    max_jump_hz = max(abs(after - before) for before, after in pairwise(pwm_output.actual_rates_hz))
    return (
        f"its controller accepts the ramp's {len(rates_hz)} rates, {min(rates_hz):,.0f} to {max(rates_hz):,.0f} Hz, "
        f"in jumps of at most {max_jump_hz / config.steps_per_mm:.1f} mm/s"
    )
