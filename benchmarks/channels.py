"""Compare `edge.reconstruct` with ../shared's TunedOpenCV on one core. Exits 1 if a target is missed."""

import runpy
import sys
from functools import partial
from pathlib import Path

import cv2
import numpy as np

import edge
from edge.tools.profiling.sweep import tile_image, time_interleaved_calls

SHARED_DIRECTORY = Path(__file__).resolve().parents[2] / "shared"
MIN_SPEEDUPS = {"gggau": 2, "gglog": 2, "ggcanny": 1.5, "gggabor": 4}
SIZES_PX = [(320, 240), (640, 480), (1280, 720), (1920, 1080), (4032, 3024)]
REPEATS = 3

cv2.setNumThreads(1)
tuned_opencv = runpy.run_path(str(SHARED_DIRECTORY / "reference_channels.py"))["TunedOpenCV"]
photo = cv2.imread(str(SHARED_DIRECTORY / "data/button-beds/sample_mushroom_5.jpg"))
missed_targets = []
print("| Size |", " | ".join(f"{mode} (target {min_speedup}x)" for mode, min_speedup in MIN_SPEEDUPS.items()), "|")
print("|---" * (1 + len(MIN_SPEEDUPS)) + "|")
for width_px, height_px in SIZES_PX:
    bgr = tile_image(photo, width_px, height_px)
    planes = np.empty((3, height_px, width_px), np.uint8)
    baseline = tuned_opencv(height_px, width_px)
    cells = []
    for mode, min_speedup in MIN_SPEEDUPS.items():
        calls = [partial(edge.reconstruct, bgr, mode, planes), partial(baseline, bgr, mode)]
        edge_ms, baseline_ms = np.median(np.hstack([time_interleaved_calls(calls) for _ in range(REPEATS)]), axis=1)
        cells.append(f"{edge_ms:.3g} ms, {baseline_ms / edge_ms:.2f}x")
        if baseline_ms / edge_ms < min_speedup:
            missed_targets.append(f"{mode} at {width_px}x{height_px}")
    print(f"| {width_px}x{height_px} |", " | ".join(cells), "|", flush=True)
sys.exit(f"Missed: {', '.join(missed_targets)}" if missed_targets else 0)
