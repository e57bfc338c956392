"""Check the computer: CUDA kernels, TensorRT engine, maximum belt speed, thread priority and throttling."""

from collections.abc import Iterator
from dataclasses import replace
from math import floor
from time import perf_counter

import numpy as np

import edge
from edge.config import timing_budget
from edge.config.load import changed
from edge.config.schema import Machine, MovingMachine
from edge.control.governor import compute_max_speed_mm_s
from edge.core.clock import NO_REALTIME_PRIORITY_WARNING, can_set_realtime_priority
from edge.core.detections import Detector
from edge.core.frame import Frame
from edge.inference import loading
from edge.inference.backends.tensorrt.device import Gpu, GpuUnavailableError
from edge.inference.backends.tensorrt.engine_file import EngineFile
from edge.pipeline.factory import create_pipeline
from edge.tracking.triggers import DistanceTrigger

from ...common.speed_limit import find_max_valid_speed
from ...export.agreement import compare_detectors
from ...profiling.board import SensorMonitor
from ...profiling.gpu import CudaReconstruction
from .check_result import CheckResult, create_check_result, create_skipped_result

TIMING_DURATION_S = 3.0
MIN_CYCLE_COUNT = 3


def check_kernels(config: Machine, frame: Frame) -> Iterator[CheckResult]:
    """Compare the CUDA reconstruction of `frame` with the CPU's, in every channel mode."""
    try:
        gpu = Gpu()
    except GpuUnavailableError:
        if loading.is_engine_file(loading.get_model_path(config)):
            raise
        yield create_skipped_result("CUDA kernels", "there is no usable GPU, and this config needs none")
        return
    bgr = np.ascontiguousarray(config.camera.roi.crop_image(frame.get_bgr()))
    mismatch_fractions = {}
    with gpu.activate_context():
        for mode in edge.MODES:
            gpu_planes = CudaReconstruction(gpu, bgr, mode).compute_planes()
            mismatch_fractions[mode] = (np.abs(gpu_planes - edge.reconstruct(bgr, mode).astype(int)) > 2).mean()
    gpu.close()
    # Each backend is within one level of the reference. Canny's output is binary, so a few pixels may differ.
    failed_modes = [
        mode for mode, fraction in mismatch_fractions.items() if fraction > (0.002 if mode == "ggcanny" else 0)
    ]
    detail = (
        f"{', '.join(failed_modes)} differ from the CPU's"
        if failed_modes
        else f"all {len(edge.MODES)} modes match the CPU's"
    )
    yield create_check_result(
        "CUDA kernels", not failed_modes, f"{detail} on {gpu.name}", "Reinstall JetPack's CUDA, and build pycuda again."
    )


def check_engine(config: Machine, detector: Detector, frames: list[Frame]) -> Iterator[CheckResult]:
    """Compare a TensorRT engine's detections on `frames` with those of its source ONNX model."""
    if not loading.is_engine_file(path := loading.get_model_path(config)):
        yield create_skipped_result("engine", f"{path.name} is not an engine, and runs on the CPU")
        return
    engine = EngineFile.read(path)
    if (source := engine.find_source()) is None:
        yield create_skipped_result("engine", "the ONNX file that it was built from is not in the same directory")
        return
    reference = loading.open_detector(changed(config, model={"path": source, **engine.get_preprocessing_settings()}))
    agreement = compare_detectors(reference, detector, iter(frames), config.camera.roi)
    if agreement.is_conclusive or agreement.is_degraded:
        detail = str(agreement).replace(" held-back", "")
        yield create_check_result(
            "engine", not agreement.is_degraded, detail, f"Build it again: {engine.rebuild_command}"
        )
    else:
        yield create_skipped_result(
            "engine", "too few items are in view to compare it with its ONNX; put more under the camera"
        )


def measure_cycle_duration_s(config: Machine, detector: Detector, frames: list[Frame]) -> float:
    """Return the 90th percentile of an inference cycle's duration, from decoding to tracking, on the slowest frame."""
    size_px = (config.camera.width_px, config.camera.height_px)
    durations_by_frame_s: list[list[float]] = [[] for _ in frames]
    deadline_s = perf_counter() + TIMING_DURATION_S
    while perf_counter() < deadline_s or len(durations_by_frame_s[0]) <= MIN_CYCLE_COUNT:
        for frame, durations_s in zip(frames, durations_by_frame_s, strict=True):
            pipeline = create_pipeline(config, detector, size_px, trigger=DistanceTrigger(1, 1))
            start_s = perf_counter()
            pipeline.update_tracks(pipeline.measure_frame(replace(frame), 0, 1), 0)
            pipeline.flush()
            durations_s.append(perf_counter() - start_s)
    return max(float(np.percentile(durations_s[1:], 90)) for durations_s in durations_by_frame_s)


def check_speed(config: MovingMachine, cycle_duration_s: float, frame_age_s: float) -> CheckResult:
    """Check `belt.speed_mm_s` against the maximum that vision sustains and that is valid at the measured latency."""
    measured_config = config.model_copy(
        update={"belt": config.belt.model_copy(update={"decision_ms": 1000 * (frame_age_s + cycle_duration_s)})}
    )
    max_speed_mm_s, cause = find_max_valid_speed(
        measured_config,
        compute_max_speed_mm_s(
            timing_budget.compute_timing_budget(config), cycle_duration_s, frame_age_s + cycle_duration_s
        ),
    )
    detail = (
        f"up to {floor(max_speed_mm_s)} mm/s, with inference cycles of {1000 * cycle_duration_s:.0f} ms; "
        f"the limit is {cause or 'vision'}"
    )
    remedy = (
        "Lower belt.speed_mm_s to that, or use a smaller camera.zone, a faster model or outlets further downstream."
    )
    return create_check_result("belt speed", config.belt.speed_mm_s <= max_speed_mm_s + 0.5, detail, remedy)


def check_priority() -> CheckResult:
    """Check that the control thread can be given real-time priority."""
    cause, _, remedy = NO_REALTIME_PRIORITY_WARNING.partition(". ")
    is_granted = can_set_realtime_priority()
    return create_check_result(
        "priority", is_granted, "the control thread has real-time priority" if is_granted else cause, remedy
    )


def check_throttling(monitor: SensorMonitor) -> CheckResult:
    """Check that the board did not throttle while `monitor` was sampling."""
    causes = monitor.get_conditions().throttled
    if causes is None:
        return create_skipped_result("throttling", "this computer does not report it")
    remedy = (
        "Fit a fan and the board's official power supply. On a Jetson, choose a power mode within the supply's rating."
    )
    return create_check_result("throttling", not causes, ", ".join(causes) or "none under load", remedy)
