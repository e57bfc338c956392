"""Shared driver logic: keep only the newest frame, timestamp it, count dropped frames, and lease it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from math import isclose
from threading import Lock
from time import monotonic, sleep
from typing import Any

from edge.config.camera import LineCameraConfig
from edge.config.camera_source import SourceConfig
from edge.core.arrays import ImageArray
from edge.core.buffers import BufferPool
from edge.core.errors import InputError, MachineFault
from edge.core.frame import Frame, PixelFormat, SourceInfo
from edge.sources.drivers.timestamps import FrameGapDetector, TimestampReference, TimestampValidator
from edge.sources.duplicate_frames import DuplicateFrameDetector, compute_fingerprint

BufferAllocator = Callable[[int], ImageArray]  # takes a size in bytes and returns page-aligned memory
FIRST_FRAME_TIMEOUT_S = 7.0  # reopening must finish within the vision loop's watchdog timeout
POLL_MARGIN_S = 0.025  # slightly more than the vision loop's longest poll interval
MAX_LATE_FRAMES = 30
TRIGGER_PAUSE_S = 1.0  # a longer gap from a triggered camera is a pause of the trigger, not dropped frames
FRAME_RATE_TOLERANCE = 0.01  # accepts 29.97 for 30
EXPOSURE_TOLERANCE = 0.1


@dataclass(slots=True)
class CapturedBuffer:
    """A buffer that the driver has filled."""

    map_pixels: Callable[[], AbstractContextManager[ImageArray]]  # maps the buffer in the layout of `Frame.buffer`
    release_buffer: Callable[[], None]
    timestamp_s: float | None
    timestamp_reference: TimestampReference
    sequence_number: int | None = None  # the driver's frame counter, if its gaps indicate dropped frames
    exposure_s: float | None = None  # where the driver reports it
    is_complete: bool = True


@dataclass(slots=True)
class _PendingFrame:
    capture: CapturedBuffer
    sequence: int
    exposed_at_s: float
    arrived_s: float
    is_duplicate: bool


class CameraDriver(ABC):
    """Base class of the cameras that implement `FrameSource`.

    A subclass calls `_receive_buffer` with every buffer, from `_poll_driver` or from its library's thread.
    """

    pixel_format: PixelFormat
    limited_range: bool
    transfer_method: str  # a description for the self-test

    def __init__(self, name: str, config: LineCameraConfig, source: SourceConfig) -> None:
        self.name = name
        self._config = config
        self._source = source
        self.info = SourceInfo(latency_s=config.latency_s)
        self.last_frame_s = self._get_time_s()
        self.dropped_frames = 0
        self.received_frames = 0
        self._period_s = 1 / config.fps
        self._timestamp_validator = TimestampValidator(self.last_frame_s, self._period_s)
        self._gap_detector = FrameGapDetector(self._period_s)
        self._sequence = -1
        self._late_frame_count = 0
        self._pending_frame: _PendingFrame | None = None
        self._failure: Exception | None = None
        self._lock = Lock()
        self._buffer_pool = BufferPool()
        self._duplicate_detector = DuplicateFrameDetector()

    @property
    def has_trusted_timestamps(self) -> bool:
        """Whether the driver's timestamps are used. Otherwise the less accurate arrival time is."""
        return self._timestamp_validator.is_trusted

    @contextmanager
    def acquire_frame(self, not_before_s: float) -> Iterator[Frame | None]:
        """Lease the newest unseen frame, or yield None if none was exposed at or after `not_before_s`. Never blocks."""
        self._poll_and_raise_failure()
        pending = self._swap_pending_frame(None)
        if pending is None:
            yield None
            return
        try:
            # If no newer frame has arrived by now, the driver had no free buffer for it.
            is_stale = self._get_time_s() - pending.arrived_s > 2 * self._period_s + POLL_MARGIN_S
            if is_stale or pending.exposed_at_s < not_before_s:
                yield None
                return
            with pending.capture.map_pixels() as pixels:
                frame = Frame(
                    pixels,
                    self.pixel_format,
                    self._config.width_px,
                    self._config.height_px,
                    exposed_at_s=pending.exposed_at_s,
                    sequence=pending.sequence,
                    limited_range=self.limited_range,
                    buffer_pool=self._buffer_pool,
                    is_duplicate=pending.is_duplicate,
                )
                del pixels
                try:
                    yield frame
                finally:
                    frame.invalidate()
        finally:
            try:
                pending.capture.release_buffer()
            except MachineFault as fault:  # this frame was valid, so the next call raises the fault
                self._failure = fault

    def wait_for_first_frame(self) -> None:
        """Block until a complete frame has arrived, or raise MachineFault after FIRST_FRAME_TIMEOUT_S."""
        deadline_s = monotonic() + FIRST_FRAME_TIMEOUT_S
        while not self.received_frames:
            if monotonic() > deadline_s:
                raise self._create_timeout_fault(FIRST_FRAME_TIMEOUT_S)
            sleep(0.005)
            self._poll_and_raise_failure()
        self._poll_and_raise_failure()
        self.dropped_frames = 0  # a stream's first buffers are often partial

    @abstractmethod
    def _poll_driver(self) -> None:
        """Collect the filled buffers, or raise the driver's error. Never blocks."""

    def _create_timeout_fault(self, timeout_s: float) -> MachineFault:
        received_description = "only damaged frames" if self.dropped_frames else "no frame"
        return MachineFault(
            f"The camera {self.name} has sent {received_description} in {timeout_s:.0f} s. "
            "Check its cable and power, and that it is not waiting for a trigger."
        )

    def _get_time_s(self) -> float:
        return monotonic()

    def _poll_and_raise_failure(self) -> None:
        self._poll_driver()
        if self._failure:
            raise self._failure

    def _receive_buffer(
        self, capture: CapturedBuffer, since_s: float | None = None, *, is_consumer_overrun: bool = False
    ) -> None:
        """Timestamp and count a buffer, and make it the pending frame if it is usable.

        `since_s` is the earliest possible arrival time, for a polled driver. `is_consumer_overrun` means that a gap
        before this buffer was caused by a full queue, and is not counted as dropped frames.
        """
        now_s = self._get_time_s()
        since_s = now_s if since_s is None else since_s
        exposed_at_s, is_usable = (
            self._estimate_exposure_time(capture, since_s, now_s) if capture.is_complete else (0.0, False)
        )
        if capture.sequence_number is None:
            sequence_step = self._gap_detector.count_frames_by_time(
                capture.timestamp_s if capture.timestamp_s and self.has_trusted_timestamps else now_s
            )
            is_consumer_overrun = (
                self._config.trigger is not None and (sequence_step - 1) * self._period_s > TRIGGER_PAUSE_S
            )
        else:
            sequence_step = self._gap_detector.count_frames_by_sequence(capture.sequence_number)
        self._sequence += sequence_step
        if not is_consumer_overrun:
            self.dropped_frames += sequence_step - 1
        if capture.is_complete:
            self.last_frame_s = exposed_at_s
            self.received_frames += 1
        else:
            self.dropped_frames += 1
        # Only this method sees every frame, so only it can detect a duplicate of a skipped frame.
        is_duplicate = (
            capture.is_complete
            and not self.info.is_compressed
            and self._duplicate_detector.is_duplicate(self._compute_fingerprint(capture))
        )
        if not is_usable:
            capture.release_buffer()
            return
        arrived_s = max(
            since_s, exposed_at_s - self._compute_mid_exposure_offset_s(TimestampReference.READOUT_END, capture)
        )
        if previous := self._swap_pending_frame(
            _PendingFrame(capture, self._sequence, exposed_at_s, arrived_s, is_duplicate)
        ):
            previous.capture.release_buffer()

    def _compute_fingerprint(self, capture: CapturedBuffer) -> int:
        with capture.map_pixels() as pixels:
            return compute_fingerprint(pixels)

    def _estimate_exposure_time(self, capture: CapturedBuffer, since_s: float, now_s: float) -> tuple[float, bool]:
        """Return the mid-exposure time, and whether it is both accurate and recent enough to use."""
        if not self._timestamp_validator.validate_timestamp(capture.timestamp_s, now_s) or capture.timestamp_s is None:
            exposed_at_s = (since_s + now_s) / 2 + self._compute_mid_exposure_offset_s(
                TimestampReference.READOUT_END, capture
            )
            return min(exposed_at_s, now_s), now_s - since_s <= max(self._period_s, POLL_MARGIN_S)
        delay_s = since_s - capture.timestamp_s
        self._late_frame_count = self._late_frame_count + 1 if delay_s > self._timestamp_validator.max_age_s else 0
        if self._late_frame_count > MAX_LATE_FRAMES:
            self._failure = MachineFault(
                f"Frames from the camera {self.name} arrive {1000 * delay_s:.0f} ms after their timestamps. "
                "Lower its resolution or camera.fps, and remove any queue from its pipeline.",
                "camera_late",
            )
        exposed_at_s = capture.timestamp_s + self._compute_mid_exposure_offset_s(capture.timestamp_reference, capture)
        return min(exposed_at_s, now_s), self._late_frame_count == 0

    def _compute_mid_exposure_offset_s(self, reference: TimestampReference, capture: CapturedBuffer) -> float:
        """Return the offset from a timestamp taken at `reference` to the middle of the exposure."""
        exposure_s = capture.exposure_s or self._config.exposure_ms / 1000
        return (
            reference.compute_mid_exposure_offset_s(exposure_s, self._config.readout_ms / 1000)
            - self._source.delay_ms / 1000
        )

    def _swap_pending_frame(self, pending: _PendingFrame | None) -> _PendingFrame | None:
        with self._lock:
            previous, self._pending_frame = self._pending_frame, pending
        return previous

    def _release_pending_frame(self) -> None:
        if pending := self._swap_pending_frame(None):
            pending.capture.release_buffer()

    def _merge_controls(self, derived_controls: dict[str, Any], user_controls: dict[str, Any]) -> dict[str, Any]:
        """Return the user's controls followed by those derived from other config keys, or raise on a conflict."""
        if conflicts := sorted(derived_controls.keys() & user_controls.keys()):
            raise InputError(
                f"camera.source.controls sets {conflicts[0]}, which already follows from the camera's other keys. "
                "Remove it, and use fps, exposure_ms, lock_exposure, gain or device."
            )
        return user_controls | derived_controls

    def _check_exposure(self, nearest_ms: float) -> None:
        if not isclose(nearest_ms, exposure_ms := self._config.exposure_ms, rel_tol=EXPOSURE_TOLERANCE):
            raise self._create_unsupported_error(
                f"expose for {exposure_ms:g} ms", f"The nearest exposure_ms is {nearest_ms:g}."
            )

    def _create_unsupported_error(self, operation: str, remedy: str) -> InputError:
        return InputError(f"The camera {self.name} cannot {operation}. {remedy}")

    @property
    def _mode_description(self) -> str:
        config = self._config
        return f"{config.width_px}x{config.height_px} at {config.fps:g} fps"
