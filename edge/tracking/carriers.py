"""Tracking and inference triggering for items on carriers at a fixed pitch. Both follow from the carrier count."""

from bisect import bisect_right
from collections import deque
from collections.abc import Sequence
from math import inf

from edge.core.item import Carrier
from edge.core.observation import Observation
from edge.tracking.association import associate_observations
from edge.tracking.carrier_motion import CarrierMotionModel, CarrierSlot
from edge.tracking.confirmation import ConfirmationThresholds
from edge.tracking.track import Track

# Inference also runs after this many pitches without a carrier, so that the belt never runs on with vision stalled.
MAX_IDLE_PITCHES = 1.25


class CarrierTracker:
    """An `ObjectTracker` and an `InferenceTrigger`: each counted carrier schedules its own inference cycles.

    `trigger_offsets_mm` are a carrier's positions, from the camera's axis, at which those cycles are due.
    `visible_travel_mm` is the travel, centred on the axis, during which an item is fully in view.
    """

    def __init__(
        self,
        counted_carriers: deque[Carrier],
        pitch_mm: float,
        visible_travel_mm: float,
        trigger_offsets_mm: Sequence[float],
        thresholds: ConfirmationThresholds,
    ) -> None:
        self._counted_carriers = counted_carriers
        self._pitch_mm = pitch_mm
        self._half_view_mm = visible_travel_mm / 2
        self._trigger_offsets_mm = trigger_offsets_mm
        self._motion_model = CarrierMotionModel(pitch_mm, thresholds.min_score)
        self._slots: list[CarrierSlot] = []
        self._last_cycle_mm = -inf
        self._inspected_to_mm = inf  # like `_last_cycle_mm`, but kept through a fault
        self._uninspected_carriers: deque[Carrier] = deque()
        # When counting starts, initially and after a fault, some carriers have already passed the sensor.
        self._counted_from_mm = inf  # an item that crosses the axis before this has no carrier number
        self._counted_to_mm = -inf  # nor has one beyond this, if counting ends here
        self._uncounted_tracks: list[Track] = []
        self._early_tracks: list[Track] = []  # items in view whose carriers have not reached the sensor yet
        self._is_flushed = False

    @property
    def next_trigger_mm(self) -> float:
        self._add_counted_carriers()
        has_uncounted_in_view = self._last_cycle_mm < self._counted_from_mm - self._half_view_mm
        uncounted_mm = self._last_cycle_mm + self._half_view_mm if has_uncounted_in_view else inf
        for slot in self._slots:
            if slot.passed_trigger_count < len(self._trigger_offsets_mm):
                return min(slot.carrier.crossing_mm + self._trigger_offsets_mm[slot.passed_trigger_count], uncounted_mm)
        return min(self._last_cycle_mm + MAX_IDLE_PITCHES * self._pitch_mm, uncounted_mm)

    def get_travel_limit_mm(self, belt_mm: float) -> float:
        first_triggers_mm = [
            slot.carrier.crossing_mm + self._trigger_offsets_mm[0]
            for slot in self._slots
            if not slot.passed_trigger_count
        ]
        return max([belt_mm + MAX_IDLE_PITCHES * self._pitch_mm, *first_triggers_mm[:1]]) + self._half_view_mm

    def get_uninspected_mm(self, belt_mm: float) -> float:
        """Return one pitch for each carrier that has passed without a full view since the last call."""
        passed_count = 0
        while self._uninspected_carriers and self._uninspected_carriers[0].crossing_mm < belt_mm:
            self._uninspected_carriers.popleft()
            passed_count += 1
        view_start_mm = belt_mm - self._half_view_mm
        before_count_mm = min(view_start_mm, self._counted_from_mm) - self._inspected_to_mm - self._half_view_mm
        # Carriers may also have passed while the counter was stalled, before the resulting fault.
        after_count_mm = view_start_mm - max(self._counted_to_mm, self._inspected_to_mm + self._half_view_mm)
        return passed_count * self._pitch_mm + max(before_count_mm, after_count_mm if self._is_flushed else 0, 0)

    def reset_schedule(self, belt_mm: float) -> None:
        self._last_cycle_mm = -inf
        self._counted_from_mm = inf
        self._uncounted_tracks = []
        self._is_flushed = False
        self._inspected_to_mm = max(self._inspected_to_mm, belt_mm - 2 * self._half_view_mm)
        self._uninspected_carriers.clear()  # those that have not arrived yet will be inspected as uncounted

    def update(self, observations: list[Observation], belt_mm: float) -> None:
        self._add_counted_carriers()
        for observation in observations:
            crossing_mm = belt_mm - observation.along_mm
            if crossing_mm < self._counted_from_mm:
                self._follow_uncounted(self._uncounted_tracks, observation, crossing_mm)
            elif crossing_mm >= self._counted_to_mm:
                self._follow_uncounted(self._early_tracks, observation, crossing_mm)
        for slot in self._slots:
            if abs(belt_mm - slot.carrier.crossing_mm) <= self._half_view_mm:
                slot.in_view_cycle_count += 1
        for index, slot_index in associate_observations(self._motion_model, self._slots, observations).items():
            self._motion_model.update_state(self._slots[slot_index], observations[index])

    def has_tentative_tracks(self, belt_mm: float) -> bool:
        return False  # every carrier gets all its inference cycles, whether it is empty or not

    def record_inference(
        self, belt_mm: float, observations: Sequence[Observation], *, has_tentative_tracks: bool
    ) -> None:
        self._last_cycle_mm = self._inspected_to_mm = belt_mm
        for slot in self._slots:
            offset_mm = belt_mm - slot.carrier.crossing_mm
            slot.passed_trigger_count = bisect_right(self._trigger_offsets_mm, offset_mm + 1e-6)

    def finish_exiting_tracks(self, next_mm: float) -> list[Track]:
        slot_count = sum(slot.passed_trigger_count == len(self._trigger_offsets_mm) for slot in self._slots)
        return self._finish_uncounted_tracks(self._last_cycle_mm - self._pitch_mm / 2) + self._finish_slots(slot_count)

    def flush(self) -> list[Track]:
        self._add_counted_carriers()
        self._is_flushed = True
        early_tracks = self._early_tracks
        self._early_tracks = []
        return self._finish_uncounted_tracks(inf) + self._finish_slots(len(self._slots)) + early_tracks

    def estimate_trajectory(
        self, track: Track, crossing_mm: float, across_mm: float, height_error_ratio: float = 0
    ) -> None:
        return None

    def _add_counted_carriers(self) -> None:
        while self._counted_carriers:
            carrier = self._counted_carriers.popleft()
            self._counted_to_mm = carrier.crossing_mm + self._pitch_mm / 2
            if self._counted_from_mm == inf:
                self._counted_from_mm = carrier.crossing_mm - self._pitch_mm / 2
                self._uncounted_tracks, later_tracks = _split_tracks(self._uncounted_tracks, self._counted_from_mm)
                self._early_tracks = [track for track in later_tracks if not track.is_finished]
            candidates, self._early_tracks = _split_tracks(self._early_tracks, self._counted_to_mm)
            slot = CarrierSlot(carrier)
            if candidates:
                slot.early_track = min(candidates, key=lambda track: abs(track.crossing_mm - carrier.crossing_mm))
                slot.early_track.carrier = carrier
            self._slots.append(slot)

    def _follow_uncounted(self, tracks: list[Track], observation: Observation, crossing_mm: float) -> None:
        """Add `observation` to the one of `tracks` that is within half a pitch, or start a track."""
        for track in tracks:
            if abs(track.crossing_mm - crossing_mm) < self._pitch_mm / 2:
                track.observations.append(observation)
                return
        tracks.append(Track.from_observation(observation))

    def _finish_uncounted_tracks(self, before_mm: float) -> list[Track]:
        """Finished tracks stay in the list, so that an item that is still in view does not start a new track."""
        tracks = [track for track in self._uncounted_tracks if not track.is_finished and track.crossing_mm < before_mm]
        for track in tracks:
            track.is_finished = True
        return tracks

    def _finish_slots(self, slot_count: int) -> list[Track]:
        """Remove the first `slot_count` slots, and return the tracks of those that hold an item."""
        tracks = []
        for _ in range(slot_count):
            slot = self._slots.pop(0)
            if track := slot.track or slot.early_track:
                track.miss_count = max(slot.in_view_cycle_count - len(track.observations), 0)
                tracks.append(track)
            elif not slot.in_view_cycle_count:
                self._uninspected_carriers.append(slot.carrier)
        return tracks


def _split_tracks(tracks: list[Track], limit_mm: float) -> tuple[list[Track], list[Track]]:
    """Return the tracks that cross the camera's axis before `limit_mm`, and the others."""
    earlier = [track for track in tracks if track.crossing_mm < limit_mm]
    return earlier, [track for track in tracks if track.crossing_mm >= limit_mm]
