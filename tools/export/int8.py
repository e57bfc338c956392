"""INT8 quantisation with explicit Q/DQ nodes, calibrated on the runtime's own input tensors."""

import logging
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnx
from onnx import ModelProto

from edge.core.arrays import FloatArray
from edge.inference.backends.onnxruntime import load_onnxruntime

from . import graphs

PER_CHANNEL_OPSET = 13
# TensorRT requires signed, symmetric Q/DQ pairs before each convolution, and selects the other precisions itself.
_TENSORRT_OPTIONS: dict[str, Any] = {
    "op_types_to_quantize": ["Conv"],
    "extra_options": {
        "ActivationSymmetric": True,
        "WeightSymmetric": True,
        "AddQDQPairToWeight": True,
        "QuantizeBias": False,
        "OpTypesToExcludeOutputQuantization": ["Conv"],
    },
}
# onnxruntime is fast only if all tensors between two convolutions stay unsigned integers. Seven-bit weights prevent
# accumulator saturation on x86 CPUs without VNNI, so the model is correct on any CPU.
_CPU_OPTIONS: dict[str, Any] = {
    "op_types_to_quantize": ["Conv", "Add", "Mul", "Sigmoid", "Relu", "Concat", "Split", "MaxPool", "Resize", "Slice"],
    "reduce_range": True,
}


class _CalibrationReader:
    def __init__(self, input_name: str, tensors: Iterator[FloatArray]) -> None:
        self._feeds = ({input_name: tensor} for tensor in tensors)

    def get_next(self) -> dict[str, FloatArray] | None:
        return next(self._feeds, None)


def quantise_model(model: ModelProto, tensors: Iterator[FloatArray], *, for_tensorrt: bool) -> ModelProto:
    load_onnxruntime()
    from onnxruntime.quantization import QuantFormat, QuantType, quant_pre_process, quantize_static

    model = graphs.upgrade_opset(model, PER_CHANNEL_OPSET)
    with TemporaryDirectory() as directory:
        source_path, folded_path, quantised_path = (
            Path(directory, name) for name in ("given.onnx", "folded.onnx", "int8.onnx")
        )
        onnx.save(model, source_path)
        quant_pre_process(source_path, folded_path, skip_symbolic_shape=True)
        model = onnx.load(folded_path)
        graphs.assign_unique_node_names(model)
        onnx.save(model, folded_path)
        logging.disable(logging.WARNING)  # the quantiser's warnings concern choices that the options already make
        try:
            quantize_static(
                folded_path,
                quantised_path,
                _CalibrationReader(model.graph.input[0].name, tensors),
                quant_format=QuantFormat.QDQ,
                activation_type=QuantType.QInt8 if for_tensorrt else QuantType.QUInt8,
                weight_type=QuantType.QInt8,
                per_channel=True,
                nodes_to_exclude=graphs.find_head_nodes(model),
                **(_TENSORRT_OPTIONS if for_tensorrt else _CPU_OPTIONS),
            )
        finally:
            logging.disable(logging.NOTSET)
        model = onnx.load(quantised_path)
    used_domains = {node.domain for node in model.graph.node} | {""}
    # Onnxruntime declares every domain that it supports.
    used_opsets = [entry for entry in model.opset_import if entry.domain in used_domains]
    del model.opset_import[:]
    model.opset_import.extend(used_opsets)
    return model
