"""A release that changes the schema increments FORMAT_VERSION, and must still pass these tests."""

import csv
import json
import sqlite3
from contextlib import closing

import pytest

from edge.core.errors import InputError
from edge.journal.archive import archive_lots
from edge.journal.database import open_journal
from edge.journal.records import (
    ITEM_COLUMN_BY_FIELD,
    ITEM_COLUMNS,
    OBSERVATION_COLUMNS,
    ItemRow,
    LotSetup,
    list_columns,
)
from edge.journal.schema import FORMAT_VERSION
from edge.journal.writer import Journal
from support.journals import LOT_SETUP, open_journal_with_lots, query_rows
from support.paths import FIXTURES_DIRECTORY


def restore_journal(path, version=1):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript((FIXTURES_DIRECTORY / f"journal-format-{version}.sql").read_text("utf-8"))
    return path


def test_schema_changes_only_with_the_format_version(tmp_path):
    open_journal_with_lots(tmp_path / "new", 0).close(1)
    schema_query = "SELECT type, name, sql FROM sqlite_master ORDER BY name"
    assert query_rows(tmp_path / "new", schema_query) == query_rows(
        restore_journal(tmp_path / "frozen", FORMAT_VERSION), schema_query
    )


def test_format_1_is_reported_completely_and_not_modified(tmp_path, edge_command):
    before = restore_journal(tmp_path / "j").read_bytes()
    belt, hanger, shelf = lots = json.loads(
        edge_command("report", "j", "--json", "--csv", "rows.csv", "--html", "page.html").stdout
    )["lots"]
    assert [(lot["machine"], lot["state"], lot["by_outcome"], lot["by_grade"]) for lot in lots] == [
        ("belt", "closed", {"sorted": 1, "stopped": 4}, {"S": 1, "M": 2, "L": 2}),
        ("hanger", "cut off", {"sorted": 5}, {"S": 2, "M": 2, "L": 1}),
        ("shelf", "closed", {"growing": 2, "ready": 1, "picked": 2}, {"M": 3}),
    ]
    assert [lot["sizes"]["mean_mm"] for lot in lots] == [42.32, 31.65, 41.59]
    assert (belt["name"], belt["started_at"]) == ("Größe 1", "2027-01-04T14:22:12.713+00:00")
    assert [(fault["name"], fault["time_s"], fault["reset_s"]) for fault in belt["faults"]] == [
        ("estop", 3.2004, 5.2004)
    ]
    first, change = belt["setups"]
    assert first["recipe"] == "S: under 25 mm; M: from 25 to 45 mm; L: above 45 mm"
    assert first["model"].startswith("mushroom.onnx, SHA-256 5495fc11")
    assert "camera 280 mm up, focal length 440 px" in first["calibration"]
    assert first["software"] == "edge-grader 0.1.0"
    assert change == {"time_s": 6.4025, "machine": "belt, 4 x 65 mm, set to 200 mm/s"}
    assert (hanger["events"]["channel_full"], shelf["events"]["picture"]) == (2, 3)
    with (tmp_path / "rows.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 15
    cells = [rows[5][name] for name in ("time", "grade", "diameter_mm", "hanger", "channel", "along_mm")]
    assert cells == ["2027-01-04 14:22:19", "S", "20.54", "12", "1", "1190.9"]
    assert "Größe 1" in (tmp_path / "page.html").read_text("utf-8")
    assert (tmp_path / "j").read_bytes() == before


def test_migration_keeps_every_value_and_gives_the_current_schema(tmp_path):
    path = restore_journal(tmp_path / "j")
    tables = [name for (name,) in query_rows(path, "SELECT name FROM sqlite_master WHERE type = 'table'")]
    expected = {table: query_rows(path, f"SELECT * FROM {table}") for table in tables}
    expected["items"] = [(*row, None) for row in expected["items"]]
    open_journal(path, write=True).close()
    assert {table: query_rows(path, f"SELECT * FROM {table}") for table in tables} == expected
    assert query_rows(path, "SELECT * FROM pragma_user_version, pragma_integrity_check") == [(FORMAT_VERSION, "ok")]
    schema_query = "SELECT type, name, sql FROM sqlite_master ORDER BY name"
    current_path = restore_journal(tmp_path / "current", FORMAT_VERSION)
    assert query_rows(path, schema_query) == query_rows(current_path, schema_query)


def test_failed_migration_leaves_format_1(tmp_path):
    path = restore_journal(tmp_path / "j")
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("CREATE TABLE feature_values (note)")
    with pytest.raises(InputError, match="feature_values already exists"):
        open_journal(path, write=True)
    assert query_rows(path, "SELECT count(*), user_version FROM items, pragma_user_version") == [(15, 1)]
    assert not query_rows(path, "SELECT name FROM pragma_table_info('items') WHERE name = 'features'")


def test_line_resumes_format_1_and_its_lots_can_be_archived(tmp_path):
    path = restore_journal(tmp_path / "j")
    columns = ", ".join(f"items.{name}" for name in ITEM_COLUMNS if name != "features")
    query = f"SELECT id, lot, {columns}, observations.* FROM items JOIN observations ON item = id ORDER BY id"
    before = query_rows(path, query)
    shelf = Journal(path, LotSetup('{"machine": "shelf"}', {}, []), 0, resume=True, is_simulated=True)
    (cap, diameter_mm), *others = query_rows(
        path, "SELECT id, diameter_mm FROM items WHERE lot = 3 AND ended_s IS NULL ORDER BY number"
    )
    assert (shelf.lot.id, shelf.read_state(), diameter_mm, len(others)) == (3, {"format": 1}, 41.7, 2)
    assert query_rows(path, f"SELECT time_s FROM observations WHERE item = {cap} ORDER BY number") == [
        (1.64,),
        (3601.66,),
        (7201.64,),
    ]
    shelf.close(1)
    open_journal_with_lots(path, 2).close(1)
    assert archive_lots(path, tmp_path / "old", keep_count=1)[:2] == ([1, 2, 3], 15)
    assert query_rows(tmp_path / "old", query) == before
    assert query_rows(path, "SELECT lot, sum(count) FROM counts GROUP BY 1") == [(4, 2)]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (None, "not a database. Check the name"),
        ("PRAGMA application_id = 0", "not an Edge Grader journal"),
        (f"PRAGMA user_version = {FORMAT_VERSION + 1}", "from a newer release.*Upgrade"),
        ("DROP TABLE setups", "lost its table setups"),
        ("DROP TRIGGER item_added", "lost its trigger item_added"),
    ],
)
def test_invalid_file_is_rejected_unchanged(tmp_path, change, cause):
    path = tmp_path / "j"
    if change:
        with closing(sqlite3.connect(restore_journal(path))) as connection:
            connection.execute(change)
    else:
        path.write_text("my notes " * 200)
    before = path.read_bytes()
    for operation in (
        open_journal,
        lambda path: Journal(path, LOT_SETUP, 0),
        lambda path: archive_lots(path, tmp_path / "old", 0),
    ):
        with pytest.raises(InputError, match=cause):
            operation(path)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == {path: before}


def test_row_fields_map_to_every_stored_column(tmp_path):
    path = restore_journal(tmp_path / "j", FORMAT_VERSION)
    for table, expected_columns in (
        ("items", ["id", "lot", *ITEM_COLUMNS]),
        ("observations", ["item", "number", *OBSERVATION_COLUMNS]),
    ):
        assert [
            name for (name,) in query_rows(path, f"SELECT name FROM pragma_table_info('{table}')")
        ] == expected_columns


@pytest.mark.parametrize("fields", [(*ItemRow._fields, "weight_g"), ItemRow._fields[:-1]], ids=["unknown", "missing"])
def test_unmapped_row_field_is_an_error(fields):
    with pytest.raises(TypeError, match=r"weight_g|features_json"):
        list_columns(fields, ITEM_COLUMN_BY_FIELD)
