"""A low-resolution reference image of the bed, for image registration and change detection.

Regions of the reference that still match are never replaced, so the bed's coordinates do not drift.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from edge.core.arrays import BoolArray, FloatArray, ImageArray
from edge.core.roi import Roi
from edge.measurement.camera_model import CameraModel
from edge.shelf.appearance import compute_roughness

REFERENCE_SIDE_PX = 640
MARGIN_FRACTION = 0.08  # for the area that a displaced camera brings into view
MIN_LANDMARK_COUNT = 25
MIN_TEXTURE_STD = 5.0  # a patch with a lower standard deviation has no texture to compare
UNCHANGED_SIMILARITY = 0.85  # structural similarity (SSIM)
CHANGED_SIMILARITY = 0.55
Disc = tuple[float, float, float]  # x, y and radius in mm


@dataclass(frozen=True)
class BackgroundComparison:
    """The comparison of an image with the reference. Every array has the reference's shape."""

    image: ImageArray  # at the reference's brightness; 0 outside the camera's view
    unclipped_image: FloatArray  # the same without saturation, which would remove the texture of mycelium
    reference: ImageArray
    roughness: FloatArray  # the local mean of `compute_roughness`
    reference_roughness: FloatArray
    local_contrast: FloatArray  # the local standard deviation, relative to the brightness
    gain: float
    similarity: FloatArray  # 1 where either image has no data
    textured_mask: BoolArray  # textured in the reference, and valid in both images
    brightness_change_mask: BoolArray  # clearly brighter or darker
    contrast_ratio: float  # the background's contrast, relative to the reference's

    @property
    def changed_mask(self) -> BoolArray:
        return np.asarray(self.similarity < CHANGED_SIMILARITY)


class BackgroundModel:
    def __init__(self, camera_model: CameraModel, roi: Roi) -> None:
        corners_mm = camera_model.project_to_belt_plane(np.array(roi, float)[[[0, 1], [2, 3], [0, 3], [2, 1]]])
        size_mm = np.ptp(corners_mm, axis=0)
        self.px_per_mm = REFERENCE_SIDE_PX / (1 + 2 * MARGIN_FRACTION) / float(size_mm.max())
        self._origin_mm = corners_mm.min(axis=0) - MARGIN_FRACTION * size_mm.max()
        width_px, height_px = (
            np.rint((size_mm + 2 * MARGIN_FRACTION * size_mm.max()) * self.px_per_mm).astype(int).tolist()
        )
        self.shape = (height_px, width_px)
        self._to_reference = np.diag([self.px_per_mm, self.px_per_mm, 1])
        self._to_reference[:2, 2] = -self._origin_mm * self.px_per_mm
        grid_px = np.stack(np.meshgrid(np.arange(width_px), np.arange(height_px)), axis=2)
        grid_mm = grid_px / self.px_per_mm + self._origin_mm
        source_px = camera_model.project_to_image(grid_mm) - roi[:2]
        self._roi = roi
        scale = min(self.px_per_mm / camera_model.px_per_mm, 1)
        self._resized_px = (max(round(roi.width_px * scale), 1), max(round(roi.height_px * scale), 1))
        self._source_map = (source_px * self._resized_px / (roi.width_px, roi.height_px) - 0.5).astype(np.float32)
        in_bounds = (grid_mm >= corners_mm.min(axis=0)) & (grid_mm <= corners_mm.max(axis=0))
        self._roi_mask = ((source_px >= 0) & (source_px <= (roi.width_px, roi.height_px)) & in_bounds).all(axis=2)
        self.reference_image: ImageArray | None = None

    def restore_reference(self, stored: ImageArray | None) -> None:
        """Restore a stored reference. If its shape differs, drop it: the next image is registered by its caps."""
        self.reference_image = stored if stored is not None and stored.shape == self.shape else None

    def rectify_image(self, luma: ImageArray) -> ImageArray:
        """Return the ROI of `luma` without lens distortion, at the reference's scale."""
        resized = cv2.resize(self._roi.crop_image(luma), self._resized_px, interpolation=cv2.INTER_AREA)
        rectified = cv2.remap(resized, self._source_map, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        return np.asarray(np.maximum(rectified, 1) * self._roi_mask)

    def draw_disc_mask(self, discs: Iterable[Disc], scale: float = 1, grow_px: float = 0) -> BoolArray:
        mask = np.zeros(self.shape, np.uint8)
        for x_mm, y_mm, radius_mm in discs:
            x_px, y_px = np.rint(((x_mm, y_mm) - self._origin_mm) * self.px_per_mm).astype(int).tolist()
            cv2.circle(mask, (x_px, y_px), round(scale * radius_mm * self.px_per_mm + grow_px), 1, -1)
        return mask.view(bool)

    def project_disc(self, disc: Disc) -> FloatArray:
        """Return the x, y and radius of `disc` in the reference's pixels."""
        return np.asarray(np.subtract(disc, (*self._origin_mm, 0)) * self.px_per_mm)

    def sample_disc_points(self, disc: Disc, scale: float) -> tuple[FloatArray, tuple[FloatArray, FloatArray]]:
        """Return evenly distributed points in `disc`, both in mm and as an index into the reference."""
        indices = np.arange(48)
        offsets = np.sqrt((indices + 0.5) / 48) * np.exp(2.4j * indices) * scale * disc[2]
        points_mm = np.stack([disc[0] + offsets.real, disc[1] + offsets.imag], axis=1)
        max_index = np.subtract(self.shape[::-1], 1)
        x, y = np.clip(np.rint((points_mm - self._origin_mm) * self.px_per_mm), 0, max_index).astype(int).T
        return points_mm, (y, x)

    def register_image(self, rectified: ImageArray, cap_mask: BoolArray) -> FloatArray | None:
        """Return the homography from this image's plane to the bed's, in mm, or None if there are too few landmarks.

        Landmarks in `cap_mask` are ignored.
        """
        assert self.reference_image is not None
        if (coarse_transform := _estimate_coarse_transform(rectified, self.reference_image)) is None:
            return None
        warped = self._warp_image(rectified, coarse_transform)
        usable = (
            erode_mask((warped > 0) & (self.reference_image > 0), 15)
            & ~cap_mask
            & (_compute_local_moments(self.reference_image)[1] > MIN_TEXTURE_STD**2)
        )
        corners = cv2.goodFeaturesToTrack(self.reference_image, 400, 0.02, 8, mask=usable.view(np.uint8))
        if corners is None or len(corners) < MIN_LANDMARK_COUNT:
            return None
        normalised = cv2.convertScaleAbs(warped, alpha=_estimate_gain(warped, self.reference_image, usable))
        matched = cv2.calcOpticalFlowPyrLK(
            self.reference_image, normalised, corners, corners.copy(), winSize=(13, 13), maxLevel=2
        )[0]
        similarity, similarity_inliers = cv2.estimateAffinePartial2D(matched, corners, ransacReprojThreshold=0.5)
        homography, homography_inliers = cv2.findHomography(matched, corners, cv2.RANSAC, 0.5)
        if (
            similarity is None
            or homography is None
            or max(similarity_inliers.sum(), homography_inliers.sum()) < MIN_LANDMARK_COUNT
        ):
            return None
        # Use the homography only if it has clearly more inliers: fitted to few landmarks, it distorts the corners.
        fine_transform = (
            homography
            if homography_inliers.sum() > 1.05 * similarity_inliers.sum() + 5
            else np.vstack([similarity, [0, 0, 1]])
        )
        return np.asarray(np.linalg.inv(self._to_reference) @ fine_transform @ coarse_transform @ self._to_reference)

    def compare_image(self, rectified: ImageArray, to_bed: FloatArray, cap_mask: BoolArray) -> BackgroundComparison:
        image = self._warp_image(rectified, self._to_reference @ to_bed @ np.linalg.inv(self._to_reference))
        reference = image if self.reference_image is None else self.reference_image
        valid_mask = erode_mask((image > 0) & (reference > 0), 9)
        gain = _estimate_gain(image, reference, valid_mask & ~cap_mask)
        unclipped_image = image * np.float32(gain)
        image = np.maximum(cv2.convertScaleAbs(image, alpha=gain), 1) * (image > 0)
        (reference_mean, reference_variance), (image_mean, image_variance) = (
            _compute_local_moments(reference),
            _compute_local_moments(image),
        )
        covariance = _blur_image(reference.astype(np.float32) * image) - reference_mean * image_mean
        brightness = (2 * reference_mean * image_mean + 400) / (reference_mean**2 + image_mean**2 + 400)
        structure = (2 * covariance + 2 * MIN_TEXTURE_STD**2) / (
            reference_variance + image_variance + 2 * MIN_TEXTURE_STD**2
        )
        brightness_change_mask = valid_mask & (
            np.abs(image_mean - reference_mean) > 0.25 * np.maximum(reference_mean, image_mean) + 5
        )
        textured_mask = valid_mask & (reference_variance > 2 * MIN_TEXTURE_STD**2)
        landmarks = textured_mask & ~cap_mask if (textured_mask & ~cap_mask).mean() > 0.005 else textured_mask
        variance_ratio = np.median(image_variance[landmarks] / reference_variance[landmarks]) if landmarks.any() else 1
        return BackgroundComparison(
            image,
            unclipped_image,
            reference,
            _blur_image(compute_roughness(unclipped_image)),
            _blur_image(compute_roughness(reference.astype(np.float32))),
            np.sqrt(np.abs(image_variance)) / (image_mean + 30),
            gain,
            np.where(valid_mask, brightness * structure, 1),
            textured_mask,
            brightness_change_mask,
            abs(float(variance_ratio)) ** 0.5,
        )

    def update_reference(
        self, comparison: BackgroundComparison, excluded_mask: BoolArray, forced_mask: BoolArray
    ) -> None:
        """Copy the changed regions and `forced_mask` to the reference, except for `excluded_mask`."""
        is_changed = (comparison.similarity < UNCHANGED_SIMILARITY) | comparison.brightness_change_mask
        update_mask = dilate_mask(is_changed, 5) | forced_mask | (comparison.reference == 0)
        self.reference_image = np.where(
            update_mask & ~excluded_mask & (comparison.image > 0), comparison.image, comparison.reference
        )

    def _warp_image(self, rectified: ImageArray, transform: FloatArray) -> ImageArray:
        valid_mask = (
            cv2.warpPerspective((rectified > 0).view(np.uint8) * np.uint8(255), transform, self.shape[::-1]) == 255
        )
        return np.asarray(cv2.warpPerspective(rectified, transform, self.shape[::-1]) * valid_mask)


def dilate_mask(mask: BoolArray, side_px: int) -> BoolArray:
    return np.asarray(cv2.dilate(mask.view(np.uint8), np.ones((side_px, side_px), np.uint8)).view(bool))


def erode_mask(mask: BoolArray, side_px: int) -> BoolArray:
    return ~dilate_mask(~mask, side_px)


def _estimate_coarse_transform(image: ImageArray, reference: ImageArray) -> FloatArray | None:
    """Return the similarity transform from `image` to `reference` by ORB matching, or None if it is implausible."""
    orb = cv2.ORB.create(700, nlevels=2, fastThreshold=10)
    (image_keypoints, image_descriptors), (reference_keypoints, reference_descriptors) = (
        orb.detectAndCompute(array, erode_mask(array > 0, 15).view(np.uint8) * np.uint8(255))
        for array in (image, reference)
    )
    if min(len(image_keypoints), len(reference_keypoints)) < MIN_LANDMARK_COUNT:
        return None
    pairs = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(image_descriptors, reference_descriptors)
    points = np.array(
        [(image_keypoints[pair.queryIdx].pt, reference_keypoints[pair.trainIdx].pt) for pair in pairs], np.float32
    )
    if len(points) < MIN_LANDMARK_COUNT:
        return None
    transform, inliers = cv2.estimateAffinePartial2D(points[:, 0].copy(), points[:, 1].copy(), ransacReprojThreshold=4)
    if transform is None or inliers.sum() < MIN_LANDMARK_COUNT / 2 or not 0.6 < np.linalg.det(transform[:, :2]) < 1.6:
        return None
    return np.vstack([transform, [0, 0, 1]])


def _estimate_gain(image: ImageArray, reference: ImageArray, mask: BoolArray) -> float:
    if not mask[::3, ::3].any():
        return 1.0
    image_values, reference_values = (
        array[::3, ::3][mask[::3, ::3]].astype(np.float32) for array in (image, reference)
    )
    return float(np.clip(np.median(reference_values / image_values), 0.5, 2))


def _blur_image(image: FloatArray) -> FloatArray:
    return cv2.blur(image, (7, 7))


def _compute_local_moments(image: ImageArray) -> tuple[FloatArray, FloatArray]:
    """Return the local mean and variance at each pixel."""
    levels = image.astype(np.float32)
    mean = _blur_image(levels)
    return mean, _blur_image(levels * levels) - mean * mean
