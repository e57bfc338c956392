"""The displacement of the belt's own surface between two inference cycles.

The surface lies in the calibrated plane, so unlike an item it needs no height estimate. Items are masked, and the
remaining contrast is clipped, so that the result is a vote by area that a stem or a reflection cannot win.
"""

from collections import deque
from itertools import product
from math import ceil, sqrt
from typing import NamedTuple

import cv2
import numpy as np

from edge.core.arrays import FloatArray
from edge.measurement.camera_model import CameraModel
from edge.tracking.camera_odometry.flow import Exposure, Flow, estimate_sigma
from edge.tracking.camera_odometry.plane_grid import PlaneGrid, Span

HIGH_PASS_CELLS = 13
MASK_MARGIN_CELLS = 3
MIN_OUTLIER_CONTRAST = 0.25  # of the belt's level: a brighter or darker area is an undetected item
MIN_CLIP_LEVEL = 0.5  # grey levels
SEARCH_RATIO = 1.4  # of the drive's travel, in every direction
MAX_TRAVEL_RATIO = 0.55  # of the grid's length; beyond it the frames share too little belt
STATIC_RADIUS_CELLS = 3  # dirt on the lens and fixed-pattern noise match within this shift
# Scores are mean products of clipped contrast: 0 for unrelated frames, and about 0.5 for identical ones.
MIN_SCORE = 0.08
RIVAL_SCORE_RATIO = 0.75  # a second peak this high makes the match ambiguous, as on a belt with repeating holes
MAX_AMBIGUOUS_ERROR_CELLS = 2.0
TILE_CELLS = 36
TILE_SEARCH_CELLS = 2
MIN_TILE_COVERAGE = 0.2
MIN_TILE_COUNT = 4
MIN_MATCHED_TILE_RATIO = 0.3  # of all tiles, including those that items cover
TILE_NOISE_PX = 0.15  # on an empty belt
NOISE_SCORE_FACTOR = 4.0  # over the root of the cell count: about 3.5 standard deviations of an unrelated tile's score


class TextureImage(NamedTuple):
    exposure: Exposure
    contrast: FloatArray  # from -1 to 1, and 0 where masked
    mask: FloatArray  # 1 where the belt is visible
    clip_level: float


class TextureMatcher:
    def __init__(
        self, camera_model: CameraModel, along_span_mm: Span, across_span_mm: Span, factor: int, height_px: int
    ) -> None:
        self._camera_model = camera_model
        self._cell_mm = cell_mm = factor / camera_model.px_per_mm
        self._grid = PlaneGrid(
            camera_model, np.arange(*along_span_mm, cell_mm), np.arange(*across_span_mm, cell_mm), factor
        )
        self._row_delays_s = (self._grid.points_px[..., 1] - height_px / 2) * camera_model.row_time_s
        self._static_scores: deque[float] = deque(maxlen=8)  # while the belt was seen to move
        self._moving_clip_level = 0.0

    def extract_texture(self, downscaled: FloatArray, item_boxes_px: FloatArray, exposure: Exposure) -> TextureImage:
        levels = cv2.GaussianBlur(self._grid.sample_image(downscaled), (3, 3), 0)
        mask = self._create_mask(levels, item_boxes_px)
        # Filtering only along the belt removes lane dividers, streaks and flicker bands, which do not show travel.
        window = (HIGH_PASS_CELLS, 1)
        contrast = (levels - cv2.blur(levels * mask, window) / (cv2.blur(mask, window) + 1e-6)) * mask
        samples = contrast[::3, ::3][mask[::3, ::3] > 0]
        clip_level = max(estimate_sigma(samples) if samples.size else 0, MIN_CLIP_LEVEL)
        return TextureImage(exposure, np.clip(contrast / np.float32(clip_level), -1, 1), mask, clip_level)

    def measure_flow(self, first: TextureImage, second: TextureImage, expected_mm: FloatArray) -> Flow | None:
        """Return None if the belt shows no texture. `expected_mm` selects among the matches of a repeating pattern."""
        travel_cells = (second.exposure.drive_mm - first.exposure.drive_mm) / self._cell_mm
        if travel_cells > MAX_TRAVEL_RATIO * first.mask.shape[1]:
            return None
        scores, shifts = _correlate_images(first, second, SEARCH_RATIO * travel_cells + STATIC_RADIUS_CELLS)
        radii = np.array(scores.shape) // 2
        static_score = float(scores[tuple(radii)])
        is_peak = (scores >= cv2.dilate(scores, np.ones((3, 3), np.uint8))) & (scores > MIN_SCORE)
        rows, columns = np.nonzero(is_peak)
        peaks = np.stack([shifts[0][columns], shifts[1][rows]], axis=1)
        peak_scores = np.where(np.abs(peaks).max(axis=1) > STATIC_RADIUS_CELLS, scores[rows, columns], 0)
        best_score = peak_scores.max(initial=0)
        if self._has_belt_stopped(static_score, best_score, second.clip_level):
            return Flow("texture", np.zeros((1, 2)), np.zeros((1, 2)), np.zeros(1))
        if not best_score:
            return None
        rivals = peaks[peak_scores >= RIVAL_SCORE_RATIO * best_score]
        errors = np.hypot(*(rivals - expected_mm / self._cell_mm).T)
        if len(rivals) > 1 and errors.min() > MAX_AMBIGUOUS_ERROR_CELLS:
            return None
        if flow := self._match_tiles(first, second, *rivals[errors.argmin()].tolist()):
            self._static_scores.append(static_score)
            self._moving_clip_level = second.clip_level
        return flow

    def _has_belt_stopped(self, static_score: float, moving_score: float, clip_level: float) -> bool:
        """Return whether the texture that was moving now matches in place. A plain belt always matches in place."""
        return (
            bool(self._static_scores)
            and static_score > max(min(self._static_scores) + 1.5 * MIN_SCORE, 1.2 * moving_score)
            and clip_level > 0.8 * self._moving_clip_level
        )

    def _create_mask(self, levels: FloatArray, item_boxes_px: FloatArray) -> FloatArray:
        is_item = np.zeros(levels.shape, np.uint8)
        if len(item_boxes_px):
            corners_mm = self._camera_model.project_to_belt_plane(item_boxes_px.reshape(-1, 2, 2))
            corners = (corners_mm - (self._grid.along_mm[0], self._grid.across_mm[0])) / self._cell_mm
            for centre, size in zip(corners.mean(axis=1).tolist(), np.ptp(corners, axis=1).tolist(), strict=True):
                cv2.ellipse(is_item, (centre, size, 0), (1,), cv2.FILLED)
        smoothed = cv2.blur(levels, (5, 5))
        if (samples := smoothed[::4, ::4][is_item[::4, ::4] == 0]).size:
            belt_level = float(np.median(samples))
            limit = max(4 * estimate_sigma(samples - belt_level), MIN_OUTLIER_CONTRAST * belt_level)
            is_item |= np.abs(smoothed - belt_level) > limit
        side = 2 * MASK_MARGIN_CELLS + 1
        return np.asarray(cv2.dilate(is_item, np.ones((side, side), np.uint8)) == 0, np.float32)

    def _match_tiles(self, first: TextureImage, second: TextureImage, along: int, across: int) -> Flow | None:
        """Refine the shift (`along`, `across`), in cells, in each tile. Return None unless most tiles confirm it."""
        height, width = first.mask.shape
        margin = TILE_SEARCH_CELLS
        left, right = max(margin - along, 0), min(width - along - margin, width)
        top, bottom = max(margin - across, 0), min(height - across - margin, height)
        if min(right - left, bottom - top) < TILE_CELLS / 3:
            return None
        tile_counts = max(round((right - left) / TILE_CELLS), 2), max(round((bottom - top) / TILE_CELLS), 2)
        right -= (right - left) % tile_counts[0]
        bottom -= (bottom - top) % tile_counts[1]

        def crop_overlap(image: FloatArray, x: int = 0, y: int = 0) -> FloatArray:
            return image[top + y : bottom + y, left + x : right + x]

        def average_tiles(image: FloatArray) -> FloatArray:
            return cv2.resize(image, tile_counts, interpolation=cv2.INTER_AREA).ravel()

        # The masks move with the items. Every offset must sum the same cells, or they would bias the peak.
        eroded_mask = cv2.erode(second.mask, np.ones((2 * margin + 1, 2 * margin + 1), np.uint8))
        shared_mask = crop_overlap(first.mask) * crop_overlap(eroded_mask, along, across)
        coverage = average_tiles(shared_mask) + 1e-6
        offsets = range(-margin, margin + 1)
        template = crop_overlap(first.contrast) * shared_mask
        products = (
            template * crop_overlap(second.contrast, along + x, across + y) for y, x in product(offsets, offsets)
        )
        scores = (np.array(list(map(average_tiles, products))) / coverage).T.reshape(-1, len(offsets), len(offsets))
        peak_scores, peak_offsets = _locate_peaks(scores)
        cell_counts = coverage * shared_mask.size / len(coverage)
        is_usable = coverage > MIN_TILE_COVERAGE
        is_matched = is_usable & (peak_scores > np.maximum(MIN_SCORE, NOISE_SCORE_FACTOR / np.sqrt(cell_counts)))
        if is_matched.sum() < max(MIN_TILE_COUNT, is_usable.sum() / 2, MIN_MATCHED_TILE_RATIO * len(coverage)):
            return None

        columns, rows = np.arange(left, right, dtype=np.float32), np.arange(top, bottom, dtype=np.float32)
        centroids = np.stack([average_tiles(shared_mask * columns), average_tiles(shared_mask * rows[:, None])], axis=1)
        starts = (centroids / coverage[:, None])[is_matched]
        shifts = peak_offsets[is_matched] + (along, across)
        origin_mm = (self._grid.along_mm[0], self._grid.across_mm[0])
        shifts_mm = shifts * self._cell_mm
        shifts_mm[:, 0] += self._compute_readout_travel_mm(first, starts)
        shifts_mm[:, 0] -= self._compute_readout_travel_mm(second, starts + np.array([along, across]))
        positions_mm = (starts + shifts / 2) * self._cell_mm + origin_mm
        noise_px = TILE_NOISE_PX / sqrt(coverage[is_matched].mean())
        return Flow("texture", positions_mm, shifts_mm, np.zeros(len(shifts)), noise_px)

    def _compute_readout_travel_mm(self, image: TextureImage, cells: FloatArray) -> FloatArray:
        """Return the belt's travel from the frame's timestamp until a rolling shutter exposed `cells`."""
        columns, rows = cells.astype(int).T
        return np.asarray(image.exposure.speed_mm_s * self._row_delays_s[rows, columns])


def _correlate_images(first: TextureImage, second: TextureImage, radius: float) -> tuple[FloatArray, list[FloatArray]]:
    """Return the score of each shift within `radius` cells, and the shifts of its columns and rows."""
    height, width = first.mask.shape
    radii = [min(ceil(radius), int(0.7 * side)) for side in (width, height)]
    shape = cv2.getOptimalDFTSize(height + radii[1]), cv2.getOptimalDFTSize(width + radii[0])
    spectra = [
        cv2.dft(cv2.copyMakeBorder(image.contrast, 0, shape[0] - height, 0, shape[1] - width, cv2.BORDER_CONSTANT))
        for image in (second, first)
    ]
    sums = cv2.idft(cv2.mulSpectrums(spectra[0], spectra[1], 0, conjB=True), flags=cv2.DFT_SCALE | cv2.DFT_REAL_OUTPUT)
    along, across = (np.arange(-radius, radius + 1) for radius in radii)
    # The square root favours small lateral shifts, which an edge across the belt leaves undetermined.
    overlap = np.sqrt(height * (height - np.abs(across)))[:, None] * (width - np.abs(along))
    cell_counts = overlap * max(float(first.mask.mean() * second.mask.mean()), 1 / sqrt(height * width))
    return (sums[across][:, along] / cell_counts).astype(np.float32), [along, across]


def _locate_peaks(scores: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return each tile's peak score, or 0 if it is on the border, and its sub-cell (x, y) offset from the centre."""
    count, side, _ = scores.shape
    peak_y, peak_x = np.divmod(scores.reshape(count, -1).argmax(axis=1), side)
    y, x = np.clip(peak_y, 1, side - 2), np.clip(peak_x, 1, side - 2)
    tiles = np.arange(count)
    logs = np.log(np.maximum(scores, 1e-3))  # a Gaussian fit has less bias toward whole cells than a parabola
    before = np.stack([logs[tiles, y, x - 1], logs[tiles, y - 1, x]], axis=1)
    after = np.stack([logs[tiles, y, x + 1], logs[tiles, y + 1, x]], axis=1)
    fractions = (after - before) / np.maximum(4 * logs[tiles, y, x, None] - 2 * (before + after), 1e-6)
    is_inside = (peak_x == x) & (peak_y == y)
    return np.where(is_inside, scores[tiles, y, x], 0), np.stack([x, y], axis=1) - side // 2 + fractions
