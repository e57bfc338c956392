from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.grading.aggregation import TrackAggregator
from edge.grading.recipe import Recipe
from edge.measurement.perspective import PerspectiveModel
from edge.tracking.confirmation import ConfirmationThresholds
from edge.tracking.track import Track
from edge.tracking.tracker import BeltTracker
from edge.tracking.triggers import DistanceTrigger
from support.stubs import create_observation

NO_PERSPECTIVE = PerspectiveModel(np.inf, 0.5, 0.6)


def track_items(cycles):
    """Return the confirmed tracks from (belt position, observations) pairs."""
    thresholds = ConfirmationThresholds.from_min_score(None)
    tracker = BeltTracker((-150, 150), thresholds)
    tracks = []
    for (belt_mm, observations), (next_mm, _) in zip(cycles, [*cycles[1:], (np.inf, [])], strict=True):
        tracker.update(observations, belt_mm)
        tracks += tracker.finish_exiting_tracks(next_mm)
    assert not tracker.flush()
    return [track for track in tracks if track.is_confirmed(thresholds)]


def list_association_cases():
    """Return fixed cases. Hypothesis draws from the constants in the source, so its examples change with any edit."""
    # In each of these, a missed item and its newly detected neighbour resemble one item that has slipped.
    cases = [(8459, 75, 1, 0, True), (7718, 75, 1, 0, True), (9136, 75, 0.98, 7, True), (9984, 40, 1.08, 0, True)]
    cases += [(3232, 75, 1.08, 0, True), (35, 75, 1.08, 0, True)]
    grid = product((30, 50, 75), (0.92, 0.97, 1, 1.08), (0, 15), (False, True))
    return cases + [(seed, *parameters) for seed, parameters in enumerate(grid)]


@pytest.mark.parametrize(("seed", "stride_mm", "slip", "gap_mm", "has_misses"), list_association_cases())
def test_every_item_becomes_one_track_despite_slip_rolling_and_misses(seed, stride_mm, slip, gap_mm, has_misses):
    rng = np.random.default_rng(seed)
    sizes_mm = rng.uniform(18, 60, (3, 14))
    crossings_mm = 200 + np.cumsum(sizes_mm + rng.exponential(gap_mm, sizes_mm.shape), axis=1) - sizes_mm / 2
    missed_cycle = rng.integers(0, 4, sizes_mm.shape)
    cycles = []
    for cycle_index, belt_mm in enumerate(np.arange(0, crossings_mm.max() + 300, stride_mm)):
        along_mm = belt_mm * slip - crossings_mm + rng.uniform(-1, 1, sizes_mm.shape)
        is_detected = (np.abs(along_mm) + sizes_mm / 2 < 150) & ~(has_misses & (missed_cycle == cycle_index % 4))
        # The class carries the item's identity through the tracker, which does not match on it.
        observations = [
            create_observation(belt_mm, along_mm[index], 65 * index[0], sizes_mm[index], 0.9, 14 * index[0] + index[1])
            for index in map(tuple, np.argwhere(is_detected))
        ]
        cycles.append((belt_mm, observations))
    identities = [{observation.class_id for observation in track.observations} for track in track_items(cycles)]
    assert sorted(map(tuple, identities)) == [(identity,) for identity in range(42)]


@pytest.mark.parametrize(
    ("scores", "is_confirmed"),
    [((0, 0.4, 0), False), ((0.15, 0.2, 0.15), False), ((0.15, 0.4, 0), True), ((0, 0.9, 0), True)],
)
def test_scores_that_confirm_a_track(scores, is_confirmed):
    cycles = [
        (belt_mm, [create_observation(belt_mm, belt_mm, 0, 30, score)] if score else [])
        for belt_mm, score in zip((-70, 0, 70), scores, strict=True)
    ]
    assert len(track_items(cycles)) == is_confirmed


def test_a_long_run_of_low_score_observations_is_an_item():
    assert (
        len(
            track_items(
                [(belt_mm, [create_observation(belt_mm, belt_mm, 0, 30, 0.15)]) for belt_mm in range(-100, 101, 50)]
            )
        )
        == 1
    )


def test_a_spurious_box_on_an_item_is_not_a_second_item():
    cycles = [
        (belt_mm, [create_observation(belt_mm, belt_mm, 0, 50), create_observation(belt_mm, belt_mm + 15, 5, 40, 0.7)])
        for belt_mm in (-70, 0, 70)
    ]
    (track,) = track_items(cycles)
    assert track.diameter_mm == 50


def test_observations_vote_on_the_class_and_an_outlier_size_is_excluded():
    observations = [
        create_observation(0, 0, 0, 40.2, 0.9, 1),
        create_observation(50, 50, 0, 47, 0.6, 0),
        create_observation(99, 99, 0, 39.8, 0.6, 0),
    ]
    class_names = ["closed", "open"]
    aggregator = TrackAggregator(NO_PERSPECTIVE, class_names, use_parallax=True)
    item = aggregator.create_item(Track(observations, 0, 0, 40), Recipe((), class_names))
    assert (item.class_name, item.diameter_mm, item.crossing_mm) == ("closed", 40, 0)


@given(st.floats(0.1, 25))
def test_the_trigger_keeps_its_stride_for_any_frame_spacing(frame_mm):
    trigger = DistanceTrigger(visible_travel_mm=180, observations_per_item=3)
    for belt_mm in np.arange(0, 1200, frame_mm):
        if belt_mm >= trigger.next_trigger_mm:
            assert trigger.get_uninspected_mm(belt_mm) == 0
            trigger.record_inference(belt_mm, [], has_tentative_tracks=False)
    assert trigger.inference_count == 20


def test_the_trigger_reports_uninspected_belt():
    trigger = DistanceTrigger(visible_travel_mm=180, observations_per_item=3)
    trigger.record_inference(100, [], has_tentative_tracks=False)
    assert trigger.get_uninspected_mm(500) == 220


@pytest.mark.parametrize(
    ("across_mm", "diameter_mm", "score", "item_count"),
    [(33, 22, 0.55, 1), (33, 22, 0.85, 2), (38, 22, 0.55, 2), (43, 45, 0.55, 2)],
)
def test_only_a_small_overlapping_low_score_track_is_a_stem(across_mm, diameter_mm, score, item_count):
    cycles = [
        (
            belt_mm,
            [
                create_observation(belt_mm, belt_mm, 0, 55, 0.95),
                create_observation(belt_mm, belt_mm, across_mm, diameter_mm, score),
            ],
        )
        for belt_mm in (-70, 0, 70)
    ]
    assert len(track_items(cycles)) == item_count
