"""The immutable snapshot that `LineService.get_status` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from edge.control.sort_job import Outcome
from edge.control.state import MachineState
from edge.core.errors import InputError, MachineFault
from edge.runtime.settings import RestartNotice, SpeedRange

MAX_BIN_COUNT = 60
SizeCounts = Mapping[tuple[str | None, int], int]  # by grade (None if unsorted) and whole millimetres


@dataclass(frozen=True)
class FaultStatus:
    name: str
    message: str


@dataclass(frozen=True)
class LotStatus:
    id: int
    name: str
    started_at: datetime


@dataclass(frozen=True)
class Valve:
    pin: int
    name: str


@dataclass(frozen=True)
class StageTiming:
    name: str
    median_ms: float
    p99_ms: float


@dataclass(frozen=True)
class Histogram:
    from_mm: int
    bin_mm: int
    rows: tuple[tuple[int, ...], ...]  # one for each grade, then one for unsorted items


@dataclass(frozen=True)
class GradeCount:
    name: str
    count: int


@dataclass(frozen=True)
class SortedCount(GradeCount):
    """`count` is for the current lot, and `total_count` for the process."""

    total_count: int
    per_min: float


@dataclass(frozen=True)
class UnsortedCount:
    outcome: Outcome
    count: int
    total_count: int


@dataclass(frozen=True)
class BeltStatus:
    speed_mm_s: float
    set_mm_s: float
    fastest_mm_s: float | None  # that vision can keep up with; None before the first inference
    headroom: float | None  # fastest_mm_s / set_mm_s


@dataclass(frozen=True)
class ChannelStatus:
    number: int
    grade: str
    full: bool
    count: int  # of sorted items, in the current lot
    total_count: int


@dataclass(frozen=True)
class SorterStatus:
    """A belt or a hanger line. Counts are for the current lot, unless named `total_`. Rates are 0 at rest."""

    grades: tuple[SortedCount, ...]
    unsorted: tuple[UnsortedCount, ...]
    count: int
    per_min: float
    sizes: Histogram
    belt: BeltStatus
    channels: tuple[ChannelStatus, ...]
    unseen_mm: float
    total_unseen_mm: float
    total_dropped_frames: int
    exposed_counts: Mapping[int, int]  # by pin, the items that a test pulse would strike; empty unless stopped
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class Pick:
    number: int
    grade: str | None
    diameter_mm: float | None
    x_mm: float
    y_mm: float


@dataclass(frozen=True)
class DueCap:
    """A cap that is forecast to reach the harvest size within a day of its image."""

    number: int
    diameter_mm: float | None
    harvest_at: float


@dataclass(frozen=True)
class ShelfStatus:
    """Counts are of the caps on the bed now, whatever the lot. Times are Unix seconds."""

    grades: tuple[GradeCount, ...]
    count: int
    sizes: Histogram
    by_class: Mapping[str, int]
    ready: int
    ready_in_a_day: int | None
    picked: int
    picks: tuple[Pick, ...]  # largest first; empty while `stale`
    taken_at: float | None
    next_at: float | None
    stale: str | None
    overdue: bool
    skipped_by_reason: Mapping[str, int]
    warnings: tuple[str, ...]
    due: tuple[DueCap, ...]  # soonest first; empty while `stale`
    harvest_mm: float | None
    harvest_grades: tuple[str, ...]


@dataclass(frozen=True)
class LineStatus:
    as_of_s: float  # on the line's monotonic clock
    machine: str
    state: MachineState
    fault: FaultStatus | None
    closing: bool
    lot: LotStatus
    recipe: str
    recipes: tuple[str, ...]
    limits_mm: tuple[float, ...]
    grade_rules: Mapping[str, str]  # as text, by grade
    speed_range: SpeedRange | None
    valves: tuple[Valve, ...]
    stages: tuple[StageTiming, ...]
    journal_free_bytes: int
    warnings: tuple[str, ...]  # including those of `production`
    notice: RestartNotice | None
    production: SorterStatus | ShelfStatus


def describe_fault(fault: BaseException) -> FaultStatus:
    if isinstance(fault, MachineFault):
        return FaultStatus(fault.name, str(fault))
    return FaultStatus("bug", str(fault) if isinstance(fault, InputError) else describe_bug(repr(fault)))


def describe_bug(error: str) -> str:
    return f"The software failed ({error}). If it does so again, report it with what it printed."


def compute_histogram(sizes: SizeCounts, grade_names: Sequence[str], span_mm: tuple[float, float]) -> Histogram:
    """Return about MAX_BIN_COUNT bins or fewer, which cover `span_mm` and every size in `sizes`."""
    values_mm = [*map(int, span_mm), *(mm for _, mm in sizes)]
    bin_mm = (max(values_mm) - min(values_mm)) // MAX_BIN_COUNT + 1
    first_bin, last_bin = min(values_mm) // bin_mm, max(values_mm) // bin_mm
    rows: dict[str | None, list[int]] = {grade: [0] * (last_bin - first_bin + 1) for grade in (*grade_names, None)}
    for (grade, mm), count in sizes.items():
        rows.get(grade, rows[None])[mm // bin_mm - first_bin] += count
    return Histogram(first_bin * bin_mm, bin_mm, tuple(map(tuple, rows.values())))
