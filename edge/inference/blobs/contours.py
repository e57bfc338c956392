"""Converts a binary mask to one contour per item."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from edge.core.arrays import FloatArray, ImageArray, IntArray
from edge.inference.blobs.shapes import (
    compute_distances,
    compute_irregularity,
    compute_solidity,
    list_concavities,
    pad_mask,
)
from edge.inference.blobs.splitting import split_mask, split_outline

MIN_MASK_AREA_PX = 12
MIN_CONCAVITY_RATIO = 0.04  # of the square root of the area: a mask without a deeper concavity has no neck
MAX_HOLE_SHARE = 0.45  # a mask with larger holes is a ring, such as a dish's rim or a printed digit
MIN_GAP_AREA_PX = 3
MAX_GAP_SOLIDITY = 0.9
MAX_WHOLE_IRREGULARITY = 0.07
MIN_FRAGMENT_IRREGULARITY = 0.035
APPENDAGE_RATIO = 0.2  # of an item's breadth: a thinner part is a stem, a root, a scratch or a printed line


class Contour(NamedTuple):
    points_px: FloatArray  # (k, 2) x and y, where pixel (0, 0) spans 0 to 1
    fill_ratio: float  # the share of its area that differs from the background
    contrast: tuple[float, float] = (0, 0)  # its typical lightness and chroma, as in `Contrast`


def trace_items(mask: ImageArray) -> Iterator[Contour]:
    """Yield the contour of each item in a binary `mask`."""
    outlines, hierarchy = cv2.findContours(mask, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_NONE)
    holes_by_parent = defaultdict(list)
    for index, outline in enumerate(outlines):
        holes_by_parent[int(hierarchy[0, index, 3])].append((index, outline))
    for index, outline in holes_by_parent[-1]:
        area_px = cv2.contourArea(outline)
        if area_px < MIN_MASK_AREA_PX:
            continue
        holes = [hole for _, hole in holes_by_parent[index]]
        fill_ratio = 1 - sum(map(cv2.contourArea, holes)) / area_px
        is_ring = fill_ratio < 1 - MAX_HOLE_SHARE
        concavity_count = np.count_nonzero(list_concavities(outline)[1] > max(1.2, MIN_CONCAVITY_RATIO * area_px**0.5))
        if not is_ring and not concavity_count:
            yield Contour(_smooth_outline(outline), fill_ratio)
            continue
        left, top, width, height = cv2.boundingRect(outline)
        component = np.zeros((height, width), np.uint8)
        gaps = [hole for hole in holes if is_ring or (concavity_count > 1 and _is_gap(hole))]
        cv2.drawContours(component, [outline, *gaps], -1, (1,), cv2.FILLED, offset=(-left, -top))
        parts = [
            body + np.add(origin_px, (left, top), dtype=np.int32)
            for part, origin_px in split_mask(component)
            for body in _trace_bodies(part)
        ]
        if not is_ring and _is_fragmented(outline, parts):
            parts = [outline]
        for part in parts:
            yield Contour(_smooth_outline(part), 1 if gaps else fill_ratio)


def _is_fragmented(outline: IntArray, parts: list[IntArray]) -> bool:
    """Return whether `parts` are ragged pieces of one regular item, whose markings resemble the background."""
    if len(parts) < 2 or compute_irregularity(outline) > MAX_WHOLE_IRREGULARITY:
        return False
    areas_px = [cv2.contourArea(part) + 1 for part in parts]
    irregularity = np.average([compute_irregularity(part) for part in parts], weights=areas_px)
    return bool(irregularity > max(compute_irregularity(outline), MIN_FRAGMENT_IRREGULARITY))


def _is_gap(hole: IntArray) -> bool:
    """Return whether `hole` has the concave sides of a gap between items. A spot or a highlight is convex."""
    return cv2.contourArea(hole) > MIN_GAP_AREA_PX and compute_solidity(hole) < MAX_GAP_SOLIDITY


def _trace_bodies(part: ImageArray) -> list[IntArray]:
    """Return the outlines of the items in `part` without their thin appendages; none if it is a ring or too small."""
    padded = pad_mask(part)
    distances = compute_distances(part)
    radius_px = APPENDAGE_RATIO * float(distances.max())
    if radius_px >= 1:  # an opening by a disc, with a margin that keeps pointed tips
        reach = cv2.distanceTransform((distances <= radius_px).astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
        padded &= reach <= 2 * radius_px
    outlines, _ = cv2.findContours(padded, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE, offset=(-1, -1))
    outline = max(outlines, key=cv2.contourArea)
    area_px = cv2.contourArea(outline)
    is_solid = cv2.countNonZero(padded) > (1 - MAX_HOLE_SHARE) * area_px
    return split_outline(outline, float(distances.max())) if is_solid and area_px >= MIN_MASK_AREA_PX else []


def _smooth_outline(outline: IntArray) -> FloatArray:
    """Convert a chain of boundary pixel centres to a smooth contour along the outer edge of those pixels."""
    points = outline[:, 0].astype(np.float64)
    wrapped = np.concatenate([points[-2:], points, points[:2]])
    smooth = (wrapped[:-4] + wrapped[4:] + 4 * (wrapped[1:-3] + wrapped[3:-1]) + 6 * points) / 16
    tangents = wrapped[4:] - wrapped[:-4]
    normals = tangents[:, ::-1] * (-1, 1) / np.maximum(np.hypot(*tangents.T), 1e-6)[:, None]
    return np.asarray(smooth + 0.5 + 0.5 * normals * np.abs(normals).max(axis=1, keepdims=True))
