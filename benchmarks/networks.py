"""Quantise models from `edge train`, score both variants on a dataset's test split, and time them on one thread.

    python benchmarks/networks.py DATA MODEL.onnx... [--time-only]

Each INT8 model is saved next to its float model. Prints the rows of a Markdown table.
"""

import argparse
import json
from functools import partial
from pathlib import Path
from statistics import median

import onnx

from edge.config.model import ModelConfig
from edge.core.errors import InputError
from edge.sources.image_files import read_image
from edge.tools.export.job import BuildJob
from edge.tools.profiling.sweep import time_interleaved_calls
from edge.tools.training.dataset.reading import read_dataset
from edge.tools.training.evaluation.model_evaluator import ModelEvaluator
from edge.tools.training.recipe import DETR_NETWORK

REFERENCE_SIDE_PX = 640  # the input size of published figures

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("data", type=Path, help="from `edge split`")
parser.add_argument("models", nargs="+", type=Path)
parser.add_argument("--time-only", action="store_true")
arguments = parser.parse_args()
dataset = read_dataset(arguments.data)
test_images = dataset.require_split("test")


def format_scores(model):
    overall = ModelEvaluator(ModelConfig(path=model)).evaluate_images(test_images, dataset.class_names).overall
    return f"{overall['map50']:.3f} / {overall['map50_95']:.3f} / {overall['line_map50']:.3f}"


def format_latencies_ms(models, side_px):
    detectors = [
        ModelEvaluator(ModelConfig(path=path, threads=1, input_px=side_px), use_full_score_range=False)
        for path in models
    ]
    image = read_image(test_images[0].path)
    samples_ms = time_interleaved_calls([partial(detector.detect_objects, image) for detector in detectors])
    return " / ".join(f"{median(samples):.1f}" for samples in samples_ms)


print("| Network | M parameters | GFLOPs | MB | mAP50 / 50-95 / line | As INT8 | ms, float / INT8 | At 640 px |")
for model in arguments.models:
    record = json.loads({entry.key: entry.value for entry in onnx.load(model).metadata_props}["edge_training"])
    variants = [model, model.with_suffix(".int8.onnx")]
    try:
        if not variants[1].exists():
            BuildJob(*variants, "int8", False, arguments.data / "images/train", ModelConfig()).run(lambda *_: None)
    except InputError as error:
        print(error)
        variants.pop()
    cells = [record["network"], f"{record['parameters'] / 1e6:.2f}", f"{record['gflops_at_640']:.1f}"]
    cells.append(" / ".join(f"{variant.stat().st_size / 1e6:.1f}" for variant in variants))
    cells += ["" if arguments.time_only else format_scores(variant) for variant in variants] + [""] * (
        2 - len(variants)
    )
    cells += [
        format_latencies_ms(variants, None),
        "" if record["network"] == DETR_NETWORK else format_latencies_ms(variants, REFERENCE_SIDE_PX),
    ]
    print("|", " | ".join(cells), "|", flush=True)
