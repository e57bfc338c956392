"""Estimate belt motion from the images, for recordings that have no odometer.

Each thumbnail is matched against a key frame on the changed pixels only, so static areas (the machine frame, the floor,
a textureless belt) have no influence, however large they are. The key frame is replaced only after a minimum shift, so
slow motion accumulates and a duplicate frame has no effect. If several shifts match, as on a periodic surface, the one
nearest the predicted shift is selected.
"""

from math import ceil

import cv2
import numpy as np

from edge.core.arrays import FloatArray, ImageArray

THUMBNAIL_PIXELS = 15_000
SEARCH_RADIUS_FRACTION = 0.22  # the largest shift searched, as a fraction of the image's longer side
KEY_FRAME_SHIFT = 3  # thumbnail pixels
CHANGE_THRESHOLD_LEVELS = 5.0
MIN_CHANGED_PIXELS = 6
MAX_EXTRAPOLATED_FRAMES = 3
MAX_EXTRAPOLATED_SHIFT = 4.5  # thumbnail pixels
MIN_SECOND_MOTION_LEVELS = 20.0  # the change that the belt's shift must leave unexplained


class VisualOdometry:
    """With `finds_second_motion`, the change that the belt's shift does not explain is searched for another shift."""

    def __init__(self, width_px: int, height_px: int, *, finds_second_motion: bool = False) -> None:
        self._finds_second_motion = finds_second_motion
        self.second_velocity_px = np.zeros(2)  # per frame; zero unless two consecutive measurements agree on it
        self.change_levels = 0.0  # the largest change in the last measurement
        self.median_change_levels = 0.0
        self.is_matched = True  # False if no shift explained that change
        self._second_velocity = np.zeros(2)
        self._key_frame_age = 0  # in frames
        self._downscale_factor = max(1, round((width_px * height_px / THUMBNAIL_PIXELS) ** 0.5))
        self._thumbnail_size = (max(1, width_px // self._downscale_factor), max(1, height_px // self._downscale_factor))
        self._search_radii = [
            max(2, min(int(SEARCH_RADIUS_FRACTION * max(self._thumbnail_size)), side // 2))
            for side in self._thumbnail_size
        ]
        self._padded_shape = tuple(  # multiples of 8: an odd length takes a third longer than the next such multiple
            8 * cv2.getOptimalDFTSize(ceil((self._thumbnail_size[axis] + self._search_radii[axis]) / 8))
            for axis in (1, 0)
        )
        self._shifts = np.meshgrid(*(np.arange(-radius, radius + 1, dtype=np.float32) for radius in self._search_radii))
        self._window = np.ix_(*(np.arange(-radius, radius + 1) for radius in self._search_radii[::-1]))
        self._key_frame: FloatArray | None = None
        self._key_spectra: list[FloatArray] = []
        self._key_offset, self._shift, self._velocity = np.zeros((3, 2))
        self._extrapolated_count = 0
        self._is_steady = False  # the last two measurements agreed on the velocity
        self._previous_thumbnail = np.empty(0, np.float32)
        self._ones_spectrum = self._compute_spectrum(np.ones(self._thumbnail_size[::-1], np.float32))

    @property
    def velocity_px(self) -> FloatArray:
        """The (x, y) shift per frame."""
        return np.asarray(self._velocity * self._downscale_factor)

    def skip_frames(self, frame_count: int) -> None:
        """Assume a constant velocity over `frame_count` frames that cannot be measured, up to the next frame."""
        self._shift = self._shift + self._velocity * (frame_count + self._extrapolated_count)
        self._extrapolated_count = 0
        self._key_frame = None

    def extrapolate_offset_px(self) -> FloatArray | None:
        """Return the next frame's offset by dead reckoning, or None unless the motion is slow and steady."""
        speed = np.abs(self._velocity).max()
        if (
            not self._is_steady
            or self._key_frame is None
            or self._extrapolated_count >= MAX_EXTRAPOLATED_FRAMES
            or speed * (self._extrapolated_count + 2) > MAX_EXTRAPOLATED_SHIFT
        ):
            return None
        self._extrapolated_count += 1
        return np.asarray(
            (self._key_offset + self._shift + self._velocity * self._extrapolated_count) * self._downscale_factor
        )

    def measure_offset_px(self, luma: ImageArray, *, was_extrapolated: bool = False) -> FloatArray:
        """Return the belt's (x, y) displacement since the first frame.

        `was_extrapolated` means that `extrapolate_offset_px` has already returned an offset for this frame.
        """
        frame_count = self._extrapolated_count if was_extrapolated else self._extrapolated_count + 1
        self._extrapolated_count = 0
        self._key_frame_age += frame_count
        self.change_levels = 0.0
        self.is_matched = True
        thumbnail = self._create_thumbnail(luma)
        if self._key_frame is None:
            self._set_key_frame(thumbnail)
        elif cv2.norm(thumbnail, self._previous_thumbnail, cv2.NORM_INF) > CHANGE_THRESHOLD_LEVELS / 2:
            self._update_shift(thumbnail, self._key_frame, frame_count)
        elif frame_count > 1:  # the belt has stopped; a single unchanged frame may be a duplicate
            self._velocity = np.zeros(2)
            self._is_steady = False
        return np.asarray((self._key_offset + self._shift) * self._downscale_factor)

    def _create_thumbnail(self, luma: ImageArray) -> FloatArray:
        cropped = luma[
            : self._thumbnail_size[1] * self._downscale_factor, : self._thumbnail_size[0] * self._downscale_factor
        ]
        resized = cv2.resize(cropped, self._thumbnail_size, interpolation=cv2.INTER_AREA).astype(np.float32)
        return cv2.GaussianBlur(resized, (5, 5), 0.9)

    def _update_shift(self, thumbnail: FloatArray, key_frame: FloatArray, frame_count: int) -> None:
        """Update the shift and velocity from a thumbnail taken `frame_count` frames after the last measurement."""
        self._previous_thumbnail = thumbnail
        normalized = _match_illumination(thumbnail, key_frame)
        change = cv2.absdiff(normalized, key_frame)
        self.change_levels = float(change.max())
        self.median_change_levels = float(np.sort(change[::6, ::6], axis=None)[change[::6, ::6].size // 2])
        change_mask = (change > max(CHANGE_THRESHOLD_LEVELS, 0.15 * self.change_levels)).astype(np.float32)
        if change_mask.sum() < MIN_CHANGED_PIXELS:
            self._is_steady = False
            return
        shift = self._find_best_shift(normalized, change_mask, self._shift + self._velocity * frame_count)
        if shift is None:  # an object appeared or disappeared, or the lighting changed, without translation
            self.is_matched = False
            if self._is_steady:
                self._shift = self._shift + self._velocity * frame_count
            self._is_steady = False
            self._set_key_frame(thumbnail)
            return
        velocity = (shift - self._shift) / frame_count
        self._is_steady = bool(np.abs(velocity - self._velocity).max() < 0.3 * np.abs(velocity).max())
        self._velocity = velocity
        self._shift = shift
        if np.abs(shift).max() >= KEY_FRAME_SHIFT:
            if self._finds_second_motion:
                self._update_second_velocity(normalized, key_frame, change)
            self._set_key_frame(thumbnail)

    def _update_second_velocity(self, thumbnail: FloatArray, key_frame: FloatArray, change: FloatArray) -> None:
        translation = np.column_stack([np.eye(2), self._shift])
        shifted = cv2.warpAffine(
            key_frame, translation, self._thumbnail_size, dst=thumbnail.copy(), borderMode=cv2.BORDER_TRANSPARENT
        )
        residual = np.minimum(cv2.absdiff(thumbnail, shifted), change)
        mask = (residual > max(MIN_SECOND_MOTION_LEVELS, 0.4 * self.change_levels)).astype(np.float32)
        shift = None
        if mask.sum() >= 2 * MIN_CHANGED_PIXELS:
            shift = self._find_best_shift(thumbnail, mask, self._second_velocity * self._key_frame_age)
        velocity = np.zeros(2) if shift is None else shift / self._key_frame_age
        is_confirmed = np.abs(velocity - self._second_velocity).max() < 0.3 * np.abs(velocity).max()
        self.second_velocity_px = velocity * self._downscale_factor * is_confirmed
        self._second_velocity = velocity

    def _set_key_frame(self, thumbnail: FloatArray) -> None:
        self._key_frame = self._previous_thumbnail = thumbnail
        self._key_frame_age = 0
        self._key_offset = self._key_offset + self._shift
        self._shift = np.zeros(2)
        self._key_spectra = [self._compute_spectrum(thumbnail - 128), self._compute_spectrum((thumbnail - 128) ** 2)]

    def _find_best_shift(
        self, thumbnail: FloatArray, change_mask: FloatArray, expected: FloatArray
    ) -> FloatArray | None:
        """Return the sub-pixel shift from the key frame, or None if no shift explains the change."""
        cost = self._compute_shift_costs(thumbnail - 128, change_mask)
        zero_shift_cost = cost[self._search_radii[1], self._search_radii[0]]
        prediction_error = np.hypot(self._shifts[0] - float(expected[0]), self._shifts[1] - float(expected[1]))
        is_local_minimum = cost <= cv2.erode(cost, np.ones((3, 3), np.uint8))
        is_local_minimum[[0, -1]] = is_local_minimum[:, [0, -1]] = False
        ranked = np.where(
            is_local_minimum, (cost + 0.1 * zero_shift_cost) * (1 + prediction_error / (prediction_error + 6)), np.inf
        )
        y, x = np.unravel_index(ranked.argmin(), ranked.shape)
        if not is_local_minimum[y, x]:
            return None
        patch = cost[y - 1 : y + 2, x - 1 : x + 2].astype(float)
        profiles = np.array([patch[1], patch[:, 1]])
        curvature = np.maximum((profiles[:, 0] + profiles[:, 2]) / 2 - profiles[:, 1], 1e-6)
        subpixel_offset = (profiles[:, 0] - profiles[:, 2]) / (4 * curvature)
        residual = cost[y, x] - curvature @ subpixel_offset**2
        return np.array([x, y]) - self._search_radii + subpixel_offset if residual < 0.6 * zero_shift_cost else None

    def _compute_shift_costs(self, thumbnail: FloatArray, change_mask: FloatArray) -> FloatArray:
        """Compute, for every shift of the key frame, the mean squared difference over the changed pixels in view."""
        key_frame, key_frame_squared = self._key_spectra
        mask_spectrum = self._compute_spectrum(change_mask)
        weighted = change_mask * thumbnail
        total: FloatArray = cv2.mulSpectrums(
            self._compute_spectrum(weighted * thumbnail), self._ones_spectrum, 0, conjB=True
        )
        total += cv2.mulSpectrums(mask_spectrum, key_frame_squared, 0, conjB=True)
        total -= 2 * cv2.mulSpectrums(self._compute_spectrum(weighted), key_frame, 0, conjB=True)
        overlap_count = self._invert_spectrum(cv2.mulSpectrums(mask_spectrum, self._ones_spectrum, 0, conjB=True))
        cost = np.maximum(self._invert_spectrum(total), 0) / np.maximum(overlap_count, 1)
        zero_shift_cost = cost[self._search_radii[1], self._search_radii[0]]
        # Penalise a shift that moves most of the changed pixels out of the image.
        return np.asarray(
            cost + zero_shift_cost * np.maximum(1 - overlap_count / (0.6 * float(change_mask.sum())), 0), np.float32
        )

    def _compute_spectrum(self, plane: FloatArray) -> FloatArray:
        padded = np.zeros(self._padded_shape, np.float32)
        padded[: plane.shape[0], : plane.shape[1]] = plane
        return cv2.dft(padded, nonzeroRows=plane.shape[0])

    def _invert_spectrum(self, spectrum: FloatArray) -> FloatArray:
        """Invert a correlation spectrum and crop it to the search window."""
        return np.asarray(cv2.idft(spectrum, flags=cv2.DFT_REAL_OUTPUT | cv2.DFT_SCALE)[self._window])


def _match_illumination(thumbnail: FloatArray, key_frame: FloatArray) -> FloatArray:
    """Scale each row of `thumbnail` to the brightness of `key_frame`.

    That removes auto-exposure and flicker, which a rolling shutter turns into bands.
    """
    ratios = np.sort((key_frame[:, ::3] + 8) / (thumbnail[:, ::3] + 8), axis=1)
    gains = cv2.medianBlur(np.ascontiguousarray(ratios[:, ratios.shape[1] // 2, None]), 5)
    mean_gain = np.median(gains)
    gains = cv2.GaussianBlur(np.clip(gains, mean_gain / 2, 2 * mean_gain), (1, 5), 1, borderType=cv2.BORDER_REPLICATE)
    return np.asarray((thumbnail + 8) * gains - 8)
