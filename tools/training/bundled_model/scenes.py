"""Render random training samples. No code is shared with the simulator, which is therefore an independent test."""

from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from edge.core.arrays import FloatArray, ImageArray

from ...common.image_encoding import encode_image
from . import backgrounds, distractors
from .backgrounds import generate_noise, sample_log_uniform
from .crops import SIDE_PX, Sample, crop_background
from .mushrooms import MushroomRenderer, MushroomStyle
from .photos import Assets

DIAMETER_RANGE_PX = (16, 200)


def render_sample(rng: Generator, assets: Assets) -> Sample:
    """Render a bed or a belt. On some belts every cap shows a stem, which is easily mistaken for a small cap."""
    in_bed = rng.random() < 0.33
    max_pin_px = 0.0
    all_stems = not in_bed and rng.random() < 0.25
    if not in_bed:
        image = backgrounds.render_belt(rng, SIDE_PX).astype(np.float32)
        distractors.draw_belt_hardware(rng, image)
    elif rng.random() < 0.3 and (background := crop_background(rng, assets.m18k_images)):
        image = (background.bgr / 255).astype(np.float32)
        max_pin_px = background.max_pin_px
    else:
        image = backgrounds.render_bed(rng, SIDE_PX, assets).astype(np.float32)
    if rng.random() < 0.08:
        distractors.draw_hand(rng, image)
    style = MushroomStyle.sample_random(rng, float(image.mean()), in_bed=in_bed)
    renderer = MushroomRenderer(rng, image, replace(style, stem_fraction=1) if all_stems else style, assets)
    typical_px = sample_log_uniform(rng, 20, 90) if rng.random() < 0.8 else rng.uniform(90, 210)
    if all_stems:
        typical_px = sample_log_uniform(rng, 28, 100)
    if not in_bed:
        for _ in range(rng.choice([0, 1, 3, 6, 12])):
            renderer.draw_loose_stem(rng.uniform(0, SIDE_PX, 2), typical_px * rng.uniform(0.1, 0.3))
    if rng.random() > (0.08 if in_bed else 0.15):
        layout = _sample_layout(rng, typical_px, in_bed=in_bed)
        if in_bed and rng.random() < 0.6:
            centres = np.array([centre for centre, _ in layout])
            for centre, radius_px in layout:
                neighbours = centres[np.hypot(*(centres - centre).T) < 3 * radius_px]
                if len(neighbours) > 3:
                    renderer.draw_cluster_stems(
                        neighbours[rng.permutation(len(neighbours))[:3]].mean(axis=0), radius_px
                    )
        for centre, radius_px in layout:
            renderer.draw_mushroom(centre, radius_px, in_bed=in_bed)
        if in_bed and rng.random() < 0.6:
            renderer.apply_interreflection(1.2 * typical_px)
    if in_bed and rng.random() < 0.2:  # a straw across the caps
        straw = (rng.uniform(0, SIDE_PX, 2) + np.cumsum(rng.normal(0, 25, (3, 2)), axis=0)).astype(np.int32)
        cv2.polylines(image, [straw], False, [rng.uniform(0.1, 0.5)] * 3, int(rng.integers(1, 5)))
    return Sample(apply_camera_effects(rng, image), renderer.get_boxes(), max_pin_px)


def render_dim_belt_sample(rng: Generator, assets: Assets) -> Sample:
    """Render small, weakly shaded caps among larger ones, in the sensor noise of a short exposure.

    Such a cap resembles a hole or a bolt head, and the other scenes have too few to outweigh those.
    """
    image = backgrounds.render_belt(rng, SIDE_PX).astype(np.float32)
    if rng.random() < 0.15:
        distractors.draw_belt_hardware(rng, image)
    image *= min(rng.uniform(0.05, 0.4) / max(float(image.mean()), 0.01), 1)
    style = replace(
        MushroomStyle.sample_random(rng, 0, in_bed=False),
        albedo=rng.uniform(0.6, 0.95),
        photo_fraction=0,
        ambient=rng.uniform(0.45, 0.8),
        shadow=float(rng.choice([0, rng.uniform(0, 0.3)])),
    )
    renderer = MushroomRenderer(rng, image, style, assets)
    for _ in range(rng.choice([0, 2, 5])):
        renderer.draw_loose_stem(rng.uniform(0, SIDE_PX, 2), rng.uniform(4, 12))
    for centre, radius_px in _sample_layout(rng, rng.uniform(35, 65), in_bed=False):
        small_radius_px = min(rng.uniform(8, 15), radius_px)
        renderer.draw_mushroom(centre, small_radius_px if rng.random() < 0.5 else radius_px, in_bed=False)
    noise = rng.standard_normal((SIDE_PX, SIDE_PX, 1), np.float32) * rng.uniform(2, 20)
    image = cv2.GaussianBlur(255 * image, (0, 0), rng.uniform(0.3, 0.9)) + noise
    return Sample(np.clip(np.rint(image), 0, 255).astype(np.uint8), renderer.get_boxes(), 0)


def _sample_layout(rng: Generator, typical_px: float, *, in_bed: bool) -> list[tuple[FloatArray, float]]:
    """Return centres and radii, back to front. Caps overlap in a bed; on a belt they mostly only touch."""
    density = rng.uniform(0.3, 1.8) if in_bed else sample_log_uniform(rng, 0.08, 1.2)
    count = int(np.clip(density * (SIDE_PX / typical_px) ** 2, 1, 90))
    clustering = rng.uniform(0.6, 0.95) if in_bed else rng.uniform(0, 0.7)
    min_spacing_ratio = rng.uniform(0.62, 0.85) if in_bed else rng.choice([0.8, 0.95, 1])
    centres, radii = np.empty((0, 2)), np.empty(0)
    for _ in range(4 * count):
        min_diameter_px = 7 if in_bed else DIAMETER_RANGE_PX[0] - 1
        radius_px = np.clip(typical_px * np.exp(rng.normal(0, 0.35)), min_diameter_px, DIAMETER_RANGE_PX[1] + 60) / 2
        centre = rng.uniform(0, SIDE_PX, 2)
        if len(radii) and rng.random() < clustering:
            neighbour = rng.integers(len(radii))
            bearing = rng.uniform(0, 2 * np.pi)
            distance_px = (radii[neighbour] + radius_px) * rng.uniform(min_spacing_ratio, 1.03)
            centre = centres[neighbour] + distance_px * np.array([np.cos(bearing), np.sin(bearing)])
        if np.all(np.hypot(*(centres - centre).T) >= min_spacing_ratio * (radii + radius_px)):
            centres, radii = np.vstack([centres, centre]), np.append(radii, radius_px)
        if len(radii) == count:
            break
    return [(centres[index], radii[index]) for index in np.argsort(radii * rng.uniform(0.7, 1.3, len(radii)))]


def apply_camera_effects(rng: Generator, image: FloatArray) -> ImageArray:
    """Apply uneven illumination (100 to 1000 lx), defocus, motion blur, sensor noise and JPEG compression."""
    exposure = rng.uniform(0.75, 1.12) if rng.random() < 0.7 else sample_log_uniform(rng, 0.2, 1.5)
    image = image * (exposure * (1 + generate_noise(rng, image.shape[:2], 200) * rng.uniform(0, 0.14)))[..., None]
    image = np.clip(image, 0, 1) ** sample_log_uniform(rng, 0.7, 1.4) * 255
    if rng.random() < 0.7:
        image = cv2.GaussianBlur(image, (0, 0), sample_log_uniform(rng, 0.3, 1.8))
    if rng.random() < 0.3:
        blur_length_px = 2 * int(sample_log_uniform(rng, 1, 6)) + 1
        image = cv2.blur(image, (blur_length_px, 1) if rng.random() < 0.5 else (1, blur_length_px))
    if rng.random() < 0.15:
        image = image + (image - cv2.GaussianBlur(image, (0, 0), 1.5)) * rng.uniform(0.3, 1.5)
    if rng.random() < 0.9:
        image = image + generate_noise(rng, image.shape[:2], float(rng.choice([1, 1, 2])))[
            ..., None
        ] * sample_log_uniform(rng, 0.4, 14)
    bgr = np.clip(np.rint(image), 0, 255).astype(np.uint8)
    if rng.random() < 0.5:
        jpeg = encode_image(bgr, ".jpg", [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(20, 95))])
        return np.asarray(cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR))
    return np.asarray(bgr)
