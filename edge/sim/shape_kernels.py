"""Compiled kernels that render an `ItemShape`, with the conventions of `render_kernels`.

A sprite is the shape's image as uint32 texels, whose bytes are Y, U, V and the signed distance to the outline (positive
inside).
"""

from math import cos, sin, sqrt
from typing import Any

import numpy as np

from edge.core.arrays import FloatArray, ImageArray, IntArray
from edge.sim.render_kernels import SHADOW_OPACITY, kernel
from edge.sim.shapes import IMAGE_SIDE_PX, PX_PER_HALF_LENGTH

DISTANCE_ZERO_LEVEL = 128
DISTANCE_LEVELS_PER_PX = 6.0
MAX_BLUR_SAMPLE_COUNT = 12
MAX_INTERIOR_SAMPLE_COUNT = 3
_LANE_MASK = np.uint64(0x00FF00FF00FF00FF)
_CENTRE_PX = (IMAGE_SIDE_PX - 1) / 2


@kernel  # type: ignore[untyped-decorator]
def refine_distances(distances_px: FloatArray, outline_px: FloatArray) -> None:
    """Replace the approximate signed distances near the polygon `outline_px` with exact ones."""
    for y in range(distances_px.shape[0]):
        for x in range(distances_px.shape[1]):
            if abs(distances_px[y, x]) > 3:
                continue
            min_squared, is_inside = 1e9, False
            for index in range(len(outline_px)):
                x0, y0 = outline_px[index - 1, 0] - x, outline_px[index - 1, 1] - y
                x1, y1 = outline_px[index, 0] - x, outline_px[index, 1] - y
                dx, dy = x1 - x0, y1 - y0
                fraction = min(max(-(x0 * dx + y0 * dy) / (dx * dx + dy * dy + 1e-12), 0.0), 1.0)
                min_squared = min(min_squared, (x0 + fraction * dx) ** 2 + (y0 + fraction * dy) ** 2)
                if (y0 > 0) != (y1 > 0) and x0 - y0 * dx / dy > 0:
                    is_inside = not is_inside
            distances_px[y, x] = sqrt(min_squared) if is_inside else -sqrt(min_squared)


@kernel  # type: ignore[untyped-decorator]
def _is_on_sprite(u: float, v: float) -> bool:
    return 0 <= u < IMAGE_SIDE_PX - 1 and 0 <= v < IMAGE_SIDE_PX - 1


@kernel  # type: ignore[untyped-decorator]
def _spread_bytes(texel: Any) -> Any:
    """Return the bytes in 16-bit lanes, ordered Y, V, U, distance, so that one multiplication scales them all."""
    wide = np.uint64(texel)
    return (wide | wide << np.uint64(24)) & _LANE_MASK


@kernel  # type: ignore[untyped-decorator]
def _blend_lanes(first: Any, second: Any, fraction: float) -> Any:
    """Interpolate linearly. Each lane of the result has 8 fractional bits."""
    weight = np.uint64(np.int32(fraction * 256 + 0.5))
    return first * (np.uint64(256) - weight) + second * weight


@kernel  # type: ignore[untyped-decorator]
def _round_lanes(lanes: Any) -> Any:
    return (lanes + np.uint64(0x0080008000800080)) >> np.uint64(8) & _LANE_MASK


@kernel  # type: ignore[untyped-decorator]
def _get_lane(lanes: Any, index: int) -> Any:
    return np.int32(lanes >> np.uint64(16 * index) & np.uint64(0xFFFF))


@kernel  # type: ignore[untyped-decorator]
def render_shape_shadow(
    out: FloatArray,
    rays: FloatArray,
    box: IntArray,
    body: Any,
    sprite: IntArray,
    belt_mm: FloatArray,
    camera_height_mm: float,
) -> None:
    px_per_mm = PX_PER_HALF_LENGTH / body.major_mm
    cos_px, sin_px = cos(body.angle) * px_per_mm, sin(body.angle) * px_per_mm
    depth_per_level = 2 / (body.minor_mm * px_per_mm * DISTANCE_LEVELS_PER_PX)
    across_mm = body.across_mm + 0.06 * body.minor_mm
    for y in range(box[1], box[3]):
        along_mm = belt_mm[y] - body.crossing_mm + 0.1 * body.minor_mm
        for x in range(np.uint32(box[0]), np.uint32(box[2])):
            along, across = rays[0, y, x] * camera_height_mm - along_mm, rays[1, y, x] * camera_height_mm - across_mm
            u, v = _CENTRE_PX + along * cos_px + across * sin_px, _CENTRE_PX + across * cos_px - along * sin_px
            if _is_on_sprite(u, v):
                level = np.int32(sprite[np.uint32(v + 0.5), np.uint32(u + 0.5)] >> 24)
                depth = min((level - DISTANCE_ZERO_LEVEL) * depth_per_level + 0.4, 1.0)
                if depth > 0:
                    out[y, x] *= 1 - SHADOW_OPACITY * depth * depth * (3 - 2 * depth)


@kernel  # type: ignore[untyped-decorator]
def render_shape(
    out: FloatArray,
    coverage_mask: ImageArray,
    chroma_offsets: FloatArray,
    rays: FloatArray,
    box: IntArray,
    body: Any,
    sprite: IntArray,
    belt_mm: FloatArray,
    motion_blur_mm: float,
    camera_height_mm: float,
    focal_px: float,
    radiance_by_luma: FloatArray,
    background_uv: FloatArray,
) -> None:
    """Render `body`, whose silhouette widens off the camera's axis as that of its enclosing ellipsoid does."""
    depth_mm = camera_height_mm - body.height_mm
    cos_angle, sin_angle = cos(body.angle), sin(body.angle)
    inverse_major, inverse_minor = 1 / body.major_mm, 1 / body.minor_mm
    minor_px = PX_PER_HALF_LENGTH * body.minor_mm * inverse_major
    image_px_per_mm = focal_px / depth_mm
    coverage_per_level = image_px_per_mm * body.major_mm / (PX_PER_HALF_LENGTH * DISTANCE_LEVELS_PER_PX)
    edge_sample_count = 1 + min(int(abs(motion_blur_mm) * image_px_per_mm), MAX_BLUR_SAMPLE_COUNT - 1)
    blur_px = motion_blur_mm * inverse_major * PX_PER_HALF_LENGTH
    edge_levels = min(0.5 / coverage_per_level + (1 + abs(blur_px) / 2) * DISTANCE_LEVELS_PER_PX, 127)
    across_mm, half_thickness_mm = body.across_mm, body.half_thickness_mm
    centre_ray = ((belt_mm[(box[1] + box[3] - 1) // 2] - body.crossing_mm) / depth_mm, across_mm / depth_mm)
    ray_length = sqrt(
        1 + (centre_ray[0] ** 2 + centre_ray[1] ** 2) * half_thickness_mm**2 * inverse_major * inverse_minor
    )
    shift_gain = half_thickness_mm**2 / (ray_length * (ray_length + 1))  # nearly constant over the body
    for y in range(box[1], box[3]):
        along_mm = belt_mm[y] - body.crossing_mm
        for x in range(np.uint32(box[0]), np.uint32(box[2])):
            ray_along, ray_across = rays[0, y, x], rays[1, y, x]
            along, across = ray_along * depth_mm - along_mm, ray_across * depth_mm - across_mm
            # In the space where the ellipsoid is a unit sphere, project the position perpendicular to the ray.
            u = (along * cos_angle + across * sin_angle) * inverse_major
            v = (across * cos_angle - along * sin_angle) * inverse_minor
            du = (ray_along * cos_angle + ray_across * sin_angle) * inverse_major
            dv = (ray_across * cos_angle - ray_along * sin_angle) * inverse_minor
            shift = (u * du + v * dv) * shift_gain
            u, v = _CENTRE_PX + (u - shift * du) * PX_PER_HALF_LENGTH, _CENTRE_PX + (v - shift * dv) * minor_px
            if not _is_on_sprite(u, v):
                continue
            level = np.int32(sprite[np.uint32(v + 0.5), np.uint32(u + 0.5)] >> 24) - DISTANCE_ZERO_LEVEL
            if level < -edge_levels:
                continue
            sample_count = (
                edge_sample_count if level < edge_levels else min(edge_sample_count, MAX_INTERIOR_SAMPLE_COUNT)
            )
            weight = 1.0 if sample_count == 1 else 1 / sample_count
            is_odd = np.int64(x) & 1
            total_coverage = radiance = chroma = 0.0
            for sample_index in range(sample_count):
                moved_px = blur_px * ((sample_index + 0.5) * weight - 0.5)
                sample_u, sample_v = u + moved_px * cos_angle, v - moved_px * sin_angle
                if not _is_on_sprite(sample_u, sample_v):
                    continue
                column, row = np.uint32(sample_u), np.uint32(sample_v)
                next_column, next_row = np.uint32(column + 1), np.uint32(row + 1)
                right = sample_u - column
                top = _blend_lanes(_spread_bytes(sprite[row, column]), _spread_bytes(sprite[row, next_column]), right)
                bottom = _blend_lanes(
                    _spread_bytes(sprite[next_row, column]), _spread_bytes(sprite[next_row, next_column]), right
                )
                lanes = _blend_lanes(_round_lanes(top), _round_lanes(bottom), sample_v - row)
                coverage = (
                    min((_get_lane(lanes, 3) / 256 - DISTANCE_ZERO_LEVEL) * coverage_per_level + 0.5, 1.0) * weight
                )
                if coverage > 0:
                    total_coverage += coverage
                    radiance += coverage * radiance_by_luma[np.uint32(_get_lane(lanes, 0) + 128 >> 8)]
                    chroma += coverage * (_get_lane(lanes, 2 - is_odd) / 256 - background_uv[is_odd])
            if total_coverage > 0:
                out[y, x] += radiance - total_coverage * out[y, x]
                coverage_mask[y, x] *= max(1 - total_coverage, 0.0)
                chroma_offsets[y, x] += chroma - total_coverage * chroma_offsets[y, x]


@kernel  # type: ignore[untyped-decorator]
def apply_chroma_offsets(yuyv: ImageArray, chroma_offsets: FloatArray) -> None:
    """Add `chroma_offsets` to the U and V samples, and clear it for the next frame."""
    samples, offsets = yuyv.reshape(-1), chroma_offsets.reshape(-1)
    for index in range(len(offsets)):
        level = np.float32(samples[2 * index + 1]) + offsets[index] + np.float32(0.5)
        samples[2 * index + 1] = np.int32(min(max(level, np.float32(16)), np.float32(240)))
    offsets[:] = 0
