"""The camera's rotation since calibration, from the flow of a belt that translates in a plane.

If the foot of the camera's axis appears at H (a, b) in the calibrated plane, and the belt's direction at angle c, then
to first order a travel d appears at (x, y) as

    d (1 + (2 a x + b y) / H)  along the belt,  and  d (c + a y / H)  across it.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from math import atan, atan2, degrees, isinf
from typing import NamedTuple

import numpy as np

from edge.core.arrays import FloatArray
from edge.measurement.camera_model import CameraModel
from edge.measurement.perspective import HEIGHT_SIGMA_MM
from edge.tracking.camera_odometry.flow import Flow

WINDOW_CYCLE_COUNT = 40
RECENT_CYCLE_COUNTS = (1, 3, 8)  # the window restarts with these cycles if they contradict the earlier ones
CHANGE_SIGMAS = 5
OUTLIER_SIGMAS = 2.5
_PRIOR_INFORMATION = np.eye(3) / 0.2**2


class PoseError(NamedTuple):
    """The angles a, b and c, in radians, and their standard deviations."""

    angles: FloatArray
    sigmas: FloatArray


class PoseEstimator:
    def __init__(self, camera_model: CameraModel) -> None:
        self._camera_model = camera_model
        self._cycles: deque[FloatArray] = deque(maxlen=WINDOW_CYCLE_COUNT)  # normal equations, as 3 x 4 matrices
        self.error = _solve_normal_equations([])

    @property
    def cycle_count(self) -> int:
        """The number of consecutive cycles that agree on `error`."""
        return len(self._cycles)

    def restart_window(self) -> None:
        self._cycles.clear()

    def list_partial_errors(self) -> list[PoseError]:
        """Return the estimates without the first and without the last cycle, which an outlier cannot both affect."""
        cycles = list(self._cycles)
        return [_solve_normal_equations(cycles[1:]), _solve_normal_equations(cycles[:-1])]

    def add_flow(self, flow: Flow) -> None:
        self._cycles.append(self._compute_normal_equations(flow))
        cycles = list(self._cycles)
        for count in RECENT_CYCLE_COUNTS:
            earlier, recent = _solve_normal_equations(cycles[:-count]), _solve_normal_equations(cycles[-count:])
            if (np.abs(recent.angles - earlier.angles) > CHANGE_SIGMAS * np.hypot(recent.sigmas, earlier.sigmas)).any():
                self._cycles = deque(cycles[-count:], WINDOW_CYCLE_COUNT)
                break
        self.error = _solve_normal_equations(self._cycles)

    def _compute_normal_equations(self, flow: Flow) -> FloatArray:
        """Fit one cycle by reweighted least squares. Its travel is a fourth unknown, which is eliminated."""
        camera_model = self._camera_model
        count = len(flow.shifts_mm)
        travel_mm = float(flow.median_shift_mm[0])
        x, y = flow.positions_mm.T / camera_model.height_mm
        zeros, ones = np.zeros(count), np.ones(count)
        is_texture = flow.source == "texture"
        # Items that are taller in one lane would mimic b.
        design = np.block([[2 * x, y], [y * is_texture, zeros], [zeros, ones], [ones, zeros]]).T * travel_mm
        residuals_mm = (flow.shifts_mm - (travel_mm, 0)).T.ravel()
        noise_mm = flow.noise_px / camera_model.px_per_mm
        height_noise_mm = 0 if is_texture else travel_mm * HEIGHT_SIGMA_MM / camera_model.height_mm
        sigmas_mm = np.repeat([np.hypot(noise_mm, height_noise_mm), noise_mm], count)
        design, residuals = design / sigmas_mm[:, None], residuals_mm / sigmas_mm
        prior = np.pad(_PRIOR_INFORMATION, (0, 1))
        errors = residuals - np.repeat([0, np.median(residuals[count:])], count)
        for _ in range(3):
            # Each axis is weighted by its own scatter, if that exceeds the nominal noise.
            scales = np.repeat(np.maximum(1.4826 * np.median(np.abs(errors).reshape(2, -1), axis=1), 1), count)
            weighted = design.T / (scales**2 + (errors / OUTLIER_SIGMAS) ** 4 / scales**2)
            system = weighted @ np.column_stack([design, residuals])
            errors = residuals - design @ np.linalg.solve(system[:, :4] + prior, system[:, 4])
        reduced = system[:3] - np.outer(system[:3, 3], system[3]) / system[3, 3]
        return np.asarray(reduced[:, [0, 1, 2, 4]])


def measure_travel_mm(flow: Flow, angles: FloatArray, camera_height_mm: float) -> FloatArray:
    """Return the belt's travel according to each row of `flow`, for a camera that is rotated by `angles`."""
    gradient = np.array([2 * angles[0], angles[1]]) / camera_height_mm
    return np.asarray(flow.shifts_mm[:, 0] / (1 + flow.positions_mm @ gradient) / np.cos(angles[2]))


def rotate_camera_model(calibrated: CameraModel, angles: FloatArray) -> CameraModel:
    """Return the model of the `calibrated` camera after it has rotated by `angles` about its lens."""
    if isinf(calibrated.height_mm):
        rotated, foot_mm = calibrated, np.zeros(2)
    else:
        foot_mm = calibrated.height_mm * angles[:2]
        pinhole = replace(calibrated, distortion=(), aspect=1)
        slopes = (pinhole.project_to_image(foot_mm) - pinhole.centre_px) / (pinhole.px_per_mm * pinhole.height_mm)
        rotated = replace(calibrated, tilt_deg=(degrees(atan(slopes[0])), degrees(atan(slopes[1]))))
    # The belt axes may be a mirror image of the image's, so the turn is measured in the image.
    direction = np.array([np.cos(angles[2]), np.sin(angles[2])])
    expected_px = np.diff(rotated.project_to_image(np.array([[0, 0], [1.0, 0]])), axis=0)[0]
    actual_px = np.diff(calibrated.project_to_image(np.array([foot_mm, foot_mm + direction])), axis=0)[0]
    turn = complex(*actual_px) / complex(*expected_px)
    return replace(rotated, turn_deg=calibrated.turn_deg + degrees(atan2(turn.imag, turn.real)))


def _solve_normal_equations(cycles: Sequence[FloatArray]) -> PoseError:
    system = sum(cycles, np.zeros((3, 4)))
    covariance = np.linalg.inv(system[:, :3] + _PRIOR_INFORMATION)
    return PoseError(covariance @ system[:, 3], np.sqrt(covariance.diagonal()))
