"""Comparison with Ultralytics' predictions from the same ONNX file. Needs the `train` extra."""

import importlib.util

import cv2
import numpy as np
import pytest

from edge.config.model import ModelConfig
from edge.core.frame import Frame
from edge.core.roi import Roi
from edge.inference import suppression
from edge.inference.backends.onnxruntime import CpuDetector
from edge.tools.training.offline import configure_ultralytics_offline

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("ultralytics"), reason="Ultralytics is not installed")
SIDE_PX = 256
MIN_SCORE = 0.3
EXPORTS = {
    "v8": ("yolov8n", {}),
    "v8 dynamic": ("yolov8n", {"dynamic": True}),
    "v8 half": ("yolov8n", {}),
    "v8 nms": ("yolov8n", {"nms": True}),
    "11": ("yolo11n", {}),
    "v10": ("yolov10n", {"nms": False}),
    "26 raw": ("yolo26n", {}),
    "26 end to end": ("yolo26n", {"nms": False}),
    "RT-DETR": ("rtdetr-l", {}),
    "v8 segment dynamic": ("yolov8n-seg", {"dynamic": True}),
    "11 segment nms": ("yolo11n-seg", {"nms": True}),
    "26 segment end to end": ("yolo26n-seg", {"nms": False}),
    "11 obb": ("yolo11n-obb", {}),
    "26 obb end to end": ("yolo26n-obb", {"nms": False}),
    "v8 pose": ("yolov8n-pose", {}),
}


def randomize_weights(network, bgr):
    """Set random weights that give varied boxes and scores. With the default initialisation all cells are equal."""
    import torch

    for name, layer in network.named_modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum, layer.weight.data[:] = 1.0, 0.3
        elif isinstance(layer, torch.nn.Conv2d | torch.nn.Linear) and layer.bias is not None:
            if "score_head" in name or ("cv3" in name and name.endswith(".2")):
                layer.weight.data.normal_(0, (1 if "score_head" in name else 3) / layer.weight[0].numel() ** 0.5)
                layer.bias.data[:] = -3.5 if "score_head" in name else -1 if network.task == "pose" else -2
            elif "cv2" in name and name.endswith(".2"):
                layer.weight.data.normal_(0, 0.2)
                if network.task != "detect" and len(layer.bias) == 64:  # smaller boxes, of which NMS keeps more
                    layer.bias.data[:] = -torch.arange(16.0).repeat(4)
            elif "cv4" in name and name.endswith(".2"):  # mask coefficients, angles or keypoints
                layer.weight.data.normal_(0, 1)
    letterboxed = np.full((SIDE_PX, SIDE_PX, 3), 114, np.uint8)
    letterboxed[44:212] = cv2.resize(bgr, (SIDE_PX, 168))
    rgb = torch.from_numpy(letterboxed[..., ::-1].copy()).permute(2, 0, 1)[None] / 255
    network.eval()
    for layer in network.modules():
        layer.training = isinstance(layer, torch.nn.BatchNorm2d)
    with torch.no_grad():
        network(rgb)
    network.eval()


@pytest.mark.parametrize("export", EXPORTS)
def test_detections_match_ultralytics(export, shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Ultralytics' class-agnostic NMS has no exception for nested or diagonal items.
    monkeypatch.setattr(suppression, "MAX_NESTED_IOU", 0)
    monkeypatch.setattr(suppression, "MAX_DIAGONAL_FILL", 0)
    configure_ultralytics_offline(tmp_path.parent / "settings")
    import onnx
    import torch
    import ultralytics
    from onnxruntime.transformers.float16 import convert_float_to_float16

    name, options = EXPORTS[export]
    if name.startswith("yolo26n") and ultralytics.__version__ < "8.4":
        pytest.skip("this Ultralytics has no YOLO26")
    model_class = ultralytics.RTDETR if name == "rtdetr-l" else ultralytics.YOLO
    bgr = cv2.imread(str(shared / "data/button-beds/sample_mushroom_2.jpg"))[:, 101:1200]
    if "segment" in export:  # Ultralytics then samples its masks at the same pixels
        bgr = cv2.resize(bgr, (SIDE_PX, 168), interpolation=cv2.INTER_AREA)
    torch.manual_seed(0)
    model = model_class(f"{name}.yaml")
    randomize_weights(model.model, bgr)
    path = tmp_path / model.export(format="onnx", imgsz=SIDE_PX, opset=17, simplify=False, **options)
    if export == "v8 half":  # Ultralytics itself exports half precision only on a GPU
        onnx.save(convert_float_to_float16(onnx.load(path)), path)

    detector = CpuDetector(path, ModelConfig(least_score=MIN_SCORE))
    detections = detector.detect_objects(Frame.from_image(bgr), Roi(0, 0, *bgr.shape[1::-1]))
    settings = {
        "conf": MIN_SCORE,
        "iou": suppression.NMS_IOU_THRESHOLD,
        "agnostic_nms": detector.spec.layout.needs_nms,
        "max_det": 10_000,
        "retina_masks": True,
    }
    result = model_class(str(path)).predict(bgr, imgsz=SIDE_PX, verbose=False, **settings)[0]
    if result.obb is not None:
        expected = result.obb.data.numpy()
        expected = expected[(expected[:, 2:4] > 0).all(axis=1)]
        corners_px = np.array([cv2.boxPoints((row[:2], row[2:4], np.degrees(row[4]))) for row in expected.tolist()])
        boxes_px = np.hstack([corners_px.min(axis=1), corners_px.max(axis=1)])
        rows = np.column_stack([detections.oriented_boxes_px, detections.scores, detections.class_ids])
        tolerance = [1.5] * 4 + [0.002, 0.002, 0.5]
    else:
        expected = result.boxes.data.float().numpy()
        boxes_px = expected[:, :4] = np.clip(expected[:, :4], 0, bgr.shape[1::-1] * 2)
        if result.masks is not None:  # Ultralytics drops a detection whose mask is empty
            detections = detections[np.array(list(map(len, detections.contours_px))) > 0]
        rows = np.column_stack([detections.boxes_px, detections.scores, detections.class_ids])
        tolerance = [1.5] * 4 + [0.01 if export == "v8 half" else 0.002, 0.5]
    # The detector drops boxes in the padding.
    is_visible = (np.diff(np.clip(boxes_px.reshape(-1, 2, 2), 0, bgr.shape[1::-1]), axis=1) >= 1).all(axis=(1, 2))
    is_match = (np.abs(rows[:, None] - expected) <= tolerance).all(axis=2)
    assert is_visible.sum() >= 10
    # Near-equal scores may change order within a chain of overlapping boxes.
    match_share = min(is_match.any(axis=0)[is_visible].mean(), is_match.any(axis=1).mean())
    assert match_share >= (0.9 if export == "v8 half" else 0.98)
    if result.masks is not None:
        masks = result.masks.data.numpy()
        comparisons = [
            compare_outlines(detections.contours_px[row], masks[column], detections.boxes_px[row])
            for row, column in np.argwhere(is_match)[:60]
        ]
        ious, border_matches = zip(*comparisons, strict=True)
        assert np.concatenate(border_matches).mean() > 0.93  # the polygon cuts the corners of random regions
        assert np.median(ious) > 0.75  # random regions are a few pixels wide, and the box's edge is rounded differently


def compare_outlines(contour_px, mask, box_px):
    """Return the contour's IoU with the largest region of `mask`, and whether each pixel beside it has the same value.

    The latter excludes the pixels at the edge of `box_px`.
    """
    regions, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    expected = cv2.fillPoly(np.zeros(mask.shape, np.uint8), [max(regions, key=cv2.contourArea)], 1)
    supersampled = cv2.fillPoly(
        np.zeros(np.multiply(mask.shape, 15), np.uint8), [(15 * contour_px).astype(np.int32)], 1
    )
    actual = supersampled[7::15, 7::15].copy()
    is_border = cv2.morphologyEx(actual, cv2.MORPH_GRADIENT, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))) > 0
    left, top, right, bottom = box_px.astype(int)
    inside = np.s_[top + 1 : bottom, left + 1 : right]
    return (actual & expected).sum() / (actual | expected).sum(), (actual == mask)[inside][is_border[inside]]
