"""The virtual clock: one event loop runs every task with modelled latencies, so a seed replays exactly."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from math import floor, inf

import numpy as np

from edge.core.buffers import BufferPool
from edge.core.clock import StepFunction
from edge.core.detections import Detections, Detector
from edge.core.frame import Frame, SourceInfo
from edge.core.roi import Roi
from edge.sim.collage import create_renderer
from edge.sim.plant import Plant
from edge.sim.webcam import wrap_yuyv_frame

TRANSFER_LATENCY_S = 0.003  # from the last row's readout until the frame is available


class VirtualClock:
    def __init__(self) -> None:
        self._now_s = 0.0
        self._steps: Mapping[str, StepFunction] = {}
        self._wake_s: dict[str, float] = {}
        self._stop_event = threading.Event()

    def __call__(self) -> float:
        return self._now_s

    @contextmanager
    def run_tasks(self, steps: Mapping[str, StepFunction], stop_event: threading.Event) -> Iterator[None]:
        self._steps = steps
        self._stop_event = stop_event
        self._wake_s = dict.fromkeys(steps, self._now_s)
        try:
            yield
        finally:
            stop_event.set()
            self._wake_s = {}
            self._stop_event = threading.Event()

    def sleep(self, duration_s: float) -> None:
        """Advance time, running each task when it is due. Called from a task, it blocks only that task."""
        until_s = self._now_s + duration_s
        while not self._stop_event.is_set():
            name = min(self._wake_s, key=self._wake_s.__getitem__, default=None)
            if name is None or self._wake_s[name] > until_s:
                self._now_s = max(self._now_s, until_s)
                return
            self._now_s = max(self._now_s, self._wake_s[name])
            self._wake_s[name] = inf  # so that a nested sleep does not re-enter this task
            self._wake_s[name] = self._steps[name](self._now_s)


class FixedLatencyDetector:
    """Wraps a detector so that each inference takes `latency_s` on the virtual clock."""

    def __init__(self, detector: Detector, clock: VirtualClock, latency_s: float) -> None:
        self._detector = detector
        self._clock = clock
        self._latency_s = latency_s
        self.class_names = detector.class_names
        self.min_score = detector.min_score

    def detect_objects(self, frame: Frame, roi: Roi) -> Detections:
        self._clock.sleep(self._latency_s)
        return self._detector.detect_objects(frame, roi)


class VirtualCamera:
    """Renders only the acquired frames. Each depends on its sequence number alone, so skipping one changes no other."""

    info = SourceInfo()
    dropped_frames = 0

    def __init__(self, plant: Plant, clock: VirtualClock) -> None:
        self._plant = plant
        self._renderer = create_renderer(plant)
        self._clock = clock
        self._fps = plant.config.camera.fps
        self._buffer = np.empty(self._renderer.shape, np.uint8)
        self._buffer_pool = BufferPool()
        self._sequence = -1
        self.last_frame_s = 0.0

    @contextmanager
    def acquire_frame(self, not_before_s: float) -> Iterator[Frame | None]:
        sequence = floor((self._clock() - TRANSFER_LATENCY_S - self._renderer.compute_readout_end_s(0)) * self._fps)
        frame = None
        if sequence > self._sequence and self._plant.is_capturing():
            self._sequence = sequence
            self.last_frame_s = self._renderer.sample_timestamp_s(sequence, sequence / self._fps)
            if self.last_frame_s >= not_before_s:
                self._renderer.render_yuyv(sequence, sequence / self._fps, self._buffer)
                frame = wrap_yuyv_frame(self._buffer, self.last_frame_s, sequence, self._buffer_pool)
        yield frame
