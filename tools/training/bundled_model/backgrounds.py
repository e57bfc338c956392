"""Backgrounds of the renders: belts, soil, mycelium and stains. The results are BGR, from 0 to 1."""

import cv2
import numpy as np
from numpy.random import Generator

from edge.core.arrays import FloatArray
from edge.preprocessing.modes import GRAY_WEIGHTS_Q15

from .photos import Assets


def generate_noise(rng: Generator, shape: tuple[int, ...], cell_size_px: float, octaves: int = 1) -> FloatArray:
    """Return smooth multi-octave noise with a standard deviation of about 1."""
    height, width = shape
    total = np.zeros(shape, np.float32)
    for octave in range(octaves):
        cell_px = max(cell_size_px / 2**octave, 1)
        coarse = rng.standard_normal((int(height / cell_px) + 2, int(width / cell_px) + 2), np.float32)
        total += cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC) * 0.65**octave
    return total


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def sample_tint(rng: Generator, saturation: float) -> FloatArray:
    """Return BGR gains of a random hue that preserve luma."""
    return normalise_tint(np.exp(rng.normal(0, saturation, 3)))


def normalise_tint(gains: FloatArray) -> FloatArray:
    return np.asarray(gains / (gains @ GRAY_WEIGHTS_Q15) * 2**15, np.float32)


def render_belt(rng: Generator, side_px: int) -> FloatArray:
    """Return a belt with a random texture, rails, stains and debris."""
    level = rng.uniform(0.02, 0.45) if rng.random() < 0.7 else rng.uniform(0.45, 0.95)
    y, x = np.mgrid[:side_px, :side_px].astype(np.float32)
    angle = rng.integers(4) * np.pi / 2 + rng.normal(0, 0.03 if rng.random() < 0.8 else 1)
    along, across = (
        x * float(np.cos(angle)) + y * float(np.sin(angle)),
        y * float(np.cos(angle)) - x * float(np.sin(angle)),
    )
    image = level + generate_noise(rng, x.shape, sample_log_uniform(rng, 1, 60), 3) * sample_log_uniform(
        rng, 0.001, 0.05
    )
    pitch_px = sample_log_uniform(rng, 4, 70)
    cell_x, cell_y = (
        np.abs(along / pitch_px % 1 - 0.5),
        np.abs(across / (pitch_px * rng.choice([1, 1, 2, 3])) % 1 - 0.5),
    )
    pattern = rng.integers(12)
    if pattern == 0:  # ribs
        image += (cell_x < rng.uniform(0.05, 0.3)) * rng.uniform(-0.2, 0.2)
    elif pattern == 1:  # weave
        image += (cell_x - 0.25) * (cell_y - 0.25) * rng.uniform(0.3, 2.5)
    elif pattern == 2:  # square holes
        image[np.maximum(cell_x, cell_y) < rng.uniform(0.15, 0.42)] *= rng.uniform(0, 0.7)
    elif pattern == 3:  # round holes
        image[np.hypot(cell_x, cell_y) < rng.uniform(0.12, 0.42)] *= rng.uniform(0, 0.7)
    elif pattern == 4:  # diamond grip
        image += (cell_x + cell_y < rng.uniform(0.2, 0.5)) * rng.uniform(-0.12, 0.12)
    for _ in range(rng.choice([0, 0, 1, 2, 4])):  # rails, lane guides and seams
        axis = across if rng.random() < 0.8 else along
        band = np.abs(axis - rng.uniform(axis.min(), axis.max())) < sample_log_uniform(rng, 0.7, 30)
        image[band] = image[band] * 0.3 + rng.uniform(0, 0.7)
    image = np.ascontiguousarray(image, np.float32)
    for _ in range(rng.choice([0, 0, 1, 3, 6])):
        _draw_stain(rng, image)
    _draw_debris(rng, image)
    return image[..., None] * sample_tint(rng, float(rng.choice([0.02, 0.15, 0.5])))


def render_bed(rng: Generator, side_px: int, assets: Assets) -> FloatArray:
    """Return soil and mycelium, either warped from a real texture or synthetic."""
    shape = (side_px, side_px)
    if rng.random() < 0.65:
        sizes = np.array([patch.size for patch in assets.background_textures])
        patch = assets.background_textures[rng.choice(len(sizes), p=sizes / sizes.sum())]
        scale = sample_log_uniform(rng, 0.6, 1.8)
        warp = cv2.getRotationMatrix2D((0, 0), rng.uniform(0, 360), 1 / scale)
        warp[:, 2] = rng.uniform(0, patch.shape[1::-1])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(patch, warp, shape, flags=flags, borderMode=cv2.BORDER_REFLECT) * rng.uniform(0.7, 1.15)
    image = rng.uniform(0.03, 0.35) * (
        1 + generate_noise(rng, shape, sample_log_uniform(rng, 4, 50), 5) * rng.uniform(0.1, 0.45)
    )
    if rng.random() < 0.7:
        growth = generate_noise(rng, shape, sample_log_uniform(rng, 8, 60), 5) - rng.uniform(0.2, 2)
        image += np.clip(growth * rng.uniform(0.7, 5), 0, 1) * (
            rng.uniform(0.3, 0.7) + 0.08 * generate_noise(rng, shape, 3)
        )
    _draw_debris(rng, image)
    soil_tint = normalise_tint(np.array([0.65, 0.85, 1.1]) ** rng.uniform(0, 1.5))
    return np.asarray(image[..., None] * (soil_tint + (1 - soil_tint) * np.clip(1.5 * image[..., None], 0, 1)))


def _draw_stain(rng: Generator, image: FloatArray) -> None:
    """Draw a wet patch, a dried ring or a specular highlight."""
    y, x = np.mgrid[: image.shape[0], : image.shape[1]].astype(np.float32)
    centre_x, centre_y = rng.uniform(0, len(image), 2)
    radius_px = sample_log_uniform(rng, 6, 60)
    distance = np.hypot((x - centre_x) * rng.uniform(0.6, 1.4), y - centre_y) / radius_px
    distance += generate_noise(rng, image.shape, radius_px * 0.8, 2) * sample_log_uniform(rng, 0.01, 0.25)
    inside = np.clip((1 - distance) / sample_log_uniform(rng, 0.03, 0.5), 0, 1)
    kind = rng.integers(5)
    if kind == 4:  # a flat film with a brighter rim
        image += inside * rng.uniform(0.03, 0.3) * (1 + rng.uniform(0, 0.8) * np.minimum(distance, 1) ** 6)
    elif kind == 0:
        image *= 1 - inside * rng.uniform(0.1, 0.6)
    elif kind == 1:
        image += inside * rng.uniform(0.02, 0.14)
    elif kind == 2:
        image += np.exp(-(((distance - 1) / rng.uniform(0.04, 0.15)) ** 2)) * rng.uniform(0.05, 0.3)
        image *= 1 - inside * rng.uniform(-0.2, 0.3)
    else:
        image += np.exp(-(distance**2)) * rng.uniform(0.1, 0.4)


def _draw_debris(rng: Generator, image: FloatArray) -> None:
    """Draw crumbs, scratches, shards and printed marks."""
    for _ in range(rng.choice([0, 0, 4, 20, 80])):
        x, y = (int(coordinate) for coordinate in rng.integers(len(image), size=2))
        cv2.circle(image, (x, y), int(rng.integers(1, 4)), rng.random(), -1)
    for _ in range(rng.choice([0, 0, 0, 1, 3])):
        corners = (rng.uniform(0, len(image), 2) + rng.normal(0, sample_log_uniform(rng, 5, 40), (4, 2))).astype(
            np.int32
        )
        kind = rng.integers(4)
        if kind == 0:
            cv2.fillPoly(image, [corners[: rng.integers(3, 5)]], rng.random())
        elif kind == 1:
            cv2.polylines(image, [corners], False, rng.random(), int(rng.integers(1, 4)))
        elif kind == 2:
            cv2.rectangle(image, corners[0].tolist(), corners[1].tolist(), rng.random(), -1)
        else:
            text_mask = np.zeros(image.shape, np.uint8)
            cv2.putText(text_mask, str(rng.integers(10000)), corners[0].tolist(), 0, rng.uniform(0.4, 1.5), 255, 2)
            image += (rng.random() - image) * (text_mask / np.float32(255))
