"""Access to journal files with SQLite alone, as a user's program has it."""

import json
import sqlite3
from contextlib import closing


def restore_journal(sql_path, journal_path):
    with closing(sqlite3.connect(journal_path)) as connection:
        connection.executescript(sql_path.read_text("utf-8"))


def query_rows(journal_path, query, parameters=()):
    """Run and commit `query`, and return its rows as dicts."""
    with closing(sqlite3.connect(journal_path)) as connection, connection:
        connection.row_factory = sqlite3.Row
        return [dict(row) for row in connection.execute(query, parameters)]


def read_events(journal_path):
    """Return the `detail` objects of the events, grouped by kind."""
    events = {}
    for row in query_rows(journal_path, "SELECT kind, detail FROM events ORDER BY id"):
        events.setdefault(row["kind"], []).append(json.loads(row["detail"]))
    return events
