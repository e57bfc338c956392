"""The shelf's camera, on a vibrating bracket above compost with spreading mycelium."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import exp
from typing import NamedTuple

import cv2
import numpy as np

from edge.core.arrays import FloatArray, IntArray
from edge.core.buffers import BufferPool
from edge.core.clock import Clock
from edge.core.frame import Frame, SourceInfo
from edge.sim import scene_items
from edge.sim.shelf_plant import HOUR_S, ShelfPlant
from edge.sim.troubles import is_in_intervals
from edge.sim.webcam import CameraRenderer, wrap_yuyv_frame

TEXELS_PER_MM = 2.0
VIBRATION_STD_DEG = 0.05
CAMERA_SHIFT_DEG = (1.2, -1.6, 2.0)
LAMP_TIME_CONSTANT_S = 0.4
LAMP_FLICKER_STD = 0.04
# The hard scene:
DENSE_MYCELIUM_OFFSET = 1.5  # raises its coverage from about a fifth of the bed to three quarters
DENSE_MYCELIUM_GAIN = 1.35
STEM_DIAMETER_RATIO = 0.4  # of the harvest size
STEM_FRACTION = 0.5  # of the picks; the others leave the ground as it was
STEM_LIFETIME_H = 30.0
LIGHT_STD = 0.15  # of the logarithm of the illuminance, at each corner of the image
HARD_VIBRATION_STD_DEG = 0.12
AMBIENT_LEVEL = 0.003
HAND_PARTS = (  # x, y, half its length and half its width in mm: an arm, a palm and four fingers
    (-210, 10, 170, 34),
    (-30, 0, 58, 44),
    *((45 - abs(y) / 2, y, 45, 9) for y in (-33, -11, 11, 33)),
)


class ShelfGroundTruth(NamedTuple):
    """The true caps in one image."""

    hour: float
    cap_indices: IntArray  # the plant's indices
    centres_px: FloatArray
    positions_mm: FloatArray
    diameters_mm: FloatArray
    is_inside_roi: FloatArray
    visible_fractions: FloatArray  # not occluded by a taller cap


class ShelfCamera(CameraRenderer):
    """Renders only the frames that are acquired."""

    BACKGROUND_UV = (122, 135)
    dropped_frames = 0
    info = SourceInfo()

    def __init__(self, plant: ShelfPlant, clock: Clock) -> None:
        self._plant = plant
        self._clock = clock
        self._started_s = clock()
        super().__init__(plant.config.camera, plant.config.items, plant.seed)
        self._nominal_orientation = self._orientation
        self._buffer = np.empty(self.shape, np.uint8)
        self._buffer_pool = BufferPool()
        self._sequence = 0
        self.ground_truth: ShelfGroundTruth | None = None

    @property
    def last_frame_s(self) -> float:
        return self._clock()

    @property
    def elapsed_hours(self) -> float:
        return (self._clock() - self._started_s) / HOUR_S

    @contextmanager
    def acquire_frame(self, not_before_s: float) -> Iterator[Frame | None]:
        now_s = self._clock()
        yield (
            self.render_frame(self.elapsed_hours, self._plant.get_lit_duration_s(now_s), now_s)
            if now_s >= not_before_s
            else None
        )

    def render_frame(self, hour: float, lit_duration_s: float = np.inf, now_s: float = 0) -> Frame:
        plant, troubles = self._plant, self._plant.troubles
        self._sequence += 1
        rng = np.random.default_rng([plant.seed, 3, self._sequence])
        plant.advance_time(hour)
        rotation_deg = rng.normal(0, HARD_VIBRATION_STD_DEG if plant.is_hard_scene else VIBRATION_STD_DEG, 3)
        if self._sequence == 1:  # the first image defines the bed's axes
            rotation_deg[:] = 0
        rotation_deg += np.multiply(CAMERA_SHIFT_DEG, sum(shift_h <= hour for shift_h in troubles.camera_shifts))
        self._set_orientation(cv2.Rodrigues(np.radians(rotation_deg))[0] @ self._nominal_orientation)
        self._render_compost(hour)
        caps = plant.get_bodies(hour)
        bodies = (
            np.concatenate([caps, self._generate_hand(rng)]) if is_in_intervals(troubles.occlusions, hour) else caps
        )
        self._render_bodies(bodies, 0, np.zeros(self.shape[0]), 0)
        if is_in_intervals(troubles.fog, hour):
            blurred = cv2.blur(self._radiance, (self.shape[1] // 30,) * 2)
            self._radiance[:] = 0.03 * self._radiance + 0.4 * blurred + 0.2
        lamp_level = (
            0 if is_in_intervals(troubles.lamp_failures, hour) else 1 - exp(-lit_duration_s / LAMP_TIME_CONSTANT_S)
        )
        self._radiance *= np.float32(AMBIENT_LEVEL + lamp_level * rng.normal(1, LAMP_FLICKER_STD))
        if plant.is_hard_scene:
            corner_gains = rng.lognormal(-LIGHT_STD, LIGHT_STD) * rng.lognormal(0, LIGHT_STD, (2, 2))
            self._radiance *= cv2.resize(corner_gains.astype(np.float32), self.shape[1::-1])
        self.ground_truth = self._compute_ground_truth(hour, caps)
        self._apply_sensor_model(self._sequence, plant.config.simulation.lux, self._buffer)
        return wrap_yuyv_frame(self._buffer, now_s, self._sequence, self._buffer_pool)

    def _generate_background(self, rng: np.random.Generator) -> None:
        """Generate the textures of the peat and the mycelium, including specks that never become caps."""
        width, height = (2 * self._plant.half_extent_mm * TEXELS_PER_MM).astype(int).tolist()

        def generate_noise(grain_mm: float) -> FloatArray:
            cells = [max(round(side / TEXELS_PER_MM / grain_mm), 2) for side in (height, width)]
            return cv2.resize(rng.standard_normal(cells, np.float32), (width, height), interpolation=cv2.INTER_CUBIC)

        self._peat = 0.04 * np.exp(0.35 * generate_noise(9) + 0.3 * generate_noise(3) + 0.2 * generate_noise(1))
        threads = np.clip(1 - 6 * np.abs(generate_noise(5) + 0.4 * generate_noise(1.5)), 0, 1)
        self._mycelium = 0.7 * generate_noise(40) + 0.5 * generate_noise(7) + 0.45 * generate_noise(2) + 0.6 * threads
        self._mycelium_reflectance = 0.4 * np.exp(0.25 * generate_noise(2))
        if self._plant.is_hard_scene:
            self._mycelium += DENSE_MYCELIUM_OFFSET
            self._mycelium_reflectance *= DENSE_MYCELIUM_GAIN

    def _render_compost(self, hour: float) -> None:
        coverage = np.clip(2.5 * (self._mycelium - np.float32(1.3 - 0.1 * min(hour / 24, 5))), 0, 1)
        texture = self._peat + coverage * (self._mycelium_reflectance - self._peat)
        if self._plant.is_hard_scene:
            self._draw_cut_stems(texture, hour)
        x, y = (
            self._rays[axis] * np.float32(self._height_mm * TEXELS_PER_MM) + texture.shape[1 - axis] / 2
            for axis in (0, 1)
        )
        cv2.remap(texture, x, y, cv2.INTER_LINEAR, self._radiance, cv2.BORDER_REFLECT)

    def _draw_cut_stems(self, texture: FloatArray, hour: float) -> None:
        """Draw each recent pick's stem: flat, fibrous and bright, in a ring of casing that the picker disturbed."""
        plant = self._plant
        radius_texels = STEM_DIAMETER_RATIO * plant.pick_mm / 2 * TEXELS_PER_MM
        for index in np.flatnonzero((plant.pick_times_h <= hour) & (plant.pick_times_h > hour - STEM_LIFETIME_H)):
            rng = np.random.default_rng([plant.seed, 6, int(index)])
            if rng.random() < STEM_FRACTION:
                centre = plant.positions_mm[index] * TEXELS_PER_MM + np.divide(texture.shape[::-1], 2)
                cv2.circle(texture, centre.astype(int).tolist(), round(1.4 * radius_texels), 0.05, -1)
                for offset in rng.uniform(-0.55, 0.55, (24, 2)) * radius_texels:
                    fibre_centre = (centre + offset).astype(int).tolist()
                    cv2.circle(texture, fibre_centre, round(0.45 * radius_texels), rng.uniform(0.35, 0.7), -1)

    def _generate_hand(self, rng: np.random.Generator) -> scene_items.BodyArray:
        parts = np.zeros(len(HAND_PARTS), scene_items.BODY_DTYPE)
        x_mm, y_mm, half_length_mm, half_width_mm = np.array(HAND_PARTS, float).T
        offset_mm = rng.uniform(-0.4, 0.1, 2) * self._plant.half_extent_mm
        parts["crossing_mm"], parts["across_mm"] = -(x_mm + offset_mm[0]), y_mm + offset_mm[1]
        parts["major_mm"], parts["minor_mm"], parts["half_thickness_mm"] = (
            half_length_mm,
            half_width_mm,
            half_width_mm / 2,
        )
        parts["height_mm"] = min(100, self._height_mm / 4)
        parts["reflectance"] = rng.uniform(0.1, 0.7)
        return parts

    def _compute_ground_truth(self, hour: float, caps: scene_items.BodyArray) -> ShelfGroundTruth:
        positions_mm = np.column_stack([-caps["crossing_mm"], caps["across_mm"]])
        rims_mm = positions_mm[:, None] + caps["major_mm"][:, None, None] * [[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]]
        depths_mm = np.broadcast_to((self._height_mm - caps["height_mm"])[:, None, None], (len(caps), 5, 1))
        x, y, z = np.moveaxis(np.concatenate([rims_mm, depths_mm], axis=2) @ self._orientation, 2, 0)
        rims_px = self._optics.project_rays(x / z, y / z) + 0.5
        roi = self._camera.roi
        is_inside_roi = ((rims_px > roi[:2]) & (rims_px < roi[2:])).all(axis=(1, 2))
        visible_fractions = _compute_visible_fractions(
            positions_mm @ [1, 1j] / depths_mm[:, 0, 0], caps, depths_mm[:, 0, 0]
        )
        return ShelfGroundTruth(
            hour,
            self._plant.get_present_indices(hour),
            rims_px[:, 0],
            positions_mm,
            2 * caps["major_mm"],
            is_inside_roi,
            visible_fractions,
        )


def _compute_visible_fractions(rays: FloatArray, caps: scene_items.BodyArray, depths_mm: FloatArray) -> FloatArray:
    """Return the fraction of each cap that no taller cap occludes, from 100 sample points on it."""
    radii = (caps["major_mm"] + caps["minor_mm"]) / 2 / depths_mm
    sample_points = rays[:, None] + radii[:, None] * np.sqrt((np.arange(100) + 0.5) / 100) * np.exp(
        2.4j * np.arange(100)
    )
    under, over = np.nonzero((np.abs(rays[:, None] - rays) < radii[:, None] + radii) & (depths_mm[:, None] > depths_mm))
    is_occluded = np.zeros(sample_points.shape, bool)
    np.logical_or.at(is_occluded, under, np.abs(sample_points[under] - rays[over, None]) < radii[over, None])
    return np.asarray(1 - is_occluded.mean(axis=1))
