"""Estimates the widths at which the report's tables and axis labels stop fitting.

The report has no scripts, so each element gets the class of a CSS container query. Widths are in the container's em.
"""

from rich.cells import cell_len

from .charts import Chart
from .formatting import Table

# A page has 56.4 em on a wide screen, and 61.3 em on A4.
BREAKPOINTS_EM = (10, 15, 20, 25, 30, 35, 40, 45, 50, 56, 61, 70, 1000)
CHARACTER_WIDTH_EM = 0.66  # a bold digit in a wide font, such as DejaVu Sans
LETTER_WIDTH_EM = 0.6
HEADER_FONT_SCALE = 0.85
GAP_EM = 1.0
MAX_UNWRAPPED_LENGTH = 16  # characters
WRAPPED_LENGTH = 10  # the minimum column width for a longer text


def get_table_breakpoint(table: Table) -> int:
    """Return the container width under which `table` is shown as a block per row, because its columns do not fit."""
    width_em = GAP_EM * len(table.header)
    for index, heading in enumerate(table.header):
        is_numeric = index in table.numeric_columns
        texts = [row[index] for row in table.rows]
        lengths = [WRAPPED_LENGTH if is_wrapped(text) and not is_numeric else cell_len(text) for text in texts]
        cell_em = (CHARACTER_WIDTH_EM if is_numeric else LETTER_WIDTH_EM) * max(lengths, default=0)
        width_em += max(cell_em, LETTER_WIDTH_EM * HEADER_FONT_SCALE * cell_len(heading))
    return _round_up_width(width_em)


def is_wrapped(text: str) -> bool:
    """Return whether a table cell with `text` may break into lines."""
    return cell_len(text) > MAX_UNWRAPPED_LENGTH


def get_tick_breakpoints(chart: Chart) -> list[int]:
    """Return, for each of `chart.tick_indices`, the plot width under which its label is hidden.

    As the plot narrows, every second remaining label is hidden. The first one is always shown.
    """
    indices = chart.tick_indices
    if len(indices) < 2:
        return [0] * len(indices)
    label_em = CHARACTER_WIDTH_EM * max(cell_len(chart.edge_labels[index]) for index in indices) + GAP_EM / 2
    min_width_em = label_em * len(chart.bars) / (indices[1] - indices[0])
    # `number & -number` is the largest power of two that divides `number`.
    return [0, *(_round_up_width(min_width_em / (number & -number)) for number in range(1, len(indices)))]


def _round_up_width(width_em: float) -> int:
    return next((limit_em for limit_em in BREAKPOINTS_EM if limit_em >= width_em), BREAKPOINTS_EM[-1])
