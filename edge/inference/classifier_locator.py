"""Finds the one item in an example photo, so that the photo can be cropped as a detector's box would be."""

from typing import Any

import cv2
import numpy as np
from PIL import Image

from edge.core.arrays import FloatArray, ImageArray, IntArray
from edge.inference.classifier_crops import CROP_SUFFIX, crop_item, resize_image
from edge.inference.classifier_spec import Framing

THUMBNAIL_PX = 64
# The minimum standard deviations of the background in 8-bit Lab. That of lightness is higher, because of shadows.
MIN_BACKGROUND_SPREAD = np.array([12.0, 2.0, 2.0], np.float32)
THRESHOLD_RANGE = (3.0, 6.0)  # in the background's standard deviations; the upper limit keeps an item's dull parts
MIN_AREA_RATIO = 0.005
MIN_SOLIDITY = 0.5
MAX_BORDER_RATIO = 0.3  # if more of the border differs from its median, the border is not background
MAD_TO_DEVIATION = 1.4826
_OPENING_KERNEL = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (3, 3))


def _list_background_indices() -> IntArray:
    """Return the flat indices of a thumbnail's border and corners. A tightly framed item covers only the former."""
    y, x = np.abs(np.indices((THUMBNAIL_PX, THUMBNAIL_PX)) - (THUMBNAIL_PX - 1) / 2) / (THUMBNAIL_PX / 2)
    return np.flatnonzero((np.maximum(x, y) > 0.96) | (np.hypot(x, y) > 1.15))


_BACKGROUND_INDICES = _list_background_indices()


def locate_item(bgr: ImageArray) -> FloatArray | None:
    """Return the convex outline, as (k, 2) x and y, of the central item that differs from the photo's border.

    Returns None if there is no such item, as in a close-up or a cluttered scene.
    """
    lab = cv2.cvtColor(resize_image(bgr, (THUMBNAIL_PX, THUMBNAIL_PX)), cv2.COLOR_BGR2Lab).astype(np.float32)
    background = lab.reshape(-1, 3)[_BACKGROUND_INDICES]
    centre = np.median(background, axis=0)
    spread = np.maximum(MAD_TO_DEVIATION * np.median(np.abs(background - centre), axis=0), MIN_BACKGROUND_SPREAD)
    distances = np.sqrt(((lab - centre) / spread) ** 2 @ np.ones(3, np.float32))
    threshold = np.clip(0.5 * np.percentile(distances[::2, ::2], 95), *THRESHOLD_RANGE)
    mask = cv2.morphologyEx((distances > threshold).astype(np.uint8), cv2.MORPH_OPEN, _OPENING_KERNEL)
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not contours or mask.ravel()[_BACKGROUND_INDICES].mean() > MAX_BORDER_RATIO:
        return None
    contour = max(contours, key=_compute_prominence)
    hull = cv2.convexHull(contour)
    area_px = cv2.contourArea(contour)
    if area_px < max(MIN_AREA_RATIO * THUMBNAIL_PX**2, MIN_SOLIDITY * cv2.contourArea(hull)):
        return None
    if cv2.pointPolygonTest(hull, (THUMBNAIL_PX / 2, THUMBNAIL_PX / 2), True) < -THUMBNAIL_PX / 4:
        return None
    points = hull[:, 0].astype(float)
    offsets = points - points.mean(axis=0)
    points += 0.5 + 0.5 * offsets / np.abs(offsets).max(axis=0)  # from the outer pixels' indices to their outer edges
    return np.asarray(points * (bgr.shape[1], bgr.shape[0]) / THUMBNAIL_PX)


def _compute_prominence(contour: Any) -> float:
    """Return the area of `contour`, discounted by its distance from the thumbnail's centre."""
    left, top, width, height = cv2.boundingRect(contour)
    offset = np.hypot(left + (width - THUMBNAIL_PX) / 2, top + (height - THUMBNAIL_PX) / 2) / THUMBNAIL_PX
    return float(cv2.contourArea(contour) * np.exp(-((offset / 0.25) ** 2)))


def get_outline_box(outline_px: FloatArray) -> FloatArray:
    """Return the left, top, right and bottom of `outline_px`."""
    return np.concatenate([outline_px.min(axis=0), outline_px.max(axis=0)])


def find_item_box(bgr: ImageArray, framing: Framing, file_name: str = "") -> FloatArray | None:
    """Return the box to crop around, or None to use the whole photo, as for a saved crop, known by `file_name`."""
    outline_px = locate_item(bgr) if framing == "item" and not file_name.endswith(CROP_SUFFIX) else None
    return None if outline_px is None else get_outline_box(outline_px)


def frame_photo(bgr: ImageArray, framing: Framing, side_px: int, file_name: str = "") -> ImageArray:
    """Return the classifier's input for a photo of one item."""
    if framing == "centre":
        return _crop_centre(bgr, side_px)
    box_px = find_item_box(bgr, framing, file_name)
    return resize_image(bgr, (side_px, side_px)) if box_px is None else crop_item(bgr, box_px, side_px)


def _crop_centre(bgr: ImageArray, side_px: int) -> ImageArray:
    """Resize the shorter side to `side_px` and crop the centre, with the filter and rounding of Ultralytics."""
    height_px, width_px = (int(side_px * size_px / min(bgr.shape[:2])) for size_px in bgr.shape[:2])
    resized = np.asarray(Image.fromarray(bgr).resize((width_px, height_px), Image.Resampling.BILINEAR))
    top, left = round((height_px - side_px) / 2), round((width_px - side_px) / 2)
    return np.ascontiguousarray(resized[top : top + side_px, left : left + side_px])
