"""`edge build`: from ONNX to a TensorRT engine, or to INT8 for the CPU."""
