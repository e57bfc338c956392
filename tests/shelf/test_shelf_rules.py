"""Unit tests of the shelf: association, growth, tiling, image timestamps and config validation."""

from datetime import datetime, timezone
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.config.load import changed, load_machine
from edge.core.detections import Detections
from edge.core.errors import InputError
from edge.core.frame import Frame
from edge.core.roi import Roi
from edge.inference.scales import Tiling
from edge.inference.tiling import _compute_tile_spans, detect_with_tiling
from edge.shelf.growth import HarvestForecaster, fit_growth_trend
from edge.shelf.image_directory import parse_filename_timestamp
from edge.shelf.motion import StaticMotionModel, estimate_common_shift_mm
from edge.shelf.tracks import HOUR_S, ShelfTrack
from edge.tracking.association import associate_observations
from support.stubs import create_observation

seeds = st.integers(0, 2**32 - 1)


def create_random_discs(rng, attempt_count, size, min_diameter, max_diameter):
    """Return rows of x, y and diameter for non-overlapping discs that lie inside `size`."""
    discs = np.empty((0, 3))
    for diameter in np.exp(rng.uniform(np.log(min_diameter), np.log(max_diameter), attempt_count)):
        centre = rng.uniform(diameter / 2, np.subtract(size, diameter / 2))
        if (np.linalg.norm(discs[:, :2] - centre, axis=1) > (discs[:, 2] + diameter) / 2).all():
            discs = np.vstack([discs, [*centre, diameter]])
    return discs


def create_tracks(discs):
    return [
        ShelfTrack(index, 0, x_mm=x, y_mm=y, diameter_mm=d, is_visible=True) for index, (x, y, d) in enumerate(discs)
    ]


def create_observations(discs):
    return [create_observation(0, x, y, d) for x, y, d in discs]


def associate_discs(before, after, elapsed_s):
    return associate_observations(
        StaticMotionModel(elapsed_s, ["cap"], 3), create_tracks(before), create_observations(after)
    )


@given(seeds)
def test_caps_keep_their_identity_as_they_grow_are_pushed_and_are_replaced_by_pins(seed):
    rng = np.random.default_rng(seed)
    before = create_random_discs(rng, 80, (250, 250), 10, 55)
    after = before * np.column_stack([np.ones((len(before), 2)), rng.uniform(0.97, 1.12, len(before))])
    after[:, :2] += rng.uniform(-0.12, 0.12, (len(before), 2)) * before[:, 2:]
    replaced = rng.random(len(before)) < 0.2
    after[replaced, 2] *= 0.35
    order = rng.permutation(len(after))
    pairs = associate_discs(before, after[order], HOUR_S)
    assert pairs == {index: cap for index, cap in enumerate(order) if not replaced[cap]}


@pytest.mark.parametrize(("hours", "is_match"), [(1, False), (24, True)])
def test_a_cap_can_double_in_a_day_but_not_in_an_hour(hours, is_match):
    assert bool(associate_discs([(0, 0, 20)], [(0, 0, 40)], hours * HOUR_S)) == is_match


@given(seeds, st.floats(15, 80), st.floats(-80, 80))
def test_a_shift_of_the_camera_is_read_from_the_caps(seed, x_mm, y_mm):
    rng = np.random.default_rng(seed)
    before = create_random_discs(rng, 40, (400, 300), 15, 50)
    after = (before + rng.normal([x_mm, y_mm, 0], 0.3, before.shape))[rng.random(len(before)) > 0.15]
    assert estimate_common_shift_mm(create_tracks(before), create_observations(after)) == pytest.approx(
        [-x_mm, -y_mm], abs=0.5
    )


def test_one_outlier_changes_neither_the_rate_nor_the_harvest_time():
    history = [(hour * HOUR_S, 24 + 0.5 * hour + 6 * (hour == 7)) for hour in range(13)]
    trend = fit_growth_trend(history)
    assert (trend.diameter_mm, trend.rate_mm_h) == pytest.approx((30, 0.5))
    forecast = HarvestForecaster([trend], 40).predict_harvest(trend, 30)
    assert forecast.earliest_h < forecast.expected_h == pytest.approx(20) and forecast.latest_h > 20


def test_there_is_no_forecast_for_a_new_cap_or_one_that_has_stopped():
    assert fit_growth_trend([(0, 20), (600, 20.1), (1200, 20.2)]) is None
    stopped = fit_growth_trend([(hour * HOUR_S, 30 + 0.05 * (-1) ** hour) for hour in range(12)])
    assert HarvestForecaster([stopped], 40).predict_harvest(stopped, 30) is None


def test_a_young_cap_is_expected_to_speed_up_as_the_larger_ones_have():
    def fit_daily_doubling(now_mm):
        return fit_growth_trend([(hour * HOUR_S, now_mm * 2 ** (hour / 24)) for hour in range(-12, 1)])

    forecaster = HarvestForecaster([fit_daily_doubling(size_mm) for size_mm in np.linspace(12, 55, 60)], 40)
    forecast = forecaster.predict_harvest(fit_daily_doubling(20), 20)
    assert forecast.expected_h == pytest.approx(24, abs=1.5)  # linear extrapolation gives 41


@given(st.integers(0, 500), st.integers(300, 9000), st.integers(256, 2000))
def test_tiles_cover_the_roi_with_overlap_and_own_each_pixel_once(start, length, side_px):
    spans = _compute_tile_spans(start, start + length, Tiling(side_px, side_px // 8))
    assert (spans[0].start, spans[-1].end) == (spans[0].owned_start, spans[-1].owned_end) == (start, start + length)
    assert {span.end - span.start for span in spans} <= set(range(side_px + 1))
    for first, second in pairwise(spans):
        assert first.end - second.start >= side_px // 8 - 1
        assert second.start < first.owned_end == second.owned_start < first.end


class SizeLimitedDetector:
    """Reads a tile's origin from its first pixel. It detects truncated items, but none below a minimum size."""

    def __init__(self, discs, rng):
        self._boxes = np.hstack([discs[:, :2] - discs[:, 2:] / 2, discs[:, :2] + discs[:, 2:] / 2])
        self._rng = rng

    def select_tiling(self, roi, min_item_px):
        return Tiling(480, 60)

    def detect_objects(self, frame, roi):
        corner = np.tile(frame.buffer[0, 0, :2], 2)
        boxes = np.clip(self._boxes - corner + self._rng.normal(0, 0.3, self._boxes.shape), 0, roi[2:] * 2)
        detections = Detections(boxes, self._rng.uniform(0.6, 0.95, len(boxes)), np.zeros(len(boxes), int))
        return detections[(boxes[:, 2:] - boxes[:, :2]).min(axis=1) > (30 if roi.width_px > 480 else 4)]


SCENE = np.dstack([*np.meshgrid(np.arange(1500), np.arange(1100)), np.zeros((1100, 1500))]).astype(np.int16)


@given(seeds, st.integers(500, 1500), st.integers(300, 1100))
def test_every_item_is_found_once_wherever_the_seams_fall(seed, width_px, height_px):
    rng = np.random.default_rng(seed)
    discs = create_random_discs(rng, 150, (width_px, height_px), 10, 120)
    frame = Frame.from_image(SCENE[:height_px, :width_px])
    detections = detect_with_tiling(SizeLimitedDetector(discs, rng), frame, Roi(0, 0, width_px, height_px))
    centres = (detections.boxes_px[:, :2] + detections.boxes_px[:, 2:]) / 2
    distances = np.linalg.norm(centres[:, None] - discs[:, :2], axis=2)
    assert sorted(distances.argmin(axis=1)) == list(range(len(discs)))
    assert distances.min(axis=1).max() < 1.5


@pytest.mark.parametrize(
    "name", ["2026-03-04_05-06-07", "IMG_20260304_050607", "bed 2026-03-04 at 05.06.07", "2026/03/04/050607.jpg"]
)
def test_timestamp_is_parsed_from_the_file_name(name):
    assert parse_filename_timestamp(name) == datetime(2026, 3, 4, 5, 6, 7).timestamp()


def test_utc_offset_is_parsed_and_an_ambiguous_name_gives_no_time():
    utc = datetime(2026, 3, 4, 5, 6, 7, tzinfo=timezone.utc).timestamp()
    assert (
        parse_filename_timestamp("20260304T050607Z")
        == parse_filename_timestamp("20260304T070607+0200")
        == parse_filename_timestamp(f"cam-{utc:.0f}")
        == utc
    )
    assert [parse_filename_timestamp(name) for name in ("IMG_0042", "04-03-2026 05.06", "2026-13-40_05-06")] == [
        None
    ] * 3


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"shelf": {"harvest_mm": None}}, "does not say what is ready"),
        ({"shelf": {"harvest_mm": 90}}, "outside the sizes"),
        ({"shelf": {"harvest_grades": ["XL"]}}, "no grade 'XL'"),
        ({"shelf": {"photos": "photos"}}, "cannot light photos"),
        ({"shelf": {"ready": {"pin": 11}}}, "11"),
    ],
)
def test_invalid_shelf_config_is_rejected(sections, message):
    with pytest.raises(InputError, match=message):
        changed(load_machine("sim-shelf"), **sections)


def test_grading_by_class_requires_a_fallback():
    shelf = load_machine("sim-shelf")
    rules = (shelf.grades[0].model_copy(update={"classes": ("pin",)}), *shelf.grades[1:])
    with pytest.raises(InputError, match="fallback"):
        changed(shelf.model_copy(update={"grades": rules}))
