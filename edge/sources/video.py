"""Decode a video file into upright, progressive frames with square pixels and presentation timestamps."""

import os
from collections.abc import Callable, Container, Generator, Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import islice
from math import ceil, inf
from pathlib import Path
from typing import TYPE_CHECKING

from edge.core.errors import InputError
from edge.core.frame import Frame
from edge.core.parallel import prefetch_items
from edge.sources.containers import is_truncated
from edge.sources.frame_converter import MAX_MEGAPIXELS, DisplayGeometry, FrameConverter

if TYPE_CHECKING:  # PyAV is imported on first use: a line with a live camera never needs its libraries in memory
    from av.container import InputContainer
    from av.packet import Packet
    from av.video.frame import VideoFrame
    from av.video.stream import VideoStream

DEFAULT_FPS = 30.0
PREFETCH_FRAME_COUNT = 4
MAX_CONSECUTIVE_DEMUX_ERRORS = 300
_NETWORK_FORMATS = frozenset({"dash", "imf", "rtp", "rtsp", "sap", "sdp"})


class VideoReader:
    """Read a video file any number of times.

    A truncated or corrupt file raises InputError. With `allow_corruption`, frames that do not decode are skipped
    instead, and `corruption_message` describes the first error. Frames from `duration_s` on are not read.
    """

    def __init__(self, path: Path, *, allow_corruption: bool = False, duration_s: float = inf) -> None:
        if not path.is_file():
            raise InputError(f"There is no video file at {path}. Check the name.")
        self.path = path
        self._allow_corruption = allow_corruption
        self._duration_s = duration_s
        self.corruption_message: str | None = None
        self._is_truncated = is_truncated(path)
        with self._open_stream() as (container, stream):
            if stream.codec_context.width * stream.codec_context.height > MAX_MEGAPIXELS * 1e6:
                raise InputError(f"{path} has frames of over {MAX_MEGAPIXELS} megapixels. Downscale it.")
            self._time_base = stream.time_base
            self._start_pts = stream.start_time or 0
            self.fps = _get_frame_rate(stream)
            self.declared_frame_count = stream.frames or max(round((container.duration or 0) / 1e6 * self.fps), 0)
            self.declared_frame_count = ceil(min(self.declared_frame_count, duration_s * self.fps))
            with closing(_decode_stream(container, stream)) as decoded_frames:
                first_frame = next(decoded_frames, None)
            if first_frame is None:
                raise self._create_unreadable_error()
            self._geometry = DisplayGeometry(first_frame, stream.sample_aspect_ratio)
        self.width_px, self.height_px = self._geometry.size_px
        if self._is_truncated:
            self._report_corruption("is cut short")

    def read_frames(self, indices: Container[int] | None = None, *, use_prefetch: bool = True) -> Iterator[Frame]:
        """Yield the frames from the start of the file, or only those in `indices`; the others are not converted.

        A frame stays valid while the next one is in use. With `use_prefetch`, a worker thread decodes.
        """
        if use_prefetch:
            return prefetch_items(self._convert_frames(indices, PREFETCH_FRAME_COUNT + 2), PREFETCH_FRAME_COUNT)
        return self._convert_frames(indices, 2)

    def count_frames(self) -> int:
        """Return the number of frames that decode, which can differ from `declared_frame_count`."""
        return sum(1 for _ in self._decode_frames())

    def _convert_frames(self, indices: Container[int] | None, pool_count: int) -> Iterator[Frame]:
        converter = FrameConverter(self._geometry, pool_count)
        with closing(self._decode_frames()) as decoded_frames:
            for sequence, (decoded, time_s) in enumerate(decoded_frames):
                if indices is None or sequence in indices:
                    yield converter.convert_frame(decoded, time_s, sequence)

    def _decode_frames(self) -> Generator[tuple["VideoFrame", float], None, None]:
        """Yield each decoded frame with its time in seconds from the start. Times increase strictly."""
        time_s = -1 / self.fps
        with closing(self._decode_with_fallback()) as decoded_frames:
            for decoded in decoded_frames:
                if decoded is None:
                    self._report_corruption(f"is damaged at {max(time_s, 0):.1f} s")
                    continue
                timestamp_s = time_s  # a raw stream has no timestamps
                if decoded.pts is not None and self._time_base:
                    timestamp_s = float((decoded.pts - self._start_pts) * self._time_base)
                time_s = timestamp_s if timestamp_s > time_s else time_s + 1 / self.fps
                if time_s >= self._duration_s:
                    return
                yield decoded, time_s

    def _decode_with_fallback(self) -> Generator["VideoFrame | None", None, None]:
        """Run `_decode_stream` with frame threads, and after the first error resume it with a single thread.

        Frame threads report an error several packets late, and PyAV then discards the valid frames still in flight.
        """
        yielded_count = 0
        with self._open_stream(thread_count=max(1, (os.cpu_count() or 1) - 1)) as (container, stream):
            for decoded in _decode_stream(container, stream):
                yield decoded
                if decoded is None:
                    break
                yielded_count += 1
            else:
                return
        with self._open_stream() as (container, stream):
            yield from islice(filter(None, _decode_stream(container, stream)), yielded_count, None)

    @contextmanager
    def _open_stream(self, thread_count: int = 1) -> Iterator[tuple["InputContainer", "VideoStream"]]:
        """Open the file's first video stream and configure its decoder."""
        from av import FFmpegError

        try:
            container = _open_container(self.path)
        except FFmpegError as error:
            raise self._create_unreadable_error() from error
        with container:
            stream = next(iter(container.streams.video), None)
            if stream is None or stream.codec_context is None:  # no video, or no decoder for it
                raise self._create_unreadable_error()
            stream.codec_context.thread_type = "AUTO"
            stream.codec_context.thread_count = thread_count
            stream.codec_context.options = {"max_pixels": str(MAX_MEGAPIXELS * 1_000_000)}  # sizes can change midway
            yield container, stream

    def _create_unreadable_error(self) -> InputError:
        cause = "cut short" if self._is_truncated else "damaged or not a video"
        return InputError(f"{self.path} is {cause}. Check that it plays, or convert it to H.264 MP4.")

    def _report_corruption(self, description: str) -> None:
        if self.corruption_message is None:
            self.corruption_message = f"{self.path} {description}. Copy it again, or convert what is left to H.264 MP4."
        if not self._allow_corruption:
            raise InputError(self.corruption_message)


def to_opencv_path(path: Path) -> str:
    """Return the absolute path as UTF-8 text. OpenCV crashes on other encodings, as in an old Windows archive."""
    try:
        return os.fsencode(path.resolve()).decode()
    except UnicodeDecodeError:
        raise InputError(f"The video path {path.resolve()} is not valid UTF-8. Rename it.") from None


def _open_container(path: Path) -> "InputContainer":
    """Open `path` so that a playlist or session description in it can reach nothing but local files."""
    import av

    options = {"protocol_whitelist": "file", "format_whitelist": ",".join(av.formats_available - _NETWORK_FORMATS)}
    open_file: Callable[..., InputContainer] = partial(av.open, f"file:{to_opencv_path(path)}", "r")
    try:
        return open_file(container_options=options)
    except UnicodeDecodeError:  # PyAV 17 rejects tags that are not UTF-8 by default; PyAV 19 has no such parameter
        return open_file(container_options=options, metadata_errors="replace")


def _decode_stream(container: "InputContainer", stream: "VideoStream") -> Generator["VideoFrame | None", None, None]:
    """Yield the stream's frames, and None for each demuxer or decoder error.

    Errors before the first frame are ignored: a recording cut from a live stream starts between key frames.
    """
    from av import FFmpegError

    has_started = False
    for packet in _demux_stream(container, stream):
        try:
            frames: list[VideoFrame | None] = [None] if packet is None else list(stream.decode(packet))
        except FFmpegError:
            frames = [None]
        has_started = has_started or any(frame is not None for frame in frames)
        if has_started:
            yield from frames


def _demux_stream(container: "InputContainer", stream: "VideoStream") -> Iterator["Packet[VideoStream] | None"]:
    """Yield the stream's packets, and None for each demuxer error. The last packet is empty and flushes the decoder."""
    from av import FFmpegError

    error_count = 0
    while error_count < MAX_CONSECUTIVE_DEMUX_ERRORS:
        try:
            for packet in container.demux(stream):
                error_count = 0
                yield packet
            return
        except FFmpegError:
            error_count += 1
            yield None


def _get_frame_rate(stream: "VideoStream") -> float:
    """Return the mean frame rate. A raw stream has no timestamps to average, but its codec header may state a rate."""
    rate = stream.guessed_rate if stream.start_time is None else stream.average_rate
    return float(rate or stream.guessed_rate or stream.average_rate or DEFAULT_FPS)
