"""Writes the item CSV. Rows are read in short batches, so that a running line can checkpoint and reuse its WAL.

SQLite returns each column of a batch as one JSON array, while another thread formats the previous batch. Each distinct
value is formatted once. That is several times as fast as fetching rows and passing them to the csv module.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import timedelta
from functools import partial
from itertools import repeat
from pathlib import Path
from sqlite3 import Connection
from typing import Any

import numpy as np
from pydantic_core import from_json, to_json

from edge.core.file_writing import escape_formula, write_atomically
from edge.core.parallel import prefetch_items
from edge.journal.database import has_feature_tables

from ..common.overwrite import read_prefix
from ..common.recognizers import match_csv_header
from .summary import LotSummary, convert_to_local_time

READ_BATCH_ROWS = 5000
MAX_HEADER_BYTES = 65_536
MAX_EXCEL_ROWS = 1_048_576
MAX_CACHED_CELLS = 50_000  # per formatter
COLUMNS = (
    *("lot", "lot_name", "item", "time", "time_s", "outcome", "grade", "class", "score", "diameter_mm", "size_from"),
    *("doubt", "lane", "hanger", "channel", "height_mm", "along_mm", "across_mm", "ended_s", "simulated"),
)
JOURNAL_COLUMN = "journal"  # only if there are several
_TEXT_COLUMNS = ("outcome", "grade", "class", "size_from", "doubt")
_INTEGER_COLUMNS = ("number", "lane", "hanger", "channel")
# Real numbers are read as integers in these fractions, because SQLite's own formatting is slow and varies by version.
_SCALES = {
    **dict.fromkeys(("time_s", "score", "diameter_mm", "ended_s"), 1_000_000),
    **dict.fromkeys(("height_mm", "along_mm", "across_mm"), 100),
}
_DISTINCT_COLUMNS = ("time_s", "along_mm")  # their values rarely repeat, so they are not cached
_Cells = Iterable[str]
_Sources = Sequence[tuple[Connection, Sequence[LotSummary]]]


class _CellCache(dict[Any, str]):
    def __init__(self, format_cell: Callable[[Any], str]) -> None:
        self._format_cell = format_cell

    def __missing__(self, key: Any) -> str:
        if len(self) > MAX_CACHED_CELLS:
            self.clear()
        cell = self[key] = self._format_cell(key)
        return cell


def is_items_csv(path: Path, journals: Iterable[Connection]) -> bool:
    """Return whether `path` has the header of an item CSV, with no columns but those that `journals` can give."""
    query = "SELECT DISTINCT name FROM feature_values"
    names = [name for journal in journals if has_feature_tables(journal) for (name,) in journal.execute(query)]
    line = read_prefix(path, MAX_HEADER_BYTES).decode("utf-8-sig", "replace").partition("\r\n")[0]
    extra_columns = re.split("[,;]", line)[len(COLUMNS) :]
    known_columns = {JOURNAL_COLUMN, *map(_get_feature_column, names)}
    return known_columns.issuperset(extra_columns) and match_csv_header([*COLUMNS, *extra_columns])(path)


def write_items_csv(
    sources: _Sources,
    target: Path,
    report_progress: Callable[[float], None],
    *,
    use_decimal_comma: bool,
) -> int:
    """Write the items that each journal's lots counted, excluding any added since, and return the row count."""
    all_lots = [lot for _, lots in sources for lot in lots]
    has_journal_column = len(sources) > 1
    feature_names = sorted({name for lot in all_lots for name in lot["feature_names"]})
    header = [*COLUMNS, *([JOURNAL_COLUMN] if has_journal_column else []), *map(_get_feature_column, feature_names)]
    formatter = _BatchFormatter(feature_names, has_journal_column, use_decimal_comma)
    texts = [*header, *(text for lot in all_lots for text in _list_texts(lot, has_journal_column))]
    row_count = 0
    expected_row_count = sum(lot["items"] for lot in all_lots)
    with (
        write_atomically(target) as draft,
        draft.open("a", newline="", encoding="utf-8", errors="backslashreplace") as file,
    ):
        if not all(text.isascii() for text in texts):  # without the mark, Excel decodes UTF-8 as a code page
            file.write("\ufeff")
        file.write(formatter.delimiter.join(map(formatter.format_text, header)) + "\r\n")
        for lot, columns in prefetch_items(_read_batches(sources), 2):
            values_by_column = {name: from_json(array) for name, array in columns.items()}
            file.write(formatter.format_rows(lot, values_by_column))
            row_count += len(values_by_column["number"])
            report_progress(row_count / max(expected_row_count, row_count))
    return row_count


def _get_feature_column(name: str) -> str:
    return f"feature_{name}" if name in (*COLUMNS, JOURNAL_COLUMN) else name


def _list_texts(lot: LotSummary, has_journal_column: bool) -> list[str]:
    labels = (label for counts in lot["by_label"].values() for label in counts)
    return [lot["name"], *lot["by_grade"], *lot["by_class"], *labels, lot["journal"] if has_journal_column else ""]


def _list_constant_columns(lot: LotSummary) -> list[str]:
    """Return the text columns that have one value throughout `lot`. A shelf's rows may have changed since then."""
    names = () if lot["machine"] == "shelf" else _TEXT_COLUMNS
    return [name for name in names if list(lot[f"by_{name}"].values()) in ([], [lot["items"]])]


def _read_batches(sources: _Sources) -> Iterator[tuple[LotSummary, dict[str, bytes]]]:
    """Yield each batch's lot, and a JSON array for each of its columns. That of a constant column has one element."""
    aggregates = {
        **{name: f"json_group_array({name})" for name in (*_INTEGER_COLUMNS, *_TEXT_COLUMNS)},
        **{name: f"json_group_array(CAST(round({name} * {scale}) AS INTEGER))" for name, scale in _SCALES.items()},
    }
    feature_aggregate = {"features": "'[' || group_concat(coalesce(features, '{}')) || ']'"}
    next_query = "SELECT min(number) FROM items WHERE lot = ? AND number > ? AND number <= ?"
    for journal, lots in sources:
        for lot in lots:
            columns = aggregates | {name: f"json_array({name})" for name in _list_constant_columns(lot)}
            columns |= feature_aggregate if lot["feature_names"] else {}
            # The range scan of the (lot, number) index visits the rows in order.
            query = f"SELECT count(*), {', '.join(f'CAST({column} AS BLOB)' for column in columns.values())} "
            query += "FROM items WHERE lot = ? AND number BETWEEN ? AND ?"
            last = 0
            while first := journal.execute(next_query, (lot["id"], last, lot["last_item"])).fetchall()[0][0]:
                last = min(first + READ_BATCH_ROWS - 1, lot["last_item"])
                ((row_count, *arrays),) = journal.execute(query, (lot["id"], first, last)).fetchall()
                if row_count:  # `edge archive` may have just removed the rows
                    yield lot, dict(zip(columns, arrays, strict=True))


class _BatchFormatter:
    def __init__(self, feature_names: Sequence[str], has_journal_column: bool, use_decimal_comma: bool) -> None:
        self.delimiter = ";" if use_decimal_comma else ","
        self._decimal_mark = "," if use_decimal_comma else "."
        self._feature_names = feature_names
        self._columns = (*COLUMNS, JOURNAL_COLUMN) if has_journal_column else COLUMNS
        self._cache = _CellCache(self._format_value)
        self._feature_cache = _CellCache(self._format_value)  # separate, because 1.0 and 1 are the same key
        self._scaled_caches = {
            scale: _CellCache(partial(self._format_scaled_value, scale)) for scale in _SCALES.values()
        }

    def format_text(self, text: str) -> str:
        """Escape a formula, and quote as the csv module does."""
        cell: str = escape_formula(text)
        needs_quotes = any(character in cell for character in (self.delimiter, '"', "\r", "\n"))
        return '"' + cell.replace('"', '""') + '"' if needs_quotes else cell

    def format_rows(self, lot: LotSummary, columns: dict[str, list[Any]]) -> str:
        feature_rows = columns.pop("features", None)
        cells_by_column: dict[str, str | _Cells] = {
            "lot": str(lot["id"]),
            "lot_name": self.format_text(lot["name"]),
            "item": self._format_numbers(columns["number"]),
            "time": _format_times(lot, columns["time_s"]),
            "simulated": "yes" if lot["simulated"] else "no",
            JOURNAL_COLUMN: self.format_text(lot.get("journal", "")),
        }
        fields = [
            cells_by_column[name] if name in cells_by_column else self._format_column(name, columns[name])
            for name in self._columns
        ]
        fields += [
            map(self._feature_cache.__getitem__, map(dict.get, feature_rows, repeat(name))) if feature_rows else ""
            for name in self._feature_names
        ]
        merged_fields: list[str | _Cells] = []
        for field in fields:  # adjacent constants are joined once, not for each row
            if isinstance(field, str) and merged_fields and isinstance(merged_fields[-1], str):
                merged_fields[-1] += self.delimiter + field
            else:
                merged_fields.append(field)
        iterables = (repeat(field) if isinstance(field, str) else field for field in merged_fields)
        return "\r\n".join(map(self.delimiter.join, zip(*iterables, strict=False))) + "\r\n"

    def _format_column(self, name: str, values: list[Any]) -> str | _Cells:
        """Return the cell of each row, or one cell if all rows have the same value."""
        cache = self._scaled_caches[_SCALES[name]] if name in _SCALES else self._cache
        if values[0] == values[-1] and values.count(values[0]) == len(values):
            return cache[values[0]]
        if name in _DISTINCT_COLUMNS:
            return self._format_numbers((np.array(values, float) / _SCALES[name]).tolist())
        return map(cache.__getitem__, values)

    def _format_numbers(self, values: Sequence[float]) -> list[str]:
        """Return the shortest exact form of each value, faster than `repr`. NaN is an empty cell."""
        text = to_json(values).decode()[1:-1].replace("NaN", "")
        return text.translate(str.maketrans(",.", " " + self._decimal_mark)).split(" ")

    def _format_scaled_value(self, scale: int, value: int | None) -> str:
        return self._format_value(None if value is None else value / scale)

    def _format_value(self, value: float | str | None) -> str:
        if isinstance(value, str):
            return self.format_text(value)
        return "" if value is None else repr(value).replace(".", self._decimal_mark)


def _format_times(lot: LotSummary, times_us: Sequence[int]) -> _Cells:
    """Return each lot time as a local time in whole seconds, in a spreadsheet's format."""
    start = convert_to_local_time(lot, 0).replace(tzinfo=None)
    seconds, indices = np.unique((np.array(times_us) + start.microsecond + 500) // 1_000_000, return_inverse=True)
    times = np.datetime64(start - timedelta(microseconds=start.microsecond), "s") + seconds
    cells = [text.replace("T", " ") for text in np.datetime_as_string(times).tolist()]
    return map(cells.__getitem__, indices.tolist())
