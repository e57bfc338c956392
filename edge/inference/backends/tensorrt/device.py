"""Access the GPU through pycuda: the primary context, one stream, the compiled kernels and memory allocation."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property, partial
from math import ceil, prod
from mmap import PAGESIZE
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary, finalize, ref

import numpy as np
from numpy.typing import DTypeLike, NDArray

from edge.core.errors import InputError, MachineFault
from edge.inference.backends.tensorrt.kernel_source import THREAD_BLOCK_SHAPE, generate_kernel_source

StreamOperation = Callable[[], None]  # enqueues work on the stream
# Every live mapped allocation, by host address.
_mapped_arrays: WeakValueDictionary[int, NDArray[Any]] = WeakValueDictionary()


class GpuUnavailableError(InputError):
    """The GPU, or a library that it needs, is missing."""


class DevicePointer(int):
    """A device address. The type distinguishes it from a kernel's integer arguments."""

    def add_offset(self, offset_bytes: int) -> "DevicePointer":
        return DevicePointer(self + offset_bytes)


class DeviceBuffer:
    """Device memory, freed with its last reference."""

    def __init__(self, allocation: Any) -> None:
        self._allocation = allocation
        self.pointer = DevicePointer(int(allocation))


@cache
def _get_primary_context() -> tuple[Any, Any, Any]:
    """Return pycuda's driver module, device 0 and its primary context.

    TensorRT uses the primary context; pycuda.autoinit would create another.
    """
    try:
        import pycuda.driver as cuda
    except ImportError as error:
        raise GpuUnavailableError(f"pycuda cannot be loaded ({error}). On a Jetson, follow docs/jetson.md.") from error
    try:
        cuda.init()
        device = cuda.Device(0)
        context = device.retain_primary_context()
    except cuda.Error as error:
        raise GpuUnavailableError(
            f"There is no usable GPU ({error}). On a Jetson, check that you are in the video group."
        ) from error
    # pycuda's destructor would release it with the wrong call. At exit, finalisers registered later run first.
    finalize(cuda, context.detach)
    return cuda, device, context


class Gpu:
    """A CUDA stream on device 0. In any thread, every CUDA call and deallocation must be inside `activate_context`."""

    def __init__(self) -> None:
        self.cuda, self.device, self._context = _get_primary_context()
        self.name: str = self.device.name()
        self.capability = "{}.{}".format(*self.device.compute_capability())
        self._frame_buffers: list[NDArray[Any]] = []

    @contextmanager
    def activate_context(self) -> Iterator[None]:
        """Push the CUDA context for the duration of the block, and convert CUDA errors to `MachineFault`.

        A context left on the stack aborts the process at exit.
        """
        try:
            self._context.push()
            try:
                yield
            finally:
                self._context.pop()
        except self.cuda.Error as error:
            raise MachineFault(
                f"The GPU failed ({error}). Check its free memory and the kernel log, then restart."
            ) from error

    @cached_property
    def stream(self) -> Any:
        return self.cuda.Stream(1)  # non-blocking: it never waits on the default stream

    @cached_property
    def _kernels(self) -> Any:
        from pycuda.compiler import compile as compile_cubin

        # A Jetson has nvcc, but not on its PATH.
        nvcc = shutil.which("nvcc") or shutil.which(
            "nvcc", path=Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
        )
        if nvcc is None:
            raise GpuUnavailableError(
                "nvcc is needed to compile the CUDA kernels. Install nvidia-jetpack, or set CUDA_HOME."
            )
        try:
            return self.cuda.module_from_buffer(compile_cubin(generate_kernel_source(), nvcc=nvcc, no_extern_c=True))
        except self.cuda.CompileError as error:
            raise GpuUnavailableError(
                f"{nvcc} cannot compile the CUDA kernels; check that it came with this JetPack.\n{error.stderr}"
            ) from error

    def close(self) -> None:
        with self.activate_context():
            self._frame_buffers.clear()
            for name in ("stream", "_kernels"):
                vars(self).pop(name, None)

    def prepare_launch(
        self, name: str, size: tuple[int, int], *arguments: float, plane_count: int = 1
    ) -> StreamOperation:
        """Return a reusable launch of kernel `name`, with one thread per pixel of `size` (width, height)."""
        argument_types = [
            "P" if isinstance(value, DevicePointer) else "f" if isinstance(value, float) else "i" for value in arguments
        ]
        grid = (ceil(size[0] / THREAD_BLOCK_SHAPE[0]), ceil(size[1] / THREAD_BLOCK_SHAPE[1]), plane_count)
        values = [value if isinstance(value, float) else int(value) for value in arguments]
        return partial(
            self._kernels.get_function(name).prepare(argument_types).prepared_async_call,
            grid,
            THREAD_BLOCK_SHAPE,
            self.stream,
            *values,
        )

    def allocate_buffer(self, size_bytes: int) -> DeviceBuffer:
        return DeviceBuffer(self.cuda.mem_alloc(max(size_bytes, 1)))

    def upload_array(self, array: NDArray[Any]) -> DeviceBuffer:
        buffer = self.allocate_buffer(array.nbytes)
        # On `self.stream`: a synchronous copy may return while in flight, and is not ordered before that stream's work.
        self.cuda.memcpy_htod_async(int(buffer.pointer), np.ascontiguousarray(array), self.stream)
        return buffer

    def allocate_mapped_array(self, shape: tuple[int, ...], dtype: DTypeLike = np.uint8) -> NDArray[Any]:
        """Return pinned host memory that kernels read and write in place, without a copy."""
        flags = self.cuda.host_alloc_flags.DEVICEMAP
        base_array = self.cuda.pagelocked_empty(prod(shape) * np.dtype(dtype).itemsize, np.uint8, mem_flags=flags)
        _mapped_arrays[base_array.ctypes.data] = base_array
        return np.asarray(base_array.view(dtype).reshape(shape))

    def allocate_frame_memory(self, size_bytes: int) -> NDArray[np.uint8]:
        """Return page-aligned mapped memory for a camera's buffers. The context need not be active."""
        with self.activate_context():
            # Free the buffers that closed cameras no longer reference, now that the context is active.
            references = [ref(base_array) for base_array in self._frame_buffers]
            self._frame_buffers.clear()
            self._frame_buffers += [base_array for reference in references if (base_array := reference()) is not None]
            unaligned = self.allocate_mapped_array((size_bytes + PAGESIZE,))
            self._frame_buffers.append(_mapped_arrays[unaligned.ctypes.data])
        return unaligned[-unaligned.ctypes.data % PAGESIZE :][:size_bytes]

    @staticmethod
    def get_device_pointer(array: NDArray[Any]) -> DevicePointer | None:
        """Return the device address of `array`, or None if it is not in mapped memory."""
        address = array.ctypes.data
        for start, base_array in _mapped_arrays.items():
            if start <= address < start + base_array.nbytes:
                allocation: Any = base_array.base
                return DevicePointer(allocation.get_device_pointer() + address - start)
        return None

    def get_free_bytes(self) -> int:
        return int(self.cuda.mem_get_info()[0])
