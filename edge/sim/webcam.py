"""The plant's camera: perspective, distortion, rolling shutter, motion blur, vignetting, noise and gamma."""

from abc import ABC, abstractmethod

import cv2
import numpy as np

from edge.config.camera import LineCameraConfig
from edge.config.items import ItemsConfig
from edge.core.arrays import FloatArray, ImageArray
from edge.core.buffers import BufferPool
from edge.core.frame import Frame
from edge.sim import belt_surface, render_kernels
from edge.sim.belt_surface import generate_noise_texture
from edge.sim.item_motion import advance_bodies, is_removed
from edge.sim.optics import CameraPose, TrueOptics, rotate_rays
from edge.sim.plant import Plant
from edge.sim.printed_target import PrintedTarget
from edge.sim.scene_items import KIND_CAP, BodyArray, get_radii_mm

TIMESTAMP_JITTER_S = 0.0003
ELECTRONS_PER_LUX_MS = 3.0  # in a white pixel; gain then restores the brightness, so dim light means noise
LENS_BLUR_PX = 0.6
FLICKER_HZ = 100.3  # twice the mains frequency, which drifts against the camera's clock
FLICKER_DEPTH = 0.2
LONG_EXPOSURE_TRAVEL_MM = 4.0  # the hard scene's blur at `belt.speed_mm_s`, whatever `camera.exposure_ms` says
BGR_TO_YUV = (  # Rec. 601, limited range
    np.array(
        [[24.966, 128.553, 65.481, 16 * 255], [112, -74.203, -37.797, 128 * 255], [-18.214, -93.786, 112, 128 * 255]]
    )
    / 255
)
_PRODUCE_UV = (122, 132)  # off-white


class CameraRenderer(ABC):
    """The lens and the sensor. A subclass provides the background."""

    BACKGROUND_UV = (132, 108)  # a green belt

    def __init__(self, camera: LineCameraConfig, items: ItemsConfig, seed: int) -> None:
        self._camera = camera
        self.shape = (camera.height_px, camera.width_px, 2)
        self._optics = TrueOptics(camera, items)
        self._height_mm = self._optics.nominal_pose.height_mm
        self._focal_px = self._optics.focal_px
        columns, rows = np.arange(camera.width_px), np.arange(camera.height_px)
        self._lens_rays = lens_rays = self._optics.cast_rays(np.stack(np.meshgrid(columns, rows), 2))
        self._set_orientation(self._optics.nominal_pose.orientation)
        self._vignetting = (1.1 / (1 + (lens_rays**2).sum(axis=0)) ** 0.6).astype(np.float32)
        self._row_delays_s = self._optics.compute_row_delays_s(rows.astype(float))

        rng = np.random.default_rng([seed, 2])
        self._skin_texture = (
            1 + 0.035 * generate_noise_texture(rng, 5) - 0.45 * np.clip(generate_noise_texture(rng, 1.5) - 2.9, 0, 1)
        )
        self._generate_background(rng)
        self._noise = rng.standard_normal(2 * self._along_mm.size, np.float32)
        linear = (np.arange(4096) + 0.5) / 4096
        encoded = np.where(linear < 0.018, 4.5 * linear, 1.099 * linear**0.45 - 0.099)  # Rec. 601
        self._tone_curve = np.rint(16 + 219 * encoded).astype(np.uint8)
        self._uv_table = np.linspace(self.BACKGROUND_UV, _PRODUCE_UV, 256).astype(np.uint8)
        self._radiance, self._blurred = np.empty((2, *self._along_mm.shape), np.float32)
        self._coverage_mask = np.empty(self._along_mm.shape, np.uint8)

    @abstractmethod
    def _generate_background(self, rng: np.random.Generator) -> None: ...

    def _set_orientation(self, orientation: FloatArray) -> None:
        self._orientation = orientation
        self._rays = rotate_rays(self._lens_rays, orientation)
        self._along_mm = self._rays[0] * np.float32(self._height_mm)
        self._ray_range = np.array([self._rays[0].min(), self._rays[0].max()], float)

    def _render_bodies(self, bodies: BodyArray, position_mm: float, belt_mm: FloatArray, motion_blur_mm: float) -> None:
        self._coverage_mask[:] = 0
        bodies = bodies[np.lexsort((bodies["height_mm"], bodies["kind"] == KIND_CAP))]
        blur_mm = abs(motion_blur_mm) + abs(belt_mm[-1] - belt_mm[0]) / 2
        caps = bodies[bodies["kind"] == KIND_CAP]
        for cap, box in zip(
            caps, self._compute_bounding_boxes(caps, position_mm, blur_mm, for_shadows=True), strict=True
        ):
            rows_mm = compute_row_positions_mm(cap, position_mm, belt_mm)
            render_kernels.render_shadow(self._radiance, self._rays, box, cap, rows_mm, self._height_mm)
        for body, box in zip(
            bodies, self._compute_bounding_boxes(bodies, position_mm, blur_mm, for_shadows=False), strict=True
        ):
            render_kernels.render_body(
                self._radiance,
                self._coverage_mask,
                self._rays,
                box,
                body,
                self._skin_texture,
                compute_row_positions_mm(body, position_mm, belt_mm),
                motion_blur_mm * (1 - body["lag_ratio"]),
                self._height_mm,
                self._focal_px,
            )

    def _apply_sensor_model(self, sequence: int, lux: float, out: ImageArray) -> ImageArray:
        cv2.GaussianBlur(self._radiance, (5, 5), LENS_BLUR_PX, dst=self._blurred)
        full_well = ELECTRONS_PER_LUX_MS * lux * self._camera.exposure_ms
        # One offset for the whole frame would make the noise a moving texture.
        row_offsets = np.random.default_rng([4, sequence]).integers(self._along_mm.size, size=self.shape[0])
        render_kernels.apply_sensor_response(
            out,
            self._blurred,
            self._vignetting,
            self._noise,
            row_offsets,
            full_well,
            self._tone_curve,
            self._coverage_mask,
            self._uv_table,
        )
        return out

    def _compute_bounding_boxes(
        self, bodies: FloatArray, position_mm: float, blur_mm: float, *, for_shadows: bool
    ) -> FloatArray:
        """Return a (left, top, right, bottom) pixel box for each body, or for its shadow."""
        depth_mm = self._height_mm - (0 if for_shadows else bodies["height_mm"][:, None])
        radii_mm = get_radii_mm(bodies)[:, None] * (render_kernels.SHADOW_RADIUS_RATIO if for_shadows else 1.3)
        along = ((position_mm - bodies["crossing_mm"])[:, None] + (radii_mm + blur_mm) * [-1, 1, -1, 1]) / depth_mm
        across = (bodies["across_mm"][:, None] + radii_mm * [-1, -1, 1, 1]) / depth_mm
        x, y, z = np.tensordot(
            self._orientation.T, np.stack([np.clip(along, *self._ray_range), across, np.ones_like(along)]), 1
        )
        corners_px = self._optics.project_rays(x / z, y / z)
        boxes = np.hstack([corners_px.min(axis=1) - 2, corners_px.max(axis=1) + 3])
        return np.asarray(np.clip(boxes, 0, self.shape[1::-1] * 2), np.int64)


class BeltRenderer(CameraRenderer):
    def __init__(self, plant: Plant) -> None:
        self._plant = plant
        self._parts = plant.config.simulation.scene_parts
        camera = plant.config.camera
        self._exposure_s = camera.exposure_ms / 1000
        if "blur" in self._parts:
            long_exposure_s = min(LONG_EXPOSURE_TRAVEL_MM / plant.config.belt.speed_mm_s, 1 / camera.fps)
            self._exposure_s = max(self._exposure_s, long_exposure_s)
        super().__init__(camera, plant.config.items, plant.seed)
        self.printed_target: PrintedTarget | None = None
        self.refresh_body_index()

    def attach_plant(self, plant: Plant) -> None:
        """Render another plant of the same config. Constructing a renderer takes as long as a short run."""
        self._plant = plant
        self.refresh_body_index()

    def refresh_body_index(self) -> None:
        """Rebuild the index of positions. Call it whenever the plant's bodies change."""
        self._crossings_mm = np.array(self._plant.bodies["crossing_mm"])

    def compute_readout_end_s(self, exposed_at_s: float) -> float:
        """Return when the last row has been read out."""
        return exposed_at_s + (self._camera.exposure_ms + self._camera.readout_ms) / 2000

    def sample_timestamp_s(self, sequence: int, exposed_at_s: float) -> float:
        return exposed_at_s + np.random.default_rng([self._plant.seed, 3, sequence]).normal(0, TIMESTAMP_JITTER_S)

    def render_yuyv(self, sequence: int, exposed_at_s: float, out: ImageArray | None = None) -> ImageArray:
        """Render limited-range YUYV into `out`, by default a new array, and return it."""
        out = np.empty(self.shape, np.uint8) if out is None else out
        self._set_pose(self._plant.get_camera_pose(exposed_at_s))
        return self._render_at_position(sequence, exposed_at_s, *self._plant.belt.get_motion_state(exposed_at_s), out)

    def compile_kernels(self) -> None:
        """Render a frame that contains an item, so that every kernel is compiled before a real-time run."""
        self._render_at_position(0, 0.0, float(self._plant.caps["crossing_mm"][0]), 0.0, np.empty(self.shape, np.uint8))

    def _set_pose(self, pose: CameraPose) -> None:
        if pose.height_mm != self._height_mm or not np.array_equal(pose.orientation, self._orientation):
            self._height_mm = pose.height_mm
            self._set_orientation(pose.orientation)
            self._map_background()

    def _render_at_position(
        self, sequence: int, time_s: float, position_mm: float, speed_mm_s: float, out: ImageArray
    ) -> ImageArray:
        belt_mm = position_mm + speed_mm_s * self._row_delays_s
        motion_blur_mm = speed_mm_s * self._exposure_s
        texture = self._get_texture(motion_blur_mm)
        render_kernels.render_belt(self._radiance, self._along_mm, self._texture_rows, texture, belt_mm)
        if "bolts" in self._parts:
            pixels, coverage, reflectance = self._rail_bolts
            self._radiance[pixels] += coverage * (reflectance - self._radiance[pixels])
        self._render_bodies(
            self._get_visible_bodies(self._plant.bodies, self._crossings_mm, position_mm),
            position_mm,
            belt_mm,
            motion_blur_mm,
        )
        if self.printed_target:
            self.printed_target.render_into(
                self._radiance, self._rays, belt_mm, motion_blur_mm, self._height_mm, np.linalg.det(self._orientation)
            )
        if "flicker" in self._parts:
            depth = FLICKER_DEPTH * np.sinc(FLICKER_HZ * self._exposure_s)  # the exposure averages it
            phases = 2 * np.pi * FLICKER_HZ * (time_s + self._row_delays_s[:, None])
            self._radiance *= (1 + depth * np.sin(phases)).astype(np.float32)
        return self._apply_sensor_model(sequence, self._plant.config.simulation.lux, out)

    def _get_visible_bodies(self, bodies: BodyArray, crossings_mm: FloatArray, position_mm: float) -> BodyArray:
        """Return those of `bodies` that may be in view, as they lie when the belt is at `position_mm`."""
        view_mm = position_mm - self._ray_range[::-1] * self._height_mm
        view_mm += np.array([-1, 1]) * self._plant.config.items.largest_mm
        first, last = np.searchsorted(crossings_mm, view_mm + np.array([-1, 1]) * self._plant.max_lag_mm)
        moved = advance_bodies(bodies[first:last], position_mm)
        is_in_view = (view_mm[0] <= moved["crossing_mm"]) & (moved["crossing_mm"] < view_mm[1])
        return np.asarray(moved[is_in_view & ~is_removed(moved, position_mm)])

    def _get_texture(self, motion_blur_mm: float) -> FloatArray:
        """Return the belt's texture, which only the hard scene's long exposure blurs."""
        half_length_texels = (
            round(abs(motion_blur_mm) * render_kernels.TEXELS_PER_MM / 2) if "blur" in self._parts else 0
        )
        if half_length_texels not in self._textures:
            self._textures[half_length_texels] = belt_surface.blur_belt_texture(self._textures[0], half_length_texels)
        return self._textures[half_length_texels]

    def _generate_background(self, rng: np.random.Generator) -> None:
        reflectance = self._plant.config.simulation.belt_reflectance
        self._textures = {0: belt_surface.generate_belt_texture(reflectance, self._parts, rng)}
        self._map_background()

    def _map_background(self) -> None:
        """Compute what each pixel shows of the belt and its frame."""
        layout = self._plant.layout
        across_mm = self._rays[1] * self._height_mm - layout.offset_mm
        self._texture_rows = belt_surface.compute_texture_rows(across_mm, layout.width_mm)
        if "bolts" in self._parts:
            coverage, reflectance = belt_surface.draw_rail_bolts(self._along_mm, across_mm, layout.width_mm)
            pixels = np.nonzero(coverage)
            self._rail_bolts = pixels, coverage[pixels], reflectance[pixels]


def compute_row_positions_mm(body: BodyArray, position_mm: float, belt_mm: FloatArray) -> FloatArray:
    """Return `belt_mm` as it applies to `body`, which is skewed less by a rolling shutter while it lags."""
    return belt_mm - (belt_mm - position_mm) * body["lag_ratio"] if body["lag_ratio"] else belt_mm


def wrap_yuyv_frame(yuyv: ImageArray, timestamp_s: float, sequence: int, buffer_pool: BufferPool) -> Frame:
    return Frame(
        yuyv, "YUYV", yuyv.shape[1], yuyv.shape[0], timestamp_s, sequence, limited_range=True, buffer_pool=buffer_pool
    )
