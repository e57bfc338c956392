"""Reads the weights for `edge calibrate weight`, as typed or as a spreadsheet saves them."""

import csv
import io
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from edge.core.errors import InputError
from edge.core.file_reading import KB, read_text

MAX_FILE_BYTES = 256 * KB
GRAMS_PER_UNIT = {"g": 1.0, "kg": 1000.0, "oz": 28.349523125, "lb": 453.59237}
_UNIT_BY_WORD = {
    **{unit: unit for unit in GRAMS_PER_UNIT},
    **{"gr": "g", "gram": "g", "grams": "g", "kilograms": "kg", "ounces": "oz", "lbs": "lb", "pounds": "lb"},
}
_WEIGHT_WORDS = frozenset({"weight", "weights", "mass", *_UNIT_BY_WORD})
_FILE_WORDS = frozenset({"file", "filename", "photo", "image", "picture", "path"})
_SUMMARY_WORDS = frozenset({"total", "totals", "sum", "mean", "average"})
_WEIGHT = re.compile(r"\+?(\d+(?:[.,]\d*)?(?:e[-+]?\d{1,2})?|[.,]\d+)\s*([a-z]*)", re.IGNORECASE)
_TYPED_WEIGHTS = re.compile(rf"(?:[-+\d\s.,;]|{'|'.join(_UNIT_BY_WORD)})+", re.IGNORECASE)


class WeightEntry(NamedTuple):
    weight_g: float
    file_name: str | None = None  # of its photo, if the list has a file column
    location: str = "--weights"


class _Layout(NamedTuple):
    first_row: int
    weight_column: int
    file_column: int | None
    unit: str = "g"


def is_typed_list(argument: str) -> bool:
    """Return whether a --weights argument holds weights, rather than a file's name."""
    return bool(_TYPED_WEIGHTS.fullmatch(argument))


def parse_typed_weights(arguments: Sequence[str]) -> list[WeightEntry]:
    """Parse lists such as "61.2,58.9", "61.2 g, 58.9 g" and "61,2; 58,9".

    A comma is a decimal mark if spaces, semicolons or separate arguments divide the weights.
    """
    text = re.sub(r"\s+(?=[a-zA-Z])", "", " ".join(arguments))
    tokens = re.sub(r",?[\s;]+|,$", " ", text).split()
    if len(tokens) == 1 or any(token.count(",") > 1 or {",", "."} <= set(token) for token in tokens):
        tokens = [part for token in tokens for part in token.split(",")]
    return [WeightEntry(_parse_weight_g(token, "g", "--weights")) for token in tokens]


def read_weight_file(path: Path) -> list[WeightEntry]:
    """Read a CSV with a weight column and, optionally, a file column. Title, empty and total rows are skipped."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise InputError(f"{path} is a workbook. Save it as CSV.")
    rows = _split_rows(read_text(path, MAX_FILE_BYTES), path)
    layout = _find_layout(rows, path)
    entries: list[WeightEntry] = []
    for line_number, row in rows[layout.first_row :]:
        location = f"{path}:{line_number}"
        if row == rows[max(layout.first_row - 1, 0)][1] and layout.first_row:  # a repeated header
            continue
        if next(filter(None, row)).casefold().rstrip(":") in _SUMMARY_WORDS or row[0].startswith("#"):
            continue
        if any(row[len(rows[max(layout.first_row - 1, 0)][1]) :]):
            raise InputError(f"{location} has more cells than the first row. Write decimals with a point, not a comma.")
        cells = dict(enumerate(row))
        weight_g = _parse_weight_g(cells.get(layout.weight_column, ""), layout.unit, location)
        file_name = None
        if layout.file_column is not None:  # an empty cell repeats the one above, as a merged cell does
            file_name = cells.get(layout.file_column) or (entries[-1].file_name if entries else "")
        entries.append(WeightEntry(weight_g, file_name, location))
    return entries


def _split_rows(text: str, path: Path) -> list[tuple[int, list[str]]]:
    """Return the line number and the stripped cells of each non-empty row."""
    lines = [line for line in text.splitlines() if line.strip()]
    delimiters = [mark for mark in "\t;|" if 2 * sum(mark in line for line in lines) > len(lines)]
    # In a single column of weights, any commas are decimal marks.
    is_one_column = not any("," in line for line in lines[:1]) and all(_WEIGHT.fullmatch(line) for line in lines[1:])
    delimiter = delimiters[0] if delimiters else ";" if is_one_column else ","
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise InputError(f"{path}:{reader.line_num} is not valid CSV: {error}. Save it again as CSV.") from None
    return [(line_number, row) for line_number, row in rows if any(row)]


def _find_layout(rows: Sequence[tuple[int, list[str]]], path: Path) -> _Layout:
    """Find the last header row above the first weight. Without one, the columns must be [file,] weight."""
    first_row = next((index for index, (_, row) in enumerate(rows) if any(map(_WEIGHT.fullmatch, row))), None)
    if first_row is None:
        raise InputError(f"{path} has no weights. Give it the columns file and weight_g, with a row for each item.")
    for index in reversed(range(first_row)):
        words = [re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", cell).lower()) for cell in rows[index][1]]
        weight_columns = [column for column, cell_words in enumerate(words) if _WEIGHT_WORDS.intersection(cell_words)]
        if len(weight_columns) > 1:
            raise InputError(f"{path}:{rows[index][0]} has several weight columns. Keep one.")
        if weight_columns and len(words) >= len(list(filter(None, rows[first_row][1]))) - 1:
            column = weight_columns[0]
            unit = next((_UNIT_BY_WORD[word] for word in words[column] if word in _UNIT_BY_WORD), "g")
            file_columns = [other for other, cell in enumerate(words) if _FILE_WORDS.intersection(cell)]
            file_columns += [
                other for other, cell in enumerate(rows[first_row][1]) if re.search(r"\.[a-zA-Z]{3,4}$", cell)
            ]
            return _Layout(index + 1, column, next((other for other in file_columns if other != column), None), unit)
    cells = {column: cell for column, cell in enumerate(rows[first_row][1]) if cell}
    weight_columns = [column for column, cell in cells.items() if _WEIGHT.fullmatch(cell)]
    if len(weight_columns) > 1 or len(cells) > 2:
        raise InputError(f"{path} does not say which column holds the weights. Add a header row: file,weight_g.")
    return _Layout(
        first_row, weight_columns[0], next((column for column in cells if column != weight_columns[0]), None)
    )


def _parse_weight_g(text: str, default_unit: str, location: str) -> float:
    match = _WEIGHT.fullmatch(unicodedata.normalize("NFKC", text))
    unit = _UNIT_BY_WORD.get(match[2].lower() or default_unit) if match else None
    if not (match and unit and (value := float(match[1].replace(",", "."))) > 0):
        raise InputError(f"{location}: {text[:40]!r} is not a weight. Write a positive number of grams, such as 61.2.")
    if unit == "g" and re.fullmatch(r"[1-9]\d?,\d{3}", match[1]):
        raise InputError(
            f"{location}: the comma in {text!r} is ambiguous. Use a decimal point, and no other separator."
        )
    return value * GRAMS_PER_UNIT[unit]
