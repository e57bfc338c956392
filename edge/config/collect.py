"""The `collect` section: saving frames to train on."""

from pathlib import Path

from edge.config.fields import ConfigSection, NonNegative, Positive


class CollectConfig(ConfigSection):
    folder: Path
    """The directory of the YOLO dataset that receives the frames."""
    quota_mb: Positive = 1000
    """The storage limit. Once it is reached, a frame is saved only in place of less uncertain ones."""
    every_s: NonNegative = 2
    """The most uncertain frame of each such interval is saved, since adjacent frames are near duplicates."""
