"""Finds the approximate contour of an item of any shape in its box, where it contrasts with the background."""

import cv2
import numpy as np

from edge.core.arrays import FloatArray, ImageArray

PATCH_SIZE_PX = 64
BOX_MARGIN_PX = 6  # in the patch
MIN_SEPARABILITY = 0.75  # between-class variance over total variance; a normal distribution gives 0.64
MAX_BOX_ERROR_PX = 4.5  # in the patch, of each side of the region's bounding box
_HALF_BOX_PX = PATCH_SIZE_PX / 2 - BOX_MARGIN_PX
CELL_RATIO = 1 / _HALF_BOX_PX  # the size of a pixel of the patch, as a fraction of the box's half-side


def segment_box(image: ImageArray, centre_px: FloatArray, half_axes_px: FloatArray) -> FloatArray | None:
    """Return the contour of the uniformly lighter or darker region that touches all four sides of a box, if any.

    The rows of `half_axes_px` are the vectors from the box's centre to two adjacent sides.
    """
    cell_px = half_axes_px * CELL_RATIO
    origin_px = centre_px - cell_px.sum(axis=0) * (PATCH_SIZE_PX - 1) / 2
    patch = cv2.warpAffine(
        image,
        np.vstack([cell_px, origin_px - 0.5]).T,
        (PATCH_SIZE_PX, PATCH_SIZE_PX),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    if patch.ndim == 3:
        patch = _project_to_principal_colour(patch)
    _, mask = cv2.threshold(patch, 0, 255, cv2.THRESH_OTSU)
    bright_fraction = cv2.countNonZero(mask) / mask.size
    mean, deviation = (float(value[0, 0]) for value in cv2.meanStdDev(patch))
    between_variance = bright_fraction * (cv2.mean(patch, mask)[0] - mean) ** 2
    if between_variance <= MIN_SEPARABILITY * deviation**2 * (1 - bright_fraction):
        return None
    regions = [
        region
        for foreground in (mask, cv2.bitwise_not(mask))
        for region in cv2.findContours(foreground, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
        if len(region) > 3 * _HALF_BOX_PX
    ]
    for region in regions:
        left, top, width, height = cv2.boundingRect(region)
        margins_px = (left, top, PATCH_SIZE_PX - left - width, PATCH_SIZE_PX - top - height)
        if all(abs(margin_px - BOX_MARGIN_PX) < MAX_BOX_ERROR_PX for margin_px in margins_px):
            return np.asarray(region[:, 0] @ cell_px + origin_px)
    return None


def _project_to_principal_colour(bgr: ImageArray) -> ImageArray:
    colours = bgr[::4, ::4].reshape(-1, 3).astype(np.float32)
    mean, direction = cv2.PCACompute(colours, np.empty(0), maxComponents=1)
    weights = direction[0] / 2
    return np.asarray(cv2.transform(bgr, np.append(weights, 128 - weights @ mean[0])[None]))
