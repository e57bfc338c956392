"""Measure the time that `GpuDetector` spends outside the engine, with 100 items in view. Exits 1 above 1 ms.

Needs a GPU, pycuda and TensorRT. Without TensorRT, put tests/gpu/emulator/doubles on PYTHONPATH.
"""

import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np

from edge.config.model import ModelConfig
from edge.config.schema import Config
from edge.core.frame import Frame
from edge.core.roi import Roi
from edge.core.timing import StageTimers
from edge.inference import loading
from edge.inference.backends.tensorrt.detector import GpuDetector
from edge.tools.export.job import BuildJob

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.footage import apply_blur_and_noise, draw_cap

WIDTH_PX, HEIGHT_PX, GRID_SIDE = 640, 480, 10
ITEM_PX = (24, 40)
FRAME_COUNT, WARMUP_COUNT = 300, 20
TARGET_MS = 1


def draw_items():
    rng = np.random.default_rng(0)
    image = np.full((HEIGHT_PX, WIDTH_PX), 50, np.float32)
    for row, column in np.ndindex(GRID_SIDE, GRID_SIDE):
        draw_cap(
            image, (column + 0.5) * WIDTH_PX / GRID_SIDE, (row + 0.5) * HEIGHT_PX / GRID_SIDE, rng.uniform(*ITEM_PX)
        )
    return apply_blur_and_noise(image, rng)


def open_detector(image, stages):
    with tempfile.TemporaryDirectory() as directory:
        image_path = Path(directory, "items.png")
        engine = Path(directory, "model.engine")
        cv2.imwrite(str(image_path), image)
        BuildJob(loading.get_model_path(Config()), engine, "fp16", True, image_path, ModelConfig()).run(lambda *_: None)
        return GpuDetector(engine, ModelConfig(), ITEM_PX, stages)


def main():
    image = draw_items()
    stages = StageTimers(FRAME_COUNT)
    detector = open_detector(image, stages)
    buffer = detector.gpu.allocate_frame_memory(image.size).reshape(image.shape)
    buffer[:] = image
    for _ in range(WARMUP_COUNT + FRAME_COUNT):
        detections = detector.detect_objects(Frame.from_image(buffer), Roi(0, 0, WIDTH_PX, HEIGHT_PX))
    preprocessing, engine, filtering, around_engine = 1000 * np.array(stages.gpu).T
    decoding = 1000 * np.array(stages.decoding.samples_s) - filtering
    print(f"{detector.gpu.name}: {len(detections)} items, engine as a graph: {detector.uses_graph}\n")
    print("| Stage | p50 ms | p99 ms |\n|---|---|---|")
    for name, samples_ms in {
        "Engine": engine,
        "Everything else": around_engine,
        "- preprocessing kernels": preprocessing,
        "- candidate filter kernels": filtering,
        "- launching, waiting and reading back": around_engine - preprocessing - filtering - decoding,
        "- decoding and suppression": decoding,
    }.items():
        print(f"| {name} | {np.median(samples_ms):.3f} | {np.percentile(samples_ms, 99):.3f} |")
    if len(detections) != GRID_SIDE**2:
        sys.exit(f"Expected {GRID_SIDE**2} detections.")
    sys.exit(f"Missed: the target is {TARGET_MS} ms." if np.median(around_engine) >= TARGET_MS else 0)


if __name__ == "__main__":
    main()
