"""Builds a time-lapse from one photo of a bed: its outlined caps grow, tilt, push each other and are harvested."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

# What a harvest reveals. "disturbed" also replaces the ground around the caps by mycelium, and "mat" is a bed that
# is white with dense, nearly smooth mycelium throughout.
UNDERLAYS = ("mycelium", "soil", "pins", "stem", "cap", "disturbed", "mat")
HAND_COLOURS_BGR = ((125, 150, 205), (200, 120, 50), (225, 228, 230), (38, 36, 35), (70, 95, 140))
HAND_PARTS_MM = (  # start, end and width: an arm, a palm, a thumb and four fingers
    ((-900, 0), (-90, 0), 62),
    ((-50, 0), (-20, 0), 84),
    ((-45, 30), (15, 68), 21),
    *(((0, y), (92 - abs(y) / 2, 1.35 * y), 18) for y in (-31, -10, 10, 31)),
)
GROWTH_PER_HOUR = 0.02


@dataclass(frozen=True)
class SequenceOptions:
    underlay: str
    px_per_mm: float
    interval_h: float = 1
    image_count: int = 6
    harvest_fractions: tuple[tuple[int, float], ...] = ((1, 0.3), (5, 0.6))  # image index, fraction of standing caps
    hand_indices: tuple[int, ...] = (3,)


class BedImage(NamedTuple):
    image: np.ndarray
    hour: float
    discs_px: np.ndarray  # x, y and diameter of each cap, harvested or not
    is_harvested: np.ndarray
    is_half_in_view: np.ndarray  # the other caps belong to the adjacent camera


def create_circle(x_px, y_px, diameter_px):
    angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
    return np.column_stack([np.cos(angles), np.sin(angles)]) * diameter_px / 2 + (x_px, y_px)


def generate_sequence(photo, outlines_px, mycelium, options, seed):
    """Yield a `BedImage` per image. `outlines_px` are polygons, and `mycelium` is an image of it without caps."""
    rng = np.random.default_rng(seed)
    sprites = [_cut_sprite(photo, outline_px) for outline_px in outlines_px]
    centres_px = np.array([sprite.centre_px for sprite in sprites])
    diameters_px = np.array([np.ptp(outline_px, axis=0).max() for outline_px in outlines_px])
    is_half_in_view = np.array([_is_half_in_view(outline_px, photo.shape[1::-1]) for outline_px in outlines_px])
    harvest_indices = _plan_harvests(centres_px, options, rng)
    ground = _create_ground(photo, outlines_px, harvest_indices < options.image_count, mycelium, options, rng)
    disturbed_ground = _tile_texture(mycelium, photo.shape, rng)
    roundness = np.array([sprite.alpha.sum() for sprite in sprites]) / diameters_px**2
    order = np.argsort(roundness * diameters_px**0.3)  # an outline that is not round belongs to an occluded cap
    lower_sprite_index = int(np.argmax(roundness * np.minimum(diameters_px, np.median(diameters_px))))
    lower_ratios = rng.uniform(0.5, 0.85, len(sprites))
    lower_offsets_px = rng.uniform(-0.17, 0.17, centres_px.shape) * diameters_px[:, None]
    rates = GROWTH_PER_HOUR * rng.lognormal(0, 0.3, len(sprites))
    tilts = rng.normal(0, 0.2, (len(sprites), 2, 2))
    leans_px = rng.normal(0, 0.25, centres_px.shape) * diameters_px[:, None]
    for index in range(options.image_count):
        hour = index * options.interval_h
        growth = rates * hour / (1 + rates * hour)
        is_harvested = harvest_indices <= index
        positions_px = _push_caps(centres_px, diameters_px, growth) + leans_px * growth[:, None]
        if options.underlay == "disturbed":
            mask = np.zeros(photo.shape[:2], np.uint8)
            for cap in np.flatnonzero(harvest_indices == index):
                cv2.circle(mask, np.rint(centres_px[cap]).astype(int).tolist(), int(1.3 * diameters_px[cap]), 1, -1)
            cv2.copyTo(disturbed_ground, mask, ground)
        image = ground.copy()
        for cap in np.flatnonzero(harvest_indices < options.image_count) if options.underlay == "cap" else ():
            scale = lower_ratios[cap] * diameters_px[cap] / diameters_px[lower_sprite_index] * (1 + growth[cap])
            position_px = positions_px[cap] + lower_offsets_px[cap]
            _draw_sprite(image, sprites[lower_sprite_index], position_px, scale * np.eye(2), brightness=0.9)
        for cap in order[~is_harvested[order]]:
            _draw_sprite(image, sprites[cap], positions_px[cap], np.eye(2) + growth[cap] * (np.eye(2) + tilts[cap]))
        if index in options.hand_indices:
            _draw_hand(image, positions_px[rng.choice(np.flatnonzero(~is_harvested))], options.px_per_mm, rng)
        image, transform = _apply_camera(image, rng)
        discs_px = np.column_stack([positions_px @ transform[:, :2].T + transform[:, 2], diameters_px * (1 + growth)])
        yield BedImage(image, hour, discs_px, is_harvested, is_half_in_view)


class _Sprite(NamedTuple):
    pixels: np.ndarray
    alpha: np.ndarray
    centre_px: np.ndarray  # in the photo
    origin_px: np.ndarray


def _is_half_in_view(outline_px, size_px):
    """Along an axis on which the photo's edge cuts the outline, it must span half of its chord."""
    is_cut = (outline_px.min(axis=0) < 4) | (outline_px.max(axis=0) > np.subtract(size_px, 4))
    extents_px = np.ptp(outline_px, axis=0)
    return not (is_cut & (extents_px < extents_px[::-1] / 2)).any()


def _cut_sprite(photo, outline_px):
    left, top = np.maximum(outline_px.min(axis=0).astype(int) - 3, 0)
    right, bottom = outline_px.max(axis=0).astype(int) + 4
    pixels = photo[top:bottom, left:right]
    alpha = cv2.fillPoly(np.zeros(pixels.shape[:2], np.float32), [np.rint(outline_px - (left, top)).astype(int)], 1)
    centre_px = (outline_px.min(axis=0) + outline_px.max(axis=0)) / 2
    return _Sprite(pixels, cv2.blur(alpha, (3, 3)), centre_px, np.array([left, top]))


def _draw_sprite(image, sprite, position_px, matrix, brightness=1.0):
    reach_px = 0.6 * max(sprite.alpha.shape) * np.abs(matrix).sum(axis=1).max()
    left, top = np.maximum(position_px - reach_px, 0).astype(int)
    right, bottom = np.maximum(position_px + reach_px, 0).astype(int)
    region = image[top:bottom, left:right]
    if region.size:
        offset_px = position_px - (left, top) - matrix @ (sprite.centre_px - sprite.origin_px)
        transform, size_px = np.column_stack([matrix, offset_px]), region.shape[1::-1]
        alpha = cv2.warpAffine(sprite.alpha, transform, size_px)
        pixels = cv2.warpAffine(sprite.pixels, transform, size_px, borderMode=cv2.BORDER_REPLICATE)
        region[:] = cv2.blendLinear(cv2.convertScaleAbs(pixels, alpha=brightness), region, alpha, 1 - alpha)


def _plan_harvests(centres_px, options, rng):
    """Return the index of the first image without each cap. A harvest takes one cluster and some single caps."""
    harvest_indices = np.full(len(centres_px), options.image_count)
    for index, fraction in options.harvest_fractions:
        standing = np.flatnonzero(harvest_indices > index)
        distances_px = np.linalg.norm(centres_px[standing] - centres_px[rng.choice(standing)], axis=1)
        distances_px[rng.random(len(standing)) < fraction / 4] = 0
        harvest_indices[standing[np.argsort(distances_px)[: round(fraction * len(standing))]]] = index
    return harvest_indices


def _push_caps(centres_px, diameters_px, growth):
    """Return the centres after neighbours have resolved half of the overlap that `growth` adds."""
    offsets_px = centres_px[:, None] - centres_px
    distances_px = np.linalg.norm(offsets_px, axis=2) + 1e-6
    radii_px, added_px = diameters_px * (1 + growth) / 2, diameters_px * growth / 2
    overlaps_px = np.clip(radii_px[:, None] + radii_px - distances_px, 0, added_px[:, None] + added_px)
    shares = radii_px**2 / (radii_px[:, None] ** 2 + radii_px**2)
    return centres_px + (offsets_px * (0.5 * shares * overlaps_px / distances_px)[..., None]).sum(axis=1)


def _tile_texture(texture, shape, rng):
    tiled = cv2.copyMakeBorder(texture, 0, shape[0], 0, shape[1], cv2.BORDER_REFLECT)
    top, left = rng.integers(texture.shape[:2])
    return np.ascontiguousarray(tiled[top : top + shape[0], left : left + shape[1]])


def _create_ground(photo, outlines_px, is_harvested, mycelium, options, rng):
    """Return `photo` with each cap replaced by ground from elsewhere in it, or if it is harvested by the underlay."""
    polygons_px = [np.rint(outline_px).astype(np.int32) for outline_px in outlines_px]
    cap_mask = np.zeros(photo.shape[:2], np.uint8)
    for polygon_px in polygons_px:
        cv2.fillPoly(cap_mask, [polygon_px], 1)
    cap_areas_px2 = cv2.integral(cap_mask)
    white = cv2.convertScaleAbs(_tile_texture(mycelium, photo.shape, rng), alpha=rng.uniform(0.8, 1.2), beta=50)
    if options.underlay == "mat":
        return cv2.convertScaleAbs(cv2.blur(white, (5, 5)), alpha=0.45, beta=90)
    ground = photo.copy()
    for polygon_px, is_revealed in zip(polygons_px, is_harvested, strict=True):
        left, top = np.maximum(polygon_px.min(axis=0) - 5, 0)
        window = np.s_[top : polygon_px[:, 1].max() + 5, left : polygon_px[:, 0].max() + 5]
        height, width = ground[window].shape[:2]
        y, x = rng.integers(np.subtract(photo.shape[:2], (height - 1, width - 1)), size=(80, 2)).T
        areas_px2 = cap_areas_px2[y + height, x + width] - cap_areas_px2[y, x + width] - cap_areas_px2[y + height, x]
        best = np.argmin(areas_px2 + cap_areas_px2[y, x])
        fill = photo[y[best] : y[best] + height, x[best] : x[best] + width].copy()
        if is_revealed and options.underlay == "mycelium":
            fill = white[window]
        elif is_revealed and options.underlay in ("pins", "stem"):
            colour = np.median(photo[cap_mask > 0][::97], axis=0) if options.underlay == "pins" else (205, 220, 228)
            _draw_knobs(fill, colour, *((7, 0.3, 0.09) if options.underlay == "pins" else (1, 0.08, 0.21)), rng)
        mask = cv2.fillPoly(np.zeros((height, width), np.float32), [polygon_px - (left, top)], 1)
        alpha = cv2.blur(cv2.dilate(mask, np.ones((7, 7))), (3, 3))
        ground[window] = cv2.blendLinear(fill, ground[window], alpha, 1 - alpha)
    return ground


def _draw_knobs(image, colour, count, offset_ratio, radius_ratio, rng):
    """Draw `count` shaded discs. The ratios are relative to the size of `image`."""
    size_px = np.array(image.shape[1::-1])
    for centre_px in size_px * (0.5 + rng.uniform(-offset_ratio, offset_ratio, (count, 2))):
        radius_px = radius_ratio * size_px.min() * rng.uniform(0.7, 1.2)
        for ratio, brightness in ((1, 0.7), (0.9, 0.85), (0.75, 0.95), (0.5, 1)):
            shade = np.multiply(colour, brightness).tolist()
            cv2.circle(image, centre_px.astype(int).tolist(), int(ratio * radius_px), shade, -1, cv2.LINE_AA)


def _draw_hand(image, target_px, px_per_mm, rng):
    """Draw a creased hand, bare or gloved, with its sleeve and its shadow."""
    angle = rng.uniform(0, 2 * np.pi)
    axes_px = 1.15 * px_per_mm * np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    mask, colours = np.zeros(image.shape[:2], np.uint8), np.empty_like(image)
    colours[:] = HAND_COLOURS_BGR[rng.integers(len(HAND_COLOURS_BGR))]
    for index, (start_mm, end_mm, width_mm) in enumerate(HAND_PARTS_MM):
        start_px, end_px = (np.array([start_mm, end_mm]) @ axes_px + target_px).astype(int).tolist()
        cv2.line(mask, start_px, end_px, 1, int(1.15 * px_per_mm * width_mm))
        if index == 0:
            cv2.line(colours, start_px, end_px, rng.uniform(30, 150, 3).tolist(), int(1.25 * px_per_mm * width_mm))
    shading = 0.6 + 0.4 * np.minimum(cv2.distanceTransform(mask, cv2.DIST_L2, 3) / (8 * px_per_mm), 1) ** 0.5
    noise = rng.standard_normal((int(image.shape[0] / px_per_mm / 12), int(image.shape[1] / px_per_mm / 12)), "f4")
    folds = cv2.resize(noise, image.shape[1::-1], interpolation=cv2.INTER_CUBIC)
    shading *= 1 + 0.05 * folds - 0.15 * np.maximum(1 - 8 * np.abs(folds), 0)
    shadow = 1 - 0.45 * cv2.blur(np.roll(mask, int(12 * px_per_mm), axis=0).astype(np.float32), (41, 41))
    cv2.copyTo(colours, mask, image)
    cv2.multiply(image, cv2.merge([np.where(mask, shading, shadow)] * 3), image, dtype=cv2.CV_8U)


def _apply_camera(image, rng):
    """Return `image` with another pose, exposure, white balance and light gradient, as a JPEG; and the transform."""
    size_px = image.shape[1::-1]
    transform = cv2.getRotationMatrix2D((size_px[0] / 2, size_px[1] / 2), rng.normal(0, 0.15), rng.normal(1, 0.002))
    transform[:, 2] += rng.normal(0, 0.002 * size_px[0], 2)
    image = cv2.warpAffine(image, transform, size_px, borderMode=cv2.BORDER_REFLECT)
    gains = rng.lognormal(-0.05, 0.12) * rng.lognormal(0, 0.1, (2, 3, 1)) * rng.lognormal(0, 0.04, 3)
    image = cv2.multiply(image, cv2.resize(gains.astype(np.float32), size_px), dtype=cv2.CV_8U)
    return cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 88])[1], cv2.IMREAD_COLOR), transform
