"""Item crops. Example photos and frames of a belt pass through the same function, so items get the same scale."""

import cv2
import numpy as np

from edge.core.arrays import FloatArray, ImageArray

CROP_SIDE_RATIO = 1.1  # a crop's side, relative to the longer side of the item's box
CROP_SUFFIX = ".crop.jpg"  # ends the name of a file that is a crop already


def crop_item(bgr: ImageArray, box_px: FloatArray, side_px: int) -> ImageArray:
    """Return the square around `box_px` (left, top, right, bottom), resized to `side_px`."""
    return _resample_square(bgr, *compute_crop_window(box_px), side_px)


def compute_crop_window(box_px: FloatArray) -> tuple[FloatArray, float]:
    """Return the centre and the side of the square that is cropped for `box_px`."""
    return (box_px[:2] + box_px[2:]) / 2, max(float((box_px[2:] - box_px[:2]).max()), 1) * CROP_SIDE_RATIO


def _resample_square(image: ImageArray, centre_px: FloatArray, window_px: float, side_px: int) -> ImageArray:
    """Return a square of `image` resized to `side_px`. Beyond the image, its border is replicated."""
    size_px = max(round(window_px), 1)
    height_px, width_px = image.shape[:2]
    # The clamp keeps at least one pixel of the image in the window.
    left = min(max(round(centre_px[0] - size_px / 2), 1 - size_px), width_px - 1)
    top = min(max(round(centre_px[1] - size_px / 2), 1 - size_px), height_px - 1)
    window = image[max(top, 0) : top + size_px, max(left, 0) : left + size_px]
    if window.shape[:2] != (size_px, size_px):
        padding = np.maximum([-top, top + size_px - height_px, -left, left + size_px - width_px], 0).tolist()
        window = cv2.copyMakeBorder(window, padding[0], padding[1], padding[2], padding[3], cv2.BORDER_REPLICATE)
    return resize_image(window, (side_px, side_px))


def resize_image(image: ImageArray, size_px: tuple[int, int]) -> ImageArray:
    """Resize to (width, height) with little aliasing. INTER_AREA is fast only for integer ratios, hence two steps."""
    ratio = 2 ** int(np.log2(max(min(image.shape[1] / size_px[0], image.shape[0] / size_px[1]), 1)) + 0.5)
    if ratio > 1:
        image = cv2.resize(image, (size_px[0] * ratio, size_px[1] * ratio), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(image, size_px, interpolation=cv2.INTER_AREA if ratio > 1 else cv2.INTER_LINEAR)
