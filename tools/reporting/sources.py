"""Opens the journals of one report, and summarises their selected lots."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from edge.core.errors import InputError
from edge.core.file_writing import escape_invalid_unicode
from edge.journal.database import get_error_remedy, open_journal
from edge.journal.writer_lock import is_writer_locked

from .summary import LotSummary, UnknownLotError, select_lot_ids, summarise_lots

MAX_JOURNAL_COUNT = 200  # each holds up to three file descriptors


class ReportSource(NamedTuple):
    connection: sqlite3.Connection
    lots: Sequence[LotSummary]


def open_sources(paths: Sequence[Path], selectors: Sequence[str], resources: ExitStack) -> dict[Path, ReportSource]:
    """Open each distinct file in `resources`. With several, each lot names its `journal`.

    A selector applies to every journal, and must match a lot in at least one.
    """
    paths = list({path.resolve(): path for path in paths}.values())
    if len(paths) > MAX_JOURNAL_COUNT:
        raise InputError(f"A report takes up to {MAX_JOURNAL_COUNT} journals. Give fewer.")
    sources = {}
    errors_by_selector: dict[str, list[UnknownLotError]] = {selector: [] for selector in selectors}
    for path in paths:
        with translate_sqlite_errors(path):
            connection = resources.enter_context(closing(open_journal(path)))
            lot_ids = set() if selectors else set(select_lot_ids(connection, ()))
            for selector, errors in errors_by_selector.items():
                try:
                    lot_ids.update(select_lot_ids(connection, [selector]))
                except UnknownLotError as error:
                    errors.append(error)
            lots = summarise_lots(connection, sorted(lot_ids), is_locked=is_writer_locked(path))
        if len(paths) > 1:
            lots = [lot | {"journal": escape_invalid_unicode(str(path))} for lot in lots]
        sources[path] = ReportSource(connection, lots)
    for selector, errors in errors_by_selector.items():
        if len(errors) == len(paths):
            raise errors[0] if len(paths) == 1 else InputError(f"No journal has a lot {selector!r}. Check --lot.")
    _check_lots_are_distinct(sources)
    return sources


def merge_lots(sources: Sequence[ReportSource]) -> list[LotSummary]:
    """Return one journal's lots in ID order, or those of several in order of their start."""
    lots = [lot for source in sources for lot in source.lots]
    return sorted(lots, key=lambda lot: datetime.fromisoformat(lot["started_at"])) if len(sources) > 1 else lots


@contextmanager
def translate_sqlite_errors(journal_name: Path | str) -> Iterator[None]:
    """Raise an SQLite error as an InputError that names the journal and the remedy."""
    try:
        yield
    except sqlite3.Error as error:
        raise InputError(f"Cannot use {journal_name}: {error}. {get_error_remedy(error)}") from error


def _check_lots_are_distinct(sources: dict[Path, ReportSource]) -> None:
    """Raise InputError if two files hold the same lot, as a journal and its backup do."""
    path_by_lot: dict[tuple[int, str, str], Path] = {}
    for path, source in sources.items():
        for lot in source.lots:
            if (other := path_by_lot.setdefault((lot["id"], lot["name"], lot["started_at"]), path)) != path:
                raise InputError(
                    f"Lot {lot['id']} is in both {other} and {path}, so its items would be counted twice. "
                    "Leave out the copy."
                )
