"""Checks whether the photos' backgrounds predict their classes, as they do if each class was shot in its own light."""

import cv2
import numpy as np

from edge.core.arrays import FloatArray, ImageArray, IntArray

from .augmentation import draw_item_mask
from .linear_head import compute_balanced_accuracy, predict_out_of_fold

BORDER_RATIO = 0.05  # of the side: the strip that stands for the background if no item was located
ITEM_MARGIN_RATIO = 0.05
RIDGE_PENALTY = 0.03
MIN_GAIN_OVER_CHANCE = 0.4  # of the way from chance to a perfect accuracy
MIN_STANDARD_ERRORS = 2.5


def describe_background(bgr: ImageArray, outline_px: FloatArray | None) -> FloatArray:
    """Return the quartiles of the Lab colour and of the texture outside the item in a square image."""
    side_px = len(bgr)
    margin_px, border_px = round(ITEM_MARGIN_RATIO * side_px), round(BORDER_RATIO * side_px)
    mask = np.zeros((side_px, side_px), np.uint8)
    if outline_px is not None:
        mask[:] = cv2.dilate(draw_item_mask(outline_px, side_px), np.ones((2 * margin_px + 1,) * 2, np.uint8))
    if outline_px is None or mask.all():
        mask[:] = 0
        mask[border_px:-border_px, border_px:-border_px] = 255
    lab = cv2.cvtColor(bgr, cv2.COLOR_BGR2Lab).astype(np.float32)
    planes = np.dstack([lab, np.log1p(np.abs(cv2.Laplacian(lab[..., 0], -1)))])
    return np.asarray(np.percentile(planes[mask == 0], (25, 50, 75), axis=0).ravel())


def measure_background_accuracy(backgrounds: FloatArray, class_ids: IntArray, folds: IntArray) -> float:
    """Return the cross-validated balanced accuracy of a classifier that receives only `describe_background`."""
    vectors = (backgrounds - backgrounds.mean(axis=0)) / (backgrounds.std(axis=0) + 0.1)
    scores = predict_out_of_fold(vectors[:, None], class_ids, folds, [RIDGE_PENALTY])[0]
    return compute_balanced_accuracy(class_ids, scores[:, 0].argmax(axis=1))


def is_background_predictive(accuracy: float, class_ids: IntArray) -> bool:
    """Return whether `accuracy` is above chance by a margin that is both large and significant."""
    counts = np.bincount(class_ids)
    chance = 1 / len(counts)
    standard_error = chance * np.sqrt((chance * (1 - chance) / counts).sum())
    return bool(accuracy - chance >= max(MIN_GAIN_OVER_CHANCE * (1 - chance), MIN_STANDARD_ERRORS * standard_error))
