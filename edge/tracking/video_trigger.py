"""Decides which frames of a video are inferred: few while the templates confirm the motion, all where they fail."""

from collections import deque
from math import inf
from statistics import median

from edge.tracking.confirmation import ConfirmationThresholds
from edge.tracking.frame_follower import FrameFollower
from edge.tracking.image_track import ImageTrack, Instant
from edge.tracking.triggers import TENTATIVE_STRIDE_RATIO

INITIAL_SIZE_RATIO = 0.2  # of the ROI's length: the item size that is assumed until a larger one is observed
MIN_VISIBLE_RATIO = 0.15  # of the ROI's length
DISCOVERY_CYCLES = 2  # per visible length of belt, while no item in view needs another observation
UNEXPLAINED_STRIDE_RATIO = 0.5
MAX_SIZE_SPREAD = 0.04
MAX_TENTATIVE_MISSES = 8
MAX_BACKOFF_FRAMES = 16
MAX_BACKOFF_SEARCHES = 3  # per lost track; after these it waits for the regular cycles


class VideoTrigger:
    def __init__(self, follower: FrameFollower, thresholds: ConfirmationThresholds, observations_per_item: int) -> None:
        self._follower = follower
        self._tracker = follower.tracker
        self._thresholds = thresholds
        self._observations_per_item = observations_per_item
        self.inference_count = 0
        self._last_travel_px = 0.0  # at the last inference
        self._last_frame_index = 0
        self._max_size_px = 0.0
        self._path_lengths_px: deque[float] = deque(maxlen=9)
        self._backoff_frames = 1  # between inferences on change that no shift explains

    def is_due(self, roi_length_px: float) -> bool:
        instant = self._follower.instant
        if not self.inference_count or self._follower.is_after_gap:
            return True
        elapsed_frames = instant.frame_index - self._last_frame_index
        travel_ratio = self.get_travel_ratio(roi_length_px)
        strides = travel_ratio * self._observations_per_item
        if self._follower.has_unexplained_change and elapsed_frames >= self._backoff_frames:
            # Two motions that the tracks account for, such as two belts, are also a change that no shift explains.
            is_followed = any(not (track.is_lost or track.is_stationary) for track in self._tracker.tracks)
            if not is_followed or strides >= UNEXPLAINED_STRIDE_RATIO:
                self._backoff_frames = min(2 * self._backoff_frames, MAX_BACKOFF_FRAMES)
                return True
        if travel_ratio * DISCOVERY_CYCLES >= 1:
            return True
        for track in self._tracker.tracks:
            if track.is_lost:
                if self._needs_search(track, instant) and self._tracker.is_fully_in_view(track):
                    return True
            elif strides >= self._get_stride_ratio(track) and self._tracker.is_fully_in_view(track):
                return True
        return False

    def get_travel_ratio(self, roi_length_px: float) -> float:
        """Return the travel since the last inference, as a fraction of that for which an item is fully in view."""
        visible_px = roi_length_px - max(self._max_size_px, INITIAL_SIZE_RATIO * roi_length_px)
        if self._path_lengths_px:  # covers can hide much of the ROI
            visible_px = min(visible_px, 2 * median(self._path_lengths_px))
        return (self._follower.travel_px - self._last_travel_px) / max(visible_px, MIN_VISIBLE_RATIO * roi_length_px)

    def record_inference(self, instant: Instant, sizes_px: list[float]) -> None:
        """`sizes_px` are the lengths of the observed items along their travel."""
        self.inference_count += 1
        self._last_travel_px = self._follower.travel_px
        self._last_frame_index = instant.frame_index
        self._max_size_px = max([0.98 * self._max_size_px, *sizes_px])
        if any(track.first_instant == instant for track in self._tracker.tracks):
            self._backoff_frames = 1

    def record_finished_track(self, track: ImageTrack) -> None:
        """Learn from an item that has passed over what length it could be followed."""
        length_px = abs(track.located_px - complex(*track.observations[0].centre_px))
        if not track.is_absent and length_px and track.is_confirmed(self._thresholds):
            self._path_lengths_px.append(length_px)

    def _needs_search(self, track: ImageTrack, instant: Instant) -> bool:
        """Return whether a lost track is due for inference: at once, and then after 2 and 4 frames."""
        return (
            not track.is_occluded
            and track.search_count < MAX_BACKOFF_SEARCHES
            and instant.frame_index - self._last_frame_index >= 2**track.search_count
            and track.max_score >= self._thresholds.min_score
        )

    def _get_stride_ratio(self, track: ImageTrack) -> float:
        """Return the fraction of the normal stride after which `track` needs another observation."""
        if track.is_tentative(self._thresholds) and track.miss_count < MAX_TENTATIVE_MISSES:
            # Several low scores in one place are seldom chance, and a run of them confirms the track.
            return TENTATIVE_STRIDE_RATIO / (2 if len(track.observations) > 1 else 1)
        observations = track.observations
        missing_count = self._observations_per_item - len(observations)
        if missing_count <= 0:
            return inf
        diameters_px = [observation.diameter_px for observation in observations]
        is_consistent = (
            track.max_score >= self._thresholds.single_observation_score
            and max(diameters_px) < (1 + MAX_SIZE_SPREAD) * min(diameters_px)
            and len({observation.class_id for observation in observations}) == 1
        )
        if not is_consistent or self._observations_per_item < 3:
            return 1
        # The last observation is omitted if the others agree.
        return inf if missing_count == 1 else self._observations_per_item / (self._observations_per_item - 1)
