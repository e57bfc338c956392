"""The whole shelf monitor: on a simulated bed, on an image directory, and on real photos."""

import csv
import json
import shutil
import sqlite3
import time
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from datetime import datetime

import cv2
import numpy as np
import pytest
import yaml

from edge.config.grades import GradeRule
from edge.config.load import changed, load_machine
from edge.core.errors import InputError
from edge.core.frame import Frame
from edge.core.timing import StageTimers
from edge.inference import loading
from edge.integrations.collector.collector import FrameCollector
from edge.journal.archive import archive_lots
from edge.journal.database import open_journal
from edge.journal.records import LotSetup
from edge.journal.writer import Journal
from edge.pipeline.factory import create_measurer, create_pipeline
from edge.runtime import factory
from edge.runtime.components import Hardware
from edge.runtime.events import CapRecorded
from edge.runtime.service import LineService
from edge.runtime.shelf_status import ShelfStatusProvider
from edge.shelf import store
from edge.shelf.detection import ShelfDetector
from edge.shelf.tracker import ShelfTracker
from edge.sim.shelf_camera import ShelfCamera
from edge.sim.shelf_plant import HOUR_S, ShelfPlant, ShelfTroubles
from edge.sim.shelf_run import FastForwardClock, connect_shelf_plant, simulate_shelf
from edge.tools.commissioning.calibration.viewer import open_calibration_camera
from edge.tools.commissioning.selftest.checklist import SelftestOptions, run_checks
from edge.tools.operation.shelf import override_image_directory, run_single_pass
from edge.tools.reporting.growth_plot import GrowthHistory
from edge.tools.reporting.summary import summarise_lots
from edge.tools.training.dataset.reading import read_dataset
from support.bed_scoring import create_scale_only_config
from support.paths import FIXTURES_DIRECTORY, PROJECT_DIRECTORY

FORMAT_1_STATE_PATH = FIXTURES_DIRECTORY / "shelf-state-1.json"
LAMP_PIN, READY_PIN = 11, 13
START_AT = datetime(2026, 3, 4, 6).timestamp()


@pytest.fixture(scope="module")
def shelf():
    """The central 640x480 pixels of sim-shelf."""
    camera = {"width_px": 640, "height_px": 480}
    ready = {"pin": READY_PIN, "least_caps": 2}
    return changed(load_machine("sim-shelf"), camera=camera, shelf={"ready": ready})


@pytest.fixture(scope="module")
def detector(shelf):
    return loading.open_detector(shelf)


class RecordingPlant(ShelfPlant):
    def __init__(self, *arguments):
        self.pin_changes = []
        super().__init__(*arguments)

    def apply_pin_change(self, change):
        self.pin_changes.append(change)
        super().apply_pin_change(change)

    def get_level(self, pin, time_s=np.inf):
        return [change.level for change in self.pin_changes if change.header_pin == pin and change.time_s <= time_s][-1]


@pytest.fixture(scope="module")
def day_run(shelf, detector, tmp_path_factory):
    """A 26-hour run with a hand in view, fog, a lamp failure, a camera displacement and a power cut."""
    troubles = ShelfTroubles([(5.5, 6.5)], [(2.9, 3.1)], [(12.9, 13.2)], (16,), [(20.5, 23.5)])
    directory = tmp_path_factory.mktemp("day")
    plant = RecordingPlant(shelf, 26, 1, troubles)
    pick_lists = []

    def read_pick_list(fraction, _snapshot):
        pick_lists.append((fraction * plant.duration_h, json.loads((directory / "pick-list.json").read_text())))

    run = simulate_shelf(
        shelf, plant, directory / "j.sqlite", output_directory=directory, detector=detector, on_image=read_pick_list
    )
    return run.score, plant, pick_lists, directory


def query_rows(journal, sql):
    with closing(sqlite3.connect(journal)) as connection:
        return connection.execute(sql).fetchall()


def test_caps_are_detected_measured_and_tracked_despite_faults(day_run):
    score = day_run[0]
    assert score.sightings > 300 and score.found_pct >= 99 and score.phantom == 0
    assert score.cdr_pct <= 0.2 and score.position_error_mm < 1 and score.diameter_error_pct < 0.65
    assert score.identity_switches == 0
    assert score.picks == score.picks_noticed > 3 and score.false_picks == 0
    assert score.harvest_error_h < 2.5 and score.harvest_in_range_pct > 90 and score.ready_right_pct == 100


def test_restart_resumes_the_lot_and_faults_are_in_the_journal(day_run):
    journal = day_run[3] / "j.sqlite"
    assert query_rows(journal, "SELECT count(DISTINCT lot), count(*) FROM events WHERE kind = 'closed'") == [(1, 2)]
    assert query_rows(journal, "SELECT count(*) FROM events WHERE kind = 'camera_moved'") == [(1,)]
    reasons = query_rows(journal, "SELECT json_extract(detail, '$.reason') FROM events WHERE kind = 'picture_skipped'")
    assert {("dark",), ("hazy",)} == set(reasons)


def test_lamp_is_on_only_during_captures_and_all_outputs_end_off(day_run):
    score, plant, *_ = day_run
    assert 2 <= score.lamp_on_s_per_picture < 2.2
    assert (plant.get_level(LAMP_PIN), plant.get_level(READY_PIN)) == (0, 0)


def test_the_ready_pin_is_on_only_for_a_fresh_list_with_enough_caps(day_run):
    _, plant, pick_lists, _ = day_run
    expected_levels = [not pick_list["stale"] and len(pick_list["pick"]) >= 2 for _, pick_list in pick_lists]
    assert [bool(plant.get_level(READY_PIN, hour * HOUR_S + 400)) for hour, _ in pick_lists[:-1]] == expected_levels[
        :-1
    ]
    assert True in expected_levels and any(
        pick_list["stale"] and len(pick_list["pick"]) >= 2 for _, pick_list in pick_lists
    )


def test_dark_or_hazy_image_makes_the_pick_list_stale(day_run):
    _, plant, pick_lists, directory = day_run
    intervals = [*plant.troubles.fog, *plant.troubles.lamp_failures]
    stale_flags = [
        pick_list["stale"] for hour, pick_list in pick_lists if any(start <= hour < end for start, end in intervals)
    ]
    assert len(stale_flags) >= 2 and all(stale_flags)
    assert json.loads((directory / "pick-list.json").read_text())["stale_because"] == "stopped"


def test_growth_is_exported_and_plotted(day_run, tmp_path):
    with closing(open_journal(day_run[3] / "j.sqlite")) as journal:
        history = GrowthHistory(journal)
        rows = list(history.read_rows())
        history.name = "$5_#1 and $6"
        history.plot_growth(tmp_path / "growth.svg")
    assert len(rows) == sum(image["caps"] for image in history.image_events)
    sizes_mm = [row["diameter_mm"] for row in rows if row["id"] == rows[len(rows) // 3]["id"] and row["diameter_mm"]]
    assert sizes_mm[-1] > sizes_mm[0]
    assert all(
        label in (tmp_path / "growth.svg").read_text() for label in ("harvest size", "picked so far", history.name)
    )


@pytest.fixture(scope="module")
def image_series(shelf, tmp_path_factory):
    """Seven hourly images named by their times, with a harvest after the fourth, and the ground truth of each."""
    directory = tmp_path_factory.mktemp("images")
    truths = []
    camera = ShelfCamera(ShelfPlant(shelf, 26, 1, ShelfTroubles()), time.time)
    for hour in range(7):
        name = datetime.fromtimestamp(START_AT + hour * HOUR_S).strftime("bed_%Y%m%d_%H%M.jpg")
        cv2.imwrite(str(directory / name), camera.render_frame(hour).get_bgr())
        truths.append(camera.ground_truth)
    return sorted(directory.iterdir()), truths


@contextmanager
def open_service(config, hardware, detector, journal_path):
    with (
        factory.open_line(config, hardware, detector, journal_path, StageTimers()) as opened_line,
        closing(LineService(opened_line, config, StageTimers())) as service,
    ):
        yield service


def open_directory_service(config, detector, directory, now_at=START_AT + 6.5 * HOUR_S):
    config = changed(override_image_directory(config, directory / "photos"), shelf={"output": directory / "out"})
    clock = FastForwardClock()
    hardware = Hardware(None, None, clock, lambda: now_at + clock(), is_simulated=False)
    return open_service(config, hardware, detector, directory / "j.sqlite")


def process_directory(config, detector, directory, *now_at):
    """Run once over `directory`/photos, and return the monitor and its pick list."""
    with open_directory_service(config, detector, directory, *now_at) as service:
        run_single_pass(service)
    return service.line.vision, json.loads((directory / "out/pick-list.json").read_text())


def copy_images(directory, photos):
    (directory / "photos").mkdir(parents=True, exist_ok=True)
    for photo in photos:
        shutil.copy(photo, directory / "photos")


def test_image_directory_gives_the_true_pick_list_in_json_and_csv(shelf, detector, image_series, tmp_path):
    photos, truths = image_series
    copy_images(tmp_path, photos[:4])
    _, pick_list = process_directory(shelf, detector, tmp_path, START_AT + 3.5 * HOUR_S)
    truth = truths[3]
    ready_indices = np.flatnonzero(truth.is_inside_roi & (truth.diameters_mm >= 40))
    ready_indices = ready_indices[np.argsort(-truth.diameters_mm[ready_indices])]
    assert len(ready_indices) >= 2 and not pick_list["stale"]
    assert datetime.fromisoformat(pick_list["taken_at"]).timestamp() == START_AT + 3 * HOUR_S
    expected = np.column_stack([truth.positions_mm[ready_indices], truth.diameters_mm[ready_indices]])
    picks = np.array([[cap[key] for key in ("x_mm", "y_mm", "diameter_mm")] for cap in pick_list["pick"]])
    assert picks[np.argsort(picks[:, 0])] == pytest.approx(expected[np.argsort(expected[:, 0])], abs=1.5)
    assert list(picks[:, 2]) == sorted(picks[:, 2], reverse=True)
    rows = list(csv.DictReader((tmp_path / "out/pick-list.csv").read_text("utf-8-sig").splitlines()))
    assert [(int(row["id"]), float(row["x_mm"]), row["stale"]) for row in rows] == [
        (cap["id"], cap["x_mm"], "no") for cap in pick_list["pick"]
    ]


def test_two_runs_equal_one_and_invalid_files_are_reported_and_skipped(shelf, detector, image_series, tmp_path):
    photos, truths = image_series
    copy_images(tmp_path / "one", photos)
    _, expected_pick_list = process_directory(shelf, detector, tmp_path / "one")
    assert (
        expected_pick_list["picked"]
        >= len(set(truths[3].cap_indices[truths[3].is_inside_roi]) - set(truths[6].cap_indices))
        > 0
    )

    copy_images(tmp_path, photos[:3])
    assert process_directory(shelf, detector, tmp_path)[1]["stale_because"] == "overdue"
    copy_images(tmp_path, photos[3:])
    shutil.copy(photos[1], tmp_path / "photos/copy.jpg")
    (tmp_path / "photos/half.jpg").write_bytes(photos[2].read_bytes()[:9000])
    cv2.imwrite(str(tmp_path / "photos/thumbnail.png"), cv2.imread(str(photos[0]))[::4, ::4])
    cv2.imwrite(str(tmp_path / "photos/bed_20260304_0630.jpg"), cv2.imread(str(photos[0]))[::-1])
    monitor, resumed = process_directory(shelf, detector, tmp_path)
    assert monitor.skipped_counts == {"repeat": 1, "unreadable": 1, "wrong_size": 1, "late": 1}
    assert resumed == expected_pick_list


def test_clock_jump_corrects_the_times_of_this_runs_images(shelf, detector, tmp_path):
    clock = FastForwardClock()
    jump_s = [0]
    hardware = replace(
        connect_shelf_plant(ShelfPlant(shelf, 1), clock)[0], wall_clock=lambda: START_AT + clock() + jump_s[0]
    )
    with open_service(shelf, hardware, detector, tmp_path / "j") as service:
        run_single_pass(service)
        before_at = service.line.vision.snapshot.taken_at
        jump_s[0] = 1000 * HOUR_S
        service.line.vision.step(clock())
        assert (service.line.vision.snapshot.taken_at, service.line.vision.snapshot.stale) == (
            before_at + jump_s[0],
            None,
        )
    times_s = query_rows(tmp_path / "j", "SELECT time_s FROM items UNION SELECT time_s FROM observations")
    times_s += query_rows(tmp_path / "j", "SELECT json_extract(detail, '$.taken_s') FROM events WHERE kind = 'picture'")
    assert len(set(times_s)) == 1


def test_haze_is_skipped_until_it_has_lasted_six_hours(shelf, detector, image_series, tmp_path):
    copy_images(tmp_path, image_series[0][:1])
    for photo, hour in zip(image_series[0][1:4], (7, 9, 14), strict=True):
        misty = cv2.convertScaleAbs(cv2.blur(cv2.imread(str(photo)), (5, 5)), alpha=0.3, beta=110)
        cv2.imwrite(str(tmp_path / f"photos/bed_20260304_{hour:02}00.jpg"), misty)
    monitor, pick_list = process_directory(shelf, detector, tmp_path, START_AT + 8.5 * HOUR_S)
    assert monitor.skipped_counts == {"hazy": 2} and not pick_list["stale"] and pick_list["picked"] == 0


def test_another_bed_is_not_counted_as_a_harvest(shelf, detector, image_series, tmp_path):
    copy_images(tmp_path, image_series[0][:2])
    for photo in image_series[0][2:5]:
        cv2.imwrite(str(tmp_path / "photos" / photo.name), cv2.imread(str(photo))[::-1])
    monitor, pick_list = process_directory(shelf, detector, tmp_path, START_AT + 4.5 * HOUR_S)
    assert monitor.skipped_counts == {"obscured": 2} and pick_list["picked"] == 0 and pick_list["caps"] > 10
    assert query_rows(tmp_path / "j.sqlite", "SELECT count(*) FROM events WHERE kind = 'new_view'") == [(1,)]


def test_lot_started_while_stopped_keeps_the_tracks_across_a_restart(shelf, detector, image_series, tmp_path):
    copy_images(tmp_path, image_series[0][:2])
    _, before = process_directory(shelf, detector, tmp_path)
    with open_directory_service(shelf, detector, tmp_path) as service:
        service.line.journal.start_lot(service.line.clock(), "second flush")
    assert before["caps"] > 10 and process_directory(shelf, detector, tmp_path)[1] == before


def read_cap_history(journal_path):
    """Return each cap's outcome and observations, with Unix times, so that lots with different starts compare equal."""
    query_text = (
        "SELECT items.number, outcome, started_at, items.time_s, observations.time_s, observations.diameter_mm "
        "FROM items JOIN lots ON lot = lots.id JOIN observations ON item = items.id ORDER BY 1, observations.number"
    )
    return [
        (number, outcome, diameter_mm, *(int(datetime.fromisoformat(start).timestamp() + t) for t in (first_s, seen_s)))
        for number, outcome, start, first_s, seen_s, diameter_mm in query_rows(journal_path, query_text)
    ]


def test_new_lot_counts_each_cap_once_and_keeps_its_history(shelf, detector, image_series, tmp_path):
    copy_images(tmp_path / "one_lot", image_series[0])
    process_directory(shelf, detector, tmp_path / "one_lot")
    copy_images(tmp_path, image_series[0][:3])
    with open_directory_service(shelf, detector, tmp_path) as service:
        run_single_pass(service)
        service.line.journal.start_lot(service.line.clock())
    copy_images(tmp_path, image_series[0][3:])  # caps are picked in these
    with open_directory_service(shelf, detector, tmp_path) as service:
        run_single_pass(service)
        service.line.journal.start_lot(service.line.clock())
    assert read_cap_history(tmp_path / "j.sqlite") == read_cap_history(tmp_path / "one_lot/j.sqlite")
    with closing(open_journal(tmp_path / "j.sqlite")) as reader:
        first, second, third = summarise_lots(reader, [1, 2, 3], is_locked=False)
        assert len(list(GrowthHistory(reader, 3).read_rows())) > 4 * third["items"]
        GrowthHistory(reader, 1).plot_growth(tmp_path / "growth.png")
    snapshot = service.line.vision.snapshot
    assert "picked" not in first["by_outcome"] and second["by_outcome"]["picked"] == snapshot.picked > 0
    assert third["items"] == len(snapshot.caps) + snapshot.hidden
    cap_count = query_rows(tmp_path / "one_lot/j.sqlite", "SELECT count(*) FROM items")[0][0]
    assert first["items"] + second["items"] + third["items"] == cap_count


def test_a_picked_cap_that_reappears_after_new_lot_is_counted_once(shelf, detector, image_series, tmp_path):
    copy_images(tmp_path, image_series[0][:5])
    with open_directory_service(shelf, detector, tmp_path) as service:
        run_single_pass(service)
        service.line.journal.start_lot(service.line.clock())
    picked_count = service.line.vision.snapshot.picked
    cv2.imwrite(str(tmp_path / "photos/bed_20260304_1100.png"), cv2.imread(str(image_series[0][3])))
    assert process_directory(shelf, detector, tmp_path)[1]["picked"] < picked_count
    assert query_rows(tmp_path / "j.sqlite", "SELECT number FROM items GROUP BY number HAVING count(*) > 1") == []


def test_a_kill_just_after_new_lot_keeps_the_bed(shelf, detector, image_series, tmp_path):
    copy_images(tmp_path, image_series[0][:2])
    _, expected_pick_list = process_directory(shelf, detector, tmp_path)
    journal = Journal(tmp_path / "j.sqlite", LotSetup(shelf.model_dump_json(), {}, []), 0, resume=True)
    journal.start_lot(0)  # committed before any monitor has followed it
    journal.close(0)
    assert process_directory(shelf, detector, tmp_path)[1] == expected_pick_list
    assert query_rows(tmp_path / "j.sqlite", "SELECT DISTINCT lot FROM items WHERE ended_s IS NULL") == [(2,)]


def test_a_clock_jump_corrects_caps_that_moved_to_a_new_lot(shelf, detector, tmp_path):
    clock = FastForwardClock()
    jump_s = [0]
    hardware = replace(
        connect_shelf_plant(ShelfPlant(shelf, 1), clock)[0], wall_clock=lambda: START_AT + clock() + jump_s[0]
    )
    with open_service(shelf, hardware, detector, tmp_path / "j") as service:
        run_single_pass(service)
        service.line.journal.start_lot(clock())
        jump_s[0] = 1000 * HOUR_S
        service.line.vision.step(clock())
    expected_time_s = store.convert_to_lot_time_s(service.line.journal.lot, service.line.vision.snapshot.taken_at)
    times_s = query_rows(tmp_path / "j", "SELECT time_s FROM items UNION SELECT time_s FROM observations")
    assert times_s == [(expected_time_s,)]


def test_a_simulated_lot_does_not_change_the_real_shelf(shelf, detector, image_series, tmp_path):
    copy_images(tmp_path / "reference", image_series[0])
    _, expected_pick_list = process_directory(shelf, detector, tmp_path / "reference")
    copy_images(tmp_path, image_series[0][:3])
    _, earlier_pick_list = process_directory(shelf, detector, tmp_path)
    config = changed(override_image_directory(shelf, tmp_path / "photos"), shelf={"output": tmp_path / "out"})
    run = simulate_shelf(config, ShelfPlant(config, 1, 5), tmp_path / "j.sqlite", detector=detector)
    assert run.score.sightings > 10
    assert json.loads((tmp_path / "out/pick-list.json").read_text()) == earlier_pick_list
    copy_images(tmp_path, image_series[0][3:])
    assert process_directory(shelf, detector, tmp_path)[1] == expected_pick_list
    assert expected_pick_list["simulated"] is False
    with closing(open_journal(tmp_path / "j.sqlite")) as reader:
        real_history, simulated_history = GrowthHistory(reader), GrowthHistory(reader, 2)
        assert (real_history.lot_id, len(real_history.image_events), real_history.is_simulated) == (1, 7, False)
        assert simulated_history.title.startswith("Simulated lot 2")
        assert {row["simulated"] for row in simulated_history.read_rows()} == {"yes"}


def test_a_shelf_without_grades_is_counted_and_picked_by_size(shelf, detector, image_series, tmp_path):
    copy_images(tmp_path, image_series[0][:2])
    _, pick_list = process_directory(shelf.model_copy(update={"grades": ()}), detector, tmp_path)
    assert pick_list["ready"] > 0 and pick_list["by_grade"] == {}
    assert {cap["grade"] for cap in pick_list["pick"] + pick_list["others"]} == {None}


def test_an_archived_lots_photos_are_not_counted_again(shelf, detector, image_series, tmp_path):
    (tmp_path / "photos").mkdir()
    for photo, letter in zip(image_series[0], "cba", strict=False):  # their names do not give their order
        shutil.copy(photo, tmp_path / "photos" / f"{letter}_{photo.name}")
    with open_directory_service(shelf, detector, tmp_path) as service:
        run_single_pass(service)
        service.line.journal.start_lot(service.line.clock())
    archive_lots(tmp_path / "j.sqlite", tmp_path / "old.sqlite", keep_count=1)
    assert process_directory(shelf, detector, tmp_path)[0].snapshot.image_count == 0


def test_status_explains_why_a_directory_has_no_valid_image(shelf, detector, image_series, tmp_path):
    copy_images(tmp_path, image_series[0][:1])
    config = changed(shelf, camera={"width_px": 800})
    warnings = ShelfStatusProvider(process_directory(config, detector, tmp_path)[0], config, []).get_status(0).warnings
    assert "is 640x480, but the config's scale is for 800x480" in warnings[-1]


def test_mount_vibration_is_not_reported_as_a_camera_shift(shelf):
    """From a greater height, the same vibration shifts the image by more millimetres."""
    config = changed(shelf, camera={"height_mm": 3000})
    camera = ShelfCamera(ShelfPlant(shelf, 26, 1, ShelfTroubles()), time.time)
    tracker = ShelfTracker(create_measurer(config, 640, 480), config.items, ["mushroom"])
    luma = camera.render_frame(0).get_luma()
    moved_mm = [
        tracker.update(np.roll(luma, by_px, axis=1), [], START_AT + by_px).camera_shift_mm for by_px in (0, 3, 23)
    ]
    assert moved_mm == [0, 0, pytest.approx(20 / config.camera.camera_model.px_per_mm, rel=0.15)]


def test_monitor_resumes_format_1_and_rejects_a_damaged_state(detector, image_series, tmp_path):
    def store_state(state):
        with closing(sqlite3.connect(tmp_path / "j.sqlite")) as journal, journal:
            journal.execute("INSERT OR REPLACE INTO states VALUES (1, ?)", (state,))

    config = create_scale_only_config(640, 480, 2)
    copy_images(tmp_path, [])
    process_directory(config, detector, tmp_path)
    store_state(FORMAT_1_STATE_PATH.read_text())  # its background has another size than this release's
    assert [(cap["id"], cap["x_mm"]) for cap in process_directory(config, detector, tmp_path)[1]["others"]] == [
        (7, -12.5)
    ]
    copy_images(tmp_path, image_series[0][6:])
    pick_list = process_directory(config, detector, tmp_path)[1]
    assert pick_list["picked"] == 2 and min(cap["id"] for cap in pick_list["pick"] + pick_list["others"]) in (7, 8)
    store_state('{"memory": {"caps": 3}}')
    with pytest.raises(InputError, match="damaged"):
        process_directory(config, detector, tmp_path)


def test_every_cap_row_is_published_as_an_event(shelf, detector, image_series, tmp_path):
    copy_images(tmp_path, image_series[0])
    with open_directory_service(shelf, detector, tmp_path) as service:
        subscription = service.subscribe_events()
        run_single_pass(service)
    received = [event for event in subscription if isinstance(event, CapRecorded)]
    last_rows = {
        event.cap.number: (event.lot_id, event.outcome, event.cap.grade, event.cap.diameter_mm) for event in received
    }
    rows = query_rows(tmp_path / "j.sqlite", "SELECT number, lot, outcome, grade, diameter_mm FROM items")
    assert last_rows == {row[0]: row[1:] for row in rows}
    assert {event.outcome for event in received} >= {"growing", "ready", "picked"}
    observation_count = sum(event.outcome in ("growing", "ready") for event in received)
    assert query_rows(tmp_path / "j.sqlite", "SELECT count(*) FROM observations") == [(observation_count,)]


def detect_caps(config, image, detector=None):
    pipeline = create_pipeline(config, detector or loading.open_detector(config), image.shape[1::-1], is_still=True)
    observations = ShelfDetector(pipeline).find_caps(Frame.from_image(image))
    return np.array([(*observation.centre_px, observation.diameter_px) for observation in observations])


def test_twelve_megapixels_are_tiled_so_that_pins_are_found_and_none_twice(image_series, tmp_path):
    photo, truth = cv2.imread(str(image_series[0][0])), image_series[1][0]
    config = create_scale_only_config(4032, 3024, 2, collect={"folder": tmp_path})
    with closing(FrameCollector(loading.open_detector(config), config.collect, datetime.now())) as wrapped:
        found = detect_caps(config, np.tile(photo, (7, 7, 1))[:3024, :4032], wrapped)
    is_visible = truth.is_inside_roi & (truth.diameters_mm >= 10) & (truth.visible_fractions > 0.8)
    corners = np.stack(np.meshgrid(np.arange(6) * 640, np.arange(6) * 480), axis=2).reshape(-1, 1, 2)
    detection_counts = (
        np.linalg.norm((corners + truth.centres_px[is_visible]).reshape(-1, 1, 2) - found[:, :2], axis=2) < 6
    ).sum(axis=1)
    assert truth.diameters_mm[is_visible].min() < 14  # 13 px if the photo were shown whole
    assert detection_counts.max() == 1 and detection_counts.mean() >= 0.99
    assert (np.linalg.norm(found[:, None, :2] - found[:, :2], axis=2) < 0.2 * found[:, 2]).sum() == len(found)


def test_the_caps_of_a_real_bed_are_found_and_sized(shared):
    found = detect_caps(
        create_scale_only_config(1280, 720, 2), cv2.imread(str(shared / "data/button-beds/sample_mushroom_5.jpg"))
    )
    labels = np.array(yaml.safe_load((FIXTURES_DIRECTORY / "kept_out_caps.yaml").read_text()))
    distances = np.linalg.norm(labels[:, None, :2] - found[:, :2], axis=2) / labels[:, 2:]
    matched = distances.min(axis=1) < 0.3
    errors = np.abs(found[distances.argmin(axis=1), 2] / labels[:, 2] - 1)[matched]
    assert matched.mean() >= 0.95 and np.median(errors) < 0.1  # the labels' sizes are rough


def test_real_oysters_are_graded_by_class_and_a_fallback_is_never_picked(shared, tmp_path):
    """Each photo is from a day that the model has not seen, and is a shelf of its own."""
    rules = (GradeRule(name="ripe", classes=("big",)), GradeRule(name="young", classes=("small",)))
    config = changed(
        create_scale_only_config(640, 640, 1).model_copy(update={"grades": rules}),
        model={"path": FIXTURES_DIRECTORY / "oysters.onnx", "classes": ["big", "small"], "least_score": 0.25},
        items={"largest_mm": 400},
        fallback={"grade": "check", "least_score": 0.6},
        shelf={"harvest_mm": None, "harvest_grades": ["ripe"]},
    )
    dataset = read_dataset(shared / "data/oyster-bags")
    detector = loading.open_detector(config)
    caps, is_correct = [], []
    for index, photo in enumerate([image for image in dataset.images if "20250211" not in image.path.name][::14]):
        copy_images(tmp_path / str(index), [photo.path])
        monitor, pick_list = process_directory(config, detector, tmp_path / str(index))
        assert {cap["grade"] for cap in pick_list["pick"]} <= {"ripe"}
        assert sum(pick_list["by_class"].values()) == sum(pick_list["by_grade"].values()) == pick_list["caps"]
        for cap in monitor.snapshot.caps:
            caps.append(cap)
            is_correct += [cap.class_name == name for name in get_labels_at(dataset, photo, cap.centre_px)]
    for cap in caps:
        assert cap.grade == ("check" if cap.score < 0.6 else {"big": "ripe", "small": "young"}[cap.class_name])
        assert cap.ready == (cap.grade == "ripe" and cap.diameter_mm is not None)
    assert {cap.grade for cap in caps} == {"ripe", "young", "check"}
    assert len(is_correct) > 20 and np.mean(is_correct) >= 0.75  # chance would give 0.5


def get_labels_at(dataset, photo, centre_px):
    """Return the class of the publisher's box that contains `centre_px`, as a list of at most one name."""
    x, y = centre_px
    boxes = zip(photo.boxes_px, photo.class_ids, strict=True)
    return [dataset.class_names[class_id] for box, class_id in boxes if box[0] < x < box[2] and box[1] < y < box[3]][:1]


@pytest.mark.parametrize(("width_px", "status"), [(640, "pass"), (800, "fail")])
def test_selftest_of_a_directory_checks_its_last_image(shelf, image_series, tmp_path, width_px, status):
    config = changed(override_image_directory(shelf, image_series[0][0].parent), camera={"width_px": width_px})
    findings = run_checks(config, SelftestOptions(tmp_path / "snapshot.jpg", [], False, False, False), print)
    found = {finding.check: finding.status for finding in findings}
    assert found["photos"] == status and (found["model"] == "pass") == (status == "pass")


def test_live_calibration_has_the_lamp_on(shelf, monkeypatch):
    plant = ShelfPlant(shelf, 1)
    hardware = connect_shelf_plant(plant, FastForwardClock())[0]
    monkeypatch.setattr(factory, "open_hardware", lambda _config: nullcontext(hardware))
    with open_calibration_camera(shelf):
        assert plant.is_output_on("lamp") and not plant.is_output_on("ready")
    assert not plant.is_output_on("lamp")


def test_the_commands_go_from_photos_to_a_growth_table(image_series, edge_command, tmp_path):
    copy_images(tmp_path, image_series[0][:3])
    config = yaml.safe_load((PROJECT_DIRECTORY / "board_configs/sim-shelf.yaml").read_text())
    config["camera"] |= {"width_px": 640, "height_px": 480}
    (tmp_path / "bed.yaml").write_text(yaml.safe_dump(config))
    run_result = json.loads(edge_command("run", "bed.yaml", "--photos", "photos", "--once", "--json").stdout)
    assert (run_result["pictures"], run_result["skipped"], run_result["stale_because"]) == (3, {}, "overdue")
    written = {path.name for path in (tmp_path / "bed-output").iterdir()}
    assert written == {"pick-list.json", "pick-list.csv", "caps.csv", "growth.png", "shelf.jpg"}
    growth_result = json.loads(edge_command("growth", "bed.sqlite", "--csv", "growth.csv", "--json").stdout)
    assert datetime.fromisoformat(growth_result["from"]).timestamp() == START_AT
    assert growth_result["pictures"] == 3 and growth_result["caps"]["ready"] == run_result["ready"]
