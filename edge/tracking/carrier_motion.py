"""The motion model of items that hang from carriers at a fixed pitch."""

from collections.abc import Sequence
from dataclasses import dataclass

from edge.core.item import Carrier
from edge.core.observation import Observation
from edge.tracking.association import Arrival, CandidatePair
from edge.tracking.track import Track


@dataclass
class CarrierSlot:
    """A counted carrier whose inspection is not finished."""

    carrier: Carrier
    track: Track | None = None  # None until an item is observed on it
    early_track: Track | None = None  # observed before the carrier was counted; used only if `track` stays None
    passed_trigger_count: int = 0
    in_view_cycle_count: int = 0  # inference cycles in which its item would have been fully in view


class CarrierMotionModel:
    """An item is within half a pitch of its carrier, so an observation is never assigned to a neighbour."""

    def __init__(self, pitch_mm: float, min_score: float) -> None:
        self._half_pitch_mm = pitch_mm / 2
        self._min_score = min_score

    def compute_costs(self, tracks: Sequence[CarrierSlot], observations: Sequence[Observation]) -> list[CandidatePair]:
        """The cost grows with distance. An observation under `min_score` costs more than any other."""
        pairs = []
        for slot_index, slot in enumerate(tracks):
            position_mm, uncertainty_mm = self.predict_arrival(slot)
            for index, observation in enumerate(observations):
                distance_mm = abs(observation.belt_mm - observation.along_mm - position_mm)
                if distance_mm < uncertainty_mm:
                    low_score_cost = 0.5 if observation.score < self._min_score else 0
                    pairs.append((slot_index, index, low_score_cost + 0.5 * distance_mm / uncertainty_mm))
        return pairs

    def update_state(self, track: CarrierSlot, observation: Observation) -> None:
        updated = Track.from_observation(observation)
        updated.carrier = track.carrier
        if track.track:
            updated.observations[:0] = track.track.observations
        track.track = updated

    def predict_arrival(self, track: CarrierSlot) -> Arrival:
        return Arrival(track.carrier.crossing_mm, self._half_pitch_mm)
