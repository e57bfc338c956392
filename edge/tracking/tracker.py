"""The lifecycle of the tracks of items on a line's belt."""

from collections import deque
from dataclasses import replace

import numpy as np

from edge.core.observation import Observation
from edge.core.trajectory import Trajectory
from edge.tracking.association import associate_observations
from edge.tracking.belt_motion import BeltMotionModel, BeltTrack, stack_track_states
from edge.tracking.confirmation import ConfirmationThresholds
from edge.tracking.extents import MIN_SEPARATION, STEM_SEPARATION, compute_overlaps, compute_pairwise_separations
from edge.tracking.track import ESTABLISHED_OBSERVATION_COUNT, MAX_OBSERVATIONS, MAX_STEM_SCORE_RATIO, Track
from edge.tracking.trajectory_fit import TrajectoryEstimator

IN_VIEW_MARGIN_RATIO = 0.7  # of its length: an item this far inside the ROI is expected to be detected
MAX_LAG_TRAVEL_RATIO = 0.6  # of the ROI's length
MIN_BASELINE_RATIO = 0.13  # of the ROI's length: about half the normal stride
# A detector that has found an item with a high score does not miss it this often in a row, so it is no longer there.
LOST_MISS_COUNT = 2
MISS_HISTORY_LENGTH = 40  # observations with a high score
MAX_RARE_MISS_RATIO = 0.05


class BeltTracker:
    """An `ObjectTracker` for items on a belt. `span_mm` is the range of the ROI along the belt."""

    def __init__(self, span_mm: tuple[float, float], thresholds: ConfirmationThresholds) -> None:
        self._thresholds = thresholds
        self._start_mm, self._end_mm = span_mm
        self._motion_model = BeltMotionModel(MAX_LAG_TRAVEL_RATIO * (self._end_mm - self._start_mm))
        self._trajectory_estimator = TrajectoryEstimator(MIN_BASELINE_RATIO * (self._end_mm - self._start_mm))
        self._tracks: list[BeltTrack] = []
        self._recent_misses: deque[bool] = deque(maxlen=MISS_HISTORY_LENGTH)  # whether a miss preceded each
        self._cycle_positions_mm: list[float] = []  # the odometer readings of the recent inference cycles

    def update(self, observations: list[Observation], belt_mm: float) -> None:
        model = self._motion_model
        tracks = self._tracks
        model.advance_tracks(tracks, belt_mm)
        matches = associate_observations(model, tracks, observations)
        if model.estimate_initial_slip(tracks, observations, matches):
            matches = associate_observations(model, tracks, observations)
        self._tracks = tracks.copy()
        unobserved = set(tracks)
        lagging = []
        pairs = []
        for index, observation in enumerate(observations):
            if index in matches and (matches[index], index) not in model.lagging_pairs:
                self._record_detection(observation, tracks[matches[index]].trailing_miss_count)
                pairs.append((tracks[matches[index]].observations[-1], observation))
                model.update_state(tracks[matches[index]], observation)
                unobserved.remove(tracks[matches[index]])
                continue
            track = model.create_track(observation)
            track.miss_count = sum(self._is_fully_in_view(track, at_mm) for at_mm in self._cycle_positions_mm)
            self._tracks.append(track)
            if index in matches:
                lagging.append((tracks[matches[index]], track))
            else:
                self._record_detection(observation, track.miss_count)
        if observations:
            self._trajectory_estimator.record_cycle(observations[0].time_s, belt_mm, pairs)
        for track in tracks:
            if track in unobserved:
                self._record_miss(track, belt_mm)
        for earlier, later in lagging:
            # `earlier` has just been merged into its successor, if it had one.
            if (earlier.successor or earlier) in unobserved:
                self._link_tracks(earlier.successor or earlier, later, belt_mm)
        self._remove_overlapping_tracks()
        self._cycle_positions_mm = [*self._cycle_positions_mm[-MAX_OBSERVATIONS:], belt_mm]
        # A finished track is kept until it has left the ROI, so that an item that lags does not start a new track.
        self._tracks = [
            track
            for track in self._tracks
            if not track.is_finished or belt_mm - track.crossing_mm < self._end_mm + track.extent_mm[0]
        ]

    def has_tentative_tracks(self, belt_mm: float) -> bool:
        return any(
            not track.is_finished
            and (
                track.is_tentative(self._thresholds) or (track.trailing_miss_count == 1 and self._has_high_score(track))
            )
            and belt_mm - track.crossing_mm < self._end_mm - track.extent_mm[0]
            for track in self._tracks
        )

    def finish_exiting_tracks(self, next_mm: float) -> list[Track]:
        return self._finish_tracks(
            [track for track in self._tracks if next_mm - track.crossing_mm + track.extent_mm[0] / 2 > self._end_mm]
        )

    def flush(self) -> list[Track]:
        finished = self._finish_tracks(self._tracks.copy())
        self._tracks = []
        self._cycle_positions_mm = []
        return finished

    def estimate_trajectory(
        self, track: Track, crossing_mm: float, across_mm: float, height_error_ratio: float = 0
    ) -> Trajectory:
        trajectory = self._trajectory_estimator.estimate_trajectory(
            track.observations, crossing_mm, across_mm, height_error_ratio
        )
        return replace(trajectory, is_lost=True) if track.is_lost else trajectory

    def _record_detection(self, observation: Observation, miss_count: int) -> None:
        if observation.score >= self._thresholds.single_observation_score:
            self._recent_misses.append(miss_count > 0)

    def _are_misses_rare(self) -> bool:
        return sum(self._recent_misses) + 1 <= MAX_RARE_MISS_RATIO * len(self._recent_misses)

    def _record_miss(self, track: BeltTrack, belt_mm: float) -> None:
        if track.successor in self._tracks and (self._is_fully_in_view(track, belt_mm) or self._are_misses_rare()):
            self._merge_tracks(track, track.successor)
        elif self._is_fully_in_view(track, belt_mm):
            track.miss_count += 1
            track.trailing_miss_count += 1

    def _link_tracks(self, earlier: BeltTrack, later: BeltTrack, belt_mm: float) -> None:
        """`later` may be the item of `earlier`, which has lagged. Otherwise the detector has missed both."""
        if earlier not in self._tracks:
            return
        if earlier.has_lagged or later.miss_count >= LOST_MISS_COUNT + (not self._are_misses_rare()):
            self._merge_tracks(earlier, later)
        elif self._is_fully_in_view(earlier, belt_mm):
            earlier.successor = later

    def _merge_tracks(self, earlier: BeltTrack, later: BeltTrack) -> None:
        later.observations = [*earlier.observations, *later.observations][-MAX_OBSERVATIONS:]
        later.miss_count = max(earlier.miss_count - 1, 0)
        later.is_finished |= earlier.is_finished
        later.has_lagged = True
        self._tracks.remove(earlier)

    def _finish_tracks(self, tracks: list[BeltTrack]) -> list[Track]:
        """Finish the open ones of `tracks`, and return them in order of arrival."""
        # No later cycle can test these links. One item that lags is the likelier cause only if misses are rare.
        for track in tracks:
            if track.successor and track.successor in self._tracks and self._are_misses_rare():
                self._merge_tracks(track, track.successor)
            track.successor = None
        finished = [track for track in tracks if not track.is_finished and track in self._tracks]
        finished.sort(key=lambda track: self._motion_model.predict_arrival(track).position_mm)
        for track in finished:
            track.is_finished = True
            track.is_stem = track.max_score < MAX_STEM_SCORE_RATIO and self._is_stem(track)
            track.is_lost = track.trailing_miss_count >= LOST_MISS_COUNT and self._has_high_score(track)
        return [*finished]

    def _has_high_score(self, track: BeltTrack) -> bool:
        return track.observations[-1].score >= self._thresholds.single_observation_score

    def _is_stem(self, track: BeltTrack) -> bool:
        separations = compute_pairwise_separations(stack_track_states([track]), stack_track_states(self._tracks))[0]
        return any(
            track.could_be_stem_of(self._tracks[index]) for index in np.flatnonzero(separations < STEM_SEPARATION)
        )

    def _remove_overlapping_tracks(self) -> None:
        """Remove the weaker of two coincident tracks. Its box holds part of the item, or the item and a neighbour.

        A track that may have lagged is not where it is predicted, so it overlaps nothing.
        """
        tracks = [track for track in self._tracks if not track.successor]
        ranked = sorted(tracks, key=lambda track: (track.is_finished, track.total_score), reverse=True)
        states = stack_track_states(ranked)
        removed: set[BeltTrack] = set()
        for stronger, weaker in np.argwhere(np.triu(compute_overlaps(states) < MIN_SEPARATION, 1)):
            if ranked[stronger] not in removed and len(ranked[weaker].observations) < ESTABLISHED_OBSERVATION_COUNT:
                removed.add(ranked[weaker])
        self._tracks = [track for track in self._tracks if track not in removed]

    def _is_fully_in_view(self, track: BeltTrack, belt_mm: float) -> bool:
        margin_mm = IN_VIEW_MARGIN_RATIO * track.extent_mm[0]
        return self._start_mm + margin_mm < belt_mm - track.crossing_mm < self._end_mm - margin_mm
