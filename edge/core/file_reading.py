"""Size-limited reading of user-supplied files and directories. docs/commands.md lists the limits."""

import json
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path

from edge.core.errors import InputError

KB = 1 << 10
MB = 1 << 20
# Created by macOS, Synology, Windows and Linux. The first three contain files with image suffixes.
_SYSTEM_DIRECTORIES = frozenset({"__macosx", "@eadir", "$recycle.bin", "system volume information", "lost+found"})


def check_file(path: Path, max_bytes: int) -> None:
    """Raise InputError unless `path` is a regular file of at most `max_bytes`.

    The file is not opened, because opening a FIFO blocks.
    """
    try:
        status = path.stat()
    except OSError as error:
        raise create_read_error(path, error) from None
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"{path} is a directory, a pipe or a device, not a file. Check the name.")
    if status.st_size > max_bytes:
        limit = f"{max_bytes // MB} MB" if max_bytes >= MB else f"{max_bytes // KB} KB"
        raise InputError(f"{path} is over {limit}, the limit for a file of its kind. Check that it is the right one.")


def read_bytes(path: Path, max_bytes: int) -> bytes:
    check_file(path, max_bytes)
    try:
        return path.read_bytes()
    except OSError as error:
        raise create_read_error(path, error) from None


def read_text(path: Path, max_bytes: int) -> str:
    return decode_text(read_bytes(path, max_bytes), str(path))


def decode_text(content: bytes, name: str) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, with or without a byte order mark. Code pages cannot be detected."""
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{name}:{line} is not UTF-8 text. Save it as UTF-8.") from None


def create_read_error(path: Path | str, error: OSError) -> InputError:
    return InputError(f"Cannot read {path}: {error.strerror}.")


def raise_listing_error(error: OSError) -> None:
    """Raise `error` as an InputError. An `on_error` callback for `walk_directory`."""
    raise create_read_error(error.filename, error)


def is_hidden(name: str) -> bool:
    """Return whether `name` is a dotfile or an operating system's metadata directory."""
    return name.startswith(".") or name.lower() in _SYSTEM_DIRECTORIES


def walk_directory(
    root: Path, on_error: Callable[[OSError], None] | None = None, skip: Path | None = None
) -> Iterator[tuple[Path, list[str]]]:
    """Yield each directory under `root` with its file names, omitting hidden entries and the directory `skip`.

    Symbolic links are followed unless they lead to an ancestor. Without `on_error`, unreadable directories are omitted.
    """
    excluded_by_path = {os.fspath(root): {root.resolve(), skip and skip.resolve()}}
    for parent, directories, names in os.walk(root, onerror=on_error, followlinks=True):
        excluded = excluded_by_path.pop(parent)
        paths = {name: os.path.join(parent, name) for name in sorted(directories) if not is_hidden(name)}  # noqa: PTH118
        resolved_paths = {name: Path(path).resolve() for name, path in paths.items()}
        directories[:] = [name for name in paths if resolved_paths[name] not in excluded]
        excluded_by_path |= {paths[name]: excluded | {resolved_paths[name]} for name in directories}
        yield Path(parent), [name for name in names if not is_hidden(name)]
