"""Test the board configs, switch-off after a kill, the service unit, the terminal and the self-test on mock pins."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time

import cv2
import numpy as np
import pytest

from edge.config.bundled import get_bundled_configs
from edge.config.load import changed, load_machine, load_wiring
from edge.config.schema import MovingMachine
from edge.config.wiring import list_wires
from edge.core.errors import InputError
from edge.hardware import shutdown
from edge.runtime.components import Hardware
from edge.sim import run as sim
from edge.sim.pins import create_mock_pin_factory
from edge.sim.troubles import Troubles
from edge.sim.virtual import VirtualClock
from edge.tools.cli.service import service
from edge.tools.commissioning.selftest import image_quality, motion, pins
from edge.tools.commissioning.selftest.compute import check_speed


@pytest.fixture(scope="module")
def pi5():
    return load_machine("pi5-belt")


@pytest.mark.parametrize("name", ["pi4-belt", "pi5-belt", "orin-nano-belt", "pi5-hanger", "pi5-mixed-belt"])
def test_each_board_config_runs_in_the_simulator(name):
    config = load_machine(name)
    assert isinstance(config, MovingMachine) and config.board and config.camera.source
    score = sim.simulate(config, sim.make_plant(config, 2.5)).score
    assert score.right_bin >= score.fed - 1 > 3


@pytest.mark.parametrize(
    ("board", "overrides", "cause"),
    [
        ("pi5", {"belt": {"stepper": {"step_pin": 7, "steps_per_mm": 40}}}, "needs hardware PWM.*12, 32, 33, 35"),
        ("pi4", {"camera": {"trigger": {"pin": 12}}}, "shares its PWM channel with the stepper.*33, 35"),
        ("pi5", {"safety": {"heartbeat_pin": 3}}, "would be on whenever it boots"),
        ("orin-nano", {"safety": {"heartbeat_pin": 8}}, "not a GPIO on a Jetson Orin Nano"),
        ("pi5", {"belt": {"stepper": None}}, "has nothing to move it"),
        ("pi5", {"belt": {"permit_pin": 26}}, "is for a conveyor with its own drive"),
        ("pi5", {"belt": {"encoder": {"pin": 7, "counts_per_mm": 100}}}, "at most 19.2"),
    ],
)
def test_unsupported_wiring_is_rejected(pi5, board, overrides, cause):
    with pytest.raises(InputError, match=cause):
        changed(pi5.model_copy(update={"board": board}), **overrides)


OUTPUTS_ON_SCRIPT = """
import sys, time
from pathlib import Path
from edge.hardware.shutdown import record_claimed_outputs
from edge.hardware.pins import claim_pins
from edge.hardware.wire import Wire
from edge.sim.pins import create_mock_pin_factory
wires = [Wire(11, "coil", False, "a valve"), Wire(13, "coil", True, "another"), Wire(32, "pwm", False, "the steps")]
factory = create_mock_pin_factory(time.monotonic, state_path=Path(sys.argv[1]))
with record_claimed_outputs("pi5", wires, factory), claim_pins(wires, factory) as pins:
    pins.outputs[11].on(), pins.outputs[13].on(), pins.pwm_outputs[32].set_frequency_hz(1000)
    print(flush=True)
    time.sleep(60)
"""


def test_a_kill_leaves_the_outputs_on_and_the_next_start_switches_them_off(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    with subprocess.Popen(
        [sys.executable, "-c", OUTPUTS_ON_SCRIPT, tmp_path / "board"], stdout=subprocess.PIPE
    ) as child:
        child.stdout.readline()
        child.kill()
    factory = create_mock_pin_factory(time.monotonic, state_path=tmp_path / "board")
    assert factory.levels[[11, 13, 32]].tolist() == [1, 0, 0.5]
    with shutdown.record_claimed_outputs("pi5", [], factory):  # with a config that no longer has those pins
        assert factory.levels[[11, 13, 32]].tolist() == [0, 1, 0]
    assert shutdown.read_output_record() is None


def test_load_wiring_validates_only_the_pin_settings(tmp_path, pi5):
    text = get_bundled_configs()["pi5-belt"].read_text()
    (tmp_path / "a.yaml").write_text(text.replace("under_mm: 25", "under_mm: x") + "calibration: gone.yaml\n")
    assert load_wiring(tmp_path / "a.yaml") == ("pi5", list_wires(dict(pi5)))
    (tmp_path / "a.yaml").write_text(text.replace("  pulse_ms", "  activelow: true\n  pulse_ms"))
    with pytest.raises(InputError, match="Did you mean active_low"):  # a guessed polarity could switch outputs on
        load_wiring(tmp_path / "a.yaml")


def test_service_unit_passes_systemd_verification(edge_command, tmp_path):
    shutil.copy(get_bundled_configs()["orin-nano-belt"], tmp_path / "50% $off.yaml")
    unit = edge_command("service", "50% $off.yaml").stdout
    assert f'ExecStopPost="{sys.executable}" -m edge.tools off "{tmp_path}/50%% $$off.yaml"\n' in unit
    assert f'ReadWritePaths="-{tmp_path}"\n' in unit
    if shutil.which("systemd-analyze"):
        (tmp_path / "edge-grader.service").write_text(unit)
        verification = subprocess.run(
            ["systemd-analyze", "verify", tmp_path / "edge-grader.service"], capture_output=True
        )
        assert (verification.returncode, b"edge-grader" in verification.stderr) == (0, False)


def test_service_unit_grants_only_required_permissions(tmp_path, capsys):
    def get_unit_settings(name, extra_yaml="", **flags):
        (tmp_path / "a.yaml").write_text(get_bundled_configs()[name].read_text() + extra_yaml)
        service(str(tmp_path / "a.yaml"), **flags)
        lines = [line.split("=", 1) for line in capsys.readouterr().out.splitlines() if re.match(r"\w+=", line)]
        return {key: [value for other, value in lines if other == key] for key, _ in lines}

    default_settings = get_unit_settings("pi5-belt")
    assert (
        default_settings["WatchdogSec"],
        default_settings["AmbientCapabilities"],
        len(default_settings["ExecStopPost"]),
    ) == (["3"], [""], 1)
    assert "try-restart nvargus-daemon" in get_unit_settings("orin-nano-belt")["ExecStopPost"][1]
    assert get_unit_settings("pi5-shelf")["WatchdogSec"] == ["122"]
    privileged_port_settings = get_unit_settings("pi5-belt", "panel: {port: 80}", panel=True)
    assert (
        privileged_port_settings["AmbientCapabilities"]
        == privileged_port_settings["CapabilityBoundingSet"]
        == ["CAP_NET_BIND_SERVICE"]
    )
    (tmp_path / "link.sqlite").symlink_to(tmp_path / "disk/real.sqlite")
    with pytest.raises(InputError, match="there is no directory"):
        get_unit_settings("pi5-belt", "journal: link.sqlite")
    (tmp_path / "disk").mkdir()
    assert get_unit_settings("pi5-belt", "journal: link.sqlite")["ReadWritePaths"] == [f'"-{tmp_path}/disk"']


TERMINAL_SCRIPT = """
import sys
from edge.config.load import changed, load_machine
from edge.runtime.service import LineService
from edge.sim import run as sim
from edge.sim.troubles import Troubles
from edge.core.timing import StageTimers
from edge.tools.operation.terminal import operate_line
config = changed(load_machine("sim-belt"), safety={"estop_pin": 37})
plant = sim.make_plant(config, 60, troubles=Troubles(estop=[(1, 1.5)]))
try:
    sim.simulate(config, plant, drive=lambda line, _: operate_line(LineService(line, config, StageTimers())))
finally:
    print(plant.belt.get_motion_state(1e9))
"""


def test_at_a_terminal_enter_resets_then_starts_and_ctrl_z_switches_off():
    master_fd, slave_fd = os.openpty()
    os.write(master_fd, b"\n\n")  # input typed during start-up must be discarded
    pipes = {"stdin": slave_fd, "stderr": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", TERMINAL_SCRIPT], text=True, **pipes) as child:
        try:
            assert child.stderr.readline().startswith("Stopped. Press Enter to start")
            assert re.match("Fault.*emergency stop.*Press Enter to reset", child.stderr.readline())
            for expected_state in ("Stopped.", "Running."):
                time.sleep(0.5)
                os.write(master_fd, b"\n")
                assert child.stderr.readline().startswith(expected_state)
            time.sleep(0.5)
            child.send_signal(signal.SIGTSTP)
            position_mm, speed_mm_s = json.loads(child.communicate(timeout=60)[0].replace("(", "[").replace(")", "]"))
        finally:
            child.kill()
    assert (position_mm > 0, speed_mm_s) == (True, 0)


@pytest.mark.parametrize(
    ("stdin_text", "expected_error", "should_move"),
    [("", "Nothing could start", False), ("start\n", "emergency", True)],
)
def test_run_exits_at_end_of_stdin(stdin_text, expected_error, should_move):
    result = subprocess.run(
        [sys.executable, "-c", TERMINAL_SCRIPT], input=stdin_text, capture_output=True, text=True, timeout=120
    )
    assert expected_error in result.stderr.splitlines()[-1]
    assert result.stdout.startswith("(0.0,") != should_move


def test_selftest_moves_and_fires_nothing_without_flags(pi5, tmp_path, monkeypatch):
    from edge.tools.commissioning.selftest import checklist, compute

    plants = []
    make_plant = sim.make_plant

    def make_and_record_plant(*args, **kwargs):
        plants.append(make_plant(*args, **kwargs))
        return plants[-1]

    monkeypatch.setattr(sim, "make_plant", make_and_record_plant)
    monkeypatch.setattr(compute, "TIMING_DURATION_S", 0)
    options = checklist.SelftestOptions(tmp_path / "a.png", [], should_move=False, should_fire=False, is_simulated=True)
    statuses = {result.check: result.status for result in checklist.run_checks(pi5, options, print)}
    assert {statuses[check] for check in ("pins", "PWM, pin 32", "camera rate", "exposure", "focus", "model")} == {
        "pass"
    }
    assert {statuses[check] for check in ("loopback", "belt travel", "valves")} == {"not checked"}
    assert (plants[0].belt.get_motion_state(1e9)[0], any(plants[0].coil_edge_times_s.values())) == (0, False)
    assert cv2.imread(str(tmp_path / "a.png")).shape == (480, 640, 3)


def get_remedies_by_check(results):
    return {result.check: result.cure for result in results if result.status == "fail"}


def test_selftest_detects_a_pressed_estop_a_slow_camera_and_a_reversed_belt(pi5):
    def run_against(truth, check, **troubles):
        with sim.connect_plant(
            sim.make_plant(truth, 5, lead_in=False, troubles=Troubles(**troubles)), realtime=False
        ) as hardware:
            return get_remedies_by_check(check(pi5, hardware))

    assert list(run_against(pi5, pins.check_pins, estop=[(0, 9)])) == ["the emergency stop"]
    slow = changed(pi5, camera={"fps": 8})
    assert list(
        run_against(
            slow,
            lambda *arguments: image_quality.check_capture_sample(
                pi5, image_quality.acquire_capture_sample(*arguments)
            ),
        )
    ) == ["camera rate"]
    assert "backward" in run_against(changed(pi5, camera={"travel": "left"}), motion.check_travel)["belt travel"]


@pytest.mark.parametrize("is_connected", [True, False])
def test_loopback_detects_an_output_that_ignores_writes(is_connected):
    class Jumper:
        def is_high(self, *_):
            return factory.levels[11] == 1 or not is_connected

    config = load_machine("orin-nano-belt")
    clock = VirtualClock()
    factory = create_mock_pin_factory(clock, input_provider=Jumper())
    (result,) = pins.check_loopback(config, *pins.parse_loopback_wires(config, "11:24"), Hardware(None, factory, clock))
    assert (result.status, "pinmux" in result.cure) == (("pass", False) if is_connected else ("fail", True))
    with pytest.raises(InputError, match="wrong direction"):
        pins.parse_loopback_wires(config, "24:11")


@pytest.mark.parametrize("sigma_px", [0.6, 1.2, 2, 4])
def test_edge_blur_estimate_matches_the_applied_sigma(sigma_px):
    disc = np.full((1600, 1600), 50, np.float32)
    cv2.circle(disc, (800, 800), 500, 200, -1)
    blurred = cv2.resize(cv2.GaussianBlur(disc, (0, 0), 4 * sigma_px), (400, 400), interpolation=cv2.INTER_AREA)
    noisy = np.clip(blurred + np.random.default_rng(0).normal(0, 2, blurred.shape), 0, 255).astype(np.uint8)
    assert image_quality.estimate_edge_blur_px(noisy) == pytest.approx(sigma_px, rel=0.2, abs=0.15)
    assert image_quality.estimate_edge_blur_px(noisy[:60, :60]) is None


def test_line_sustains_the_reported_maximum_speed(pi5, tmp_path):
    result = check_speed(pi5, cycle_duration_s=0.1, frame_age_s=0.02)
    speed_mm_s = float(re.search(r"\d+", result.found)[0])
    config = changed(pi5, belt={"speed_mm_s": speed_mm_s}, simulation={"look_ms": 100})
    score = sim.simulate(config, plant := sim.make_plant(config, 2)).score
    assert (score.late, score.unseen_belt_mm) == (0, 0)
    assert score.items_per_min > 0.9 * plant.compute_rate_per_min(config, speed_mm_s)
    assert check_speed(pi5, cycle_duration_s=0.6, frame_age_s=0.02).status == "fail"
