"""Find and decode image files. Every reader uses this module, so that all agree on size and orientation."""

import io
import re
import struct
from collections.abc import Callable, Iterable
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple, TypeVar

import cv2
import numpy as np
import simplejpeg
from PIL import ExifTags, Image

from edge.core.arrays import ImageArray
from edge.core.errors import InputError
from edge.core.file_reading import MB, check_file, create_read_error, is_hidden, read_bytes, walk_directory
from edge.core.provenance import CHANNELS_PRODUCER, read_producer
from edge.sources.tiff_directories import iterate_page_directories, map_with_first_directory

_DECODABLE_SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jfif",
    ".mpo",
    ".png",
    ".bmp",
    ".tif",
    ".tiff",
    ".webp",
    ".jp2",
    ".pgm",
    ".ppm",
)
IMAGE_SUFFIXES = frozenset(
    {*_DECODABLE_SUFFIXES, ".avif", ".heic", ".heif", ".dng"}
)  # reported if unreadable, not skipped
MAX_MEGAPIXELS = 200
MAX_IMAGE_FILE_BYTES = 1024 * MB
# A TIFF directory is a thumbnail of its neighbour if their samples agree after both are reduced to at most this size.
THUMBNAIL_COMPARISON_PX = 128
MAX_THUMBNAIL_DIFFERENCE_RATIO = 0.3  # of the contrast; nearest-neighbour resampling shifts edges
MAX_THUMBNAIL_NOISE = 4  # in gray levels

ResultT = TypeVar("ResultT")
_pixel_limit_lock = Lock()
_DECODE_ERRORS = (
    OSError,
    ValueError,
    SyntaxError,
    EOFError,
    RuntimeError,
    LookupError,
    TypeError,
    struct.error,
    cv2.error,
)
_DATA_LOSS_PATTERN = re.compile(r"premature end|bad \w+ code|instead of RST", re.IGNORECASE)  # libjpeg's messages
_FLIP_CODES = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}  # EXIF orientation to cv2.flip code; 5 to 8 transpose first


class ImageHeader(NamedTuple):
    format: str  # Pillow's format name, from the content and not the suffix
    stored_size_px: tuple[int, int]  # (width, height)
    exif_tags: dict[int, Any]

    @property
    def orientation(self) -> int:
        tag_value = self.exif_tags.get(ExifTags.Base.Orientation, 1)
        return int(tag_value) if tag_value in range(1, 9) else 1

    @property
    def upright_size_px(self) -> tuple[int, int]:
        return self.stored_size_px[::-1] if self.orientation > 4 else self.stored_size_px


class ImagePage(NamedTuple):
    """One image in a file. Only a TIFF can have several."""

    path: Path
    header: ImageHeader
    directory_offset: int | None = None  # of its directory in a TIFF
    number: int | None = None  # from 1; None if the file has one page


def is_image_file(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES and not is_hidden(path.name)  # macOS leaves ._NAME.jpg


def list_images(
    directory: Path, skip: Path | None = None, on_error: Callable[[OSError], None] | None = None
) -> list[Path]:
    """Return the image files under `directory`, sorted, except those in the subdirectory `skip`."""
    paths = (parent / name for parent, names in walk_directory(directory, on_error, skip) for name in names)
    return sorted(filter(is_image_file, paths))


def find_image_files(
    directory: Path, excluded_directory: Path | None = None, on_error: Callable[[OSError], None] | None = None
) -> list[Path]:
    """Like `list_images`, without the images that an `edge` command generated."""
    return exclude_generated(list_images(directory, excluded_directory, on_error))


def exclude_generated(images: Iterable[Path]) -> list[Path]:
    """Drop annotated copies, snapshots and plots. Keep the output of `edge channels` only if there is no original."""
    producers = {path: read_producer(path) for path in images}
    accepted_producer = None if None in producers.values() else CHANNELS_PRODUCER
    return [path for path, producer in producers.items() if producer == accepted_producer]


def read_image_header(path: Path) -> ImageHeader:
    """Read the format, size and EXIF tags without decoding, so that an oversized image is refused at once."""
    check_file(path, MAX_IMAGE_FILE_BYTES)
    try:
        header = _call_pillow(lambda: _read_header(path))
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise InputError(f"{path} is over {MAX_MEGAPIXELS} megapixels. Downscale it.") from None
    except PermissionError as error:
        raise create_read_error(path, error) from None
    except _DECODE_ERRORS:
        raise _create_decode_error(path) from None
    if ExifTags.Base.DNGVersion in header.exif_tags:  # a TIFF decoder would return only its thumbnail
        raise InputError(f"{path} is a camera's raw file. Export it as JPEG or PNG.")
    return header


def list_pages(path: Path) -> list[ImagePage]:
    """Return the file's pages. A TIFF's thumbnails, pyramid levels and masks are not pages."""
    header = read_image_header(path)
    pages: list[ImagePage] = []
    try:
        for offset, tags in iterate_page_directories(path) if header.format == "TIFF" else ():
            size_px = int(tags[ExifTags.Base.ImageWidth]), int(tags[ExifTags.Base.ImageLength])
            if size_px[0] * size_px[1] > MAX_MEGAPIXELS * 1e6:
                raise InputError(f"{path} has a page of over {MAX_MEGAPIXELS} megapixels. Downscale it.")
            page = ImagePage(path, ImageHeader("TIFF", size_px, tags), offset)
            if pages and _is_thumbnail(pages[-1], page):
                pages[-1] = page
            elif not (pages and _is_thumbnail(page, pages[-1])):
                pages.append(page)
    except InputError:
        raise
    except _DECODE_ERRORS:
        raise _create_decode_error(path) from None
    if len(pages) > 1:
        return [page._replace(number=number) for number, page in enumerate(pages, 1)]
    is_first_directory = not pages or pages[0].header.stored_size_px == header.stored_size_px
    return [ImagePage(path, header)] if is_first_directory else pages


def _is_thumbnail(page: ImagePage, original: ImagePage) -> bool:
    """Return whether `page` is a downscaled copy of `original`. Many writers do not flag thumbnails and levels."""
    (width_px, height_px), (full_width_px, full_height_px) = page.header.stored_size_px, original.header.stored_size_px
    is_scaled = abs(width_px * full_height_px - height_px * full_width_px) <= full_width_px + full_height_px
    if width_px >= full_width_px or not is_scaled:
        return False
    side_px = max(1, min(THUMBNAIL_COMPARISON_PX, width_px // 4, height_px // 4))
    first, second = (
        cv2.resize(read_page(item), (side_px, side_px), interpolation=cv2.INTER_AREA) for item in (page, original)
    )
    return bool(
        cv2.absdiff(first, second).max() <= MAX_THUMBNAIL_DIFFERENCE_RATIO * np.ptp(second) + MAX_THUMBNAIL_NOISE
    )


def read_image(path: Path) -> ImageArray:
    """Decode an image as 8-bit BGR and apply its EXIF orientation. Raises InputError if it has several pages."""
    page, *other_pages = list_pages(path)
    if other_pages:
        raise InputError(
            f"{path} has {len(other_pages) + 1} pages, but one image per file is needed here. "
            "Save each page as a file of its own."
        )
    return read_page(page)


def read_page(page: ImagePage) -> ImageArray:
    """Decode a page as 8-bit BGR and apply its EXIF orientation."""
    path, header, offset, _ = page
    content = read_bytes(path, MAX_IMAGE_FILE_BYTES) if offset is None else b""
    try:
        if header.format in ("JPEG", "MPO"):
            image = _decode_jpeg(content)
        else:
            buffer = np.frombuffer(content, np.uint8) if offset is None else map_with_first_directory(path, offset)
            image = cv2.imdecode(buffer, cv2.IMREAD_UNCHANGED)
    except _DECODE_ERRORS:
        image = None
    if image is None:
        raise _create_decode_error(path)
    if image.dtype not in (np.uint8, np.uint16):
        raise InputError(f"{path} holds {image.dtype} samples. Save it with 8 or 16 bits a channel.")
    orientation = 1 if header.format == "TIFF" else header.orientation  # OpenCV applies a TIFF's orientation
    return _apply_orientation(_convert_to_bgr(image), orientation)


def _call_pillow(operation: Callable[[], ResultT]) -> ResultT:
    """Run `operation`, which opens an image, with MAX_MEGAPIXELS as the limit even if Pillow's is lower.

    Pillow's limit (179 megapixels by default) is global and cannot be set per call. It is raised only to retry an
    image that Pillow has refused, and then restored.
    """
    try:
        return operation()
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):  # a filter can make the warning an error
        with _pixel_limit_lock:
            previous_limit = Image.MAX_IMAGE_PIXELS
            Image.MAX_IMAGE_PIXELS = MAX_MEGAPIXELS * 1_000_000
            try:
                return operation()
            finally:
                Image.MAX_IMAGE_PIXELS = previous_limit


def _read_header(path: Path) -> ImageHeader:
    with Image.open(path) as pillow_image:
        if pillow_image.width * pillow_image.height > MAX_MEGAPIXELS * 1e6:
            raise Image.DecompressionBombError
        return _parse_header(pillow_image)


def _parse_header(pillow_image: Image.Image) -> ImageHeader:
    """Extract the stored size and the EXIF tags.

    `getexif` is used for TIFF only: it decodes a whole PNG, and takes an orientation from XMP, which viewers ignore.
    """
    if pillow_image.format == "TIFF":
        exif = pillow_image.getexif()
        stored_px = exif[ExifTags.Base.ImageWidth], exif[ExifTags.Base.ImageLength]
    else:
        exif, stored_px = Image.Exif(), pillow_image.size
    tags: dict[int, Any] = {}
    try:
        if pillow_image.info.get("exif"):
            exif.load(pillow_image.info["exif"])
        tags |= exif
        tags = exif.get_ifd(ExifTags.IFD.Exif) | tags
    except _DECODE_ERRORS:
        pass  # invalid tags do not affect the pixels
    return ImageHeader(pillow_image.format or "", stored_px, tags)


def _decode_jpeg(content: bytes) -> ImageArray | None:
    """Decode a JPEG, or return None if pixel data is missing.

    Other decoders fill missing data with gray. simplejpeg raises instead, but also for harmless irregularities, so
    those files fall back to Pillow.
    """
    try:
        return np.asarray(simplejpeg.decode_jpeg(content, "BGR"))
    except ValueError as error:
        if _DATA_LOSS_PATTERN.search(str(error)):
            return None
    return _call_pillow(lambda: _decode_with_pillow(content))


def _decode_with_pillow(content: bytes) -> ImageArray:
    with Image.open(io.BytesIO(content)) as pillow_image:
        return cv2.cvtColor(np.asarray(pillow_image.convert("RGB")), cv2.COLOR_RGB2BGR)


def _convert_to_bgr(image: Any) -> ImageArray:
    """Convert an 8- or 16-bit image with 1 to 4 channels to contiguous 8-bit BGR."""
    planes = image.reshape(*image.shape[:2], -1)
    alpha = planes[..., -1] if planes.shape[2] in (2, 4) else None
    colour = planes[..., :3] if planes.shape[2] > 2 else planes[..., :1]
    if colour.dtype == np.uint16:  # unscaled 10-, 12- or 14-bit samples would otherwise be almost black
        bits = next(bits for bits in range(8, 17, 2) if not int(colour.max()) >> bits)
        colour = (colour >> (bits - 8)).astype(np.uint8)
    bgr = np.ascontiguousarray(colour) if colour.shape[2] == 3 else cv2.cvtColor(colour, cv2.COLOR_GRAY2BGR)
    if alpha is not None and alpha.any():  # an all-zero fourth channel is padding
        bgr[alpha == 0] = 0  # transparent pixels still store their original colour
    return bgr


def _apply_orientation(image: ImageArray, orientation: int) -> ImageArray:
    transposed = cv2.transpose(image) if orientation > 4 else image
    return cv2.flip(transposed, _FLIP_CODES[orientation]) if orientation in _FLIP_CODES else transposed


def _create_decode_error(path: Path) -> InputError:
    if path.suffix.lower() in (".heic", ".heif"):
        return InputError(f"{path} is HEIC, which cannot be read. Export it as JPEG.")
    if not path.stat().st_size:
        return InputError(f"{path} is empty. Copy it again.")
    return InputError(f"{path} is damaged, cut short or in an unsupported format. Save it as JPEG or PNG.")
