"""Finds and names the photos of `edge detect` and `edge classify`."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from edge.core.arrays import ImageArray
from edge.core.errors import InputError
from edge.core.file_reading import raise_listing_error
from edge.sources.image_files import IMAGE_SUFFIXES, ImagePage, exclude_generated, list_images, list_pages, read_page

RESOLUTION_TOLERANCE = 0.01  # per side, which bounds the size error if the photos were resized
MAX_LISTED_RESOLUTIONS = 4


class Photo(NamedTuple):
    """An image file, or one page of a multi-page TIFF."""

    path: Path
    file_name: str
    page: ImagePage | InputError  # the error if the file cannot be opened

    @property
    def page_number(self) -> int | None:
        return self.page.number if isinstance(self.page, ImagePage) else None

    @property
    def name(self) -> str:
        """The value of the `file` column."""
        return f"{self.file_name}#page={self.page_number}" if self.page_number else self.file_name

    @property
    def output_name(self) -> str:
        """The relative path of the annotated copy."""
        return f"{self.file_name}.page{self.page_number}.png" if self.page_number else self.file_name

    def read_pixels(self) -> ImageArray:
        if isinstance(self.page, InputError):
            raise self.page
        return read_page(self.page)

    def format_error(self, error: InputError) -> str:
        """Return the error's message, with the photo's path and page."""
        location = f"{self.path} (page {self.page_number})" if self.page_number else str(self.path)
        message = str(error)
        return message.replace(str(self.path), location, 1) if str(self.path) in message else f"{location}: {message}"


def list_photos(names_by_path: dict[Path, str]) -> list[Photo]:
    """Return one photo per page of each file. An unreadable file gives one photo, whose `read_pixels` raises."""
    photos = []
    for path, name in names_by_path.items():
        try:
            photos += [Photo(path, name, page) for page in list_pages(path)]
        except InputError as error:
            photos.append(Photo(path, name, error))
    return photos


def find_named_photos(sources: list[Path], draw: Path | None) -> tuple[dict[Path, str], int]:
    """Return each photo's name, and the number of generated images that were skipped in directories.

    A name is relative to its source directory, or the full path where two photos would share a name.
    """
    entries: dict[Path, tuple[Path, str]] = {}
    explicit: set[Path] = set()
    for source in sources:
        if not source.exists():
            raise InputError(f"There is no photo or directory at {source}. Check the name.")
        if not source.is_dir():
            explicit.add(source.resolve())
            entries.setdefault(source.resolve(), (source, source.name))
        elif not (images := list_images(source, skip=draw, on_error=raise_listing_error)):
            raise InputError(f"{source} holds no photos. They must end in {', '.join(sorted(IMAGE_SUFFIXES))}.")
        else:
            for path in images:
                entries.setdefault(path.resolve(), (path, path.relative_to(source).as_posix()))
    accepted = explicit.union(exclude_generated(entries))
    photos = [entry for resolved_path, entry in entries.items() if resolved_path in accepted]
    if not photos:
        raise InputError(
            f"Every image in {', '.join(map(str, sources))} was written by an edge command. "
            "Pass the original photos, or name an image file to process it anyway."
        )
    name_counts = Counter(name for _, name in photos)
    names = {
        path: name if name_counts[name] == 1 else "/".join(part for part in path.parts if part not in ("/", ".."))
        for path, name in photos
    }
    return names, len(entries) - len(photos)


def check_single_resolution(photos: Iterable[Photo]) -> None:
    """Raise InputError if one scale cannot be assumed for all `photos`. Orientation is ignored."""
    groups: dict[tuple[int, int], list[Path]] = {}
    for path, _, page in photos:
        if isinstance(page, ImagePage):  # an unreadable photo is reported when it is processed
            size_px = page.header.stored_size_px
            groups.setdefault((max(size_px), min(size_px)), []).append(path)
    if all(max(sides) <= min(sides) * (1 + RESOLUTION_TOLERANCE) for sides in zip(*groups, strict=True)):
        return
    lines = [
        f"  {long_px}x{short_px}: {paths[0]}" + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")
        for (long_px, short_px), paths in sorted(groups.items(), key=lambda group: -len(group[1]))
    ]
    raise InputError(
        "\n".join(
            [
                f"A scale in px/mm is valid for one resolution, and these photos have {len(groups)}:",
                *lines[:MAX_LISTED_RESOLUTIONS],
                "Run each resolution separately with its own --px-per-mm. If the photos do share one scale, "
                "as crops do, pass --same-scale.",
            ]
        )
    )
