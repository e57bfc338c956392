"""Shared logic of the network cameras: a receiving thread, reconnection, and timestamps from the camera's clock."""

from abc import abstractmethod
from contextlib import ExitStack
from dataclasses import replace
from math import inf
from threading import Event, Thread
from typing import TypeVar

from edge.config.camera import LineCameraConfig
from edge.config.camera_source import SourceConfig
from edge.core.errors import InputError, MachineFault
from edge.sources.drivers.base import CameraDriver, CapturedBuffer
from edge.sources.drivers.clock_offset import ClockOffsetEstimator
from edge.sources.stream_error import StreamError

RECONNECT_TIMEOUT_S = 10.0
RECONNECT_INTERVAL_S = 0.25
CLOSE_TIMEOUT_S = 0.5
ErrorT = TypeVar("ErrorT", bound=Exception)


def _clear_traceback(error: ErrorT) -> ErrorT:
    """Return `error` without its stack frames, so that the connection's objects are destroyed on this thread.

    Their destructors block on the network, and the garbage collector could run them on the control thread.
    """
    error.__context__ = None
    return error.with_traceback(None)


class NetworkCamera(CameraDriver):
    """Reconnects for up to RECONNECT_TIMEOUT_S. The belt waits meanwhile, as it does for any missing frame."""

    limited_range = False

    def __init__(self, name: str, config: LineCameraConfig, source: SourceConfig) -> None:
        super().__init__(name, config, source)
        self.info = replace(self.info, reconnect_timeout_s=RECONNECT_TIMEOUT_S)
        self.reconnect_count = 0
        self._is_closing = Event()
        self._clock_offset = ClockOffsetEstimator(name)
        self._last_timestamp_s = -inf
        self._last_delivery_s = self._get_time_s()
        self._last_error: StreamError | None = None  # since the last usable frame

    @abstractmethod
    def _stream_frames(self) -> None:
        """Connect, and pass frames to `_deliver_buffer` until `_is_closing`. Raise StreamError on a disconnection."""

    def _start_receiving(self, cleanup: ExitStack) -> None:
        thread = Thread(target=self._run_connections, name="camera", daemon=True)
        cleanup.callback(self._release_pending_frame)
        cleanup.callback(thread.join, CLOSE_TIMEOUT_S)  # a thread that is blocked on a socket ends at its timeout
        thread.start()
        cleanup.callback(self._is_closing.set)

    def _run_connections(self) -> None:
        try:
            while True:
                try:
                    self._stream_frames()
                except StreamError as error:
                    self._last_error = _clear_traceback(error)
                    if not self.received_frames:  # cameras lock an account after a few wrong passwords
                        raise MachineFault(f"Cannot open the camera {self.name} ({error}). {error.remedy}") from None
                if self._is_closing.wait(RECONNECT_INTERVAL_S):
                    return
                self.reconnect_count += 1
                self._clock_offset = ClockOffsetEstimator(self.name)  # the camera's clock may have restarted
                self._last_timestamp_s = -inf
        except (InputError, MachineFault) as error:  # the next poll raises it
            self._failure = _clear_traceback(error)
        except Exception as error:
            self._failure = error

    def _deliver_buffer(self, capture: CapturedBuffer) -> None:
        """Receive a buffer with a timestamp on the camera's clock, unless its time is unknown, repeated or too old."""
        timestamp_s = capture.timestamp_s
        now_s = self._get_time_s()
        if timestamp_s is None or timestamp_s <= self._last_timestamp_s:
            self._last_error = StreamError("its timestamps do not advance", "Restart it.")
        elif not self._clock_offset.is_settled:
            self._last_error = StreamError("its timestamps do not follow real time", "Use a live camera.")
        elif now_s - timestamp_s - self._clock_offset.offset_s > self._timestamp_validator.max_age_s:
            self._last_error = StreamError("its frames are late", "Lower its resolution, rate or bit rate.")
        else:
            self._last_timestamp_s, self._last_delivery_s, self._last_error = timestamp_s, now_s, None
            capture.timestamp_s = timestamp_s + self._clock_offset.offset_s
            self._receive_buffer(capture)

    def _poll_driver(self) -> None:
        is_silent = self._get_time_s() - self._last_delivery_s > RECONNECT_TIMEOUT_S
        if is_silent and self._config.trigger is None and not self._failure:
            self._failure = self._create_timeout_fault(RECONNECT_TIMEOUT_S)

    def _create_timeout_fault(self, timeout_s: float) -> MachineFault:
        error = self._last_error or StreamError("no complete frame has arrived")
        return MachineFault(
            f"The camera {self.name} has sent no usable frame in {timeout_s:.0f} s ({error}). {error.remedy}"
        )
