"""What earlier frames show of a belt: its colour, the stationary parts beside it, and the contrast of its items."""

from collections import deque

import cv2
import numpy as np

from edge.core.arrays import BoolArray, ImageArray
from edge.inference.blobs.background import KERNEL, MODE_SAMPLE_COUNT, find_border_labels

HISTORY_FRAME_COUNT = 200
HISTORY_BLOB_COUNT = 1000
ITEM_CONTRAST_QUANTILE = 0.85
MIN_FRAME_COUNT = 8  # before which nothing is known to be stationary
MAX_STATIONARY_BACKGROUND_RATE = 0.05
MAX_STATIONARY_DIFFERENCE = 20  # gray levels
MEDIAN_STEP = 2  # gray levels per frame


class BeltHistory:
    def __init__(self, coarse_bgr: ImageArray) -> None:
        self._colours: deque[ImageArray] = deque(maxlen=HISTORY_FRAME_COUNT)
        self._contrasts: deque[float] = deque(maxlen=HISTORY_BLOB_COUNT)
        self._median_bgr = coarse_bgr.copy()
        self._background_rate = np.zeros(coarse_bgr.shape[:2], np.float32)
        self._generator = np.random.default_rng(0)

    def pool_colours(self, colours: ImageArray) -> ImageArray:
        """Add a frame's colour samples, and return a sample of all recent frames, in which the belt outvotes a load."""
        self._colours.append(colours)
        frame_indices = self._generator.integers(len(self._colours), size=MODE_SAMPLE_COUNT)
        return np.array(self._colours)[frame_indices, np.arange(MODE_SAMPLE_COUNT)]

    def pool_contrasts(self, contrasts: list[float]) -> float:
        """Add the contrasts of a frame's blobs, and return that of recent items, even if most blobs were stains."""
        self._contrasts.extend(contrasts)
        return float(np.quantile(self._contrasts, ITEM_CONTRAST_QUANTILE))

    def find_stationary_cells(self, coarse_bgr: ImageArray, is_foreground: BoolArray) -> BoolArray:
        """Add a frame, and return its foreground cells that show a rail or a cover.

        These have never shown the belt, have their usual colour, and reach the border. The last condition protects
        items that happen to be at one position in every frame.
        """
        frame_count = len(self._colours)
        cv2.accumulateWeighted((~is_foreground).view(np.uint8), self._background_rate, 1 / frame_count)
        step = (MEDIAN_STEP,) * 4  # OpenCV 4.8 requires a scalar of four elements
        lower, upper = cv2.subtract(self._median_bgr, step), cv2.add(self._median_bgr, step)  # type: ignore[call-overload]
        self._median_bgr = cv2.min(cv2.max(coarse_bgr, lower), upper)
        is_persistent = self._background_rate < MAX_STATIONARY_BACKGROUND_RATE
        if frame_count < MIN_FRAME_COUNT or not is_persistent.any():
            return np.zeros_like(is_foreground)
        count, labels = cv2.connectedComponents(is_persistent.view(np.uint8))
        reaches_border = find_border_labels(labels, count)
        reaches_border[labels[labels.shape[0] // 2, labels.shape[1] // 2]] = False  # the belt, if covers outvoted it
        difference = cv2.absdiff(coarse_bgr, self._median_bgr)
        is_usual = cv2.inRange(difference, (0, 0, 0), (MAX_STATIONARY_DIFFERENCE,) * 3) > 0
        return np.asarray(cv2.dilate((reaches_border[np.asarray(labels, int)] & is_usual).view(np.uint8), KERNEL) > 0)
