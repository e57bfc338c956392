"""The `classifier` section: a second stage that labels each detected item."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from edge.config.fields import ConfigSection, Positive

ObservationCount = Annotated[int, Field(ge=1, le=50)]


class ClassifierConfig(ConfigSection):
    path: Path
    """An ONNX file from [`edge teach`](teaching.md), an Ultralytics classification export, or an engine built from
    either. It gives each item the features `label` and `label_score`."""
    min_observations: ObservationCount = 2
    """The number of an item's observations that are always classified. Raise it for items that roll."""
    max_observations: ObservationCount = 5
    """Further observations are classified while the vote is uncertain, up to this total."""
    threads: Annotated[int, Field(ge=1, le=64)] = 1
    """The number of inference threads."""
    save_crops: Path | None = None
    """The directory in which `edge run` [saves item crops](teaching.md#improve-it-on-the-line) by predicted label."""
    crops_quota_mb: Positive = 100
    """The storage limit of `save_crops`. Once it is reached, a crop only replaces crops with a higher score."""
