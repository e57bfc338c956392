"""Finds an item again without the detector, by normalised correlation with its image from the last inference.

Points and vectors in the image are complex numbers, x + yj, in frame pixels.
"""

from functools import cached_property
from math import ceil, floor, log2
from typing import Literal, NamedTuple

import cv2
import numpy as np

from edge.core.arrays import FloatArray, ImageArray
from edge.core.roi import Roi

Appearance = Literal["item", "background", "occluder"]

MIN_TEMPLATE_SIDE_PX = 8  # a template is taken from the smallest pyramid level at which its item is this wide
MARGIN_RATIO = 0.12  # of the box's shorter side: the background that a template includes
PADDING_PX = 8  # around each level, so that a search window can extend beyond the ROI
MIN_VISIBLE_RATIO = 0.55  # of a template's area; with less inside the ROI, it is not searched for
MAX_CONTRAST_RATIO = 2.5  # correlation ignores contrast, so the texture of an empty belt could otherwise match


class ImagePyramid:
    """The ROI of one image at scales 1, 1/2, 1/4 and so on. Levels are computed on demand."""

    def __init__(self, image: ImageArray, roi: Roi) -> None:
        self.roi = roi
        self._levels = [roi.crop_image(image)]
        self._planes: dict[tuple[int, int], ImageArray] = {}

    def detach(self) -> None:
        """Copy the image, so that the pyramid stays valid after the frame's buffer is reused."""
        self._levels[0] = self._levels[0].copy()

    def get_level(self, level: int) -> ImageArray:
        """Return the image at scale 1 / 2**`level`, with shape (height, width, channels)."""
        while len(self._levels) <= level:
            image = self._levels[-1]
            width, height = max(image.shape[1] // 2, 1), max(image.shape[0] // 2, 1)
            even = image[: 2 * height, : 2 * width]
            self._levels.append(cv2.resize(even, (width, height), interpolation=cv2.INTER_AREA))
        return np.atleast_3d(self._levels[level])

    def get_padded_plane(self, level: int, channel: int) -> ImageArray:
        if (level, channel) not in self._planes:
            plane = cv2.extractChannel(self.get_level(level), channel)
            self._planes[level, channel] = cv2.copyMakeBorder(
                plane, PADDING_PX, PADDING_PX, PADDING_PX, PADDING_PX, cv2.BORDER_REPLICATE
            )
        return self._planes[level, channel]


class Match(NamedTuple):
    correlation: float  # 0 if there is no peak inside the search window
    centre_px: complex


class Template:
    """The image of the item at `centre_px` with `box_px`, in the colour channel that has the most contrast."""

    def __init__(self, pyramid: ImagePyramid, box_px: FloatArray, centre_px: complex) -> None:
        left, top, right, bottom = box_px.tolist()
        side_px = max(min(right - left, bottom - top), 1.0)
        self._level = max(floor(log2(side_px / MIN_TEMPLATE_SIDE_PX)), 0)
        self._factor = factor = 2**self._level
        image = pyramid.get_level(self._level)
        margin_px = MARGIN_RATIO * side_px
        roi = pyramid.roi
        x = min(max(floor((left - margin_px - roi.left) / factor), 0), image.shape[1] - 1)
        y = min(max(floor((top - margin_px - roi.top) / factor), 0), image.shape[0] - 1)
        end_x = max(ceil((right + margin_px - roi.left) / factor), x + 1)
        end_y = max(ceil((bottom + margin_px - roi.top) / factor), y + 1)
        self._patch = image[y:end_y, x:end_x].copy()
        deviations = cv2.meanStdDev(self._patch)[1].ravel()
        self._channel = int(deviations.argmax())
        self._deviation = float(deviations[self._channel])
        self._plane = np.ascontiguousarray(self._patch[..., self._channel])
        self._anchor_px = centre_px - factor * complex(x, y)  # the centre, if the patch were at the level's origin

    def find_match(self, pyramid: ImagePyramid, expected_px: complex, radius_px: complex) -> Match | None:
        """Return the best match within `radius_px` (x + yj) of `expected_px`, or None if that is outside the ROI.

        Of two similar peaks, the nearer is returned.
        """
        plane = pyramid.get_padded_plane(self._level, self._channel)
        origin = (expected_px - self._anchor_px) / self._factor
        x, y = round(origin.real), round(origin.imag)
        height, width = self._plane.shape
        crop_x, crop_y = max(-x, 0), max(-y, 0)
        width = min(width, plane.shape[1] - 2 * PADDING_PX - x) - crop_x
        height = min(height, plane.shape[0] - 2 * PADDING_PX - y) - crop_y
        if width <= 0 or width * height < MIN_VISIBLE_RATIO * self._plane.size:
            return None
        x += crop_x + PADDING_PX
        y += crop_y + PADDING_PX
        radius_x, radius_y = ceil(radius_px.real / self._factor) + 1, ceil(radius_px.imag / self._factor) + 1
        left, top = max(x - radius_x, 0), max(y - radius_y, 0)
        window = plane[top : y + height + radius_y, left : x + width + radius_x]
        template = self._plane[crop_y : crop_y + height, crop_x : crop_x + width]
        correlations = cv2.matchTemplate(window, template, cv2.TM_CCOEFF_NORMED)
        row_count, column_count = correlations.shape
        ranked = correlations
        if radius_x > width or radius_y > height:  # the window can hold several items
            rows, columns = np.ogrid[top - y : top - y + row_count, left - x : left - x + column_count]
            ranked = correlations - np.float32(0.2 / max(radius_x, radius_y)) * np.hypot(rows, columns)
        column, row = cv2.minMaxLoc(ranked)[3]
        deviation = cv2.meanStdDev(window[row : row + height, column : column + width])[1].item()
        has_contrast = self._deviation / MAX_CONTRAST_RATIO < deviation < self._deviation * MAX_CONTRAST_RATIO
        if not (has_contrast and 0 < column < column_count - 1 and 0 < row < row_count - 1):
            return Match(0.0, expected_px)
        peak = complex(
            left + column - crop_x - PADDING_PX + _locate_peak(*correlations[row, column - 1 : column + 2].tolist()),
            top + row - crop_y - PADDING_PX + _locate_peak(*correlations[row - 1 : row + 2, column].tolist()),
        )
        return Match(correlations.item(row, column), self._anchor_px + self._factor * peak)

    def classify_position(self, pyramid: ImagePyramid, centre_px: complex) -> Appearance:
        """Return whether the image at `centre_px` has the item's colour, that of its surroundings, or another."""
        height, width, channel_count = self._patch.shape
        origin = (centre_px - self._anchor_px) / self._factor
        x, y = round(origin.real) + width // 3, round(origin.imag) + height // 3
        core_width, core_height = width - 2 * (width // 3), height - 2 * (height // 3)
        core = pyramid.get_level(self._level)[max(y, 0) :, max(x, 0) :][:core_height, :core_width]
        if min(x, y) < 0 or core.shape[:2] != (core_height, core_width):
            return "occluder"
        item_colour, border_colours, contrast = self._colours
        if np.abs(item_colour - cv2.mean(core)[:channel_count]).max() < 0.2 * contrast:
            return "item"
        # Each pixel is compared separately, since the belt may have a pattern. The light may differ across the image.
        distances = np.abs(core.reshape(-1, 1, channel_count) - border_colours).max(axis=2)
        tolerances = np.maximum(0.15 * contrast, 0.3 * border_colours.max(axis=1))
        # A cover may lie along one side of the border.
        is_background = (distances < tolerances).mean(axis=1) > 0.4
        return "background" if is_background.mean() > 0.6 else "occluder"

    @cached_property
    def _colours(self) -> tuple[FloatArray, FloatArray, float]:
        """The item's colour, the colours of the background on the border, and the contrast between them."""
        patch = self._patch
        height, width, channel_count = patch.shape
        core = patch[height // 3 : height - height // 3, width // 3 : width - width // 3]
        item_colour = np.array(cv2.mean(core)[:channel_count])
        border = np.vstack([patch[0], patch[-1], patch[:, 0], patch[:, -1]]).astype(float)
        contrasts = np.abs(border - item_colour).max(axis=1)
        # The rest of the border is on adjacent items.
        return item_colour, border[contrasts >= 0.5 * contrasts.max()], float(contrasts.max())


def _locate_peak(before: float, peak: float, after: float) -> float:
    """Return the offset of the vertex of the parabola through three samples."""
    curvature = 2 * peak - before - after
    return min(max((after - before) / (2 * curvature), -1.0), 1.0) if curvature > 1e-6 else 0.0
