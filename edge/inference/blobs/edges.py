"""The lightness edges in a crop. An item has a sharp edge; a shadow and glare have a diffuse one."""

import cv2
import numpy as np

from edge.core.arrays import BoolArray, FloatArray, ImageArray
from edge.inference.blobs.background import KERNEL, Background

SOBEL_GAIN = 8
MIN_EDGE_SIGNIFICANCE = 1.2
SHARP_EDGE_RATIO = 0.3  # Canny's upper threshold, as a share of the crop's strong gradients
SOFT_EDGE_RATIO = 0.5
DIFFUSE_EDGE_RATIO = 2  # where those are the slope of a shadow or of glare
MIN_EDGE_SHARPNESS = 1.25  # the Sobel response over the range in 9x9 px: at most 1 on a ramp, and 3 on a step
MAX_SHARP_EDGE_WIDTH_PX = 4
MAX_DEFOCUS_RATIO = 0.2  # the width of an edge over the size of the blob: a softer blob is a shadow or glare
LOCAL_KERNEL = np.ones((9, 9), np.uint8)
_EDGE_VOTE = 8  # an edge at which the contrast falls adds 1


class LightnessEdges:
    """The lightness edges of a crop."""

    def __init__(self, lightness: FloatArray, background: Background, is_unknown: BoolArray) -> None:
        self._is_unknown = is_unknown
        self._lightness = cv2.GaussianBlur(lightness, (3, 3), 0)
        self._gradients = cv2.Sobel(self._lightness, -1, 1, 0), cv2.Sobel(self._lightness, -1, 0, 1)
        self._gradient = cv2.magnitude(*self._gradients)
        self._strong_gradient = compute_quantile(self._gradient[is_unknown], 0.98)
        self._min_threshold = MIN_EDGE_SIGNIFICANCE * background.lightness_threshold
        magnitudes = np.abs(self._lightness[is_unknown])
        self.peak_contrast = compute_quantile(magnitudes, 0.95)
        self.core_area = np.count_nonzero(magnitudes > self.peak_contrast / 2)
        width_px = (
            SOBEL_GAIN * self.peak_contrast / max(self._strong_gradient - self._min_threshold, 1)
        )  # less the texture
        self.are_diffuse = width_px > max(MAX_DEFOCUS_RATIO * self.core_area**0.5, MAX_SHARP_EDGE_WIDTH_PX)

    def find_enclosed_pixels(self, *, sharp_only: bool) -> ImageArray:
        """Return the pixels that have an edge between them and the background in all four directions.

        Unlike a flood fill, this tolerates gaps in an item's edge. The contrast must fall at two of those edges, which
        excludes the ground between four items.
        """
        is_edge = cv2.dilate(self._trace_edges(sharp_only=sharp_only), KERNEL) > 0
        is_stop = is_edge | ~self._is_unknown
        sign = np.sign(self._lightness)
        votes = np.zeros(is_edge.shape, np.int32)
        for axis, gradient in zip((1, 0), self._gradients, strict=True):
            positions = np.expand_dims(np.arange(1, is_edge.shape[axis] + 1, dtype=np.int32) << 8, 1 - axis)
            is_rising = gradient * sign > 0
            for step, is_falling in ((1, is_rising), (-1, ~is_rising)):
                view = (slice(None),) * axis + (slice(None, None, step),)
                stop_votes = is_edge * (is_falling + np.int32(_EDGE_VOTE))
                # The low byte of the running maximum is the vote of the nearest stop.
                votes[view] += np.maximum.accumulate((stop_votes[view] + positions) * is_stop[view], axis) & 0xFF
        enclosed = cv2.erode((votes >= 4 * _EDGE_VOTE + 2).view(np.uint8), KERNEL, iterations=2)
        return np.asarray(enclosed & self._is_unknown)

    def _trace_edges(self, *, sharp_only: bool) -> ImageArray:
        ratio = DIFFUSE_EDGE_RATIO if self.are_diffuse else SHARP_EDGE_RATIO if sharp_only else SOFT_EDGE_RATIO
        threshold = max(ratio * self._strong_gradient, self._min_threshold)
        x_gradient, y_gradient = (gradient.astype(np.int16) for gradient in self._gradients)
        edges = cv2.Canny(x_gradient, y_gradient, threshold / 2, threshold, L2gradient=True)
        if sharp_only:
            wide_range = cv2.morphologyEx(self._lightness, cv2.MORPH_GRADIENT, LOCAL_KERNEL)
            edges *= self._gradient > MIN_EDGE_SHARPNESS * wide_range
        return edges


def compute_quantile(values: FloatArray, share: float) -> float:
    index = int(share * (len(values) - 1))
    return float(np.partition(values, index)[index])
