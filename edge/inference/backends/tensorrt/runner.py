"""Run a TensorRT engine through the named-tensor API of 8.6 to 11, which reports failure as False or None."""

from dataclasses import dataclass
from functools import cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from edge.core.errors import InputError, MachineFault
from edge.inference.backends.tensorrt.device import DeviceBuffer, DevicePointer, Gpu, GpuUnavailableError
from edge.inference.backends.tensorrt.engine_file import EngineFile
from edge.inference.layouts import sort_output_names

MIN_TENSORRT_VERSION = (8, 6)
_FLOAT_TYPES: dict[str, type] = {"FLOAT": np.float32, "HALF": np.float16}  # trt.nptype fails on newer NumPy
_INPUT_TYPES = {**_FLOAT_TYPES, "UINT8": np.uint8}


@cache
def load_tensorrt() -> tuple[Any, Any]:
    """Return the tensorrt module and the process's only logger, which must outlive every other TensorRT object."""
    try:
        import tensorrt
    except ImportError as error:
        raise GpuUnavailableError(
            f"TensorRT cannot be loaded ({error}). It comes with JetPack: create the venv with --system-site-packages."
        ) from error
    if parse_major_minor(tensorrt.__version__) < MIN_TENSORRT_VERSION:
        raise GpuUnavailableError(f"TensorRT {tensorrt.__version__} is too old. Flash JetPack 6 or newer.")
    logger = tensorrt.Logger(tensorrt.Logger.ERROR)
    tensorrt.init_libnvinfer_plugins(logger, "")
    return tensorrt, logger


def parse_major_minor(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")[:2]))


class OutputTensor(NamedTuple):
    buffer: DeviceBuffer
    shape: tuple[int, ...]
    dtype: type


@dataclass(frozen=True)
class TensorBinding:
    """The device buffers for one input shape."""

    input_shape: tuple[int, ...]
    input_pointer: DevicePointer
    outputs: list[OutputTensor]


class EngineRunner:
    """A deserialised engine and its execution context. Create, use and close it with the CUDA context active."""

    def __init__(self, gpu: Gpu, engine_file: EngineFile) -> None:
        self._gpu = gpu
        try:
            self._load_engine(engine_file)
        except BaseException:
            self.close()  # while the CUDA context is active, not when the traceback is released
            raise

    def _load_engine(self, engine_file: EngineFile) -> None:
        trt, logger = load_tensorrt()
        gpu = self._gpu
        remedy = f"An engine runs only where it was built. Build it here: {engine_file.rebuild_command}"
        build_info = engine_file.build_info
        environment = (trt.__version__, gpu.name, gpu.capability)
        if build_info and (build_info.tensorrt, build_info.gpu, build_info.capability) != environment:
            raise InputError(
                f"it was built with TensorRT {build_info.tensorrt} on {build_info.gpu}, "
                f"and this is TensorRT {trt.__version__} on {gpu.name}. {remedy}"
            )
        self._runtime = trt.Runtime(logger)
        self._engine = self._runtime.deserialize_cuda_engine(engine_file.plan)
        if self._engine is None:
            raise InputError(f"TensorRT {trt.__version__} on {gpu.name} cannot load it. {remedy}")
        self._context = self._engine.create_execution_context()
        if self._context is None:
            raise MachineFault("The GPU has too little free memory for the engine. Stop other processes that use it.")
        names = [self._engine.get_tensor_name(index) for index in range(self._engine.num_io_tensors)]
        input_names = [name for name in names if self._engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT]
        self._output_names = sort_output_names(name for name in names if name not in input_names)
        types = [self._engine.get_tensor_dtype(name).name for name in (*input_names, *self._output_names)]
        if len(input_names) != 1 or len(types) < 2 or types[0] not in _INPUT_TYPES or types[1] not in _FLOAT_TYPES:
            raise InputError(
                f"expected one image input and a float output, not {len(input_names)} inputs and types {types}. "
                f"Build it with: {engine_file.rebuild_command}"
            )
        self._input_name = input_names[0]
        self.input_type = _INPUT_TYPES[types[0]]
        # No decoder reads an output of another type, so it only needs a buffer that is large enough.
        self._output_types = [_FLOAT_TYPES.get(name, np.int64) for name in types[1:]]
        self.input_shape = tuple(self._engine.get_tensor_shape(self._input_name))
        self.output_shapes = [tuple(self._engine.get_tensor_shape(name)) for name in self._output_names]
        self.max_input_shape = self.input_shape
        if -1 in self.input_shape:
            self.max_input_shape = tuple(self._engine.get_tensor_profile_shape(self._input_name, 0)[2])
        self.active_binding: TensorBinding | None = None

    def resolve_output_shapes(self, input_shape: tuple[int, ...]) -> list[tuple[int, ...]]:
        """Set the input shape, which invalidates the active binding, and return the shape of each output."""
        self.active_binding = None
        if not self._context.set_input_shape(self._input_name, input_shape):
            raise InputError(
                f"The engine does not accept an input of shape {list(input_shape)}. Build it with `edge build`."
            )
        shapes = [tuple(self._context.get_tensor_shape(name)) for name in self._output_names]
        if any(size < 0 for shape in shapes for size in shape):
            raise InputError("The engine's output shape is data-dependent. Export the model without NMS.")
        return shapes

    def create_binding(self, input_shape: tuple[int, ...], input_pointer: DevicePointer) -> TensorBinding:
        """Allocate the output buffers for `input_shape`."""
        shapes = self.resolve_output_shapes(input_shape)
        outputs = [
            OutputTensor(self._gpu.allocate_buffer(prod(shape) * np.dtype(dtype).itemsize), shape, dtype)
            for shape, dtype in zip(shapes, self._output_types, strict=True)
        ]
        return TensorBinding(input_shape, input_pointer, outputs)

    def bind_tensors(self, binding: TensorBinding) -> None:
        """Make `binding` active. This invalidates any graph captured from `enqueue_inference` with another binding."""
        self.resolve_output_shapes(binding.input_shape)
        pointers = [binding.input_pointer, *(output.buffer.pointer for output in binding.outputs)]
        for name, pointer in zip([self._input_name, *self._output_names], pointers, strict=True):
            if not self._context.set_tensor_address(name, int(pointer)):
                raise MachineFault(f"TensorRT rejected the address of tensor {name}. Build the engine again.")
        self.active_binding = binding

    def enqueue_inference(self) -> None:
        if not self._context.execute_async_v3(self._gpu.stream.handle):
            raise MachineFault("TensorRT could not run the engine. Check the GPU's free memory, then restart.")

    def close(self) -> None:
        """Release each TensorRT object before the object that created it."""
        self.active_binding = None
        self._context = None
        self._engine = None
        self._runtime = None
