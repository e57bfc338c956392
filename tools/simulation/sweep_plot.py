"""Plots a sweep's scores against belt speed."""

from collections.abc import Sequence
from itertools import cycle, groupby
from operator import itemgetter
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from edge.core.file_writing import Row

from ..common.figures import COLOURS, create_figure_file

PANELS = {
    "right_bin_pct": "In the right bin (%)",
    "graded_pct": "Given the right grade (%)",
    "diameter_error_pct": "Diameter error (%)",
}


def plot_sweep(rows: Sequence[Row], caption: str, output_path: Path) -> None:
    styles = zip(cycle(COLOURS), cycle("os^Dv"))
    style_by_lux = dict(zip(sorted({row["lux"] for row in rows}), styles, strict=False))
    speeds_mm_s = sorted({row["speed_mm_s"] for row in rows})
    with create_figure_file(output_path, caption) as figure:
        for axes, (score, title) in zip(figure.subplots(1, len(PANELS)), PANELS.items(), strict=True):
            for (layout, lux), group in groupby(rows, itemgetter("layout", "lux")):
                colour, marker = style_by_lux[lux]
                has_lanes = layout == "lanes"
                axes.plot(
                    *zip(*map(itemgetter("speed_mm_s", score), group), strict=True),
                    color=colour,
                    marker=marker,
                    markersize=3.5,
                    markerfacecolor=colour if has_lanes else "white",
                    linewidth=1,
                    linestyle="-" if has_lanes else "--",
                    label=f"{lux:g} lx" + ("" if has_lanes else ", scattered"),
                )
            axes.set(title=title, xlabel="Belt speed (mm/s)", xscale="log")
            axes.set_xticks(speeds_mm_s, [f"{speed:g}" for speed in speeds_mm_s], fontsize=6.5)
            axes.xaxis.set_minor_locator(NullLocator())
            axes.grid()
        _format_axes(figure)


def _format_axes(figure: Figure) -> None:
    """Add the legend, and give both percentages one scale of at least 5 points, so that one item is not exaggerated."""
    bin_axes, grade_axes, error_axes = figure.axes
    min_pct = min(bin_axes.get_ylim()[0], grade_axes.get_ylim()[0], 95)
    for axes in (bin_axes, grade_axes):
        axes.set_ylim(min_pct, 100 + (100 - min_pct) / 25)
    error_axes.set_ylim(0, 1.1 * error_axes.get_ylim()[1])
    figure.legend(*bin_axes.get_legend_handles_labels(), loc="outside upper center", ncols=6, columnspacing=1.2)
