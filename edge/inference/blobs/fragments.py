"""Joins the pieces of an item that a highlight or a marking of the background's colour has divided."""

from collections.abc import Sequence

import cv2
import numpy as np

from edge.inference.blobs.contours import Contour
from edge.inference.blobs.shapes import compute_irregularity

MIN_FRAGMENT_AREA_RATIO = 0.08  # of the typical area
MAX_FRAGMENT_AREA_RATIO = 0.7
MIN_FRAGMENT_IRREGULARITY = 0.035  # the pair's mean. Half an ellipse has 0.055, and a small whole item far less
MAX_JOINED_AREA_RATIO = 1.4
MAX_JOINED_IRREGULARITY = 0.02  # a rectangle, such as a printed word, has 0.045
MIN_JOINED_FILL_RATIO = 0.7


def join_fragments(contours: Sequence[Contour], typical_area_px: float) -> list[Contour]:
    """Replace each pair of adjacent, undersize, irregular contours by its convex hull, if that is a regular item."""
    outlines = [contour.points_px.astype(np.float32) for contour in contours]
    areas_px = np.array([cv2.contourArea(outline) for outline in outlines])
    centres_px = np.array([outline.mean(axis=0) for outline in outlines])
    area_ratios = areas_px / typical_area_px
    indices = np.flatnonzero((area_ratios > MIN_FRAGMENT_AREA_RATIO) & (area_ratios < MAX_FRAGMENT_AREA_RATIO))
    indices = indices[np.argsort(centres_px[indices, 0])]
    reach_px = typical_area_px**0.5
    stops = np.searchsorted(centres_px[indices, 0], centres_px[indices, 0] + reach_px)
    remaining = dict(enumerate(contours))
    joined = []
    for position, (first, stop) in enumerate(zip(indices.tolist(), stops, strict=True)):
        neighbours = indices[position + 1 : stop]
        for second in neighbours[np.abs(centres_px[neighbours, 1] - centres_px[first, 1]) < reach_px].tolist():
            if first not in remaining or second not in remaining:
                continue
            pair = [first, second]
            hull = cv2.convexHull(np.concatenate([outlines[index] for index in pair]))[:, 0]
            max_area_px = min(MAX_JOINED_AREA_RATIO * typical_area_px, areas_px[pair].sum() / MIN_JOINED_FILL_RATIO)
            irregularity = np.average([compute_irregularity(outlines[index]) for index in pair], weights=areas_px[pair])
            if (
                cv2.contourArea(hull) < max_area_px
                and irregularity > MIN_FRAGMENT_IRREGULARITY
                and compute_irregularity(hull) < MAX_JOINED_IRREGULARITY
            ):
                joined.append(remaining.pop(second)._replace(points_px=hull.astype(np.float64)))
                del remaining[first]
    return [*remaining.values(), *joined]
