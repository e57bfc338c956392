"""Baseline channel reconstruction in NumPy and OpenCV, with preallocated buffers and the narrowest dtypes."""

import cv2
import numpy as np

from edge.core.arrays import ImageArray
from edge.preprocessing.modes import CANNY_HIGH_THRESHOLD, CANNY_LOW_THRESHOLD, ChannelMode, get_gabor_kernels


class OpenCvBaseline:
    def __init__(self, mode: ChannelMode, height_px: int, width_px: int) -> None:
        shape = (height_px, width_px)
        self._mode = mode
        self._planes = np.empty((3, *shape), np.uint8)
        self._float_planes = list(np.empty((3, *shape), np.float32))
        self._smoothed = np.empty(shape, np.uint8)
        self._laplacian = np.empty(shape, np.int16)

    def __call__(self, bgr: ImageArray) -> ImageArray:
        """Return the three planes of `bgr`, in a buffer that the next call overwrites."""
        gray, gradient, third = self._planes
        if self._mode == "rgb":
            cv2.split(bgr, [third, gradient, gray])
            return self._planes
        cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY, gray)
        if self._mode == "ggg":
            gradient[:] = gray
        else:
            gradient_x, gradient_y, magnitude = self._float_planes
            cv2.magnitude(
                cv2.Sobel(gray, cv2.CV_32F, 1, 0, gradient_x), cv2.Sobel(gray, cv2.CV_32F, 0, 1, gradient_y), magnitude
            )
            _normalise(magnitude, gradient)
        if self._mode in ("ggg", "ggradg"):
            third[:] = gray
        else:
            _normalise(self._compute_filter_response(gray), third)
        return self._planes

    def _compute_filter_response(self, gray: ImageArray) -> ImageArray:
        if self._mode == "ggcanny":
            return cv2.Canny(gray, CANNY_LOW_THRESHOLD, CANNY_HIGH_THRESHOLD, self._smoothed)
        if self._mode == "gggabor":
            response, _, total = self._float_planes
            total.fill(0)
            for weights in get_gabor_kernels():
                np.add(total, np.abs(cv2.filter2D(gray, cv2.CV_32F, weights, response), out=response), out=total)
            return total
        cv2.GaussianBlur(gray, (0, 0), 2 if self._mode == "gggau" else 1, self._smoothed)
        if self._mode == "gggau":
            return self._smoothed
        return cv2.Laplacian(self._smoothed, cv2.CV_16S, self._laplacian, ksize=3)


def _normalise(response: ImageArray, plane: ImageArray) -> None:
    cv2.normalize(response, plane, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
