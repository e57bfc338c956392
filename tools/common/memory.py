"""Reads this process's resident memory, in MB (10**6 bytes)."""

import re
import resource
from pathlib import Path

_STATUS_PATH = Path("/proc/self/status")


def get_rss_mb() -> float | None:
    return _read_status_mb("VmRSS")


def get_peak_rss_mb() -> float:
    # On Linux, getrusage inherits the parent's peak. macOS has no /proc, and its ru_maxrss is in bytes.
    return round(_read_status_mb("VmHWM") or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6, 1)


def _read_status_mb(key: str) -> float | None:
    match = re.search(rf"{key}:\s*(\d+)", _STATUS_PATH.read_text()) if _STATUS_PATH.exists() else None
    return int(match[1]) * 1024 / 1e6 if match else None
