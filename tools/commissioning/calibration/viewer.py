"""Open the live camera for calibration: standalone, or with a moving machine's interlock active."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from edge.config.camera import LineCameraConfig
from edge.config.schema import Config, MovingMachine, ShelfMachine
from edge.config.wiring import list_wires
from edge.core.clock import RealTimeScheduler, Scheduler
from edge.core.errors import InputError
from edge.core.frame import Frame
from edge.hardware.pins import claim_pins
from edge.runtime import factory
from edge.runtime.jog import JogController, open_jog_controller
from edge.sources.drivers import open_camera
from edge.sources.monitor import CameraMonitor


@dataclass(frozen=True)
class StandaloneCamera:
    """A camera without a conveyor. It has the `wait`, `capture_still` and `clock` of a `JogController`."""

    camera: CameraMonitor
    clock: Scheduler

    def wait(self, seconds: float) -> None:
        self.clock.sleep(seconds)

    def capture_still(self) -> Frame:
        return self.camera.capture_still(self.wait)


CalibrationCamera = JogController | StandaloneCamera


@contextmanager
def open_calibration_camera(config: Config) -> Iterator[CalibrationCamera]:
    if isinstance(config, MovingMachine):
        with factory.open_hardware(config) as hardware, open_jog_controller(config, hardware) as jog_controller:
            yield jog_controller
        return
    if not (config.camera.width_px and config.camera.height_px):
        raise InputError("A live camera needs a frame size. Add camera.width_px and camera.height_px.")
    camera = LineCameraConfig(**dict(config.camera))
    clock = RealTimeScheduler()
    with ExitStack() as stack:
        if isinstance(config, ShelfMachine) and (lamp := config.shelf.lamp):  # a growing room is dark
            pin_factory = stack.enter_context(factory.open_hardware(config)).pin_factory
            stack.enter_context(claim_pins(list_wires(dict(config)), pin_factory)).outputs[lamp.pin].on()
        monitor = CameraMonitor(lambda: open_camera(camera), camera, clock)
        yield StandaloneCamera(stack.enter_context(closing(monitor)), clock)
