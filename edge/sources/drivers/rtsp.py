"""Driver for RTSP cameras, through FFmpeg. Every frame is decoded, and only an acquired one is converted to BGR."""

from contextlib import ExitStack, closing, nullcontext
from dataclasses import replace
from functools import partial
from math import isclose
from typing import TYPE_CHECKING

import numpy as np

from edge.config.camera import LineCameraConfig
from edge.config.camera_source import SourceConfig
from edge.config.stream_url import parse_stream_url
from edge.core.arrays import ImageArray
from edge.sources.drivers.base import CapturedBuffer
from edge.sources.drivers.network import NetworkCamera
from edge.sources.drivers.timestamps import TimestampReference
from edge.sources.frame_converter import DisplayGeometry, FrameConverter
from edge.sources.stream_connection import receive_packets
from edge.sources.stream_error import StreamError

if TYPE_CHECKING:
    from av.video.frame import VideoFrame

SOCKET_TIMEOUT_S = 3.0
STREAM_RATE_TOLERANCE = 0.1  # many cameras round their timestamps to 10 ms


class RtspCamera(NetworkCamera):
    pixel_format = "BGR"
    transfer_method = "RTSP"

    def __init__(self, config: LineCameraConfig, source: SourceConfig, cleanup: ExitStack) -> None:
        self._url = parse_stream_url(source.url or "")
        super().__init__(str(self._url), config, source)
        if config.trigger:
            raise self._create_unsupported_error("be triggered", "Remove camera.trigger.")
        self.info = replace(self.info, is_compressed=True)
        self._converter: FrameConverter | None = None
        self._start_receiving(cleanup)

    def _stream_frames(self) -> None:
        settling_timestamps_s: list[float] = []
        with closing(receive_packets(self._url, SOCKET_TIMEOUT_S)) as packets:
            for received in packets:
                if self._is_closing.is_set():
                    return
                timestamp_s = received.to_seconds(received.packet.pts)
                if timestamp_s is not None:
                    was_settled = self._clock_offset.is_settled
                    self._clock_offset.add_sample(timestamp_s, received.arrived_s)
                    if not was_settled:
                        settling_timestamps_s.append(timestamp_s)
                        if self._clock_offset.is_settled:
                            self._check_frame_rate(settling_timestamps_s)
                for decoded in received.decode_frames() or ():
                    converter = self._get_converter(DisplayGeometry(decoded, received.decoder.sample_aspect_ratio))
                    if not decoded.is_corrupt:
                        self._deliver_buffer(
                            CapturedBuffer(
                                map_pixels=partial(_convert_to_bgr, converter, decoded),
                                release_buffer=lambda: None,
                                timestamp_s=received.to_seconds(decoded.pts),
                                timestamp_reference=TimestampReference.READOUT_END,
                            )
                        )
        raise StreamError("it has closed the stream")

    def _get_converter(self, geometry: DisplayGeometry) -> FrameConverter:
        """Return the converter, or raise InputError if the stream does not have the configured size."""
        if geometry.size_px != (self._config.width_px, self._config.height_px):
            raise self._create_mode_error("{}x{}".format(*geometry.size_px))
        self._converter = self._converter or FrameConverter(geometry)
        return self._converter

    def _check_frame_rate(self, timestamps_s: list[float]) -> None:
        intervals_s = np.diff(np.unique(timestamps_s))
        if intervals_s.size:
            fps = 1 / intervals_s[intervals_s < 1.7 * np.median(intervals_s)].mean()  # without dropped frames
            if not isclose(fps, self._config.fps, rel_tol=STREAM_RATE_TOLERANCE):
                raise self._create_mode_error(f"{fps:.3g} fps")

    def _create_mode_error(self, actual_mode: str) -> Exception:
        return self._create_unsupported_error(
            f"capture {self._mode_description}", f"It sends {actual_mode}. Change the camera's settings or the config."
        )


def _convert_to_bgr(converter: FrameConverter, decoded: "VideoFrame") -> nullcontext[ImageArray]:
    return nullcontext(converter.convert_frame(decoded, 0.0, 0).buffer)
