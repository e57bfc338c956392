"""Compiled kernels that trace each pixel's ray to the belt and the bodies on it, in linear light.

A ray is (along, across) per unit of depth. `belt_mm` holds the belt's position at each row's exposure time.
"""

from math import cos, sin, sqrt
from typing import Any

import numba
import numpy as np

from edge.core.arrays import FloatArray, ImageArray, IntArray
from edge.sim.scene_items import KIND_CAP, KIND_STAIN, KIND_STEM

TEXTURE_SIZE_PX = 1024
TEXELS_PER_MM = 2.0
AMBIENT_FRACTION = 0.42
SHADOW_RADIUS_RATIO = 1.35
SHADOW_OPACITY = 0.45

kernel: Any = numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")


@kernel  # type: ignore[untyped-decorator]
def render_belt(
    out: FloatArray, along_mm: FloatArray, rows: IntArray, texture: FloatArray, belt_mm: FloatArray
) -> None:
    for y in range(out.shape[0]):
        start = np.float32(8 * TEXTURE_SIZE_PX - belt_mm[y] * TEXELS_PER_MM % TEXTURE_SIZE_PX)
        for x in range(out.shape[1]):
            texel = along_mm[y, x] * np.float32(TEXELS_PER_MM) + start
            texel_index = int(texel)
            row = np.uint64(rows[y, x])
            before, after = (
                texture[row, texel_index & (TEXTURE_SIZE_PX - 1)],
                texture[row, (texel_index + 1) & (TEXTURE_SIZE_PX - 1)],
            )
            out[y, x] = before + (after - before) * (texel - np.float32(texel_index))


@kernel  # type: ignore[untyped-decorator]
def _trace_ray(body: Any, axes: Any, ray_along: float, ray_across: float, along_mm: float, depth_mm: float) -> Any:
    """Return the ray's distance from the body's centre (1 at its outline), and its (u, v) position on the body."""
    cos_angle, sin_angle, inverse_major, inverse_minor = axes
    x, y = ray_along * depth_mm - along_mm, ray_across * depth_mm - body.across_mm
    u, v = (x * cos_angle + y * sin_angle) * inverse_major, (y * cos_angle - x * sin_angle) * inverse_minor
    if body.kind == KIND_STEM:
        return sqrt(sqrt(u**4 + v**4)), 0.0, v
    # In the space where the body is a unit sphere, take the ray's closest approach to the centre.
    du = (ray_along * cos_angle + ray_across * sin_angle) * inverse_major * body.half_thickness_mm
    dv = (ray_across * cos_angle - ray_along * sin_angle) * inverse_minor * body.half_thickness_mm
    planar_squared = u * u + v * v + 1e-9
    distance = sqrt(max(planar_squared - (u * du + v * dv) ** 2 / (1 + du * du + dv * dv), 0))
    return distance * (1 + body.lobes * u * (u * u - 3 * v * v) / (planar_squared * sqrt(planar_squared))), u, v


@kernel  # type: ignore[untyped-decorator]
def render_shadow(
    out: FloatArray, rays: FloatArray, box: IntArray, body: Any, belt_mm: FloatArray, camera_height_mm: float
) -> None:
    inverse_radius = 2 / (body.major_mm + body.minor_mm)
    for y in range(box[1], box[3]):
        for x in range(box[0], box[2]):
            along = (rays[0, y, x] * camera_height_mm - (belt_mm[y] - body.crossing_mm)) * inverse_radius - 0.1
            across = (rays[1, y, x] * camera_height_mm - body.across_mm) * inverse_radius - 0.06
            depth = min(max((SHADOW_RADIUS_RATIO - 0.15 - sqrt(along * along + across * across)) * 2, 0.0), 1.0)
            out[y, x] *= 1 - SHADOW_OPACITY * depth * depth * (3 - 2 * depth)


@kernel  # type: ignore[untyped-decorator]
def render_body(
    out: FloatArray,
    coverage_mask: ImageArray,
    rays: FloatArray,
    box: IntArray,
    body: Any,
    skin_texture: FloatArray,
    belt_mm: FloatArray,
    motion_blur_mm: float,
    camera_height_mm: float,
    focal_px: float,
) -> None:
    """Render `body` into `out`, and its coverage into `coverage_mask`. `motion_blur_mm` is the travel per exposure."""
    depth_mm = camera_height_mm - body.height_mm
    axes = (cos(body.angle), sin(body.angle), 1 / body.major_mm, 1 / body.minor_mm)
    radius_px = body.minor_mm * focal_px / depth_mm
    sharpness = 6.0 if body.kind == KIND_STAIN else radius_px
    blur_sample_count = 1 + min(int(1.5 * abs(motion_blur_mm) * focal_px / depth_mm), 15)
    edge_margin = 0.7 / sharpness + 0.6 * abs(motion_blur_mm) / body.minor_mm
    for y in range(box[1], box[3]):
        along_mm = belt_mm[y] - body.crossing_mm
        for x in range(box[0], box[2]):
            distance, u, v = _trace_ray(body, axes, rays[0, y, x], rays[1, y, x], along_mm, depth_mm)
            if distance > 1 + edge_margin:
                continue
            sample_count = blur_sample_count if distance > 1 - 2 * edge_margin else 1
            total_coverage = intensity = 0.0
            for sample_index in range(sample_count):
                if sample_count > 1:
                    moved_mm = along_mm + motion_blur_mm * ((sample_index + 0.5) / sample_count - 0.5)
                    distance, u, v = _trace_ray(body, axes, rays[0, y, x], rays[1, y, x], moved_mm, depth_mm)
                sample_coverage = min(max((1 - distance) * sharpness + 0.5, 0.0), 1.0) / sample_count
                if body.kind == KIND_STAIN:
                    shade = 1 + 0.5 * min(distance, 1.0) ** 8  # a dried rim
                else:
                    normal_z = sqrt(max(1 - (distance * distance if body.kind == KIND_CAP else v * v), 0.0))
                    directional_light = -0.12 * (u * axes[0] - v * axes[1]) - 0.08 * (u * axes[1] + v * axes[0])
                    shade = AMBIENT_FRACTION + (1 - AMBIENT_FRACTION) * max(normal_z + directional_light, 0.0)
                total_coverage += sample_coverage
                intensity += sample_coverage * shade
            start = 160 * body.phase
            albedo_variation = skin_texture[
                int(start + 40 * (v + 4)) & (TEXTURE_SIZE_PX - 1), int(3 * start + 40 * (u + 4)) & (TEXTURE_SIZE_PX - 1)
            ]
            out[y, x] += intensity * body.reflectance * albedo_variation - total_coverage * out[y, x]
            if body.kind != KIND_STAIN:
                coverage_mask[y, x] = max(coverage_mask[y, x], int(255 * total_coverage))


@kernel  # type: ignore[untyped-decorator]
def apply_sensor_response(
    out: ImageArray,
    radiance: FloatArray,
    vignetting: FloatArray,
    noise: FloatArray,
    row_offsets: IntArray,
    full_well: float,
    tone_curve: ImageArray,
    coverage_mask: ImageArray,
    uv_table: IntArray,
) -> None:
    """Apply shot noise, read noise and the tone curve, and write YUYV. `uv_table` maps coverage to (U, V)."""
    height, width = radiance.shape
    signal_per_electron = np.float32(1 / full_well)
    max_level = np.float32(len(tone_curve) - 1)
    read_variance = np.float32(16) * signal_per_electron * signal_per_electron
    levels = np.empty(width, np.int32)
    for y in range(height):
        row_noise = noise[row_offsets[y] : row_offsets[y] + width]
        for x in range(width):
            signal = radiance[y, x] * vignetting[y, x]
            signal += row_noise[x] * np.sqrt(signal * signal_per_electron + read_variance)
            levels[x] = np.int32(min(max(signal * max_level, np.float32(0)), max_level))
        for x in range(width):
            out[y, x, 0] = tone_curve[np.uint32(levels[x])]
            out[y, x, 1] = uv_table[coverage_mask[y, x], x & 1]
