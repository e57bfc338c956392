"""A belt's page on a phone, with the limit editor. The tests share one stopped line that has graded some items."""

import pytest

from support.panel_server import serve_panel, wait_until, write_config

webdriver = pytest.importorskip("selenium.webdriver")
ActionChains, Keys = webdriver.ActionChains, webdriver.Keys

EXTRA_YAML = """
recipes:
  - name: Coarse
    grades: [{name: S, under_mm: 40}, {name: L, from_mm: 40}]
  - name: Area
    grades:
      - {name: M, aspect_ratio: {above: 1.5}, priority: 1}
      - {name: S, area_mm2: {under: 600}}
      - {name: L, area_mm2: {from: 600, under: 9000}}
"""
PHONE_SIZE_PX = (360, 640)
RECORD_LABELS_JS = """
const fillText = CanvasRenderingContext2D.prototype.fillText;
window.labels = [];
CanvasRenderingContext2D.prototype.fillText = function (...values) {
  if (this.canvas.id === "preview") labels.push(values[0]);
  return fillText.apply(this, values);
};
"""


@pytest.fixture(scope="module")
def line(page, tmp_path_factory):
    with serve_panel(write_config(tmp_path_factory.mktemp("belt"), extra_yaml=EXTRA_YAML), time_scale=20) as line:
        assert line.send_command("start") == (200, None)
        wait_until(lambda: line.get_status()["count"] > 25)
        line.stop_and_wait()
        line.time_scale = 0.2  # fewer previews for the browser to draw
        page.open_url(line.url, *PHONE_SIZE_PX)
        page.wait_for_text("#state", "Stopped")
        yield line


@pytest.fixture
def reset_recipe(page, line):
    yield
    limits = [{"feature": "diameter_mm", "config_value": value, "value": value} for value in (25, 45)]
    line.send_command("limits", name="Standard", limits=limits)
    line.send_command("recipe", name="Standard")
    wait_until(lambda: page.read_texts("#current-recipe") == ["Standard"])


def read_limits(line):
    return [limit["value"] for limit in line.get_status()["limits"]]


def test_counts_and_speed_are_above_the_fold_and_a_stopped_line_has_no_rate(page, line):
    page.run_script("scrollTo(0, 0)")
    for selector in ("#totals", "#grades", "#speed-form"):
        assert page.get_box(selector)["bottom"] <= page.get_box("nav")["top"]
    status = line.get_status()
    assert page.read_texts("#totals b")[:2] == [str(status["count"]), "\N{EN DASH}"] and status["per_min"] == 0
    assert page.read_texts("#totals p")[-1] == "0mm/s" and set(page.read_texts(".grade > small")) == {
        "\N{EN DASH} / min"
    }
    assert page.fits_phone_width()


def test_old_counts_do_not_stand_under_a_new_recipe(page, line, reset_recipe):
    counts = {grade["name"]: grade["count"] for grade in line.get_status()["grades"]}
    assert line.send_command("recipe", name="Coarse") == (200, None)
    page.wait_for_text("#grades", "under 40 mm")
    assert page.read_texts(".grade > b") == ["0", "0", "0"]
    assert page["#earlier"].text.endswith(", ".join(f"{name} {count}" for name, count in counts.items() if count))
    assert page.count_pixels("histogram", "#e69f00") == 0 < page.count_pixels("histogram", "#3d4859")


def test_limit_is_dragged_by_touch_and_applied(page, line, reset_recipe):
    page.click_when_enabled("#edit-limits")
    page.wait_for_text("#share-heading", f"the last {line.get_status()['count']} items")
    lower, upper = (page.get_box(f"#handles > :nth-child({number})") for number in (1, 2))
    start_x, y = upper["x"] + upper["width"] / 2, upper["y"] + upper["height"] / 2
    end_x = start_x - (upper["x"] - lower["x"]) / 2
    for event_type, xs in (
        ("touchStart", [start_x]),
        ("touchMove", [start_x - 20]),
        ("touchMove", [end_x]),
        ("touchEnd", []),
    ):
        points = [{"x": x, "y": y} for x in xs]
        page.driver.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": points})
    wait_until(lambda: page.read_texts("#handles span") == ["25", "35"])
    sizes_mm = [size_mm for (size_mm,) in line.query_rows("SELECT diameter_mm FROM items")]
    shares = [f"{sum(size_mm > limit_mm for size_mm in sizes_mm) / len(sizes_mm):.1%}" for limit_mm in (45, 35)]
    wait_until(lambda: page.read_texts("#shares tr:last-child td") == ["L", *shares])
    assert read_limits(line) == [25, 45] and page.fits_phone_width()

    page.click_when_enabled("#limit-apply")
    page.wait_for_text("#grades", "above 35 mm")
    assert page["#current-recipe"].text == "Standard (edited)" and not page["#limit-form"].is_displayed()
    page.click_when_enabled("#edit-limits")
    page.click_when_enabled("#limit-defaults")
    page.click_when_enabled("#limit-apply")
    wait_until(lambda: read_limits(line) == [25, 45])


def test_limit_is_edited_by_keyboard_and_validated(page, line, reset_recipe):
    def press_keys(*keys):
        ActionChains(page.driver).send_keys(*keys).perform()

    page["#edit-limits"].send_keys(Keys.ENTER)
    press_keys(Keys.RIGHT, Keys.RIGHT, Keys.ESCAPE)
    assert read_limits(line) == [25, 45] and not page["#limit-form"].is_displayed()
    press_keys(Keys.ENTER, Keys.LEFT, Keys.LEFT)
    for text, problem in (("20", "Grade M matches no size"), ("4o", "must be a number"), ("-3", "greater than")):
        page.replace_text("#limit-fields :nth-child(2) input", text)
        page.wait_for_text("#limit-problem", problem)
        page.click_when_enabled("#limit-apply")
    page.wait_for_text("#toast", "Grade M has an invalid to_mm")
    page.replace_text("#limit-fields :nth-child(2) input", "47,25" + Keys.ENTER)
    assert read_limits(line) == [25, 45]
    press_keys(Keys.ENTER)
    wait_until(lambda: read_limits(line) == [24, 47.25])


def test_other_features_are_edited_and_label_the_preview(page, line, reset_recipe):
    page.click_when_enabled("#edit-limits")
    assert line.send_command("recipe", name="Area") == (200, None)
    page.wait_for_text("#toast", "were not applied")
    page.wait_for_text("#label-note", "area, mm²")

    def shows_areas():
        page.driver.execute_async_script("labels.length = 0; setTimeout(arguments[0], 300)")
        values = [float(label.split()[-1]) for label in page.run_script("return labels")]
        return len(values) > 3 and sorted(values)[len(values) // 2] > 250  # no diameter exceeds 60

    page.run_script(RECORD_LABELS_JS)
    wait_until(shows_areas)
    page.click_when_enabled("#edit-limits")
    page.click_when_enabled("#limit-feature [value=aspect_ratio]")
    page.replace_text("#limit-fields input", "0.5")
    wait_until(lambda: page.read_texts("#shares tr:first-child td") == ["M", "0.0%", "100.0%"])
    assert "aspect ratio" in page["#histogram-label"].text
    page.click_when_enabled("#limit-apply")
    wait_until(lambda: read_limits(line) == [0.5, 600, 9000])


def test_speed_is_typed(page, line):
    page.replace_text("#speed-number", "261" + Keys.ENTER)
    assert page["#speed-number"].get_property("validationMessage") and line.get_status()["belt"]["set_mm_s"] == 260
    page.replace_text("#speed-number", "137" + Keys.ENTER)
    page.wait_for_text("#speed-setpoint", "137 mm/s")
    assert page["#speed"].get_property("value") == "137"


def test_long_lot_name_is_refused_and_not_cut(page, line):
    page["#lot-name"].send_keys("x" * 101, Keys.ENTER)
    page.wait_for_text("#lot-problem", "101 characters. Shorten it to 100")
    assert page["#lot-name"].get_property("value") == "x" * 101 and line.get_status()["lot"]["id"] == 1


def test_pulse_at_parked_produce_needs_a_confirmation(page, line):
    pin, exposed_count = next(
        (valve["pin"], valve["exposed_count"]) for valve in line.get_status()["valves"] if valve["exposed_count"]
    )
    page.click_when_enabled(f"#valve [value='{pin}']")
    page.wait_for_text("#strike-message", "in front of this valve would be struck")
    page.click_when_enabled("#hands-clear")
    line.pin_changes.clear()
    page.click_when_enabled("#fire")
    page.driver.execute_async_script("setTimeout(arguments[0], 300)")
    assert line.pin_changes == []
    page.click_when_enabled("#strike-confirmed")
    page.click_when_enabled("#fire")
    page.wait_for_text("#unsorted", f"wrong bin: {exposed_count}")
    assert not page["#strike-confirmed"].is_selected()
