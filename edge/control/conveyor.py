"""The conveyor: its motor, odometer, speed limits and motion monitors."""

from math import inf

from edge.config.conveyor import DriveConfig
from edge.control.encoder import Encoder, SlipMonitor, StandstillMonitor
from edge.control.motors import ExternalDrive, Stepper, check_step_rates
from edge.control.odometer import CorrectedOdometer, Odometer
from edge.control.pwm_motor import SETTLING_TIME_CONSTANTS, PwmMotor
from edge.control.state import MachineState
from edge.hardware.pins import Pins


class Conveyor:
    """Drives the belt at the lower of the speed setpoint and the speed limit.

    The control thread calls `step`, and alone writes the drive's odometer and the outputs. The vision thread may
    correct `odometer`. Each `set_` method stores one float that the next tick reads, so it needs no lock. Any thread
    may read.
    """

    def __init__(self, config: DriveConfig, pins: Pins, now_s: float, *, monitor_slip: bool = True) -> None:
        drive_odometer = Odometer(now_s)
        self.odometer = CorrectedOdometer(drive_odometer)
        self._ramp_mm_s2 = config.ramp_mm_s2
        self._motor_lag_s = SETTLING_TIME_CONSTANTS * config.motor.response_ms / 1000 if config.motor else 0
        self._speed_setpoint_mm_s = config.speed_mm_s
        self._speed_limit_mm_s = 0.0  # the belt cannot move before the first inference cycle
        self._travel_limit_mm = inf
        self._encoder = config.encoder and Encoder(
            config.encoder, pins.edge_sources[config.encoder.pin], drive_odometer
        )
        self._commanded = Odometer(now_s) if self._encoder else drive_odometer
        self._slip_monitor: SlipMonitor | None = None
        self._standstill_monitor = StandstillMonitor(self._encoder) if monitor_slip and self._encoder else None
        self._motor: Stepper | PwmMotor | ExternalDrive
        if config.stepper:
            check_step_rates(
                pins.pwm_outputs[config.stepper.step_pin], config.stepper, config.speed_mm_s, config.ramp_mm_s2
            )
            self._motor = Stepper(config.stepper, config.ramp_mm_s2, pins, self._commanded)
            if monitor_slip and config.encoder and self._encoder:
                self._slip_monitor = SlipMonitor(config.encoder, self._encoder, self._commanded)
        elif config.motor and self._encoder:
            self._motor = PwmMotor(config, config.motor, pins, self._encoder, drive_odometer, self._commanded)
        else:
            self._motor = ExternalDrive(config, pins.outputs[config.permit_pin or 0], drive_odometer)

    @property
    def speed_setpoint_mm_s(self) -> float:
        return self._speed_setpoint_mm_s

    @property
    def travel_limit_mm(self) -> float:
        return self._travel_limit_mm

    @property
    def motor_duty(self) -> float:
        """The duty cycle of a `belt.motor`'s speed reference, or 0 for another drive."""
        return self._motor.duty if isinstance(self._motor, PwmMotor) else 0.0

    @property
    def has_encoder(self) -> bool:
        return self._encoder is not None

    @property
    def uncommanded_travel_mm(self) -> float:
        """The cumulative odometer travel that may have been backward motion or vibration."""
        return self._standstill_monitor.uncommanded_travel_mm if self._standstill_monitor else 0.0

    def set_speed_setpoint(self, speed_mm_s: float) -> None:
        """Set the operator's speed. Called by the thread that executes operator commands."""
        self._speed_setpoint_mm_s = speed_mm_s

    def set_speed_limit(self, speed_mm_s: float) -> None:
        """Cap the speed at what inspection can sustain. Called by the vision thread, or by the jog controller."""
        self._speed_limit_mm_s = speed_mm_s

    def set_travel_limit(self, position_mm: float) -> None:
        """Start braking at this odometer position, so that no belt passes uninspected.

        Called by the vision thread, or by the jog controller. The belt restarts when the limit is raised.
        """
        self._travel_limit_mm = position_mm

    def get_position_valid_since_s(self, now_s: float) -> float:
        """Return the time since which the odometer is valid. Earlier frames have no known belt position."""
        return self._encoder.get_position_valid_since_s(now_s) if self._encoder else -inf

    def is_moving(self, now_s: float) -> bool:
        return bool(self.odometer.get_speed_mm_s(now_s) or self._commanded.get_speed_mm_s(now_s))

    def get_commanded_position_mm(self, time_s: float) -> float:
        """Return the position computed from the commanded steps, ignoring the encoder."""
        return self._commanded.get_position_mm(time_s)

    def step(self, now_s: float, state: MachineState) -> float:
        if state is MachineState.FAULT:
            self._motor.handle_fault(now_s)
        if self._encoder:
            self._encoder.step(now_s)
        if self._slip_monitor:
            if state in (MachineState.FAULT, MachineState.STOPPED):
                self._slip_monitor.reset_window(now_s)
            else:
                self._slip_monitor.check_slip(now_s)
        if state is MachineState.FAULT:
            if self._standstill_monitor:
                ramp_s = self.odometer.get_speed_mm_s(now_s) / self._ramp_mm_s2
                self._standstill_monitor.handle_fault(now_s, ramp_s + self._motor_lag_s)
            return inf
        if self._standstill_monitor:
            self._standstill_monitor.check_standstill(now_s, is_at_rest=self._motor.is_at_rest)
        can_run = state is MachineState.RUNNING and self.odometer.get_position_mm(now_s) < self._travel_limit_mm
        return self._motor.step(now_s, min(self._speed_setpoint_mm_s, self._speed_limit_mm_s) if can_run else 0.0)
