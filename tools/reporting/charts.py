"""Builds a lot's stacked bar charts, for both the terminal and the HTML report."""

from collections.abc import Mapping, Sequence
from math import ceil
from typing import NamedTuple

from edge.config.conditions import describe_feature
from edge.core.binning import get_bin_edge

from .formatting import NO_GRADE_LABEL, format_duration, is_shelf_lot
from .summary import MAX_BAR_COUNT, LotSummary, convert_to_local_time

MAX_TICK_COUNT = 9
THROUGHPUT_COLOURS = ("#4477aa", "#cc3311")


class Chart(NamedTuple):
    title: str
    unit: str
    series: Sequence[str]
    bars: Sequence[Sequence[float]]  # for each bar, a value for each series
    edge_labels: Sequence[str]  # one more than the bars
    tick_indices: Sequence[int]  # the edges to label
    colours: Sequence[str] = THROUGHPUT_COLOURS  # one for each series


def build_charts(lot: LotSummary) -> list[Chart]:
    """Return the lot's non-empty charts."""
    charts = [_build_feature_chart(lot, name) for name in lot["graded_features"] if name in lot["features"]]
    charts += [_build_size_chart(lot)] if lot["sizes"] else []
    return [chart for chart in (*charts, *_build_time_charts(lot)) if any(map(sum, chart.bars))]


def _build_size_chart(lot: LotSummary) -> Chart:
    width_mm = compute_tick_step((lot["sizes"]["under_mm"] - lot["sizes"]["from_mm"]) / MAX_BAR_COUNT)
    entries = [(entry["from_mm"] // width_mm, entry["by_grade"]) for entry in lot["histogram"]]
    return _build_histogram_chart(lot, "Sizes", "mm", width_mm, entries)


def _build_feature_chart(lot: LotSummary, name: str) -> Chart:
    width = lot["features"][name]["bin_width"]
    entries = [(round(entry["from"] / width), entry["by_grade"]) for entry in lot["features"][name]["histogram"]]
    words, unit = describe_feature(name)
    return _build_histogram_chart(lot, words.capitalize(), unit, width, entries)


def _build_histogram_chart(
    lot: LotSummary, title: str, unit: str, width: float, entries: Sequence[tuple[int, Mapping[str, int]]]
) -> Chart:
    """`entries` holds (bin index, counts by grade) in ascending order. An index may repeat."""
    edges = range(entries[0][0], entries[-1][0] + 2)
    grades = [grade["grade"] or "" for grade in lot["grades"]]
    bars = [[0.0] * len(grades) for _ in edges[1:]]
    for index, counts in entries:
        for grade, count in counts.items():
            bars[index - edges[0]][grades.index(grade)] += count
    tick_step = compute_tick_step(len(bars) / MAX_TICK_COUNT)
    ticks = [edge - edges[0] for edge in edges if edge % tick_step == 0]
    series = [grade or NO_GRADE_LABEL for grade in grades]
    labels = [f"{get_bin_edge(edge, width):g} {unit}".strip() for edge in edges]
    colours = [grade["colour"] for grade in lot["grades"]]
    return Chart(title, f"items in each {width:g} {unit}".strip(), series, bars, labels, ticks, colours)


def _build_time_charts(lot: LotSummary) -> list[Chart]:
    """Return a throughput chart or, for a shelf, charts of new and of picked caps."""
    periods, period_s = lot["throughput"]["periods"], lot["throughput"]["period_s"]
    edges_s = [period["from_s"] for period in periods] + [periods[-1]["from_s"] + periods[-1]["span_s"]]
    # A shelf's images may have been captured long before its lot started.
    needs_date = (
        edges_s[-1] - edges_s[0] >= 86_400
        or convert_to_local_time(lot, edges_s[0]).date() != convert_to_local_time(lot, 0).date()
    )
    time_format = "%d %b %H:%M" if needs_date else "%H:%M:%S" if period_s < 60 else "%H:%M"
    edges = [convert_to_local_time(lot, time_s).strftime(time_format) for time_s in edges_s]
    ticks = range(0, len(edges), ceil(len(edges) / (MAX_TICK_COUNT - 2)))
    if is_shelf_lot(lot):
        return [
            Chart(
                title,
                f"items in each {format_duration(period_s)}",
                [title],
                [[period[key]] for period in periods],
                edges,
                ticks,
            )
            for title, key in (("Appeared", "items"), ("Picked", "picked"))
        ]
    bars = [
        [60 * count / period["span_s"] for count in (period["sorted"], period["items"] - period["sorted"])]
        for period in periods
    ]
    unit = f"items a minute, over each {format_duration(period_s)}"
    return [Chart("Throughput", unit, ("sorted", "unsorted"), bars, edges, ticks)]


def compute_tick_step(min_step: float) -> int:
    """Return the first of 1, 2, 5, 10, 20... that is at least `min_step`."""
    return next(step for power in range(20) for digit in (1, 2, 5) if (step := digit * int(10**power)) >= min_step)
