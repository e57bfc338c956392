"""The heartbeat and camera trigger outputs, which are active except during a fault, and the expanders' monitor."""

from math import inf, isclose

from edge.config.camera import CameraConfig
from edge.control.state import MachineState
from edge.core.errors import InputError
from edge.hardware.pins import DigitalOutput, Pins, PwmOutput

HEARTBEAT_HZ = 50
TRIGGER_RATE_TOLERANCE = 0.01


class Heartbeat:
    """A square wave toggled by the control thread, not by PWM, so that it stops if the process dies or hangs."""

    def __init__(self, output: DigitalOutput) -> None:
        self._output = output
        self._is_high = False
        self._due_s = -inf

    def step(self, now_s: float, state: MachineState) -> float:
        if state is MachineState.FAULT:
            self._is_high = False
            return inf
        if now_s >= self._due_s:
            self._is_high = not self._is_high
            self._due_s = now_s + 0.5 / HEARTBEAT_HZ
            (self._output.on if self._is_high else self._output.off)()
        return self._due_s


class ExpanderMonitor:
    """Raises an I2C expander's failure on the control thread. The fault stops the heartbeat, which cuts valve power."""

    def __init__(self, pins: Pins) -> None:
        self._expanders = pins.expanders.values()

    def step(self, now_s: float, state: MachineState) -> float:
        for expander in self._expanders:
            if (fault := expander.take_fault()) and state is not MachineState.FAULT:
                raise fault
        return inf


def check_trigger_rate(pulses: PwmOutput, fps: float) -> None:
    """Raise InputError if the PWM controller cannot generate `fps`."""
    if pulses.clock and not isclose(actual_hz := pulses.clock.get_actual_hz(fps), fps, rel_tol=TRIGGER_RATE_TOLERANCE):
        remedy = (
            "Remove camera.trigger, or assign that controller a slower parent clock in the device tree: see "
            "docs/bring-up.md."
            if fps < pulses.clock.min_hz
            else "Set camera.fps to that, or remove camera.trigger."
        )
        raise InputError(
            f"camera.trigger needs {fps:g} Hz, but its PWM controller's nearest rate is {actual_hz:.1f} Hz. {remedy}"
        )


def start_camera_trigger(camera: CameraConfig, pins: Pins) -> None:
    """Start one PWM pulse per frame, as long as the exposure, and arm the strobe, which the same pulse fires."""
    if camera.trigger:
        check_trigger_rate(pins.pwm_outputs[camera.trigger.pin], camera.fps)
        pins.pwm_outputs[camera.trigger.pin].set_frequency_hz(camera.fps, duty=camera.exposure_ms * camera.fps / 1000)
        if camera.trigger.strobe_pin:
            pins.outputs[camera.trigger.strobe_pin].on()


class CameraTrigger:
    """Starts the camera's trigger pulses, and restarts them after a fault."""

    def __init__(self, camera: CameraConfig, pins: Pins) -> None:
        self._camera = camera
        self._pins = pins
        self._is_on = False

    def step(self, now_s: float, state: MachineState) -> float:
        if state is not MachineState.FAULT and not self._is_on:
            start_camera_trigger(self._camera, self._pins)
        self._is_on = state is not MachineState.FAULT
        return inf
