"""The YOLO format: one text file per image, and a YAML listing with the class names and optionally the splits."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from edge.config.yaml_source import YamlSource
from edge.core.errors import InputError
from edge.integrations.collector.pseudo_labels import is_unedited_pseudo_label

from .file_names import casefold_name
from .images import SPLIT_NAMES
from .labels import DatasetFiles, ImageLabels, ParsedLabels
from .listing import LISTING_SUFFIXES, SPLIT_KEYS, read_image_list, read_listing, resolve_dataset_path
from .yolo_labels import ClassList, find_label_files, read_label_file, read_lines

UNLISTED = "unlisted"  # labelled, but in none of the listing's splits; `edge split` still uses it
CLASS_LIST_FILENAMES = ("classes.txt", "obj.names", "_darknet.labels")
_LABEL_LINE = re.compile(rb"\W*\d+(\.0+)?([ \t]+-?[\d.,]+(e-?\d+)?){4}")


def read_yolo(files: DatasetFiles, selected_listing: Path | None, other_label_paths: list[Path]) -> ParsedLabels:
    """Read YOLO labels. `other_label_paths` are the dataset's label files in other formats."""
    parsed = ParsedLabels()
    label_paths = find_label_files(files)
    class_lists = _read_class_lists(files)
    labels_by_image: dict[Path, ImageLabels] = {}
    scored_paths = []
    for names, split_by_image in _iterate_subdatasets(files, selected_listing, label_paths, class_lists, parsed.notes):
        new_paths = [image_path for image_path in split_by_image if image_path not in labels_by_image]
        for directory in {label_paths[image_path].parent for image_path in new_paths if image_path in label_paths}:
            _check_class_order(names, _find_nearest_class_list(class_lists, directory) or names)
        if new_paths:
            parsed.class_names += names.class_names
        for image_path in new_paths:
            labels, has_scores = read_label_file(image_path, label_paths.get(image_path), names)
            labels.split = split_by_image[image_path]
            labels_by_image[image_path] = labels
            if has_scores:
                scored_paths.append(labels.label_path)
    orphans = _find_orphan_labels(files, label_paths)
    unlabelled_paths = [image_path for image_path in labels_by_image if image_path not in label_paths]
    unmatched_paths = [*(path for path in orphans if path.stat().st_size), *other_label_paths]
    if unlabelled_paths and unmatched_paths:
        parsed.notes.append(
            f"{len(unlabelled_paths)} images without a YOLO label file do not count as empty, because "
            f"{unmatched_paths[0]} may label one of them. Give each empty image an empty .txt file."
        )
        skipped_paths = set(unlabelled_paths)
    else:
        skipped_paths = _find_previews(unlabelled_paths, label_paths)
    parsed.labels = [labels for image_path, labels in labels_by_image.items() if image_path not in skipped_paths]
    for paths, description in (
        (
            [image_path for image_path in unlabelled_paths if image_path not in skipped_paths],
            "images have no label file, so they count as empty",
        ),
        (orphans, "label files have no image"),
        (scored_paths, "label files have a model's scores, which are ignored"),
        (list(filter(is_unedited_pseudo_label, label_paths.values())), "labels are a model's unedited drafts"),
    ):
        if paths:
            parsed.notes.append(f"{len(paths)} {description}, such as {paths[0]}.")
    return parsed


def _find_orphan_labels(files: DatasetFiles, label_paths: dict[Path, Path]) -> list[Path]:
    """Return the label files that belong to no image."""
    used_paths = set(label_paths.values())
    label_directories = {path.parent for path in used_paths if "labels" in map(str.casefold, path.parts)}
    return [
        path
        for path in files.find_by_suffix(".txt")
        if path not in used_paths
        and path.name.lower() not in CLASS_LIST_FILENAMES
        and (path.parent in label_directories or _starts_with_label_line(path))
    ]


def _starts_with_label_line(path: Path) -> bool:
    with path.open("rb") as file:
        return _LABEL_LINE.match(file.read(256).replace(b"\0", b"")) is not None


def _find_previews(unlabelled_paths: list[Path], label_paths: dict[Path, Path]) -> set[Path]:
    """Return the images that share a labelled image's stem, in a directory without labelled images."""
    labelled_stems = {casefold_name(path.stem) for path in label_paths}
    labelled_directories = {path.parent for path in label_paths}
    return {
        path
        for path in unlabelled_paths
        if path.parent not in labelled_directories and casefold_name(path.stem) in labelled_stems
    }


def _iterate_subdatasets(
    files: DatasetFiles,
    selected_listing: Path | None,
    label_paths: dict[Path, Path],
    class_lists: dict[Path, ClassList],
    notes: list[str],
) -> Iterator[tuple[ClassList, dict[Path, str | None]]]:
    """Yield each class list with its images and their splits. Sub-datasets are merged by class name."""
    listings = (
        [selected_listing]
        if selected_listing
        else sorted(files.find_by_suffix(*LISTING_SUFFIXES), key=lambda path: -len(path.parts))
    )
    listing_classes: dict[Path, ClassList] = {}
    for listing in listings:
        if source := read_listing(listing, "names"):
            names = ClassList(listing, _parse_class_names(source))
            _register_class_list(listing_classes, names)
            yield names, _read_split_assignments(files, listing, source.values, notes)
    if listing_classes and selected_listing:
        return
    for directory, names in listing_classes.items():
        yield names, dict.fromkeys(_filter_by_directory(directory, label_paths), UNLISTED)
    common_list = (
        next(iter(class_lists.values()))
        if len({tuple(names.class_names) for names in class_lists.values()}) == 1
        else None
    )
    for image_path, label_path in label_paths.items():
        if class_list := _find_nearest_class_list(class_lists, label_path.parent) or (
            None if listing_classes else common_list
        ):
            yield class_list, {image_path: UNLISTED if listing_classes else None}
        elif not listing_classes:
            raise _create_missing_names_error(
                label_path, [path for path in listings if path.parent in label_path.parents], files
            )
    if not listing_classes:
        yield next(iter(class_lists.values())), dict.fromkeys(files.image_paths)


def _create_missing_names_error(label_path: Path, listings: list[Path], files: DatasetFiles) -> InputError:
    example = "a line such as: names: [big, small]"
    for path in _find_class_list_files(files):
        if not "".join(read_lines(path)).strip():
            return InputError(f"{path} is empty. List the class names in it, one per line.")
    if listings:
        return InputError(f"{listings[0]} does not name the classes. Add {example}")
    return InputError(f"Nothing names the classes of {label_path}. Add a data.yaml with {example}")


def _parse_class_names(source: YamlSource) -> list[str]:
    if "kpt_shape" in source.values:  # keypoints would be misread as polygons
        raise InputError(f"{source.name} describes keypoints. Export the dataset as boxes or polygons.")
    names = source.values["names"]
    if isinstance(names, dict) and names.keys() == set(map(str, range(len(names)))):
        names = [names[str(index)] for index in range(len(names))]
    if not (isinstance(names, list) and names and all(isinstance(name, str) and name.strip() for name in names)):
        raise InputError(
            f"{source.name}:{source.get_line_number(('names',))} names must list the classes from ID 0, "
            "as in: names: [big, small]"
        )
    return names


def _find_class_list_files(files: DatasetFiles) -> list[Path]:
    paths = files.find_by_suffix(".txt", ".names", ".labels")
    return [path for path in paths if path.name.lower() in CLASS_LIST_FILENAMES]


def _read_class_lists(files: DatasetFiles) -> dict[Path, ClassList]:
    """Return the class list of each directory. labelImg writes one per directory, numbered in order of first use."""
    class_lists: dict[Path, ClassList] = {}
    for path in _find_class_list_files(files):
        if classes := list(filter(None, map(str.strip, read_lines(path)))):
            _register_class_list(class_lists, ClassList(path, classes))
    return class_lists


def _register_class_list(lists_by_directory: dict[Path, ClassList], names: ClassList) -> None:
    other = lists_by_directory.setdefault(names.file.parent, names)
    if other.class_names != names.class_names:
        remedy = (
            "Pass the correct file, not its directory."
            if names.file.suffix.lower() in LISTING_SUFFIXES
            else "Remove one."
        )
        raise InputError(f"{other.file} and {names.file} name different classes. {remedy}")


def _find_nearest_class_list(lists_by_directory: dict[Path, ClassList], directory: Path) -> ClassList | None:
    return next(
        (
            lists_by_directory[ancestor]
            for ancestor in (directory, *directory.parents)
            if ancestor in lists_by_directory
        ),
        None,
    )


def _check_class_order(names: ClassList, other: ClassList) -> None:
    """Raise InputError if a class has different IDs in the two lists, which would swap labels. Renaming is allowed."""
    other_ids = {casefold_name(name): index for index, name in enumerate(other.class_names)}
    for class_id, name in enumerate(names.class_names if names is not other else ()):
        if (other_id := other_ids.get(casefold_name(name), class_id)) != class_id:
            raise InputError(
                f"{name} is class {class_id} in {names.file}, but {other_id} in {other.file}. "
                "Remove the file that the labels do not follow."
            )


def _read_split_assignments(
    files: DatasetFiles, listing: Path, values: dict[str, Any], notes: list[str]
) -> dict[Path, str | None]:
    """Map each image in the listing to its split. If it lists none, map every image under it to None."""
    root = listing.parent
    split_by_image: dict[Path, str | None] = {}
    if str(values.get("train")).startswith("..") and not _filter_by_directory(root, files.image_paths):
        root = files.root  # the listing is in a separate directory
    for split in SPLIT_NAMES:
        entries: Any = next((values[key] for key in SPLIT_KEYS if SPLIT_KEYS[key] == split and values.get(key)), [])
        for declared_path in map(str, entries if isinstance(entries, list) else [entries]):
            split_path = resolve_dataset_path(
                root, listing.parent.relative_to(root), str(values.get("path") or ""), declared_path
            )
            if split_path is None:
                notes.append(f"{listing} names {declared_path} for {split}, which is not in the dataset.")
                continue
            if (root / split_path).is_file():
                listed_paths = {root / path for path in read_image_list(root, split_path) if path}
                image_paths = [image_path for image_path in files.image_paths if image_path in listed_paths]
            else:
                image_paths = _filter_by_directory(root / split_path, files.image_paths)
            if duplicate_count := sum(
                split_by_image.setdefault(image_path, split) != split for image_path in image_paths
            ):
                notes.append(
                    f"{listing} names {duplicate_count} images for {split} that are in an earlier split; "
                    "they count once."
                )
    return split_by_image or dict.fromkeys(_filter_by_directory(root, files.image_paths))


def _filter_by_directory(directory: Path, paths: Iterable[Path]) -> list[Path]:
    """Return the `paths` under `directory`. Comparing parts is 20 times faster than `is_relative_to`."""
    parts = directory.parts
    return [path for path in paths if path.parts[: len(parts)] == parts]
