"""Classifier files, item crops and the locator."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.core.errors import InputError
from edge.inference.classifier import open_classifier
from edge.inference.classifier_crops import crop_item
from edge.inference.classifier_locator import frame_photo, get_outline_box, locate_item
from support.classifiers import CLASSIFIER_PX, COLOURS_BGR, draw_item, write_colour_classifier


@pytest.mark.parametrize("batch_size", [None, 1, 4])
def test_any_number_of_crops_fits_any_batch_size(tmp_path, batch_size):
    classifier = open_classifier(write_colour_classifier(tmp_path / "c.onnx", batch_size=batch_size))
    names = ["red", "green", "green"] * 3 + ["red"]
    crops = [np.full((CLASSIFIER_PX, CLASSIFIER_PX, 3), COLOURS_BGR[name], np.uint8) for name in names]
    assert [classifier.class_names[index] for index in classifier.compute_probabilities(crops).argmax(axis=1)] == names


def test_format_1_metadata_is_read(tmp_path):
    metadata = {"edge_classifier": '{"format":1,"kind":"anomaly","framing":"item","backbone":"timm/any"}'}
    spec = open_classifier(write_colour_classifier(tmp_path / "c.onnx", metadata)).spec
    assert (spec.is_anomaly, spec.framing, spec.input_px) == (True, "item", CLASSIFIER_PX)


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        ({"metadata": {"task": "detect"}}, "under --model"),
        ({"metadata": {"names": "['a', 'b', 'c']"}}, "3 classes"),
        ({"metadata": {"names": "['a']"}}, "fewer than two"),
        ({"metadata": {"edge_classifier": '{"format": 2}'}}, "Upgrade"),
        ({"has_softmax": False}, "softmax"),
    ],
)
def test_invalid_classifier_is_refused(tmp_path, options, expected_text):
    with pytest.raises(InputError, match=f"c.onnx.*{expected_text}"):
        open_classifier(write_colour_classifier(tmp_path / "c.onnx", **options))


def test_classifier_is_cached_until_its_file_changes(tmp_path):
    path = write_colour_classifier(tmp_path / "c.onnx")
    assert open_classifier(path) is open_classifier(path)
    write_colour_classifier(path, {"names": "['ripe', 'unripe']"})
    assert open_classifier(path).class_names == ("ripe", "unripe")


@given(st.floats(-90, 150), st.floats(-90, 150), st.floats(0, 200), st.floats(0, 200))
def test_any_box_gives_a_copy_of_the_input_size(left, top, width, height):
    image = np.full((40, 60, 3), 7, np.uint8)
    crop = crop_item(image, np.array([left, top, left + width, top + height]), 16)
    assert crop.shape == (16, 16, 3)
    assert (crop == 7).all()
    assert not np.shares_memory(crop, image)


@pytest.mark.parametrize("size_px", [(120, 96), (200, 420), (900, 600)])
@pytest.mark.parametrize("background_bgr", [(245, 245, 245), (15, 15, 15), (150, 80, 20)])
def test_located_box_matches_the_item(size_px, background_bgr):
    image = np.full((*size_px[::-1], 3), background_bgr, np.uint8)
    centre_px, radius_px = np.multiply(size_px, 0.55).astype(int), min(size_px) // 4
    cv2.circle(image, centre_px.tolist(), radius_px, COLOURS_BGR["red"], -1)
    cv2.circle(image, (0, 0), radius_px, COLOURS_BGR["red"], -1)  # a neighbour
    expected_px = np.concatenate([centre_px - radius_px, centre_px + radius_px + 1])
    assert get_outline_box(locate_item(image)) == pytest.approx(expected_px, abs=0.025 * max(size_px))


def test_photo_without_an_item_and_saved_crop_are_only_resized():
    texture = np.random.default_rng(0).integers(100, 140, (64, 64, 3), np.uint8)
    photo = draw_item(COLOURS_BGR["red"], 0, (64, 64))
    assert np.array_equal(frame_photo(texture, "item", 64), texture)
    assert np.array_equal(frame_photo(photo, "item", 64, "a.crop.jpg"), photo)
    assert not np.array_equal(frame_photo(photo, "item", 64, "a.jpg"), photo)
