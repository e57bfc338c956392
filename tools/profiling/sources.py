"""Frame sources that replace the simulator in a benchmark: a video file or a real camera."""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path
from time import monotonic, perf_counter, sleep

import numpy as np

from edge.config.camera import LineCameraConfig, RoiConfig
from edge.config.load import changed
from edge.config.schema import MovingMachine
from edge.core.clock import Clock
from edge.core.errors import InputError
from edge.core.frame import Frame, SourceInfo
from edge.sources.drivers import open_camera
from edge.sources.monitor import POLL_INTERVAL_S, CameraMonitor
from edge.sources.video import VideoReader

CONFIGURED_CAMERA = "config"


class IteratorFrameSource:
    """Adapts a frame iterator to the frame source interface.

    The iterator gives each frame's age in `exposed_at_s`, which is converted to a time on `clock`.
    """

    dropped_frames = 0
    info = SourceInfo(is_live=False)

    def __init__(self, frames: Iterator[Frame], clock: Clock) -> None:
        self._frames = frames
        self._clock = clock

    @property
    def last_frame_s(self) -> float:
        return self._clock()  # a stalled iterator raises from next() instead

    @contextmanager
    def acquire_frame(self, not_before_s: float) -> Iterator[Frame | None]:
        frame = next(self._frames) if self._clock() >= not_before_s else None
        if frame:
            frame.exposed_at_s = self._clock() - frame.exposed_at_s
        yield frame


def read_looped_video(path: Path) -> Generator[Frame, None, None]:
    """Yield the frames of `path` in an endless loop, with each frame's decoding time as its age."""
    video = VideoReader(path)
    frame_numbers = count()
    while True:
        start_s = perf_counter()
        for frame in video.read_frames(use_prefetch=False):
            frame.exposed_at_s = frame.fetch_duration_s = perf_counter() - start_s
            number_bits = np.unpackbits(np.array([next(frame_numbers)], np.uint32).view(np.uint8))[
                : frame.width_px, None
            ]
            # Make each frame unique. Otherwise a short or static clip is detected as a frozen camera.
            frame.buffer[0, : len(number_bits)] = 255 * number_bits
            yield frame
            start_s = perf_counter()


def override_camera_device(config: MovingMachine, device: Path) -> MovingMachine:
    """Return `config` with the value of --camera as its camera source."""
    source = config.camera.source
    trigger = config.camera.trigger
    if str(device) == CONFIGURED_CAMERA:
        overrides = {}
    elif source and source.driver == "v4l2":
        overrides = {"source": source.model_dump() | {"device": str(device)}}
    else:  # a camera that the config does not describe keeps its current settings
        overrides = {"source": {"driver": "v4l2", "device": str(device), "lock_exposure": False}}
        trigger = None
    if trigger:
        raise InputError("A triggered camera needs pulses, and the benchmark drives no pin. Remove camera.trigger.")
    return changed(config, camera=overrides | {"trigger": None})


def read_camera_frames(config: LineCameraConfig) -> Generator[Frame, None, None]:
    """Yield camera frames with their age in `exposed_at_s`. Each is valid until the next is requested."""
    with closing(CameraMonitor(lambda: open_camera(config), config, monotonic)) as camera:
        while True:
            with camera.acquire_frame(not_before_s=0) as frame:
                if frame:
                    frame.exposed_at_s = monotonic() - frame.exposed_at_s
                    yield frame
            sleep(POLL_INTERVAL_S)


def adapt_config_to_frame(config: MovingMachine, frame: Frame) -> MovingMachine:
    """Return `config` adapted to the frame's size: if that differs, the whole frame spans the configured ROI."""
    camera = config.camera
    if (frame.width_px, frame.height_px) == (camera.width_px, camera.height_px):
        return config
    span_mm = camera.camera_model.compute_span_mm(camera.roi)
    along_px = (frame.width_px, frame.height_px)[camera.camera_model.along_axis]
    changes = {
        "width_px": frame.width_px,
        "height_px": frame.height_px,
        "zone": RoiConfig(),
        "px_per_mm": along_px / (span_mm[1] - span_mm[0]),
    }
    return config.model_copy(update={"camera": camera.copy_without_scale().model_copy(update=changes)})
