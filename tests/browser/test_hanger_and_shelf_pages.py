"""The pages of a hanger line and of a shelf, on a phone."""

from collections import Counter
from contextlib import closing
from dataclasses import replace

import cv2
import numpy as np
import pytest

from edge.journal.database import open_journal
from edge.tools.reporting.page import render_html_report
from edge.tools.reporting.summary import summarise_lots
from support.panel_server import serve_panel, wait_until, write_config

READY_COLOUR = "#2ee67a"
READ_LAYOUT_JS = "return [...document.querySelectorAll('.card, button')].map(e => e.getBoundingClientRect().y)"
READ_GRADE_COLOURS_JS = """
const entries = [...document.querySelectorAll(arguments[0])];
return Object.fromEntries(entries.map(e => [e.textContent, getComputedStyle(e).getPropertyValue("--colour")]));
"""
RECORD_PICK_LABELS_JS = """
const fillText = CanvasRenderingContext2D.prototype.fillText;
window.labels = {};
CanvasRenderingContext2D.prototype.fillText = function (text, x, y) {
  const { actualBoundingBoxLeft: left, actualBoundingBoxRight: right } = this.measureText(text);
  if (this.canvas.id === "preview") labels[text] = [[x - left, y], [x + right, y]];
  return fillText.call(this, text, x, y);
};
"""


def test_hanger_counts_each_channel_and_its_page_does_not_jump(page, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "edge.integrations.panel.server.SHUTDOWN_GRACE_S", 3
    )  # on a loaded machine the browser polls late
    with serve_panel(write_config(tmp_path, "sim-hanger"), time_scale=20) as line:
        assert line.send_command("recipe", name="Coarse") == line.send_command("start") == (200, None)
        wait_until(lambda: line.get_status()["count"] > 8)
        line.stop_and_wait()
        line.time_scale = 1
        page.open_url(line.url, 360, 640)
        page.wait_for_text("#warnings", "Channel 2 (M) is full")
        counts = Counter(
            channel for (channel,) in line.query_rows("SELECT channel FROM items WHERE outcome = 'sorted'")
        )
        expected_counts = [str(counts[number]) for number in range(1, 6)]
        assert page.read_texts("#channels b") == expected_counts and len(counts) > 1
        assert page.read_texts("#channels .full small") == ["2 · M", "full"]
        colours = page.run_script(READ_GRADE_COLOURS_JS, ".grade span b")

        layout = page.run_script(READ_LAYOUT_JS)
        line.set_full_channels([])
        page.wait_for_text("#warnings", "No warnings")
        assert page.run_script(READ_LAYOUT_JS) == layout
        line.set_full_channels([1, 3, 5])
        page.wait_for_text("#warnings", "3 warnings")
        page["#warnings summary"].click()
        page.wait_for_text("#warning-list", "Channel 5 (L) is full, and is being skipped. Empty it.")
        assert page.run_script(READ_LAYOUT_JS) == layout and page.fits_phone_width()
    page.wait_for_text("#closed", "The program has closed")
    page.wait_for_offline_timeout()
    assert page["#state"].text == "Closed" and "may still be running" not in page["body"].text

    with closing(open_journal(line.journal_path)) as journal:
        report = render_html_report("j", summarise_lots(journal, [1], is_locked=False))
    (tmp_path / "report.html").write_text(report)
    page.open_url((tmp_path / "report.html").as_uri())
    assert page.read_texts("table:has([data-heading=Channel]) [data-heading=Sorted]") == expected_counts
    assert page.read_texts("[data-heading='Times full']") == ["1", "1", "1", "0", "1"]
    assert page.run_script(READ_GRADE_COLOURS_JS, ".legend").items() >= colours.items()


@pytest.fixture(scope="module")
def shelf(page, tmp_path_factory):
    with serve_panel(write_config(tmp_path_factory.mktemp("shelf"), "sim-shelf", ""), time_scale=10) as line:
        assert line.send_command("start") == (200, None)
        wait_until(lambda: line.get_status()["shelf"]["picks"])
        line.time_scale = 1
        page.open_url(line.url, 360, 640)
        wait_until(lambda: page.count_pixels("preview", READY_COLOUR))
        page.run_script(RECORD_PICK_LABELS_JS)
        yield line


@pytest.mark.parametrize("size_px", [(390, 750), (360, 640)])
def test_pick_numbers_are_on_their_own_caps_and_next_to_the_list(page, shelf, size_px):
    page.set_viewport(*size_px)
    page.driver.execute_async_script("setTimeout(arguments[0], 100); labels = {}")
    labels = wait_until(lambda: page.run_script("return Object.keys(labels).length && labels"))
    view, picks = shelf.get_body("/api/view"), shelf.get_status()["shelf"]["picks"]
    scale = page.get_box("#preview")["width"] / view["size_px"][0]
    outlines = {item["cap"]: np.float32(item["outline"]).reshape(-1, 2) * scale for item in view["items"]}
    assert len(labels) == len(picks)
    for rank, pick in enumerate(picks, 1):
        assert all(cv2.pointPolygonTest(outlines[pick["number"]], point, False) > 0 for point in labels[str(rank)])
    ready_area_px2 = sum(cv2.contourArea(outlines[pick["number"]]) for pick in picks)
    assert 0.4 < page.count_pixels("preview", READY_COLOUR) / ready_area_px2 <= 1
    assert page.read_texts("#pick-rows tr:first-child td")[:2] == ["1", f"#{picks[0]['number']}"]
    assert page.get_box("#pick-rows tr")["bottom"] < page.get_box("nav")["top"] and page.fits_phone_width()


def test_shelf_shows_due_caps_and_zooms_to_a_pick(page, shelf):
    assert "harvest size 40 mm" in page["#harvest"].text and "needs more pictures" in page["#due-note"].text
    assert not page["#belt"].is_displayed() and not page["#valve-test"].is_displayed()
    monitor = shelf.context.line.vision
    caps = list(monitor.snapshot.caps)
    indices = [index for index, cap in enumerate(caps) if cap.diameter_mm and not cap.ready][:3]
    for index, delay_h in zip(indices, (20, 30, 5), strict=True):  # a real forecast needs hours of images
        caps[index] = replace(caps[index], harvest_at=monitor.snapshot.taken_at + 3600 * delay_h)

    def inject_forecasts():
        monitor.snapshot = replace(monitor.snapshot, caps=tuple(caps))
        return page.read_texts("#due-rows button")

    assert wait_until(inject_forecasts) == [f"#{caps[index].number}" for index in indices[::-2]]
    assert all(":" in text for text in page.read_texts("#due-rows td:last-child"))
    assert page["#due-heading"].text == "Reaches 40 mm at about" and page.count_pixels("preview", "#ffc400")

    def read_preview():
        script = "const c = document.getElementById('preview'); return c.toDataURL()"
        return page.run_script(script)

    overview = read_preview()
    page.click_when_enabled("#pick-rows button")
    assert page.read_texts(".selected button") == ["1"] and read_preview() != overview
    page["#preview"].click()
    assert read_preview() == overview and page.read_console_errors() == []
