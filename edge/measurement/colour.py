"""Colour features: the mean CIE L*a*b*, and the share of the surface within each named colour range.

Each item is sampled on a fixed grid, so its cost does not depend on its size. Pixels are taken to be sRGB.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from edge.config.colours import ColourRange
from edge.config.conditions import Interval
from edge.core.arrays import FloatArray, ImageArray
from edge.core.detections import Detections
from edge.core.frame import Frame
from edge.measurement.features import Feature, FeatureContext

GRID_SIDE = 32  # samples along each side of an item's bounding box
EDGE_MARGIN_PX = 2.0  # blur and chroma subsampling mix the background into pixels this close to the contour
MAX_MARGIN_RATIO = 0.4  # of area / perimeter, which is a quarter of a disc's diameter
MIN_HUE_SATURATION_PCT = 15  # the hue of a less saturated pixel is mostly noise
MAX_GRAY_CHANNEL_DIFFERENCE = 1  # rounding in the conversion from YUV
LAB_NAMES = ("lab_l", "lab_a", "lab_b")
_MAX_BATCH_SIZE = 256  # items; bounds the memory of the sample arrays
_FRACTION_BITS = 4  # of cv2.fillPoly's vertices
_LEVELS = np.arange(256) / 255
_LINEAR_LUT = np.where(_LEVELS <= 0.04045, _LEVELS / 12.92, ((_LEVELS + 0.055) / 1.055) ** 2.4).astype(np.float32)
_XYZ_FROM_BGR = np.array([[0.180423, 0.35758, 0.412453], [0.072169, 0.71516, 0.212671], [0.950227, 0.119193, 0.019334]])
_RELATIVE_XYZ_FROM_BGR = _XYZ_FROM_BGR / _XYZ_FROM_BGR.sum(axis=1, keepdims=True)  # relative to the D65 white
_LAB_FROM_COMPRESSED_XYZ = np.array([[0, 116, 0], [500, -500, 0], [0, 200, -200]])
_Array = NDArray[Any]


class ColourExtractor:
    """Features that need colour are NaN in a monochrome frame, whatever its pixel format."""

    def __init__(self, colours: Sequence[ColourRange] = ()) -> None:
        self._colours = colours
        self.features = (
            *(Feature(name, "", "inlier_mean", decimals=2) for name in LAB_NAMES),
            *(Feature(colour.feature_name, "%", "inlier_mean", decimals=2) for colour in colours),
        )

    def extract_features(self, frame: Frame, detections: Detections, context: FeatureContext) -> dict[str, FloatArray]:
        names = [feature.name for feature in self.features if feature.name in context.feature_names]
        columns = {name: np.full(len(detections), np.nan) for name in names}
        contours_px = context.contours_px
        for start in range(0, len(detections), _MAX_BATCH_SIZE):
            rows = slice(start, start + _MAX_BATCH_SIZE)
            for name, values in self._measure_contours(frame.get_bgr(), contours_px[rows], names).items():
                if name in columns:
                    columns[name][rows] = values
        return columns

    def _measure_contours(self, bgr: ImageArray, contours_px: FloatArray, names: Sequence[str]) -> dict[str, _Array]:
        samples, weights = sample_contours(bgr, contours_px)
        has_colour = _has_colour(bgr[::16, ::16]) or _has_colour(samples)
        columns: dict[str, _Array] = {}
        if not set(LAB_NAMES).isdisjoint(names):
            columns |= zip(
                LAB_NAMES if has_colour else LAB_NAMES[:1], _compute_mean_lab(samples, weights).T, strict=False
            )
        colours = [
            colour
            for colour in self._colours
            if colour.feature_name in names and (has_colour or not colour.needs_colour_camera)
        ]
        if colours:
            hsv = cv2.cvtColor(samples.astype(np.float32), cv2.COLOR_BGR2HSV)
            for colour in colours:
                share = (_match_colour_range(hsv, colour) * weights).sum(axis=1)
                columns[colour.feature_name] = np.minimum(100 * share, 100)
        return columns


def sample_contours(bgr: ImageArray, contours_px: FloatArray) -> tuple[_Array, _Array]:
    """Return (n, GRID_SIDE ** 2, 3) pixels from each contour's bounding box, and their (n, GRID_SIDE ** 2) weights.

    An item's weights sum to 1, and are 0 outside its contour or the image. They are NaN if no sample is inside.
    """
    count = len(contours_px)
    polygons_px = _inset_contours(np.nan_to_num(contours_px))
    origins_px = polygons_px.min(axis=1, keepdims=True)
    cells_px = np.maximum(polygons_px.max(axis=1, keepdims=True) - origins_px, 1) / GRID_SIDE
    # One mask holds all the grids, with an empty row and column around each. A sample is at its cell's centre.
    pitch = GRID_SIDE + 2
    vertices = (polygons_px - origins_px) / cells_px + 0.5
    vertices[..., 1] += pitch * np.arange(count)[:, None]
    mask = np.zeros((count * pitch, pitch), np.uint8)
    cv2.fillPoly(mask, list(np.rint(vertices * 2**_FRACTION_BITS).astype(np.int32)), (1,), shift=_FRACTION_BITS)
    # fillPoly includes the cells that an edge merely crosses. An item too thin for the erosion keeps them.
    eroded = cv2.erode(mask, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))).reshape(count, pitch, pitch)
    is_inside = np.where(eroded.any(axis=(1, 2), keepdims=True), eroded, mask.reshape(eroded.shape))[:, 1:-1, 1:-1]
    indices = np.floor(origins_px + cells_px * (np.arange(GRID_SIDE)[:, None] + 0.5))
    is_in_image = (indices >= 0) & (indices < bgr.shape[1::-1])
    weights = (is_inside & is_in_image[:, None, :, 0] & is_in_image[:, :, None, 1]).reshape(count, -1)
    positions = np.empty((count, GRID_SIDE, GRID_SIDE, 2), np.int16)
    indices = np.where(is_in_image, indices, 0)
    positions[..., 0], positions[..., 1] = indices[:, None, :, 0], indices[:, :, None, 1]
    samples = cv2.remap(bgr, positions.reshape(count, -1, 2), np.empty(0), cv2.INTER_NEAREST)
    with np.errstate(invalid="ignore"):
        return samples, weights / weights.sum(axis=1, keepdims=True, dtype=np.float32)


def _inset_contours(contours_px: FloatArray) -> FloatArray:
    """Move each vertex inwards along its normal, by EDGE_MARGIN_PX or, for a small item, less."""
    chords = np.roll(contours_px, -1, axis=1) - np.roll(contours_px, 1, axis=1)
    lengths = np.maximum(np.hypot(chords[..., 0], chords[..., 1]), 1e-9)
    signed_areas = (contours_px[..., 0] * chords[..., 1]).sum(axis=1) / 2
    margins_px = np.clip(MAX_MARGIN_RATIO * 2 * signed_areas / lengths.sum(axis=1), -EDGE_MARGIN_PX, EDGE_MARGIN_PX)
    return np.asarray(contours_px + chords[..., ::-1] * (-1, 1) * (margins_px[:, None] / lengths)[..., None])


def _has_colour(bgr: _Array) -> bool:
    blue, green, red = cv2.split(np.ascontiguousarray(bgr))
    return max(cv2.norm(blue, green, cv2.NORM_INF), cv2.norm(red, green, cv2.NORM_INF)) > MAX_GRAY_CHANNEL_DIFFERENCE


def _compute_mean_lab(samples: _Array, weights: _Array) -> _Array:
    """Return (n, 3) means. cv2.cvtColor would stall the first frame with items while it builds its Lab tables."""
    xyz: _Array = cv2.transform(cv2.LUT(samples, _LINEAR_LUT), _RELATIVE_XYZ_FROM_BGR)
    compressed = np.where(xyz > (6 / 29) ** 3, np.cbrt(xyz), xyz * (841 / 108) + 4 / 29)
    return np.asarray((weights[:, None] @ compressed)[:, 0] @ _LAB_FROM_COMPRESSED_XYZ.T - (16, 0, 0))


def _match_colour_range(hsv: _Array, colour: ColourRange) -> _Array:
    saturation_limits = colour.saturation_pct or ({"from": MIN_HUE_SATURATION_PCT} if colour.hue_deg else None)
    matches = np.ones(hsv.shape[:2], bool)
    for channel, (limits, scale) in enumerate(
        [(colour.hue_deg, 1), (saturation_limits, 100), (colour.brightness_pct, 100 / 255)]
    ):
        if limits:
            matches &= _match_limits(np.round(hsv[..., channel] * scale, 3), limits)
    return matches


def _match_limits(values: _Array, limits: Mapping[str, float]) -> _Array:
    """Return which values meet `limits`. Limits in descending order select the values outside them."""
    (lower, lower_side), (upper, upper_side) = interval = Interval.from_limits(limits)
    meets_lower = values > lower if lower_side > 0 else values >= lower
    meets_upper = values <= upper if upper_side > 0 else values < upper
    return np.asarray(meets_lower | meets_upper if interval.is_empty else meets_lower & meets_upper)
