"""Histogram bins for a feature of any magnitude."""

from math import floor, log10

SIGNIFICANT_DIGITS = 3  # values are counted at this resolution, so that the counts take bounded space


def truncate_value(value: float) -> float:
    """Return `value` truncated towards zero to SIGNIFICANT_DIGITS."""
    text = f"{value:+.9e}"
    return float(text[: SIGNIFICANT_DIGITS + 2] + text[12:])


def compute_bin_width(min_value: float, max_value: float, max_bin_count: int) -> float:
    """Return a width of 1, 2 or 5 times a power of ten, no finer than the resolution of `truncate_value`."""
    magnitude = max(abs(min_value), abs(max_value), 1e-9)
    min_width = max((max_value - min_value) / max_bin_count, 10.0 ** (floor(log10(magnitude)) + 1 - SIGNIFICANT_DIGITS))
    exponent = floor(log10(min_width))
    return next(width for digit in (1, 2, 5, 10) if (width := float(f"{digit}e{exponent}")) >= min_width * (1 - 1e-9))


def compute_bin_index(truncated_value: float, width: float) -> int:
    """Return the index of the bin that holds the values with this `truncate_value`. Bin 0 starts at 0."""
    return floor(truncated_value / width + (1e-6 if truncated_value >= 0 else -1e-6))


def get_bin_edge(index: int, width: float) -> float:
    """Return the lower edge of bin `index`, without floating-point noise."""
    return float(f"{index * width:.12g}")
