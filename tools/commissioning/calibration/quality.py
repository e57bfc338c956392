"""Check the coverage of a set of target views, and estimate the calibration's uncertainty."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edge.config.items import ItemsConfig
from edge.core.arrays import FloatArray
from edge.core.roi import Roi
from edge.measurement import ellipse
from edge.measurement.camera_model import CameraModel

from .corners import TargetView
from .fit import LensModel, estimate_planar_pose, fit_plane

MIN_HANDHELD_VIEWS = 8
MIN_TILT_RANGE_DEG = 20
FOLD_COUNT = 5
_ROW_NAMES = ("top", "top", "middle", "bottom", "bottom")
_COLUMN_NAMES = ("left", "left", "centre", "right", "right")


class ValidationFold(NamedTuple):
    """A calibration fitted with part of the data held out."""

    camera_model: CameraModel
    residuals_mm: FloatArray  # of the held-out corners on the belt


def compute_corner_shift_px(view: TargetView, other: TargetView) -> float:
    """Return the median displacement of the corners common to both views, or infinity if there are none."""
    _, view_indices, other_indices = np.intersect1d(view.corner_ids, other.corner_ids, return_indices=True)
    shifts_px = np.linalg.norm(view.corners_px[view_indices] - other.corners_px[other_indices], axis=1)
    return float(np.median(shifts_px)) if len(view_indices) else np.inf


def is_distinct_view(view: TargetView, previous_views: Sequence[TargetView], size_px: tuple[int, int]) -> bool:
    """Return whether `view` differs from all previous views. A duplicate would leak across validation folds."""
    return all(compute_corner_shift_px(view, other) > 0.03 * max(size_px) for other in previous_views)


def describe_uncovered_regions(views: Sequence[TargetView], roi: Roi) -> str:
    """Return the names of the regions of `roi` with too few corners to constrain the lens, comma-separated."""
    x, y = np.concatenate([view.corners_px for view in views]).T
    counts = np.histogram2d(y, x, len(_ROW_NAMES), [(roi.top, roi.bottom), (roi.left, roi.right)])[0]
    names = (f"{_ROW_NAMES[row]} {_COLUMN_NAMES[column]}" for row, column in np.argwhere(counts < 2))
    return ", ".join(dict.fromkeys(names))


def describe_view_region(view: TargetView, roi: Roi) -> str:
    """Return the name of the view's region, which shows an operator without a display how the image is oriented."""
    fractions = (view.corners_px.mean(axis=0) - roi[:2]) / (roi.width_px, roi.height_px)
    column, row = np.clip(fractions * len(_ROW_NAMES), 0, len(_ROW_NAMES) - 1).astype(int)
    return f"{_ROW_NAMES[row]} {_COLUMN_NAMES[column]}"


def has_insufficient_tilt(views: Sequence[TargetView], lens: LensModel) -> bool:
    """Return whether the tilt range is too small to separate the focal length from the target's distance."""
    tilts = np.array([lens.estimate_pose(view)[0][:2] for view in views])
    tilts -= tilts.mean(axis=0)
    return bool(np.degrees(np.ptp(tilts @ np.linalg.svd(tilts)[2].T, axis=0).min()) < MIN_TILT_RANGE_DEG)


def cross_validate_calibration(views: Sequence[TargetView], lens: LensModel, square_mm: float) -> list[ValidationFold]:
    """Refit once per fold, holding out a fifth of the handheld views and of each belt view's corners."""
    handheld_views = [view for view in views if not view.is_on_belt]
    belt_views = [view for view in views if view.is_on_belt]
    folds = []
    for fold_index in range(FOLD_COUNT):
        holdout_masks = [np.arange(len(view)) % FOLD_COUNT == fold_index for view in belt_views]
        training_belt_views = [view.select_corners(~mask) for view, mask in zip(belt_views, holdout_masks, strict=True)]
        training_handheld_views = [
            view for index, view in enumerate(handheld_views) if index % FOLD_COUNT != fold_index
        ]
        camera_model = fit_plane(
            lens.refine_fit(training_handheld_views + training_belt_views), training_belt_views, square_mm
        ).create_camera_model(*lens.size_px)
        residuals_mm = [
            estimate_planar_pose(training_view, camera_model, square_mm).compute_residuals_mm(
                view.select_corners(mask), camera_model, square_mm
            )
            for view, training_view, mask in zip(belt_views, training_belt_views, holdout_masks, strict=True)
        ]
        folds.append(ValidationFold(camera_model, np.abs(np.concatenate(residuals_mm))))
    return folds


def estimate_size_uncertainty_pct(
    camera_model: CameraModel, folds: Sequence[ValidationFold], roi: Roi, items: ItemsConfig
) -> float:
    """Return two jackknife standard errors of a mid-range item's diameter, at the worst position in `roi`."""
    if camera_model.has_distortion_foldover(roi):
        return np.inf
    x, y = np.meshgrid(*(np.linspace(*span, 13)[1::2] for span in ((roi.left, roi.right), (roi.top, roi.bottom))))
    rim_height_mm = min(items.height_ratio * (items.smallest_mm + items.largest_mm) / 2, camera_model.height_mm / 3)
    radius_mm = min(roi.width_px, roi.height_px) / 20 / camera_model.px_per_mm
    centres_mm = camera_model.project_to_belt_plane(np.stack([x, y], axis=2)).reshape(-1, 1, 2)
    outlines_px = camera_model.project_to_image(centres_mm + radius_mm * ellipse.sample_unit_circle(16))

    def measure_sizes_mm(model: CameraModel) -> FloatArray:
        ellipses = ellipse.fit_ellipses(model.project_to_belt_plane(outlines_px), np.ones(outlines_px.shape[:2]))
        return ellipse.compute_major_axis(ellipses.shapes) * (1 - rim_height_mm / model.height_mm)

    ratios = np.array([measure_sizes_mm(fold.camera_model) for fold in folds]) / measure_sizes_mm(camera_model)
    return float(200 * np.sqrt(len(folds) - 1) * ratios.std(axis=0).max())
