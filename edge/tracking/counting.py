"""Counts the tracks of a video that cross its middle in the direction of travel, and finds that direction."""

from collections import deque
from collections.abc import Sequence
from itertools import pairwise
from math import inf, sqrt
from typing import NamedTuple

from edge.measurement.camera_model import TravelDirection
from edge.tracking.image_track import ImageTrack, PathPoint

DIRECTION_VECTORS: dict[TravelDirection, complex] = {"right": 1, "left": -1, "down": 1j, "up": -1j}
MIN_CROSSING_TRAVEL_RATIO = 0.25  # of its size: an item that rests on the middle moves less
MAX_RETURNED_ITEMS = 1000
MAX_RETURN_SIZE_ERROR = 0.2
MAX_OPPOSING_RATIO = 0.15  # of the travel in the main direction: with less against it, the direction is clear


class Crossing(NamedTuple):
    time_s: float
    centre_px: complex
    track: ImageTrack


class _ReturnedItem(NamedTuple):
    across_px: float
    size_px: float
    last_time_s: float


class DirectionVote:
    """The travel of the items in each direction, in ROI lengths."""

    def __init__(self, roi_length_px: float) -> None:
        self._roi_length_px = roi_length_px
        self._totals = dict.fromkeys(DIRECTION_VECTORS, 0.0)

    def add_track(self, track: ImageTrack) -> None:
        self._totals = self._sum_travel([track])

    def select_direction(self, open_tracks: Sequence[ImageTrack]) -> tuple[TravelDirection | None, bool]:
        """Return the direction with the most travel, and whether no other can be expected to overtake it."""
        totals = self._sum_travel(open_tracks)
        direction = max(totals, key=totals.__getitem__)
        forward = totals[direction]
        backward = next(
            totals[name] for name, vector in DIRECTION_VECTORS.items() if vector == -DIRECTION_VECTORS[direction]
        )
        is_clear = backward < MAX_OPPOSING_RATIO * forward or forward - backward > 3 * sqrt(forward + backward)
        return direction if forward > 0.05 else None, is_clear

    def _sum_travel(self, tracks: Sequence[ImageTrack]) -> dict[TravelDirection, float]:
        return {
            name: self._totals[name]
            + sum(max((track.displacement_px / vector).real, 0) for track in tracks) / self._roi_length_px
            for name, vector in DIRECTION_VECTORS.items()
        }


class CrossingCounter:
    """Counts net crossings: an item that is carried back over the middle and then forward again is counted once."""

    def __init__(self, middle_px: complex, travel: TravelDirection) -> None:
        self.travel = travel
        self.opposite_count = 0  # of the items that crossed against `travel` and have not come back
        self._middle_px = middle_px
        self._direction = DIRECTION_VECTORS[travel]
        self._returned: deque[_ReturnedItem] = deque(maxlen=MAX_RETURNED_ITEMS)
        self._pending: list[Crossing] = []

    def add_track(self, track: ImageTrack) -> None:
        """Add a confirmed track that has ended, or that stays in view after its crossing."""
        path = track.path
        backward = self._find_crossing(path, track, -1)
        forward = self.find_crossing(track)
        size_px = track.observations[-1].diameter_px
        if forward and not track.is_reported and not self._remove_returned_item(forward, size_px):
            self._pending.append(forward)
        if (crossing := forward or backward) and self._compute_along_px(path[-1]) < 0:
            self._returned.append(_ReturnedItem((crossing.centre_px / self._direction).imag, size_px, path[-1].time_s))
            self.opposite_count += 1
        track.is_reported |= forward is not None

    def find_crossing(self, track: ImageTrack) -> Crossing | None:
        """Return the first crossing of a track that began upstream of the middle."""
        return self._find_crossing(track.path, track, 1)

    def pop_crossings(self, before_s: float = inf) -> list[Crossing]:
        """Remove and return the crossings before `before_s`, in order of time."""
        crossings = [crossing for crossing in self._pending if crossing.time_s < before_s]
        self._pending = [crossing for crossing in self._pending if crossing.time_s >= before_s]
        return sorted(crossings, key=lambda crossing: (crossing.time_s, crossing.track.number))

    @property
    def pending_count(self) -> int:
        return len(self._pending)

    def _compute_along_px(self, point: PathPoint) -> float:
        return ((point.centre_px - self._middle_px) / self._direction).real

    def _find_crossing(self, path: Sequence[PathPoint], track: ImageTrack, sign: int) -> Crossing | None:
        along_px = [sign * self._compute_along_px(point) for point in path]
        if along_px[0] >= 0 or max(along_px) - along_px[0] < MIN_CROSSING_TRAVEL_RATIO * track.min_side_px:
            return None
        for (before, before_px), (after, after_px) in pairwise(zip(path, along_px, strict=True)):
            if after_px >= 0:
                fraction = before_px / (before_px - after_px)
                return Crossing(
                    before.time_s + fraction * (after.time_s - before.time_s),
                    before.centre_px + fraction * (after.centre_px - before.centre_px),
                    track,
                )
        return None

    def _remove_returned_item(self, crossing: Crossing, size_px: float) -> bool:
        """Return whether an item of this size has crossed backward here. Those on another belt never match."""
        across_px = (crossing.centre_px / self._direction).imag
        for entry in reversed(self._returned):
            if (
                entry.last_time_s < crossing.time_s
                and abs(entry.across_px - across_px) < 0.4 * size_px
                and abs(entry.size_px / size_px - 1) < MAX_RETURN_SIZE_ERROR
            ):
                self._returned.remove(entry)
                self.opposite_count -= 1
                return True
        return False
