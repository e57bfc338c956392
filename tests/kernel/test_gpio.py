"""The pin factory against the kernel's GPIO and PWM interfaces."""

import random
import subprocess
import time
from pathlib import Path

import gpiod
import pytest
from header import PI5, get_line_offset, read_pwm_state

from edge.core.errors import InputError, MachineFault
from edge.hardware.boards import BOARDS
from edge.hardware.pin_factory import GpiodFactory
from edge.hardware.pins import EDGE_BUFFER_SIZE, claim_pins
from edge.hardware.wire import Wire

TRACING = Path("/sys/kernel/tracing")


def create_wire(pin, role, active_low=False):
    return Wire(pin, role, active_low, "a test")


@pytest.fixture
def chip(gpio_chip):
    gpio_chip("another chip, which takes the first number", 8)
    return gpio_chip("pinctrl-rp1", 54)


@pytest.fixture
def factory(chip):
    with GpiodFactory(PI5) as opened:
        yield opened


@pytest.mark.parametrize(
    ("board", "expected_lines"),
    [
        ("pi4", {11: ("pinctrl-bcm2711", 17), 40: ("pinctrl-bcm2711", 21)}),
        ("pi5", {7: ("pinctrl-rp1", 4), 37: ("pinctrl-rp1", 26)}),
        ("orin-nano", {7: ("tegra234-gpio", 144), 29: ("tegra234-gpio", 105)}),
        ("orin-nx", {13: ("tegra234-gpio", 122)}),
        ("agx-orin", {7: ("tegra234-gpio", 106), 29: ("tegra234-gpio-aon", 1)}),
    ],
)
def test_header_pins_map_to_lines_of_chips_found_by_label(gpio_chip, board, expected_lines):
    chips = {label: gpio_chip(label, 164) for label in dict.fromkeys(label for label, _ in expected_lines.values())}
    with (
        GpiodFactory(BOARDS[board]) as factory,
        claim_pins([create_wire(pin, "coil") for pin in expected_lines], factory) as pins,
    ):
        for pin, (label, offset) in expected_lines.items():
            assert chips[label].read_level(offset) == 0
            pins.outputs[pin].on()
            assert chips[label].read_level(offset) == 1


def test_claiming_and_releasing_never_drive_an_active_low_output_low(factory):
    """The kernel trace records every level that the driver is given."""
    subprocess.run(["busybox", "mount", "-t", "tracefs", "tracefs", TRACING], check=True)
    (TRACING / "events/gpio/gpio_value/enable").write_text("1")
    with claim_pins([create_wire(11, "coil", active_low=True)], factory):
        pass
    (TRACING / "events/gpio/gpio_value/enable").write_text("0")
    levels = [row.split()[-1] for row in (TRACING / "trace").read_text().splitlines() if " set " in row]
    assert set(levels) == {"1"}


def test_unconnected_input_reads_high(chip, factory):
    with claim_pins([create_wire(37, "input"), create_wire(38, "input", active_low=True)], factory) as pins:
        assert (pins.inputs[37].is_active, pins.inputs[38].is_active) == (True, False)
        chip.set_input_level(get_line_offset(37), 0)
        chip.set_input_level(get_line_offset(38), 0)
        assert (pins.inputs[37].is_active, pins.inputs[38].is_active) == (False, True)


def test_edges_that_overflow_the_kernel_queue_are_counted(chip, factory):
    with claim_pins([create_wire(7, "edges")], factory) as pins:
        source = pins.edge_sources[7]
        initial_count = len(source.read_edges())
        before_s = time.monotonic()
        for index in range(100):
            chip.set_input_level(get_line_offset(7), index % 2)
            time.sleep(0.003)
        edges = source.read_edges()
        assert source.read_edges() == []
    assert (len(edges), edges[-1].number - initial_count, edges[-1].is_rising, edges[-2].is_rising) == (
        EDGE_BUFFER_SIZE,
        100,
        True,
        False,
    )
    assert before_s < edges[0].time_s < edges[-1].time_s < time.monotonic()


def test_kernel_accepts_any_frequency_change(factory):
    rng = random.Random(0)
    with claim_pins([create_wire(32, "pwm"), create_wire(33, "pwm", active_low=True)], factory) as pins:
        assert (read_pwm_state(0)[1:], read_pwm_state(1)[1:]) == ((0, 1), (read_pwm_state(1)[0], 1))
        for _ in range(40):
            requested_hz = 10 ** rng.uniform(0.5, 5)
            actual_hz = pins.pwm_outputs[32].set_frequency_hz(requested_hz)
            period_ns, pulse_ns, _ = read_pwm_state(0)
            assert (actual_hz, pulse_ns) == (1e9 / period_ns, period_ns / 2)
            assert actual_hz == pytest.approx(requested_hz, rel=0.005)
    assert (read_pwm_state(0)[1:], read_pwm_state(1)[1:]) == ((0, 1), (read_pwm_state(1)[0], 1))


def test_unavailable_pin_error_names_the_cause(gpio_chip, chip, factory):
    with pytest.raises(InputError, match="already running on this board"):
        GpiodFactory(PI5)
    with pytest.raises(InputError, match=r"not a Raspberry Pi 4.*found: .*pinctrl-rp1"):
        GpiodFactory(BOARDS["pi4"])
    other_request = gpiod.request_lines(chip.path, {get_line_offset(11): None})
    with (
        other_request,
        pytest.raises(MachineFault, match=r"header pin 11.*Another program"),
        claim_pins([create_wire(11, "coil")], factory),
    ):
        pass
    gpio_chip("pinctrl-bcm2711", 58)
    with (
        GpiodFactory(BOARDS["pi4"]) as pi4,
        pytest.raises(MachineFault, match=r"no PWM controller.*config\.txt"),
        claim_pins([create_wire(32, "pwm")], pi4),
    ):
        pass
