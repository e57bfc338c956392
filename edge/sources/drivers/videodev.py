"""ctypes bindings for the capture subset of Linux's videodev2.h, with the header's names. A test compares them."""

from ctypes import Structure, Union, c_char, c_int32, c_int64, c_long, c_uint8, c_uint32, c_uint64, c_ulong, c_void_p
from ctypes import sizeof as _sizeof
from typing import Any

CAP_VIDEO_CAPTURE, CAP_VIDEO_CAPTURE_MPLANE, CAP_STREAMING = 0x1, 0x1000, 0x4000000
BUF_TYPE_VIDEO_CAPTURE = 1
MEMORY_MMAP, MEMORY_USERPTR = 1, 2
FIELD_NONE = 1
COLORSPACE_JPEG = 7
QUANTIZATION_DEFAULT, QUANTIZATION_LIM_RANGE = 0, 2
BUF_FLAG_ERROR = 0x40
BUF_FLAG_TIMESTAMP_MASK, BUF_FLAG_TIMESTAMP_MONOTONIC = 0xE000, 0x2000
BUF_FLAG_TSTAMP_SRC_MASK, BUF_FLAG_TSTAMP_SRC_SOE = 0x70000, 0x10000
FRMSIZE_TYPE_DISCRETE = FRMIVAL_TYPE_DISCRETE = 1
CTRL_FLAG_DISABLED, CTRL_FLAG_READ_ONLY, CTRL_FLAG_INACTIVE = 0x1, 0x4, 0x10
CTRL_FLAG_HAS_PAYLOAD, CTRL_FLAG_NEXT_CTRL = 0x100, 0x80000000
CTRL_TYPE_BUTTON, CTRL_TYPE_INTEGER64, CTRL_TYPE_CTRL_CLASS = 4, 5, 6
CID_AUTOGAIN, CID_GAIN = 0x980912, 0x980913
CID_EXPOSURE_AUTO, CID_EXPOSURE_ABSOLUTE, CID_EXPOSURE_AUTO_PRIORITY = 0x9A0901, 0x9A0902, 0x9A0903
EXPOSURE_MANUAL = 1
PIX_FMT_YUYV, PIX_FMT_NV12, PIX_FMT_BGR24, PIX_FMT_MJPEG, PIX_FMT_GREY = (
    int.from_bytes(code, "little") for code in (b"YUYV", b"NV12", b"BGR3", b"MJPG", b"GREY")
)


def _declare_uint32_fields(names: str) -> list[tuple[str, Any]]:
    return [(name, c_uint32) for name in names.split()]


def _declare_reserved_field(word_count: int, name: str = "_reserved") -> list[tuple[str, Any]]:
    return [(name, c_uint32 * word_count)]


class Capability(Structure):
    _fields_ = [
        *(("driver", c_char * 16), ("card", c_char * 32), ("bus_info", c_char * 32)),
        *_declare_uint32_fields("version capabilities device_caps"),
        *_declare_reserved_field(3),
    ]


class PixFormat(Structure):
    _fields_ = _declare_uint32_fields(
        "width height pixelformat field bytesperline sizeimage colorspace priv flags ycbcr_enc quantization xfer_func"
    )


class _FormatUnion(Union):
    _fields_ = [("pix", PixFormat), ("raw_data", c_uint8 * 200), ("_aligned_as_a_pointer", c_void_p)]


class Format(Structure):
    _fields_ = [*_declare_uint32_fields("type"), ("fmt", _FormatUnion)]


class Fract(Structure):
    _fields_ = _declare_uint32_fields("numerator denominator")


class Captureparm(Structure):
    _fields_ = [*_declare_uint32_fields("capability capturemode"), ("timeperframe", Fract), *_declare_reserved_field(6)]


class _ParmUnion(Union):
    _fields_ = [("capture", Captureparm), ("raw_data", c_uint8 * 200)]


class Streamparm(Structure):
    _fields_ = [*_declare_uint32_fields("type"), ("parm", _ParmUnion)]


class Requestbuffers(Structure):
    _fields_ = [*_declare_uint32_fields("count type memory"), *_declare_reserved_field(2)]


class _Timeval(Structure):
    _fields_ = [("tv_sec", c_long), ("tv_usec", c_long)]


class _BufferLocation(Union):
    _fields_ = [("offset", c_uint32), ("userptr", c_ulong)]


class Buffer(Structure):
    _fields_ = [
        *_declare_uint32_fields("index type bytesused flags field"),
        *(
            ("timestamp", _Timeval),
            *_declare_reserved_field(4, "_timecode"),
            *_declare_uint32_fields("sequence memory"),
        ),
        *(("m", _BufferLocation), *_declare_uint32_fields("length"), *_declare_reserved_field(2)),
    ]


class FrmsizeDiscrete(Structure):
    _fields_ = _declare_uint32_fields("width height")


class Frmsizeenum(Structure):
    _fields_ = [
        *_declare_uint32_fields("index pixel_format type"),
        ("discrete", FrmsizeDiscrete),
        *_declare_reserved_field(6),
    ]


class Frmivalenum(Structure):
    _fields_ = [
        *_declare_uint32_fields("index pixel_format width height type"),
        ("discrete", Fract),
        *_declare_reserved_field(6),
    ]


class QueryExtCtrl(Structure):
    _fields_ = [
        *(*_declare_uint32_fields("id type"), ("name", c_char * 32)),
        *(("minimum", c_int64), ("maximum", c_int64), ("step", c_uint64), ("default_value", c_int64)),
        *(*_declare_uint32_fields("flags"), *_declare_reserved_field(39)),
    ]


class ExtControl(Structure):
    """The header packs a 64-bit value at an unaligned offset. It is declared here as two halves, the low one first."""

    _fields_ = [
        *_declare_uint32_fields("id size"),
        *_declare_reserved_field(1),
        ("value", c_int32),
        ("_value_high", c_int32),
    ]


class ExtControls(Structure):
    _fields_ = [*_declare_uint32_fields("which count error_idx"), *_declare_reserved_field(2), ("controls", c_void_p)]


def _encode_ioctl(number: int, argument: Any, *, reads: bool = True, writes: bool = True) -> int:
    return reads << 31 | writes << 30 | _sizeof(argument) << 16 | ord("V") << 8 | number


VIDIOC_QUERYCAP = _encode_ioctl(0, Capability, writes=False)
VIDIOC_S_FMT = _encode_ioctl(5, Format)
VIDIOC_REQBUFS = _encode_ioctl(8, Requestbuffers)
VIDIOC_QUERYBUF = _encode_ioctl(9, Buffer)
VIDIOC_QBUF = _encode_ioctl(15, Buffer)
VIDIOC_DQBUF = _encode_ioctl(17, Buffer)
VIDIOC_STREAMON = _encode_ioctl(18, c_int32, reads=False)
VIDIOC_STREAMOFF = _encode_ioctl(19, c_int32, reads=False)
VIDIOC_G_PARM = _encode_ioctl(21, Streamparm)
VIDIOC_S_PARM = _encode_ioctl(22, Streamparm)
VIDIOC_G_EXT_CTRLS = _encode_ioctl(71, ExtControls)
VIDIOC_S_EXT_CTRLS = _encode_ioctl(72, ExtControls)
VIDIOC_ENUM_FRAMESIZES = _encode_ioctl(74, Frmsizeenum)
VIDIOC_ENUM_FRAMEINTERVALS = _encode_ioctl(75, Frmivalenum)
VIDIOC_QUERY_EXT_CTRL = _encode_ioctl(103, QueryExtCtrl)
