"""Training samples cropped from real images, at random scales and rotations."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from edge.core.arrays import FloatArray, ImageArray

from .backgrounds import sample_log_uniform
from .mushrooms import MIN_LABEL_PX, MIN_VISIBLE_FRACTION
from .photos import LabelledImage

SIDE_PX = 320
MAX_CAP_PX = 280  # of an image's large caps, after scaling
MAX_PADDING_PX = 16  # the runtime replicates the image's edge up to a multiple of 32 px


class Sample(NamedTuple):
    bgr: ImageArray  # (SIDE_PX, SIDE_PX, 3)
    boxes_px: FloatArray  # (n, 4): left, top, right, bottom
    max_pin_px: float  # caps under this size may be unlabelled


def crop_image(rng: Generator, image: LabelledImage) -> Sample:
    """Return a crop of `image`. A large cap reaches the network at a quarter of its size, so scales go down to that."""
    sides_px = [np.ptp(outline, axis=0).max() for outline in image.outlines] or [MAX_CAP_PX]
    min_scale = max(22 / np.median(sides_px), 0.2)
    max_scale = min(MAX_CAP_PX / np.quantile(sides_px, 0.9), 2.2)
    scale = sample_log_uniform(rng, 0.8, 1.25) if rng.random() < 0.35 else sample_log_uniform(rng, min_scale, max_scale)
    bgr = image.bgr
    image_size_px = np.array(image.bgr.shape[1::-1])
    if scale < 0.5:  # as the runtime does, to avoid aliasing
        bgr = cv2.resize(bgr, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)

    angle = rng.uniform(0, 2 * np.pi) if scale > 0.65 and rng.random() < 0.6 else 0.0
    cos, sin = np.cos(angle), np.sin(angle)
    aspect = np.exp(rng.normal(0, 0.05))
    linear = np.array([[cos, -sin], [sin, cos]]) * [scale * aspect, scale / aspect]
    margin_px = np.minimum((SIDE_PX / 2 * (abs(cos) + abs(sin)) - MAX_PADDING_PX) / scale, image_size_px / 2)
    centre = rng.uniform(0, image_size_px)
    if image.outlines and rng.random() < 0.6:
        centre = image.outlines[rng.integers(len(image.outlines))].mean(axis=0) + rng.normal(0, 80 / scale, 2)
    offset = SIDE_PX / 2 - linear @ np.clip(centre, margin_px, image_size_px - margin_px)

    # Labels put pixel centres at half-integers, and OpenCV puts them at integers.
    resampled = linear * (image_size_px / bgr.shape[1::-1])
    warp = np.column_stack([resampled, offset + resampled.sum(axis=1) / 2 - 0.5])
    crop = cv2.warpAffine(bgr, warp, (SIDE_PX, SIDE_PX), borderMode=cv2.BORDER_REPLICATE)
    if angle == 0:  # fill what lies beyond the runtime's padding
        first, last = np.clip([offset - MAX_PADDING_PX, offset + linear @ image_size_px + MAX_PADDING_PX], 0, SIDE_PX)
        (left, top), (right, bottom) = first.astype(int), last.astype(int)
        crop[:top] = crop[bottom:] = crop[:, :left] = crop[:, right:] = rng.integers(100)
    boxes = [box for outline in image.outlines if (box := _clip_outline(outline @ linear.T + offset)) is not None]
    return Sample(crop, np.reshape(boxes, (-1, 4)), image.max_pin_px * scale)


def crop_background(rng: Generator, images: Sequence[LabelledImage]) -> Sample | None:
    """Return a crop with no labelled cap larger than a pin, or None if a few attempts find none."""
    for _ in range(8 if images else 0):
        image = images[int(rng.integers(len(images)))]
        corner = rng.integers(np.array(image.bgr.shape[1::-1]) - SIDE_PX)
        if not any(
            np.ptp(outline, axis=0).max() > image.max_pin_px
            and ((outline > corner) & (outline < corner + SIDE_PX)).all(axis=1).any()
            for outline in image.outlines
        ):
            left, top = corner
            return Sample(image.bgr[top : top + SIDE_PX, left : left + SIDE_PX], np.empty((0, 4)), image.max_pin_px)
    return None


def _clip_outline(outline: FloatArray) -> FloatArray | None:
    """Return the box of the part of `outline` inside the crop, or None if that part is too small to label."""
    first, last = outline.min(axis=0), outline.max(axis=0)
    visible_px = np.minimum(last, SIDE_PX) - np.maximum(first, 0)
    if visible_px.min() <= 0 or visible_px.max() < MIN_LABEL_PX:
        return None
    if visible_px.prod() < MIN_VISIBLE_FRACTION * (last - first).prod():
        return None
    return np.asarray(np.clip(np.concatenate([first, last]), 0, SIDE_PX))
