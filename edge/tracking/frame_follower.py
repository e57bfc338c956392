"""Advances the tracks of a video through its frames, across those that are dark, blank, frozen or missing."""

from math import log2

from edge.core.frame import Frame
from edge.core.roi import Roi
from edge.sources.frame_quality import FrameClassifier, FrameCounter, FrameState, IncidentLog
from edge.tracking.following import BeltVelocity, has_moved_one_frame
from edge.tracking.image_track import MEAN_VELOCITY_FRAMES, Instant, PathPoint
from edge.tracking.image_tracker import ImageTracker
from edge.tracking.templates import ImagePyramid
from edge.tracking.visual_odometry import MIN_SECOND_MOTION_LEVELS, THUMBNAIL_PIXELS, VisualOdometry

MAX_UNVERIFIED_TRAVEL_RATIO = 0.12  # of an item's size
MAX_UNVERIFIED_FRAMES = 4
MIN_BELT_SPEED_PX = 0.1  # per frame
MAX_TEXTURE_CHANGE_RATIO = 8  # the largest change of a moving random texture, over its median change
MIN_INCIDENT_S = 0.15  # a few repeated or dropped frames lose no item
MIN_TRAVEL_STEP_RATIO = 0.02  # of the ROI's size: the shake of a camera does not add up to travel


class FrameFollower:
    """Measures the image motion in each frame, and moves the tracks of `tracker` when they have moved enough."""

    def __init__(self, roi: Roi, tracker: ImageTracker) -> None:
        self._roi = roi
        self.tracker = tracker
        self._odometry = VisualOdometry(roi.width_px, roi.height_px, finds_second_motion=True)
        self._thumbnail_level = max(int(log2(roi.width_px * roi.height_px / THUMBNAIL_PIXELS) / 2 + 0.3), 0)
        self._frame_counter = FrameCounter()
        self.classifier = FrameClassifier()
        self.incident_log = IncidentLog()
        self.instant = Instant(0.0, -1, 0j)  # of the last usable frame
        self.belt = BeltVelocity(0j, 0j, 0j)
        self.max_contrast_levels = 0.0  # of a moving object: the change beyond that of the belt's texture
        self.has_unexplained_change = False
        self.is_after_gap = False
        self.travel_px = 0.0  # of the fastest motion, since the first frame
        self._followed_instant = self.instant
        self._travel_origin_px = 0j
        self._unusable_count = 0  # frame intervals since `instant`
        self._is_repeating = False
        self.last_time_s = 0.0  # of any frame
        self._first_time_s: float | None = None

    @property
    def frame_interval_s(self) -> float:
        return self._frame_counter.interval_s

    def read_frame(self, frame: Frame) -> ImagePyramid | None:
        """Update `instant` and `belt`. Return the frame's pyramid, or None if it shows nothing new."""
        pyramid = ImagePyramid(frame.buffer if frame.pixel_format == "GREY" else frame.get_bgr(), self._roi)
        time_s = frame.exposed_at_s
        interval_count = self._frame_counter.count_intervals(time_s)
        was_lit = self.classifier.has_been_lit
        state = self.classifier.classify_frame(pyramid.get_level(self._thumbnail_level))
        if self._first_time_s is None:
            self._first_time_s = self.last_time_s = time_s
        last_time_s, self.last_time_s = self.last_time_s, time_s
        self._unusable_count += interval_count
        self._log_state(state, time_s, was_lit=was_lit)
        if state in ("dark", "blank", "repeated"):
            self._is_repeating = state == "repeated"
            if self._is_repeating:
                self.follow_items(pyramid, is_forced=True)
            if interval_count > 1 and time_s - last_time_s > MIN_INCIDENT_S and self.belt.current_px:
                self.incident_log.add_incident("missing", last_time_s + self.frame_interval_s, time_s)
            return None
        frame_count = self._measure_motion(frame, pyramid)
        if frame_count > 1 and interval_count > 2 and time_s - last_time_s > MIN_INCIDENT_S:
            self.incident_log.add_incident("missing", last_time_s + self.frame_interval_s, time_s)
        self._unusable_count = 0
        self._is_repeating = False
        return pyramid

    def follow_items(self, pyramid: ImagePyramid, *, is_forced: bool = False) -> None:
        """Advance the tracks if they need it."""
        frame_count = self.instant.frame_index - self._followed_instant.frame_index
        tracks = self.tracker.tracks
        belt_step_px = self.instant.belt_px - self._followed_instant.belt_px
        belt_travel_px = abs(belt_step_px)
        is_needed = frame_count >= MAX_UNVERIFIED_FRAMES or not tracks or self.has_unexplained_change
        is_needed = is_needed or abs(self.belt.current_px) < MIN_BELT_SPEED_PX  # to time an abrupt start
        is_needed = is_needed or any(
            not track.has_velocity
            or max(belt_travel_px, abs(track.velocity_px) * frame_count)
            > MAX_UNVERIFIED_TRAVEL_RATIO * track.min_side_px
            for track in tracks
        )
        if not (frame_count and (is_needed or is_forced)):
            return
        belt = self.belt._replace(current_px=belt_step_px / frame_count)  # it may have started or stopped meanwhile
        self.tracker.follow_items(pyramid, self.instant, frame_count, belt)
        self._followed_instant = self.instant
        speeds_px = [abs(track.mean_velocity_px) for track in tracks if track.located_instant == self.instant]
        travel_px = frame_count * max([abs(self.belt.second_px), *speeds_px])
        min_step_px = MIN_TRAVEL_STEP_RATIO * min(self._roi.width_px, self._roi.height_px)
        net_travel_px = abs(self.instant.belt_px - self._travel_origin_px)
        if max(net_travel_px, travel_px) < min_step_px and travel_px < 0.5 * max(belt_travel_px, 0.2 * frame_count):
            return
        self._travel_origin_px = self.instant.belt_px
        self.travel_px += max(net_travel_px, travel_px)

    def finish(self) -> None:
        """Log a freeze that lasts to the end of the video."""
        is_moving = any(
            self.tracker.is_fully_in_view(track) and abs(track.velocity_px) > max(0.8 * abs(track.mean_velocity_px), 1)
            for track in self.tracker.tracks
            if not track.is_lost
        )
        if self._is_repeating and is_moving and self.classifier.is_exact_repeat:
            self._log_freeze(self.last_time_s + self.frame_interval_s)

    def _log_state(self, state: FrameState, time_s: float, *, was_lit: bool) -> None:
        interval_s = self.frame_interval_s
        if state in ("dim", "dark", "blank") or (state == "repeated" and self.classifier.is_dim):
            kind = "blank" if state == "blank" else "dark"
            self.incident_log.add_incident(kind, time_s, time_s + interval_s, interval_s / 2)  # type: ignore[arg-type]
        elif self.classifier.is_first_light and not was_lit:
            self.incident_log.add_incident("dark", self._first_time_s or 0.0, time_s)

    def _log_freeze(self, end_s: float) -> None:
        if end_s - self.instant.time_s - self.frame_interval_s > MIN_INCIDENT_S:
            self.incident_log.add_incident("frozen", self.instant.time_s + self.frame_interval_s, end_s)

    def _measure_motion(self, frame: Frame, pyramid: ImagePyramid) -> int:
        """Return the number of frame intervals for which the scene has moved since the last usable frame."""
        frame_count = self._unusable_count
        odometry = self._odometry
        has_jumped = False
        if frame_count > 1:
            lag = self.instant.frame_index - self._followed_instant.frame_index
            is_continuous = has_moved_one_frame(self.tracker.tracks, pyramid, lag, frame_count)
            has_jumped = is_continuous is False
            if is_continuous or (is_continuous is None and self._is_repeating and not self._has_hidden_items()):
                frame_count = 1
                for track in self.tracker.tracks if self._is_repeating else []:
                    track.path.append(PathPoint(frame.exposed_at_s - self.frame_interval_s, track.path[-1].centre_px))
        if frame_count > 1:
            odometry.skip_frames(frame_count)
        offset_px = odometry.extrapolate_offset_px()
        if offset_px is None:
            offset_px = odometry.measure_offset_px(self._roi.crop_image(frame.get_luma()))
        if has_jumped and self._is_repeating:
            self._log_freeze(frame.exposed_at_s)
        self.has_unexplained_change = not odometry.is_matched and odometry.change_levels > MIN_SECOND_MOTION_LEVELS
        if odometry.is_matched and odometry.velocity_px.any():
            contrast_levels = odometry.change_levels - MAX_TEXTURE_CHANGE_RATIO * odometry.median_change_levels
            self.max_contrast_levels = max(self.max_contrast_levels, contrast_levels)
        self.is_after_gap = frame_count > MAX_UNVERIFIED_FRAMES
        self.instant = Instant(frame.exposed_at_s, self.instant.frame_index + frame_count, complex(*offset_px))
        velocity_px = complex(*odometry.velocity_px)
        mean_px = self.belt.mean_px + (velocity_px - self.belt.mean_px) / (1 + MEAN_VELOCITY_FRAMES)
        self.belt = BeltVelocity(velocity_px, mean_px, complex(*odometry.second_velocity_px))
        return frame_count

    def _has_hidden_items(self) -> bool:
        """Return whether an item may have moved under a cover, or out of the ROI, while the image was constant."""
        tracks = self.tracker.tracks
        return bool(tracks) and all(track.located_instant != self._followed_instant for track in tracks)
