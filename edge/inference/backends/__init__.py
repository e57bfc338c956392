"""Inference backends: onnxruntime on the CPU, and TensorRT."""
