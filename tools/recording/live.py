"""`edge grade` on a live source: each row is written as soon as its item is graded."""

import csv
import os
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from edge.config.schema import Config
from edge.config.stream_url import StreamUrl, is_url, parse_stream_url
from edge.core.detections import Detector
from edge.core.file_writing import Row, escape_formula, is_special_file
from edge.core.item import Item
from edge.measurement.camera_model import TravelDirection
from edge.pipeline.streams import StreamGrader
from edge.sources.stream import StreamReader

from ..common.item_labels import format_item_label
from ..common.item_table import ItemTable
from .results import COLUMNS, GradingResult, create_position_fields

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def parse_live_address(argument: str) -> StreamUrl | Path | None:
    """Return the URL or the camera device that `argument` names, or None if it names a file."""
    if is_url(argument):
        return parse_stream_url(argument)
    return Path(argument) if re.fullmatch(r"/dev/(video\d+|v4l/.+)", os.path.realpath(argument)) else None


@contextmanager
def handle_stop_signals(stop: Callable[[], None]) -> Iterator[None]:
    """Call `stop` on Ctrl-C, SIGTERM or SIGHUP, instead of raising in the middle of a frame. `nohup` still applies."""
    with ExitStack() as cleanup:
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                if number != signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:
                    cleanup.callback(signal.signal, number, signal.signal(number, lambda *_: stop()))
        yield


class LiveRowWriter:
    """Writes rows to a CSV file, in place and flushed, and to stdout. A write error is stored, and loses no row."""

    def __init__(self, table: ItemTable, target: Path | None, *, prints_rows: bool) -> None:
        self._table = table
        self._target = target
        self._prints_rows = prints_rows and not (target and is_special_file(target))  # which may be stdout
        self._file = target.open("w", newline="", encoding="utf-8", errors="backslashreplace") if target else None
        self._is_ascii = True
        self.error_message: str | None = None
        self._write_values(list(table.columns))

    def write_row(self, row: Row, description: str) -> None:
        self._write_values([escape_formula(row[column]) for column in self._table.columns])
        if self._prints_rows:
            try:
                print(f"{row['item']:>5}  {row['time_s']:8.2f} s  {description}", flush=True)
            except OSError:
                if not self._file:
                    raise
                self._prints_rows = False  # the terminal has closed, and the file still needs its rows

    def close(self) -> None:
        """Close the file, and rewrite it if a write failed or its text needs a byte order mark."""
        if self._file is None or self._target is None:
            return
        try:
            with suppress(OSError):  # it flushes again what already failed
                self._file.close()
            if (self.error_message or not self._is_ascii) and not is_special_file(self._target):
                self._table.write_csv(self._target)
                self.error_message = None
        except OSError as error:
            self._store_error(error)

    def _write_values(self, values: list[object]) -> None:
        self._is_ascii = self._is_ascii and all(str(value).isascii() for value in values)
        if self._file and not self.error_message:
            try:
                csv.writer(self._file).writerow(values)
                self._file.flush()
            except OSError as error:
                self._store_error(error)

    def _store_error(self, error: OSError) -> None:
        self.error_message = f"{self._target} is incomplete: {error.strerror}. Check the disk's free space."


def grade_stream(
    reader: StreamReader,
    config: Config,
    detector: Detector,
    travel: TravelDirection | None,
    *,
    csv_path: Path | None,
    prints_rows: bool,
    on_frame: Callable[[], object],
    on_item: Callable[[Item], object],
) -> GradingResult:
    """Grade until the stream ends or a signal stops it. `csv_path` is not touched before the first frame."""
    table = ItemTable(COLUMNS, config)
    with handle_stop_signals(reader.interrupt):
        grader = StreamGrader(reader, config, detector, travel)
        if sys.stderr.isatty():
            print(f"Grading {reader.name}. Press Ctrl-C to finish.", file=sys.stderr)
        with closing(LiveRowWriter(table, csv_path, prints_rows=prints_rows)) as writer:
            for number, item in enumerate(grader.stream_items(on_frame), 1):
                row = table.add_item(item, create_position_fields(number, item, grader.inspector))
                writer.write_row(row, format_item_label(item, config.grades, item.class_name))
                on_item(item)
                if writer.error_message:
                    reader.stop_receiving()
    errors = [message for message in (writer.error_message, reader.loss_message) if message]
    return GradingResult(table, grader.inspector, grader.list_warnings(), errors, 2 if writer.error_message else 1)
