"""A tiny random backbone, generated example photos, and a classifier of known behaviour."""

import json

import cv2
import numpy as np
import onnx
from safetensors.numpy import save_file

from edge.tools.teaching.graph import INPUT_NAME, GraphBuilder

COLOURS_BGR = {"red": (40, 50, 200), "green": (50, 190, 60), "yellow": (40, 200, 215)}
CLASSIFIER_PX = 32


def write_backbone(directory):
    """Write a ResNet with one 8-channel block per stage, in timm's format."""
    generator = np.random.default_rng(0)
    weights = {}

    def add_layer(convolution, batch_norm, input_count, side):
        kernel = generator.normal(0, (2 / input_count) ** 0.5 / side, (8, input_count, side, side))
        weights[f"{convolution}.weight"] = kernel
        for key, value in {"weight": 1, "bias": 0.1, "running_mean": 0, "running_var": 1}.items():
            weights[f"{batch_norm}.{key}"] = np.full(8, value)

    add_layer("conv1", "bn1", 3, 3)
    for block in (f"layer{stage}.0" for stage in range(1, 5)):
        add_layer(f"{block}.conv1", f"{block}.bn1", 8, 3)
        add_layer(f"{block}.conv2", f"{block}.bn2", 8, 3)
        add_layer(f"{block}.downsample.0", f"{block}.downsample.1", 8, 1)
    directory.mkdir(parents=True)
    save_file({key: value.astype(np.float32) for key, value in weights.items()}, directory / "model.safetensors")
    config = {"architecture": "resnet18", "pretrained_cfg": {"mean": [0.5] * 3, "std": [0.25] * 3}}
    (directory / "config.json").write_text(json.dumps(config))
    return directory


def draw_item(colour_bgr, seed, size_px=(120, 96), radius_px=None, background_bgr=(150, 150, 150)):
    """Return a photo of one mottled ellipse near the centre."""
    generator = np.random.default_rng(seed)
    shape = size_px[::-1]
    radius_px = radius_px or generator.uniform(0.25, 0.38) * min(size_px)
    centre_px = np.array(size_px) / 2 + generator.uniform(-5, 5, 2)
    mask = np.zeros(shape, np.uint8)
    cv2.ellipse(mask, (centre_px.tolist(), (2 * radius_px, 1.7 * radius_px), generator.uniform(0, 180)), 1, -1)
    mottle = cv2.resize(generator.normal(0, 9, (24, 24)), size_px)[..., None]
    image = np.where(mask[..., None], colour_bgr + generator.normal(0, 6, 3) + mottle, background_bgr)
    return (image + generator.normal(0, 1.5, image.shape)).clip(0, 255).astype(np.uint8)


def write_examples(directory, colours_by_class, count=5, **drawing_options):
    """Write `count` photos into a subdirectory per class."""
    for class_index, (name, colour) in enumerate(colours_by_class.items()):
        (directory / name).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            image = draw_item(COLOURS_BGR[colour], 100 * class_index + index, **drawing_options)
            cv2.imwrite(str(directory / name / f"{index}.png"), image)
    return directory


def write_colour_classifier(path, metadata=None, *, batch_size=None, has_softmax=True):
    """Write a classifier with Ultralytics' metadata, whose labels red and green follow a crop's mean colour."""
    graph = GraphBuilder(CLASSIFIER_PX)
    means = graph.add_node("ReduceMean", INPUT_NAME, axes=[2, 3], keepdims=0)
    output = graph.add_node("MatMul", means, 20.0 * np.eye(3)[:, :2])
    model = graph.create_model({"output0": (graph.add_node("Softmax", output) if has_softmax else output, [2])})
    if batch_size:
        model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = batch_size
    onnx.helper.set_model_props(model, {"task": "classify", "names": "{0: 'red', 1: 'green'}", **(metadata or {})})
    onnx.save(model, path)
    return path
