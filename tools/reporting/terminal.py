"""Formats the report as plain text."""

import shutil
import textwrap
from collections.abc import Iterator, Sequence
from math import ceil

from rich.cells import cell_len

from .charts import Chart, build_charts
from .formatting import (
    Table,
    build_detail_tables,
    build_grade_detail_tables,
    build_grades_table,
    build_index_tables,
    build_lots_table,
    format_headline_fields,
    format_lot_label,
    format_lot_period,
    list_notices,
)
from .summary import LotSummary

MAX_DETAILED_LOTS = 3
BAR_CHARACTERS = " ▁▂▃▄▅▆▇█"


def format_report_lines(lots: Sequence[LotSummary]) -> Iterator[str]:
    if len(lots) > 1:
        for table in (build_lots_table(lots), *build_index_tables(lots)):
            yield from _format_table(table)
        if len(lots) > MAX_DETAILED_LOTS:
            yield f"The newest {MAX_DETAILED_LOTS} follow in full. Choose others with --lot.\n"
    for lot in lots[-MAX_DETAILED_LOTS:]:
        yield _sanitise_text(f"{format_lot_label(lot)}: {lot['name']}")
        yield from list_notices(lot)
        fields = [("started", format_lot_period(lot)), *format_headline_fields(lot).items()]
        yield from _format_table(Table("", (), fields))
        yield from _format_table(build_grades_table(lot))
        for table in build_grade_detail_tables(lot):
            yield from _format_table(table)
        for chart in build_charts(lot):
            yield from _format_chart(chart)
        for table in build_detail_tables(lot):
            yield from _format_table(table)


def _format_table(table: Table) -> Iterator[str]:
    rows = [list(map(_sanitise_text, row)) for row in (table.header, *table.rows) if row]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    indent = sum(widths[:-1]) + 2 * len(widths)
    terminal_width = shutil.get_terminal_size((120, 0)).columns
    if table.title:
        yield _sanitise_text(table.title)
    for row in rows:
        paddings = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        cells = [
            paddings[index] + cell if index in table.numeric_columns else cell + paddings[index]
            for index, cell in enumerate(row)
        ]
        if len(row) - 1 not in table.numeric_columns:
            lines = textwrap.wrap(
                row[-1], max(terminal_width - indent, 30), break_long_words=False, break_on_hyphens=False
            )
            cells[-1] = ("\n" + " " * indent).join(lines)
        yield "  " + "  ".join(cells)
    yield ""


def _format_chart(chart: Chart) -> Iterator[str]:
    heights = list(map(sum, chart.bars))
    bar_width = max(40 // len(heights), 1)
    blocks = "".join(BAR_CHARACTERS[min(ceil(8 * height / max(heights)), 8)] * bar_width for height in heights)
    yield f"{chart.title}: {chart.unit}, at most {max(heights):,.0f}"
    first_label, last_label = chart.edge_labels[0], chart.edge_labels[-1]
    label_width = max(len(blocks) - len(first_label) - 1, 0)
    yield f"  {blocks}\n  {first_label} {last_label:>{label_width}}\n"


def _sanitise_text(text: str) -> str:
    """Replace non-printable characters, so that a name cannot inject a terminal escape sequence."""
    return "".join(character if character.isprintable() else " " if character.isspace() else "?" for character in text)
