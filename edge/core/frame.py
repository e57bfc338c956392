"""Frames and frame sources. A frame is a view of the driver's buffer, valid until that buffer is released."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Literal, Protocol

import cv2
import numpy as np
import simplejpeg

from edge.core.arrays import ImageArray
from edge.core.buffers import BufferPool
from edge.core.errors import MachineFault

PixelFormat = Literal["BGR", "GREY", "YUYV", "NV12", "MJPEG"]
_BYTES_PER_PIXEL = {"BGR": 3, "GREY": 1, "YUYV": 2, "NV12": 1}
_NO_PIXELS: ImageArray = np.empty((0, 0), np.uint8)
_TO_BGR = {"GREY": cv2.COLOR_GRAY2BGR, "YUYV": cv2.COLOR_YUV2BGR_YUYV, "NV12": cv2.COLOR_YUV2BGR_NV12}


@dataclass(eq=False)
class Frame:
    """`get_luma` and `get_bgr` return full-range images for any input. Each converts once, into `buffer_pool`."""

    buffer: ImageArray  # rows of pixels at the driver's stride; NV12 has its chroma rows below; MJPEG is flat bytes
    pixel_format: PixelFormat
    width_px: int
    height_px: int
    exposed_at_s: float = 0.0  # the middle of the middle row's exposure
    sequence: int = 0
    limited_range: bool = False  # luma from 16 to 235, as most YUYV and NV12 cameras send it
    buffer_pool: BufferPool = field(default_factory=BufferPool)  # a camera passes the same one with every frame
    fetch_duration_s: float = 0.0  # the time spent copying or decoding it, if `buffer` is not the driver's own
    is_duplicate: bool = False  # of an earlier frame from the same driver, whether acquired or skipped
    _luma: ImageArray | None = field(default=None, init=False, repr=False)
    _bgr: ImageArray | None = field(default=None, init=False, repr=False)

    @classmethod
    def from_image(cls, image: ImageArray, exposed_at_s: float = 0.0, sequence: int = 0) -> "Frame":
        """Wrap a BGR or grayscale array, without copying."""
        height_px, width_px = image.shape[:2]
        return cls(image, "GREY" if image.ndim == 2 else "BGR", width_px, height_px, exposed_at_s, sequence)

    def copy(self) -> "Frame":
        """Return a copy that stays valid after the driver's buffer is released."""
        return replace(self, buffer=self.buffer.copy(), buffer_pool=BufferPool())

    def get_luma(self) -> ImageArray:
        if self._luma is None:
            self._luma = self._convert_to_luma(self.buffer_pool.get_array("luma", (self.height_px, self.width_px)))
        return self._luma

    def get_bgr(self) -> ImageArray:
        if self._bgr is None:
            self._bgr = self._convert_to_bgr(self.buffer_pool.get_array("bgr", (self.height_px, self.width_px, 3)))
        return self._bgr

    def invalidate(self) -> None:
        """Drop the pixels, so that a retained frame neither shows a later image nor holds the driver's memory."""
        self.buffer = _NO_PIXELS
        self._luma = self._bgr = None

    def _convert_to_luma(self, out: ImageArray) -> ImageArray:
        if self.pixel_format == "BGR":
            return cv2.cvtColor(self.buffer, cv2.COLOR_BGR2GRAY, dst=out)
        if self.pixel_format == "MJPEG":
            return self._decode_jpeg("GRAY", out)
        if self.pixel_format == "YUYV":
            luma = cv2.cvtColor(self.buffer, cv2.COLOR_YUV2GRAY_YUYV, dst=out)
        else:
            luma = self.buffer[: self.height_px]
        if not self.limited_range:
            return luma
        return cv2.addWeighted(luma, 255 / 219, luma, 0, -16 * 255 / 219, dst=out)

    def _convert_to_bgr(self, out: ImageArray) -> ImageArray:
        if self.pixel_format == "BGR":
            return self.buffer
        if self.pixel_format == "MJPEG":
            return self._decode_jpeg("BGR", out)
        if self.pixel_format == "GREY":
            return cv2.cvtColor(self.get_luma(), _TO_BGR["GREY"], dst=out)
        cv2.cvtColor(
            self.buffer if self.limited_range else self._convert_to_limited_range(), _TO_BGR[self.pixel_format], dst=out
        )
        return out

    def _convert_to_limited_range(self) -> ImageArray:
        """Return `buffer` in limited range, the only one from which OpenCV converts YUV to BGR."""
        limited = self.buffer_pool.get_array("limited", self.buffer.shape)
        if self.pixel_format == "YUYV":
            return cv2.LUT(self.buffer, _LIMITED_RANGE_YUYV_LUT, dst=limited)
        cv2.LUT(self.buffer[: self.height_px], _LIMITED_RANGE_LUMA_LUT, dst=limited[: self.height_px])
        cv2.LUT(self.buffer[self.height_px :], _LIMITED_RANGE_CHROMA_LUT, dst=limited[self.height_px :])
        return limited

    def _decode_jpeg(self, colour_space: str, out: ImageArray) -> ImageArray:
        """Decode into `out` with simplejpeg. cv2.imdecode would allocate a new array."""
        try:
            if simplejpeg.decode_jpeg_header(self.buffer, strict=False)[:2] != out.shape[:2]:
                raise ValueError("its size is not the configured one")
            _decode_complete_jpeg(self.buffer, colour_space, out)
        except ValueError as error:
            raise MachineFault(f"Frame {self.sequence} is corrupt ({error}). Check the camera's cable.") from error
        return out


def _decode_complete_jpeg(jpeg: ImageArray, colour_space: str, out: ImageArray) -> None:
    """Decode `jpeg`. Raise ValueError for missing data, but accept the extraneous bytes that some webcams add."""
    try:
        simplejpeg.decode_jpeg(jpeg, colour_space, buffer=out)
    except ValueError as error:
        if "extraneous bytes before marker" not in str(error):
            raise
        if not str(error).endswith("0xd9"):  # the end-of-image marker, at which every row has been decoded
            simplejpeg.decode_jpeg(jpeg, colour_space, buffer=out, strict=False)


_LIMITED_RANGE_LUMA_LUT = np.rint(16 + np.arange(256) * 219 / 255).astype(np.uint8)
_LIMITED_RANGE_CHROMA_LUT = np.rint(128 + (np.arange(256) - 128) * 224 / 255).astype(np.uint8)
_LIMITED_RANGE_YUYV_LUT = np.stack([_LIMITED_RANGE_LUMA_LUT, _LIMITED_RANGE_CHROMA_LUT], axis=1)[None]


def _get_buffer_layout(pixel_format: PixelFormat, height_px: int) -> tuple[int, int]:
    """Return the buffer's row count and its bytes per pixel."""
    row_count = height_px * 3 // 2 if pixel_format == "NV12" else height_px
    return row_count, _BYTES_PER_PIXEL[pixel_format]


def compute_min_buffer_bytes(pixel_format: PixelFormat, width_px: int, height_px: int, stride_bytes: int) -> int:
    """Return the size of an uncompressed frame. Its last row needs no padding."""
    row_count, pixel_bytes = _get_buffer_layout(pixel_format, height_px)
    return (row_count - 1) * stride_bytes + width_px * pixel_bytes


def create_strided_view(
    memory: ImageArray, pixel_format: PixelFormat, width_px: int, height_px: int, stride_bytes: int
) -> ImageArray:
    """Return a view of a driver's flat bytes with the shape of `Frame.buffer`."""
    if pixel_format == "MJPEG":
        return memory
    row_count, pixel_bytes = _get_buffer_layout(pixel_format, height_px)
    if stride_bytes < width_px * pixel_bytes:
        raise ValueError(f"A stride of {stride_bytes} bytes cannot hold {width_px} pixels of {pixel_format}.")
    view: ImageArray = np.ndarray(
        (row_count, width_px, pixel_bytes), np.uint8, memory.data, strides=(stride_bytes, pixel_bytes, 1)
    )
    return view[..., 0] if pixel_bytes == 1 else view


@dataclass(frozen=True)
class SourceInfo:
    """The properties of a source on which its health checks depend."""

    is_live: bool = True  # whether frames arrive in real time, whether or not they are acquired
    is_compressed: bool = False  # by a video codec, which removes sensor noise: a still scene gives identical frames
    latency_s: float = 0.0  # the configured delay from the end of readout to a frame's arrival
    reconnect_timeout_s: float = 0.0  # how long the source may deliver nothing while it reconnects


class FrameSource(Protocol):
    info: SourceInfo
    dropped_frames: int  # lost by the camera or its driver, excluding those skipped for a newer one

    @property
    def last_frame_s(self) -> float:
        """The exposure time of the latest frame, whether it was acquired or not."""

    def acquire_frame(self, not_before_s: float) -> AbstractContextManager[Frame | None]:
        """Acquire the newest unread frame exposed from `not_before_s` on, and release older ones. Never blocks."""
