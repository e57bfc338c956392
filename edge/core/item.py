"""The result of inspecting one item, in an image, in a video or on a line."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from edge.core.observation import Footprint, Observation, SizeSource
from edge.core.trajectory import Trajectory

FallbackReason = Literal["low_score", "looks_disagree", "unreliable_size"]
ClassVotes = Mapping[str, Sequence[float]]  # the scores of an item's observations, by class name
FeatureValue = float | str | None  # a number, a label, or None if it could not be measured
MIN_RELIABLE_FIT_QUALITY = 0.45


def is_size_reliable(size_from: SizeSource, fit_quality: float, is_truncated: bool) -> bool:
    return size_from == "outline" and fit_quality >= MIN_RELIABLE_FIT_QUALITY and not is_truncated


class Carrier(NamedTuple):
    """A counted hanger."""

    number: int
    crossing_mm: float  # the odometer reading at which it passes the camera's axis


@dataclass(frozen=True, slots=True)
class Item:
    """One graded item, aggregated from all its observations. An item in a still image has one observation.

    Without a camera scale, `diameter_mm` is None, and `footprint`, `crossing_mm` and `across_mm` are in pixels.
    """

    grade: str | None  # None if no rule matches, or if the rules need a size and there is no scale
    class_name: str
    score: float  # the sum of the scores for `class_name`, divided by the number of observations
    features: Mapping[str, FeatureValue]  # diameter_mm, diameter_px, and the pipeline's other features
    footprint: Footprint
    # In a video, when and where it crossed the middle of the frame. Otherwise those of its last observation.
    time_s: float
    centre_px: tuple[float, float]
    crossing_mm: float = field(repr=False)  # the odometer reading at which its centre passed the camera's axis
    across_mm: float = field(repr=False)
    size_from: SizeSource = field(repr=False)
    observations: tuple[Observation, ...] = field(repr=False, compare=False)
    class_votes: ClassVotes = field(repr=False)
    fallback_reason: FallbackReason | None = None  # why it has the fallback grade
    outcome: str | None = None  # in a callback of `run_line`, the journal's outcome, such as "sorted"
    height_mm: float | None = field(default=None, repr=False)  # of its rim; None without a calibrated lens
    miss_count: int = field(default=0, repr=False)  # inference cycles in which it was in view but not detected
    carrier: Carrier | None = field(default=None, repr=False)
    fit_quality: float = field(default=1.0, repr=False)  # the fraction of the contour on an edge in the image
    trajectory: Trajectory | None = field(default=None, repr=False)
    page: int | None = field(default=None, repr=False)  # from 1, in a multi-page TIFF

    @property
    def diameter_mm(self) -> float | None:
        """The major axis of the item's outline, or None without a camera scale."""
        return self.get_number("diameter_mm")

    @property
    def diameter_px(self) -> float:
        """The major axis of the item's outline in the image."""
        return self.get_number("diameter_px") or 0.0

    @property
    def has_outline(self) -> bool:
        """Whether the size is that of a contour, and not of the detector's box."""
        return self.size_from != "box"

    @property
    def is_size_reliable(self) -> bool:
        """Whether the item was observed whole, with a contour that the image's edge confirms."""
        return is_size_reliable(self.size_from, self.fit_quality, self.is_truncated)

    @property
    def is_truncated(self) -> bool:
        """Whether the edge of the ROI cut the item in every observation, so that its size is an estimate."""
        return all(observation.is_truncated for observation in self.observations)

    def get_number(self, feature_name: str) -> float | None:
        """Return a numeric feature, or None if it is absent, unmeasured or a label."""
        value = self.features.get(feature_name)
        return None if isinstance(value, str) else value
