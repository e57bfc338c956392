"""A camera with injected faults, beneath the `CameraDriver` code that every real driver shares."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from enum import Enum, auto
from functools import lru_cache
from math import floor
from random import Random
from typing import NamedTuple

import numpy as np

from edge.config.camera import LineCameraConfig
from edge.config.camera_source import SourceConfig
from edge.core.arrays import ImageArray
from edge.core.clock import Clock
from edge.core.errors import MachineFault
from edge.core.frame import Frame
from edge.sim.campaign.plan import FaultPlan
from edge.sim.virtual import TRANSFER_LATENCY_S
from edge.sim.webcam import TIMESTAMP_JITTER_S
from edge.sources.drivers.base import CameraDriver, CapturedBuffer
from edge.sources.drivers.timestamps import TimestampReference

BLANK_EXPOSURE = -1  # sentinel for an exposure index
BUFFER_COUNT = 4
BLACK_LEVEL = 16
DARK_ATTENUATION = 40  # ambient light remains when the lamp fails


class Corruption(Enum):
    TRUNCATED = auto()
    UNDECODABLE = auto()
    BLANK = auto()


class TransmittedFrame(NamedTuple):
    exposure_index: int  # the exposure that it shows, which is an earlier one if the camera repeats
    corruption: Corruption | None
    timestamp_s: float  # of the middle of the exposure


class FaultInjectingCamera:
    """The sensor, which outlives each opened driver. Exposures are indexed from time 0, and rendered on demand."""

    def __init__(
        self,
        config: LineCameraConfig,
        plan: FaultPlan,
        clock: Clock,
        render_yuyv: Callable[[int, float], ImageArray],
        is_capturing: Callable[[], bool] = lambda: True,
    ) -> None:
        self.config = config
        self.plan = plan
        self.clock = clock
        self.is_capturing = is_capturing
        self._render_yuyv = render_yuyv
        self.render_image = lru_cache(BUFFER_COUNT)(self._render_exposure)
        self._sent_exposures: deque[int] = deque(maxlen=BUFFER_COUNT)
        self.acquired_exposure = BLANK_EXPOSURE  # the exposure that the last acquired frame showed

    @contextmanager
    def open_camera(self) -> Iterator[CameraDriver]:
        self.check_connection(self.clock())
        self._sent_exposures = deque(list(self._sent_exposures)[-1:], BUFFER_COUNT)  # a new driver has new buffers
        yield _SimulatedDriver(self)

    def check_connection(self, since_s: float) -> None:
        """Raise MachineFault if the camera has been unplugged at any time since `since_s`."""
        now_s = self.clock()
        if any(fault.start_s <= now_s and since_s < fault.end_s for fault in self.plan.select_faults("lost_camera")):
            self._sent_exposures.clear()
            raise MachineFault("The camera has been unplugged.")

    def get_exposure_time_s(self, index: int) -> float:
        return index / self.config.fps

    def compute_arrival_time_s(self, index: int) -> float:
        exposed_s = self.get_exposure_time_s(index)
        delay = self.plan.find_active_fault(exposed_s, "late_frames")
        readout_s = (self.config.exposure_ms + self.config.readout_ms) / 2000
        return exposed_s + readout_s + TRANSFER_LATENCY_S + (delay.magnitude if delay else 0)

    def is_dark(self, index: int) -> bool:
        return self.plan.find_active_fault(self.get_exposure_time_s(index), "dark") is not None

    def transmit_frame(self, index: int) -> TransmittedFrame | None:
        """Return what the driver receives as frame `index`, or None if that frame is lost."""
        time_s = self.get_exposure_time_s(index)
        rng = Random(self.plan.seed << 32 | index)

        def is_affected(kind: str) -> bool:
            fault = self.plan.find_active_fault(time_s, kind)
            return fault is not None and rng.random() < fault.magnitude

        is_silent = self.plan.find_active_fault(time_s, "silent_camera")
        if is_affected("dropped_frames") or is_silent or not self.is_capturing():
            return None
        exposure_index = index
        freeze = self.plan.find_active_fault(time_s, "frozen_camera")
        if self._sent_exposures and (freeze or is_affected("repeated_frames")):
            cycle_length = round(freeze.magnitude) if freeze else 1
            exposure_index = self._sent_exposures[-min(cycle_length, len(self._sent_exposures))]
        corruption = rng.choice(list(Corruption)) if is_affected("corrupt_frames") else None
        if corruption is None:
            self._sent_exposures.append(exposure_index)
        elif corruption is Corruption.BLANK:
            exposure_index = BLANK_EXPOSURE
        return TransmittedFrame(exposure_index, corruption, time_s + rng.gauss(0, TIMESTAMP_JITTER_S))

    def _render_exposure(self, index: int) -> ImageArray:
        if index == BLANK_EXPOSURE:
            return np.full((self.config.height_px, self.config.width_px, 2), 128, np.uint8)
        yuyv = self._render_yuyv(index, self.get_exposure_time_s(index))
        if self.is_dark(index):
            yuyv[..., 0] = BLACK_LEVEL + (yuyv[..., 0] - BLACK_LEVEL) // DARK_ATTENUATION
        return yuyv


class _SimulatedDriver(CameraDriver):
    """Receives each frame at its arrival time, like a driver that has its own capture thread."""

    pixel_format = "YUYV"
    limited_range = True
    transfer_method = "simulated"

    def __init__(self, camera: FaultInjectingCamera) -> None:
        self._camera = camera
        self._polled_s = camera.clock()
        self._arrival_s: float | None = None
        self._frame_index = floor(camera.clock() * camera.config.fps) + 1
        self._arriving_frame = TransmittedFrame(BLANK_EXPOSURE, None, 0)
        self._is_acquired_undecodable = False
        super().__init__("of the campaign", camera.config, SourceConfig(driver="v4l2", controls={}))

    @contextmanager
    def acquire_frame(self, not_before_s: float) -> Iterator[Frame | None]:
        with super().acquire_frame(not_before_s) as frame:
            if frame and self._is_acquired_undecodable:
                frame.buffer = frame.buffer.ravel()
                frame.pixel_format = "MJPEG"
            yield frame

    def _get_time_s(self) -> float:
        return self._arrival_s or self._camera.clock()

    def _poll_driver(self) -> None:
        camera = self._camera
        camera.check_connection(self._polled_s)
        while (arrival_s := max(camera.compute_arrival_time_s(self._frame_index), self._polled_s)) <= camera.clock():
            if transmitted := camera.transmit_frame(self._frame_index):
                self._arrival_s = self._polled_s = arrival_s
                self._arriving_frame = transmitted
                self._receive_buffer(self._create_buffer(transmitted))
            self._frame_index += 1
            self._arrival_s = None
        self._polled_s = camera.clock()

    def _create_buffer(self, transmitted: TransmittedFrame) -> CapturedBuffer:
        def map_pixels() -> nullcontext[ImageArray]:
            self._camera.acquired_exposure = transmitted.exposure_index
            self._is_acquired_undecodable = transmitted.corruption is Corruption.UNDECODABLE
            return nullcontext(self._camera.render_image(transmitted.exposure_index))

        config, reference = self._camera.config, TimestampReference.READOUT_END
        offset_s = reference.compute_mid_exposure_offset_s(config.exposure_ms / 1000, config.readout_ms / 1000)
        return CapturedBuffer(
            map_pixels,
            lambda: None,
            transmitted.timestamp_s - offset_s,
            reference,
            self._frame_index,
            is_complete=transmitted.corruption is not Corruption.TRUNCATED,
        )

    def _compute_fingerprint(self, capture: CapturedBuffer) -> int:
        """Return the exposure index: frames of one exposure have the same bytes, so none has to be rendered."""
        if self._arriving_frame.corruption is Corruption.UNDECODABLE:
            return -2 - self._frame_index  # unique
        return self._arriving_frame.exposure_index
