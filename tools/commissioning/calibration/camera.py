"""Compute the camera calibration from target views, or report why the views are insufficient."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from edge.config.calibration import CameraCalibration
from edge.config.schema import BeltMachine, Config
from edge.core.errors import InputError
from edge.core.roi import Roi
from edge.measurement.camera_model import CameraModel

from . import quality
from .corners import TargetView
from .fit import LensModel, compute_displacements_mm, compute_magnification, fit_lens, fit_plane, reject_outliers

MAX_SIZE_UNCERTAINTY_PCT = 0.5
MAX_SCALE_ERROR_PCT = 0.2  # of one view on the belt; a board that is 2 mm high at 280 mm gives about 0.25
MAX_ERROR_PER_HEIGHT = 0.0012  # 0.33 mm at a camera height of 280 mm
MAX_TILT_DEG = 30
MIN_TRAVEL_PER_HEIGHT = 0.1
MAX_TARGET_ROTATION_DEG = 0.7
HEADINGS = {"right": 1, "down": 1j, "left": -1, "up": -1j}
TILT_REMEDY = "Raise each of the board's four edges in turn, by about 30 degrees"


@dataclass(frozen=True)
class TargetDimensions:
    square_mm: float
    thickness_mm: float


@dataclass(frozen=True)
class CameraCalibrationResult:
    calibration: CameraCalibration
    max_error_mm: float
    size_uncertainty_pct: float
    views: list[TargetView]  # the views used in the fit


def calibrate_lens(
    views: Sequence[TargetView], size_px: tuple[int, int], roi: Roi
) -> tuple[LensModel, list[TargetView]]:
    """Return the fitted lens and the inlier views. Raise InputError, with the remedy, if the views are insufficient."""
    _check_coverage(views, roi)
    lens, views = fit_lens(views, size_px)
    if quality.has_insufficient_tilt(views, lens):
        raise InputError(f"The target is not tilted enough to separate focal length from height. {TILT_REMEDY}.")
    _check_coverage(views, roi)
    return lens, views


def calibrate_camera(
    views: Sequence[TargetView],
    size_px: tuple[int, int],
    config: Config,
    board: TargetDimensions,
    lens: LensModel | None = None,
) -> CameraCalibrationResult:
    """Fit the belt plane, and the lens unless it is given. Raise InputError if cross-validation shows poor accuracy."""
    roi = config.camera.zone.to_roi(*size_px)
    if lens is None:
        lens, views = calibrate_lens(views, size_px, roi)
    elif views:
        lens, views = reject_outliers(lens, views)
    if not (belt_views := [view for view in views if view.is_on_belt]):
        raise InputError("No usable view shows the target lying on the belt. Take one, and name it with --on-belt.")
    camera = fit_plane(lens, belt_views, board.square_mm)
    camera_model = camera.create_camera_model(*size_px)
    folds = quality.cross_validate_calibration(views, lens, board.square_mm)
    residuals_mm = np.concatenate([fold.residuals_mm for fold in folds])
    error_mm = float(np.sqrt((residuals_mm**2).mean()))
    scale_error_pct = max(
        100 * abs(compute_magnification(view, camera_model, board.square_mm) - 1) for view in belt_views
    )
    if not (error_mm < MAX_ERROR_PER_HEIGHT * camera_model.height_mm and scale_error_pct < MAX_SCALE_ERROR_PCT):
        raise InputError(
            f"The views on the belt do not fit a single plane: the corner error is {error_mm:.2f} mm and the size "
            f"error {scale_error_pct:.2f}%. Check that the board is flat, lay flat on the belt, and was stationary."
        )
    if (tilt_deg := float(np.hypot(*camera_model.tilt_deg))) > MAX_TILT_DEG:
        raise InputError(
            f"The camera is tilted {tilt_deg:.0f} degrees from the belt's normal. "
            f"Reduce the tilt to at most {MAX_TILT_DEG} degrees."
        )
    for covered_roi in (Roi(0, 0, *size_px), roi):  # prefer the whole image, so that camera.zone can be enlarged later
        uncertainty_pct = scale_error_pct + quality.estimate_size_uncertainty_pct(
            camera_model, folds, covered_roi, config.items
        )
        is_covered = lens.is_fixed or not quality.describe_uncovered_regions(views, covered_roi)
        if uncertainty_pct <= MAX_SIZE_UNCERTAINTY_PCT and is_covered:
            break
    else:
        raise InputError(
            f"These views do not determine sizes to {MAX_SIZE_UNCERTAINTY_PCT}% over the whole image. "
            "Add tilted views that reach into its corners, or shrink camera.zone."
        )
    calibration = CameraCalibration(
        width_px=size_px[0],
        height_px=size_px[1],
        lens=lens.to_config(),
        height_mm=round(camera_model.height_mm + board.thickness_mm, 2),
        tilt_deg=(round(camera_model.tilt_deg[0], 3), round(camera_model.tilt_deg[1], 3)),
        turn_deg=round(_estimate_turn_deg(views, camera_model, config, board.square_mm), 3),
        covered_px=covered_roi,
        square_mm=board.square_mm,
        board_mm=board.thickness_mm,
        error_mm=round(error_mm, 3),
        stated_height_mm=config.camera.height_mm,
    )
    return CameraCalibrationResult(calibration, float(residuals_mm.max()), uncertainty_pct, list(views))


def get_nearest_travel_direction(heading: complex) -> str:
    """Return the `camera.travel` value nearest to `heading`, a direction in image axes."""
    return max(HEADINGS, key=lambda name: (heading / HEADINGS[name]).real)


def _check_coverage(views: Sequence[TargetView], roi: Roi) -> None:
    """Raise InputError if there are too few handheld views, or if they leave part of `roi` uncovered."""
    handheld_count = sum(not view.is_on_belt for view in views)
    problems = []
    if handheld_count < quality.MIN_HANDHELD_VIEWS:
        problems.append(
            f"At least {quality.MIN_HANDHELD_VIEWS} usable handheld views are required, not {handheld_count}. "
            f"{TILT_REMEDY}."
        )
    if views and (regions := quality.describe_uncovered_regions(views, roi)):
        problems.append(f"No view covers the image's {regions}; the target may extend past the edge.")
    if problems:
        raise InputError(" ".join(problems))


def _estimate_turn_deg(
    views: Sequence[TargetView], camera_model: CameraModel, config: Config, square_mm: float
) -> float:
    """Estimate `camera.turn_deg` from the target's line of travel. Only a belt machine requires that travel."""
    # Part of a chessboard does not show which part it is, so only whole ones give a position.
    shapes = [view.chessboard_shape for view in views if len(view) > 0.9 * prod(view.chessboard_shape or ())]
    whole_shape = max(filter(None, shapes), key=prod, default=None)
    belt_views = [view for view in views if view.is_on_belt and view.chessboard_shape in (None, whole_shape)]
    belt_views = belt_views or [next(view for view in views if view.is_on_belt)]
    displacements_mm, rotation_deg = compute_displacements_mm(belt_views, camera_model, square_mm)
    displacements_mm -= displacements_mm.mean()
    heading = complex(np.exp(0.5j * np.angle((displacements_mm**2).sum())))  # the principal axis; its sign is arbitrary
    length_mm = np.ptp((displacements_mm / heading).real)
    lateral_range_mm = np.ptp((displacements_mm / heading).imag)
    min_travel_mm = MIN_TRAVEL_PER_HEIGHT * camera_model.height_mm
    travel = config.camera.travel
    is_belt_motion = (
        length_mm >= min_travel_mm and rotation_deg <= MAX_TARGET_ROTATION_DEG and lateral_range_mm <= 0.02 * length_mm
    )
    if isinstance(config, BeltMachine):
        if not is_belt_motion:
            raise InputError(
                "The views on the belt do not show its direction of travel. Take two or more, and between them let the "
                f"belt carry the target at least {min_travel_mm:.0f} mm, without touching it."
                + (" A plain chessboard must be wholly in view each time." if whole_shape else "")
            )
        if abs((heading / HEADINGS[travel]).real) < np.sqrt(0.5):
            directions = " or ".join(
                sorted({get_nearest_travel_direction(heading), get_nearest_travel_direction(-heading)})
            )
            raise InputError(f"The belt runs {directions} in the image, but camera.travel is {travel}. Correct it.")
    return float(np.angle(heading**4, deg=True) / 4) if is_belt_motion else config.camera.turn_deg
