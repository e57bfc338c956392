"""Time the stages of the real line, with its threads and journal, on mock pins.

The only difference from production is a much higher inference rate.
"""

import time
import tracemalloc
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2

from edge.config.conveyor import BeltConfig, StepperConfig
from edge.config.load import changed
from edge.config.schema import MovingMachine, SafetyConfig
from edge.core.arrays import ImageArray
from edge.core.clock import RealTimeScheduler
from edge.core.detections import Detector
from edge.core.errors import InputError, MachineFault
from edge.core.frame import Frame
from edge.core.timing import StageTimers
from edge.inference import loading
from edge.inference.backends.tensorrt.detector import GpuDetector
from edge.inference.backends.tensorrt.runner import load_tensorrt
from edge.runtime import factory
from edge.runtime.components import Hardware
from edge.runtime.line import Line
from edge.sim import run as sim
from edge.sim.pins import create_mock_pin_factory
from edge.sim.virtual import VirtualClock
from edge.sources.drivers import open_camera

from . import sources
from .allocations import AllocationTracer
from .board import SensorMonitor
from .results import GpuUsage, MemoryUsage, TimingSeries

OBSERVATIONS_PER_ITEM = 20  # the maximum of items.looks
UNTRACED_CYCLE_COUNT = 40
TRACED_CYCLE_COUNT = 12
GPU_STAGES = ("gpu_preprocessing", "gpu_engine", "gpu_filtering", "around_the_engine")
VISION_STAGES = ("capture", "reconstruction", "inference", "decoding", "measurement", "tracking")


@dataclass(frozen=True)
class Workload:
    """A config and the source of its frames: a video, its camera, or by default the simulator."""

    config: MovingMachine
    video_path: Path | None = None
    use_camera: bool = False  # use config.camera.source

    def open_frames(self) -> Generator[Frame, None, None] | None:
        """Return a generator of the source's frames, or None for the simulator."""
        if self.video_path:
            return sources.read_looped_video(self.video_path)
        return sources.read_camera_frames(self.config.camera) if self.use_camera else None

    def read_sample_image(self) -> ImageArray:
        """Return one BGR image from the source."""
        if (frames := self.open_frames()) is None:
            return sim.render_still_image(self.config)
        try:
            with closing(frames):
                return next(frames).get_bgr().copy()
        except MachineFault as fault:  # no line has started, so this is an invalid option
            raise InputError(str(fault)) from fault


@dataclass(frozen=True)
class StageTimings:
    series: list[TimingSeries]
    frames_per_s: float
    gpu: GpuUsage | None

    @property
    def max_frames_per_s(self) -> float:
        return round(1 / sum(1 / series.per_s for series in self.series if series.name in VISION_STAGES), 1)


def time_stages(
    workload: Workload,
    warmup: int,
    frame_count: int,
    repeats: int,
    monitor: SensorMonitor,
    report_progress: Callable[..., None],
) -> StageTimings:
    """Trace memory once, then time `frame_count` frames after `warmup` frames in each of `repeats` runs."""
    if workload.video_path or workload.use_camera:
        workload.read_sample_image()  # fail early if the source is unreadable
    # A separate process measures a cold start, and does not raise this process's peak memory.
    report_progress(0, "memory")
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        memory = executor.submit(_trace_memory, workload).result()
    samples_ms: dict[str, list[list[float]]] = {}
    rates = []
    for repeat in range(repeats):
        stages = StageTimers(max_samples=None)
        report_fraction = partial(_report_repeat_progress, report_progress, repeat, repeats)
        rate, gpu = _time_repeat(workload, stages, warmup, frame_count, monitor, report_fraction)
        rates.append(rate)
        samples_s: dict[str, Iterable[float]] = {
            name: stage.samples_s for name, stage in stages.get_timers_by_name().items()
        }
        samples_s |= zip(GPU_STAGES, zip(*list(stages.gpu)[warmup:], strict=True), strict=False)
        for name, stage_samples_s in samples_s.items():
            kept_s = list(stage_samples_s)[: None if name == "scheduling" else frame_count]
            samples_ms.setdefault(name, []).append([round(1000 * max(sample_s, 0), 4) for sample_s in kept_s])
    series = [
        TimingSeries(name=name, samples_ms=samples, memory=memory.get(name)) for name, samples in samples_ms.items()
    ]
    return StageTimings(series, round(sum(rates) / repeats, 1), gpu)


def _report_repeat_progress(report_progress: Callable[..., None], repeat: int, repeats: int, fraction: float) -> None:
    report_progress((repeat + fraction) / repeats, f"repeat {repeat + 1} of {repeats}")


def _time_repeat(
    workload: Workload,
    stages: StageTimers,
    warmup: int,
    frame_count: int,
    monitor: SensorMonitor,
    report_fraction: Callable[[float], None],
) -> tuple[float, GpuUsage | None]:
    """Run the line once, leaving the samples after warm-up in `stages`. Return the frame rate and GPU usage."""
    cycle_samples_s = stages.exposure_to_decision.samples_s
    checkpoints = []
    with (
        _open_benchmark_line(workload, stages, warmup + frame_count, realtime=True) as (line, detector),
        monitor.sample_sensors() as is_recording,
    ):

        def is_finished() -> bool:
            report_fraction(len(cycle_samples_s) / (warmup + frame_count))
            if len(cycle_samples_s) >= warmup:
                is_recording.set()
                checkpoints.append((time.monotonic(), len(cycle_samples_s), len(stages.scheduling.samples_s)))
            return len(cycle_samples_s) >= warmup + frame_count and checkpoints[-1][1] > checkpoints[0][1]

        line.run(is_finished)
    if line.stop_signal:
        raise KeyboardInterrupt
    start_s, first_cycle, warmup_tick_count = checkpoints[0]
    end_s, last_cycle, _ = checkpoints[-1]
    for stage in stages.get_timers_by_name().values():
        for _ in range(warmup_tick_count if stage is stages.scheduling else warmup):
            stage.samples_s.popleft()
    gpu = None
    if isinstance(detector, GpuDetector):
        version = load_tensorrt()[0].__version__
        gpu = GpuUsage(
            name=detector.gpu.name,
            tensorrt=version,
            memory_mb=detector.get_device_memory_mb(),
            graph=detector.uses_graph,
        )
    return (last_cycle - first_cycle) / (end_s - start_s), gpu


def _trace_memory(workload: Workload) -> dict[str, MemoryUsage | None]:
    """Run the line on the virtual clock, and return the memory usage of each stage."""
    cv2.setNumThreads(1)
    stages = StageTimers(timer_type=AllocationTracer)
    cycle_samples_s = stages.exposure_to_decision.samples_s
    with _open_benchmark_line(workload, stages, UNTRACED_CYCLE_COUNT + TRACED_CYCLE_COUNT, realtime=False) as (line, _):

        def is_finished() -> bool:
            if len(cycle_samples_s) >= UNTRACED_CYCLE_COUNT and not tracemalloc.is_tracing():
                tracemalloc.start()
            return len(cycle_samples_s) >= UNTRACED_CYCLE_COUNT + TRACED_CYCLE_COUNT

        line.run(is_finished)
        tracemalloc.stop()
    return {
        name: stage.get_memory_usage() if isinstance(stage, AllocationTracer) else None
        for name, stage in stages.get_timers_by_name().items()
    }


@contextmanager
def _open_benchmark_line(
    workload: Workload, stages: StageTimers, cycle_count: int, *, realtime: bool
) -> Iterator[tuple[Line, Detector]]:
    """Open a started line on mock pins. The simulator's plant, if used, has items for `cycle_count` cycles."""
    config = changed(workload.config, items={"looks": OBSERVATIONS_PER_ITEM})
    with ExitStack() as stack:
        # On the virtual clock, which cannot wait for a camera, the camera is read through an iterator.
        frames = None if workload.use_camera and realtime else workload.open_frames()
        config = sources.adapt_config_to_frame(config, next(frames)) if frames else config
        detector = loading.open_detector(config, stages)
        if workload.use_camera and realtime:
            allocate = detector.gpu.allocate_frame_memory if isinstance(detector, GpuDetector) else None
            real_time = RealTimeScheduler()
            config = _remove_sensors(config)
            hardware = Hardware(
                partial(open_camera, config.camera, allocate), create_mock_pin_factory(real_time), real_time
            )
        elif frames is None:
            plant = sim.make_plant(config, seconds=10 + cycle_count * 30 / config.belt.speed_mm_s, lead_in=False)
            hardware = stack.enter_context(sim.connect_plant(plant, realtime=realtime))
        else:
            stack.enter_context(closing(frames))
            stack.enter_context(_convert_video_faults() if workload.video_path else nullcontext())
            clock = RealTimeScheduler() if realtime else VirtualClock()
            camera = sources.IteratorFrameSource(frames, clock)
            config = _remove_sensors(config)
            hardware = Hardware(lambda: nullcontext(camera), create_mock_pin_factory(clock), clock)
        detector = sim.prepare_detector(detector, config, hardware.clock)
        if realtime:
            for stage in stages.get_timers_by_name().values():
                stage.samples_s.clear()
            stages.gpu.clear()
        journal_path = Path(stack.enter_context(TemporaryDirectory())) / "journal.sqlite"
        line = stack.enter_context(factory.open_line(config, hardware, detector, journal_path, stages))
        line.interlock.submit_request("start", "bench")
        yield line, detector


@contextmanager
def _convert_video_faults() -> Iterator[None]:
    """Raise InputError for a camera fault, which is how the line reports a damaged video file."""
    try:
        yield
    except MachineFault as fault:
        if fault.name.startswith("camera_"):
            raise InputError(str(fault)) from fault
        raise


def _remove_sensors(config: MovingMachine) -> MovingMachine:
    """Return `config` without safety inputs, an encoder or a camera odometer: these mock pins move no belt."""
    drive_pin = config.belt.motor.pwm_pin if config.belt.motor else config.belt.permit_pin
    stepper = config.belt.stepper or StepperConfig(step_pin=drive_pin or 0, steps_per_mm=1)
    belt = config.belt.model_copy(update={"stepper": stepper, "motor": None, "encoder": None, "permit_pin": None})
    if isinstance(belt, BeltConfig):
        belt = belt.model_copy(update={"camera_odometry": False})
    return config.model_copy(update={"belt": belt, "safety": SafetyConfig()})
