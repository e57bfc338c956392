"""Renders items that have an `ItemShape`, in colour, through the same lens and sensor as the synthetic caps."""

import cv2
import numpy as np

from edge.core.arrays import FloatArray, ImageArray, IntArray
from edge.sim import shape_kernels
from edge.sim.plant import Plant
from edge.sim.scene_items import BodyArray
from edge.sim.shapes import PX_PER_HALF_LENGTH, ItemShape
from edge.sim.webcam import BGR_TO_YUV, BeltRenderer, compute_row_positions_mm


class ShapeRenderer(BeltRenderer):
    def __init__(self, plant: Plant) -> None:
        super().__init__(plant)
        items = plant.config.items
        typical_half_length_px = (items.smallest_mm + items.largest_mm) / 4 * self._focal_px / self._height_mm
        self._sprites = [_create_sprite(shape, PX_PER_HALF_LENGTH / typical_half_length_px) for shape in plant.shapes]
        self._chroma_offsets = np.zeros_like(self._radiance)
        self._background_uv = np.array(self.BACKGROUND_UV, float)
        # The inverse of the tone curve, so that an item has its image's colour where the vignetting is 1.
        self._radiance_by_luma = np.searchsorted(self._tone_curve, np.arange(257) + 0.5) / len(self._tone_curve)

    def _render_bodies(self, bodies: BodyArray, position_mm: float, belt_mm: FloatArray, motion_blur_mm: float) -> None:
        super()._render_bodies(bodies[bodies["shape"] == 0], position_mm, belt_mm, motion_blur_mm)
        items = np.sort(bodies[bodies["shape"] > 0], order="height_mm")
        blur_mm = abs(motion_blur_mm) + abs(belt_mm[-1] - belt_mm[0]) / 2
        sprites = [self._sprites[number - 1] for number in items["shape"].tolist()]
        shadow_boxes = self._compute_bounding_boxes(items, position_mm, blur_mm, for_shadows=True)
        for item, sprite, box in zip(items, sprites, shadow_boxes, strict=True):
            rows_mm = compute_row_positions_mm(item, position_mm, belt_mm)
            shape_kernels.render_shape_shadow(self._radiance, self._rays, box, item, sprite, rows_mm, self._height_mm)
        boxes = self._compute_bounding_boxes(items, position_mm, blur_mm, for_shadows=False)
        for item, sprite, box in zip(items, sprites, boxes, strict=True):
            shape_kernels.render_shape(
                self._radiance,
                self._coverage_mask,
                self._chroma_offsets,
                self._rays,
                box,
                item,
                sprite,
                compute_row_positions_mm(item, position_mm, belt_mm),
                motion_blur_mm * (1 - item["lag_ratio"]),
                self._height_mm,
                self._focal_px,
                self._radiance_by_luma,
                self._background_uv,
            )

    def _apply_sensor_model(self, sequence: int, lux: float, out: ImageArray) -> ImageArray:
        shape_kernels.apply_chroma_offsets(super()._apply_sensor_model(sequence, lux, out), self._chroma_offsets)
        return out


def _create_sprite(shape: ItemShape, reduction: float) -> IntArray:
    """Return the sprite of `shape`, filtered for rendering at 1 / `reduction` of its image's size."""
    image = cv2.GaussianBlur(shape.image, (0, 0), 0.35 * reduction) if reduction > 1 else shape.image
    mask = shape.compute_mask()
    inside_px, outside_px = (cv2.distanceTransform(region, cv2.DIST_L2, cv2.DIST_MASK_5) for region in (mask, 1 - mask))
    distances_px = inside_px - outside_px
    shape_kernels.refine_distances(distances_px, shape.outline_px)
    levels = shape_kernels.DISTANCE_ZERO_LEVEL + shape_kernels.DISTANCE_LEVELS_PER_PX * distances_px
    texels = np.dstack([cv2.transform(image, BGR_TO_YUV), np.clip(np.rint(levels), 0, 255).astype(np.uint8)])
    return np.ascontiguousarray(texels).view("<u4")[..., 0]
