"""The fine search for an item's edge: the sub-pixel gradient peak on each normal of an approximate contour."""

from math import hypot, sqrt

import numpy as np

from edge.core.arrays import FloatArray, ImageArray
from edge.measurement.edge_path import NOISE_LEVEL
from edge.measurement.jit import jit_reassociating
from edge.measurement.polygons import compute_moments
from edge.measurement.strips import compute_edge_strengths, interpolate_peak, is_visible, sample_strip, smooth_cyclic

SAMPLE_COUNT = 9
MIN_STEP_PX = 0.6
STEP_RATIO = 0.011  # of the radius of a circle of the same area
WINDOW_CURVATURE = 0.08  # the score of a peak decreases by this fraction per squared sample from the middle
MAX_CORRECTED_RADIUS_PX = 18.0  # blur shrinks a larger item by less than 0.3%
MAX_BLUR_VARIANCE_PX2 = 1.2  # a wider peak is more often shading than blur


@jit_reassociating
def compute_normals(points_px: FloatArray, length_px: float, normals_px: FloatArray) -> None:
    """Fill `normals_px` with the outward normals of a contour that runs clockwise in the image."""
    count = len(points_px)
    for index in range(count):
        tangent_x = points_px[index + 2 - count, 0] + points_px[index + 1 - count, 0]
        tangent_y = points_px[index + 2 - count, 1] + points_px[index + 1 - count, 1]
        tangent_x -= points_px[index - 1, 0] + points_px[index - 2, 0]
        tangent_y -= points_px[index - 1, 1] + points_px[index - 2, 1]
        scale = length_px / (sqrt(tangent_x * tangent_x + tangent_y * tangent_y) + 1e-9)
        normals_px[index, 0], normals_px[index, 1] = tangent_y * scale, -tangent_x * scale


@jit_reassociating
def _smooth_without_shrinking(points_px: FloatArray, pass_count: int, buffers: FloatArray) -> None:
    """Smooth a contour, and add back the smoothed residual."""
    smoothed, residuals = buffers[0], buffers[1]
    for axis in range(2):
        for point in range(len(points_px)):
            smoothed[point] = points_px[point, axis]
        smooth_cyclic(smoothed, pass_count)
        for point in range(len(points_px)):
            residuals[point] = points_px[point, axis] - smoothed[point]
        smooth_cyclic(residuals, pass_count)
        for point in range(len(points_px)):
            points_px[point, axis] = smoothed[point] + residuals[point]


@jit_reassociating
def _correct_blur_shrinkage(
    points_px: FloatArray, variance_px2: float, normals: FloatArray, shifts_px: FloatArray
) -> None:
    """Move each point outward by variance * curvature / 2, by which blur moves the gradient peak of a curved edge."""
    count = len(points_px)
    compute_normals(points_px, 1.0, normals)
    for point in range(count):
        before, after = point - 2, point + 2 - count
        turn = normals[before, 0] * normals[after, 1] - normals[before, 1] * normals[after, 0]
        arc_px = hypot(points_px[after, 0] - points_px[before, 0], points_px[after, 1] - points_px[before, 1])
        shifts_px[point] = variance_px2 * turn / (2 * arc_px + 1e-6)
    smooth_cyclic(shifts_px, 8)
    max_shift_px = sqrt(variance_px2) / 2
    for point in range(count):
        shift_px = min(max(shifts_px[point], -max_shift_px), max_shift_px)
        points_px[point, 0] += shift_px * normals[point, 0]
        points_px[point, 1] += shift_px * normals[point, 1]


@jit_reassociating
def locate_edge_points(
    image: ImageArray, contours_px: FloatArray, smoothing_pass_count: int, corrects_blur: bool, weights: FloatArray
) -> None:
    """Move each point of `contours_px` to the nearby gradient peak.

    `weights` receives each point's edge strength relative to the contour's mean, up to 1; or NaN outside the image.
    """
    point_count = contours_px.shape[1]
    strip = np.empty((image.shape[2], point_count, SAMPLE_COUNT), np.float32)
    strengths = np.empty((point_count, SAMPLE_COUNT), np.float32)
    reaches_px = np.empty((point_count, 2))
    buffers = np.empty((2, point_count))
    middle = SAMPLE_COUNT // 2
    for item in range(len(contours_px)):
        points_px = contours_px[item]
        radius_px = max(sqrt(abs(compute_moments(points_px)[0]) / np.pi), 2.0)
        reach_px = middle * max(MIN_STEP_PX, STEP_RATIO * radius_px)
        compute_normals(points_px, reach_px, reaches_px)
        sample_strip(image, points_px, reaches_px, strip)
        compute_edge_strengths(strip, 1, 1.0, strengths)
        total = total_height = total_sharpness = 0.0
        for point in range(point_count):
            best, best_score = middle, 0.0
            for sample in range(2, SAMPLE_COUNT - 2):
                score = strengths[point, sample] * (1 - WINDOW_CURVATURE * (sample - middle) ** 2)
                if score > best_score:
                    best, best_score = sample, score
            before, peak, after = strengths[point, best - 1], strengths[point, best], strengths[point, best + 1]
            weights[item, point] = peak if peak > NOISE_LEVEL else 0
            total += peak
            if peak >= max(before, after):
                total_height += peak**3
                total_sharpness += peak**2 * (2 * peak - before - after)
            if not is_visible(image, points_px[point, 0], points_px[point, 1]):
                weights[item, point] = np.nan
            elif peak > NOISE_LEVEL:
                offset = (best - middle + interpolate_peak(before, peak, after)) / middle
                points_px[point, 0] += offset * reaches_px[point, 0]
                points_px[point, 1] += offset * reaches_px[point, 1]
        for point in range(point_count):
            weight = weights[item, point] * point_count / (total + 1e-6)
            weights[item, point] = 1 if weight > 1 else weight
        _smooth_without_shrinking(points_px, smoothing_pass_count, buffers)
        if corrects_blur and radius_px < MAX_CORRECTED_RADIUS_PX and total_sharpness > 0:
            # A Gaussian peak's variance is its height divided by its second derivative.
            variance_px2 = total_height / total_sharpness * (reach_px / middle) ** 2
            _correct_blur_shrinkage(points_px, min(variance_px2, MAX_BLUR_VARIANCE_PX2), reaches_px, buffers[0])
