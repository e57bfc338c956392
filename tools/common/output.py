"""Prints command output: summaries, JSON and progress."""

import json
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from edge.core.errors import InputError
from edge.core.file_writing import Row


class _SingleJsonPrinter:
    """Prints at most one JSON object, even if a file write fails after the result has been printed."""

    printed = False

    def __call__(self, result: Row, *, items: Iterable[Row] | None = None) -> None:
        """Print `result`. `items` is streamed as its last field, so the rows need not fit in memory."""
        if self.printed:
            return
        text = json.dumps(result if items is None else {**result, "items": []}, allow_nan=False)
        self.printed = True
        if items is None:
            print(text)
            return
        sys.stdout.write(text.removesuffix("]}"))
        sys.stdout.writelines(f"{', ' * bool(index)}{json.dumps(row)}" for index, row in enumerate(items))
        print("]}")


print_json = _SingleJsonPrinter()


def print_summary(title: str, fields: Row) -> None:
    print(title)
    width = max(map(len, fields), default=0)
    for name, value in fields.items():
        print(f"  {name:<{width}}  {value}")


def count_by_column(rows: Iterable[Row], column: str, order: Sequence[str] = ()) -> dict[str, int]:
    """Count the non-null values of `column`. Values in `order` come first."""
    counts = Counter(row[column] for row in rows if row[column] is not None)
    return {name: counts[name] for name in dict.fromkeys([*order, *counts]) if counts[name]}


def format_measurement(value: float | None, template: str) -> str:
    return "not measured" if value is None else template.format(value)


def format_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {count}" for name, count in counts.items()) or "none"


@contextmanager
def show_progress(description: str) -> Iterator[Callable[..., None]]:
    """Yield `report_progress(fraction, note)`, which draws a progress bar on stderr only if that is a terminal."""
    if not sys.stderr.isatty():
        yield lambda _fraction, _note="": None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    columns = (
        TextColumn(description),
        BarColumn(20),
        TaskProgressColumn(),
        TextColumn("{task.description}", markup=False),
    )
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as progress:
        task = progress.add_task("", total=1)
        yield lambda fraction, note="": progress.update(task, completed=fraction, description=note)


def validate_plot_path(target: Path | None) -> None:
    if target and target.suffix.lower() not in (".pdf", ".svg", ".png"):
        raise InputError(f"Unsupported figure format for {target}. Use the suffix .pdf, .svg or .png.")
