"""Compare Edge Grader's counts and CPU time with those of Ultralytics' ByteTrack, fed by our detector on every frame.

    python benchmarks/versus_bytetrack.py PYTHON_WITH_ULTRALYTICS [--seeds N] [--first-seed N] [--eggs]

The clips are those of ../shared/cases/videos, if present, and N generated scenes of each kind. CPU time excludes
start-up and model loading. ByteTrack has its default settings, and is given the true direction of travel.
Exits 1 if Edge Grader counts fewer clips right.
"""

import argparse
import json
import pickle
import runpy
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import cv2
import numpy as np

from edge.config.load import changed
from edge.config.schema import Config
from edge.core.frame import Frame
from edge.core.roi import Roi
from edge.inference.loading import open_detector
from edge.measurement.warm_up import warm_up_measurement
from edge.pipeline.video_inspector import VideoInspector
from edge.sources.video import VideoReader
from edge.tools.training.offline import configure_ultralytics_offline

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
CASE_COUNTS = {
    **dict.fromkeys(["plain", "chute", "oblique", "arm", "stationary-item", "blank-frames", "raw", "long-items"], 12),
    **dict.fromkeys(["covers", "flicker", "gap"], 40),
    **{"queue": 8, "removed": 5, "return-belt": 10},
}
BYTETRACK_SCRIPT = """
import json, pickle, sys, time
import numpy as np
from ultralytics.engine.results import Boxes
from ultralytics.trackers.byte_tracker import BYTETracker
from ultralytics.utils import YAML, IterableSimpleNamespace
from ultralytics.utils.checks import check_yaml

settings = IterableSimpleNamespace(**YAML.load(check_yaml("bytetrack.yaml")))
results = []
for size_px, travel, frames in pickle.load(open(sys.argv[1], "rb")):
    axis, sign = int(travel in ("up", "down")), -1 if travel in ("up", "left") else 1
    start_s = time.process_time()
    tracker, upstream, crossed = BYTETracker(settings), set(), set()
    for rows in frames:
        for row in tracker.update(Boxes(np.array(rows, np.float32).reshape(-1, 6), size_px[::-1])):
            if sign * (row[axis] + row[axis + 2] - size_px[axis]) < 0:
                upstream.add(row[4])
            elif row[4] in upstream:
                crossed.add(row[4])
    results.append((len(crossed), time.process_time() - start_s))
print(json.dumps(results))
"""


class Clip(NamedTuple):
    name: str
    true_count: int
    travel: str
    read_frames: Callable[[], Iterable[Frame]]
    model: dict[str, object]


def list_clips(seeds: range, *, include_eggs: bool) -> Iterator[Clip]:
    for path in sorted((SHARED / "cases/videos").glob("*")):
        if path.stem in CASE_COUNTS and path.suffix != ".png":
            model: dict[str, object] = {"path": SHARED / "cases/models/long-items.onnx"} if "long" in path.stem else {}
            yield Clip(path.name, CASE_COUNTS[path.stem], "right", VideoReader(path).read_frames, model)
    if include_eggs:
        model = {"path": SHARED / "data/egg-belt/egg-yolo11n.onnx", "classes": ["Egg"]}
        yield Clip("egg.mp4", 38, "right", VideoReader(SHARED / "data/egg-belt/egg.mp4").read_frames, model)
    generator = runpy.run_path(str(ROOT / "tests/support/motion_scenes.py"))
    for kind in sorted(generator["SCENE_FACTORIES"].keys() - {"long_items"}):  # the bundled model detects round items
        for seed in seeds:
            scene = generator["generate_scene"](kind, seed, 480)
            frames = list(scene.render_frames())
            yield Clip(f"{kind} {seed}", len(scene.list_crossing_times_s()), scene.travel, frames.copy, {})


def measure_clip(clip: Clip) -> tuple[int, int, float, float, tuple[tuple[int, int], str, list[object]]]:
    """Return our count, inferences and CPU time, and the CPU time and result of inference on every frame."""
    config = changed(Config(), model={**clip.model, "threads": 1})
    detector = open_detector(config)
    first_frame = next(iter(clip.read_frames()))
    size_px = (first_frame.width_px, first_frame.height_px)
    roi = Roi(0, 0, *size_px)
    detector.detect_objects(first_frame, roi)
    start_s = time.process_time()
    inspector = VideoInspector(config, detector, size_px)
    count = sum(len(inspector.process_frame(frame)) for frame in clip.read_frames()) + len(inspector.flush())
    middle_s = time.process_time()
    all_detections = (detector.detect_objects(frame, roi) for frame in clip.read_frames())
    rows = [np.column_stack([each.boxes_px, each.scores, each.class_ids]).tolist() for each in all_detections]
    return (
        count,
        inspector.inference_count,
        middle_s - start_s,
        time.process_time() - middle_s,
        (size_px, clip.travel, rows),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("ultralytics_python", type=lambda text: Path(text).absolute())
    parser.add_argument("--seeds", type=int, default=2, help="generated scenes of each kind")
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--eggs", action="store_true", help="add the real egg clip, which takes a minute")
    parser.add_argument("--only", default="", help="only the clips whose names contain this")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    warm_up_measurement()
    clips = list_clips(range(arguments.first_seed, arguments.first_seed + arguments.seeds), include_eggs=arguments.eggs)
    results = [(clip.name, clip.true_count, *measure_clip(clip)) for clip in clips if arguments.only in clip.name]
    with TemporaryDirectory() as directory:
        configure_ultralytics_offline(Path(directory))
        detections_path = Path(directory) / "detections.pickle"
        detections_path.write_bytes(pickle.dumps([result[-1] for result in results]))
        output = subprocess.check_output([arguments.ultralytics_python, "-c", BYTETRACK_SCRIPT, detections_path])
    print("| Clip | True count | Edge Grader | ByteTrack | Frames inferred | CPU (s) | ByteTrack's CPU (s) |")
    print("|---" * 7 + "|")
    totals = np.zeros(4)
    for result, (their_count, tracking_s) in zip(results, json.loads(output.splitlines()[-1]), strict=True):
        name, true_count, count, inference_count, cpu_s, detection_s, (_, _, rows) = result
        their_cpu_s = detection_s + tracking_s
        totals += count == true_count, their_count == true_count, cpu_s, their_cpu_s
        counts = f"{true_count} | {count} | {their_count} | {inference_count} of {len(rows)}"
        print(f"| {name} | {counts} | {cpu_s:.2f} | {their_cpu_s:.2f} |")
    print(f"| Right, of {len(results)} | | {totals[0]:.0f} | {totals[1]:.0f} | | {totals[2]:.1f} | {totals[3]:.1f} |")
    sys.exit(int(totals[0] < totals[1]))


if __name__ == "__main__":
    main()
