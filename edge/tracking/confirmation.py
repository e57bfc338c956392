"""The scores that confirm a track as an item."""

from dataclasses import dataclass

DEFAULT_MIN_SCORE = 0.25  # as in Ultralytics
DEFAULT_SINGLE_OBSERVATION_SCORE = 0.6


@dataclass(frozen=True)
class ConfirmationThresholds:
    # An item needs one observation with this score and a second with any, or a run of low-score observations.
    min_score: float
    single_observation_score: float  # one observation with this score is sufficient

    @classmethod
    def from_min_score(cls, min_score: float | None) -> "ConfirmationThresholds":
        """A stated `min_score` is strict. With None the model is uncalibrated, so low-score boxes count as well."""
        if min_score is None:
            return cls(DEFAULT_MIN_SCORE, DEFAULT_SINGLE_OBSERVATION_SCORE)
        return cls(min_score, max(DEFAULT_SINGLE_OBSERVATION_SCORE, (1 + min_score) / 2))
