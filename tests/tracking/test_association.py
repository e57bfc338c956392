from itertools import combinations

import lap
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.core.item import Carrier
from edge.shelf.motion import StaticMotionModel
from edge.shelf.tracks import HOUR_S, ShelfTrack
from edge.tracking.association import associate_observations, solve_assignment
from edge.tracking.carrier_motion import CarrierMotionModel, CarrierSlot
from edge.tracking.neighbours import find_nearby_pairs
from support.stubs import create_observation

indices = st.integers(0, 4)


@given(st.dictionaries(st.tuples(indices, indices), st.floats(0, 0.99), max_size=9))
def test_the_assignment_is_as_good_as_an_exhaustive_search(costs):
    def compute_gain(pairs):
        return sum(1 - costs[pair] for pair in pairs)

    def is_one_to_one(pairs):
        return len({track for track, _ in pairs}) == len({observation for _, observation in pairs}) == len(pairs)

    subsets = (pairs for count in range(6) for pairs in combinations(costs, count))
    matches = solve_assignment([(*pair, cost) for pair, cost in costs.items()])
    pairs = [(track, observation) for observation, track in matches.items()]
    assert is_one_to_one(pairs)
    assert compute_gain(pairs) == pytest.approx(max(map(compute_gain, filter(is_one_to_one, subsets))))


def test_the_cheapest_pair_is_rejected_if_it_would_leave_two_items_unmatched():
    assert solve_assignment([(0, 0, 0.3), (1, 0, 0.2), (1, 1, 0.3)]) == {0: 0, 1: 1}


@given(st.integers(0, 10_000), st.floats(1, 300))
def test_the_neighbour_search_returns_every_pair_within_the_radius_once(seed, radius):
    rng = np.random.default_rng(seed)
    points, other_points = (rng.uniform(-100, 100, (rng.integers(1, 40), 2)) for _ in range(2))
    pairs = np.column_stack(find_nearby_pairs(points, other_points, radius)).tolist()
    distances = np.linalg.norm(points[:, None] - other_points, axis=2)
    assert all(pairs.count(pair) == 1 for pair in np.argwhere(distances <= radius).tolist())
    assert all(distances[tuple(pair)] < 3 * radius for pair in pairs)


def test_a_bed_of_thousands_of_caps_is_solved_as_small_problems(monkeypatch):
    sizes = []
    solve = lap.lapjv
    monkeypatch.setattr(lap, "lapjv", lambda costs, **options: sizes.append(costs.size) or solve(costs, **options))
    # Clusters of two overlapping caps, so that every observation passes the gate of two tracks.
    centres_mm = [(60 * column + x_mm, 60 * row) for row in range(40) for column in range(50) for x_mm in (0, 12)]
    tracks = [ShelfTrack(0, 0, x_mm=x_mm, y_mm=y_mm, diameter_mm=30, is_visible=True) for x_mm, y_mm in centres_mm]
    observations = [create_observation(0, x_mm + 1, y_mm, 31) for x_mm, y_mm in centres_mm]
    model = StaticMotionModel(HOUR_S, ["cap"], 3)
    assert associate_observations(model, tracks, observations) == {index: index for index in range(4000)}
    assert sizes == [4] * 2000
    assert model.predict_arrival(tracks[0]) is None


def test_a_picked_cap_does_not_take_the_observation_of_a_standing_cap():
    standing = ShelfTrack(1, 0, x_mm=0, diameter_mm=30, is_visible=True)
    picked = ShelfTrack(2, 0, x_mm=-4, diameter_mm=30, end_reason="picked")
    observations = [create_observation(0, 0, 0, 30), create_observation(0, 13, 0, 30)]
    assert associate_observations(StaticMotionModel(HOUR_S, ["cap"], 3), [standing, picked], observations) == {0: 0}


def test_a_carrier_takes_a_confident_observation_before_a_nearer_low_score_one():
    slots = [CarrierSlot(Carrier(1, 0)), CarrierSlot(Carrier(2, 100))]
    observations = [create_observation(0, 1, 0, 30, 0.2), create_observation(0, 40, 0, 30, 0.9)]
    assert associate_observations(CarrierMotionModel(100, 0.5), slots, observations) == {1: 0}


def test_an_observation_between_two_carriers_belongs_to_the_nearer_only():
    slots = [CarrierSlot(Carrier(1, 0)), CarrierSlot(Carrier(2, 96))]
    assert associate_observations(CarrierMotionModel(100, 0.5), slots, [create_observation(0, -49, 0, 30)]) == {0: 1}
