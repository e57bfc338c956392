"""Tiny convolutional networks with the input and output conventions of each detector family.

Each detects the 8x8 cells of its 64x64 input that are red (or bright, for one plane), as class `stem`. It does so only
if the input has the family's plane order and value range.
"""

import json
from dataclasses import dataclass, field

import cv2
import numpy as np
import onnx
from onnx import helper, numpy_helper

from edge.core.frame import Frame
from edge.core.roi import Roi
from support.models import ULTRALYTICS_METADATA

CLASS_NAMES = ("cap", "stem")
IMAGE = np.full((64, 128, 3), 40, np.uint8)
IMAGE[16:32, 80:96] = 0, 160, 255
FRAME, ROI = Frame.from_image(IMAGE), Roi(0, 0, 128, 64)
ITEM_BOX_PX = [80, 16, 96, 32]
YOLOV5_METADATA = {"stride": "32", "names": "['cap', 'stem']"}
_CELLS = np.array([(x, y, stride) for stride in (8, 16, 32) for y in range(64 // stride) for x in range(64 // stride)])
_CENTRED = np.column_stack([(_CELLS[:, :2] + 0.5) * _CELLS[:, 2:], _CELLS[:, 2:], _CELLS[:, 2:]])
_CORNERS = np.hstack([_CELLS[:, :2], _CELLS[:, :2] + 1]) * _CELLS[:, 2:]
_SCORE = 1j  # a field's imaginary part is multiplied by the cell's score
_LOGIT = -10 + 20j
_PROTOTYPES = np.stack([np.ones((16, 16)), np.zeros((16, 16))])[None]


def _make_rows(*fields):
    columns = [np.full(len(_CELLS), value) if np.isscalar(value) else value for value in fields]
    return np.column_stack(columns).astype(complex)[None]


def _make_columns(*fields):
    return _make_rows(*fields).transpose(0, 2, 1)


@dataclass(frozen=True)
class Family:
    outputs: dict
    metadata: dict = field(default_factory=dict)
    input_name: str = "rgb-0-1"
    is_channels_last: bool = False
    dtype: type = np.float32
    row_count: int = 1  # of the item; stretching makes it two cells high


def _ultralytics(outputs, metadata=None, **options):
    return Family(outputs, {**ULTRALYTICS_METADATA, "head": "Detect", **(metadata or {})}, **options)


def _rfdetr(*logits, metadata=None, **other_outputs):
    outputs = {"labels": _make_rows(*logits), "dets": _make_rows(_CENTRED / 64), **other_outputs}
    return Family(outputs, metadata or {}, "rgb-imagenet", row_count=2)


_V8 = {"output0": _make_columns(_CENTRED, 0, _SCORE)}
_RFDETR_METADATA = {"rfdetr_inference": json.dumps({"class_id_to_name": {"3": "stem", "1": "cap"}})}
FAMILIES = {
    "yolox": Family({"output": _make_rows(0.5, 0.5, 0, 0, _SCORE, 0, 1)}, input_name="bgr-0-255"),
    "yolox decoded": Family({"output": _make_rows(_CENTRED, _SCORE, 0, 1)}, input_name="bgr-0-255"),
    "yolov6": Family({"outputs": _make_rows(_CENTRED, 1, 0, _SCORE)}),
    "yolov7 grid": Family({"output": np.tile(_make_rows(_CENTRED, _SCORE, 0, 1), (1, 3, 1))}),
    "yolov7 end2end": Family({"output": _make_rows(0, _CORNERS, 1, _SCORE)[0]}),
    "yolov9": Family(_V8, YOLOV5_METADATA),
    "yolov9 dual": Family({"output0": _make_columns(_CENTRED, _SCORE, 0), "1876": _V8["output0"]}, YOLOV5_METADATA),
    "yolov8 transposed": Family({"output0": _make_rows(_CENTRED, 0, _SCORE)}),
    "rfdetr from 1": _rfdetr(-10, -10, _LOGIT),
    "rfdetr from 0": _rfdetr(-10, _LOGIT, -10),
    "rfdetr with metadata": _rfdetr(-10, -10, -10, _LOGIT, -10, metadata=_RFDETR_METADATA),
    "rfdetr masks": _rfdetr(-10, -10, -10, _LOGIT, metadata=_RFDETR_METADATA, masks=np.ones((1, len(_CELLS), 8, 8))),
    "normalised boxes": _ultralytics({"output0": _make_columns(_CENTRED / 64, 0, _SCORE)}),
    "gray": _ultralytics(_V8, input_name="gray-0-1"),
    "nhwc": _ultralytics(_V8, is_channels_last=True),
    "nhwc uint8": _ultralytics(_V8, input_name="rgb-0-255", is_channels_last=True, dtype=np.uint8),
    "0-255": _ultralytics(_V8, input_name="rgb-0-255"),
    "gray 0-255": _ultralytics(_V8, input_name="gray-0-255"),
    "bgr": Family(_V8, input_name="bgr-0-1"),
    "segment": _ultralytics(
        {"output0": _make_columns(_CENTRED, 0, _SCORE, 3, 7), "output1": _PROTOTYPES}, {"task": "segment"}
    ),
    "segment end to end": _ultralytics(
        {"output0": _make_rows(_CORNERS, _SCORE, 1, 3, 7), "output1": _PROTOTYPES}, {"task": "segment"}
    ),
    "yolov5 segment": Family(
        {"output0": _make_rows(_CENTRED, _SCORE, 0, 1, 3, 7), "output1": _PROTOTYPES}, YOLOV5_METADATA
    ),
    "obb": _ultralytics({"output0": _make_columns(_CENTRED, 0, _SCORE, np.pi / 2)}, {"task": "obb"}),
    "obb end to end": _ultralytics({"output0": _make_rows(_CENTRED, _SCORE, 1, np.pi / 2)}, {"task": "obb"}),
    "pose": _ultralytics({"output0": _make_columns(_CENTRED, 0, _SCORE, *[9] * 6)}, {"task": "pose"}),
    "pose end to end": _ultralytics(
        {"output0": _make_rows(_CORNERS, _SCORE, 1, *[9] * 6)}, {"task": "pose", "kpt_shape": "[2, 3]"}
    ),
}


def write_family_model(path, family):
    planes, _, value_range = family.input_name.partition("-")
    means, sigmas = {
        "0-1": (np.zeros(3), np.ones(3)),
        "0-255": (np.zeros(3), np.full(3, 1 / 255)),
        "imagenet": (np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])),
    }[value_range]
    colour = np.array({"rgb": [1, 0, -1], "bgr": [-1, 0, 1], "gray": [1.5]}[planes])  # 1 on the item
    plane_count = len(colour)
    constants = {
        "colour_weights": (colour * sigmas[:plane_count]).reshape(1, -1, 1, 1),
        "colour_bias": [colour @ means[:plane_count]],
        "cell_weights": np.full((1, 1, 8, 8), 40 / 64),
        "cell_bias": [-34],
        "coarse_scores": np.zeros((1, len(_CELLS) - 64)),
    }
    make_node = helper.make_node
    nodes = [
        make_node("Cast", ["images"], ["float"], to=onnx.TensorProto.FLOAT),
        make_node("Transpose", ["float"], ["planes"], perm=[0, 3, 1, 2] if family.is_channels_last else [0, 1, 2, 3]),
        make_node("Conv", ["planes", "colour_weights", "colour_bias"], ["colour"]),
        make_node("Relu", ["colour"], ["rectified"]),
        make_node("Conv", ["rectified", "cell_weights", "cell_bias"], ["logits"], strides=[8, 8]),
        make_node("Sigmoid", ["logits"], ["grid"]),
        make_node("Flatten", ["grid"], ["fine_scores"]),
        make_node("Concat", ["fine_scores", "coarse_scores"], ["scores"], axis=1),
    ]
    index_constants = {}
    for name, output in family.outputs.items():
        constants |= {f"{name}_offsets": output.real, f"{name}_factors": output.imag}
        axis = next((axis for axis, size in enumerate(output.shape) if size % len(_CELLS) == 0), 0)
        index_shape = [size if index == axis else 1 for index, size in enumerate(output.shape)]
        index_constants[f"{name}_cells"] = np.arange(output.shape[axis]).reshape(index_shape) % len(_CELLS)
        nodes += [
            make_node("Gather", ["flat_scores", f"{name}_cells"], [f"{name}_scores"]),
            make_node("Mul", [f"{name}_scores", f"{name}_factors"], [f"{name}_terms"]),
            make_node("Add", [f"{name}_terms", f"{name}_offsets"], [name]),
        ]
    nodes.insert(8, make_node("Reshape", ["scores", "flat_shape"], ["flat_scores"]))
    initializers = [numpy_helper.from_array(np.array(value, np.float32), name) for name, value in constants.items()]
    index_constants["flat_shape"] = np.array([-1])
    initializers += [numpy_helper.from_array(value, name) for name, value in index_constants.items()]
    input_shape = [1, 64, 64, plane_count] if family.is_channels_last else [1, plane_count, 64, 64]
    input_type = helper.np_dtype_to_tensor_dtype(np.dtype(family.dtype))
    graph = helper.make_graph(
        nodes,
        "family",
        [helper.make_tensor_value_info("images", input_type, input_shape)],
        [
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, out.shape)
            for name, out in family.outputs.items()
        ],
        initializers,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, family.metadata)
    onnx.save(model, path)
    return path


# The settings that each model needs beyond its class names, because its file does not say enough.
SETTINGS = {
    "yolox decoded": {"layout": "yolox"},
    "yolov6": {"channels": "rgb"},
    "yolov7 grid": {"channels": "rgb"},
    "yolov8 transposed": {"layout": "yolov8-transposed", "channels": "rgb"},
    "rfdetr from 1": {"layout": "rfdetr"},
    "rfdetr from 0": {"layout": "rfdetr-from-0"},
    "0-255": {"channels": "rgb-0-255"},
    "gray 0-255": {"channels": "gray-0-255"},
    "bgr": {"channels": "bgr-0-1"},
}


def assert_item_is_detected(detector, name):
    detections = detector.detect_objects(FRAME, ROI)
    assert [detector.class_names[index] for index in detections.class_ids] == ["stem"] * FAMILIES[name].row_count
    boxes_px = detections.boxes_px
    np.testing.assert_allclose([*boxes_px[:, :2].min(axis=0), *boxes_px[:, 2:].max(axis=0)], ITEM_BOX_PX, atol=0.01)
    assert (detections.contours_px is not None) == ("segment" in name or "masks" in name)
    assert (detections.oriented_boxes_px is not None) == ("obb" in name)
    if "obb" in name:
        np.testing.assert_allclose(detections.oriented_boxes_px, [[88, 24, 16, 16, np.pi / 2]], atol=0.01)
    for contour_px, box_px in zip(detections.contours_px or (), boxes_px, strict=False):
        np.testing.assert_allclose([*contour_px.min(axis=0), *contour_px.max(axis=0)], box_px, atol=0.01)


def write_classifier(path, batch_size="batch"):
    """Write a classifier of 32x32 images as red or blue, with the metadata of Ultralytics' exports."""
    make_node = helper.make_node
    nodes = [
        make_node("Conv", ["images", "mixing"], ["mixed"]),
        make_node("Relu", ["mixed"], ["rectified"]),
        make_node("Conv", ["rectified", "selection"], ["features"]),
        make_node("GlobalAveragePool", ["features"], ["pooled"]),
        make_node("Flatten", ["pooled"], ["logits"]),
        make_node("Softmax", ["logits"], ["output0"]),
    ]
    weights = {"mixing": np.eye(3), "selection": 8 * np.eye(3)[::2]}
    graph = helper.make_graph(
        nodes,
        "classifier",
        [helper.make_tensor_value_info("images", onnx.TensorProto.FLOAT, [batch_size, 3, 32, 32])],
        [helper.make_tensor_value_info("output0", onnx.TensorProto.FLOAT, [batch_size, 2])],
        [numpy_helper.from_array(value[..., None, None].astype(np.float32), name) for name, value in weights.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, {"task": "classify", "names": "{0: 'red', 1: 'blue'}", "imgsz": "[32, 32]"})
    onnx.save(model, path)
    return path


def write_classifier_images(directory):
    """Write 60 images that alternate between red and blue, and return the first 11."""
    directory.mkdir()
    images = [np.full((32, 32, 3), (20 + index, 90, 250 - index)[:: (-1) ** index], np.uint8) for index in range(60)]
    for index, image in enumerate(images):
        cv2.imwrite(str(directory / f"{index}.png"), image)
    return images[:11]
