"""The true camera's lens and pose. It shares no code with the runtime's, so that an error there cannot cancel out."""

from typing import NamedTuple

import cv2
import numpy as np

from edge.config.camera import CameraConfig, LineCameraConfig
from edge.config.items import ItemsConfig
from edge.core.arrays import FloatArray
from edge.sim.troubles import CameraMove

DEFAULT_HEIGHT_MM = 1000.0  # if the config gives only px_per_mm
_TRAVEL_ROTATIONS = {"right": (1, 0, 0, 1), "left": (-1, 0, 0, 1), "down": (0, 1, 1, 0), "up": (0, -1, 1, 0)}


class CameraPose(NamedTuple):
    orientation: FloatArray  # the belt's along, across and down axes as rows, in camera coordinates
    height_mm: float


class TrueOptics:
    """Pixel coordinates here are array indices: the top-left pixel's centre is (0, 0)."""

    def __init__(self, camera: LineCameraConfig, items: ItemsConfig) -> None:
        self._camera = camera
        self.nominal_pose = CameraPose(_compute_orientation(camera), camera.height_mm or DEFAULT_HEIGHT_MM)
        typical_depth_mm = self.nominal_pose.height_mm - items.height_ratio * (items.smallest_mm + items.largest_mm) / 2
        self.focal_px = camera.lens.focal_px if camera.lens else (camera.px_per_mm or 1) * typical_depth_mm
        image_centre_px = ((camera.width_px - 1) / 2, (camera.height_px - 1) / 2)
        self._centre_px = np.array((camera.lens and camera.lens.centre_px) or image_centre_px)
        self._distortion = [*(camera.lens.distortion if camera.lens else ()), 0, 0, 0, 0, 0][:5]
        self._focals_px = self.focal_px * np.array([1, camera.lens.aspect if camera.lens else 1])

    def compute_pose(self, moves: list[CameraMove], *, is_reversed: bool) -> CameraPose:
        """Return the pose after `moves`. With `is_reversed`, the belt travels opposite to `camera.travel`."""
        orientation, height_mm = self.nominal_pose
        if is_reversed:
            orientation = orientation * [[-1], [1], [1]]
        for move in moves:
            rotation_vector = np.radians([-move.side_tilt_deg, move.tilt_deg, move.turn_deg])
            orientation = cv2.Rodrigues(rotation_vector)[0] @ orientation
            height_mm -= move.lowered_mm
        return CameraPose(orientation, height_mm)

    def cast_rays(self, points_px: FloatArray) -> FloatArray:
        """Return the undistorted rays, shaped (2, ...), of `points_px`, shaped (..., 2), by fixed-point iteration."""
        distorted = np.moveaxis((points_px - self._centre_px) / self._focals_px, -1, 0)
        distorted = np.ascontiguousarray(distorted, np.float32)
        rays = distorted.copy()
        for _ in range(30):
            rays = np.clip(rays + distorted - self._apply_distortion(*rays), -3, 3)
        return np.asarray(rays)

    def project_rays(self, x: FloatArray, y: FloatArray) -> FloatArray:
        """Return the pixel, shaped (..., 2), of each undistorted ray."""
        return np.asarray(np.stack(self._apply_distortion(x, y), axis=-1) * self._focals_px + self._centre_px)

    def compute_view_mm(self) -> FloatArray:
        """Return the first and last distance from the camera's axis, along the belt, that the ROI covers."""
        left, top, right, bottom = self._camera.roi
        middle_x, middle_y = (left + right) / 2, (top + bottom) / 2
        edges_px = np.array([(left, middle_y), (right, middle_y), (middle_x, top), (middle_x, bottom)])
        along_mm = rotate_rays(self.cast_rays(edges_px), self.nominal_pose.orientation)[0] * self.nominal_pose.height_mm
        return np.array([along_mm.min(), along_mm.max()], float)

    def compute_row_delays_s(self, rows_px: FloatArray) -> FloatArray:
        """Return each row's exposure time, relative to that of the middle row."""
        return np.asarray(((rows_px + 0.5) / self._camera.height_px - 0.5) * self._camera.readout_ms / 1000)

    def _apply_distortion(self, x: FloatArray, y: FloatArray) -> tuple[FloatArray, FloatArray]:
        k1, k2, p1, p2, k3 = self._distortion
        r2 = x * x + y * y
        radial = 1 + r2 * (k1 + r2 * (k2 + r2 * k3))
        return x * radial + 2 * p1 * x * y + p2 * (r2 + 2 * x * x), y * radial + p1 * (r2 + 2 * y * y) + 2 * p2 * x * y


def rotate_rays(lens_rays: FloatArray, orientation: FloatArray) -> FloatArray:
    """Convert rays in camera coordinates to (along, across) per unit of depth."""
    rays = np.tensordot(orientation, np.insert(lens_rays, 2, 1, axis=0), 1)
    return np.ascontiguousarray(rays[:2] / np.maximum(rays[2], 0.05), np.float32)


def _compute_orientation(camera: CameraConfig) -> FloatArray:
    down = np.append(np.tan(np.radians(camera.tilt_deg)), 1)
    down /= np.linalg.norm(down)
    level_x, level_y = np.eye(3)[:2] - np.outer(down[:2], down + np.eye(3)[2]) / (1 + down[2])
    rotated = (level_x + 1j * level_y) * np.exp(-1j * np.radians(camera.turn_deg))
    return np.vstack([np.reshape(_TRAVEL_ROTATIONS[camera.travel], (2, 2)) @ [rotated.real, rotated.imag], down])
