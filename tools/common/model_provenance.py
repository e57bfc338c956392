"""Recognises the models that `edge build` and `edge train` wrote, by their embedded metadata."""

import hashlib
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from edge.core.errors import InputError

if TYPE_CHECKING:
    from onnx import ModelProto

# Other tools copy a model's metadata when they convert it, so the mark is a digest of the graph, not a constant.
BUILD_DIGEST_KEY = "edge_build_digest"
_TRAINING_KEY = "edge_training"
_QUANTIZED_OPERATORS = frozenset({"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"})


def compute_graph_digest(model: "ModelProto") -> str:
    return hashlib.sha256(model.graph.SerializeToString(deterministic=True)).hexdigest()


def is_built_engine(path: Path) -> bool:
    from edge.inference.backends.tensorrt.engine_file import EngineFile

    try:
        return EngineFile.read(path).build_info is not None
    except InputError:
        return False


def is_built_onnx(path: Path) -> bool:
    model = _load_onnx(path)
    return model is not None and _get_metadata(model).get(BUILD_DIGEST_KEY) == compute_graph_digest(model)


def is_trained_onnx(path: Path) -> bool:
    """Return whether `edge train` wrote `path`. A quantised copy inherits the metadata, and does not count."""
    model = _load_onnx(path)
    if model is None or _TRAINING_KEY not in _get_metadata(model):
        return False
    return not any(node.op_type in _QUANTIZED_OPERATORS for node in model.graph.node)


def _get_metadata(model: "ModelProto") -> dict[str, str]:
    return {entry.key: entry.value for entry in model.metadata_props}


def _load_onnx(path: Path) -> "ModelProto | None":
    if not find_spec("onnx"):
        raise InputError(f"Checking the existing {path} needs the onnx package. Run: pip install onnx")
    import onnx
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

    try:
        return onnx.load_model_from_string(path.read_bytes())
    except DecodeError:
        return None
