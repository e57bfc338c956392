"""Conditions that the simulated plant does not model: kernel errors, reboots and stray terminal input."""

import os
import time
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import pytest

from edge.config.load import changed
from edge.control.state import MachineState
from edge.core.errors import InputError, MachineFault
from edge.hardware import shutdown
from edge.hardware.boards import BOARDS
from edge.hardware.pin_factory import GpiodFactory
from edge.hardware.pins import claim_pins
from edge.hardware.wire import Wire
from edge.inference import loading
from edge.runtime import factory
from edge.sim import run as sim
from edge.sim.pins import create_mock_pin_factory
from edge.sim.troubles import Troubles
from edge.tools.commissioning.calibration.prompts import TerminalPrompter
from edge.tools.commissioning.selftest import checklist, motion
from edge.tools.operation.terminal import StdinCommandReader
from support.tegra import TegraBoard

STEPS = Wire(32, "pwm", False, "the steps")
VALVE = Wire(11, "coil", False, "a valve")


@pytest.fixture(autouse=True)
def isolate_output_record(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))


@pytest.fixture
def orin(tmp_path, monkeypatch):
    """The real pin factory on the Tegra double, and the PWM controller of header pin 32."""
    controller = TegraBoard("6.2.2", tmp_path, monkeypatch).pwm_channels[32]
    with GpiodFactory(BOARDS["orin-nano"]) as pin_factory:
        yield controller, pin_factory


@pytest.mark.parametrize("active_low", [False, True])
def test_pwm_switches_off_after_the_kernel_rejected_a_frequency(orin, active_low):
    controller, pin_factory = orin
    with (
        pytest.raises(MachineFault, match="header pin 32"),
        claim_pins([STEPS._replace(active_low=active_low)], pin_factory) as pins,
    ):
        pins.pwm_outputs[32].set_frequency_hz(200)
        controller.rejected_periods_ns = range(2_000_000)
        pins.pwm_outputs[32].set_frequency_hz(600)
    assert controller.values["duty_cycle"] == controller.values["period"] * active_low


def test_output_that_fails_to_switch_off_is_reported_and_stays_recorded(orin):
    controller, pin_factory = orin
    with (
        pytest.raises(MachineFault, match="The steps may still be on"),
        shutdown.record_claimed_outputs("orin-nano", [STEPS], pin_factory),
        claim_pins([STEPS], pin_factory) as pins,
    ):
        pins.pwm_outputs[32].set_frequency_hz(200)
        controller.is_broken = True
    controller.is_broken = False
    shutdown.switch_off_outputs(shutdown.read_output_record()[1], pin_factory)
    assert controller.values["duty_cycle"] == 0


def test_unavailable_pin_does_not_block_the_next_start(orin):
    missing = STEPS._replace(pin=15)
    with (
        pytest.raises(MachineFault, match=r"^Header pin 15.*jetson-io"),
        shutdown.record_claimed_outputs("orin-nano", [missing], orin[1]),
        claim_pins([missing], orin[1]),
    ):
        pass
    assert shutdown.read_output_record() is None


def test_start_switches_off_outputs_left_on_by_any_process(orin):
    controller, pin_factory = orin
    controller.values |= {"period": 1000, "duty_cycle": 500, "enable": 1}
    controller.update_files()
    with shutdown.record_claimed_outputs("orin-nano", [STEPS], pin_factory):
        assert controller.values["duty_cycle"] == 0


def test_output_record_from_an_earlier_boot_is_ignored(tmp_path, monkeypatch):
    unclosed_context = shutdown.record_claimed_outputs("pi5", [VALVE], create_mock_pin_factory(time.monotonic))
    unclosed_context.__enter__()
    assert shutdown.read_output_record() == ("pi5", [VALVE])
    (tmp_path / "boot_id").write_text("the next boot")
    monkeypatch.setattr(shutdown, "BOOT_ID_PATH", tmp_path / "boot_id")
    changes = []
    with shutdown.record_claimed_outputs(
        "pi5", [VALVE._replace(active_low=True)], create_mock_pin_factory(time.monotonic, changes.append)
    ):
        assert {change.level for change in changes} == {1}


def test_jog_keeps_the_belt_stationary_while_the_camera_opens(machine):
    """Opening a Pi's or a Jetson's camera takes seconds, and may then fail."""

    @contextmanager
    def open_missing_camera():
        hardware.clock.sleep(7)
        raise MachineFault("The camera has sent no frame.")
        yield

    plant = sim.make_plant(machine, 3, lead_in=False)
    with sim.connect_plant(plant, realtime=False) as hardware:
        hardware_without_camera = replace(hardware, open_camera=open_missing_camera)
        with pytest.raises(MachineFault, match="no frame"):
            list(motion.check_travel(machine, hardware_without_camera))
        list(motion.pulse_all_valves(machine, hardware_without_camera, lambda _: None))  # needs no camera
    assert plant.belt.get_motion_state(1e9)[0] == 0


def run_valve_test(machine, **troubles):
    """Return the number of pulses fired and the name of the fault, if any."""
    config = changed(machine, safety={"start_pin": 38, "stop_pin": 37})
    plant = sim.make_plant(config, 3, troubles=Troubles(**troubles))
    fault = None
    with sim.connect_plant(plant, realtime=False) as hardware:
        try:
            list(motion.pulse_all_valves(config, hardware, lambda _: None))
        except MachineFault as error:
            fault = error.name
    assert plant.belt.get_motion_state(1e9)[0] == 0
    return sum(len(edges_s) // 2 for edges_s in plant.coil_edge_times_s.values()), fault


def test_stop_button_aborts_the_valve_test_and_start_button_skips_no_valve(machine):
    assert run_valve_test(machine, stop_button=[(2.4, 2.6)]) == (2, "stopped")
    assert run_valve_test(machine, start_button=[(2.4, 2.6)]) == (sum(len(gate.pins) for gate in machine.gates), None)


def test_selftest_captures_into_the_same_memory_as_the_line(machine, tmp_path, monkeypatch):
    allocators = []

    def open_camera(allocate=None):
        allocators.append(allocate)
        raise InputError("Stop the test here.")

    @contextmanager
    def open_hardware(_):
        with sim.connect_plant(sim.make_plant(machine, 1), realtime=False) as hardware:
            yield replace(hardware, open_camera=open_camera)

    monkeypatch.setattr(factory, "open_hardware", open_hardware)
    monkeypatch.setattr(
        loading, "open_detector", lambda _: SimpleNamespace(gpu=SimpleNamespace(allocate_frame_memory=bytearray))
    )
    options = checklist.SelftestOptions(
        tmp_path / "a.png", [], should_move=False, should_fire=False, is_simulated=False
    )
    next(result for result in checklist.run_checks(machine, options, print) if result.check == "camera")
    assert allocators == [bytearray]


def test_a_blank_line_in_a_script_starts_nothing(monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    read_descriptor, write_descriptor = os.pipe()
    with os.fdopen(read_descriptor) as script, os.fdopen(write_descriptor, "wb", 0) as shell:
        monkeypatch.setattr("sys.stdin", script)
        reader = StdinCommandReader()
        shell.write(b"\n \r\n")
        assert reader.read_commands(MachineState.STOPPED) == []
        shell.write(b"start\n\n")
        assert reader.read_commands(MachineState.STOPPED) == ["start"]


def test_input_typed_before_a_prompt_is_discarded(monkeypatch):
    master_descriptor, slave_descriptor = os.openpty()
    with os.fdopen(slave_descriptor) as terminal, os.fdopen(master_descriptor, "wb", 0) as keyboard:
        keyboard.write(b"y\n")
        os.read(master_descriptor, 99)  # wait for the echo, which proves delivery
        monkeypatch.setattr("sys.stdin", terminal)
        monkeypatch.setattr("sys.stderr", SimpleNamespace(write=len, flush=lambda: keyboard.write(b"n\n")))
        assert TerminalPrompter().read_answer("The belt will run. Go ahead?") == "n\n"
