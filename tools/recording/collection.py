"""The frame collector of `edge grade --collect`."""

from datetime import datetime, time
from pathlib import Path

from edge.config.collect import CollectConfig
from edge.core.detections import Detector
from edge.integrations.collector.collector import FrameCollector

from ..training.dataset.days import parse_date


def create_collector(
    detector: Detector, recording: Path | None, name: str, output_directory: Path, quota_mb: float, every_s: float
) -> FrameCollector:
    """Return a collector that names frames by the recording's date, because `edge split` groups them by day.

    `recording` is None for a live source.
    """
    if recording is None:
        start_time = datetime.now()
    elif day := parse_date(recording.name):
        start_time = datetime.combine(day, time())
    else:
        start_time = datetime.fromtimestamp(recording.stat().st_mtime)
    config = CollectConfig(folder=output_directory, quota_mb=quota_mb, every_s=every_s)
    return FrameCollector(detector, config, start_time, name[:40])
