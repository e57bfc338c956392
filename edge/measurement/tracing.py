"""Traces each detection's sub-pixel contour, from the detector's contour, oriented box or box.

A box is traced by up to four attempts, each only if the fit is still poor: a quick search in luma around the inscribed
ellipse, a thorough one in colour, the same around the fitted ellipse, and a search around the box's segmentation.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edge.core.arrays import BoolArray, FloatArray, ImageArray, IntArray
from edge.core.detections import Detections
from edge.core.frame import Frame
from edge.measurement.box_segmentation import CELL_RATIO, segment_box
from edge.measurement.edge_path import PathSettings, find_edge_paths
from edge.measurement.edge_points import locate_edge_points
from edge.measurement.ellipse import (
    compute_aspect_ratio,
    compute_major_axis,
    compute_square_roots,
    invert_shapes,
    sample_unit_circle,
)
from edge.measurement.ellipse_fit import fit_robust_ellipses
from edge.measurement.polygons import fit_caliper_ellipses, measure_extents
from edge.measurement.resampling import resample_contour

POINT_COUNT = 96
BOX_REACH_RATIO = 0.35  # of the inscribed ellipse's radius, inward and outward
CONTOUR_REACH_RATIO = 0.1  # of the half-width of a compact item: a mask's error grows with the item
MIN_CONTOUR_REACH_PX = 3.5
MAX_CONTOUR_REACH_RATIO = 0.6  # keeps the search away from the opposite edge of a thin item
GOOD_FIT_QUALITY = 0.85
MIN_FIT_QUALITY = 0.35  # below this the size is the detector's
MIN_ELLIPSE_CONSENSUS = 0.7  # with this fraction of the edge on an ellipse, the rest is a stem or a neighbour
MAX_ROUND_ASPECT_RATIO = 1.35  # a longer item's diameter is its length, because its ellipse depends little on its ends
MAX_ELLIPSE_CHANGE = 0.22  # of the radius: a larger change from the initial ellipse may have exceeded the reach
MAX_SIZE_ERROR = 0.3  # of the contour's extent against the box's
TRUNCATION_CIRCULARITY_WEIGHT = 20
_DIRECTIONS = sample_unit_circle(POINT_COUNT)


class _Search(NamedTuple):
    path: PathSettings
    smoothing_pass_count: int
    corrects_blur: bool = True


_QUICK_SEARCH = _Search(
    PathSettings(POINT_COUNT // 3, 16, 0.035, 0.3, 3.0, uses_contrast=False), 4, corrects_blur=False
)
_THOROUGH_SEARCH = _Search(PathSettings(POINT_COUNT, 32, 0.025, 0.5, 2.85, uses_contrast=True), 4)
_CONTOUR_SEARCH = _Search(PathSettings(POINT_COUNT, 20, 0.02, 0.0, 2.2, uses_contrast=True), 2)


class Traces(NamedTuple):
    """Row i of each array belongs to detection i."""

    contours_px: FloatArray  # (n, POINT_COUNT, 2), clockwise in the image
    centres_px: FloatArray  # of the ellipse whose major axis is the item's diameter
    shapes_px: FloatArray
    fit_qualities: FloatArray  # the fraction of the visible contour that lies on an edge
    consensuses: FloatArray  # the fraction of the edge that lies on the ellipse
    circularity_weights: FloatArray  # positive if much of the contour is outside the image
    is_from_detector: BoolArray  # the image has no usable edge, so the contour is the mask or inscribed in the box

    def replace_rows(self, indices: IntArray, other: "Traces", selection: BoolArray) -> None:
        """Overwrite the rows `indices[selection]` with those rows of `other`."""
        selected_indices = indices[selection]
        for array, other_array in zip(self, other, strict=True):
            array[selected_indices] = other_array[selection]


def trace_detections(frame: Frame, detections: Detections, contour_error_px: FloatArray | None = None) -> Traces:
    """Trace every detection. `contour_error_px` widens the search around the detector's contours."""
    centres_px, half_axes_px = _get_box_frames(detections)
    if detections.contours_px is None:
        return _trace_boxes(frame, centres_px, half_axes_px)
    has_contour = np.array([len(contour_px) >= 3 for contour_px in detections.contours_px], bool)
    polygons_px = [
        contour_px if is_usable else centre_px + _DIRECTIONS @ axes_px
        for contour_px, is_usable, centre_px, axes_px in zip(
            detections.contours_px, has_contour, centres_px, half_axes_px, strict=True
        )
    ]
    errors_px = np.zeros(len(detections)) if contour_error_px is None else contour_error_px
    traces = _refine_contours(_get_colour_pixels(frame), polygons_px, errors_px)
    if not has_contour.all():
        indices = np.flatnonzero(~has_contour)
        box_traces = _trace_boxes(frame, centres_px[indices], half_axes_px[indices])
        traces.replace_rows(indices, box_traces, np.ones(len(indices), bool))
    return traces


def _get_box_frames(detections: Detections) -> tuple[FloatArray, FloatArray]:
    """Return each box's centre, and the (2, 2) vectors from it to two adjacent sides."""
    if detections.oriented_boxes_px is None:
        boxes_px = detections.boxes_px.astype(np.float64)
        centres_px, sides_px = (boxes_px[:, :2] + boxes_px[:, 2:]) / 2, boxes_px[:, 2:] - boxes_px[:, :2]
        rotations: FloatArray = np.eye(2)
    else:
        centres_px, sides_px, angles_rad = np.split(detections.oriented_boxes_px.astype(np.float64), [2, 4], axis=1)
        cosines, sines = np.cos(angles_rad), np.sin(angles_rad)
        rotations = np.hstack([cosines, sines, -sines, cosines]).reshape(-1, 2, 2)
    return centres_px, np.maximum(sides_px / 2, 1e-3)[:, :, None] * rotations


def _trace_boxes(frame: Frame, centres_px: FloatArray, half_axes_px: FloatArray) -> Traces:
    traces = _trace_ellipses(_convert_pixels(frame.get_luma()), centres_px, half_axes_px, _QUICK_SEARCH)
    indices = np.flatnonzero(_is_poor(traces) | _has_moved_far(traces, centres_px, half_axes_px))
    if len(indices):
        retraced = _trace_boxes_thoroughly(_get_colour_pixels(frame), centres_px[indices], half_axes_px[indices])
        traces.replace_rows(indices, retraced, np.ones(len(indices), bool))
    return traces


def _trace_boxes_thoroughly(pixels: ImageArray, centres_px: FloatArray, half_axes_px: FloatArray) -> Traces:
    traces = _trace_ellipses(pixels, centres_px, half_axes_px, _THOROUGH_SEARCH)
    has_moved_far = _has_moved_far(traces, centres_px, half_axes_px)
    indices = np.flatnonzero(has_moved_far)
    if len(indices):
        roots_px = compute_square_roots(traces.shapes_px[indices])
        retraced = _trace_ellipses(pixels, traces.centres_px[indices], roots_px, _THOROUGH_SEARCH)
        is_better = retraced.fit_qualities > np.maximum(traces.fit_qualities[indices] - 0.02, 0.7)
        traces.replace_rows(indices, retraced, is_better & _matches_box(retraced, half_axes_px[indices]))
    traces.fit_qualities[~_matches_box(traces, half_axes_px)] = 0
    is_irregular = (
        (has_moved_far | (traces.fit_qualities < GOOD_FIT_QUALITY))
        & _is_poor(traces)
        & (traces.circularity_weights == 0)
    )
    _retry_by_segmentation(pixels, traces, centres_px, half_axes_px, is_irregular)
    indices = np.flatnonzero(traces.fit_qualities < MIN_FIT_QUALITY)
    axes_px = half_axes_px[indices]
    traces.contours_px[indices] = centres_px[indices, None] + _DIRECTIONS @ axes_px
    traces.centres_px[indices] = centres_px[indices]
    traces.shapes_px[indices] = axes_px.transpose(0, 2, 1) @ axes_px
    traces.fit_qualities[indices] = traces.circularity_weights[indices] = 0
    traces.is_from_detector[indices] = True
    return traces


def _retry_by_segmentation(
    pixels: ImageArray, traces: Traces, centres_px: FloatArray, half_axes_px: FloatArray, selection: BoolArray
) -> None:
    """Replace each selected trace if its item is far from elliptical, such as a rectangle or a curved one."""
    polygons_px = {
        index: polygon_px
        for index in np.flatnonzero(selection).tolist()
        if (polygon_px := segment_box(pixels, centres_px[index], half_axes_px[index])) is not None
    }
    if polygons_px:
        indices = np.array(list(polygons_px))
        cells_px = CELL_RATIO * np.abs(half_axes_px[indices]).max(axis=(1, 2))
        retraced = _refine_contours(pixels, list(polygons_px.values()), cells_px)
        min_qualities = np.maximum(traces.fit_qualities[indices] - 0.05, GOOD_FIT_QUALITY)
        traces.replace_rows(indices, retraced, retraced.fit_qualities >= min_qualities)


def _is_poor(traces: Traces) -> BoolArray:
    return np.asarray((traces.fit_qualities < GOOD_FIT_QUALITY) | (traces.consensuses < MIN_ELLIPSE_CONSENSUS))


def _has_moved_far(traces: Traces, centres_px: FloatArray, half_axes_px: FloatArray) -> BoolArray:
    """Return whether each contour deviates much from the ellipse around which it was searched."""
    x, y = ((traces.contours_px[:, ::4] - centres_px[:, None]) @ np.linalg.inv(half_axes_px)).T
    return np.asarray(np.abs(np.hypot(x, y) - 1).max(axis=0) > MAX_ELLIPSE_CHANGE)


def _matches_box(traces: Traces, half_axes_px: FloatArray) -> BoolArray:
    """Return whether each contour and its ellipse have about the size of the box. A truncated box is less certain."""
    max_errors = np.where(traces.circularity_weights > 0, 2 * MAX_SIZE_ERROR, MAX_SIZE_ERROR)
    extents = measure_extents(traces.contours_px, np.linalg.inv(half_axes_px).transpose(0, 2, 1)) / 2
    diagonals_px = 2 * np.linalg.norm(half_axes_px, axis=(1, 2))
    is_bounded = compute_major_axis(traces.shapes_px) < (1 + MAX_SIZE_ERROR) * diagonals_px
    return np.asarray(is_bounded & (np.abs(extents - 1).max(axis=1) < max_errors))


def _trace_ellipses(pixels: ImageArray, centres_px: FloatArray, half_axes_px: FloatArray, search: _Search) -> Traces:
    reaches_px = _DIRECTIONS @ half_axes_px
    contours_px = reaches_px + centres_px[:, None]
    reaches_px *= BOX_REACH_RATIO
    traces, is_hidden = _search_edges(pixels, contours_px, reaches_px, search, completes_truncated=True)
    if is_hidden.any():
        _complete_contours(traces, is_hidden)
    return traces


def _refine_contours(pixels: ImageArray, polygons_px: Sequence[FloatArray], errors_px: FloatArray) -> Traces:
    initial_px, normals = np.empty((2, len(polygons_px), POINT_COUNT, 2))
    widths_px = np.array(
        [
            resample_contour(np.array(polygon_px, np.float64, order="C"), points_px, item_normals)
            for polygon_px, points_px, item_normals in zip(polygons_px, initial_px, normals, strict=True)
        ]
    )
    reaches_px = np.maximum(CONTOUR_REACH_RATIO * widths_px, MIN_CONTOUR_REACH_PX) + errors_px
    normals *= np.minimum(reaches_px, np.maximum(MAX_CONTOUR_REACH_RATIO * widths_px, 1.5))[:, None, None]
    traces, _ = _search_edges(pixels, initial_px.copy(), normals, _CONTOUR_SEARCH, completes_truncated=False)
    is_poor = np.less(traces.fit_qualities, MIN_FIT_QUALITY, out=traces.is_from_detector)
    if is_poor.any():
        traces.contours_px[is_poor] = initial_px[is_poor]
        fit_caliper_ellipses(traces.contours_px, is_poor, traces.centres_px, traces.shapes_px)
    return traces


def _search_edges(
    pixels: ImageArray, contours_px: FloatArray, reaches_px: FloatArray, search: _Search, *, completes_truncated: bool
) -> tuple[Traces, BoolArray]:
    """Move `contours_px` to the edge and fit the ellipses. Also return which points are outside the image."""
    count = len(contours_px)
    supports, weights = np.empty((2, count, POINT_COUNT))
    find_edge_paths(pixels, contours_px, reaches_px, search.path, supports)
    locate_edge_points(pixels, contours_px, search.smoothing_pass_count, search.corrects_blur, weights)
    is_hidden = np.isnan(weights)
    supports[is_hidden] = weights[is_hidden] = 0
    visible_counts = POINT_COUNT - is_hidden.sum(axis=1)
    hidden_excess = np.maximum(0.85 - visible_counts / POINT_COUNT, 0)
    traces = Traces(
        contours_px,
        np.empty((count, 2)),
        np.empty((count, 2, 2)),
        supports.sum(axis=1) / np.maximum(visible_counts, POINT_COUNT / 4),
        np.empty(count),
        hidden_excess * (TRUNCATION_CIRCULARITY_WEIGHT * completes_truncated),
        np.zeros(count, bool),
    )
    fit_robust_ellipses(
        contours_px, weights, traces.circularity_weights, traces.centres_px, traces.shapes_px, traces.consensuses
    )
    is_elongated = compute_aspect_ratio(traces.shapes_px) > MAX_ROUND_ASPECT_RATIO
    is_irregular = is_elongated | (traces.consensuses < MIN_ELLIPSE_CONSENSUS)
    is_irregular = is_irregular & (hidden_excess == 0) if completes_truncated else is_irregular | (hidden_excess > 0)
    fit_caliper_ellipses(contours_px, is_irregular, traces.centres_px, traces.shapes_px)
    return traces, is_hidden


def _complete_contours(traces: Traces, is_hidden: BoolArray) -> None:
    """Move the points that are outside the image radially onto the fitted ellipse."""
    indices, point_indices = np.nonzero(is_hidden)
    offsets_px = traces.contours_px[indices, point_indices] - traces.centres_px[indices]
    squared_radii = np.einsum("na,nab,nb->n", offsets_px, invert_shapes(traces.shapes_px[indices]), offsets_px)
    offsets_px /= np.sqrt(np.maximum(squared_radii, 1e-6))[:, None]
    traces.contours_px[indices, point_indices] = traces.centres_px[indices] + offsets_px


def _get_colour_pixels(frame: Frame) -> ImageArray:
    return _convert_pixels(frame.get_luma() if frame.pixel_format == "GREY" else frame.get_bgr())


def _convert_pixels(image: ImageArray) -> ImageArray:
    """Return `image` as the one array type that the kernels are compiled for, with at least 2 pixels per side."""
    if min(image.shape[:2]) < 2:
        image = image.repeat(2, axis=0).repeat(2, axis=1)
    pixels = np.ascontiguousarray(image).reshape(*image.shape[:2], -1)
    pixels.flags.writeable = False
    return pixels
