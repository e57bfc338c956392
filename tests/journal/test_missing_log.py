"""A journal that was copied without its write-ahead log."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from edge.core.errors import InputError
from edge.journal.archive import archive_lots
from edge.journal.database import get_missing_log_warning, open_journal
from support.journals import open_journal_with_lots, query_rows


def copy_before_checkpoint(path, copy_path):
    """Copy the main file of a journal that is open for writing, and whose log has never been checkpointed."""
    with closing(open_journal(path, write=True)):
        shutil.copy(path, copy_path)


@pytest.fixture
def copy_path(tmp_path):
    """A copy in which every lot is closed, because the killed run's lot was only in the log."""
    open_journal_with_lots(tmp_path / "j", 5, 3).close(1)
    copy_before_checkpoint(tmp_path / "j", tmp_path / "copy")
    return tmp_path / "copy"


@pytest.mark.parametrize(
    "use_journal",
    [
        lambda path: open_journal(path).close(),
        lambda path: archive_lots(path, path.with_name("old"), 1),
        lambda path: open_journal_with_lots(path, 1).close(1),
    ],
    ids=["read", "archive", "write"],
)
def test_every_use_warns_once(copy_path, caplog, use_journal):
    use_journal(copy_path)
    assert len(caplog.messages) == 1 and "copy-wal is missing" in caplog.messages[0]


@pytest.mark.parametrize("command", ["report", "growth"])
def test_a_command_prints_the_warning_once(copy_path, edge_command, command):
    assert edge_command(command, copy_path).stderr.count("copy-wal is missing") == 1


def test_a_copy_without_rows_is_refused_by_a_reader_and_recorded_by_a_writer(tmp_path, caplog):
    copy_before_checkpoint(tmp_path / "j", tmp_path / "copy")
    for _ in range(2):  # the first reader creates an empty log
        with pytest.raises(InputError, match="copy-wal is missing"):
            open_journal(tmp_path / "copy")
    open_journal_with_lots(tmp_path / "copy", 1).close(1)
    ((detail,),) = query_rows(tmp_path / "copy", "SELECT detail FROM events WHERE kind = 'log_missing'")
    assert "copy-wal is missing" in detail and "copy-wal is missing" in caplog.text


@pytest.mark.parametrize("mode", ["ro", "rw"])
def test_a_close_with_a_reader_attached_raises_no_warning(tmp_path, mode):
    journal = open_journal_with_lots(tmp_path / "j", 5)
    with closing(sqlite3.connect(f"file:{tmp_path / 'j'}?mode={mode}", uri=True)) as reader:
        reader.execute("SELECT * FROM lots").fetchall()
        journal.close(1)
    shutil.copy(tmp_path / "j", tmp_path / "copy")
    assert get_missing_log_warning(tmp_path / "j") is get_missing_log_warning(tmp_path / "copy") is None
    assert query_rows(tmp_path / "copy", "SELECT count(*) FROM items") == [(5,)]

    journal = open_journal_with_lots(tmp_path / "j", 2)
    shutil.copy(tmp_path / "j", tmp_path / "later")
    journal.close(1)
    assert "later-wal is missing" in get_missing_log_warning(tmp_path / "later")
    assert query_rows(tmp_path / "later", "SELECT id FROM lots") == [(1,), (2,)]
