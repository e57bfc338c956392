"""Counts and grades the items in consecutive frames, without an odometer."""

from dataclasses import replace
from math import inf
from typing import NamedTuple

import numpy as np

from edge.config.schema import Config
from edge.core.detections import Detector
from edge.core.frame import Frame
from edge.core.item import Item
from edge.core.observation import Observation
from edge.measurement.camera_model import CameraModel, TravelDirection
from edge.pipeline.factory import create_pipeline
from edge.tracking.counting import DIRECTION_VECTORS, Crossing, CrossingCounter, DirectionVote
from edge.tracking.frame_follower import FrameFollower
from edge.tracking.image_track import ImageTrack, PathPoint
from edge.tracking.image_tracker import ImageTracker
from edge.tracking.templates import ImagePyramid
from edge.tracking.track import Track
from edge.tracking.video_trigger import VideoTrigger

# In ROI lengths: the travel before which no item is returned unless `travel` is given, and the travel for which an
# item that stays in view may delay those that crossed after it.
CONFIRMED_TRAVEL_RATIO = 1.5
MAX_DELAY_TRAVEL_RATIO = 3
MAX_UNDIRECTED_TRACKS = 500  # finished while two directions compete
MIN_DIRECTION_TRAVEL_RATIO = 0.3  # of the ROI's length. The shake of a hand-held camera is less.
MIN_UNTRACKED_SCORE = 0.7
UNTRACKED_ITEM_COUNT = 3
MIN_UNTRACKED_FRACTION = 0.15  # of the tracks
UNTRACKED_WINDOW_S = 0.5


class CountedItem(NamedTuple):
    item: Item
    path: list[PathPoint]


class VideoInspector:
    """The direction of `travel` is by default the one in which the items mostly move."""

    def __init__(
        self, config: Config, detector: Detector, size_px: tuple[int, int], travel: TravelDirection | None = None
    ) -> None:
        self._pipeline = pipeline = create_pipeline(config, detector, size_px, travel=travel)
        self._roi = roi = pipeline.measurer.roi
        self._tracker = ImageTracker(roi)
        self.follower = FrameFollower(roi, self._tracker)
        self._trigger = VideoTrigger(self.follower, pipeline.thresholds, config.items.looks)
        self._vote = DirectionVote(max(roi.width_px, roi.height_px))
        # The middle of the frame, or of an ROI that excludes it.
        self.middle_px = complex(
            size_px[0] / 2 if roi.left < size_px[0] / 2 < roi.right else (roi.left + roi.right) / 2,
            size_px[1] / 2 if roi.top < size_px[1] / 2 < roi.bottom else (roi.top + roi.bottom) / 2,
        )
        self._counter = CrossingCounter(self.middle_px, travel) if travel else None
        self._undirected_tracks: list[ImageTrack] = []
        self._skipped_frame: tuple[Frame, ImagePyramid] | None = None
        self._popped_at_px = 0.0
        self._untracked_times_s: list[float] = []
        self.frame_count = 0
        self.confirmed_count = 0  # of tracks, whether they crossed or not
        self.rejected_count = 0  # of tracks that moved but had too low a score

    @property
    def inference_count(self) -> int:
        return self._trigger.inference_count

    @property
    def travel(self) -> TravelDirection:
        """The direction in which items are counted. It can change until `has_direction`."""
        return self._counter.travel if self._counter else self._estimate_direction()

    @property
    def along_axis(self) -> int:
        """The image axis of `travel`: 0 for x, 1 for y."""
        return int(self.travel in ("up", "down"))

    @property
    def has_direction(self) -> bool:
        return self._counter is not None

    @property
    def opposite_count(self) -> int:
        return self._counter.opposite_count if self._counter else 0

    @property
    def has_moved(self) -> bool:
        return self.follower.travel_px > 0

    def get_net_direction(self) -> TravelDirection | None:
        """Return the direction in which the items, or without any the image, have mostly moved so far."""
        direction, _ = self._vote.select_direction(self._list_confirmed_tracks())
        min_travel_px = MIN_DIRECTION_TRAVEL_RATIO * min(self._roi.width_px, self._roi.height_px)
        return direction or (self._get_belt_direction() if abs(self.follower.instant.belt_px) > min_travel_px else None)

    def set_travel(self, travel: TravelDirection) -> None:
        """Count in direction `travel` from now on."""
        self._counter = CrossingCounter(self.middle_px, travel)
        for track in self._undirected_tracks:
            self._counter.add_track(track)
        self._undirected_tracks = []

    def process_frame(self, frame: Frame) -> list[CountedItem]:
        """Return the items that have crossed the middle and left the ROI. Keep `frame` valid until the next call."""
        self.frame_count += 1
        self._skipped_frame = None
        follower = self.follower
        pyramid = follower.read_frame(frame)
        if pyramid is None:
            return []
        follower.follow_items(pyramid)
        if self._trigger.is_due(self._get_roi_length_px()):
            self._run_inference(frame, pyramid)
        else:
            self._skipped_frame = frame, pyramid
        finished = self._tracker.finish_tracks(follower.instant)
        self._add_finished_tracks(finished)
        return self._pop_items() if finished else []

    def flush(self) -> list[CountedItem]:
        """Return the remaining items that have crossed the middle."""
        self.follower.finish()
        if self._skipped_frame:
            self.follower.follow_items(self._skipped_frame[1], is_forced=True)
            has_tentative_tracks = any(track.is_tentative(self._pipeline.thresholds) for track in self._tracker.tracks)
            if has_tentative_tracks or self._trigger.get_travel_ratio(self._get_roi_length_px()) > 0.4:
                self._run_inference(*self._skipped_frame)
        self._add_finished_tracks(self._tracker.finish_tracks(self.follower.instant, finishes_all=True))
        if self._counter is None:
            self.set_travel(self.travel)
        return self._grade_crossings(self._counter.pop_crossings()) if self._counter else []

    def _run_inference(self, frame: Frame, pyramid: ImagePyramid) -> None:
        follower = self.follower
        follower.follow_items(pyramid, is_forced=True)
        measurer = self._pipeline.measurer
        detections = self._pipeline.detect_objects(frame)
        boxes_px = detections.boxes_px
        centres_px = ((boxes_px[:, :2] + boxes_px[:, 2:]) @ [0.5, 0.5j]).tolist()
        velocities = np.array(self._tracker.predict_velocities_px(centres_px, follower.belt), complex)
        velocities_px = np.column_stack([velocities.real, velocities.imag])
        # An item that is entering or leaving is not measured. One that the side of the ROI cuts is.
        speeds_px = np.abs(velocities_px)
        is_kept = ~(measurer.find_truncated_boxes(boxes_px) & (speeds_px >= speeds_px[:, ::-1])).any(axis=1)
        frame_rate = 1 / follower.frame_interval_s if follower.frame_interval_s else 0
        speed_mm_s = _convert_to_along_mm(measurer.camera_model, follower.belt.current_px * frame_rate)
        observations = measurer.measure_detections(
            frame, detections[is_kept], speed_mm_s=speed_mm_s, velocity_px_s=velocities_px[is_kept] * frame_rate
        )
        self._tracker.add_observations(observations, pyramid, follower.instant, follower.belt)
        self._check_association()
        self._tracker.add_key_frame(pyramid, follower.instant, self.follower.travel_px)
        axis = int(self._is_vertical())
        sizes_px = [
            float(observation.box_px[axis + 2] - observation.box_px[axis])
            for observation in observations
            if observation.has_outline or observation.score > 0.5
        ]
        self._trigger.record_inference(follower.instant, sizes_px)

    def _add_finished_tracks(self, tracks: list[ImageTrack]) -> None:
        for track in tracks:
            self._trigger.record_finished_track(track)
            if not track.is_confirmed(self._pipeline.thresholds):
                self.rejected_count += not track.is_stem and abs(track.displacement_px) > self._get_roi_length_px() / 3
                continue
            self.confirmed_count += 1
            self._vote.add_track(track)
            self._log_untracked_item(track)
            if self._counter:
                self._counter.add_track(track)
            else:
                self._undirected_tracks.append(track)

    def _check_association(self) -> None:
        """Log an incident if, in one inference, many items were not where they were expected and many appeared."""
        instant = self.follower.instant
        tracks = [track for track in self._tracker.tracks if track.max_score > MIN_UNTRACKED_SCORE]
        new_count = sum(track.first_instant == instant for track in tracks)
        vanished_count = sum(track.is_lost and not track.is_occluded and track.search_count == 1 for track in tracks)
        min_count = max(UNTRACKED_ITEM_COUNT, MIN_UNTRACKED_FRACTION * len(tracks))
        if min(new_count, vanished_count) >= min_count and not self.follower.is_after_gap:
            self.follower.incident_log.add_incident("untracked", instant.time_s, instant.time_s, UNTRACKED_WINDOW_S)

    def _log_untracked_item(self, track: ImageTrack) -> None:
        """Log an incident if several items at once were detected and then vanished. One may have been picked up."""
        if track.is_absent and len(track.observations) == 1 and track.max_score > MIN_UNTRACKED_SCORE:
            times_s = sorted([*self._untracked_times_s, track.observations[0].time_s])[-UNTRACKED_ITEM_COUNT:]
            if len(times_s) == UNTRACKED_ITEM_COUNT and times_s[-1] - times_s[0] < UNTRACKED_WINDOW_S:
                self.follower.incident_log.add_incident("untracked", times_s[0], times_s[-1], UNTRACKED_WINDOW_S)
            self._untracked_times_s = times_s

    def _pop_items(self) -> list[CountedItem]:
        """Return the counted items that crossed before every item that is still in view."""
        travel_ratio = self.follower.travel_px / self._get_roi_length_px()
        confirmed_tracks = self._list_confirmed_tracks()
        if self._counter is None and travel_ratio > CONFIRMED_TRAVEL_RATIO and self._undirected_tracks:
            direction, is_clear = self._vote.select_direction(confirmed_tracks)
            if direction and (is_clear or len(self._undirected_tracks) > MAX_UNDIRECTED_TRACKS):
                self.set_travel(direction)
        counter = self._counter
        if counter is None:
            return []
        is_overdue = (self.follower.travel_px - self._popped_at_px) / self._get_roi_length_px() > MAX_DELAY_TRAVEL_RATIO
        before_s = inf
        for track in self._tracker.tracks:
            if not track.is_reported and (crossing := counter.find_crossing(track)):
                if not (is_overdue and track.is_stationary):
                    before_s = min(before_s, crossing.time_s)
                elif track in confirmed_tracks:
                    counter.add_track(track)
        crossings = counter.pop_crossings(before_s)
        if crossings or not counter.pending_count:
            self._popped_at_px = self.follower.travel_px
        return self._grade_crossings(crossings)

    def _grade_crossings(self, crossings: list[Crossing]) -> list[CountedItem]:
        source = self._pipeline.measurer.camera_model
        target = replace(source, travel=self.travel)
        tracks = []
        for crossing in crossings:
            observations = [
                _reorient_observation(observation, source, target, _convert_to_along_mm(target, belt_px))
                for observation, belt_px in zip(
                    crossing.track.observations, crossing.track.belt_offsets_px, strict=True
                )
            ]
            track = Track.from_observation(observations[-1])
            track.observations, track.miss_count = observations, crossing.track.miss_count
            tracks.append(track)
        items = self._pipeline.aggregator.create_items(tracks, self._pipeline.recipe)
        return [
            CountedItem(replace(item, time_s=time_s, centre_px=(centre_px.real, centre_px.imag)), track.path)
            for item, (time_s, centre_px, track) in zip(items, crossings, strict=True)
        ]

    def _list_confirmed_tracks(self) -> list[ImageTrack]:
        return [track for track in self._tracker.tracks if track.is_confirmed(self._pipeline.thresholds)]

    def _estimate_direction(self) -> TravelDirection:
        direction, _ = self._vote.select_direction(self._list_confirmed_tracks())
        return direction or self._get_belt_direction()

    def _get_belt_direction(self) -> TravelDirection:
        offset_px = self.follower.instant.belt_px
        if not offset_px:
            return self._pipeline.measurer.camera_model.travel
        return max(DIRECTION_VECTORS, key=lambda name: (offset_px / DIRECTION_VECTORS[name]).real)

    def _is_vertical(self) -> bool:
        return (self._counter.travel if self._counter else self._get_belt_direction()) in ("up", "down")

    def _get_roi_length_px(self) -> int:
        return self._roi.height_px if self._is_vertical() else self._roi.width_px


def _convert_to_along_mm(camera_model: CameraModel, vector_px: complex) -> float:
    return float(camera_model.to_belt_axes(np.array([vector_px.real, vector_px.imag]))[0] / camera_model.px_per_mm)


def _reorient_observation(
    observation: Observation, source: CameraModel, target: CameraModel, belt_mm: float
) -> Observation:
    """Convert an observation that was measured before the direction of travel was known to the axes of `target`."""
    if source.travel == target.travel:
        return replace(observation, belt_mm=belt_mm)
    rotation = source.to_belt_axes(np.eye(2)).T @ target.to_belt_axes(np.eye(2))
    along_mm, across_mm = (np.array([observation.along_mm, observation.across_mm]) @ rotation).tolist()
    extent_mm = observation.contour_extent_mm
    return replace(
        observation,
        belt_mm=belt_mm,
        along_mm=along_mm,
        across_mm=across_mm,
        plane_centre_mm=observation.plane_centre_mm @ rotation,
        plane_shape_mm2=rotation.T @ observation.plane_shape_mm2 @ rotation,
        contour_extent_mm=extent_mm[::-1] if extent_mm and source.along_axis != target.along_axis else extent_mm,
    )
