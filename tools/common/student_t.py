"""Student's t distribution, for significance tests and confidence intervals. SciPy is not a dependency."""

from bisect import bisect_left
from functools import cache
from math import atan, exp, lgamma, pi, sqrt

import numpy as np

SIGNIFICANCE_LEVEL = 0.05


def compute_two_sided_p_value(t_value: float, degrees_of_freedom: float) -> float:
    """Return the probability of a magnitude of at least `t_value`."""
    # With t = sqrt(degrees_of_freedom) tan(angle), the density is a power of the angle's cosine.
    start_angle = atan(t_value / sqrt(degrees_of_freedom))
    angles = start_angle + (pi / 2 - start_angle) * (np.arange(2000) + 0.5) / 2000
    scale = 2 * exp(lgamma((degrees_of_freedom + 1) / 2) - lgamma(degrees_of_freedom / 2)) / sqrt(pi)
    return min(1.0, float(scale * (pi / 2 - start_angle) * (np.cos(angles) ** (degrees_of_freedom - 1)).mean()))


@cache
def compute_critical_value(degrees_of_freedom: int) -> float:
    """Return the t, to 0.001, whose two-sided p-value is `SIGNIFICANCE_LEVEL`."""

    def is_significant(thousandths: int) -> bool:
        return compute_two_sided_p_value(thousandths / 1000, degrees_of_freedom) <= SIGNIFICANCE_LEVEL

    return bisect_left(range(13_000), True, key=is_significant) / 1000
