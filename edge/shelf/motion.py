"""The motion model of caps on a bed. They grow and lean, but do not travel."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edge.core.arrays import FloatArray
from edge.core.observation import Observation
from edge.shelf.tracks import HOUR_S, ShelfTrack
from edge.tracking.association import CandidatePair
from edge.tracking.neighbours import find_nearby_pairs

MAX_DISPLACEMENT_RATIO = 0.5  # of the diameter, between two observations: neighbours push a cap, and it leans
# Caps do not shrink, so a smaller one at the same position is a new cap.
MIN_SIZE_RATIO = 0.75
MIN_TRUNCATED_SIZE_RATIO = 0.55
MIN_DOUBLING_TIME_S = 6 * HOUR_S
HALF_COST_DISTANCE = 0.25
MAX_SHIFT_VOTERS = 40  # the largest caps vote on a shift of the whole image


@dataclass(frozen=True)
class StaticMotionModel:
    """The model for the image taken at `taken_at`. Observations must be registered to the bed.

    `extra_growth_time_s` is added to each track's age if the clock cannot give the time since the previous image.
    """

    taken_at: float
    class_names: Sequence[str]
    max_votes: int
    extra_growth_time_s: float = 0

    def compute_costs(self, tracks: Sequence[ShelfTrack], observations: Sequence[Observation]) -> list[CandidatePair]:
        """The cost grows with displacement and size change, and is higher for a hidden or ended track."""
        track_rows, observation_rows = _stack_tracks(tracks), _stack_observations(observations)
        max_diameter_mm = float(max(track_rows[:, 2].max(), observation_rows[:, 2].max()))
        rows, columns = find_nearby_pairs(
            track_rows[:, :2], observation_rows[:, :2], MAX_DISPLACEMENT_RATIO * max_diameter_mm
        )
        track_rows, observation_rows = track_rows[rows], observation_rows[columns]
        displacement = np.hypot(*(track_rows[:, :2] - observation_rows[:, :2]).T) / np.maximum(
            track_rows[:, 2], observation_rows[:, 2]
        )
        size_ratio = observation_rows[:, 2] / track_rows[:, 2]
        growth_time_s = (
            np.array([abs(self.taken_at - track.last_seen_at) for track in tracks]) + self.extra_growth_time_s
        )
        min_ratio = np.where(track_rows[:, 3] + observation_rows[:, 3], MIN_TRUNCATED_SIZE_RATIO, MIN_SIZE_RATIO)
        max_ratio = 2 ** np.minimum(growth_time_s[rows] / MIN_DOUBLING_TIME_S, 4) / min_ratio
        is_ended = np.array([track.end_reason is not None for track in tracks])[rows]
        is_hidden = np.array([not track.is_visible for track in tracks])[rows]
        # An ended track resumes only if it is unchanged. Otherwise this is a new cap, or a neighbour that it occluded.
        passes_gate = np.where(is_ended, (displacement < 0.2) & (size_ratio > 0.93), size_ratio > min_ratio)
        passes_gate &= (displacement < MAX_DISPLACEMENT_RATIO) & (size_ratio < max_ratio)
        distance = (
            displacement + np.abs(np.log(size_ratio)) / 2 + np.where(is_hidden, 0.1, 0) + np.where(is_ended, 1, 0)
        )
        # The cost saturates, so that the assignment does not give up one close pair for two distant ones.
        costs = (distance / (distance + HALF_COST_DISTANCE))[passes_gate]
        return list(zip(rows[passes_gate].tolist(), columns[passes_gate].tolist(), costs.tolist(), strict=True))

    def update_state(self, track: ShelfTrack, observation: Observation) -> None:
        track.add_observation(observation, self.class_names[observation.class_id], self.taken_at, self.max_votes)

    def predict_arrival(self, track: ShelfTrack) -> None:
        return None


def estimate_common_shift_mm(tracks: Sequence[ShelfTrack], observations: Sequence[Observation]) -> FloatArray:
    """Return the shift that aligns the most observations with tracks of their size, if it is much better than zero."""
    track_rows, observation_rows = (
        rows[np.argsort(-rows[:, 2])[:MAX_SHIFT_VOTERS]]
        for rows in (_stack_tracks(tracks), _stack_observations(observations))
    )
    rows, columns = np.nonzero(np.abs(np.log(observation_rows[:, 2] / track_rows[:, None, 2])) < 0.2)
    shifts_mm = np.vstack([[0, 0], track_rows[rows, :2] - observation_rows[columns, :2]])
    agrees = np.linalg.norm(shifts_mm[:, None] - shifts_mm[1:], axis=2) < 0.15 * track_rows[rows, 2]
    votes = agrees.sum(axis=1)
    best = int(votes.argmax())
    if votes[best] < max(3, 2 * votes[0], 0.4 * min(len(track_rows), len(observation_rows))):
        return np.zeros(2)
    return np.asarray(np.median(shifts_mm[1:][agrees[best]], axis=0))


def _stack_tracks(tracks: Sequence[ShelfTrack]) -> FloatArray:
    """Return rows of x_mm, y_mm, diameter_mm and whether the cap is truncated."""
    rows = [(track.x_mm, track.y_mm, track.diameter_mm, track.is_truncated) for track in tracks]
    return np.array(rows, np.float32).reshape(-1, 4)


def _stack_observations(observations: Sequence[Observation]) -> FloatArray:
    """Return rows like those of `_stack_tracks`."""
    rows = [
        (observation.along_mm, observation.across_mm, observation.diameter_mm, observation.is_truncated)
        for observation in observations
    ]
    return np.array(rows, np.float32).reshape(-1, 4)
