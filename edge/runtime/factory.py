"""Opens the hardware, and assembles a line from a config."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from edge.config.schema import Machine, MovingMachine
from edge.config.wiring import NO_BOARD_PROBLEM, list_wires
from edge.control.signals import start_camera_trigger
from edge.core.clock import Clock, RealTimeScheduler
from edge.core.detections import Detector
from edge.core.errors import InputError, MachineFault
from edge.core.timing import StageTimers
from edge.grading.recipe_factory import create_recipe
from edge.hardware.boards import BOARDS
from edge.hardware.pins import claim_pins
from edge.hardware.shutdown import record_claimed_outputs
from edge.inference.loading import describe_model
from edge.integrations.collector.collector import FrameCollector
from edge.integrations.collector.crop_collector import CropCollector
from edge.journal.records import LotSetup
from edge.journal.writer import Journal
from edge.runtime import moving_machines, shelf_machine
from edge.runtime.components import Hardware, MachineComponents
from edge.runtime.isolation import isolate_config
from edge.runtime.line import Line
from edge.runtime.vision_loop import VisionLoop
from edge.sources.monitor import CameraMonitor

LINE_FACTORIES: dict[str, Callable[[Any, MachineComponents], Line]] = {
    "belt": moving_machines.create_belt_line,
    "hanger": moving_machines.create_hanger_line,
    "shelf": shelf_machine.create_shelf_line,
}


@contextmanager
def open_hardware(config: Machine) -> Iterator[Hardware]:
    """Claim the real board exclusively, and switch off any output that a killed process left on."""
    from edge.hardware.pin_factory import GpiodFactory
    from edge.sources.drivers import open_camera

    wiring = list_wires(dict(config))
    if not wiring:
        yield Hardware(partial(open_camera, config.camera), None, RealTimeScheduler(), is_simulated=False)
        return
    if config.board is None:
        raise InputError(str(NO_BOARD_PROBLEM))
    with GpiodFactory(BOARDS[config.board]) as pin_factory, record_claimed_outputs(config.board, wiring, pin_factory):
        yield Hardware(partial(open_camera, config.camera), pin_factory, RealTimeScheduler(), is_simulated=False)


def attach_frame_allocator(hardware: Hardware, detector: Detector) -> Hardware:
    """Return `hardware` with a camera that writes to the detector's zero-copy GPU memory, if it has any."""
    gpu = getattr(detector, "gpu", None)
    if not gpu:
        return hardware
    return replace(hardware, open_camera=partial(hardware.open_camera, allocate=gpu.allocate_frame_memory))


@contextmanager
def open_line(
    config: Machine,
    hardware: Hardware,
    detector: Detector,
    journal_path: Path,
    stages: StageTimers,
    *,
    resume: bool = True,
    lot_name: str | None = None,
    active_config: Machine | None = None,
    simulation_output_directory: Path | None = None,
) -> Iterator[Line]:
    """Yield a stopped line. On any exit, the outputs are switched off and the line's fault, if any, is raised.

    `lot_name` names a new lot. `active_config` is `config` with the operator's recipe and speed, for grading and for
    the lot's first setup.

    On simulated hardware, the lots are marked as simulated and none of the config's directories is used. A simulated
    shelf writes its pick list to `simulation_output_directory`, by default a temporary directory.
    """
    active_config = active_config or config
    recipe = create_recipe(active_config, detector.class_names)
    clock = hardware.clock
    model: dict[str, Any] = describe_model(config)
    if config.classifier:
        path = config.classifier.path
        model["classifier"] = {"file": path.name, "sha256": hashlib.sha256(path.read_bytes()).hexdigest()}
    zero_time = datetime.fromtimestamp(hardware.wall_clock() - clock())

    def log_event(now_s: float, kind: str, **detail: Any) -> None:
        """Log to the journal, which opens last so that a failed start creates no lot."""
        journal.log_event(now_s, kind, **detail)

    def log_collector_failure(now_s: float, message: str) -> None:
        log_event(now_s, "collect_failed", message=message)

    with ExitStack() as resources:
        if hardware.is_simulated:
            config = resources.enter_context(isolate_config(config, simulation_output_directory))
        collector = config.collect and FrameCollector(
            detector, config.collect, zero_time, on_failure=log_collector_failure
        )
        if collector:
            detector = resources.enter_context(closing(collector))
        crop_collector = None
        if config.classifier and config.classifier.save_crops and isinstance(config, MovingMachine):
            crop_collector = CropCollector(config.classifier, zero_time, on_failure=log_collector_failure)
            resources.enter_context(closing(crop_collector))
        pins = resources.enter_context(claim_pins(list_wires(dict(config)), hardware.pin_factory))
        camera = CameraMonitor(
            hardware.open_camera,
            config.camera,
            clock,
            log_event,
            monitor_illumination=isinstance(config, MovingMachine),
        )
        start_camera_trigger(config.camera, pins)  # some drivers fail to open a camera that sends no frames
        resources.enter_context(closing(camera))
        if config.uses_camera:
            camera.open()
        journal = Journal(
            journal_path,
            LotSetup(active_config.model_dump_json(), model, detector.class_names),
            clock(),
            name=lot_name,
            resume=resume and config.resumes_lot,
            is_simulated=hardware.is_simulated,
        )
        resources.callback(_close_after_failed_start, journal, clock)
        line = LINE_FACTORIES[config.machine](
            config,
            MachineComponents(pins, camera, detector, recipe, journal, clock, stages, hardware.wall_clock, resources),
        )
        if collector:
            line.add_task("collector", collector)
        if crop_collector and isinstance(line.vision, VisionLoop):
            line.vision.set_item_observer(crop_collector.queue_item)
            line.add_task("crops", crop_collector)
        with line.stop_on_signals():
            with line.catch_faults():
                yield line
            with line.catch_faults():
                line.close()
        if line.fault:
            raise line.fault


def _close_after_failed_start(journal: Journal, clock: Clock) -> None:
    """Close `journal` if `Line.close` has not. A write error is dropped, since it would hide why the start failed."""
    with suppress(MachineFault):
        journal.close(clock())
