"""Kernels that fit ellipses to points, as conics whose coefficients of x^2, xy, y^2, x and y sum to 1."""

from math import sqrt

import numpy as np

from edge.core.arrays import FloatArray
from edge.measurement.jit import jit_reassociating
from edge.preprocessing.simd import jit_inline

REGULARIZATION_WEIGHT = 1e-6  # towards the unit circle, so that an underdetermined fit has a solution
MIN_TOLERANCE_PX = 0.8
TOLERANCE_RATIO = 0.035  # of the radius
OUTWARD_DISTANCE_WEIGHT = 1.4  # a stem or a neighbour adds to a contour more often than it removes from it
ARC_COUNT = 8
OMITTED_ARC_COUNT = 3  # of each hypothesis, so that one of them avoids any single stem or neighbour
MIN_CONSENSUS = 0.8  # a fit to all the points with this score needs no other hypothesis
REWEIGHTING_COUNT = 2


@jit_reassociating
def _compute_terms(points: FloatArray, terms: FloatArray) -> tuple[float, float, float]:
    """Fill `terms`, (6, k), with x^2, xy, y^2, x, y and 1 of the normalised points. Return their origin and scale."""
    count = len(points)
    origin_x = origin_y = variance = 0.0
    for index in range(count):
        origin_x += points[index, 0] / count
        origin_y += points[index, 1] / count
    for index in range(count):
        variance += ((points[index, 0] - origin_x) ** 2 + (points[index, 1] - origin_y) ** 2) / count
    radius = sqrt(variance) + 1e-12
    for index in range(count):
        x, y = (points[index, 0] - origin_x) / radius, (points[index, 1] - origin_y) / radius
        terms[0, index], terms[1, index], terms[2, index] = x * x, x * y, y * y
        terms[3, index], terms[4, index], terms[5, index] = x, y, 1
    return origin_x, origin_y, radius


@jit_reassociating
def _fit_conic(terms: FloatArray, weights: FloatArray, circularity_weight: float, system: FloatArray) -> None:
    """Solve the normal equations in `system`, (5, 6), whose last column becomes the conic.

    If that is no ellipse, it becomes the unit circle.
    """
    for row in range(5):
        for column in range(row, 6):
            total = 0.0
            for index in range(len(weights)):
                total += weights[index] * terms[row, index] * terms[column, index]
            system[row, column] = total
            if column < 5:
                system[column, row] = total
    for row in range(5):
        system[row, row] += REGULARIZATION_WEIGHT + (circularity_weight if row < 3 else 0)
    for row in range(0, 3, 2):
        system[row, 2 - row] -= circularity_weight
        system[row, 5] += REGULARIZATION_WEIGHT
    for pivot in range(5):  # Gauss-Jordan elimination; the matrix is positive definite
        for row in range(5):
            factor = system[row, pivot] / system[pivot, pivot] if row != pivot else 0.0
            for column in range(pivot, 6):
                system[row, column] -= factor * system[pivot, column]
    for row in range(5):
        system[row, 5] /= system[row, row]
    if not (system[0, 5] > 0 and system[0, 5] * system[2, 5] - system[1, 5] ** 2 / 4 >= 1e-3):
        for row in range(5):
            system[row, 5] = row in (0, 2)


@jit_inline
def _store_ellipse(
    system: FloatArray, frame: tuple[float, float, float], centre: FloatArray, shape: FloatArray
) -> None:
    origin_x, origin_y, radius = frame
    a, b, c, d, e = system[0, 5], system[1, 5] / 2, system[2, 5], system[3, 5], system[4, 5]
    determinant = a * c - b * b
    x, y = (b * e - c * d) / (2 * determinant), (b * d - a * e) / (2 * determinant)
    scale = (1 - (x * d + y * e) / 2) * radius * radius / determinant
    centre[0], centre[1] = origin_x + x * radius, origin_y + y * radius
    shape[0, 0], shape[0, 1], shape[1, 0], shape[1, 1] = c * scale, -b * scale, -b * scale, a * scale


@jit_reassociating
def fit_weighted_ellipses(
    points: FloatArray, weights: FloatArray, circularity_weights: FloatArray, centres: FloatArray, shapes: FloatArray
) -> None:
    """The kernel of `edge.measurement.ellipse.fit_ellipses`."""
    terms, system = np.empty((6, points.shape[1])), np.empty((5, 6))
    for item in range(len(points)):
        frame = _compute_terms(points[item], terms)
        _fit_conic(terms, weights[item], circularity_weights[item], system)
        _store_ellipse(system, frame, centres[item], shapes[item])


@jit_reassociating
def _reweight_points(
    terms: FloatArray, system: FloatArray, confidences: FloatArray, tolerance: float, weights: FloatArray
) -> float:
    """Fill `weights` with `confidences` times Tukey's biweight of the distance to the conic. Return their fraction."""
    a, b, c, d, e = system[0, 5], system[1, 5], system[2, 5], system[3, 5], system[4, 5]
    weight_sum = confidence_sum = 0.0
    for index in range(len(weights)):
        x, y = terms[3, index], terms[4, index]
        value = a * terms[0, index] + b * terms[1, index] + c * terms[2, index] + d * x + e * y - 1
        squared_gradient = (2 * a * x + b * y + d) ** 2 + (b * x + 2 * c * y + e) ** 2 + 1e-9
        value *= OUTWARD_DISTANCE_WEIGHT if value > 0 else 1
        closeness = max(1 - value * value / (squared_gradient * tolerance * tolerance), 0.0)
        weights[index] = confidences[index] * closeness * closeness
        weight_sum += weights[index]
        confidence_sum += confidences[index]
    return weight_sum / (confidence_sum + 1e-9)


@jit_reassociating
def fit_robust_ellipses(
    points_px: FloatArray,
    confidences: FloatArray,
    circularity_weights: FloatArray,
    centres_px: FloatArray,
    shapes_px: FloatArray,
    consensuses: FloatArray,
) -> None:
    """Fit each contour's ellipse, without the points on a stem or a neighbour.

    `consensuses` receives the fraction of the confidence that lies on the ellipse.
    """
    point_count = points_px.shape[1]
    terms, system, buffers = np.empty((6, point_count)), np.empty((5, 6)), np.empty((2, point_count))
    weights, best_weights = buffers[0], buffers[1]
    for item in range(len(points_px)):
        frame = _compute_terms(points_px[item], terms)
        tolerance = max(MIN_TOLERANCE_PX / frame[2], TOLERANCE_RATIO)
        consensus = -1.0
        for hypothesis in range(ARC_COUNT + 1):  # the first omits no arc
            for index in range(point_count):
                weights[index] = confidences[item, index]
            for offset in range(OMITTED_ARC_COUNT * point_count // ARC_COUNT if hypothesis else 0):
                weights[hypothesis * point_count // ARC_COUNT - 1 - offset] = 0
            _fit_conic(terms, weights, circularity_weights[item], system)
            score = _reweight_points(terms, system, confidences[item], tolerance, weights)
            if score > consensus:
                consensus = score
                weights, best_weights = best_weights, weights
            if consensus >= MIN_CONSENSUS:
                break
        for _ in range(REWEIGHTING_COUNT):
            _fit_conic(terms, best_weights, circularity_weights[item], system)
            consensuses[item] = _reweight_points(terms, system, confidences[item], tolerance, best_weights)
        _store_ellipse(system, frame, centres_px[item], shapes_px[item])
