"""Building of a TensorRT plan. Up to version 10 builder flags select the precision; from 11 the graph does."""

import os
import re
from pathlib import Path
from typing import Any

from onnx import ModelProto

from edge.core.errors import InputError
from edge.core.file_writing import write_atomically
from edge.inference.backends.tensorrt.device import Gpu
from edge.inference.backends.tensorrt.runner import load_tensorrt, parse_major_minor
from edge.inference.layouts import OutputLayout

from . import graphs
from .references import ReferenceModel

WORKSPACE_BYTES = 1 << 30


def build_plan(gpu: Gpu, model: ModelProto, reference: ReferenceModel) -> bytes:
    trt, logger = load_tensorrt()
    major = parse_major_minor(trt.__version__)[0]
    is_quantised = bool(graphs.get_operator_types(model) & graphs.QDQ_OPERATORS)
    if major >= 11:
        model = graphs.convert_to_half_precision(model)
    with gpu.activate_context():
        builder = trt.Builder(logger)
        network = builder.create_network(
            1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH) if major < 10 else 0
        )
        parser = trt.OnnxParser(network, logger)
        if not parser.parse(model.SerializeToString()):
            reasons = "\n".join(str(parser.get_error(index)) for index in range(parser.num_errors))
            raise InputError(f"TensorRT {trt.__version__} cannot read this model. Export it with opset=17.\n{reasons}")
        config = builder.create_builder_config()
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, WORKSPACE_BYTES)
        if major < 11:
            config.set_flag(trt.BuilderFlag.FP16)
            if is_quantised:
                config.set_flag(trt.BuilderFlag.INT8)
        if -1 in tuple(network.get_input(0).shape):
            profile = builder.create_optimization_profile()
            profile.set_shape(network.get_input(0).name, *reference.get_profile_shapes())
            if config.add_optimization_profile(profile) < 0:
                raise InputError("TensorRT refused the model's range of input sizes. Export it without dynamic=True.")
        cache_path = _get_timing_cache_path(gpu, trt.__version__)
        cache = _attach_timing_cache(config, cache_path)
        plan = builder.build_serialized_network(network, config)
        if plan is None:
            raise InputError(describe_build_failure(trt.__version__, reference.layout, is_quantised=is_quantised))
        if cache is not None and (timings := cache.serialize()) is not None:
            cache_path.parent.mkdir(parents=True, exist_ok=True)
            with write_atomically(cache_path) as temporary_path:
                temporary_path.write_bytes(bytes(timings))
        plan_bytes = bytes(plan)
        del plan, cache, config, parser, network, builder  # in this order, and while the context is current
    return plan_bytes


def describe_build_failure(tensorrt_version: str, layout: OutputLayout | None, *, is_quantised: bool) -> str:
    """Return the error message for a failed build.

    The 10.3 failure is reported for calibrator builds and may not affect Q/DQ, so it is not rejected in advance.
    """
    summary = "TensorRT could not build this model; its reasons are above."
    if is_quantised and layout and layout.name == "end2end" and parse_major_minor(tensorrt_version) == (10, 3):
        return (
            f"{summary} TensorRT 10.3 (JetPack 6) has a known failure with INT8 and an NMS-free head. Build the float "
            "model with --precision fp16, or export it with its raw head (end2end=False, and without nms=True)."
        )
    return f"{summary} If memory ran out, stop other programs."


def _get_timing_cache_path(gpu: Gpu, version: str) -> Path:
    directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "edge-grader")
    return directory / f"timings-{re.sub(r'[^A-Za-z0-9.]+', '-', f'{gpu.name} {version}')}.bin"


def _attach_timing_cache(config: Any, path: Path) -> Any:
    """Attach the timing cache at `path`, or an empty one if that is missing, damaged or from another device.

    The caller must keep the returned cache alive until the build ends.
    """
    for content in ([path.read_bytes()] if path.is_file() else []) + [b""]:
        cache = config.create_timing_cache(content)
        if cache is not None and config.set_timing_cache(cache, False):
            return cache
    return None
