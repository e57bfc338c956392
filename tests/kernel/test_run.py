"""`edge run` and `edge off` as processes, on the kernel's camera, GPIO and PWM. Starting one is slow here."""

import json
import os
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest
from header import get_line_offset, read_pwm_state, wait_until

ENABLE, ESTOP, START, HEARTBEAT = 31, 37, 38, 40
CONFIG = """
machine: belt
board: pi5
model: {path: no_detections.onnx}
grades: [{name: S, under_mm: 25}, {name: M, from_mm: 25, to_mm: 45}, {name: L, above_mm: 45}]
camera:
  source: {driver: v4l2, device: /dev/video0, lock_exposure: false}
  width_px: 320
  height_px: 180
  fps: 5
  px_per_mm: 1
belt:
  speed_mm_s: 20
  lane_width_mm: 100
  stepper: {step_pin: 32, enable_pin: 31, enable_active_low: false, steps_per_mm: 50}
gates: [{grade: S, distance_mm: 2000, pins: 11}, {grade: M, distance_mm: 2100, pins: 13}]
end_of_belt: L
safety: {estop_pin: 37, start_pin: 38, heartbeat_pin: 40, watchdog_ms: 10000}
"""


@pytest.fixture
def board(gpio_chip, vivid, tmp_path, monkeypatch):
    from support.models import write_model

    monkeypatch.chdir(tmp_path)
    (tmp_path / "line.yaml").write_text(CONFIG)
    write_model(tmp_path / "no_detections.onnx", [[32, 32, 10, 10, 0, 0]] * 84)
    return gpio_chip("pinctrl-rp1", 54)


def run_edge(*arguments):
    return subprocess.run([sys.executable, "-m", "edge.tools", *arguments], capture_output=True, text=True)


def read_event_names():
    with closing(sqlite3.connect("line.sqlite")) as journal:
        return [
            json.loads(detail).get("name", kind) for kind, detail in journal.execute("SELECT kind, detail FROM events")
        ]


def is_belt_running():
    return read_pwm_state()[1] > 0


def test_run_handles_estop_camera_loss_and_kill(board, vivid, tmp_path):
    def press_start_button():
        board.set_input_level(get_line_offset(START), 0)
        time.sleep(0.5)
        board.set_input_level(get_line_offset(START), 1)
        time.sleep(0.5)

    def reset_and_start(reset_count):
        press_start_button()
        wait_until(lambda: read_event_names().count("reset") == reset_count)
        assert not is_belt_running()
        press_start_button()
        wait_until(lambda: read_pwm_state() == (1_000_000, 500_000, 1))

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(tmp_path / "notify"))
        systemd.settimeout(240)
        command = [sys.executable, "-m", "edge.tools", "run", "line.yaml"]
        environment = {**os.environ, "NOTIFY_SOCKET": str(tmp_path / "notify")}
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, env=environment) as process:
            try:
                assert systemd.recv(999) == b"READY=1"
                assert systemd.recv(999).startswith(b"WATCHDOG=1")
                wait_until(lambda: "estop" in read_event_names())  # nothing is wired to its pin yet
                board.set_input_level(get_line_offset(ESTOP), 0)
                reset_and_start(1)
                for level in (0, 1, 0):
                    wait_until(lambda level=level: board.read_level(get_line_offset(HEARTBEAT)) == level)
                assert "already running on this board" in run_edge("off").stderr
                assert is_belt_running()

                vivid.unplug()
                wait_until(lambda: "camera_lost" in read_event_names())
                assert (
                    is_belt_running(),
                    board.read_level(get_line_offset(ENABLE)),
                    board.read_level(get_line_offset(HEARTBEAT)),
                ) == (False, 0, 0)
                reset_and_start(2)
            finally:
                process.kill()
    assert is_belt_running()
    (tmp_path / "line.yaml").write_text("broken: [")
    assert run_edge("off").returncode == 0
    assert not is_belt_running()
