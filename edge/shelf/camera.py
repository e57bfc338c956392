"""Captures images with the shelf's camera. The camera and the lamp are on only during a capture."""

from math import inf
from typing import NamedTuple, Protocol

from edge.config.shelf import ShelfConfig
from edge.control.timed_output import TimedOutput
from edge.core.arrays import ImageArray
from edge.core.clock import Clock
from edge.core.errors import InputError, MachineFault
from edge.sources.monitor import CameraMonitor

POLL_INTERVAL_S = 0.02
RETRY_INTERVAL_S = 600.0
FRAME_TIMEOUT_S = 20.0  # after the settling time; the control loop then switches the lamp off


class ImageFileSignature(NamedTuple):
    """Identifies a processed file. It is stored as a JSON array, so the order of its fields is part of format 1."""

    name: str
    stamp: str  # its size and modification time
    digest: str


class AcquiredImage(NamedTuple):
    taken_at: float  # Unix seconds
    image: ImageArray | None  # BGR
    failure: tuple[str, str] | None = None  # if there is no image: the reason's name, and a message
    signature: ImageFileSignature | None = None


class ShelfImageSource(Protocol):
    @property
    def due_s(self) -> float:
        """The time of the next poll."""

    @property
    def pending_count(self) -> int:
        """The number of images that are available now."""

    def poll_image(self, now_s: float) -> AcquiredImage | None: ...

    def handle_invalid_image(self, now_s: float) -> None:
        """Report that the last image was invalid, so that the source can retry early."""

    def suspend_capture(self) -> None: ...


class IntervalCamera:
    """Captures an image every `interval_s`. A camera fault only skips that image, because nothing moves."""

    def __init__(
        self, shelf: ShelfConfig, camera: CameraMonitor, lamp: TimedOutput, clock: Clock, wall_clock: Clock
    ) -> None:
        self._shelf = shelf
        self._camera = camera
        self._lamp = lamp
        self._clock = clock
        self._wall_clock = wall_clock
        self._settled_s: float | None = None
        self._requested_s: float | None = None
        self.due_s = clock()

    @property
    def pending_count(self) -> int:
        return int(self._requested_s is not None or self._clock() >= self.due_s)

    def poll_image(self, now_s: float) -> AcquiredImage | None:
        if now_s < self.due_s:
            return None
        if self._requested_s is None:
            self._requested_s = now_s
            self._lamp.set_off_deadline(now_s + self._shelf.settle_s + FRAME_TIMEOUT_S)
        self.due_s = now_s + POLL_INTERVAL_S
        requested_s = self._requested_s
        try:
            acquired = self._capture_image(now_s)
        except (MachineFault, InputError) as fault:
            acquired = AcquiredImage(self._wall_clock(), None, (getattr(fault, "name", "camera_lost"), str(fault)))
        if acquired:
            self.suspend_capture()
            self.due_s = requested_s + self._shelf.interval_s
        return acquired

    def handle_invalid_image(self, now_s: float) -> None:
        self.due_s = min(self.due_s, now_s + RETRY_INTERVAL_S)

    def suspend_capture(self) -> None:
        self._lamp.set_off_deadline(-inf)
        self._settled_s = self._requested_s = None
        self._camera.close()

    def _capture_image(self, now_s: float) -> AcquiredImage | None:
        if now_s >= self._lamp.on_until_s:
            raise MachineFault("The camera gave no picture in time. Check its cable and power.", "camera_stalled")
        if not self._lamp.is_on:
            return None
        if self._settled_s is None:
            self._camera.close()  # a camera opened in the dark has locked its exposure and white balance for the dark
            self._camera.open()
            self._settled_s = self._clock() + self._shelf.settle_s
        with self._camera.acquire_frame(self._settled_s) as frame:
            if frame is None:
                return None
            return AcquiredImage(
                round(self._wall_clock() - (self._clock() - frame.exposed_at_s), 2), frame.get_bgr().copy()
            )
