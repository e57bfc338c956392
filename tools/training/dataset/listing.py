"""A dataset's files, its YAML listing and its image lists, whose paths may come from another computer."""

import os
import re
from pathlib import Path, PurePosixPath

from edge.config.yaml_source import MAX_YAML_FILE_BYTES, YamlSource
from edge.core.errors import InputError
from edge.core.file_reading import MB, raise_listing_error, read_text, walk_directory
from edge.sources.image_files import exclude_generated, is_image_file

LISTING_SUFFIXES = (".yaml", ".yml")
STALE_SUFFIXES = (".cache", ".npy")  # a trainer's image and label caches
CHANNEL_MODE_KEY = "edge_channels"
MAX_IMAGE_LIST_BYTES = 64 * MB
SPLIT_KEYS = {"train": "train", "val": "val", "test": "test", "valid": "val", "validation": "val"}


def read_listing(path: Path, *keys: str) -> YamlSource | None:
    """Parse a dataset's YAML file. Return None for a file that has none of `keys`, which need not be valid YAML."""
    with path.open("rb") as file:
        prefix = file.read(MAX_YAML_FILE_BYTES).replace(b"\0", b"")
    if not re.search(rf"\b({'|'.join(keys)})\W{{0,4}}:".encode(), prefix, re.IGNORECASE):
        return None
    source = YamlSource.parse(str(path), read_text(path, MAX_YAML_FILE_BYTES), lowercase_keys=True)
    if not source.values.keys() & keys:
        return None
    if source.problems:
        raise InputError(source.format_problems(source.problems))
    if source.values.get(CHANNEL_MODE_KEY, "rgb") != "rgb":
        raise InputError(
            f"{path.parent} already has {source.values[CHANNEL_MODE_KEY]} channels. Pass the original images."
        )
    return source


def resolve_dataset_path(root: Path, listing_directory: Path, base: str, declared_path: str) -> Path | None:
    """Return the longest suffix of `base`/`declared_path` that exists in the dataset, relative to `root`, or None."""
    parts = PurePosixPath(base.replace("\\", "/"), declared_path.replace("\\", "/")).parts
    for start in range(len(parts)):
        for directory in (listing_directory, Path()):
            relative_path = Path(os.path.normpath(directory.joinpath(*parts[start:])))
            if not relative_path.is_absolute() and ".." not in relative_path.parts and (root / relative_path).exists():
                return relative_path
    return None if parts else listing_directory


def read_image_list(root: Path, name: Path) -> list[Path | None]:
    lines = read_text(root / name, MAX_IMAGE_LIST_BYTES).splitlines()
    return [resolve_dataset_path(root, name.parent, "", line.strip()) for line in lines if line.strip()]


def list_dataset_files(root: Path, output: Path | None = None) -> list[Path]:
    """List a dataset's files, relative to `root`. Symbolic links to directories are followed, as by a trainer.

    Images that an `edge` command generated are excluded: they would appear as unlabelled or duplicate images.
    """
    files: list[Path] = []
    for directory, names in walk_directory(root, raise_listing_error):
        if output and output.resolve().is_relative_to(directory.resolve()):
            raise InputError(
                f"The output would be inside {directory}, which must not be modified. Choose a directory outside it."
            )
        paths = (directory / name for name in names if not name.endswith(STALE_SUFFIXES))
        relative_path = directory.relative_to(root)
        files += (relative_path / path.name for path in paths if is_image_file(path) or path.is_file())
    image_paths = set(exclude_generated(root / name for name in files if is_image_file(name)))
    return sorted(
        (name for name in files if not is_image_file(name) or root / name in image_paths), key=lambda path: path.parts
    )


def validate_new_directory(target: Path) -> None:
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{target} already exists and was not modified. Choose a new directory.")
