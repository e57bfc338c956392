"""Simulated data never reaches a real machine's files or state, and every report identifies simulated lots."""

import csv
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from journal.test_journal_format import restore_journal

from edge.config.bundled import get_bundled_configs
from edge.config.load import changed, load_machine
from edge.core.errors import InputError
from edge.core.timing import StageTimers
from edge.inference import loading
from edge.integrations.collector.pseudo_labels import PseudoLabelStore
from edge.journal.archive import archive_lots
from edge.journal.database import open_journal
from edge.journal.lots import read_lot_origins
from edge.journal.records import LotSetup
from edge.journal.writer import Journal
from edge.runtime import factory
from edge.sim import run as sim
from edge.sim.shelf_plant import ShelfPlant
from edge.sim.shelf_run import simulate_shelf
from edge.tools.profiling import stages as bench_stages
from edge.tools.reporting.page import render_html_report
from edge.tools.reporting.summary import select_lot_ids, summarise_lots
from edge.tools.reporting.terminal import format_report_lines
from support.journals import create_completed_job, query_rows

SHELF_SETUP = LotSetup('{"machine": "shelf"}', {}, ["mushroom"])
BELT_SETUP = LotSetup('{"machine": "belt"}', {}, ["mushroom"])


def add_lot(path, *, is_simulated, setup=SHELF_SETUP, resume=False):
    journal = Journal(path, setup, 0, resume=resume, is_simulated=is_simulated)
    journal.record_sort_job(create_completed_job(1))
    journal.record_item_changes([], {"is_simulated": is_simulated})
    journal.close(1)
    return journal.lot_id


def add_released_lots(path, *events_by_lot):
    """Write lots as release 0.1.0 did, with no `origin` event. Each event is "KIND BY"."""
    for events in events_by_lot:
        journal = Journal(path, SHELF_SETUP, 0)
        for kind, source in map(str.split, events):
            journal.log_event(0, kind, by=source)
        journal.close(1)
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("DELETE FROM events WHERE kind = 'origin'")


def read_origins(path):
    with closing(open_journal(path)) as reader:
        return {lot_id: origin.value for lot_id, origin in read_lot_origins(reader).items()}


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def shelf_config():
    return changed(load_machine("sim-shelf"), camera={"width_px": 640, "height_px": 480})


@pytest.fixture(scope="module")
def shelf_detector(shelf_config):
    return loading.open_detector(shelf_config)


def run_simulation(config):
    sim.simulate(config, sim.make_plant(config, seconds=1))


def run_benchmark(config):
    stages = StageTimers()
    with bench_stages._open_benchmark_line(bench_stages.Workload(config), stages, 10, realtime=False) as (line, _):
        line.run(lambda: len(stages.exposure_to_decision.samples_s) >= 10)


@pytest.mark.parametrize("run", [run_simulation, run_benchmark])
def test_simulated_frames_neither_join_nor_evict_real_frames(tmp_path, monkeypatch, run):
    PseudoLabelStore(tmp_path / "frames", ["mushroom"], 1e6).add_frame(
        "20250211-080000-000-line", 1, b"x" * 200_000, ""
    )
    expected_files, saved_names, add_draft = read_files(tmp_path), [], PseudoLabelStore.add_frame
    monkeypatch.setattr(
        PseudoLabelStore,
        "add_frame",
        lambda self, name, *rest: saved_names.append(name) or add_draft(self, name, *rest),
    )
    run(changed(load_machine("sim-belt"), collect={"folder": tmp_path / "frames", "quota_mb": 0.25, "every_s": 0}))
    assert expected_files and saved_names  # the collector ran, so that timings include it
    assert read_files(tmp_path) == expected_files


def test_open_hardware_returns_real_hardware(shelf_config):
    with factory.open_hardware(changed(shelf_config, shelf={"lamp": None, "ready": None})) as hardware:
        assert not hardware.is_simulated


def test_a_simulated_pick_list_is_marked_and_can_be_replaced(shelf_config, shelf_detector, tmp_path):
    for _ in range(2):
        plant = ShelfPlant(shelf_config, 0.1)
        simulate_shelf(shelf_config, plant, tmp_path / "j", output_directory=tmp_path, detector=shelf_detector)
    assert json.loads((tmp_path / "pick-list.json").read_text())["simulated"] is True
    header, *cap_rows = csv.reader((tmp_path / "caps.csv").read_text().splitlines())
    assert header[-1] == "simulated" and {row[-1] for row in cap_rows} == {"yes"}
    assert read_origins(tmp_path / "j") == {1: "simulated", 2: "simulated"}


@pytest.mark.parametrize(
    ("directory_name", "cause"),
    [
        ("output", "is shelf.output"),
        ("link", "is shelf.output"),
        ("photos/trial", "within shelf.photos"),
        ("frames/images", "within collect.folder"),
        ("other_shelf", "not marked as simulated"),
        ("released_shelf", "not marked as simulated"),
    ],
)
def test_a_simulation_refuses_a_real_output_directory(shelf_config, shelf_detector, tmp_path, directory_name, cause):
    for name, pick_list in (("other_shelf", '{"pick": [], "simulated": false}'), ("released_shelf", '{"pick": []}')):
        (tmp_path / name).mkdir()
        (tmp_path / name / "pick-list.json").write_text(pick_list)
    (tmp_path / "link").symlink_to("output")
    directories = {"output": tmp_path / "output", "photos": tmp_path / "photos", "lamp": None}
    config = changed(shelf_config, shelf=directories, collect={"folder": tmp_path / "frames"})
    expected_files, plant = read_files(tmp_path), ShelfPlant(config, 0.1)
    with pytest.raises(InputError, match=cause):
        simulate_shelf(
            config, plant, tmp_path / "j", output_directory=tmp_path / directory_name, detector=shelf_detector
        )
    assert read_files(tmp_path) == expected_files


@pytest.mark.parametrize("is_simulated", [False, True])
@pytest.mark.parametrize("other_setup", [SHELF_SETUP, BELT_SETUP], ids=["shelf", "belt"])
def test_a_shelf_resumes_its_own_lot_behind_a_lot_of_the_other_origin(tmp_path, is_simulated, other_setup):
    path = tmp_path / "j"
    assert add_lot(path, is_simulated=is_simulated, resume=True) == 1
    assert add_lot(path, is_simulated=not is_simulated, setup=other_setup, resume=True) == 2
    journal = Journal(path, SHELF_SETUP, 0, resume=True, is_simulated=is_simulated)
    assert (journal.lot_id, journal.read_state()) == (1, {"is_simulated": is_simulated})
    with closing(open_journal(path)) as reader:
        assert [lot["state"] for lot in summarise_lots(reader, [1, 2], is_locked=True)] == ["open", "closed"]
        assert select_lot_ids(reader, ["last"]) == [1]
    assert journal.start_lot(1).id == 3
    journal.close(2)
    assert [origin == "simulated" for origin in read_origins(path).values()] == [
        is_simulated,
        not is_simulated,
        is_simulated,
    ]


def test_released_simulated_lots_are_recognised_and_not_resumed(tmp_path):
    path = restore_journal(tmp_path / "j")
    assert add_lot(path, is_simulated=False, resume=True) == 4
    assert read_origins(path) == {1: "simulated", 2: "simulated", 3: "simulated", 4: "real"}


def test_released_lots_are_classified_across_new_lot_and_resumption(tmp_path):
    lots = [
        (["start start-up"], "real"),
        (["start simulator"], "simulated"),
        (["new_lot panel"], "simulated"),
        (["new_lot panel", "start panel"], "simulated"),
        (["start button"], "real"),
        (["new_lot panel"], "real"),
        (["start simulator", "start start-up"], "mixed"),
        (["new_lot panel"], "real"),
        (["start simulator"], "simulated"),
    ]
    add_released_lots(tmp_path / "j", *(events for events, _ in lots))
    journal = Journal(tmp_path / "j", SHELF_SETUP, 0, resume=True)
    assert journal.lot_id == 8
    journal.start_lot(1)  # a real New lot whose predecessor by ID is simulated
    journal.log_event(1, "new_lot", by="panel")
    journal.close(2)
    assert list(read_origins(tmp_path / "j").values()) == [*(origin for _, origin in lots), "real"]


def test_archiving_keeps_the_newest_real_lot(tmp_path):
    for is_simulated in (True, False, False, True, True):
        add_lot(tmp_path / "j", is_simulated=is_simulated)
    archive_lots(tmp_path / "j", tmp_path / "old", keep_count=1)
    assert read_origins(tmp_path / "old") == {1: "simulated", 2: "real"}
    assert add_lot(tmp_path / "j", is_simulated=False, resume=True) == 3
    assert archive_lots(tmp_path / "j", tmp_path / "rest", keep_count=0).lots == [3, 4, 5]


def test_archiving_keeps_a_released_simulated_lot_recognisable(tmp_path):
    add_released_lots(tmp_path / "j", ["start simulator"], ["new_lot panel"])
    archive_lots(tmp_path / "j", tmp_path / "old", keep_count=1)
    assert (read_origins(tmp_path / "old"), read_origins(tmp_path / "j")) == ({1: "simulated"}, {2: "simulated"})


def test_every_report_identifies_the_simulated_lots(tmp_path, edge_command):
    for is_simulated in (False, True):
        add_lot(tmp_path / "j", is_simulated=is_simulated, setup=BELT_SETUP)
    lots = json.loads(edge_command("report", "j", "--json", "--csv", "items.csv").stdout)["lots"]
    assert [lot["simulated"] for lot in lots] == [False, True]
    header, *item_rows = csv.reader(Path(tmp_path, "items.csv").read_text().splitlines())
    assert (header[-1], [row[-1] for row in item_rows]) == ("simulated", ["no", "yes"])
    for render in (lambda lots: "\n".join(format_report_lines(lots)), lambda lots: render_html_report("j", lots)):
        assert "imulated" not in render(lots[:1])
        assert "Simulated lot 2" in render(lots[1:]) and "This lot is simulated" in render(lots[1:])
    table_rows = list(format_report_lines(lots))[2:4]
    assert [row.split()[6] for row in table_rows] == ["real", "simulated"]
    assert "simulated: 1 of the lots" in render_html_report("j", lots)
    assert json.loads(edge_command("archive", "j", "old", "--keep", "0", "--json").stdout)["simulated_lots"] == [2]


def test_a_line_without_grades_is_scored_and_reported(tmp_path):
    config = load_machine("sim-belt").model_copy(update={"grades": (), "gates": (), "end_of_belt": None, "recipes": ()})
    score = sim.simulate(config, sim.make_plant(config, seconds=1), journal_path=tmp_path / "j").score
    assert score.right_bin == score.fed > 10 and score.graded_pct == 100
    assert query_rows(tmp_path / "j", "SELECT grade, count(*) FROM items GROUP BY grade") == [(None, score.fed)]
    with closing(open_journal(tmp_path / "j")) as reader:
        lots = summarise_lots(reader, [1], is_locked=False)
    assert "(no grade)" in "\n".join(format_report_lines(lots)) and "(no grade)" in render_html_report("j", lots)


def test_the_real_output_directory_is_refused_without_suggesting_overwrite(tmp_path, edge_command):
    (tmp_path / "bed.yaml").write_text(get_bundled_configs()["sim-shelf"].read_text())
    directory = load_machine(tmp_path / "bed.yaml").shelf.output
    directory.mkdir()
    (directory / "growth.png").write_text("an image of the real shelf")
    assert "is shelf.output" in edge_command("simulate", "bed.yaml", "--output", directory).stderr


def test_archive_labels_lot_numbers_so_that_they_are_not_read_as_counts(tmp_path, edge_command):
    add_lot(tmp_path / "j", is_simulated=True)
    lines = [line.split() for line in edge_command("archive", "j", "old", "--keep", 0).stdout.splitlines()]
    assert ["lot", "numbers", "1"] in lines and ["simulated", "lot", "numbers", "1"] in lines
