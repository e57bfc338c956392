"""Reads the messages to publish from the journal, from a cursor that survives a restart.

Live items take the same path as those from an outage, so there is no second queue that could lose or reorder them.
"""

import json
import os
import sqlite3
import time
from collections import Counter
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, ValidationError

from edge.core.errors import InputError
from edge.core.file_writing import write_atomically
from edge.journal.lots import list_lot_ids
from edge.journal.writer import Journal

BATCH_SIZE = 100
LOT_SETTLE_S = 1.0  # an item that is recorded as its lot ends may reach the journal one flush after the next lot
_TOPIC_BY_EVENT_KIND = {"fault": "fault", "picture": "image"}
_ITEM_COLUMNS = "number, outcome, grade, class, score, diameter_mm, size_from, doubt, lane, hanger, channel"


class Cursor(BaseModel):
    """What has been published: every earlier lot, and this much of `lot`. Field names are keys of the stored file."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    format: int = 1
    lot: int
    item_number: int = 0
    event_id: int = 0
    has_summary: bool = False


class Message(NamedTuple):
    subtopic: str
    payload: dict[str, Any]
    cursor: Cursor  # once this message and all before it are acknowledged


def get_cursor_path(journal_path: Path, *, is_simulated: bool) -> Path:
    return Path(f"{journal_path.resolve()}-mqtt{'-simulated' if is_simulated else ''}")


def read_cursor(path: Path) -> Cursor | None:
    remedy = "Delete it to publish from the next lot on."
    try:
        cursor = Cursor.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except (OSError, ValidationError) as error:
        raise InputError(f"Cannot read {path}, which records what MQTT has published. {remedy}") from error
    if cursor.format != 1:
        raise InputError(f"{path} has format {cursor.format}, from a newer release. Upgrade edge-grader. {remedy}")
    return cursor


class Backlog:
    """The journal's unpublished rows, of real lots or of simulated ones. Belongs to one thread."""

    def __init__(self, journal: Journal, stored_cursor: Cursor | None, *, has_items: bool) -> None:
        self._journal = journal
        self._has_items = has_items
        self._path = get_cursor_path(journal.path, is_simulated=journal.is_simulated)
        self._saved_cursor = stored_cursor
        if stored_cursor is None or stored_cursor.lot > (journal.previous_lot_id or 0):  # a new or replaced journal
            self.cursor = Cursor(lot=journal.first_lot_id)
        elif stored_cursor.lot == journal.first_lot_id:  # a shelf has resumed the lot
            self.cursor = stored_cursor.model_copy(update={"has_summary": False})
        else:
            self.cursor = stored_cursor
        self._lot_ended_at_s: dict[int, float] = {}
        with journal.open_reader() as connection:
            lot_ids = list_lot_ids(connection, is_simulated=journal.is_simulated)
        self._earlier_lot_ids = [lot_id for lot_id in lot_ids if self.cursor.lot < lot_id <= journal.first_lot_id]

    def save_cursor(self) -> None:
        if (cursor := self.cursor) != self._saved_cursor:
            with write_atomically(self._path) as staged_path, staged_path.open("w") as file:
                file.write(cursor.model_dump_json())
                file.flush()
                os.fsync(file.fileno())  # so that a power cut leaves the old cursor or the new one
            self._saved_cursor = cursor

    def read_messages(self, cursor: Cursor) -> list[Message]:
        """Return the next messages after `cursor`, or an empty list if there are none yet."""
        with self._journal.open_reader() as connection:
            while True:
                lot = connection.execute("SELECT * FROM lots WHERE id = ?", (cursor.lot,)).fetchone()
                if lot and (messages := self._read_lot_rows(connection, lot, cursor)):
                    return messages
                next_lot_id = self._find_next_lot_id(connection, cursor.lot)
                if not (self._journal.is_closed or (next_lot_id and self._is_settled(cursor.lot))):
                    return []
                if lot and not cursor.has_summary:  # no lot if it has been archived
                    summary = _summarise_lot(connection, lot)
                    return [Message("lot", summary, cursor.model_copy(update={"has_summary": True}))]
                if next_lot_id is None:
                    return []
                cursor = Cursor(lot=next_lot_id)

    def _read_lot_rows(self, connection: sqlite3.Connection, lot: sqlite3.Row, cursor: Cursor) -> list[Message]:
        started_at = datetime.fromisoformat(lot["started_at"])
        messages = []

        def add_message(subtopic: str, time_s: float, fields: dict[str, Any]) -> None:
            timestamp = (started_at + timedelta(seconds=time_s)).isoformat(timespec="milliseconds")
            messages.append(Message(subtopic, {"lot": lot["id"], "time": timestamp, **fields}, cursor))

        for event in connection.execute(
            "SELECT * FROM events INDEXED BY events_by_kind WHERE lot = ? AND kind IN (?, ?) AND id > ? "
            "ORDER BY id LIMIT ?",
            (cursor.lot, *_TOPIC_BY_EVENT_KIND, cursor.event_id, BATCH_SIZE),
        ).fetchall():
            cursor = cursor.model_copy(update={"event_id": event["id"]})
            fields = {"event": event["id"], **json.loads(event["detail"])}
            add_message(_TOPIC_BY_EVENT_KIND[event["kind"]], event["time_s"], fields)
        if not self._has_items:
            return messages
        # One row of JSON, because each fetched row releases and retakes the GIL.
        pairs = ", ".join(f"'{name}', {name}" for name in (*_ITEM_COLUMNS.split(", "), "time_s"))
        (rows_json,) = connection.execute(
            f"SELECT json_group_array(json_object({pairs}, 'features', json(coalesce(features, '{{}}')))) "
            "FROM (SELECT * FROM items WHERE lot = ? AND number > ? ORDER BY number LIMIT ?)",
            (cursor.lot, cursor.item_number, BATCH_SIZE),
        ).fetchone()
        for item in sorted(json.loads(rows_json), key=lambda item: item["number"]):
            cursor = cursor.model_copy(update={"item_number": item["number"]})
            add_message("item", item.pop("time_s"), item)
        return messages

    def _find_next_lot_id(self, connection: sqlite3.Connection, lot_id: int) -> int | None:
        if lot_id < self._journal.first_lot_id:
            return next(later_id for later_id in self._earlier_lot_ids if later_id > lot_id)
        # Lots that this process started. A resumed lot may be followed by older ones of the other origin.
        if not connection.execute("SELECT 1 FROM lots WHERE id = ? AND ended_s IS NULL", (lot_id,)).fetchone():
            later_ids = list_lot_ids(connection, is_simulated=self._journal.is_simulated)
            return next((later_id for later_id in later_ids if later_id > lot_id), None)
        return None

    def _is_settled(self, lot_id: int) -> bool:
        """Return whether the ended lot `lot_id` can get no further rows."""
        now_s = time.monotonic()
        is_earlier_run = lot_id < self._journal.first_lot_id
        return is_earlier_run or now_s - self._lot_ended_at_s.setdefault(lot_id, now_s) >= LOT_SETTLE_S


def _summarise_lot(connection: sqlite3.Connection, lot: sqlite3.Row) -> dict[str, Any]:
    by_grade: Counter[str] = Counter()
    by_outcome: Counter[str] = Counter()
    for outcome, grade, count in connection.execute(
        "SELECT outcome, grade, count FROM counts WHERE lot = ? AND count", (lot["id"],)
    ).fetchall():
        by_outcome[outcome] += count
        if grade:
            by_grade[grade] += count
    return {
        "lot": lot["id"],
        "name": lot["name"],
        "started_at": lot["started_at"],
        "duration_s": lot["ended_s"],
        "count": by_outcome.total(),
        "by_grade": by_grade,
        "by_outcome": by_outcome,
    }
