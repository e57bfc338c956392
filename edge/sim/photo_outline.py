"""Finds the single item in a photo, independently of the runtime's segmentation."""

import cv2
import numpy as np

from edge.core.arrays import FloatArray, ImageArray

WORKING_SIDE_PX = 160
CORNER_FRACTION = 0.09  # of each side: the corners show the background even in a close-up
LAB_SCALES = (30, 3, 3)  # lightness counts for little, so that a shadow remains background
MIN_CONTRAST = 1.5  # in units of LAB_SCALES
MAX_THRESHOLD = 3.5
MIN_AREA_FRACTION = 0.005


def find_item_outline(photo: ImageArray) -> FloatArray | None:
    """Return the convex outline of the largest region whose colour differs from the corners', or None.

    The hull includes defects that have the background's colour.
    """
    size_px = np.array(photo.shape[1::-1])
    small_size_px = np.maximum(np.rint(size_px * WORKING_SIDE_PX / size_px.max()), 8).astype(int)
    small = cv2.resize(photo, small_size_px.tolist(), interpolation=cv2.INTER_AREA)
    lab = cv2.cvtColor(cv2.GaussianBlur(small, (0, 0), 1).astype(np.float32) / 255, cv2.COLOR_BGR2Lab)
    side_px = max(round(CORNER_FRACTION * small_size_px.min()), 1)
    corner_indices = np.r_[:side_px, -side_px:0]
    background = np.median(lab[np.ix_(corner_indices, corner_indices)].reshape(-1, 3), axis=0)
    contrast = np.linalg.norm((lab - background) / LAB_SCALES, axis=2)
    threshold = np.clip(np.percentile(contrast, 99) / 2, MIN_CONTRAST, MAX_THRESHOLD)
    mask = cv2.morphologyEx((contrast > threshold).astype(np.uint8), cv2.MORPH_OPEN, np.ones((5, 5), np.uint8))
    contours = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    hull = max(map(cv2.convexHull, contours), key=cv2.contourArea, default=None)
    if hull is None or cv2.contourArea(hull) < MIN_AREA_FRACTION * mask.size:
        return None
    return np.asarray((hull[:, 0] + 0.5) * size_px / small_size_px - 0.5)
