"""Receive the packets of a network camera or a local device through FFmpeg.

FFmpeg's exceptions and log messages quote the URL, so neither leaves this module.
"""

from collections.abc import Generator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any

from edge.config.stream_url import StreamUrl
from edge.sources.frame_converter import MAX_MEGAPIXELS
from edge.sources.stream_error import FORMAT_REMEDY, StreamError

if TYPE_CHECKING:
    from av import FFmpegError
    from av.container import InputContainer
    from av.packet import Packet
    from av.video.codeccontext import VideoCodecContext
    from av.video.frame import VideoFrame

    from edge.sources.http_body import HttpBody

MAX_CONSECUTIVE_DEMUX_ERRORS = 300
ANALYSIS_DURATION_US = 200_000
_UNTIMED_FORMATS = ("mjpeg", "jpeg_pipe", "mpjpeg", "h264", "hevc")  # FFmpeg invents their timestamps
_HTTP_FORMATS = (*_UNTIMED_FORMATS, "mpegts", "flv", "matroska", "mov")  # no playlists, which name other hosts
_STATUS_CODES = {"HTTPUnauthorizedError": 401, "HTTPForbiddenError": 403, "HTTPNotFoundError": 404}


@dataclass(frozen=True)
class ReceivedPacket:
    """A packet that stays valid after its connection has closed."""

    packet: "Packet[Any]"
    decoder: "VideoCodecContext"
    time_base_s: float | None  # None if the stream has no timestamps
    arrived_s: float

    def to_seconds(self, pts: int | None) -> float | None:
        return None if pts is None or self.time_base_s is None else pts * self.time_base_s

    def decode_frames(self, *, flush: bool = False) -> "list[VideoFrame] | None":
        """Return the frames that the packet completes, or with `flush` the delayed ones. None means it is corrupt."""
        from av import FFmpegError

        try:
            return self.decoder.decode(None if flush else self.packet)
        except FFmpegError:
            return None


def receive_packets(
    address: StreamUrl | Path, timeout_s: float, device_options: Mapping[str, str] | None = None
) -> Generator[ReceivedPacket, None, None]:
    """Yield the video packets of a URL or a V4L2 device until the sender closes the stream, or raise StreamError."""
    import av

    from edge.sources.http_body import HttpBody

    options = {"analyzeduration": str(ANALYSIS_DURATION_US), "fpsprobesize": "0"}
    body = None
    with ExitStack() as cleanup:
        messages = cleanup.enter_context(av.logging.Capture())
        source: str | HttpBody
        format_name: str | None
        if isinstance(address, Path):
            source, format_name = str(address), "v4l2"
            options |= device_options or {}
        elif address.scheme.startswith("rtsp"):
            source, format_name = address.full_url, "rtsp"
            options |= _create_rtsp_options(address, timeout_s)
        else:
            source = body = cleanup.enter_context(closing(HttpBody(address, timeout_s)))
            # The raw demuxer searches for JPEG markers, so it depends on no part header and no boundary.
            format_name = "mjpeg" if body.media_type.startswith("multipart/") else None
            options |= {"format_whitelist": ",".join(_HTTP_FORMATS), "protocol_whitelist": "none"}
        failure = None
        try:
            container = cleanup.enter_context(av.open(source, "r", format_name, container_options=options))
            for received in _demux_packets(container, body):
                messages.clear()
                yield received
        except av.FFmpegError as error:
            failure = _describe_error(error, address)
    if failure := (body and body.failure) or failure:
        raise failure  # outside the handler, so that FFmpeg's exception is not its context


def _create_rtsp_options(url: StreamUrl, timeout_s: float) -> dict[str, str]:
    """Return FFmpeg's options. PyAV's own timeout is not used, because it takes the GIL for every socket read."""
    import ssl

    options = {"timeout": str(round(timeout_s * 1e6)), "rtsp_flags": "prefer_tcp", "allowed_media_types": "video"}
    if url.scheme == "rtsps":
        options |= {"tls_verify": "1", "ca_file": ssl.get_default_verify_paths().cafile or ""}
    return options


def _demux_packets(container: "InputContainer", body: "HttpBody | None") -> Generator[ReceivedPacket, None, None]:
    import av

    stream = next(iter(container.streams.video), None)
    if stream is None or stream.codec_context is None:
        raise StreamError("it has no video in a known format", "Set the camera to H.264, H.265 or MJPEG.")
    decoder = stream.codec_context
    decoder.thread_type = "SLICE"  # each frame thread would delay the output by one frame
    decoder.options = {"max_pixels": str(MAX_MEGAPIXELS * 1_000_000)}
    time_base_s = None if container.format.name in _UNTIMED_FORMATS else float(stream.time_base or 0) or None
    is_device = "v4l2" in container.format.name
    error_count = 0
    while True:
        try:
            for packet in container.demux(stream):
                if not packet.size:
                    continue
                error_count = 0
                arrived_s = monotonic()
                if body and packet.pos is not None:  # a demuxer returns a frame only when the next one starts
                    arrived_s = body.get_arrival_time_s(packet.pos + packet.size // 2)
                yield ReceivedPacket(_copy_packet(packet) if is_device else packet, decoder, time_base_s, arrived_s)
            return
        except av.InvalidDataError:
            error_count += 1
            if error_count > MAX_CONSECUTIVE_DEMUX_ERRORS:
                raise


def _copy_packet(packet: "Packet[Any]") -> "Packet[Any]":
    """Copy a packet out of the driver's buffer, which is unmapped when the device closes."""
    import av

    copy: Packet[Any] = av.Packet(packet.size)
    copy.update(bytes(packet))
    copy.pts = packet.pts
    return copy


def _describe_error(error: "FFmpegError", address: StreamUrl | Path) -> StreamError:
    cause = str(error.strerror or "unknown error")
    if isinstance(address, Path):
        return StreamError(
            cause, "Check that it is a plugged-in camera that nothing else uses, and that you are in the video group."
        )
    if status := _STATUS_CODES.get(type(error).__name__):
        return StreamError.from_status(status)
    return StreamError(cause) if address.scheme.startswith("rtsp") else StreamError(cause, FORMAT_REMEDY)
