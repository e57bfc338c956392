"""Converts a frame's detections to observations: traces contours, projects them and runs the feature extractors."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from edge.core.arrays import BoolArray, FloatArray, ImageArray
from edge.core.detections import Detections
from edge.core.frame import Frame
from edge.core.observation import Observation, SizeSource
from edge.core.roi import Roi
from edge.measurement.camera_model import CameraModel
from edge.measurement.duplicates import DUPLICATE_DISTANCE_RATIO, find_duplicates
from edge.measurement.ellipse import (
    Ellipses,
    compute_major_axis,
    compute_square_roots,
    fit_ellipses,
    invert_shapes,
    sample_unit_circle,
)
from edge.measurement.features import FeatureContext
from edge.measurement.motion_blur import ExposureEstimator, remove_motion_blur
from edge.measurement.outline import Outlines, trace_frame
from edge.measurement.perspective import PerspectiveModel
from edge.measurement.polygons import measure_extents
from edge.measurement.registry import FeatureSet

__all__ = ["DUPLICATE_DISTANCE_RATIO", "EllipseMeasurer", "OutlineTracer"]

TRUNCATION_MARGIN_PX = 1.5  # a box this close to the edge of the ROI may belong to an item that extends beyond it
OutlineTracer = Callable[[ImageArray, FloatArray], Outlines]
_PROJECTED_DIRECTIONS = sample_unit_circle(8)  # the points of each ellipse that are projected through the lens


class EllipseMeasurer:
    """Measures each detection's contour, and the ellipse that gives its position and diameter.

    Whole items under `min_diameter_mm` are omitted.
    """

    def __init__(
        self,
        camera_model: CameraModel,
        roi: Roi,
        perspective: PerspectiveModel,
        feature_set: FeatureSet | None = None,
        min_diameter_mm: float = 0,
    ) -> None:
        self.camera_model = camera_model
        self.roi = roi
        self.perspective = perspective
        self.feature_set = feature_set or FeatureSet()
        self.min_diameter_mm = min_diameter_mm
        self.exposure_estimator = ExposureEstimator()
        self._feature_names = frozenset(feature.name for feature in self.feature_set.features)

    def find_truncated_boxes(self, boxes_px: FloatArray) -> BoolArray:
        """Return an (n, 2) mask: whether each box reaches the edge of the ROI in x, and in y."""
        reaches_start = boxes_px[:, :2] < np.add(self.roi[:2], TRUNCATION_MARGIN_PX)
        return np.asarray(reaches_start | (boxes_px[:, 2:] > np.subtract(self.roi[2:], TRUNCATION_MARGIN_PX)))

    def measure_detections(
        self,
        frame: Frame,
        detections: Detections,
        belt_mm: float = 0,
        speed_mm_s: float = 0,
        tracer: OutlineTracer | None = None,
        velocity_px_s: FloatArray | None = None,
    ) -> list[Observation]:
        """Return one observation per detection, except for duplicates. A `tracer` replaces the default tracing.

        `speed_mm_s` corrects a rolling shutter and motion blur. `velocity_px_s`, of shape (2,) or (n, 2), gives the
        direction of the blur if the items do not move with the belt.
        """
        if not len(detections):
            return []
        is_truncated_by_axis = self.find_truncated_boxes(detections.boxes_px)
        whole = detections
        if is_truncated_by_axis.any():
            whole = replace(
                detections, boxes_px=self._extend_truncated_boxes(detections.boxes_px, is_truncated_by_axis)
            )
        if tracer:
            sharp_frame, outlines = frame, tracer(frame.get_luma(), whole.boxes_px)
        else:
            if velocity_px_s is None:
                velocity_px_s = (
                    self.camera_model.to_belt_axes(np.eye(2))[:, 0] * speed_mm_s * self.camera_model.px_per_mm
                )
            velocities_px_s = np.broadcast_to(np.nan_to_num(velocity_px_s), (len(detections), 2))
            exposure = self.exposure_estimator.get_exposure(frame, whole.boxes_px, velocities_px_s)
            sharp_frame, tracing_frame, whole, errors_px = remove_motion_blur(frame, whole, velocities_px_s, exposure)
            outlines = trace_frame(tracing_frame, whole, errors_px)
        plane_ellipses, depth_ratios, context = self._project_outlines(outlines, frame.height_px, speed_mm_s)

        diameters_mm = compute_major_axis(context.rims.shapes)
        is_truncated = is_truncated_by_axis.any(axis=1)
        is_omitted = find_duplicates(outlines.ellipses, detections) | (diameters_mm < self.min_diameter_mm)
        samples = self.feature_set.extract_samples(sharp_frame, detections, context)
        classifier = self.feature_set.classifier
        crops = classifier.crop_items(frame, detections.boxes_px) if classifier else None
        # One conversion per array is several times faster than one per element.
        rim_centres_mm, centres_px = context.rims.centres.tolist(), outlines.ellipses.centres.tolist()
        diameter_pairs = np.column_stack([diameters_mm, compute_major_axis(outlines.ellipses.shapes)]).tolist()
        extents_mm = measure_extents(outlines.points_px, context.rim_jacobians).tolist()
        size_sources = _list_size_sources(outlines, detections)
        fit_qualities = outlines.weights.mean(axis=1)
        return [
            Observation(
                time_s=frame.exposed_at_s,
                belt_mm=belt_mm,
                along_mm=rim_centres_mm[index][0],
                across_mm=rim_centres_mm[index][1],
                diameter_mm=diameter_pairs[index][0],
                centre_px=tuple(centres_px[index]),
                diameter_px=diameter_pairs[index][1],
                box_px=detections.boxes_px[index],
                shape_px=outlines.ellipses.shapes[index],
                plane_centre_mm=plane_ellipses.centres[index],
                plane_shape_mm2=plane_ellipses.shapes[index],
                depth_ratio=depth_ratios.item(index),
                size_from=size_sources[index],
                is_truncated=is_truncated.item(index),
                class_id=int(detections.class_ids.item(index)),
                score=float(detections.scores.item(index)),
                extra_features=samples[index] if samples else None,
                fit_quality=fit_qualities.item(index),
                contour_px=outlines.points_px[index],
                contour_extent_mm=tuple(extents_mm[index]),
                crop=crops[index] if crops else None,
            )
            for index in np.flatnonzero(~is_omitted).tolist()
        ]

    def _extend_truncated_boxes(self, boxes_px: FloatArray, is_truncated: BoolArray) -> FloatArray:
        """Extend each box that the edge of the ROI truncates, so that it contains the whole of a round item."""
        starts, ends = boxes_px[:, :2], boxes_px[:, 2:]
        reaches_start = starts < np.add(self.roi[:2], TRUNCATION_MARGIN_PX)
        depth = ends - starts
        chord = depth[:, ::-1]
        is_short = is_truncated & (depth < chord)
        # With less than half of the item in view, the box's other side is a chord and not a diameter.
        diameter = np.where(2 * depth < chord, np.minimum(depth + chord**2 / (4 * depth), 1.5 * chord), chord)
        extra_depth = np.where(is_short, diameter - depth, 0)
        extra_width = np.where(is_short, diameter - chord, 0)[:, ::-1] / 2
        return np.hstack(
            [
                starts - np.where(reaches_start, extra_depth, 0) - extra_width,
                ends + np.where(reaches_start, 0, extra_depth) + extra_width,
            ]
        )

    def _project_outlines(
        self, outlines: Outlines, height_px: int, speed_mm_s: float
    ) -> tuple[Ellipses, FloatArray, FeatureContext]:
        """Return the ellipses of `outlines` on the belt plane, the depth ratios, and the corrected geometry."""
        roots_px = compute_square_roots(outlines.ellipses.shapes)
        points_px = outlines.ellipses.centres[:, None] + _PROJECTED_DIRECTIONS @ roots_px
        points_mm = self.camera_model.project_to_belt_plane(points_px)
        weights = np.ones(points_mm.shape[:2])
        ellipses = fit_ellipses(points_mm, weights)
        depth_ratios = self.perspective.estimate_depth_ratio(ellipses)
        if self.camera_model.row_time_s and speed_mm_s:
            row_delays_s = (points_px[..., 1] - height_px / 2) * self.camera_model.row_time_s
            points_mm[..., 0] -= speed_mm_s * row_delays_s / depth_ratios[:, None]
            ellipses = fit_ellipses(points_mm, weights)
        rims = self.perspective.correct_ellipses(ellipses, depth_ratios)
        # The linear maps from the image to the unit circle, then to the belt plane, and then to the rim.
        circle_to_plane = points_mm.transpose(0, 2, 1) @ (_PROJECTED_DIRECTIONS * (2 / len(_PROJECTED_DIRECTIONS)))
        plane_to_rim = compute_square_roots(rims.shapes) @ invert_shapes(compute_square_roots(ellipses.shapes))
        jacobians = plane_to_rim @ circle_to_plane @ invert_shapes(roots_px)
        return ellipses, depth_ratios, FeatureContext(outlines, rims, self.camera_model, jacobians, self._feature_names)


def _list_size_sources(outlines: Outlines, detections: Detections) -> list[SizeSource]:
    sources: list[SizeSource] = ["outline"] * len(detections)
    for index in np.flatnonzero(~outlines.is_reliable).tolist():
        sources[index] = "mask" if detections.contours_px and len(detections.contours_px[index]) >= 3 else "box"
    return sources
