"""A printed calibration target on a rigid board, held under the camera or lying on the belt."""

from dataclasses import dataclass

import cv2
import numpy as np

from edge.core.arrays import FloatArray, ImageArray

PAPER_REFLECTANCE = 0.8
INK_REFLECTANCE = 0.05


@dataclass(frozen=True)
class PrintedTarget:
    page: ImageArray  # grayscale, at two to three times the camera's resolution
    px_per_mm: float
    centre_mm: tuple[float, float, float]  # along and across from the camera's axis, and height above the belt
    rotation_deg: float = 0
    tilt_deg: tuple[float, float] = (0, 0)  # its slope along and across the belt
    placed_at_mm: float | None = None  # the belt's position when it was placed; None while it is held

    def render_into(
        self,
        out: FloatArray,
        rays: FloatArray,
        belt_mm: FloatArray,
        motion_blur_mm: float,
        camera_height_mm: float,
        handedness: float,
    ) -> None:
        """Render into `out`, with the conventions of `render_kernels`.

        `handedness` is -1 if the along, across and down axes are left-handed, and otherwise 1.
        """
        centre = np.array([*self.centre_mm[:2], camera_height_mm - self.centre_mm[2]])
        normal = np.append(np.tan(np.radians(self.tilt_deg)), 1)
        normal /= np.linalg.norm(normal)
        right = np.array([np.cos(np.radians(self.rotation_deg)), np.sin(np.radians(self.rotation_deg)), 0])
        right -= normal * (right @ normal)
        right /= np.linalg.norm(right)
        axes = np.array([right, handedness * np.cross(normal, right)]) * self.px_per_mm
        directions = np.concatenate([rays, np.ones_like(rays[:1])])
        projections = np.tensordot(np.vstack([axes, normal]).astype(np.float32), directions, 1)
        page_px = projections[:2] * (np.float32(centre @ normal) / np.maximum(projections[2], 1e-3))
        page_px += ((np.array(self.page.shape[::-1]) - 1) / 2 - axes @ centre).astype(np.float32)[:, None, None]

        reflectance = cv2.GaussianBlur(
            np.float32(INK_REFLECTANCE) + self.page * np.float32((PAPER_REFLECTANCE - INK_REFLECTANCE) / 255),
            (0, 0),
            0.8,
        )
        travel_mm = np.zeros(1) if self.placed_at_mm is None else belt_mm - self.placed_at_mm
        sample_offsets = (-1 / 3, 0, 1 / 3) if motion_blur_mm and self.placed_at_mm is not None else (0,)
        samples = []
        for sample_offset in sample_offsets:
            x, y = (
                page_px - np.outer(axes[:, 0], travel_mm + sample_offset * motion_blur_mm).astype(np.float32)[..., None]
            )
            samples.append(cv2.remap(reflectance, x, y, cv2.INTER_LINEAR, out.copy(), cv2.BORDER_TRANSPARENT))
        np.mean(samples, axis=0, out=out)
