"""Finds the blobs in an image: clusters at a low resolution, then each cluster's items at the resolution they need."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil, sqrt

import cv2
import numpy as np

from edge.core.arrays import BoolArray, FloatArray, ImageArray
from edge.inference.blobs.background import KERNEL, Background, Contrast, compute_contrast
from edge.inference.blobs.contours import Contour, trace_items
from edge.inference.blobs.segmentation import segment_items
from edge.inference.blobs.shapes import compute_distances, compute_irregularity

# A cluster needs this significance over this area in the full image. Texture has small, weak peaks.
CLUSTER_CRITERIA = ((2.2, 20), (1.4, 300))
MAX_HIDDEN_SHARE = 0.27  # of a contour. An item that only touches a rail has under 0.2
CROP_MARGIN_CELLS = 3
TARGET_BREADTH_PX = 40  # a cluster is reduced until its items are between this and twice this across
MIN_MARKED_ITEM_FILL = 0.92  # smaller holes are markings. The gaps between packed discs take at least 9%
MAX_CROP_AREA_PX = 8_000_000
MAX_SPARSE_CROP_AREA_PX = 400_000  # for a rim or a frame, which fills less than MIN_CROP_FILL of its crop
MIN_CROP_FILL = 0.08
MIN_RIM_SHARE = 0.25  # of the image, for the crop of such a cluster
MAX_RIM_ITEM_IRREGULARITY = 0.08  # of an item that touches a rim. Another blob there is an arc of the rim


def reduce_image(image: ImageArray, factor: int) -> ImageArray:
    """Average blocks of `factor` pixels, dropping a remainder at the right and bottom."""
    if factor == 1:
        return image
    height, width = image.shape[0] // factor, image.shape[1] // factor
    image = image[: height * factor, : width * factor]
    while factor % 2 == 0:  # OpenCV vectorises only this ratio
        image, factor = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), factor // 2
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA) if factor > 1 else image


def convert_to_bgr(image: ImageArray) -> ImageArray:
    return cv2.cvtColor(image, cv2.COLOR_GRAY2BGR) if image.ndim == 2 else image


@dataclass(frozen=True)
class ImagePyramid:
    image: ImageArray  # BGR or gray
    coarse_bgr: ImageArray  # reduced and denoised; its pixels are called cells
    cell_px: int

    @classmethod
    def from_image(cls, image: ImageArray, cell_px: int) -> "ImagePyramid":
        cell_px = min(cell_px, *image.shape[:2])
        return cls(image, convert_to_bgr(cv2.GaussianBlur(reduce_image(image, cell_px), (3, 3), 0)), cell_px)


class BlobSearch:
    """The foreground of an image against one background."""

    def __init__(self, pyramid: ImagePyramid, background: Background) -> None:
        self._pyramid = pyramid
        self._background = background
        self.background_bgr = np.asarray(cv2.resize(background.grid_bgr, pyramid.coarse_bgr.shape[1::-1]), np.float32)
        contrast = compute_contrast(pyramid.coarse_bgr, self.background_bgr)
        self._contrast = contrast
        self._significance = background.compute_significance(contrast)
        self.is_foreground: BoolArray = self._significance > 1
        self._is_hidden: BoolArray | None = None

    def hide_cells(self, is_hidden: BoolArray) -> None:
        """Exclude cells from the search, together with any blob that they cut."""
        if is_hidden.any():
            self.is_foreground &= ~is_hidden
            self._is_hidden = cv2.dilate(is_hidden.view(np.uint8), KERNEL) > 0

    def compute_typical_contrast(self) -> float:
        """Return the upper quartile of the foreground's contrast in gray levels, or 0 without a foreground."""
        magnitudes = np.hypot(self._contrast.lightness[self.is_foreground], self._contrast.chroma[self.is_foreground])
        return float(np.quantile(magnitudes, 0.75)) if magnitudes.size else 0.0

    def trace_contours(self) -> Iterator[Contour]:
        """Yield a contour for each blob of `is_foreground`, in the full image's pixels."""
        count, labels, stats, _ = cv2.connectedComponentsWithStats(self.is_foreground.view(np.uint8))
        is_large = np.zeros(count, bool)
        for min_significance, min_area_px in CLUSTER_CRITERIA:
            cell_counts = np.bincount(labels[self._significance > min_significance].astype(int), minlength=count)
            is_large |= cell_counts * self._pyramid.cell_px**2 >= min_area_px
        for label in np.flatnonzero(is_large[1:]) + 1:
            left, top, width, height = stats[label, :4].tolist()
            rows = slice(max(top - CROP_MARGIN_CELLS, 0), min(top + height + CROP_MARGIN_CELLS, labels.shape[0]))
            columns = slice(max(left - CROP_MARGIN_CELLS, 0), min(left + width + CROP_MARGIN_CELLS, labels.shape[1]))
            yield from self._trace_cluster(labels[rows, columns] == label, rows, columns)

    def _trace_cluster(self, is_cluster: BoolArray, rows: slice, columns: slice) -> Iterator[Contour]:
        image, cell_px = self._pyramid.image, self._pyramid.cell_px
        factor = self._select_factor(is_cluster, self._significance[rows, columns])
        left_px, top_px = columns.start * cell_px, rows.start * cell_px
        crop = image[top_px : rows.stop * cell_px, left_px : columns.stop * cell_px]
        factor = min(factor, *crop.shape[:2])
        crop = convert_to_bgr(reduce_image(crop, factor))
        size = crop.shape[1::-1]
        contrast = compute_contrast(crop, np.asarray(cv2.resize(self.background_bgr[rows, columns], size), np.float32))
        is_candidate = cv2.resize(is_cluster.astype(np.float32), size) > 0.1
        is_rim = is_cluster.mean() < MIN_CROP_FILL and is_cluster.size > MIN_RIM_SHARE * self.is_foreground.size
        for contour in trace_items(segment_items(contrast, self._background, is_candidate)):
            if is_rim and compute_irregularity(contour.points_px.astype(np.float32)) > MAX_RIM_ITEM_IRREGULARITY:
                continue
            points_px = contour.points_px * factor + (left_px, top_px)
            if self._is_hidden is None or _sample_plane(self._is_hidden, points_px / cell_px).mean() < MAX_HIDDEN_SHARE:
                yield Contour(points_px, contour.fill_ratio, _sample_contrast(contrast, contour.points_px))

    def _select_factor(self, is_cluster: BoolArray, significance: FloatArray) -> int:
        """Return the reduction for a cluster, from the breadth of its parts with a high contrast."""
        cell_px = self._pyramid.cell_px
        core = (is_cluster & (significance > 0.5 * significance[is_cluster].mean())).view(np.uint8)
        outlines, _ = cv2.findContours(core, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        filled = cv2.drawContours(np.zeros_like(core), outlines, -1, (1,), cv2.FILLED)
        if cv2.countNonZero(core) > MIN_MARKED_ITEM_FILL * cv2.countNonZero(filled):
            core = np.asarray(filled, np.uint8)
        distances = compute_distances(core)
        breadth_px = 5 * float(distances.sum()) / np.count_nonzero(core) * cell_px  # a disc's mean is a sixth
        factor = max(int(breadth_px / TARGET_BREADTH_PX), 1)
        factor -= factor % 2 if factor > 2 else 0
        max_area_px = MAX_CROP_AREA_PX if is_cluster.mean() > MIN_CROP_FILL else MAX_SPARSE_CROP_AREA_PX
        return max(factor, ceil(cell_px * sqrt(is_cluster.size / max_area_px)))


def _sample_contrast(contrast: Contrast, points_px: FloatArray) -> tuple[float, float]:
    """Return the mean absolute lightness and the mean chroma on a ring inside a contour."""
    ring_px = 0.6 * points_px[::4] + 0.4 * points_px.mean(axis=0)
    lightness, chroma = _sample_plane(contrast.lightness, ring_px), _sample_plane(contrast.chroma, ring_px)
    return float(np.abs(lightness).mean()), float(chroma.mean())


def _sample_plane(plane: FloatArray, points: FloatArray) -> FloatArray:
    columns, rows = np.minimum(points.astype(int), np.subtract(plane.shape[::-1], 1)).T
    return np.asarray(plane[rows, columns], float)
