"""Objects in a camera's view that are not mushrooms: holes, cleats, fasteners, seams, rollers and hands.

Each function draws in place on a square BGR image with values from 0 to 1.
"""

import numpy as np
from numpy.random import Generator

from edge.core.arrays import FloatArray

from .backgrounds import generate_noise, normalise_tint, sample_log_uniform, sample_tint

SKIN_GAINS = np.array([0.65, 0.82, 1.2])


def draw_belt_hardware(rng: Generator, image: FloatArray) -> None:
    if rng.random() < 0.4:
        draw_holes(rng, image)
    if rng.random() < 0.35:
        draw_cleats(rng, image)
    if rng.random() < 0.08:
        draw_rollers(rng, image)
    if rng.random() < 0.08:
        draw_seam(rng, image)
    if rng.random() < 0.12:
        radius_px = sample_log_uniform(rng, 6, 28)
        _draw_fasteners(rng, image, rng.uniform(0, len(image), (rng.integers(1, 5), 2)), radius_px, allow_plain=False)


def draw_holes(rng: Generator, image: FloatArray) -> None:
    """Draw a lattice of round or slotted holes, through which a lighter or darker surface shows."""
    side_px = len(image)
    radius_px = sample_log_uniform(rng, 8, 36)
    pitch_px = 2 * radius_px * rng.uniform(1.3, 5) * np.array([1, sample_log_uniform(rng, 0.9, 1.6)])
    stagger = rng.choice([0, 0, 0.5])
    half_length_px = radius_px * rng.uniform(0.2, 1)
    if rng.random() >= 0.15:  # round holes, not slots
        half_length_px = 0.0
    along, across = _sample_axes(rng, side_px)
    along = along + np.floor(across / pitch_px[1]) * stagger * pitch_px[0]
    x, y = along % pitch_px[0] - pitch_px[0] / 2, across % pitch_px[1] - pitch_px[1] / 2
    x = np.sign(x) * np.maximum(np.abs(x) - half_length_px, 0)
    mask = _get_coverage(radius_px - np.hypot(x, y))
    level = rng.uniform(0.4, 1) if rng.random() < 0.85 else rng.uniform(0, 0.3)
    surface = level * (1 + generate_noise(rng, x.shape, sample_log_uniform(rng, 60, 300)) * rng.uniform(0, 0.06))
    if rng.random() < 0.25:  # the hole's wall, or its shadow
        shift_x, shift_y = rng.normal(0, 0.2 * radius_px, 2)
        surface *= 1 - rng.uniform(0.2, 0.8) * _get_coverage(np.hypot(x - shift_x, y - shift_y) - radius_px)
    if rng.random() < 0.08:  # an eyelet
        _blend_colour(image, rng.uniform(0.3, 0.9), _get_coverage(radius_px * rng.uniform(1.15, 1.4) - np.hypot(x, y)))
    _blend_colour(image, surface[..., None] * sample_tint(rng, float(rng.choice([0.01, 0.1]))), mask)


def draw_cleats(rng: Generator, image: FloatArray) -> None:
    """Draw parallel bars, most of them with a row of fasteners."""
    side_px = len(image)
    half_width_px = sample_log_uniform(rng, 12, 45)
    angle = _sample_angle(rng)
    direction, normal = np.array([np.cos(angle), np.sin(angle)]), np.array([-np.sin(angle), np.cos(angle)])
    y, x = np.mgrid[:side_px, :side_px].astype(np.float32) + 0.5 - side_px / 2
    across = x * float(normal[0]) + y * float(normal[1])
    colour = rng.uniform(0.08, 0.7) * sample_tint(rng, float(rng.choice([0.02, 0.3])))
    shadow = rng.uniform(0, 0.8)
    shadow_offset_px = rng.normal(0, 0.35 * half_width_px)
    softness_px = sample_log_uniform(rng, 1, 6)
    radius_px = max(half_width_px * rng.uniform(0.35, 0.85), 6)
    spacing_px = 2 * radius_px * sample_log_uniform(rng, 1.8, 9)
    centres = []
    for position_px in _sample_positions(rng, side_px, half_width_px * sample_log_uniform(rng, 5, 25)):
        distance_px = np.abs(across - position_px - shadow_offset_px)
        image *= (1 - shadow * _get_coverage((half_width_px - distance_px) / softness_px))[..., None]
        _blend_colour(image, colour, _get_coverage(half_width_px - np.abs(across - position_px)))
        centres += [
            side_px / 2 + normal * position_px + direction * along_px
            for along_px in _sample_positions(rng, side_px, spacing_px)
        ]
    if rng.random() < 0.85:
        _draw_fasteners(rng, image, np.reshape(centres, (-1, 2)), radius_px, allow_plain=radius_px < 20)


def draw_rollers(rng: Generator, image: FloatArray) -> None:
    """Draw shaded cylinders, either plain or waisted as on a roller grader."""
    along, across = _sample_axes(rng, len(image))
    pitch_px = sample_log_uniform(rng, 25, 160)
    waist = rng.choice([0, rng.uniform(0.05, 0.2)]) * (1 + np.cos(along / pitch_px * rng.uniform(2, 5)))
    radius_px = pitch_px * rng.uniform(0.3, 0.5) * (1 - waist)
    offset_px = across % pitch_px - pitch_px / 2
    height = np.sqrt(np.maximum(1 - (offset_px / radius_px) ** 2, 0))
    shading = rng.uniform(0.15, 0.8) * (0.3 + 0.7 * height) + rng.uniform(0, 0.4) * height**40
    _blend_colour(image, shading[..., None] * sample_tint(rng, 0.15), _get_coverage(radius_px - np.abs(offset_px)))


def draw_seam(rng: Generator, image: FloatArray) -> None:
    """Draw a belt splice with a row of metal clips."""
    along, across = _sample_axes(rng, len(image))
    distance_px = np.abs(across - rng.choice(across.ravel()))
    pitch_px = sample_log_uniform(rng, 6, 40)
    _blend_colour(image, rng.uniform(0, 0.15), _get_coverage(rng.uniform(1, 4) - distance_px))
    clips = np.minimum(
        sample_log_uniform(rng, 6, 35) - distance_px,
        pitch_px * (rng.uniform(0.15, 0.4) - np.abs(along / pitch_px % 1 - 0.5)),
    )
    _blend_colour(image, rng.uniform(0.4, 1), _get_coverage(clips))


def draw_hand(rng: Generator, image: FloatArray) -> None:
    """Draw a bare or gloved hand with its forearm, as a union of shaded capsules."""
    palm_px = sample_log_uniform(rng, 22, 110)
    heading = rng.uniform(0, 2 * np.pi)
    palm = rng.uniform(0, len(image), 2)

    def get_point(origin: FloatArray, angle: float, length: float) -> FloatArray:
        return np.asarray(origin + length * palm_px * np.array([np.cos(heading + angle), np.sin(heading + angle)]))

    capsules = [(palm, get_point(palm, np.pi, 15), 0.7), (palm, get_point(palm, np.pi, 0.3), 1)]
    spread = rng.uniform(0.1, 0.7)
    extension = rng.uniform(0.5, 1.7)
    for angle in (-0.75, -0.25, 0.25, 0.75, float(rng.choice([-1.7, 1.7]))):
        knuckle = get_point(palm, angle, 0.8)
        capsules.append((knuckle, get_point(knuckle, angle * spread, extension * rng.uniform(0.75, 1.1)), 0.23))
    y, x = np.mgrid[: len(image), : len(image)].astype(np.float32)
    height_squared = np.full(x.shape, -1, np.float32)
    for start, end, radius in capsules:
        (start_x, start_y), (step_x, step_y) = start.tolist(), (end - start).tolist()
        t = np.clip(((x - start_x) * step_x + (y - start_y) * step_y) / (step_x**2 + step_y**2), 0, 1)
        distance_squared = (x - start_x - t * step_x) ** 2 + (y - start_y - t * step_y) ** 2
        height_squared = np.maximum(height_squared, 1 - distance_squared / (radius * palm_px) ** 2)
    ambient = rng.uniform(0.4, 1)
    shading = (ambient + (1 - ambient) * np.sqrt(np.maximum(height_squared, 0))) * rng.uniform(0.3, 0.95)
    shading *= 1 + generate_noise(rng, x.shape, 0.3 * palm_px, 3) * rng.uniform(0, 0.06)
    tint = normalise_tint(SKIN_GAINS) if rng.random() < 0.5 else sample_tint(rng, float(rng.choice([0.02, 0.5])))
    _blend_colour(image, shading[..., None] * tint, _get_coverage(height_squared * 0.15 * palm_px))


def _draw_fasteners(
    rng: Generator, image: FloatArray, centres: FloatArray, radius_px: float, *, allow_plain: bool
) -> None:
    """Draw identical heads. A plain dome looks like a cap, so `allow_plain` is only for rows on a cleat."""
    kinds = ["hex", "socket", "slot", "cross", "polished"]
    if allow_plain:
        kinds += ["plain"] * 7
    kind = str(rng.choice(kinds))
    level = rng.uniform(0.45, 1)
    ambient = rng.uniform(0.25, 0.9)
    tint = sample_tint(rng, 0.04)
    light_x, light_y = rng.normal(0, 0.3, 2).tolist()
    shadow = rng.uniform(0, 0.8)
    softness_px = sample_log_uniform(rng, 1, 4)
    has_washer = rng.random() < 0.3
    gloss = rng.uniform(0.5, 1) if kind == "polished" else rng.choice([0, rng.uniform(0, 0.5)])
    for centre in centres:
        left, top = np.clip(centre - 2 * radius_px, 0, len(image)).astype(int)
        right, bottom = np.clip(centre + 2 * radius_px, 0, len(image)).astype(int)
        patch = image[top:bottom, left:right]
        y, x = (np.mgrid[top:bottom, left:right] + 0.5 - centre[::-1, None, None]) / radius_px
        radial, bearing = np.hypot(x, y), np.arctan2(y, x) + rng.uniform(0, np.pi)
        hexagonal = radial * np.cos(bearing % (np.pi / 3) - np.pi / 6) / np.cos(np.pi / 6)
        shadow_px = (1 - np.hypot(x + 0.7 * light_x, y + 0.7 * light_y)) * radius_px + 1
        patch *= (1 - shadow * _get_coverage(shadow_px / softness_px))[..., None]
        if has_washer:
            _blend_colour(patch, 0.7 * level * tint, _get_coverage((1.4 - radial) * radius_px))
        dome = np.sqrt(np.maximum(1 - radial**2, 0)) if kind != "hex" else np.clip(6 * (1 - hexagonal), 0, 1)
        shading = level * (ambient + (1 - ambient) * np.clip(dome + x * light_x + y * light_y, 0, 1))
        shading *= 0.55 if kind == "polished" else 1
        shading += gloss * np.exp(-((x - light_x) ** 2 + (y - light_y) ** 2) / 0.05)
        u, v = np.abs(radial * np.cos(bearing)), np.abs(radial * np.sin(bearing))
        recesses = {
            "socket": 0.5 - hexagonal,
            "slot": 0.14 - u,
            "cross": np.minimum(0.13 - np.minimum(u, v), 0.6 - radial),
        }
        if kind in recesses:
            shading *= 1 - 0.75 * _get_coverage(recesses[kind] * radius_px)
        edge = hexagonal if kind == "hex" else radial
        _blend_colour(patch, shading[..., None] * tint, _get_coverage((1 - edge) * radius_px))


def _sample_angle(rng: Generator) -> float:
    return float(rng.integers(4) * np.pi / 2 + rng.normal(0, 0.02 if rng.random() < 0.8 else 1))


def _sample_axes(rng: Generator, side_px: int) -> tuple[FloatArray, FloatArray]:
    """Return each pixel's coordinates, in pixels, along and across a random direction, from a random origin."""
    angle = _sample_angle(rng)
    origin_x, origin_y = rng.uniform(0, side_px, 2).tolist()
    y, x = np.mgrid[:side_px, :side_px].astype(np.float32)
    x, y = x - origin_x, y - origin_y
    cos, sin = float(np.cos(angle)), float(np.sin(angle))
    return x * cos + y * sin, y * cos - x * sin


def _sample_positions(rng: Generator, side_px: int, pitch_px: float) -> list[float]:
    """Return evenly spaced offsets from the image's centre, at least one of them inside the image."""
    positions = rng.uniform(-side_px / 2, side_px / 2) + pitch_px * np.arange(-20, 21)
    return list(positions[np.abs(positions) < 0.75 * side_px].tolist())


def _get_coverage(signed_distance_px: FloatArray) -> FloatArray:
    """Return the antialiased mask of the region where `signed_distance_px` is positive."""
    return np.clip(signed_distance_px + 0.5, 0, 1).astype(np.float32)


def _blend_colour(image: FloatArray, colour: FloatArray | float, alpha: FloatArray) -> None:
    image += (colour - image) * alpha[..., None]
