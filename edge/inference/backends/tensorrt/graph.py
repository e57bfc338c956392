"""Replace many kernel launches with one CUDA graph. pycuda has no graph API, so the driver is called by ctypes."""

import ctypes
from collections.abc import Sequence
from ctypes import byref, c_ulonglong, c_void_p
from functools import cache

from edge.core.errors import MachineFault
from edge.inference.backends.tensorrt.device import Gpu, StreamOperation

CAPTURE_MODE_THREAD_LOCAL = 1  # other threads can use CUDA during the capture


@cache
def _load_driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


class GraphLauncher:
    """Enqueues `steps` directly on the first call, as TensorRT requires, then as a graph if the capture succeeds."""

    def __init__(self, gpu: Gpu, steps: Sequence[StreamOperation]) -> None:
        self._gpu = gpu
        self._steps = steps
        self._call_count = 0
        self._executable = c_void_p()

    @property
    def is_graph(self) -> bool:
        return bool(self._executable)

    def __call__(self) -> None:
        self._call_count += 1
        if self._call_count == 2:
            self._capture_graph()
        if not self._executable:
            self._enqueue_steps()
        elif status := _load_driver().cuGraphLaunch(self._executable, c_void_p(self._gpu.stream.handle)):
            raise MachineFault(f"cuGraphLaunch failed (CUDA error {status}). Check the kernel log, then restart.")

    def __del__(self) -> None:
        if self._executable:
            _load_driver().cuGraphExecDestroy(self._executable)

    def _enqueue_steps(self) -> None:
        for step in self._steps:
            step()

    def _capture_graph(self) -> None:
        """Capture the steps as an executable graph. On failure, later calls enqueue them directly."""
        driver = _load_driver()
        stream = c_void_p(self._gpu.stream.handle)
        graph = c_void_p()
        executable = c_void_p()
        if driver.cuStreamBeginCapture_v2(stream, CAPTURE_MODE_THREAD_LOCAL):
            return
        try:
            self._enqueue_steps()
            is_complete = True
        except (MachineFault, self._gpu.cuda.Error):
            is_complete = False  # the capture may still report success, with a graph that would replay stale output
        finally:
            status = driver.cuStreamEndCapture(stream, byref(graph))
        if (
            is_complete
            and not status
            and not driver.cuGraphInstantiateWithFlags(byref(executable), graph, c_ulonglong(0))
        ):
            self._executable = executable
        if graph:
            driver.cuGraphDestroy(graph)
