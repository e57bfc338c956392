"""Detect a video file that is shorter than its container header declares.

FFmpeg reads such a file to its end without an error, and does not expose the declared size. The frame count is no
substitute: an intact clip that was trimmed, or whose audio is longer, also has fewer frames than it declares.
"""

import struct
from pathlib import Path
from typing import BinaryIO

_SEGMENT_ID = b"\x18\x53\x80\x67"  # the Matroska element that contains all others
_UNKNOWN_RIFF_SIZE = 0xFFFFFFFF  # in a file that was written to a pipe


def is_truncated(path: Path) -> bool:
    """Return whether an MP4, MOV, AVI, Matroska or WebM file is truncated. Other formats declare no size."""
    with path.open("rb") as file:
        prefix = file.read(128).ljust(144, b"\0")
        if prefix[4:8] == b"ftyp":
            declared_bytes = _find_boxes_end(file)
        elif prefix.startswith(b"RIFF"):
            declared_bytes = int.from_bytes(prefix[4:8], "little") % _UNKNOWN_RIFF_SIZE
        elif prefix.startswith(b"\x1a\x45\xdf\xa3") and _SEGMENT_ID in prefix:
            declared_bytes = _find_segment_end(prefix)
        else:
            return False
    return path.stat().st_size < declared_bytes


def _find_boxes_end(file: BinaryIO) -> int:
    """Return the end offset of the last MP4 media box. Other data is ignored, since some cameras append their own."""
    start = end = file.seek(0)
    while header := file.read(16):
        size, box_type, long_size = struct.unpack(">I4sQ", header.ljust(16, b"\0"))
        size = long_size if size == 1 else size
        if not 8 <= size < 1 << 40 or not box_type.isalnum():
            break
        start = file.seek(start + size)
        end = start if box_type in (b"mdat", b"moov", b"moof") else end
    return end


def _find_segment_end(prefix: bytes) -> int:
    """Return the end offset of the Matroska segment, or 0 if its size is unknown (all bits set).

    The size is a variable-length integer: the position of the first set bit gives its length in bytes.
    """
    offset = prefix.index(_SEGMENT_ID) + len(_SEGMENT_ID)
    length = 9 - prefix[offset].bit_length()
    all_ones = (1 << 7 * length) - 1
    size = int.from_bytes(prefix[offset : offset + length], "big") & all_ones
    return 0 if size == all_ones else offset + length + size
