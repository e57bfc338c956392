import csv
import json
import os
import random
import shutil
from collections import Counter
from contextlib import closing
from datetime import datetime
from html.parser import HTMLParser
from statistics import fmean, pstdev

import pytest

from edge.config.load import load_moving_machine
from edge.core.errors import InputError
from edge.journal.database import WAL_SIZE_LIMIT_BYTES, open_journal
from edge.journal.records import ItemRow, LotSetup
from edge.journal.writer import Journal
from edge.journal.writer_lock import is_writer_locked
from edge.sim import run as sim
from edge.tools.common.recognizers import is_html_report
from edge.tools.reporting import rows as csv_rows
from edge.tools.reporting import summary
from edge.tools.reporting.charts import build_charts
from edge.tools.reporting.page import render_html_report
from edge.tools.reporting.terminal import format_report_lines
from support.journals import LOT_SETUP, create_completed_job, open_journal_with_lots

MARKUP_NAME = '=1+1"</title><script src="x">größe;菇,'


def read_summaries(path, *selectors):
    with closing(open_journal(path)) as journal:
        return summary.summarise_lots(
            journal, summary.select_lot_ids(journal, selectors), is_locked=is_writer_locked(path)
        )


def render_reports(lots):
    """Return the terminal report with whitespace collapsed. Also render the HTML, to cover it with the same lots."""
    index_count = 1 if len(lots) > 1 else 0
    assert render_html_report("j", lots).count("<article") == sum("grades" in lot for lot in lots) + index_count
    return " ".join(" ".join(format_report_lines(lots)).split())


def read_csv(path, **dialect):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, **dialect))


def test_summary_statistics_match_the_items(machine, tmp_path):
    rng = random.Random(0)
    journal = Journal(tmp_path / "j", LotSetup(machine.model_dump_json(), LOT_SETUP.model, ["cap"]), 0)
    sizes_mm = [round(rng.uniform(18, 60), 2) for _ in range(1000)]
    items = [
        (
            rng.uniform(0, 3590),
            "S" if diameter_mm < 25 else "M" if diameter_mm < 55 else None,
            diameter_mm,
            rng.choice(["sorted"] * 8 + ["late", "full"]),
        )
        for diameter_mm in sizes_mm
    ]
    for item in items:
        journal.record_sort_job(create_completed_job(*item))
    for time_s, length_mm in ((5, 700.5), (9, 800)):
        journal.log_event(time_s, "unseen_belt", length_mm=length_mm)
    journal.log_event(100, "fault", name="estop", message="Pressed.")
    journal.log_event(145, "reset", by="button")
    journal.log_event(900, "fault", name="slip", message="It slips.")
    journal.log_event(910, "panel_error", message="KeyError: 7")
    journal.log_event(920, "from_a_later_release")
    rules = [{"name": "S", "to_mm": 30}, {"name": "L", "above_mm": 30, "classes": ["cap"]}]
    changed_config = machine.model_dump(mode="json") | {
        "grades": rules,
        "recipes": [{"name": "Export", "grades": rules}],
    }
    journal.change_setup(1000, json.dumps(changed_config))
    journal.close(3600)

    (lot,) = read_summaries(tmp_path / "j")
    assert lot["by_outcome"] == Counter(outcome for *_, outcome in items)
    assert [grade["grade"] for grade in lot["grades"]] == ["S", "M", "L", None]
    for grade in lot["grades"]:
        grade_items = [item for item in items if item[1] == grade["grade"]]
        assert (grade["items"], grade["share_pct"]) == (len(grade_items), len(grade_items) / 10)
        assert grade["by_outcome"] == Counter(outcome for *_, outcome in grade_items)
        assert not grade_items or grade["sizes"]["mean_mm"] == round(
            fmean(diameter_mm for _, _, diameter_mm, _ in grade_items), 2
        )
    assert lot["sizes"]["deviation_mm"] == round(pstdev(sizes_mm), 2)
    assert {bar["from_mm"]: bar["items"] for bar in lot["histogram"]} == Counter(map(int, sizes_mm))
    sizes, throughput = build_charts(lot)
    assert (sizes.edge_labels[0], sum(map(sum, sizes.bars))) == ("18 mm", 1000)
    by_minute = Counter((int(time_s / 60), outcome == "sorted") for time_s, *_, outcome in items)
    assert throughput.bars == [[by_minute[minute, True], by_minute[minute, False]] for minute in range(60)]
    assert [(fault["name"], fault["reset_s"]) for fault in lot["faults"]] == [("estop", 145), ("slip", None)]
    assert lot["setups"][1] == {"time_s": 1000, "recipe": "S: to 30 mm; L: cap, above 30 mm (Export)"}
    for expected_text in (
        "unseen belt 1.5 m",
        "estop 45 s Pressed.",
        "M: from 25 to 45 mm",
        "280 mm up",
        "a.onnx",
        "(no grade)",
        "recipe S: to 30 mm",
        "last error KeyError: 7",
        "from a later release 1",
    ):
        assert expected_text in render_reports([lot])


def test_hanger_report_matches_the_simulation_records(tmp_path, edge_command):
    config = load_moving_machine("sim-hanger")
    run = sim.simulate(config, sim.make_plant(config, 3), journal_path=tmp_path / "j")
    (lot,) = json.loads(edge_command("report", "j", "--json", "--csv", "rows.csv").stdout)["lots"]
    assert (lot["machine"], lot["state"], lot["items"]) == ("hanger", "closed", run.score.fed)
    assert (tmp_path / "rows.csv").read_bytes().startswith(b"lot,lot_name,item,")
    rows = read_csv(tmp_path / "rows.csv")
    for row, record in zip(rows, run.records, strict=True):
        for column in ("outcome", "grade", "diameter_mm", "hanger", "channel"):
            assert row[column] == str(record[column] or "")
        elapsed = datetime.fromisoformat(row["time"]) - datetime.fromisoformat(lot["started_at"]).replace(tzinfo=None)
        assert elapsed.total_seconds() == pytest.approx(record["time_s"], abs=1.01)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["j", "rows.csv"]


def test_shelf_counts_each_cap_once_in_its_latest_state(tmp_path):
    journal = Journal(tmp_path / "j", LotSetup('{"machine": "shelf"}', {}, []), 0)
    caps = [ItemRow(number, 3600 * number - 90_000, "growing", "S", "cap", 1, 20, "outline") for number in range(1, 5)]
    journal.record_item_changes([(cap, []) for cap in caps])
    journal.record_item_changes([(caps[0]._replace(outcome="picked", grade="L", diameter_mm=50, ended_s=-100), [])])
    journal.record_item_changes([(caps[1]._replace(grade=None, diameter_mm=None), [])])
    journal.close(5)
    (lot,) = read_summaries(tmp_path / "j")
    assert (lot["by_outcome"], lot["by_grade"]) == ({"growing": 3, "picked": 1}, {"S": 2, "L": 1})
    sizes, appeared, picked = build_charts(lot)
    assert [sum(map(sum, chart.bars)) for chart in (sizes, appeared, picked)] == [3, 4, 1]
    assert (appeared.bars[0], picked.bars[-1]) == ([1], [1])
    assert "sorted" not in render_reports([lot]).lower()


def test_old_images_show_their_date_and_a_restart_is_not_a_reset(tmp_path):
    journal = Journal(tmp_path / "j", LotSetup('{"machine": "shelf"}', {}, []), 0)
    journal.record_item_changes([(ItemRow(1, -5 * 86_400, "growing", "S", "cap", 1, 20, "outline"), [])])
    for time_s, kind in enumerate(("fault", "start", "fault", "reset", "start")):
        journal.log_event(time_s, kind)
    journal.close(5)
    (lot,) = read_summaries(tmp_path / "j")
    assert f"{summary.convert_to_local_time(lot, -5 * 86_400):%d %b %H:%M}" in render_reports([lot])
    assert [fault["reset_s"] for fault in lot["faults"]] == [None, 3]


def test_names_are_escaped_in_html_csv_and_terminal(tmp_path, edge_command):
    config = {"grades": [{"name": MARKUP_NAME}], "camera": {"source": {"pipeline": "rtsp://a:secret@camera"}}}
    journal = Journal(tmp_path / "j", LotSetup(json.dumps(config), {"file": MARKUP_NAME}, []), 0, name=MARKUP_NAME)
    for number, name in enumerate(("@cap", "\x1b[2J\ncap"), 1):
        journal.record_item_changes(
            [(ItemRow(number, 1, "sorted", MARKUP_NAME, name, 0.5, 30.25, "box", across_mm=-3.5), [])]
        )
    journal.log_event(2, "fault", name=MARKUP_NAME, message=MARKUP_NAME)
    journal.start_lot(3, MARKUP_NAME)
    journal.close(4)
    stdout = edge_command("report", "j", "--csv", "rows.csv", "--decimal-comma", "--html", "page.html").stdout
    assert MARKUP_NAME in stdout
    assert "\x1b" not in stdout

    assert (tmp_path / "rows.csv").read_bytes().startswith(b"\xef\xbb\xbflot;")
    row = read_csv(tmp_path / "rows.csv", delimiter=";")[0]
    cells = [row[column] for column in ("lot_name", "grade", "class", "diameter_mm", "across_mm")]
    assert cells == [f"'{MARKUP_NAME}", f"'{MARKUP_NAME}", "'@cap", "30,25", "-3,5"]

    tags, texts = [], []
    parser = HTMLParser()
    html = (tmp_path / "page.html").read_text("utf-8")
    parser.handle_starttag = lambda *tag: tags.append(tag)
    parser.handle_data = texts.append
    parser.feed(html)
    assert texts.count(MARKUP_NAME) >= 7
    assert not {"script", "link", "img"} & {tag for tag, _ in tags}
    assert {value for _, pairs in tags for key, value in pairs if key in ("src", "href")} == {"#lot-1", "#lot-2"}
    tooltips = [value for _, pairs in tags for key, value in pairs if key == "title"]
    assert f"30 mm to 31 mm: {MARKUP_NAME} 2" in tooltips
    assert "secret" not in html + stdout


@pytest.mark.parametrize("lot_count", [0, 1, 2])
def test_html_report_is_recognised_as_own_output(tmp_path, lot_count):
    open_journal_with_lots(tmp_path / "j", 3, 4).close(9)
    html = render_html_report('"' * 255, read_summaries(tmp_path / "j")[:lot_count])
    (tmp_path / "page.html").write_text(html, "utf-8")
    assert is_html_report(tmp_path / "page.html")


def test_lots_are_selected_by_number_name_or_last(tmp_path):
    journal = Journal(tmp_path / "j", LOT_SETUP, 0, name="Bay 7")
    for name in ("3", "BAY 7", "2027"):
        journal.start_lot(0, name)
    journal.close(0)
    ids_by_selectors = {
        (): [1, 2, 3, 4],
        (" bay 7",): [1, 3],
        ("last", "2"): [2, 4],
        ("2027",): [4],
        ("id:3",): [3],
        ("name:3",): [2],
    }
    for selectors, expected_ids in ids_by_selectors.items():
        assert [lot["id"] for lot in read_summaries(tmp_path / "j", *selectors)] == expected_ids
    for selectors, cause in (("3", "id:3 or name:3"), ("9", r"no lot '9'.*4 \('2027'\)")):
        with pytest.raises(InputError, match=cause):
            read_summaries(tmp_path / "j", selectors)


def test_every_lot_has_its_totals_and_the_newest_their_detail(tmp_path):
    open_journal_with_lots(tmp_path / "j", *range(53)).close(9)
    lots = read_summaries(tmp_path / "j")
    assert [lot["items"] for lot in lots] == list(range(53))
    assert [lot["unseen_belt_mm"] for lot in lots if "grades" in lot] == list(range(3, 53))
    assert "Lot 53" in render_reports(lots)
    assert "items 0" in render_reports(read_summaries(tmp_path / "j", "1"))


def test_export_does_not_block_the_writer_or_grow_the_wal(tmp_path, monkeypatch):
    monkeypatch.setattr(csv_rows, "READ_BATCH_ROWS", 2)
    journal = open_journal_with_lots(tmp_path / "j", 100)

    def record_more_items(_fraction):
        for _ in range(10):
            journal.record_sort_job(create_completed_job(50))
            journal.step(50)

    journal._connection.execute("PRAGMA synchronous = OFF")  # for test speed only
    lots = read_summaries(tmp_path / "j")
    with closing(open_journal(tmp_path / "j")) as reader:
        csv_rows.write_items_csv([(reader, lots)], tmp_path / "rows.csv", record_more_items, use_decimal_comma=False)
    assert (lots[0]["state"], lots[0]["duration_s"], lots[0]["items"]) == ("open", 9.9, 100)
    assert [int(row["item"]) for row in read_csv(tmp_path / "rows.csv")] == list(range(1, 101))
    assert (tmp_path / "j-wal").stat().st_size <= WAL_SIZE_LIMIT_BYTES  # those 500 commits wrote more
    journal.close(60)


@pytest.mark.parametrize(("copied_names", "expected_count"), [(["j", "j-wal"], 7), (["j"], 0)])
def test_copy_of_an_open_journal_is_read_on_a_read_only_drive(tmp_path, monkeypatch, copied_names, expected_count):
    open_journal_with_lots(tmp_path / "j", 4).close(9)
    journal = open_journal_with_lots(tmp_path / "j", 7)
    (tmp_path / "usb").mkdir()
    for name in copied_names:
        shutil.copy(tmp_path / name, tmp_path / "usb")
    journal.close(9)
    monkeypatch.setattr(os, "access", lambda *_: False)  # root ignores file permissions
    lots = read_summaries(tmp_path / "usb/j")
    assert [(lot["items"], lot["state"]) for lot in lots] == [(4, "closed"), (expected_count, "cut off")]
    assert not (tmp_path / "usb/j-shm").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent"], "no journal at"),
        (["notes.txt"], "not a database"),
        (["short"], "malformed"),
        (["j", "--csv", "j"], "would replace"),
        (["j", "--html", "j-wal"], "would replace"),
        (["j", "--html", "notes.txt"], "would replace"),
    ],
)
def test_invalid_input_is_rejected_and_changes_no_file(tmp_path, edge_command, arguments, cause):
    open_journal_with_lots(tmp_path / "j", 300).close(9)
    (tmp_path / "notes.txt").write_text("my notes " * 200)
    (tmp_path / "short").write_bytes((tmp_path / "j").read_bytes()[:30_000])
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    result = edge_command("report", *arguments)
    assert (result.returncode, cause in result.stderr) == (2, True), result.stderr
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before
