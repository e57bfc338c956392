"""Renders the report as one self-contained HTML file. Autoescaping keeps users' text from becoming markup."""

import os
from collections.abc import Sequence
from datetime import datetime
from math import ceil

from . import formatting, layout
from .charts import Chart, build_charts, compute_tick_step
from .summary import LotSummary

MAX_Y_INTERVALS = 4


def render_html_report(journal_name: str, lots: Sequence[LotSummary]) -> str:
    """Return the HTML page for `lots`. It starts with an index unless there is exactly one lot."""
    import jinja2  # only --html needs it

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__.rpartition(".")[0], "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["percent_of"] = _format_css_percentage
    environment.tests["wrapped"] = layout.is_wrapped
    environment.tests["detailed"] = _is_detailed
    return environment.get_template("page.html.jinja").render(
        title=f"{formatting.format_lot_label(lots[0])}: {lots[0]['name']}" if len(lots) == 1 else journal_name,
        journal_name=journal_name,
        journal_summary=_format_journal_summary(lots),
        created_at=datetime.now(),
        lots=lots,
        build_charts=build_charts,
        build_detail_tables=formatting.build_detail_tables,
        build_grade_detail_tables=formatting.build_grade_detail_tables,
        build_grades_table=formatting.build_grades_table,
        build_index_tables=formatting.build_index_tables,
        build_lots_table=formatting.build_lots_table,
        compute_y_ticks=_compute_y_ticks,
        format_anchor=_format_anchor,
        format_bar_tooltip=_format_bar_tooltip,
        format_headline_fields=formatting.format_headline_fields,
        format_lot_label=formatting.format_lot_label,
        format_lot_period=formatting.format_lot_period,
        get_table_breakpoint=layout.get_table_breakpoint,
        get_tick_breakpoints=layout.get_tick_breakpoints,
        breakpoints_em=layout.BREAKPOINTS_EM,
        list_notices=formatting.list_notices,
    )


def _is_detailed(lot: LotSummary) -> bool:
    return "grades" in lot


def _format_anchor(lot: LotSummary) -> str:
    return f"lot-{lot['id']}" + (f"-{os.fsencode(lot['journal']).hex()}" if "journal" in lot else "")


def _format_journal_summary(lots: Sequence[LotSummary]) -> str:
    summary = f"{len(lots):,} lots, {sum(lot['items'] for lot in lots):,} items"
    if simulated_lots := [lot for lot in lots if lot["simulated"]]:
        simulated_item_count = sum(lot["items"] for lot in simulated_lots)
        summary += f" (simulated: {len(simulated_lots):,} of the lots, with {simulated_item_count:,} items)"
    detailed_count = sum(map(_is_detailed, lots))
    if detailed_count < len(lots):
        summary += f". The newest {detailed_count} follow in full; choose others with --lot."
    return summary


def _compute_y_ticks(chart: Chart) -> range:
    """Return the gridline values. The last one is the top of the axis."""
    max_height = max(map(sum, chart.bars))
    step = compute_tick_step(max_height / MAX_Y_INTERVALS)
    return range(0, step * ceil(max_height / step) + 1, step)


def _format_bar_tooltip(chart: Chart, bar_index: int) -> str:
    values = zip(chart.series, chart.bars[bar_index], strict=True)
    counts = ", ".join(f"{name} {value:,.0f}" for name, value in values if value) or "none"
    return f"{chart.edge_labels[bar_index]} to {chart.edge_labels[bar_index + 1]}: {counts}"


def _format_css_percentage(value: float, total: float) -> str:
    return f"{value / total:.2%}"
