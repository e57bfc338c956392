"""One registration takes a feature to the API, the commands' outputs and the line's items."""

import csv
import runpy
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from edge import Feature, Grader, InputError, register_extractor, run_line, unregister_extractor
from edge.core.frame import Frame
from edge.grading.aggregation import TrackAggregator
from edge.grading.recipe import Recipe
from edge.inference.loading import open_detector
from edge.measurement.perspective import PerspectiveModel
from edge.measurement.registry import list_config_features
from edge.pipeline.factory import create_pipeline
from edge.pipeline.settings import resolve_inspection_config
from edge.sim.run import connect_plant, make_plant
from edge.tracking.track import Track
from support.stubs import create_observation

EXAMPLE_PATH = Path(__file__).resolve().parents[2] / "examples" / "grade_with_feature.py"
CAP_BRIGHTNESS = pytest.approx(215, abs=8)  # of the middle of a cap from `draw_cap`


@contextmanager
def use_extractor(extractor):
    register_extractor(extractor)
    try:
        yield
    finally:
        unregister_extractor(extractor)


@pytest.fixture
def extractor():
    return runpy.run_path(str(EXAMPLE_PATH))["BrightnessExtractor"]()


def test_a_feature_reaches_the_items_only_while_it_is_registered(extractor, photo_path):
    with use_extractor(extractor):
        item = Grader().grade_image(photo_path)[0]
    assert item.features["brightness"] == CAP_BRIGHTNESS
    assert list(item.features) == [*Grader().grade_image(photo_path)[0].features, "brightness"]


def test_a_pipeline_measures_only_the_named_features(photo_path):
    config = resolve_inspection_config(None, 2.0)
    frame = Frame.from_image(cv2.imread(str(photo_path)))

    def list_feature_names(feature_names):
        size_px = (frame.width_px, frame.height_px)
        pipeline = create_pipeline(config, open_detector(config), size_px, is_still=True, feature_names=feature_names)
        return list(pipeline.inspect_still_frame(frame)[0].features)

    assert list_feature_names(None) == [feature.name for feature in list_config_features(config)]
    assert list_feature_names({"solidity"}) == ["diameter_mm", "diameter_px", "solidity"]
    assert list_feature_names(()) == ["diameter_mm", "diameter_px"]


def test_items_under_the_smallest_size_can_be_omitted(photo_path, tmp_path):
    diameters_mm = sorted(item.diameter_mm for item in Grader(px_per_mm=2).grade_image(photo_path))
    assert diameters_mm[-1] > diameters_mm[0] + 1
    smallest_mm = diameters_mm[0] + 0.5
    config_path = tmp_path / "grader.yaml"
    config_path.write_text(f"items: {{smallest_mm: {smallest_mm}, ignore_smaller: true}}")
    items = Grader(config_path, px_per_mm=2).grade_image(photo_path)
    assert sorted(item.diameter_mm for item in items) == pytest.approx(
        [d for d in diameters_mm if d > smallest_mm], abs=0.2
    )


@pytest.mark.parametrize("command", ["detect", "grade"])
def test_a_feature_is_the_last_field_in_json_and_csv(command, extractor, photo_path, clip_path, run_command, tmp_path):
    csv_path = tmp_path / "items.csv"
    arguments = (command, photo_path if command == "detect" else clip_path, "--csv", csv_path)
    original_rows = run_command(*arguments)["items"]
    original_columns = csv_path.read_text().splitlines()[0].split(",")
    with use_extractor(extractor):
        for _ in range(2):  # the command replaces its own file, with and without the new column
            rows = run_command(*arguments)["items"]
    header, *csv_rows = csv.reader(csv_path.read_text().splitlines())
    assert header == [*original_columns, "brightness"]
    last_fields = [row.popitem() for row in rows]
    assert last_fields == [("brightness", float(row[-1])) for row in csv_rows]
    assert last_fields[0] == ("brightness", CAP_BRIGHTNESS)
    assert rows == original_rows


def test_a_feature_reaches_the_lines_item_events(extractor, machine):
    items = []
    with use_extractor(extractor), connect_plant(make_plant(machine, 0.5), realtime=False) as hardware:
        run_line(machine, items.append, hardware=hardware, start=True, duration_s=5)
    assert items
    assert all(100 < item.features["brightness"] < 255 for item in items)


@pytest.mark.parametrize(
    ("aggregation", "expected"), [("mean", 4), ("median", 2), ("min", 1), ("max", 9), ("inlier_mean", 1.5)]
)
def test_a_feature_is_aggregated_as_it_states_and_nan_is_ignored(aggregation, expected):
    observations = [
        replace(create_observation(0, 0, 0, diameter_mm), extra_features={"value": value, "unknown": np.nan})
        for diameter_mm, value in [(40, 1), (40, 2), (60, 9), (40, np.nan)]
    ]
    features = [Feature("value", "", aggregation), Feature("unknown", "", aggregation)]
    aggregator = TrackAggregator(PerspectiveModel(np.inf, 0.5, 0.6), ["cap"], features)
    item = aggregator.create_item(Track(observations, 0, 0, 40), Recipe((), ["cap"]))
    assert (item.features["value"], item.features["unknown"]) == (expected, None)


@pytest.mark.parametrize(
    ("feature", "message"),
    [
        (Feature("diameter_mm", "mm"), "already in use"),
        (Feature("score", ""), "already in use"),
        (Feature("a,b", ""), "is invalid"),
        (Feature("hue", "deg", "mode"), "aggregation 'mode'"),
    ],
)
def test_an_invalid_feature_is_rejected(feature, message):
    with pytest.raises(InputError, match=message):
        register_extractor(SimpleNamespace(features=[feature]))


def test_an_extractor_must_return_one_value_per_detection(photo_path):
    extractor = SimpleNamespace(features=[Feature("hue", "deg")], extract_features=lambda *_: {"hue": [1]})
    with use_extractor(extractor), pytest.raises(ValueError, match=r"shape \(1,\) for hue"):
        Grader().grade_image(photo_path)
