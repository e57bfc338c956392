"""A detector wrapper that collects the most uncertain frames, and the task that writes them."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

import numpy as np
import simplejpeg

from edge.config.collect import CollectConfig
from edge.core.buffers import BufferPool
from edge.core.detections import Detections, Detector
from edge.core.errors import InputError, MachineFault
from edge.core.frame import Frame
from edge.core.roi import Roi
from edge.integrations.collector.pseudo_labels import PseudoLabelStore, format_yolo_labels
from edge.tracking.confirmation import ConfirmationThresholds

BUFFER_SLOT_COUNT = 4  # one for the current interval, the others for the write queue
WRITE_INTERVAL_S = 0.1
REFRESH_INTERVAL_S = 10.0
JPEG_QUALITY = 95
BORDER_PX = 2
UNCERTAIN_BOX_COUNT = 3


def compute_uncertainty(detections: Detections, roi: Roi, min_score: float) -> int:
    """Return a frame's uncertainty, from 0 to 999: how close its three most uncertain scores are to `min_score`.

    Boxes on the border of `roi` are excluded, because a truncated item always has a low score.
    """
    is_inside = (
        np.hstack([detections.boxes_px[:, :2] - roi[:2], roi[2:] - detections.boxes_px[:, 2:]]).min(axis=1) > BORDER_PX
    )
    scores = detections.scores[is_inside]
    uncertainties = np.minimum(scores / min_score, (1 - scores) / (1 - min_score))
    return round(999 * float(np.sort(uncertainties)[-UNCERTAIN_BOX_COUNT:].clip(0).sum()) / UNCERTAIN_BOX_COUNT)


def ignore_failure(_now_s: float, _error: str) -> None:
    pass


@dataclass(frozen=True)
class _Candidate:
    frame: Frame  # a copy that owns its buffer pool
    roi: Roi
    detections: Detections
    uncertainty: int


class FrameCollector:
    """Wraps a detector, and saves the most uncertain frame of each interval with its pseudo-labels.

    `detect_objects` runs on the vision thread and at most copies the frame's bytes; `step` decodes, encodes and writes.
    A write failure never stops the line: the frame is counted in `lost_count`.
    `zero_time` is the date and time at which the frames' clock read zero.
    """

    def __init__(
        self,
        detector: Detector,
        config: CollectConfig,
        zero_time: datetime,
        source: str = "line",
        *,
        on_failure: Callable[[float, str], None] = ignore_failure,
    ) -> None:
        self._detector = detector
        self._interval_s = config.every_s
        self._zero_time = zero_time
        self._source = source
        self.class_names = detector.class_names
        self.min_score = detector.min_score
        self.select_tiling = getattr(detector, "select_tiling", None)  # a shelf needs it to tile large images
        self._min_item_score = ConfirmationThresholds.from_min_score(detector.min_score).min_score
        self.label_store = PseudoLabelStore(config.folder, detector.class_names, config.quota_mb * 1e6)
        self._free_pools = deque(BufferPool() for _ in range(BUFFER_SLOT_COUNT))
        self._write_queue: deque[_Candidate] = deque()
        self._best_candidate: _Candidate | None = None  # of the current interval
        self._interval_start_s = self._next_refresh_s = 0.0
        self.saved_count = self._overrun_count = self._failure_count = 0
        self.last_error: str | None = None
        self._on_failure = on_failure  # once per run of failures
        self._saved_count_at_failure: int | None = None

    @property
    def lost_count(self) -> int:
        return self._overrun_count + self._failure_count

    def detect_objects(self, frame: Frame, roi: Roi) -> Detections:
        detections = self._detector.detect_objects(frame, roi)
        if self._best_candidate and not 0 <= frame.exposed_at_s - self._interval_start_s < self._interval_s:
            self._end_interval()
        uncertainty = compute_uncertainty(detections, roi, self._min_item_score)
        if uncertainty <= (
            self._best_candidate.uncertainty if self._best_candidate else self.label_store.min_uncertainty
        ):
            return detections
        if self._best_candidate:
            pool = self._best_candidate.frame.buffer_pool
        elif self._free_pools:
            pool = self._free_pools.popleft()
            self._interval_start_s = frame.exposed_at_s
        else:
            self._overrun_count += 1
            return detections
        buffer = pool.get_array("copy", frame.buffer.shape)
        buffer[:] = frame.buffer
        frame_copy = replace(frame, buffer=buffer, buffer_pool=pool)
        self._best_candidate = _Candidate(
            frame_copy, roi, detections[detections.scores >= self._min_item_score], uncertainty
        )
        return detections

    def step(self, now_s: float) -> float:
        """Write one queued frame, or refresh the store's index if that is due. Return the time of the next step."""
        candidate = self._write_queue.popleft() if self._write_queue else None
        try:
            if candidate:
                if self._save_candidate(candidate):
                    self.saved_count += 1
            elif now_s >= self._next_refresh_s:
                self._next_refresh_s = now_s + REFRESH_INTERVAL_S
                self.label_store.refresh_index()
        except (OSError, InputError, MachineFault) as error:
            if candidate:
                self._failure_count += 1
            self.last_error = str(error)
            if self._saved_count_at_failure != self.saved_count:
                self._saved_count_at_failure = self.saved_count
                self._on_failure(now_s, self.last_error)
        if candidate:
            self._free_pools.append(candidate.frame.buffer_pool)
        return now_s if self._write_queue else now_s + WRITE_INTERVAL_S

    def close(self) -> None:
        """Write the remaining frames. Call it only after the last call of `detect_objects` and `step`."""
        self._end_interval()
        self._on_failure = ignore_failure  # the journal has closed
        while self._write_queue:
            self.step(0)

    def _end_interval(self) -> None:
        if self._best_candidate:
            self._write_queue.append(self._best_candidate)
            self._best_candidate = None

    def _save_candidate(self, candidate: _Candidate) -> bool:
        """Save the ROI, and return whether the store accepted it. Items outside the ROI would have no labels."""
        roi = candidate.roi
        jpeg = simplejpeg.encode_jpeg(
            np.ascontiguousarray(roi.crop_image(candidate.frame.get_bgr())), JPEG_QUALITY, "BGR"
        )
        boxes = (candidate.detections.boxes_px - roi[:2] * 2) / ((roi.width_px, roi.height_px) * 2)
        captured_at = self._zero_time + timedelta(seconds=candidate.frame.exposed_at_s)
        name = f"{captured_at:%Y%m%d-%H%M%S}-{captured_at.microsecond // 1000:03}-{self._source}"
        return self.label_store.add_frame(
            name, candidate.uncertainty, jpeg, format_yolo_labels(boxes, candidate.detections.class_ids)
        )
