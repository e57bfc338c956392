"""Converts a detector's contour to a fixed number of points, from which the edge search starts."""

from math import atan2, hypot

import numpy as np

from edge.core.arrays import FloatArray
from edge.measurement.edge_points import compute_normals
from edge.measurement.polygons import compute_moments
from edge.measurement.strips import smooth_cyclic
from edge.preprocessing.simd import jit_kernel

MIN_DENSE_POINT_COUNT, MAX_DENSE_POINT_COUNT = 64, 768  # between these, one per pixel of the perimeter
CURVATURE_SHARE = 0.35  # of the points are distributed by turning angle, so that tips and corners keep their extent
CURVATURE_SMOOTHING_PASS_COUNT = 8


@jit_kernel
def _interpolate_points(polygon: FloatArray, intervals: FloatArray, out: FloatArray) -> None:
    """Fill `out` with evenly spaced points of `polygon`. `intervals[i]` is the distance from vertex i - 1 to i."""
    total = 0.0
    for index in range(len(intervals)):
        total += intervals[index]
    vertex, start = 0, 0.0
    for index in range(len(out)):
        position = total * index / len(out)
        while vertex < len(polygon) - 1 and start + intervals[vertex] <= position:
            start += intervals[vertex]
            vertex += 1
        fraction = (position - start) / (intervals[vertex] + 1e-12)
        for axis in range(2):
            out[index, axis] = polygon[vertex - 1, axis] * (1 - fraction) + polygon[vertex, axis] * fraction


@jit_kernel
def resample_contour(polygon_px: FloatArray, points_px: FloatArray, normals: FloatArray) -> float:
    """Fill `points_px` with the smoothed polygon, clockwise in the image, and `normals` with its outward unit normals.

    Return twice the area divided by the perimeter: the radius of a disc, or the width of a strip.
    """
    lengths_px = np.empty(len(polygon_px))
    perimeter_px = 1e-9
    for index in range(len(polygon_px)):
        dx, dy = polygon_px[index, 0] - polygon_px[index - 1, 0], polygon_px[index, 1] - polygon_px[index - 1, 1]
        lengths_px[index] = hypot(dx, dy)
        perimeter_px += lengths_px[index]
    count = int(min(max(MIN_DENSE_POINT_COUNT, perimeter_px), MAX_DENSE_POINT_COUNT))
    uniform_px, dense_px, values = np.empty((count, 2)), np.empty((count, 2)), np.empty(count)
    _interpolate_points(polygon_px, lengths_px, uniform_px)
    area_px = compute_moments(uniform_px)[0]
    for axis in range(2):
        for index in range(count):
            values[index] = uniform_px[index if area_px > 0 else -index, axis]
        smooth_cyclic(values, 2)  # removes the steps of a pixel boundary
        for index in range(count):
            dense_px[index, axis] = values[index]
    dense_normals = uniform_px
    compute_normals(dense_px, 1.0, dense_normals)
    for index in range(count):
        x0, y0, x1, y1 = (
            dense_normals[index - 1, 0],
            dense_normals[index - 1, 1],
            dense_normals[index, 0],
            dense_normals[index, 1],
        )
        values[index] = atan2(x0 * y1 - x1 * y0, x0 * x1 + y0 * y1)
    smooth_cyclic(values, CURVATURE_SMOOTHING_PASS_COUNT)
    total_turn_rad = 1e-9
    for index in range(count):
        total_turn_rad += abs(values[index])
    for index in range(count):
        values[index] = (1 - CURVATURE_SHARE) / count + CURVATURE_SHARE * abs(values[index]) / total_turn_rad
    _interpolate_points(dense_px, values, points_px)
    compute_normals(points_px, 1.0, normals)
    return 2 * abs(area_px) / perimeter_px
