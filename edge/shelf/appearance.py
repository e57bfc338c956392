"""Compares a cap's area in the reference with the same area in a new image, to decide whether the cap is still there.

The comparison is with the cap itself, so it needs no image of the ground under it. Mycelium can be as bright as a cap,
but it has neither the cap's smooth top nor its shaded rim.
"""

from typing import NamedTuple

import cv2
import numpy as np

from edge.core.arrays import BoolArray, FloatArray, ImageArray

PATCH_RADIUS_PX = 11  # a cap's radius after resampling
TEMPLATE_RATIO = 1.1  # of the radius, so that the template contains the rim
INTERIOR_RATIO = 0.7
SEARCH_PX = 4  # in the patch: the cap may have leant, or been pushed
GROWTH_RATIOS = (1, 1.15)
FLAT_VARIANCE = 25.0  # a patch with less variance has no structure to compare
NEW_SURFACE_SIMILARITY_MARGIN = 0.13  # a rim alone gives a high similarity, whatever it surrounds
MAX_LOCAL_GAIN = 2.0  # of a shadow or a patch of sunlight
MAX_BRIGHTNESS_RATIO = 1.7
MAX_ROUGHNESS_RATIO = 2.0
GROUND_ROUGHNESS_RATIO = 3.5
CERTAIN_SIMILARITY = 0.96

_TEMPLATE_HALF_PX = round(TEMPLATE_RATIO * PATCH_RADIUS_PX)
_RADII = np.hypot(*np.mgrid[-_TEMPLATE_HALF_PX : _TEMPLATE_HALF_PX + 1, -_TEMPLATE_HALF_PX : _TEMPLATE_HALF_PX + 1])
_RADII /= PATCH_RADIUS_PX


class AppearanceChange(NamedTuple):
    similarity: float  # of the structure at the best alignment: 1 if identical, 0 if unrelated
    brightness_ratio: float  # of the cap's interior, new over old
    roughness_ratio: float  # of the fine texture in the cap's interior, new over old

    def has_vanished(self, min_similarity: float) -> bool:
        if self.roughness_ratio > GROUND_ROUGHNESS_RATIO:
            return self.similarity < CERTAIN_SIMILARITY
        has_new_surface = (
            self.roughness_ratio > MAX_ROUGHNESS_RATIO
            or not 1 / MAX_BRIGHTNESS_RATIO < self.brightness_ratio < MAX_BRIGHTNESS_RATIO
        )
        return self.similarity < min_similarity + NEW_SURFACE_SIMILARITY_MARGIN * has_new_surface


def measure_appearance_change(
    reference: ImageArray, image: FloatArray, disc_px: FloatArray, ignored_mask: BoolArray
) -> AppearanceChange | None:
    """Compare the cap at `disc_px` (x, y and radius) outside `ignored_mask`. Return None if too little remains."""
    x_px, y_px, radius_px = disc_px.tolist()
    half_px = round(radius_px * max(GROWTH_RATIOS) * (TEMPLATE_RATIO + SEARCH_PX / PATCH_RADIUS_PX)) + 3
    before, after, is_ignored = (
        cv2.getRectSubPix(array, (2 * half_px + 1,) * 2, (x_px, y_px), patchType=cv2.CV_32F)
        for array in (reference, image, ignored_mask.view(np.uint8))
    )
    is_usable = _resample_patch(is_ignored, radius_px, _TEMPLATE_HALF_PX) < 0.02
    mask, interior = is_usable & (_RADII <= TEMPLATE_RATIO), is_usable & (_RADII <= INTERIOR_RATIO)
    if interior.sum() < 0.2 * np.pi * (INTERIOR_RATIO * PATCH_RADIUS_PX) ** 2:
        return None
    template = _resample_patch(before, radius_px, _TEMPLATE_HALF_PX)
    similarity, growth_ratio, window = max(
        (_find_best_window(template, mask, after, radius_px, ratio) for ratio in GROWTH_RATIOS),
        key=lambda result: result[0],
    )

    def compare_interiors(old: FloatArray, new: FloatArray, offset: float) -> float:
        old_values = _resample_patch(old, radius_px, _TEMPLATE_HALF_PX)[interior]
        new_values = _resample_patch(new, growth_ratio * radius_px, _TEMPLATE_HALF_PX + SEARCH_PX)[window][interior]
        return float((new_values.mean() + offset) / (old_values.mean() + offset))

    return AppearanceChange(
        similarity,
        compare_interiors(before, after, 5),
        compare_interiors(compute_roughness(before), compute_roughness(after), 0.004),
    )


def compute_roughness(image: FloatArray) -> FloatArray:
    """Return the magnitude of the finest detail at each pixel, relative to the local brightness."""
    smoothed = cv2.GaussianBlur(image, (5, 5), 0)
    return np.asarray(np.abs(image - smoothed) / (smoothed + 30))


def _find_best_window(
    template: FloatArray, mask: BoolArray, crop: FloatArray, radius_px: float, growth_ratio: float
) -> tuple[float, float, tuple[slice, slice]]:
    """Return the highest similarity of `template` to a window of `crop`, with `growth_ratio` and that window."""
    patch = _resample_patch(crop, growth_ratio * radius_px, _TEMPLATE_HALF_PX + SEARCH_PX)
    windows = np.lib.stride_tricks.sliding_window_view(patch, template.shape)[:, :, mask]
    values = template[mask] - template[mask].mean()
    gains = np.clip((template[mask].mean() + 1) / (windows.mean(axis=2) + 1), 1 / MAX_LOCAL_GAIN, MAX_LOCAL_GAIN)
    covariances = gains * (windows @ values) / len(values)
    similarities = (2 * covariances + FLAT_VARIANCE) / (gains**2 * windows.var(axis=2) + values.var() + FLAT_VARIANCE)
    top, left = divmod(int(similarities.argmax()), similarities.shape[1])
    return float(similarities.max()), growth_ratio, np.s_[top : top + len(template), left : left + len(template)]


def _resample_patch(crop: FloatArray, radius_px: float, half_side_px: int) -> FloatArray:
    """Return the centre of the square `crop`, scaled so that `radius_px` becomes `PATCH_RADIUS_PX`."""
    side_px = max(round(len(crop) * PATCH_RADIUS_PX / radius_px), 1)
    interpolation = cv2.INTER_AREA if side_px < len(crop) else cv2.INTER_LINEAR
    resized = cv2.resize(crop, (side_px, side_px), interpolation=interpolation)
    return np.asarray(cv2.getRectSubPix(resized, (2 * half_side_px + 1,) * 2, ((side_px - 1) / 2,) * 2))
