"""Manual control for calibration and bring-up. The e-stop, the watchdog and the coil limits still apply."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from math import inf, sqrt

from edge.config.schema import MovingMachine
from edge.config.wiring import list_wires
from edge.control.control_loop import MAX_TICK_INTERVAL_S
from edge.control.conveyor import Conveyor
from edge.control.encoder import STALL_DISTANCE_MM
from edge.control.pwm_motor import SETTLING_TIME_CONSTANTS
from edge.control.signals import start_camera_trigger
from edge.control.state import MachineState
from edge.core.errors import MachineFault
from edge.core.frame import Frame
from edge.core.timing import StageTimer
from edge.hardware.pins import Pins, claim_pins
from edge.runtime.components import Hardware, create_coils, create_control_loop
from edge.runtime.supervisor import WATCHDOG_POLL_INTERVAL_S, Supervisor
from edge.sources.monitor import CameraMonitor, discard_event


class JogController:
    """Every method that waits raises the latched fault. Nothing moves until `set_speed` or `move_belt`."""

    def __init__(self, config: MovingMachine, pins: Pins, hardware: Hardware) -> None:
        self._config = config
        self.pins = pins
        self.clock = hardware.clock
        self.camera = CameraMonitor(hardware.open_camera, config.camera, hardware.clock)
        self._conveyor = Conveyor(config.belt, pins, hardware.clock(), monitor_slip=False)  # may be uncalibrated
        self._conveyor.set_speed_limit(inf)
        self._conveyor.set_speed_setpoint(0)  # so the start button moves nothing
        self._coils = create_coils(config, pins)
        control_loop = create_control_loop(config, pins, discard_event, StageTimer(1), self._conveyor, self._coils)
        self.supervisor = Supervisor(control_loop, hardware.clock)
        self._was_stop_pressed = False

    def wait(self, duration_s: float) -> None:
        deadline_s = self.clock() + duration_s
        while self.supervisor.wait(min(max(deadline_s - self.clock(), 0), WATCHDOG_POLL_INTERVAL_S)):
            self._was_stop_pressed |= self.supervisor.interlock.is_stop_pressed
            if self.clock() >= deadline_s - 1e-9:
                return
        raise self.supervisor.fault or KeyboardInterrupt

    def capture_still(self) -> Frame:
        return self.camera.capture_still(self.wait)

    def get_position_mm(self, time_s: float) -> float:
        """Return the odometer's position, which comes from the encoder if there is one."""
        return self._conveyor.odometer.get_position_mm(time_s)

    def get_commanded_position_mm(self, time_s: float) -> float:
        """Return the position from the stepper's step count alone."""
        return self._conveyor.get_commanded_position_mm(time_s)

    def get_speed_mm_s(self, time_s: float) -> float:
        return self._conveyor.odometer.get_speed_mm_s(time_s)

    @property
    def motor_duty(self) -> float:
        return self._conveyor.motor_duty

    def set_speed(self, speed_mm_s: float) -> None:
        """Set the speed and wait for the ramp to end. An external drive either runs at its own speed or is stopped."""
        belt = self._config.belt
        interlock = self.supervisor.interlock
        change_mm_s = abs(speed_mm_s - self.get_speed_mm_s(self.clock())) if belt.has_speed_control else belt.speed_mm_s
        self._conveyor.set_speed_setpoint(min(speed_mm_s, belt.speed_mm_s))
        interlock.submit_request("start" if speed_mm_s else "stop", "hand")
        self.wait(2 * MAX_TICK_INTERVAL_S)
        if speed_mm_s:
            self._wait_for_travel(self.get_position_mm(self.clock()))
            settling_s = 2 * SETTLING_TIME_CONSTANTS * belt.motor.response_ms / 1000 if belt.motor else 0
            self.wait(change_mm_s / belt.ramp_mm_s2 + settling_s + 2 * MAX_TICK_INTERVAL_S)
        while not speed_mm_s and interlock.state is not MachineState.STOPPED:
            self.wait(MAX_TICK_INTERVAL_S)

    def move_belt(self, distance_mm: float, speed_mm_s: float) -> float:
        """Move about `distance_mm`, including the ramps, and stop. Return the distance that the odometer measured."""
        belt = self._config.belt
        start_mm = self.get_position_mm(self.clock())
        speed_mm_s = min(speed_mm_s, belt.speed_mm_s, sqrt(distance_mm * belt.ramp_mm_s2))
        braking_mm = (
            min((speed_mm_s if belt.has_speed_control else belt.speed_mm_s) ** 2 / belt.ramp_mm_s2, distance_mm) / 2
        )
        if belt.motor:  # it lags its reference
            braking_mm = min(braking_mm + speed_mm_s * belt.motor.response_ms / 1000, distance_mm / 2)
        # The control loop enforces the travel limit, even if this thread is blocked.
        self._conveyor.set_speed_setpoint(speed_mm_s)
        self._conveyor.set_travel_limit(start_mm + distance_mm - braking_mm)
        self.supervisor.interlock.submit_request("start", "hand")
        self.wait(2 * MAX_TICK_INTERVAL_S)
        self._wait_for_travel(self._conveyor.travel_limit_mm)
        self.set_speed(0)
        self._conveyor.set_travel_limit(inf)
        return self.get_position_mm(self.clock()) - start_mm

    def pulse_coil(self, pin: int, on_ms: float | None = None, at_mm: float | None = None) -> None:
        """Pulse one coil, with the belt stopped or as it passes `at_mm`, and wait until the coil is off.

        `on_ms` defaults to that coil's ordinary pulse.
        """
        on_ms = 1000 * self._coils[pin].pulse_s if on_ms is None else on_ms
        if at_mm is None:
            self.set_speed(0)  # the start button may have been pressed, and a running line would drop the pulse
            if self._was_stop_pressed:
                raise MachineFault("The stop button was pressed, or its wire is open. Release it.", "stopped")
        self._coils[pin].request_test_pulse(
            on_ms / 1000, None if at_mm is None else lambda: self._conveyor.odometer.get_arrival_time_s(at_mm)
        )
        if at_mm is not None:
            self._wait_for_travel(at_mm)
        self.wait(on_ms / 1000 + 2 * MAX_TICK_INTERVAL_S)

    def _wait_for_travel(self, position_mm: float) -> None:
        start_mm = self.get_position_mm(self.clock())
        max_commanded_mm = (
            self.get_commanded_position_mm(self.clock()) + 3 * (position_mm - start_mm) + 2 * STALL_DISTANCE_MM
        )
        while self.get_position_mm(self.clock()) <= position_mm:
            if self._config.belt.stepper and self.get_commanded_position_mm(self.clock()) > max_commanded_mm:
                raise MachineFault(
                    "The stepper was driven, but the encoder shows far less movement. Check that the belt runs, the "
                    "encoder's wheel and cable, and steps_per_mm and counts_per_mm.",
                    "belt_stalled",
                )
            if self.supervisor.interlock.state is MachineState.STOPPED:
                raise MachineFault("The belt was stopped. Check that the stop button is released.", "stopped")
            self.wait(MAX_TICK_INTERVAL_S)


@contextmanager
def open_jog_controller(
    config: MovingMachine, hardware: Hardware, *, use_camera: bool = True
) -> Iterator[JogController]:
    """Yield a running JogController. The outputs are switched off on any exit."""
    with claim_pins(list_wires(dict(config)), hardware.pin_factory) as pins:
        controller = JogController(config, pins, hardware)
        with closing(controller.camera), controller.supervisor.stop_on_signals(interrupt=True):
            if use_camera:  # first: it can take seconds, during which the belt must be stopped and no watchdog may run
                start_camera_trigger(config.camera, pins)
                controller.camera.open()
            with controller.supervisor.run_tasks():
                yield controller
