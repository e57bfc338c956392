"""Tests of `edge eval` with a TensorRT engine."""

import cv2
import numpy as np
import pytest

from edge.config.model import ModelConfig
from edge.config.schema import Config
from edge.inference import loading
from edge.tools.export.job import BuildJob
from edge.tools.training.dataset.images import LabelledImage
from edge.tools.training.evaluation.model_evaluator import ModelEvaluator
from support.footage import apply_blur_and_noise, draw_cap


def test_engine_metrics_match_the_onnx_model(tensorrt, tmp_path):
    image = np.full((96, 160), 50, np.float32)
    path = tmp_path / "caps.png"
    for x_px in (40, 110):
        draw_cap(image, x_px, 48, 40)
    cv2.imwrite(str(path), apply_blur_and_noise(image, np.random.default_rng(0)))
    # The last label has no object in the image.
    boxes = np.array([[20, 28, 60, 68], [90, 28, 130, 68], [0, 0, 12, 12]]) / [160, 96, 160, 96]
    images = [LabelledImage(path, (160, 96), boxes, np.zeros(3, int))]
    onnx_path = loading.get_model_path(Config())
    engine_path = tmp_path / "m.engine"
    BuildJob(onnx_path, engine_path, "fp16", True, path, ModelConfig()).run(lambda *_: None)

    cpu_metrics, gpu_metrics = (
        ModelEvaluator(ModelConfig(path=model)).evaluate_images(images, ["mushroom"])
        for model in (onnx_path, engine_path)
    )
    assert gpu_metrics.confusion == cpu_metrics.confusion == [[2, 1], [0, 0]]
    assert gpu_metrics.least_score == cpu_metrics.least_score == 0.52  # from the model's metadata
    assert gpu_metrics.overall["map50"] == pytest.approx(cpu_metrics.overall["map50"], abs=0.01)
