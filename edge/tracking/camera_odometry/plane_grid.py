"""Resampling of a frame onto a regular grid in the belt plane."""

from math import sqrt

import cv2
import numpy as np

from edge.core.arrays import FloatArray, ImageArray
from edge.measurement.camera_model import CameraModel

MAX_CELL_COUNT = 32_000
MIN_CELL_PX = 2
Span = tuple[float, float]


def select_downscale_factor(camera_model: CameraModel, along_span_mm: Span, across_span_mm: Span) -> int:
    """Return the side of a cell in pixels, so that the cost of a grid is independent of the camera's resolution."""
    area_px = np.ptp(along_span_mm) * np.ptp(across_span_mm) * camera_model.px_per_mm**2
    return max(MIN_CELL_PX, round(sqrt(area_px / MAX_CELL_COUNT)))


def downscale_luma(luma: ImageArray, factor: int) -> FloatArray:
    height, width = luma.shape[0] // factor, luma.shape[1] // factor
    cropped = luma[: height * factor, : width * factor]
    return cv2.resize(cropped, (width, height), interpolation=cv2.INTER_AREA).astype(np.float32)


class PlaneGrid:
    """Columns run along the belt and rows across it, whatever the direction of travel in the image."""

    def __init__(self, camera_model: CameraModel, along_mm: FloatArray, across_mm: FloatArray, factor: int) -> None:
        self.along_mm = along_mm
        self.across_mm = across_mm
        self.points_px = camera_model.project_to_image(np.stack(np.meshgrid(along_mm, across_mm), axis=2))
        self._map = (self.points_px / factor - 0.5).astype(np.float32)

    def sample_image(self, downscaled: FloatArray) -> FloatArray:
        return cv2.remap(downscaled, self._map, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload,no-any-return,unused-ignore]
