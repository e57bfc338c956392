"""The journal's writer: ordering, roll-ups, locking and durability."""

import random
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from edge.config.load import changed
from edge.control.sort_job import Outcome
from edge.core.errors import InputError, MachineFault
from edge.journal.database import PAGE_BYTES, WAL_SIZE_LIMIT_BYTES, open_journal
from edge.journal.records import ITEM_COLUMNS, OBSERVATION_COLUMNS, ItemRow, ObservationRow
from edge.journal.schema import ROLLUP_TABLES
from edge.journal.writer import Journal
from edge.sim import run as sim
from support.journals import LOT_SETUP, create_completed_job, query_rows
from support.paths import PROJECT_DIRECTORY
from support.stubs import create_sort_job

LOT_NAME = "Tuesday'); DROP TABLE items;--"


def write_lot(path):
    journal = Journal(path, LOT_SETUP, now_s=1, name=LOT_NAME)
    job = create_sort_job(250, "M", 33.5)
    job.outcome = Outcome.SORTED
    job.lane = 2
    journal.record_sort_job(job)
    journal.log_event(3, "unseen_belt", length_mm=12)
    return journal


def test_rows_are_written_by_step_and_can_be_read_concurrently(tmp_path):
    path = tmp_path / "größe #1?.sqlite"
    journal = write_lot(path)
    with closing(open_journal(path)) as reader:
        assert not reader.execute("SELECT * FROM items").fetchall()
        journal.step(2)
        (item,) = reader.execute("SELECT time_s, outcome, grade, diameter_mm, size_from, lane, along_mm FROM items")
        assert tuple(item) == (1.5, "sorted", "M", 33.5, "outline", 2, 250)
        assert tuple(reader.execute("SELECT item, number, diameter_mm FROM observations").fetchone()) == (1, 1, 33.5)
        assert list(map(tuple, reader.execute("SELECT time_s, detail FROM events"))) == [
            (0, '{"simulated": false}'),
            (2, '{"length_mm": 12}'),
        ]
        assert reader.execute("SELECT name FROM lots").fetchone()[0] == LOT_NAME
        assert reader.execute("PRAGMA user_version").fetchone()[0] == 2
    journal.close(9)


def test_a_second_run_adds_a_lot(tmp_path):
    for _ in range(2):
        write_lot(tmp_path / "j").close(9)
    with closing(open_journal(tmp_path / "j")) as reader:
        assert [tuple(row) for row in reader.execute("SELECT id, lot FROM items")] == [(1, 1), (2, 2)]


@pytest.mark.parametrize("name", [None, "Bay 7"])
def test_lot_start_is_corrected_after_a_clock_jump(tmp_path, monkeypatch, name):
    journal = Journal(tmp_path / "j", LOT_SETUP, 0, name=name)
    real_time = time.time
    started_at = journal.lot.started_at + timedelta(days=1)
    monkeypatch.setattr(time, "time", lambda: real_time() + 86_400)
    for now_s in (20, 21):
        journal.record_sort_job(create_completed_job(now_s))
        journal.step(now_s)
    journal.close(30)
    ((stored_name, stored_at),) = query_rows(tmp_path / "j", "SELECT name, started_at FROM lots")
    stored_at = datetime.fromisoformat(stored_at)
    assert abs(stored_at - started_at) < timedelta(seconds=2)
    assert stored_name == (name or f"{stored_at:%Y-%m-%d %H:%M:%S}")
    assert query_rows(tmp_path / "j", "SELECT time_s, kind FROM events") == [(0, "origin"), (20, "clock_jump")]
    assert query_rows(tmp_path / "j", "SELECT time_s FROM items") == [(20,), (21,)]


def test_a_new_lot_and_a_new_recipe_take_effect_in_queue_order(tmp_path):
    journal = write_lot(tmp_path / "j")
    journal.change_setup(4, '{"grades": []}')
    assert journal.start_lot(5, " Bay\t7 ").id == 2
    journal.log_event(6, "stop")
    journal.close(9)
    assert query_rows(tmp_path / "j", "SELECT id, name, ended_s FROM lots") == [(1, LOT_NAME, 4), (2, "Bay 7", 4)]
    assert query_rows(tmp_path / "j", "SELECT lot, time_s FROM events") == [(1, 0), (1, 2), (2, 0), (2, 1)]
    changed = '{"grades": []}'
    assert query_rows(tmp_path / "j", "SELECT lot, time_s, config FROM setups") == [
        (1, 0, "{}"),
        (1, 3, changed),
        (2, 0, changed),
    ]


def test_persistent_items_are_updated_and_read_back_after_a_restart(tmp_path):
    small, other = (ItemRow(number, 0, "growing", "S", "cap", 0.9, 20, "outline") for number in (1, 2))
    observations = [ObservationRow(time_s, 5, 6, 40, 20, "cap", 0.9) for time_s in (0, 60)]
    journal = Journal(tmp_path / "j", LOT_SETUP, 100, resume=True)
    journal.record_item_changes([(small, observations[:1]), (other, observations[:1])], state={"pictures": 1})
    journal.close(150)
    journal = Journal(tmp_path / "j", LOT_SETUP, 7, resume=True)
    assert (journal.lot.id, journal.lot.to_lot_time_s(7)) == (1, 50)
    assert journal.read_state() == {"pictures": 1}
    grown = small._replace(grade="M", diameter_mm=30)
    journal.record_item_changes([(grown, observations[1:]), (other._replace(outcome="picked", ended_s=60), [])])
    journal.step(8)
    stored = query_rows(journal.path, f"SELECT {', '.join(ITEM_COLUMNS)} FROM items ORDER BY number")
    assert stored == [grown, other._replace(outcome="picked", ended_s=60)]
    stored = query_rows(
        journal.path, f"SELECT {', '.join(OBSERVATION_COLUMNS)} FROM observations ORDER BY item, number"
    )
    assert stored == [*observations, observations[0]]
    journal.close(9)
    counts = query_rows(tmp_path / "j", "SELECT outcome, grade, count FROM counts WHERE count")
    assert counts == [("growing", "M", 1), ("picked", "S", 1)]


def test_rollups_match_the_rows_after_external_changes(tmp_path):
    rng = random.Random(0)
    journal = Journal(tmp_path / "j", LOT_SETUP, 0)
    for _ in range(600):
        grade, size_mm = rng.choice(["S", "M", None]), rng.choice([None, round(rng.uniform(5, 70), 2)])
        outcome = rng.choice(["sorted", "late", "picked"])
        journal.record_item_changes(
            [(ItemRow(rng.randint(1, 300), rng.uniform(-9, 200), outcome, grade, "cap", 1, size_mm, "box"), [])]
        )
    journal.close(9)
    with closing(sqlite3.connect(tmp_path / "j")) as other, other:
        other.execute("DELETE FROM items WHERE number % 7 = 0")
        other.execute("UPDATE items SET grade = 'L', diameter_mm = diameter_mm + 3 WHERE number % 5 = 0")
    for name, (keys, sums) in ROLLUP_TABLES.items():
        columns = ", ".join([*keys.values(), *(f"sum({term})" for term in sums.values())])
        expected = query_rows(
            tmp_path / "j", f"SELECT lot, {columns} FROM items GROUP BY {', '.join(keys.values())}".replace("@", "")
        )
        assert query_rows(tmp_path / "j", f"SELECT * FROM {name} WHERE count") == expected != []


def test_second_writer_is_rejected_and_the_first_continues(tmp_path):
    journal = write_lot(tmp_path / "j")
    with pytest.raises(InputError, match="A line is writing"):
        write_lot(tmp_path / "j")
    journal.step(2)
    journal.close(9)
    assert query_rows(tmp_path / "j", "SELECT lot, number FROM items") == [(1, 1)]
    assert [file.name for file in tmp_path.iterdir()] == ["j"]


def test_moved_journal_is_a_fault_until_it_is_restored(tmp_path):
    journal = write_lot(tmp_path / "j")
    (tmp_path / "j").rename(tmp_path / "away")
    with pytest.raises(MachineFault, match="moved or deleted"):
        journal.step(2)
    (tmp_path / "away").rename(tmp_path / "j")
    journal.step(3)
    assert query_rows(tmp_path / "j", "SELECT count(*) FROM items") == [(1,)]
    journal.close(9)


def test_invalid_entry_does_not_discard_other_entries(tmp_path):
    journal = write_lot(tmp_path / "j")
    journal.log_event(2, "bug", what=object())
    journal.record_sort_job(create_completed_job(3))
    with pytest.raises(TypeError):
        journal.step(3)
    journal.close(9)
    assert query_rows(tmp_path / "j", "SELECT number FROM items") == [(1,), (2,)]


def test_torn_log_write_loses_only_whole_commits(tmp_path):
    journal = Journal(tmp_path / "j", LOT_SETUP, 0)
    log_ends = []
    assert journal._connection.execute("PRAGMA synchronous").fetchone()[0] == 2  # each commit is synced
    for second in range(8):
        for _ in range(5):
            journal.record_sort_job(create_completed_job(second))
        assert journal.step(second) <= second + 0.5
        log = (tmp_path / "j-wal").read_bytes()
        # Frames from before the start-up checkpoint have another salt. It is 8 bytes into a 24-byte frame header.
        log_ends.append(log.rindex(log[16:24]) + 16 + PAGE_BYTES)
    assert len(log) == WAL_SIZE_LIMIT_BYTES or sys.platform != "linux"
    for commit_count, end in enumerate(log_ends[:-1], 1):
        shutil.copy(tmp_path / "j", copy := tmp_path / f"copy{commit_count}")
        torn_offset = end + commit_count * PAGE_BYTES // 2
        Path(f"{copy}-wal").write_bytes(log[:torn_offset] + random.Random(0).randbytes(512) + log[torn_offset + 512 :])
        assert query_rows(copy, "PRAGMA integrity_check") == [("ok",)]
        assert query_rows(copy, "SELECT count(*), (SELECT sum(count) FROM counts) FROM items") == [
            (5 * commit_count,) * 2
        ]
    journal.close(9)


def test_no_rollback_file_is_created(tmp_path):
    (tmp_path / "j-journal").symlink_to("no/such/directory")  # so making one would fail
    for _ in range(2):
        write_lot(tmp_path / "j").close(9)
    assert (tmp_path / "j-journal").is_symlink()
    assert query_rows(tmp_path / "j", "SELECT count(*) FROM lots") == [(2,)]
    assert query_rows(tmp_path / "j", "SELECT * FROM pragma_page_size, pragma_auto_vacuum") == [(PAGE_BYTES, 2)]


def test_killed_line_leaves_a_consistent_journal():
    """Only the benchmark limits how much is lost, since that depends on how busy the machine is."""
    script = PROJECT_DIRECTORY / "benchmarks/kills.py"
    command = [sys.executable, script, "--kills", "4", "--most-lost-s", "inf"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "4 kills, all journals consistent" in result.stdout


def test_a_cameras_password_is_not_stored(machine, tmp_path):
    source = {"driver": "gstreamer", "pipeline": "rtspsrc location=rtsp://me:hunter2@camera", "lock_exposure": False}
    config = changed(machine, camera={"source": source})
    sim.simulate(config, sim.make_plant(config, 0.1), journal_path=tmp_path / "j")
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert (b"gstreamer" in stored, b"hunter2" in stored) == (True, False)
