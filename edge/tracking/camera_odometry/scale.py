"""The ratio of the travel that the camera sees to the travel that the drive's odometer reports."""

from collections import deque
from collections.abc import Sequence
from math import hypot, isinf, sqrt
from typing import NamedTuple

import numpy as np

from edge.core.arrays import FloatArray
from edge.measurement.perspective import HEIGHT_SIGMA_MM
from edge.tracking.camera_odometry.flow import estimate_sigma

CALIBRATION_TOLERANCE = 0.003  # the camera's own scale is no more accurate
TEXTURE_WINDOW_MM = 1500.0
TRAVEL_NOISE_MM = 0.4
TIMESTAMP_NOISE_S = 0.0015
ITEM_SCALE_TOLERANCE = 0.005
ITEM_WINDOW_CYCLE_COUNT = 60
RECENT_CYCLE_COUNTS = (1, 3, 10)  # the window restarts with these cycles if they contradict the earlier ones
MIN_ITEM_COUNT = 3
SAMPLES_PER_ITEM = 2.5  # an item's height error is common to all its samples
HEIGHT_RATIO_SIGMA = 0.25  # the relative error of `items.height_ratio`
UNCORRECTED_HEIGHT_SIGMA = 0.015  # the relative error of `camera.px_per_mm`, which holds for one height only
ITEM_NOISE_MM = 0.3
SIGNIFICANCE_SIGMAS = 3


class ScaleEstimate(NamedTuple):
    ratio: float
    tolerance: float  # a smaller difference between `ratio` and another scale may be measurement error
    cycle_count: int  # the consecutive cycles that agree on it


class TextureScaleEstimator:
    def __init__(self) -> None:
        self._cycles: deque[tuple[float, float]] = deque()  # the drive's travel and the belt's
        self._residuals_mm: deque[float] = deque(maxlen=15)

    def add_travel(self, drive_mm: float, belt_mm: float, speed_mm_s: float) -> ScaleEstimate:
        # A timestamp error lengthens one cycle and shortens the next, so it does not accumulate.
        noise_mm = TRAVEL_NOISE_MM + TIMESTAMP_NOISE_S * speed_mm_s
        if len(self._residuals_mm) > 4:
            noise_mm = max(noise_mm, SIGNIFICANCE_SIGMAS * estimate_sigma(np.array(self._residuals_mm)))
        if self._cycles:
            total_drive_mm, total_belt_mm = np.sum(self._cycles, axis=0).tolist()
            self._residuals_mm.append(belt_mm - drive_mm * total_belt_mm / total_drive_mm)
            if abs(self._residuals_mm[-1]) > noise_mm * (1 + drive_mm / total_drive_mm):
                self._cycles.clear()
            elif total_drive_mm > TEXTURE_WINDOW_MM:
                self._cycles.popleft()
        self._cycles.append((drive_mm, belt_mm))
        total_drive_mm, total_belt_mm = np.sum(self._cycles, axis=0).tolist()
        tolerance = CALIBRATION_TOLERANCE + noise_mm / total_drive_mm
        return ScaleEstimate(total_belt_mm / total_drive_mm, tolerance, len(self._cycles))


class _ItemCycle(NamedTuple):
    drive_mm: float
    timing_noise_mm: float  # common to all its items
    samples: FloatArray  # a row per item: its travel over `drive_mm`, its height fraction, and that ratio's sigma


class ItemScaleEstimator:
    """An item's apparent travel depends on its height, which is estimated from its size.

    A wrong `items.height_ratio` would mimic slip, except that it affects tall items more. The regression on the assumed
    height separates the two.
    """

    def __init__(self, camera_height_mm: float) -> None:
        self._has_perspective = not isinf(camera_height_mm)
        self._height_sigma = HEIGHT_SIGMA_MM / camera_height_mm if self._has_perspective else UNCORRECTED_HEIGHT_SIGMA
        self._cycles: deque[_ItemCycle] = deque(maxlen=ITEM_WINDOW_CYCLE_COUNT)

    def add_travels(
        self, drive_mm: float, belt_mm: FloatArray, height_fractions: FloatArray, speed_mm_s: float
    ) -> ScaleEstimate | None:
        sigma = hypot(self._height_sigma, ITEM_NOISE_MM / drive_mm)
        samples = np.column_stack(np.broadcast_arrays(belt_mm / drive_mm, height_fractions, sigma))
        self._cycles.append(_ItemCycle(drive_mm, TIMESTAMP_NOISE_S * speed_mm_s, samples))
        cycles = list(self._cycles)
        for count in RECENT_CYCLE_COUNTS:
            if len(cycles) > count and _have_different_ratios(cycles[:-count], cycles[-count:]):
                cycles = cycles[-count:]
                self._cycles = deque(cycles, ITEM_WINDOW_CYCLE_COUNT)
                break
        return self._fit_cycles(cycles)

    def _fit_cycles(self, cycles: Sequence[_ItemCycle]) -> ScaleEstimate | None:
        samples = _stack_samples(cycles)
        if len(samples) < MIN_ITEM_COUNT:
            return None
        ratios, heights, sigmas = samples.T
        deviations = ratios - np.median(ratios)
        sigmas = np.maximum(sigmas, estimate_sigma(deviations))
        weights = (np.abs(deviations) <= SIGNIFICANCE_SIGMAS * sigmas) / sigmas**2 / min(SAMPLES_PER_ITEM, len(cycles))
        mean_ratio, mean_height = np.average(samples[:, :2], axis=0, weights=weights).tolist()
        slope_information = float(weights @ (heights - mean_height) ** 2) + HEIGHT_RATIO_SIGMA**-2
        slope = float(weights @ ((heights - mean_height) * (ratios - mean_ratio))) / slope_information
        slope_sigma = slope_information**-0.5
        systematic_sigma = slope_sigma * mean_height if self._has_perspective else self._height_sigma
        tolerance = SIGNIFICANCE_SIGMAS * hypot(systematic_sigma, 1 / sqrt(weights.sum()))
        tolerance = max(tolerance, ITEM_SCALE_TOLERANCE) + _compute_timing_tolerance(cycles)
        height_error = slope * mean_height
        if abs(slope) > SIGNIFICANCE_SIGMAS * slope_sigma:
            return ScaleEstimate(mean_ratio - height_error, tolerance, len(cycles))
        # An insignificant slope would only add noise to the ratio, but it may still explain part of the disagreement.
        explains_error = height_error * (mean_ratio - 1) > 0
        return ScaleEstimate(mean_ratio, tolerance + abs(height_error) * explains_error, len(cycles))


def _stack_samples(cycles: Sequence[_ItemCycle]) -> FloatArray:
    return np.concatenate([cycle.samples for cycle in cycles])


def _compute_timing_tolerance(cycles: Sequence[_ItemCycle]) -> float:
    return cycles[-1].timing_noise_mm / sum(cycle.drive_mm for cycle in cycles)


def _have_different_ratios(earlier_cycles: Sequence[_ItemCycle], recent_cycles: Sequence[_ItemCycle]) -> bool:
    earlier, recent = _stack_samples(earlier_cycles), _stack_samples(recent_cycles)
    if len(recent) < MIN_ITEM_COUNT:
        return False
    earlier_ratio = np.median(earlier[:, 0])
    sigma = max(float(recent[:, 2].mean()), estimate_sigma(earlier[:, 0] - earlier_ratio))
    limit = SIGNIFICANCE_SIGMAS * sigma * sqrt(SAMPLES_PER_ITEM * (1 / len(earlier) + 1 / len(recent)))
    limit += _compute_timing_tolerance(earlier_cycles) + _compute_timing_tolerance(recent_cycles)
    return bool(abs(np.median(recent[:, 0]) - earlier_ratio) > limit)
