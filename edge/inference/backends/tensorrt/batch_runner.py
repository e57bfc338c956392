"""Run a TensorRT engine on batches of tensors in host memory, as a classifier needs."""

import threading
import weakref
from collections.abc import Mapping, Sequence
from math import prod
from pathlib import Path

import numpy as np

from edge.core.arrays import FloatArray
from edge.inference.backends.tensorrt.device import DeviceBuffer, Gpu
from edge.inference.backends.tensorrt.engine_file import EngineFile
from edge.inference.backends.tensorrt.runner import EngineRunner, TensorBinding
from edge.inference.network import add_error_context


class EngineBatchRunner:
    """A `BatchRunner` on TensorRT. It is thread-safe, and `close` frees its device resources."""

    def __init__(self, path: Path) -> None:
        engine_file = EngineFile.read(path)
        self.metadata: Mapping[str, str] = engine_file.metadata
        self._gpu = gpu = Gpu()
        self._lock = threading.Lock()
        self._bindings: dict[tuple[int, ...], TensorBinding] = {}
        with gpu.activate_context(), add_error_context(path):
            self._runner = runner = EngineRunner(gpu, engine_file)
            # A list, so that the finaliser can free the buffer while the context is active.
            self._input_buffers = [
                gpu.allocate_buffer(prod(runner.max_input_shape) * np.dtype(runner.input_type).itemsize)
            ]
        self.input_shape: Sequence[int | str | None] = runner.input_shape
        self.close = weakref.finalize(self, _release_resources, gpu, runner, self._bindings, self._input_buffers)

    def run_batch(self, tensor: FloatArray) -> list[FloatArray]:
        """Return the outputs for a float32 NCHW `tensor`."""
        gpu, runner = self._gpu, self._runner
        with self._lock, gpu.activate_context():
            if tensor.shape not in self._bindings:
                self._bindings[tensor.shape] = runner.create_binding(tensor.shape, self._input_buffers[0].pointer)
            binding = self._bindings[tensor.shape]
            if runner.active_binding is not binding:
                runner.bind_tensors(binding)
            converted: FloatArray = np.ascontiguousarray(tensor, runner.input_type)
            gpu.cuda.memcpy_htod_async(int(binding.input_pointer), converted, gpu.stream)
            runner.enqueue_inference()
            arrays: list[FloatArray] = [np.empty(output.shape, output.dtype) for output in binding.outputs]
            for array, output in zip(arrays, binding.outputs, strict=True):
                gpu.cuda.memcpy_dtoh_async(array, int(output.buffer.pointer), gpu.stream)
            gpu.stream.synchronize()
            return arrays


def _release_resources(
    gpu: Gpu, runner: EngineRunner, bindings: dict[tuple[int, ...], TensorBinding], buffers: list[DeviceBuffer]
) -> None:
    with gpu.activate_context():
        gpu.stream.synchronize()
        runner.close()
        bindings.clear()
        buffers.clear()
    gpu.close()
