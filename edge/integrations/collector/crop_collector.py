"""Saves one crop per item by predicted label, for a user to correct and to teach from."""

import re
import threading
from collections import deque
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import NamedTuple

import simplejpeg

from edge.config.classifier import ClassifierConfig
from edge.core.arrays import ImageArray
from edge.core.item import Item
from edge.inference.classifier import open_classifier
from edge.integrations.collector.collector import JPEG_QUALITY, WRITE_INTERVAL_S, ignore_failure
from edge.integrations.collector.crop_store import CropStore
from edge.measurement.classification import LABEL_FEATURE, SCORE_FEATURE, take_kept_crop

MAX_QUEUE_LENGTH = 256
MAX_NAME_LENGTH = 48  # at 4 bytes per character, the file name stays under 255 bytes


class _Candidate(NamedTuple):
    name: str
    label: str
    score: float
    bgr: ImageArray


class CropCollector:
    """Saves crops in `config.save_crops`. A write failure never raises: it is counted in `lost_count`.

    On a line, `queue_item` runs on the vision thread and `step` on the collector's, and `zero_time` is the date and
    time at which the line's clock read zero. Offline, `save_item` writes at once.
    """

    def __init__(
        self,
        config: ClassifierConfig,
        zero_time: datetime | None = None,
        *,
        on_failure: Callable[[float, str], None] = ignore_failure,
    ) -> None:
        if config.save_crops is None:
            raise ValueError("config.save_crops must be set.")
        labels = open_classifier(config.path, config.threads).class_names
        self.store = CropStore(config.save_crops, labels, config.crops_quota_mb * 1e6)
        self._zero_time = zero_time or datetime.now()
        self._queue: deque[_Candidate] = deque()
        self._on_failure = on_failure  # once per run of failures
        self._is_failing = False
        self._write_lock = threading.Lock()
        self._overrun_count = self._failure_count = 0
        self.last_error: str | None = None

    @property
    def lost_count(self) -> int:
        return self._overrun_count + self._failure_count

    def queue_item(self, item: Item) -> None:
        """Queue the crop of `item` for `step`. It never blocks."""
        candidate = _take_candidate(item, f"{self._zero_time + timedelta(seconds=item.time_s):%Y%m%d-%H%M%S}")
        if candidate and len(self._queue) < MAX_QUEUE_LENGTH:
            self._queue.append(candidate)
        elif candidate:
            self._overrun_count += 1

    def save_item(self, item: Item, name: str) -> None:
        """Write the crop of `item`, with `name` in its file name. It is thread-safe."""
        if candidate := _take_candidate(item, re.sub(r"[^\w-]+", "_", name)[-MAX_NAME_LENGTH:]):
            with self._write_lock:
                self._save_candidate(candidate, 0)

    def step(self, now_s: float) -> float:
        """Write one queued crop, and return the time of the next step."""
        if self._queue:
            self._save_candidate(self._queue.popleft(), now_s)
        return now_s if self._queue else now_s + WRITE_INTERVAL_S

    def close(self) -> None:
        """Write the remaining crops. Call it only after the last call of `queue_item` and `step`."""
        self._on_failure = ignore_failure  # the journal has closed
        while self._queue:
            self.step(0)

    def _save_candidate(self, candidate: _Candidate, now_s: float) -> None:
        jpeg = simplejpeg.encode_jpeg(candidate.bgr, JPEG_QUALITY, "BGR")
        try:
            if self.store.add_crop(candidate.name, candidate.label, candidate.score, jpeg):
                self._is_failing = False
        except OSError as error:
            self._failure_count += 1
            self.last_error = str(error)
            if not self._is_failing:
                self._on_failure(now_s, self.last_error)
            self._is_failing = True


def _take_candidate(item: Item, name: str) -> _Candidate | None:
    bgr = take_kept_crop(item.observations)
    label, score = item.features.get(LABEL_FEATURE), item.features.get(SCORE_FEATURE)
    if bgr is None or not isinstance(label, str) or not isinstance(score, float):
        return None
    return _Candidate(name, label, score, bgr)
