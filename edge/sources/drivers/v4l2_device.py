"""A V4L2 device node: ioctl calls with descriptive errors, mode enumeration, and controls."""

import errno
import os
import re
from collections.abc import Callable, Collection, Iterator
from ctypes import addressof
from difflib import get_close_matches
from fcntl import ioctl
from fractions import Fraction
from typing import Any

from edge.core.errors import InputError, MachineFault
from edge.core.frame import PixelFormat
from edge.sources.drivers import videodev as v4l2

# In order of preference: uncompressed colour, compressed colour, grayscale.
FOURCCS: dict[PixelFormat, int] = {
    "YUYV": v4l2.PIX_FMT_YUYV,
    "NV12": v4l2.PIX_FMT_NV12,
    "BGR": v4l2.PIX_FMT_BGR24,
    "MJPEG": v4l2.PIX_FMT_MJPEG,
    "GREY": v4l2.PIX_FMT_GREY,
}
UNSUPPORTED_ERRNOS = (errno.EINVAL, errno.ENOTTY)
MAX_ENUMERATED_ENTRIES = 100
_MESSAGES_BY_ERRNO = {
    errno.ENOENT: "there is no such device. Check its cable, and look for its name in /dev/v4l/by-id.",
    errno.EACCES: "this user may not use it. Join the video group, and log in again.",
    errno.EPERM: "this process may not use it. Allow the device in its service or container.",
    errno.EBUSY: "another program is using it. Stop that one; `fuser -v` on the device names it.",
    errno.ENODEV: "it has been unplugged. Check its cable and power.",
    errno.ENOSPC: "the USB bus has too little bandwidth left. Use another port, a smaller size, or MJPEG.",
    errno.ENOMEM: "there is no memory for its buffers. Use a smaller size, or give the kernel a larger CMA pool.",
}


class V4l2Device:
    def __init__(self, path: str) -> None:
        self.path = path
        try:
            self.descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK | os.O_NOCTTY)
        except IsADirectoryError:
            raise InputError(f"{path} is a directory, not a camera. Name a device, such as /dev/video0.") from None
        except OSError as error:
            raise self.create_fault(error, "open") from None

    def close(self) -> None:
        os.close(self.descriptor)

    def create_fault(self, error: OSError, operation: str = "use") -> MachineFault:
        default_message = (
            f"its driver reports an error ({error.strerror}). Check its cable and power, and the kernel log."
        )
        return MachineFault(
            f"Cannot {operation} the camera {self.path}: {_MESSAGES_BY_ERRNO.get(error.errno or 0, default_message)}"
        )

    def call_ioctl(self, request: int, argument: Any, expected_errnos: Collection[int] = ()) -> bool:
        """Call an ioctl. Return False for an error in `expected_errnos`, and raise MachineFault for any other."""
        while True:
            try:
                ioctl(self.descriptor, request, argument)
                return True
            except InterruptedError:
                continue
            except OSError as error:
                if error.errno in expected_errnos:
                    return False
                raise self.create_fault(error) from None

    def query_driver_name(self) -> str:
        """Return the kernel driver's name, or raise InputError unless this is a single-planar streaming camera."""
        capability = v4l2.Capability()
        if not self.call_ioctl(v4l2.VIDIOC_QUERYCAP, capability, UNSUPPORTED_ERRNOS):
            raise InputError(f"{self.path} is not a V4L2 camera. Name a device, such as /dev/video0.")
        if not (capability.device_caps & v4l2.CAP_VIDEO_CAPTURE and capability.device_caps & v4l2.CAP_STREAMING):
            if capability.device_caps & v4l2.CAP_VIDEO_CAPTURE_MPLANE:
                raise InputError(f"{self.path} is a multi-planar device. Use driver: gstreamer, with v4l2src.")
            raise InputError(f"{self.path} does not capture video. A USB camera has two devices: use the lower number.")
        return str(capability.driver.decode(errors="replace"))

    def set_format(self, pixel_format: PixelFormat, width_px: int, height_px: int) -> v4l2.PixFormat | None:
        """Set the format and return its layout, or None if the driver adjusted the size or pixel format."""
        request = v4l2.Format(v4l2.BUF_TYPE_VIDEO_CAPTURE)
        requested = (width_px, height_px, FOURCCS[pixel_format])
        request.fmt.pix = v4l2.PixFormat(*requested, v4l2.FIELD_NONE)
        is_set = self.call_ioctl(v4l2.VIDIOC_S_FMT, request, UNSUPPORTED_ERRNOS)
        actual: v4l2.PixFormat = request.fmt.pix
        return actual if is_set and (actual.width, actual.height, actual.pixelformat) == requested else None

    def set_frame_rate(self, fps: float) -> float | None:
        """Request `fps` and return the actual frame rate, or None if the driver does not report it."""
        request = v4l2.Streamparm(v4l2.BUF_TYPE_VIDEO_CAPTURE)
        period = 1 / Fraction(fps).limit_denominator(1001)
        request.parm.capture.timeperframe = v4l2.Fract(period.numerator, period.denominator)
        if any(
            self.call_ioctl(request_code, request, UNSUPPORTED_ERRNOS)
            for request_code in (v4l2.VIDIOC_S_PARM, v4l2.VIDIOC_G_PARM)
        ):
            return _period_to_fps(request.parm.capture.timeperframe)
        return None

    def list_frame_sizes(self, pixel_format: PixelFormat) -> list[tuple[int, int]]:
        entries = self._enumerate_entries(
            v4l2.VIDIOC_ENUM_FRAMESIZES, lambda index: v4l2.Frmsizeenum(index, FOURCCS[pixel_format])
        )
        return [
            (entry.discrete.width, entry.discrete.height)
            for entry in entries
            if entry.type == v4l2.FRMSIZE_TYPE_DISCRETE
        ]

    def list_frame_rates(self, pixel_format: PixelFormat, size_px: tuple[int, int]) -> list[float]:
        entries = self._enumerate_entries(
            v4l2.VIDIOC_ENUM_FRAMEINTERVALS, lambda index: v4l2.Frmivalenum(index, FOURCCS[pixel_format], *size_px)
        )
        return sorted(
            filter(
                None, (_period_to_fps(entry.discrete) for entry in entries if entry.type == v4l2.FRMIVAL_TYPE_DISCRETE)
            )
        )

    def _enumerate_entries(self, request: int, create_entry: Callable[[int], Any]) -> Iterator[Any]:
        for entry in map(create_entry, range(MAX_ENUMERATED_ENTRIES)):
            if not self.call_ioctl(request, entry, UNSUPPORTED_ERRNOS):
                return
            yield entry


def _period_to_fps(period: v4l2.Fract) -> float | None:
    return period.denominator / period.numerator if period.numerator else None


def get_device_path(device: str) -> str:
    return f"/dev/video{device}" if device.isdecimal() else device


def normalize_control_name(label: str) -> str:
    """Return a control's name as `v4l2-ctl --list-ctrls` prints it."""
    return "_".join(re.findall("[a-z0-9]+", label.lower()))


class V4l2Controls:
    """A device's controls. Drivers clamp and round silently, so each value is validated and then read back."""

    def __init__(self, device: V4l2Device) -> None:
        self._device = device
        self.controls_by_name: dict[str, v4l2.QueryExtCtrl] = {}
        previous_id = 0
        while (control := self._query_control(previous_id | v4l2.CTRL_FLAG_NEXT_CTRL)) and control.id > previous_id:
            unusable_flags = v4l2.CTRL_FLAG_DISABLED | v4l2.CTRL_FLAG_HAS_PAYLOAD | v4l2.CTRL_FLAG_READ_ONLY
            if control.type != v4l2.CTRL_TYPE_CTRL_CLASS and not control.flags & unusable_flags:
                self.controls_by_name[normalize_control_name(control.name.decode(errors="replace"))] = control
            previous_id = control.id

    def get_name(self, control_id: int) -> str | None:
        """Return the name of a control. Standard controls keep their ID, but their names differ between kernels."""
        return next((name for name, control in self.controls_by_name.items() if control.id == control_id), None)

    def get_value(self, name: str) -> int | None:
        return self._transfer_value(v4l2.VIDIOC_G_EXT_CTRLS, self.controls_by_name[name])

    def set_value(self, name: str, value: Any, *, require_exact: bool = True) -> None:
        """Set a control, or raise InputError. With `require_exact`, a value that the driver rounds is an error too."""
        message_prefix = f"The camera {self._device.path}"
        if name not in self.controls_by_name:
            suggestions = get_close_matches(name, self.controls_by_name, 1)
            remedy = (
                f"Did you mean {suggestions[0]}?"
                if suggestions
                else f"It has: {', '.join(self.controls_by_name) or 'none'}."
            )
            raise InputError(f"{message_prefix} has no control named {name}. {remedy}")
        # Queried again, since setting another control may have changed its flags or range.
        control = self._query_control(self.controls_by_name[name].id) or self.controls_by_name[name]
        if control.flags & v4l2.CTRL_FLAG_INACTIVE:
            raise InputError(
                f"{message_prefix} ignores {name}, which is inactive. Turn its automatic mode off, on a line above it."
            )
        is_button = control.type == v4l2.CTRL_TYPE_BUTTON
        if not isinstance(value, int) or not (is_button or control.minimum <= value <= control.maximum):
            raise InputError(
                f"{message_prefix} cannot set {name} to {value}. "
                f"Give a whole number from {control.minimum} to {control.maximum}."
            )
        if self._transfer_value(v4l2.VIDIOC_S_EXT_CTRLS, control, value) is None:
            raise InputError(
                f"{message_prefix} refuses {value} for {name}. See what `v4l2-ctl --list-ctrls-menus` allows."
            )
        if require_exact and not is_button and (actual := self.get_value(name)) not in (None, value):
            raise InputError(f"{message_prefix} rounds {value} to {actual} for {name}. Use a supported value.")

    def _query_control(self, control_id: int) -> v4l2.QueryExtCtrl | None:
        control = v4l2.QueryExtCtrl(control_id)
        return control if self._device.call_ioctl(v4l2.VIDIOC_QUERY_EXT_CTRL, control, UNSUPPORTED_ERRNOS) else None

    def _transfer_value(self, request: int, control: v4l2.QueryExtCtrl, value: int = 0) -> int | None:
        """Get or set one control, according to `request`. Return its value, or None if the driver rejects the call."""
        entry = v4l2.ExtControl(control.id, value=value, _value_high=value >> 32)
        batch = v4l2.ExtControls(count=1, controls=addressof(entry))
        if not self._device.call_ioctl(request, batch, (*UNSUPPORTED_ERRNOS, errno.ERANGE, errno.EACCES, errno.EILSEQ)):
            return None
        is_64_bit = control.type == v4l2.CTRL_TYPE_INTEGER64
        return int(entry._value_high << 32 | entry.value & 0xFFFFFFFF if is_64_bit else entry.value)
