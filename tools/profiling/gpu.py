"""Time the CUDA kernels in isolation, from a BGR frame in mapped memory to a float32 tensor on the device."""

from functools import partial

import numpy as np

from edge.config.model import ModelConfig
from edge.core.arrays import ImageArray
from edge.core.frame import Frame
from edge.core.roi import Roi
from edge.inference.backends.tensorrt.device import Gpu, StreamOperation
from edge.inference.backends.tensorrt.graph import GraphLauncher
from edge.inference.backends.tensorrt.preprocessor import FrameMapper, GpuPreprocessor
from edge.inference.spec import read_model_spec
from edge.preprocessing.letterbox import Letterbox
from edge.preprocessing.modes import ChannelMode

BYTES_PER_PIXEL = 3 + 3 * 4  # the minimum read and written


class CudaReconstruction:
    """Reconstructs the channels of one image on the GPU. Create, call and delete it with the GPU's context active."""

    def __init__(self, gpu: Gpu, bgr: ImageArray, mode: ChannelMode) -> None:
        self.gpu = gpu
        self.shape = (3, *bgr.shape[:2])
        roi = Roi(0, 0, bgr.shape[1], bgr.shape[0])
        spec = read_model_spec(
            {}, [1, *self.shape], [1, 5, 1], ModelConfig(channels=mode, class_names=("any",), layout="yolov8")
        )
        self._frame = gpu.allocate_mapped_array(bgr.shape)
        self._frame[:] = bgr
        size_px = (roi.width_px, roi.height_px)
        self.feed = GpuPreprocessor(
            gpu, spec, Letterbox(roi, roi, *size_px, uses_area_interpolation=False), size_px, np.float32
        )
        self.mapped_frame = FrameMapper(gpu, needs_colour=True).map_frame(Frame.from_image(self._frame))
        self.enqueue = GraphLauncher(gpu, self.feed.prepare_launches(self.mapped_frame))

    def __call__(self) -> None:
        self.enqueue()
        self.gpu.stream.synchronize()

    def compute_planes(self) -> ImageArray:
        """Run the kernels, and return their output as uint8 planes on the host."""
        self()
        tensor = np.empty(self.shape, np.float32)
        self.gpu.cuda.memcpy_dtoh(tensor, int(self.feed.tensor))
        return np.asarray(np.rint(tensor * 255), np.uint8)


def time_kernels(reconstruction: CudaReconstruction, call_count: int) -> tuple[float, float]:
    """Return the ms per call, and its lower bound: a device-to-device copy with the same memory traffic."""
    gpu = reconstruction.gpu
    half_bytes = reconstruction.shape[1] * reconstruction.shape[2] * BYTES_PER_PIXEL // 2
    source, target = gpu.allocate_buffer(half_bytes), gpu.allocate_buffer(half_bytes)
    copy = partial(gpu.cuda.memcpy_dtod_async, int(target.pointer), int(source.pointer), half_bytes, gpu.stream)
    return measure_device_ms(gpu, reconstruction.enqueue, call_count), measure_device_ms(gpu, copy, call_count)


def measure_device_ms(gpu: Gpu, enqueue: StreamOperation, call_count: int) -> float:
    """Return the mean time of `call_count` consecutive calls on `gpu.stream`, by CUDA events."""
    for _ in range(2):  # a `GraphLauncher` captures its graph on the second call
        enqueue()
    start = gpu.cuda.Event().record(gpu.stream)
    for _ in range(call_count):
        enqueue()
    return float(gpu.cuda.Event().record(gpu.stream).synchronize().time_since(start)) / call_count
