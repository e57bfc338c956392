"""The TensorRT backend: CUDA kernels for preprocessing and score filtering, around an engine."""
