"""Estimates each cap's growth rate, and forecasts when it reaches harvest size.

No growth law is assumed. A cap's rate is fitted to its last 12 hours. How the rate changes with size is estimated from
the larger caps in the same bed.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edge.core.arrays import FloatArray
from edge.shelf.tracks import HOUR_S

WINDOW_H = 12.0
MIN_SPAN_H = 2.0
MIN_POINT_COUNT = 3
MAX_FORECAST_H = 96.0
MIN_RELATIVE_NOISE = 0.003  # of the diameter, in one image
SIZE_UNCERTAINTY = 0.012  # of the diameter; a systematic error, mostly from the cap's unknown height
# Of the remaining time: the room's climate changes, and caps differ in the size at which their growth slows.
RATE_UNCERTAINTY = 0.25
CAPS_PER_BIN = 8


class GrowthTrend(NamedTuple):
    diameter_mm: float  # at its last point
    midpoint_diameter_mm: float  # the size at which the rate holds
    rate_mm_h: float
    rate_error_mm_h: float  # a standard error


class HarvestForecast(NamedTuple):
    """Times in hours from the cap's last observation."""

    expected_h: float
    earliest_h: float
    latest_h: float


def fit_growth_trend(history: Sequence[tuple[float, float]]) -> GrowthTrend | None:
    """Fit a robust Theil-Sen line to (time_s, diameter_mm) points. Return None if there is too little data."""
    if len(history) < MIN_POINT_COUNT:
        return None
    times_s, sizes_mm = np.array(history).T
    hours = (times_s - times_s[-1]) / HOUR_S
    clock_steps = np.flatnonzero(np.diff(hours) <= 0)  # the elapsed time across a backward clock step is unknown
    monotonic_start = clock_steps[-1] + 1 if len(clock_steps) else 0
    start = max(monotonic_start, min((hours < -WINDOW_H).sum(), len(hours) - MIN_POINT_COUNT))
    hours, sizes_mm = hours[start:], sizes_mm[start:]
    if len(hours) < MIN_POINT_COUNT or not MIN_SPAN_H - 0.05 <= -hours[0] <= MAX_FORECAST_H:
        return None
    intervals_h = hours[:, None] - hours
    rate_mm_h = _compute_median((sizes_mm[:, None] - sizes_mm)[intervals_h > 0] / intervals_h[intervals_h > 0])
    projected_mm = sizes_mm - rate_mm_h * hours
    diameter_mm = _compute_median(projected_mm)
    noise_mm = max(1.5 * _compute_median(np.abs(projected_mm - diameter_mm)), MIN_RELATIVE_NOISE * diameter_mm) * (
        1 + 3 / len(hours)
    )
    mean_h = float(hours.mean())
    rate_error_mm_h = noise_mm / float(np.linalg.norm(hours - mean_h))
    return GrowthTrend(diameter_mm, diameter_mm + rate_mm_h * mean_h, rate_mm_h, rate_error_mm_h)


class HarvestForecaster:
    def __init__(self, trends: Sequence[GrowthTrend], harvest_mm: float) -> None:
        self._harvest_mm = harvest_mm
        growing = np.array(
            sorted((trend.midpoint_diameter_mm, trend.rate_mm_h) for trend in trends if _is_growing(trend))
        )
        bins = np.array_split(growing, min(len(growing) // CAPS_PER_BIN, 10)) if len(growing) >= CAPS_PER_BIN else []
        self._sizes_mm, self._rates_mm_h = np.array(
            [np.median(size_bin, axis=0) for size_bin in bins] or [np.ones(2)]
        ).T

    def predict_harvest(self, trend: GrowthTrend, diameter_mm: float) -> HarvestForecast | None:
        """Return the forecast, or None if growth is not significant or harvest is beyond `MAX_FORECAST_H`."""
        if not _is_growing(trend):
            return None
        remaining_mm = max(self._harvest_mm - diameter_mm, 0)
        typical_mm_h = self._interpolate_rate_mm_h(diameter_mm + remaining_mm * (np.arange(8) + 0.5) / 8)
        rates_mm_h = typical_mm_h * trend.rate_mm_h / self._interpolate_rate_mm_h(trend.midpoint_diameter_mm)
        hours = remaining_mm * float((1 / rates_mm_h).mean())
        if hours > MAX_FORECAST_H:
            return None
        # Beyond the sizes in the bed, the rate may still rise in proportion to size, as it does for a young cap.
        max_observed_mm = max(self._sizes_mm[-1], trend.midpoint_diameter_mm)
        extrapolation = max(np.log(self._harvest_mm / max_observed_mm), 0) / 2
        uncertainty = float(np.hypot(RATE_UNCERTAINTY, 2 * trend.rate_error_mm_h / trend.rate_mm_h))
        size_error_h = SIZE_UNCERTAINTY * self._harvest_mm / float(rates_mm_h[-1])
        earliest_h = max(hours / (1 + uncertainty + float(extrapolation)) - size_error_h, 0)
        return HarvestForecast(hours, earliest_h, hours * (1 + uncertainty) + size_error_h)

    def _interpolate_rate_mm_h(self, size_mm: FloatArray | float) -> FloatArray:
        return np.asarray(np.interp(size_mm, self._sizes_mm, self._rates_mm_h))


def _is_growing(trend: GrowthTrend) -> bool:
    return trend.rate_mm_h > 3 * trend.rate_error_mm_h


def _compute_median(values: FloatArray) -> float:
    """Return the median. On arrays this small, `np.median` takes ten times as long."""
    ordered = np.sort(values)
    return float(ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2
