"""Compare Edge Grader with Ultralytics on the same ONNX files and inputs, each with its own defaults.

    python benchmarks/versus_ultralytics.py PYTHON_WITH_ULTRALYTICS [--model YOLOV8N.onnx] [--skip-eggs]

Every figure comes from a fresh process. Exits 1 if a target is missed.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

from edge.tools.training.offline import configure_ultralytics_offline

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
PHOTO = DATA / "button-beds/sample_mushroom_5.jpg"
EGG_CLIP = DATA / "egg-belt/egg.mp4"
EGG_MODEL = DATA / "egg-belt/egg-yolo11n.onnx"
EGG_COUNT = 38
EDGE = str(Path(sys.executable).with_name("edge"))
RUN_COUNT = 5

EXPORT_SCRIPT = "from ultralytics import YOLO; YOLO('yolov8n.yaml').export(format='onnx', opset=17)"
ULTRALYTICS_SETUP = "import sys; from ultralytics import YOLO; model = YOLO(sys.argv[1], task='detect')\n"
ULTRALYTICS_PREDICT = ULTRALYTICS_SETUP + "model.predict(sys.argv[2], verbose=False)"
ULTRALYTICS_TRACK = (
    ULTRALYTICS_SETUP + "for _ in model.track(sys.argv[2], stream=True, classes=[1], verbose=False): pass"
)
ULTRALYTICS_CALL = ULTRALYTICS_SETUP + "call = lambda bgr: model.predict(bgr, verbose=False)\n"
EDGE_CALL = """
import sys
from edge import Grader
call = Grader(model=sys.argv[1]).grade_image
"""
TIME_FRAMES = """
import cv2, time
bgr = cv2.imread(sys.argv[2])
for _ in range(5): call(bgr)
wall_s, cpu_s = time.perf_counter(), time.process_time()
for _ in range(50): call(bgr)
print(20 * (time.perf_counter() - wall_s), 20 * (time.process_time() - cpu_s))
"""


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float
    last_line: str


def measure_command(*command: object) -> Cost:
    """Run `command`, and return its resource usage and last line of output. Exit if it fails."""
    start_s = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        lines = process.stdout.read().splitlines()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Command failed: {command}")
    cpu_s = usage.ru_utime + usage.ru_stime
    return Cost(time.perf_counter() - start_s, cpu_s, usage.ru_maxrss * 1024 / 1e6, lines[-1] if lines else "")


def measure_median(*command: object) -> Cost:
    """Return the median cost of `RUN_COUNT` runs, after one run that warms the caches."""
    costs = [measure_command(*command) for _ in range(RUN_COUNT + 1)][1:]
    wall_s, cpu_s, peak_mb = (median(cost[column] for cost in costs) for column in range(3))  # type: ignore[type-var]
    return Cost(float(wall_s), float(cpu_s), float(peak_mb), costs[-1].last_line)


def measure_rows(
    ultralytics_python: Path, model: Path, *, include_eggs: bool
) -> list[tuple[str, float, float | None, float | None]]:
    """Return rows of (metric, Edge Grader's value, Ultralytics' value, upper limit for Edge Grader)."""
    edge_result = measure_median(EDGE, "detect", PHOTO, "--model", model)
    ultralytics_result = measure_median(ultralytics_python, "-c", ULTRALYTICS_PREDICT, model, PHOTO)
    edge_ms, ultralytics_ms = (
        list(map(float, measure_command(python, "-c", setup + TIME_FRAMES, model, PHOTO).last_line.split()))
        for python, setup in ((sys.executable, EDGE_CALL), (ultralytics_python, ULTRALYTICS_CALL))
    )
    rows = [
        ("First result from the command line (s)", edge_result.wall_s, ultralytics_result.wall_s, 1.2),
        ("Peak memory (MB)", edge_result.peak_mb, ultralytics_result.peak_mb, 260),
        ("Time per frame (ms)", edge_ms[0], ultralytics_ms[0], None),
        ("CPU per frame (ms)", edge_ms[1], ultralytics_ms[1], None),
        ("`edge --help` (s)", measure_median(EDGE, "--help").wall_s, None, 0.3),
    ]
    if include_eggs:
        edge_result = measure_median(EDGE, "grade", EGG_CLIP, "--model", EGG_MODEL, "--class", "Egg", "--json")
        if (count := json.loads(edge_result.last_line)["count"]) != EGG_COUNT:
            sys.exit(f"Counted {count} eggs, not {EGG_COUNT}.")
        ultralytics_result = measure_command(ultralytics_python, "-c", ULTRALYTICS_TRACK, EGG_MODEL, EGG_CLIP)
        rows.append(
            ("Egg clip, total CPU (s)", edge_result.cpu_s, ultralytics_result.cpu_s, ultralytics_result.cpu_s / 20)
        )
        rows.append(
            (
                "Egg clip, CPU per egg (ms)",
                1000 * edge_result.cpu_s / EGG_COUNT,
                1000 * ultralytics_result.cpu_s / EGG_COUNT,
                None,
            )
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("ultralytics_python", type=lambda text: Path(text).absolute())
    parser.add_argument(
        "--model", type=lambda text: Path(text).absolute(), help="by default, YOLOv8n with random weights"
    )
    parser.add_argument("--skip-eggs", action="store_true")
    arguments = parser.parse_args()
    with TemporaryDirectory() as directory:
        os.chdir(directory)
        configure_ultralytics_offline(Path(directory))
        if not arguments.model:
            measure_command(arguments.ultralytics_python, "-c", EXPORT_SCRIPT)
        rows = measure_rows(
            arguments.ultralytics_python, arguments.model or Path("yolov8n.onnx"), include_eggs=not arguments.skip_eggs
        )
    print("| | Edge Grader | Ultralytics | Ratio | Target |\n|---|---|---|---|---|")
    for name, edge_result, ultralytics_result, limit in rows:
        comparison = (
            f"{ultralytics_result:.4g} | {ultralytics_result / edge_result:.1f}x" if ultralytics_result else " | "
        )
        print(f"| {name} | {edge_result:.3g} | {comparison} | {f'under {limit:.3g}' if limit else ''} |")
    missed = [name for name, edge_result, _, limit in rows if limit and edge_result > limit]
    sys.exit(f"Missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
