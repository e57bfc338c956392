"""The overwrite check that every command runs on its output files before it does any work.

An existing file is replaced only if it is empty, if its content identifies it as an earlier output of the same
command, or with --overwrite. A journal and the command's inputs are never replaced.
"""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from edge.core.errors import InputError
from edge.core.file_writing import is_special_file

Recognizer = Callable[[Path], bool]

_SQLITE_MAGIC = b"SQLite format 3\0"
_WAL_MAGICS = (b"\x37\x7f\x06\x82", b"\x37\x7f\x06\x83")
_SQLITE_SIDECAR_SUFFIXES = ("-wal", "-shm", "-journal")
_DESCRIPTOR_PREFIXES = ("/dev/std", "/dev/fd/", "/proc/self/fd/")


class Output(NamedTuple):
    path: Path | None  # None if the option was not given
    is_own: Recognizer  # whether an existing file is this command's earlier output of the same kind


def check_outputs(
    outputs: Iterable[Output],
    inputs: Iterable[Path | None],
    *,
    overwrite: bool,
    journal: Path | None = None,
    directories: Iterable[Path | None] = (),
) -> None:
    """Raise InputError unless every output may be written. Creates and changes nothing.

    `journal` is a journal that the command appends to. The caller creates `directories` after this check.
    """
    recognizers = [(path, is_own) for path, is_own in outputs if path]
    check_targets([*(path for path, _ in recognizers), journal], inputs, directories)
    for path, is_own in recognizers:
        if is_special_file(path):
            continue
        directory = _find_existing_ancestor(path.resolve().parent)
        if not os.access(directory, os.W_OK | os.X_OK):
            raise InputError(f"Cannot write {path}: no write permission for {directory}. Choose another path.")
        if not path.exists():
            continue
        if _is_sqlite_file(path):
            raise _create_journal_error(path)
        if overwrite or not path.stat().st_size:
            continue
        if str(path).startswith(_DESCRIPTOR_PREFIXES):
            raise InputError(
                f"{path} is redirected to {path.resolve()}, and writing would replace its content. "
                "Redirect with > instead of >>, or append through a pipe: | cat >> FILE"
            )
        if not is_own(path):
            raise InputError(
                f"Writing would replace {path}, which is not recognised as an earlier output of this command. "
                "Choose another path, or pass --overwrite to replace it."
            )


def check_targets(
    targets: Iterable[Path | None], inputs: Iterable[Path | None], directories: Iterable[Path | None] = ()
) -> None:
    """Validate the paths without reading content. This suffices for a journal, which validates its own content."""
    new_directories: set[Path] = set()
    for directory in filter(None, directories):
        if not (ancestor := _find_existing_ancestor(directory.resolve())).is_dir():
            raise InputError(f"Cannot write in {directory}: {ancestor} is not a directory. Choose another path.")
        new_directories |= {directory.resolve(), *directory.resolve().parents}
    used_identities = {_get_identity(path) for path in inputs if path}
    for target in filter(None, targets):
        if (identity := _get_identity(target)) in used_identities:
            raise InputError(f"Writing {target} would replace another file of this same command. Choose another path.")
        used_identities.add(identity)
        if target.is_dir() or target.resolve() in new_directories:
            raise InputError(f"Cannot write {target}: it is a directory. Choose another path.")
        if not (target.parent.is_dir() or target.parent.resolve() in new_directories):
            raise InputError(f"Cannot write {target}: there is no directory {target.parent}. Choose another path.")
        if _is_sqlite_sidecar(target.resolve()):
            raise _create_journal_error(target)


def read_prefix(path: Path, byte_count: int) -> bytes:
    with path.open("rb") as file:
        return file.read(byte_count)


def _get_identity(path: Path) -> object:
    """Return the device and inode, or else the resolved path. A case-insensitive file has several names."""
    if path.is_file():
        status = path.stat()
        return status.st_dev, status.st_ino
    return path.resolve()


def _find_existing_ancestor(path: Path) -> Path:
    return next(candidate for candidate in (path, *path.parents) if candidate.exists())


def _is_sqlite_file(path: Path) -> bool:
    """Match any SQLite file: a new journal's application ID, or all of its content, may still be in its WAL."""
    prefix = read_prefix(path, len(_SQLITE_MAGIC))
    return prefix.startswith((_SQLITE_MAGIC, *_WAL_MAGICS)) or os.path.isfile(f"{path.resolve()}-wal")  # noqa: PTH113


def _is_sqlite_sidecar(path: Path) -> bool:
    databases = (Path(str(path).removesuffix(end)) for end in _SQLITE_SIDECAR_SUFFIXES if path.name.endswith(end))
    return any(database.is_file() and _is_sqlite_file(database) for database in databases)


def _create_journal_error(path: Path) -> InputError:
    return InputError(
        f"{path} belongs to a journal or another SQLite database, which is never replaced, even with --overwrite. "
        "Choose another path."
    )
