"""The histogram of a feature, stacked by grade."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import isfinite

from edge.core.binning import compute_bin_index, compute_bin_width, get_bin_edge, truncate_value
from edge.core.item import FeatureValue

MAX_BIN_COUNT = 80
ValueCounts = Mapping[tuple[str | None, float], int]  # by grade (None if unsorted) and truncated value


@dataclass(frozen=True)
class FeatureHistogram:
    feature: str
    from_value: float
    bin_width: float
    rows: tuple[tuple[int, ...], ...]  # one for each grade, then one for unsorted items
    earlier_row: tuple[int, ...]  # the items that earlier rules graded, which are in no other row
    limits: tuple[float, ...]  # of the recipe's rules


def truncate_feature(value: FeatureValue) -> float | None:
    """Return `value` at the resolution of the counts, or None unless it is a finite number."""
    return truncate_value(value) if isinstance(value, int | float) and isfinite(value) else None


def count_values(entries: Iterable[tuple[str | None, FeatureValue]]) -> ValueCounts:
    """Count (grade, value) pairs, omitting those without a numeric value."""
    return Counter((grade, number) for grade, value in entries if (number := truncate_feature(value)) is not None)


def compute_feature_histogram(
    feature: str,
    counts: ValueCounts,
    earlier_counts: ValueCounts,
    grade_names: Sequence[str],
    limits: Sequence[float],
    span: Sequence[float],
) -> FeatureHistogram:
    """Return about MAX_BIN_COUNT bins or fewer, which cover `limits`, `span` and every counted value."""
    values = [*limits, *span, *(value for _, value in (*counts, *earlier_counts))]
    width = compute_bin_width(min(values), max(values), MAX_BIN_COUNT)
    first_bin, last_bin = compute_bin_index(min(values), width), compute_bin_index(max(values), width)
    rows = {grade: [0] * (last_bin - first_bin + 1) for grade in (*grade_names, None)}
    earlier_row = rows[None].copy()
    for (grade, value), count in counts.items():
        rows.get(grade, rows[None])[compute_bin_index(value, width) - first_bin] += count
    for (_, value), count in earlier_counts.items():
        earlier_row[compute_bin_index(value, width) - first_bin] += count
    return FeatureHistogram(
        feature=feature,
        from_value=get_bin_edge(first_bin, width),
        bin_width=width,
        rows=tuple(map(tuple, rows.values())),
        earlier_row=tuple(earlier_row),
        limits=tuple(sorted(set(limits))),
    )
