"""Detects the caps in an image. A partly occluded cap scores low or not at all, so its outline decides."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edge.config.conditions import is_geometric_feature
from edge.core.arrays import FloatArray
from edge.core.detections import Detections
from edge.core.frame import Frame
from edge.core.observation import Observation
from edge.measurement.ellipse_measurer import DUPLICATE_DISTANCE_RATIO
from edge.pipeline.inspection import InspectionPipeline
from edge.shelf.outlines import DEFAULT_SHAPE_HARMONICS, OccludedOutlineTracer
from edge.shelf.tracks import HOUR_S, CapFeatures, ShelfTrack
from edge.tracking.track import Track

MAX_MISS_COUNT = 3  # after which a track no longer proposes a box
SHAPE_DRIFT = np.array([0.002, 0.002, 0.0006, 0.0006])  # standard deviation added to each shape term per hour
MIN_OCCLUDER_SIZE_RATIO = 1.3  # the base of a stem also shows under a cap, but is about as wide as that cap


class ShelfDetector:
    def __init__(self, pipeline: InspectionPipeline) -> None:
        self._pipeline = pipeline
        feature_set = pipeline.measurer.feature_set
        features = (*feature_set.features, *(feature_set.classifier.features if feature_set.classifier else ()))
        names = dict.fromkeys([*pipeline.recipe.feature_names, *(feature.name for feature in features)])
        self.feature_names = tuple(name for name in names if name != "diameter_mm")

    def find_caps(self, frame: Frame, tracks: Sequence[ShelfTrack] = (), taken_at: float = 0) -> list[Observation]:
        """Return the caps in `frame` that are at least half in view. `tracks` propose boxes for occluded caps."""
        detections = self._pipeline.detect_objects(frame)
        is_confident = detections.scores >= self._pipeline.thresholds.min_score
        confident = detections[is_confident]
        if detections.contours_px is not None or detections.oriented_boxes_px is not None:
            return self._pipeline.measure_still_detections(frame, confident)  # such items need not be round
        active_tracks = [
            track
            for track in tracks
            if track.miss_count < MAX_MISS_COUNT and not (track.is_truncated or track.end_reason or track.has_vanished)
        ]
        track_boxes = self._create_track_boxes(active_tracks)
        boxes = _remove_duplicates(
            Detections.concatenate([confident, track_boxes, _select_occluded(detections[~is_confident], confident)]),
            len(confident),
        )
        tracer = OccludedOutlineTracer(
            frame,
            np.arange(len(boxes)) >= len(confident),
            _compute_shape_priors(boxes, track_boxes, active_tracks, taken_at),
        )
        observations = self._pipeline.measure_still_detections(frame, boxes, tracer)
        indices_by_box = {box_px.tobytes(): index for index, box_px in enumerate(boxes.boxes_px)}
        indices = [indices_by_box[observation.box_px.tobytes()] for observation in observations]
        shape_harmonics = tracer.shape_harmonics.round(5).tolist()
        return [
            replace(observation, shape_harmonics=shape_harmonics[index], is_tentative=index >= len(confident))
            for observation, index in zip(observations, indices, strict=True)
            if observation.has_outline or index < len(confident)
        ]

    def extract_features(self, observations: Sequence[Observation]) -> list[CapFeatures]:
        """Return each observation's values of `feature_names`. A truncated cap has no size or shape."""
        if not self.feature_names:
            return []
        tracks = [Track.from_observation(observation) for observation in observations]
        return [
            {
                name: None if item.is_truncated and is_geometric_feature(name) else item.features.get(name)
                for name in self.feature_names
            }
            for item in self._pipeline.aggregator.create_items(tracks, self._pipeline.recipe)
        ]

    def _create_track_boxes(self, tracks: list[ShelfTrack]) -> Detections:
        centres_px = np.array([track.centre_px for track in tracks]).reshape(-1, 2)
        radii_px = np.sqrt(np.array([track.shape_px for track in tracks]).reshape(-1, 4)[:, ::3])
        return Detections(
            np.hstack([centres_px - radii_px, centres_px + radii_px]),
            np.array([track.class_votes[-1][1] for track in tracks]),
            np.array([self._pipeline.detector.class_names.index(track.class_votes[-1][0]) for track in tracks], int),
        )


def _compute_shape_priors(
    boxes: Detections, track_boxes: Detections, tracks: list[ShelfTrack], taken_at: float
) -> FloatArray:
    """Return each box's prior shape: that of the track at its position, if any, and otherwise the default."""
    priors = np.tile(DEFAULT_SHAPE_HARMONICS, (len(boxes), 1, 1))
    sides_px = boxes.longer_sides_px[:, None]
    is_similar_size = np.abs(np.log(sides_px / track_boxes.longer_sides_px)) < DUPLICATE_DISTANCE_RATIO
    is_near = _compute_distances_px(boxes, track_boxes) < DUPLICATE_DISTANCE_RATIO * sides_px
    for box_index, track_index in np.argwhere(is_similar_size & is_near).tolist():
        if (track := tracks[track_index]).shape_harmonics:
            priors[box_index] = track.shape_harmonics
            priors[box_index, 1] = np.hypot(
                priors[box_index, 1], SHAPE_DRIFT * np.sqrt(1 + abs(taken_at - track.last_seen_at) / HOUR_S)
            )
    return priors


def _select_occluded(low_score: Detections, confident: Detections) -> Detections:
    """Return the low-score detections that are partly occluded by a larger cap."""
    sides_px, occluder_sides_px = low_score.longer_sides_px[:, None], confident.longer_sides_px
    return low_score[
        (
            (_compute_distances_px(low_score, confident) < (sides_px + occluder_sides_px) / 2)
            & (occluder_sides_px > MIN_OCCLUDER_SIZE_RATIO * sides_px)
        ).any(axis=1)
    ]


def _remove_duplicates(boxes: Detections, confident_count: int) -> Detections:
    """Return the first `confident_count` boxes, and each later box that duplicates no earlier one."""
    tentative = boxes[np.arange(confident_count, len(boxes))]
    larger_px = np.maximum(tentative.longer_sides_px[:, None], boxes.longer_sides_px)
    is_duplicate = np.tril(
        _compute_distances_px(tentative, boxes) < DUPLICATE_DISTANCE_RATIO * larger_px, confident_count - 1
    ).any(axis=1)
    return boxes[np.append(np.ones(confident_count, bool), ~is_duplicate)]


def _compute_distances_px(first: Detections, second: Detections) -> FloatArray:
    """Return the matrix of distances between the centres of two sets of boxes."""
    (x, y), (other_x, other_y) = (
        (boxes.boxes_px[:, :2] + boxes.boxes_px[:, 2:]).astype(np.float32).T / 2 for boxes in (first, second)
    )
    return np.asarray(np.sqrt((x[:, None] - other_x) ** 2 + (y[:, None] - other_y) ** 2))
