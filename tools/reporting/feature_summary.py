"""Summarises a lot's features from the `feature_values` roll-up."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from math import fsum, sqrt
from sqlite3 import Connection, Row
from typing import Any

from edge.core.binning import compute_bin_index, compute_bin_width, get_bin_edge
from edge.journal.database import has_feature_tables

MAX_BIN_COUNT = 60
JsonObject = dict[str, Any]


def read_feature_totals(journal: Connection, lot_id: int) -> JsonObject:
    """Return the lot's `feature_names`, and `by_label`: for each label feature, the item count of each label."""
    if not has_feature_tables(journal):
        return {"feature_names": [], "by_label": {}}
    query = (
        "SELECT name, iif(typeof(value) = 'text', value, NULL), sum(count) FROM feature_values "
        "WHERE lot = ? AND count GROUP BY 1, 2 ORDER BY 1, 3 DESC, 2"
    )
    counts_by_name: dict[str, dict[str, int]] = {}
    for name, label, count in journal.execute(query, (lot_id,)):
        counts_by_name.setdefault(name, {}).update({} if label is None else {label: count})
    by_label = {name: counts for name, counts in counts_by_name.items() if counts}
    return {"feature_names": list(counts_by_name), "by_label": by_label}


def summarise_features(journal: Connection, lot: JsonObject) -> JsonObject:
    """Return the statistics and the histogram of each numeric feature, by name."""
    rows_by_name: dict[str, list[Row]] = defaultdict(list)
    query = "SELECT * FROM feature_values WHERE lot = ? AND count AND typeof(value) != 'text'"
    for row in journal.execute(query, (lot["id"],)) if lot["feature_names"] else ():
        rows_by_name[row["name"]].append(row)
    return {name: _summarise_feature(rows) for name, rows in rows_by_name.items()}


def _summarise_feature(rows: Sequence[Row]) -> JsonObject:
    values = [row["value"] for row in rows]
    width = compute_bin_width(min(values), max(values), MAX_BIN_COUNT)
    rows_by_grade: dict[str, list[Row]] = defaultdict(list)
    bins: dict[int, Counter[str]] = defaultdict(Counter)
    for row in rows:
        rows_by_grade[row["grade"]].append(row)
        bins[compute_bin_index(row["value"], width)][row["grade"]] += row["count"]
    return {
        **_compute_statistics(rows),
        "by_grade": {grade: _compute_statistics(grade_rows) for grade, grade_rows in rows_by_grade.items()},
        "bin_width": width,
        "histogram": [
            {"from": get_bin_edge(index, width), "items": counts.total(), "by_grade": dict(counts)}
            for index, counts in sorted(bins.items())
        ],
    }


def _compute_statistics(rows: Sequence[Row]) -> JsonObject:
    count = sum(row["count"] for row in rows)
    mean, mean_square = (fsum(row[column] for row in rows) / count for column in ("total", "squares"))
    variance = mean_square - mean**2
    deviation = sqrt(variance) if variance > 1e-12 * mean_square else 0  # below that, it is rounding error
    return {"measured": count, "mean": float(f"{mean:.6g}"), "deviation": float(f"{deviation:.4g}")}
