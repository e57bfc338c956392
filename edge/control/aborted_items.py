"""Re-identification of items after a fault reset, so that an item recorded at the fault gets no second outcome."""

from collections import deque
from math import inf
from typing import NamedTuple

from edge.core.item import Item

MAX_STORED_ITEMS = 500  # more than fit in any field of view
# Maximum differences between two measurements of the same item, as fractions of its length.
ALONG_TOLERANCE = 0.8
ACROSS_TOLERANCE = 0.3
SIZE_TOLERANCE = 0.15


class _ItemSignature(NamedTuple):
    crossing_mm: float
    corrected_mm: float  # `crossing_mm` if all uncommanded travel was backward
    across_mm: float
    length_mm: float


class AbortedItemRegistry:
    """Matches items by length, lateral position and, as far as the odometer is reliable, position along the belt."""

    def __init__(self, *, measures_coasting: bool) -> None:
        self._measures_coasting = measures_coasting
        self._recent: deque[_ItemSignature] = deque(maxlen=MAX_STORED_ITEMS)
        self._aborted: deque[_ItemSignature] = deque(maxlen=MAX_STORED_ITEMS)
        self._last_aborted_mm = -inf
        self._shift_mm = 0.0  # offset of the last match; all items coasted the same distance

    def abort_all_items(self) -> None:
        """Mark every item seen so far as aborted."""
        self._aborted.extend(self._recent)
        self._recent.clear()
        self._shift_mm = 0.0
        self._last_aborted_mm = max((old.corrected_mm for old in self._aborted), default=-inf)

    def match_aborted_item(self, item: Item, uncommanded_travel_mm: float) -> bool:
        """Return whether `item` was aborted earlier.

        Call exactly once per item, with the current `Conveyor.uncommanded_travel_mm`.
        """
        signature = _ItemSignature(
            item.crossing_mm, item.crossing_mm - 2 * uncommanded_travel_mm, item.across_mm, item.footprint.length_mm
        )
        self._recent.append(signature)
        if not self._aborted or signature.corrected_mm > self._last_aborted_mm + ALONG_TOLERANCE * signature.length_mm:
            return False
        candidates = [old for old in self._aborted if self._compute_mismatch(signature, old) < 1]
        if candidates:  # lengths are too similar to discriminate, so select by position
            nearest = min(candidates, key=lambda old: abs(old.crossing_mm - signature.crossing_mm - self._shift_mm))
            self._shift_mm = nearest.crossing_mm - signature.crossing_mm
            self._aborted.remove(nearest)
        return bool(candidates)

    def _compute_mismatch(self, new: _ItemSignature, old: _ItemSignature) -> float:
        """Return the largest difference between two signatures relative to its tolerance. Below 1 is a match."""
        ahead_mm = old.crossing_mm - new.crossing_mm if self._measures_coasting else 0
        along_mm = max(ahead_mm, new.corrected_mm - old.corrected_mm)
        across_mm = abs(new.across_mm - old.across_mm)
        size_mm = abs(new.length_mm - old.length_mm)
        return max(along_mm / ALONG_TOLERANCE, across_mm / ACROSS_TOLERANCE, size_mm / SIZE_TOLERANCE) / new.length_mm
