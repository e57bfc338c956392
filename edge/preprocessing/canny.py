"""Canny edge detection, identical to OpenCV's, without per-pixel branches and without a stack."""

import numpy as np
from numpy import int16, int32, uint8
from numpy import uint64 as uidx  # an unsigned index omits Numba's negative-index check

from edge.core.arrays import ImageArray, IntArray
from edge.preprocessing.modes import CANNY_HIGH_THRESHOLD, CANNY_LOW_THRESHOLD, TAN_22_5_DEGREES_Q15
from edge.preprocessing.simd import jit_inline, jit_kernel

NONE, WEAK, STRONG = 0, 1, 2
CONNECTED = 4  # plus the index of the neighbour that a weak pixel was reached through
INT16_BUFFER_ROWS = 8
_HORIZONTAL, _VERTICAL, _FALLING, _RISING = range(4)


@jit_inline
def _filter_sobel_columns(padded: ImageArray, y: int, smooth: IntArray, slope: IntArray) -> None:
    for x in range(len(smooth)):
        above, middle, below = padded[uidx(y - 1), x], padded[uidx(y), x], padded[uidx(y + 1), x]
        smooth[x] = int16(above + 2 * middle + below)
        slope[x] = int16(int16(below) - int16(above))


@jit_inline
def _compute_gradient_row(smooth: IntArray, slope: IntArray, magnitude: IntArray, direction: IntArray) -> None:
    for x in range(len(smooth) - 2):
        dx, dy = (
            int16(smooth[uidx(x + 2)] - smooth[uidx(x)]),
            int16(slope[uidx(x)] + 2 * slope[uidx(x + 1)] + slope[uidx(x + 2)]),
        )
        abs_dx, abs_dy = int16(abs(dx)), int16(abs(dy))
        # For integers, comparing with the floor of this product is equivalent to comparing with the product.
        horizontal_limit = int16(int32(int32(int16(2 * abs_dx)) * int32(TAN_22_5_DEGREES_Q15)) >> 16)
        diagonal = int16(_RISING) if int16(dx ^ dy) < 0 else int16(_FALLING)
        steep = int16(_VERTICAL) if abs_dy > int16(horizontal_limit + 2 * abs_dx) else diagonal
        direction[x] = int16(_HORIZONTAL) if abs_dy <= horizontal_limit else steep
        magnitude[uidx(x + 1)] = int16(abs_dx + abs_dy)


@jit_kernel
def suppress_non_maxima(top: int, bottom: int, rows: IntArray, padded: ImageArray, marks: ImageArray) -> None:
    """Mark each local maximum of the gradient WEAK or STRONG. `marks` has a one-pixel border, like `padded`."""
    height, width = padded.shape[0] - 2, padded.shape[1] - 2
    smooth, slope = rows[0, : width + 2], rows[1, : width + 2]
    magnitudes, directions = rows[2:5], rows[5:8]
    magnitudes[:] = 0
    for y in range(top - 2, bottom):
        above, middle, below = uidx((y + 2) % 3), uidx((y + 3) % 3), uidx((y + 4) % 3)
        if 0 <= y + 1 < height:
            _filter_sobel_columns(padded, y + 2, smooth, slope)
            _compute_gradient_row(smooth, slope, magnitudes[below], directions[below])
        else:
            magnitudes[below] = 0
        if y < top:
            continue
        for x in range(width):
            left, centre, right = uidx(x), uidx(x + 1), uidx(x + 2)
            # Along the axes a tie goes to the earlier pixel, hence the -1.
            horizontal = max(magnitudes[middle, left], int16(magnitudes[middle, right] - 1))
            vertical = max(magnitudes[above, centre], int16(magnitudes[below, centre] - 1))
            falling = max(magnitudes[above, left], magnitudes[below, right])
            rising = max(magnitudes[above, right], magnitudes[below, left])
            direction, magnitude = directions[middle, left], magnitudes[middle, centre]
            # Multiplying by the comparison selects without a branch, which keeps the loop vectorised.
            threshold = max(
                int16(horizontal * (direction == _HORIZONTAL)),
                int16(vertical * (direction == _VERTICAL)),
                int16(falling * (direction == _FALLING)),
                int16(rising * (direction == _RISING)),
                int16(CANNY_LOW_THRESHOLD),
            )
            marks[uidx(y + 1), centre] = uint8((magnitude > threshold) * (WEAK + (magnitude > CANNY_HIGH_THRESHOLD)))


@jit_inline
def _trace_edge(marks: ImageArray, start: int, neighbour_offsets: tuple[int, ...]) -> None:
    """Mark every weak pixel connected to `start`, depth first. The backtracking path is stored in `marks`."""
    marks[uidx(start)] = STRONG
    position = start
    while True:
        weak_bits = 0
        for index in range(8):
            weak_bits |= (marks[uidx(position + neighbour_offsets[index])] == WEAK) << index
        if weak_bits:
            index = _LOWEST_BIT[weak_bits]
            position += neighbour_offsets[index]
            marks[uidx(position)] = CONNECTED + index
        elif position == start:
            return
        else:
            position -= neighbour_offsets[marks[uidx(position)] - CONNECTED]


_LOWEST_BIT = np.array([max((bits & -bits).bit_length() - 1, 0) for bits in range(256)], np.int64)


@jit_kernel
def apply_hysteresis(marks: ImageArray, seeds: ImageArray) -> None:
    """Keep the weak pixels that connect to a strong one.

    `seeds` is a work buffer of one row, a multiple of 8 bytes and at least as wide as `marks`.
    """
    pitch = marks.shape[1]
    marks[0], marks[-1], marks[:, 0], marks[:, -1], seeds[:] = NONE, NONE, NONE, NONE, 0
    flat, seed_words = marks.reshape(-1), seeds.view(np.uint64)
    neighbour_offsets = (1, -1, pitch, pitch - 1, pitch + 1, -pitch, -pitch - 1, -pitch + 1)
    for y in range(1, marks.shape[0] - 1):
        first = y * pitch + 1
        for x in range(pitch - 2):
            max_neighbour = uint8(0)
            for index in range(8):
                max_neighbour = max(max_neighbour, flat[uidx(first + x + neighbour_offsets[index])])
            seeds[x] = (flat[uidx(first + x)] == WEAK) & (max_neighbour >= STRONG)
        for word in range(len(seed_words)):
            if seed_words[word]:
                for x in range(8 * word, 8 * word + 8):
                    if seeds[uidx(x)] and flat[uidx(first + x)] == WEAK:
                        _trace_edge(flat, first + x, neighbour_offsets)


@jit_kernel
def write_edge_map(top: int, bottom: int, marks: ImageArray, out: ImageArray) -> tuple[float, float]:
    """Write 255 for edge pixels and 0 elsewhere, and return the (minimum, maximum) written."""
    low, high = uint8(255), uint8(0)
    for y in range(top, bottom):
        for x in range(out.shape[1]):
            value = uint8(255 * (marks[uidx(y + 1), uidx(x + 1)] >= STRONG))
            out[uidx(y), x] = value
            low, high = min(low, value), max(high, value)
    return float(low), float(high)
