"""Kernels that resample the image along a closed curve, into a strip with one row per ray across the curve.

The centre of the top-left pixel is (0.5, 0.5). An image has the shape (height, width, 1 or 3).
"""

from math import sqrt

import numpy as np
from numpy import float32, uint64

from edge.core.arrays import FloatArray, ImageArray
from edge.measurement.jit import jit_reassociating
from edge.preprocessing.simd import jit_inline

BORDER_MARGIN_PX = 1.0  # a gradient this close to the image's border is not measurable
CHROMA_GAIN = 2.0  # of B - Y and R - Y against Y: shading and shadows change them less than an item's edge does


@jit_inline
def is_visible(image: ImageArray, x_px: float, y_px: float) -> bool:
    height_px, width_px = image.shape[:2]
    return (
        BORDER_MARGIN_PX < x_px < width_px - BORDER_MARGIN_PX and BORDER_MARGIN_PX < y_px < height_px - BORDER_MARGIN_PX
    )


@jit_inline
def _interpolate(
    image: ImageArray, row: uint64, column: uint64, channel: int, down: float32, right: float32
) -> float32:
    next_row, next_column = row + uint64(1), column + uint64(1)
    top_left, bottom_left = float32(image[row, column, channel]), float32(image[next_row, column, channel])
    top = top_left + right * (float32(image[row, next_column, channel]) - top_left)
    bottom = bottom_left + right * (float32(image[next_row, next_column, channel]) - bottom_left)
    return top + down * (bottom - top)


@jit_reassociating
def sample_strip(image: ImageArray, points_px: FloatArray, reaches_px: FloatArray, strip: FloatArray) -> None:
    """Fill `strip`, (channels, rays, samples), from `points_px - reaches_px` to `points_px + reaches_px`.

    The channels are Y, or Y, B - Y and R - Y. The rays are an evenly spaced subset of the points.
    """
    channel_count, ray_count, sample_count = strip.shape
    stride = len(points_px) // ray_count
    max_x, max_y = float32(image.shape[1] - 1.01), float32(image.shape[0] - 1.01)
    for ray in range(ray_count):
        reach_x, reach_y = reaches_px[ray * stride, 0], reaches_px[ray * stride, 1]
        start_x = float32(points_px[ray * stride, 0] - reach_x - 0.5)
        start_y = float32(points_px[ray * stride, 1] - reach_y - 0.5)
        step_x, step_y = float32(2 * reach_x / (sample_count - 1)), float32(2 * reach_y / (sample_count - 1))
        for sample in range(sample_count):
            # With 0 as the first argument, NaN is clamped too.
            x = min(max(float32(0), start_x + float32(sample) * step_x), max_x)
            y = min(max(float32(0), start_y + float32(sample) * step_y), max_y)
            column, row = np.int32(x), np.int32(y)
            right, down = x - float32(column), y - float32(row)
            first = _interpolate(image, uint64(row), uint64(column), 0, down, right)
            if channel_count == 1:
                strip[0, ray, sample] = first
                continue
            green = _interpolate(image, uint64(row), uint64(column), 1, down, right)
            red = _interpolate(image, uint64(row), uint64(column), 2, down, right)
            luma = float32(0.114) * first + float32(0.587) * green + float32(0.299) * red
            strip[0, ray, sample] = luma
            strip[1, ray, sample] = float32(CHROMA_GAIN) * (first - luma)
            strip[2, ray, sample] = float32(CHROMA_GAIN) * (red - luma)


@jit_reassociating
def compute_edge_strengths(strip: FloatArray, span: int, chroma_weight: float, strengths: FloatArray) -> None:
    """Fill `strengths`, (rays, samples), with the colour difference across `span` samples to each side.

    Adjacent rays are averaged. The first and last `span` samples are 0.
    """
    channel_count, ray_count, sample_count = strip.shape
    size = ray_count * sample_count
    values, squares = strip.reshape(channel_count, size), strengths.reshape(size)
    for index in range(size):
        squares[index] = 0
    # The first ray, the last ray and all the others each have one pair of offsets to their neighbours. A long loop
    # over the flattened strip is vectorised; it also computes differences between rays, which are then discarded.
    for part in range(3):
        start = (0, sample_count, size - sample_count)[part]
        count = (size - 2 * sample_count if part == 1 else sample_count) - 2 * span
        middle, width = uint64(start), uint64(2 * span)
        before, after = uint64((start + size - sample_count) % size), uint64((start + sample_count) % size)
        for channel in range(channel_count):
            weight = float32((chroma_weight if channel else 1) / 4)
            for inner in range(uint64(count)):
                outer = inner + width
                difference = weight * (
                    (values[channel, before + outer] - values[channel, before + inner])
                    + float32(2) * (values[channel, middle + outer] - values[channel, middle + inner])
                    + (values[channel, after + outer] - values[channel, after + inner])
                )
                squares[middle + inner + uint64(span)] += difference * difference
    for index in range(size):
        squares[index] = sqrt(squares[index])
    for sample in range(span):
        for ray in range(ray_count):
            strengths[ray, sample] = strengths[ray, sample_count - 1 - sample] = 0


@jit_inline
def interpolate_peak(before: float, peak: float, after: float) -> float:
    """Return the offset, from -0.5 to 0.5, of the vertex of the parabola through three samples."""
    return min(max((after - before) / max(2 * (2 * peak - before - after), 1e-6), -0.5), 0.5)


@jit_reassociating
def smooth_cyclic(values: FloatArray, pass_count: int) -> None:
    """Filter a periodic sequence in place with [1, 2, 1] / 4, `pass_count` times."""
    for _ in range(pass_count):
        first, previous = values[0], values[-1]
        for index in range(len(values)):
            current = values[index]
            values[index] = (previous + 2 * current + (values[index + 1] if index + 1 < len(values) else first)) / 4
            previous = current
