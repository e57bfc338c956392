"""Read every frame of a live stream in order. A line instead takes the newest frame, through a camera driver."""

from collections import deque
from collections.abc import Iterator
from contextlib import closing
from math import inf
from pathlib import Path
from threading import Condition, Thread
from time import monotonic
from typing import TYPE_CHECKING

from edge.config.camera import CameraConfig
from edge.config.stream_url import StreamUrl
from edge.core.errors import InputError
from edge.core.frame import Frame
from edge.sources.frame_converter import DisplayGeometry, FrameConverter
from edge.sources.stream_clock import StreamClock
from edge.sources.stream_connection import ReceivedPacket, receive_packets
from edge.sources.stream_error import StreamError

if TYPE_CHECKING:
    from av.video.frame import VideoFrame

TIMEOUT_S = 10.0
POLL_INTERVAL_S = 0.1
MAX_BACKLOG_BYTES = 128_000_000
MAX_BACKLOG_PACKETS = 1000
BURST_PACKET_COUNT = 5
BURST_DURATION_S = 0.05


class StreamReader:
    """Reads a URL or a V4L2 device once, for at most `duration_s` of real time from the first packet.

    A thread queues the packets undecoded, so that a slow inference loses no frame.
    """

    def __init__(self, address: StreamUrl | Path, camera: CameraConfig, duration_s: float = inf) -> None:
        self.name = str(address)
        self._address = address
        self._camera = camera
        self._duration_s = duration_s
        self._deadline_s = inf
        self._backlog: deque[ReceivedPacket] = deque()
        self._backlog_bytes = 0
        self._condition = Condition()
        self._is_stopped = False
        self._interrupt_count = 0
        self._is_receiving = True
        self._failure: Exception | None = None
        self.has_overflowed = False  # whether the backlog was ever full, so that the sender had to wait or drop frames
        self.corrupt_count = self.discarded_count = 0
        self.loss_message: str | None = None

    def stop_receiving(self) -> None:
        """End the stream after the frames that have arrived."""
        self._is_stopped = True

    def interrupt(self) -> None:
        """Stop receiving; a second call also discards the backlog. Safe in a signal handler."""
        self._interrupt_count += 1
        self.stop_receiving()

    def read_frames(self) -> Iterator[Frame]:
        """Yield the frames, each valid while the next is in use. Raise InputError if there is none.

        A later failure ends the iteration and sets `loss_message`.
        """
        Thread(target=self._receive_packets, name="stream", daemon=True).start()
        clock = StreamClock(self._camera.fps, self._is_followed_by_burst)
        converter = None
        try:
            for sequence, (decoded, received) in enumerate(self._decode_frames()):
                converter = converter or FrameConverter(DisplayGeometry(decoded, received.decoder.sample_aspect_ratio))
                time_s = clock.assign_time_s(received.to_seconds(decoded.pts), received.arrived_s)
                yield converter.convert_frame(decoded, time_s, sequence)
        finally:
            self.stop_receiving()
        failure = self._failure
        if failure is not None and not isinstance(failure, StreamError):
            raise failure
        if converter is None:
            failure = failure or StreamError("it sent no video frame", "Check that this is a camera's video stream.")
            raise InputError(f"Cannot read {self.name} ({failure}). {failure.remedy}")
        if failure:
            self.loss_message = f"The connection to {self.name} was lost ({failure}). {failure.remedy}"

    def _decode_frames(self) -> Iterator[tuple["VideoFrame", ReceivedPacket]]:
        last_decoded: ReceivedPacket | None = None
        undecoded_since_s = inf
        while received := self._take_packet():
            frames = received.decode_frames()
            undecoded_since_s = min(undecoded_since_s, received.arrived_s)
            if frames:
                last_decoded, undecoded_since_s = received, inf
            elif received.arrived_s - undecoded_since_s > TIMEOUT_S:
                self._failure = StreamError(f"no frame has decoded for {TIMEOUT_S:g} s", "Check the camera's codec.")
                break
            elif frames is None and last_decoded:  # errors before the first key frame are expected
                self.corrupt_count += 1
            yield from ((frame, received) for frame in frames or ())
        if last_decoded:
            yield from ((frame, last_decoded) for frame in last_decoded.decode_frames(flush=True) or ())

    def _take_packet(self) -> ReceivedPacket | None:
        """Return the oldest packet, or None at the end."""
        timeout_at_s = monotonic() + 1.1 * TIMEOUT_S  # for a sender that keeps the socket busy without frames
        with self._condition:
            while not self._backlog:
                if not self._is_receiving or self._is_stopped or monotonic() > self._deadline_s:
                    return None
                if monotonic() > timeout_at_s:
                    self._failure = StreamError(f"no frame for {TIMEOUT_S:g} s")
                    return None
                self._condition.wait(POLL_INTERVAL_S)
            if self._interrupt_count > 1:
                self.discarded_count = len(self._backlog)
                return None
            received = self._backlog.popleft()
            self._backlog_bytes -= received.packet.size
            self._condition.notify()
        return received

    def _is_followed_by_burst(self, arrived_s: float) -> bool:
        with self._condition:
            has_packets = self._condition.wait_for(lambda: len(self._backlog) >= BURST_PACKET_COUNT, POLL_INTERVAL_S)
            return has_packets and self._backlog[BURST_PACKET_COUNT - 1].arrived_s - arrived_s < BURST_DURATION_S

    def _receive_packets(self) -> None:
        camera = self._camera
        device_options = {"framerate": f"{camera.fps:g}"} if "fps" in camera.model_fields_set else {}
        if camera.width_px and camera.height_px:
            device_options["video_size"] = f"{camera.width_px}x{camera.height_px}"
        try:
            with closing(receive_packets(self._address, TIMEOUT_S, device_options)) as packets:
                for received in packets:
                    if not self._queue_packet(received):
                        break
        except Exception as error:  # `read_frames` reports it
            self._failure = error
        finally:
            with self._condition:
                self._is_receiving = False
                self._condition.notify()

    def _queue_packet(self, received: ReceivedPacket) -> bool:
        """Queue `received` once the backlog has room, and return whether to continue."""
        self._deadline_s = min(self._deadline_s, received.arrived_s + self._duration_s)
        with self._condition:
            while not self._is_stopped and received.arrived_s <= self._deadline_s:
                if self._backlog_bytes < MAX_BACKLOG_BYTES and len(self._backlog) < MAX_BACKLOG_PACKETS:
                    self._backlog.append(received)
                    self._backlog_bytes += received.packet.size
                    self._condition.notify()
                    return True
                self.has_overflowed = True
                self._condition.wait(POLL_INTERVAL_S)
        return False
