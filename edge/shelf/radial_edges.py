"""NumPy primitives for finding edges along the radii of ellipses. The centre of the top-left pixel is (0.5, 0.5)."""

import cv2
import numpy as np

from edge.core.arrays import BoolArray, FloatArray, ImageArray
from edge.measurement.ellipse import sample_unit_circle
from edge.measurement.tracing import POINT_COUNT

RAY_COUNT = POINT_COUNT
RAY_DIRECTIONS = sample_unit_circle(RAY_COUNT)
MIN_EDGE_GRADIENT = 0.4  # per sample; a smaller gradient is noise
BATCH_SIZE = 128  # keeps the sampling grid within what cv2.remap accepts, and in cache


def is_inside_image(points_px: FloatArray, luma: ImageArray) -> BoolArray:
    x, y = points_px[..., 0], points_px[..., 1]
    return np.asarray((x > 1.5) & (y > 1.5) & (x < luma.shape[1] - 1.5) & (y < luma.shape[0] - 1.5))


def sample_radial_gradients(
    luma: ImageArray, centres_px: FloatArray, rays_px: FloatArray, radii: FloatArray
) -> FloatArray:
    """Return the outward luma gradient, (n, RAY_COUNT, samples), at the (n, samples) multiples `radii` of each ray."""
    count, sample_count = radii.shape
    radii32 = radii.astype(np.float32)[:, None]
    rays32 = rays_px.astype(np.float32)
    origins = (centres_px - 0.5).astype(np.float32)
    x, y = (
        (rays32[..., axis, None] * radii32 + origins[:, axis, None, None]).reshape(-1, sample_count) for axis in (0, 1)
    )
    profiles = cv2.remap(luma, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    derivative_kernel = np.array([-1, -2, 0, 2, 1], np.float32) / 8
    smoothing_kernel = np.array([1, 2, 1], np.float32) / 4
    profiles = profiles.reshape(count, RAY_COUNT, sample_count)
    wrapped = np.concatenate([profiles[:, -1:], profiles, profiles[:, :1]], axis=1).reshape(-1, sample_count)
    gradients = cv2.sepFilter2D(
        wrapped, cv2.CV_32F, derivative_kernel, smoothing_kernel, borderType=cv2.BORDER_REPLICATE
    )
    return np.ascontiguousarray(gradients.reshape(count, RAY_COUNT + 2, sample_count)[:, 1:-1])


def find_gradient_peaks(strength: FloatArray, prior: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Find each ray's strongest peak, weighted by `prior`.

    Return its sub-sample offset from the middle of the ray, and its height (zero if it is not a local maximum).
    """
    sample_count = strength.shape[2]
    index = (strength[..., 1:-1] * prior[1:-1]).argmax(axis=2) + 1
    flat_strength = strength.ravel()
    flat_indices = np.arange(index.size).reshape(index.shape) * sample_count + index
    # The prior may have displaced the maximum by one sample: step back to the local maximum.
    flat_indices += (flat_strength[flat_indices + 1] > flat_strength[flat_indices]) & (index < sample_count - 2)
    flat_indices -= (flat_strength[flat_indices - 1] > flat_strength[flat_indices]) & (flat_indices % sample_count > 1)
    before, peak, after = flat_strength[flat_indices - 1], flat_strength[flat_indices], flat_strength[flat_indices + 1]
    shift = np.clip((after - before) / np.maximum(2 * (2 * peak - before - after), 1e-6), -0.5, 0.5)
    return flat_indices % sample_count + shift - sample_count // 2, np.where(
        (peak >= before) & (peak >= after), peak, 0
    )


def create_gaussian_window(sample_count: int, width: float) -> FloatArray:
    return np.exp(-0.5 * (np.linspace(-1, 1, sample_count, dtype=np.float32) / width) ** 2)
