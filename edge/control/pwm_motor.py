"""Closed-loop speed control of a DC motor or a VFD, from a PWM speed reference and the belt's encoder."""

from math import exp, inf

from edge.config.conveyor import DriveConfig, MotorConfig
from edge.control.encoder import STALL_DISTANCE_MM, Encoder
from edge.control.motors import RESPONSE_TIMEOUT_S
from edge.control.odometer import Odometer
from edge.core.errors import MachineFault
from edge.hardware.pins import Pins

CONTROL_PERIOD_S = 0.02
FEEDBACK_DELAY_S = 0.06  # the encoder's speed window, the control period and a drive's dead time
PROPORTIONAL_GAIN = 0.5
INTEGRAL_GAIN = 0.8  # per time constant of the loop
# These two bound the speed that a jam or a broken encoder can demand before its fault.
MAX_ERROR_RATIO = 0.15  # of `belt.speed_mm_s`
MAX_TRIM_DUTY = 0.3
STALL_TIMEOUT_S = 0.3  # plus the motor's response time
START_TIMEOUT_S = 1.5  # a VFD magnetises its motor first
OVERSPEED_RATIO = 1.25  # of `belt.speed_mm_s`
OVERSPEED_TIMEOUT_S = 0.3
SPEED_TOLERANCE = 0.2  # of the expected speed
MIN_SPEED_TOLERANCE = 0.05  # of `belt.speed_mm_s`
SETTLING_TIME_CONSTANTS = 4


class PwmMotor:
    """Ramps a speed reference, feeds it forward as a duty cycle, and trims that with a PI controller.

    The error is taken from the response that `response_ms` predicts, so that a ramp does not wind the integrator up.
    Positions come from the encoder alone, so a speed error costs no aim.
    """

    def __init__(
        self,
        drive: DriveConfig,
        config: MotorConfig,
        pins: Pins,
        encoder: Encoder,
        measured: Odometer,
        commanded: Odometer,
    ) -> None:
        self._drive = drive
        self._config = config
        self._response_s = config.response_ms / 1000
        self._reference = pins.pwm_outputs[config.pwm_pin]
        self._enable = pins.outputs.get(config.enable_pin or 0)
        self._encoder = encoder
        self._measured = measured
        self._commanded = commanded
        self._reference.set_frequency_hz(config.pwm_hz, duty=0)
        self.duty = 0.0
        self.is_at_rest = False  # standstill was measured since the reference reached zero
        self._reference_mm_s = self._expected_mm_s = self._trim_duty = 0.0
        self._next_tick_s = -inf
        self._last_travel_mm = 0.0
        self._missing_travel_mm = 0.0  # expected since the last encoder pulse
        self._stall_deadline_s = inf
        self._overspeed_s = self._mismatch_s = 0.0  # how long each condition has lasted

    def step(self, now_s: float, target_mm_s: float) -> float:
        if now_s < self._next_tick_s:
            return self._next_tick_s
        self._next_tick_s = now_s + CONTROL_PERIOD_S
        measured_mm_s = self._measured.get_speed_mm_s(now_s)
        self._expected_mm_s += (self._reference_mm_s - self._expected_mm_s) * (
            1 - exp(-CONTROL_PERIOD_S / self._response_s)
        )
        self._check_stall(now_s)
        self._check_speed(measured_mm_s)
        previous_mm_s = self._reference_mm_s
        max_change_mm_s = self._drive.ramp_mm_s2 * CONTROL_PERIOD_S
        self._reference_mm_s = min(max(target_mm_s, previous_mm_s - max_change_mm_s), previous_mm_s + max_change_mm_s)
        if self._reference_mm_s != previous_mm_s:
            self._commanded.set_speed(now_s, self._reference_mm_s)
        if self._reference_mm_s or previous_mm_s:
            self.duty = self._compute_duty(measured_mm_s) if self._reference_mm_s else 0.0
            self._reference.set_duty(self.duty)
        if self._enable and bool(self._reference_mm_s) != bool(previous_mm_s):
            (self._enable.on if self._reference_mm_s else self._enable.off)()
        self.is_at_rest = not self._reference_mm_s and (self.is_at_rest or not measured_mm_s)
        return self._next_tick_s

    def handle_fault(self, now_s: float) -> None:
        if self._reference_mm_s:
            self._commanded.set_speed(now_s, 0)
        self.duty = self._reference_mm_s = self._expected_mm_s = self._trim_duty = 0.0
        self._overspeed_s = self._mismatch_s = 0.0
        self.is_at_rest = False

    def _compute_duty(self, measured_mm_s: float) -> float:
        max_speed_mm_s = self._config.max_speed_mm_s
        max_error_mm_s = MAX_ERROR_RATIO * self._drive.speed_mm_s
        error_duty = min(max(self._expected_mm_s - measured_mm_s, -max_error_mm_s), max_error_mm_s) / max_speed_mm_s
        duty = self._reference_mm_s / max_speed_mm_s + PROPORTIONAL_GAIN * error_duty + self._trim_duty
        if duty < 1 if error_duty > 0 else duty > 0:  # no integration into saturation
            change = INTEGRAL_GAIN * error_duty * CONTROL_PERIOD_S / (self._response_s + FEEDBACK_DELAY_S)
            self._trim_duty = min(max(self._trim_duty + change, -MAX_TRIM_DUTY), MAX_TRIM_DUTY)
        return min(max(duty, 0), 1)

    def _check_stall(self, now_s: float) -> None:
        """Raise MachineFault if the encoder has been silent for both a timeout and a distance."""
        if not self._reference_mm_s:
            self._stall_deadline_s = now_s + START_TIMEOUT_S + self._response_s
            self._missing_travel_mm = 0.0
        elif self._encoder.travel_mm > self._last_travel_mm:
            self._stall_deadline_s = now_s + STALL_TIMEOUT_S + self._response_s
            self._missing_travel_mm = 0.0
        else:
            self._missing_travel_mm += self._expected_mm_s * CONTROL_PERIOD_S
        self._last_travel_mm = self._encoder.travel_mm
        max_missing_mm = max(STALL_DISTANCE_MM, 4 * self._encoder.pulse_mm)
        if now_s > self._stall_deadline_s and self._missing_travel_mm > max_missing_mm:
            raise MachineFault(
                f"The belt has stalled: the motor's reference is {self.duty:.0%}, but the encoder shows no movement. "
                "Clear the jam, and check the drive's power and enable input, and the encoder's wheel and cable.",
                "belt_stalled",
            )

    def _check_speed(self, measured_mm_s: float) -> None:
        """Raise MachineFault on overspeed, or if the speed stays outside its tolerance for too long."""
        rated_mm_s = self._drive.speed_mm_s
        error_mm_s = measured_mm_s - self._expected_mm_s
        tolerance_mm_s = max(SPEED_TOLERANCE * self._expected_mm_s, MIN_SPEED_TOLERANCE * rated_mm_s)
        is_mismatched = abs(error_mm_s) > tolerance_mm_s if self._reference_mm_s else measured_mm_s > 0
        self._mismatch_s = self._mismatch_s + CONTROL_PERIOD_S if is_mismatched else 0.0
        self._overspeed_s = (
            self._overspeed_s + CONTROL_PERIOD_S if measured_mm_s > OVERSPEED_RATIO * rated_mm_s else 0.0
        )
        is_overspeed = self._overspeed_s > OVERSPEED_TIMEOUT_S + 2 * self._response_s
        if not (is_overspeed or self._mismatch_s > RESPONSE_TIMEOUT_S + SETTLING_TIME_CONSTANTS * self._response_s):
            return
        evidence = f"{measured_mm_s:.0f} mm/s instead of {self._reference_mm_s:.0f}, at a reference of {self.duty:.0%}"
        if is_overspeed or error_mm_s > 0:
            raise MachineFault(
                f"The belt runs away: {evidence}. Check the driver, the reference's wiring, and belt.motor's "
                "pwm_active_low and max_speed_mm_s.",
                "belt_runaway",
            )
        raise MachineFault(
            f"The belt is too slow: {evidence}. Check its load and tension, the drive's supply, and "
            "belt.motor.max_speed_mm_s.",
            "belt_slip",
        )
