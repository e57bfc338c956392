"""Relates each image to the bed's coordinates, which the first image defines."""

from dataclasses import replace

import cv2
import numpy as np

from edge.core.arrays import BoolArray, FloatArray, ImageArray
from edge.core.observation import Observation
from edge.measurement.ellipse import Ellipses, compute_major_axis
from edge.measurement.ellipse_measurer import EllipseMeasurer
from edge.shelf.background import BackgroundModel
from edge.shelf.motion import estimate_common_shift_mm
from edge.shelf.tracks import ShelfTrack

MAX_VIBRATION_FRACTION = 0.01  # of the ROI's diagonal, because a mount vibrates by an angle: about 0.5 degrees


class BedRegistration:
    def __init__(self, measurer: EllipseMeasurer, background: BackgroundModel) -> None:
        self._measurer = measurer
        self._background = background

    def estimate_transform(
        self,
        rectified: ImageArray,
        track_mask: BoolArray,
        visible_tracks: list[ShelfTrack],
        observations: list[Observation],
        previous_to_bed: FloatArray,
    ) -> tuple[FloatArray, bool]:
        """Return the homography to the bed, and whether it is from the background. Otherwise it is from the caps."""
        if (
            self._background.reference_image is not None
            and (homography := self._background.register_image(rectified, track_mask)) is not None
        ):
            return homography, True
        shift = np.eye(3)
        shift[:2, 2] = estimate_common_shift_mm(
            visible_tracks, self.transform_observations(observations, previous_to_bed)
        )
        return np.asarray(shift @ previous_to_bed), False

    def transform_observations(self, observations: list[Observation], to_bed: FloatArray) -> list[Observation]:
        """Return `observations` in the bed's coordinates, as seen from the camera's first position."""
        if not observations:
            return []
        centres_mm = np.array([observation.plane_centre_mm for observation in observations])
        transformed_mm = cv2.perspectiveTransform(centres_mm[:, None] + np.array([[0, 0], [1, 0], [0, 1]]), to_bed)
        jacobians = transformed_mm[:, 1:] - transformed_mm[:, :1]
        shapes = (
            jacobians.transpose(0, 2, 1)
            @ np.array([observation.plane_shape_mm2 for observation in observations])
            @ jacobians
        )
        plane = Ellipses(transformed_mm[:, 0], shapes)
        perspective = self._measurer.perspective
        rims = perspective.correct_ellipses(plane, perspective.estimate_depth_ratio(plane))
        rows = np.column_stack(
            [rims.centres, compute_major_axis(rims.shapes), plane.centres, compute_major_axis(shapes) / 2]
        )
        return [
            replace(observation, along_mm=x_mm, across_mm=y_mm, diameter_mm=size_mm, disc_mm=(*disc_mm,))
            for observation, (x_mm, y_mm, size_mm, *disc_mm) in zip(observations, rows.round(2).tolist(), strict=True)
        ]

    def measure_camera_shift_mm(self, previous_to_bed: FloatArray, to_bed: FloatArray) -> float:
        """Return the larger displacement of two corners of the ROI, or 0 if it is only vibration."""
        corners_mm = self._measurer.camera_model.project_to_belt_plane(
            np.array(self._measurer.roi, float).reshape(1, 2, 2)
        )
        before, after = (cv2.perspectiveTransform(corners_mm, homography) for homography in (previous_to_bed, to_bed))
        shift_mm = float(np.linalg.norm(after - before, axis=2).max())
        return (
            round(shift_mm, 1) if shift_mm > MAX_VIBRATION_FRACTION * np.linalg.norm(np.diff(corners_mm, axis=1)) else 0
        )
