"""The journal's tables. docs/journal.md explains each column, and what may change without a new format."""

import re

from edge.core.binning import SIGNIFICANT_DIGITS

FORMAT_VERSION = 2
APPLICATION_ID = int.from_bytes(b"EdGr", "big")
ROLLUP_PERIOD_S = 10

_TABLES = """
CREATE TABLE lots (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL,
    started_at TEXT NOT NULL,
    ended_s REAL
);
CREATE TABLE states (
    lot INTEGER PRIMARY KEY REFERENCES lots,
    state TEXT NOT NULL
);
CREATE TABLE setups (
    id INTEGER PRIMARY KEY,
    lot INTEGER NOT NULL REFERENCES lots,
    time_s REAL NOT NULL,
    config TEXT NOT NULL,
    model TEXT NOT NULL,
    version TEXT NOT NULL
);
CREATE INDEX setups_by_lot ON setups (lot);
CREATE TABLE events (
    id INTEGER PRIMARY KEY,
    lot INTEGER NOT NULL REFERENCES lots,
    time_s REAL NOT NULL,
    kind TEXT NOT NULL,
    detail TEXT NOT NULL
);
CREATE INDEX events_by_kind ON events (lot, kind);
CREATE TABLE items (
    id INTEGER PRIMARY KEY,
    lot INTEGER NOT NULL REFERENCES lots,
    number INTEGER NOT NULL,
    time_s REAL NOT NULL,
    outcome TEXT NOT NULL,
    grade TEXT,
    class TEXT NOT NULL,
    score REAL NOT NULL,
    diameter_mm REAL,
    size_from TEXT NOT NULL,
    doubt TEXT,
    height_mm REAL,
    lane INTEGER,
    hanger INTEGER,
    channel INTEGER,
    along_mm REAL,
    across_mm REAL,
    valve_open_mm REAL,
    valve_close_mm REAL,
    ended_s REAL,
    UNIQUE (lot, number)
);
CREATE TABLE observations (
    item INTEGER NOT NULL REFERENCES items,
    number INTEGER NOT NULL,
    time_s REAL NOT NULL,
    x_px REAL NOT NULL,
    y_px REAL NOT NULL,
    diameter_px REAL NOT NULL,
    diameter_mm REAL,
    class TEXT NOT NULL,
    score REAL NOT NULL,
    PRIMARY KEY (item, number)
) WITHOUT ROWID;
"""

# Each roll-up's keys and sums, as expressions over an item. Sums are integers, so subtracting a row is exact.
_HUNDREDTHS = "coalesce(CAST(round(@diameter_mm * 100) AS INTEGER), 0)"
ROLLUP_TABLES = {
    "counts": (
        {
            "outcome": "@outcome",
            "grade": "coalesce(@grade, '')",
            "class": "@class",
            "doubt": "coalesce(@doubt, '')",
            "size_from": "@size_from",
        },
        {"count": "1"},
    ),
    "sizes": (
        {"grade": "coalesce(@grade, '')", "from_mm": "coalesce(CAST(@diameter_mm AS INTEGER), -1)"},
        {"count": "1", "hundredths": _HUNDREDTHS, "squares": f"{_HUNDREDTHS} * {_HUNDREDTHS}"},
    ),
    "periods": (
        {"from_s": f"max(CAST(@time_s / {ROLLUP_PERIOD_S} AS INTEGER), 0) * {ROLLUP_PERIOD_S}"},
        {"count": "1", "sorted": "(@outcome = 'sorted')"},
    ),
}
_INTEGER_KEYS = ("from_mm", "from_s")


def _build_rollup_table_sql(name: str) -> str:
    keys, sums = ROLLUP_TABLES[name]
    types = {key: "INTEGER" if key in _INTEGER_KEYS else "TEXT" for key in keys} | dict.fromkeys(sums, "INTEGER")
    columns = ", ".join(f"{column} {kind} NOT NULL" for column, kind in types.items())
    return f"CREATE TABLE {name} (lot INTEGER NOT NULL, {columns}, PRIMARY KEY (lot, {', '.join(keys)})) WITHOUT ROWID;"


def _rollup_sql(row: str, sign: str) -> str:
    """Return SQL that adds a trigger's `row` ("new" or "old") to each roll-up, or subtracts it if `sign` is "-"."""
    statements = (
        f"INSERT INTO {name} VALUES (@lot, {', '.join([*keys.values(), *(sign + term for term in sums.values())])}) "
        f"ON CONFLICT (lot, {', '.join(keys)}) DO UPDATE SET "
        f"{', '.join(f'{column} = {column} + excluded.{column}' for column in sums)};"
        for name, (keys, sums) in ROLLUP_TABLES.items()
    )
    return "\n".join(statements).replace("@", f"{row}.")


def _feature_rollup_sql(row: str, sign: str) -> str:
    """Return SQL like `_rollup_sql`'s for `feature_values`. It truncates numbers as `binning.truncate_value` does."""
    text = "printf('%+.9e', atom)"
    truncated = f"CAST(substr({text}, 1, {SIGNIFICANT_DIGITS + 2}) || substr({text}, 13) AS REAL)"
    number = "iif(type = 'text', 0, atom) * 1.0"
    return (
        f"INSERT INTO feature_values SELECT {row}.lot, key, coalesce({row}.grade, ''), "
        f"iif(type = 'text', atom, {truncated}), {sign}1, {sign}{number}, {sign}{number} * {number} "
        f"FROM json_each({row}.features) WHERE atom IS NOT NULL ON CONFLICT (lot, name, grade, value) DO UPDATE SET "
        "count = count + excluded.count, total = total + excluded.total, squares = squares + excluded.squares;"
    )


ROLLUP_KEYS = {
    **{name: tuple(keys) for name, (keys, _) in ROLLUP_TABLES.items()},
    "feature_values": ("name", "grade", "value"),
}
# Entry i converts format i to format i + 1, where format 0 is an empty file. A released entry never changes.
# Triggers maintain the roll-ups, so they match the items whichever program changes those.
_MIGRATIONS = (
    f"""
{_TABLES}
{"".join(map(_build_rollup_table_sql, ROLLUP_TABLES))}
CREATE TRIGGER item_added AFTER INSERT ON items BEGIN {_rollup_sql("new", "")} END;
CREATE TRIGGER item_changed AFTER UPDATE ON items BEGIN {_rollup_sql("old", "-")} {_rollup_sql("new", "")} END;
CREATE TRIGGER item_removed AFTER DELETE ON items BEGIN {_rollup_sql("old", "-")} END;
PRAGMA application_id = {APPLICATION_ID};
""",
    f"""
ALTER TABLE items ADD COLUMN features TEXT;
CREATE TABLE feature_values (
    lot INTEGER NOT NULL,
    name TEXT NOT NULL,
    grade TEXT NOT NULL,
    value NOT NULL,
    count INTEGER NOT NULL,
    total REAL NOT NULL,
    squares REAL NOT NULL,
    PRIMARY KEY (lot, name, grade, value)
) WITHOUT ROWID;
CREATE TRIGGER features_added AFTER INSERT ON items WHEN new.features IS NOT NULL
BEGIN {_feature_rollup_sql("new", "")} END;
CREATE TRIGGER features_changed AFTER UPDATE ON items WHEN coalesce(old.features, new.features) IS NOT NULL
BEGIN {_feature_rollup_sql("old", "-")} {_feature_rollup_sql("new", "")} END;
CREATE TRIGGER features_removed AFTER DELETE ON items WHEN old.features IS NOT NULL
BEGIN {_feature_rollup_sql("old", "-")} END;
""",
)


def build_migration_sql(version: int) -> str:
    """Return one transaction that converts format `version` to the current one. It rewrites no row."""
    return f"BEGIN IMMEDIATE; {''.join(_MIGRATIONS[version:])} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;"


def list_schema_objects(version: int) -> list[tuple[str, str]]:
    """Return the kind and the name of each table and trigger of format `version`."""
    return re.findall(r"CREATE (TABLE|TRIGGER) (\w+)", "".join(_MIGRATIONS[:version]))
