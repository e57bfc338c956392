"""Compare `edge eval` with Ultralytics' validator, on RGB models and the test split of a dataset from `edge split`.

    python benchmarks/map_agreement.py DATA MODEL.onnx...

Needs the `train` extra. Ultralytics runs with its defaults except `rect=False`, without which it adds a gray border
to each image. It leaves a label cache in DATA. Exits 1 if the results disagree.
"""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from edge.config.model import ModelConfig
from edge.inference.backends.onnxruntime import CpuDetector
from edge.tools.training.dataset.reading import read_dataset
from edge.tools.training.evaluation.model_evaluator import ModelEvaluator
from edge.tools.training.offline import configure_ultralytics_offline

MAX_MAP_DIFFERENCE = 0.01

with TemporaryDirectory() as temporary_directory:
    configure_ultralytics_offline(Path(temporary_directory))
    os.environ["YOLO_VERBOSE"] = "False"
    from ultralytics import YOLO

    dataset_path, *models = map(Path, sys.argv[1:])
    dataset = read_dataset(dataset_path)
    print("mAP50 and mAP50-95 by: edge eval | Ultralytics")
    differences = []
    for model in models:
        edge_scores = (
            ModelEvaluator(ModelConfig(path=model))
            .evaluate_images(dataset.get_split("test"), dataset.class_names)
            .overall
        )
        size_px = CpuDetector(model, ModelConfig()).spec.trained_side_px
        settings = {
            "data": str(dataset_path.resolve() / "data.yaml"),
            "split": "test",
            "imgsz": size_px,
            "project": temporary_directory,
        }
        ultralytics_scores = YOLO(model, task="detect").val(**settings, rect=False, plots=False).box
        print(
            f"{edge_scores['map50']:.4f} {edge_scores['map50_95']:.4f} |",
            f"{ultralytics_scores.map50:.4f} {ultralytics_scores.map:.4f}",
            model.name,
        )
        differences += [
            abs(edge_scores["map50"] - ultralytics_scores.map50),
            abs(edge_scores["map50_95"] - ultralytics_scores.map),
        ]
sys.exit(int(max(differences) > MAX_MAP_DIFFERENCE))
