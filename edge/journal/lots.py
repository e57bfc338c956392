"""Queries that classify a journal's lots as real or simulated, and select lots by that classification."""

import json
import sqlite3
from collections import defaultdict
from enum import Enum

ORIGIN_EVENT = "origin"


class LotOrigin(Enum):
    REAL = "real"
    SIMULATED = "simulated"
    MIXED = "mixed"  # simulated, then resumed by a real shelf under release 0.1.0

    @property
    def is_simulated(self) -> bool:
        """Whether the lot contains any simulated data."""
        return self is not LotOrigin.REAL


def read_lot_origins(connection: sqlite3.Connection) -> dict[int, LotOrigin]:
    """Return the origin of every lot, by ascending lot ID.

    Release 0.1.0 wrote no `origin` event. Its simulated lots have a `start` event by "simulator", or were created
    with New lot during such a run. A real shelf that resumed one of them added a `start` event by "start-up".
    """
    events_by_lot: dict[int, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for lot_id, kind, detail in connection.execute(
        "SELECT lots.id, kind, detail FROM lots "
        "LEFT JOIN events ON lot = lots.id AND kind IN (?, 'start', 'new_lot') ORDER BY lots.id",
        (ORIGIN_EVENT,),
    ):
        events_by_lot[lot_id][kind].append(detail)
    origins: dict[int, LotOrigin] = {}
    for lot_id, events in events_by_lot.items():
        start_sources = {json.loads(detail).get("by") for detail in events["start"]}
        if ORIGIN_EVENT in events:
            is_simulated = json.loads(events[ORIGIN_EVENT][0])["simulated"]
        else:
            continues_simulation = "new_lot" in events and origins.get(lot_id - 1) is LotOrigin.SIMULATED
            is_simulated = continues_simulation or "simulator" in start_sources
        if not is_simulated:
            origins[lot_id] = LotOrigin.REAL
        else:
            origins[lot_id] = LotOrigin.MIXED if "start-up" in start_sources else LotOrigin.SIMULATED
    return origins


def list_lot_ids(connection: sqlite3.Connection, *, is_simulated: bool) -> list[int]:
    """Return the IDs of the simulated lots or of the real lots, in ascending order."""
    return [lot_id for lot_id, origin in read_lot_origins(connection).items() if origin.is_simulated == is_simulated]


def find_last_written_lot_id(connection: sqlite3.Connection) -> int | None:
    """Return the lot that a line opened last. It has a lower ID than any simulated lot that a real shelf skipped."""
    row = connection.execute("SELECT lot FROM setups ORDER BY id DESC LIMIT 1").fetchone()
    return int(row[0]) if row else None


def select_lots_to_archive(connection: sqlite3.Connection, keep_count: int) -> list[int]:
    """Return the IDs of all but the newest `keep_count` lots, in ascending order.

    Unless `keep_count` is 0, the selection ends before the newest real lot: a real line may be writing that lot, and
    its next start restores its state from it.
    """
    origins = read_lot_origins(connection)
    lot_ids = list(origins)[: max(len(origins) - keep_count, 0)]
    real_lot_ids = [lot_id for lot_id, origin in origins.items() if not origin.is_simulated]
    return [lot_id for lot_id in lot_ids if lot_id < real_lot_ids[-1]] if keep_count and real_lot_ids else lot_ids


def write_inferred_origins(connection: sqlite3.Connection) -> None:
    """Add an `origin` event to each simulated lot that is recognised only by its predecessor, and commit.

    Call this before splitting a journal, which can separate such a lot from its predecessor.
    """
    insert = """
        INSERT INTO events SELECT NULL, :lot, 0, :kind, :detail WHERE NOT EXISTS (
            SELECT 1 FROM events WHERE lot = :lot AND kind IN (:kind, 'start')
            AND (kind = :kind OR json_extract(detail, '$.by') = 'simulator')
        )
    """
    event = {"kind": ORIGIN_EVENT, "detail": json.dumps({"simulated": True})}
    with connection:
        connection.executemany(insert, [{"lot": lot, **event} for lot in list_lot_ids(connection, is_simulated=True)])
