"""Updates the bed's tracks from each image: registration, association, occlusion and pick detection."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from edge.config.items import ItemsConfig
from edge.core.arrays import BoolArray, ImageArray
from edge.core.observation import Observation
from edge.measurement.ellipse_measurer import EllipseMeasurer
from edge.shelf.background import BackgroundModel
from edge.shelf.bed_identity import count_close_matches, is_background_unchanged, is_large_harvest
from edge.shelf.motion import StaticMotionModel
from edge.shelf.occluders import Occlusion, find_occlusion
from edge.shelf.picks import PickEvidence, is_pickable, is_stem_sized_remnant
from edge.shelf.registration import BedRegistration
from edge.shelf.tracks import HOUR_S, CapFeatures, ShelfTrack, TrackEndReason
from edge.tracking.association import associate_observations

MIN_BRIGHTNESS = 30  # of an image's brightest pixels
MIN_CONTRAST_RATIO = 0.5  # relative to the last image. Caps are still detected in mist, but measure far too large
OCCLUSION_TIMEOUT_S = 6 * HOUR_S  # after this, the occluder becomes part of the background
MISSING_TIMEOUT_S = 24 * HOUR_S  # until an unobserved cap is lost
OVERGROWN_TIMEOUT_S = 96 * HOUR_S  # the same, for a cap under a neighbour
ENDED_TRACK_RETENTION_S = 24 * HOUR_S  # a picked cap that reappears within this time was not picked
SMALL_CAP_RATIO = 1.6  # of `items.smallest_mm`
NEW_VIEW_IMAGE_COUNT = 3  # consecutive images with unknown caps, after which the view counts as another bed


@dataclass
class ShelfState:
    """The state that persists across restarts, except the background. `state_format` gives each field's key."""

    tracks: list[ShelfTrack] = field(default_factory=list)
    last_track_number: int = 0
    picked_count: int = 0
    taken_at: float | None = None  # of the last valid image
    invalid_reason: str | None = None  # why the images since then were invalid
    occluded_since: float | None = None
    hazy_since: float | None = None
    mismatch_count: int = 0
    to_bed: list[list[float]] = field(
        default_factory=lambda: np.eye(3).tolist()
    )  # homography from the image plane, in mm


class ShelfUpdate(NamedTuple):
    ended_tracks: Sequence[ShelfTrack] = ()
    camera_shift_mm: float = 0  # 0 unless it exceeds vibration
    is_new_view: bool = False


class ShelfTracker:
    def __init__(self, measurer: EllipseMeasurer, items: ItemsConfig, class_names: Sequence[str]) -> None:
        self._items = items
        self._class_names = class_names
        self.background = BackgroundModel(measurer.camera_model, measurer.roi)
        self._registration = BedRegistration(measurer, self.background)
        self.state = ShelfState()
        self.is_time_gap_unknown = False  # the clock cannot give the time since the last image

    def update(
        self, luma: ImageArray, observations: list[Observation], taken_at: float, features: Sequence[CapFeatures] = ()
    ) -> ShelfUpdate:
        """Update the tracks from one image. An invalid image changes no track, and sets `state.invalid_reason`.

        `features` is empty, or has one entry per observation.
        """
        state = self.state
        background = self.background
        rectified = self.background.rectify_image(luma)
        if np.percentile(rectified[rectified > 0], 99.8) < MIN_BRIGHTNESS:
            state.invalid_reason = "dark"
            return ShelfUpdate()
        state.tracks = [
            track for track in state.tracks if not track.ended_at or taken_at - track.ended_at < ENDED_TRACK_RETENTION_S
        ]
        visible_tracks = [track for track in state.tracks if track.is_visible]
        track_mask = background.draw_disc_mask(
            (track.disc_mm for track in state.tracks if not track.end_reason), 1.25, 4
        )
        to_bed, is_registered = self._registration.estimate_transform(
            rectified, track_mask, visible_tracks, observations, np.array(state.to_bed)
        )
        registered = self._registration.transform_observations(observations, to_bed)
        extra_growth_time_s = 24 * HOUR_S if self.is_time_gap_unknown else 0
        motion_model = StaticMotionModel(taken_at, self._class_names, self._items.looks, extra_growth_time_s)
        matches = associate_observations(motion_model, state.tracks, registered)
        matched_tracks = {index: state.tracks[cap_index] for index, cap_index in matches.items()}
        close_count = count_close_matches(matched_tracks, registered)
        match_fraction = close_count / len(visible_tracks) if visible_tracks else 1
        cap_mask = track_mask | background.draw_disc_mask((observation.disc_mm for observation in registered), 1.25, 4)
        comparison = background.compare_image(rectified, to_bed, cap_mask)
        occlusion = find_occlusion(background, comparison, state.tracks, matched_tracks, registered)
        if not (
            match_fraction >= 0.5
            or is_background_unchanged(comparison, cap_mask, match_fraction)
            or is_large_harvest(
                comparison,
                occlusion,
                visible_tracks,
                matched_tracks,
                registered,
                ground_mask=~track_mask,
                is_registered=is_registered,
            )
        ):
            has_unknown_caps = len(registered) >= max(3, 4 * close_count)
            is_persistent = abs(taken_at - (state.taken_at or taken_at)) > MISSING_TIMEOUT_S
            state.invalid_reason = "obscured"
            state.mismatch_count = state.mismatch_count + 1 if has_unknown_caps or is_persistent else 0
            if state.mismatch_count < NEW_VIEW_IMAGE_COUNT:
                return ShelfUpdate()
            lost = self.reset_tracks(taken_at)
            return self.update(luma, observations, taken_at, features)._replace(ended_tracks=lost, is_new_view=True)
        state.hazy_since = (state.hazy_since or taken_at) if comparison.contrast_ratio < MIN_CONTRAST_RATIO else None
        if state.hazy_since and abs(taken_at - state.hazy_since) < OCCLUSION_TIMEOUT_S:
            state.invalid_reason = "hazy"
            return ShelfUpdate()

        is_new_occlusion = state.occluded_since is None
        state.occluded_since = (state.occluded_since or taken_at) if occlusion.possible_mask.any() else None
        has_new_lighting = (
            match_fraction > 0.8
            and (comparison.changed_mask & ~cap_mask).sum() > 0.4 * ((comparison.image > 0) & ~cap_mask).sum()
        )
        evidence = PickEvidence(background, comparison, registered, matched_tracks)
        if state.hazy_since:  # every cap looks different, so all that were missed count as occluded
            full_mask = np.ones(background.shape, bool)
            false_indices, missed_occlusion = set[int](), Occlusion(full_mask, full_mask)
        else:
            false_indices = self._correct_matches(matched_tracks, registered, evidence, motion_model)
            missed_occlusion = occlusion
        ended = self._update_missed_tracks(list(matched_tracks.values()), evidence, missed_occlusion, taken_at)
        matched_tracks |= self._start_tracks(
            {index: observation for index, observation in enumerate(registered) if index not in false_indices},
            matched_tracks,
            occlusion.possible_mask & (is_new_occlusion and not has_new_lighting),
            taken_at,
        )
        for index, track in matched_tracks.items():
            if track.end_reason == "picked":
                state.picked_count -= 1
            motion_model.update_state(track, registered[index])
            track.features = features[index] if features else {}
        has_timed_out = abs(taken_at - (state.occluded_since or taken_at)) > OCCLUSION_TIMEOUT_S
        if state.hazy_since or has_timed_out:
            state.occluded_since = None
            background.reference_image = comparison.image
        else:
            visible_mask = background.draw_disc_mask((track.disc_mm for track in matched_tracks.values()), 1.1)
            background.update_reference(
                comparison, occlusion.possible_mask & ~visible_mask, visible_mask | has_new_lighting
            )
        shift_mm = self._registration.measure_camera_shift_mm(np.array(state.to_bed), to_bed)
        state.taken_at = taken_at
        state.invalid_reason = None
        state.mismatch_count = 0
        self.is_time_gap_unknown = False
        state.to_bed = to_bed.tolist()
        return ShelfUpdate(ended, shift_mm)

    def reset_tracks(self, now_at: float) -> list[ShelfTrack]:
        """End every track as lost, discard the background, and return those tracks. Numbers are not reused."""
        lost = [self._end_track(track, "lost", now_at) for track in self.state.tracks if not track.end_reason]
        self.state = ShelfState(last_track_number=self.state.last_track_number, picked_count=self.state.picked_count)
        self.background.reference_image = None
        return lost

    def _correct_matches(
        self,
        matched_tracks: dict[int, ShelfTrack],
        registered: list[Observation],
        evidence: PickEvidence,
        motion_model: StaticMotionModel,
    ) -> set[int]:
        """Remove the matches to what was under a picked cap. Return the indices of those that are not of a cap."""
        matched_numbers = {track.number for track in matched_tracks.values()}
        lower_indices, false_indices = [], set()
        for index, track in list(matched_tracks.items()):
            if track.diameter_mm < SMALL_CAP_RATIO * self._items.smallest_mm:
                continue  # it hides no cap, and its size and texture are too noisy
            if evidence.is_replaced(track, registered[index]):
                lower_indices.append(index)
            elif evidence.is_ground(track, index):
                false_indices.add(index)
            else:
                continue
            del matched_tracks[index]
        other_tracks = [track for track in self.state.tracks if track.number not in matched_numbers]
        matches = associate_observations(motion_model, other_tracks, [registered[index] for index in lower_indices])
        matched_tracks.update({lower_indices[index]: other_tracks[cap_index] for index, cap_index in matches.items()})
        return false_indices

    def _update_missed_tracks(
        self, matched_tracks: list[ShelfTrack], evidence: PickEvidence, occlusion: Occlusion, taken_at: float
    ) -> list[ShelfTrack]:
        """Update each track that was not matched, and return those that have ended."""
        matched_numbers = {track.number for track in matched_tracks}
        missed_tracks = [
            track for track in self.state.tracks if not (track.end_reason or track.number in matched_numbers)
        ]
        overgrown_numbers = {track.number for track in missed_tracks if evidence.is_overgrown(track)}
        for track in missed_tracks:
            pixels = self.background.sample_disc_points(track.disc_mm, 0.9)[1]
            if track.number not in overgrown_numbers and occlusion.certain_mask[pixels].mean() < 0.15:
                track.miss_count += 1
                if track.miss_count > 1 or occlusion.possible_mask[pixels].mean() < 0.15:
                    track.has_vanished = track.has_vanished or evidence.has_vanished(track)
            track.is_visible = False
        # A small cap is easily missed and seldom picked alone, so it needs a second image unless a large one is gone.
        is_harvest = any(
            track.has_vanished and track.diameter_mm >= SMALL_CAP_RATIO * self._items.smallest_mm
            for track in missed_tracks
        )
        ended: list[ShelfTrack] = []
        for track in sorted(missed_tracks, key=lambda track: -track.last_seen_at):
            is_overgrown = track.number in overgrown_numbers
            if track.has_vanished and (is_harvest or track.miss_count > 1):
                is_picked = is_pickable(track, ended, self._items.smallest_mm)
                ended.append(self._end_track(track, "picked" if is_picked else "lost", taken_at))
            elif (track.observation_count == 1 and track.miss_count >= 3) or (
                taken_at - track.last_seen_at > (OVERGROWN_TIMEOUT_S if is_overgrown else MISSING_TIMEOUT_S)
            ):
                ended.append(self._end_track(track, "lost", taken_at))
        return ended

    def _start_tracks(
        self,
        registered: dict[int, Observation],
        matched_tracks: dict[int, ShelfTrack],
        occluder_mask: BoolArray,
        taken_at: float,
    ) -> dict[int, ShelfTrack]:
        """Start a track for each unmatched observation that is not too small, on an occluder, or on a missed cap."""
        state = self.state
        matched_numbers = {track.number for track in matched_tracks.values()}
        new_tracks = {}
        missed_tracks = [
            track for track in state.tracks if track.number not in matched_numbers and track.miss_count == 1
        ]
        missed_mask = self.background.draw_disc_mask(
            (track.disc_mm for track in missed_tracks if not (track.end_reason or track.has_vanished)), 0.7
        )
        for index, observation in registered.items():
            if index not in matched_tracks and observation.diameter_mm >= 0.8 * self._items.smallest_mm:
                pixels = self.background.sample_disc_points(observation.disc_mm, 0.7)[1]
                if occluder_mask[pixels].mean() < 0.2 and missed_mask[pixels].mean() < 0.5:
                    state.last_track_number += 1
                    new_tracks[index] = ShelfTrack(
                        state.last_track_number, taken_at, may_be_stem=is_stem_sized_remnant(observation, state.tracks)
                    )
        state.tracks += new_tracks.values()
        return new_tracks

    def _end_track(self, track: ShelfTrack, end_reason: TrackEndReason, ended_at: float) -> ShelfTrack:
        track.end_reason = end_reason
        track.ended_at = ended_at
        track.is_visible = False
        if end_reason == "picked":
            self.state.picked_count += 1
        return track
