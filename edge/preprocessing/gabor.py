"""The summed response of four Gabor filters, from separable terms.

The 0 and 90 degree kernels are separable. The 45 and 135 degree ones are S + A and S - A, where S is even and A is odd
in both directions; each is a short sum of separable terms, and |S + A| + |S - A| = 2 max(|S|, |A|).
"""

from typing import Any

import cv2
import numpy as np
from numpy import float32, int32

from edge.core.arrays import FloatArray, ImageArray
from edge.core.buffers import BufferPool
from edge.preprocessing.modes import GABOR_RADIUS_PX, get_gabor_kernels
from edge.preprocessing.simd import (
    absolute,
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

KERNEL_RADIUS_PX = GABOR_RADIUS_PX
EVEN_RANK, ODD_RANK = 4, 4
FIRST_EVEN, FIRST_ODD, TERM_COUNT = 2, 2 + EVEN_RANK, 2 + EVEN_RANK + ODD_RANK
FLOAT_LANES = 8
TILE_ROWS = 384  # tiles are one vector wide, so that the vertical pass reads whole, aligned vectors
# Includes padding, so that the terms map to different cache sets.
TERM_FLOATS = (TILE_ROWS + 2 * KERNEL_RADIUS_PX + 18) * FLOAT_LANES
ROWS_PER_ITERATION = 4  # rows in one iteration share their loads
TILE_SHAPE = (TERM_COUNT, TERM_FLOATS)
# Normalising a response that varies by less than this would magnify the separable terms' error past one level.
MIN_RESPONSE_RANGE = 4.0


def compute_exact_response(gray: ImageArray) -> FloatArray:
    """Compute the response in float64, for images where it is nearly zero.

    This is slow. The result is rounded, so that normalisation does not amplify floating-point error.
    """
    responses = [np.abs(cv2.filter2D(gray, cv2.CV_64F, weights)) for weights in get_gabor_kernels()]
    total = np.sum(responses, axis=0).round(3)
    return np.asarray(total - total.min())


def _compute_separable_terms() -> tuple[FloatArray, FloatArray]:
    """Return the vertical and horizontal taps from the centre outward, for 0 degrees, 90 degrees, S and A.

    Each array has the shape (TERM_COUNT, KERNEL_RADIUS_PX + 1).
    """
    kernel_0, kernel_45, kernel_90, kernel_135 = get_gabor_kernels()
    vertical, horizontal = [], []
    for matrix, rank in (
        (kernel_0, 1),
        (kernel_90, 1),
        (kernel_45 + kernel_135, EVEN_RANK),
        (kernel_45 - kernel_135, ODD_RANK),
    ):
        left, singular_values, right = np.linalg.svd(matrix.astype(float))
        vertical.append(left.T[:rank, KERNEL_RADIUS_PX:])
        horizontal.append(singular_values[:rank, None] * right[:rank, KERNEL_RADIUS_PX:])
    vertical_taps, horizontal_taps = np.concatenate(vertical), np.concatenate(horizontal)
    centres = np.where(np.arange(TERM_COUNT) < FIRST_ODD, horizontal_taps[:, 0], 1)[
        :, None
    ]  # a centre tap of 1 costs nothing
    return (vertical_taps * centres).astype(float32), (horizontal_taps / centres).astype(float32)


VERTICAL_TAPS, HORIZONTAL_TAPS = _compute_separable_terms()
# Passed as an argument, broadcast and cache-line aligned: a constant tap costs two more instructions on x86.
TAP_VECTORS = BufferPool().get_array("taps", (2, KERNEL_RADIUS_PX + 1, TERM_COUNT, FLOAT_LANES), float32)
TAP_VECTORS[:] = np.stack([HORIZONTAL_TAPS.T, VERTICAL_TAPS.T])[..., None]
VERTICAL_TAP_OFFSET = KERNEL_RADIUS_PX + 1  # added to k, selects the vertical taps


@jit_inline
def _load_pixels(padded: ImageArray, index: int) -> Any:
    return convert_vector(load_vector(padded, index, FLOAT_LANES), int32)


@jit_inline
def _load_floats(floats: FloatArray, index: int) -> Any:
    return load_vector(floats, index, FLOAT_LANES)


@jit_inline
def _load_tap(taps: FloatArray, term: int, k: int) -> Any:
    return _load_floats(taps, (k * TERM_COUNT + term) * FLOAT_LANES)


@jit_inline
def _add_sides(k: int, terms: Any, taps: FloatArray, padded: ImageArray, centre: int) -> Any:
    """Add the taps at distance `k` to every term's horizontal sum, loading the pixels once."""
    before, after = _load_pixels(padded, centre - k), _load_pixels(padded, centre + k)
    even, odd = convert_vector(after + before, float32), convert_vector(after - before, float32)
    return (
        terms[0] + even * _load_tap(taps, 0, k),
        terms[1] + even * _load_tap(taps, 1, k),
        terms[2] + even * _load_tap(taps, 2, k),
        terms[3] + even * _load_tap(taps, 3, k),
        terms[4] + even * _load_tap(taps, 4, k),
        terms[5] + even * _load_tap(taps, 5, k),
        terms[6] + odd * _load_tap(taps, 6, k),
        terms[7] + odd * _load_tap(taps, 7, k),
        terms[8] + odd * _load_tap(taps, 8, k),
        terms[9] + odd * _load_tap(taps, 9, k),
    )


_add_all_sides = unroll_loop(_add_sides, range(1, KERNEL_RADIUS_PX + 1))


@jit_inline
def _filter_horizontally(taps: FloatArray, padded: ImageArray, centre: int, tile: FloatArray, index: int) -> None:
    zero = broadcast_scalar(float32(0), FLOAT_LANES)
    middle = convert_vector(_load_pixels(padded, centre), float32)
    terms = _add_all_sides(
        (middle, middle, middle, middle, middle, middle, zero, zero, zero, zero), taps, padded, centre
    )
    for term in range(TERM_COUNT):
        store_vector(tile, term * TERM_FLOATS + index, terms[term])


def _create_vertical_filter(even: bool) -> Any:
    """Return a function that filters one term vertically, and stores or accumulates it in the term `output_term`."""

    @jit_inline
    def fold_rows(tile: FloatArray, centre: int, k: int) -> Any:
        above, below = _load_floats(tile, centre - k * FLOAT_LANES), _load_floats(tile, centre + k * FLOAT_LANES)
        return above if k == 0 else below + above if even else below - above

    @jit_inline
    def add_rows(k: int, sums: Any, taps: FloatArray, tile: FloatArray, term: int, centre: int) -> Any:
        tap = _load_tap(taps, term, VERTICAL_TAP_OFFSET + k)
        return (
            sums[0] + fold_rows(tile, centre, k) * tap,
            sums[1] + fold_rows(tile, centre + FLOAT_LANES, k) * tap,
            sums[2] + fold_rows(tile, centre + 2 * FLOAT_LANES, k) * tap,
            sums[3] + fold_rows(tile, centre + 3 * FLOAT_LANES, k) * tap,
        )

    add_all_rows = unroll_loop(add_rows, range(0 if even else 1, KERNEL_RADIUS_PX + 1))

    @jit_inline
    def filter_vertically(
        taps: FloatArray, tile: FloatArray, rows: int, term: int, output_term: int, accumulate: bool
    ) -> None:
        zero, step = broadcast_scalar(float32(0), FLOAT_LANES), FLOAT_LANES
        for offset in range(0, rows * step, ROWS_PER_ITERATION * step):
            index, sums = output_term * TERM_FLOATS + offset, (zero, zero, zero, zero)
            if accumulate:
                sums = (
                    _load_floats(tile, index),
                    _load_floats(tile, index + step),
                    _load_floats(tile, index + 2 * step),
                    _load_floats(tile, index + 3 * step),
                )
            sums = add_all_rows(sums, taps, tile, term, term * TERM_FLOATS + KERNEL_RADIUS_PX * step + offset)
            for row in range(ROWS_PER_ITERATION):
                store_vector(tile, index + row * step, sums[row])

    return filter_vertically


_filter_even_term, _filter_odd_term = _create_vertical_filter(even=True), _create_vertical_filter(even=False)


@jit_kernel
def compute_gabor_response(
    top: int, bottom: int, tile: FloatArray, taps: FloatArray, padded: ImageArray, response: FloatArray
) -> tuple[float, float]:
    """Write the response of rows `top` to `bottom`, and return its (minimum, maximum)."""
    width, pitch = response.shape[1], padded.shape[1]
    low, high = broadcast_scalar(float32(1e9), FLOAT_LANES), broadcast_scalar(float32(0), FLOAT_LANES)
    for tile_top in range(top, bottom, TILE_ROWS):
        rows = min(TILE_ROWS, bottom - tile_top)
        for block in range(0, width, FLOAT_LANES):
            x = min(block, width - FLOAT_LANES)
            for row in range(rows + 2 * KERNEL_RADIUS_PX):
                _filter_horizontally(
                    taps, padded, (tile_top + row) * pitch + x + KERNEL_RADIUS_PX, tile, row * FLOAT_LANES
                )
            # Each filter's sum overwrites its first term, which has been read by then.
            for term in range(FIRST_ODD):
                _filter_even_term(taps, tile, rows, term, min(term, FIRST_EVEN), term > FIRST_EVEN)
            for term in range(FIRST_ODD, TERM_COUNT):
                _filter_odd_term(taps, tile, rows, term, FIRST_ODD, term > FIRST_ODD)
            for row in range(rows):
                index = row * FLOAT_LANES
                axis_response = absolute(_load_floats(tile, index)) + absolute(_load_floats(tile, index + TERM_FLOATS))
                even, odd = (
                    _load_floats(tile, index + FIRST_EVEN * TERM_FLOATS),
                    _load_floats(tile, index + FIRST_ODD * TERM_FLOATS),
                )
                value = axis_response + maximum(absolute(even), absolute(odd))
                store_vector(response, (tile_top + row) * width + x, value)
                low, high = minimum(low, value), maximum(high, value)
    return float(reduce_min(low)), float(reduce_max(high))
