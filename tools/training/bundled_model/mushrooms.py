"""Draw caps and stems, back to front, in styles from flat shading to photographic textures."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from edge.core.arrays import FloatArray

from .backgrounds import generate_noise, normalise_tint, sample_log_uniform, sample_tint
from .photos import CAP_TEXTURE_PX, CAP_TEXTURE_RADIUS_PX, Assets

MIN_LABEL_PX = 13
MIN_VISIBLE_FRACTION = 0.35
BROWN_GAINS = np.array([0.62, 0.85, 1.15])


@dataclass(frozen=True)
class MushroomStyle:
    """The appearance parameters that all mushrooms of one image share."""

    albedo: float
    photo_fraction: float
    ambient: float  # under 1, since a flat disc is a hole or a stain
    light: FloatArray  # unit vector towards the light source
    shadow: float  # negative if interreflection between caps brightens the gaps
    mottling: float
    stem_fraction: float
    tint: FloatArray  # BGR gains of the caps

    @classmethod
    def sample_random(cls, rng: Generator, background_level: float, *, in_bed: bool) -> "MushroomStyle":
        is_brown = rng.random() < (0.5 if background_level > 0.5 else 0.18)
        light = np.append(rng.normal(0, rng.choice([0.1, 0.25, 0.6]), 2), 1)
        albedo = rng.uniform(0.3, 0.6) if is_brown else rng.uniform(0.6, 1.02 if in_bed else 0.93)
        has_high_contrast = albedo > background_level + 0.25
        photo_fraction = float(rng.choice([0.6, 1, 1, 0] if in_bed else [0, 0, 0.5, 1]))
        ambient = rng.uniform(0.25, 0.8)
        shadow = rng.uniform(-0.12, 0.25) if in_bed else rng.uniform(0, 0.6)
        if not in_bed and has_high_contrast and rng.random() >= 0.6:
            shadow = 0.0
        return cls(
            albedo=albedo,
            photo_fraction=photo_fraction,
            ambient=ambient,
            light=light / np.linalg.norm(light),
            shadow=shadow,
            mottling=sample_log_uniform(rng, 0.002, 0.05),
            stem_fraction=float(rng.choice([0, 0.3, 0.5, 0.9])),
            tint=normalise_tint(BROWN_GAINS ** (rng.uniform(0.4, 1.6) if is_brown else rng.uniform(-0.1, 0.45)))
            * sample_tint(rng, 0.3 if rng.random() < 0.1 else 0.02),
        )


class MushroomRenderer:
    """Draws mushrooms in place on `image`, and tracks occlusion to produce their labels."""

    def __init__(self, rng: Generator, image: FloatArray, style: MushroomStyle, assets: Assets) -> None:
        self.rng = rng
        self.image = image
        self.style = style
        self.assets = assets
        self._cap_ids = np.zeros(image.shape[:2], np.int32)  # 1 + the index of the cap on top, or 0
        self._coverage = np.zeros(image.shape[:2], np.float32)  # each pixel's coverage by caps and stems
        self._caps: list[tuple[FloatArray, float]] = []  # box and area

    def get_boxes(self) -> FloatArray:
        """Return (left, top, right, bottom) of each sufficiently visible cap, including its occluded part."""
        visible_areas_px = np.bincount(self._cap_ids.ravel(), minlength=len(self._caps) + 1)[1:]
        boxes = [
            box
            for (box, area_px), visible_px in zip(self._caps, visible_areas_px, strict=True)
            if visible_px > MIN_VISIBLE_FRACTION * area_px and max(box[2:] - box[:2]) >= MIN_LABEL_PX
        ]
        return np.asarray(np.clip(np.array(boxes).reshape(-1, 4), 0, len(self.image)))

    def draw_mushroom(self, centre: FloatArray, radius_px: float, *, in_bed: bool) -> None:
        """Draw a cap, upright, on its side or upside down, and possibly its stem."""
        rng = self.rng
        angle = rng.uniform(0, 2 * np.pi)
        toward_stem = np.array([-np.sin(angle), np.cos(angle)])
        is_on_side = rng.random() < 0.1
        minor_px = radius_px * (rng.uniform(0.55, 0.8) if is_on_side else 1 - abs(rng.normal(0, 0.07)))
        if is_on_side or rng.random() < self.style.stem_fraction:
            if in_bed:  # the stem's bulbous base is partly visible under the cap
                base_radius_px = radius_px * rng.uniform(0.6, 0.92)
                base_centre = centre + toward_stem * (minor_px - base_radius_px * rng.uniform(0.4, 0.85))
                self._draw_body(base_centre, base_radius_px, base_radius_px * 0.9, angle, rng.uniform(2, 2.6), "stem")
            else:
                half_length_px = radius_px * rng.uniform(0.4, 0.75)
                midpoint = centre + toward_stem * minor_px * rng.uniform(0.6, 1.05)
                self._draw_body(
                    midpoint,
                    radius_px * rng.uniform(0.24, 0.48),
                    half_length_px,
                    angle,
                    sample_log_uniform(rng, 2.6, 9),
                    "stem",
                )
        is_upside_down = not in_bed and not is_on_side and rng.random() < 0.07
        self._draw_body(centre, radius_px, minor_px, angle, 2, "underside" if is_upside_down else "cap")

    def draw_cluster_stems(self, centre: FloatArray, radius_px: float) -> None:
        """Draw the pale stems that are visible in the gaps of a cluster."""
        self._draw_body(
            centre, radius_px, radius_px * self.rng.uniform(0.4, 0.8), self.rng.uniform(0, np.pi), 3, "stem"
        )

    def apply_interreflection(self, extent_px: float) -> None:
        """Reduce edge contrast inside clusters, where white caps illuminate each other."""
        crowding = np.clip(2 * cv2.blur(self._coverage, (int(extent_px) | 1,) * 2) - 1, 0, 1) * self._coverage
        self.image += (self.style.tint * self.style.albedo * 1.03 - self.image) * (
            crowding * self.rng.uniform(0.2, 0.7)
        )[..., None]

    def draw_loose_stem(self, centre: FloatArray, half_width_px: float) -> None:
        half_length_px = half_width_px * self.rng.uniform(1.3, 3.2)
        self._draw_body(
            centre,
            half_width_px,
            half_length_px,
            self.rng.uniform(0, np.pi),
            sample_log_uniform(self.rng, 2.5, 10),
            "stem",
        )

    def _draw_body(
        self, centre: FloatArray, a_px: float, b_px: float, angle: float, squareness: float, kind: str
    ) -> None:
        """Draw a shaded superellipse with semi-axes `a_px` and `b_px` and exponent `squareness`, and its shadow."""
        rng, style = self.rng, self.style
        extent_px = 1.45 * max(a_px, b_px) + 2
        left, top = np.maximum(centre - extent_px, 0).astype(int)
        right, bottom = np.minimum(centre + extent_px, len(self.image)).astype(int)
        if right - left < 2 or bottom - top < 2:
            return
        x = (np.arange(left, right) + 0.5 - centre[0]).astype(np.float32)[None]
        y = (np.arange(top, bottom) + 0.5 - centre[1]).astype(np.float32)[:, None]
        cos, sin, a_px, b_px = float(np.cos(angle)), float(np.sin(angle)), float(a_px), float(b_px)
        u, v = (x * cos + y * sin) / a_px, (y * cos - x * sin) / b_px
        rho = (np.abs(u) ** squareness + np.abs(v) ** squareness) ** (1 / squareness)
        bearing = np.arctan2(v, u)
        for lobes in (3, 5):
            rho *= 1 + rng.normal(0, 0.04 / lobes) * np.cos(lobes * bearing + rng.uniform(0, 7))
        alpha = np.clip((1 - rho) * min(a_px, b_px) + 0.5, 0, 1)

        patch = self.image[top:bottom, left:right]
        shadow_offset = -0.25 * style.light[:2] * a_px
        shade = cv2.warpAffine(
            np.clip((1.3 - rho) / 0.45, 0, 1), np.column_stack([np.eye(2), shadow_offset]), rho.shape[::-1]
        )
        patch *= (1 - style.shadow * shade**2)[..., None]
        tilt = (u * cos - v * sin) * float(style.light[0]) + (u * sin + v * cos) * float(style.light[1])
        surface = self._shade_surface(u, v, rho, tilt, kind) * style.albedo
        surface *= rng.uniform(0.9, 1.25) if kind == "stem" else rng.uniform(0.86, 1.08)
        tint = style.tint ** (rng.uniform(0.2, 1.1) if kind == "stem" else rng.uniform(0.8, 1.2))
        patch += (surface[..., None] * tint - patch) * alpha[..., None]

        self._coverage[top:bottom, left:right] += (1 - self._coverage[top:bottom, left:right]) * alpha
        self._cap_ids[top:bottom, left:right][alpha > 0.5] = 0 if kind == "stem" else len(self._caps) + 1
        if kind != "stem":
            half_box = np.hypot(a_px * np.array([cos, sin]), b_px * np.array([sin, cos]))
            self._caps.append((np.concatenate([centre - half_box, centre + half_box]), np.pi * a_px * b_px))

    def _shade_surface(self, u: FloatArray, v: FloatArray, rho: FloatArray, tilt: FloatArray, kind: str) -> FloatArray:
        """Return the relative brightness at normalised coordinates (`u`, `v`), from a texture or a shading model."""
        rng, style = self.rng, self.style
        if kind == "cap" and rng.random() < style.photo_fraction:
            cap = self.assets.cap_textures[rng.integers(len(self.assets.cap_textures))]
            to_texture = CAP_TEXTURE_RADIUS_PX * np.minimum(rho, 1) / np.maximum(np.hypot(u, v), 1e-6)
            midpoint = (CAP_TEXTURE_PX - 1) / 2
            texture = cv2.remap(cap, u * to_texture + midpoint, v * to_texture + midpoint, cv2.INTER_LINEAR)
            return np.asarray(np.maximum(texture, 0) ** rng.uniform(0.7, 1.4))
        height = np.maximum(1 - (u * u if kind == "stem" and rng.random() < 0.6 else rho**2), 0)
        diffuse = np.clip(height ** rng.uniform(0.4, 1) * float(style.light[2]) + tilt, 0, 1)
        surface = style.ambient + (1 - style.ambient) * diffuse
        surface *= 1 + style.mottling * generate_noise(rng, u.shape, len(u) * sample_log_uniform(rng, 0.02, 0.25), 2)
        if rng.random() < 0.25:  # soil and bruises
            specks = generate_noise(rng, u.shape, len(u) * sample_log_uniform(rng, 0.02, 0.12), 2) - rng.uniform(
                1.5, 2.6
            )
            surface *= 1 - np.clip(2 * specks, 0, 1) * rng.uniform(0.2, 0.8)
        if kind == "underside":
            from_stem = np.hypot(u - rng.normal(0, 0.08), v - rng.normal(0, 0.08)) - rng.uniform(0.3, 0.45)
            gills = np.clip(from_stem * 25, 0, 1) * np.clip((rng.uniform(0.08, 0.35) - from_stem) * 12, 0, 1)
            surface *= 1 - gills * rng.uniform(0.15, 0.8)
        return np.asarray(surface)
