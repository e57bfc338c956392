"""Journals after a kill: a copy without its log, an interrupted archive, and a shutdown during inference."""

import shutil
import subprocess
import sys
import threading

import pytest

from edge.core import clock
from edge.core.errors import InputError
from edge.inference import loading
from edge.journal.archive import archive_lots
from edge.journal.database import get_missing_log_warning
from edge.sim import run as sim
from support.journals import open_journal_with_lots, query_rows

KILLED_ARCHIVE = """
import os, sys
from pathlib import Path
from edge.journal import archive

directory, stage = Path(sys.argv[1]), sys.argv[2]
sync = archive._sync_path
archive._sync_path = lambda path: os._exit(9) if stage == "renamed" and path == directory else sync(path)
archive.archive_lots(directory / "j", directory / "old", 1, lambda _, note: note == stage and os._exit(9))
"""


def test_a_copy_without_its_log_names_the_missing_file(tmp_path):
    journal = open_journal_with_lots(tmp_path / "j", 5)
    shutil.copy(tmp_path / "j", tmp_path / "copy")
    for _ in range(2):  # the first reader creates an empty log
        assert "copy-wal is missing" in get_missing_log_warning(tmp_path / "copy")
    shutil.copy(tmp_path / "j-wal", tmp_path / "copy-wal")
    assert query_rows(tmp_path / "copy", "SELECT count(*) FROM items") == [(5,)]
    journal.close(1)


def test_a_copy_that_lacks_only_its_newest_rows_gets_a_warning(tmp_path, edge_command):
    journal = open_journal_with_lots(tmp_path / "j", 5)
    journal._connection.execute("PRAGMA wal_checkpoint")
    shutil.copy(tmp_path / "j", tmp_path / "copy")
    assert get_missing_log_warning(tmp_path / "j") is None
    assert "copy-wal is missing" in edge_command("report", "copy").stderr
    journal.close(1)
    assert get_missing_log_warning(tmp_path / "j") is None


@pytest.mark.parametrize("stage", ["copying", "renamed", "removing"])
def test_rerunning_a_killed_archive_completes_it_and_leaves_no_temporary_file(tmp_path, edge_command, stage):
    open_journal_with_lots(tmp_path / "j", 1200, 5).close(1)
    assert subprocess.run([sys.executable, "-c", KILLED_ARCHIVE, tmp_path, stage]).returncode == 9
    result = edge_command("archive", "j", "old")
    assert result.returncode == 0
    assert ("removed 700 items" if stage == "removing" else "1,200") in result.stdout
    assert "Nothing to move" not in result.stdout
    assert sorted(path.name for path in tmp_path.iterdir()) == ["j", "old"]
    assert [query_rows(tmp_path / name, "SELECT count(*) FROM items") for name in ("j", "old")] == [[(5,)], [(1200,)]]


def test_another_journal_with_the_same_lot_ids_is_not_accepted_as_the_copy(tmp_path):
    open_journal_with_lots(tmp_path / "j", 20, 5).close(1)
    open_journal_with_lots(tmp_path / "other", 19).close(1)
    with pytest.raises(InputError, match="exists already"):
        archive_lots(tmp_path / "j", tmp_path / "other", 1)
    assert query_rows(tmp_path / "j", "SELECT count(*) FROM items") == [(25,)]


def test_shutdown_waits_for_a_tracker_update_that_outlasts_the_join(machine, monkeypatch):
    monkeypatch.setattr(clock, "JOIN_TIMEOUT_S", 0)
    calls = []
    is_updating, is_flushed = threading.Event(), threading.Event()

    def drive(line, _finished):
        pipeline = line.vision.pipeline
        update_tracks, flush = pipeline.update_tracks, pipeline.flush

        def update_tracks_slowly(*arguments):
            is_updating.set()
            is_flushed.wait(0.5)
            calls.append("update")
            return update_tracks(*arguments)

        def record_flush():
            calls.append("flush")
            is_flushed.set()
            return flush()

        pipeline.update_tracks, pipeline.flush = update_tracks_slowly, record_flush
        sim.run_line(line, is_updating.is_set)

    sim.simulate(
        machine, sim.make_plant(machine, 5), realtime=True, detector=loading.open_detector(machine), drive=drive
    )
    assert calls == ["update", "flush"]


def test_an_archive_is_written_through_a_symbolic_link(tmp_path):
    open_journal_with_lots(tmp_path / "j", 4).close(1)
    (tmp_path / "usb").mkdir()
    (tmp_path / "old").symlink_to("usb/old")
    archive_lots(tmp_path / "j", tmp_path / "old", 0)
    assert (tmp_path / "old").is_symlink()
    assert query_rows(tmp_path / "usb/old", "SELECT count(*) FROM items") == [(4,)]
