"""Inspection of an ONNX graph, and its conversion to half precision."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, numpy_helper

from edge.inference.backends.onnxruntime import load_onnxruntime

INTEGER_OPERATORS = {"ConvInteger", "MatMulInteger", "DynamicQuantizeLinear", "QLinearConv", "QLinearMatMul"}
QDQ_OPERATORS = {"QuantizeLinear", "DequantizeLinear"}
HALF_QDQ_OPSET = 19  # the first in which Q/DQ nodes accept FP16
HEAD_NAME_PREFIX = "head/"  # marks the nodes of a classifier from `edge teach` that need float


def get_operator_types(model: ModelProto) -> set[str]:
    return {node.op_type for node in model.graph.node}


def count_unsupported_operators(model: ModelProto) -> Counter[str]:
    """Count the operators that TensorRT rejects: integer kernels, and onnxruntime's com.microsoft domain."""
    return Counter(
        node.op_type for node in model.graph.node if node.op_type in INTEGER_OPERATORS or node.domain == "com.microsoft"
    )


def upgrade_opset(model: ModelProto, min_version: int) -> ModelProto:
    """Return `model`, converted to opset `min_version` if its own is older."""
    if max(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")) >= min_version:
        return model
    return onnx.version_converter.convert_version(model, min_version)


def assign_unique_node_names(model: ModelProto) -> None:
    """Give every node a unique name, since nodes are excluded from quantisation by name."""
    name_counts = Counter(node.name for node in model.graph.node)
    for index, node in enumerate(model.graph.node):
        if not node.name or name_counts[node.name] > 1:
            node.name = f"{node.op_type}_{index}"


def find_head_nodes(model: ModelProto) -> list[str]:
    """Return the names of the nodes from each branch's last convolution to the outputs.

    These combine pixel coordinates with scores, which one quantisation scale cannot represent.
    """
    producers = {output: node for node in model.graph.node for output in node.output}

    def has_softmax_input(node: Any) -> bool:
        producer = producers.get(node.input[0])
        return producer is not None and (
            producer.op_type == "Softmax" or (producer.op_type == "Transpose" and has_softmax_input(producer))
        )

    head: dict[str, None] = {}
    pending_tensors = [output.name for output in model.graph.output]
    while pending_tensors:
        node = producers.get(pending_tensors.pop())
        if node is None or node.name in head:
            continue
        head[node.name] = None
        # A convolution over a softmax is the box distribution's expectation: part of decoding, not a branch's end.
        if node.op_type != "Shape" and (node.op_type != "Conv" or has_softmax_input(node)):
            pending_tensors += node.input
    return list(head | {node.name: None for node in model.graph.node if node.name.startswith(HEAD_NAME_PREFIX)})


def find_qdq_violations(model: ModelProto) -> Iterator[str]:
    """Yield a message for each Q/DQ node that violates TensorRT's quantisation rules."""
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    constants |= {node.output[0]: node.attribute[0].t for node in model.graph.node if node.op_type == "Constant"}
    weights = set(constants) | {
        node.output[0] for node in model.graph.node if node.op_type == "QuantizeLinear" and node.input[0] in constants
    }
    for node in model.graph.node:
        if node.op_type not in QDQ_OPERATORS:
            continue
        if len(node.input) < 3 or not set(node.input[1:]) <= constants.keys():
            yield f"{node.name} has no constant scale and zero point"
            continue
        scale, zero_point = (numpy_helper.to_array(constants[name]) for name in node.input[1:])
        if zero_point.dtype != np.int8:
            yield f"{node.name} is {zero_point.dtype}, not int8"
        elif zero_point.any():
            yield f"{node.name} has a zero point other than 0"
        elif not (scale > 0).all():
            yield f"{node.name} has a scale that is not positive"
        elif scale.size > 1 and node.input[0] not in weights:
            yield f"{node.name} scales an activation per channel"


def convert_to_half_precision(model: ModelProto) -> ModelProto:
    """Convert to FP16 for TensorRT 11, which takes precision from the graph. Decoding, inputs and outputs stay FP32.

    In an INT8 graph this converts the Q/DQ scales, and every layer that is not quantised.
    """
    if model.graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT16:
        return model
    load_onnxruntime()
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    if get_operator_types(model) & QDQ_OPERATORS:
        model = upgrade_opset(model, HALF_QDQ_OPSET)
    assign_unique_node_names(model)
    converted: ModelProto = convert_float_to_float16(model, keep_io_types=True, node_block_list=find_head_nodes(model))
    # onnxruntime 1.30 emits an identical Cast node for each consumer of a tensor, which is invalid ONNX.
    unique_nodes = list({node.SerializeToString(): node for node in converted.graph.node}.values())
    del converted.graph.node[:]
    converted.graph.node.extend(unique_nodes)
    OnnxModel.graph_topological_sort(converted.graph)  # the converter appends its Cast nodes out of order
    onnx.checker.check_model(converted)
    return converted
