"""The inspection pipeline: detect, filter, measure, track and grade."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from edge.core.detections import Detections, Detector
from edge.core.frame import Frame
from edge.core.item import Item
from edge.core.observation import Observation
from edge.core.timing import StageTimers
from edge.grading.aggregation import TrackAggregator
from edge.grading.recipe import Recipe
from edge.inference.tiling import detect_with_tiling
from edge.measurement.ellipse_measurer import EllipseMeasurer, OutlineTracer
from edge.measurement.perspective import HEIGHT_SIGMA_MM
from edge.tracking.confirmation import ConfirmationThresholds
from edge.tracking.track import ObjectTracker, Track
from edge.tracking.triggers import InferenceTrigger


class FinishedTracks(NamedTuple):
    items: list[Item]
    rejected_tracks: list[Item]  # never observed with a sufficient score, or once with misses in other cycles


@dataclass
class InspectionPipeline:
    """Inspects frames of one size. Create it with `edge.pipeline.factory.create_pipeline`.

    For moving items, call `measure_frame` and `update_tracks` whenever `trigger` is due, and `flush` at the end.
    For a still image, call `inspect_still_frame`.
    """

    detector: Detector
    measurer: EllipseMeasurer
    tracker: ObjectTracker
    trigger: InferenceTrigger
    thresholds: ConfirmationThresholds
    aggregator: TrackAggregator
    recipe: Recipe  # another thread may replace it; it is read once per item
    stages: StageTimers
    use_tiling: bool
    min_item_px: float | None  # for tiling; None without a scale

    def detect_objects(self, frame: Frame) -> Detections:
        """Return the detections in the ROI, including any under `thresholds.min_score` that the detector reports."""
        if self.use_tiling:
            return detect_with_tiling(self.detector, frame, self.measurer.roi, self.min_item_px)
        return self.detector.detect_objects(frame, self.measurer.roi)

    def measure_frame(self, frame: Frame, belt_mm: float, speed_mm_s: float) -> list[Observation]:
        """Observe the moving items, except those entering or leaving the ROI. Later steps do not need `frame`."""
        with self.stages.capture:
            frame.get_luma()  # measurement needs it whatever the model's input is; for MJPEG this is the decoding
        self.stages.capture.samples_s[-1] += frame.fetch_duration_s
        detections = self.detect_objects(frame)
        measurer = self.measurer
        with self.stages.measurement:
            is_truncated_along = measurer.find_truncated_boxes(detections.boxes_px)[:, measurer.camera_model.along_axis]
            return measurer.measure_detections(frame, detections[~is_truncated_along], belt_mm, speed_mm_s)

    def update_tracks(self, observations: list[Observation], belt_mm: float) -> FinishedTracks:
        """Track `observations`, schedule the next inference cycle, and return the items that it will not observe."""
        with self.stages.tracking:
            self.tracker.update(observations, belt_mm)
            has_tentative_tracks = self.tracker.has_tentative_tracks(belt_mm)
            self.trigger.record_inference(belt_mm, observations, has_tentative_tracks=has_tentative_tracks)
            return self._grade_tracks(self.tracker.finish_exiting_tracks(self.trigger.next_trigger_mm))

    def flush(self) -> FinishedTracks:
        """Finish every open track."""
        return self._grade_tracks(self.tracker.flush())

    def inspect_still_frame(self, frame: Frame) -> list[Item]:
        """Return the items in a still image, in descending order of score. Each is a track with one observation."""
        detections = self.detect_objects(frame)
        detections = detections[detections.scores >= self.thresholds.min_score]
        # Beyond an edge of the ROI that lies inside the image, an item belongs to an adjacent region.
        start_px, end_px = np.reshape(self.measurer.roi, (2, 2))
        start_px = np.where(start_px > 0, start_px, -np.inf)
        end_px = np.where(end_px < (frame.width_px, frame.height_px), end_px, np.inf)
        tracks = [
            Track.from_observation(observation)
            for observation in self.measurer.measure_detections(frame, detections)
            if ((start_px <= observation.centre_px) & (end_px >= observation.centre_px)).all()
        ]
        return [_locate_visible_part(item) for item in self.aggregator.create_items(tracks, self.recipe)]

    def measure_still_detections(
        self, frame: Frame, detections: Detections, tracer: OutlineTracer | None = None
    ) -> list[Observation]:
        """Observe the stationary items whose centres are in the ROI. The others belong to an adjacent image."""
        roi = self.measurer.roi
        return [
            observation
            for observation in self.measurer.measure_detections(frame, detections, tracer=tracer)
            if roi.left <= observation.centre_px[0] <= roi.right and roi.top <= observation.centre_px[1] <= roi.bottom
        ]

    def _grade_tracks(self, tracks: list[Track]) -> FinishedTracks:
        finished = FinishedTracks([], [])
        height_error_ratio = HEIGHT_SIGMA_MM / self.measurer.perspective.camera_height_mm
        for track, item in zip(tracks, self.aggregator.create_items(tracks, self.recipe), strict=True):
            if track.is_confirmed(self.thresholds):
                trajectory = self.tracker.estimate_trajectory(
                    track, item.crossing_mm, item.across_mm, height_error_ratio
                )
                finished.items.append(replace(item, trajectory=trajectory))
            else:
                finished.rejected_tracks.append(item)
        return finished


def _locate_visible_part(item: Item) -> Item:
    """Return `item` with the centre of its part in view, if it is truncated: its own may lie outside the image."""
    left, top, right, bottom = item.observations[0].box_px.tolist()
    return replace(item, centre_px=((left + right) / 2, (top + bottom) / 2)) if item.is_truncated else item
