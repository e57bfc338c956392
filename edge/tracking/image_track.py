"""The track of one item through the frames of a video. Points and vectors are complex numbers, x + yj, in pixels."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from edge.core.arrays import FloatArray
from edge.core.observation import Observation
from edge.tracking.extents import Extent, convert_shape_to_extent
from edge.tracking.templates import ImagePyramid, Template
from edge.tracking.track import MAX_OBSERVATIONS, TrackEvidence

MAX_PATH_POINTS = 512
MAX_HIDDEN_SIDE_RATIO = 0.85
MAX_STATIONARY_SPEED_RATIO = 0.01  # of the item's size per frame
MEAN_VELOCITY_FRAMES = 6  # the time constant of `mean_velocity_px`


class Instant(NamedTuple):
    time_s: float
    frame_index: int  # counts frame intervals, including those of missing frames
    belt_px: complex  # the offset of the dominant motion since the first frame


class PathPoint(NamedTuple):
    time_s: float
    centre_px: complex


class MotionState(NamedTuple):
    frame_index: int
    centre_px: complex
    mean_velocity_px: complex


class KeyFrame(NamedTuple):
    """An inferred frame, kept so that an item that is detected late can be traced back."""

    instant: Instant
    pyramid: ImagePyramid
    centres_px: dict[int, complex]  # by `ImageTrack.number`


@dataclass(eq=False, kw_only=True)
class ImageTrack(TrackEvidence):
    number: int
    template: Template
    extent_px: Extent
    centre_px: complex  # predicted, while `is_lost`
    velocity_px: complex  # per frame
    mean_velocity_px: complex
    first_instant: Instant
    path: list[PathPoint]  # the positions at which it was detected or matched
    belt_offsets_px: list[complex]  # `Instant.belt_px` of each observation
    key_frames: tuple[KeyFrame, ...]  # those that precede the track, until it has been traced back through them
    located_instant: Instant  # when and where it was last detected or matched
    located_px: complex
    has_velocity: bool = False  # if False, `velocity_px` is a prior
    is_lost: bool = False  # its template is not at its predicted position: it is occluded, removed or has changed
    is_absent: bool = False  # it is lost, and the belt was visible at its predicted position
    is_occluded: bool = False  # it is lost, and something else is at its predicted position
    # At the last exact match. While an item slides under a cover, its template matches too far back.
    trusted_state: MotionState | None = None
    search_count: int = 0  # inference cycles since it was lost
    overlapping_tracks: list["ImageTrack"] = field(default_factory=list, repr=False)
    is_reported: bool = False

    @property
    def size_px(self) -> complex:
        """The width and height of the last box."""
        left, top, right, bottom = self.observations[-1].box_px.tolist()
        return complex(right - left, bottom - top)

    @property
    def min_side_px(self) -> float:
        size_px = self.size_px
        return min(size_px.real, size_px.imag)

    @property
    def displacement_px(self) -> complex:
        return self.path[-1].centre_px - self.path[0].centre_px

    @property
    def is_stationary(self) -> bool:
        return abs(self.mean_velocity_px) < MAX_STATIONARY_SPEED_RATIO * self.min_side_px

    @property
    def moves_with_belt(self) -> bool:
        """Whether it has moved as the dominant motion has, since it was first detected."""
        belt_travel_px = self.located_instant.belt_px - self.first_instant.belt_px
        return abs(self.displacement_px - belt_travel_px) <= 0.25 * abs(belt_travel_px)

    def compute_box_overlap(self, other: "ImageTrack") -> float:
        """Return the intersection of the two tracks' boxes, as a fraction of the smaller one's area."""
        boxes_px = np.array([self._predict_box_px(), other._predict_box_px()])
        intersection_px = np.maximum(boxes_px[:, 2:].min(axis=0) - boxes_px[:, :2].max(axis=0), 0)
        return float(intersection_px.prod() / (boxes_px[:, 2:] - boxes_px[:, :2]).prod(axis=1).min())

    def _predict_box_px(self) -> FloatArray:
        last = self.observations[-1]
        offset_px = self.centre_px - complex(*last.centre_px)
        return np.asarray(last.box_px + [offset_px.real, offset_px.imag] * 2)

    def update_velocity(self, velocity_px: complex, frame_count: int) -> None:
        """Set the velocity over the last `frame_count` frames."""
        weight = frame_count / (frame_count + MEAN_VELOCITY_FRAMES) if self.has_velocity else 1
        self.velocity_px = velocity_px
        self.mean_velocity_px += weight * (velocity_px - self.mean_velocity_px)
        self.has_velocity = True

    def extrapolate_velocity(self, change_px: complex, frame_count: int) -> None:
        """Set the velocity to differ from the mean by `change_px`, as another track's does after `update_velocity`."""
        self.mean_velocity_px += change_px * frame_count / MEAN_VELOCITY_FRAMES
        self.velocity_px = self.mean_velocity_px + change_px

    def record_position(self, instant: Instant, centre_px: complex) -> None:
        """Record that the item was detected or matched at `centre_px`."""
        self.centre_px = self.located_px = centre_px
        self.located_instant = instant
        self.is_lost = self.is_absent = self.is_occluded = False
        self.search_count = 0
        path = self.path
        if path and path[-1].time_s == instant.time_s:
            path.pop()
        elif len(path) > 1 and abs(path[-2].centre_px - centre_px) < 1 > abs(path[-1].centre_px - centre_px):
            path.pop()  # a stationary item needs only the first and the last point
        elif len(path) >= MAX_PATH_POINTS:
            del path[1:-1:2]
        path.append(PathPoint(instant.time_s, centre_px))

    def trust_state(self) -> None:
        if self.has_velocity:
            self.trusted_state = MotionState(self.located_instant.frame_index, self.centre_px, self.mean_velocity_px)

    def revert_to_trusted_state(self) -> None:
        """Discard the inexact matches that preceded the loss of the item, if they were few."""
        if self.trusted_state:
            frame_index, centre_px, velocity_px = self.trusted_state
            travel_px = velocity_px * (self.located_instant.frame_index - frame_index)
            if 0 < abs(travel_px) < 1.5 * self.min_side_px:
                self.centre_px = self.located_px = centre_px + travel_px
                self.velocity_px = self.mean_velocity_px = velocity_px

    def is_partly_hidden(self, observation: Observation) -> bool:
        """Return whether the box of `observation` has lost one side, while the template has ceased to match."""
        if (
            self.trusted_state
            and not self.is_lost
            and self.trusted_state.frame_index == self.located_instant.frame_index
        ):
            return False
        left, top, right, bottom = observation.box_px.tolist()
        lower, higher = sorted([(right - left) / self.size_px.real, (bottom - top) / self.size_px.imag])
        return bool(lower < MAX_HIDDEN_SIDE_RATIO * min(higher, 1) and higher < 1.08)

    def add_observation(self, observation: Observation, instant: Instant, pyramid: ImagePyramid) -> None:
        centre_px = complex(*observation.centre_px)
        self.observations = [*self.observations[1 - MAX_OBSERVATIONS :], observation]
        self.belt_offsets_px = [*self.belt_offsets_px[1 - MAX_OBSERVATIONS :], instant.belt_px]
        self.template = Template(pyramid, observation.box_px, centre_px)
        self.extent_px = compute_image_extent(observation)
        self.record_position(instant, centre_px)

    def prepend_track(self, earlier: "ImageTrack") -> None:
        """Take over the history of `earlier`, a lost track of the same item."""
        self.observations = [*earlier.observations, *self.observations][-MAX_OBSERVATIONS:]
        self.belt_offsets_px = [*earlier.belt_offsets_px, *self.belt_offsets_px][-MAX_OBSERVATIONS:]
        self.prepend_path(earlier)

    def prepend_path(self, other: "ImageTrack") -> None:
        """Take over the part of the path of `other`, a track of the same item, that precedes this one."""
        self.is_reported |= other.is_reported
        if other.path[0].time_s < self.path[0].time_s:
            self.path[:0] = [point for point in other.path if point.time_s < self.path[0].time_s]
            self.first_instant, self.key_frames = other.first_instant, other.key_frames


def compute_image_extent(observation: Observation) -> Extent:
    if observation.has_outline:
        return convert_shape_to_extent(observation.shape_px)
    left, top, right, bottom = observation.box_px.tolist()
    return right - left, 0.0, bottom - top
