"""Atomic writing of a split dataset in YOLO's layout, with relative paths so that it can be moved."""

import shutil
from collections.abc import Callable, Mapping
from itertools import count
from pathlib import Path

import cv2
import yaml

from edge.core.file_writing import write_atomically
from edge.sources.image_files import read_image

from ...common.image_encoding import encode_image
from .days import parse_date
from .images import SPLIT_NAMES, Dataset, LabelledImage
from .yolo_labels import format_label_file

UPRIGHT_JPEG_QUALITY = 97


def write_dataset(
    dataset: Dataset, target: Path, split_parameters: Mapping[str, object], on_progress: Callable[[float], None]
) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(target) as temporary_directory:
        for split in SPLIT_NAMES:
            (temporary_directory / "images" / split).mkdir(parents=True)
            (temporary_directory / "labels" / split).mkdir(parents=True)
        used_stems: set[str] = set()
        for index, image in enumerate(dataset.images):
            on_progress(index / len(dataset.images))
            name = Path(str(image.split), _allocate_unique_stem(image, used_stems))
            _copy_upright(image, temporary_directory / "images" / name)
            (temporary_directory / "labels" / f"{name}.txt").write_text(format_label_file(image))
        listing = {split: f"images/{split}" for split in SPLIT_NAMES} | {"names": dict(enumerate(dataset.class_names))}
        text = yaml.safe_dump(
            {**listing, "edge_split": {"format": 1, **split_parameters}}, allow_unicode=True, sort_keys=False
        )
        (temporary_directory / "data.yaml").write_text(text, encoding="utf-8")


def _allocate_unique_stem(image: LabelledImage, used_stems: set[str]) -> str:
    """Return an unused file stem and add it to `used_stems`. It includes the capture date, which may come from a
    directory.
    """
    stem = (
        image.path.stem
        if not image.capture_date or parse_date(image.path.name)
        else f"{image.capture_date}_{image.path.stem}"
    )
    candidates = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    unique_stem = next(name for name in candidates if name.casefold() not in used_stems)
    used_stems.add(unique_stem.casefold())
    return unique_stem


def _copy_upright(image: LabelledImage, stem: Path) -> None:
    """Copy the image, applying its EXIF rotation to the pixels, since tools differ in whether they honour the tag."""
    suffix = image.path.suffix.lower().replace(".jfif", ".jpg")
    if not image.is_exif_rotated:
        shutil.copyfile(image.path, f"{stem}{suffix}")
        return
    is_lossless = suffix in (".png", ".tif", ".tiff")
    suffix, encoder_parameters = (
        (".png", []) if is_lossless else (".jpg", [cv2.IMWRITE_JPEG_QUALITY, UPRIGHT_JPEG_QUALITY])
    )
    Path(f"{stem}{suffix}").write_bytes(encode_image(read_image(image.path), suffix, encoder_parameters))
