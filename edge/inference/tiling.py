"""Tiled inference, for still images whose smallest items are not resolved when the whole image is downscaled."""

from itertools import pairwise, product
from math import ceil
from typing import NamedTuple

import numpy as np

from edge.core.detections import Detections, Detector
from edge.core.frame import Frame
from edge.core.roi import Roi
from edge.inference.decode import merge_scales
from edge.inference.scales import Tiling
from edge.inference.suppression import suppress_overlaps

TRUNCATION_MARGIN = 0.02  # fraction of the overlap; a box this close to a tile's inner edge is truncated


class TileSpan(NamedTuple):
    """A tile's extent along one axis, in frame pixels."""

    start: int
    end: int
    owned_start: float  # range of box centres assigned to this tile: those further from a seam here than in any other
    owned_end: float


def detect_with_tiling(detector: Detector, frame: Frame, roi: Roi, min_item_px: float | None = None) -> Detections:
    """Detect small items in tiles and large items in the whole `roi`, and merge the results.

    All tiles have the same size, so they share one set of buffers.
    """
    untiled = detector.detect_objects(frame, roi)
    select_tiling = getattr(detector, "select_tiling", None)  # defined by NetworkDetector and its wrappers
    if not select_tiling or not (tiling := select_tiling(roi, min_item_px)):
        return untiled
    columns = _compute_tile_spans(roi.left, roi.right, tiling)
    rows = _compute_tile_spans(roi.top, roi.bottom, tiling)
    tiled = Detections.concatenate(
        [_detect_in_tile(detector, frame, roi, x, y, tiling) for y, x in product(rows, columns)]
    )
    return merge_scales(suppress_overlaps(tiled), untiled[untiled.longer_sides_px >= 0.6 * tiling.overlap_px])


def _compute_tile_spans(start: int, end: int, tiling: Tiling) -> list[TileSpan]:
    """Cover [start, end) with the fewest equal tiles that satisfy `tiling`."""
    overlap_px = tiling.overlap_px
    tile_count = max(ceil((end - start - overlap_px) / (tiling.side_px - overlap_px)), 1)
    side_px = ceil((end - start + (tile_count - 1) * overlap_px) / tile_count)
    starts = np.linspace(start, end - side_px, tile_count).round().astype(int).tolist()
    seams = [start, *((first + side_px + second) / 2 for first, second in pairwise(starts)), end]
    return [
        TileSpan(tile_start, tile_start + side_px, *owned_range)
        for tile_start, owned_range in zip(starts, pairwise(seams), strict=True)
    ]


def _detect_in_tile(detector: Detector, frame: Frame, roi: Roi, x: TileSpan, y: TileSpan, tiling: Tiling) -> Detections:
    """Return the small, untruncated detections that are assigned to the tile, in frame coordinates."""
    tile = Roi(x.start, y.start, x.end, y.end)
    tile_frame = Frame.from_image(
        np.ascontiguousarray(tile.crop_image(frame.get_bgr())), frame.exposed_at_s, frame.sequence
    )
    detections = detector.detect_objects(tile_frame, Roi(0, 0, tile.width_px, tile.height_px)).translate(*tile[:2])
    boxes_px = detections.boxes_px
    is_truncated = (np.abs(boxes_px - tile) < TRUNCATION_MARGIN * tiling.overlap_px) & np.not_equal(tile, roi)
    # Two tiles may place one centre on opposite sides of their seam, so both keep it and NMS removes the duplicate.
    centres_px = (boxes_px[:, :2] + boxes_px[:, 2:]) / 2
    tolerance_px = detections.longer_sides_px[:, None] / 4
    is_owned = centres_px + tolerance_px >= (x.owned_start, y.owned_start)
    is_owned &= centres_px - tolerance_px <= (x.owned_end, y.owned_end)
    is_kept = is_owned.all(axis=1) & ~is_truncated.any(axis=1) & (detections.longer_sides_px <= 0.9 * tiling.overlap_px)
    return detections[is_kept]
