"""Channel reconstruction of image files, with the runtime's code. The source is never modified."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np

from edge.core.arrays import ImageArray
from edge.core.errors import InputError
from edge.core.file_writing import write_atomically
from edge.core.parallel import map_ordered
from edge.core.provenance import CHANNELS_PRODUCER, append_mark
from edge.preprocessing.modes import ChannelMode
from edge.preprocessing.reconstruction import reconstruct
from edge.sources.image_files import is_image_file, read_image

from ...common.drawing import has_writable_image_suffix, write_image
from ...common.image_encoding import encode_image
from ...common.overwrite import Output, check_outputs
from ...common.recognizers import match_mark
from .channel_preview import render_mode_comparison
from .listing import LISTING_SUFFIXES, list_dataset_files, validate_new_directory
from .listing_conversion import ListingConverter

LOSSLESS_SUFFIXES = (".png", ".bmp", ".tif", ".tiff")


@dataclass
class ConversionResult:
    """The field names are the keys of `edge channels --json`."""

    target: Path
    photos: int = 1
    other_files: int = 0
    notes: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


def convert_image(mode: ChannelMode, source: Path, target: Path, *, overwrite: bool = False) -> ConversionResult:
    target = target / f"{source.stem}.png" if target.is_dir() else target
    if target.suffix.lower() not in LOSSLESS_SUFFIXES:
        raise InputError(f"{target} must end in .png, .bmp or .tif: a lossy format would mix the channels.")
    return _transform_image_file(
        source, target, lambda bgr: reconstruct_as_bgr(bgr, mode), CHANNELS_PRODUCER, overwrite=overwrite
    )


def write_preview(source: Path, target: Path, *, overwrite: bool = False) -> ConversionResult:
    if source.is_dir() or not has_writable_image_suffix(target):
        raise InputError("A preview needs an image file as SRC and DST, as in: edge channels preview bed.jpg modes.png")
    return _transform_image_file(source, target, render_mode_comparison, "channels preview", overwrite=overwrite)


def _transform_image_file(
    source: Path, target: Path, transform: Callable[[ImageArray], ImageArray], producer: str, *, overwrite: bool
) -> ConversionResult:
    check_outputs([Output(target, match_mark(producer))], [source], overwrite=overwrite)
    write_image(target, transform(read_image(source)), producer)
    return ConversionResult(target)


def reconstruct_as_bgr(bgr: ImageArray, mode: ChannelMode) -> ImageArray:
    """Return the reconstructed planes in reverse order, so that a trainer that reads RGB gets the paper's order."""
    return np.asarray(cv2.merge(list(reconstruct(bgr, mode)[::-1])))


def _write_marked_image(bgr: ImageArray, target: Path) -> None:
    target.write_bytes(encode_image(bgr, target.suffix))
    append_mark(target, CHANNELS_PRODUCER)


def convert_dataset(
    mode: ChannelMode, source: Path, target: Path, on_progress: Callable[[float], None]
) -> ConversionResult:
    """Write a converted copy of `source` atomically. An unreadable image is skipped and listed in `errors`."""
    files = list_dataset_files(source, target)
    validate_new_directory(target)
    png_paths = _assign_png_paths([name for name in files if is_image_file(name)], source)
    converter = ListingConverter(source, png_paths, mode)
    listings = [name for name in files if name.suffix.lower() in LISTING_SUFFIXES]
    rewritten = converter.rewrite_listings(listings)
    result = ConversionResult(target, len(png_paths), len(files) - len(png_paths), converter.notes)
    target.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(target) as temporary_directory:
        for directory in {name.parent for name in files}:
            (temporary_directory / directory).mkdir(parents=True, exist_ok=True)

        def write_file(name: Path) -> str | None:
            if name in rewritten:
                (temporary_directory / name).write_text(rewritten[name], encoding="utf-8")
            elif name not in png_paths:
                shutil.copyfile(source / name, temporary_directory / name)
            else:
                try:
                    _write_marked_image(
                        reconstruct_as_bgr(read_image(source / name), mode), temporary_directory / png_paths[name]
                    )
                except InputError as error:
                    return str(error)
            return None

        for index, error in enumerate(map_ordered(write_file, files)):
            on_progress(index / len(files))
            result.errors += filter(None, [error])
    result.photos -= len(result.errors)
    return result


def _assign_png_paths(image_paths: list[Path], source: Path) -> dict[Path, Path]:
    if not image_paths:
        raise InputError(f"{source} contains no images. Pass the dataset's root directory.")
    sources: dict[Path, Path] = {}
    for name in image_paths:
        if (first := sources.setdefault(name.with_suffix(".png"), name)) != name:
            raise InputError(f"{source / first} and {name.name} would become one PNG and share one label. Rename one.")
    return {name: png for png, name in sources.items()}
