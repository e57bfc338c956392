"""The stored state of one cap."""

from dataclasses import dataclass, field
from typing import Literal

from edge.core.observation import Observation

HOUR_S = 3600.0
MAX_HISTORY_LENGTH = 32
HISTORY_STEP_S = 0.4 * HOUR_S
MIN_GROWTH_RATIO = 1.15  # over the size history; less may be noise in the outline of a cut stem
TrackEndReason = Literal["picked", "lost"]
CapFeatures = dict[str, float | str | None]  # by name, without `diameter_mm`
CapOutcome = Literal["growing", "ready", "picked", "lost"]


@dataclass
class ShelfTrack:
    """One cap. Times are Unix seconds. Every field is stored, under the key that `state_format` gives it."""

    number: int
    first_seen_at: float
    last_seen_at: float = 0
    x_mm: float = 0
    y_mm: float = 0
    diameter_mm: float = 0  # only an estimate if `is_truncated`
    disc_mm: tuple[float, float, float] = (0, 0, 0)
    centre_px: tuple[float, float] = (0, 0)
    shape_px: list[list[float]] = field(default_factory=list)
    shape_harmonics: list[list[float]] = field(default_factory=list)
    is_truncated: bool = False
    has_outline: bool = False
    observation_count: int = 0
    class_votes: list[tuple[str, float]] = field(default_factory=list)  # the last few classes and scores
    size_history: list[tuple[float, float]] = field(default_factory=list)  # time and diameter
    is_visible: bool = False  # in the last valid image
    miss_count: int = 0  # consecutive images in which its area was unoccluded and it was not detected
    has_vanished: bool = False  # its area has changed since it was last observed
    end_reason: TrackEndReason | None = None
    ended_at: float | None = None
    lot_id: int | None = None  # the lot that holds its journal row; None until that row is queued
    is_mask_outline: bool = False  # the outline is the detector's, which the image's edge did not confirm
    may_be_stem: bool = False  # it appeared where a much larger cap was picked, and has not grown since
    features: CapFeatures = field(default_factory=dict)  # of the last observation, because a cap changes as it grows

    def add_observation(self, observation: Observation, class_name: str, taken_at: float, max_votes: int) -> None:
        """Update the track from `observation`, which is registered to the bed."""
        self.x_mm, self.y_mm = observation.along_mm, observation.across_mm
        self.diameter_mm = observation.diameter_mm
        self.disc_mm = observation.disc_mm
        self.centre_px = observation.centre_px
        self.shape_px = observation.shape_px.tolist()
        self.shape_harmonics = observation.shape_harmonics or []
        self.is_truncated = observation.is_truncated
        self.has_outline = observation.has_outline
        self.is_mask_outline = observation.size_from == "mask"
        self.last_seen_at = taken_at
        self.is_visible = True
        self.observation_count += 1
        self.miss_count = 0
        self.has_vanished = False
        self.end_reason = self.ended_at = None
        self.class_votes = [*self.class_votes, (class_name, round(observation.score, 3))][-max_votes:]
        if not observation.is_truncated:
            # Whatever the image rate, the history spans about 12 hours and ends with the newest point.
            points = self.size_history
            is_too_dense = len(points) > 1 and 0 <= points[-1][0] - points[-2][0] < HISTORY_STEP_S
            kept_points = self.size_history[:-1] if is_too_dense else self.size_history
            self.size_history = [*kept_points, (taken_at, observation.diameter_mm)][-MAX_HISTORY_LENGTH:]
        if self.may_be_stem and len(self.size_history) > 1:
            first_mm = self.size_history[0][1]
            self.may_be_stem = min(size_mm for _, size_mm in self.size_history[-2:]) < MIN_GROWTH_RATIO * first_mm

    def shift_timestamps(self, corrected_times: dict[float, float]) -> None:
        """Replace each timestamp that is a key of `corrected_times` by its value."""
        self.first_seen_at, self.last_seen_at = (
            corrected_times.get(timestamp, timestamp) for timestamp in (self.first_seen_at, self.last_seen_at)
        )
        self.ended_at = self.ended_at and corrected_times.get(self.ended_at, self.ended_at)
        self.size_history = [
            (corrected_times.get(timestamp, timestamp), diameter_mm) for timestamp, diameter_mm in self.size_history
        ]
