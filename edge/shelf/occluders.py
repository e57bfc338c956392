"""Finds hands, tools and covers in an image of the bed.

A harvest changes as large an area as a hand does, so change alone identifies nothing. A harvest leaves the texture of
a bed, mostly where caps stood. An occluder is smooth, and also covers the ground between the caps.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from edge.core.arrays import BoolArray, FloatArray
from edge.core.observation import Observation
from edge.shelf.background import BackgroundComparison, BackgroundModel, dilate_mask, erode_mask
from edge.shelf.tracks import ShelfTrack

MAX_SMOOTH_ROUGHNESS = 0.02
MAX_SMOOTH_CONTRAST = 0.06  # mycelium that is out of focus has no fine detail, but is still mottled
OVEREXPOSED_LEVEL = 240
MIN_SMOOTH_WIDTH_MM = 5.0  # the flat top of a finger
FINGER_WIDTH_MM = 18.0
ARM_WIDTH_MM = 45.0
MIN_GROUND_FRACTION = 0.15  # of an occluder's area; a hole that a harvest leaves is about as large as its cap


class Occlusion(NamedTuple):
    """Both masks have the reference's shape."""

    certain_mask: BoolArray
    possible_mask: BoolArray  # includes `certain_mask`; a pick in it needs a second image


def find_occlusion(
    background: BackgroundModel,
    comparison: BackgroundComparison,
    tracks: Sequence[ShelfTrack],
    matched_tracks: Mapping[int, ShelfTrack],
    observations: Sequence[Observation],
) -> Occlusion:
    """Return the image's occluders. `matched_tracks` are keyed by the index in `observations`."""
    px_per_mm = background.px_per_mm
    matched_numbers = {track.number for track in matched_tracks.values()}
    standing_tracks = [track for track in tracks if not track.end_reason]
    cap_mask = background.draw_disc_mask(
        [cap.disc_mm for cap in standing_tracks] + [cap.disc_mm for cap in observations], 1.15, 2
    )
    matched_mask = background.draw_disc_mask((observations[index].disc_mm for index in matched_tracks), 1.05, 1)
    missed_mask = background.draw_disc_mask(
        track.disc_mm for track in standing_tracks if track.number not in matched_numbers
    )
    image, reference = comparison.image, comparison.reference
    is_changed = comparison.changed_mask | comparison.brightness_change_mask
    is_smooth = comparison.roughness < MAX_SMOOTH_ROUGHNESS
    has_lost_texture = comparison.reference_roughness > 2 * comparison.roughness + 0.004
    is_valid = (image > 0) & (reference > 0)
    is_ground = is_valid & ~cap_mask
    soil_level = np.percentile(reference[is_ground if is_ground.any() else is_valid][::7], 40) if is_valid.any() else 0
    is_dark = image < 1.3 * soil_level + 10
    # Overexposure also removes the texture of mycelium, and a soft shadow also darkens smooth soil.
    is_overexposed = (image > OVEREXPOSED_LEVEL * min(comparison.gain, 1)) & (reference > 0.7 * image)
    has_new_brightness = (~is_dark & (image > 1.6 * reference)) | (image + 5.0 < 0.4 * reference)
    is_covered = is_changed & (has_lost_texture | has_new_brightness) & ~is_overexposed

    width_px = _round_to_odd(MIN_SMOOTH_WIDTH_MM * px_per_mm)
    is_candidate = is_valid & (is_smooth | has_lost_texture) & (is_covered | missed_mask) & ~matched_mask
    is_candidate &= comparison.local_contrast < MAX_SMOOTH_CONTRAST
    is_candidate = dilate_mask(erode_mask(is_candidate, max(width_px, 5)), max(width_px, 5))
    # The dilation joins the parts of a hand across its creases.
    count, label_image = cv2.connectedComponents(dilate_mask(is_candidate, 7).view(np.uint8))
    labels = np.asarray(label_image, np.int32)

    def measure_areas_mm2(mask: BoolArray) -> FloatArray:
        return np.bincount(labels[is_candidate & mask], minlength=count) / px_per_mm**2

    areas_mm2, ground_areas_mm2 = measure_areas_mm2(is_candidate), measure_areas_mm2(is_ground & is_smooth)
    is_soil_coloured = measure_areas_mm2(is_dark) > 0.8 * areas_mm2
    enters_view = measure_areas_mm2(~erode_mask(is_valid, 15)) > 0
    covers_ground = ground_areas_mm2 > MIN_GROUND_FRACTION * areas_mm2
    is_arm = enters_view & (ground_areas_mm2 > ARM_WIDTH_MM**2) & covers_ground
    min_ground_area_mm2 = max(FINGER_WIDTH_MM, 11 / px_per_mm) ** 2
    has_ground = ground_areas_mm2 > min_ground_area_mm2
    is_certain = is_arm | (~is_soil_coloured & covers_ground & has_ground)
    # Over a full bed, a hand covers little or no ground.
    is_possible = ~is_soil_coloured & (enters_view | has_ground) & (areas_mm2 > 2 * ARM_WIDTH_MM**2)

    certain_mask = dilate_mask(is_certain[labels], width_px) & ~matched_mask
    possible_mask = certain_mask | dilate_mask(is_possible[labels], width_px)
    if (is_arm | (is_certain & enters_view)).any():
        # Fingers, a patterned sleeve and a tool are not smooth, but are connected to the part that is.
        change_labels = cv2.connectedComponents((is_changed | missed_mask | certain_mask).view(np.uint8))[1]
        possible_mask |= np.isin(change_labels, np.unique(change_labels[certain_mask]))
    return Occlusion(certain_mask, possible_mask & ~matched_mask)


def _round_to_odd(value: float) -> int:
    return 2 * int(value / 2) + 1
