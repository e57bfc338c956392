"""Rewriting of a YOLO dataset's YAML listing and image lists to refer to a converted copy.

An unmodified absolute path would make a trainer read the original images, without an error.
"""

import os
from pathlib import Path

import yaml

from edge.config.yaml_source import YamlSource
from edge.core.errors import InputError

from .listing import CHANNEL_MODE_KEY, SPLIT_KEYS, read_image_list, read_listing, resolve_dataset_path


class ListingConverter:
    def __init__(self, root: Path, png_paths: dict[Path, Path], mode: str) -> None:
        self._root = root
        self._png_paths = png_paths
        self._mode = mode
        self._texts: dict[Path, str] = {}
        self._split_paths: dict[str, Path] = {}  # of the current listing, by declared path
        self.notes: list[str] = []

    def rewrite_listings(self, listings: list[Path]) -> dict[Path, str]:
        """Return the new text of each file that must change. All paths are relative to the dataset's root."""
        for name in listings:
            source = read_listing(self._root / name, *SPLIT_KEYS)
            if source and "epochs" not in source.values:  # a trainer's args.yaml has `val` too
                self._texts[name] = self._rewrite_listing(name, source)
        return self._texts

    def _rewrite_listing(self, name: Path, source: YamlSource) -> str:
        """Rewrite the split paths. Editing YAML nodes, not values, preserves class names such as `no` and `01`."""
        document = source.document
        base = str(source.values.get("path") or "")
        kept_entries = []
        self._split_paths = {}
        for key, value in document.value:
            if key.value in [*SPLIT_KEYS]:
                entries = value.value if isinstance(value, yaml.SequenceNode) else [value]
                path_nodes = [entry for entry in entries if entry.value and not entry.tag.endswith(":null")]
                paths = [self._resolve_split_path(name, base, str(entry.value), key.value) for entry in path_nodes]
                nodes = [
                    _create_string_node(Path(os.path.relpath(path, name.parent)).as_posix()) for path in paths if path
                ]
                if nodes:
                    kept_entries.append((key, nodes[0] if len(nodes) == 1 else yaml.SequenceNode(value.tag, nodes)))
            elif key.value not in ("path", "download", CHANNEL_MODE_KEY):
                kept_entries.append((key, value))
        document.value = [*kept_entries, (_create_string_node(CHANNEL_MODE_KEY), _create_string_node(self._mode))]
        return str(yaml.serialize(document, allow_unicode=True))

    def _resolve_split_path(self, listing: Path, base: str, declared_path: str, split: str) -> Path | None:
        # A `path` key that points to an older copy is common and harmless; a split outside the dataset is an error.
        literal_path = (self._root / listing.parent / declared_path).resolve()
        if (
            literal_path.exists()
            and not literal_path.is_relative_to(self._root.resolve())
            and (".." in declared_path or Path(declared_path).is_absolute())
        ):
            raise InputError(
                f"{self._root / listing} takes {split} from {declared_path}, outside it. "
                "Pass a directory that contains both."
            )
        path = resolve_dataset_path(self._root, listing.parent, base, declared_path)
        for other_declared_path, other_path in self._split_paths.items():
            if (
                path
                and other_declared_path != declared_path
                and (path.is_relative_to(other_path) or other_path.is_relative_to(path))
            ):
                raise InputError(
                    f"{self._root / listing}: {declared_path} and {other_declared_path} resolve to the same images. "
                    "Correct them."
                )
        if path:
            self._split_paths[declared_path] = path
        if path is None:
            self.notes.append(
                f"{listing} names {declared_path} for {split}, which is not in the dataset, so it was omitted."
            )
        elif (self._root / path).is_file() and path not in self._texts:
            self._texts[path] = self._rewrite_image_list(path)
        return path

    def _rewrite_image_list(self, name: Path) -> str:
        image_paths = read_image_list(self._root, name)
        pngs = [self._png_paths[path] for path in image_paths if path in self._png_paths]
        if len(pngs) < len(image_paths):
            self.notes.append(
                f"{name} lists {len(image_paths) - len(pngs)} images that are not in the dataset; they were omitted."
            )
        return "".join(f"./{Path(os.path.relpath(png, name.parent)).as_posix()}\n" for png in pngs)


def _create_string_node(value: str) -> yaml.ScalarNode:
    return yaml.ScalarNode("tag:yaml.org,2002:str", value)
