"""A stage timer that also measures memory. Tracing is slow, so it runs in a separate pass."""

import sys
import tracemalloc
from statistics import median
from types import FrameType
from typing import Any

from edge.core.timing import StageTimer

from ..common.memory import get_rss_mb
from .results import MemoryUsage

MIN_COUNTED_BYTES = 1024


class AllocationTracer(StageTimer):
    """Counts a stage's allocations while tracemalloc is tracing.

    Until then it records only the growth of the resident set, which tracing would inflate.
    """

    def __init__(self, max_samples: int | None) -> None:
        super().__init__(max_samples)
        self._counts: list[int] = []
        self._peaks_bytes: list[int] = []
        self._count = self._peak_bytes = self._previous_bytes = self._start_bytes = 0
        self._rss_growth_mb = self._start_rss_mb = 0.0
        self._outer_trace: Any = None

    def __enter__(self) -> None:
        super().__enter__()
        if not tracemalloc.is_tracing():
            self._start_rss_mb = get_rss_mb() or 0
            return
        self._count = 0
        self._outer_trace = sys.gettrace()
        tracemalloc.reset_peak()
        self._start_bytes = self._peak_bytes = self._previous_bytes = tracemalloc.get_traced_memory()[0]
        sys.settrace(self._trace)

    def __exit__(self, *_: object) -> None:
        if tracemalloc.is_tracing():
            sys.settrace(self._outer_trace)
            self._record_instruction()
            self._counts.append(self._count)
            self._peaks_bytes.append(self._peak_bytes - self._start_bytes)
        else:
            self._rss_growth_mb += (get_rss_mb() or 0) - self._start_rss_mb
        super().__exit__()

    def _trace(self, frame: FrameType, _event: str, _argument: object) -> Any:
        if frame.f_code is _EXIT_CODE:  # exclude the tracer's own allocations
            return None
        frame.f_trace_opcodes = True
        self._record_instruction()
        return self._trace

    def _record_instruction(self) -> None:
        """Count a bytecode instruction that raised the traced memory as one allocation (tracemalloc has no count)."""
        current_bytes, peak_bytes = tracemalloc.get_traced_memory()
        if peak_bytes - self._previous_bytes >= MIN_COUNTED_BYTES:
            self._count += 1
        self._previous_bytes = current_bytes
        self._peak_bytes = max(self._peak_bytes, peak_bytes)
        tracemalloc.reset_peak()

    def get_memory_usage(self) -> MemoryUsage | None:
        """Return the stage's memory statistics, or None if no call was traced."""
        if not self._counts:
            return None
        # From Python 3.12, the first traced call also allocates instrumentation for every code object on the stack.
        peaks_bytes = self._peaks_bytes[1:] or self._peaks_bytes
        return MemoryUsage(
            allocations=median(self._counts),
            peak_kb=round(max(peaks_bytes) / 1000, 1),
            resident_mb=None if get_rss_mb() is None else round(max(self._rss_growth_mb, 0), 1),
        )


_EXIT_CODE = AllocationTracer.__exit__.__code__
