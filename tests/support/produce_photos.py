"""Rendered photos of ellipses with known sizes and colours."""

import cv2
import numpy as np

SUPERSAMPLING = 4


def render_ellipses(ellipses, size_px=(320, 240), background=(70, 50, 40)):
    """Return a BGR image of (centre_px, (length_px, breadth_px), angle_deg, bgr) ellipses."""
    image = np.full((size_px[1] * SUPERSAMPLING, size_px[0] * SUPERSAMPLING, 3), background, np.uint8)
    for centre_px, axes_px, angle_deg, bgr in ellipses:
        centre = tuple(SUPERSAMPLING * value - 0.5 for value in centre_px)
        cv2.ellipse(image, (centre, tuple(SUPERSAMPLING * value - 1 for value in axes_px), angle_deg), bgr, -1)
    return cv2.resize(image, size_px, interpolation=cv2.INTER_AREA)
