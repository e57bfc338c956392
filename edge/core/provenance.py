"""The producer mark: a short trailer that names the `edge` command which wrote an image, a video or a figure.

The mark is stored where the file's format tells readers to skip it. An editor drops it when it saves the file, so an
edited copy counts as the user's own.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from edge.core.file_writing import write_atomically

CHANNELS_PRODUCER = "channels"  # the only command whose images are valid model inputs
_TRAILER_BYTES = 128
_MARK_PATTERN = re.compile(rb"drawn by edge ([a-z ]+)\n")
_BOX_FORMAT_SUFFIXES = (".mp4", ".mov", ".avif", ".jp2")
_MATROSKA_SEGMENT_PREFIX = b"\x18\x53\x80\x67\x01"  # the element ID, and the marker of a 7-byte size


def read_producer(path: Path) -> str | None:
    """Return the command named by the mark in `path`, or None if it has no mark or cannot be read."""
    with suppress(OSError):
        if path.is_file() and (match := _MARK_PATTERN.search(read_trailer(path, _TRAILER_BYTES))):
            return match[1].decode()
    return None


def read_trailer(path: Path, byte_count: int) -> bytes:
    """Return the last `byte_count` bytes of `path`."""
    with path.open("rb", buffering=0) as file:
        file.seek(max(file.seek(0, os.SEEK_END) - byte_count, 0))
        return file.read(byte_count)


@contextmanager
def write_marked(target: Path, producer: str) -> Iterator[Path]:
    """Like `write_atomically`, but also mark the file as the output of `edge PRODUCER`."""
    with write_atomically(target) as draft:
        yield draft
        if draft.is_file():
            append_mark(draft, producer)


def append_mark(path: Path, producer: str) -> None:
    """Append the producer mark to `path`, in the padding or comment syntax of its format."""
    mark = f"drawn by edge {producer}\n".encode()
    suffix = path.suffix.lower()
    with path.open("r+b") as file:
        size_bytes = file.seek(0, os.SEEK_END)
        if suffix in _BOX_FORMAT_SUFFIXES:
            file.write((8 + len(mark)).to_bytes(4, "big") + b"free" + mark)
        elif suffix == ".avi":
            _append_riff_padding(file, size_bytes, mark)
        elif suffix == ".mkv":
            _append_matroska_padding(file, mark)
        elif suffix == ".svg":
            file.write(b"<!-- " + mark + b"-->\n")
        elif suffix == ".pdf":  # a comment before the last keyword moves no object, and leaves %%EOF at the end
            trailer = read_trailer(path, _TRAILER_BYTES)
            ending = trailer[trailer.rindex(b"startxref") :]
            file.seek(size_bytes - len(ending))
            file.write(b"% " + mark + ending)
        else:  # image decoders stop at the end of the image data
            file.write(b"\n" + mark)


def _append_riff_padding(file: BinaryIO, size_bytes: int, mark: bytes) -> None:
    """Add a JUNK chunk to the last RIFF chunk. An AVI file has one RIFF chunk per gigabyte."""
    payload = mark + b"\0" * (len(mark) % 2)  # chunks are 16-bit aligned
    added_bytes = file.write(b"JUNK" + len(payload).to_bytes(4, "little") + payload)
    chunk_offset = 0
    while chunk_offset < size_bytes:
        file.seek(chunk_offset + 4)
        chunk_bytes = int.from_bytes(file.read(4), "little")
        chunk_offset += 8 + chunk_bytes
    file.seek(-4, os.SEEK_CUR)
    file.write((chunk_bytes + added_bytes).to_bytes(4, "little"))


def _append_matroska_padding(file: BinaryIO, mark: bytes) -> None:
    """Add a Void element to the Segment, which follows the short EBML header."""
    file.write(bytes([0xEC, 0x80 | len(mark)]) + mark)
    end_offset = file.tell()
    file.seek(0)
    size_offset = file.read(256).index(_MATROSKA_SEGMENT_PREFIX) + len(_MATROSKA_SEGMENT_PREFIX)
    file.seek(size_offset)
    file.write((end_offset - size_offset - 7).to_bytes(7, "big"))
