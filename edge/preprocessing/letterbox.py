"""Convert a frame's ROI to the network's input tensor, and map the network's boxes back to the frame."""

from dataclasses import dataclass
from math import ceil

import cv2
import numpy as np

from edge.core.arrays import FloatArray, ImageArray
from edge.core.buffers import BufferPool
from edge.core.frame import Frame
from edge.core.roi import Roi
from edge.inference.spec import ModelSpec
from edge.preprocessing.modes import LEVEL_TRANSFORMS
from edge.preprocessing.reconstruction import reconstruct_into

PADDING_VALUE = 114


@dataclass(frozen=True)
class Letterbox:
    """The position of the resized ROI within the network input, with Ultralytics' rounding."""

    roi: Roi
    content_roi: Roi
    width_px: int
    height_px: int
    uses_area_interpolation: bool  # instead of bilinear sampling

    @classmethod
    def from_roi(cls, roi: Roi, scale: float, spec: ModelSpec) -> "Letterbox":
        """Compute the letterbox for `roi`, resized by `scale` and padded to the model's input size or stride."""
        content_width, content_height = max(1, round(roi.width_px * scale)), max(1, round(roi.height_px * scale))
        if spec.layout.is_detr:
            side_px = ceil(max(content_width, content_height) / spec.stride_px) * spec.stride_px
            content_width, content_height = spec.fixed_size_px or (side_px, side_px)
        width_px, height_px = spec.fixed_size_px or (
            ceil(content_width / spec.stride_px) * spec.stride_px,
            ceil(content_height / spec.stride_px) * spec.stride_px,
        )
        # Bilinear sampling skips pixels when it downscales by more than 2. Other models were trained with that
        # aliasing; a model that declares its item sizes was trained without it.
        uses_area_interpolation = (
            spec.item_size_range_px is not None
            and min(roi.width_px / content_width, roi.height_px / content_height) > 2
        )
        left, top = (width_px - content_width) // 2, (height_px - content_height) // 2
        if spec.layout.is_padded_at_end:
            left = top = 0
        return cls(
            roi,
            Roi(left, top, left + content_width, top + content_height),
            width_px,
            height_px,
            uses_area_interpolation,
        )

    @property
    def frame_px_per_input_px(self) -> FloatArray:
        """The ratio along x and along y."""
        roi, content = self.roi, self.content_roi
        return np.array([roi.width_px / content.width_px, roi.height_px / content.height_px])

    def to_frame_coordinates(self, coordinates_px: FloatArray, *, clip: bool = True) -> FloatArray:
        """Map points, or (left, top, right, bottom) boxes, from the network input to the frame. Clip to the ROI."""
        points_px = (coordinates_px.reshape(-1, 2) - self.content_roi[:2]) * self.frame_px_per_input_px + self.roi[:2]
        if clip:
            points_px = np.clip(points_px, self.roi[:2], self.roi[2:])
        return np.asarray(points_px.reshape(coordinates_px.shape))


class Preprocessor:
    def __init__(self, spec: ModelSpec, dtype: type = np.float32) -> None:
        self._spec = spec
        self._dtype = dtype
        self._level_transforms = LEVEL_TRANSFORMS[spec.value_range][: spec.plane_count]
        self._buffer_pool = BufferPool()
        self._tensors: dict[Letterbox, tuple[FloatArray, FloatArray]] = {}

    def prepare_tensor(self, frame: Frame, letterbox: Letterbox) -> FloatArray:
        """Return the network's input tensor, valid until the next call with the same letterbox."""
        tensor, converted = self._get_tensors(letterbox)
        planes = self.prepare_planes(frame, letterbox)
        if self._spec.channel_order == "gray_last":
            planes = planes[::-1]
        for plane, target, (scale, offset) in zip(planes, tensor[0], self._level_transforms, strict=False):
            if self._spec.padding == "edge" and plane.shape != target.shape:
                plane = self._pad_with_edge_pixels(plane, letterbox)
            else:
                target = letterbox.content_roi.crop_image(target)
            cv2.addWeighted(plane, scale, plane, 0, offset, dst=target, dtype=cv2.CV_32F)
        if converted is not tensor:
            converted[:] = tensor.transpose(0, 2, 3, 1) if self._spec.is_channels_last else tensor
        return converted

    def _pad_with_edge_pixels(self, plane: ImageArray, letterbox: Letterbox) -> ImageArray:
        content = letterbox.content_roi
        padded = self._buffer_pool.get_array("edge padded", (letterbox.height_px, letterbox.width_px))
        below, right = letterbox.height_px - content.bottom, letterbox.width_px - content.right
        return cv2.copyMakeBorder(plane, content.top, below, content.left, right, cv2.BORDER_REPLICATE, dst=padded)

    def _get_tensors(self, letterbox: Letterbox) -> tuple[FloatArray, FloatArray]:
        """Return the cached padded tensor for `letterbox`, as float32 NCHW and in the model's dtype and order."""
        if letterbox not in self._tensors:
            if len(self._tensors) >= 8:  # bounds memory when image sizes vary
                self._tensors.clear()
            tensor = np.empty((1, self._spec.plane_count, letterbox.height_px, letterbox.width_px), np.float32)
            for plane, (scale, offset) in zip(tensor[0], self._level_transforms, strict=True):
                plane.fill(PADDING_VALUE * scale + offset)
            needs_conversion = self._dtype is not np.float32 or self._spec.is_channels_last
            shape = self._spec.get_input_shape(letterbox.width_px, letterbox.height_px)
            self._tensors[letterbox] = tensor, np.empty(shape, self._dtype) if needs_conversion else tensor
        return self._tensors[letterbox]

    def prepare_planes(self, frame: Frame, letterbox: Letterbox) -> ImageArray:
        """Return the ROI resized and reconstructed but not padded, valid until the next call. Training uses it too."""
        mode = self._spec.channels
        buffer_pool = self._buffer_pool
        image = frame.get_bgr() if mode == "rgb" else frame.get_luma()
        shape = (letterbox.content_roi.height_px, letterbox.content_roi.width_px)
        planes = buffer_pool.get_array("planes", (3, *shape))
        if self._spec.resizes_first:
            resized = _crop_and_resize(letterbox, image, buffer_pool.get_array("resized", shape + image.shape[2:]))
            return reconstruct_into(planes, resized, mode, buffer_pool)
        full_planes = reconstruct_into(
            buffer_pool.get_array("full-size planes", (3, *image.shape)), image, mode, buffer_pool
        )
        for source, plane in zip(full_planes, planes, strict=True):
            plane[:] = _crop_and_resize(letterbox, source, plane)
        return planes


def _crop_and_resize(letterbox: Letterbox, image: ImageArray, out: ImageArray) -> ImageArray:
    cropped = letterbox.roi.crop_image(image)
    if cropped.shape == out.shape:
        return cropped
    return cv2.resize(
        cropped,
        out.shape[1::-1],
        out,
        interpolation=cv2.INTER_AREA if letterbox.uses_area_interpolation else cv2.INTER_LINEAR,
    )
