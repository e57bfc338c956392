"""Stores item crops in one directory per predicted label, within a disk quota."""

import heapq
import re
import zlib
from collections.abc import Sequence
from pathlib import Path

from edge.core.errors import InputError
from edge.inference.classifier_crops import CROP_SUFFIX
from edge.integrations.collector.quota import check_free_space, pop_eviction_candidates

# SCORE-NAME-CRC: file managers list the least certain first. The CRC-32 covers the label's directory and the content,
# so it no longer matches once a user has moved or edited the crop.
_NAME_PATTERN = re.compile(rf"(\d{{3}})-.*-([0-9a-f]{{8}}){re.escape(CROP_SUFFIX)}")
MAX_SCORE_PERMILLE = 999


def format_directory_name(label: str) -> str:
    """Return `label` as one visible path component. A model's metadata may contain any text."""
    return re.sub(r"^\.|[/\\\0]", "_", label)[:80] or "_"


def _compute_checksum(directory: Path, jpeg: bytes) -> str:
    return f"{zlib.crc32(jpeg, zlib.crc32(directory.name.encode())):08x}"


def _is_evictable(path: Path) -> bool:
    match = _NAME_PATTERN.fullmatch(path.name)
    return match is not None and path.is_file() and _compute_checksum(path.parent, path.read_bytes()) == match[2]


class CropStore:
    """Evicts the most certain crops when its quota is full. It never removes a file that a user has moved or added."""

    def __init__(self, directory: Path, labels: Sequence[str], quota_bytes: float) -> None:
        self._directories = {label: directory / format_directory_name(label) for label in labels}
        self._quota_bytes = quota_bytes
        self._indexed_mtimes_ns: list[int] = []
        try:
            for label_directory in self._directories.values():  # all of them, as destinations for corrections
                label_directory.mkdir(parents=True, exist_ok=True)
            self._rebuild_index()
        except OSError as error:
            raise InputError(f"Cannot save crops in {directory} ({error}). Choose another directory.") from error

    def __len__(self) -> int:
        return len(self._entries)

    def add_crop(self, name: str, label: str, score: float, jpeg: bytes) -> bool:
        """Save a crop unless it was saved before or does not fit the quota, and return whether it was saved."""
        if self._read_mtimes_ns() != self._indexed_mtimes_ns:  # crops that were moved out free their quota
            self._rebuild_index()
        directory = self._directories[label]
        permille = min(round(score * 1000), MAX_SCORE_PERMILLE)
        file_name = f"{permille:03}-{name}-{_compute_checksum(directory, jpeg)}{CROP_SUFFIX}"
        if any((other / file_name).exists() for other in self._directories.values()):
            return False
        directory.mkdir(parents=True, exist_ok=True)
        check_free_space(directory, len(jpeg))
        if not self._evict_crops(permille, len(jpeg)):
            return False
        temporary_path = directory / ".unfinished"
        temporary_path.write_bytes(jpeg)
        self._add_entry(permille, temporary_path.replace(directory / file_name), len(jpeg))
        self._indexed_mtimes_ns = self._read_mtimes_ns()
        return True

    def _read_mtimes_ns(self) -> list[int]:
        return [path.stat().st_mtime_ns if path.exists() else 0 for path in self._directories.values()]

    def _rebuild_index(self) -> None:
        self._indexed_mtimes_ns = self._read_mtimes_ns()
        self._entries: list[tuple[int, Path, int]] = []  # a min-heap of (-score in permille, path, size_bytes)
        self._used_bytes = 0
        for directory in set(self._directories.values()):
            for path in filter(_is_evictable, directory.glob(f"*{CROP_SUFFIX}")):
                self._add_entry(int(path.name[:3]), path, path.stat().st_size)

    def _add_entry(self, permille: int, path: Path, size_bytes: int) -> None:
        heapq.heappush(self._entries, (-permille, path, size_bytes))
        self._used_bytes += size_bytes

    def _evict_crops(self, permille: int, size_bytes: int) -> bool:
        """Free `size_bytes` by evicting crops with a higher score. If that is impossible, evict none: False."""
        evicted = pop_eviction_candidates(self._entries, -permille, self._used_bytes + size_bytes - self._quota_bytes)
        for _, path, freed_bytes in evicted or ():
            self._used_bytes -= freed_bytes
            if _is_evictable(path):
                path.unlink(missing_ok=True)
        return evicted is not None
