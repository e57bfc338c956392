"""The panel's commands, restarts and access control in Chromium."""

import json
import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from math import inf
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from edge.core.errors import WatchdogTimeoutError
from edge.core.palette import GRADE_COLOURS
from edge.journal.database import open_journal
from support.panel_server import EXTRA_CONFIG_YAML, OPERATOR_TOKEN, serve_panel, wait_until, write_config

ORANGE = GRADE_COLOURS[1]
MARKUP = "<img src=x onerror=alert(1)>"


def test_operator_runs_a_belt_and_names_stay_text(page, tmp_path):
    with serve_panel(write_config(tmp_path, name_replacements={"M": MARKUP}), time_scale=1.5) as line:
        page.open_url(line.url)
        page.wait_for_text("#state", "Stopped")
        wait_until(lambda: page.count_pixels("preview", ORANGE) > 500)  # outlines of the second grade, while stopped
        page.click_when_enabled("#hands-clear")
        page.click_when_enabled("#fire")
        page.wait_for_text("#toast", "One pulse")
        wait_until(lambda: len(line.plant.coil_edge_times_s[11]) == 2)

        page["#lot-name"].send_keys(MARKUP, "\n")
        page.wait_for_text("#subtitle", f"lot {MARKUP} ·")
        page.click_when_enabled("#start")
        page.wait_for_text("#state", "Running")
        assert not page["#fire"].is_enabled() and not page["#start"].is_enabled()
        wait_until(lambda: page.count_pixels("histogram", ORANGE) > 100)
        page.click_when_enabled("#planes button[value='1']")
        wait_until(
            lambda: (
                "plane=1" in page.run_script("return performance.getEntriesByType('resource').map(r => r.name) + ''")
            )
        )
        page.click_when_enabled("#recipe option[value=Coarse]")
        page.click_when_enabled("#recipe-form button")
        page.wait_for_text("#grades", "under 40 mm")
        page.click_when_enabled("#speed")
        page.wait_for_text("#speed-form", "260 mm/s → 14")
        page.click_when_enabled("#speed-form button")
        page.wait_for_text("#speed-setpoint", "14")
        wait_until(lambda: line.context.line.conveyor.speed_setpoint_mm_s == pytest.approx(143, abs=3))
        page.click_when_enabled("#stop")
        page.wait_for_text("#state", "Stopped")

        grades = line.get_status()["grades"]
        expected = [text for grade in grades for text in (grade["name"], str(grade["count"] - grade["earlier_count"]))]
        assert page.read_texts("#grades b") == expected
        assert MARKUP in expected and page.run_script("return document.images.length") == 1
        assert page.read_console_errors() == []


def send_double_tap(page, selector, gap_s):
    """Tap twice at one screen position, whatever is there by the second tap."""
    wait_until(page[selector].is_enabled)
    box = page.run_script(
        "arguments[0].scrollIntoView({block: 'center'}); return arguments[0].getBoundingClientRect()", page[selector]
    )
    point = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2, "button": "left"}
    for click_count, pause_s in ((1, gap_s), (2, 0)):
        for event_type in ("mousePressed", "mouseReleased"):
            event = {"type": event_type, "clickCount": click_count, **point}
            page.driver.execute_cdp_cmd("Input.dispatchMouseEvent", event)
        time.sleep(pause_s)


def wait_for_debounce(page):
    """Wait on the page's own timers, which a busy computer delays along with the form's."""
    page.driver.execute_async_script("setTimeout(arguments[0], 1100)")


def count_lot_requests(page):
    return page.run_script("return lotRequestCount")


def open_page_and_count_lot_requests(page, url, *size_px):
    page.open_url(url, *size_px)
    page.wait_for_text("#state", "Stopped")
    page.run_script(
        "const send = fetch; window.lotRequestCount = 0;"
        "window.fetch = (url, options) => ((lotRequestCount += url === 'api/lot'), send(url, options));"
    )


def test_one_gesture_starts_one_lot(page, tmp_path):
    with serve_panel(write_config(tmp_path), time_scale=1) as line:
        open_page_and_count_lot_requests(page, line.url, 390, 750)
        for gap_s in (0.12, 0.25):
            page["#lot-name"].send_keys(f"Farm {gap_s}")
            send_double_tap(page, "#lot-form button", gap_s)
            page.wait_for_text("#current-lot", f"Farm {gap_s}")
            wait_for_debounce(page)
        page["#lot-name"].send_keys("Held key")
        for index in range(15):
            key = {"type": "keyDown", "key": "Enter", "text": "\r", "windowsVirtualKeyCode": 13}
            page.driver.execute_cdp_cmd("Input.dispatchKeyEvent", key | {"autoRepeat": index > 0})
            time.sleep(0.1)
        page.wait_for_text("#current-lot", "Held key")
        assert count_lot_requests(page) == 3 and page.read_console_errors() == []
    assert line.query_rows("SELECT name FROM lots WHERE id > 1") == [("Farm 0.12",), ("Farm 0.25",), ("Held key",)]


def test_unconfirmed_press_ends_no_lot(page, tmp_path):
    with serve_panel(write_config(tmp_path), time_scale=1) as line:
        assert line.send_command("lot", name=MARKUP) == (200, None)
        open_page_and_count_lot_requests(page, line.url, 390, 750)
        send_double_tap(page, "#lot-form button", 0.2)
        page.wait_for_text("#lot-question", f"End lot {MARKUP}, and begin a lot with no name?")
        assert page.fits_phone_width() and page.run_script("return document.elementFromPoint(300, 720).id") == "stop"
        page.click_when_enabled("#lot-cancel")

        page["#lot-name"].send_keys("Typed a minute ago")
        page.run_script("const now = performance.now.bind(performance); performance.now = () => now() + 60000")
        wait_for_debounce(page)  # the page is briefly offline after its clock has jumped
        page.click_when_enabled("#lot-form button")
        page.wait_for_text("#lot-question", "begin lot Typed a minute ago?")
        assert count_lot_requests(page) == 0
        send_double_tap(page, "#lot-confirm", 0.2)
        page.wait_for_text("#current-lot", "Typed a minute ago")
        wait_until(lambda: not page["#lot-confirmation"].is_displayed())

        page["#lot-name"].send_keys("First viewer")
        assert line.send_command("lot", name="Second viewer") == (200, None)
        page.wait_for_text("#current-lot", "Second viewer")
        page.click_when_enabled("#lot-form button")
        page.wait_for_text("#lot-question", "End lot Second viewer, and begin lot First viewer?")
        assert line.send_command("lot", name="Third viewer") == (200, None)
        wait_until(lambda: not page["#lot-confirmation"].is_displayed())
        assert count_lot_requests(page) == 1 and page.read_console_errors() == []
    expected = [MARKUP, "Typed a minute ago", "Second viewer", "Third viewer"]
    assert [name for (name,) in line.query_rows("SELECT name FROM lots WHERE id > 1")] == expected


@contextmanager
def run_until_killed(config_path, port=0):
    """Run `edge run --panel` in a subprocess, yield the panel's URL, and end the process with SIGKILL."""
    command = [sys.executable, Path(__file__).parents[1] / "support" / "real_run.py", "run", config_path, "--panel"]
    with subprocess.Popen(
        [*command, "--port", str(port)], stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            yield re.fullmatch(r"The panel is at (\S+)\n", process.stderr.readline())[1]
        finally:
            process.kill()


def wait_for_event(journal_path, kind):
    with closing(open_journal(journal_path)) as journal:
        wait_until(lambda: journal.execute("SELECT 1 FROM events WHERE kind = ?", (kind,)).fetchall())


def test_after_a_kill_the_settings_are_restored_and_a_notice_stays_until_dismissed(page, tmp_path):
    config_path, journal_path = write_config(tmp_path), tmp_path / "line.sqlite"
    with run_until_killed(config_path) as url:
        page.open_url(url)
        page.wait_for_text("#state", "Stopped")
        assert not page["#notice"].is_displayed()
        page["#lot-name"].send_keys(MARKUP, "\n")
        page.click_when_enabled("#recipe option[value=Coarse]")
        page.click_when_enabled("#recipe-form button")
        page.click_when_enabled("#speed")
        page.click_when_enabled("#speed-form button")
        page.wait_for_text("#speed-setpoint", "14")
        speed = page["#speed-setpoint"].text
        page.click_when_enabled("#start")
        wait_for_event(journal_path, "start")
    with run_until_killed(config_path, urlsplit(url).port):
        page.wait_for_text("#notice", f"Restored: recipe Coarse, speed {speed}, lot name {MARKUP}.")  # without a reload
        page.wait_for_text("#state", "Stopped")
        assert f"lot {MARKUP} · recipe Coarse" in page["#subtitle"].text and page["#speed-setpoint"].text == speed
        page.open_url(url, 390, 750)
        page.wait_for_text("#notice", "killed or lost power")
        assert page.fits_phone_width() and page.run_script("return document.images.length") == 1
        page.click_when_enabled("#dismiss")
        wait_until(lambda: not page["#notice"].is_displayed())
        page.open_url(url)
        page.wait_for_text("#state", "Stopped")
        assert not page["#notice"].is_displayed() and page.read_console_errors() == []


def test_on_a_phone_a_hanger_line_is_unlocked_and_a_fault_is_reset(page, tmp_path):
    with serve_panel(
        write_config(tmp_path, "sim-hanger", EXTRA_CONFIG_YAML + "panel: {token_file: token}"), time_scale=1
    ) as line:
        page.open_url(line.url, 390, 750)
        page.wait_for_text("#state", "Locked")
        page["#stop"].click()
        page.wait_for_text("#toast", "The panel is locked, and needs its token. Use the machine's own stop.")
        page["#token"].send_keys("not-the-token\n")
        page.wait_for_text("#toast", "not this panel's token")
        page["#token"].send_keys(f"{OPERATOR_TOKEN}\n")
        page.wait_for_text("#warnings", "Channel 2 (M) is full")
        assert (page.driver.current_url, page.driver.get_cookies()) == (line.url, [])
        page.click_when_enabled("#start")
        page.wait_for_text("#state", "Running")
        page.run_script("scrollTo(0, 600)")
        assert page.fits_phone_width() and page.run_script("return document.elementFromPoint(300, 720).id") == "stop"

        line.estop_intervals.append((-inf, inf))
        page.wait_for_text("#fault", "The emergency stop is pressed")
        assert not page["#start"].is_enabled() and page.fits_phone_width()
        page.click_when_enabled("#reset")
        page.wait_for_text("#toast", "still pressed")
        line.estop_intervals.clear()
        page.click_when_enabled("#reset")
        page.wait_for_text("#state", "Stopped")
        assert not page["#fault"].is_displayed()


def test_fatal_fault_stays_visible_after_the_process_exits(page, tmp_path, monkeypatch):
    # On a loaded machine the browser polls late.
    monkeypatch.setattr("edge.integrations.panel.server.SHUTDOWN_GRACE_S", 3)
    with serve_panel(write_config(tmp_path), time_scale=1) as line:
        page.open_url(line.url)
        page.wait_for_text("#state", "Stopped")
        line.context.line.latch_fault(WatchdogTimeoutError("Vision has hung. Check the camera.", "vision_hung"))
    page.wait_for_text("#state", "Closed")
    page.wait_for_offline_timeout()
    assert not page["#offline"].is_displayed()
    assert "must be started again\nVision has hung. Check the camera." in page["#fault"].text
    assert not page["#reset"].is_displayed()


@contextmanager
def serve_other_site(directory):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=directory)) as site:
        threading.Thread(target=site.serve_forever, args=(0.05,)).start()
        try:
            yield f"http://127.0.0.1:{site.server_port}/"
        finally:
            site.shutdown()


def test_cross_site_page_can_neither_send_commands_nor_embed_the_panel(page, tmp_path):
    with serve_panel(write_config(tmp_path), time_scale=1) as line, serve_other_site(tmp_path) as site:
        (tmp_path / "index.html").write_text(
            f"<iframe src={line.url}></iframe><form method=post enctype=text/plain action={line.url}api/start></form>"
        )
        page.open_url(site)
        for mode in ("no-cors", "cors"):
            options = {"method": "POST", "mode": mode, "body": "{}", "headers": {"Content-Type": "application/json"}}
            page.run_script("return fetch(...arguments).then(() => 0, () => 0)", f"{line.url}api/start", options)
        page.driver.switch_to.frame(0)
        assert page.run_script("return document.getElementById('stop')") is None
        page.driver.switch_to.default_content()
        page.run_script("document.forms[0].submit()")
        wait_until(lambda: "Cross-site requests are not allowed" in page.driver.page_source)
        page.open_url(f"http://rebound.test:{line.port}/")
        assert "host name is not allowed" in page.driver.page_source
    assert "start" not in [kind for kind, _ in line.read_events()]


def test_simulate_serves_the_panel_and_an_unresponsive_line_shows_as_offline(page, tmp_path):
    config = write_config(tmp_path, extra_yaml="safety: {watchdog_ms: 10000}")
    command = [sys.executable, "-m", "edge.tools", "simulate", config, "--panel", "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            page.open_url(re.fullmatch(r"The panel is at (\S+)\n", process.stderr.readline())[1])
            page.wait_for_text("#title", "line (simulated)")
            process.send_signal(signal.SIGSTOP)  # like an unplugged cable: requests hang instead of failing
            page.wait_for_text("#offline", "It may still be running")
            assert page["#state"].text == "No connection" and not page["#lot-form button"].is_enabled()
            assert page["main"].value_of_css_property("filter") == "grayscale(1)"
            process.send_signal(signal.SIGCONT)
            wait_until(lambda: not page["#offline"].is_displayed())
        finally:
            process.send_signal(signal.SIGCONT)
            process.terminate()
        output, errors = process.communicate(timeout=60)
    assert json.loads(output) and "Traceback" not in errors
    page.click_when_enabled("#stop")
    page.wait_for_text("#toast", "Use the machine's own stop")
