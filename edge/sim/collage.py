"""Renders cutouts of real images in place of the synthetic caps, to test a user's own model."""

import cv2
import numpy as np

from edge.core.arrays import FloatArray, ImageArray
from edge.sim.plant import Cutout, Plant
from edge.sim.shape_renderer import ShapeRenderer
from edge.sim.webcam import BGR_TO_YUV, BeltRenderer


def create_renderer(plant: Plant) -> BeltRenderer:
    return (CutoutRenderer if plant.scene.cutouts else ShapeRenderer if plant.shapes else BeltRenderer)(plant)


class CutoutRenderer(BeltRenderer):
    """Renders each cutout as a plane at its item's height, with lens distortion and rolling-shutter skew."""

    def refresh_body_index(self) -> None:
        super().refresh_body_index()
        self._cap_crossings_mm = np.array(self._plant.caps["crossing_mm"])

    def _render_at_position(
        self, sequence: int, time_s: float, position_mm: float, speed_mm_s: float, out: ImageArray
    ) -> ImageArray:
        super()._render_at_position(sequence, time_s, position_mm, speed_mm_s, out)
        caps = self._get_visible_bodies(self._plant.caps, self._cap_crossings_mm, position_mm)
        belt_mm = position_mm + speed_mm_s * self._row_delays_s
        skew_mm = abs(belt_mm[-1] - belt_mm[0]) / 2
        boxes = self._compute_bounding_boxes(caps, position_mm, skew_mm, for_shadows=False)
        for cap, (left, top, right, bottom) in zip(caps, boxes, strict=True):
            if right > left and bottom > top:
                along_mm, across_mm = self._rays[:, top:bottom, left:right] * (self._height_mm - cap["height_mm"])
                along_mm = along_mm - (belt_mm[top:bottom, None] - cap["crossing_mm"])
                radii = np.stack([along_mm, across_mm - cap["across_mm"]], axis=2) / cap["major_mm"]
                _blend_cutout(self._plant.scene.cutouts[cap["cutout"] - 1], radii, out[top:bottom, left:right], left)
        return out


def _blend_cutout(cutout: Cutout, radii: FloatArray, yuyv: ImageArray, left_px: int) -> None:
    """Blend `cutout` into `yuyv`, feathering its margin. `radii` is each pixel's position on it, in item radii."""
    size_px = np.array(cutout.image.shape[1::-1])
    item_px = np.array(cutout.item_size_px)
    offsets_px = radii * item_px.max() / 2
    source_px = (offsets_px + (size_px - 1) / 2).astype(np.float32)
    yuv = cv2.transform(cv2.remap(cutout.image, source_px, None, cv2.INTER_LINEAR).astype(np.float32), BGR_TO_YUV)
    alpha = np.clip((size_px - 2 * np.abs(offsets_px)) / (size_px - item_px), 0, 1).min(axis=2, keepdims=True)
    is_odd_column = (left_px + np.arange(yuyv.shape[1])) % 2 == 1
    cutout_yuyv = np.stack([yuv[..., 0], np.where(is_odd_column, yuv[..., 2], yuv[..., 1])], axis=2)
    yuyv[:] = np.rint(yuyv + alpha * (cutout_yuyv - yuyv))
