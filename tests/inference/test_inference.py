import json
from dataclasses import replace

import cv2
import numpy as np
import pytest

import edge
from edge.config.model import ModelConfig
from edge.core.errors import InputError
from edge.core.frame import Frame
from edge.core.roi import Roi
from edge.inference.backends.onnxruntime import CpuDetector
from edge.inference.network import NetworkDetector
from edge.inference.spec import read_model_spec
from edge.preprocessing.letterbox import Letterbox, Preprocessor
from support.models import ULTRALYTICS_METADATA, write_model

IMAGE = cv2.GaussianBlur(np.random.default_rng(0).integers(0, 256, (200, 300, 3), np.uint8), (0, 0), 1)
ROI = Roi(20, 40, 276, 168)  # 256x128, so a quarter of its size in a 64x64 input, 16 rows down
ROWS = [[32, 32, 8, 4, 0.9, 0.1], [32.5, 32, 8, 4, 0.2, 0.8], [10, 24, 4, 4, 0.1, 0.7], [50, 30, 4, 4, 0.05, 0.05]]


def create_spec(edge_metadata=None, **config):
    metadata = {**ULTRALYTICS_METADATA, **({"edge": json.dumps(edge_metadata)} if edge_metadata else {})}
    return read_model_spec(metadata, [1, 3, 64, 64], [1, 6, 84], ModelConfig(**config))


def get_input_planes(model):
    tensor = Preprocessor(model).prepare_tensor(Frame.from_image(IMAGE), Letterbox.from_roi(ROI, 0.25, model))
    assert tensor.shape == (1, 3, 64, 64)
    assert np.allclose(tensor[0, :, np.r_[:16, 48:64]], 114 / 255)
    return np.rint(tensor[0, :, 16:48] * 255)


def crop_and_resize(image):
    return cv2.resize(ROI.crop_image(image), (64, 32))


def test_boxes_are_in_frame_pixels_after_nms_and_score_threshold(tmp_path):
    detections = CpuDetector(write_model(tmp_path / "m.onnx", ROWS), ModelConfig()).detect_objects(
        Frame.from_image(IMAGE), ROI
    )
    assert detections.boxes_px.tolist() == [[132, 96, 164, 112], [52, 64, 68, 80]]
    assert detections.class_ids.tolist() == [0, 1]
    assert detections.scores == pytest.approx([0.9, 0.7])


def test_class_filter_is_case_insensitive(tmp_path):
    path = write_model(tmp_path / "m.onnx", ROWS)
    assert CpuDetector(path, ModelConfig(classes="STEM")).detect_objects(
        Frame.from_image(IMAGE), ROI
    ).class_ids.tolist() == [1]
    with pytest.raises(InputError, match="Choose from: cap, stem"):
        CpuDetector(path, ModelConfig(classes="gill"))


def test_ultralytics_export_receives_rgb():
    assert np.array_equal(get_input_planes(create_spec()), crop_and_resize(IMAGE).transpose(2, 0, 1)[::-1])


def test_reconstruction_order_follows_metadata():
    before = np.stack([crop_and_resize(plane) for plane in edge.reconstruct(IMAGE, "gglog")])
    after = edge.reconstruct(crop_and_resize(cv2.cvtColor(IMAGE, cv2.COLOR_BGR2GRAY)), "gglog")
    assert np.abs(before.astype(int) - after).max() > 50
    assert np.array_equal(get_input_planes(create_spec({"channels": "gglog", "rebuild": "before_resize"})), before)
    assert np.array_equal(get_input_planes(create_spec({"channels": "gglog", "rebuild": "after_resize"})), after)
    assert np.array_equal(get_input_planes(create_spec(channels="gglog", channel_order="gray_last")), before[::-1])


@pytest.mark.parametrize(
    ("metadata", "remedy"),
    [
        ({}, "model.class_names"),
        ({"names": "['cap', 'stem']"}, "--channels"),
        ({**ULTRALYTICS_METADATA, "task": "classify"}, "not a detector. Pass it as --classifier"),
        ({**ULTRALYTICS_METADATA, "names": "{0: 'cap'}"}, "with 1 classes"),
        ({**ULTRALYTICS_METADATA, "names": "__import__('os')"}, "cannot be read"),
        ({**ULTRALYTICS_METADATA, "edge": '{"format": 2}'}, "Upgrade"),
        ({**ULTRALYTICS_METADATA, "edge": '{"channels": "hsv"}'}, "edge.channels"),
    ],
)
def test_ambiguous_or_invalid_metadata_is_rejected(tmp_path, metadata, remedy):
    with pytest.raises(InputError, match=remedy):
        CpuDetector(write_model(tmp_path / "m.onnx", ROWS, metadata), ModelConfig())


def test_config_supplies_missing_metadata(tmp_path):
    detector = CpuDetector(
        write_model(tmp_path / "m.onnx", ROWS, {}), ModelConfig(channels="gggau", class_names=["a", "b"])
    )
    assert (detector.class_names, detector.spec.channels) == (("a", "b"), "gggau")


class StubDetector(NetworkDetector):
    _get_last_outputs = _run_diagnostic_pass = list


def test_scale_warning_suggests_input_size_that_matches_training():
    def get_warning(largest_label_px, input_px=None):
        dynamic = replace(create_spec({"largest_label_px": largest_label_px}), fixed_size_px=None, trained_side_px=160)
        return StubDetector(dynamic, ModelConfig(input_px=input_px), (30, 105), None).get_scale_warning(
            Roi(0, 0, 416, 480)
        )

    assert get_warning(None) is get_warning(35) is get_warning(50) is None  # 105 px of 480 are 35 px of 160
    assert "35 px across" in get_warning(70) and get_warning(70).endswith("set model.input_px to 320.")
    assert get_warning(70, input_px=320) is None
    assert get_warning(14).endswith("set model.input_px to 64.")
    assert get_warning(700).endswith("train on images of this camera's zone.")
