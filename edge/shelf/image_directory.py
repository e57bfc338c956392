"""Reads images from a directory that another camera writes to: each once, oldest first, and only when complete."""

import hashlib
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from PIL import ExifTags

from edge.config.camera import LineCameraConfig
from edge.core.clock import Clock
from edge.core.errors import InputError
from edge.core.file_reading import read_bytes
from edge.core.file_writing import escape_invalid_unicode
from edge.shelf.camera import AcquiredImage, ImageFileSignature
from edge.sources.image_files import MAX_IMAGE_FILE_BYTES, find_image_files, read_image, read_image_header

SCAN_INTERVAL_S = 2.0
SCAN_INTERVAL_PER_IMAGE_S = 0.004  # a large directory is scanned less often, to limit the CPU load
MIN_STABLE_AGE_S = 5.0  # an older file counts as complete without a second scan
# Only year-first dates, because 02-11-2025 is ambiguous.
_DATE_TIME_PATTERN = re.compile(
    r"(?<!\d)(20\d\d)[-_.:/ ]?(\d\d)[-_.:/ ]?(\d\d)(?:[-_./ T]| at )?"
    r"(\d\d)[-_.:h ]?(\d\d)(?:[-_.:m ]?(\d\d)(?:\.?\d{3,6})?)?(?!\d)(Z(?![a-z])|\+\d\d:?\d\d(?!\d))?",
    re.IGNORECASE,
)
_UNIX_TIME_PATTERN = re.compile(r"(?<![\da-z])(1[5-9]\d{8})(?:\d{3})?(?![\da-z])", re.IGNORECASE)


class _ImageFile(NamedTuple):
    taken_at: float
    sort_key: list[tuple[int, str]]
    path: Path
    name: str
    stamp: str


class ImageDirectorySource:
    def __init__(
        self,
        directory: Path,
        output_directory: Path,
        camera: LineCameraConfig,
        processed: Iterable[ImageFileSignature],
        wall_clock: Clock,
        *,
        last_image: tuple[float, str] | None = None,
    ) -> None:
        if not directory.is_dir():
            raise InputError(f"The directory {directory} does not exist. Create it, or change shelf.photos.")
        if directory.resolve() == output_directory.resolve():
            raise InputError(f"{directory} is both shelf.photos and shelf.output. Use a separate output directory.")
        self._directory = directory
        self._output_directory = output_directory
        self._camera = camera
        self._wall_clock = wall_clock
        signatures = list(processed)
        self._processed_keys = {signature[:2] for signature in signatures}
        self._digests = {signature.digest for signature in signatures}
        self._unstable_keys: set[tuple[str, str]] = set()
        self._queue: list[_ImageFile] = []
        self._has_scanned = False
        self.last_image = last_image  # time and name of the last accepted image
        self.due_s = 0.0

    @property
    def pending_count(self) -> int:
        return len(self._queue) + len(self._unstable_keys) if self._has_scanned else 1

    def poll_image(self, now_s: float) -> AcquiredImage | None:
        if not self._queue and now_s >= self.due_s:
            self._scan_directory()
            interval_s = (
                SCAN_INTERVAL_S
                if self._unstable_keys
                else max(SCAN_INTERVAL_S, min(SCAN_INTERVAL_PER_IMAGE_S * len(self._processed_keys), 30))
            )
            self.due_s = now_s if self._queue else now_s + interval_s
        return self._read_file(self._queue.pop()) if self._queue else None

    def handle_invalid_image(self, now_s: float) -> None:
        pass

    def suspend_capture(self) -> None:
        pass

    def _scan_directory(self) -> None:
        unstable_keys = set()
        files = []
        for path in find_image_files(self._directory, excluded_directory=self._output_directory):
            with suppress(OSError):  # deleted since the listing, or a broken link
                status = path.stat()
                name = escape_invalid_unicode(path.relative_to(self._directory).as_posix())
                key = name, f"{status.st_size} {status.st_mtime_ns}"
                if key in self._processed_keys or not path.is_file():
                    continue
                if key in self._unstable_keys or self._wall_clock() - status.st_ctime > MIN_STABLE_AGE_S:
                    taken_at = (
                        read_exif_time(path)
                        or parse_filename_timestamp(path.stem)
                        or parse_filename_timestamp(name)
                        or status.st_mtime
                    )
                    files.append(_ImageFile(taken_at, _get_sort_key(name), path, *key))
                else:
                    unstable_keys.add(key)
        # Wait while new files appear, since older images may follow. A file that keeps changing blocks nothing.
        if {name for name, _ in unstable_keys} - {name for name, _ in self._unstable_keys}:
            unstable_keys |= {(file.name, file.stamp) for file in files}
            files = []
        self._queue = sorted(files, reverse=True)
        self._unstable_keys = unstable_keys
        self._has_scanned = True

    def _read_file(self, file: _ImageFile) -> AcquiredImage:
        self._processed_keys.add((file.name, file.stamp))

        def create_failure(reason: str, message: str, digest: str = "") -> AcquiredImage:
            return AcquiredImage(
                file.taken_at, None, (reason, message), ImageFileSignature(file.name, file.stamp, digest)
            )

        try:
            digest = hashlib.sha256(read_bytes(file.path, MAX_IMAGE_FILE_BYTES)).hexdigest()[:32]
            if digest in self._digests:
                return create_failure("repeat", f"{file.path} is a copy of a photo that has been counted.")
            image = read_image(file.path)
        except (OSError, InputError) as error:
            return create_failure("unreadable", str(error))
        size = f"{image.shape[1]}x{image.shape[0]}"
        expected_size = f"{self._camera.width_px}x{self._camera.height_px}"
        if size != expected_size:
            return create_failure(
                "wrong_size",
                f"{file.path} is {size}, but the config's scale is for {expected_size}. "
                "If it is one of the series, change camera.width_px and camera.height_px.",
            )
        # An earlier time with a later name means that the camera's clock went back, as at the end of DST.
        if self.last_image and file.taken_at < self.last_image[0] and file.sort_key < _get_sort_key(self.last_image[1]):
            return create_failure("late", f"{file.path} came after a newer photo had been counted.", digest)
        self._digests.add(digest)
        self.last_image = file.taken_at, file.name
        return AcquiredImage(file.taken_at, image, None, ImageFileSignature(file.name, file.stamp, digest))


def read_exif_time(path: Path) -> float | None:
    """Return the capture time in the EXIF data as Unix seconds, or None."""
    with suppress(OSError, ValueError):
        tags = read_image_header(path).exif_tags
        text = str(tags.get(ExifTags.Base.DateTimeOriginal) or tags.get(ExifTags.Base.DateTime)).strip("\0 ")
        offset = re.match(r"[-+]\d\d:\d\d", str(tags.get(ExifTags.Base.OffsetTimeOriginal)))
        time_format = "%Y:%m:%d %H:%M:%S"
        return (
            datetime.strptime(text + offset[0], f"{time_format}%z") if offset else datetime.strptime(text, time_format)
        ).timestamp()
    return None


def parse_filename_timestamp(name: str) -> float | None:
    """Return the time in `name` as Unix seconds, or None. Without a UTC offset, it is local time."""
    for *fields, utc_offset in _DATE_TIME_PATTERN.findall(name):
        with suppress(ValueError):
            year, month, day, hour, minute, second = (int(field or 0) for field in fields)
            offset = datetime.strptime(utc_offset.upper(), "%z").tzinfo if utc_offset else None
            return datetime(year, month, day, hour, minute, second, tzinfo=offset).timestamp()
    return float(match[1]) if (match := _UNIX_TIME_PATTERN.search(name)) else None


def _get_sort_key(name: str) -> list[tuple[int, str]]:
    """Return a natural sort key, so that 9.jpg precedes 10.jpg."""
    return [(int(digits or -1), rest) for digits, rest in re.findall(r"([0-9]+)|([^0-9]+)", name.casefold())]
