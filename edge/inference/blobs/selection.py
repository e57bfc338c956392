"""Decides which blobs are items: not debris, not a part of the scenery, and within the configured limits."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import cv2
import numpy as np

from edge.core.arrays import FloatArray, ImageArray
from edge.inference.blobs.background import KERNEL
from edge.inference.blobs.contours import Contour
from edge.inference.blobs.segmentation import is_faint_mark

MIN_LENGTH_PX = 8
MIN_BREADTH_PX = 3.5
MAX_ASPECT_RATIO = 25
MIN_SOLIDITY = 0.5
MAX_BORDER_SHARE = 0.43  # of the perimeter. Half a disc has 0.39; a strip along a side or a corner has 0.5
MIN_RECTANGULARITY = 0.9  # an ellipse fills 0.79 of its rectangle
MIN_ROUNDED_COMPACTNESS = 0.88
PRINT_AREA_RATIO = 1 / 3  # of the typical item's area: a smaller blob that is not rounded is print or a scratch
UNDERSIZE_AREA_RATIO = 0.25
UNDERSIZE_LENGTH_RATIO = 0.75
RAGGED_WEIGHT = 0.3
# A few large blobs among enough small, rounded ones are props, such as a coin for scale.
MAX_PROP_COUNT = 2
MIN_SEED_COUNT = 4
MIN_SEED_LENGTH_PX = 12
DEBRIS_AREA_RATIO = 1 / 30  # of the typical item's area


@dataclass(frozen=True)
class Blob:
    contour_px: FloatArray
    area_px: float
    length_px: float
    breadth_px: float
    solidity: float
    compactness: float  # the share of its convex hull that differs from the background
    border_share: float  # of its perimeter that lies on the image's border
    contrast: tuple[float, float]  # lightness and chroma

    @classmethod
    def from_contour(cls, contour: Contour, size_px: tuple[int, int], cell_px: int) -> "Blob":
        """Describe a contour in an image of `size_px`, whose last `cell_px` pixels the search may have dropped."""
        points = contour.points_px.astype(np.float32)
        hull = cv2.convexHull(points)
        breadth_px, length_px = sorted(cv2.minAreaRect(hull)[1])
        area_px = cv2.contourArea(points)
        margin_px = cell_px + 0.025 * breadth_px  # the contour's resolution
        is_on_border = (points < margin_px) | (points > np.subtract(size_px, margin_px))
        border_share = np.count_nonzero(is_on_border) / len(points)
        solidity = area_px / max(cv2.contourArea(hull), 1)
        compactness = solidity * contour.fill_ratio
        return cls(
            contour.points_px, area_px, length_px, breadth_px, solidity, compactness, border_share, contour.contrast
        )

    @property
    def is_rounded(self) -> bool:
        """True for most produce, and false for most letters and for the gaps between items."""
        return self.compactness >= MIN_ROUNDED_COMPACTNESS and not self.is_rectangular

    @property
    def is_rectangular(self) -> bool:
        return self.area_px > MIN_RECTANGULARITY * self.length_px * self.breadth_px

    @property
    def has_item_shape(self) -> bool:
        """False for a speck, a line, an arc, or a table's edge."""
        return (
            self.length_px >= MIN_LENGTH_PX
            and self.breadth_px >= max(MIN_BREADTH_PX, self.length_px / MAX_ASPECT_RATIO)
            and self.solidity >= MIN_SOLIDITY
            and self.border_share <= MAX_BORDER_SHARE
        )

    def compute_mean_lab(self, bgr: ImageArray, cell_px: int) -> FloatArray:
        """Return the mean CIE L*a*b* colour in `bgr`, an image that is reduced by `cell_px`."""
        cells = np.minimum(np.maximum(self.contour_px / cell_px, 0), np.subtract(bgr.shape[1::-1], 1)).astype(np.int32)
        left, top, width, height = cv2.boundingRect(cells)
        mask = np.zeros((height, width), np.uint8)
        cv2.fillPoly(mask, [cells - (left, top)], (1,))
        interior = cv2.erode(mask, KERNEL, iterations=2, borderType=cv2.BORDER_CONSTANT, borderValue=(0,))
        lab = cv2.cvtColor(bgr[top : top + height, left : left + width].astype(np.float32) / 255, cv2.COLOR_BGR2Lab)
        return np.array(cv2.mean(lab, interior if interior.any() else mask)[:3])


def _select_larger_half(blobs: Sequence[Blob]) -> list[Blob]:
    """Return the typical blob and the larger ones. By count, dust would be typical; by area, one large object."""
    blobs = sorted(blobs, key=lambda blob: blob.area_px)
    weights = np.cumsum([blob.area_px**0.5 * (1 if blob.is_rounded else RAGGED_WEIGHT) for blob in blobs])
    return blobs[np.searchsorted(weights, weights[-1] / 2) :]


def remove_debris(blobs: Sequence[Blob]) -> list[Blob]:
    """Remove the blobs that are far smaller than the typical item. Cards, rulers and coins do not set that size."""
    if not blobs:
        return []
    references = [blob for blob in blobs if blob.is_rounded or not (blob.is_rectangular or blob.border_share)] or blobs
    larger_half = _select_larger_half(references)
    seeds = [
        blob
        for blob in references
        if blob.is_rounded and blob.length_px >= MIN_SEED_LENGTH_PX and blob.area_px < larger_half[0].area_px
    ]
    if len(larger_half) <= MAX_PROP_COUNT and len(seeds) >= MIN_SEED_COUNT:
        larger_half = _select_larger_half(seeds)
    typical_area_px = larger_half[0].area_px
    is_typically_rounded = 2 * sum(blob.is_rounded for blob in larger_half) > len(larger_half)
    print_ratio = PRINT_AREA_RATIO if is_typically_rounded else DEBRIS_AREA_RATIO
    return [
        blob
        for blob in blobs
        if blob.area_px >= (DEBRIS_AREA_RATIO if blob.is_rounded else print_ratio) * typical_area_px
    ]


def remove_undersize(blobs: Sequence[Blob], min_item_px: float) -> list[Blob]:
    """Remove the blobs that are both shorter and far smaller than a round item of `min_item_px`."""
    min_area_px = UNDERSIZE_AREA_RATIO * np.pi / 4 * min_item_px**2
    return [
        blob for blob in blobs if blob.area_px >= min_area_px or blob.length_px >= UNDERSIZE_LENGTH_RATIO * min_item_px
    ]


def remove_stains(blobs: Sequence[Blob], item_contrast: float) -> list[Blob]:
    """Remove the blobs of the background's hue that are far fainter than `item_contrast`."""
    lightness, chroma = np.array([blob.contrast for blob in blobs], np.float32).reshape(-1, 2).T
    return list(compress(blobs, ~is_faint_mark(lightness, chroma, item_contrast)))


def remove_nested(blobs: Sequence[Blob]) -> list[Blob]:
    """Remove the blobs inside another one, such as the print on a label."""
    if len(blobs) < 2:
        return list(blobs)
    centres_px = np.array([blob.contour_px.mean(axis=0) for blob in blobs])
    areas_px = np.array([blob.area_px for blob in blobs])
    is_nested = np.zeros(len(blobs), bool)
    order = np.argsort(centres_px[:, 0])
    sorted_x_px = centres_px[order, 0]
    for blob in blobs:
        points = blob.contour_px.astype(np.float32)
        left, top, width, height = cv2.boundingRect(points)
        indices = order[slice(*np.searchsorted(sorted_x_px, (left, left + width)))]
        is_near = (np.abs(centres_px[indices, 1] - top - height / 2) < height / 2) & (
            areas_px[indices] < blob.area_px / 2
        )
        for index in indices[is_near]:
            is_nested[index] |= cv2.pointPolygonTest(points, centres_px[index].tolist(), measureDist=False) > 0
    return list(compress(blobs, ~is_nested))
