"""Stores frames with pseudo-labels as a YOLO dataset, within a disk quota."""

import heapq
import re
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import yaml

from edge.config.yaml_source import YamlSource
from edge.core.arrays import FloatArray, IntArray
from edge.core.errors import InputError
from edge.core.file_reading import is_hidden
from edge.core.file_writing import write_atomically
from edge.integrations.collector.quota import check_free_space, pop_eviction_candidates

FORMAT_KEY = "edge_collected"
FORMAT = 1
# A file stem holds the uncertainty and the label's CRC-32, so the directory needs no index file and can be copied.
_STEM_PATTERN = re.compile(r"-doubt(\d{3})-([0-9a-f]{8})$")


def format_yolo_labels(boxes: FloatArray, class_ids: IntArray) -> str:
    """Return the text of a YOLO label file. `boxes` are (x1, y1, x2, y2), normalised to 0..1."""
    rows = np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]])
    return "".join(
        "{} {:.6f} {:.6f} {:.6f} {:.6f}\n".format(class_id, *row) for class_id, row in zip(class_ids, rows, strict=True)
    )


def is_unedited_pseudo_label(label_path: Path) -> bool:
    """Return whether the file's content still matches the checksum in its name."""
    match = _STEM_PATTERN.search(label_path.stem)
    return match is not None and label_path.is_file() and zlib.crc32(label_path.read_bytes()) == int(match[2], 16)


class PseudoLabelStore:
    """A directory of collected frames that evicts the least uncertain ones when its quota is full.

    Only frames that it saved count against the quota. A frame that a user has labelled is never removed.
    """

    def __init__(self, directory: Path, class_names: Sequence[str], quota_bytes: float) -> None:
        self._directory = directory
        self._class_names = list(class_names)
        self._quota_bytes = quota_bytes
        self._image_directory = directory / "images"
        self._label_directory = directory / "labels"
        self._rebuild_index()

    def __len__(self) -> int:
        return len(self._entries)

    def refresh_index(self) -> None:
        """Rescan the directory if it has changed, so that frames moved out for labelling free their quota."""
        if not self._image_directory.exists() or self._image_directory.stat().st_mtime_ns != self._indexed_mtime_ns:
            self._rebuild_index()

    def add_frame(self, name: str, uncertainty: int, jpeg: bytes, labels: str) -> bool:
        """Save a frame unless it is a duplicate or does not fit the quota, and return whether it was saved.

        `uncertainty` is from 0 to 999.
        """
        self.refresh_index()
        label_bytes = labels.encode()
        stem = f"{name}-doubt{uncertainty:03}-{zlib.crc32(label_bytes):08x}"
        size_bytes = len(jpeg) + len(label_bytes)
        image_path, label_path = self._get_image_path(stem), self._get_label_path(stem)
        if image_path.exists() or (label_path.exists() and not is_unedited_pseudo_label(label_path)):
            return False
        check_free_space(self._image_directory, size_bytes)
        if not self._evict_frames(uncertainty, size_bytes):
            return False
        temporary_path = self._image_directory / ".unfinished"
        temporary_path.write_bytes(jpeg)
        label_path.write_bytes(label_bytes)  # first: an image with no label would be read as a negative sample
        temporary_path.replace(image_path)
        self._add_entry(uncertainty, stem, size_bytes)
        self._indexed_mtime_ns = self._image_directory.stat().st_mtime_ns
        return True

    def _rebuild_index(self) -> None:
        _prepare_directory(self._directory, self._class_names)
        self._indexed_mtime_ns = self._image_directory.stat().st_mtime_ns
        self._entries: list[tuple[int, str, int]] = []  # a min-heap of (uncertainty, stem, size_bytes)
        self._used_bytes = 0
        self.min_uncertainty = -1  # a new frame must exceed this; raised once the quota is full
        for image_path in self._image_directory.glob("*.jpg"):
            if (match := _STEM_PATTERN.search(image_path.stem)) and self._is_evictable(image_path.stem):
                self._add_entry(
                    int(match[1]),
                    image_path.stem,
                    image_path.stat().st_size + self._get_label_path(image_path.stem).stat().st_size,
                )

    def _evict_frames(self, uncertainty: int, size_bytes: int) -> bool:
        """Free `size_bytes` of quota by evicting less uncertain frames. If that is impossible, evict none: False."""
        evicted = pop_eviction_candidates(self._entries, uncertainty, self._used_bytes + size_bytes - self._quota_bytes)
        if evicted is None:
            self.min_uncertainty = min(uncertainty, self._entries[0][0]) if self._entries else -1
            return False
        for _, stem, freed_bytes in evicted:
            self._used_bytes -= freed_bytes
            if self._is_evictable(stem):
                self._get_image_path(stem).unlink(missing_ok=True)
                self._get_label_path(stem).unlink()
        return True

    def _add_entry(self, uncertainty: int, stem: str, size_bytes: int) -> None:
        heapq.heappush(self._entries, (uncertainty, stem, size_bytes))
        self._used_bytes += size_bytes

    def _is_evictable(self, stem: str) -> bool:
        """Return whether the frame's pseudo-label is unedited and no labelling tool has added a sidecar file."""
        other_labels = (self._get_image_path(stem).with_suffix(suffix) for suffix in (".json", ".xml", ".txt"))
        return is_unedited_pseudo_label(self._get_label_path(stem)) and not any(map(Path.exists, other_labels))

    def _get_image_path(self, stem: str) -> Path:
        return self._image_directory / f"{stem}.jpg"

    def _get_label_path(self, stem: str) -> Path:
        return self._label_directory / f"{stem}.txt"


def _prepare_directory(directory: Path, class_names: list[str]) -> None:
    """Create the dataset in an empty `directory`, or check that an existing one has `class_names`."""
    metadata_path = directory / "data.yaml"
    metadata = {FORMAT_KEY: FORMAT, "names": class_names}
    try:
        if not directory.exists() or all(is_hidden(path.name) for path in directory.iterdir()):
            directory.mkdir(parents=True, exist_ok=True)
            with write_atomically(metadata_path) as temporary_path:
                temporary_path.write_text(yaml.safe_dump(metadata, allow_unicode=True), encoding="utf-8")
        elif not metadata_path.exists():
            raise InputError(f"{directory} is not empty and has no data.yaml. Collect into a new directory.")
        elif _read_collected_classes(metadata_path) != class_names:
            raise InputError(
                f"{metadata_path} does not describe collected frames with the classes {class_names}. "
                "Collect into a new directory."
            )
        for name in ("images", "labels"):
            (directory / name).mkdir(exist_ok=True)
        if not (classes_path := directory / "labels" / "classes.txt").exists():
            classes_path.write_text("".join(f"{name}\n" for name in class_names), encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot collect into {directory} ({error}). Choose another directory.") from error


def _read_collected_classes(metadata_path: Path) -> object:
    try:
        values = YamlSource.read(metadata_path).values
    except InputError:  # its remedy would refer to a config file
        return None
    return values.get("names") if values.get(FORMAT_KEY) == str(FORMAT) else None
