"""Check the camera's frame rate, timestamps, exposure and focus."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from math import inf, sqrt
from statistics import median

import cv2
import numpy as np

from edge.config.schema import Machine, MovingMachine
from edge.config.wiring import list_wires
from edge.control.signals import start_camera_trigger
from edge.core.arrays import FloatArray, ImageArray
from edge.core.frame import Frame
from edge.hardware.pins import claim_pins
from edge.hardware.wire import Wire
from edge.runtime.components import Hardware
from edge.sources.monitor import CameraMonitor

from .check_result import CheckResult, create_check_result, create_skipped_result

CAPTURE_DURATION_S = 2.0
MIN_FRAME_COUNT = 4
MIN_RATE_FRACTION = 0.9
MAX_DROPPED_FRACTION = 0.02
SATURATION_LEVEL = 250
MAX_CLIPPED_PCT = 1.0
MIN_HIGHLIGHT_LEVEL = 100
MAX_BLUR_PX = 1.5
MAX_MOTION_BLUR_FRACTION = 0.1  # of items.smallest_mm
MIN_EDGE_GRADIENT = 2.0  # gray levels per pixel, after smoothing


@dataclass(frozen=True)
class CaptureSample:
    """The statistics of a short capture."""

    frame: Frame  # the last frame captured
    fps: float
    frame_count: int
    dropped_count: int
    frame_age_s: float  # from exposure until the frame is available
    transfer_method: str
    has_trusted_timestamps: bool


def list_camera_wires(config: Machine) -> list[Wire]:
    """Return the outputs that a capture requires: trigger, strobe and lamp."""
    return [wire for wire in list_wires(dict(config)) if wire.key[0] == "camera" or "lamp" in wire.key]


def acquire_capture_sample(config: Machine, hardware: Hardware) -> CaptureSample:
    """Capture frames for `CAPTURE_DURATION_S`, with the trigger, strobe and lamp active."""
    clock = hardware.clock
    wires = list_camera_wires(config)
    monitor = CameraMonitor(hardware.open_camera, config.camera, clock)
    with claim_pins(wires, hardware.pin_factory) as pins, closing(monitor):
        start_camera_trigger(config.camera, pins)
        for lamp in (wire for wire in wires if "lamp" in wire.key):
            pins.outputs[lamp.pin].on()
        camera = monitor.open()
        sequences: list[int] = []
        exposure_times_s: list[float] = []
        ages_s: list[float] = []
        while True:
            clock.sleep(0.001)
            with monitor.acquire_frame(-inf) as frame:
                if frame:
                    sequences.append(frame.sequence)
                    exposure_times_s.append(frame.exposed_at_s)
                    ages_s.append(clock() - frame.exposed_at_s)
                    duration_s = exposure_times_s[-1] - exposure_times_s[0]
                    if len(sequences) >= MIN_FRAME_COUNT and duration_s >= CAPTURE_DURATION_S:
                        last_frame = frame.copy()
                        break
    frame_count = sequences[-1] - sequences[0]  # includes frames that this loop was too slow to acquire
    return CaptureSample(
        frame=last_frame,
        fps=max(frame_count - monitor.dropped_frames, 0) / duration_s,
        frame_count=frame_count,
        dropped_count=monitor.dropped_frames,
        frame_age_s=median(ages_s),
        transfer_method=getattr(camera, "transfer_method", "simulated"),
        has_trusted_timestamps=getattr(camera, "has_trusted_timestamps", True),
    )


def check_capture_sample(config: Machine, sample: CaptureSample) -> Iterator[CheckResult]:
    """Yield the checks of frame rate, timestamps, exposure, focus and motion blur."""
    camera = config.camera
    frame = sample.frame
    yield create_check_result(
        "camera rate",
        sample.fps >= MIN_RATE_FRACTION * camera.fps
        and sample.dropped_count <= MAX_DROPPED_FRACTION * sample.frame_count,
        f"{sample.fps:.1f} of {camera.fps:g} fps, {sample.dropped_count} dropped "
        f"({frame.pixel_format}, {sample.transfer_method})",
        "Shorten the exposure, give the camera a dedicated USB port, or lower camera.fps or the frame size.",
    )
    yield create_check_result(
        "camera times",
        sample.has_trusted_timestamps,
        f"frames arrive {1000 * sample.frame_age_s:.0f} ms after exposure"
        if sample.has_trusted_timestamps
        else "timestamps use another clock",
        "Frames are timestamped on arrival, which is less accurate. Use another driver or camera, or a slower belt.",
    )
    luma = camera.roi.crop_image(frame.get_luma())
    yield _check_exposure(luma)
    if (blur_px := estimate_edge_blur_px(luma)) is None:
        yield create_skipped_result("focus", "there is no clear edge in view; put some produce under the camera")
    else:
        remedy = (
            "Turn the lens until the produce is sharp, clean it, and lock any autofocus with camera.source.controls."
        )
        yield create_check_result("focus", blur_px <= MAX_BLUR_PX, f"edges are blurred by {blur_px:.1f} px", remedy)
    if isinstance(config, MovingMachine):
        max_exposure_ms = 1000 * MAX_MOTION_BLUR_FRACTION * config.items.smallest_mm / config.belt.speed_mm_s
        detail = f"the belt moves {config.belt.speed_mm_s * camera.exposure_ms / 1000:.1f} mm during an exposure"
        yield create_check_result(
            "motion blur",
            camera.exposure_ms <= max_exposure_ms,
            detail,
            f"Add light, and expose for {max_exposure_ms:.2g} ms at most.",
        )


def _check_exposure(luma: ImageArray) -> CheckResult:
    clipped_pct = 100 * float((luma >= SATURATION_LEVEL).mean())
    highlight_level = float(np.percentile(luma, 99.5))
    detail = f"highlights at {highlight_level:.0f} of 255, {clipped_pct:.1f}% clipped"
    if clipped_pct > MAX_CLIPPED_PCT:
        return CheckResult(
            "exposure", "fail", detail, "Clipped items measure too large. Lower the gain or exposure_ms."
        )
    remedy = "Put some produce under the camera. If it is there, add light or gain."
    return create_check_result("exposure", highlight_level >= MIN_HIGHLIGHT_LEVEL, detail, remedy)


def estimate_edge_blur_px(luma: ImageArray) -> float | None:
    """Estimate the blur of the strongest edges as a Gaussian sigma, or return None if there are no clear edges.

    The estimate compares gradients at two smoothing scales: extra smoothing weakens a sharp edge the most.
    """
    fine_px, coarse_px = 1.0, 3.0
    fine, coarse = _compute_gradient_magnitude(luma, fine_px), _compute_gradient_magnitude(luma, coarse_px)
    is_ridge = (fine >= cv2.dilate(fine, np.ones((3, 3))) * 0.97) & (
        coarse > max(MIN_EDGE_GRADIENT, 0.6 * coarse.max())
    )
    if is_ridge.sum() < 10:
        return None
    squared_ratio = max(float(np.median(fine[is_ridge] / coarse[is_ridge])) ** 2, 1.01)
    sobel_px2 = 1 / 3  # the variance that Sobel's central difference adds
    return sqrt(max((coarse_px**2 - squared_ratio * fine_px**2) / (squared_ratio - 1) - sobel_px2, 0))


def _compute_gradient_magnitude(luma: ImageArray, sigma_px: float) -> FloatArray:
    smoothed = cv2.GaussianBlur(luma.astype(np.float32), (0, 0), sigma_px)
    return np.asarray(np.hypot(*(cv2.Sobel(smoothed, cv2.CV_32F, *axis, scale=1 / 8) for axis in ((1, 0), (0, 1)))))
