"""Compare `edge train` with Ultralytics' own training, each with its defaults, in equal time on one dataset.

    .venv-train/bin/python benchmarks/training.py DATASET WORK_DIRECTORY [--weights yolo26n.pt]

DATASET is the output of `edge split`. Ultralytics gets the time that `edge train` took, through its `time` setting.
Without --weights it starts from random weights, as `edge train` does. `edge eval` scores both models on the test split.
Exits 1 if Ultralytics' mAP50 is higher.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

from edge.tools.training.offline import configure_ultralytics_offline, disable_asset_downloads

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("dataset", type=Path)
parser.add_argument("work_directory", type=Path, help="must not exist")
parser.add_argument("--weights", default="yolo26n.yaml", help="Ultralytics' initial weights or architecture")
parser.add_argument("--size", type=int, action="append", help="Ultralytics' imgsz; by default its own, 640")
arguments = parser.parse_args()
directory = arguments.work_directory.resolve()
directory.mkdir(parents=True)


def run_edge(*command):
    executable = Path(sys.executable).with_name("edge")
    return json.loads(subprocess.run([executable, *command, "--json"], stdout=subprocess.PIPE, check=True).stdout)


def evaluate_model(name, path, duration_s):
    result = run_edge("eval", path, arguments.dataset, "--plots", directory / f"{name}-plots")
    print(f"{name:16} {duration_s:5.0f} s  mAP50 {result['map50']:.3f}  mAP50-95 {result['map50_95']:.3f}", flush=True)
    return result["map50"]


def train_ultralytics(size_px, limit_s):
    """Return the exported model's mAP50. Only the training counts toward `limit_s`."""
    from ultralytics import YOLO

    name = f"ultralytics-{size_px}"
    model = YOLO(arguments.weights)
    started_s = time.monotonic()
    data = (arguments.dataset / "data.yaml").resolve()
    model.train(data=data, imgsz=size_px, time=limit_s / 3600, project=directory, name=name, plots=False)
    duration_s = time.monotonic() - started_s
    return evaluate_model(name, model.export(format="onnx"), duration_s)


started_s = time.monotonic()
run_edge("train", arguments.dataset, "--output", directory / "edge.onnx")
limit_s = time.monotonic() - started_s
map50 = evaluate_model("edge", directory / "edge.onnx", limit_s)
configure_ultralytics_offline(directory / "settings")
disable_asset_downloads()
peer_map50 = max(train_ultralytics(size_px, limit_s) for size_px in arguments.size or [640])
sys.exit("Ultralytics scored higher." if peer_map50 > map50 else 0)
