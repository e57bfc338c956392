"""Decides whether an image in which most known caps are missing shows the same bed, and so a harvest."""

from collections.abc import Mapping, Sequence
from math import hypot

from edge.core.arrays import BoolArray
from edge.core.observation import Observation
from edge.shelf.background import BackgroundComparison
from edge.shelf.occluders import MAX_SMOOTH_ROUGHNESS, Occlusion
from edge.shelf.tracks import ShelfTrack

MAX_NEW_AREA_RATIO = 0.5  # of the unknown caps to the missing ones: a harvest reveals only smaller caps
MIN_SURVIVOR_COUNT = 3
MAX_FULL_BED_GROUND_FRACTION = 0.05


def count_close_matches(matched_tracks: Mapping[int, ShelfTrack], observations: Sequence[Observation]) -> int:
    """Count the matches that are too close to be chance, which gives many in an image of another crowded bed."""
    pairs = ((observations[index], track) for index, track in matched_tracks.items() if track.is_visible)
    return sum(
        hypot(track.x_mm - observation.along_mm, track.y_mm - observation.across_mm) < 0.25 * observation.diameter_mm
        for observation, track in pairs
    )


def is_background_unchanged(comparison: BackgroundComparison, cap_mask: BoolArray, match_fraction: float) -> bool:
    landmarks = comparison.textured_mask & ~cap_mask
    if landmarks.mean() > 0.005:
        return bool(comparison.changed_mask[landmarks].mean() < 0.4)
    return match_fraction > 0 or bool(
        0.87 < comparison.gain < 1.15 and (comparison.brightness_change_mask & ~cap_mask).mean() < 0.05
    )


def is_large_harvest(
    comparison: BackgroundComparison,
    occlusion: Occlusion,
    visible_tracks: Sequence[ShelfTrack],
    matched_tracks: Mapping[int, ShelfTrack],
    observations: Sequence[Observation],
    *,
    ground_mask: BoolArray,
    is_registered: bool,
) -> bool:
    """Return whether the image shows the known bed although most of its ground has changed or was never in view."""
    in_view = comparison.image > 0
    matched_numbers = {track.number for track in matched_tracks.values()}
    missing_area_mm2 = sum(track.diameter_mm**2 for track in visible_tracks if track.number not in matched_numbers)
    new_area_mm2 = sum(cap.diameter_mm**2 for index, cap in enumerate(observations) if index not in matched_tracks)
    if new_area_mm2 > MAX_NEW_AREA_RATIO * missing_area_mm2 or occlusion.certain_mask.sum() > 0.3 * in_view.sum():
        return False
    if is_registered or count_close_matches(matched_tracks, observations) >= MIN_SURVIVOR_COUNT:
        return True
    was_full = (comparison.textured_mask & ground_mask).sum() < MAX_FULL_BED_GROUND_FRACTION * in_view.sum()
    return bool(was_full and (comparison.roughness[in_view] > MAX_SMOOTH_ROUGHNESS).mean() > 0.3)
