"""Loads a pretrained backbone in timm's format, from a directory or from Hugging Face."""

import json
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from edge.core.arrays import FloatArray
from edge.core.errors import InputError
from edge.core.file_reading import MB, read_text

from .architectures import ARCHITECTURES, FeatureMap, LayerBuilder
from .graph import INPUT_NAME, GraphBuilder

CONFIG_NAME = "config.json"
WEIGHTS_NAME = "model.safetensors"
_REMEDY = (
    f"--backbone takes a timm model's name on Hugging Face, or a directory with its {CONFIG_NAME} and {WEIGHTS_NAME}."
)


class Backbone(NamedTuple):
    name: str
    architecture: str  # a key of ARCHITECTURES
    weights: dict[str, FloatArray]
    input_mean: FloatArray  # (1, 3, 1, 1), for RGB from 0 to 1
    input_deviation: FloatArray

    def add_to_graph(self, graph: GraphBuilder) -> list[list[FeatureMap]]:
        """Add the network to `graph`, and return the feature maps of each stage."""
        image = graph.add_node("Mul", graph.add_node("Sub", INPUT_NAME, self.input_mean), 1 / self.input_deviation)
        layers = LayerBuilder(graph, self.weights)
        try:
            return list(ARCHITECTURES[self.architecture](layers, FeatureMap(image, 3, graph.input_px)))
        except (KeyError, ValueError, IndexError) as error:
            raise InputError(
                f"The weights of {self.name} do not match {self.architecture} ({error}). Download them again."
            ) from error


def load_backbone(name_or_directory: str) -> Backbone:
    """Contact Hugging Face only if `name_or_directory` is neither a directory nor in its local cache."""
    directory = Path(name_or_directory).expanduser()
    is_local = directory.is_dir()

    def find_file(file_name: str) -> Path:
        return directory / file_name if is_local else _download_file(name_or_directory, file_name)

    try:
        config = json.loads(read_text(find_file(CONFIG_NAME), MB))
        architecture = config["architecture"]
        if architecture not in ARCHITECTURES:
            raise InputError(
                f"{name_or_directory} is an unsupported {architecture}. Use one of: {', '.join(ARCHITECTURES)}."
            )
        mean, deviation = (
            np.array(config["pretrained_cfg"][key], float).reshape(1, 3, 1, 1) for key in ("mean", "std")
        )
        weights = load_file(find_file(WEIGHTS_NAME))
    except (ValueError, KeyError, TypeError, OSError, SafetensorError) as error:
        raise InputError(f"Cannot read the backbone {name_or_directory} ({error}). {_REMEDY}") from error
    return Backbone(directory.resolve().name if is_local else name_or_directory, architecture, weights, mean, deviation)


def _download_file(repository: str, file_name: str) -> Path:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

    try:
        validate_repo_id(repository)
        if "/" not in repository:
            raise ValueError("the name has no owner")
    except ValueError as error:  # a mistyped path must not reach the network
        raise InputError(f"There is no directory {repository}. {_REMEDY}") from error
    cached_path = try_to_load_from_cache(repository, file_name)
    try:
        return Path(cached_path if isinstance(cached_path, str) else hf_hub_download(repository, file_name))
    except Exception as error:  # its HTTP client's errors have no common base class
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"Cannot download {file_name} of {repository} from Hugging Face ({reason}). {_REMEDY}"
        ) from error
