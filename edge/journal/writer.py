"""Writes the journal from a queue, so that neither the vision thread nor the control thread waits for the disk."""

import json
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from edge.control.sort_job import SortJob
from edge.core.errors import InputError, MachineFault
from edge.journal import records
from edge.journal.database import (
    CLOSED_WITH_READER_EVENT,
    checkpoint_log,
    close_write_connection,
    get_database_size_bytes,
    get_missing_log_warning,
    leave_wal_mode,
    open_journal,
)
from edge.journal.disk_space import DISK_FULL_REMEDY, DiskSpaceMonitor
from edge.journal.lots import list_lot_ids
from edge.journal.records import ItemChanges, Lot, LotSetup
from edge.journal.writer_lock import WriterLock

FLUSH_INTERVAL_S = 0.4
MAX_QUEUE_LENGTH = 50_000
MAX_LOT_NAME_LENGTH = 100
CLOCK_JUMP_THRESHOLD_S = 5.0
DEFAULT_LOT_NAME_FORMAT = "%Y-%m-%d %H:%M:%S"

_INVALID_ENTRY_ERRORS = (
    TypeError,
    ValueError,
    LookupError,
    sqlite3.IntegrityError,
    sqlite3.ProgrammingError,
    sqlite3.InterfaceError,
)
_Entry = tuple[Callable[..., None], Lot, tuple[Any, ...]]  # a `write_` function of `records`, and its arguments


class Journal:
    """The journal's writer. `step` and `close` write to the disk; the recording methods only queue, from any thread."""

    def __init__(
        self,
        path: Path,
        setup: LotSetup,
        now_s: float,
        *,
        name: str | None = None,
        resume: bool = False,
        is_simulated: bool = False,
    ) -> None:
        """Open the journal and start a lot. Every lot that this writer starts is marked with `is_simulated`.

        `previous_lot_id` is the newest existing lot with the same `is_simulated`, or None. With `resume`, that lot is
        continued if it is from the same kind of machine.
        """
        self.path = path
        self.is_simulated = is_simulated
        self._is_resumable = resume
        self._item_observer: Callable[[SortJob, Lot], None] | None = None
        self._queue: deque[_Entry] = deque()
        self._is_close_requested = False
        self.is_closed = False  # within `open_reader`, true means that no row will follow
        self._lot_lock = threading.Lock()
        self._clock_offset_s = 0.0  # wall clock minus monotonic clock, when the lot's start was last set
        self._connection_lock = threading.Lock()  # `close` may be called while a slow disk blocks `step`
        missing_log_warning = get_missing_log_warning(path)
        with ExitStack() as resources:
            self._connection = open_journal(path, write=True)
            resources.callback(close_write_connection, self._connection)
            self._writer_lock = resources.enter_context(closing(WriterLock(path)))
            self._disk_monitor = DiskSpaceMonitor(path)
            self._disk_monitor.check_free_space()
            try:
                self._max_lot_id = self._read_max_lot_id()
                self.previous_lot_id = max(list_lot_ids(self._connection, is_simulated=is_simulated), default=None)
                resumed = self._resume_lot(setup, now_s) if resume else None
                self.lot = resumed or self._queue_lot(name, setup, now_s)
            except sqlite3.Error as error:
                raise InputError(
                    f"Cannot read the journal {path}: {error}. Move it aside to start a new one."
                ) from error
            if missing_log_warning:
                self.log_event(now_s, "log_missing", message=missing_log_warning)
            self.step(now_s)
            checkpoint_log(self._connection)  # so that a copy without the log still shows this lot, as cut off
            self._resources = resources.pop_all()
        self.first_lot_id = self.lot.id

    @property
    def lot_id(self) -> int:
        return self.lot.id

    @property
    def warning(self) -> str | None:
        """The low disk space warning for the operator, or None."""
        return self._disk_monitor.warning

    @property
    def free_bytes(self) -> int:
        return self._disk_monitor.free_bytes

    def set_item_observer(self, observer: Callable[[SortJob, Lot], None]) -> None:
        """Call `observer` for each recorded job. It runs on the control thread, so it must not block."""
        self._item_observer = observer

    def record_sort_job(self, job: SortJob) -> None:
        lot = self.lot
        self._queue.append((records.write_sort_job, lot, (job,)))
        if self._item_observer:
            self._item_observer(job, lot)

    def record_item_changes(self, changes: ItemChanges, state: Any = None, *, lot: Lot | None = None) -> None:
        """Queue an upsert of each item's row, and append its observations. For items that persist, such as caps.

        `state` is a JSON-serialisable checkpoint, written atomically with the rows. `lot` is the lot that the rows'
        times refer to, by default the current one.
        """
        state_json = None if state is None else json.dumps(state)
        self._queue.append((records.write_items, lot or self.lot, (list(changes), state_json)))

    def enqueue_write(self, write: Callable[..., None], *arguments: Any, lot: Lot | None = None) -> None:
        """Queue the call `write(connection, lot, *arguments)`, which runs in a transaction."""
        self._queue.append((write, lot or self.lot, arguments))

    def log_event(self, now_s: float, kind: str, **detail: Any) -> None:
        lot = self.lot
        self._queue.append((records.write_event, lot, (lot.to_lot_time_s(now_s), kind, detail)))

    def start_lot(self, now_s: float, name: str | None = None) -> Lot:
        """End the current lot and return a new one, which gets all later entries. `name` defaults to its start time."""
        with self._lot_lock:
            previous_lot = self.lot
            self.lot = self._queue_lot(name, previous_lot.setup, now_s, previous_lot.id)
            self._queue.append((records.write_lot_end, previous_lot, (previous_lot.to_lot_time_s(now_s),)))
            return self.lot

    def change_setup(self, now_s: float, config_json: str) -> None:
        """Record `config_json` as the active config, for this lot and later ones."""
        with self._lot_lock:
            self.lot = lot = replace(self.lot, setup=replace(self.lot.setup, config_json=config_json))
            self._queue.append((records.write_setup, lot, (lot.to_lot_time_s(now_s),)))

    def read_state(self) -> Any:
        """Return the lot's checkpoint, or None. It blocks on the disk, so call it only at start-up."""
        with self._connection_lock:
            row = self._connection.execute("SELECT state FROM states WHERE lot = ?", (self.lot.id,)).fetchone()
        return row and json.loads(row[0])

    @contextmanager
    def open_reader(self) -> Iterator[sqlite3.Connection]:
        """Yield a connection for brief queries of the flushed rows, from any thread but control and vision.

        It is the writer's own until `close`, because a second one would keep the closed journal in WAL mode.
        """
        with self._connection_lock:
            if self.is_closed:
                with closing(open_journal(self.path, warn=False)) as connection:
                    yield connection
            else:
                yield self._connection

    def check_backlog(self) -> None:
        """Raise MachineFault if the queue exceeds `MAX_QUEUE_LENGTH`. No queued entry is ever dropped."""
        if len(self._queue) > MAX_QUEUE_LENGTH:
            raise MachineFault(
                f"The disk cannot keep up with the journal {self.path}. Check or replace it.", "disk_slow"
            )

    def step(self, now_s: float) -> float:
        """Write the queued entries, even during a fault. A write error is raised on every call until it is resolved."""
        with self._connection_lock, self._translate_disk_errors():
            self._writer_lock.check_files_unchanged()
            if not self._is_resumable:  # a resumable lot spans clock changes, so its owner corrects its rows
                self._correct_clock_jump(now_s)
            self._flush()
            self._check_disk_space(now_s)
        return now_s + FLUSH_INTERVAL_S

    def close(self, now_s: float) -> None:
        """End the lot, flush the queue and release the file. Further calls do nothing."""
        if self._is_close_requested:
            return
        self._is_close_requested = True
        self._queue.append((records.write_lot_end, self.lot, (self.lot.to_lot_time_s(now_s),)))
        with self._connection_lock, self._resources, self._translate_disk_errors():
            self.is_closed = True
            self._flush()
            if not leave_wal_mode(self._connection):
                self._record_close_with_reader(now_s)

    def _record_close_with_reader(self, now_s: float) -> None:
        """Record that no row is lost if the reader deletes the log. A write error costs only a false warning."""
        self.log_event(now_s, CLOSED_WITH_READER_EVENT)
        with suppress(sqlite3.Error):
            self._flush()
        checkpoint_log(self._connection)

    def _flush(self) -> None:
        batch = [self._queue.popleft() for _ in range(len(self._queue))]
        written_count = 0
        try:
            with self._connection:
                for write, lot, arguments in batch:
                    write(self._connection, lot, *arguments)
                    written_count += 1
        except BaseException as error:
            if isinstance(error, _INVALID_ENTRY_ERRORS):  # a bug: drop only this entry, and end the run
                del batch[written_count : written_count + 1]
            self._queue.extendleft(reversed(batch))
            raise

    def _correct_clock_jump(self, now_s: float) -> None:
        """Correct the lot's start if the wall clock was stepped, as NTP does on a board without an RTC."""
        with self._lot_lock:
            previous_lot = self.lot
            jump_s = _get_clock_offset_s() - self._clock_offset_s
            if abs(jump_s) < CLOCK_JUMP_THRESHOLD_S:
                return
            self._clock_offset_s += jump_s
            started_at = (previous_lot.started_at + timedelta(seconds=jump_s)).astimezone()
            name = (
                started_at.strftime(DEFAULT_LOT_NAME_FORMAT)
                if previous_lot.name == previous_lot.started_at.strftime(DEFAULT_LOT_NAME_FORMAT)
                else previous_lot.name
            )
            self.lot = replace(previous_lot, name=name, started_at=started_at)
            self.enqueue_write(records.write_lot_start)
            self.log_event(now_s, "clock_jump", by_s=round(jump_s, 1))

    def _check_disk_space(self, now_s: float) -> None:
        disk = self._disk_monitor
        had_warning = bool(disk.warning)
        disk.update(now_s, get_database_size_bytes(self._connection))
        if disk.warning and not had_warning:
            self.log_event(now_s, "disk_low", free_mb=round(disk.free_bytes / 1e6, 1), message=disk.warning)
        disk.check_free_space()

    @contextmanager
    def _translate_disk_errors(self) -> Iterator[None]:
        """Convert disk and database errors to MachineFault. Errors caused by an invalid entry propagate unchanged."""
        try:
            yield
        except _INVALID_ENTRY_ERRORS:
            raise
        except (sqlite3.Error, OSError) as error:
            is_full = "is full" in str(error)
            raise MachineFault(
                f"Cannot write the journal {self.path}: {error}. "
                + (
                    DISK_FULL_REMEDY
                    if is_full
                    else "Check the disk, and that no other program is changing the journal."
                ),
                "disk_full" if is_full else "journal",
            ) from error

    def _read_max_lot_id(self) -> int:
        return int(self._connection.execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence").fetchone()[0])

    def _queue_lot(self, name: str | None, setup: LotSetup, now_s: float, state_lot_id: int | None = None) -> Lot:
        started_at = datetime.now().astimezone()
        name = " ".join((name or "").split())
        if len(name) > MAX_LOT_NAME_LENGTH or not name.isprintable():
            raise InputError(f"A lot's name is up to {MAX_LOT_NAME_LENGTH} printable characters. Choose another.")
        self._max_lot_id += 1
        name = name or started_at.strftime(DEFAULT_LOT_NAME_FORMAT)
        lot = Lot(self._max_lot_id, name, started_at, now_s, setup, self.is_simulated)
        self._clock_offset_s = _get_clock_offset_s()
        self._queue.append((records.write_lot, lot, (state_lot_id,)))
        return lot

    def _resume_lot(self, setup: LotSetup, now_s: float) -> Lot | None:
        """Return the previous lot, reopened, or None if there is none from the same kind of machine."""
        row = self._connection.execute(
            "SELECT lot, name, started_at, ended_s, config FROM lots JOIN setups ON lot = lots.id "
            "WHERE lot = ? ORDER BY setups.id DESC LIMIT 1",
            (self.previous_lot_id,),
        ).fetchone()
        if not row or json.loads(row["config"]).get("machine") != json.loads(setup.config_json).get("machine"):
            return None
        started_at = datetime.fromisoformat(row["started_at"])
        # A board without an RTC may boot with an earlier date, but a lot's times must be monotonic.
        last_s = row["ended_s"] or records.read_last_time_s(self._connection, row["lot"])
        time_s = max((datetime.now().astimezone() - started_at).total_seconds(), last_s)
        lot = Lot(row["lot"], row["name"], started_at, now_s - time_s, setup, self.is_simulated)
        self._queue.extend(
            [(records.write_lot_end, lot, (None,)), (records.write_setup, lot, (lot.to_lot_time_s(now_s),))]
        )
        return lot


def _get_clock_offset_s() -> float:
    """Return the wall clock minus the monotonic clock, which changes only when the date is set."""
    return time.time() - time.monotonic()
