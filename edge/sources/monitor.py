"""Monitor a camera's health. A stall, a frozen image or a disconnection raises a named fault; it reopens later."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from math import inf
from time import perf_counter
from typing import Protocol

from edge.config.camera import CameraConfig
from edge.core.clock import Clock
from edge.core.errors import InputError, MachineFault
from edge.core.frame import Frame, FrameSource, SourceInfo
from edge.sources.duplicate_frames import FINGERPRINT_ROW_STEP, DuplicateFrameDetector, compute_fingerprint
from edge.sources.illumination import IlluminationMonitor

CameraFactory = Callable[..., AbstractContextManager[FrameSource]]
FRAME_TIMEOUT_S = 2.0
TIMEOUT_FRAMES = 3
STARTUP_GRACE_S = 3.0  # added to the timeout while the camera starts
REPORT_INTERVAL_S = 1.0
POLL_INTERVAL_S = 0.002


def discard_event(*_: object, **__: object) -> None:
    """Ignore an event. The default for commissioning and benchmarks, which have no journal."""


class FrameObserver(Protocol):
    """Receives frames that no inference cycle needs. They are not validated, so observing cannot cause a fault."""

    @property
    def due_s(self) -> float: ...

    def observe_frame(self, frame: Frame) -> None: ...


class CameraMonitor:
    """Open a camera on demand, drop its invalid frames, and raise MachineFault when it fails."""

    def __init__(
        self,
        open_camera: CameraFactory,
        config: CameraConfig,
        clock: Clock,
        log_event: Callable[..., None] = discard_event,
        *,
        monitor_illumination: bool = False,
    ) -> None:
        """Pass `monitor_illumination` only where the illumination should be constant."""
        self._open_camera = open_camera
        self._clock = clock
        self._log_event = log_event
        self._timeout_s = max(FRAME_TIMEOUT_S, TIMEOUT_FRAMES / config.fps)
        self._is_triggered = config.trigger is not None
        self._exit_stack = ExitStack()
        self._camera: FrameSource | None = None
        # The driver's own detector is discarded with the driver, and hashes JPEG headers, which may vary.
        self._duplicate_detector = DuplicateFrameDetector()
        self._timeout_start_s = self._invalid_since_s = inf
        self._last_frame_s = self._last_activity_s = -inf
        self.dropped_frames = 0  # lost by the camera or its driver, corrupt, or duplicate
        self._driver_dropped_frames = self._logged_dropped_frames = 0
        self._last_logged_s = -inf
        self.frame_observer: FrameObserver | None = None
        self._illumination = IlluminationMonitor() if monitor_illumination else None

    def open(self) -> FrameSource:
        """Return the camera, opening it if necessary."""
        if self._camera is None:
            try:
                self._camera = self._exit_stack.enter_context(self._open_camera())
            except MachineFault as fault:
                raise _to_camera_fault(fault) from None
            self._driver_dropped_frames = 0
            self._timeout_start_s = self._invalid_since_s = inf
        return self._camera

    def handle_fault(self) -> None:
        """Keep the camera idle during a machine fault.

        A fault stops the trigger pulses, and drivers time out without frames, so a triggered camera is closed.
        """
        if self._is_triggered:
            self.close()
        else:
            self.discard_frames()

    def close(self) -> None:
        self._camera = None
        self._exit_stack.close()

    def discard_frames(self) -> None:
        """Release the queued frames and suspend the timeouts, while no frame is needed."""
        self._timeout_start_s = self._invalid_since_s = inf
        with suppress(MachineFault), ExitStack() as lease:
            if self._camera:
                self._lease_frame(lease, inf)

    @contextmanager
    def acquire_frame(self, not_before_s: float) -> Iterator[Frame | None]:
        with ExitStack() as lease:
            yield self._lease_frame(lease, not_before_s)

    def capture_still(self, wait: Callable[[float], None]) -> Frame:
        """Return a copy of the first frame exposed after this call, calling `wait(seconds)` between polls."""
        self.discard_frames()  # the queued frames may be as old as the last operator prompt
        requested_s = self._clock()
        while True:
            wait(POLL_INTERVAL_S)
            with self.acquire_frame(requested_s) as frame:
                if frame:
                    return frame.copy()

    def _lease_frame(self, lease: ExitStack, not_before_s: float) -> Frame | None:
        """Lease a frame for the lifetime of `lease`. On any error, close the camera and raise a camera fault."""
        try:
            camera = self.open()
            observer = self.frame_observer
            frame = lease.enter_context(camera.acquire_frame(min(not_before_s, observer.due_s if observer else inf)))
            now_s = self._clock()
            if observer and frame and frame.exposed_at_s < not_before_s:
                observer.observe_frame(frame)
                frame = None
            return self._validate_frame(camera, frame, now_s)
        except (MachineFault, InputError) as fault:
            with suppress(MachineFault):
                lease.close()
            self.close()
            raise _to_camera_fault(fault) from None

    def _validate_frame(self, camera: FrameSource, frame: Frame | None, now_s: float) -> Frame | None:
        """Return `frame` if it is valid, update the dropped frame count, and raise when a timeout expires."""
        self._timeout_start_s = min(self._timeout_start_s, now_s + STARTUP_GRACE_S)
        # A new frame of any age resets the timeout: the camera could send no more until its buffers were released.
        if camera.last_frame_s != self._last_frame_s:
            self._last_frame_s = camera.last_frame_s
            self._last_activity_s = now_s
        idle_s = now_s - max(self._last_activity_s, self._timeout_start_s)
        if frame is None and idle_s > self._timeout_s + camera.info.reconnect_timeout_s:
            raise MachineFault("The camera has stopped sending frames. Check its cable and power.", "camera_stalled")
        if frame is not None:
            self._timeout_start_s = -inf
            if (fault := self._find_frame_fault(frame, camera.info)) is None:
                self._invalid_since_s = inf
            else:
                frame = None
                self._invalid_since_s = min(self._invalid_since_s, now_s)
                self.dropped_frames += 1
                if now_s - self._invalid_since_s > self._timeout_s:
                    raise fault
        self.dropped_frames += camera.dropped_frames - self._driver_dropped_frames
        self._driver_dropped_frames = camera.dropped_frames
        if self.dropped_frames > self._logged_dropped_frames and now_s - self._last_logged_s >= REPORT_INTERVAL_S:
            self._log_event(now_s, "dropped_frames", count=self.dropped_frames - self._logged_dropped_frames)
            self._logged_dropped_frames = self.dropped_frames
            self._last_logged_s = now_s
        return frame

    def _find_frame_fault(self, frame: Frame, info: SourceInfo) -> MachineFault | None:
        """Return the fault for a corrupt, duplicate, blank or dark frame, or None for a valid frame."""
        start_s = perf_counter()
        try:
            luma = frame.get_luma()
        except MachineFault as error:
            return MachineFault(str(error), "camera_corrupt")
        is_duplicate = not info.is_compressed and self._duplicate_detector.is_duplicate(compute_fingerprint(luma))
        is_blank = (luma[::FINGERPRINT_ROW_STEP] == luma[0, 0]).all()
        is_dark = self._illumination and not is_blank and self._illumination.has_failed(luma)
        frame.fetch_duration_s += perf_counter() - start_s
        if is_duplicate or is_blank or frame.is_duplicate:
            return MachineFault(
                "The camera image is frozen or blank. Check its lens cap and the lamp, or plug it in again.",
                "camera_frozen",
            )
        if is_dark:
            return MachineFault(
                "The camera image has gone dark. Check the lamp, and that nothing blocks the lens.", "camera_dark"
            )
        return None


def _to_camera_fault(fault: MachineFault | InputError) -> MachineFault:
    """Return `fault` as a MachineFault with a `camera_` name, by default `camera_lost`."""
    name = getattr(fault, "name", "")
    return MachineFault(str(fault), name if name.startswith("camera_") else "camera_lost")
