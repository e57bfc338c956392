"""Validation and calibration of motors, flaps, per-gate timing and expanders."""

import re

import pytest

from edge.config.bundled import get_bundled_configs
from edge.config.calibration import Calibration, GateCalibration, apply_calibration
from edge.config.load import load_machine
from edge.core.errors import InputError


def load_edited(tmp_path, old, new):
    text = get_bundled_configs()["pi5-mixed-belt"].read_text()
    assert old in text
    (tmp_path / "line.yaml").write_text(text.replace(old, new))
    return load_machine(tmp_path / "line.yaml")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  encoder: {pin: 7, counts_per_mm: 3}", "", "needs belt.encoder"),
        ("pwm_pin: 32", "pwm_pin: 29", "needs hardware PWM"),
        ("pins: [33, 12]", "pins: [33, 11]", "needs hardware PWM.*12, 35"),
        ("pins: [33, 12]", "pins: [33, 104]", "drives only valves"),
        ("heartbeat_pin: 40", "heartbeat_pin: 110", "drives only valves"),
        ("heartbeat_pin: 40", "", "Add safety.heartbeat_pin"),
        ("pins: [102, 103]", "pins: [102, 116]", r"\(100 to 115\)"),
        ("pins: [102, 103]", "pins: [102, 100]", "already used by gate S"),
        ("estop_pin: 37", "estop_pin: 3", "I2C bus"),
        ("address: 0x20", "address: 20", "Write 0x"),
        ("chip: mcp23017", "chip: PCF8574", "active_low: true"),
        ("  - {chip", "  - {chip: pca9554, address: 0x21}\n  - {chip", "Use 108"),
        ("  - {chip", "  - {chip: pca9554, first_pin: 200}\n  - {chip", "its own address"),
        ("    most_duty: 1", "    pulse_ms: 30", "does not apply to a flap"),
        ("divert_us: 1500", "divert_us: 1020", "hardly move"),
        ("board: pi5", "board: orin-nano", "pwm_hz: 300"),
    ],
)
def test_invalid_config_is_rejected_with_a_remedy(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        load_edited(tmp_path, old, new)


@pytest.mark.parametrize(
    ("old", "template", "invalid_value", "pattern"),
    [
        ("max_speed_mm_s: 450", "max_speed_mm_s: {}", 310, r"gear the motor for (\d+)"),
        ("max_speed_mm_s: 450", "max_speed_mm_s: {}", 5000, r"down to (\d+)"),
        ("counts_per_mm: 3", "counts_per_mm: {}", 0.2, r"gives ([\d.]+) or more"),
        ("distance_mm: 460", "distance_mm: {}", 330, r"Move the gate to (\d+)"),
        ("distance_mm: 620", "distance_mm: {}", 520, r"Move it to (\d+)"),
        ("longest_on_ms: 5000", "longest_on_ms: {}", 300, r"more than (\d+)"),
        ("closing_ms: 8", "closing_ms: 40\n    pulse_ms: {}", 20, r"at least (\d+)"),
    ],
)
def test_suggested_value_is_valid(tmp_path, old, template, invalid_value, pattern):
    with pytest.raises(InputError, match=pattern) as error:
        load_edited(tmp_path, old, template.format(invalid_value))
    load_edited(tmp_path, old, template.format(re.search(pattern, str(error.value))[1]))


def test_slow_expander_needs_more_clearance(tmp_path):
    with pytest.raises(InputError, match=r"clearance_mm to 2\.4, slow the belt to 187"):
        load_edited(tmp_path, "latency_ms: 1", "latency_ms: 8")


def test_calibration_corrects_only_the_measured_gates_own_delays():
    config = load_machine("pi5-mixed-belt")
    sections = dict(config)
    measurements = (
        GateCalibration(pins=(100, 101), distance_mm=263, delay_ms=20, stated_distance_mm=260),
        GateCalibration(pins=(102, 103), distance_mm=455, delay_ms=70, stated_distance_mm=460),
    )
    assert apply_calibration(sections, Calibration(gates=measurements)) == []
    jet, flap, servo = sections["gates"]
    assert (jet.distance_mm, jet.opening_ms, jet.closing_ms) == (263, 20, 20)
    assert flap == config.gates[1].model_copy(update={"distance_mm": 455})
    assert (servo, sections["ejector"].opening_ms) == (config.gates[2], 15)
