"""Split a large image into bands of rows, one per thread."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import cv2

from edge.core.arrays import FloatArray

MIN_BAND_PIXELS = 300_000  # for a smaller band, the thread wake-up costs more than it saves


@cache
def _get_thread_pool(_process_id: int) -> ThreadPoolExecutor:  # a forked child has none of its parent's threads
    return ThreadPoolExecutor(thread_name_prefix="channels")


class RowBands:
    """Use at most OpenCV's thread count, so that `cv2.setNumThreads` controls both."""

    def __init__(self, height: int, width: int) -> None:
        self.band_count = max(1, min(cv2.getNumThreads(), height * width // MIN_BAND_PIXELS, height))
        self._height = height

    def run_kernel(self, kernel: Callable[..., Any], rows: FloatArray | None, *arguments: Any) -> list[Any]:
        """Call `kernel(top, bottom, [rows[band],] *arguments)` for each band; `rows` holds the bands' work buffers."""

        def run_band(band: int) -> Any:
            top, bottom = self._height * band // self.band_count, self._height * (band + 1) // self.band_count
            return kernel(top, bottom, *arguments) if rows is None else kernel(top, bottom, rows[band], *arguments)

        if self.band_count == 1:
            return [run_band(0)]
        futures = [_get_thread_pool(os.getpid()).submit(run_band, band) for band in range(1, self.band_count)]
        return [run_band(0), *(future.result() for future in futures)]

    def run_range_kernel(
        self, kernel: Callable[..., Any], rows: FloatArray | None, *arguments: Any
    ) -> tuple[float, float]:
        """Run a kernel that returns its band's (minimum, maximum), and return those of the whole image."""
        ranges = self.run_kernel(kernel, rows, *arguments)
        return ranges[0] if self.band_count == 1 else (min(low for low, _ in ranges), max(high for _, high in ranges))
