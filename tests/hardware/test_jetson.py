"""The real pin factory, control code and commands on the Tegra double of each JetPack release."""

import json
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import pairwise
from math import isnan

import numpy as np
import pytest
from typer.testing import CliRunner

from edge.config.load import changed, load_machine
from edge.config.wiring import list_wires
from edge.control.conveyor import Conveyor
from edge.control.signals import start_camera_trigger
from edge.control.state import MachineState
from edge.core.errors import InputError, MachineFault
from edge.hardware import jetpack, shutdown
from edge.hardware.boards import BOARDS
from edge.hardware.jetpack import UnsafeReleaseError
from edge.hardware.pin_factory import GpiodFactory
from edge.hardware.pins import claim_pins
from edge.hardware.wire import Wire
from edge.inference import loading
from edge.runtime import factory
from edge.sim import run as sim
from edge.sim.belt import TrueBelt
from edge.sim.virtual import VirtualCamera, VirtualClock
from edge.tools.cli.main import app
from edge.tools.cli.off import off as run_off_command
from edge.tools.commissioning.selftest import checklist, compute, pins
from support.tegra import RELEASES, TegraBoard

STEP_PIN = 32
TRIGGER_PIN = 33
STEPS = Wire(STEP_PIN, "pwm", False, "the steps")
FIXED_CLOCK_RELEASES = ["6.2.2", "6.2.2-truncating", "7.2"]


@pytest.fixture(scope="module")
def config():
    return load_machine("orin-nano-belt")


@pytest.fixture
def make_board(tmp_path, monkeypatch):
    return partial(TegraBoard, directory=tmp_path, monkeypatch=monkeypatch)


@contextmanager
def open_pins(wiring):
    with GpiodFactory(BOARDS["orin-nano"]) as pin_factory, claim_pins(wiring, pin_factory) as claimed:
        yield claimed


def get_off_levels(config):
    return {wire.pin: float(wire.active_low) for wire in list_wires(dict(config)) if wire.is_output}


def start_pwm(board):
    """Start the step PWM, as a killed process would leave it."""
    for name, value in {"period": 1_000_000, "duty_cycle": 500_000, "enable": 1}.items():
        board.pwm_channels[STEP_PIN].write(name, value)


def drive_conveyor(board, config, targets_mm_s):
    """Hold each target speed for 1 s, without an encoder. Return the simulated belt and the odometer."""
    belt_config = config.belt.model_copy(update={"encoder": None})
    now_s = 0.0
    belt = TrueBelt(belt_config)
    board.clock = lambda: now_s
    board.listener = belt.apply_pin_change
    with open_pins(list_wires(dict(config))) as claimed:
        conveyor = Conveyor(belt_config, claimed, now_s)
        for end_s, target_mm_s in enumerate(targets_mm_s, 1):
            conveyor.set_speed_limit(target_mm_s)
            while now_s < end_s:
                now_s = min(conveyor.step(now_s, MachineState.RUNNING), end_s)
    return belt, conveyor.odometer


def get_max_jump_mm_s(board, config):
    steps = [change for change in board.pin_changes if change.header_pin == STEP_PIN]
    speeds_mm_s = [change.frequency_hz * (change.level > 0) / config.belt.stepper.steps_per_mm for change in steps]
    return max(abs(after - before) for before, after in pairwise(speeds_mm_s))


def test_the_double_rejects_low_rates_on_l4t_36_5(make_board):
    controller = make_board("6.2.2").pwm_channels[STEP_PIN]
    controller.write("period", 5_000_000)
    with pytest.raises(OSError, match="Invalid argument"):
        controller.write("period", 5_150_000)


def test_the_double_rounds_rates_up_before_l4t_36_5(make_board):
    controller = make_board("6.2.1").pwm_channels[STEP_PIN]
    controller.write("period", round(1e9 / 6400))
    assert controller.frequency_hz == pytest.approx(12_451, abs=1)


@pytest.mark.parametrize("release", RELEASES)
def test_the_returned_rate_is_the_generated_rate(make_board, release):
    controller = make_board(release).pwm_channels[STEP_PIN]
    with open_pins([STEPS]) as claimed:
        for requested_hz in [1, 194, 195, 6400, *10 ** np.random.default_rng(0).uniform(0, 5.3, 200)]:
            assert claimed.pwm_outputs[STEP_PIN].set_frequency_hz(requested_hz) == pytest.approx(
                controller.frequency_hz, rel=2e-4
            )
            assert controller.duty == 0.5


@pytest.mark.parametrize("release", FIXED_CLOCK_RELEASES)
@pytest.mark.parametrize("ramp_mm_s2", [500, 437])  # the second passes through rates under 195 Hz
def test_the_ramp_is_smooth_and_the_odometer_follows_it(make_board, config, release, ramp_mm_s2):
    board = make_board(release)
    config = changed(config, belt={"ramp_mm_s2": ramp_mm_s2})
    belt, odometer = drive_conveyor(board, config, [400, 400, 333, 0, 2, 0])
    assert belt.get_motion_state(1.9)[1] == pytest.approx(400, rel=0.005)
    assert belt.get_motion_state(4.9)[1] == pytest.approx(
        195 / 40, rel=0.01
    )  # a target under the minimum still moves the belt
    assert belt.get_motion_state(5.9)[1] == 0
    assert odometer.get_position_mm(6) == pytest.approx(belt.get_motion_state(6)[0], abs=0.1)
    assert get_max_jump_mm_s(board, config) < 10


def test_a_scaled_clock_is_refused_where_the_ramp_would_jump(make_board, config):
    board = make_board("5.1.2")
    with pytest.raises(InputError, match=r"16,000 steps/s.*would jump by 156 mm/s.*coarser microstepping"):
        drive_conveyor(board, config, [400])
    assert get_max_jump_mm_s(board, config) == 0
    slow_config = changed(config, belt={"speed_mm_s": 100, "stepper": {"step_pin": STEP_PIN, "steps_per_mm": 5}})
    belt, odometer = drive_conveyor(board, slow_config, [100, 0])
    assert odometer.get_position_mm(2) == pytest.approx(belt.get_motion_state(2)[0], abs=0.05)
    assert belt.get_motion_state(0.9)[1] == pytest.approx(100, rel=0.025)
    assert get_max_jump_mm_s(board, slow_config) < 10


def test_a_belt_speed_under_the_minimum_rate_is_refused(make_board, config):
    slow_config = changed(config, belt={"speed_mm_s": 30, "stepper": {"step_pin": STEP_PIN, "steps_per_mm": 5}})
    with pytest.raises(InputError, match=r"150 steps/s.*195 Hz.*finer microstepping"):
        drive_conveyor(make_board("6.2.2"), slow_config, [30])


@pytest.mark.parametrize("active_low", [False, True])
@pytest.mark.parametrize("release", FIXED_CLOCK_RELEASES)
def test_a_trigger_under_195_hz_needs_a_slower_parent_clock(make_board, config, release, active_low):
    config = changed(config, camera={"trigger": {"pin": TRIGGER_PIN, "active_low": active_low}})
    controller = make_board(release).pwm_channels[TRIGGER_PIN]
    with (
        open_pins(list_wires(dict(config))) as claimed,
        pytest.raises(InputError, match=r"60 Hz.*194\.6 Hz.*parent clock"),
    ):
        start_camera_trigger(config.camera, claimed)
    controller.parent_clock_hz = 19_200_000
    for exposure_ms, expected_steps in ((1, 15), (0.02, 1)):
        with open_pins(list_wires(dict(config))) as claimed:
            start_camera_trigger(config.camera.model_copy(update={"exposure_ms": exposure_ms}), claimed)
            assert controller.frequency_hz == pytest.approx(60, rel=1e-3)
            assert abs(controller.duty - active_low) == expected_steps / 256
    assert controller.duty == active_low


def test_a_clock_that_cannot_be_measured_is_a_fault(make_board):
    controller = make_board("6.2.2").pwm_channels[STEP_PIN]
    controller.parent_clock_hz = 1_000_000
    with pytest.raises(MachineFault, match="faster parent clock"), open_pins([STEPS]) as claimed:
        claimed.pwm_outputs[STEP_PIN].set_frequency_hz(100)
    assert controller.duty == 0


def test_the_bundled_orin_line_starts_sorts_and_stops_on_jetpack_6_2_2(make_board, config, monkeypatch):
    board = make_board("6.2.2")
    plant = sim.make_plant(config, 2.5)
    clock = VirtualClock()
    board.clock = clock
    board.listener = plant.apply_pin_change
    board.sensors = plant
    camera = VirtualCamera(plant, clock)
    states = []

    def run_and_stop(line, is_finished):
        def stop_when_finished():
            if is_finished():
                line.interlock.submit_request("stop", "test")
            states.append(line.interlock.state)
            return MachineState.STOPPING in states and states[-1] is MachineState.STOPPED

        sim.run_line(line, stop_when_finished)

    with factory.open_hardware(config) as hardware:
        simulated = replace(hardware, clock=clock, open_camera=lambda: nullcontext(camera))
        monkeypatch.setattr(sim, "connect_plant", lambda *_, **__: nullcontext(simulated))
        score = sim.simulate(config, plant, drive=run_and_stop).score
    assert score.right_bin >= score.fed - 1 > 3
    assert MachineState.FAULT not in states
    assert max(plant.belt.get_motion_state(time_s)[1] for time_s in np.arange(0, clock(), 0.1)) == pytest.approx(
        400, rel=0.005
    )
    assert get_max_jump_mm_s(board, config) < 10
    assert plant.belt.get_motion_state(clock() + 1)[1] == 0
    assert not any(isnan(change.level) for change in board.pin_changes)
    assert (board.levels, board.requested_pins) == (get_off_levels(config), set())


def test_outputs_are_held_off_from_before_the_model_loads_until_the_exit(make_board, config):
    board = make_board("6.2.2")
    expected_levels = get_off_levels(config)
    gpio_pins = board.special_function_pins = set(expected_levels) - {STEP_PIN}  # any release would float them
    with factory.open_hardware(config) as hardware:
        assert (board.levels, board.requested_pins) == (expected_levels, gpio_pins)
        with claim_pins(list_wires(dict(config)), hardware.pin_factory) as claimed:
            claimed.outputs[11].on()
        assert (board.levels, board.requested_pins) == (expected_levels, gpio_pins)
        assert not any(isnan(change.level) for change in board.pin_changes)
    assert board.requested_pins == set()


def test_a_held_output_line_is_released_for_use_as_an_input_or_pwm(make_board):
    board = make_board("6.2.2")
    with GpiodFactory(BOARDS["orin-nano"]) as pin_factory:
        shutdown.switch_off_outputs(
            [Wire(pin, "output", False, "an earlier output") for pin in (11, STEP_PIN)], pin_factory
        )
        with claim_pins([Wire(11, "input", False, "a button"), STEPS], pin_factory):
            assert board.requested_pins == {11}
            assert isnan(board.levels[11])


@pytest.mark.parametrize("release", ["6.0", "6.2.1"])
def test_run_refuses_an_unsafe_release_with_the_belt_stopped_and_no_line_requested(make_board, release, tmp_path):
    board = make_board(release)
    start_pwm(board)
    result = CliRunner().invoke(app, ["run", "orin-nano-belt", "--journal", str(tmp_path / "line.sqlite")])
    with pytest.raises(UnsafeReleaseError, match=rf"^JetPack {release} \(L4T 36.*floats.*Upgrade to JetPack 6\.2\.2"):
        raise result.exception
    assert board.levels == {STEP_PIN: 0}
    assert not (tmp_path / "line.sqlite").exists()


def test_off_stops_the_belt_but_reports_no_safety_on_an_unsafe_release(make_board, capsys):
    board = make_board("6.2.1")
    start_pwm(board)
    with pytest.raises(MachineFault, match=r"^These pins cannot be held off: 29, 31, 40, 11,.*Cut the power"):
        run_off_command("orin-nano-belt")
    assert (board.levels, capsys.readouterr().out) == ({STEP_PIN: 0}, "")


def test_off_states_its_condition_on_a_safe_release(make_board, config, capsys):
    board = make_board("6.2.2")
    start_pwm(board)
    run_off_command("orin-nano-belt", as_json=True)
    output = capsys.readouterr()
    assert board.levels == get_off_levels(config)
    assert {row["pin"] for row in json.loads(output.out)["off"]} == set(board.levels)
    assert "only if its pinmux is GPIO" in output.err


def test_off_continues_with_the_config_after_a_recorded_output_fails(make_board, config):
    board = make_board("6.2.2")
    with (
        pytest.raises(MachineFault),
        GpiodFactory(BOARDS["orin-nano"]) as pin_factory,
        shutdown.record_claimed_outputs("orin-nano", [STEPS._replace(pin=TRIGGER_PIN)], pin_factory),
    ):
        board.pwm_channels[TRIGGER_PIN].write("duty_cycle", 500_000)
        board.pwm_channels[TRIGGER_PIN].is_broken = True
    with pytest.raises(MachineFault, match="may still be on"):
        run_off_command("orin-nano-belt")
    assert board.levels == get_off_levels(config) | {TRIGGER_PIN: 0.5}
    assert shutdown.read_output_record() is not None


@pytest.mark.parametrize(
    ("release_text", "kernel", "expected"),
    [
        ("# R36 (release), REVISION: 5.0,", "5.15.148-tegra", False),  # upgraded, but not rebooted
        ("# R36 (release), REVISION: 4.4,", "5.15.185-rt-tegra", True),  # an old container on a new host
        ("# R36 (release), REVISION: 4.4,", "6.1.0", False),
        (None, "5.15.148-tegra", False),
        ("corrupt", "custom", None),
        ("# R39 (release), REVISION: 2.0,", "6.8.12-1021-tegra", None),
    ],
)
def test_the_running_kernel_decides_whether_a_release_is_safe(tmp_path, monkeypatch, release_text, kernel, expected):
    if release_text:
        (tmp_path / "release").write_text(release_text)
    monkeypatch.setattr(jetpack, "RELEASE_FILE", tmp_path / "release")
    monkeypatch.setattr("platform.release", lambda: kernel)
    assert jetpack.read_jetson_release().retains_outputs is expected


def run_selftest(config, tmp_path, monkeypatch, jumpers=(), *, actuate=False):
    """Return the findings by name. The camera and model checks are replaced."""
    monkeypatch.setattr(checklist, "_check_camera", lambda *_: [checklist.CheckResult("camera", "pass", "")])
    monkeypatch.setattr(checklist, "_check_computer", lambda *_: [checklist.CheckResult("model", "pass", "")])
    monkeypatch.setattr(compute, "check_priority", lambda: checklist.CheckResult("priority", "pass", ""))
    monkeypatch.setattr(loading, "open_detector", lambda _: None)
    jumpers = [pins.parse_loopback_wires(config, text) for text in jumpers]
    request = checklist.SelftestOptions(
        tmp_path / "snapshot.png", jumpers, should_move=actuate, should_fire=actuate, is_simulated=False
    )
    return {finding.check: finding for finding in checklist.run_checks(config, request, print)}


def test_selftest_names_an_unsafe_release_and_drives_no_output(make_board, config, tmp_path, monkeypatch):
    board = make_board("6.2.1")
    findings = run_selftest(config, tmp_path, monkeypatch, ["11:24"], actuate=True)
    assert findings["JetPack"].found.startswith("JetPack 6.2.1 (L4T 36.4.4, Linux 5.15.148) is unsafe")
    assert findings["JetPack"].cure.startswith("Upgrade")
    assert {name: finding.status for name, finding in findings.items()} == {
        "JetPack": "fail",
        **dict.fromkeys(["camera", "model", "priority"], "pass"),
        **dict.fromkeys(["pins", "belt travel", "valves"], "not checked"),
    }
    assert board.levels == {STEP_PIN: 0}


@pytest.mark.parametrize(("release", "expected_status"), [("6.2.2", "pass"), ("7.2", "not checked")])
def test_selftest_sweeps_the_ramp_without_a_pulse(make_board, config, tmp_path, monkeypatch, release, expected_status):
    board = make_board(release)
    findings = run_selftest(changed(config, camera={"trigger": {"pin": TRIGGER_PIN}}), tmp_path, monkeypatch)
    assert findings["JetPack"].status == expected_status
    assert "200 to 15,93" in findings["PWM, pin 32"].found
    assert (findings["PWM, pin 33"].status, "parent clock" in findings["PWM, pin 33"].cure) == ("fail", True)
    assert all(change.level == get_off_levels(config).get(change.header_pin, 0) for change in board.pin_changes)


def test_selftest_finds_a_rejected_rate_in_the_middle_of_the_ramp(make_board, config, tmp_path, monkeypatch):
    make_board("6.2.2").pwm_channels[STEP_PIN].rejected_periods_ns = range(120_000, 130_000)
    assert run_selftest(config, tmp_path, monkeypatch)["PWM, pin 32"].status == "fail"


@pytest.mark.parametrize("floating_level", [False, True])
def test_loopback_finds_a_pin_that_floats_on_release(make_board, config, tmp_path, monkeypatch, floating_level):
    board = make_board("6.2.2")
    outputs_by_input = {24: 11, 26: 12}
    board.special_function_pins = {12}

    def read_jumper(pin, _now_s):
        level = board.levels.get(outputs_by_input.get(pin), 0)
        return floating_level if isnan(level) else bool(level)

    board.sensors.is_high = read_jumper
    findings = run_selftest(config, tmp_path, monkeypatch, ["11:24", "12:26"])
    statuses = [
        findings[name].status for name in ("loopback 11:24", "release 11:24", "loopback 12:26", "release 12:26")
    ]
    assert statuses == ["pass", "pass", "pass", "fail"]
