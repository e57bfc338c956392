"""Run the self-test's checks in order. A failed check does not prevent the others from running."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import cv2

from edge.config.schema import Machine, MovingMachine, ShelfMachine
from edge.core.clock import RealTimeScheduler
from edge.core.detections import Detector
from edge.core.errors import InputError, MachineFault
from edge.core.frame import Frame
from edge.grading.recipe_factory import create_recipe
from edge.hardware.jetpack import UnsafeReleaseError
from edge.hardware.wire import Wire
from edge.inference import loading
from edge.pipeline.factory import create_measurer
from edge.runtime import factory
from edge.runtime.components import Hardware
from edge.sim import run as sim
from edge.sources.drivers import open_camera
from edge.sources.image_files import find_image_files, read_image

from ...common import drawing
from ...profiling.board import BoardSensors, SensorMonitor
from . import compute, image_quality, motion, pins
from .check_result import CheckResult, create_skipped_result, describe_error, run_check

UNSAFE_RELEASE_REASON = "no output may be driven on this JetPack release"


@dataclass(frozen=True)
class SelftestOptions:
    """The options of `edge selftest`. Each of `jumpers` is an (output, input) pair for a loopback check."""

    snapshot: Path
    jumpers: list[tuple[Wire, Wire]]
    should_move: bool
    should_fire: bool
    is_simulated: bool


def run_checks(config: Machine, options: SelftestOptions, announce: Callable[[str], None]) -> Iterator[CheckResult]:
    """Yield the result of each check. `announce` receives a message before each valve fires."""
    if (options.should_move or options.should_fire or options.is_simulated) and not isinstance(config, MovingMachine):
        raise InputError(f"--move, --fire and --simulate are for a belt or a hanger line, not a {config.machine}.")
    capture_samples: list[image_quality.CaptureSample] = []
    open_detector = cache(partial(loading.open_detector, config))
    can_use_pins = True
    with ExitStack() as stack:
        if options.is_simulated and isinstance(config, MovingMachine):
            plant = sim.make_plant(config, seconds=10, lead_in=False)
            hardware = stack.enter_context(sim.connect_plant(plant, realtime=False))
        else:
            try:
                hardware = stack.enter_context(factory.open_hardware(config))
            except UnsafeReleaseError as error:
                yield describe_error("JetPack", error)
                hardware = Hardware(partial(open_camera, config.camera), None, RealTimeScheduler())
                can_use_pins = False
            if release := getattr(hardware.pin_factory, "jetson_release", None):
                yield from run_check("JetPack", partial(pins.check_release, release))
            with suppress(InputError, MachineFault):  # the model check reports this error
                hardware = factory.attach_frame_allocator(hardware, open_detector())
        if can_use_pins:
            yield from _check_header(config, options, hardware)
        else:
            yield create_skipped_result("pins", UNSAFE_RELEASE_REASON)
        photo_frames: list[Frame] = []
        if isinstance(config, ShelfMachine) and config.shelf.photos:
            yield from run_check("photos", partial(_check_photos, config, config.shelf.photos, photo_frames))
        elif not can_use_pins and image_quality.list_camera_wires(config):
            yield create_skipped_result("camera", UNSAFE_RELEASE_REASON)
        else:
            yield from run_check("camera", partial(_check_camera, config, hardware, options.snapshot, capture_samples))
        yield from run_check("model", partial(_check_computer, config, open_detector, capture_samples, photo_frames))
        if isinstance(config, MovingMachine):
            if options.is_simulated:
                yield create_skipped_result("priority", "not applicable in simulation")
            else:
                yield compute.check_priority()
            if not can_use_pins:
                yield from (create_skipped_result(check, UNSAFE_RELEASE_REASON) for check in ("belt travel", "valves"))
                return
            if options.should_move:
                yield from run_check("belt travel", partial(motion.check_travel, config, hardware))
                if motor := config.belt.motor:
                    yield from run_check("motor", partial(motion.check_motor, config, motor, hardware))
            else:
                yield create_skipped_result("belt travel", "give --move")
            if options.should_fire:
                yield from run_check("valves", partial(motion.pulse_all_valves, config, hardware, announce))
            else:
                yield create_skipped_result("valves", "give --fire")


def _check_header(config: Machine, options: SelftestOptions, hardware: Hardware) -> Iterator[CheckResult]:
    """Check the config's pins, and each loopback jumper."""
    yield from pins.check_pins(config, hardware)
    for output_wire, input_wire in options.jumpers:
        yield from run_check(
            f"loopback {output_wire.pin}:{input_wire.pin}",
            partial(pins.check_loopback, config, output_wire, input_wire, hardware),
        )
    if not options.jumpers:
        yield create_skipped_result("loopback", "join two pins with a jumper and give --loopback OUT:IN")


def _check_camera(
    config: Machine, hardware: Hardware, snapshot: Path, samples: list[image_quality.CaptureSample]
) -> Iterator[CheckResult]:
    """Check the camera and write an annotated snapshot. Appends the capture to `samples` for the model check."""
    sample = image_quality.acquire_capture_sample(config, hardware)
    samples.append(sample)
    yield from image_quality.check_capture_sample(config, sample)
    roi = config.camera.roi
    bgr = sample.frame.get_bgr().copy()
    bgr[sample.frame.get_luma() >= image_quality.SATURATION_LEVEL] = (0, 0, 255)
    cv2.rectangle(bgr, roi[:2], (roi.right - 1, roi.bottom - 1), drawing.WHITE_BGR)
    drawing.write_image(snapshot, bgr, "selftest")
    yield create_skipped_result("snapshot", f"see {snapshot}: camera.zone is outlined, and clipped pixels are red")


def _check_photos(config: ShelfMachine, directory: Path, frames: list[Frame]) -> Iterator[CheckResult]:
    """Check that the last photo in `directory` is usable. Appends it to `frames` for the model check."""
    if not (paths := find_image_files(directory, excluded_directory=config.shelf.output)):
        raise InputError(f"There is no photo in {directory}. Add one, or change shelf.photos.")
    frame = Frame.from_image(read_image(paths[-1]))
    create_measurer(config, frame.width_px, frame.height_px)
    frames.append(frame)
    yield CheckResult(
        "photos", "pass", f"{len(paths)} in {directory}; {paths[-1].name} is readable, and has the config's size"
    )


def _check_computer(
    config: Machine,
    open_detector: Callable[[], Detector],
    capture_samples: list[image_quality.CaptureSample],
    photo_frames: list[Frame],
) -> Iterator[CheckResult]:
    """Check the kernels, model, engine, achievable belt speed and throttling.

    A rendered frame is timed as well as the camera's, because measurement time grows with the item count.
    """
    frames = [sample.frame for sample in capture_samples] + photo_frames
    if isinstance(config, MovingMachine):
        frames.append(Frame.from_image(sim.render_still_image(config)))
    if not frames:
        yield create_skipped_result("model", "it requires a frame")
        return
    yield from run_check("CUDA kernels", partial(compute.check_kernels, config, frames[0]))
    detector = open_detector()
    monitor = SensorMonitor(BoardSensors())
    create_recipe(config, detector.class_names)  # raises if a rule names an unknown class or feature
    summary = f"{loading.get_model_path(config).name} loads, and has every class that the grades name"
    yield CheckResult("model", "pass", ". ".join(filter(None, [summary, loading.get_scale_warning(config, detector)])))
    yield from run_check("engine", partial(compute.check_engine, config, detector, frames))
    with monitor.sample_sensors() as is_recording:
        is_recording.set()
        cycle_duration_s = compute.measure_cycle_duration_s(config, detector, frames)
    if isinstance(config, MovingMachine):
        if capture_samples:
            yield compute.check_speed(config, cycle_duration_s, capture_samples[0].frame_age_s)
        else:
            yield create_skipped_result("belt speed", "it requires the camera")
    yield compute.check_throttling(monitor)
