"""Per-stage timers. They are always active, and `edge bench` reads them too."""

from collections import deque
from time import perf_counter
from typing import NamedTuple


class StageTimer:
    """Records the duration of each `with` block. Each timer is used by one thread."""

    def __init__(self, max_samples: int | None) -> None:
        self.samples_s: deque[float] = deque(maxlen=max_samples)
        self._started_s = 0.0

    def __enter__(self) -> None:
        self._started_s = perf_counter()

    def __exit__(self, *_: object) -> None:
        self.samples_s.append(perf_counter() - self._started_s)


class GpuTiming(NamedTuple):
    """The device times of one inference, from CUDA events, and its total time outside the engine."""

    preprocessing_s: float
    engine_s: float
    filtering_s: float
    around_engine_s: float


class StageTimers:
    """One timer per pipeline stage. The attribute names are the `stage` labels of the metrics."""

    def __init__(self, max_samples: int | None = 1000, timer_type: type[StageTimer] = StageTimer) -> None:
        self.capture = timer_type(max_samples)
        self.reconstruction = timer_type(max_samples)
        self.inference = timer_type(max_samples)
        self.decoding = timer_type(max_samples)
        self.measurement = timer_type(max_samples)
        self.tracking = timer_type(max_samples)
        self.scheduling = timer_type(max_samples)
        self.exposure_to_decision = timer_type(max_samples)
        self.gpu: deque[GpuTiming] = deque(maxlen=max_samples)

    def get_timers_by_name(self) -> dict[str, StageTimer]:
        return {name: stage for name, stage in vars(self).items() if isinstance(stage, StageTimer)}
