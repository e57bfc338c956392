"""Fit the lens to all target views, then the belt plane to the views on the belt.

Points on a plane are complex numbers here, so that a rotation is a multiplication.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import cv2
import numpy as np

from edge.config.camera import CameraConfig, LensConfig
from edge.core.arrays import FloatArray
from edge.core.errors import InputError
from edge.measurement.camera_model import CameraModel

from . import target
from .corners import TargetView

OUTLIER_FACTOR = 6  # a corner whose residual exceeds this multiple of the median is an outlier
K3_MAX_ERROR_RATIO = 0.95  # k3 extrapolates badly, so it is fitted only if it reduces the error by this ratio
LENS_FIT_ERROR = "No lens model fits these views. Check that the board is flat, and retake them with more varied tilts."
_TERMINATION_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 1e-7)


@dataclass(frozen=True)
class LensModel:
    size_px: tuple[int, int]
    matrix: FloatArray
    distortion: FloatArray
    flags: int
    rms_error_px: float = np.inf
    is_fixed: bool = False  # it comes from a file, and is never fitted

    @classmethod
    def from_config(cls, lens: LensConfig, size_px: tuple[int, int]) -> "LensModel":
        x_px, y_px = lens.centre_px or np.subtract(size_px, 1) / 2
        matrix = np.array([[lens.focal_px, 0, x_px], [0, lens.focal_px * lens.aspect, y_px], [0, 0, 1]])
        return cls(size_px, matrix, np.array(lens.distortion), flags=0, is_fixed=True)

    def refine_fit(self, views: Sequence[TargetView]) -> "LensModel":
        """Return the lens fitted to `views`, with this lens as the initial guess."""
        if self.is_fixed:
            return self
        points, corners = zip(*map(_convert_to_opencv_points, views), strict=True)
        initial = self.matrix.copy(), self.distortion.copy()
        try:
            rms_error_px, matrix, distortion, _, _ = cv2.calibrateCamera(
                points, corners, self.size_px, *initial, flags=self.flags, criteria=_TERMINATION_CRITERIA
            )
        except cv2.error as error:
            raise InputError(LENS_FIT_ERROR) from error
        return replace(self, matrix=matrix, distortion=distortion.ravel(), rms_error_px=rms_error_px)

    def estimate_pose(self, view: TargetView) -> tuple[FloatArray, float, FloatArray]:
        """Return the target's normal (away from the camera), its distance in squares, and corner residuals in px."""
        points, corners = _convert_to_opencv_points(view)
        _, rotation_vector, translation = cv2.solvePnP(points, corners, self.matrix, self.distortion)
        expected = cv2.projectPoints(points, rotation_vector, translation, self.matrix, self.distortion)[0][:, 0]
        normal = cv2.Rodrigues(rotation_vector)[0][:, 2]
        return normal, float(normal @ translation.ravel()), np.linalg.norm(expected - corners, axis=1)

    def to_config(self) -> LensConfig:
        (focal_px, _, x_px), (_, focal_y_px, y_px), _ = self.matrix.tolist()
        if not (focal_px > 0 and 0.5 < focal_y_px / focal_px < 2 and focal_px < 1e6):
            raise InputError(LENS_FIT_ERROR)
        return LensConfig(
            focal_px=round(focal_px, 3),
            aspect=round(focal_y_px / focal_px, 6),
            centre_px=(round(x_px, 3), round(y_px, 3)),
            distortion=tuple(self.distortion.round(6).tolist()),
        )


class PlanarPose(NamedTuple):
    """The rotation and translation of the target on a plane."""

    rotation: complex  # unit magnitude
    origin_mm: complex

    def compute_residuals_mm(self, view: TargetView, camera_model: CameraModel, square_mm: float) -> Any:
        return _project_corners_mm(view, camera_model) - (
            self.origin_mm + self.rotation * _get_printed_corners_mm(view, square_mm)
        )


def _project_corners_mm(view: TargetView, camera_model: CameraModel) -> Any:
    """Project the corners onto the belt plane, in the image's own axes so that the target is never mirrored."""
    return replace(camera_model, travel="right", turn_deg=0).project_to_belt_plane(view.corners_px) @ np.array([1, 1j])


def _get_printed_corners_mm(view: TargetView, square_mm: float) -> Any:
    return target.get_corner_positions(view.corner_ids) @ np.array([1, 1j]) * square_mm


def estimate_planar_pose(view: TargetView, camera_model: CameraModel, square_mm: float) -> PlanarPose:
    """Return the least-squares rigid transform from the printed corners to the observed corners."""
    observed, printed = _project_corners_mm(view, camera_model), _get_printed_corners_mm(view, square_mm)
    rotation = np.exp(1j * np.angle(np.vdot(printed - printed.mean(), observed)))
    return PlanarPose(rotation, (observed - rotation * printed).mean())


def compute_magnification(view: TargetView, camera_model: CameraModel, square_mm: float) -> float:
    """Return observed size / printed size, which exceeds 1 if the target is nearer than the model's belt plane."""
    return float(_project_corners_mm(view, camera_model).std() / _get_printed_corners_mm(view, square_mm).std())


def fit_lens(views: Sequence[TargetView], size_px: tuple[int, int]) -> tuple[LensModel, list[TargetView]]:
    """Return the fitted lens and the views without outlier corners, omitting views with too few inliers."""
    width_px, height_px = size_px
    flags = cv2.CALIB_USE_INTRINSIC_GUESS | cv2.CALIB_USE_LU | cv2.CALIB_FIX_K3
    initial_lenses = [  # OpenCV's initial guess ignores distortion and does not converge for a wide-angle lens
        LensModel(
            size_px, np.array([[focal, 0, width_px / 2], [0, focal, height_px / 2], [0, 0, 1]]), np.zeros(5), flags
        )
        for focal in (0.7 * max(size_px), 2.0 * max(size_px))
    ]
    lens = min((initial.refine_fit(views) for initial in initial_lenses), key=lambda fitted: fitted.rms_error_px)
    return reject_outliers(lens, views)


def reject_outliers(lens: LensModel, views: Sequence[TargetView]) -> tuple[LensModel, list[TargetView]]:
    """Return `lens` refitted to the inlier corners, and the views that have enough of them."""
    inlier_views = list(views)
    for _ in range(3):
        lens_with_k3 = replace(lens, flags=lens.flags & ~cv2.CALIB_FIX_K3).refine_fit(inlier_views)
        lens = lens_with_k3 if lens_with_k3.rms_error_px < K3_MAX_ERROR_RATIO * lens.rms_error_px else lens
        residuals_px = [lens.estimate_pose(view)[2] for view in views]
        limit_px = OUTLIER_FACTOR * np.median(np.concatenate(residuals_px))
        trimmed = [
            view.select_corners(errors_px < limit_px) for view, errors_px in zip(views, residuals_px, strict=True)
        ]
        trimmed = [
            trimmed_view
            for trimmed_view, view in zip(trimmed, views, strict=True)
            if trimmed_view.can_estimate_pose and len(trimmed_view) > len(view) / 2
        ]
        if list(map(len, trimmed)) == list(map(len, inlier_views)):
            break
        inlier_views = trimmed
        lens = lens.refine_fit(trimmed)
    return lens, inlier_views


def fit_plane(lens: LensModel, views: Sequence[TargetView], square_mm: float) -> CameraConfig:
    """Return the camera tilt and height, relative to the target's face, that minimise the corner residuals."""
    normal, distance, _ = lens.estimate_pose(max(views, key=len))
    base = CameraConfig(width_px=lens.size_px[0], height_px=lens.size_px[1], lens=lens.to_config())

    def create_camera_config(parameters: FloatArray) -> CameraConfig:
        right_deg, down_deg, height_mm = parameters.tolist()
        return base.model_copy(update={"tilt_deg": (right_deg, down_deg), "height_mm": height_mm})

    def compute_residuals_mm(parameters: FloatArray) -> FloatArray:
        camera_model = create_camera_config(parameters).create_camera_model(*lens.size_px)
        residuals = [
            estimate_planar_pose(view, camera_model, square_mm).compute_residuals_mm(view, camera_model, square_mm)
            for view in views
        ]
        return np.asarray(np.concatenate(residuals).view(float))

    parameters = np.append(np.degrees(np.arctan2(normal[:2], normal[2])), distance * square_mm)
    delta = 0.01
    for _ in range(4):  # Gauss-Newton; the initial estimate is already close
        residuals_mm = compute_residuals_mm(parameters)
        jacobian = (
            np.stack([compute_residuals_mm(parameters + step) - residuals_mm for step in delta * np.eye(3)], axis=1)
            / delta
        )
        parameters = parameters - np.linalg.lstsq(jacobian, residuals_mm, rcond=None)[0]
    return create_camera_config(parameters)


def compute_displacements_mm(
    views: Sequence[TargetView], camera_model: CameraModel, square_mm: float
) -> tuple[Any, float]:
    """Return the target's displacement from the first view to each view, and its range of rotation in degrees."""
    rotations = np.array([estimate_planar_pose(view, camera_model, square_mm).rotation for view in views])
    mean_pose = PlanarPose(complex(np.exp(1j * np.angle(rotations @ list(map(len, views))))), 0)
    origins_mm = np.array([mean_pose.compute_residuals_mm(view, camera_model, square_mm).mean() for view in views])
    return origins_mm - origins_mm[0], float(np.ptp(np.angle(rotations / rotations[0], deg=True)))


def _convert_to_opencv_points(view: TargetView) -> tuple[Any, Any]:
    points = np.insert(target.get_corner_positions(view.corner_ids), 2, 0, axis=1)
    return points.astype(np.float32), (view.corners_px - 0.5).astype(np.float32)
