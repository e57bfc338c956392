"""Moves the tracks of a video from frame to frame: predicts each position, and verifies it with the template."""

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from edge.tracking.image_track import ImageTrack, Instant
from edge.tracking.templates import ImagePyramid, Match
from edge.tracking.visual_odometry import SEARCH_RADIUS_FRACTION

EXACT_CORRELATION = 0.93
STRONG_CORRELATION = 0.85  # at the predicted position, this ends the search
MIN_CORRELATION = 0.6  # at the predicted position
MIN_UNEXPECTED_CORRELATION = 0.78  # elsewhere, or for a lost track
UNEXPECTED_POSITION_COST = 0.04  # subtracted from the correlation
SEARCH_RADIUS_RATIO = 0.25  # of the item's size
MAX_SEARCH_RADIUS_RATIO = 0.55  # the centre of a touching neighbour is 1 away
STEP_ERROR_RATIO = 0.15  # of the predicted displacement
PEER_VELOCITY_TOLERANCE = 0.3  # of a lost item's speed: items this similar are on the same belt


class BeltVelocity(NamedTuple):
    """The dominant motion in the image, and any other that is coherent, in pixels per frame."""

    current_px: complex
    mean_px: complex
    second_px: complex


def follow_tracks(
    tracks: Sequence[ImageTrack], pyramid: ImagePyramid, instant: Instant, frame_count: int, belt: BeltVelocity
) -> None:
    """Advance `tracks` by `frame_count` frames, to the image in `pyramid`."""
    matches = {track: _search(track, pyramid, frame_count, belt) for track in tracks if not track.is_lost}
    positions_px = {
        track: match.centre_px if match and match.correlation else _predict_centre_px(track, frame_count)
        for track, match in matches.items()
    }
    located = []
    for track, match in matches.items():
        is_expected = match and abs(match.centre_px - _predict_centre_px(track, frame_count)) < 0.3 * track.min_side_px
        if match and match.correlation and (is_expected or not _is_occupied(match.centre_px, track, positions_px)):
            track.update_velocity((match.centre_px - track.centre_px) / frame_count, frame_count)
            track.record_position(instant, match.centre_px)
            if match.correlation > EXACT_CORRELATION:
                track.trust_state()
            located.append(track)
    for track in [track for track in tracks if track.located_instant != instant]:
        if matches.get(track):
            track.revert_to_trusted_state()
        _extrapolate_track(track, located, frame_count, belt)
        if track in matches:
            track.is_lost = matches[track] is not None  # otherwise it is leaving the ROI
        else:
            radius_px = compute_search_radius_px(track, track.centre_px - track.located_px)
            match = track.template.find_match(pyramid, track.centre_px, radius_px)
            is_found = match and match.correlation > STRONG_CORRELATION
            if match and is_found and not _is_occupied(match.centre_px, track, positions_px):
                track.record_position(instant, match.centre_px)
        if track.is_lost and not track.is_absent:
            appearance = track.template.classify_position(pyramid, track.centre_px)
            track.is_absent, track.is_occluded = appearance == "background", appearance == "occluder"


def has_moved_one_frame(
    tracks: Sequence[ImageTrack], pyramid: ImagePyramid, lag_count: int, frame_count: int
) -> bool | None:
    """Return whether the items have moved as in at most one frame, and not as in `frame_count` frames.

    That is a belt that had stopped, or a late timestamp. Return None if no track can tell the difference.
    The tracks' positions are those of `lag_count` frames before the last usable frame.
    """
    scores = []
    for track in tracks:
        mean_px = track.mean_velocity_px
        is_moving = track.has_velocity and not track.is_lost and abs(track.velocity_px) > 0.6 * abs(mean_px)
        if not is_moving or abs(mean_px) * (frame_count - 1) < 0.4 * track.min_side_px:
            continue
        centre_px = track.centre_px + lag_count * track.velocity_px
        half_step_px = (1.3 + lag_count) * mean_px / 2
        near_radius_px = 0.05 * track.size_px + complex(abs(half_step_px.real), abs(half_step_px.imag))
        near = track.template.find_match(pyramid, track.centre_px + half_step_px, near_radius_px)
        far = track.template.find_match(pyramid, centre_px + mean_px * frame_count, 0.15 * track.size_px)
        if near:
            scores.append(near.correlation > max(MIN_UNEXPECTED_CORRELATION, far.correlation if far else 0))
    return sum(scores) > 0.6 * len(scores) if scores else None


def compute_search_radius_px(track: ImageTrack, step_px: complex) -> complex:
    size_px = track.size_px
    error_px = STEP_ERROR_RATIO * abs(step_px)
    return complex(
        *(
            min(SEARCH_RADIUS_RATIO * side_px + error_px, MAX_SEARCH_RADIUS_RATIO * side_px)
            for side_px in (size_px.real, size_px.imag)
        )
    )


def _predict_centre_px(track: ImageTrack, frame_count: int) -> complex:
    is_long_step = frame_count > 4  # over which the noise of the last step would be amplified
    return track.centre_px + frame_count * (track.mean_velocity_px if is_long_step else track.velocity_px)


def _search(track: ImageTrack, pyramid: ImagePyramid, frame_count: int, belt: BeltVelocity) -> Match | None:
    """Search where the item's own velocity predicts, then where the belt does, then where it was.

    Return None if it is leaving the ROI, and a correlation of 0 if it is not found.
    """
    expected_px = _predict_centre_px(track, frame_count)
    radius_px = compute_search_radius_px(track, expected_px - track.centre_px)
    best = track.template.find_match(pyramid, expected_px, radius_px)
    if track.has_velocity and (best is None or best.correlation > STRONG_CORRELATION):
        return best
    if best and best.correlation < MIN_CORRELATION:
        best = Match(0.0, expected_px)
    searched_px = [expected_px]
    for velocity_px in (belt.current_px, 0j, belt.second_px):
        centre_px = track.centre_px + velocity_px * frame_count
        if all(abs(centre_px - other_px) > 0.1 * track.min_side_px for other_px in searched_px):
            searched_px.append(centre_px)
            best = _select_match(best, track.template.find_match(pyramid, centre_px, radius_px))
    is_missing = not track.has_velocity and best and best.correlation < MIN_CORRELATION
    if is_missing and track.template.classify_position(pyramid, expected_px) == "background":
        radius = SEARCH_RADIUS_FRACTION * max(pyramid.roi.width_px, pyramid.roi.height_px)
        radius_px = complex(radius, radius)
        if not track.is_stationary:  # only its speed is in question
            is_horizontal = abs(track.velocity_px.real) > abs(track.velocity_px.imag)
            side_px = track.min_side_px / 2
            radius_px = complex(radius, side_px) if is_horizontal else complex(side_px, radius)
        best = _select_match(best, track.template.find_match(pyramid, track.centre_px, radius_px))
    return best


def _select_match(best: Match | None, unexpected: Match | None) -> Match | None:
    threshold = max(MIN_UNEXPECTED_CORRELATION, best.correlation + UNEXPECTED_POSITION_COST if best else 0)
    return unexpected if unexpected and unexpected.correlation > threshold else best


def _is_occupied(centre_px: complex, track: ImageTrack, positions_px: dict[ImageTrack, complex]) -> bool:
    """Return whether another track has matched, or else is expected, at `centre_px`."""
    limit_px = 0.4 * track.min_side_px
    return any(abs(other_px - centre_px) < limit_px and other is not track for other, other_px in positions_px.items())


def _extrapolate_track(track: ImageTrack, located: list[ImageTrack], frame_count: int, belt: BeltVelocity) -> None:
    """Move a track that was not found. It accelerates as the items that moved like it do, or else as the belt does."""
    mean_px = track.mean_velocity_px
    tolerance_px = PEER_VELOCITY_TOLERANCE * abs(mean_px) + 0.1
    changes_px = [
        peer.velocity_px - peer.mean_velocity_px
        for peer in located
        if abs(peer.mean_velocity_px - mean_px) < tolerance_px
    ]
    if not changes_px:
        changes_px = [belt.current_px - belt.mean_px if abs(belt.mean_px - mean_px) < tolerance_px else 0j]
    change_px = complex(median(change.real for change in changes_px), median(change.imag for change in changes_px))
    track.extrapolate_velocity(change_px, frame_count)
    track.centre_px += track.velocity_px * frame_count
