"""Association of observations with tracks: gated optimal assignment, with costs from a motion model."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol, TypeVar

import lap
import numpy as np

from edge.core.arrays import FloatArray
from edge.core.observation import Observation

TrackT = TypeVar("TrackT", contravariant=True)
CandidatePair = tuple[int, int, float]  # track index, observation index, cost
UNMATCHED_COST = 1.0  # of leaving one track and one observation unmatched
SIZE_GATE = 0.7  # the maximum log ratio of two diameters of one item


class Arrival(NamedTuple):
    """The odometer reading at which an item is expected on the camera's axis, give or take `uncertainty_mm`."""

    position_mm: float
    uncertainty_mm: float


class MotionModel(Protocol[TrackT]):
    """How items move between inference cycles: on a belt, on a carrier, or not at all."""

    def compute_costs(self, tracks: Sequence[TrackT], observations: Sequence[Observation]) -> list[CandidatePair]:
        """Return the pairs that pass the model's gate, each with a cost from 0 up to `UNMATCHED_COST`."""

    def update_state(self, track: TrackT, observation: Observation) -> None:
        """Add `observation` to `track`."""

    def predict_arrival(self, track: TrackT) -> Arrival | None:
        """Return None for an item that does not travel."""


def associate_observations(
    model: MotionModel[TrackT], tracks: Sequence[TrackT], observations: Sequence[Observation]
) -> dict[int, int]:
    """Return the track index for each index of a matched observation."""
    if not (tracks and observations):
        return {}
    return solve_assignment(model.compute_costs(tracks, observations))


def list_candidate_pairs(costs: FloatArray) -> list[CandidatePair]:
    """Return the pairs that pass the gate, from `costs` with a row per track and a column per observation."""
    rows, columns = np.nonzero(costs < UNMATCHED_COST)
    return list(zip(rows.tolist(), columns.tolist(), costs[rows, columns].tolist(), strict=True))


def solve_assignment(pairs: Sequence[CandidatePair]) -> dict[int, int]:
    """Return the one-to-one subset of `pairs`, as {observation: track}, that maximises the sum of (1 - cost).

    Each connected component is solved separately. Gating keeps components small, so the time is linear in `pairs`.
    """
    matches = {observation: track for track, observation, _ in pairs}
    if len(set(matches.values())) == len(pairs):  # the usual case: no track or observation is in two pairs
        return matches
    matches.clear()
    for component in _split_components(pairs):
        matches.update(_solve_component(component))
    return matches


def _split_components(pairs: Sequence[CandidatePair]) -> Iterable[list[CandidatePair]]:
    """Group `pairs` by connected component, with a union-find over the track indices."""
    parents = {track: track for track, _, _ in pairs}

    def find_root(track: int) -> int:
        while parents[track] != track:
            parents[track] = parents[parents[track]]
            track = parents[track]
        return track

    first_tracks: dict[int, int] = {}
    for track, observation, _ in pairs:
        parents[find_root(track)] = find_root(first_tracks.setdefault(observation, track))
    components = defaultdict(list)
    for pair in pairs:
        components[find_root(pair[0])].append(pair)
    return components.values()


def _solve_component(pairs: list[CandidatePair]) -> dict[int, int]:
    tracks = sorted({track for track, _, _ in pairs})
    observations = sorted({observation for _, observation, _ in pairs})
    if len(tracks) == 1 or len(observations) == 1:
        track, observation, _ = min(pairs, key=lambda pair: pair[2])
        return {observation: track}
    track_indices, observation_indices, pair_costs = zip(*pairs, strict=True)
    costs = np.full((len(tracks), len(observations)), 2 * UNMATCHED_COST)
    costs[np.searchsorted(tracks, track_indices), np.searchsorted(observations, observation_indices)] = pair_costs
    _, _, rows = lap.lapjv(costs, extend_cost=True, cost_limit=UNMATCHED_COST)
    return {observation: tracks[row] for observation, row in zip(observations, rows.tolist(), strict=True) if row >= 0}
