"""The panel's commands, status and previews, checked against the plant's ground truth and the journal."""

import json
import re
import time
from base64 import b64decode
from collections import Counter
from contextlib import closing
from math import inf

import numpy as np
import pytest
import simplejpeg
import yaml
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from edge.config.load import load_machine
from edge.core.frame import Frame
from edge.core.timing import StageTimers
from edge.inference import loading
from edge.integrations.panel.context import PanelContext
from edge.integrations.panel.preview_encoder import PreviewEncoder
from edge.pipeline.factory import create_measurer
from edge.runtime.commands import SelectRecipe, SetSpeed, StartLot
from edge.runtime.history import read_unreset_fault
from edge.runtime.service import LineService
from edge.runtime.status import MAX_BIN_COUNT, compute_histogram
from edge.sim import run as sim
from support.panel_server import serve_panel, wait_until, write_config

OK = (200, None)


def scrape_metrics(line):
    families = text_string_to_metric_families(line.get_body("/metrics"))
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


def decode_preview(view, colour_space="BGR"):
    return simplejpeg.decode_jpeg(b64decode(view["jpeg"]), colour_space)


def test_each_command_takes_effect_and_is_journalled(tmp_path):
    with serve_panel(write_config(tmp_path), time_scale=20) as line:
        assert (line.get_status()["state"], line.plant.belt.get_motion_state(1e9)[0]) == ("stopped", 0)
        assert line.send_command("start") == OK
        wait_until(lambda: line.get_status()["count"] > 15)
        line.stop_and_wait()
        first_lot = line.get_status()
        assert line.send_command("lot", name=" =Müller  <7> ") == line.send_command("recipe", name="Coarse") == OK
        assert line.send_command("speed", speed_mm_s=200) == OK
        assert (line.get_status()["count"], line.get_status()["lot"]["name"]) == (0, "=Müller <7>")
        assert line.send_command("start") == OK
        wait_until(lambda: line.get_status()["count"] > 70)
        assert line.plant.belt.get_motion_state(line.context.line.clock())[1] == pytest.approx(200, abs=0.1)
        line.stop_and_wait()
        second_lot = line.get_status()
        metrics = scrape_metrics(line)
        assert metrics["edge_panel_pictures_total",] == 0  # no preview was requested

    items = line.query_rows("SELECT lot, grade, diameter_mm, time_s FROM items WHERE outcome = 'sorted'")
    for lot, status in enumerate([first_lot, second_lot], 1):
        sizes = status["sizes"]
        for grade, row in zip(status["grades"], sizes["rows"][:-1], strict=True):
            expected = Counter(int(mm) for *key, mm, _ in items if key == [lot, grade["name"]])
            assert grade["count"] == expected.total()
            assert {sizes["from_mm"] + index: count for index, count in enumerate(row) if count} == expected
    assert {name: metrics["edge_sorted_items_total", name] for name in "SML"} == Counter(row[1] for row in items)
    second_lot_items = [(grade, mm) for lot, grade, mm, time_s in items if lot == 2 and time_s > 0]
    assert len(second_lot_items) > 10 and all(grade == ("S" if mm < 40 else "L") for grade, mm in second_lot_items)
    panel_events = [(kind, detail) for kind, detail in line.read_events() if detail.get("by") == "panel 127.0.0.1"]
    assert [kind for kind, _ in panel_events] == ["start", "stop", "new_lot", "recipe", "speed", "start", "stop"]
    active_config = json.loads(line.query_rows("SELECT config FROM setups ORDER BY id")[-1][0])
    assert (active_config["belt"]["speed_mm_s"], active_config["grades"][0]["under_mm"]) == (200, 40)


@pytest.fixture(scope="module")
def belt(tmp_path_factory):
    with serve_panel(write_config(tmp_path_factory.mktemp("belt")), time_scale=2) as line:
        yield line


@pytest.mark.parametrize(
    ("command", "body", "cause"),
    [
        ("speed", '{"speed_mm_s": 260.1}', "from 26 to 260"),
        ("speed", '{"speed_mm_s": -5}', "from 26 to 260"),
        ("speed", '{"speed_mm_s": NaN}', "finite"),
        ("speed", '{"speed_mm_s": true}', "valid number"),
        ("speed", '{"sped": 100}', "sped"),
        ("recipe", '{"name": "../line.yaml"}', "Standard, Coarse"),
        ("limits", '{"limits": [{"feature": "diameter_mm", "config_value": 25, "value": 50}]}', "M matches no size"),
        ("limits", '{"limits": [{"feature": "weight_g", "config_value": 25, "value": 9}]}', "It has: diameter_mm 25"),
        ("limits", '{"limits": [{"feature": "diameter_mm", "config_value": 25, "value": NaN}]}', "finite"),
        ("limits", '{"limits": [{"feature": "lab_a", "config_value": 25, "value": 1e308}]}', "less than or equal"),
        ("limits", '{"name": "Fine"}', "Standard, Coarse"),
        ("forecast", '{"feature": "lab_l"}', "no limit on 'lab_l'"),
        ("fire", '{"pin": 32}', "11, 12"),  # the stepper's pin
        ("lot", '{"name": "a\\u0000b"}', "printable"),
        ("lot", '{"name": "\\ud800"}', "JSON"),
        ("start", "[" * 4000, "JSON"),
        ("explode", "{}", "Unknown command 'explode'"),
    ],
)
def test_invalid_command_is_rejected_with_its_cause(belt, command, body, cause):
    status, content, _ = wait_until(
        lambda: (response := belt.send_request("POST", f"/api/{command}", body))[0] != 429 and response
    )
    assert status == 400 and cause in content["error"]
    state = belt.get_status()
    assert (state["state"], state["belt"]["set_mm_s"], state["lot"]["id"]) == ("stopped", 260, 1)


def test_valve_test_gives_one_pulse_and_only_while_stopped(belt):
    assert belt.send_command("start") == OK
    assert belt.send_command("fire", pin=36) == (
        409,
        "A valve is tested only while the line is stopped, with no fault.",
    )
    belt.stop_and_wait()
    belt.pin_changes.clear()
    assert belt.send_command("fire", pin=36) == OK
    wait_until(lambda: len(belt.pin_changes) == 2)
    on, off = belt.pin_changes
    assert (on.header_pin, off.header_pin, off.time_s - on.time_s) == (36, 36, pytest.approx(0.02))
    wait_until(
        lambda: ("test_fire", {"pin": 36, "valve": "gate S, lane 4", "by": "panel 127.0.0.1"}) in belt.read_events()
    )


def test_delayed_start_command_is_rejected(belt):
    as_of_s = belt.get_status()["as_of_s"]
    wait_until(lambda: belt.get_status()["as_of_s"] > as_of_s)
    belt.stop_and_wait()
    assert "pressed stop since" in belt.send_command("start", as_of_s=as_of_s)[1]
    assert "too long to arrive" in belt.send_command("start", as_of_s=as_of_s - 10)[1]
    assert belt.get_status()["state"] == "stopped"


def test_commands_override_neither_stop_button(belt):
    belt.stop_button_intervals.append((-inf, inf))
    assert "a stop button is pressed" in belt.send_command("start")[1]
    assert "a stop button is pressed" in belt.send_command("fire", pin=11)[1]
    belt.stop_button_intervals.clear()
    assert belt.send_command("start") == OK
    belt.estop_intervals.append((-inf, inf))
    wait_until(lambda: belt.context.line.interlock.acknowledged_fault)
    belt.pin_changes.clear()
    assert "fault has been reset" in belt.send_command("start")[1]
    assert "still pressed" in belt.send_command("reset")[1]
    assert belt.send_command("fire", pin=11)[0] == 409
    status, health, _ = belt.send_request("GET", "/health")
    assert (status, health["fault"]["name"], scrape_metrics(belt)["edge_fault", "estop"]) == (503, "estop", 1)
    faulted_s = belt.get_status()["as_of_s"]
    assert (
        wait_until(lambda: (view := belt.get_body("/api/view")) and view["taken_s"] > faulted_s and view)["items"] == []
    )

    belt.estop_intervals.clear()
    assert belt.send_command("reset") == OK
    assert belt.get_body("/health") == {"ok": True, "state": "stopped", "fault": None, "warnings": []}
    assert belt.pin_changes == []


def test_fatal_fault_is_reported_before_shutdown_and_after_a_restart(tmp_path, monkeypatch):
    monkeypatch.setattr("edge.integrations.panel.server.SHUTDOWN_GRACE_S", 3)
    with pytest.raises(KeyError), serve_panel(write_config(tmp_path)) as line:
        assert not line.get_status()["closing"]
        line.context.line.latch_fault(KeyError("lane"))
        time.sleep(0.5)
        state = line.get_status()
        assert state["closing"] and "The software failed (KeyError('lane'))" in state["fault"]["message"]
    with serve_panel(write_config(tmp_path)) as line:
        assert "The last run ended with a fault. The software failed ('lane')" in line.get_status()["warnings"][0]
        assert line.send_command("start") == OK
        wait_until(lambda: not line.get_status()["warnings"])
    assert read_unreset_fault(line.journal_path, is_simulated=True) is None


def test_the_view_is_live_while_stopped_and_shows_the_models_channels(belt):
    since_s = belt.get_status()["as_of_s"]
    view = wait_until(lambda: (view := belt.get_body("/api/view")) and view["taken_s"] > since_s and view)
    assert len(view["items"]) > 4 and len(view["lanes"]) == 5
    assert wait_until(lambda: belt.get_body(f"/api/view?after={view['number']}"))["number"] > view["number"]
    planes = [decode_preview(belt.get_body(f"/api/view?plane={plane}"), "GRAY")[..., 0] for plane in "012"]
    assert (np.abs(np.dstack(planes).astype(int) - decode_preview(view, "RGB")).mean(axis=(0, 1)) < 5).all()
    with closing(PreviewEncoder(belt.context.previews, belt.config, "gggau")) as encoder:
        bodies = [json.loads(encoder.encode_preview(plane, None).result()) for plane in "01"]
    gray, edges = (decode_preview(body, "GRAY")[..., 0] for body in bodies)
    assert np.abs(gray.astype(int) - decode_preview(view, "GRAY")[..., 0]).mean() < 5
    x, y = np.concatenate([np.reshape(item["outline"], (-1, 2)) for item in view["items"]]).astype(int).T
    assert np.median(edges[y, x]) > 8 * np.median(edges)
    assert belt.send_request("GET", "/api/view?plane=7")[0] == 400


def simulate_with_previews(config, detector, *, has_viewer):
    views = []

    def drive(line, finished):
        with closing(PanelContext("line", LineService(line, config, StageTimers()), detector)) as context:

            def poll_preview():
                if has_viewer and (encoding := context.encoder.encode_preview("camera", str(len(views)))):
                    views.append(json.loads(encoding.result()))
                return finished()

            sim.run_line(line, poll_preview)
            assert has_viewer or context.previews.get_preview() is None

    return sim.simulate(config, sim.make_plant(config, 1.5), detector=detector, drive=drive), views


@pytest.mark.parametrize("name", ["sim-belt", "sim-hanger"])
def test_previews_change_no_item_and_outlines_match_their_frame(name):
    config = load_machine(name)
    detector = loading.open_detector(config)
    measurer = create_measurer(config, 640, 480)
    (baseline, _), (watched, views) = (
        simulate_with_previews(config, detector, has_viewer=flag) for flag in (False, True)
    )
    assert [tuple(row) for row in watched.records] == [tuple(row) for row in baseline.records] != []
    assert watched.plant.coil_edge_times_s == baseline.plant.coil_edge_times_s

    errors_px = []
    for view in [view for view in views if view["items"]][::2]:
        frame = Frame.from_image(decode_preview(view))
        observations = measurer.measure_detections(frame, detector.detect_objects(frame, measurer.roi))
        for item in view["items"]:
            centre_px = np.reshape(item["outline"], (-1, 2)).mean(axis=0)
            errors_px.append(min(np.hypot(*(centre_px - observation.centre_px)) for observation in observations))
    assert len(errors_px) > 5 and np.percentile(errors_px, 80) < 2  # a frame's travel is over 13 px


@pytest.mark.parametrize("name", ["sim-belt", "sim-hanger"])
def test_commands_on_a_running_line_lose_no_item(tmp_path, name):
    config = load_machine(write_config(tmp_path, name))
    detector = loading.open_detector(config)
    full_mm_s = config.belt.speed_mm_s
    plant = sim.make_plant(config, 5)
    commands = [  # (outcome count at which to submit, command), so that items are still in transit
        (1, SetSpeed(0.4 * full_mm_s)),
        (2, SelectRecipe("Coarse")),
        (4, StartLot()),
        (5, SetSpeed(full_mm_s)),
    ]

    def drive(line, finished):
        with closing(LineService(line, config, StageTimers())) as service:

            def submit_due_command():
                if commands and line.outcome_counts.total() >= commands[0][0]:
                    service.submit_command(commands.pop(0)[1], "test").result(timeout=0)
                return finished()

            sim.run_line(line, submit_due_command)

    run = sim.simulate(config, plant, detector=detector, drive=drive)
    score = run.score
    assert (commands, score.routed_pct, score.unsorted, score.missed, len(run.records)) == ([], 100, {}, 0, score.fed)
    assert score.right_bin_pct == 100  # each by the recipe that was in force for it
    assert (lots := [row["lot"] for row in run.records]) == sorted(lots) and {*lots} == {1, 2}
    belt_order = sorted(run.records, key=lambda row: row["along_mm"])
    assert re.fullmatch("M+S+", "".join(row["grade"] for row in belt_order if 25 <= row["diameter_mm"] < 40))


def test_edited_limit_grades_the_next_items_and_is_journalled(tmp_path):
    limit = {"feature": "diameter_mm", "config_value": 45, "value": 33}
    with serve_panel(write_config(tmp_path), time_scale=20) as line:
        assert line.send_command("limits", limits=[limit]) == line.send_command("limits", limits=[limit]) == OK
        assert line.send_command("start") == OK
        wait_until(lambda: line.get_status()["count"] > 20)
    items = line.query_rows("SELECT grade, diameter_mm FROM items")
    assert all((grade == "L") == (size_mm > 33) for grade, size_mm in items) and any(33 < mm < 45 for _, mm in items)
    expected = {"name": "Standard", "changes": [limit | {"previous_value": 45}], "by": "panel 127.0.0.1"}
    assert [detail for kind, detail in line.read_events() if kind == "limits"] == [expected]


def test_shelf_shows_its_caps_and_hides_a_stale_pick_list(tmp_path):
    with serve_panel(write_config(tmp_path, "sim-shelf", ""), time_scale=20) as line:
        assert line.send_command("start") == OK
        state = wait_until(lambda: (state := line.get_status())["shelf"]["picks"] and state)
        view = line.get_body("/api/view")
        snapshot = line.context.line.vision.snapshot
        ready = {cap.number for cap in snapshot.caps if cap.ready}
        assert (
            {cap["number"] for cap in state["shelf"]["picks"]}
            == {item["pick"] for item in view["items"]} - {None}
            == ready
        )
        assert (state["count"], scrape_metrics(line)["edge_ready_caps",]) == (len(snapshot.caps), len(ready))
        assert line.send_command("speed", speed_mm_s=50)[0] == 409
        line.stop_and_wait()
        state = wait_until(lambda: (state := line.get_status())["warnings"] and state)
        assert state["shelf"]["picks"] == [] and "Do not pick" in state["warnings"][0]


def test_a_line_without_grades_counts_and_measures_its_items(tmp_path):
    config_path = write_config(tmp_path, extra_yaml="")
    config_path.write_text(yaml.safe_dump(yaml.safe_load(config_path.read_text()) | {"grades": [], "gates": []}))
    with serve_panel(config_path, time_scale=20) as line:
        assert line.send_command("start") == OK
        state = wait_until(lambda: (state := line.get_status())["count"] and state)
        assert (state["grades"], state["limits_mm"], len(state["sizes"]["rows"])) == ([], [], 1)
        assert [entry["reason"] for entry in state["unsorted"]] == ["no_grade"]
        assert scrape_metrics(line)["edge_unsorted_items_total", "no_grade"] >= state["count"]
        assert {item["grade"] for item in wait_until(lambda: (line.get_body("/api/view") or {}).get("items"))} == {None}


def test_repeated_lot_request_succeeds_and_starts_one_lot(tmp_path):
    with serve_panel(write_config(tmp_path), time_scale=1) as line:
        assert line.send_command("lot", name="Farm 12") == line.send_command("lot", name="Farm 12", lot_id=1) == OK
        assert line.send_command("lot", name="Farm 13", lot_id=1)[0] == 409
        assert line.send_command("dismiss") == OK and line.get_status()["notice"] is None
    assert line.query_rows("SELECT id, name FROM lots WHERE id > 1") == [(2, "Farm 12")]


def test_shelf_without_images_is_unhealthy(tmp_path, monkeypatch):
    monkeypatch.setattr("edge.shelf.camera.FRAME_TIMEOUT_S", -1e3)
    with serve_panel(write_config(tmp_path, "sim-shelf", ""), time_scale=20) as line:
        assert line.send_command("start") == OK
        health = wait_until(lambda: (health := line.get_body("/health"))["ok"] is False and health)
        assert health["state"] == "running"
        wait_until(lambda: "Check its cable" in " ".join(line.get_status()["warnings"]))


@given(st.dictionaries(st.tuples(st.sampled_from(["S", "L", None]), st.integers(0, 3000)), st.integers(1, 99)))
def test_histogram_is_bounded_and_counts_every_item(sizes):
    histogram = vars(compute_histogram(sizes, ["S", "L"], (18, 60)))
    assert len(histogram["rows"][0]) <= MAX_BIN_COUNT + 1
    for grade, row in zip(["S", "L", None], histogram["rows"], strict=True):
        for index, count in enumerate(row):
            from_mm = histogram["from_mm"] + index * histogram["bin_mm"]
            assert count == sum(
                n for (g, mm), n in sizes.items() if g == grade and 0 <= mm - from_mm < histogram["bin_mm"]
            )
    assert sum(map(sum, histogram["rows"])) == sum(sizes.values())
