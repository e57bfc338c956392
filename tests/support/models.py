"""Tiny ONNX models in Ultralytics' export format."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

ULTRALYTICS_METADATA = {
    "author": "Ultralytics",
    "task": "detect",
    "names": "{0: 'cap', 1: 'stem'}",
    "imgsz": "[64, 64]",
    "stride": "32",
}


def write_model(
    path, rows, metadata=ULTRALYTICS_METADATA, is_fields_first=True, dtype=np.float32, hides_output_shape=False
):
    """Write a model that outputs `rows` for any 64x64 input. By default a row is centre, size and per-class scores."""
    output = np.array(rows, dtype)[None].transpose((0, 2, 1) if is_fields_first else (0, 1, 2))
    element = helper.np_dtype_to_tensor_dtype(output.dtype)
    constants = [numpy_helper.from_array(output, "rows"), numpy_helper.from_array(np.array(output.shape), "shape")]
    nodes = [helper.make_node("Identity", ["rows"], ["output0"])]
    if hides_output_shape:  # compute the shape from the input, as a dynamic export does
        constants.append(numpy_helper.from_array(np.array(0), "zero"))
        nodes = [
            helper.make_node("ReduceMin", ["images"], ["minimum"], keepdims=0),
            helper.make_node("Cast", ["minimum"], ["minimum_int"], to=TensorProto.INT64),
            helper.make_node("Mul", ["minimum_int", "zero"], ["zero_offset"]),
            helper.make_node("Add", ["shape", "zero_offset"], ["dynamic_shape"]),
            helper.make_node("Reshape", ["rows", "dynamic_shape"], ["output0"]),
        ]
    graph = helper.make_graph(
        nodes,
        "fixed",
        [helper.make_tensor_value_info("images", element, [1, 3, 64, 64])],
        [helper.make_tensor_value_info("output0", element, ["a", "b", "c"] if hides_output_shape else output.shape)],
        constants,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, metadata)
    onnx.save(model, path)
    return path
