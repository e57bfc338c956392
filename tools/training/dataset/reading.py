"""Reading of a labelled dataset in any supported format, with validation of each label against its image."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from edge.core.errors import InputError

from .coco import read_coco_file
from .cvat import read_cvat_file
from .formats import read_labelme, read_voc
from .images import Dataset, has_boxes
from .label_studio import read_label_studio_file
from .labels import (
    BACKGROUND_CLASS,
    IGNORE_CLASS,
    MAX_JSON_FILE_BYTES,
    DatasetFiles,
    ImageLabels,
    ParsedLabels,
    normalize_name,
)
from .listing import LISTING_SUFFIXES, list_dataset_files
from .parsing import read_export_files
from .validation import validate_labels
from .yolo import read_yolo
from .yolo_labels import find_label_files

MAX_CLASS_COUNT = 1000
MAX_REPORTED_PROBLEMS = 30
_SUFFIXES = {"labelme": ".json", "voc": ".xml", "coco": ".json", "cvat": ".xml", "label-studio": ".json"}
_READERS: dict[str, Callable[[DatasetFiles, list[Path]], ParsedLabels]] = {
    "labelme": read_labelme,
    "voc": read_voc,
    "coco": partial(read_export_files, read_coco_file),
    "cvat": partial(read_export_files, read_cvat_file),
    "label-studio": partial(read_export_files, read_label_studio_file),
}
_LABEL_STUDIO_KEY = re.compile(
    rb'"(was_cancelled|from_name|lead_time|(rectangle|polygon|ellipse|brush|keypoint)labels)"'
)


def read_dataset(
    source: Path,
    format_name: str | None = None,
    *,
    skip_invalid: bool = False,
    output_path: Path | None = None,
    on_progress: Callable[[float], None] = lambda _fraction: None,
) -> Dataset:
    """Read the dataset at `source`, a directory or its YAML file.

    The dataset is never modified, so `output_path` must be outside it. With `skip_invalid`, invalid labels are listed
    in `Dataset.problems` instead of raising InputError.
    """
    listing = source if source.suffix.lower() in LISTING_SUFFIXES and source.is_file() else None
    root = source.parent if listing else source
    if not root.is_dir():
        raise InputError(f"There is no dataset directory at {source}. Check the path, and extract an archive first.")
    files = DatasetFiles(root, [root / name for name in list_dataset_files(root, output_path)])
    if not files.image_paths:
        raise InputError(f"{root} contains no images. Pass the dataset's root directory.")
    format_name, parsed = _parse_labels(files, format_name or ("yolo" if listing else None), listing)

    name_counts = Counter(normalize_name(box.class_name) for labels in parsed.labels for box in labels.boxes)
    # Class names are case-insensitive, as in a config. The most frequent spelling is kept.
    spellings: dict[str, str] = {}
    for name in [*parsed.class_names, *sorted(name_counts, key=lambda name: (name.casefold(), -name_counts[name]))]:
        spellings.setdefault(normalize_name(name).casefold(), normalize_name(name))
    for name in ("", IGNORE_CLASS, BACKGROUND_CLASS):
        spellings.pop(name, None)
    if len(spellings) > MAX_CLASS_COUNT:
        raise InputError(f"{root} has {len(spellings)} classes; the maximum is {MAX_CLASS_COUNT}. Merge some.")
    class_ids = {name: class_id for class_id, name in enumerate(spellings)}
    dataset = Dataset(root, format_name, tuple(spellings.values()), [], notes=parsed.notes)
    labels_by_image: dict[Path, ImageLabels] = {}
    ambiguous_paths = set()  # labelled in two files, of which either may be wrong
    for index, labels in enumerate(parsed.labels):
        on_progress(index / len(parsed.labels))
        if labels.image_path and (first := labels_by_image.setdefault(labels.image_path, labels)) is not labels:
            labels.problems.append(
                f"{labels.label_path}: {labels.image_path} is labelled in {first.label_path} too. Remove one."
            )
            ambiguous_paths.add(labels.image_path)
        image = validate_labels(labels, labels.image_path, class_ids, root) if labels.image_path else None
        dataset.problems += labels.problems
        if image and not labels.problems:
            dataset.images.append(image)
    dataset.images = [image for image in dataset.images if image.path not in ambiguous_paths]
    dataset.notes += _generate_notes(dataset, files, labels_by_image)
    # An image with only ignored regions is not a negative sample.
    dataset.images = [image for image in dataset.images if len(image.boxes) or not len(image.ignored_boxes)]
    if not skip_invalid:
        raise_for_problems(dataset.problems)
    if not has_boxes(dataset.images):
        raise InputError(
            "\n".join(dataset.problems[:MAX_REPORTED_PROBLEMS])
            or "\n".join([*dataset.notes, f"{root} has no boxes. Label it first."])
        )
    return dataset


def _generate_notes(dataset: Dataset, files: DatasetFiles, labels_by_image: dict[Path, ImageLabels]) -> Iterator[str]:
    images = dataset.images
    empty_images = [image for image in images if not len(image.boxes)]
    paths_by_message = {
        "are not labelled or listed, such as {}; skipped": [
            path for path in files.image_paths if path not in labels_by_image
        ],
        "are listed without items, such as {}, so they count as empty": [
            image.path for image in empty_images if dataset.format != "yolo" and not len(image.ignored_boxes)
        ],
        f"have only {IGNORE_CLASS} regions, such as {{}}; skipped": [
            image.path for image in empty_images if len(image.ignored_boxes)
        ],
        "have regions marked to be ignored, such as {}. edge eval does not score them, but training and edge split "
        "treat them as background": [image.path for image in images if len(image.boxes) and len(image.ignored_boxes)],
        "have an EXIF rotation and labels that declare the unrotated size, such as {}. That is ambiguous: the labels "
        "are assumed to be drawn on the unrotated pixels. If they were drawn upright, swap the declared width and "
        "height": [image.path for image in images if labels_by_image[image.path].is_assumed_sideways],
    }
    for message, paths in paths_by_message.items():
        if paths:
            yield f"{len(paths)} images {message.format(paths[0])}."


def raise_for_problems(problems: list[str]) -> None:
    if not problems:
        return
    lines = problems[:MAX_REPORTED_PROBLEMS]
    if len(problems) > MAX_REPORTED_PROBLEMS:
        lines.append(f"... and {len(problems) - MAX_REPORTED_PROBLEMS} more.")
    lines.append("Correct these, or skip their images with: edge split --skip-bad")
    raise InputError("\n".join(lines))


def _parse_labels(files: DatasetFiles, requested_format: str | None, listing: Path | None) -> tuple[str, ParsedLabels]:
    """Detect the label format, unless it is requested, and return its name and the parsed labels."""
    paths_by_format = defaultdict(list, yolo=list(find_label_files(files).values()))
    for path in files.find_by_suffix(*_SUFFIXES.values()):
        paths_by_format[_detect_format(path)].append(path)
    formats = [name for name in ("yolo", *_READERS) if paths_by_format[name] and requested_format in (None, name)]
    if not formats:
        format_names = requested_format or "YOLO, LabelMe, Pascal VOC, COCO, CVAT or Label Studio"
        truncated_paths = paths_by_format["truncated"]
        hint = f" {truncated_paths[0]} is empty or truncated." if truncated_paths else ""
        raise InputError(
            f"{files.root} has no {format_names} labels.{hint} Pass the directory that contains images and labels."
        )
    if len(formats) > 1:
        examples = " and ".join(f"{name} ({paths_by_format[name][0]})" for name in formats)
        raise InputError(f"{files.root} has labels as {examples}. Choose with: edge split --format NAME")
    if (name := formats[0]) == "yolo":
        other_paths = [path for other_name in _READERS for path in paths_by_format[other_name]]
        return name, read_yolo(files, listing, other_paths)
    truncated_paths = [path for path in paths_by_format["truncated"] if path.suffix.lower() == _SUFFIXES[name]]
    return name, _READERS[name](
        files, paths_by_format[name] + [path for path in truncated_paths if _is_label_file(path, name, files)]
    )


def _detect_format(path: Path) -> str:
    """Identify a label file's format by a key that a damaged file still has. A failed export or copy is "truncated"."""
    with path.open("rb") as file:
        content = file.read(min(path.stat().st_size, MAX_JSON_FILE_BYTES)).replace(b"\0", b"").strip()
    if path.suffix.lower() == ".xml":
        if re.search(rb"<annotation[\s>]", content):
            return "voc"
        if b"<annotations" in content and re.search(rb"<(image|track)\s", content):
            return "cvat"
    elif _is_label_studio_export(content):
        return "label-studio"
    elif b'"shapes"' in content:
        return "labelme"
    elif _is_coco_export(content):
        return "coco"
    return "other" if content.endswith((b"}", b"]", b">")) else "truncated"


def _is_label_studio_export(content: bytes) -> bool:
    if b'"category_id"' in content or b'"imagePath"' in content:
        return False
    is_import_file = b'"predictions"' in content and not re.search(rb'"(annotations|completions)"', content)
    return not is_import_file and _LABEL_STUDIO_KEY.search(content) is not None


def _is_coco_export(content: bytes) -> bool:
    if b'"caption"' in content and b'"category_id"' not in content:  # COCO's captions have no boxes
        return False
    has_images = b'"images"' in content and b'"file_name"' in content
    return has_images or (b'"annotations"' in content and b'"image_id"' in content)


def _is_label_file(path: Path, format_name: str, files: DatasetFiles) -> bool:
    if format_name in ("labelme", "voc"):
        return files.has_image(path.stem)
    return bool(re.search("annotation|instances|coco|project|result", path.name, re.IGNORECASE))
