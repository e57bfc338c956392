"""The combination of a track's observations into one item."""

from dataclasses import replace

import numpy as np
import pytest

from edge.grading.aggregation import TrackAggregator
from edge.grading.recipe import Recipe
from edge.measurement.features import Feature
from edge.measurement.perspective import PerspectiveModel
from edge.tracking.track import Track
from support.stubs import create_observation


def create_item(changes, features=(), has_scale=True):
    """Aggregate one observation per mapping in `changes`, which gives its diameter and any other fields."""
    observations = [replace(create_observation(0, 0, 0, fields.get("diameter_mm", 40)), **fields) for fields in changes]
    track = Track.from_observation(observations[0])
    track.observations = observations
    aggregator = TrackAggregator(PerspectiveModel(np.inf, 0.5, 0.6), ["egg"], features, has_scale=has_scale)
    return aggregator.create_item(track, Recipe((), ["egg"]))


def test_the_best_fits_give_the_size_of_an_item_that_is_mostly_partly_hidden():
    fits = [(31, 0.6), (30, 0.6), (47, 0.8), (47, 0.87), (32, 0.55), (31, 0.62)]
    item = create_item([{"diameter_mm": diameter_mm, "fit_quality": quality} for diameter_mm, quality in fits])
    assert item.diameter_mm == 47
    assert item.is_size_reliable


def test_of_two_diameters_that_disagree_the_better_fitted_one_is_used():
    assert create_item([{"diameter_mm": 29.8, "fit_quality": 0.9}, {"diameter_mm": 28}]).diameter_mm == 28


@pytest.mark.parametrize(
    "changes",
    [
        [{"diameter_mm": 30}, {"diameter_mm": 45}],
        [{"fit_quality": 0.4}],
        [{"size_from": "box", "fit_quality": 0}],
        [{"size_from": "mask", "fit_quality": 0.2}],
        [{"is_truncated": True}],
    ],
)
def test_a_size_is_unreliable_if_it_is_contradictory_poorly_fitted_or_cut(changes):
    assert not create_item(changes).is_size_reliable


def test_labels_are_voted_by_score_and_angles_are_averaged_as_axes():
    features = [Feature("ripeness", "", labels=("green", "red")), Feature("angle_deg", "deg", "inlier_axis")]
    samples = [([0.6, 0.4], 176), ([0.55, 0.45], 2), ([0.0, 1.0], 176), ([np.nan, np.nan], 2)]
    item = create_item([{"extra_features": {"ripeness": s, "angle_deg": a}} for s, a in samples], features)
    assert item.features["ripeness"] == "red"
    assert item.features["angle_deg"] == pytest.approx(179)


def test_a_size_is_rescaled_to_the_items_height_and_needs_a_scale():
    features = [Feature("area_mm2", "mm2", "max", scale_exponent=2, decimals=1)]
    changes = [{"depth_ratio": ratio, "extra_features": {"area_mm2": 1000 * ratio**2}} for ratio in (0.88, 0.92)]
    assert create_item(changes, features).features["area_mm2"] == 810
    assert create_item(changes, features, has_scale=False).features["area_mm2"] is None


@pytest.mark.parametrize(
    ("last_extent_mm", "expected"), [((20, 40), (20, 40)), ((40, 20), (40, 20)), ((20, 46), (20, 40))]
)
def test_the_footprint_follows_a_turn_but_not_one_oversized_contour(last_extent_mm, expected):
    extents_mm = [(20, 40), (20, 40), last_extent_mm]
    assert create_item([{"contour_extent_mm": extent_mm} for extent_mm in extents_mm]).footprint == expected
