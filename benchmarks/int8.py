"""Compare `edge build --target cpu` with the float model: inference time on one core, and mAP50 on unseen renders.

    python benchmarks/int8.py [MODEL.onnx] [--channels MODE] [--no-score]

Only a mushroom detector can be scored. Exits 1 if INT8 loses over a point of mAP50, or is under `--least-speed-up`.
"""

import argparse
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from edge.config.model import ModelConfig
from edge.config.schema import Config
from edge.core.frame import Frame
from edge.core.roi import Roi
from edge.core.timing import StageTimers
from edge.inference import loading
from edge.inference.backends.onnxruntime import CpuDetector
from edge.inference.suppression import compute_iou_matrix
from edge.tools.export.job import BuildJob
from edge.tools.profiling.sweep import time_interleaved_calls
from edge.tools.training.bundled_model import photos, scenes

BEDS_DIRECTORY = Path(__file__).resolve().parents[2] / "shared/data/button-beds"
FIRST_SEED = 9_000_000  # training never uses these seeds
CALIBRATION_IMAGE_COUNT = 125
SCORED_IMAGE_COUNT = 500


def compute_map50(detector, samples):
    """Return COCO's 101-point average precision at an IoU of 0.5, for one class."""
    scores, matches = [], []
    for bgr, boxes in samples:
        detections = detector.detect_objects(Frame.from_image(bgr), Roi(0, 0, *bgr.shape[1::-1]))
        overlaps = compute_iou_matrix(detections.boxes_px, boxes)
        for score, row in zip(detections.scores, overlaps, strict=True):
            scores.append(score)
            matches.append(row.size > 0 and row.max() >= 0.5)
            if matches[-1]:
                overlaps[:, row.argmax()] = 0
    true_positives = np.cumsum(np.array(matches)[np.argsort(scores)[::-1]])
    precision = np.maximum.accumulate((true_positives / np.arange(1, len(true_positives) + 1))[::-1])[::-1]
    recall_indices = np.searchsorted(true_positives / sum(len(boxes) for _, boxes in samples), np.linspace(0, 1, 101))
    return 100 * np.append(precision, 0)[recall_indices].mean()


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("model", nargs="?", type=Path, default=loading.get_model_path(Config()))
parser.add_argument("--channels")
parser.add_argument("--least-speed-up", dest="min_speedup", type=float, default=1.0)
parser.add_argument("--no-score", action="store_true")
arguments = parser.parse_args()

assets = photos.load_assets(BEDS_DIRECTORY)
seeds = range(FIRST_SEED, FIRST_SEED + CALIBRATION_IMAGE_COUNT + (0 if arguments.no_score else SCORED_IMAGE_COUNT))
renders = [scenes.render_sample(np.random.default_rng(seed), assets)[:2] for seed in seeds]
config = ModelConfig(channels=arguments.channels, threads=1, least_score=0.01)
with TemporaryDirectory() as directory:
    for index, (bgr, _) in enumerate(renders[:CALIBRATION_IMAGE_COUNT]):
        cv2.imwrite(f"{directory}/{index}.png", bgr)
    job = BuildJob(
        arguments.model,
        Path(directory, "int8.onnx"),
        "int8",
        False,
        Path(directory),
        ModelConfig(channels=arguments.channels),
    )
    print("Check:", job.run(lambda *_: None).agreement)
    timers = [StageTimers(), StageTimers()]
    detectors = [
        CpuDetector(path, config, stages=stages) for path, stages in zip((job.source, job.output), timers, strict=True)
    ]

frame = Frame.from_image(cv2.imread(str(BEDS_DIRECTORY / "sample_mushroom_5.jpg"))[:480, :640])
for _ in range(5):
    time_interleaved_calls([partial(detector.detect_objects, frame, Roi(0, 0, 640, 480)) for detector in detectors])
float_ms, int8_ms = (1000 * np.median(stages.inference.samples_s) for stages in timers)
print(f"Network on a 640x480 frame: float {float_ms:.1f} ms, INT8 {int8_ms:.1f} ms, {float_ms / int8_ms:.2f}x")
is_target_missed = float_ms / int8_ms < arguments.min_speedup
if not arguments.no_score:
    float_map, int8_map = (compute_map50(detector, renders[CALIBRATION_IMAGE_COUNT:]) for detector in detectors)
    print(f"mAP50 on {SCORED_IMAGE_COUNT} renders: float {float_map:.2f}, INT8 {int8_map:.2f}")
    is_target_missed |= float_map - int8_map > 1
sys.exit("A target was missed." if is_target_missed else 0)
