"""Removes motion blur before tracing, by Wiener deconvolution along each item's direction of motion.

Where the exposure time is unknown, the smear is the one whose deconvolution gives the sparsest gradients.
"""

from collections import deque
from dataclasses import replace
from functools import cache
from math import ceil
from typing import NamedTuple

import cv2
import numpy as np

from edge.core.arrays import FloatArray, ImageArray
from edge.core.detections import Detections
from edge.core.frame import Frame

MIN_SMEAR_PX = 4.5  # the edge search tolerates a shorter smear
CAMERA_GAMMA = 2.2
LINEAR_WHITE_LEVEL = 200  # leaves room for the brightness that deconvolution restores
REGULARIZATION_WEIGHT = 0.006  # of the squared gradient
KERNEL_RADIUS_RATIO = 5  # of the smear
MAX_VELOCITY_DIFFERENCE = 0.12  # relative; items within it share one deconvolution
EXPOSURE_CHECK_INTERVAL = 16  # frames
# The estimate uses profiles along the motion, through some of the items.
MAX_SAMPLED_ITEM_COUNT = 4
PROFILE_OFFSETS = np.linspace(-0.3, 0.3, 5)  # as fractions of the item's extent across the motion
PROFILE_LENGTH_RATIO = 1.5  # of its extent along the motion
PROFILE_SAMPLE_COUNT = 128
SPECTRUM_SIZE = 256
PROFILE_SIGMA = 1.0  # samples
MIN_SPARSITY_GAIN = 1.2
MIN_SMEAR_SAMPLES = 4.5  # deconvolving a shorter smear also sharpens a sharp image
MAX_SMEAR_RATIO = 0.62  # of the smeared item's extent
# A short smear that is as long across the motion is defocus. A long one may be that of a diagonal edge.
MAX_DEFOCUS_PX, MIN_ANISOTROPY = 14.0, 1.3
_CANDIDATE_SMEARS = np.geomspace(3, MAX_SMEAR_RATIO * PROFILE_SAMPLE_COUNT / PROFILE_LENGTH_RATIO, 30)  # samples


class Exposure(NamedTuple):
    duration_s: float
    gamma: float = CAMERA_GAMMA  # blur is linear in the pixel values raised to this power


class ExposureEstimator:
    """Provides the exposure of each frame of one camera.

    Without a `configured` exposure, every frame is analysed. With one, only some are, in case the camera ignores it.
    """

    def __init__(self, configured: Exposure | None = None) -> None:
        self._configured = configured
        self._recent_exposures = deque([configured] * 3 if configured else [], maxlen=3)
        self._frame_count = 0

    def get_exposure(self, frame: Frame, boxes_px: FloatArray, velocities_px_s: FloatArray) -> Exposure | None:
        """Return None if the items are stationary or sharp."""
        if not velocities_px_s.any():
            return None
        if self._configured is None:
            return estimate_exposure(frame.get_luma(), boxes_px, velocities_px_s)
        if self._frame_count < 2 or self._frame_count % EXPOSURE_CHECK_INTERVAL == 0:
            estimate = estimate_exposure(frame.get_luma(), boxes_px, velocities_px_s)
            self._recent_exposures.append(estimate or self._configured)
        self._frame_count += 1
        return sorted(self._recent_exposures)[1]


class SharpFrame(NamedTuple):
    frame: Frame
    tracing_frame: Frame  # if restored, in linear light: a tone curve would displace the remaining soft edge
    detections: Detections  # shortened along the motion
    errors_px: FloatArray | None = None  # how far each detection may still be from the restored edge


def remove_motion_blur(
    frame: Frame, detections: Detections, velocities_px_s: FloatArray, exposure: Exposure | None
) -> SharpFrame:
    """Return a copy of `frame` with the smeared items restored, or `frame` itself if there are none."""
    speeds_px_s = np.hypot(velocities_px_s[:, 0], velocities_px_s[:, 1])
    if exposure is None or speeds_px_s.max() * exposure.duration_s < MIN_SMEAR_PX:
        return SharpFrame(frame, frame, detections)
    smears_px = velocities_px_s * exposure.duration_s
    lengths_px = speeds_px_s * exposure.duration_s
    is_pending = (lengths_px >= MIN_SMEAR_PX) & (lengths_px < detections.longer_sides_px)
    smears_px[~is_pending] = lengths_px[~is_pending] = 0
    image = frame.get_luma() if frame.pixel_format == "GREY" else frame.get_bgr()
    max_level = max(int(image.max()), 1)
    linear = cv2.LUT(image, (np.arange(256, dtype=np.float32) / max_level) ** np.float32(exposure.gamma))
    restored = linear.copy()
    while is_pending.any():
        index = is_pending.argmax()
        differences_px = np.linalg.norm(smears_px - smears_px[index], axis=1)
        is_similar = is_pending & (differences_px <= MAX_VELOCITY_DIFFERENCE * lengths_px[index])
        _restore_boxes(linear, restored, detections.boxes_px[is_similar], smears_px[is_similar].mean(axis=0))
        is_pending &= ~is_similar
    np.maximum(restored, 0, out=restored)
    images = (
        cv2.convertScaleAbs(restored, alpha=LINEAR_WHITE_LEVEL),
        cv2.convertScaleAbs(cv2.pow(restored, 1 / exposure.gamma), alpha=max_level),
    )
    linear_frame, sharp_frame = (Frame.from_image(image, frame.exposed_at_s, frame.sequence) for image in images)
    return SharpFrame(sharp_frame, linear_frame, _shorten_detections(detections, smears_px), lengths_px / 4)


def estimate_exposure(luma: ImageArray, boxes_px: FloatArray, velocities_px_s: FloatArray) -> Exposure | None:
    """Return the exposure that explains the smear of the fastest items, or None if they are sharp."""
    speeds_px_s = np.hypot(velocities_px_s[:, 0], velocities_px_s[:, 1])
    typical_speed_px_s = np.sort(speeds_px_s[speeds_px_s > 0])[np.count_nonzero(speeds_px_s) * 2 // 3]
    is_typical = np.abs(speeds_px_s / typical_speed_px_s - 1) <= MAX_VELOCITY_DIFFERENCE
    indices = np.flatnonzero(is_typical)[:MAX_SAMPLED_ITEM_COUNT]
    directions = velocities_px_s[indices] / speeds_px_s[indices, None]
    smear_px, gamma = _estimate_smear(luma, boxes_px[indices], directions)
    if smear_px < MIN_SMEAR_PX:
        return None
    if smear_px < MAX_DEFOCUS_PX:
        across_px, _ = _estimate_smear(luma, boxes_px[indices], directions[:, ::-1] * [-1, 1])
        if max(smear_px, across_px) < MIN_ANISOTROPY * min(smear_px, across_px):
            return None
    return Exposure(smear_px / float(speeds_px_s[indices].mean()), gamma)


def _estimate_smear(luma: ImageArray, boxes_px: FloatArray, directions: FloatArray) -> tuple[float, float]:
    """Return the length in pixels of the smear along `directions`, or 0, and the gamma in which it is linear."""
    profiles, window, step_px, extent_px = _sample_profiles(luma, boxes_px, directions)
    smears = _CANDIDATE_SMEARS[step_px * _CANDIDATE_SMEARS <= MAX_SMEAR_RATIO * extent_px]
    best_gain, best_estimate = MIN_SPARSITY_GAIN, (0.0, CAMERA_GAMMA)
    for gamma in (1.0, CAMERA_GAMMA):  # rendered and processed footage may be blurred after its tone curve
        spectra = np.fft.rfft(np.diff((profiles / 255) ** gamma) * window, SPECTRUM_SIZE)
        energies = np.fft.irfft(_create_candidate_filters()[: len(smears) + 1, None] * spectra) ** 2
        sparsities = (energies**2).sum(axis=(1, 2)) / (energies.sum(axis=(1, 2)) ** 2 + 1e-12)
        best = int(sparsities.argmax())
        if best and smears[best - 1] >= MIN_SMEAR_SAMPLES and sparsities[best] > best_gain * sparsities[0]:
            best_gain, best_estimate = sparsities[best] / sparsities[0], (float(smears[best - 1] * step_px), gamma)
    return best_estimate


def _sample_profiles(
    luma: ImageArray, boxes_px: FloatArray, directions: FloatArray
) -> tuple[FloatArray, FloatArray, float, float]:
    """Return the profiles, a window that keeps each item's own gradients, the sample step and the items' extent."""
    sides_px = np.maximum(boxes_px[:, 2:] - boxes_px[:, :2], 1)
    normals = directions[:, ::-1] * [-1, 1]
    lengths_px, widths_px = (np.linalg.norm(sides_px * axes, axis=1) for axes in (directions, normals))
    step_px = max(1.0, PROFILE_LENGTH_RATIO * float(lengths_px.max()) / PROFILE_SAMPLE_COUNT)
    along_px = (np.arange(PROFILE_SAMPLE_COUNT) - (PROFILE_SAMPLE_COUNT - 1) / 2) * step_px
    centres_px = (boxes_px[:, None, :2] + boxes_px[:, None, 2:]) / 2 - 0.5
    origins_px = centres_px + (widths_px[:, None] * normals)[:, None] * PROFILE_OFFSETS[:, None]
    grid_px = origins_px[:, :, None] + directions[:, None, None] * along_px[:, None]
    x, y = grid_px.reshape(-1, PROFILE_SAMPLE_COUNT, 2).astype(np.float32).transpose(2, 0, 1).copy()
    profiles = cv2.remap(luma, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE).astype(np.float32)
    distances = np.abs(along_px[1:] - step_px / 2) / lengths_px[:, None]
    window = np.clip((PROFILE_LENGTH_RATIO / 2 - distances) * 10, 0, 1).repeat(len(PROFILE_OFFSETS), axis=0)
    return profiles, window.astype(np.float32), step_px, float(np.median(lengths_px))


def _compute_wiener_response(smear: float, frequencies: FloatArray) -> FloatArray:
    blur = np.sinc(frequencies * smear)
    return np.asarray(blur / (blur**2 + REGULARIZATION_WEIGHT * (2 * np.sin(np.pi * frequencies)) ** 2))


@cache
def _create_candidate_filters() -> FloatArray:
    """Return the frequency responses for no smear and then for each candidate, all with the same low-pass filter."""
    frequencies = np.fft.rfftfreq(SPECTRUM_SIZE)
    responses = np.array([_compute_wiener_response(smear, frequencies) for smear in (0, *_CANDIDATE_SMEARS)])
    return np.asarray(responses * np.exp(-2 * (np.pi * PROFILE_SIGMA * frequencies) ** 2), np.float32)


def _create_kernel(smear_px: FloatArray) -> FloatArray:
    """Return the deconvolution kernel: a line along `smear_px`, with one tap per row or per column."""
    major_axis = int(np.abs(smear_px).argmax())
    smear = abs(smear_px[major_axis])
    radius = ceil(KERNEL_RADIUS_RATIO * smear)
    taps = np.arange(-radius, radius + 1)
    weights = np.fft.irfft(_compute_wiener_response(smear, np.fft.rfftfreq(8 * radius)))[taps]
    weights *= np.minimum(2 * (1 - np.abs(taps) / radius), 1)
    offsets = taps * (smear_px[1 - major_axis] / smear_px[major_axis])
    rows = np.arange(-round(abs(offsets[0])), round(abs(offsets[0])) + 1)
    kernel = np.maximum(1 - np.abs(rows[:, None] - offsets), 0) * weights
    return np.asarray((kernel.T if major_axis else kernel) / kernel.sum(), np.float32, order="C")


def _restore_boxes(linear: FloatArray, restored: FloatArray, boxes_px: FloatArray, smear_px: FloatArray) -> None:
    """Write the deconvolution of `linear` to `restored`, in and around `boxes_px`."""
    kernel = _create_kernel(smear_px)
    margins_px = np.tile((boxes_px[:, 2:] - boxes_px[:, :2]) / 4, 2) * [-1, -1, 1, 1]
    regions_px = np.clip(boxes_px + margins_px, 0, linear.shape[1::-1] * 2).astype(int)
    kernel_radii_px = np.array(kernel.shape[::-1]) // 2 + 1
    start_x, start_y = np.maximum(regions_px[:, :2].min(axis=0) - kernel_radii_px, 0)
    end_x, end_y = regions_px[:, 2:].max(axis=0) + kernel_radii_px
    sharp = cv2.filter2D(linear[start_y:end_y, start_x:end_x], -1, kernel, borderType=cv2.BORDER_REPLICATE)
    for left, top, right, bottom in regions_px - [start_x, start_y, start_x, start_y]:
        restored[start_y:end_y, start_x:end_x][top:bottom, left:right] = sharp[top:bottom, left:right]


def _shorten_detections(detections: Detections, smears_px: FloatArray) -> Detections:
    """Shorten each detection by half of its smear. A detector includes between none and all of the smear."""
    boxes_px = detections.boxes_px
    insets_px = np.minimum(np.abs(smears_px) / 4, (boxes_px[:, 2:] - boxes_px[:, :2]) / 4)
    shortened_px = boxes_px + np.hstack([insets_px, -insets_px])
    contours_px = detections.contours_px
    if contours_px is not None:
        centres_px = (boxes_px[:, :2] + boxes_px[:, 2:]) / 2
        scales = 1 - 2 * insets_px / np.maximum(boxes_px[:, 2:] - boxes_px[:, :2], 1)
        contours_px = tuple(
            (contour_px - centre_px) * scale + centre_px
            for contour_px, centre_px, scale in zip(contours_px, centres_px, scales, strict=True)
        )
    oriented_boxes_px = detections.oriented_boxes_px
    if oriented_boxes_px is not None:
        oriented_boxes_px = oriented_boxes_px.copy()
        local_smears_px = smears_px @ [1, 1j] * np.exp(-1j * oriented_boxes_px[:, 4])
        sides_px = oriented_boxes_px[:, 2:4]
        sides_px -= np.minimum(np.abs(np.column_stack([local_smears_px.real, local_smears_px.imag])), sides_px) / 2
    return replace(detections, boxes_px=shortened_px, contours_px=contours_px, oriented_boxes_px=oriented_boxes_px)
