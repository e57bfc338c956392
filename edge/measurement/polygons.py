"""Size and shape of closed polygons."""

from math import atan2, cos, degrees, hypot, inf, pi, sin, sqrt
from typing import NamedTuple

import numpy as np

from edge.core.arrays import BoolArray, FloatArray, IntArray
from edge.measurement.jit import require_float64
from edge.preprocessing.simd import jit_inline, jit_kernel

VOLUME_SLICE_COUNT = 48


class PolygonGeometry(NamedTuple):
    """One value per polygon, in the unit of its coordinates."""

    length: FloatArray  # the maximum Feret diameter
    breadth: FloatArray  # the minimum Feret diameter
    area: FloatArray
    perimeter: FloatArray
    convex_area: FloatArray
    angle_deg: FloatArray  # of the principal axis, from the first coordinate axis towards the second: 0 to 180
    volume: FloatArray  # of a solid with circular cross-sections perpendicular to the principal axis


def measure_polygons(polygons: FloatArray) -> PolygonGeometry:
    """Measure (n, k, 2) simple polygons of either orientation."""
    columns = np.empty((len(PolygonGeometry._fields), len(polygons)))
    _measure_polygons(
        require_float64(polygons),
        columns,
    )
    return PolygonGeometry(*columns)


def measure_extents(polygons: FloatArray, matrices: FloatArray) -> FloatArray:
    """Return the (n, 2) extents of (n, k, 2) polygons along both axes, after applying the (n, 2, 2) `matrices`."""
    extents = np.empty((len(polygons), 2))
    _measure_extents(require_float64(polygons), require_float64(matrices), extents)
    return extents


@jit_kernel
def _measure_extents(polygons: FloatArray, matrices: FloatArray, extents: FloatArray) -> None:
    for item in range(len(polygons)):
        for axis in range(2):
            start, end = inf, -inf
            for index in range(polygons.shape[1]):
                position = matrices[item, axis, 0] * polygons[item, index, 0]
                position += matrices[item, axis, 1] * polygons[item, index, 1]
                start, end = min(start, position), max(end, position)
            extents[item, axis] = end - start


@jit_kernel
def compute_moments(polygon: FloatArray) -> tuple[float, float, float, float, float, float]:
    """Return the signed area, the centroid's x and y, and the covariances xx, xy and yy of the polygon's interior."""
    origin_x, origin_y = polygon[0, 0], polygon[0, 1]
    area = sum_x = sum_y = sum_xx = sum_xy = sum_yy = 0.0
    for index in range(len(polygon)):
        x0, y0 = polygon[index - 1, 0] - origin_x, polygon[index - 1, 1] - origin_y
        x1, y1 = polygon[index, 0] - origin_x, polygon[index, 1] - origin_y
        triangle_area = (x0 * y1 - x1 * y0) / 2
        area += triangle_area
        sum_x += triangle_area * (x0 + x1) / 3
        sum_y += triangle_area * (y0 + y1) / 3
        sum_xx += triangle_area * (x0 * x0 + x0 * x1 + x1 * x1) / 6
        sum_xy += triangle_area * (2 * x0 * y0 + x0 * y1 + x1 * y0 + 2 * x1 * y1) / 12
        sum_yy += triangle_area * (y0 * y0 + y0 * y1 + y1 * y1) / 6
    if abs(area) < 1e-12:
        return 0.0, origin_x, origin_y, 0.0, 0.0, 0.0
    x, y = sum_x / area, sum_y / area
    return area, origin_x + x, origin_y + y, sum_xx / area - x * x, sum_xy / area - x * y, sum_yy / area - y * y


@jit_inline
def _compute_cross_product(polygon: FloatArray, origin: int, first: int, second: int) -> float:
    x, y = polygon[origin, 0], polygon[origin, 1]
    return float(
        (polygon[first, 0] - x) * (polygon[second, 1] - y) - (polygon[first, 1] - y) * (polygon[second, 0] - x)
    )


@jit_kernel
def _find_convex_hull(polygon: FloatArray, order: IntArray, hull: IntArray) -> int:
    """Write the hull's vertex indices to `hull` by Andrew's monotone chain, and return their count."""
    point_count = len(polygon)
    for index in range(point_count):  # an insertion sort: Numba takes seconds to compile `np.argsort`
        x, y = polygon[index, 0], polygon[index, 1]
        position = index
        while position and (polygon[order[position - 1], 0], polygon[order[position - 1], 1]) > (x, y):
            order[position] = order[position - 1]
            position -= 1
        order[position] = index
    count = 0
    min_count = 2
    for step in range(2 * point_count - 1):
        if step == point_count:
            min_count = count + 1
        index = order[step if step < point_count else 2 * point_count - 2 - step]
        while count >= min_count and _compute_cross_product(polygon, hull[count - 2], hull[count - 1], index) <= 0:
            count -= 1
        hull[count] = index
        count += 1
    return count - 1


@jit_kernel
def _measure_hull(polygon: FloatArray, hull: IntArray, count: int) -> tuple[float, float, float]:
    """Return the maximum and minimum Feret diameters, and the area."""
    max_squared_length = area = 0.0
    breadth = inf
    for index in range(count):
        start, end = hull[index], hull[index + 1]
        max_cross_product = 0.0
        for other in range(count):
            dx, dy = polygon[hull[other], 0] - polygon[start, 0], polygon[hull[other], 1] - polygon[start, 1]
            max_squared_length = max(max_squared_length, dx * dx + dy * dy)
            max_cross_product = max(max_cross_product, _compute_cross_product(polygon, start, end, hull[other]))
        edge_length = hypot(polygon[end, 0] - polygon[start, 0], polygon[end, 1] - polygon[start, 1])
        if edge_length > 1e-9:
            breadth = min(breadth, max_cross_product / edge_length)
        area += _compute_cross_product(polygon, hull[0], start, end) / 2
    length = max_squared_length**0.5
    return length, min(breadth, length), area


@jit_inline
def _compute_volume(polygon: FloatArray, angle_rad: float, widths: FloatArray) -> float:
    """Sum the discs whose diameters are the polygon's chords perpendicular to the direction `angle_rad`."""
    cosine, sine = cos(angle_rad), sin(angle_rad)
    start, end = inf, -inf
    for index in range(len(polygon)):
        position = polygon[index, 0] * cosine + polygon[index, 1] * sine
        start, end = min(start, position), max(end, position)
    step = max(end - start, 1e-9) / len(widths)
    for index in range(len(widths)):
        widths[index] = 0
    for index in range(len(polygon)):
        x0, y0, x1, y1 = polygon[index - 1, 0], polygon[index - 1, 1], polygon[index, 0], polygon[index, 1]
        u0, u1 = (x0 * cosine + y0 * sine - start) / step + 0.5, (x1 * cosine + y1 * sine - start) / step + 0.5
        v0, v1 = y0 * cosine - x0 * sine, y1 * cosine - x1 * sine
        for slice_index in range(max(int(min(u0, u1)), 0), min(int(max(u0, u1)), len(widths))):
            crossing = v0 + (v1 - v0) * (slice_index + 1 - u0) / (u1 - u0)
            widths[slice_index] += crossing if u1 > u0 else -crossing
    volume = 0.0
    for index in range(len(widths)):
        volume += pi / 4 * widths[index] ** 2 * step
    return volume


@jit_kernel
def _measure_polygons(polygons: FloatArray, out: FloatArray) -> None:
    order, hull = np.empty(polygons.shape[1], np.intp), np.empty(2 * polygons.shape[1], np.intp)
    widths = np.empty(VOLUME_SLICE_COUNT)
    for item in range(len(polygons)):
        polygon = polygons[item]
        area, _, _, xx, xy, yy = compute_moments(polygon)
        angle_rad = atan2(2 * xy, xx - yy) / 2
        perimeter = 0.0
        for index in range(len(polygon)):
            perimeter += hypot(polygon[index, 0] - polygon[index - 1, 0], polygon[index, 1] - polygon[index - 1, 1])
        hull_count = _find_convex_hull(polygon, order, hull)
        out[0, item], out[1, item], out[4, item] = _measure_hull(polygon, hull, hull_count)
        out[2, item] = abs(area)
        out[3, item] = perimeter
        out[5, item] = degrees(angle_rad) % 180
        out[6, item] = _compute_volume(polygon, angle_rad, widths)


@jit_kernel
def fit_caliper_ellipses(polygons: FloatArray, selection: BoolArray, centres: FloatArray, shapes: FloatArray) -> None:
    """Fill the selected rows with each polygon's inertia ellipse, scaled to the maximum Feret diameter."""
    order, hull = np.empty(polygons.shape[1], np.intp), np.empty(2 * polygons.shape[1], np.intp)
    for item in range(len(polygons)):
        if selection[item]:
            polygon = polygons[item]
            _, centres[item, 0], centres[item, 1], xx, xy, yy = compute_moments(polygon)
            padding = 1e-6 * (abs(xx) + abs(yy) + 1)  # keeps a degenerate polygon's ellipse invertible
            xx, yy = abs(xx) + padding, abs(yy) + padding
            xy = min(max(xy, padding - sqrt(xx * yy)), sqrt(xx * yy) - padding)
            length = _measure_hull(polygon, hull, _find_convex_hull(polygon, order, hull))[0]
            scale = (max(length, 1e-3) / 2) ** 2 / ((xx + yy) / 2 + hypot((xx - yy) / 2, xy))
            shapes[item, 0, 0], shapes[item, 1, 1] = xx * scale, yy * scale
            shapes[item, 0, 1] = shapes[item, 1, 0] = xy * scale
