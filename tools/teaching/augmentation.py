"""Varies an example as a belt would: in pose, light, resolution, background and neighbours."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from edge.core.arrays import FloatArray, ImageArray
from edge.inference.classifier_crops import CROP_SIDE_RATIO, resize_image

BACKGROUND_PROBABILITY = 0.5
NEIGHBOUR_PROBABILITY = 0.4  # of each of two neighbours, on a replaced background
LOW_RESOLUTION_PROBABILITY = 0.3  # with motion blur and sensor noise
MIN_RESOLUTION_RATIO = 0.4
MAX_BLUR_PX = 3
MAX_NOISE = 5.0  # a standard deviation, in gray levels
MAX_ZOOM_CHANGE = 0.06
MAX_SHIFT_RATIO = 0.025
MAX_GAIN_CHANGE = 0.15
MAX_TINT_CHANGE = 0.02  # small, because a class may be defined by its colour


class Sample(NamedTuple):
    """An example as the classifier receives it."""

    crop: ImageArray
    outline_px: FloatArray | None  # (k, 2) in `crop`; None if the item was not located


def augment_sample(sample: Sample, neighbours: Sequence[Sample], generator: np.random.Generator) -> ImageArray:
    """Return a random view of `sample`. Items drawn from `neighbours` may touch it."""
    side_px = len(sample.crop)
    if sample.outline_px is not None and generator.random() < BACKGROUND_PROBABILITY:
        view = _create_background(side_px, generator)
        for _ in range(generator.binomial(2, NEIGHBOUR_PROBABILITY) if neighbours else 0):
            angle = generator.uniform(0, 2 * np.pi)
            offset = generator.uniform(0.75, 1) * np.array([np.cos(angle), np.sin(angle)])
            _paste_item(view, neighbours[int(generator.integers(len(neighbours)))], offset, generator)
        _paste_item(view, sample, np.zeros(2), generator)
    else:
        view = _warp_image(sample.crop, _draw_transform(sample, np.zeros(2), generator))
    if generator.random() < LOW_RESOLUTION_PROBABILITY:
        reduced_px = round(side_px * generator.uniform(MIN_RESOLUTION_RATIO, 0.9))
        view = resize_image(resize_image(view, (reduced_px, reduced_px)), (side_px, side_px))
        view = cv2.blur(view, tuple(generator.integers(1, MAX_BLUR_PX + 1, 2).tolist()))
        noise = generator.standard_normal((reduced_px, reduced_px, 3), np.float32) * generator.uniform(0, MAX_NOISE)
        view = (view + cv2.resize(noise, (side_px, side_px)) + 0.5).clip(0, 255).astype(np.uint8)
    gains = (1 + generator.uniform(-1, 1) * MAX_GAIN_CHANGE) * (1 + generator.uniform(-1, 1, 3) * MAX_TINT_CHANGE)
    return np.asarray(cv2.transform(view, np.diag(gains)), np.uint8)


def draw_item_mask(outline_px: FloatArray, side_px: int) -> ImageArray:
    """Return 255 inside the convex `outline_px` and 0 outside, with an antialiased edge."""
    mask = np.zeros((side_px, side_px), np.uint8)
    cv2.fillConvexPoly(mask, np.rint((outline_px - 0.5) * 16).astype(np.int32), (255,), cv2.LINE_AA, 4)
    return mask


def _draw_transform(sample: Sample, offset: FloatArray, generator: np.random.Generator) -> FloatArray:
    """Return a 2x3 matrix that flips and rotates `sample`, frames it again, and moves it by `offset` crop sides."""
    side_px = len(sample.crop)
    outline_px = sample.outline_px
    angle = generator.integers(4) * np.pi / 2 if outline_px is None else generator.uniform(0, 2 * np.pi)
    linear = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    linear[0] *= generator.choice([-1, 1])
    points_px = (np.array([[0, 0], [side_px, side_px]]) if outline_px is None else outline_px) @ linear.T
    start_px, end_px = points_px.min(axis=0), points_px.max(axis=0)
    zoom = side_px / (end_px - start_px).max() / (1 if outline_px is None else CROP_SIDE_RATIO)
    zoom *= 1 + generator.uniform(-1, 1) * MAX_ZOOM_CHANGE
    centre_px = side_px * (0.5 + offset + generator.uniform(-1, 1, 2) * MAX_SHIFT_RATIO)
    return np.column_stack([zoom * linear, centre_px - zoom * (start_px + end_px) / 2])


def _warp_image(image: ImageArray, transform: FloatArray) -> ImageArray:
    """Apply `transform`, whose origin is a pixel's corner. Cubic interpolation keeps the texture as sharp as it was."""
    matrix = np.column_stack([transform[:, :2], transform @ (0.5, 0.5, 1) - 0.5])
    return cv2.warpAffine(image, matrix, image.shape[:2], flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


def _paste_item(view: ImageArray, sample: Sample, offset: FloatArray, generator: np.random.Generator) -> None:
    if sample.outline_px is None:
        return
    transform = _draw_transform(sample, offset, generator)
    mask = draw_item_mask(sample.outline_px @ transform[:, :2].T + transform[:, 2], len(view))
    opacity = mask.astype(np.float32) / 255
    view[:] = cv2.blendLinear(_warp_image(sample.crop, transform), view, opacity, 1 - opacity)


def _create_background(side_px: int, generator: np.random.Generator) -> ImageArray:
    """Return a random colour, from gray to saturated, with a random texture."""
    gray = generator.uniform(0, 255)
    colour = gray + generator.random() * (generator.uniform(0, 255, 3) - gray)
    cell_count = int(2 ** generator.uniform(1, 6))
    cells = colour + generator.normal(0, generator.uniform(0, 20), (cell_count, cell_count, 1))
    return cv2.resize(cells.clip(0, 255).astype(np.uint8), (side_px, side_px))
