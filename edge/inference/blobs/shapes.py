"""Shape measures of masks and of their outlines, which are chains of pixels as from `cv2.findContours`."""

import cv2
import numpy as np

from edge.core.arrays import FloatArray, ImageArray, IntArray


def pad_mask(mask: ImageArray) -> ImageArray:
    """Surround `mask` by one pixel of background. np.pad takes 20 times as long on a small array."""
    return cv2.copyMakeBorder(mask, 1, 1, 1, 1, cv2.BORDER_CONSTANT, value=(0,))


def compute_distances(mask: ImageArray) -> FloatArray:
    """Return each pixel's distance from the background, in `mask` with the padding of `pad_mask`."""
    return np.asarray(cv2.distanceTransform(pad_mask(mask), cv2.DIST_L2, cv2.DIST_MASK_5))


def list_concavities(outline: IntArray) -> tuple[IntArray, FloatArray]:
    """Return the index in `outline` of the deepest point under each edge of its convex hull, and that depth."""
    hull_indices = np.sort(cv2.convexHull(outline, returnPoints=False), axis=0)  # a spur can disorder them
    defects = cv2.convexityDefects(outline, hull_indices) if len(outline) > 3 else None
    defects = np.zeros((0, 4), int) if defects is None else defects.reshape(-1, 4)
    return defects[:, 2], defects[:, 3] / 256


def compute_solidity(outline: IntArray) -> float:
    return cv2.contourArea(outline) / max(cv2.contourArea(cv2.convexHull(outline)), 1)


def compute_irregularity(mask_or_outline: ImageArray | IntArray) -> float:
    """Return 0 for an ellipse, which has the largest area for its second moments, and more for any other shape."""
    moments = cv2.moments(mask_or_outline, binaryImage=True)
    determinant = max(moments["mu20"] * moments["mu02"] - moments["mu11"] ** 2, 1)
    return float(1 - moments["m00"] ** 2 / (4 * np.pi * determinant**0.5))
