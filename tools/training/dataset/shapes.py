"""The geometry of labels. Coordinates are continuous: pixel (0, 0) spans 0 to 1."""

from collections.abc import Sequence
from math import cos, radians, sin
from typing import Any, NamedTuple

import numpy as np

from edge.core.arrays import FloatArray

_UNIT_CIRCLE = np.exp(2j * np.pi * np.arange(64) / 64).view(float).reshape(-1, 2)


class Shape(NamedTuple):
    corners: Sequence[float]  # left, top, right, bottom
    polygon: FloatArray | None = None  # (k, 2) x and y; None if the label does not follow the item's outline


def parse_points(values: Any) -> FloatArray:
    """Return x and y values, flat or in pairs, as a (k, 2) array. Raises ValueError unless all are finite."""
    points = np.array(values, float).reshape(-1, 2)
    if not np.isfinite(points).all():
        raise ValueError("a coordinate is not a finite number")
    return points


def compute_bounding_box(points: FloatArray) -> list[float]:
    return [*points.min(axis=0).tolist(), *points.max(axis=0).tolist()]


def list_box_vertices(corners: Sequence[float]) -> FloatArray:
    left, top, right, bottom = corners
    return np.array([[left, top], [right, top], [right, bottom], [left, bottom]], float)


def create_polygon(points: FloatArray) -> Shape:
    if len(points) < 2:
        raise ValueError("a single point does not enclose an item")
    return Shape(compute_bounding_box(points), points if len(points) > 2 else None)


def create_rotated_box(corners: Sequence[float], angle_deg: float, pivot: Sequence[float] | None = None) -> Shape:
    """Return the bounding box of `corners` after a clockwise rotation about `pivot`, by default their centre."""
    if not angle_deg:
        return Shape(corners)
    vertices = list_box_vertices(corners)
    origin = vertices.mean(axis=0) if pivot is None else np.array(pivot)
    return Shape(compute_bounding_box(_rotate_points(vertices - origin, angle_deg) + origin))


def create_ellipse(centre: Sequence[float], radii: Sequence[float], angle_deg: float = 0) -> Shape:
    return create_polygon(_rotate_points(_UNIT_CIRCLE * np.array(radii), angle_deg) + np.array(centre))


def merge_shapes(parts: Sequence[Shape]) -> Shape:
    """Merge the parts of one item. As YOLO has one polygon per item, polygons are joined by zero-width bridges."""
    if len(parts) == 1:
        return parts[0]
    corners = compute_bounding_box(np.reshape([part.corners for part in parts], (-1, 2)))
    polygons = [_orient_clockwise(part.polygon) for part in parts if part.polygon is not None]
    if len(polygons) < len(parts):
        return Shape(corners)
    closed_polygons = [np.vstack([polygon, polygon[0]]) for polygon in polygons]
    return Shape(corners, np.vstack([*closed_polygons, *(polygon[0] for polygon in polygons[-2:0:-1])]))


def is_axis_aligned_box(polygon: FloatArray) -> bool:
    """Return whether `polygon` only lists the corners of its bounding box, as a box does in a file of polygons."""
    return len(polygon) <= 5 and set(map(tuple, polygon.tolist())) == set(
        map(tuple, list_box_vertices(compute_bounding_box(polygon)).tolist())
    )


def _rotate_points(points: FloatArray, angle_deg: float) -> FloatArray:
    cosine, sine = cos(radians(angle_deg)), sin(radians(angle_deg))
    return np.asarray(points @ np.array([[cosine, sine], [-sine, cosine]]))


def _orient_clockwise(polygon: FloatArray) -> FloatArray:
    x, y = polygon.T
    return polygon if x @ np.roll(y, -1) >= y @ np.roll(x, -1) else polygon[::-1]
