"""Refines outlines in a crowded bed, where most caps are partly occluded.

An ellipse fitted to part of a slightly lobed outline is inaccurate in the occluded part. The radius is therefore fitted
as a Fourier series to the unoccluded rays, regularised toward the cap's shape in earlier images. The fitted curve then
replaces the whole edge.
"""

from typing import NamedTuple

import cv2
import numpy as np

from edge.core.arrays import BoolArray, FloatArray, ImageArray
from edge.core.detections import Detections
from edge.core.frame import Frame
from edge.measurement import ellipse
from edge.measurement.ellipse import Ellipses
from edge.measurement.outline import Outlines, trace_frame
from edge.shelf import radial_edges
from edge.shelf.radial_edges import BATCH_SIZE, MIN_EDGE_GRADIENT, RAY_DIRECTIONS

EDGE_NOISE_PX = 0.18
# Two second-order and two third-order terms, as fractions of the radius; then their standard errors.
DEFAULT_SHAPE_HARMONICS = np.array([[0, 0, 0, 0], [0.028, 0.028, 0.006, 0.006]])
# For each pass: the samples per ray, the outlier tolerance in samples for each iteration, and the flexibility.
# The first pass is stiff, because a flexible curve would bulge around a tuft of mycelium.
FIT_PASSES = ((29, (7, 4, 2.5, 1.7, 1.2), 0.2), (21, (3.4, 2.5, 1.7, 1.2, 0.85), 1), (21, (2.5, 1.7, 1.2, 0.85), 1))
MEDIAN_RESIDUAL_FACTOR = 9  # minimum tolerance over the image's median residual: real outlines are rough
# The gradient peak lies inside the true edge, further where the rim is shaded or blur shrinks a small cap.
SHADING_SAMPLES = 6
SHADING_SHIFT = 2.1
BLUR_SHIFT_PX2 = 0.4
# A shaded rim over a neighbour's bright top is a weak edge, but sometimes the only one.
RISE_WEIGHT = 0.1
RISE_SHIFT_PX = 0.45
# Measured median agreement: simulated caps 0.99, real caps 0.68, oyster clusters 0.29.
MIN_INLIER_COUNT = 6
MIN_INLIER_FRACTION = 0.45
PREFERRED_INLIER_FRACTION = 0.65  # below this, `trace_frame` is more accurate, because it also uses colour
CONFIRMATION_INLIER_COUNT = 20
CONFIRMATION_INLIER_FRACTION = 0.7


class _Edges(NamedTuple):
    """One edge candidate per ray. Each array has the shape (cap count, ray count)."""

    radii_px: FloatArray
    weights: FloatArray


class _Curves(NamedTuple):
    points_px: FloatArray
    inlier_counts: FloatArray  # the number of inlier rays
    inlier_fractions: FloatArray  # as a fraction of the unoccluded rays
    shape_harmonics: FloatArray


class OccludedOutlineTracer:
    """Traces the boxes of one image. A tentative box may be empty, so it is reliable only if its outline confirms it.

    `shape_harmonics` holds each box's prior shape before the call, and its posterior afterwards.
    """

    def __init__(self, frame: Frame, is_tentative: BoolArray, shape_harmonics: FloatArray) -> None:
        self._frame = frame
        self._is_tentative = is_tentative
        self.shape_harmonics = shape_harmonics

    def __call__(self, luma: ImageArray, boxes_px: FloatArray) -> Outlines:
        """Return the result of `trace_frame`, refined for untruncated caps that are brighter than the background."""
        base = trace_frame(self._frame, Detections(boxes_px, np.ones(len(boxes_px)), np.zeros(len(boxes_px), int)))
        linear_luma = _linearise_luma(luma)
        fitted = Ellipses.from_boxes(boxes_px.astype(np.float64))
        is_cap = ~self._is_tentative
        for fit_pass in FIT_PASSES:
            curves = _fit_curves(linear_luma, fitted, is_cap, self.shape_harmonics, *fit_pass)
            is_cap = ~self._is_tentative | (
                (curves.inlier_counts >= CONFIRMATION_INLIER_COUNT)
                & (curves.inlier_fractions >= CONFIRMATION_INLIER_FRACTION)
            )
            fitted = ellipse.fit_ellipses(curves.points_px, np.ones(curves.points_px.shape[:2]))
        size_change = ellipse.compute_major_axis(fitted.shapes) / (boxes_px[:, 2:] - boxes_px[:, :2]).max(axis=1) - 1
        is_valid = (
            (curves.inlier_counts >= MIN_INLIER_COUNT)
            & (curves.inlier_fractions >= MIN_INLIER_FRACTION)
            & (np.abs(size_change) < 0.2)
        )
        is_valid &= base.circularity_weights == 0
        is_valid &= self._is_tentative | ~base.is_reliable | (curves.inlier_fractions >= PREFERRED_INLIER_FRACTION)
        self.shape_harmonics = _select_rows(is_valid, curves.shape_harmonics, self.shape_harmonics)
        centres_px, shapes_px = base.ellipses.centres, base.ellipses.shapes
        return Outlines(
            Ellipses(
                _select_rows(is_valid, fitted.centres, centres_px), _select_rows(is_valid, fitted.shapes, shapes_px)
            ),
            _select_rows(is_valid, curves.points_px, base.points_px),
            np.where(is_valid[:, None], 1, base.weights),
            np.where(self._is_tentative, is_valid & is_cap, is_valid | base.is_reliable),
            base.circularity_weights,
        )


def _linearise_luma(luma: ImageArray) -> ImageArray:
    """Approximately invert the camera's tone curve, which would shift each edge outward."""
    levels = np.minimum(np.arange(256) / max(int(luma.max()), 1), 1)
    return np.asarray(cv2.LUT(luma, np.rint(255 * levels**2).astype(np.uint8)))


def _fit_curves(
    linear_luma: ImageArray,
    initial: Ellipses,
    is_cap: BoolArray,
    shape_harmonics: FloatArray,
    sample_count: int,
    tolerances: tuple[float, ...],
    flexibility: float,
) -> _Curves:
    """Fit each cap's curve to the edges near `initial`, by iteratively reweighted, regularised least squares."""
    radius_px = _compute_radii_px(initial)[:, None]
    radial_px = initial.compute_radial_vectors(RAY_DIRECTIONS)
    step_px = np.maximum(0.4, 0.008 * radius_px)
    curve_px = np.linalg.norm(radial_px, axis=2)
    outward = radial_px / curve_px[..., None]
    fall, rise, is_clear = _find_edges(linear_luma, initial, is_cap, sample_count, step_px / radius_px)

    phasors = (outward @ [1, 1j])[..., None] ** np.arange(1, 4)
    basis = np.concatenate([np.ones_like(curve_px)[..., None], phasors.view(float)], axis=2)
    basis_transposed = np.ascontiguousarray(basis.transpose(0, 2, 1))
    unconstrained = np.ones((len(shape_harmonics), 3))  # the size and centre terms, which precede the shape's
    prior_px = (np.hstack([0 * unconstrained, shape_harmonics[:, 0]]) * radius_px)[..., None]
    prior_std = np.hstack([unconstrained, np.minimum(shape_harmonics[:, 1], flexibility * DEFAULT_SHAPE_HARMONICS[1])])
    prior_precision = np.eye(7) * ((EDGE_NOISE_PX / radius_px / prior_std) ** 2)[:, None]
    for tolerance in tolerances:
        residuals = (np.abs(fall.radii_px - curve_px) / step_px)[fall.weights > 0.3]
        limit_px = step_px * max(tolerance, MEDIAN_RESIDUAL_FACTOR * np.median(residuals) if len(residuals) else 0)
        fall_weights, rise_weights = (
            edge.weights * np.maximum(1 - ((edge.radii_px - curve_px) / (factor * limit_px)) ** 2, 0) ** 2
            for edge, factor in ((fall, 1), (rise, 1.5))
        )
        precision = (basis_transposed * (fall_weights + rise_weights)[:, None]) @ basis + prior_precision
        weighted_px = fall_weights * (fall.radii_px - radius_px) + rise_weights * (rise.radii_px - radius_px)
        coefficients_px = np.linalg.solve(
            precision, basis_transposed @ weighted_px[..., None] + prior_precision @ prior_px
        )
        curve_px = radius_px + (basis @ coefficients_px)[..., 0]
    is_inlier = is_clear & (fall.weights > 0) & (np.abs(fall.radii_px - curve_px) < 2 * step_px)
    # Add the expected ovality of the occluded part, which can only increase the major axis.
    variances_px2 = EDGE_NOISE_PX**2 * np.diagonal(np.linalg.inv(precision), axis1=1, axis2=2)
    oval_px = np.linalg.norm(coefficients_px[:, 3:5, 0], axis=1)
    oval_px2 = variances_px2[:, 3:5].sum(axis=1)
    curve_px += (np.sqrt(oval_px**2 + oval_px2) - oval_px)[:, None]
    posterior = np.stack([coefficients_px[..., 0], np.sqrt(variances_px2)], axis=1)[..., 3:] / radius_px[..., None]
    points_px = initial.centres[:, None] + outward * curve_px[..., None]
    inlier_counts = is_inlier.sum(axis=1)
    return _Curves(points_px, inlier_counts, inlier_counts / (is_clear.sum(axis=1) + 1e-6), posterior)


def _find_edges(
    linear_luma: ImageArray, initial: Ellipses, is_cap: BoolArray, sample_count: int, step: FloatArray
) -> tuple[_Edges, _Edges, BoolArray]:
    """Return each ray's falling edge (to the background), its rising edge (to a neighbour), and if it is clear."""
    radial_px = initial.compute_radial_vectors(RAY_DIRECTIONS)
    radii = 1 + (np.arange(sample_count) - sample_count // 2) * step
    batches = [slice(start, start + BATCH_SIZE) for start in range(0, len(radii), BATCH_SIZE)]
    gradients = np.concatenate(
        [
            radial_edges.sample_radial_gradients(linear_luma, initial.centres[batch], radial_px[batch], radii[batch])
            for batch in batches
        ]
    )
    window = radial_edges.create_gaussian_window(sample_count, 0.45)
    lengths_px = np.linalg.norm(radial_px, axis=2)
    fall_offsets, fall = radial_edges.find_gradient_peaks(-gradients, window)
    rise_offsets, rise = radial_edges.find_gradient_peaks(gradients, window)
    inside = np.clip(np.rint(fall_offsets).astype(int) + sample_count // 2 - SHADING_SAMPLES, 0, sample_count - 1)
    fall_offsets += SHADING_SHIFT * np.clip(
        -np.take_along_axis(gradients, inside[..., None], 2)[..., 0] / (fall + 1e-6), 0, 0.6
    )
    fall_px = lengths_px * (1 + fall_offsets * step) + BLUR_SHIFT_PX2 / lengths_px
    rise_px = lengths_px * (1 + rise_offsets * step) - RISE_SHIFT_PX
    falls_px, rises_px = (
        initial.centres[:, None] + radial_px * (px / lengths_px)[..., None] for px in (fall_px, rise_px)
    )
    (fall_outside_px, _), (rise_outside_px, rise_rim_distance_px) = _compute_clearance_px(
        initial, is_cap, falls_px, rises_px
    )
    is_clear = (fall_outside_px >= 0) & radial_edges.is_inside_image(falls_px, linear_luma)
    strong_gradient = 0.9 * np.sort(fall, axis=1)[:, -len(RAY_DIRECTIONS) // 10, None] + 1e-6
    over_neighbour = (rise_outside_px < -1.5) & (rise_rim_distance_px > 2.5)  # otherwise it is the neighbour's rim
    return (
        _Edges(fall_px, np.clip(fall / strong_gradient, 0, 1) ** 3 * (is_clear & (fall > MIN_EDGE_GRADIENT))),
        _Edges(rise_px, RISE_WEIGHT * np.clip(rise / (0.3 * strong_gradient), 0, 1) ** 2 * over_neighbour),
        is_clear,
    )


def _compute_clearance_px(
    caps: Ellipses, is_cap: BoolArray, *point_sets_px: FloatArray
) -> list[tuple[FloatArray, FloatArray]]:
    """Return, per point set, the signed and the absolute distance to the nearest rim of another cap."""
    radii_px = _compute_radii_px(caps).astype(np.float32)
    x_px, y_px = caps.centres.astype(np.float32).T
    is_neighbour = (x_px[:, None] - x_px) ** 2 + (y_px[:, None] - y_px) ** 2 < (
        1.3 * radii_px[:, None] + 1.1 * radii_px
    ) ** 2
    np.fill_diagonal(is_neighbour, False)
    cap_indices, neighbour_indices = np.nonzero(is_neighbour & is_cap)
    crowded_indices, starts = np.unique(cap_indices, return_index=True)
    clearances = []
    for points_px in point_sets_px:
        offsets_px = points_px[cap_indices] - caps.centres[neighbour_indices, None]
        relative_radius = np.sqrt(
            np.einsum("nka,nka->nk", offsets_px @ ellipse.invert_shapes(caps.shapes[neighbour_indices]), offsets_px)
        )
        signed_px = (relative_radius - 1) * radii_px[neighbour_indices, None]
        outside_px, rim_distance_px = np.full((2, *points_px.shape[:2]), np.inf)
        outside_px[crowded_indices] = np.minimum.reduceat(signed_px, starts)
        rim_distance_px[crowded_indices] = np.minimum.reduceat(np.abs(signed_px), starts)
        clearances.append((outside_px, rim_distance_px))
    return clearances


def _compute_radii_px(caps: Ellipses) -> FloatArray:
    return np.asarray(ellipse.compute_determinant(caps.shapes) ** 0.25)


def _select_rows(condition: BoolArray, if_true: FloatArray, if_false: FloatArray) -> FloatArray:
    return np.where(condition.reshape(-1, *[1] * (if_true.ndim - 1)), if_true, if_false)
