"""Tests of the bundled model's detections on real and synthetic images."""

import json

import cv2
import numpy as np
import pytest
import yaml

from edge import Grader
from edge.config.load import load_machine
from edge.config.schema import Config
from edge.inference import loading
from edge.sim import scene_items
from edge.sim.belt_plant import BeltPlant
from edge.sim.run import make_plant, simulate
from edge.sources.image_files import read_image
from edge.tools.training.bundled_model.scoring import score_detections
from support.footage import apply_blur_and_noise, draw_cap
from support.paths import FIXTURES_DIRECTORY


@pytest.fixture(scope="module")
def detect_caps():
    grader = Grader()

    def detect_caps(image):
        """Return one row of x, y and diameter, in pixels, per item."""
        return np.array([(*item.centre_px, item.diameter_px) for item in grader.grade_image(image)]).reshape(-1, 3)

    return detect_caps


def compute_recall(detections, expected):
    """Return the recall. A match is a distinct detection within 25% of the diameter in position, and 30% in size."""
    distances = np.linalg.norm(detections[:, None, :2] - expected[:, :2], axis=2) / expected[:, 2]
    distances[np.abs(detections[:, 2:] / expected[:, 2] - 1) > 0.3] = np.inf
    return len(set(distances.argmin(axis=0)[distances.min(axis=0) < 0.25])) / len(expected)


def test_model_is_small_and_specifies_its_preprocessing():
    spec = loading.open_detector(Config()).spec
    assert loading.get_model_path(Config()).stat().st_size < 2_000_000
    assert (spec.class_names, spec.channels, spec.fixed_size_px) == (("mushroom",), "rgb", None)


@pytest.mark.parametrize(
    ("scale", "brightness", "min_recall"), [(1, 1, 0.95), (0.6, 1, 0.9), (3, 1, 0.9), (1, 0.35, 0.9)]
)
def test_recall_on_the_held_out_image(shared, detect_caps, scale, brightness, min_recall):
    image = cv2.convertScaleAbs(read_image(shared / "data/button-beds/sample_mushroom_5.jpg"), alpha=brightness)
    expected = np.array(yaml.safe_load((FIXTURES_DIRECTORY / "kept_out_caps.yaml").read_text()))
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
    resized = cv2.resize(image, None, fx=scale, fy=scale, interpolation=interpolation)
    assert compute_recall(detect_caps(resized) / scale, expected) >= min_recall


@pytest.mark.parametrize(
    ("image_number", "patch"),
    [
        (5, (940, 190, 1010, 520)),
        (5, (290, 350, 470, 422)),
        (5, (170, 570, 320, 680)),
        (6, (640, 0, 1200, 270)),
        (6, (540, 350, 900, 720)),
    ],
)
def test_mycelium_yields_no_detections(shared, detect_caps, image_number, patch):
    """These patches hold no cap over 25 px. Those of image 6 were also backgrounds in training."""
    detections = detect_caps(read_image(shared / f"data/button-beds/sample_mushroom_{image_number}.jpg"))
    is_inside = ((detections[:, :2] > patch[:2]) & (detections[:, :2] < patch[2:])).all(axis=1)
    assert not (is_inside & (detections[:, 2] > 25)).any()


@pytest.mark.parametrize("diameter_px", [16, 40, 120, 200, 450, 1100])
@pytest.mark.parametrize(("belt_level", "cap_level"), [(20, 230), (140, 235), (15, 70)])
def test_a_cap_of_any_size_is_detected_once(detect_caps, diameter_px, belt_level, cap_level):
    image = np.full((2 * diameter_px + 45, 3 * diameter_px + 31), belt_level, np.float32)
    expected = (1.3 * diameter_px + 9, diameter_px + 20, diameter_px)
    draw_cap(image, *expected, gray_level=cap_level)
    assert detect_caps(apply_blur_and_noise(image, np.random.default_rng(0))) == pytest.approx(
        np.array([expected]), abs=0.5 + 0.003 * diameter_px
    )


@pytest.mark.parametrize("level", [0, 40, 128, 255])
@pytest.mark.parametrize("noise", [0, 1, 8])
def test_normalised_noise_on_an_empty_belt_yields_no_detections(detect_caps, level, noise):
    assert not len(
        detect_caps(apply_blur_and_noise(np.full((480, 640), level, np.float32), np.random.default_rng(0), noise))
    )


def test_accuracy_on_m18k_does_not_regress(shared, edge_command):
    image_directory = shared / "data/m18k/val/images"
    items = json.loads(edge_command("detect", image_directory, "--json").stdout)["items"]
    scores = score_detections(sorted(image_directory.glob("*.jpg")), items)
    assert scores["all"].label_count == 2132
    assert scores["all"].f1 >= 0.89
    assert scores["brown"].recall >= 0.85


def test_a_belt_of_only_stems_and_stains_yields_no_items(monkeypatch):
    config = load_machine("sim-belt")
    generate_bodies = BeltPlant._generate_bodies

    def generate_only_debris(plant, rng):
        """Move the caps out of the camera's view, and generate a stem or a stain for each of them."""
        caps, _ = generate_bodies(plant, rng)
        debris = scene_items.generate_debris(np.repeat(caps, scene_items.ITEMS_PER_DEBRIS), config, rng)
        caps["across_mm"] += 10_000
        return caps, debris

    monkeypatch.setattr(BeltPlant, "_generate_bodies", generate_only_debris)
    result = simulate(config, make_plant(config, seconds=10, rate_per_min=600))
    assert len(result.records) == 0
