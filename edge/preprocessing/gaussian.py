"""The Gaussian and Laplacian-of-Gaussian responses, bit for bit as OpenCV's 8-bit filters give them.

The horizontal pass writes to a ring buffer of 16-bit rows, which the vertical pass reads.
"""

from typing import Any

from numpy import int16, uint8, uint16

from edge.core.arrays import ImageArray, IntArray
from edge.preprocessing.kernels import SIMD_LANES, load_as_uint16
from edge.preprocessing.modes import GAUSSIAN_SIGMA_1_TAPS, GAUSSIAN_SIGMA_2_TAPS
from edge.preprocessing.simd import (
    broadcast_scalar,
    convert_vector,
    jit_inline,
    jit_kernel,
    load_vector,
    maximum,
    minimum,
    reduce_max,
    reduce_min,
    store_vector,
    unroll_loop,
)

BLUR_MARGIN_PX = len(GAUSSIAN_SIGMA_2_TAPS) - 1
LAPLACIAN_MARGIN_PX = len(GAUSSIAN_SIGMA_1_TAPS)
BLUR_RING, LAPLACIAN_RING, BLURRED_RING = 16, 8, 4  # rows; powers of two
UINT16_BUFFER_ROWS = 2 * BLUR_RING  # each row is kept whole and as its high bytes


def _create_filter_passes(taps: tuple[int, ...], ring_rows: int) -> tuple[Any, Any]:
    """Return the horizontal and vertical passes of a Gaussian, specialised for `taps`."""

    @jit_inline
    def get_row_offset(rows: IntArray, y: int) -> int:
        return int((y & (ring_rows - 1)) * 2 * rows.shape[1])

    @jit_inline
    def add_sides(k: int, total: Any, padded: ImageArray, centre: int) -> Any:
        return total + (load_as_uint16(padded, centre - k) + load_as_uint16(padded, centre + k)) * taps[k]

    @jit_inline
    def add_rows(k: int, total: Any, rows: IntArray, y: int, offset: int) -> Any:
        return (
            total
            + (
                load_vector(rows, get_row_offset(rows, y - k) + offset, SIMD_LANES)
                + load_vector(rows, get_row_offset(rows, y + k) + offset, SIMD_LANES)
            )
            * taps[k]
        )

    add_all_sides, add_all_rows = (
        unroll_loop(add_sides, range(1, len(taps))),
        unroll_loop(add_rows, range(1, len(taps))),
    )

    @jit_inline
    def filter_horizontally(padded: ImageArray, centre: int, rows: IntArray, y: int, block: int) -> None:
        total = add_all_sides(load_as_uint16(padded, centre) * taps[0], padded, centre)
        store_vector(rows, get_row_offset(rows, y) + 2 * block, total)
        store_vector(rows, get_row_offset(rows, y) + 2 * block + SIMD_LANES, total >> 8)

    @jit_inline
    def filter_vertically(rows: IntArray, y: int, block: int) -> Any:
        """Compute the 24-bit sum in 16-bit lanes, from its wrapped low 16 bits and the sum of the rows' high bytes."""
        offset = 2 * block
        wrapped = add_all_rows(
            load_vector(rows, get_row_offset(rows, y) + offset, SIMD_LANES) * taps[0], rows, y, offset
        )
        high = add_all_rows(
            load_vector(rows, get_row_offset(rows, y) + offset + SIMD_LANES, SIMD_LANES) * taps[0],
            rows,
            y,
            offset + SIMD_LANES,
        )
        return (high + ((wrapped - high * 256) >> 8) + 128) >> 8

    return filter_horizontally, filter_vertically


_filter_sigma_2_horizontally, _filter_sigma_2_vertically = _create_filter_passes(GAUSSIAN_SIGMA_2_TAPS, BLUR_RING)
_filter_sigma_1_horizontally, _filter_sigma_1_vertically = _create_filter_passes(GAUSSIAN_SIGMA_1_TAPS, LAPLACIAN_RING)


@jit_kernel
def compute_gaussian_blur(
    top: int, bottom: int, rows: IntArray, padded: ImageArray, response: ImageArray
) -> tuple[float, float]:
    """Write the blur of rows `top` to `bottom`, and return its (minimum, maximum)."""
    width, margin = response.shape[1], BLUR_MARGIN_PX
    low, high = broadcast_scalar(uint16(255), SIMD_LANES), broadcast_scalar(uint16(0), SIMD_LANES)
    for input_row in range(top - margin, bottom + margin):
        source = (input_row + margin) * padded.shape[1] + margin
        for block in range(0, width, SIMD_LANES):
            _filter_sigma_2_horizontally(padded, source + min(block, width - SIMD_LANES), rows, input_row, block)
        y = input_row - margin
        if y >= top:
            for block in range(0, width, SIMD_LANES):
                blurred = _filter_sigma_2_vertically(rows, y, block)
                store_vector(response, y * width + min(block, width - SIMD_LANES), convert_vector(blurred, uint8))
                low, high = minimum(low, blurred), maximum(high, blurred)
    return float(reduce_min(low)), float(reduce_max(high))


@jit_kernel
def compute_laplacian(
    top: int, bottom: int, rows: IntArray, padded: ImageArray, response: IntArray
) -> tuple[float, float]:
    """Write half of OpenCV's 3x3 Laplacian of the blurred image, and return its (minimum, maximum).

    Normalisation removes the factor. The blur extends one pixel past each side.
    """
    width, margin, pitch = response.shape[1], LAPLACIAN_MARGIN_PX, rows.shape[1]
    low, high = broadcast_scalar(int16(32767), SIMD_LANES), broadcast_scalar(int16(-32768), SIMD_LANES)
    for input_row in range(top - margin, bottom + margin):
        source = (input_row + margin) * padded.shape[1] + margin - 1
        for block in range(0, width + 2, SIMD_LANES):
            _filter_sigma_1_horizontally(padded, source + min(block, width + 2 - SIMD_LANES), rows, input_row, block)
        y = input_row - margin
        above = (2 * LAPLACIAN_RING + ((y - 1) & (BLURRED_RING - 1))) * pitch
        middle = (2 * LAPLACIAN_RING + (y & (BLURRED_RING - 1))) * pitch
        below = (2 * LAPLACIAN_RING + ((y + 1) & (BLURRED_RING - 1))) * pitch
        for block in range(0, width + 2, SIMD_LANES):
            blurred = _filter_sigma_1_vertically(rows, y + 1, block)
            store_vector(rows, below + min(block, width + 2 - SIMD_LANES), blurred)
        if y >= top:
            for block in range(0, width, SIMD_LANES):
                x = min(block, width - SIMD_LANES)
                corners = load_vector(rows, above + x, SIMD_LANES) + load_vector(rows, above + x + 2, SIMD_LANES)
                corners += load_vector(rows, below + x, SIMD_LANES) + load_vector(rows, below + x + 2, SIMD_LANES)
                value = convert_vector(corners - load_vector(rows, middle + x + 1, SIMD_LANES) * 4, int16)
                store_vector(response, y * width + x, value)
                low, high = minimum(low, value), maximum(high, value)
    return float(reduce_min(low)), float(reduce_max(high))
