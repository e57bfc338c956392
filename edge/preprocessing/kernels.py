"""Kernels shared by every filter mode: gray conversion, gradient magnitude, and min-max normalisation.

Each kernel processes rows `top` to `bottom`, so that threads can share an image. A row is processed in blocks of
SIMD_LANES pixels, and the last block overlaps the previous one, so an image must be at least SIMD_LANES wide.
"""

from typing import Any

from numpy import float32, int16, int32, uint8, uint16

from edge.core.arrays import FloatArray, ImageArray, IntArray
from edge.preprocessing.modes import GRAY_WEIGHTS_Q15
from edge.preprocessing.simd import (
    broadcast_scalar,
    convert_vector,
    jit_inline,
    jit_kernel,
    load_vector,
    maximum,
    minimum,
    reduce_max,
    select_strided,
    sqrt,
    store_vector,
)

SIMD_LANES = 16
GRADIENT_GAIN = 32  # the largest gain that keeps any Sobel response, up to 1020, within 16 bits
_BGR_BLOCK = 6 * SIMD_LANES
_BLUE, _, _RED = GRAY_WEIGHTS_Q15
_BLUE_COARSE, _RED_COARSE = round(_BLUE / 128), round(_RED / 128)


@jit_inline
def load_as_uint16(pixels: ImageArray, index: int) -> Any:
    return convert_vector(load_vector(pixels, index, SIMD_LANES), uint16)


@jit_kernel
def convert_to_gray(top: int, bottom: int, bgr: ImageArray, out: ImageArray) -> None:
    """Convert BGR to gray, identically to OpenCV.

    Weighting the differences from green in a coarse and a fine part keeps the sums within 16 bits.
    """
    last = bottom * out.shape[1] - 2 * SIMD_LANES
    for block in range(top * out.shape[1], last + 2 * SIMD_LANES, 2 * SIMD_LANES):
        index = min(block, last)
        pixels = load_vector(bgr, 3 * index, _BGR_BLOCK)
        green = convert_vector(select_strided(pixels, 1, 3), int16)
        blue_difference, red_difference = (
            convert_vector(select_strided(pixels, 0, 3), int16) - green,
            convert_vector(select_strided(pixels, 2, 3), int16) - green,
        )
        coarse = blue_difference * _BLUE_COARSE + red_difference * _RED_COARSE
        fine = blue_difference * (_BLUE - 128 * _BLUE_COARSE) + red_difference * (_RED - 128 * _RED_COARSE)
        store_vector(out, index, convert_vector(green + ((coarse + (fine >> 7) + 128) >> 8), uint8))


@jit_inline
def _filter_sobel_row(padded: ImageArray, index: int) -> tuple[Any, Any]:
    left, right = load_as_uint16(padded, index - 1), load_as_uint16(padded, index + 1)
    return left + right + load_as_uint16(padded, index) * 2, right - left


@jit_kernel
def compute_gradient_magnitude(
    top: int, bottom: int, rows: IntArray, padded: ImageArray, margin: int, gain: int, response: IntArray
) -> tuple[float, float]:
    """Write the Sobel magnitude times `gain`, and return its (minimum, maximum).

    The minimum is always 0: with reflected borders, the gradient at a corner is zero.
    """
    width, pitch = response.shape[1], padded.shape[1]
    high = broadcast_scalar(uint16(0), SIMD_LANES)
    gradient_offset = 4 * rows.shape[1]  # the offset in `rows` of the current row's dx and dy
    for y in range(top - 2, bottom):
        # Each row is filtered horizontally once; `rows` keeps the results for the next two iterations.
        above, middle = (y & 1) * 2 * rows.shape[1], (~y & 1) * 2 * rows.shape[1]
        for block in range(0, width, SIMD_LANES):
            x, block_offset = min(block, width - SIMD_LANES), 2 * block
            smooth, slope = _filter_sobel_row(padded, (y + 1 + margin) * pitch + x + margin)
            dx = (
                slope
                + load_vector(rows, above + block_offset + SIMD_LANES, SIMD_LANES)
                + load_vector(rows, middle + block_offset + SIMD_LANES, SIMD_LANES) * 2
            )
            store_vector(rows, gradient_offset + block_offset, dx * gain)
            store_vector(
                rows,
                gradient_offset + block_offset + SIMD_LANES,
                (smooth - load_vector(rows, above + block_offset, SIMD_LANES)) * gain,
            )
            store_vector(rows, above + block_offset, smooth)
            store_vector(rows, above + block_offset + SIMD_LANES, slope)
        # A separate loop, short enough for the CPU to overlap the square roots of several blocks.
        for block in range(0, width if y >= top else 0, SIMD_LANES):
            gradient_x = convert_vector(
                convert_vector(load_vector(rows, gradient_offset + 2 * block, SIMD_LANES), int16), float32
            )
            gradient_y = convert_vector(
                convert_vector(load_vector(rows, gradient_offset + 2 * block + SIMD_LANES, SIMD_LANES), int16), float32
            )
            length = convert_vector(sqrt(gradient_x * gradient_x + gradient_y * gradient_y), int32)
            magnitude = convert_vector(minimum(maximum(length, 0), 65535), uint16)
            store_vector(response, y * width + min(block, width - SIMD_LANES), magnitude)
            high = maximum(high, magnitude)
    return 0.0, float(reduce_max(high))


@jit_kernel
def normalize_min_max(top: int, bottom: int, response: FloatArray, low: float, high: float, out: ImageArray) -> None:
    """Scale `response` from [low, high] to [0, 255], rounded to nearest."""
    scale = 255 / (high - low) if high > low else 0.0
    last = bottom * out.shape[1] - SIMD_LANES
    for block in range(top * out.shape[1], last + SIMD_LANES, SIMD_LANES):
        index = min(block, last)
        level = convert_vector(
            convert_vector(load_vector(response, index, SIMD_LANES), float32) * scale + (0.5 - low * scale), int32
        )
        # Clamping lets LLVM use saturating pack instructions.
        store_vector(out, index, convert_vector(minimum(maximum(level, 0), 255), uint8))
