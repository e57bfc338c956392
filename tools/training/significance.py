"""Significance tests for the difference between two sets of per-seed scores."""

from collections.abc import Sequence
from math import sqrt
from statistics import fmean, variance

import numpy as np

from ..common.student_t import SIGNIFICANCE_LEVEL, compute_two_sided_p_value

MIN_MAP_DIFFERENCE = 0.01  # mAP implementations differ by this much


def compute_welch_p_value(first: Sequence[float], second: Sequence[float]) -> float:
    """Return the two-sided p-value of Welch's t-test."""
    difference = abs(fmean(first) - fmean(second))
    errors = [(variance(sample) / len(sample), len(sample) - 1) for sample in (first, second)]
    total_variance = sum(error for error, _ in errors)
    if total_variance == 0:
        return 1.0 if difference == 0 else 0.0
    degrees_of_freedom = 1 / sum((error / total_variance) ** 2 / count for error, count in errors)
    return compute_two_sided_p_value(difference / sqrt(total_variance), degrees_of_freedom)


def compare_with_baseline(
    baseline: Sequence[float], others: Sequence[Sequence[float]]
) -> list[tuple[str, float | None]]:
    """Return a verdict and a p-value for each of `others` against `baseline`, with Holm's multiple-test correction."""
    if len(baseline) < 2:
        return [("unknown with one seed", None)] * len(others)
    p_values = [compute_welch_p_value(baseline, other) for other in others]
    previous_p = 0.0
    for rank, index in enumerate(np.argsort(p_values)):
        p_values[index] = previous_p = min(1.0, max(previous_p, p_values[index] * (len(p_values) - rank)))
    gains = [fmean(other) - fmean(baseline) for other in others]
    return [(_classify_gain(gain, p_value), p_value) for gain, p_value in zip(gains, p_values, strict=True)]


def _classify_gain(gain: float, p_value: float) -> str:
    if p_value >= SIGNIFICANCE_LEVEL or abs(gain) < MIN_MAP_DIFFERENCE:
        return "no difference"
    return "better" if gain > 0 else "worse"
