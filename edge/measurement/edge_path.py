"""The coarse search for an item's edge: the closed path through a strip with the highest score."""

from math import cos, hypot, pi
from typing import NamedTuple

import numpy as np
from numpy import float32, uint64

from edge.core.arrays import FloatArray, ImageArray, IntArray
from edge.measurement.jit import jit_reassociating
from edge.measurement.strips import compute_edge_strengths, interpolate_peak, sample_strip, smooth_cyclic
from edge.preprocessing.simd import jit_inline

MAX_PATH_STEP = 2  # samples between adjacent rays
NOISE_LEVEL = 1.5  # gray levels
UNIFORM_TEXTURE_PENALTY = 0.25  # an edge must be this much more prominent if both sides have the same colours
# The weights of the score were fitted to the outlines of M18K's training images.
CHROMA_WEIGHT = 2.0
SATURATION_RATIO = 2.8  # of the strip's mean strength: an edge of this strength scores 0.5
PEAK_WEIGHT = 0.42  # of the strength relative to the ray's maximum
PRIOR_WEIGHT = 0.45
CLUTTER_WEIGHT = 1.2
CONTRAST_WEIGHT = 0.1
SIMILARITY_SCALE = 0.08
MIN_LUMA_VARIANCE, MIN_CHROMA_VARIANCE = 64.0, 9.0


class PathSettings(NamedTuple):
    ray_count: int  # a divisor of the number of contour points
    sample_count: int
    step_penalty: float  # per squared change of sample between adjacent rays
    axis_prior_weight: float  # added to PRIOR_WEIGHT at the four points where an ellipse touches its box
    # Prominence is an edge's strength divided by that of the adjacent clutter. An edge has no support at half of this,
    # and full support from this on. The best path through noise has about 2, or less if the reach is short.
    full_prominence: float
    uses_contrast: bool


@jit_reassociating
def _score_edges(strengths: FloatArray, prior_weights: FloatArray, scores: FloatArray) -> None:
    """Score each sample by its edge strength, less its distance from the middle and the clutter further inside."""
    ray_count, sample_count = strengths.shape
    total = float32(0)
    for ray in range(ray_count):
        for sample in range(sample_count):
            total += strengths[ray, sample]
    half_score_strength = float32(SATURATION_RATIO * total / strengths.size + NOISE_LEVEL)
    clutter_weight = float32(CLUTTER_WEIGHT / sample_count)
    position_step = float32(2 / (sample_count - 1))
    for ray in range(ray_count):
        max_strength = float32(0)
        for sample in range(sample_count):
            max_strength = max(max_strength, strengths[ray, sample])
        peak_weight = float32(PEAK_WEIGHT / (max_strength + 2 * NOISE_LEVEL))
        clutter = float32(0)
        for sample in range(sample_count):
            strength = strengths[ray, sample]
            score = strength / (strength + half_score_strength)
            position = float32(sample) * position_step - float32(1)
            penalty = clutter_weight * clutter + prior_weights[ray] * position * position
            scores[ray, sample] = score + peak_weight * strength - penalty
            clutter += score


@jit_reassociating
def _add_contrast_scores(strip: FloatArray, similarities: FloatArray, scores: FloatArray) -> float:
    """Add to each score the local decrease in similarity to the colours of the innermost quarter of the strip.

    Return the variance of the outermost quarter about those colours, relative to that of the innermost.
    """
    channel_count, ray_count, sample_count = strip.shape
    band_width = sample_count // 4
    for ray in range(ray_count):
        for sample in range(sample_count):
            similarities[ray, sample] = 1
    for channel in range(channel_count):
        total = squared_total = 0.0
        for ray in range(ray_count):
            for sample in range(band_width):
                total += strip[channel, ray, sample]
                squared_total += strip[channel, ray, sample] ** 2
        mean = float32(total / (ray_count * band_width))
        variance = squared_total / (ray_count * band_width) - mean * mean
        weight = float32(SIMILARITY_SCALE / (variance + (MIN_CHROMA_VARIANCE if channel else MIN_LUMA_VARIANCE)))
        for ray in range(ray_count):
            for sample in range(sample_count):
                deviation = strip[channel, ray, sample] - mean
                similarities[ray, sample] += weight * deviation * deviation
    inner_total = outer_total = 1e-3
    for ray in range(ray_count):
        for sample in range(band_width):
            inner_total += similarities[ray, sample] - 1
            outer_total += similarities[ray, sample_count - 1 - sample] - 1
        for sample in range(sample_count):
            similarities[ray, sample] = float32(CONTRAST_WEIGHT) / similarities[ray, sample]
        for distance in range(1, 4):
            for sample in range(sample_count):
                inner, outer = uint64(max(sample - distance, 0)), uint64(min(sample + distance, sample_count - 1))
                scores[ray, sample] += similarities[ray, inner] - similarities[ray, outer]
    return outer_total / inner_total


@jit_reassociating
def _find_best_path(scores: FloatArray, step_penalty: float, totals: FloatArray, path: IntArray) -> None:
    """Fill `path` with each ray's sample, by dynamic programming. Overlapping the start and the end closes it."""
    ray_count, sample_count = scores.shape
    overlap = (len(totals) - ray_count) // 2
    near_penalty, far_penalty = float32(step_penalty), float32(4 * step_penalty)
    for row in range(len(totals)):
        for column in range(totals.shape[1]):
            totals[row, column] = 0 if row == 0 and 2 <= column < sample_count + 2 else -1e6
    for row in range(1, len(totals)):
        ray, previous = uint64((row - overlap + ray_count) % ray_count), uint64(row - 1)
        for sample in range(uint64(sample_count)):
            near = max(totals[previous, sample + uint64(1)], totals[previous, sample + uint64(3)]) - near_penalty
            far = max(totals[previous, sample], totals[previous, sample + uint64(4)]) - far_penalty
            best = max(totals[previous, sample + uint64(2)], max(near, far))
            totals[uint64(row), sample + uint64(2)] = best + scores[ray, sample]
    column = 2
    for candidate in range(2, sample_count + 2):
        if totals[-1, candidate] > totals[-1, column]:
            column = candidate
    for row in range(len(totals) - 2, overlap - 1, -1):
        best_column, best_total = column, -np.inf
        for step in range(-MAX_PATH_STEP, MAX_PATH_STEP + 1):
            total = totals[row, column + step] - step_penalty * step * step
            if total > best_total:
                best_column, best_total = column + step, total
        column = best_column
        if row < overlap + ray_count:
            path[row - overlap] = column - 2


@jit_inline
def _measure_clutter(strengths: FloatArray, path: IntArray, span: int, margin: int) -> float:
    """Return the mean edge strength inside or outside `path`, whichever is lower."""
    ray_count, sample_count = strengths.shape
    inner_total = outer_total = 0.0
    inner_count = outer_count = 0
    for ray in range(ray_count):
        for sample in range(span, max(path[ray] - margin, span + 1)):
            inner_total += strengths[ray, sample]
            inner_count += 1
        for sample in range(min(path[ray] + margin + 1, sample_count - span - 1), sample_count - span):
            outer_total += strengths[ray, sample]
            outer_count += 1
    return min(inner_total / inner_count, outer_total / outer_count)


@jit_reassociating
def find_edge_paths(
    image: ImageArray, contours_px: FloatArray, reaches_px: FloatArray, settings: PathSettings, supports: FloatArray
) -> None:
    """Move each point of the (n, k, 2) `contours_px` to the item's edge, by at most its outward vector `reaches_px`.

    `supports`, (n, k), receives each point's evidence of an edge, from 0 to 1.
    """
    ray_count, sample_count = settings.ray_count, settings.sample_count
    point_count = contours_px.shape[1]
    stride = point_count // ray_count
    strip = np.empty((image.shape[2], ray_count, sample_count), np.float32)
    planes = np.empty((3, ray_count, sample_count), np.float32)
    strengths, scores = planes[0], planes[1]
    totals = np.empty((ray_count + 2 * (ray_count // 5), sample_count + 2 * MAX_PATH_STEP), np.float32)
    path = np.empty(ray_count, np.intp)
    offsets = np.empty(ray_count)
    prior_weights = np.empty(ray_count, np.float32)
    for ray in range(ray_count):
        prior_weights[ray] = PRIOR_WEIGHT + settings.axis_prior_weight * cos(4 * pi * ray / ray_count) ** 2
    for item in range(len(contours_px)):
        points_px, item_reaches_px = contours_px[item], reaches_px[item]
        step_px = 0.0
        for ray in range(0, point_count, point_count // 4):
            step_px += hypot(item_reaches_px[ray, 0], item_reaches_px[ray, 1]) / 2 / (sample_count - 1)
        span = int(min(max(1, 0.7 / step_px + 0.5), sample_count // 8))
        sample_strip(image, points_px, item_reaches_px, strip)
        compute_edge_strengths(strip, span, CHROMA_WEIGHT, strengths)
        _score_edges(strengths, prior_weights, scores)
        full_prominence = settings.full_prominence
        if settings.uses_contrast:
            variance_ratio = _add_contrast_scores(strip, planes[2], scores)
            full_prominence *= 1 + UNIFORM_TEXTURE_PENALTY * min(max(2 * (2 - variance_ratio), 0.0), 1.0)
        _find_best_path(scores, settings.step_penalty, totals, path)
        clutter = _measure_clutter(strengths, path, span, span + int(min(max(1, 1.2 / step_px), sample_count)))
        for ray in range(ray_count):
            sample = min(max(path[ray], 1), sample_count - 2)
            before, peak, after = strengths[ray, sample - 1], strengths[ray, sample], strengths[ray, sample + 1]
            offsets[ray] = 2 * (path[ray] + interpolate_peak(before, peak, after)) / (sample_count - 1) - 1
            prominence = max(peak, max(before, after)) / (clutter + NOISE_LEVEL / 3)
            support = min(max(2 * prominence / full_prominence - 1, 0.0), 1.0)
            for point in range(ray * stride, (ray + 1) * stride):
                supports[item, point] = support
        smooth_cyclic(offsets, 1)
        for ray in range(ray_count):
            slope = (offsets[ray + 1 - ray_count] - offsets[ray]) / stride
            for point in range(ray * stride, (ray + 1) * stride):
                offset = offsets[ray] + slope * (point - ray * stride)
                points_px[point, 0] += offset * item_reaches_px[point, 0]
                points_px[point, 1] += offset * item_reaches_px[point, 1]
