"""Detect repeated frames.

Sensor noise makes every live frame unique. A repeated frame would show its items again at another belt position.
"""

import zlib
from collections import deque

from edge.core.arrays import ImageArray

HISTORY_FRAME_COUNT = 8  # the driver of a failed camera may cycle through its old buffers
FINGERPRINT_ROW_STEP = 8


def compute_fingerprint(pixels: ImageArray) -> int:
    """Return a CRC-32 of sampled pixel rows, or of all the bytes of a JPEG."""
    crc = 0
    for row in pixels[::FINGERPRINT_ROW_STEP] if pixels.ndim > 1 else [pixels]:
        crc = zlib.crc32(row.data, crc)
    return crc


class DuplicateFrameDetector:
    def __init__(self) -> None:
        self._recent_fingerprints: deque[int] = deque(maxlen=HISTORY_FRAME_COUNT)

    def is_duplicate(self, fingerprint: int) -> bool:
        """Return whether `fingerprint` is in the recent history, and add it if it is not."""
        if fingerprint in self._recent_fingerprints:
            return True
        self._recent_fingerprints.append(fingerprint)
        return False
