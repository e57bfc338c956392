"""Each detector family, and a classifier, from `edge build` to their results on TensorRT."""

from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

from edge.config.model import ModelConfig
from edge.inference.backends.tensorrt.batch_runner import EngineBatchRunner
from edge.inference.backends.tensorrt.detector import GpuDetector
from edge.inference.classifier import CropClassifier, open_classifier
from edge.tools.export.job import BuildJob
from support import model_families
from support.model_families import CLASS_NAMES, FAMILIES, FRAME, IMAGE, ROI, SETTINGS


def build_engine(source, images, precision="fp16", **settings):
    job = BuildJob(source, source.with_suffix(".engine"), precision, True, images, ModelConfig(**settings))
    return job.output, job.run(lambda *_: None).agreement


@pytest.mark.parametrize("name", FAMILIES)
def test_engine_detects_the_item_without_flags(tensorrt, tmp_path, name, caplog):
    cv2.imwrite(str(tmp_path / "item.png"), IMAGE)
    source = model_families.write_family_model(tmp_path / "m.onnx", FAMILIES[name])
    path, _ = build_engine(source, tmp_path / "item.png", class_names=CLASS_NAMES, **SETTINGS.get(name, {}))
    detector = GpuDetector(path, ModelConfig())
    for _ in range(3):  # enqueued, captured and replayed
        model_families.assert_item_is_detected(detector, name)
    assert caplog.messages == []


def test_wrong_input_is_reported(tensorrt, tmp_path, caplog):
    cv2.imwrite(str(tmp_path / "item.png"), IMAGE)
    source = model_families.write_family_model(tmp_path / "m.onnx", FAMILIES["0-255"])
    path, _ = build_engine(source, tmp_path / "item.png", channels="rgb-0-255")
    detector = GpuDetector(path, ModelConfig(channels="rgb"))
    assert [len(detector.detect_objects(FRAME, ROI)) for _ in range(3)] == [0] * 3
    assert "--channels rgb-0-255" in caplog.text


@pytest.mark.parametrize(("precision", "batch_size"), [("fp16", 1), ("int8", "batch")])
def test_classifier_engine_matches_its_source(tensorrt, tmp_path, precision, batch_size):
    crops = model_families.write_classifier_images(tmp_path / "images")
    source = model_families.write_classifier(tmp_path / "m.onnx", batch_size)
    path, agreement = build_engine(source, tmp_path / "images", precision)
    assert agreement.kept == agreement.float_boxes >= 10
    classifier = CropClassifier(EngineBatchRunner(path))
    with ThreadPoolExecutor(2) as executor:
        for probabilities in executor.map(classifier.compute_probabilities, [crops] * 3):
            np.testing.assert_allclose(probabilities, open_classifier(source).compute_probabilities(crops), atol=0.02)
