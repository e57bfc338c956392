"""Plot benchmark results."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from ..common.figures import BLUE, GREEN, ORANGE, create_figure_file
from .results import BenchmarkResult, TimingSeries
from .sweep import BASELINE_BACKEND, CUDA_BACKEND, NUMBA_BACKEND

_BACKENDS = {
    NUMBA_BACKEND: ("Edge Grader", "o", BLUE),
    BASELINE_BACKEND: ("OpenCV", "s", ORANGE),
    CUDA_BACKEND: ("CUDA", "^", GREEN),
}
_PLAIN_FORMATTER = FuncFormatter(lambda value, _: f"{value:g}")


def plot_results(runs: dict[str, BenchmarkResult], output_path: Path) -> None:
    """Write a figure of one run, or a comparison of two. The keys of `runs` are the legend labels."""
    first_run = next(iter(runs.values()))
    with create_figure_file(output_path, "\n".join(dict.fromkeys(map(_format_caption, runs.values())))) as figure:
        if first_run.view == "sweep" and len(runs) == 1:
            _plot_sweep(figure, first_run)
        else:
            _plot_distributions(figure, runs)


def plot_modes(result: BenchmarkResult, output_path: Path) -> None:
    """Write a figure that compares a sweep's channel modes: a panel per image size, and a marker per backend."""
    sizes_px = list(dict.fromkeys(series.size_px for series in result.series))
    modes = list(dict.fromkeys(series.mode for series in result.series))
    backends = list(dict.fromkeys(str(series.backend) for series in result.series))
    column_count = min(len(sizes_px), 3)
    row_count = -(-len(sizes_px) // column_count)
    height_inches = 0.8 + row_count * (0.55 + len(modes) * (0.08 + 0.05 * len(backends)))
    caption = f"{_format_caption(result)} Lines are 95% confidence intervals."
    with create_figure_file(output_path, caption, height_inches) as figure:
        panels = figure.subplots(row_count, column_count, sharey=True, squeeze=False).ravel()
        for axes, size_px in zip(panels, sizes_px, strict=False):
            for series in (series for series in result.series if series.size_px == size_px):
                offset = 0.7 * ((backends.index(str(series.backend)) + 0.5) / len(backends) - 0.5)
                row = modes.index(series.mode) + offset
                style = _get_backend_style(str(series.backend)) | {"linestyle": "none"}
                axes.hlines(row, *(series.p50_interval_ms or [series.p50_ms] * 2), style["color"], linewidth=0.8)
                axes.plot(series.p50_ms, row, **style)
            for row in range(0, len(modes), 2):
                axes.axhspan(row - 0.5, row + 0.5, color="#f3f3f3", linewidth=0, zorder=0)
            axes.set_yticks(range(len(modes)), modes)
            title = "x".join(map(str, size_px or ()))
            axes.set(title=title, xscale="log", xlabel="Median time (ms)", ylim=(len(modes) - 0.5, -0.5))
            axes.xaxis.set_major_formatter(_PLAIN_FORMATTER)
            axes.tick_params(which="minor", labelbottom=False)
            axes.grid(axis="x")
        for axes in panels[len(sizes_px) :]:
            axes.remove()
        handles, labels = panels[0].get_legend_handles_labels()
        figure.legend(handles[: len(backends)], labels[: len(backends)], loc="outside upper center", ncols=4)


def _format_caption(result: BenchmarkResult) -> str:
    throttled = f" THROTTLED: {', '.join(result.conditions.throttled)}." if result.conditions.throttled else ""
    parts = (result.board.model, result.board.power_mode, result.source, result.model, f"{result.repeats} repeats")
    disturbed = " DISTURBED by other processes." if result.conditions.is_disturbed else ""
    return "; ".join(filter(None, parts)) + "." + throttled + disturbed


def _plot_distributions(figure: Figure, runs: dict[str, BenchmarkResult]) -> None:
    """Plot the latency percentiles of each series that all runs have."""
    by_name = [{series.name: series for series in result.series} for result in runs.values()]
    names = [name for name in by_name[0] if all(name in series for series in by_name)]
    figure.set_figheight(1.3 + 0.2 * len(names) * (0.4 + 0.6 * len(runs)))
    axes = figure.subplots()
    for index, (label, series, colour) in enumerate(zip(runs, by_name, (BLUE, ORANGE), strict=False)):
        rows = np.arange(len(names)) + 0.36 * (index - (len(runs) - 1) / 2)
        p1, first_quartile, median, third_quartile, p99, worst = np.array(
            [[series[name].compute_percentile_ms(percent) for percent in (1, 25, 50, 75, 99, 100)] for name in names]
        ).T
        axes.hlines(rows, p1, p99, colour, linewidth=0.8)
        axes.hlines(rows, first_quartile, third_quartile, colour, linewidth=4, alpha=0.45)
        prefix = f"{label}: " if len(runs) > 1 else ""
        axes.plot(
            median,
            rows,
            "os"[index],
            color=colour,
            markersize=4,
            label=f"{prefix}median (bar: quartiles; line: p1 to p99)",
        )
        axes.plot(worst, rows, "x", color=colour, markersize=3.5, markeredgewidth=0.8, label=f"{prefix}worst")
        for row, value_ms in zip(rows, median, strict=True):
            axes.annotate(f"{value_ms:.3g}", (1.01, row), xycoords=("axes fraction", "data"), va="center", color=colour)
    axes.annotate("median", (1.01, 1), xycoords="axes fraction", color="#444444")
    axes.set_yticks(range(len(names)), [name.replace("_", " ") for name in names])
    axes.set(xscale="log", xlabel="Time (ms)", ylim=(len(names) - 0.4, -0.6))
    axes.xaxis.set_major_formatter(_PLAIN_FORMATTER)
    axes.grid(axis="x")
    figure.legend(loc="outside upper center", ncols=2)


def _plot_sweep(figure: Figure, result: BenchmarkResult) -> None:
    """Plot median time against image size, with a panel per mode and a curve per backend."""
    modes = list(dict.fromkeys(series.mode for series in result.series))
    columns = min(len(modes), 4)
    rows = -(-len(modes) // columns)
    figure.set_figheight(0.8 + 1.75 * rows)
    panels = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    for axes, mode in zip(panels, modes, strict=False):
        mode_series = [series for series in result.series if series.mode == mode]
        for backend in dict.fromkeys(str(series.backend) for series in mode_series):
            _plot_backend_curve(axes, backend, [series for series in mode_series if series.backend == backend])
        axes.set(title=mode, xscale="log", yscale="log", xlabel="Megapixels")
        axes.xaxis.set_major_formatter(_PLAIN_FORMATTER)
        axes.yaxis.set_major_formatter(_PLAIN_FORMATTER)
        axes.tick_params(which="minor", labelleft=False, labelbottom=False)
        axes.grid()
    for axes in panels[::columns]:
        axes.set_ylabel("Median time (ms)")
    for axes in panels[len(modes) :]:
        axes.remove()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)


def _plot_backend_curve(axes: Any, backend: str, cells: list[TimingSeries]) -> None:
    points = sorted(
        (np.prod(series.size_px or 0) / 1e6, series.p50_ms, *(series.p50_interval_ms or [series.p50_ms] * 2))
        for series in cells
    )
    megapixels, medians_ms, lows_ms, highs_ms = zip(*points, strict=True)
    style = _get_backend_style(backend)
    axes.vlines(megapixels, lows_ms, highs_ms, style["color"], linewidth=0.6)
    axes.plot(megapixels, medians_ms, **style)


def _get_backend_style(backend: str) -> dict[str, Any]:
    """Return the arguments of `Axes.plot` for `backend`, such as "numba x4"."""
    library, _, threads = backend.partition(" x")
    label, marker, colour = _BACKENDS[library]
    if threads:
        label += ", 1 thread" if threads == "1" else f", {threads} threads"
    is_multithreaded = threads not in ("", "1")
    return {
        "linestyle": ":" if is_multithreaded else "-",
        "marker": marker,
        "color": colour,
        "markerfacecolor": "white" if is_multithreaded else colour,
        "markersize": 3,
        "linewidth": 1,
        "label": label,
    }
