"""Summarises lots from the journal's roll-up tables. The result is the JSON report, and the input of the others."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from math import ceil, sqrt
from sqlite3 import Connection, Row
from typing import Any

from edge.core.errors import InputError
from edge.core.palette import select_grade_colour
from edge.journal.lots import LotOrigin, find_last_written_lot_id, read_lot_origins
from edge.journal.records import read_last_time_s
from edge.journal.schema import ROLLUP_PERIOD_S
from edge.runtime.history import read_last_config

from .feature_summary import read_feature_totals, summarise_features
from .setup_description import describe_setups

LotSummary = dict[str, Any]

MAX_DETAILED_LOTS = 50
MAX_LISTED_FAULTS = 100
MAX_BAR_COUNT = 100
BAR_WIDTHS_S = (ROLLUP_PERIOD_S, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21_600, 43_200, 86_400)
# The key of the measured quantity in an event's detail, by event kind.
EVENT_QUANTITY_KEYS = {"unseen_belt": "length_mm", "dropped_frames": "count"}


class UnknownLotError(InputError):
    """A selector matches no lot."""


def select_lot_ids(journal: Connection, selectors: Sequence[str]) -> list[int]:
    """Return the IDs of the lots that match `selectors`, or of all lots if there is no selector.

    A selector is a number, a name (which may match several lots), `id:N`, `name:TEXT`, or `last` for the most
    recently written lot, in that order of precedence.
    """
    names = dict(journal.execute("SELECT id, name FROM lots ORDER BY id"))
    last_ids = [lot_id for lot_id in [find_last_written_lot_id(journal)] if lot_id in names]
    selected_ids = set() if selectors else set(names)
    for text in selectors:
        selector = " ".join(text.split()).casefold()
        number_matches = [lot_id for lot_id in names if str(lot_id) == selector]
        name_matches = [lot_id for lot_id, name in names.items() if name.casefold() == selector]
        if number_matches and name_matches and number_matches != name_matches:
            raise InputError(
                f"--lot {selector} matches one lot's number and the name of lot {name_matches[0]}. "
                f"Pass --lot id:{selector} or name:{selector}."
            )
        kind, _, value = selector.partition(":")
        prefix_matches = [
            lot_id for lot_id, name in names.items() if {"id": str(lot_id), "name": name.casefold()}.get(kind) == value
        ]
        matches = number_matches or name_matches or prefix_matches or (last_ids if selector == "last" else [])
        if not matches:
            newest = ", ".join(f"{lot_id} ({name!r})" for lot_id, name in list(names.items())[-5:]) or "none"
            raise UnknownLotError(
                f"The journal has no lot {selector!r}. Pass a lot number or name. The newest lots are: {newest}."
            )
        selected_ids.update(matches)
    return sorted(selected_ids)


def summarise_lots(journal: Connection, lot_ids: Sequence[int], *, is_locked: bool) -> list[LotSummary]:
    """Return the totals of each lot, with details for the newest MAX_DETAILED_LOTS.

    `is_locked` is whether a running line holds the journal's writer lock.
    """
    lots = []
    detailed_ids = set(lot_ids[-MAX_DETAILED_LOTS:])
    origins = read_lot_origins(journal)
    for lot_id in lot_ids:
        with _begin_read_transaction(journal):
            if row := journal.execute("SELECT * FROM lots WHERE id = ?", (lot_id,)).fetchone():  # None if archived
                lot = _read_totals(journal, row, origins[lot_id], is_locked=is_locked)
                lots.append(lot)
                if lot_id in detailed_ids:
                    lot |= _read_details(journal, lot)
    return lots


@contextmanager
def _begin_read_transaction(journal: Connection) -> Iterator[None]:
    """Give one lot a consistent snapshot. A longer transaction would block a running line's WAL checkpoints."""
    with journal:
        journal.execute("BEGIN")
        yield


def _read_totals(journal: Connection, row: Row, origin: LotOrigin, *, is_locked: bool) -> LotSummary:
    lot_id = row["id"]

    def query_scalar(query: str) -> Any:
        return journal.execute(query, {"lot": lot_id}).fetchone()[0]

    def count_by(column: str) -> dict[str, int]:
        query = f"SELECT {column}, sum(count) FROM counts WHERE lot = ? AND count GROUP BY 1 ORDER BY 2 DESC, 1"
        return {name: count for name, count in journal.execute(query, (lot_id,)) if name}

    state = "closed"
    if row["ended_s"] is None:
        state = "open" if is_locked and lot_id == find_last_written_lot_id(journal) else "cut off"
    by_outcome = count_by("outcome")
    machine = query_scalar("SELECT max(json_extract(config, '$.machine')) FROM setups WHERE lot = :lot")
    duration_s = row["ended_s"]
    if duration_s is None or machine == "shelf":  # a shelf's items use capture times, not the line's clock
        duration_s = max(duration_s or 0, read_last_time_s(journal, lot_id))
    return {
        "id": lot_id,
        "name": row["name"],
        "machine": machine,
        "state": state,
        "started_at": row["started_at"],
        "duration_s": duration_s,
        "items": sum(by_outcome.values()),
        "last_item": query_scalar("SELECT coalesce(max(number), 0) FROM items WHERE lot = :lot"),
        "by_outcome": by_outcome,
        **{f"by_{column}": count_by(column) for column in ("grade", "class", "doubt", "size_from")},
        "fault_count": query_scalar("SELECT count(*) FROM events WHERE lot = :lot AND kind = 'fault'"),
        "simulated": origin.is_simulated,
        "origin": origin.value,
        **read_feature_totals(journal, lot_id),
        **(_read_shelf_totals(journal, lot_id) if machine == "shelf" else {}),
    }


def _read_shelf_totals(journal: Connection, lot_id: int) -> LotSummary:
    """Return the capture times of the lot's first and last image, which may be long before the lot started."""
    taken_s = "json_extract(detail, '$.taken_s')"
    query = f"SELECT min({taken_s}), max({taken_s}) FROM events WHERE lot = ? AND kind = 'picture'"
    first_s, last_s = journal.execute(query, (lot_id,)).fetchone()
    shelf = read_last_config(journal, lot_id).get("shelf") or {}
    return {"first_image_s": first_s, "last_image_s": last_s, "harvest_mm": shelf.get("harvest_mm")}


def _read_details(journal: Connection, lot: LotSummary) -> LotSummary:
    setups, grade_names, graded_features = describe_setups(journal, lot["id"])
    query = "SELECT kind, count(*) FROM events WHERE lot = ? GROUP BY 1"
    events = dict(journal.execute(query, (lot["id"],)))
    query = "SELECT total(json_extract(detail, '$.' || ?)) FROM events WHERE lot = ? AND kind = ?"
    event_totals = {
        kind: journal.execute(query, (key, lot["id"], kind)).fetchone()[0] for kind, key in EVENT_QUANTITY_KEYS.items()
    }
    sizes = journal.execute("SELECT * FROM sizes WHERE lot = ? AND count AND from_mm >= 0", (lot["id"],)).fetchall()
    return {
        "grades": _summarise_grades(journal, lot, grade_names, sizes),
        "channels": _summarise_channels(journal, lot["id"]) if lot["machine"] == "hanger" else [],
        "sizes": _compute_size_statistics(sizes),
        "histogram": _build_histogram(sizes),
        "features": summarise_features(journal, lot),
        "graded_features": graded_features,
        "throughput": _read_shelf_activity(journal, lot)
        if lot["machine"] == "shelf"
        else _read_throughput(journal, lot),
        "unseen_belt_mm": round(event_totals["unseen_belt"], 1),
        "dropped_frames": int(event_totals["dropped_frames"]),
        "events": events,
        "faults_by_name": _count_faults_by_name(journal, lot["id"]),
        "faults": _read_faults(journal, lot["id"]),
        "panel_error": _read_last_panel_error(journal, lot["id"]),
        "setups": setups,
    }


def _summarise_grades(
    journal: Connection, lot: LotSummary, names: Sequence[str], sizes: Sequence[Row]
) -> list[LotSummary]:
    """Return each grade's statistics in recipe order, including grades with no items."""
    outcomes: dict[str, Counter[str]] = defaultdict(Counter, {name: Counter() for name in names})
    query = "SELECT grade, outcome, count FROM counts WHERE lot = ? AND count ORDER BY grade = '', grade"
    for grade, outcome, count in journal.execute(query, (lot["id"],)):
        outcomes[grade][outcome] += count
    query = "SELECT json_extract(detail, '$.grade_names'), max(id) FROM events WHERE lot = ? AND kind = 'settings'"
    panel_names = json.loads(journal.execute(query, (lot["id"],)).fetchone()[0] or "[]")
    colour_order = list(dict.fromkeys([*panel_names, *filter(None, outcomes)]))
    return [
        {
            "grade": grade or None,
            "colour": select_grade_colour(grade, colour_order),
            "items": counts.total(),
            "share_pct": round(100 * counts.total() / (lot["items"] or 1), 3),
            "by_outcome": dict(counts),
            "sizes": _compute_size_statistics([row for row in sizes if row["grade"] == grade]),
        }
        for grade, counts in outcomes.items()
    ]


def _summarise_channels(journal: Connection, lot_id: int) -> list[LotSummary]:
    """Return each channel's count of sorted items, and how often it became full."""
    query = "SELECT channel, count(*) FROM items WHERE lot = ? AND outcome = 'sorted' GROUP BY 1"
    item_counts = dict(journal.execute(query, (lot_id,)))
    query = "SELECT json_extract(detail, '$.channel'), count(*) FROM events WHERE lot = ? AND kind = 'channel_full' "
    full_counts = dict(journal.execute(query + "GROUP BY 1", (lot_id,)))
    return [
        {
            "channel": number,
            "grade": channel["grade"],
            "items": item_counts.get(number, 0),
            "full_count": full_counts.get(number, 0),
        }
        for number, channel in enumerate(read_last_config(journal, lot_id).get("channels", ()), 1)
    ]


def _compute_size_statistics(rows: Sequence[Row]) -> LotSummary | None:
    if not rows:
        return None
    count, hundredths, squares = (sum(row[column] for row in rows) for column in ("count", "hundredths", "squares"))
    return {
        "measured": count,
        "mean_mm": round(hundredths / count / 100, 2),
        "deviation_mm": round(sqrt(max(count * squares - hundredths**2, 0)) / count / 100, 2),
        "from_mm": min(row["from_mm"] for row in rows),
        "under_mm": max(row["from_mm"] for row in rows) + 1,
    }


def _build_histogram(rows: Sequence[Row]) -> list[LotSummary]:
    """Return the non-empty 1 mm diameter bins."""
    bins: dict[int, dict[str, int]] = defaultdict(dict)
    for row in rows:
        bins[row["from_mm"]][row["grade"]] = row["count"]
    return [
        {"from_mm": from_mm, "items": sum(bins[from_mm].values()), "by_grade": bins[from_mm]}
        for from_mm in sorted(bins)
    ]


def _read_throughput(journal: Connection, lot: LotSummary) -> LotSummary:
    """Count the items and the sorted items in each period of the lot."""
    last_s = journal.execute("SELECT max(from_s) FROM periods WHERE lot = ? AND count", (lot["id"],)).fetchone()[0]
    end_s = max(lot["duration_s"], (last_s or 0) + 1)
    width_s = _select_bar_width_s(end_s)
    query = "SELECT from_s / ?, sum(count), sum(sorted) FROM periods WHERE lot = ? GROUP BY 1"
    counts_by_period = {index: counts for index, *counts in journal.execute(query, (width_s, lot["id"]))}
    periods = []
    for index in range(ceil(end_s / width_s)):
        items, sorted_count = counts_by_period.get(index, (0, 0))
        span_s = min(width_s, end_s - index * width_s)
        periods.append({"from_s": index * width_s, "span_s": round(span_s, 3), "items": items, "sorted": sorted_count})
    return {"period_s": width_s, "periods": periods}


def _read_shelf_activity(journal: Connection, lot: LotSummary) -> LotSummary:
    """Count the caps that appeared and that were picked in each period.

    This reads the items, not the roll-ups: a shelf has few, and they change for days.
    """
    times_query = "SELECT time_s AS at_s, 1 AS new FROM items WHERE lot = :lot UNION ALL "
    times_query += "SELECT ended_s, 0 FROM items WHERE lot = :lot AND outcome = 'picked' AND ended_s IS NOT NULL"
    first_s, last_s = journal.execute(
        f"SELECT min(at_s), max(at_s) FROM ({times_query})", {"lot": lot["id"]}
    ).fetchone()
    first_s = first_s or 0
    span_s = (last_s or 0) - first_s + 1
    width_s = _select_bar_width_s(span_s)
    query = f"SELECT CAST((at_s - :first) / :width AS INTEGER), sum(new), sum(1 - new) FROM ({times_query}) GROUP BY 1"
    rows = journal.execute(query, {"lot": lot["id"], "first": first_s, "width": width_s})
    counts_by_period = {index: {"items": new_count, "picked": picked_count} for index, new_count, picked_count in rows}
    periods = [
        {
            "from_s": first_s + index * width_s,
            "span_s": width_s,
            **counts_by_period.get(index, {"items": 0, "picked": 0}),
        }
        for index in range(ceil(span_s / width_s))
    ]
    return {"period_s": width_s, "periods": periods}


def _select_bar_width_s(span_s: float) -> int:
    days = ceil(span_s / MAX_BAR_COUNT / 86_400)
    return next((width_s for width_s in BAR_WIDTHS_S if span_s <= width_s * MAX_BAR_COUNT), days * 86_400)


def _count_faults_by_name(journal: Connection, lot_id: int) -> dict[str, int]:
    query = "SELECT json_extract(detail, '$.name'), count(*) FROM events WHERE lot = ? AND kind = 'fault' GROUP BY 1"
    return {str(name): count for name, count in journal.execute(f"{query} ORDER BY 2 DESC", (lot_id,))}


def _read_faults(journal: Connection, lot_id: int) -> list[LotSummary]:
    """Return the last MAX_LISTED_FAULTS faults, oldest first, each with its reset time."""
    # A start event with no preceding reset is a new process that resumes a shelf's lot.
    reset_query = "SELECT CASE kind WHEN 'reset' THEN time_s END FROM events "
    reset_query += "WHERE lot = fault.lot AND kind IN ('reset', 'start') AND id > fault.id ORDER BY id LIMIT 1"
    query = (
        f"SELECT time_s, detail, ({reset_query}) FROM events AS fault WHERE lot = ? AND kind = 'fault' ORDER BY id DESC"
    )
    rows = journal.execute(f"{query} LIMIT {MAX_LISTED_FAULTS}", (lot_id,)).fetchall()
    return [{"time_s": time_s, **json.loads(detail), "reset_s": reset_s} for time_s, detail, reset_s in rows[::-1]]


def _read_last_panel_error(journal: Connection, lot_id: int) -> str | None:
    query = "SELECT json_extract(detail, '$.message'), max(id) FROM events WHERE lot = ? AND kind = 'panel_error'"
    message: str | None = journal.execute(query, (lot_id,)).fetchone()[0]
    return message


def convert_to_local_time(lot: LotSummary, time_s: float) -> datetime:
    """Convert a lot time to a datetime with the UTC offset that applied at the lot's start."""
    return datetime.fromisoformat(lot["started_at"]) + timedelta(seconds=time_s)
