"""Test the live calibration steps on mock pins, against a plant that differs from its config."""

import io
import re
from contextlib import nullcontext

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.config.load import changed, find_config, load_machine
from edge.config.schema import Config
from edge.core.errors import InputError
from edge.runtime import factory
from edge.sim import run as sim
from edge.sources.monitor import CameraMonitor
from edge.tools.commissioning.calibration import prompts, steps
from edge.tools.commissioning.calibration.camera import TargetDimensions
from edge.tools.commissioning.calibration.gates import find_hit_window_centre
from edge.tools.commissioning.calibration.live import calibrate_live_camera
from edge.tools.commissioning.calibration.viewer import StandaloneCamera
from support import calibration_fixtures
from support.calibration_fixtures import BOARD_THICKNESS_MM, SQUARE_MM, CalibrationOperator

CONFIG_TEXT = find_config("sim-belt").read_text()
ENCODER_LINE = "  encoder: {pin: 37, counts_per_mm: 2}\n"


def override_steps_per_mm(machine, steps_per_mm, **belt):
    stepper = machine.belt.stepper.model_copy(update={"steps_per_mm": steps_per_mm})
    return changed(machine, belt={"stepper": stepper, **belt})


@pytest.fixture
def config_path(tmp_path):
    (tmp_path / "line.yaml").write_text(CONFIG_TEXT)
    return tmp_path / "line.yaml"


@pytest.fixture
def install_operator(monkeypatch):
    """Return a function that installs a simulated operator. At teardown, assert that belt and outputs are off."""
    operators = []

    def install_operator(truth, **operator_options):
        operators.append(operator := CalibrationOperator(truth, **operator_options))
        monkeypatch.setattr(factory, "open_hardware", lambda _: nullcontext(operator.hardware))
        monkeypatch.setattr(steps, "TerminalPrompter", lambda: operator)
        return operator

    yield install_operator
    for operator in operators:
        assert (operator.plant.get_energised_pins(), operator.plant.belt.get_motion_state(1e9)[1]) == ([], 0)


def test_calibration_makes_a_misconfigured_machine_sort_correctly(machine, config_path, install_operator):
    truth = changed(
        override_steps_per_mm(calibration_fixtures.misalign_camera(machine, readout_ms=24), 41.7),
        ejector={"opening_ms": 45, "closing_ms": 45},
    ).model_copy(update={"gates": (machine.gates[1].model_copy(update={"distance_mm": 467}),), "end_of_belt": "L"})
    text = (
        re.sub(r"  - \{(grade: [SL]|name: S).*\n", "", calibration_fixtures.read_config_without_lens())
        + "end_of_belt: L\n"
    )
    config_path.write_text(
        text.replace("from_mm: 25, ", "").replace("  zone:", "  source: {driver: picamera2}\n  zone:")
    )

    install_operator(truth)
    steps.run_camera_step(str(config_path), [], [], SQUARE_MM, BOARD_THICKNESS_MM)
    truth = truth.model_copy(update={"grades": load_machine(config_path).grades})
    assert sim.simulate(load_machine(config_path), sim.make_plant(truth, 1)).score.right_bin_pct < 50
    with pytest.raises(InputError, match="First run: edge calibrate belt"):
        steps.run_gates_step(str(config_path), [])
    install_operator(truth)
    steps.run_belt_step(str(config_path), None)
    operator = install_operator(truth)
    steps.run_gates_step(str(config_path), [])

    config = load_machine(config_path)
    assert config.belt.stepper.steps_per_mm == pytest.approx(41.7, rel=0.001)
    assert config.camera.readout_ms == pytest.approx(24, abs=0.5)
    assert config.belt.width_mm == pytest.approx(4 * 60 + 12, abs=1)
    assert config.gates[0].distance_mm == pytest.approx(467, abs=1)
    assert (config.ejector.opening_ms, config.ejector.closing_ms) == pytest.approx((45, 45), abs=6)
    assert operator.used_item_count <= 13
    score = sim.simulate(config, sim.make_plant(truth, 3)).score
    assert score.right_bin_pct >= 98
    assert score.diameter_error_pct < 0.5


@pytest.mark.parametrize(("steps_per_mm", "readout_ms"), [(5, 0), (80, 30)])
def test_a_wrong_microstep_setting_is_measured_without_a_runaway(
    machine, config_path, install_operator, steps_per_mm, readout_ms
):
    operator = install_operator(
        changed(override_steps_per_mm(machine, steps_per_mm), camera={"readout_ms": readout_ms})
    )
    values = steps.run_belt_step(str(config_path), SQUARE_MM).values
    assert values["steps_per_mm"] == pytest.approx(steps_per_mm, rel=0.002)
    assert values["readout_ms"] == pytest.approx(readout_ms, abs=1)
    assert operator.plant.belt.get_motion_state(1e9)[0] < float(re.search(r"about (\d+) mm", operator.messages[0])[1])


@pytest.mark.parametrize("has_external_drive", [False, True])
def test_an_encoder_is_measured(machine, config_path, install_operator, has_external_drive):
    truth = override_steps_per_mm(machine, 38, encoder={"pin": 37, "counts_per_mm": 2.13})
    config_path.write_text(CONFIG_TEXT.replace("  stepper: ", ENCODER_LINE + "  stepper: "))
    if has_external_drive:
        truth = changed(truth, belt={"stepper": None, "permit_pin": 32})
        config_path.write_text(
            re.sub(r"(?s)  stepper: .*?steps_per_mm: 40", ENCODER_LINE + "  permit_pin: 32", CONFIG_TEXT)
        )
    install_operator(truth)
    steps.run_belt_step(str(config_path), SQUARE_MM)
    belt = load_machine(config_path).belt
    assert belt.encoder.counts_per_mm == pytest.approx(2.13, rel=0.002)
    assert has_external_drive or belt.stepper.steps_per_mm == pytest.approx(38, rel=0.002)


def test_reversed_or_stationary_belt_is_reported(machine, config_path, install_operator):
    install_operator(changed(machine, camera={"travel": "left"}))
    with pytest.raises(InputError, match="moved left in the image"):
        steps.run_belt_step(str(config_path), SQUARE_MM)
    install_operator(changed(machine, belt={"stepper": machine.belt.stepper.model_copy(update={"step_pin": 33})}))
    with pytest.raises(InputError, match="hardly moved"):
        steps.run_belt_step(str(config_path), SQUARE_MM)
    assert config_path.read_text() == CONFIG_TEXT


def test_nothing_moves_or_fires_without_confirmation(machine, config_path, install_operator):
    config_path.write_text(CONFIG_TEXT + "calibration: c.yaml\n")
    config_path.with_name("c.yaml").write_text("format: 1\nbelt: {steps_per_mm: 40}")
    for step in (
        lambda: steps.run_belt_step(str(config_path), SQUARE_MM),
        lambda: steps.run_gates_step(str(config_path), ["M"]),
    ):
        operator = install_operator(machine, confirms=False)
        with pytest.raises(InputError, match="Cancelled by the operator"):
            step()
        assert operator.plant.belt.get_motion_state(1e9) == (0, 0)
        assert not any(operator.plant.coil_edge_times_s.values())


def test_a_live_camera_with_no_belt_is_calibrated(machine):
    operator = CalibrationOperator(machine)
    live_camera = StandaloneCamera(
        CameraMonitor(operator.hardware.open_camera, machine.camera, operator.clock, print), operator.clock
    )
    calibration = calibrate_live_camera(
        live_camera, Config(), TargetDimensions(SQUARE_MM, BOARD_THICKNESS_MM), operator
    ).calibration
    assert (calibration.height_mm, calibration.lens.focal_px) == pytest.approx((280, 440), abs=0.6)


@given(st.floats(-150, 380), st.floats(85, 200))
def test_hit_window_centre_is_found_at_any_offset(centre, width):
    assert find_hit_window_centre(lambda offset: abs(offset - centre) < width / 2, 100) == pytest.approx(
        centre, abs=2.5
    )


def test_hit_window_centre_is_none_for_all_hits_or_all_misses():
    assert find_hit_window_centre(lambda _: False, 100) is find_hit_window_centre(lambda _: True, 100) is None


def test_prompts_accept_format_variants_and_repeat_on_invalid_input(monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.StringIO("\nmaybe\n Y \nnan\nfar\n-3,5 mm\r\n"))
    terminal = prompts.TerminalPrompter()
    prompts.require_confirmation(terminal, "It will move.")
    assert prompts.prompt_distance_mm(terminal, "How far?", 100) == -3.5
    with pytest.raises(InputError, match="requires an operator's input"):
        prompts.require_confirmation(terminal, "It will move.")
    captured = capsys.readouterr()
    assert (captured.out, captured.err.count("Type y or n"), captured.err.count("Type a number")) == ("", 2, 2)
