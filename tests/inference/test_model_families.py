"""Each detector family from its file to its detections, and the advice given where a file does not say enough."""

import re

import numpy as np
import pytest

from edge.config.model import ModelConfig
from edge.core.errors import InputError
from edge.core.frame import Frame
from edge.core.roi import Roi
from edge.inference.backends.onnxruntime import CpuDetector
from edge.inference.candidates import decode_box_fields
from edge.inference.layouts import OUTPUT_LAYOUTS
from edge.inference.spec import read_model_spec
from support.model_families import (
    CLASS_NAMES,
    FAMILIES,
    FRAME,
    ROI,
    SETTINGS,
    assert_item_is_detected,
    write_family_model,
)
from support.models import ULTRALYTICS_METADATA, write_model

EMPTY_FRAME = Frame.from_image(np.random.default_rng(0).integers(38, 43, (64, 128, 3), np.uint8))


def open_family(tmp_path, name, **settings):
    path = write_family_model(tmp_path / "m.onnx", FAMILIES[name])
    return CpuDetector(path, ModelConfig(**{"class_names": CLASS_NAMES, **settings}))


def parse_advice(message):
    """Return the settings of each alternative in `message`."""
    return [dict(re.findall(r"--(layout|channels) ([\w-]+)", choice)) for choice in re.split(" or (?=--)", message)]


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_detects_its_item_without_a_warning(tmp_path, name, caplog):
    detector = open_family(tmp_path, name, **SETTINGS.get(name, {}))
    assert len(detector.detect_objects(EMPTY_FRAME, ROI)) == 0
    assert_item_is_detected(detector, name)
    assert caplog.messages == []


@pytest.mark.parametrize("name", SETTINGS)
def test_following_the_advice_detects_the_item(tmp_path, name, caplog):
    """A refusal or a warning names flags. Of several layouts, the user selects the one that describes the model."""
    settings = {}
    for _ in range(3):
        caplog.clear()
        try:
            open_family(tmp_path, name, **settings).detect_objects(FRAME, ROI)
            message = caplog.text
        except InputError as error:
            message = str(error)
        if not message:
            break
        choices = parse_advice(message)
        (choice,) = [each for each in choices if each.get("layout") == SETTINGS[name].get("layout")]
        settings |= choice
    assert settings == SETTINGS[name]
    assert_item_is_detected(open_family(tmp_path, name, **settings), name)


@pytest.mark.parametrize(("name", "layout"), [("yolov9", "yolov5"), ("yolov7 end2end", "end2end"), ("yolox", "yolov8")])
def test_wrong_layout_is_refused_with_one_that_works(tmp_path, name, layout):
    with pytest.raises(InputError, match="does not match") as refusal:
        open_family(tmp_path, name, layout=layout)
    assert_item_is_detected(open_family(tmp_path, name, **parse_advice(str(refusal.value))[0]), name)


@pytest.mark.parametrize("name", [name for name in FAMILIES if re.match("yolo[vx][79]?\\b|rfdetr from 1", name)])
def test_family_name_is_the_only_flag_needed(tmp_path, name):
    assert_item_is_detected(open_family(tmp_path, name, layout=name.split()[0]), name)


def test_rgb_means_the_colour_convention_of_the_family(tmp_path):
    assert_item_is_detected(open_family(tmp_path, "yolox", channels="rgb"), "yolox")


def test_wrong_class_count_is_refused_with_the_right_one(tmp_path):
    with pytest.raises(InputError, match="it has 2 as yolox"):
        open_family(tmp_path, "yolox", class_names=["cap"])


def test_raw_yolov7_grids_are_refused_with_the_export_flag():
    shapes = [[1, 3, side, side, 7] for side in (8, 4, 2)]
    with pytest.raises(InputError, match="--grid"):
        read_model_spec(
            {}, [1, 3, 64, 64], shapes[0], ModelConfig(class_names=CLASS_NAMES), other_output_shapes=shapes[1:]
        )


def test_rfdetr_metadata_supplies_the_class_names(tmp_path):
    assert open_family(tmp_path, "rfdetr with metadata", class_names=()).class_names == CLASS_NAMES


def test_rfdetr_maps_coco_category_ids():
    config = ModelConfig(class_names=[f"class {index}" for index in range(80)])
    spec = read_model_spec({}, [1, 3, 64, 64], [1, 300, 4], config, other_output_shapes=[[1, 300, 91]])
    assert [spec.layout.slot_class_ids[slot] for slot in (0, 1, 12, 18, 53, 90)] == [-1, 0, -1, 16, 47, 79]


def test_wrong_rfdetr_numbering_is_reported(tmp_path, caplog):
    assert len(open_family(tmp_path, "rfdetr from 1", layout="rfdetr-from-0").detect_objects(FRAME, ROI)) == 0
    assert parse_advice(caplog.messages[0]) == [{"layout": "rfdetr"}]


def test_yolox_offsets_are_decoded_on_each_level_of_an_oblong_input():
    indices = [13, 96 + 7, 96 + 24 + 5]  # the grids of a 96x64 input are 12x8, 6x4 and 3x2
    candidates = np.array([[0.25, -0.5, np.log(2), 0, 0.9, 0, index] for index in indices])
    expected = [[10, 4, 16, 8], [20, 8, 32, 16], [72, 16, 64, 32]]
    np.testing.assert_allclose(decode_box_fields(candidates, OUTPUT_LAYOUTS["yolox"], 96, 64), expected)


def test_wrong_input_is_reported_when_items_enter_later(tmp_path, caplog):
    detector = open_family(tmp_path, "0-255")
    for frame in [EMPTY_FRAME] * 5 + [FRAME] * 70:
        detector.detect_objects(frame, ROI)
    assert list(map(parse_advice, caplog.messages)) == [[{"channels": "rgb-0-255"}]]


def test_scores_collapsed_by_one_quantisation_scale_are_refused_on_every_image(tmp_path):
    rows = [[2.5 * index, 30, 5, 7.5, 0, 0] for index in range(20)]
    detector = CpuDetector(write_model(tmp_path / "m.onnx", rows), ModelConfig())
    for _ in range(2):
        with pytest.raises(InputError, match=r"collapsed.*steps of 2\.5.*edge build"):
            detector.detect_objects(FRAME, ROI)


def test_constant_scores_are_reported(tmp_path, caplog):
    rows = np.column_stack([np.random.default_rng(0).uniform(1, 60, (99, 4)), np.full((99, 2), 0.004)])
    CpuDetector(write_model(tmp_path / "m.onnx", rows), ModelConfig()).detect_objects(FRAME, ROI)
    assert "collapsed" in caplog.text


@pytest.mark.parametrize(("last_score", "is_reported"), [(0.9, True), (0.15, False), (0, False)])
def test_saturated_head_is_reported_once(tmp_path, caplog, last_score, is_reported):
    rows = [[3 * index, 20, 3 * index + 2, 30, 0.9 if index < 19 else last_score, 0] for index in range(20)]
    path = write_model(tmp_path / "m.onnx", rows, {**ULTRALYTICS_METADATA, "end2end": "True"}, is_fields_first=False)
    detector = CpuDetector(path, ModelConfig())
    for _ in range(2):
        detector.detect_objects(FRAME, ROI)
    assert ["All 20 rows" in message for message in caplog.messages] == [True] * is_reported


@pytest.mark.parametrize("name", ["segment", "obb"])
def test_shapes_are_in_frame_coordinates_for_an_offset_roi(tmp_path, name):
    frame = Frame.from_image(np.pad(FRAME.get_bgr(), [(7, 0), (30, 0), (0, 0)]))
    detector = open_family(tmp_path, name)
    expected = detector.detect_objects(FRAME, ROI).translate(30, 7)
    actual = detector.detect_objects(frame, Roi(30, 7, 158, 71))
    np.testing.assert_equal(vars(actual), vars(expected))


def test_uint8_input_refuses_a_fractional_range(tmp_path):
    with pytest.raises(InputError, match="--channels rgb-0-255"):
        open_family(tmp_path, "nhwc uint8", channels="rgb-0-1")
