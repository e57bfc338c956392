"""Atomic file replacement and CSV output."""

import csv
import fcntl
import os
import re
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from secrets import token_hex
from typing import Any

Row = Mapping[str, Any]
RowWriter = Callable[[Iterable[Iterable[Any]]], None]

_DRAFT_PREFIX = ".edge-draft-"
_DRAFT_NAME = re.compile(rf"{re.escape(_DRAFT_PREFIX)}[0-9a-f]{{16}}")
_ACL_ATTRIBUTE = "system.posix_acl_access"


def is_special_file(path: Path) -> bool:
    """Return whether `path` is a pipe, a socket or a device. Those are written in place."""
    return path.exists() and not (path.is_file() or path.is_dir())


@contextmanager
def write_atomically(target: Path) -> Iterator[Path]:
    """Yield a draft path that atomically replaces `target`, with its permissions, when the block succeeds."""
    if is_special_file(target):
        yield target
        return
    resolved_target = target.resolve()
    with create_staging_directory(resolved_target.parent) as directory:
        draft = directory / (target.name if target.suffix else resolved_target.name)  # encoders read the suffix
        yield draft
        if resolved_target.exists():
            _copy_permissions(resolved_target, draft)
        draft.replace(resolved_target)


@contextmanager
def create_staging_directory(parent: Path) -> Iterator[Path]:
    """Yield a locked temporary directory in `parent`.

    The first call for each `parent` removes the unlocked draft directories that killed processes left there.
    """
    _remove_stale_draft_directories(parent.resolve())
    while True:
        directory = parent / f"{_DRAFT_PREFIX}{token_hex(8)}"
        with ExitStack() as cleanup:
            try:
                directory.mkdir(mode=0o700)
            except OSError as error:
                raise OSError(error.errno, error.strerror, str(parent)) from None
            try:
                descriptor = os.open(directory, os.O_RDONLY)
            except FileNotFoundError:
                continue  # another process removed it as stale before it was locked
            cleanup.callback(os.close, descriptor)
            cleanup.callback(shutil.rmtree, directory, ignore_errors=True)
            with suppress(OSError):  # NFS cannot lock a directory, so no process removes it as stale either
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            if directory.exists():
                yield directory
                return


@cache
def _remove_stale_draft_directories(parent: Path) -> None:
    for directory in parent.glob(f"{_DRAFT_PREFIX}*"):
        if _DRAFT_NAME.fullmatch(directory.name):
            with suppress(OSError), ExitStack() as cleanup:
                descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
                cleanup.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(directory)


def _copy_permissions(source: Path, destination: Path) -> None:
    """Copy the mode and, where the process and the file system allow it, the group, owner and ACL."""
    status = source.stat()
    for owner_id, group_id in ((-1, status.st_gid), (status.st_uid, -1)):
        with suppress(OSError):
            os.chown(destination, owner_id, group_id)
    if hasattr(os, "getxattr"):
        with suppress(OSError):
            os.setxattr(destination, _ACL_ATTRIBUTE, os.getxattr(source, _ACL_ATTRIBUTE))
    if destination.stat().st_mode != status.st_mode:  # FAT has one mode for all files, and may reject chmod
        destination.chmod(stat.S_IMODE(status.st_mode))


@contextmanager
def open_csv(
    target: Path, columns: Iterable[str], *, spreadsheet_values: Iterable[object] = (), delimiter: str = ","
) -> Iterator[RowWriter]:
    """Write the header and yield a function that appends rows.

    The file starts with a byte order mark if any string in `spreadsheet_values` is not ASCII: without the mark,
    Excel decodes UTF-8 as a code page.
    """
    has_byte_order_mark = any(isinstance(value, str) and not value.isascii() for value in spreadsheet_values)
    with (
        write_atomically(target) as draft,
        draft.open("a", newline="", encoding="utf-8", errors="backslashreplace") as file,
    ):
        if has_byte_order_mark:
            file.write("\ufeff")
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerow(columns)
        yield writer.writerows


def write_csv(
    target: Path, columns: Sequence[str], rows: Iterable[Row], *, spreadsheet_values: Iterable[object] = ()
) -> None:
    """Write `rows` atomically, escaping text that a spreadsheet would evaluate as a formula."""
    with open_csv(target, columns, spreadsheet_values=spreadsheet_values) as write_rows:
        write_rows([escape_formula(row[column]) for column in columns] for row in rows)


def write_spreadsheet_csv(target: Path, columns: Sequence[str], get_rows: Callable[[], Iterable[Row]]) -> None:
    """Call `get_rows` twice, to choose the encoding and then to write, so that rows need not fit in memory."""
    values = (row[column] for row in get_rows() for column in columns)
    write_csv(target, columns, get_rows(), spreadsheet_values=values)


def escape_invalid_unicode(name: str) -> str:
    """Escape the surrogates in a non-UTF-8 file name, which JSON and fonts cannot represent."""
    return name.encode(errors="backslashreplace").decode()


def escape_formula(value: Any) -> Any:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(tuple("=+-@\t\r\n")) else value
