"""End-to-end tests of the commands, each run as a subprocess."""

import csv
import json
import re
import signal
import subprocess
import sys
import time
from contextlib import closing, suppress

import cv2
import numpy as np
import pytest

from edge.core.errors import InputError
from edge.journal.database import open_journal
from support.cli_parameters import get_commands_by_name
from support.footage import SyntheticClip, apply_blur_and_noise, draw_cap
from support.paths import PROJECT_DIRECTORY

CAPS = [(80.3, 90.6, 44), (200.5, 100.2, 70), (330.8, 120.4, 110)]


def render_photo():
    image = np.full((240, 420), 55, np.float32)
    for cap in CAPS:
        draw_cap(image, *cap, ovality=0.95)
    return apply_blur_and_noise(image, np.random.default_rng(0))


def read_csv(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def count_frames(path):
    return int(cv2.VideoCapture(str(path)).get(cv2.CAP_PROP_FRAME_COUNT))


def test_init_then_check_then_simulate(edge_command, tmp_path):
    assert edge_command("init", "packhouse").returncode == 0
    assert json.loads(edge_command("check", "packhouse.yaml", "--json").stdout)["ok"]
    result = edge_command(
        "simulate", "packhouse.yaml", "--rate", 900, "--seconds", 2, "--json", "--journal", "j", "--video", "v.mp4"
    )
    score = json.loads(result.stdout)
    assert (score["fed"], score["right_bin"]) == (30, 30)
    assert (score["missed"], score["doubled"], score["phantom"], score["late"]) == (0, 0, 0, 0)
    assert score["items_per_min"] == pytest.approx(900, rel=0.05)
    assert {"diameter_error_pct", "valve_error_ms_p99", "peak_rss_mb"} <= score.keys()
    with closing(open_journal(tmp_path / "j")) as journal:
        assert journal.execute("SELECT count(*) FROM items WHERE outcome = 'sorted'").fetchone()[0] == 30
    assert count_frames(tmp_path / "v.mp4") > 60


def test_init_never_overwrites(edge_command, tmp_path):
    (tmp_path / "mine.yaml").write_text("user content")
    assert edge_command("init", "mine").returncode == 2
    assert (tmp_path / "mine.yaml").read_text() == "user content"


def has_items(path):
    with suppress(InputError), closing(open_journal(path)) as journal:
        return journal.execute("SELECT 1 FROM items").fetchone()


def test_sigterm_ends_the_command_with_a_consistent_journal(tmp_path):
    command = [sys.executable, "-m", "edge.tools", "simulate", "--seconds", "600", "--journal", "j", "--json"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        while process.poll() is None and not has_items(tmp_path / "j"):
            time.sleep(0.05)
        process.terminate()
        assert json.loads(process.communicate(timeout=60)[0])["interrupted"]
    assert process.returncode == 128 + signal.SIGTERM
    with closing(open_journal(tmp_path / "j")) as journal:
        assert journal.execute("SELECT count(*) FROM items WHERE outcome = 'stopped'").fetchone()[0]


def test_detect_measures_grades_and_draws_images_of_any_format(edge_command, tmp_path):
    directory = tmp_path / "photos"
    gray = render_photo()
    (directory / "día 2").mkdir(parents=True)
    images_by_name = {
        "=gray.png": gray,
        "deep.tif": gray.astype(np.uint16) * 257,
        "alpha.png": cv2.cvtColor(gray, cv2.COLOR_GRAY2BGRA),
        "día 2/蘑菇.JPG": cv2.cvtColor(gray, cv2.COLOR_GRAY2BGR),
    }
    for name, image in images_by_name.items():
        (directory / name).write_bytes(cv2.imencode(name[-4:], image)[1].tobytes())
    for ignored_name in ("notes.txt", "._deep.tif"):
        (directory / ignored_name).write_text("not a photo")
    assert edge_command("detect", "photos", "--px-per-mm", 2, "--csv", "out.csv", "--draw", "drawn").returncode == 0
    rows = read_csv(tmp_path / "out.csv")
    released_columns = ["file", "x_px", "y_px", "width_px", "height_px", "diameter_mm", "class", "score", "grade"]
    assert list(rows[0])[:10] == [*released_columns, "size_from"]  # test_detect_outputs.py checks the rest
    for name in images_by_name:
        image_rows = sorted(
            (row for row in rows if row["file"] == name.replace("=", "'=")), key=lambda row: float(row["x_px"])
        )
        assert [row["grade"] for row in image_rows] == ["S", "M", "L"]
        measured = [(float(row["x_px"]), float(row["y_px"]), 2 * float(row["diameter_mm"])) for row in image_rows]
        assert np.array(measured) == pytest.approx(np.array(CAPS), abs=0.4)
        assert (tmp_path / "drawn" / name).stat().st_size


def test_line_config_grades_a_photo_from_another_camera_given_its_scale(edge_command, tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), render_photo())
    result = edge_command("detect", "a.png", "--config", "sim-belt", "--px-per-mm", 2, "--json")
    assert json.loads(result.stdout)["by_grade"] == {"S": 1, "M": 1, "L": 1}


def test_the_commands_page_lists_every_command():
    table = (PROJECT_DIRECTORY / "docs/commands.md").read_text().partition("| Command |")[2].split("\n\n")[0]
    assert sorted(re.findall(r"^\| `(\w+)`", table, re.MULTILINE)) == sorted(get_commands_by_name())


def test_damaged_photo_does_not_prevent_processing_the_others(edge_command, tmp_path):
    cv2.imwrite(str(tmp_path / "good.png"), render_photo())
    for suffix in (".png", ".jpg"):
        (tmp_path / f"cut{suffix}").write_bytes(cv2.imencode(suffix, render_photo())[1].tobytes()[:3000])
    result = edge_command("detect", ".", "--csv", "out.csv")
    assert result.returncode == 2
    assert "cut.png is damaged" in result.stderr
    assert "cut.jpg is damaged" in result.stderr
    assert [(row["diameter_mm"], row["grade"]) for row in read_csv(tmp_path / "out.csv")] == [("", "")] * 3


def test_drawing_replaces_earlier_drawings_and_nothing_else(edge_command, tmp_path):
    (tmp_path / "mine").mkdir()
    for path in ("a.png", "mine/a.png"):
        cv2.imwrite(str(tmp_path / path), render_photo())
    exit_codes = [
        edge_command("detect", "a.png", "--draw", directory).returncode for directory in ("new", "new", "mine")
    ]
    assert exit_codes == [0, 0, 2]
    assert cv2.imread(str(tmp_path / "new/a.png")).shape == (240, 420, 3)
    assert (tmp_path / "mine/a.png").read_bytes() == (tmp_path / "a.png").read_bytes()


def test_a_clip_that_does_not_fit_the_disk_replaces_nothing(tmp_path):
    SyntheticClip(np.full(60, 9.0)).write(tmp_path / "belt.mp4")
    (tmp_path / "out.mp4").write_text("earlier")
    command = f"trap '' XFSZ; ulimit -f 40; {sys.executable} -m edge.tools grade belt.mp4 --video out.mp4 --overwrite"
    result = subprocess.run(["bash", "-c", command], cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, (tmp_path / "out.mp4").read_text()) == (2, "earlier")
    assert "free space" in result.stderr


def test_usage_error_is_reported_as_json(edge_command):
    assert "error" in json.loads(edge_command("detect", "a.png", "--px-per-mm", "abc", "--json").stdout)


def test_grade_writes_a_row_per_item_and_a_clip(edge_command, tmp_path):
    truth = SyntheticClip(np.full(70, 9.0), travel="up").write(tmp_path / "belt.mp4")
    (tmp_path / "two.yaml").write_text("grades: [{name: small, under_mm: 23}, {name: big, from_mm: 23}]")
    result = edge_command(
        "grade", "belt.mp4", "--config", "two.yaml", "--px-per-mm", 2, "--csv", "o.csv", "--video", "o.avi", "--json"
    )
    rows = read_csv(tmp_path / "o.csv")
    assert list(rows[0])[:8] == ["item", "time_s", "across_px", "diameter_px", "diameter_mm", "class", "score", "grade"]
    assert json.loads(result.stdout)["count"] == len(rows) == len(truth)
    assert [float(row["time_s"]) for row in rows] == pytest.approx(truth[:, 0], abs=0.02)
    assert all(row["grade"] == ("small" if float(row["diameter_mm"]) < 23 else "big") for row in rows)
    assert count_frames(tmp_path / "o.avi") == 70


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["check", "nowhere.yaml"], "sim-belt"),
        (["check", "junk.txt"], "key: value"),
        (["simulate", "--rate", "-5"], "--rate"),
        (["simulate", "--seconds", "nan"], "--seconds"),
        (["simulate", "--rate", "5000"], "Move the gate"),
        (["simulate", "--journal", "junk.txt"], "not a database"),
        (["simulate", "--video", "out.gif"], ".mp4"),
        (["grade", "nowhere.mp4"], "no video file"),
        (["grade", "junk.txt"], "not a video"),
        (["grade", "junk.txt", "--csv", "junk.txt"], "would replace"),
        (["detect", "cap.png", "--model", "junk.txt"], "not a usable ONNX model"),
        (["detect", "cap.png", "--class", "Egg"], "Choose from: mushroom"),
        (["detect", "cap.png", "--px-per-mm", "0"], "px_per_mm"),
        (["detect", "cap.png", "--config", "sim-belt"], "640x480"),
        (["detect", "cap.png", "--draw", "."], "would replace"),
        (["detect", "cap.png", "--csv", "other.png"], "--overwrite"),
        (["detect", "cap.png", "--config", "mine", "--csv", "mine.yaml"], "would replace"),
        (["check", "~nobody-here.yaml"], "no config"),
        (["detect", "cap.png", "--csv", "no/such/directory.csv"], "no directory"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_bad_input_exits_2_with_the_cause_and_loses_nothing(edge_command, tmp_path, arguments, cause):
    (tmp_path / "junk.txt").write_text("junk " * 30)
    cv2.imwrite(str(tmp_path / "cap.png"), render_photo())
    cv2.imwrite(str(tmp_path / "other.png"), render_photo())
    (tmp_path / "mine.yaml").write_text("items: {looks: 3}")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = edge_command(*arguments, "--json")
    assert result.returncode == 2
    assert cause in result.stderr
    assert cause in json.loads(result.stdout)["error"]
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
