"""The lifecycle of the tracks of a video, in image coordinates. No direction of travel is assumed."""

from collections import deque
from collections.abc import Sequence
from itertools import count

import numpy as np

from edge.core.observation import Observation
from edge.core.roi import Roi
from edge.tracking.extents import (
    MIN_SEPARATION,
    STEM_SEPARATION,
    compute_overlaps,
)
from edge.tracking.following import (
    MIN_CORRELATION,
    STRONG_CORRELATION,
    BeltVelocity,
    compute_search_radius_px,
    follow_tracks,
)
from edge.tracking.image_association import match_observations, stack_states
from edge.tracking.image_track import ImageTrack, Instant, KeyFrame, MotionState, PathPoint, compute_image_extent
from edge.tracking.templates import ImagePyramid, Template

MAX_SEARCH_COUNT = 12  # inference cycles after which a lost track ends, even if it is predicted to be in view
KEY_FRAME_COUNT = 6
KEY_FRAME_SPACING_RATIO = 0.08  # of the ROI's size
MAX_UNTRACED_FRAMES = 60
MIN_DUPLICATE_BOX_OVERLAP = 0.28  # of the smaller box


class ImageTracker:
    def __init__(self, roi: Roi) -> None:
        self._roi = roi
        self.tracks: list[ImageTrack] = []
        self._numbers = count()
        self._key_frames: deque[KeyFrame] = deque(maxlen=KEY_FRAME_COUNT)
        self._key_frame_travel_px = -np.inf

    def follow_items(self, pyramid: ImagePyramid, instant: Instant, frame_count: int, belt: BeltVelocity) -> None:
        """Advance every track to the image in `pyramid`, `frame_count` frames after the last one."""
        follow_tracks(self.tracks, pyramid, instant, frame_count, belt)
        for track in [track for track in self.tracks if track.key_frames]:
            age = instant.frame_index - track.first_instant.frame_index
            if abs(track.displacement_px) > track.min_side_px / 2 or age > MAX_UNTRACED_FRAMES:
                self._trace_back(track)

    def predict_velocities_px(self, centres_px: Sequence[complex], belt: BeltVelocity) -> list[complex]:
        """Return the velocity per frame of an item at each of `centres_px`: its track's, or else the belt's."""
        tracks = [track for track in self.tracks if track.has_velocity]
        if not (tracks and centres_px):
            return [belt.current_px] * len(centres_px)
        distances_px = np.abs(np.subtract.outer(centres_px, [track.centre_px for track in tracks]))
        nearest = [tracks[index] for index in distances_px.argmin(axis=1).tolist()]
        return [
            track.velocity_px if abs(track.centre_px - centre_px) < track.min_side_px else belt.current_px
            for track, centre_px in zip(nearest, centres_px, strict=True)
        ]

    def add_observations(
        self, observations: Sequence[Observation], pyramid: ImagePyramid, instant: Instant, belt: BeltVelocity
    ) -> None:
        """Associate the observations of the frame that the tracks have been advanced to."""
        matches, detected_tracks, new_indices, fragments = match_observations(self.tracks, observations, instant)
        for track in self.tracks:
            if track not in detected_tracks:
                track.search_count += track.is_lost
                track.miss_count += self.is_fully_in_view(track) and not track.is_occluded
        for index, track in matches.items():
            _update_track(track, observations[index], instant, pyramid)
        for fragment, track in fragments.items():
            track.prepend_path(fragment)
            self.tracks.remove(fragment)
        self.tracks += [self._create_track(observations[index], instant, pyramid, belt) for index in new_indices]
        self._resolve_overlaps()

    def add_key_frame(self, pyramid: ImagePyramid, instant: Instant, travel_px: float) -> None:
        """Keep an inferred frame. `travel_px` is the total travel of the fastest motion so far."""
        if travel_px - self._key_frame_travel_px > KEY_FRAME_SPACING_RATIO * min(
            self._roi.width_px, self._roi.height_px
        ):
            pyramid.detach()
            centres_px = {track.number: track.centre_px for track in self.tracks}
            self._key_frames.append(KeyFrame(instant, pyramid, centres_px))
            self._key_frame_travel_px = travel_px

    def finish_tracks(self, instant: Instant, *, finishes_all: bool = False) -> list[ImageTrack]:
        """Remove and return the tracks that have left the ROI, or that have been lost for too long."""
        finished = [track for track in self.tracks if finishes_all or self._has_ended(track)]
        for track in finished:
            if track in self.tracks:
                self._trace_back(track)
        finished = [track for track in finished if track in self.tracks]  # tracing back can merge two tracks
        for track in finished:
            self.tracks.remove(track)
            if track.has_velocity and not track.is_absent and track.located_instant != instant:
                track.path.append(PathPoint(instant.time_s, track.centre_px))
            track.is_stem = any(map(track.could_be_stem_of, track.overlapping_tracks))
            track.overlapping_tracks = []
        return finished

    def is_fully_in_view(self, track: ImageTrack, centre_px: complex | None = None) -> bool:
        """Return whether the item is expected to be detected. It may overlap the ROI's side as it did before."""
        centre_px = track.centre_px if centre_px is None else centre_px
        margin_px = 0.55 * track.size_px
        velocity_px = track.mean_velocity_px
        roi = self._roi
        if abs(velocity_px.real) >= abs(velocity_px.imag):
            return roi.left + margin_px.real < centre_px.real < roi.right - margin_px.real
        return roi.top + margin_px.imag < centre_px.imag < roi.bottom - margin_px.imag

    def _is_in_roi(self, centre_px: complex, margin_px: complex = 0j) -> bool:
        roi = self._roi
        return (
            roi.left - margin_px.real <= centre_px.real <= roi.right + margin_px.real
            and roi.top - margin_px.imag <= centre_px.imag <= roi.bottom + margin_px.imag
        )

    def _has_ended(self, track: ImageTrack) -> bool:
        return track.search_count > MAX_SEARCH_COUNT or not self._is_in_roi(track.centre_px, 0.25 * track.size_px)

    def _create_track(
        self, observation: Observation, instant: Instant, pyramid: ImagePyramid, belt: BeltVelocity
    ) -> ImageTrack:
        centre_px = complex(*observation.centre_px)
        velocity_px = self._estimate_prior_velocity_px(centre_px, observation.diameter_px, belt)
        return ImageTrack(
            [observation],
            number=next(self._numbers),
            template=Template(pyramid, observation.box_px, centre_px),
            extent_px=compute_image_extent(observation),
            centre_px=centre_px,
            velocity_px=velocity_px,
            mean_velocity_px=velocity_px,
            first_instant=instant,
            path=[PathPoint(instant.time_s, centre_px)],
            belt_offsets_px=[instant.belt_px],
            key_frames=tuple(self._key_frames),
            located_instant=instant,
            located_px=centre_px,
            trusted_state=MotionState(instant.frame_index, centre_px, velocity_px),
        )

    def _estimate_prior_velocity_px(self, centre_px: complex, diameter_px: float, belt: BeltVelocity) -> complex:
        """Return the velocity of the nearest moving item in the same lane, or else the belt's if that is steady."""
        min_distance_px = np.inf
        is_belt_steady = abs(belt.current_px - belt.mean_px) < 0.5 * abs(belt.current_px)
        # Similar items can alias one measurement of the belt by their spacing.
        velocity_px = belt.current_px if is_belt_steady else min(belt.current_px, belt.mean_px, key=abs)
        for track in self.tracks:
            if track.has_velocity and not track.is_lost and not track.is_stationary and track.velocity_px:
                offset_px = (centre_px - track.centre_px) * abs(track.velocity_px) / track.velocity_px
                if (abs(offset_px.imag) < diameter_px or not is_belt_steady) and abs(offset_px) < min_distance_px:
                    velocity_px, min_distance_px = track.velocity_px, abs(offset_px)
        return velocity_px

    def _resolve_overlaps(self) -> None:
        """Remove the weaker of two coincident tracks. Its box holds part of the item, or the item and a neighbour."""
        if len(self.tracks) < 2:
            return
        self.tracks.sort(key=lambda track: (not track.is_lost, track.total_score), reverse=True)
        states = stack_states(self.tracks)
        separations = compute_overlaps(states)
        removed: set[ImageTrack] = set()
        for row, column in np.argwhere(np.triu(separations < STEM_SEPARATION, 1)).tolist():
            stronger, weaker = self.tracks[row], self.tracks[column]
            if stronger in removed or weaker in removed or weaker.is_lost:
                continue
            # A track that has been distinct in other cycles is not removed for one poor box.
            is_coincident = separations[row, column] < MIN_SEPARATION * max(1.25 - len(weaker.observations) / 4, 0.5)
            # The outline of an item that is partly under another extends into it, but its box does not.
            if is_coincident and weaker.compute_box_overlap(stronger) > MIN_DUPLICATE_BOX_OVERLAP:
                removed.add(weaker)
                stronger.prepend_path(weaker)
            elif stronger not in weaker.overlapping_tracks:
                weaker.overlapping_tracks.append(stronger)
        self.tracks = [track for track in self.tracks if track not in removed]

    def _trace_back(self, track: ImageTrack) -> None:
        """Extend the path of a new track through the earlier key frames, as far as the item can have been there.

        An item that was not detected upstream then still crosses the middle, and one that was put down does not.
        """
        key_frames, track.key_frames = track.key_frames, ()
        instant, centre_px = track.first_instant, track.path[0].centre_px
        has_moved = abs(track.displacement_px) > track.min_side_px / 2  # so its velocity is known
        for key_frame in reversed(key_frames):
            frame_count = instant.frame_index - key_frame.instant.frame_index
            step_px = track.mean_velocity_px * frame_count
            # The motion of a plain belt is not measured while it is empty.
            if track.moves_with_belt and self._is_in_roi(centre_px - step_px):
                step_px = instant.belt_px - key_frame.instant.belt_px
            instant = key_frame.instant
            centre_px -= step_px
            match = track.template.find_match(key_frame.pyramid, centre_px, compute_search_radius_px(track, step_px))
            is_found = match is not None and match.correlation > (MIN_CORRELATION if has_moved else STRONG_CORRELATION)
            if match and is_found:
                centre_px = match.centre_px
            for number, other_px in key_frame.centres_px.items():
                if abs(other_px - centre_px) < MIN_SEPARATION * track.min_side_px:
                    self._merge_lost_track(track, number)
                    return
            is_unverified = not is_found and self.is_fully_in_view(track, centre_px)
            if is_unverified and not (
                has_moved and track.template.classify_position(key_frame.pyramid, centre_px) != "background"
            ):
                track.miss_count += 1
                return
            track.miss_count += is_found and self.is_fully_in_view(track, centre_px)
            track.path.insert(0, PathPoint(instant.time_s, centre_px))
            if not self._is_in_roi(centre_px):
                return

    def _merge_lost_track(self, track: ImageTrack, number: int) -> None:
        for earlier in self.tracks:
            if earlier.number == number and earlier.is_lost and earlier is not track:
                track.prepend_track(earlier)
                self.tracks.remove(earlier)
                return


def _update_track(track: ImageTrack, observation: Observation, instant: Instant, pyramid: ImagePyramid) -> None:
    if frame_count := instant.frame_index - track.located_instant.frame_index:  # the template did not give its velocity
        track.update_velocity((complex(*observation.centre_px) - track.located_px) / frame_count, frame_count)
    track.add_observation(observation, instant, pyramid)
    track.trust_state()
