"""Moves old lots to another file. A lot is deleted only after its copy is verified and synced to disk.

Each transaction covers a small batch of rows, so a line can write the journal concurrently.
"""

import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

from edge.core.errors import InputError
from edge.core.file_writing import create_staging_directory
from edge.journal.database import close_write_connection, get_database_size_bytes, has_feature_tables, open_journal
from edge.journal.disk_space import DiskSpaceMonitor
from edge.journal.lots import select_lots_to_archive, write_inferred_origins
from edge.journal.schema import ROLLUP_KEYS, ROLLUP_TABLES
from edge.journal.writer_lock import WriterLock, is_writer_locked

COPY_BATCH_ROWS = 20_000
DELETE_BATCH_SIZE = 500  # rows or pages; small enough for the write-ahead log on a nearly full disk
MIN_FREE_BYTES = 1_500_000  # for the write-ahead log
METADATA_TABLES = ("lots", "setups", "states")
ProgressCallback = Callable[[float, str], None]


class ArchiveResult(NamedTuple):
    lots: list[int]
    items: int
    freed_mb: float
    removed_leftover_items: int  # of lots that an interrupted call had already moved


def archive_lots(
    path: Path, target: Path, keep_count: int, on_progress: ProgressCallback = lambda _fraction, _stage: None
) -> ArchiveResult:
    """Move the lots that `select_lots_to_archive` selects, and finish the removal that an interrupted call began."""
    open_journal(path, warn=False).close()  # raises if it is missing; opening it for writing would create it
    if target.exists() and target.samefile(path):
        raise InputError(f"{target} is the journal itself. Choose a new name for the archive.")
    if DiskSpaceMonitor(path).free_bytes < MIN_FREE_BYTES:
        raise InputError(f"Removing lots from {path} needs 2 MB free on its disk. Delete some other file there first.")
    with ExitStack() as resources:
        journal = open_journal(path, write=True)
        resources.callback(close_write_connection, journal)
        if not keep_count:
            resources.enter_context(closing(WriterLock(path)))
        lots = select_lots_to_archive(journal, keep_count)
        before_bytes = get_database_size_bytes(journal)
        item_count = 0
        leftover_item_count = _count_items(journal, _get_moved_lots_condition(journal))
        if lots:
            write_inferred_origins(journal)
            item_count = (
                _verify_existing_copy(path, target, lots)
                if target.exists()
                else _write_archive(path, target, lots, on_progress)
            )
            with journal:  # atomic, so that no report of this file includes part of a moved lot
                for table in METADATA_TABLES:
                    journal.execute(f"DELETE FROM {table} WHERE {_get_lot_column(table)} <= ?", (lots[-1],))
        started_s = time.monotonic()
        for fraction in _delete_moved_rows(journal):
            on_progress(0.5 + fraction / 2, "removing")
            # SQLite has no queue for writers, so yield at least half the time to the line.
            if keep_count and is_writer_locked(path):
                time.sleep(max(time.monotonic() - started_s, 0.01))
            started_s = time.monotonic()
        journal.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()  # truncates the file
        freed_mb = round(max(before_bytes - get_database_size_bytes(journal), 0) / 1e6, 1)
        return ArchiveResult(lots, item_count, freed_mb, leftover_item_count)


def _verify_existing_copy(path: Path, target: Path, lots: Sequence[int]) -> int:
    """Return the item count of `target` if it holds exactly `lots`, as after an interruption that followed the copy."""
    with suppress(InputError, sqlite3.Error), closing(open_journal(target)) as copy:
        copy.execute("ATTACH ? AS old", (f"{path.resolve().as_uri()}?mode=ro",))
        added_columns = {} if has_feature_tables(copy) else {"items": ", NULL"}
        differences = (
            f"SELECT * FROM old.{table} WHERE {_get_lot_column(table)} BETWEEN {lots[0]} AND {lots[-1]} "
            f"EXCEPT SELECT *{added_columns.get(table, '')} FROM main.{table}"
            for table in (*METADATA_TABLES, "events", "items")
        )
        copied_lots = [lot for (lot,) in copy.execute("SELECT id FROM main.lots ORDER BY id")]
        if copied_lots == lots and not any(copy.execute(query).fetchone() for query in differences):
            return _count_items(copy)
    raise InputError(f"{target} exists already, and an archive never replaces a file. Choose a new name.")


def _count_items(connection: sqlite3.Connection, condition: str = "1") -> int:
    return int(connection.execute(f"SELECT total(count) FROM main.counts WHERE {condition}").fetchone()[0])


def _get_moved_lots_condition(journal: sqlite3.Connection) -> str:
    """Return an SQL condition for the rows of lots that are no longer in the `lots` table."""
    query = "SELECT coalesce((SELECT min(id) FROM lots), (SELECT seq + 1 FROM sqlite_sequence), 0)"
    return f"lot < {journal.execute(query).fetchone()[0]}"


def _write_archive(path: Path, target: Path, lots: Sequence[int], on_progress: ProgressCallback) -> int:
    """Write `lots` to the new journal `target` atomically, and return their item count."""
    target = target.resolve()  # a rename would replace a symbolic link
    with create_staging_directory(target.parent) as staging_directory:
        staged_path = staging_directory / target.name
        with closing(open_journal(staged_path, write=True)) as copy:
            try:
                copy.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;")  # a temporary file
                copy.execute("ATTACH ? AS old", (f"{path.resolve().as_uri()}?mode=ro",))
                item_count = _copy_lots(copy, lots[-1], on_progress)
            except sqlite3.OperationalError as error:
                raise InputError(f"Cannot write {target}: {error}. Nothing was moved; choose another disk.") from error
        _sync_path(staged_path)
        staged_path.rename(target)
    _sync_path(target.parent)
    return item_count


def _copy_lots(copy: sqlite3.Connection, last_lot_id: int, on_progress: ProgressCallback) -> int:
    """Copy the lots up to `last_lot_id` from the attached database `old`, verify them, and return their item count."""
    lot_filter = f"IN (SELECT id FROM old.lots WHERE id <= {last_lot_id})"
    with copy:
        for table in METADATA_TABLES:
            copy.execute(f"INSERT INTO {table} SELECT * FROM old.{table} WHERE {_get_lot_column(table)} {lot_filter}")
    for table in ("events", "items"):
        query = f"SELECT coalesce(min(id), 1), coalesce(max(id), 0) FROM old.{table} WHERE lot {lot_filter}"
        first_id, last_id = copy.execute(query).fetchone()
        for start_id in range(first_id, last_id + 1, COPY_BATCH_ROWS):
            id_range = f"BETWEEN {start_id} AND {start_id + COPY_BATCH_ROWS - 1}"
            with copy:
                copy.execute(f"INSERT INTO {table} SELECT * FROM old.{table} WHERE id {id_range} AND +lot {lot_filter}")
                if table == "items":
                    copied_ids = f"SELECT id FROM main.items WHERE id {id_range}"
                    copy.execute(
                        f"INSERT INTO observations SELECT * FROM old.observations WHERE item IN ({copied_ids})"
                    )
                    on_progress((start_id - first_id) / (last_id + 1 - first_id) / 2, "copying")
    for table, keys in ROLLUP_KEYS.items():  # the copy's triggers recomputed its roll-ups
        columns = "*" if table in ROLLUP_TABLES else ", ".join(["lot", *keys, "count"])  # real sums are inexact
        if copy.execute(
            f"SELECT {columns} FROM old.{table} WHERE count AND lot {lot_filter} EXCEPT SELECT {columns} FROM {table}"
        ).fetchone():
            raise InputError("The journal's old lots changed while they were copied. Nothing was moved; try again.")
    return _count_items(copy)


def _delete_moved_rows(journal: sqlite3.Connection) -> Iterator[float]:
    """Delete the rows of moved lots and free their pages, in batches. Yield the completed fraction after each."""
    condition = _get_moved_lots_condition(journal)
    batch_filter = f"WHERE {condition} LIMIT {DELETE_BATCH_SIZE}"
    total_count = _count_items(journal, condition) or 1
    deleted_count = 0
    while item_ids := journal.execute(f"SELECT id FROM items {batch_filter}").fetchall():
        with journal:
            journal.executemany("DELETE FROM observations WHERE item = ?", item_ids)
            deleted_count += journal.executemany("DELETE FROM items WHERE id = ?", item_ids).rowcount
        yield 0.8 * deleted_count / total_count
    rollup_keys = {name: ", ".join(["lot", *keys]) for name, keys in ROLLUP_KEYS.items()}
    for table, keys in {"events": "id", **rollup_keys}.items():
        while True:
            with journal:
                if not journal.execute(
                    f"DELETE FROM {table} WHERE ({keys}) IN (SELECT {keys} FROM {table} {batch_filter})"
                ).rowcount:
                    break
            yield 0.8
    total_count = journal.execute("PRAGMA freelist_count").fetchone()[0]
    for deleted_count in range(0, total_count, DELETE_BATCH_SIZE):
        journal.executescript(f"PRAGMA incremental_vacuum({DELETE_BATCH_SIZE})")
        yield 0.8 + 0.2 * deleted_count / total_count


def _get_lot_column(table: str) -> str:
    return "id" if table == "lots" else "lot"


def _sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
