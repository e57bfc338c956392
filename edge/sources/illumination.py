"""Detect a lamp failure, which would otherwise appear as an empty belt and let every item pass unrecorded."""

from collections import deque

import numpy as np

from edge.core.arrays import ImageArray

HISTORY_FRAME_COUNT = 200
SAMPLES_PER_SHORT_SIDE = 24


class IlluminationMonitor:
    def __init__(self) -> None:
        self._belt_levels: deque[int] = deque(maxlen=HISTORY_FRAME_COUNT)

    def has_failed(self, luma: ImageArray) -> bool:
        """Return whether the 75th percentile of `luma` is under half of the lowest recent 10th percentile.

        No load of items darkens that much of the image.
        """
        step = max(min(luma.shape) // SAMPLES_PER_SHORT_SIDE, 1)
        levels = np.sort(luma[::step, ::step], axis=None)
        if 2 * int(levels[3 * len(levels) // 4]) < min(self._belt_levels, default=0):
            return True
        self._belt_levels.append(int(levels[len(levels) // 10]))
        return False
