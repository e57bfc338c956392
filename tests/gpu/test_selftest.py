"""Tests of the kernel and engine checks of `edge selftest`."""

import cv2
import numpy as np
import pytest

from edge.config.load import changed
from edge.config.model import ModelConfig
from edge.config.schema import Config
from edge.core.detections import Detections
from edge.core.frame import Frame
from edge.inference import loading
from edge.tools.commissioning.selftest import compute
from edge.tools.export.job import BuildJob
from edge.tools.profiling.gpu import CudaReconstruction
from support.footage import apply_blur_and_noise, draw_cap


@pytest.fixture
def frame():
    image = np.full((96, 160), 50, np.float32)
    for x_px in range(20, 160, 40):
        for y_px in (24, 70):
            draw_cap(image, x_px, y_px, 30)
    return Frame.from_image(apply_blur_and_noise(image, np.random.default_rng(0)))


@pytest.fixture
def small_config(machine):
    camera = machine.camera.model_copy(update={"width_px": 160, "height_px": 96, "zone": Config().camera.zone})
    return machine.model_copy(update={"camera": camera})


def test_kernel_check_fails_if_the_output_differs_from_the_cpu(small_config, frame, monkeypatch):
    assert [result.status for result in compute.check_kernels(small_config, frame)] == ["pass"]
    compute_planes = CudaReconstruction.compute_planes
    monkeypatch.setattr(CudaReconstruction, "compute_planes", lambda self: compute_planes(self) // 2)
    (result,) = compute.check_kernels(small_config, frame)
    assert (result.status, "gggau" in result.found) == ("fail", True)


def test_engine_check_fails_if_detections_are_missing(tensorrt, machine, frame, tmp_path, monkeypatch):
    path, engine = tmp_path / "caps.png", tmp_path / "m.engine"
    cv2.imwrite(str(path), frame.get_bgr())
    BuildJob(loading.get_model_path(Config()), engine, "fp16", True, path, ModelConfig()).run(lambda *_: None)
    config = changed(machine, model={"path": engine})
    frames = [Frame.from_image(np.tile(frame.get_bgr(), (5, 4, 1)))]
    detector = loading.open_detector(config)
    assert [result.status for result in compute.check_engine(config, detector, frames)] == ["pass"]
    monkeypatch.setattr(
        detector, "detect_objects", lambda *_: Detections(np.empty((0, 4)), np.empty(0), np.empty(0, int))
    )
    (result,) = compute.check_engine(config, detector, frames)
    assert (result.status, "edge build" in result.cure) == ("fail", True)
