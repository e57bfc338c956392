"""Grouping of the augmented copies of one photo, by their file names."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import date

from .file_names import casefold_name
from .images import LabelledImage

_ROBOFLOW_SUFFIX = re.compile(r"([_.-](jpe?g|png|bmp|tiff?|webp|heic))*\.rf\..*")
_OPERATION = (
    r"(?:aug|augment|augmented|augmentation|copy|orig|original|[hv]?flip(?:ped|h|v|lr|ud)?|mirror(?:ed)?|rot"
    r"|rotated?|rotation|blur(?:red)?|noise|noisy|bright(?:er|ness)?|dark(?:er)?|contrast|hsv|shear|zoom)"
)
_OPERATION_SUFFIX = re.compile(rf"[ _.-]{{1,3}}{_OPERATION}(?:[ _-]?(?:\d+|[hv]|lr|ud|horizontal|vertical))?$")
_OPERATION_PREFIX = re.compile(rf"^{_OPERATION}\d*[_-]"), re.compile(rf"^{_OPERATION}[_-]\d+[_-]")


def group_copies(images: Sequence[LabelledImage]) -> list[list[LabelledImage]]:
    """Group `images` by source photo, in order of first appearance. An undated copy gets its photo's date.

    Equal names alone do not make a group, and neither do names with different dates: cameras reuse their numbers.
    """
    stems = [casefold_name(image.path.stem) for image in images]
    known_stems = {_ROBOFLOW_SUFFIX.sub("", stem) for stem in stems}
    sources = [_find_source_stem(stem, known_stems) for stem in stems]
    copied_sources = {source for source, stem in zip(sources, stems, strict=True) if source != stem}
    dates_by_source: dict[str, set[date]] = defaultdict(set)
    for source, image in zip(sources, images, strict=True):
        dates_by_source[source].update(filter(None, [image.capture_date]))
    groups: dict[object, list[LabelledImage]] = defaultdict(list)
    for index, (source, image) in enumerate(zip(sources, images, strict=True)):
        if source in copied_sources:
            capture_date = image.capture_date or min(dates_by_source[source], default=None)
            groups[source, capture_date].append(replace(image, capture_date=capture_date))
        else:
            groups[index].append(image)
    return list(groups.values())


def _find_source_stem(stem: str, known_stems: set[str]) -> str:
    """Remove the marks of augmentation from `stem`.

    A word such as "aug" or "dark" can also be part of a photo's own name. It is removed only if the remainder is
    another image's stem or, for a suffix, ends in a frame number.
    """
    stem = _ROBOFLOW_SUFFIX.sub("", stem)
    base, replacement_count = stem, 1
    while replacement_count:
        base, replacement_count = _OPERATION_SUFFIX.subn("", base)
        if base in known_stems or base[-1:].isdigit():
            stem = base
    return next(
        (base for pattern in _OPERATION_PREFIX if (base := pattern.sub("", stem)) != stem and base in known_stems), stem
    )
