"""Files that release 0.1.0 stored open with every value intact."""

import json
import os
import re
import shutil
from base64 import b64decode
from pathlib import Path

import cv2
import numpy as np
import pytest

from golden import internals, synthetic

from .compare import (
    STORED_DIRECTORY,
    assert_columns,
    assert_contains,
    assert_fields,
    assert_values,
    read_csv,
    remove_keys,
)
from .journal_files import query_rows, read_events, restore_journal

JOURNAL_PATH = Path("disc-shelf.sqlite")
OUTPUT_DIRECTORY = Path("disc-shelf-output")
RUN_SHELF = "run disc-shelf.yaml --photos photos --once"


@pytest.fixture
def stored_shelf():
    restore_journal(STORED_DIRECTORY / "shelf-journal.sql", JOURNAL_PATH)
    shutil.copytree(STORED_DIRECTORY / "shelf-output", OUTPUT_DIRECTORY)
    Path("photos").mkdir()


def add_photo(name, image):
    cv2.imwrite(f"photos/{name}.png", image)


def read_shelf_state():
    (row,) = query_rows(JOURNAL_PATH, "SELECT state FROM states")
    return json.loads(row["state"])


def test_journal_report_and_csv(run_json):
    restore_journal(Path(__file__).parents[1] / "fixtures" / "journal-format-1.sql", "line.sqlite")
    report = run_json("report line.sqlite --csv items.csv")
    assert_fields("report-fields", report)
    lots = remove_keys(report["lots"], {"setups", "message"})  # prose; test_journal_format.py checks its facts
    assert_values("report-values", {f"lot {lot['id']}": lot for lot in lots})
    assert_columns("report-columns", Path("items.csv"))
    assert_values("report-rows", dict(enumerate(read_csv(Path("items.csv")))))
    assert_fields("archive-fields", run_json("archive line.sqlite old.sqlite"))


def test_shelf_growth(stored_shelf, run_json):
    assert_values("growth-values", run_json(f"growth {JOURNAL_PATH} --csv growth.csv"))
    assert_columns("growth-columns", Path("growth.csv"))
    assert_values("growth-rows", dict(enumerate(read_csv(Path("growth.csv")))))


def test_shelf_resumes_with_the_same_pick_list(stored_shelf, run_json):
    for path in OUTPUT_DIRECTORY.iterdir():
        os.utime(path, (0, 0))
    assert_values("run-shelf-values", run_json(RUN_SHELF))
    assert all(path.stat().st_mtime for path in OUTPUT_DIRECTORY.iterdir()), "The files were not rewritten."
    stored_directory = STORED_DIRECTORY / "shelf-output"
    stored, rewritten = (
        json.loads((path / "pick-list.json").read_text()) for path in (stored_directory, OUTPUT_DIRECTORY)
    )
    assert_contains(remove_keys(stored, {"frame"}), rewritten)
    assert isinstance(rewritten["frame"], str)
    for name in ("pick-list.csv", "caps.csv"):
        stored, rewritten = read_csv(stored_directory / name), read_csv(OUTPUT_DIRECTORY / name)
        assert_contains(stored, rewritten)
        assert list(rewritten[0])[: len(stored[0])] == list(stored[0])


def test_shelf_state_survives_loading_and_saving(stored_shelf, run_json):
    """A field that is dropped on loading gets its default, so each is given another value in at least one place."""
    state = read_shelf_state()
    memory = state["memory"]
    memory |= {"covered_since": memory["taken_at"] - 60, "hazy_since": memory["taken_at"] - 30, "strange_pictures": 2}
    memory["to_bed"][0][2] = 1.5
    memory["caps"][0] |= {"cut": True, "misses": 2, "vanished": True}
    query_rows(JOURNAL_PATH, "UPDATE states SET state = ?", [json.dumps(state)])
    add_photo("20260304-180000", np.zeros_like(synthetic.draw_discs()))  # a dark photo saves the state unchanged
    run_json(RUN_SHELF)
    saved = read_shelf_state()
    memory["spoiled"] = "dark"
    assert_contains(remove_keys(state, {"newest_photo", "last_mark", "ground_png"}), saved)
    assert saved["newest_photo"][1] == saved["last_mark"][0] == "20260304-180000.png"
    assert np.array_equal(decode_png(saved["ground_png"]), decode_png(state["ground_png"]))
    assert run_json(RUN_SHELF)["stale_because"] == "dark"


def decode_png(base64_text):
    return cv2.imdecode(np.frombuffer(b64decode(base64_text), np.uint8), cv2.IMREAD_GRAYSCALE)


def test_shelf_continues_its_tracks_and_rejects_an_older_photo(stored_shelf, run_json):
    stored_ids = [row["id"] for row in read_csv(OUTPUT_DIRECTORY / "caps.csv")]
    query_rows(JOURNAL_PATH, "DELETE FROM events")  # so that the events below are this run's
    add_photo("20260304-010000", synthetic.draw_discs(()))
    add_photo("20260304-120000", synthetic.draw_discs([(70, 70, 26), (170, 160, 37)]))
    result = run_json(RUN_SHELF)
    assert (result["lot"], result["picked"], result["skipped"]) == (1, 1, {"late": 1})
    assert [row["id"] for row in read_csv(OUTPUT_DIRECTORY / "caps.csv")] == stored_ids
    config_path = Path("disc-shelf.yaml")
    config_path.write_text(config_path.read_text().replace("px_per_mm: 2", "px_per_mm: 2.1"))
    add_photo("20260304-130000", synthetic.draw_discs())
    run_json(RUN_SHELF)
    events = read_events(JOURNAL_PATH)
    assert_fields("journal-shelf-events", {kind: events[kind] for kind in ("picture", "picture_skipped", "new_view")})


def test_calibration_is_applied_whole(run_json):
    shutil.copy(STORED_DIRECTORY / "calibration.yaml", ".")
    config_text = synthetic.CONFIGS["belt"].replace("camera:\n", "camera:\n  readout_ms: 30\n")
    Path("belt.yaml").write_text(config_text + "calibration: calibration.yaml\n")
    config = run_json("check belt.yaml")["config"]
    assert_values("calibrated-config", {key: config[key] for key in ("camera", "belt", "ejector", "gates")})


def test_collected_frames_are_recognised_and_kept(run_json):
    stored_directory = STORED_DIRECTORY / "collected"
    shutil.copytree(stored_directory, "frames")
    report = run_json("eval discs.onnx frames")
    assert (report["labelled"], report["recall"]) == (3, 1)
    assert any("drafts" in note for note in report["notes"])  # which needs the checksum in the file name
    synthetic.write_video("discs.avi")
    run_json("grade discs.avi --config discs.yaml --collect frames")
    for path in filter(Path.is_file, stored_directory.rglob("*")):
        assert Path("frames", path.relative_to(stored_directory)).read_bytes() == path.read_bytes()
    names = [path.name for path in Path("frames/images").iterdir()]
    assert len(names) > 1
    assert all(re.fullmatch(r"\d{8}-\d{6}-\d{3}-discs-doubt\d{3}-[0-9a-f]{8}\.jpg", name) for name in names)


@pytest.mark.parametrize(("name", "output_shape"), [("trained", (1, 5, 1344)), ("built", (1, 1344, 7))])
def test_model_metadata(name, output_shape):
    metadata = json.loads((STORED_DIRECTORY / f"model-metadata-{name}.json").read_text())
    assert_values(f"model-metadata-{name}", internals.read_model_metadata(metadata, output_shape))


def test_engine_header(run_json):
    shutil.copy(STORED_DIRECTORY / "model.engine", ".")
    assert_values("engine-header", internals.read_engine_file(Path("model.engine")))
    Path("engine.yaml").write_text("model: {path: model.engine}\n")
    assert run_json("check engine.yaml")["classes"] == ["cap", "stem"]


def test_benchmark_result(run_json):
    path = Path(shutil.copy(STORED_DIRECTORY / "benchmark.json", "."))
    assert_contains(json.loads(path.read_text()), internals.read_benchmark_result(path))
    assert_values("bench-compare-values", run_json(f"bench --compare {path} {path}"))
