"""Restricts a journal to one writer, by a lock on its write-ahead log. The lock is released when the process ends."""

import fcntl
import os
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from edge.core.errors import InputError, MachineFault
from edge.journal.database import WAL_SIZE_LIMIT_BYTES, get_sidecar_path

LOCK_ATTEMPT_COUNT = 10  # `is_writer_locked` holds the lock briefly
RETRY_INTERVAL_S = 0.02


class WriterLock:
    """Held while a write connection is open. SQLite itself locks only the database and the "shm" file."""

    def __init__(self, path: Path) -> None:
        with ExitStack() as on_failure:
            self._log_file = on_failure.enter_context(get_sidecar_path(path, "wal").open("r+b"))
            self._file_stats = {file: file.stat() for file in (path.resolve(), get_sidecar_path(path, "wal"))}
            self._acquire_lock(path)
            if sys.platform == "linux":
                with suppress(OSError):  # preallocation lets the last commits fit on a disk that other programs fill
                    os.posix_fallocate(self._log_file.fileno(), 0, WAL_SIZE_LIMIT_BYTES)
            on_failure.pop_all()

    def _acquire_lock(self, path: Path) -> None:
        for _ in range(LOCK_ATTEMPT_COUNT):
            with suppress(BlockingIOError):
                fcntl.flock(self._log_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
            time.sleep(RETRY_INTERVAL_S)
        raise InputError(f"A line is writing the journal {path}. Close it, or give each line a journal of its own.")

    def check_files_unchanged(self) -> None:
        """Raise MachineFault if a file was moved or deleted, because SQLite would silently keep writing to it."""
        for file, status in self._file_stats.items():
            if not (file.exists() and os.path.samestat(file.stat(), status)):
                raise MachineFault(
                    f"{file} was moved or deleted while the line was writing it. Put it back, or close the line and "
                    "run it again.",
                    "journal",
                )

    def close(self) -> None:
        self._log_file.close()


def is_writer_locked(path: Path) -> bool:
    try:
        with get_sidecar_path(path, "wal").open("rb") as log:
            fcntl.flock(log, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
