"""Decoding of each model family's output layout, from literal tensors."""

import numpy as np
import pytest

from edge.config.model import ModelConfig
from edge.core.errors import InputError
from edge.core.frame import Frame
from edge.core.roi import Roi
from edge.inference.backends.onnxruntime import CpuDetector
from edge.inference.layout_selection import ModelOutputs, select_layout
from support.models import ULTRALYTICS_METADATA, write_model

FRAME = Frame.from_image(np.zeros((128, 256, 3), np.uint8))
ROI = Roi(0, 0, 256, 128)
# Two items, in the frame: (112, 56, 144, 72) of class 0 at 0.9, and (32, 24, 48, 40) of class 1 at 0.6.
# Letterboxed into 64x64 they are a quarter of the size and 16 rows down; stretched, they run from 0 to 1.
CENTRED = [[32, 32, 8, 4], [10, 24, 4, 4]]
CORNERS = [[28, 30, 36, 34, 0.9, 0], [8, 22, 12, 26, 0.6, 1], [0, 0, 0, 0, 0, 0]]
NORMALISED = [[0.5, 0.5, 0.125, 0.125], [0.15625, 0.25, 0.0625, 0.125]]
DETR_SCORES = [[*NORMALISED[1], 0.1, 0.6], [*NORMALISED[0], 0.9, 0.2]]
DETR_CLASSES = [[*NORMALISED[0], 0.9, 0], [*NORMALISED[1], 0.6, 1]]
OLD_DETR = {
    **ULTRALYTICS_METADATA,
    "description": "Ultralytics rtdetr-l model trained on yolo.yaml",
    "version": "8.3.200",
}
EXPORTS = {
    "yolov5": (
        [
            [*CENTRED[0], 0.9, 1, 0.3],
            [32.5, 32, 8, 4, 0.8, 1, 0],
            [*CENTRED[1], 0.75, 0.1, 0.8],
            [50, 30, 4, 4, 0.05, 1, 0],
        ],
        {"stride": "32", "names": "['cap', 'stem']"},
    ),
    "v10 without end2end metadata": (CORNERS, {**ULTRALYTICS_METADATA, "description": "Ultralytics YOLOv10n model "}),
    "26 end to end": (CORNERS, {**ULTRALYTICS_METADATA, "head": "Detect", "end2end": "True"}),
    "nms=True": (CORNERS, {**ULTRALYTICS_METADATA, "args": "{'nms': True}"}),
    "RT-DETR with scores": (DETR_SCORES, OLD_DETR),
    "RT-DETR with a class": (DETR_CLASSES, {**ULTRALYTICS_METADATA, "head": "RTDETRDecoder", "version": "8.4.190"}),
}


def run_detector(tmp_path, rows, metadata, roi=ROI, config=None, **options):
    path = write_model(tmp_path / "m.onnx", rows, metadata, is_fields_first=False, **options)
    return CpuDetector(path, config or ModelConfig()).detect_objects(FRAME, roi)


def assert_expected_detections(detections):
    assert detections.boxes_px.tolist() == [[112, 56, 144, 72], [32, 24, 48, 40]]
    assert detections.class_ids.tolist() == [0, 1]
    assert detections.scores == pytest.approx([0.9, 0.6], abs=0.002)


@pytest.mark.parametrize("export", EXPORTS)
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("dynamic", [False, True])
def test_all_exports_decode_to_the_same_detections(tmp_path, export, dtype, dynamic):
    assert_expected_detections(run_detector(tmp_path, *EXPORTS[export], dtype=dtype, hides_output_shape=dynamic))


@pytest.mark.parametrize(
    ("rows", "metadata", "layout"),
    [(DETR_SCORES, {**OLD_DETR, "version": "8.4.20"}, "rtdetr-scores"), (CORNERS, ULTRALYTICS_METADATA, "end2end")],
)
def test_ambiguous_six_field_output_requires_layout_flag(tmp_path, rows, metadata, layout):
    with pytest.raises(InputError, match=f"--layout {layout} "):
        run_detector(tmp_path, rows, metadata)
    assert_expected_detections(run_detector(tmp_path, rows, metadata, config=ModelConfig(layout=layout)))


def test_mismatched_layout_is_rejected(tmp_path):
    with pytest.raises(InputError, match="does not match a detector"):
        run_detector(tmp_path, *EXPORTS["yolov5"], config=ModelConfig(layout="yolov8"))


def test_wrong_class_count_is_named_for_a_dynamic_candidate_count():
    model = ModelOutputs(ULTRALYTICS_METADATA, [["batch", 5, "anchors"]], None, class_count=3)
    with pytest.raises(InputError, match="class_names: it has 1 as yolov8"):
        select_layout(model, "yolov8", None, has_input=True)


def test_detections_are_not_limited_to_300(tmp_path):
    rows = [[x + 1, y + 1, 1.5, 1.5, 0.9, 0] for x in range(0, 64, 2) for y in range(16, 48, 2)]
    assert len(CpuDetector(write_model(tmp_path / "m.onnx", rows), ModelConfig()).detect_objects(FRAME, ROI)) == 512
