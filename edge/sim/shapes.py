"""Items that are not ellipsoids: an outline with a colour image, either generated or taken from a photo."""

from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from edge.core.arrays import FloatArray, ImageArray

VERTEX_COUNT = 96
IMAGE_SIDE_PX = 192
IMAGE_HALF_EXTENT = 1.4  # in half-lengths, which leaves room for the shadow
PX_PER_HALF_LENGTH = IMAGE_SIDE_PX / (2 * IMAGE_HALF_EXTENT)
GENERATED_SHAPE_COUNT = 96
POTATO_ASPECT_RATIOS = (1.15, 2.0)
POTATO_SKINS_BGR = ((84, 124, 166), (122, 176, 208), (104, 104, 176))  # russet, yellow and red
GREENING_BGR = (84, 158, 126)
GREENING_FRACTION = 0.1
CAP_SKIN_BGR = (204, 214, 222)
_ANGLES = np.linspace(0, 2 * np.pi, VERTEX_COUNT, endpoint=False)


class ItemShape(NamedTuple):
    """The outline's centroid is at the origin, and its length (maximum Feret diameter) is 2, along the first axis."""

    outline: FloatArray  # (VERTEX_COUNT, 2)
    image: ImageArray  # BGR, covering IMAGE_HALF_EXTENT on each side of the origin
    label: str | None = None  # the true class, if the source has one

    @property
    def outline_px(self) -> FloatArray:
        return _convert_to_px(self.outline)

    @property
    def breadth(self) -> float:
        """The minimum Feret diameter."""
        angles = np.radians(np.arange(0, 180, 0.25))
        return float(np.ptp(self.outline @ [np.cos(angles), np.sin(angles)], axis=0).min())

    def compute_mask(self) -> ImageArray:
        return _fill_outline(self.outline)


def create_shape(photo: ImageArray, outline_px: FloatArray, label: str | None = None) -> ItemShape:
    """Return the item that lies within the polygon `outline_px` of the BGR image `photo`."""
    outline_px = _resample_polygon(outline_px)
    to_unit = _compute_normalising_transform(outline_px)
    to_image = PX_PER_HALF_LENGTH * to_unit + [[0, 0, (IMAGE_SIDE_PX - 1) / 2]] * 2
    if (reduction := 1 / np.hypot(*to_image[0, :2])) > 1:  # warpAffine does not filter
        photo = cv2.GaussianBlur(photo, (0, 0), 0.4 * reduction)
    image = cv2.warpAffine(
        photo, to_image, (IMAGE_SIDE_PX,) * 2, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
    )
    return ItemShape(outline_px @ to_unit[:, :2].T + to_unit[:, 2], image, label)


@cache
def generate_potato_shapes() -> tuple[ItemShape, ...]:
    """Return tapered, bent and lumpy tubers in three skin colours, some with a green patch."""
    rng = np.random.default_rng(20)
    shapes = []
    for _ in range(GENERATED_SHAPE_COUNT):
        exponent = rng.uniform(2, 2.8)
        radii = (np.abs(np.cos(_ANGLES)) ** exponent + np.abs(np.sin(_ANGLES)) ** exponent) ** (-1 / exponent)
        x, y = radii * _generate_lumps(rng, 0.06) * [np.cos(_ANGLES), np.sin(_ANGLES)]
        y = (y * (1 + rng.uniform(0, 0.18) * x) + rng.uniform(0, 0.25) * x * x) / rng.uniform(*POTATO_ASPECT_RATIOS)
        skin_bgr = np.multiply(POTATO_SKINS_BGR[rng.integers(len(POTATO_SKINS_BGR))], rng.uniform(0.88, 1.08))
        greening = _generate_field(rng, 4).clip(0, 1)[..., None] * (rng.random() < GREENING_FRACTION)
        shapes.append(_shade_outline(np.stack([x, y], 1), skin_bgr + greening * (GREENING_BGR - skin_bgr), 0.05, rng))
    return tuple(shapes)


@cache
def generate_irregular_caps() -> tuple[ItemShape, ...]:
    """Return lumpy mushroom caps, up to 25% oval, a third of them with a flat side."""
    rng = np.random.default_rng(21)
    shapes = []
    for _ in range(GENERATED_SHAPE_COUNT):
        x, y = _generate_lumps(rng, 0.1) * [np.cos(_ANGLES), np.sin(_ANGLES)]
        y = np.minimum(y, rng.uniform(0.7, 1.6)) * rng.uniform(0.75, 1)
        shapes.append(
            _shade_outline(np.stack([x, y], 1), np.multiply(CAP_SKIN_BGR, rng.uniform(0.88, 1.06)), 0.015, rng)
        )
    return tuple(shapes)


def _generate_lumps(rng: Generator, amplitude: float) -> FloatArray:
    """Return a radius near 1 at each of `_ANGLES`."""
    orders = np.arange(3, 8)[:, None]
    phases = rng.uniform(0, 2 * np.pi, orders.shape)
    harmonics = rng.normal(0, amplitude, orders.shape) * np.cos(orders * _ANGLES + phases) / orders**1.2
    return np.asarray(1 + harmonics.sum(axis=0))


def _generate_field(rng: Generator, cell_count: int) -> FloatArray:
    """Return smooth noise of about unit variance, with `cell_count` independent values across the image."""
    noise = rng.standard_normal((cell_count, cell_count), np.float32)
    return np.asarray(cv2.resize(noise, (IMAGE_SIDE_PX,) * 2, interpolation=cv2.INTER_CUBIC))


def _shade_outline(points: FloatArray, skin_bgr: FloatArray, mottling: float, rng: Generator) -> ItemShape:
    """Return a dome over the polygon `points`, with a mottled skin and a few dark spots."""
    to_unit = _compute_normalising_transform(points)
    outline = points @ to_unit[:, :2].T + to_unit[:, 2]
    depth_px = cv2.distanceTransform(_fill_outline(outline), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    normal_z = np.sqrt(1 - (1 - depth_px / depth_px.max()) ** 2)
    albedo = 1 + mottling * (_generate_field(rng, 12) + 0.7 * _generate_field(rng, 64))
    albedo -= 0.5 * np.clip(_generate_field(rng, 40) - 2.1, 0, 0.7)
    brightness = albedo * (0.42 + 0.58 * normal_z) ** 0.45  # gamma-encoded
    return ItemShape(outline, np.clip(brightness[..., None] * skin_bgr, 0, 255).astype(np.uint8))


def _convert_to_px(outline: FloatArray) -> FloatArray:
    return outline * PX_PER_HALF_LENGTH + (IMAGE_SIDE_PX - 1) / 2


def _fill_outline(outline: FloatArray) -> ImageArray:
    mask = np.zeros((IMAGE_SIDE_PX,) * 2, np.uint8)
    cv2.fillPoly(mask, [np.rint(16 * _convert_to_px(outline)).astype(np.int32)], 1, shift=4)
    return mask


def _resample_polygon(points: FloatArray) -> FloatArray:
    """Return VERTEX_COUNT points at equal distances along the polygon."""
    closed = np.vstack([points, points[:1]]).astype(float)
    distances = np.append(0, np.cumsum(np.hypot(*np.diff(closed, axis=0).T)))
    samples = np.linspace(0, distances[-1], VERTEX_COUNT, endpoint=False)
    return np.stack([np.interp(samples, distances, coordinates) for coordinates in closed.T], 1)


def _compute_normalising_transform(points: FloatArray) -> FloatArray:
    """Return the 2x3 similarity that takes the polygon `points` to the frame of an `ItemShape`."""
    chords = (points[:, None] - points).reshape(-1, 2)
    x, y = chords[(chords**2).sum(axis=1).argmax()]
    linear = np.array([[x, y], [-y, x]]) * 2 / (x * x + y * y)
    moments = cv2.moments(points.astype(np.float32))
    return np.column_stack([linear, -linear @ [moments["m10"], moments["m01"]] / moments["m00"]])
