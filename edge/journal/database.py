"""Opens and closes the journal's SQLite file."""

import logging
import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from edge.core.errors import InputError
from edge.journal.schema import APPLICATION_ID, FORMAT_VERSION, build_migration_sql, list_schema_objects

CLOSED_WITH_READER_EVENT = "closed_with_reader"  # the line closed the journal, but could not leave WAL mode
PAGE_BYTES = 1024  # a commit rewrites about ten pages regardless of its row count; small pages reduce SD wear
WAL_SIZE_LIMIT_BYTES = 3_000_000  # SQLite restarts its log after 1,000 pages, a third of this
# Outside WAL mode only the first pages are written. A rollback file left by a kill would block every reader.
_NO_ROLLBACK_FILE = "PRAGMA journal_mode = MEMORY"
_CREATE_PRAGMAS = f"PRAGMA page_size = {PAGE_BYTES}; PRAGMA auto_vacuum = INCREMENTAL;"
_WRITE_PRAGMAS = f"""
PRAGMA synchronous = FULL;
PRAGMA journal_size_limit = {WAL_SIZE_LIMIT_BYTES};
PRAGMA journal_mode = WAL;
SELECT count(*) FROM sqlite_master;  -- opens the log
"""
_REMEDIES = {
    "not a database": "Check the name.",
    "locked": "Close the other program that has it open.",
    "malformed": "If it is a copy, copy it again with the line closed. If not, move it aside, and check its disk.",
}
# A line that resumes a lot writes no event at first, but a setup, and it clears the lot's end.
_IS_CLOSED_QUERY = f"""
SELECT (SELECT kind FROM events ORDER BY id DESC LIMIT 1) = '{CLOSED_WITH_READER_EVENT}' AND ended_s IS NOT NULL
FROM lots WHERE id = (SELECT lot FROM setups ORDER BY id DESC LIMIT 1)
"""
logger = logging.getLogger(__name__)


def open_journal(path: Path, *, write: bool = False, warn: bool = True) -> sqlite3.Connection:
    """Return a connection. With `write`, initialise a new or empty file, and migrate one of an earlier format.

    A file that is not a journal is rejected unchanged.
    With `warn`, log the warning of `get_missing_log_warning`, if there is one.
    """
    warning = get_missing_log_warning(path) if warn else None  # first, because a writer creates a new log
    if not (write or path.is_file()):
        raise InputError(f"There is no journal at {path}. Check the name.")
    is_copy = not write and _is_read_only_copy(path)
    try:
        options = "&vfs=unix-none" if is_copy else ""
        uri = f"{path.resolve().as_uri()}?mode={'rwc' if write else 'ro'}{options}"
        connection = sqlite3.connect(uri, uri=True, check_same_thread=False)
    except sqlite3.Error as error:
        raise InputError(
            f"Cannot open the journal {path}: {error}. Check its directory and its permissions."
        ) from error
    try:
        if is_copy:  # there is no writer, and the log's index can only be kept in memory
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")
        if (is_new := _is_empty(connection)) and not write:
            if _is_log_missing(path):
                raise InputError(f"{path} has no rows of its own: {_describe_missing_log(path)}")
            raise InputError(f"{path} is empty: no line has written to it yet.")
        if not is_new:
            _check_format(connection, path)
        if write:
            if connection.execute("PRAGMA journal_mode").fetchone()[0] != "wal":
                connection.execute(_NO_ROLLBACK_FILE)
            connection.executescript(_CREATE_PRAGMAS + _WRITE_PRAGMAS if is_new else _WRITE_PRAGMAS)
            if (version := read_format_version(connection)) < FORMAT_VERSION:
                connection.executescript(build_migration_sql(version))
    except (sqlite3.Error, InputError) as error:
        connection.close()
        if isinstance(error, InputError):
            raise
        raise InputError(f"Cannot use {path} as a journal: {error}. {get_error_remedy(error)}") from error
    if warning:
        logger.warning("%s", warning)
    connection.row_factory = sqlite3.Row
    return connection


def get_missing_log_warning(path: Path) -> str | None:
    """Return a warning if the journal is in WAL mode and has no log, unless a line recorded that it closed it so.

    A closed newest lot is no evidence of a clean close, because a later run may exist only in the log.
    """
    if not _is_log_missing(path):
        return None
    with suppress(InputError, sqlite3.Error), closing(open_journal(path, warn=False)) as journal:
        if any(is_closed for (is_closed,) in journal.execute(_IS_CLOSED_QUERY).fetchall()):
            return None
    return f"{path} may lack its newest rows: {_describe_missing_log(path)}"


def read_format_version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def has_feature_tables(connection: sqlite3.Connection) -> bool:
    """Return whether `items.features` and `feature_values` exist. A reader does not migrate a format 1 journal."""
    return read_format_version(connection) >= 2


def checkpoint_log(connection: sqlite3.Connection) -> None:
    """Copy the log into the main file, without waiting for readers. On an error, the rows stay safe in the log."""
    with suppress(sqlite3.Error):
        connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()


def leave_wal_mode(connection: sqlite3.Connection) -> bool:
    """Merge and delete the log, and return whether that succeeded. It fails while another connection is open."""
    with suppress(sqlite3.Error):
        connection.executescript(f"PRAGMA busy_timeout = 0; {_NO_ROLLBACK_FILE}")
        return True
    return False


def close_write_connection(connection: sqlite3.Connection) -> None:
    """Close `connection`, and leave WAL mode if it is the last, so that a reader needs no write permission."""
    with closing(connection):
        leave_wal_mode(connection)


def get_error_remedy(error: sqlite3.Error) -> str:
    """Return the remedy for `error`, selected by its message, because Python 3.10 exposes no error code."""
    remedies = (remedy for fragment, remedy in _REMEDIES.items() if fragment in str(error))
    return next(remedies, "Check its disk and its permissions.")


def get_database_size_bytes(connection: sqlite3.Connection) -> int:
    """Return the database's size, including the pages that are still in the write-ahead log."""
    return int(
        connection.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()[0]
    )


def get_sidecar_path(path: Path, suffix: str) -> Path:
    """Return the path of SQLite's "wal" or "shm" file for the database at `path`."""
    return Path(f"{path.resolve()}-{suffix}")


def list_database_files(path: Path) -> list[Path]:
    return [path, get_sidecar_path(path, "wal"), get_sidecar_path(path, "shm")]


def _is_read_only_copy(path: Path) -> bool:
    """Return whether `path` is a copy of an open journal, in a directory where SQLite cannot create its files."""
    if os.access(path.resolve().parent, os.W_OK) or get_sidecar_path(path, "shm").exists():
        return False
    return _is_in_wal_mode(path)


def _is_in_wal_mode(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(19)[18:] == b"\x02"  # the header's write version


def _is_log_missing(path: Path) -> bool:
    """Return whether a journal in WAL mode has no log. A reader creates an empty one, which counts as none."""
    try:
        log_path = get_sidecar_path(path, "wal")
        return path.is_file() and not (log_path.exists() and log_path.stat().st_size) and _is_in_wal_mode(path)
    except OSError:  # opening the journal reports the cause
        return False


def _describe_missing_log(path: Path) -> str:
    return (
        f"the line did not close it, and its write-ahead log {get_sidecar_path(path, 'wal').name} is missing. "
        "If this is a copy, copy the original's -wal file together with it."
    )


def _is_empty(connection: sqlite3.Connection) -> bool:
    """Return whether the database has no schema, which is also the case after a kill during its creation."""
    queries = "SELECT count(*) FROM sqlite_master", "PRAGMA application_id", "PRAGMA user_version"
    return not any(connection.execute(query).fetchone()[0] for query in queries)


def _check_format(connection: sqlite3.Connection, path: Path) -> None:
    if connection.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
        raise InputError(f"{path} is not an Edge Grader journal. Check the name.")
    version = read_format_version(connection)
    if version < 1:
        raise InputError(f"The journal {path} has lost its format number (PRAGMA user_version). Use a backup.")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {version}, from a newer release; this one reads up to format {FORMAT_VERSION}. "
            "Upgrade edge-grader."
        )
    object_names = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
    if missing := [f"{kind.lower()} {name}" for kind, name in list_schema_objects(version) if name not in object_names]:
        raise InputError(f"The journal {path} has lost its {missing[0]}, so its figures would be wrong. Use a backup.")
