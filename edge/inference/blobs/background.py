"""Estimates the background of an image: its colour under uneven light, and the amplitude of its texture."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from edge.core.arrays import BoolArray, FloatArray, ImageArray, IntArray

BLACK_OFFSET = 16.0  # gray levels added before a logarithm or a ratio, so that noise near black is bounded
MODE_SAMPLE_COUNT = 320
BORDER_SAMPLE_SHARE = 0.6
# The kernel of the colour mode, in log lightness and two chromaticity axes. It is wide in lightness, for vignetting.
MODE_BANDWIDTHS = np.array([0.22, 0.045, 0.045], np.float32)
POLYNOMIAL_DEGREES = (0, 1, 2, 2, 4, 4)  # one reweighted fit each
MAX_FIT_SAMPLE_COUNT = 1500
INLIER_SIGMAS = 3.0
MIN_INLIER_TOLERANCES = np.array([0.035, 0.015, 0.015], np.float32)
MAX_SMOOTH_STEPS = np.array([0.07, 0.02, 0.02], np.float32)  # the range in 3x3 samples that illumination can cause
MAX_SHADE_RESIDUALS = np.array([1, 0.06, 0.06], np.float32)
MIN_OPEN_SHARE = 0.15  # of a shade's perimeter that fades into the background. An item may have a short gap in its edge
THRESHOLD_SIGMAS = 4.0
MIN_LIGHTNESS_THRESHOLD = 4.0  # gray levels, plus MIN_LIGHTNESS_RATIO of the background's level
MIN_LIGHTNESS_RATIO = 0.03
MIN_CHROMA_THRESHOLD = 3.5
MAD_TO_SIGMA = 1.4826
KERNEL = np.ones((3, 3), np.uint8)
_MEAN_OF_CHANNELS = np.full((1, 3), 1 / 3, np.float32)
_TO_OPPONENT = np.array([[1 / 3, 1 / 3, 1 / 3], [0, -0.5, 0.5], [-0.5, 0.25, 0.25]], np.float32)


class Contrast(NamedTuple):
    """The difference of each pixel from the background, in gray levels. A shadow changes only `lightness`."""

    lightness: FloatArray  # along the background's colour vector; negative if darker
    chroma: FloatArray  # perpendicular to it
    level: FloatArray  # of the background


@dataclass(frozen=True)
class Background:
    grid_bgr: FloatArray  # covers the image at a low resolution
    lightness_threshold: float  # a smaller contrast is noise or texture
    chroma_threshold: float

    def compute_significance(self, contrast: Contrast) -> FloatArray:
        """Return the contrast in units of the thresholds: over 1 is not background."""
        lightness = contrast.lightness * np.float32(1 / self.lightness_threshold)
        return np.asarray(cv2.magnitude(lightness, contrast.chroma * np.float32(1 / self.chroma_threshold)))


def compute_contrast(bgr: ImageArray, background_bgr: FloatArray) -> Contrast:
    reference = background_bgr + np.float32(2)  # black has no direction
    difference = cv2.subtract(bgr, background_bgr, dtype=cv2.CV_32F)
    level = np.sqrt(cv2.transform(reference * reference, _MEAN_OF_CHANNELS))
    lightness = cv2.transform(difference * reference, _MEAN_OF_CHANNELS) / level
    chroma_squared = cv2.transform(difference * difference, _MEAN_OF_CHANNELS) - lightness * lightness
    return Contrast(lightness, np.sqrt(np.abs(chroma_squared)), level)


def sample_grid(bgr: ImageArray, side: int) -> ImageArray:
    """Return point samples of `bgr`, at most `side` along its longer side. Averaging would mix small items in."""
    scale = min(side / max(bgr.shape[:2]), 1)
    size = (max(round(bgr.shape[1] * scale), 1), max(round(bgr.shape[0] * scale), 1))
    return cv2.resize(bgr, size, interpolation=cv2.INTER_NEAREST_EXACT)


def sample_colours(grid: ImageArray, region: BoolArray | None = None) -> ImageArray:
    """Return (n, 3) colours to vote for the background, with extra weight on the border of the image or `region`."""
    mask = np.ones(grid.shape[:2], np.uint8) if region is None else region.astype(np.uint8)
    interior = cv2.erode(mask, np.ones((5, 5), np.uint8), borderType=cv2.BORDER_CONSTANT, borderValue=(0,))
    border_count = round(MODE_SAMPLE_COUNT * BORDER_SAMPLE_SHARE)
    generator = np.random.default_rng(0)  # a regular stride would alias with rows of items
    indices = [
        generator.choice(np.flatnonzero(mask > interior), border_count),
        generator.choice(np.flatnonzero(mask), MODE_SAMPLE_COUNT - border_count),
    ]
    return np.asarray(grid.reshape(-1, 3)[np.concatenate(indices)])


def estimate_background(grid: ImageArray, colours: ImageArray, region: BoolArray | None = None) -> Background:
    """Fit the background of `grid` within `region`, starting from the most frequent of `colours`."""
    region = np.ones(grid.shape[:2], bool) if region is None else region
    opponent = _convert_to_opponent(grid)
    trend, tolerances = _fit_polynomial(opponent, _find_mode(_convert_to_opponent(colours[None])[0]), region)
    is_inlier = _is_within(opponent - trend, tolerances) & region
    is_inlier |= _find_shaded_background(opponent, trend, tolerances, is_inlier) & region
    grid_bgr = _convert_to_bgr(trend + _interpolate_gaps(opponent - trend, is_inlier))
    contrast = compute_contrast(grid, grid_bgr)
    lightness, chroma, level = (
        float(np.median(np.abs(plane[is_inlier if is_inlier.any() else region]))) for plane in contrast
    )
    return Background(
        grid_bgr,
        max(THRESHOLD_SIGMAS * MAD_TO_SIGMA * lightness, MIN_LIGHTNESS_THRESHOLD + MIN_LIGHTNESS_RATIO * level),
        max(THRESHOLD_SIGMAS * chroma, MIN_CHROMA_THRESHOLD),
    )


def _convert_to_opponent(bgr: ImageArray) -> FloatArray:
    """Return log lightness and two chromaticity planes, which a change of illumination leaves constant."""
    opponent = np.asarray(cv2.transform(bgr.astype(np.float32) + np.float32(BLACK_OFFSET), _TO_OPPONENT), np.float32)
    opponent[..., 1:] /= opponent[..., :1]
    opponent[..., 0] = np.log(opponent[..., 0])
    return opponent


def _convert_to_bgr(opponent: FloatArray) -> FloatArray:
    level = np.exp(np.minimum(opponent[..., :1], 6))
    linear = np.concatenate([level, opponent[..., 1:] * level], axis=2)
    return np.asarray(np.clip(cv2.transform(linear, np.linalg.inv(_TO_OPPONENT)) - BLACK_OFFSET, 0, 255), np.float32)


def _find_mode(samples: FloatArray) -> FloatArray:
    """Return the densest colour: the best cluster under a wide kernel, then its peak under a narrow one."""
    scaled = (samples - samples.mean(axis=0)) / MODE_BANDWIDTHS
    norms = (scaled * scaled).sum(axis=1)
    squared_distances = norms[:, None] + norms - 2 * scaled @ scaled.T
    wide, narrow = (np.maximum(1 - squared_distances / radius**2, 0).sum(axis=1) for radius in (2, 0.4))
    return np.asarray(samples[np.argmax(narrow * (squared_distances[wide.argmax()] < 2))])


def _is_within(residuals: FloatArray, tolerances: FloatArray) -> BoolArray:
    is_within = np.abs(residuals) < tolerances
    return np.asarray(is_within[..., 0] & is_within[..., 1] & is_within[..., 2])


@lru_cache(4)
def _create_basis(height: int, width: int) -> FloatArray:
    """Return the monomials up to the highest degree for every grid cell, in order of degree."""
    y, x = np.meshgrid(np.linspace(-1, 1, height), np.linspace(-1, 1, width), indexing="ij")
    powers = [(degree - power, power) for degree in range(max(POLYNOMIAL_DEGREES) + 1) for power in range(degree + 1)]
    return np.stack([(x**x_power * y**y_power).ravel() for x_power, y_power in powers], axis=1).astype(np.float32)


def _fit_polynomial(opponent: FloatArray, mode: FloatArray, region: BoolArray) -> tuple[FloatArray, FloatArray]:
    """Return a robust polynomial fit of the cells that resemble `mode`, and the tolerances of its inliers."""
    full_basis = _create_basis(*region.shape)
    indices = np.flatnonzero(region)
    if len(indices) > MAX_FIT_SAMPLE_COUNT:
        indices = np.random.default_rng(0).choice(indices, MAX_FIT_SAMPLE_COUNT)
    basis, values = full_basis[indices], opponent.reshape(-1, 3)[indices] - mode
    coefficients = np.zeros((basis.shape[1], 3), np.float32)
    residuals, tolerances = values, 1.5 * MODE_BANDWIDTHS
    for degree in POLYNOMIAL_DEGREES:
        is_inlier = _is_within(residuals, tolerances)
        if not is_inlier.any():
            break
        if degree:
            term_count = (degree + 1) * (degree + 2) // 2
            terms = basis[is_inlier, :term_count]
            ridge = np.eye(term_count) * 2e-4 * len(terms)  # bounds extrapolation under large items
            coefficients[:term_count] = np.linalg.solve(terms.T @ terms + ridge, terms.T @ values[is_inlier])
            residuals = values - basis @ coefficients
        sigmas = MAD_TO_SIGMA * np.median(np.abs(residuals[is_inlier]), axis=0)
        tolerances = np.clip(INLIER_SIGMAS * sigmas, MIN_INLIER_TOLERANCES, 2.5 * MODE_BANDWIDTHS)
    return (full_basis @ coefficients + mode).reshape(opponent.shape), tolerances


def _find_shaded_background(
    opponent: FloatArray, trend: FloatArray, tolerances: FloatArray, is_inlier: BoolArray
) -> BoolArray:
    """Return the cells that are connected to the inliers without an edge: those in a broad shadow or in glare."""
    median = cv2.medianBlur(opponent, 5)  # removes texture, and keeps the edges of items
    steps = cv2.morphologyEx(median, cv2.MORPH_GRADIENT, KERNEL)
    is_smooth = _is_within(steps, np.maximum(MAX_SMOOTH_STEPS, 0.8 * tolerances))
    is_smooth &= _is_within(opponent - median, 1.5 * tolerances)
    is_smooth &= _is_within(opponent - trend, tolerances + MAX_SHADE_RESIDUALS)
    is_solid = cv2.morphologyEx(is_smooth.view(np.uint8), cv2.MORPH_OPEN, KERNEL) > 0  # closes gaps in items' edges
    count, components = cv2.connectedComponents((is_solid & ~is_inlier).view(np.uint8), connectivity=4)
    labels = np.asarray(components, int)
    neighbours = cv2.dilate(labels.astype(np.float32), KERNEL).astype(np.int32) * (labels == 0)
    open_counts = np.bincount(neighbours[is_solid & is_inlier], minlength=count)
    is_open = open_counts > MIN_OPEN_SHARE * np.bincount(neighbours.ravel(), minlength=count)
    # A broad shadow falls in from outside the image. One that does not is an item's own, and may fade into the item.
    is_lighter = np.bincount(labels.ravel(), (opponent - trend)[..., 0].ravel(), count) > 0
    return np.asarray((is_open & (is_lighter | find_border_labels(labels, count)))[labels] & (labels > 0))


def find_border_labels(labels: IntArray, count: int) -> BoolArray:
    """Return whether each of `count` connected components reaches the border of `labels`."""
    reaches_border = np.zeros(count, bool)
    reaches_border[np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])] = True
    reaches_border[0] = False
    return reaches_border


def _interpolate_gaps(values: FloatArray, is_known: BoolArray) -> FloatArray:
    """Smooth the known `values` and extend them over the others, by normalised convolution on a pyramid."""
    weights = is_known.astype(np.float32)[..., None]
    levels = [np.concatenate([values * weights, weights], axis=2)]
    while min(levels[-1].shape[:2]) > 4:
        levels.append(cv2.pyrDown(levels[-1]))
    estimate = np.zeros_like(levels[-1][..., :3])
    for level in reversed(levels[1:]):
        prior = cv2.resize(estimate, level.shape[1::-1])
        estimate = (level[..., :3] + 0.1 * prior) / (level[..., 3:] + 0.1)
    return np.asarray(cv2.resize(estimate, values.shape[1::-1]), np.float32)
