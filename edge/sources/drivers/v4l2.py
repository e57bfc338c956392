"""Driver for USB and other V4L2 cameras. A frame is a view of a kernel buffer (mmap) or of user memory (USERPTR)."""

import errno
import mmap
import re
from contextlib import ExitStack, nullcontext, suppress
from ctypes import c_int32
from functools import partial
from math import ceil, isclose
from pathlib import Path
from time import monotonic

import numpy as np

from edge.config.camera import LineCameraConfig
from edge.config.camera_source import SourceConfig
from edge.core.arrays import ImageArray
from edge.core.errors import MachineFault
from edge.core.frame import compute_min_buffer_bytes, create_strided_view
from edge.sources.drivers import videodev as v4l2
from edge.sources.drivers.base import FRAME_RATE_TOLERANCE, BufferAllocator, CameraDriver, CapturedBuffer
from edge.sources.drivers.timestamps import TimestampReference
from edge.sources.drivers.v4l2_device import (
    FOURCCS,
    UNSUPPORTED_ERRNOS,
    V4l2Controls,
    V4l2Device,
    get_device_path,
    normalize_control_name,
)

MIN_BUFFER_COUNT, MAX_BUFFER_COUNT = 4, 8
RING_BYTES = 32_000_000
EXPOSURE_STEPS_PER_MS = 10
UVC_HARDWARE_TIMESTAMPS_PATH = Path("/sys/module/uvcvideo/parameters/hwtimestamps")
_JPEG_END = re.compile(b"\xff\xd9")


class V4l2Camera(CameraDriver):
    def __init__(
        self, config: LineCameraConfig, source: SourceConfig, cleanup: ExitStack, allocate: BufferAllocator | None
    ) -> None:
        super().__init__(get_device_path(source.device or "0"), config, source)
        self._device = V4l2Device(self.name)
        cleanup.callback(self._device.close)
        # uvcvideo flags its timestamps as start of exposure, but by default takes them at the first USB packet.
        is_uvc = self._device.query_driver_name() == "uvcvideo"
        self._has_packet_timestamps = is_uvc and not (
            UVC_HARDWARE_TIMESTAMPS_PATH.exists() and int(UVC_HARDWARE_TIMESTAMPS_PATH.read_text())
        )
        self._layout = layout = self._select_format()  # first, since it fails if another process has the camera
        self.limited_range = self.pixel_format not in ("BGR", "MJPEG") and _is_limited_range(layout)
        self._set_controls()

        self._memory = v4l2.MEMORY_MMAP
        self._ring: list[ImageArray] = []
        cleanup.callback(self._stop_streaming)
        count = min(max(RING_BYTES // max(layout.sizeimage, 1), MIN_BUFFER_COUNT), MAX_BUFFER_COUNT)
        can_use_userptr = source.memory == "auto" and self.pixel_format != "MJPEG"  # MJPEG is decoded on the CPU
        if not (allocate and can_use_userptr and self._queue_user_buffers(count, allocate)):
            self._map_buffers(count)
        self.transfer_method = "V4L2 USERPTR" if self._memory == v4l2.MEMORY_USERPTR else "V4L2 mmap"
        self._polled_s = monotonic()
        self._was_queue_full = False
        self._device.call_ioctl(v4l2.VIDIOC_STREAMON, c_int32(v4l2.BUF_TYPE_VIDEO_CAPTURE))

    def _select_format(self) -> v4l2.PixFormat:
        """Set the first pixel format that supports the configured size and frame rate, and return its layout."""
        config = self._config
        size_px = (self._config.width_px, self._config.height_px)
        for pixel_format in [self._source.pixel_format] if self._source.pixel_format else FOURCCS:
            self.pixel_format = pixel_format
            if layout := self._device.set_format(pixel_format, *size_px):
                fps = self._device.set_frame_rate(config.fps)
                if fps and isclose(fps, config.fps, rel_tol=FRAME_RATE_TOLERANCE):
                    return layout
                if config.trigger and self._select_trigger_frame_rate(fps):
                    return layout
        rates = {
            name: ", ".join(f"{fps:.4g}" for fps in self._device.list_frame_rates(name, size_px)) for name in FOURCCS
        }
        sizes = sorted({size for name in FOURCCS for size in self._device.list_frame_sizes(name)})
        offers = [f"{name} at {listed} fps" for name, listed in rates.items() if listed]
        if offers:
            remedy = f"At that size it offers {'; '.join(offers)}."
        elif sizes:
            remedy = f"It offers {', '.join(f'{width}x{height}' for width, height in sizes)}."
        else:
            remedy = (
                f"See `v4l2-ctl --list-formats-ext` for its modes in {', '.join(FOURCCS)}, or use driver: gstreamer."
            )
        raise self._create_unsupported_error(
            f"capture {self._mode_description} in {self._source.pixel_format or 'any supported format'}", remedy
        )

    def _select_trigger_frame_rate(self, fps: float | None) -> bool:
        """Select a frame rate at least as high as the trigger rate, and return whether there is one."""
        rates = self._device.list_frame_rates(self.pixel_format, (self._config.width_px, self._config.height_px))
        if rates and fps and fps < self._config.fps:
            fps = self._device.set_frame_rate(rates[-1])
        return fps is None or fps >= self._config.fps

    def _set_controls(self) -> None:
        controls = V4l2Controls(self._device)
        source = self._source
        values_by_id: dict[int, int] = {}
        if source.lock_exposure:
            values_by_id[v4l2.CID_EXPOSURE_AUTO] = v4l2.EXPOSURE_MANUAL
            values_by_id[v4l2.CID_EXPOSURE_AUTO_PRIORITY] = 0  # otherwise the frame rate drops in dim light
            values_by_id[v4l2.CID_EXPOSURE_ABSOLUTE] = self._compute_exposure_steps(controls)
        if source.gain is not None:
            if not controls.get_name(v4l2.CID_GAIN):
                raise self._create_unsupported_error("set its gain", "Remove camera.source.gain.")
            values_by_id |= {v4l2.CID_AUTOGAIN: 0, v4l2.CID_GAIN: int(source.gain)}
        derived_controls = {
            name: value for control_id, value in values_by_id.items() if (name := controls.get_name(control_id))
        }
        user_controls = {normalize_control_name(name): value for name, value in source.controls.items()}
        exposure_name = controls.get_name(v4l2.CID_EXPOSURE_ABSOLUTE) if source.lock_exposure else None
        for name, value in self._merge_controls(derived_controls, user_controls).items():
            controls.set_value(name, value, require_exact=name != exposure_name)
        # Many cameras support only a few exposure values, whatever step they report.
        if exposure_name and (actual_steps := controls.get_value(exposure_name)) is not None:
            self._check_exposure(actual_steps / EXPOSURE_STEPS_PER_MS)

    def _compute_exposure_steps(self, controls: V4l2Controls) -> int:
        """Return the supported exposure value nearest to `camera.exposure_ms`, in units of 100 microseconds."""
        exposure_ms = self._config.exposure_ms
        name = controls.get_name(v4l2.CID_EXPOSURE_ABSOLUTE)
        if name is None:
            remedy = "If another of its controls does that, set it under controls. Then add lock_exposure: false."
            raise self._create_unsupported_error("lock its exposure to camera.exposure_ms", remedy)
        control = controls.controls_by_name[name]
        step = max(control.step, 1)
        steps = control.minimum + round((exposure_ms * EXPOSURE_STEPS_PER_MS - control.minimum) / step) * step
        steps = min(max(steps, control.minimum), control.maximum)
        self._check_exposure(steps / EXPOSURE_STEPS_PER_MS)
        return int(steps)

    def _queue_user_buffers(self, count: int, allocate: BufferAllocator) -> bool:
        """Queue USERPTR buffers. Return False if the driver rejects them, as one that needs contiguous memory does."""
        self._memory = v4l2.MEMORY_USERPTR
        count = self._request_buffers(count, UNSUPPORTED_ERRNOS)
        if count:
            size_bytes = ceil(self._layout.sizeimage / mmap.PAGESIZE) * mmap.PAGESIZE
            self._ring = list(allocate(count * size_bytes).reshape(count, size_bytes))
            rejection_errnos = (errno.EFAULT, errno.EINVAL, errno.ENOMEM)
            if all(
                self._device.call_ioctl(v4l2.VIDIOC_QBUF, self._create_buffer_struct(index), rejection_errnos)
                for index in range(count)
            ):
                return True
            self._request_buffers(0)
        self._memory = v4l2.MEMORY_MMAP
        self._ring = []
        return False

    def _map_buffers(self, count: int) -> None:
        for index in range(self._request_buffers(count)):
            self._device.call_ioctl(v4l2.VIDIOC_QUERYBUF, buffer := self._create_buffer_struct(index))
            try:
                mapped = mmap.mmap(self._device.descriptor, buffer.length, prot=mmap.PROT_READ, offset=buffer.m.offset)
            except OSError as error:
                raise self._device.create_fault(error) from None
            self._ring.append(np.frombuffer(mapped, np.uint8))  # unmapped when its last view is dropped
            self._queue_buffer(index)

    def _request_buffers(self, count: int, expected_errnos: tuple[int, ...] = ()) -> int:
        request = v4l2.Requestbuffers(count, v4l2.BUF_TYPE_VIDEO_CAPTURE, self._memory)
        return int(request.count) if self._device.call_ioctl(v4l2.VIDIOC_REQBUFS, request, expected_errnos) else 0

    def _create_buffer_struct(self, index: int) -> v4l2.Buffer:
        buffer = v4l2.Buffer(index, v4l2.BUF_TYPE_VIDEO_CAPTURE, memory=self._memory)
        if self._memory == v4l2.MEMORY_USERPTR:
            buffer.m.userptr, buffer.length = self._ring[index].ctypes.data, self._ring[index].size
        return buffer

    def _queue_buffer(self, index: int) -> None:
        self._device.call_ioctl(v4l2.VIDIOC_QBUF, self._create_buffer_struct(index))

    def _poll_driver(self) -> None:
        since_s, self._polled_s = self._polled_s, monotonic()
        for filled_count in range(1, len(self._ring) + 1):
            buffer = v4l2.Buffer(type=v4l2.BUF_TYPE_VIDEO_CAPTURE, memory=self._memory)
            if not self._device.call_ioctl(v4l2.VIDIOC_DQBUF, buffer, (errno.EAGAIN,)):
                return
            self._receive_buffer(
                self._create_captured_buffer(buffer), since_s, is_consumer_overrun=self._was_queue_full
            )
            # One buffer may have been leased and some drivers reserve one, so later frames had no free buffer.
            self._was_queue_full = filled_count >= len(self._ring) - 2
            if self._was_queue_full:
                self.last_frame_s = self._polled_s  # otherwise a consumer pause would count as a stall

    def _create_captured_buffer(self, buffer: v4l2.Buffer) -> CapturedBuffer:
        def get_filled_bytes() -> ImageArray:  # not cached: a view in a traceback would keep the device open
            return self._ring[int(buffer.index)][: int(buffer.bytesused)]

        layout = self._layout
        shape = (self.pixel_format, layout.width, layout.height, layout.bytesperline)
        is_filled = (
            _is_complete_jpeg(get_filled_bytes())
            if self.pixel_format == "MJPEG"
            else get_filled_bytes().size >= compute_min_buffer_bytes(*shape)
        )
        is_monotonic = buffer.flags & v4l2.BUF_FLAG_TIMESTAMP_MASK == v4l2.BUF_FLAG_TIMESTAMP_MONOTONIC
        is_exposure_start = buffer.flags & v4l2.BUF_FLAG_TSTAMP_SRC_MASK == v4l2.BUF_FLAG_TSTAMP_SRC_SOE
        flagged_reference = TimestampReference.EXPOSURE_START if is_exposure_start else TimestampReference.READOUT_END
        return CapturedBuffer(
            map_pixels=lambda: nullcontext(create_strided_view(get_filled_bytes(), *shape)),
            release_buffer=partial(self._queue_buffer, buffer.index),
            timestamp_s=buffer.timestamp.tv_sec + buffer.timestamp.tv_usec / 1e6 if is_monotonic else None,
            timestamp_reference=TimestampReference.READOUT_START if self._has_packet_timestamps else flagged_reference,
            sequence_number=buffer.sequence,
            is_complete=is_filled and not buffer.flags & v4l2.BUF_FLAG_ERROR,
        )

    def _stop_streaming(self) -> None:
        """Stop streaming and free the buffers explicitly, since a surviving view keeps the device file open."""
        self._swap_pending_frame(None)
        with suppress(MachineFault):  # unplugged
            self._device.call_ioctl(v4l2.VIDIOC_STREAMOFF, c_int32(v4l2.BUF_TYPE_VIDEO_CAPTURE))
        self._ring = []
        with suppress(MachineFault):
            self._request_buffers(0)


def _is_limited_range(layout: v4l2.PixFormat) -> bool:
    if layout.quantization != v4l2.QUANTIZATION_DEFAULT:
        return bool(layout.quantization == v4l2.QUANTIZATION_LIM_RANGE)
    # videodev2.h defines GREY as limited range, but monochrome cameras use full range, which expansion would clip.
    return bool(layout.colorspace != v4l2.COLORSPACE_JPEG and layout.pixelformat != v4l2.PIX_FMT_GREY)


def _is_complete_jpeg(memory: ImageArray) -> bool:
    """Return whether both JPEG markers are present. Some cameras add padding after the end marker."""
    has_end = _JPEG_END.search(memory.data, max(memory.size - 64, 0)) or _JPEG_END.search(memory.data)
    return memory[:2].tobytes() == b"\xff\xd8" and has_end is not None
