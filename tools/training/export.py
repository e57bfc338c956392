"""Export trained weights to an ONNX file whose metadata specifies its preprocessing."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
from ultralytics.engine.exporter import Exporter
from ultralytics.nn.tasks import load_checkpoint
from ultralytics.utils.torch_utils import get_flops

from .recipe import DETR_NETWORK, STRIDE_PX, TrainingRecipe

OPSET = 17  # supported by TensorRT 8.6 and later
FLOPS_INPUT_PX = 640


def measure_network_size(network: Any) -> dict[str, float]:
    """Return the parameter count and the GFLOPs at 640 px, as detection papers report them."""
    parameters = sum(tensor.numel() for tensor in network.parameters())
    return {"parameters": parameters, "gflops_at_640": round(get_flops(network, FLOPS_INPUT_PX), 2)}


def export_onnx(weights: Path, target: Path, recipe: TrainingRecipe) -> dict[str, float]:
    """Write `weights` to `target` as ONNX, and return the network's parameter count and GFLOPs.

    The input size is dynamic, so that a narrow ROI costs less, unless position embeddings fix it.
    """
    network, _ = load_checkpoint(weights.resolve())
    settings = {"format": "onnx", "imgsz": recipe.size_px, "opset": OPSET, "dynamic": recipe.network != DETR_NETWORK}
    shutil.move(Exporter(overrides={**settings, "batch": 1, "device": "cpu"})(model=network), target)
    return measure_network_size(network)


def write_model_metadata(
    path: Path, edge_metadata: Mapping[str, Any], record: Mapping[str, Any], description: str = ""
) -> None:
    """Store the preprocessing settings and the training `record` in the ONNX file at `path`."""
    model = onnx.load(path)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    # The exporter's description contains the user's directory names.
    metadata["description"] = description or f"Edge Grader's {record['network']}"
    metadata["stride"] = str(STRIDE_PX)  # the backbone's stride; the exporter writes the head's
    onnx.helper.set_model_props(
        model, {**metadata, "edge": json.dumps(edge_metadata), "edge_training": json.dumps(record)}
    )
    onnx.save(model, path)
