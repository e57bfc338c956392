"""Compensation of a camera that has rotated slightly since calibration, and the fault for a larger move."""

from collections.abc import Callable

import numpy as np

from edge.core.arrays import FloatArray
from edge.core.errors import MachineFault
from edge.measurement.camera_model import CameraModel
from edge.tracking.camera_odometry.flow import Flow
from edge.tracking.camera_odometry.pose import PoseError, PoseEstimator, measure_travel_mm, rotate_camera_model

# Tilt along the belt, tilt across it, and turn. A mount that tilts further has also displaced the lens along the belt,
# which the images do not show.
MAX_ANGLES = np.radians([1.0, 1.0, 3.0])
# A sudden rotation misplaces the items in view, and a tilt along the belt first looks like travel.
MAX_KNOCK_ANGLES = np.radians([0.6, 1.0, 1.3])
SETTLED_CYCLE_COUNT = 6
MIN_ANGLES = np.radians([0.15, 0.3, 0.3])  # calibration is no more accurate
MIN_UPDATE_ANGLE = np.radians(0.03)
MIN_LOGGED_ANGLE = np.radians(0.2)
SIGNIFICANCE_SIGMAS = 4.5
CONFIRMATION_SIGMAS = 2.5
MIN_CYCLE_COUNT = 2  # the cycle in which the camera is knocked measures the knock itself
_DESCRIPTIONS = ("tilted along the belt", "tilted across the belt", "turned")


def create_camera_moved_fault(evidence: str) -> MachineFault:
    return MachineFault(
        f"The camera has moved since calibration: {evidence}. Sizes and valve timing would be wrong. Put it back, or "
        "recalibrate with `edge calibrate camera`, then `belt` and `gates`.",
        "camera_moved",
    )


class CameraPoseMonitor:
    def __init__(self, calibrated: CameraModel, log_event: Callable[..., None]) -> None:
        self._calibrated = calibrated
        self._log_event = log_event
        self._estimator = PoseEstimator(calibrated)
        self._angles = self._logged_angles = np.zeros(3)
        self.camera_model = calibrated  # with the compensation
        self._settled_angles: FloatArray = np.full(3, np.nan)  # before any knock; NaN until measured
        self.is_suspect = False  # one cycle has shown a rotation that would be a fault

    @property
    def along_shift_mm(self) -> float:
        """How far the compensated tilt displaces the image along the belt."""
        return float(self._angles[0] * self._calibrated.height_mm) if self._angles[0] else 0.0

    def handle_fault(self) -> None:
        """Allow compensation of a small knock, since no item is on its way after a fault."""
        self._settled_angles = np.full(3, np.nan)
        self.is_suspect = False
        self.restart_estimate()

    def restart_estimate(self) -> None:
        """Judge the pose by later cycles only, because the image has jumped."""
        self._estimator.restart_window()

    def measure_travel_mm(self, flow: Flow) -> FloatArray:
        return measure_travel_mm(flow, self._angles, self._calibrated.height_mm)

    def check_flow(self, flow: Flow, time_s: float) -> None:
        """Update `camera_model`, or raise MachineFault."""
        self._estimator.add_flow(flow)
        angles, sigmas = self._estimator.error
        movement = self._describe_movement(self._estimator.error, SIGNIFICANCE_SIGMAS)
        self.is_suspect = movement is not None
        if movement:
            partial_errors = self._estimator.list_partial_errors()
            if all(self._describe_movement(error, CONFIRMATION_SIGMAS) for error in partial_errors):
                raise create_camera_moved_fault(movement)
        if movement or self._estimator.cycle_count < MIN_CYCLE_COUNT:
            return
        is_significant = np.abs(angles) > np.maximum(SIGNIFICANCE_SIGMAS * sigmas, MIN_ANGLES)
        if self._estimator.cycle_count >= SETTLED_CYCLE_COUNT:
            self._settled_angles = np.where(
                sigmas < MAX_KNOCK_ANGLES / SIGNIFICANCE_SIGMAS, angles, self._settled_angles
            )
        # An angle that is being compensated follows its estimate until that is negligible.
        is_compensated = is_significant | ((self._angles != 0) & (np.abs(angles) > MIN_ANGLES / 2))
        angles = np.where(is_compensated, angles, 0)
        if np.abs(angles - self._angles).max() > MIN_UPDATE_ANGLE:
            self._angles = angles
            self.camera_model = model = rotate_camera_model(self._calibrated, angles)
            if np.abs(angles - self._logged_angles).max() > MIN_LOGGED_ANGLE:
                self._logged_angles = angles
                tilt_deg = [round(angle_deg, 2) for angle_deg in model.tilt_deg]
                self._log_event(time_s, "camera_pose", tilt_deg=tilt_deg, turn_deg=round(model.turn_deg, 2))

    def _describe_movement(self, error: PoseError, sigma_count: float) -> str | None:
        """Return None unless `error` is significant and too large to compensate."""
        angles, sigmas = error
        excesses = np.abs(angles) / np.maximum(sigma_count * sigmas, MAX_ANGLES + sigmas)
        if excesses.max() > 1:
            index = int(excesses.argmax())
            return f"it has {_DESCRIPTIONS[index]} by {abs(np.degrees(angles[index])):.1f} degrees"
        knock_angles = np.nan_to_num(np.abs(angles - self._settled_angles))
        if (is_knocked := knock_angles > np.maximum(MAX_KNOCK_ANGLES, (sigma_count + 1) * sigmas)).any():
            return f"a knock has rotated it by {np.degrees(knock_angles[is_knocked].max()):.1f} degrees"
        return None
