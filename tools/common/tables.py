"""Prints tables to the terminal."""

from collections.abc import Iterable, Sequence


def print_table(titles: Sequence[str], rows: Iterable[Sequence[object]], left_columns: int = 1) -> None:
    """Print `rows`, with the first `left_columns` columns left-aligned and the others right-aligned."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for index, title in enumerate(titles):
        table.add_column(title, justify="left" if index < left_columns else "right", no_wrap=True)
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    Console(width=200).print(table)  # a narrow terminal may wrap a row, but must not truncate a value
