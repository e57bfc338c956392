"""Finds the blobs of a whole scene, in which items may lie on a sheet or a dish that lies on a table."""

from collections.abc import Iterator

import cv2
import numpy as np

from edge.core.arrays import BoolArray
from edge.inference.blobs.background import KERNEL, estimate_background, sample_colours, sample_grid
from edge.inference.blobs.belt_history import BeltHistory
from edge.inference.blobs.clumps import estimate_typical_area_px, split_clumps
from edge.inference.blobs.contours import Contour
from edge.inference.blobs.fragments import join_fragments
from edge.inference.blobs.search import BlobSearch, ImagePyramid
from edge.inference.blobs.selection import MAX_BORDER_SHARE, Blob, remove_debris

PHOTO_GRID_SIDE = 128  # samples of the background
STREAM_GRID_SIDE = 64
MIN_SURFACE_SHARE = 0.08  # of the image: a smaller blob is not tested as a sheet or a dish
MIN_DISH_ITEM_COUNT = 5  # a round blob with fewer is an item with spots
MIN_DISH_SOLIDITY = 0.95
MAX_DISH_TEXTURE = 14  # the lightness threshold, in gray levels
MAX_DISH_ASPECT_RATIO = 1.2
MIN_SURFACE_CONTRAST = 35  # gray levels: fainter blobs are blemishes
MIN_ROUNDED_SHARE = 0.5  # of the blobs on a surface. Blemishes are mostly ragged
MIN_DISH_ROUNDED_SHARE = 0.7  # by area
SURFACE_MARGIN_CELLS = 3


def find_blobs(pyramid: ImagePyramid, history: BeltHistory | None) -> list[Blob]:
    """Return the blobs with an item's shape. A sheet or a dish is replaced by the blobs on it."""
    grid = sample_grid(pyramid.coarse_bgr, STREAM_GRID_SIDE if history else PHOTO_GRID_SIDE)
    colours = sample_colours(grid)
    search = BlobSearch(pyramid, estimate_background(grid, history.pool_colours(colours) if history else colours))
    if history:
        search.hide_cells(history.find_stationary_cells(pyramid.coarse_bgr, search.is_foreground))
    blobs = []
    for region, is_dish in _find_surfaces(search.is_foreground, allows_dish=history is None):
        if inner_blobs := _search_surface(pyramid, region, is_dish=is_dish):
            blobs += inner_blobs
            search.is_foreground &= ~region
    return blobs + _trace_blobs(search, pyramid)


def _trace_blobs(search: BlobSearch, pyramid: ImagePyramid) -> list[Blob]:
    size_px = (pyramid.image.shape[1], pyramid.image.shape[0])
    contours = list(search.trace_contours())
    if typical_area_px := estimate_typical_area_px(contours):
        contours = split_clumps(join_fragments(contours, typical_area_px), typical_area_px)
    blobs = (Blob.from_contour(contour, size_px, pyramid.cell_px) for contour in contours)
    return [blob for blob in blobs if blob.has_item_shape]


def _find_surfaces(is_foreground: BoolArray, *, allows_dish: bool) -> Iterator[tuple[BoolArray, bool]]:
    """Yield the cells of each large blob that may be a surface, and whether it is round, as a large item also is."""
    min_area = MIN_SURFACE_SHARE * is_foreground.size
    if np.count_nonzero(is_foreground) < min_area:
        return
    outlines, _ = cv2.findContours(is_foreground.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    outlines = [outline for outline in outlines if cv2.contourArea(outline) >= min_area]
    for outline in outlines:
        blob = Blob.from_contour(Contour(outline[:, 0] + 0.5, 1), is_foreground.shape[::-1], 1)
        is_sheet = blob.is_rectangular or blob.border_share > MAX_BORDER_SHARE
        is_round = blob.solidity > MIN_DISH_SOLIDITY and blob.length_px < MAX_DISH_ASPECT_RATIO * blob.breadth_px
        if is_sheet or (allows_dish and is_round and len(outlines) == 1):
            region = cv2.drawContours(np.zeros(is_foreground.shape, np.uint8), [outline], -1, (1,), cv2.FILLED) > 0
            if 2 * np.count_nonzero(region & is_foreground) > np.count_nonzero(region):  # otherwise a rim or a frame
                yield region, not is_sheet


def _search_surface(pyramid: ImagePyramid, region: BoolArray, *, is_dish: bool) -> list[Blob]:
    """Return the blobs on `region`, or none if they are only the markings of one large item."""
    interior = cv2.erode(region.view(np.uint8), KERNEL, iterations=SURFACE_MARGIN_CELLS)
    grid, grid_region = sample_grid(pyramid.coarse_bgr, PHOTO_GRID_SIDE), sample_grid(interior, PHOTO_GRID_SIDE) > 0
    if not grid_region.any():
        return []
    background = estimate_background(grid, sample_colours(grid, grid_region), grid_region)
    if is_dish and background.lightness_threshold > MAX_DISH_TEXTURE:
        return []
    search = BlobSearch(pyramid, background)
    search.hide_cells(interior == 0)
    if search.compute_typical_contrast() < MIN_SURFACE_CONTRAST:
        return []
    blobs = _trace_blobs(search, pyramid)
    candidates = remove_debris(blobs)
    rounded = [blob for blob in candidates if blob.is_rounded]
    if not is_dish:
        return blobs if rounded and len(rounded) >= MIN_ROUNDED_SHARE * len(candidates) else []
    rounded_area_px, area_px = (sum(blob.area_px for blob in group) for group in (rounded, candidates))
    return blobs if len(rounded) >= MIN_DISH_ITEM_COUNT and rounded_area_px > MIN_DISH_ROUNDED_SHARE * area_px else []
