"""The classifier stage: lazy inference, the vote, and its use in photos, videos and lines."""

import csv
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from edge import Grader
from edge.config.classifier import ClassifierConfig
from edge.config.load import changed, load_machine
from edge.core.item_crop import ItemCrop
from edge.measurement.classification import ItemClassifier, take_kept_crop
from edge.sim import run as sim
from support.classifiers import COLOURS_BGR, write_colour_classifier
from support.cli_parameters import invoke_cli
from support.stubs import create_observation

CONFIG = """
model: {path: blobs}
camera: {px_per_mm: 1}
grades:
  - {name: reject, label: green}
  - {name: large, label: red, from_mm: 50}
  - {name: small, label: red, under_mm: 50}
fallback: {grade: check}
"""
DISCS = [("red", 30), ("green", 30), ("red", 20), ("yellow", 30)]  # yellow is between the two labels
EXPECTED_GRADES = ["large", "reject", "small", "check"]


class PixelClassifier:
    """Reads the percentage of "bad" from a crop's pixel, and records the size of each batch."""

    class_names = ("good", "bad")
    spec = SimpleNamespace(input_px=1)

    def __init__(self):
        self.batch_sizes = []

    def compute_probabilities(self, crops):
        self.batch_sizes.append(len(crops))
        return np.array([[1 - crop.item() / 100, crop.item() / 100] for crop in crops])


def create_stage(**keys):
    classifier = PixelClassifier()
    return ItemClassifier(ClassifierConfig(path="unused", **keys), classifier), classifier


def create_track(*bad_percentages, is_truncated=False):
    observation = replace(create_observation(0, 0, 0, 30), is_truncated=is_truncated)
    return [replace(observation, crop=ItemCrop(np.array([percentage], np.uint8))) for percentage in bad_percentages]


def test_tracks_share_batches_and_only_uncertain_ones_get_more_inference():
    stage, classifier = create_stage()
    tracks = [create_track(*[percentage] * 9) for percentage in (1, 60, 99)]
    stage.classify_tracks(tracks)
    assert [tuple(stage.extract_item_features(track).values()) for track in tracks] == [
        ("good", 0.99),
        ("bad", 0.6),
        ("bad", 0.99),
    ]
    assert classifier.batch_sizes == [6, 1, 1, 1]


@pytest.mark.parametrize("outlier_index", range(5))
def test_one_confident_outlier_is_outvoted(outlier_index):
    track = create_track(*(100 if index == outlier_index else 0 for index in range(5)))
    assert create_stage()[0].extract_item_features(track)["label"] == "good"


def test_truncated_views_vote_only_if_there_is_no_other():
    stage, _ = create_stage()
    assert stage.extract_item_features(create_track(99, 99, is_truncated=True) + create_track(5))["label"] == "good"
    assert stage.extract_item_features(create_track(99, is_truncated=True))["label"] == "bad"


@pytest.mark.parametrize(("save_crops", "expected_count"), [(None, 0), ("crops", 1)])
def test_crops_are_released_and_the_vote_is_repeatable(save_crops, expected_count):
    stage, _ = create_stage(save_crops=save_crops)
    track = create_track(*[5] * 6)
    assert stage.extract_item_features(track) == stage.extract_item_features(track)
    assert sum(observation.crop.bgr is not None for observation in track) == expected_count
    assert (take_kept_crop(track) is not None) == bool(expected_count)
    assert take_kept_crop(track) is None


@pytest.fixture
def belt(tmp_path, monkeypatch):
    """Return an image of DISCS in a row, in a directory with the config and the classifier."""
    monkeypatch.chdir(tmp_path)
    write_colour_classifier(tmp_path / "c.onnx")
    (tmp_path / "line.yaml").write_text(CONFIG)
    image = np.repeat(np.random.default_rng(0).integers(30, 42, (120, 860, 1), np.uint8), 3, axis=2)
    for index, (name, radius_px) in enumerate(DISCS):
        cv2.circle(image, (280 + 100 * index, 60), radius_px, COLOURS_BGR[name], -1, cv2.LINE_AA)
    return image


def test_grader_combines_label_and_size(belt):
    items = sorted(Grader("line.yaml", classifier="c.onnx").grade_image(belt), key=lambda item: item.centre_px)
    assert [item.grade for item in items] == EXPECTED_GRADES
    assert [item.features["label"] for item in items[:3]] == ["red", "green", "red"]


@pytest.mark.parametrize("command", ["detect belt.png", "grade belt.avi"])
def test_commands_write_labels_and_save_crops(belt, tmp_path, command):
    cv2.imwrite("belt.png", belt)
    video = cv2.VideoWriter("belt.avi", cv2.VideoWriter.fourcc(*"MJPG"), 30, (240, 120))
    for left_px in range(0, 620, 10):
        video.write(np.ascontiguousarray(belt[:, left_px : left_px + 240]))
    video.release()
    result = invoke_cli(f"{command} --config line.yaml --classifier c.onnx --save-crops crops --csv out.csv --json")
    assert result.exit_code == 0, result.output
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert sorted(row["grade"] for row in rows) == sorted(EXPECTED_GRADES)
    saved = sorted((path.parent.name, int(path.name[:3])) for path in tmp_path.glob("crops/*/*.crop.jpg"))
    assert saved == sorted((row["label"], min(round(1000 * float(row["label_score"])), 999)) for row in rows)


@pytest.mark.parametrize("is_simulated", [False, True])
def test_only_a_real_line_saves_crops(tmp_path, monkeypatch, is_simulated):
    monkeypatch.setattr(sim, "Hardware", partial(sim.Hardware, is_simulated=is_simulated))
    section = {"path": write_colour_classifier(tmp_path / "c.onnx"), "save_crops": tmp_path / "crops"}
    config = changed(load_machine("sim-belt"), classifier=section)
    run = sim.simulate(config, sim.make_plant(config, seconds=0.4))
    assert run.score.right_bin == run.score.fed > 0
    assert len(list(tmp_path.glob("crops/*/*.jpg"))) == (0 if is_simulated else run.score.fed)
