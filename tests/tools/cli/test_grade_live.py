"""`edge grade` on a live MJPEG stream from loopback."""

import csv
import json
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from edge.config.schema import Config
from edge.sources.video import VideoReader
from edge.tools.common.item_table import ItemTable
from edge.tools.recording.live import LiveRowWriter, parse_live_address
from support.footage import SyntheticClip, apply_blur_and_noise, draw_cap
from support.mjpeg_server import encode_jpeg, serve_mjpeg

ITEM_COUNT = 6


@pytest.fixture(scope="module")
def jpegs():
    rng = np.random.default_rng(0)
    images = []
    for index in range(130):
        image = np.full((120, 240), 40, np.float32)
        for item_index in range(ITEM_COUNT):
            draw_cap(image, 8 * index - 40 - 130 * item_index, 45 + 30 * (item_index % 2), 44)
        images.append(encode_jpeg(apply_blur_and_noise(image, rng)))
    return images


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []


def test_rows_are_readable_while_it_runs_and_ctrl_c_prints_the_result(tmp_path, jpegs):
    def send_frames():
        yield from jpegs
        while True:
            time.sleep(1 / 30)
            yield jpegs[-1]

    with serve_mjpeg(send_frames(), credentials="admin:hunter2") as host:
        command = [sys.executable, "-m", "edge.tools", "grade", f"http://admin:hunter2@{host}/", "--model", "blobs"]
        command += ["--csv", "items.csv", "--json"]
        with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            while not read_rows(tmp_path / "items.csv"):
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.02)
            process.send_signal(signal.SIGINT)
            stdout, stderr = process.communicate()
    result = json.loads(stdout)
    assert (process.returncode, result["count"], result["errors"]) == (0, ITEM_COUNT, [])
    assert [float(row["time_s"]) for row in read_rows(tmp_path / "items.csv")] == [
        item["time_s"] for item in result["items"]
    ]
    assert b"hunter2" not in stdout + stderr


def test_lost_connection_prints_the_rows_and_the_summary(edge_command, tmp_path, jpegs):
    is_finished = threading.Event()

    def send_frames():
        yield from jpegs
        while not read_rows(tmp_path / "items.csv") and not is_finished.wait(0.02):
            pass  # a reset discards what the client has not read

    with serve_mjpeg(send_frames(), ending="reset") as host:
        result = edge_command("grade", f"http://admin:hunter2@{host}/", "--model", "blobs", "--csv", "items.csv")
        is_finished.set()
    assert result.returncode == 1 and "was lost" in result.stderr
    assert f"{ITEM_COUNT} items crossed the middle of http://{host}." in result.stdout.splitlines()[ITEM_COUNT]
    assert len(read_rows(tmp_path / "items.csv")) == ITEM_COUNT
    assert "hunter2" not in result.stdout + result.stderr


def test_stream_of_the_control_video_counts_12(edge_command, shared):
    frames = VideoReader(shared / "cases/videos/plain.mp4").read_frames()
    with serve_mjpeg([encode_jpeg(frame.get_bgr()) for frame in frames]) as host:
        result = json.loads(edge_command("grade", f"http://{host}/", "--seconds", 60, "--json").stdout)
    assert (result["count"], result["frames"], result["warnings"]) == (12, 200, [])


def test_duration_also_limits_a_file(tmp_path):
    SyntheticClip(np.full(12, 9.0)).write(tmp_path / "belt.mp4")
    reader = VideoReader(tmp_path / "belt.mp4", duration_s=4.5 / VideoReader(tmp_path / "belt.mp4").fps)
    assert (reader.count_frames(), reader.declared_frame_count) == (5, 5)


def test_live_csv_escapes_formulas_and_ends_with_a_byte_order_mark_if_needed(tmp_path):
    table = ItemTable(["grade"], Config())
    row = dict.fromkeys(table.columns) | {"grade": "=Größe"}
    table.read_rows = lambda: [row]
    writer = LiveRowWriter(table, tmp_path / "items.csv", prints_rows=False)
    writer.write_row(row, "")
    assert read_rows(tmp_path / "items.csv")[0]["grade"] == "'=Größe"
    writer.close()
    assert (tmp_path / "items.csv").read_text().startswith("\ufeffgrade,")
    assert table.match_csv(tmp_path / "items.csv")


def test_full_disk_is_reported_and_not_raised():
    writer = LiveRowWriter(ItemTable(["grade"], Config()), Path("/dev/full"), prints_rows=False)
    writer.close()
    assert "No space left" in writer.error_message


def test_only_urls_and_video_devices_are_live(tmp_path):
    (tmp_path / "camera").symlink_to("/dev/video7")
    assert parse_live_address(str(tmp_path / "camera")) == tmp_path / "camera"
    assert [parse_live_address(name) for name in ("belt.mp4", "/dev/null", "rtsp:clip.mp4")] == [None] * 3
