"""What is visible besides the items: the belt's texture, its holes, seam and bolts, and the rails beside it."""

from collections.abc import Collection

import cv2
import numpy as np
from numpy.random import Generator

from edge.core.arrays import FloatArray
from edge.sim.render_kernels import TEXELS_PER_MM, TEXTURE_SIZE_PX

PERIOD_MM = TEXTURE_SIZE_PX / TEXELS_PER_MM  # the texture repeats along and across the belt
RAIL_GAP_MM = 6  # from the outer lanes to the rails
RAIL_WIDTH_MM = 8
RAIL_REFLECTANCES = (0.3, 0.03)  # a rail, and the floor beyond it
RAIL_BOLT_PITCH_MM = 90
HOLE_PITCH_MM = 32
HOLE_DIAMETER_MM = 12
HOLE_REFLECTANCE = 0.008
SEAM_WIDTH_MM = 14
BOLT_DIAMETER_MM = 14
BOLT_PITCHES_MM = (256, 128)  # along and across
STEEL_REFLECTANCE = 0.5


def generate_noise_texture(rng: Generator, grain_texels: float) -> FloatArray:
    """Return tileable noise with unit variance."""
    frequencies = np.fft.fftfreq(TEXTURE_SIZE_PX)[:, None] ** 2 + np.fft.rfftfreq(TEXTURE_SIZE_PX) ** 2
    spectrum = np.fft.rfft2(rng.standard_normal((TEXTURE_SIZE_PX,) * 2, np.float32))
    noise = np.fft.irfft2(spectrum * np.exp(-2 * (np.pi * grain_texels) ** 2 * frequencies).astype(np.float32))
    return np.asarray(noise / noise.std(), np.float32)


def generate_belt_texture(reflectance: float, parts: Collection[str], rng: Generator) -> FloatArray:
    """Return the reflectance of a worn belt, by (across, along), followed by a row for each of RAIL_REFLECTANCES."""
    wear = 1 + 0.07 * generate_noise_texture(rng, 1.5) + 0.05 * generate_noise_texture(rng, 20)
    texture = reflectance * (np.ones_like(wear) if "plain_belt" in parts else wear)
    along_mm = np.arange(TEXTURE_SIZE_PX, dtype=np.float32) / np.float32(TEXELS_PER_MM)
    across_mm = along_mm[:, None]
    if "holes" in parts:
        distances_mm = np.hypot(_wrap(along_mm, HOLE_PITCH_MM), _wrap(across_mm, HOLE_PITCH_MM))
        texture += _compute_coverage(HOLE_DIAMETER_MM / 2 - distances_mm) * (HOLE_REFLECTANCE - texture)
    if "seams" in parts:  # a row of steel hooks
        inside_mm = np.minimum(
            SEAM_WIDTH_MM / 2 - np.abs(along_mm - 0.4 * PERIOD_MM), 1.2 - np.abs(_wrap(across_mm, 4))
        )
        texture += _compute_coverage(inside_mm) * (0.7 * STEEL_REFLECTANCE - texture)
    if "bolts" in parts:
        offsets_mm = _wrap(along_mm - 48, BOLT_PITCHES_MM[0]), _wrap(across_mm - 48, BOLT_PITCHES_MM[1])
        coverage, bolts = _draw_bolts(np.hypot(*offsets_mm))
        texture += coverage * (bolts - texture)
    rails = np.repeat(np.array(RAIL_REFLECTANCES)[:, None], TEXTURE_SIZE_PX, axis=1)
    return np.vstack([texture, rails]).astype(np.float32)


def blur_belt_texture(texture: FloatArray, half_length_texels: int) -> FloatArray:
    padded = np.pad(texture, [(0, 0), (half_length_texels,) * 2], "wrap")
    blurred = cv2.blur(padded, (2 * half_length_texels + 1, 1))
    return np.ascontiguousarray(blurred[:, half_length_texels : half_length_texels + TEXTURE_SIZE_PX])


def compute_texture_rows(across_mm: FloatArray, width_mm: float) -> FloatArray:
    """Return each pixel's row in the texture. `across_mm` is from the belt's centre line."""
    beyond_mm = np.abs(across_mm) - width_mm / 2 - RAIL_GAP_MM
    rows = np.floor(across_mm * TEXELS_PER_MM) % TEXTURE_SIZE_PX
    return np.where(beyond_mm > 0, TEXTURE_SIZE_PX + (beyond_mm > RAIL_WIDTH_MM), rows).astype(np.int16)


def draw_rail_bolts(along_mm: FloatArray, across_mm: FloatArray, width_mm: float) -> tuple[FloatArray, FloatArray]:
    """Return each pixel's coverage by the stationary bolts on the frame, and their reflectance there."""
    beyond_mm = np.abs(across_mm) - width_mm / 2 - RAIL_GAP_MM - BOLT_DIAMETER_MM / 2 - 1
    return _draw_bolts(np.hypot(_wrap(along_mm - 20, RAIL_BOLT_PITCH_MM), beyond_mm))


def _draw_bolts(distances_mm: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the coverage and reflectance of domed heads with a dark socket, at `distances_mm` from their centres."""
    radius_mm = BOLT_DIAMETER_MM / 2
    dome = 0.5 + 0.5 * np.sqrt(np.clip(1 - (distances_mm / radius_mm) ** 2, 0, 1))
    socket = 1 - 0.8 * _compute_coverage(0.3 * radius_mm - distances_mm)
    return _compute_coverage(radius_mm - distances_mm), STEEL_REFLECTANCE * dome * socket


def _compute_coverage(inside_mm: FloatArray) -> FloatArray:
    return np.asarray(np.clip(inside_mm * TEXELS_PER_MM + 0.5, 0, 1))


def _wrap(positions_mm: FloatArray, pitch_mm: float) -> FloatArray:
    """Return the signed distance to the nearest multiple of `pitch_mm`."""
    return (positions_mm + pitch_mm / 2) % pitch_mm - pitch_mm / 2
