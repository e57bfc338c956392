"""The observations of one item, and the interface of a tracker."""

from dataclasses import dataclass, field
from typing import Protocol

from edge.core.item import Carrier
from edge.core.observation import Observation
from edge.core.trajectory import Trajectory
from edge.tracking.confirmation import ConfirmationThresholds

MAX_OBSERVATIONS = 32  # per track; a stationary item could add them without limit
ESTABLISHED_OBSERVATION_COUNT = 3  # a track with this many is not removed for overlapping another
MIN_LOW_SCORE_RUN = 4  # observations
# Of the size and the score of the item from which a stem protrudes.
MAX_STEM_SIZE_RATIO = 0.65
MAX_STEM_SCORE_RATIO = 0.8


@dataclass(eq=False)
class TrackEvidence:
    """The observations and misses that decide whether a track is an item."""

    observations: list[Observation]
    # Inference cycles in which it was fully in view but not detected.
    miss_count: int = field(default=0, kw_only=True)
    is_stem: bool = field(default=False, kw_only=True)

    @property
    def total_score(self) -> float:
        return sum(observation.score for observation in self.observations)

    @property
    def max_score(self) -> float:
        return max(observation.score for observation in self.observations)

    def has_sufficient_evidence(self, thresholds: ConfirmationThresholds) -> bool:
        """Return whether the track is an item regardless of any later misses."""
        count = len(self.observations)
        if count >= max(MIN_LOW_SCORE_RUN, 2 * self.miss_count) and self.total_score >= 2 * thresholds.min_score:
            return True
        return self.max_score >= (thresholds.min_score if count > 1 else thresholds.single_observation_score)

    def is_confirmed(self, thresholds: ConfirmationThresholds) -> bool:
        """Return whether the finished track is an item."""
        return not self.is_stem and (
            self.has_sufficient_evidence(thresholds) or (self.max_score >= thresholds.min_score and not self.miss_count)
        )

    def is_tentative(self, thresholds: ConfirmationThresholds) -> bool:
        """Return whether another observation is needed to tell the track from a false positive."""
        return not self.has_sufficient_evidence(thresholds) or (len(self.observations) == 1 and self.miss_count > 0)

    def could_be_stem_of(self, other: "TrackEvidence") -> bool:
        """Return whether the track is much smaller than `other`, which it overlaps, and has a much lower score."""
        return (
            self.observations[-1].diameter_mm < MAX_STEM_SIZE_RATIO * other.observations[-1].diameter_mm
            and self.max_score < MAX_STEM_SCORE_RATIO * other.max_score
        )


@dataclass(eq=False)
class Track(TrackEvidence):
    """An item on a line, in belt coordinates."""

    crossing_mm: float  # the odometer reading at which the item is on the camera's axis, if it moves with the belt
    across_mm: float
    diameter_mm: float
    is_finished: bool = False
    carrier: Carrier | None = None
    is_lost: bool = False  # it disappeared inside the ROI

    @classmethod
    def from_observation(cls, observation: Observation) -> "Track":
        crossing_mm = observation.belt_mm - observation.along_mm
        return cls([observation], crossing_mm, observation.across_mm, observation.diameter_mm)


class ObjectTracker(Protocol):
    """Starts, updates and finishes the tracks of moving items."""

    def update(self, observations: list[Observation], belt_mm: float) -> None:
        """Add the observations of the inference cycle at `belt_mm`."""

    def has_tentative_tracks(self, belt_mm: float) -> bool:
        """Return whether an early inference cycle could confirm or reject a track that is in view."""

    def finish_exiting_tracks(self, next_mm: float) -> list[Track]:
        """Finish and return the tracks that the inference cycle at `next_mm` will not observe."""

    def flush(self) -> list[Track]:
        """Finish and return all open tracks: no cycle follows, or the belt may move unmeasured before the next."""

    def estimate_trajectory(
        self, track: Track, crossing_mm: float, across_mm: float, height_error_ratio: float = 0
    ) -> Trajectory | None:
        """Return the motion of a finished track, given its refined position. None if a carrier holds the item."""
