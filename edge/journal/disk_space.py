"""Monitors the free space on the journal's disk: first a warning with the time remaining, then a fault."""

import shutil
from collections import deque
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import NamedTuple

from edge.core.errors import MachineFault

RESERVE_BYTES = 50_000_000  # twice the size of a full write queue
WARNING_RESERVE_FACTOR = 4
WARNING_LEAD_TIME_S = 8 * 3600.0  # a shift
HYSTERESIS_FACTOR = 1.25  # a warning clears only at this multiple of its threshold
SAMPLE_INTERVAL_S = 60.0
MAX_SAMPLE_COUNT = 61
MIN_DISK_TREND_SAMPLES = 6
DISK_FULL_REMEDY = "Delete other files, or move old lots to another disk with edge archive."


class _Sample(NamedTuple):
    time_s: float
    free_bytes: int
    journal_bytes: int


def get_disk_space_bytes(path: Path) -> tuple[int, int]:
    """Return the free and the total size of the disk that holds `path`."""
    usage = shutil.disk_usage(path.parent)
    return usage.free, usage.total


class DiskSpaceMonitor:
    """Predicts when the disk will be full. The journal's thread updates it; any thread may read it."""

    def __init__(self, path: Path) -> None:
        self._path = path.resolve()
        self._samples: deque[_Sample] = deque(maxlen=MAX_SAMPLE_COUNT)
        self._bytes_per_s = 0.0
        self.free_bytes, total_bytes = get_disk_space_bytes(self._path)
        self.reserve_bytes = min(RESERVE_BYTES, total_bytes // 10)
        self.time_left_s: float | None = None  # until the fault; None while nothing is filling the disk
        self.warning: str | None = None

    def update(self, now_s: float, journal_bytes: int) -> None:
        self.free_bytes = get_disk_space_bytes(self._path)[0]
        samples = self._samples
        if not samples or now_s - samples[-1].time_s >= SAMPLE_INTERVAL_S:
            samples.append(_Sample(now_s, self.free_bytes, journal_bytes))
            self._bytes_per_s = self._estimate_fill_rate()
        spare_bytes = max(self.free_bytes - self.reserve_bytes, 0)
        self.time_left_s = remaining_s = spare_bytes / self._bytes_per_s if self._bytes_per_s else None
        factor = HYSTERESIS_FACTOR if self.warning else 1
        is_imminent = remaining_s is not None and remaining_s < WARNING_LEAD_TIME_S * factor
        if is_imminent or self.free_bytes < WARNING_RESERVE_FACTOR * self.reserve_bytes * factor:
            time_text = (
                _format_time_left(remaining_s) if remaining_s else f"with {self.reserve_bytes / 1e6:.0f} MB left"
            )
            self.warning = f"The journal's disk is nearly full: the line will stop {time_text}. {DISK_FULL_REMEDY}"
        else:
            self.warning = None

    def check_free_space(self) -> None:
        if self.free_bytes < self.reserve_bytes:
            raise MachineFault(
                f"The disk of the journal {self._path} is full, with {self.free_bytes / 1e6:.0f} MB left. "
                f"{DISK_FULL_REMEDY}",
                "disk_full",
            )

    def _estimate_fill_rate(self) -> float:
        """Return the journal's growth in bytes/s or, if higher, the disk's median, which ignores a large copy."""
        pairs = [(after.time_s - before.time_s, before, after) for before, after in pairwise(self._samples)]
        if not pairs:
            return 0.0
        journal_rates = [max(after.journal_bytes - before.journal_bytes, 0) / span_s for span_s, before, after in pairs]
        rates = [
            journal_rates[-1],
            sum(journal_rates) / len(journal_rates),
        ]  # for a belt that has just started, and a shelf that writes rarely
        if len(self._samples) >= MIN_DISK_TREND_SAMPLES:
            rates.append(median((before.free_bytes - after.free_bytes) / span_s for span_s, before, after in pairs))
        return max(rates)


def _format_time_left(duration_s: float) -> str:
    """Format `duration_s` coarsely, so that the warning's text rarely changes."""
    for unit, unit_s in (("days", 86_400), ("hours", 3600)):
        if duration_s >= 2 * unit_s:
            return f"in about {duration_s // unit_s:.0f} {unit}"
    return f"in about {duration_s // 600 * 10:.0f} minutes" if duration_s >= 600 else "within 10 minutes"
