"""Preprocess on the GPU: the kernel launches and buffers that convert a frame's ROI to the engine's input tensor."""

from typing import NamedTuple

import numpy as np

from edge.core.arrays import ImageArray, IntArray
from edge.core.frame import Frame
from edge.core.roi import Roi
from edge.inference.backends.tensorrt.device import DeviceBuffer, DevicePointer, Gpu, StreamOperation
from edge.inference.backends.tensorrt.kernel_source import PIXEL_FORMATS, STATE_INT_COUNT, THIRD_PLANE_TYPES
from edge.inference.spec import ModelSpec
from edge.preprocessing.letterbox import Letterbox
from edge.preprocessing.modes import LEVEL_TRANSFORMS

_FILTER_KERNELS = {"gggau": "filter_gaussian", "gglog": "filter_laplacian", "gggabor": "filter_gabor"}


class MappedFrame(NamedTuple):
    """A frame in memory that the GPU can read."""

    pointer: DevicePointer
    pixel_format: str
    stride_bytes: int
    limited_range: bool
    width_px: int
    height_px: int


class FrameMapper:
    """Makes frames readable by the GPU, through a staging buffer if they are not already in mapped memory."""

    def __init__(self, gpu: Gpu, *, needs_colour: bool) -> None:
        self._gpu = gpu
        self._needs_colour = needs_colour
        self._staging_buffer: ImageArray = np.empty(0, np.uint8)

    def map_frame(self, frame: Frame) -> MappedFrame:
        """Return the device view of `frame`. A staged copy is valid until the next call."""
        pixels = frame.buffer
        pixel_format = frame.pixel_format
        limited_range = frame.limited_range
        pointer = (
            None
            if pixel_format == "MJPEG" or not pixels[0].flags.c_contiguous
            else self._gpu.get_device_pointer(pixels)
        )
        if pointer is None:
            if not self._needs_colour:  # measurement needs the luma anyway, and it is the smallest copy
                pixels, pixel_format, limited_range = frame.get_luma(), "GREY", False
            elif pixel_format == "MJPEG":
                pixels, pixel_format = frame.get_bgr(), "BGR"
            if self._staging_buffer.size < pixels.size:
                self._staging_buffer = self._gpu.allocate_mapped_array((pixels.size,))
            staged = self._staging_buffer[: pixels.size].reshape(pixels.shape)
            staged[:] = pixels
            pixels = staged
            pointer = self._gpu.get_device_pointer(staged)
        assert pointer is not None
        return MappedFrame(pointer, pixel_format, pixels.strides[0], limited_range, frame.width_px, frame.height_px)


class _Planes(NamedTuple):
    """A rectangular view of planar uint8 data on the device."""

    pointer: DevicePointer
    pitch_bytes: int
    plane_step_bytes: int
    size: tuple[int, int]

    def crop_to_roi(self, roi: Roi) -> "_Planes":
        return self._replace(
            pointer=self.pointer.add_offset(roi.top * self.pitch_bytes + roi.left), size=(roi.width_px, roi.height_px)
        )


class GpuPreprocessor:
    """The GPU equivalent of `Preprocessor`, for one frame size and one letterbox."""

    def __init__(
        self, gpu: Gpu, spec: ModelSpec, letterbox: Letterbox, frame_size_px: tuple[int, int], dtype: type
    ) -> None:
        self._gpu = gpu
        self._spec = spec
        self._letterbox = letterbox
        self._buffers: list[DeviceBuffer] = []
        self._launches: list[StreamOperation] = []
        self.state = self._allocate_buffer(4 * STATE_INT_COUNT)
        self.tensor = self._allocate_buffer(
            spec.plane_count * letterbox.width_px * letterbox.height_px * np.dtype(dtype).itemsize
        )
        self._source_roi = letterbox.roi if spec.resizes_first else Roi(0, 0, *frame_size_px)
        self._source_planes = self._allocate_planes((self._source_roi.width_px, self._source_roi.height_px))
        if spec.resizes_first:
            planes = self._add_reconstruction(self._add_resize(self._source_planes, 3 if spec.channels == "rgb" else 1))
        else:
            planes = self._add_resize(self._add_reconstruction(self._source_planes).crop_to_roi(letterbox.roi), 3)
        self._add_tensor_fill(planes, dtype)

    def prepare_launches(self, frame: MappedFrame) -> list[StreamOperation]:
        """Return the launches, in order, that fill `tensor` from `frame`."""
        roi = self._source_roi
        read_launch = self._gpu.prepare_launch(
            *(
                "read_frame",
                self._source_planes.size,
                frame.pointer,
                PIXEL_FORMATS.index(frame.pixel_format),
                frame.stride_bytes,
            ),
            *(frame.height_px, frame.limited_range, roi.left, roi.top, *self._source_planes.size),
            *(self._spec.channels == "rgb", self._source_planes.pointer, self.state),
        )
        return [read_launch, *self._launches]

    def _allocate_buffer(self, size_bytes: int) -> DevicePointer:
        self._buffers.append(self._gpu.allocate_buffer(size_bytes))
        return self._buffers[-1].pointer

    def _upload_table(self, table: IntArray) -> DevicePointer:
        self._buffers.append(self._gpu.upload_array(table))
        return self._buffers[-1].pointer

    def _allocate_planes(self, size: tuple[int, int]) -> _Planes:
        return _Planes(self._allocate_buffer(3 * size[0] * size[1]), size[0], size[0] * size[1], size)

    def _add_launch(self, kernel: str, size: tuple[int, int], *arguments: float, plane_count: int = 1) -> None:
        self._launches.append(self._gpu.prepare_launch(kernel, size, *arguments, plane_count=plane_count))

    def _add_resize(self, source: _Planes, plane_count: int) -> _Planes:
        """Add the launch that resizes `plane_count` planes to the letterbox's content size, and return its output."""
        size = (self._letterbox.content_roi.width_px, self._letterbox.content_roi.height_px)
        if source.size == size:
            return source
        resized = self._allocate_planes(size)
        if self._letterbox.uses_area_interpolation:
            self._add_launch(
                "resize_area", size, *source[:3], *source.size, *size, resized.pointer, plane_count=plane_count
            )
        else:
            taps = np.vstack(
                [
                    _compute_bilinear_taps(source.size[0], size[0], is_horizontal=True),
                    _compute_bilinear_taps(source.size[1], size[1], is_horizontal=False),
                ]
            )
            self._add_launch(
                "resize_bilinear",
                size,
                *source[:3],
                self._upload_table(taps),
                *size,
                resized.pointer,
                plane_count=plane_count,
            )
        return resized

    def _add_reconstruction(self, planes: _Planes) -> _Planes:
        """Add the launches that reconstruct planes 2 and 3 from the gray plane, and return the three planes."""
        mode = self._spec.channels
        size = planes.size
        pixel_count = planes.plane_step_bytes
        if mode in ("rgb", "ggg"):
            return planes if mode == "rgb" else planes._replace(plane_step_bytes=0)
        responses = self._allocate_buffer(8 * pixel_count)  # two float32 planes
        links = DevicePointer(0)
        self._add_launch(
            _FILTER_KERNELS.get(mode, "filter_gradient"), size, planes.pointer, *size, responses, self.state
        )
        if mode == "ggcanny":
            links = self._allocate_buffer(4 * (pixel_count + 1))
            self._add_launch("find_canny_ridges", size, planes.pointer, *size, links)
            self._add_launch("link_canny_ridges", size, *size, links)
        third_plane_type = THIRD_PLANE_TYPES.index({"ggradg": "GRAY", "ggcanny": "EDGES"}.get(mode, "RESPONSE"))
        self._add_launch(
            "normalise_responses", size, planes.pointer, *size, responses, links, self.state, third_plane_type
        )
        return planes

    def _add_tensor_fill(self, planes: _Planes, dtype: type) -> None:
        """Add the launch that letterboxes `planes` into `tensor`, in the model's value range."""
        if self._spec.channel_order == "gray_last":
            planes = planes._replace(
                pointer=planes.pointer.add_offset(2 * planes.plane_step_bytes),
                plane_step_bytes=-planes.plane_step_bytes,
            )
        spec = self._spec
        element_bytes = np.dtype(dtype).itemsize
        values = np.array([np.arange(256) * scale + offset for scale, offset in LEVEL_TRANSFORMS[spec.value_range]])
        levels = values.astype(dtype).view(f"u{element_bytes}").astype(np.uint32)
        letterbox = self._letterbox
        size = (letterbox.width_px, letterbox.height_px)
        self._add_launch(
            *("fill_input", size, *planes[:3], letterbox.content_roi.left, letterbox.content_roi.top, *planes.size),
            *(spec.padding == "edge", self._upload_table(levels), element_bytes),
            *(spec.plane_count, spec.is_channels_last, *size, self.tensor),
        )


def _compute_bilinear_taps(source_px: int, target_px: int, *, is_horizontal: bool) -> IntArray:
    """Return two source indices and their weights per target pixel, rounded as OpenCV does.

    At the image's border, OpenCV treats the two axes differently.
    """
    position = ((np.arange(target_px) + 0.5) * (1 / (target_px / source_px)) - 0.5).astype(np.float32)
    position = np.clip(position, 0, source_px - 1) if is_horizontal else position
    first = np.floor(position)
    indices = np.clip([first, first + 1], 0, source_px - 1)
    return np.column_stack(
        [*indices, np.rint((1 - (position - first)) * 2048), np.rint((position - first) * 2048)]
    ).astype(np.int32)
