"""The image file directories of a TIFF, each of which is a page, a thumbnail, a pyramid level or a mask."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import ExifTags
from PIL.TiffImagePlugin import ImageFileDirectory_v2

from edge.core.errors import InputError

MAX_DIRECTORY_COUNT = 10_000
_AUXILIARY_FLAGS = 0b101  # of NewSubfileType: reduced resolution, and transparency mask
_REDUCED_RESOLUTION = 2  # of the older SubfileType
_BIGTIFF_VERSION = 43
_PAGE_TAGS = (ExifTags.Base.ImageWidth, ExifTags.Base.ImageLength, ExifTags.Base.Orientation)


def iterate_page_directories(path: Path) -> Iterator[tuple[int, dict[int, Any]]]:
    """Yield the file offset, and the size and orientation tags, of each directory that is not flagged as auxiliary.

    Raises ValueError if the chain of directories is broken.
    """
    with path.open("rb") as file:
        header = file.read(16)
        directory = ImageFileDirectory_v2(header if _BIGTIFF_VERSION in header[2:4] else header[:8])
        visited_offsets: set[int] = set()
        while offset := directory.next:
            if offset in visited_offsets or offset >= path.stat().st_size:
                raise ValueError(f"the directory at offset {offset} is missing or truncated")
            if len(visited_offsets) == MAX_DIRECTORY_COUNT:
                raise InputError(f"{path} has over {MAX_DIRECTORY_COUNT:,} pages. Split it into several files.")
            visited_offsets.add(offset)
            file.seek(offset)
            directory.load(file)  # leaves `next` unchanged if the directory is truncated
            is_auxiliary = directory.get(ExifTags.Base.NewSubfileType, 0) & _AUXILIARY_FLAGS
            if not is_auxiliary and directory.get(ExifTags.Base.SubfileType) != _REDUCED_RESOLUTION:
                yield offset, {tag: directory[tag] for tag in _PAGE_TAGS if tag in directory}


def map_with_first_directory(path: Path, offset: int) -> "np.memmap[Any, np.dtype[np.uint8]]":
    """Return a copy-on-write mapping of the file whose header points to the directory at `offset`.

    A decoder then reads that page, in a time that does not depend on the size of the other pages.
    """
    content = np.memmap(path, np.uint8, mode="c")
    byte_order: Literal["little", "big"] = "little" if content[0] == ord("I") else "big"
    byte_count = 8 if _BIGTIFF_VERSION in content[2:4] else 4  # the pointer starts at this offset too
    content[byte_count : 2 * byte_count] = list(offset.to_bytes(byte_count, byte_order))
    return content
