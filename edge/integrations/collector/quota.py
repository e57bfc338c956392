"""The disk limits that collected frames and crops share."""

import heapq
import shutil
from pathlib import Path
from typing import TypeVar

KeyT = TypeVar("KeyT", str, Path)
MIN_FREE_BYTES = 200_000_000  # reserved for the journal


def check_free_space(directory: Path, size_bytes: int) -> None:
    """Raise OSError if writing `size_bytes` would leave less than MIN_FREE_BYTES."""
    if shutil.disk_usage(directory).free < MIN_FREE_BYTES + size_bytes:
        raise OSError(f"less than {MIN_FREE_BYTES // 10**6} MB of the disk is free")


def pop_eviction_candidates(
    heap: list[tuple[int, KeyT, int]], priority: int, excess_bytes: float
) -> list[tuple[int, KeyT, int]] | None:
    """Pop (priority, key, size_bytes) entries below `priority` that total `excess_bytes` or more.

    If there are too few, leave `heap` as it was and return None.
    """
    evicted = []
    while excess_bytes > 0 and heap and heap[0][0] < priority:
        evicted.append(heapq.heappop(heap))
        excess_bytes -= evicted[-1][2]
    if excess_bytes <= 0:
        return evicted
    for entry in evicted:
        heapq.heappush(heap, entry)
    return None
