"""Draws a classifier's label and heat map on a photo."""

from pathlib import Path

import cv2
import numpy as np

from edge.core.arrays import FloatArray, ImageArray
from edge.inference.classifier_crops import compute_crop_window
from edge.inference.classifier_locator import find_item_box
from edge.inference.classifier_spec import ClassifierSpec

from ..common.drawing import draw_label, get_grade_colour, write_image

MIN_VISIBLE_HEAT = 0.5  # where 1 is the threshold
MAX_OPACITY = 0.6


def draw_heat_map(bgr: ImageArray, heat_map: FloatArray, box_px: FloatArray | None = None) -> ImageArray:
    """Return `bgr` with the unusual parts in red. `heat_map` covers the crop around `box_px`, or the whole image."""
    size_px = np.array([bgr.shape[1], bgr.shape[0]], float)
    centre_px, window_px = (size_px / 2, size_px) if box_px is None else compute_crop_window(box_px)
    cell_px = np.ones(2) * window_px / len(heat_map)
    # A padded, strided convolution centres each cell on its first pixel, not on its middle.
    transform = np.column_stack([np.diag(cell_px), centre_px - window_px / 2])
    heat = cv2.warpAffine(heat_map.astype(np.float32), transform, (bgr.shape[1], bgr.shape[0]), flags=cv2.INTER_CUBIC)
    full_heat = max(1.0, float(heat_map.max()))  # so that the worst part stands out from the rest
    opacity = (MAX_OPACITY * ((heat / full_heat - MIN_VISIBLE_HEAT) / (1 - MIN_VISIBLE_HEAT)).clip(0, 1)).astype(
        np.float32
    )
    return cv2.blendLinear(np.full_like(bgr, (0, 0, 255)), bgr, opacity, 1 - opacity)


def write_annotated_photo(
    target: Path,
    bgr: ImageArray,
    file_name: str,
    spec: ClassifierSpec,
    label: str,
    score: float,
    heat_map: FloatArray | None,
) -> None:
    """Write the photo `bgr`, which was read from `file_name`, with its result."""
    if heat_map is not None:
        bgr = draw_heat_map(bgr, heat_map, find_item_box(bgr, spec.framing, file_name))
    font_scale = max(bgr.shape[1] / 600, 0.35)
    centre_px = (bgr.shape[1] / 2, 20 * font_scale)
    draw_label(bgr, f"{label} {score:.2f}", centre_px, get_grade_colour(label, spec.class_names), font_scale)
    write_image(target, bgr, "classify")
