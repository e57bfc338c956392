"""Projection between image pixels and the belt plane.

A belt-plane position is where a point would be if it lay on the belt's surface: (along, across) from the camera's axis.
`along` increases in the direction of travel, and `across` towards the bottom or right of the image. The axis is the
perpendicular from the lens to the belt, whatever the camera's tilt, so height displaces a point away from it.
"""

from dataclasses import dataclass
from functools import cached_property
from math import cos, inf, radians, sin
from typing import Literal

import cv2
import numpy as np

from edge.core.arrays import FloatArray
from edge.core.roi import Roi

TravelDirection = Literal["right", "left", "down", "up"]
_TO_BELT_AXES = {
    "right": [[1, 0], [0, 1]],
    "left": [[-1, 0], [0, 1]],
    "down": [[0, 1], [1, 0]],
    "up": [[0, 1], [-1, 0]],
}
# OpenCV 5 merged the two functions. The default five iterations leave errors of whole pixels on a wide lens.
_undistort = getattr(cv2, "undistortPointsIter", cv2.undistortPoints)
_UNDISTORT_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 60, 1e-3)


@dataclass(frozen=True)
class CameraModel:
    """A pinhole camera with lens distortion, above the belt plane."""

    centre_px: tuple[float, float]
    px_per_mm: float  # on the belt, at the image centre; 1 if uncalibrated, in which case "mm" are pixels
    travel: TravelDirection = "right"
    height_mm: float = inf  # infinite if only the scale is known: an orthographic camera, with no correction
    distortion: tuple[float, ...] = ()  # OpenCV's k1, k2, p1, p2, k3
    row_time_s: float = 0.0  # rolling-shutter delay between consecutive rows
    aspect: float = 1.0  # OpenCV's fy over fx
    tilt_deg: tuple[float, float] = (0.0, 0.0)  # angle of the axis to the right of and below the image centre
    turn_deg: float = 0.0  # clockwise angle from `travel` to the belt's direction in the image

    @property
    def along_axis(self) -> int:
        """The image axis along which the belt moves: 0 for x, 1 for y."""
        return 1 if self.travel in ("down", "up") else 0

    def to_belt_axes(self, vectors: FloatArray) -> FloatArray:
        """Convert (x, y) image vectors to (along, across) components, without scaling."""
        return np.asarray(vectors @ self._belt_axes)

    def project_to_belt_plane(self, points_px: FloatArray) -> FloatArray:
        """Convert (..., 2) image points to belt-plane positions in millimetres."""
        offsets_px = np.asarray(points_px, float) - self.centre_px
        if self.height_mm == inf or not offsets_px.size:
            return self.to_belt_axes(offsets_px / self.px_per_mm)
        plane_mm = _undistort(
            offsets_px.reshape(-1, 1, 2), *self._intrinsics, R=self._ray_to_plane, P=None, criteria=_UNDISTORT_CRITERIA
        )
        return np.asarray(plane_mm.reshape(offsets_px.shape))

    def project_to_image(self, plane_mm: FloatArray) -> FloatArray:
        """Convert (..., 2) belt-plane positions to image points."""
        if self.height_mm == inf or not plane_mm.size:
            return np.asarray(plane_mm @ self._belt_axes.T * self.px_per_mm + self.centre_px)
        rays = np.linalg.solve(self._ray_to_plane, np.insert(plane_mm.reshape(-1, 2), 2, 1, axis=1).T).T.copy()
        offsets_px = cv2.projectPoints(rays, np.zeros(3), np.zeros(3), *self._intrinsics)[0]
        return np.asarray(offsets_px.reshape(plane_mm.shape) + self.centre_px)

    def compute_span_mm(self, roi: Roi, axis: int = 0) -> tuple[float, float]:
        """Return the belt-plane range, along (`axis` 0) or across (1) the belt, that is inside `roi` at every edge
        point.
        """
        x, y = np.meshgrid(np.linspace(roi.left, roi.right, 9), np.linspace(roi.top, roi.bottom, 9), indexing="ij")
        grid_mm = self.project_to_belt_plane(np.stack([x, y], axis=2))[..., axis]
        edges_mm = np.moveaxis(grid_mm, self.along_axis ^ axis, 0)[[0, -1]]
        lower_edge_mm, upper_edge_mm = sorted(edges_mm, key=np.mean)
        return float(lower_edge_mm.max()), float(upper_edge_mm.min())

    def has_distortion_foldover(self, roi: Roi) -> bool:
        """Return whether the lens distortion is not invertible at the corners of `roi`."""
        corners_px = np.array(roi, float)[[[0, 1], [2, 3], [0, 3], [2, 1]]]
        return not np.allclose(self.project_to_image(self.project_to_belt_plane(corners_px)), corners_px, atol=0.5)

    @cached_property
    def _belt_axes(self) -> FloatArray:
        turn_rad = radians(self.turn_deg)
        return np.asarray(
            np.array([[cos(turn_rad), -sin(turn_rad)], [sin(turn_rad), cos(turn_rad)]]) @ _TO_BELT_AXES[self.travel]
        )

    @cached_property
    def _intrinsics(self) -> tuple[FloatArray, FloatArray]:
        """OpenCV's camera matrix, relative to `centre_px`, and its distortion coefficients."""
        focal_px = self.px_per_mm * self.height_mm
        return np.diag([focal_px, focal_px * self.aspect, 1]), np.array([*self.distortion, 0, 0, 0, 0, 0][:5], float)

    @cached_property
    def _ray_to_plane(self) -> FloatArray:
        """The homography from a ray to the belt plane: the minimal rotation that levels the camera, then turn and
        scale.
        """
        right, down = np.tan(np.radians(self.tilt_deg))
        slope = np.hypot(right, down)
        homography = cv2.Rodrigues(np.array([down, -right, 0]) * (np.arctan(slope) / slope if slope else 0))[0]
        homography[:2] = self.height_mm * self._belt_axes.T @ homography[:2]
        return np.asarray(homography)
