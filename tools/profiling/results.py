"""The stored format of a benchmark result. Statistics are computed from the raw samples."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, computed_field

from edge.core.errors import InputError
from edge.core.file_reading import MB, read_text

from ..common.student_t import compute_critical_value

FORMAT_VERSION = 1
MAX_OTHER_CPU_CORES = 0.15  # more than this in other processes disturbs the timing
MAX_FILE_BYTES = 256 * MB
Samples = Annotated[list[Annotated[float, Field(ge=0)]], Field(min_length=1)]


class BenchmarkModel(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class BoardInfo(BenchmarkModel):
    model: str
    system: str
    kernel: str
    cores: int
    power_mode: str | None
    governor: str | None
    versions: dict[str, str]


class SensorReading(BenchmarkModel):
    cpu_mhz: float | None
    gpu_mhz: float | None
    temperature_c: float | None
    power_w: float | None


class BoardConditions(BenchmarkModel):
    throttled: list[str] | None  # the causes; None if the board does not report throttling
    idle_power_w: float | None
    mean_power_w: float | None
    readings: list[SensorReading]
    other_cpu_cores: float | None = None  # the mean CPU use of everything but this process; None if it is unknown

    @property
    def is_disturbed(self) -> bool:
        return (self.other_cpu_cores or 0) > MAX_OTHER_CPU_CORES


class MemoryUsage(BenchmarkModel):
    allocations: float  # per call, of 1 KiB or more, by Python and NumPy
    peak_kb: float  # the peak of Python and NumPy memory within one call
    resident_mb: float | None  # growth of the resident set in this stage from a cold start, including native code


class GpuUsage(BenchmarkModel):
    name: str
    tensorrt: str
    memory_mb: float  # the decrease in free device memory since before the engine was loaded
    graph: bool  # whether the engine ran as a CUDA graph


class TimingSeries(BenchmarkModel):
    """The samples of one stage, or of one cell of the sweep."""

    name: str
    samples_ms: Annotated[list[Samples], Field(min_length=1)]  # a list per repeat
    memory: MemoryUsage | None = None
    mode: str | None = None
    size_px: tuple[int, int] | None = None
    backend: str | None = None
    largest_difference: int | None = None  # in gray levels, relative to the baseline's planes

    def compute_percentile_ms(self, percent: float) -> float:
        return round(float(np.percentile(np.concatenate(self.samples_ms), percent)), 4)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def p50_ms(self) -> float:
        return self.compute_percentile_ms(50)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def p99_ms(self) -> float:
        return self.compute_percentile_ms(99)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def worst_ms(self) -> float:
        return self.compute_percentile_ms(100)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def per_s(self) -> float:
        """The rate of consecutive calls, per second."""
        return round(1000 / max(float(np.concatenate(self.samples_ms).mean()), 1e-6), 1)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def p50_interval_ms(self) -> tuple[float, float] | None:
        return compute_confidence_interval(self.p50_ms, self.repeat_medians_ms)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def megapixels_per_s(self) -> float | None:
        """The image's pixel count divided by `p50_ms`."""
        if not (self.size_px and self.p50_ms):
            return None
        return round(self.size_px[0] * self.size_px[1] / self.p50_ms / 1000, 1)

    @property
    def repeat_medians_ms(self) -> list[float]:
        return [float(np.median(samples)) for samples in self.samples_ms]


def compute_confidence_interval(estimate: float, repeat_values: Sequence[float]) -> tuple[float, float] | None:
    """Return a 95% interval around `estimate`, by Student's t on the logarithms of one value per repeat.

    Consecutive samples are correlated, so the repeat is the unit. Returns None for one repeat or a value of zero.
    """
    count = len(repeat_values)
    if count < 2 or min(repeat_values) <= 0:
        return None
    factor = float(np.exp(compute_critical_value(count - 1) * np.log(repeat_values).std(ddof=1) / count**0.5))
    return round(estimate / factor, 4), round(estimate * factor, 4)


def compute_speed_up(series: TimingSeries, baseline: TimingSeries) -> tuple[float, tuple[float, float] | None]:
    """Return the ratio of the medians, and its confidence interval from the ratio in each repeat."""
    speed_up = round(baseline.p50_ms / max(series.p50_ms, 1e-4), 4)
    medians_ms = zip(baseline.repeat_medians_ms, series.repeat_medians_ms, strict=False)
    ratios = [baseline_ms / max(series_ms, 1e-4) for baseline_ms, series_ms in medians_ms]
    return speed_up, compute_confidence_interval(speed_up, ratios)


class BenchmarkResult(BenchmarkModel):
    format: int = FORMAT_VERSION
    view: Literal["stages", "sweep"]
    started_at: str
    source: str
    model: str | None = None
    warmup: int  # calls discarded at the start of each repeat
    repeats: int
    board: BoardInfo
    conditions: BoardConditions
    frames_per_s: float | None = None  # as measured
    most_frames_per_s: float | None = None  # the upper bound, from the total time of the vision thread's stages
    peak_rss_mb: float
    gpu: GpuUsage | None = None
    series: Annotated[list[TimingSeries], Field(min_length=1)]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def energy_per_frame_mj(self) -> float | None:
        power_w = self.conditions.mean_power_w
        return round(1000 * power_w / self.frames_per_s, 2) if power_w and self.frames_per_s else None


class _FormatHeader(BaseModel):
    format: int


def load_result(path: Path) -> BenchmarkResult:
    """Load a saved result. Raise InputError if it is invalid or has a newer format."""
    content = read_text(path, MAX_FILE_BYTES)
    try:
        if _FormatHeader.model_validate_json(content).format > FORMAT_VERSION:
            raise InputError(f"{path} was saved by a newer release. Upgrade edge-grader.")
        return BenchmarkResult.model_validate_json(content)
    except ValidationError as error:
        raise InputError(f"{path} is not a valid benchmark result. Save one with: edge bench --save FILE") from error
