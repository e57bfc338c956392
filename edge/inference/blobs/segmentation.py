"""Separates the items in one crop from the background and from their shadows."""

from collections.abc import Iterator

import cv2
import numpy as np

from edge.core.arrays import BoolArray, FloatArray, ImageArray
from edge.inference.blobs.background import BLACK_OFFSET, KERNEL, Background, Contrast
from edge.inference.blobs.edges import LOCAL_KERNEL, LightnessEdges, compute_quantile
from edge.inference.blobs.shapes import compute_distances, compute_irregularity

BACKGROUND_CONTRAST_RATIO = 0.15  # of the highest contrast nearby: a pixel with less is certainly background

MIN_MARKER_SIGNIFICANCE = 1.3
MIN_CHROMATICITY = 0.025
SHADOW_TINT = 0.13  # the chromaticity that a fully dark shadow can gain from ambient and reflected light
HALO_CHROMA_RATIO = 0.3  # of the crop's typical chroma
LOCAL_MARKER_RATIO = 0.4  # of the highest chroma nearby
LIGHT_MARKER_RATIO = 0.7  # of the crop's peak contrast
MAX_SHADOW_DARKNESS = 0.68

MAX_MARK_CONTRAST = 40  # gray levels
MAX_MARK_CONTRAST_RATIO = 0.45
MAX_MARK_CHROMA_RATIO = 0.45

SHADOW_EDGE_WEIGHT = 0.15  # of a darkening edge against a colour edge, where colour identifies the item

MIN_COLOURED_SHARE = 0.45  # a smaller coloured part is a marking on a neutral item
MIN_NEUTRAL_SHARE = 0.03  # a neutral part under both of these is not worth a second watershed
MIN_NEUTRAL_AREA_PX = 30
MAX_ITEM_ASPECT_RATIO = 4
MIN_NEIGHBOUR_RADIUS_RATIO = 0.55
MIN_SHAPE_GAIN = 0.015
MAX_IRREGULARITY = 0.08  # a kidney bean has 0.06, and a crescent over 0.2

_ITEM_LABEL = 2  # the background is 1


def segment_items(contrast: Contrast, background: Background, is_candidate: BoolArray) -> ImageArray:
    """Return the binary mask of the items among the `is_candidate` pixels.

    A pixel that is lighter than the background, or of another colour, is on an item. One that is only darker may be
    in a shadow: it is on an item if sharp edges enclose it. A watershed puts the boundary on the strongest edge.
    """
    significance = background.compute_significance(contrast)
    is_significant = is_candidate & (significance > 1)
    if not is_significant.any():
        return is_significant.astype(np.uint8)
    is_unknown = is_significant & (significance > BACKGROUND_CONTRAST_RATIO * cv2.dilate(significance, LOCAL_KERNEL))
    edges = LightnessEdges(contrast.lightness, background, is_unknown)
    coloured = _find_coloured_markers(contrast, background, is_unknown, edges)
    coloured_mask = _flood_markers(contrast, coloured, is_unknown, SHADOW_EDGE_WEIGHT)
    min_neutral_area = min(MIN_NEUTRAL_SHARE * cv2.countNonZero(coloured_mask), MIN_NEUTRAL_AREA_PX)
    remainder = cv2.erode(is_unknown.view(np.uint8), KERNEL) > coloured_mask
    if np.count_nonzero(remainder) <= min_neutral_area:
        return coloured_mask
    neutral = _find_neutral_markers(contrast, is_unknown, edges)
    if np.count_nonzero(neutral > coloured_mask) <= min_neutral_area:
        return coloured_mask
    return _select_masks(coloured_mask, _flood_markers(contrast, coloured | neutral, is_unknown, 1) | coloured_mask)


def is_faint_mark(lightness: FloatArray, chroma: FloatArray, item_contrast: float) -> BoolArray:
    """Return where a contrast has the background's hue and is far below `item_contrast`: a stain or a shadow."""
    magnitude = np.abs(lightness)
    is_faint = magnitude < min(MAX_MARK_CONTRAST, MAX_MARK_CONTRAST_RATIO * item_contrast)
    return np.asarray(is_faint & (chroma < MAX_MARK_CHROMA_RATIO * magnitude))


def _find_coloured_markers(
    contrast: Contrast, background: Background, is_unknown: BoolArray, edges: LightnessEdges
) -> ImageArray:
    """Return the pixels whose contrast neither a shadow nor glare explains."""
    lightness, chroma, level = contrast
    darkness = np.maximum(-lightness, 0) / (level + BLACK_OFFSET)
    tint = (MIN_CHROMATICITY + SHADOW_TINT * darkness) * (level + lightness + BLACK_OFFSET)
    is_marker = chroma > np.maximum(tint, MIN_MARKER_SIGNIFICANCE * background.chroma_threshold)
    is_marker &= is_unknown
    if is_marker.any():  # an item tints the ground around it
        is_marker &= chroma > HALO_CHROMA_RATIO * compute_quantile(chroma[is_marker], 0.5)
        is_marker &= chroma > LOCAL_MARKER_RATIO * cv2.dilate(chroma, LOCAL_KERNEL)
    if not edges.are_diffuse:
        min_lightness = MIN_MARKER_SIGNIFICANCE * background.lightness_threshold
        is_marker |= is_unknown & (lightness > max(min_lightness, LIGHT_MARKER_RATIO * edges.peak_contrast))
    return cv2.erode(is_marker.view(np.uint8), KERNEL)


def _find_neutral_markers(contrast: Contrast, is_unknown: BoolArray, edges: LightnessEdges) -> ImageArray:
    """Return the pixels that are too dark for a shadow, or that sharp edges enclose."""
    markers = edges.find_enclosed_pixels(sharp_only=True)
    if cv2.countNonZero(markers) < edges.core_area / 4 and not edges.are_diffuse:  # the item is out of focus
        markers = edges.find_enclosed_pixels(sharp_only=False)
    peak_contrast = compute_quantile(cv2.magnitude(contrast.lightness, contrast.chroma)[is_unknown], 0.9)
    markers &= ~is_faint_mark(contrast.lightness, contrast.chroma, peak_contrast)
    is_black = contrast.lightness < -MAX_SHADOW_DARKNESS * (contrast.level + BLACK_OFFSET)
    return np.asarray(markers | cv2.erode((is_black & is_unknown).view(np.uint8), KERNEL))


def _flood_markers(contrast: Contrast, markers: ImageArray, is_unknown: BoolArray, dark_weight: float) -> ImageArray:
    """Return the mask that a watershed grows from `markers` into the `is_unknown` pixels."""
    if not markers.any():
        return markers
    lightness = np.maximum(contrast.lightness, contrast.lightness * np.float32(dark_weight))
    planes = [contrast.chroma * np.float32(1.5), lightness, -lightness]
    relief = cv2.convertScaleAbs(np.maximum(cv2.merge(planes), 0))
    labels = (~is_unknown).astype(np.int32) + _ITEM_LABEL * markers
    padding = (1, 1, 1, 1, cv2.BORDER_REPLICATE)  # the watershed overwrites its outermost pixels
    labels = cv2.watershed(cv2.copyMakeBorder(relief, *padding), cv2.copyMakeBorder(labels, *padding))[1:-1, 1:-1]
    # A boundary pixel joins the side that it resembles more.
    mask = (labels == _ITEM_LABEL).astype(np.uint8)
    strength = cv2.magnitude(planes[0], lightness)
    middle = (cv2.dilate(strength, KERNEL) + cv2.erode(strength, KERNEL)) / 2
    mask[(labels < 0) & (strength > middle)] = 1
    return np.asarray(mask)


def _select_masks(coloured_mask: ImageArray, full_mask: ImageArray) -> ImageArray:
    """Add the neutral parts of `full_mask` to `coloured_mask`, except for those that are hard shadows.

    A shadow is a crescent, which makes its item less regular. An item's neutral part completes it.
    """
    if not coloured_mask.any():
        return full_mask
    for window, component in _iterate_components(full_mask):
        coloured: ImageArray = coloured_mask[window] & component
        is_marking = cv2.countNonZero(coloured) < MIN_COLOURED_SHARE * cv2.countNonZero(component)
        max_irregularity = min(compute_irregularity(coloured) - MIN_SHAPE_GAIN, MAX_IRREGULARITY)
        is_completed = compute_irregularity(component) < max_irregularity
        if is_marking or (is_completed and _is_single_item(component)):
            coloured_mask[window] |= component
    # A broad, regular remainder is a neutral item. The dilation keeps it apart from its coloured neighbour.
    remainder = cv2.morphologyEx((full_mask > cv2.dilate(coloured_mask, KERNEL)).view(np.uint8), cv2.MORPH_OPEN, KERNEL)
    min_radius_px = MIN_NEIGHBOUR_RADIUS_RATIO * compute_distances(coloured_mask).max()
    for window, component in _iterate_components(remainder):
        if compute_distances(component).max() > min_radius_px and compute_irregularity(component) < MAX_IRREGULARITY:
            coloured_mask[window] |= component
    return coloured_mask


def _is_single_item(mask: ImageArray) -> bool:
    radius_px = compute_distances(mask).max()
    return bool(cv2.countNonZero(mask) < MAX_ITEM_ASPECT_RATIO * np.pi * radius_px**2)


def _iterate_components(mask: ImageArray) -> Iterator[tuple[tuple[slice, slice], ImageArray]]:
    """Yield the bounding window of each connected component, and its mask in that window."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask)
    for label, (left, top, width, height, _) in enumerate(stats[1:].tolist(), 1):
        window = np.s_[top : top + height, left : left + width]
        yield window, (labels[window] == label).view(np.uint8)
