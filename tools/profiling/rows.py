"""The CSV rows of a benchmark result."""

from collections.abc import Iterator

from edge.core.file_writing import Row

from .results import BenchmarkResult, compute_speed_up
from .sweep import pair_with_baselines

_SERIES_COLUMNS = ("name", "mode", "backend", "p50_ms", "p99_ms", "worst_ms", "megapixels_per_s")
COLUMNS = (
    *_SERIES_COLUMNS,
    *("width_px", "height_px", "p50_low_ms", "p50_high_ms", "speed_up", "speed_up_low", "speed_up_high"),
    *("repeats", "samples", "board", "power_mode", "source", "model", "throttled", "other_cpu_cores"),
)


def generate_rows(result: BenchmarkResult) -> Iterator[Row]:
    """Yield a row per series. Each repeats the run's conditions, so that several boards' files can be concatenated."""
    pairs = pair_with_baselines(result.series) if result.view == "sweep" else []
    speed_ups = {series.name: compute_speed_up(series, baseline) for series, baseline in pairs}
    for series in result.series:
        speed_up, speed_up_interval = speed_ups.get(series.name, (None, None))
        values = (
            *(getattr(series, column) for column in _SERIES_COLUMNS),
            *(series.size_px or (None, None)),
            *(series.p50_interval_ms or (None, None)),
            speed_up,
            *(speed_up_interval or (None, None)),
            len(series.samples_ms),
            sum(map(len, series.samples_ms)),
            result.board.model,
            result.board.power_mode,
            result.source,
            result.model,
            ", ".join(result.conditions.throttled or ()),
            result.conditions.other_cpu_cores,
        )
        yield dict(zip(COLUMNS, values, strict=True))
