"""Assembles an ONNX graph from NumPy arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

INPUT_NAME = "images"
OPSET = 17  # the highest that TensorRT 8.6 parses
IR_VERSION = 8
Outputs = Mapping[str, tuple[str, Sequence[int | None]]]  # by name: the tensor, and its shape after the batch axis


class GraphBuilder:
    """A graph whose input is a batch of square RGB images. A tensor is referred to by its name."""

    def __init__(self, input_px: int) -> None:
        self.input_px = input_px
        self.prefix = "backbone"  # of the names of new nodes. `edge build` keeps those under "head" in floating point
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, onnx.TensorProto] = {}

    def add_node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Append a node and return its output. An input that is not a tensor's name becomes a constant."""
        name = f"{self.prefix}/{operator}_{len(self._nodes)}"
        input_names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        self._nodes.append(helper.make_node(operator, input_names, [name], name, **attributes))
        return name

    def create_model(self, outputs: Outputs) -> onnx.ModelProto:
        """Return the model that computes `outputs` and nothing else."""
        nodes = [
            helper.make_node("Identity", [tensor], [name], f"head/{name}") for name, (tensor, _) in outputs.items()
        ]
        required = {tensor for tensor, _ in outputs.values()}
        for node in reversed(self._nodes):
            if node.output[0] in required:
                required.update(node.input)
                nodes.append(node)
        graph = helper.make_graph(
            nodes[::-1],
            "classifier",
            [_describe_tensor(INPUT_NAME, (3, self.input_px, self.input_px))],
            [_describe_tensor(name, shape) for name, (_, shape) in outputs.items()],
            [constant for name, constant in self._constants.items() if name in required],
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)

    def _add_constant(self, value: Any) -> str:
        array = np.asarray(value)
        name = f"{self.prefix}/constant_{len(self._constants)}"
        self._constants[name] = numpy_helper.from_array(
            array.astype(np.float32 if array.dtype.kind == "f" else np.int64), name
        )
        return name


def _describe_tensor(name: str, shape: Sequence[int | None]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *shape])
