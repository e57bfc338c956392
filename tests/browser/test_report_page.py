"""The HTML report at phone and desktop widths."""

from contextlib import closing
from itertools import pairwise

import pytest

from edge.config.load import load_machine
from edge.journal.database import open_journal
from edge.journal.records import ItemRow, LotSetup
from edge.journal.writer import Journal
from edge.tools.reporting.page import render_html_report
from edge.tools.reporting.summary import summarise_lots
from support.journals import create_completed_job

DAY_S = 86_400
READ_TICKS_JS = """
const readBoxes = (chart) => [...chart.querySelectorAll(".tick")].map((tick) => tick.getBoundingClientRect());
return [...document.querySelectorAll(".chart")].map((chart) => readBoxes(chart).filter((box) => box.width));
"""
FIND_CUT_CELLS_JS = """
const isCut = (cell) => cell.getBoundingClientRect().right > cell.closest(".wide").getBoundingClientRect().right + 1;
return [...document.querySelectorAll("td, th")].filter(isCut).map((cell) => cell.textContent);
"""


def write_journal(path):
    """Write a belt's lot of several days, and a shelf's lot whose three days of images took 5 s to process."""
    journal = Journal(path, LotSetup(load_machine("sim-belt").model_dump_json(), {}, ["cap"]), 0, name="Grower " * 14)
    for index in range(300):
        journal.record_sort_job(create_completed_job(900 * index, "SML"[index // 100], 18 + index / 7))
    journal.log_event(5, "fault", name="camera_stalled", message="The camera sent no frame. Check its cable.")
    journal.close(4 * DAY_S)
    journal = Journal(path, LotSetup(load_machine("sim-shelf").model_dump_json(), {}, ["cap"]), 0)
    for index, outcome in enumerate(["growing", "ready", "picked", "lost"] * 9):
        time_s = 7200 * index - 10 * DAY_S
        cap = ItemRow(index + 1, time_s, outcome, "M" if index else None, "cap", 1, 25 + index / 2, "outline")
        journal.record_item_changes([(cap._replace(ended_s=time_s + 60), [])])
    for days_ago in (10, 7):
        journal.log_event(1, "picture", taken_s=-days_ago * DAY_S)
    journal.close(5)


@pytest.fixture(scope="module")
def report(page, tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    write_journal(directory / "j")
    with closing(open_journal(directory / "j")) as journal:
        (directory / "j.html").write_text(render_html_report("j", summarise_lots(journal, [1, 2], is_locked=False)))
    page.open_url((directory / "j.html").as_uri())
    return page


@pytest.mark.parametrize("width_px", [320, 360, 390, 700, 1280])
def test_axis_labels_are_apart_and_no_table_is_cut(report, width_px):
    report.set_viewport(width_px, 800)
    charts = report.run_script(READ_TICKS_JS)
    assert len(charts) == 5
    for boxes in charts:
        assert len(boxes) >= 2 and boxes[0]["left"] >= 0 and boxes[-1]["right"] <= width_px
        assert all(first["right"] < second["left"] for first, second in pairwise(boxes))
    assert report["thead"].is_displayed() == (width_px == 1280)  # otherwise each cell has its own heading
    assert report.run_script(FIND_CUT_CELLS_JS) == []
    assert report.run_script("return document.documentElement.scrollWidth") <= width_px


def test_shelf_report_spans_its_images_and_explains_its_terms(report):
    text = " ".join(report["#lot-2"].text.split())
    assert "pictures over 3.0 days" in text and report.read_texts("[data-heading=Lasted]") == ["4.0 days", "3.0 days"]
    assert "harvest size 40 mm" in text and "a cap is ready from 40 mm" in text
    assert "lost No longer tracked" in text and "(no grade) The picture's edge cut the cap" in text
