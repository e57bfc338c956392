"""The journal's row types, their mapping to the stored columns, and the statements that write them."""

import json
import sqlite3
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from importlib import metadata
from typing import Any, NamedTuple

from edge.control.sort_job import SortJob
from edge.journal.lots import ORIGIN_EVENT

MAX_FEATURE_MAGNITUDE = 1e100  # excludes NaN and infinity, and keeps the roll-up's sum of squares finite
UNRELIABLE_SIZE = {"size_reliability": "unreliable"}  # a label, so that it is reported even without a fallback grade


@dataclass(frozen=True)
class LotSetup:
    """The active config, including the recipe and the calibration, and the model."""

    config_json: str
    model: dict[str, Any]
    class_names: Sequence[str]
    version: str = field(default_factory=lambda: metadata.version("edge-grader"))  # determines how to read the config


@dataclass(frozen=True)
class Lot:
    id: int
    name: str
    started_at: datetime
    zero_s: float  # the line's clock at `started_at`
    setup: LotSetup
    is_simulated: bool

    def to_lot_time_s(self, now_s: float) -> float:
        """Convert a time on the line's clock to seconds since the lot's start, as the journal stores it."""
        return round(now_s - self.zero_s, 4)


class ObservationRow(NamedTuple):
    """A row of `observations`."""

    time_s: float
    x_px: float
    y_px: float
    diameter_px: float
    diameter_mm: float | None
    class_name: str
    score: float


class ItemRow(NamedTuple):
    """A row of `items`. If `number` is None, it gets the lot's next number."""

    number: int | None
    time_s: float
    outcome: str
    grade: str | None
    class_name: str
    score: float
    diameter_mm: float | None
    size_source: str
    fallback_reason: str | None = None
    height_mm: float | None = None
    lane: int | None = None
    hanger: int | None = None
    channel: int | None = None
    along_mm: float | None = None
    across_mm: float | None = None
    valve_open_mm: float | None = None
    valve_close_mm: float | None = None
    ended_s: float | None = None
    features_json: str | None = None


ItemChanges = Sequence[tuple[ItemRow, Sequence[ObservationRow]]]

# Column by field name. A released column never changes.
ITEM_COLUMN_BY_FIELD = {
    "number": "number",
    "time_s": "time_s",
    "outcome": "outcome",
    "grade": "grade",
    "class_name": "class",
    "score": "score",
    "diameter_mm": "diameter_mm",
    "size_source": "size_from",
    "fallback_reason": "doubt",
    "height_mm": "height_mm",
    "lane": "lane",
    "hanger": "hanger",
    "channel": "channel",
    "along_mm": "along_mm",
    "across_mm": "across_mm",
    "valve_open_mm": "valve_open_mm",
    "valve_close_mm": "valve_close_mm",
    "ended_s": "ended_s",
    "features_json": "features",
}
OBSERVATION_COLUMN_BY_FIELD = {
    "time_s": "time_s",
    "x_px": "x_px",
    "y_px": "y_px",
    "diameter_px": "diameter_px",
    "diameter_mm": "diameter_mm",
    "class_name": "class",
    "score": "score",
}


def list_columns(fields: Sequence[str], column_by_field: Mapping[str, str]) -> list[str]:
    """Return the column of each field. Raise TypeError unless the mapping has exactly these fields."""
    if mismatched := set(fields) ^ column_by_field.keys():
        raise TypeError(f"The row type and its column mapping differ in the fields {sorted(mismatched)}.")
    return [column_by_field[name] for name in fields]


ITEM_COLUMNS = list_columns(ItemRow._fields, ITEM_COLUMN_BY_FIELD)
OBSERVATION_COLUMNS = list_columns(ObservationRow._fields, OBSERVATION_COLUMN_BY_FIELD)
_INSERT_OBSERVATION = (
    f"INSERT INTO observations (item, number, {', '.join(OBSERVATION_COLUMNS)}) "
    f"VALUES (?, ?{', ?' * len(OBSERVATION_COLUMNS)})"
)
_UPSERT_ITEM = (
    f"INSERT INTO items (lot, {', '.join(ITEM_COLUMNS)}) VALUES (?{', ?' * len(ITEM_COLUMNS)}) "
    "ON CONFLICT (lot, number) DO UPDATE "
    f"SET {', '.join(f'{name} = excluded.{name}' for name in ITEM_COLUMNS if name != 'number')} "
    "RETURNING id"
)


def write_lot(connection: sqlite3.Connection, lot: Lot, state_lot_id: int | None) -> None:
    """Insert `lot` with a copy of the state of lot `state_lot_id`, so that a kill at any time leaves it resumable."""
    connection.execute("INSERT INTO lots VALUES (:id, :name, :started_at, NULL)", _get_lot_parameters(lot))
    connection.execute("INSERT INTO states SELECT ?, state FROM states WHERE lot = ?", (lot.id, state_lot_id))
    write_setup(connection, lot, 0)
    write_event(connection, lot, 0, ORIGIN_EVENT, {"simulated": lot.is_simulated})


def write_lot_start(connection: sqlite3.Connection, lot: Lot) -> None:
    connection.execute(
        "UPDATE lots SET name = :name, started_at = :started_at WHERE id = :id", _get_lot_parameters(lot)
    )


def write_lot_end(connection: sqlite3.Connection, lot: Lot, time_s: float | None) -> None:
    connection.execute("UPDATE lots SET ended_s = ? WHERE id = ?", (time_s, lot.id))


def write_setup(connection: sqlite3.Connection, lot: Lot, time_s: float) -> None:
    """Append the lot's setup, unless it equals the table's last row. That row identifies the lot written last."""
    setup = (lot.setup.config_json, json.dumps(lot.setup.model), lot.setup.version)
    last_row = connection.execute("SELECT lot, config, model, version FROM setups ORDER BY id DESC LIMIT 1").fetchone()
    if tuple(last_row or ()) != (lot.id, *setup):
        connection.execute("INSERT INTO setups VALUES (NULL, ?, ?, ?, ?, ?)", (lot.id, time_s, *setup))


def write_event(connection: sqlite3.Connection, lot: Lot, time_s: float, kind: str, detail: dict[str, Any]) -> None:
    connection.execute("INSERT INTO events VALUES (NULL, ?, ?, ?, ?)", (lot.id, time_s, kind, json.dumps(detail)))


def write_item(connection: sqlite3.Connection, lot: Lot, row: ItemRow, observations: Sequence[ObservationRow]) -> None:
    """Insert or update the item's row, and append `observations` to those that it has."""
    number = row.number or _read_next_number(connection, "items WHERE lot", lot.id)
    ((item_id,),) = connection.execute(_UPSERT_ITEM, (lot.id, *row._replace(number=number)))
    first_number = _read_next_number(connection, "observations WHERE item", item_id) if row.number else 1
    connection.executemany(
        _INSERT_OBSERVATION,
        [(item_id, number, *observation) for number, observation in enumerate(observations, first_number)],
    )


def write_items(connection: sqlite3.Connection, lot: Lot, changes: ItemChanges, state_json: str | None) -> None:
    for row, observations in changes:
        write_item(connection, lot, row, observations)
    if state_json is not None:
        connection.execute("INSERT OR REPLACE INTO states VALUES (?, ?)", (lot.id, state_json))


def write_sort_job(connection: sqlite3.Connection, lot: Lot, job: SortJob) -> None:
    assert job.outcome is not None
    item = job.item
    class_names = lot.setup.class_names
    row = ItemRow(
        number=None,
        time_s=lot.to_lot_time_s(item.observations[0].time_s),
        outcome=job.outcome.value,
        grade=job.grade,
        class_name=item.class_name,
        score=round(item.score, 3),
        diameter_mm=item.diameter_mm,
        size_source=item.size_from,
        fallback_reason=job.fallback_reason,
        height_mm=item.height_mm,
        lane=job.lane,
        hanger=item.carrier.number if item.carrier else None,
        channel=job.channel,
        along_mm=item.crossing_mm,
        across_mm=item.across_mm,
        valve_open_mm=job.valve_open_mm,
        valve_close_mm=job.valve_close_mm,
        features_json=encode_features(item.features if item.is_size_reliable else {**item.features, **UNRELIABLE_SIZE}),
    )
    observations = [
        ObservationRow(
            lot.to_lot_time_s(observation.time_s),
            *observation.centre_px,
            observation.diameter_px,
            observation.diameter_mm,
            class_names[observation.class_id],
            round(observation.score, 3),
        )
        for observation in item.observations
    ]
    write_item(connection, lot, row, observations)


def encode_features(features: Mapping[str, float | str | None]) -> str | None:
    """Return the `features` column: a JSON object of the measured features other than the diameters, or None."""
    values = {
        name: value if isinstance(value, str) else float(f"{value:.7g}")
        for name, value in features.items()
        if name not in ("diameter_mm", "diameter_px")
        and value is not None
        and (isinstance(value, str) or abs(value) < MAX_FEATURE_MAGNITUDE)
    }
    return json.dumps(values, ensure_ascii=False, separators=(",", ":")) if values else None


def read_last_time_s(connection: sqlite3.Connection, lot_id: int) -> float:
    """Return the latest time in the lot's last rows, for a lot that was not closed."""
    subqueries = (
        "SELECT max(time_s) FROM (SELECT time_s FROM items WHERE lot = :lot ORDER BY number DESC LIMIT 1000)",
        "SELECT time_s FROM events WHERE id = (SELECT max(id) FROM events WHERE lot = :lot)",
        "SELECT max(time_s) FROM setups WHERE lot = :lot",
    )
    query = f"SELECT max({', '.join(f'coalesce(({subquery}), 0)' for subquery in subqueries)})"
    return float(connection.execute(query, {"lot": lot_id}).fetchone()[0])


def _get_lot_parameters(lot: Lot) -> dict[str, Any]:
    return {"id": lot.id, "name": lot.name, "started_at": lot.started_at.isoformat(timespec="milliseconds")}


def _read_next_number(connection: sqlite3.Connection, table_filter: str, key: int) -> int:
    return int(connection.execute(f"SELECT coalesce(max(number), 0) + 1 FROM {table_filter} = ?", (key,)).fetchone()[0])
