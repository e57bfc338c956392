"""Run the compiled kernels: BGR to gray, and gray to the gradient plane and the mode's third plane."""

import cv2
import numpy as np

from edge.core.arrays import ImageArray
from edge.core.buffers import BufferPool
from edge.preprocessing import canny, gabor, gaussian, kernels
from edge.preprocessing.bands import RowBands
from edge.preprocessing.modes import ChannelMode

MIN_GRADIENT_RANGE = 2000  # of the 16-bit gradient; keeps its rounding error well under half a level
_MARGINS_PX = {
    "gggau": gaussian.BLUR_MARGIN_PX,
    "gglog": gaussian.LAPLACIAN_MARGIN_PX,
    "gggabor": gabor.KERNEL_RADIUS_PX,
}


def fill_gray(bgr: ImageArray, gray: ImageArray) -> None:
    if bgr.flags.c_contiguous and bgr.flags.writeable and gray.size >= 2 * kernels.SIMD_LANES:
        RowBands(*gray.shape).run_kernel(kernels.convert_to_gray, None, bgr, gray)
    else:
        cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY, dst=gray)


def fill_filter_planes(planes: ImageArray, mode: ChannelMode, buffer_pool: BufferPool) -> None:
    """Compute planes 1 and 2 from the gray image in plane 0."""
    gray, third_plane = planes[0], planes[2]
    height, width = gray.shape
    bands = RowBands(height, width)
    if width >= kernels.SIMD_LANES:
        _fill_linear_planes(planes, mode, bands, buffer_pool)
    else:
        # Reflected up to an axis of symmetry, a narrow image gives the same values and so the same range.
        widened = buffer_pool.get_array("widened", (3, height, max(width - 1, 1) * kernels.SIMD_LANES + 1))
        cv2.copyMakeBorder(gray, 0, 0, 0, widened.shape[2] - width, cv2.BORDER_REFLECT_101, dst=widened[0])
        _fill_linear_planes(widened, mode, bands, buffer_pool)
        planes[1:] = widened[1:, :, :width]
    if mode == "ggcanny":
        _fill_canny_plane(gray, third_plane, bands, buffer_pool)
    elif mode == "ggradg":
        third_plane[:] = gray


def _fill_linear_planes(planes: ImageArray, mode: ChannelMode, bands: RowBands, buffer_pool: BufferPool) -> None:
    gray, third_plane, margin = planes[0], planes[2], _MARGINS_PX.get(mode, 1)
    padded = _pad_image(gray, margin, cv2.BORDER_REFLECT_101, buffer_pool)
    response = buffer_pool.get_array("response", gray.shape, np.uint16)
    rows = buffer_pool.get_array(
        "rows", (bands.band_count, gaussian.UINT16_BUFFER_ROWS, _compute_pitch(padded)), np.uint16
    )
    low, high = bands.run_range_kernel(
        kernels.compute_gradient_magnitude, rows, padded, margin, kernels.GRADIENT_GAIN, response
    )
    if 0 < high < MIN_GRADIENT_RANGE:  # low contrast: repeat with the highest gain that fits
        gain = int(kernels.GRADIENT_GAIN * 32767 / (high + 1))
        low, high = bands.run_range_kernel(kernels.compute_gradient_magnitude, rows, padded, margin, gain, response)
    bands.run_kernel(kernels.normalize_min_max, None, response, low, high, planes[1])

    if mode in ("gggau", "gglog"):
        kernel, dtype = (
            (gaussian.compute_gaussian_blur, np.uint8) if mode == "gggau" else (gaussian.compute_laplacian, np.int16)
        )
        response = buffer_pool.get_array("response", gray.shape, dtype)
        low, high = bands.run_range_kernel(kernel, rows, padded, response)
        bands.run_kernel(kernels.normalize_min_max, None, response, low, high, third_plane)
    elif mode == "gggabor":
        response = buffer_pool.get_array("response", gray.shape, np.float32)
        tiles = buffer_pool.get_array("tiles", (bands.band_count, *gabor.TILE_SHAPE), np.float32)
        low, high = bands.run_range_kernel(gabor.compute_gabor_response, tiles, gabor.TAP_VECTORS, padded, response)
        if high - low < gabor.MIN_RESPONSE_RANGE and np.ptp(gray):
            response[:] = gabor.compute_exact_response(gray)
            low, high = 0.0, float(response.max())
        bands.run_kernel(kernels.normalize_min_max, None, response, low, high, third_plane)


def _fill_canny_plane(gray: ImageArray, out: ImageArray, bands: RowBands, buffer_pool: BufferPool) -> None:
    padded = _pad_image(gray, 1, cv2.BORDER_REPLICATE, buffer_pool)
    rows = buffer_pool.get_array(
        "canny rows", (bands.band_count, canny.INT16_BUFFER_ROWS, _compute_pitch(padded)), np.int16
    )
    marks = buffer_pool.get_array("marks", padded.shape)
    bands.run_kernel(canny.suppress_non_maxima, rows, padded, marks)
    canny.apply_hysteresis(marks, buffer_pool.get_array("seeds", (_compute_pitch(padded),)))
    low, high = bands.run_range_kernel(canny.write_edge_map, None, marks, out)
    if low == high:
        out[:] = 0


def _compute_pitch(padded: ImageArray) -> int:
    """Return a row pitch of an odd number of cache lines, so that buffer rows map to different cache sets."""
    return 32 * ((int(padded.shape[1]) // 32 + 2) | 1)


def _pad_image(gray: ImageArray, margin: int, border: int, buffer_pool: BufferPool) -> ImageArray:
    padded = buffer_pool.get_array("padded", (gray.shape[0] + 2 * margin, gray.shape[1] + 2 * margin))
    cv2.copyMakeBorder(gray, margin, margin, margin, margin, border, dst=padded)
    return padded
