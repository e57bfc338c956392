"""A disk that fills up: the warning, the fault, and recovery by archiving."""

import json
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from edge.config.load import changed
from edge.core.errors import InputError, MachineFault
from edge.journal import archive, disk_space
from edge.journal.archive import archive_lots
from edge.journal.writer import Journal
from edge.sim import run as sim
from edge.sim.troubles import Troubles
from support.journals import LOT_SETUP, create_completed_job, open_journal_with_lots, query_rows
from support.simulation import create_press_interval

MB = 1_000_000
TABLES = ("lots", "setups", "events", "items", "observations", "counts", "sizes", "periods")


@pytest.fixture
def disk(monkeypatch):
    disk = SimpleNamespace(free_bytes=20_000 * MB)
    monkeypatch.setattr(disk_space, "get_disk_space_bytes", lambda _: (disk.free_bytes, 32_000 * MB))
    return disk


@pytest.mark.parametrize("filled_by", ["journal", "another program"])
def test_warning_starts_eight_hours_ahead_and_states_the_time_left(tmp_path, disk, filled_by):
    monitor = disk_space.DiskSpaceMonitor(tmp_path / "j")
    warnings = {}
    for minute in range(1001):  # at 1 MB a minute, the reserve is reached in minute 1000
        disk.free_bytes = disk_space.RESERVE_BYTES + (1000 - minute) * MB
        monitor.update(60 * minute, minute * MB if filled_by == "journal" else 0)
        monitor.check_free_space()
        if monitor.warning:
            warnings[minute] = monitor.warning
            assert monitor.time_left_s == pytest.approx(60 * (1000 - minute))
    assert min(warnings) == pytest.approx(1000 - 8 * 60, abs=1)
    assert list(warnings) == list(range(min(warnings), 1001))
    assert "in about 5 hours" in warnings[690]
    assert "in about 40 minutes" in warnings[955]


def test_one_large_copy_causes_no_warning(tmp_path, disk):
    monitor = disk_space.DiskSpaceMonitor(tmp_path / "j")
    for minute in range(30):
        disk.free_bytes = (20_000 if minute < 7 else 5_000) * MB
        monitor.update(60 * minute, 0)
        assert monitor.warning is None


def test_line_warns_faults_and_can_be_reset_once_space_is_free(machine, tmp_path, disk):
    config = changed(machine, safety={"start_pin": 38})
    states = []
    # A reset while the disk is still full, a second reset, and a start.
    presses = [create_press_interval(time_s) for time_s in (4, 6, 6.5)]
    plant = sim.make_plant(config, 5, troubles=Troubles(start_button=presses))

    def drive(line, finished):
        def update_free_space():
            now_s = line.clock()
            disk.free_bytes = (20_000 if now_s < 1 or now_s > 5 else 150 if now_s < 3 else 49) * MB
            state = (line.interlock.state.value, bool(line.journal.warning))
            if state not in states[-1:]:
                states.append(state)
            return finished()

        sim.run_line(line, update_free_space)
        drive.outcome_counts = line.outcome_counts

    run = sim.simulate(config, plant, journal_path=tmp_path / "j", drive=drive)
    assert states[:3] == [("running", False), ("running", True), ("fault", True)]
    assert states[-3:] == [("fault", False), ("stopped", False), ("running", False)]
    events = query_rows(
        tmp_path / "j", "SELECT coalesce(json_extract(detail, '$.name'), kind) FROM events WHERE kind != 'glimpse'"
    )
    event_kinds = [kind for (kind,) in events if kind != "unseen_belt"]
    assert event_kinds == ["origin", "start", "disk_low", "disk_full", "reset", "disk_full", "reset", "start", "closed"]
    assert len(run.records) == drive.outcome_counts.total() > 80
    assert run.score.missed == 0


def test_line_does_not_start_on_a_full_disk(tmp_path, disk):
    disk.free_bytes = 10 * MB
    with pytest.raises(MachineFault, match=r"is full, with 10 MB left.*edge archive") as caught:
        Journal(tmp_path / "j", LOT_SETUP, 0)
    assert caught.value.name == "disk_full"


def test_archiving_requires_two_megabytes_free(tmp_path, disk):
    open_journal_with_lots(tmp_path / "j", 3, 3).close(1)
    disk.free_bytes = 0
    with pytest.raises(InputError, match="needs 2 MB free"):
        archive_lots(tmp_path / "j", tmp_path / "old", 1)
    disk.free_bytes = 2 * MB
    assert archive_lots(tmp_path / "j", tmp_path / "old", 1).lots == [1]


def test_failed_writes_are_retried_in_order_once_space_is_free(tmp_path):
    journal = open_journal_with_lots(tmp_path / "j", 3)
    journal._connection.execute("PRAGMA max_page_count = 1")  # SQLite then fails as on a full disk
    for number in range(200):
        journal.record_sort_job(create_completed_job(number))
    journal.start_lot(300)
    journal.record_sort_job(create_completed_job(301))
    for _ in range(2):
        with pytest.raises(MachineFault, match="is full") as caught:
            journal.step(302)
        assert caught.value.name == "disk_full"
    journal._connection.execute("PRAGMA max_page_count = 100000")
    journal.close(303)
    written = query_rows(tmp_path / "j", "SELECT lot, number, time_s FROM items ORDER BY id")
    assert written[3:] == [*((1, 4 + number, number) for number in range(200)), (2, 1, 1)]


def read_all_tables(*paths):
    return {
        table: sorted(row for path in paths for row in query_rows(path, f"SELECT * FROM {table}")) for table in TABLES
    }


def test_archiving_under_a_running_line_frees_space_and_loses_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "COPY_BATCH_ROWS", 700)
    path, archive_path = tmp_path / "j", tmp_path / "öld #1.sqlite"
    journal = open_journal_with_lots(path, 1500, 0, 900, 5)
    before = read_all_tables(path)
    with pytest.raises(InputError, match="A line is writing"):
        archive_lots(path, archive_path, keep_count=0)
    result = archive_lots(path, archive_path, keep_count=1, on_progress=lambda *_: journal.step(1))
    assert result[:2] == ([1, 2, 3], 2400)
    assert read_all_tables(path, archive_path) == before
    assert path.stat().st_size < archive_path.stat().st_size / 4
    journal.record_sort_job(create_completed_job(9))
    journal.close(10)
    assert query_rows(path, "SELECT lot, count(*) FROM items GROUP BY 1") == [(4, 6)]
    with pytest.raises(InputError, match="exists already"):
        archive_lots(path, archive_path, keep_count=0)
    assert archive_lots(path, tmp_path / "rest", keep_count=0).lots == [4]
    open_journal_with_lots(path, 1).close(1)
    assert query_rows(path, "SELECT id FROM lots") == [(5,)]  # lot IDs are never reused


@pytest.mark.parametrize("stage", ["copying", "removing"])
def test_an_interrupted_archive_is_finished_by_the_next(tmp_path, stage):
    def interrupt(_fraction, current_stage):
        if current_stage == stage:
            raise KeyboardInterrupt

    open_journal_with_lots(tmp_path / "j", 1200, 5).close(1)
    before = read_all_tables(tmp_path / "j")
    with pytest.raises(KeyboardInterrupt):
        archive_lots(tmp_path / "j", tmp_path / "first", 1, interrupt)
    archive_lots(tmp_path / "j", tmp_path / "second", 1)
    assert len(files := list(tmp_path.iterdir())) == 2
    assert read_all_tables(*files) == before


def test_nothing_is_deleted_if_the_copy_fails_verification(tmp_path, edge_command):
    open_journal_with_lots(tmp_path / "j", 20, 20, 5).close(1)
    assert json.loads(edge_command("archive", "j", "one", "--keep", 2, "--json").stdout)["items"] == 20
    with closing(sqlite3.connect(tmp_path / "j")) as connection, connection:
        connection.execute("UPDATE counts SET count = count + 1")
    result = edge_command("archive", "j", "two")
    assert (result.returncode, "Nothing was moved" in result.stderr) == (2, True)
    assert query_rows(tmp_path / "j", "SELECT count(*) FROM items") == [(25,)]
    assert not (tmp_path / "two").exists()
