"""Decides from one image whether a track's cap has been picked, is hidden, or was only missed by the detector."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from math import dist
from statistics import median
from typing import NamedTuple

import numpy as np

from edge.core.arrays import BoolArray, FloatArray, ImageArray
from edge.core.observation import Observation
from edge.shelf.appearance import CERTAIN_SIMILARITY, AppearanceChange, compute_roughness, measure_appearance_change
from edge.shelf.background import BackgroundComparison, BackgroundModel, Disc, erode_mask
from edge.shelf.tracks import ShelfTrack

MAX_MIN_SIMILARITY = 0.8
SIMILARITY_MARGIN = 0.12  # below that of the caps that were detected again
TRUNCATED_SIMILARITY_MARGIN = 0.1  # a truncated cap's disc is an estimate
CONTROL_CAP_COUNT = 7
MIN_OCCLUDER_RADIUS_RATIO = 0.75  # a smaller neighbour is lower than the cap
MIN_NEW_OCCLUDER_RADIUS_RATIO = 1.3  # a cap that was not in the previous image may have been under this one
MIN_EXPOSED_FRACTION = 0.45
MIN_CLEAR_FRACTION = 0.9
MAX_REPLACED_SIZE_RATIO = 0.9
MAX_DISPLACED_SIZE_RATIO = 0.96  # the same, for a detection that is off the track's centre
MIN_DISPLACEMENT_RATIO = 0.2
MIN_GROUND_ROUGHNESS_RATIO = 2.5
MAX_TENTATIVE_ROUGHNESS_RATIO = 1.8
MIN_DETECTED_ROUGHNESS_RATIO = 1.2
MAX_HOLE_BRIGHTNESS_RATIO = 0.45
MAX_STEM_SIZE_RATIO = 0.6


class _Surface(NamedTuple):
    brightness: float
    roughness: float


class PickEvidence:
    """The evidence in one image. `matched_tracks` are keyed by the index in `observations`, and not yet updated."""

    def __init__(
        self,
        background: BackgroundModel,
        comparison: BackgroundComparison,
        observations: Sequence[Observation],
        matched_tracks: Mapping[int, ShelfTrack],
    ) -> None:
        self._background = background
        self._comparison = comparison
        self._observations = observations
        self._matched_tracks = dict(matched_tracks)
        self._discs_mm = np.array([observation.disc_mm for observation in observations]).reshape(-1, 3)
        self._numbers = np.zeros(len(observations), int)  # of the track that was visible at each, or 0
        for index, track in matched_tracks.items():
            self._numbers[index] = track.number * track.is_visible
        self._surfaces = self._measure_surfaces(comparison.unclipped_image, (cap.disc_mm for cap in observations))
        self._index_by_number = {track.number: index for index, track in matched_tracks.items()}
        discs_mm = {track.number: track.disc_mm for track in matched_tracks.values() if track.is_visible}
        previous_surfaces = self._measure_surfaces(comparison.reference, discs_mm.values())
        self._previous_surfaces = dict(zip(discs_mm, previous_surfaces, strict=True))

    def is_overgrown(self, track: ShelfTrack) -> bool:
        """Return whether neighbours cover so much of the cap that the rest is no evidence."""
        return self._measure_exposure(track.disc_mm, self._select_occluding_discs(track)) < MIN_EXPOSED_FRACTION

    def has_vanished(self, track: ShelfTrack) -> bool:
        """Return whether the exposed part of the cap's area no longer shows the cap."""
        if self._is_rougher_than_before(track):
            return True
        change = self._measure_change(track)
        margin = TRUNCATED_SIMILARITY_MARGIN if track.is_truncated else 0
        return change is not None and change.has_vanished(self._min_similarity - margin)

    def is_replaced(self, track: ShelfTrack, observation: Observation) -> bool:
        """Return whether `observation` is of a smaller cap that was under the track's."""
        if not track.is_visible:
            return False
        is_displaced = dist(track.disc_mm[:2], observation.disc_mm[:2]) > MIN_DISPLACEMENT_RATIO * track.diameter_mm
        max_ratio = MAX_DISPLACED_SIZE_RATIO if is_displaced else MAX_REPLACED_SIZE_RATIO
        is_smaller = observation.diameter_mm < max_ratio * track.diameter_mm
        return is_smaller and not self.is_overgrown(track) and self.has_vanished(track)

    def is_ground(self, track: ShelfTrack, index: int) -> bool:
        """Return whether observation `index` is of mycelium or a hole that has the outline of the track's cap."""
        surface = self._surfaces[index]
        if track.is_visible:
            if self._is_rougher_than_before(track):
                return True
            is_dark = surface.brightness < MAX_HOLE_BRIGHTNESS_RATIO * self._previous_surfaces[track.number].brightness
            return is_dark and self.has_vanished(track)
        typical = self._typical_surface
        return track.end_reason == "picked" and (
            (_is_much_rougher(surface.roughness, typical.roughness) and self._is_fully_exposed(index))
            or surface.brightness < MAX_HOLE_BRIGHTNESS_RATIO * typical.brightness
        )

    def _is_rougher_than_before(self, track: ShelfTrack) -> bool:
        if track.number not in self._previous_surfaces:
            return False
        index = self._index_by_number[track.number]
        if not self._is_fully_exposed(index):
            return False
        gain, previous = self._roughness_gain, self._previous_surfaces[track.number]
        is_rougher = _is_much_rougher(self._surfaces[index].roughness, gain * previous.roughness)
        is_tentative = self._observations[index].is_tentative
        # The surfaces of a truncated cap include the image's edge, which `_measure_change` excludes.
        change = self._measure_change(track) if is_rougher or is_tentative else None
        if change is None or change.similarity >= CERTAIN_SIMILARITY:
            return False
        # Without the detector's support, less texture is enough: overexposed mycelium has little.
        return change.roughness_ratio > (MIN_DETECTED_ROUGHNESS_RATIO if is_rougher else MAX_TENTATIVE_ROUGHNESS_RATIO)

    def _is_fully_exposed(self, index: int) -> bool:
        """A neighbour's rim or the image's edge over observation `index` is as rough as the ground."""
        if self._invalid_mask[self._background.sample_disc_points(self._observations[index].disc_mm, 0.55)[1]].any():
            return False
        is_neighbour = np.arange(len(self._discs_mm)) != index
        is_neighbour &= np.linalg.norm(self._discs_mm[:, :2] - self._discs_mm[index, :2], axis=1) < (
            self._discs_mm[:, 2] + self._discs_mm[index, 2]
        )
        if not is_neighbour.any():
            return True
        return (
            self._measure_exposure(self._observations[index].disc_mm, self._discs_mm[is_neighbour]) > MIN_CLEAR_FRACTION
        )

    def _measure_exposure(self, disc_mm: Disc, covers_mm: FloatArray) -> float:
        """Return the fraction of the middle of `disc_mm` that is outside the discs `covers_mm`."""
        points_mm = self._background.sample_disc_points(disc_mm, 0.7)[0]
        distances_mm = np.linalg.norm(points_mm[:, None] - covers_mm[:, :2], axis=2)
        return float((distances_mm > 1.05 * covers_mm[:, 2]).all(axis=1).mean())

    def _measure_surfaces(self, image: ImageArray, discs_mm: Iterable[Disc]) -> list[_Surface]:
        """Return medians over the middle of each disc, which crumbs of soil on a cap do not change."""
        roughness = compute_roughness(image.astype(np.float32))
        pixel_sets = (self._background.sample_disc_points(disc_mm, 0.55)[1] for disc_mm in discs_mm)
        return [_Surface(median(image[pixels].tolist()), median(roughness[pixels].tolist())) for pixels in pixel_sets]

    @cached_property
    def _typical_surface(self) -> _Surface:
        """That of the brighter and smoother observations, because many may be of the ground after a harvest."""
        brightness, roughness = np.array(self._surfaces).T
        return _Surface(float(np.percentile(brightness, 60)), float(np.percentile(roughness, 40)))

    @cached_property
    def _roughness_gain(self) -> float:
        """By how much focus and noise have raised the roughness of the caps that are still there."""
        ratios = [
            (self._surfaces[self._index_by_number[number]].roughness + 1e-3) / (previous.roughness + 1e-3)
            for number, previous in self._previous_surfaces.items()
        ]
        return max(float(np.percentile(ratios, 20)), 1) if len(ratios) >= 3 else 1

    @cached_property
    def _min_similarity(self) -> float:
        """The caps that were detected again show how much growth and light have changed a cap's appearance."""
        tracks = [track for track in self._matched_tracks.values() if track.is_visible]
        changes = map(self._measure_change, tracks[:: len(tracks) // CONTROL_CAP_COUNT + 1])
        similarities = [change.similarity for change in changes if change]
        if len(similarities) < 3:
            return MAX_MIN_SIMILARITY
        return float(np.clip(np.percentile(similarities, 70) - SIMILARITY_MARGIN, 0.4, MAX_MIN_SIMILARITY))

    @cached_property
    def _invalid_mask(self) -> BoolArray:
        return ~erode_mask((self._comparison.image > 0) & (self._comparison.reference > 0), 5)

    def _measure_change(self, track: ShelfTrack) -> AppearanceChange | None:
        occluded_mask = self._background.draw_disc_mask(self._select_occluding_discs(track).tolist(), 1.05)
        return measure_appearance_change(
            self._comparison.reference,
            self._comparison.unclipped_image,
            self._background.project_disc(track.disc_mm),
            occluded_mask | self._invalid_mask,
        )

    def _select_occluding_discs(self, track: ShelfTrack) -> FloatArray:
        """Return the discs of the detected caps that can be above the track's cap, and overlap it."""
        discs_mm, radius_mm = self._discs_mm, track.disc_mm[2]
        min_ratios = np.where(self._numbers > 0, MIN_OCCLUDER_RADIUS_RATIO, MIN_NEW_OCCLUDER_RADIUS_RATIO)
        is_near = np.linalg.norm(discs_mm[:, :2] - track.disc_mm[:2], axis=1) < 1.1 * (discs_mm[:, 2] + radius_mm)
        return np.asarray(
            discs_mm[is_near & (discs_mm[:, 2] > min_ratios * radius_mm) & (self._numbers != track.number)]
        )


def is_pickable(track: ShelfTrack, ended_tracks: Sequence[ShelfTrack], smallest_mm: float) -> bool:
    """Return False for a pin, a stem, and an earlier track of a cap that is in `ended_tracks` under a new number."""
    is_duplicate = any(
        other.end_reason == "picked"
        and other.first_seen_at > track.last_seen_at
        and dist(other.disc_mm[:2], track.disc_mm[:2]) < other.disc_mm[2]
        for other in ended_tracks
    )
    return track.diameter_mm >= smallest_mm and not (track.may_be_stem or is_duplicate)


def is_stem_sized_remnant(observation: Observation, tracks: Sequence[ShelfTrack]) -> bool:
    """Return whether `observation` has the position and size of the stem of a picked cap among `tracks`."""
    return any(
        track.end_reason == "picked"
        and observation.diameter_mm < MAX_STEM_SIZE_RATIO * track.diameter_mm
        and dist(observation.disc_mm[:2], track.disc_mm[:2]) < track.disc_mm[2]
        for track in tracks
    )


def _is_much_rougher(roughness: float, cap_roughness: float) -> bool:
    return roughness > MIN_GROUND_ROUGHNESS_RATIO * cap_roughness + 0.004
