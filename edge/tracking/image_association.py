"""Matches the observations of a video frame with the tracks, allowing for boxes that hold part of an item, or two."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edge.core.arrays import FloatArray
from edge.core.observation import Observation
from edge.tracking.association import SIZE_GATE, UNMATCHED_COST, list_candidate_pairs, solve_assignment
from edge.tracking.extents import (
    GATE_SEPARATION,
    compute_mean_diameters,
    compute_pairwise_separations,
    compute_separations,
)
from edge.tracking.image_track import ImageTrack, Instant, compute_image_extent

LOST_GATE_GROWTH = 0.35  # of the distance that a lost track has been extrapolated
MAX_LOST_GATE_GROWTH = 1.5  # of the item's size
LOST_TRACK_COST = 0.15
MAX_JUMP_FRAMES = 2
MAX_JUMP_RATIO = 1.3  # of the item's size, per frame
JUMP_SIZE_TOLERANCE = 0.15
MIN_JUMP_COST = 0.7
INSIDE_SEPARATION = 0.5  # a point this close to an item's centre is inside its outline
MAX_PART_SIZE_RATIO = 0.85  # of the whole
MIN_DISTINCT_SEPARATION = 0.8  # two tracks this far apart are not parts of one item
MIN_DISTINCT_SCORE = 0.6
MAX_WHOLE_COST = 0.3  # a box that matches a track this well holds that item only


class ImageMatches(NamedTuple):
    tracks: dict[int, ImageTrack]  # by observation index
    detected_tracks: set[ImageTrack]  # those, and the tracks that a box covers in part or with a neighbour
    new_indices: list[int]  # of the observations that belong to no track
    fragments: dict[ImageTrack, ImageTrack]  # the track of the whole item, by a track of a part of it


def match_observations(
    tracks: Sequence[ImageTrack], observations: Sequence[Observation], instant: Instant
) -> ImageMatches:
    if not (tracks and observations):
        return ImageMatches({}, set(), list(range(len(observations))), {})
    predicted = stack_states(tracks)
    observed = np.array([(*each.centre_px, *compute_image_extent(each)) for each in observations])
    offsets_px = (observed[:, 0] - predicted[:, :1], observed[:, 1] - predicted[:, 1:2])
    size_ratios = compute_mean_diameters(observed[:, 2:]) / compute_mean_diameters(predicted[:, None, 2:])
    is_part = compute_separations(*offsets_px, predicted[:, None, 2:]) < INSIDE_SEPARATION
    is_part &= (size_ratios < MAX_PART_SIZE_RATIO) & np.array([[not track.is_absent] for track in tracks])
    is_member = compute_separations(*offsets_px, observed[:, 2:]) < INSIDE_SEPARATION
    is_member &= size_ratios * MAX_PART_SIZE_RATIO > 1
    is_member &= np.array([[not track.is_lost and track.max_score > MIN_DISTINCT_SCORE] for track in tracks])
    costs = np.minimum(
        _compute_costs(tracks, predicted, observed, instant),
        _compute_jump_costs(tracks, observed, size_ratios, instant),
    )
    is_whole = (costs < MAX_WHOLE_COST) & ~is_member
    result = ImageMatches({}, set(), [], {})
    cluster_indices = set()
    for index in np.flatnonzero((is_member.sum(axis=0) > 1) & ~is_whole.any(axis=0)).tolist():
        members = predicted[is_member[:, index]]
        if compute_pairwise_separations(members, members).max() > MIN_DISTINCT_SEPARATION:
            cluster_indices.add(index)
            costs[:, index] = UNMATCHED_COST
            result.detected_tracks.update(tracks[row] for row in np.flatnonzero(is_member[:, index]).tolist())
    matches = solve_assignment(list_candidate_pairs(costs))
    for index, observation in enumerate(observations):
        if index in matches:
            track = tracks[matches[index]]
            result.detected_tracks.add(track)
            if not track.is_partly_hidden(observation):
                result.tracks[index] = track
        elif is_part[:, index].any():
            result.detected_tracks.add(tracks[int(is_part[:, index].argmax())])
        elif index not in cluster_indices:
            result.new_indices.append(index)
    for row, index in np.argwhere(is_member).tolist():
        is_fragment = tracks[row] not in result.detected_tracks and len(tracks[row].observations) == 1
        if is_fragment and index in matches and is_whole[matches[index], index]:
            result.fragments[tracks[row]] = tracks[matches[index]]
    return result


def stack_states(tracks: Sequence[ImageTrack]) -> FloatArray:
    """Return rows of x, y and the extent."""
    return np.array([(track.centre_px.real, track.centre_px.imag, *track.extent_px) for track in tracks])


def _compute_jump_costs(
    tracks: Sequence[ImageTrack], observed: FloatArray, size_ratios: FloatArray, instant: Instant
) -> FloatArray:
    """An item that has just vanished from its path may have been knocked or lifted in any direction."""
    costs = np.full(size_ratios.shape, UNMATCHED_COST)
    for row, track in enumerate(tracks):
        frame_count = instant.frame_index - track.located_instant.frame_index
        if track.is_absent and 0 < frame_count <= MAX_JUMP_FRAMES:
            distances_px = np.abs(observed[:, 0] + 1j * observed[:, 1] - track.located_px)
            errors = (distances_px / (MAX_JUMP_RATIO * frame_count * track.min_side_px)) ** 2
            errors += (np.log(size_ratios[row]) / JUMP_SIZE_TOLERANCE) ** 2
            costs[row] = MIN_JUMP_COST + (UNMATCHED_COST - MIN_JUMP_COST) * errors
    return costs


def _compute_costs(
    tracks: Sequence[ImageTrack], predicted: FloatArray, observed: FloatArray, instant: Instant
) -> FloatArray:
    """The gate of a track that was not matched in this frame is stretched along its extrapolated path."""
    offsets_px = observed[:, 0] - predicted[:, :1] + 1j * (observed[:, 1] - predicted[:, 1:2])
    is_extrapolated = np.array([[track.located_instant != instant] for track in tracks])
    travel_px = np.array([[track.centre_px - track.located_px] for track in tracks]) * is_extrapolated
    diameters_px = compute_mean_diameters(predicted[:, 2:])[:, None]
    growth_px = np.minimum(LOST_GATE_GROWTH * np.abs(travel_px), MAX_LOST_GATE_GROWTH * diameters_px)
    directions = np.exp(1j * np.angle(travel_px))
    aligned_px = offsets_px / directions
    gate_px = GATE_SEPARATION * diameters_px
    offsets_px = (
        directions
        * gate_px
        * (aligned_px.real / (gate_px + growth_px) + 1j * aligned_px.imag / (gate_px + growth_px / 3))
    )
    extents_px = (predicted[:, None, 2:] + observed[:, 2:]) / 2
    separations = compute_separations(offsets_px.real, offsets_px.imag, extents_px)
    size_errors = np.log(compute_mean_diameters(observed[:, 2:]) / diameters_px)
    costs = (separations / GATE_SEPARATION) ** 2 + (size_errors / SIZE_GATE) ** 2
    costs += is_extrapolated * LOST_TRACK_COST * np.maximum(UNMATCHED_COST - costs, 0)
    return np.asarray(costs)
