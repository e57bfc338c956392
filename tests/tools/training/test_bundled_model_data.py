"""The bundled model's training samples, and its score on M18K."""

from pathlib import Path

import cv2
import numpy as np
import pytest

from edge.core.errors import InputError
from edge.measurement.ellipse import sample_unit_circle
from edge.tools.training.bundled_model import crops, distractors, m18k, rebuild, samples, scoring
from edge.tools.training.bundled_model.photos import Assets, LabelledImage


def make_circle(x_px, y_px, radius_px):
    return (sample_unit_circle(90) * radius_px + (x_px, y_px)).astype(np.float32)


def make_labelled_image(radius_px):
    """Return a white disc on black, with its outline."""
    y, x = np.mgrid[:720, :1280] + 0.5
    gray = np.uint8(255) * (np.hypot(x - 600, y - 350) < radius_px)
    return LabelledImage(cv2.cvtColor(gray, cv2.COLOR_GRAY2BGR), [make_circle(600, 350, radius_px)], 40)


@pytest.mark.parametrize("radius_px", [25, 120])
def test_a_crop_box_encloses_its_cap_at_every_scale_and_rotation(radius_px):
    image = make_labelled_image(radius_px)
    checked_count = 0
    for seed in range(40):
        sample = crops.crop_image(np.random.default_rng(seed), image)
        if len(sample.boxes_px) and 0 < sample.boxes_px.min() < sample.boxes_px.max() < crops.SIDE_PX:
            left, top, width, height = cv2.boundingRect(np.uint8(sample.bgr[..., 0] > 127))
            assert sample.boxes_px[0] == pytest.approx([left, top, left + width, top + height], abs=1.5)
            assert sample.max_pin_px == pytest.approx(40 * np.sqrt(width * height) / (2 * radius_px), rel=0.1)
            checked_count += 1
    assert checked_count >= 10


def test_a_background_crop_contains_no_labelled_cap():
    images = [make_labelled_image(60)]
    backgrounds = [crops.crop_background(np.random.default_rng(seed), images) for seed in range(30)]
    assert max(background.bgr.max() for background in backgrounds) == 0


def test_an_occluded_outline_is_extended_under_its_neighbour():
    front = make_circle(400, 300, 100)
    mask = cv2.circle(np.zeros((720, 1280), np.uint8), (310, 300), 50, 1, -1)
    cv2.circle(mask, (400, 300), 100, 0, -1)
    visible = np.float32(cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0][0][:, 0])
    assert m18k.get_bounding_boxes([visible])[0, 2] < 320
    boxes = m18k.get_bounding_boxes(m18k.complete_outlines([front, visible]))
    assert boxes == pytest.approx(np.array([[300, 200, 500, 400], [260, 250, 360, 350]]), abs=4)


@pytest.mark.parametrize("name", ["holes", "cleats", "rollers", "seam", "hand"])
def test_a_distractor_is_visible_and_finite(name):
    for seed in range(8):
        image = np.full((crops.SIDE_PX, crops.SIDE_PX, 3), 0.2, np.float32)
        getattr(distractors, f"draw_{name}")(np.random.default_rng(seed), image)
        assert np.isfinite(image).all() and np.ptp(image) > 0.01


def test_a_sample_depends_only_on_its_seed():
    images = [make_labelled_image(60)]
    assets = Assets([np.ones((128, 128), np.float32)], [np.zeros((50, 50, 3), np.float32)], images, images)
    for seed in range(10):
        first, second = (samples.generate_sample(np.random.default_rng(seed), assets) for _ in range(2))
        assert (first.bgr.shape, first.bgr.dtype) == ((crops.SIDE_PX, crops.SIDE_PX, 3), np.uint8)
        assert np.array_equal(first.bgr, second.bgr) and np.array_equal(first.boxes_px, second.boxes_px)


def test_matching_counts_duplicates_and_ignores_unmatched_pins():
    labelled = np.array([[0, 0, 100, 100], [200, 0, 230, 30], [400, 0, 500, 100]], float)
    match, duplicate, matched_pin, unmatched_pin, low_iou = (
        [0, 0, 100, 90],
        [0, 0, 90, 100],
        [200, 0, 230, 30],
        [300, 0, 339, 39],
        [400, 0, 449, 100],
    )
    score = scoring.match_boxes(np.array([match, duplicate, matched_pin, unmatched_pin, low_iou], float), labelled)
    assert score == (2, 2, 3)
    assert (score.precision, score.recall, score.f1) == pytest.approx((1 / 2, 2 / 3, 4 / 7))


def test_training_reads_only_the_train_split_and_can_hold_out_recordings(shared, tmp_path):
    (tmp_path / "pseudo-labels.npz").touch()
    all_paths, reduced_paths = (
        rebuild.collect_sources(Path(), shared / "data/m18k", tmp_path, hold_out=hold_out).m18k_paths
        for hold_out in (False, True)
    )
    assert {path.parents[1].name for path in all_paths} == {"train"}
    assert (len(all_paths), len(reduced_paths)) == (239, 204)


def test_a_missing_dataset_is_reported(tmp_path):
    with pytest.raises(InputError, match=r"train/images has no \.jpg files"):
        rebuild.collect_sources(tmp_path, tmp_path, tmp_path, hold_out=False)


def test_a_work_directory_is_not_resumed_with_other_settings(tmp_path):
    for _ in range(2):
        rebuild.prepare_work_directory(tmp_path, rebuild.Settings())
    with pytest.raises(InputError, match="other settings"):
        rebuild.prepare_work_directory(tmp_path, rebuild.Settings(hold_out=True))
