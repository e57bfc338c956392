"""The I2C expander's writer thread and `edge off`, on a test double of the kernel's line request."""

import errno
import threading
import time
from contextlib import closing

import gpiod
import pytest
from gpiod.line import Value

from edge.config.wiring import list_wires
from edge.core.errors import MachineFault
from edge.hardware import expander, shutdown
from edge.hardware.expander import GpiodExpander
from edge.hardware.wire import ExpanderLine, Wire
from edge.sim.pins import create_mock_pin_factory
from support.control_rig import load_mixed_belt, run_control_rig

DEVICE_NAME = "1-0020"
WIRES = [Wire(100 + offset, "coil", False, "a valve", (), ExpanderLine(DEVICE_NAME, offset)) for offset in range(3)]


class LineRequestDouble:
    """`bus_mode` is "ok", "silent" (writes are lost without an error) or "error"."""

    def __init__(self):
        self.values = {}
        self.bus_mode = "ok"
        self.bus_ready = threading.Event()
        self.bus_ready.set()
        self.write_count = 0

    def request_lines(self, _path, settings, _consumer):
        self.values |= {offset: line.output_value for offset, line in settings.items()}
        return self

    def list_active_offsets(self):
        return [offset for offset, value in self.values.items() if value is Value.ACTIVE]

    def set_values(self, values):
        self.write_count += 1
        self._wait_for_bus()
        if self.bus_mode == "ok":
            self.values = self.values | values

    def get_values(self, offsets):
        self._wait_for_bus()
        return [self.values[offset] for offset in offsets]

    def release(self):
        pass

    def _wait_for_bus(self):
        self.bus_ready.wait()
        if self.bus_mode == "error":
            raise OSError(errno.EREMOTEIO, "Remote I/O error")


def wait_until(condition):
    deadline_s = time.monotonic() + 20
    while not (result := condition()):
        assert time.monotonic() < deadline_s
        time.sleep(0.002)
    return result


def open_expander(device_name, wires):
    return GpiodExpander(device_name, wires, "test")


@pytest.fixture
def chip(tmp_path, monkeypatch):
    (tmp_path / DEVICE_NAME / "gpiochip7").mkdir(parents=True)
    double = LineRequestDouble()
    monkeypatch.setattr(expander, "I2C_DEVICES_DIRECTORY", tmp_path)
    monkeypatch.setattr(expander, "TRANSFER_TIMEOUT_S", 60)
    monkeypatch.setattr(gpiod, "request_lines", double.request_lines)
    return double


def test_blocked_bus_blocks_no_caller_and_pending_edges_share_one_write(chip):
    with closing(open_expander(DEVICE_NAME, WIRES)) as port:
        chip.bus_ready.clear()
        for output in port.outputs.values():
            output.on()
        assert chip.list_active_offsets() == []
        chip.bus_ready.set()
        wait_until(lambda: chip.list_active_offsets() == [0, 1, 2])
        assert chip.write_count <= 2
        assert port.take_fault() is None
    assert chip.list_active_offsets() == []


def test_hung_bus_and_lost_pulse_are_faults(chip, monkeypatch):
    with closing(open_expander(DEVICE_NAME, WIRES)) as port:
        chip.bus_ready.clear()
        port.outputs[100].on()
        with monkeypatch.context() as patch:
            patch.setattr(expander, "TRANSFER_TIMEOUT_S", 0.01)
            assert "blocked a transfer" in str(wait_until(port.take_fault))
        port.outputs[101].on()
        port.outputs[101].off()
        assert "too slow" in str(port.take_fault())
        chip.bus_ready.set()


@pytest.mark.parametrize("bus_mode", ["silent", "error"])
def test_failed_write_is_a_fault_and_outputs_go_off_when_the_bus_recovers(chip, bus_mode):
    with closing(open_expander(DEVICE_NAME, WIRES)) as port:
        port.outputs[100].on()
        wait_until(chip.list_active_offsets)
        chip.bus_mode = bus_mode
        port.outputs[101].on()
        assert wait_until(port.take_fault).name == "expander"
        port.outputs[102].on()
        assert port.take_fault()
        chip.bus_mode = "ok"
        wait_until(lambda: port.take_fault() is None)
        assert chip.list_active_offsets() == []


def test_close_reports_an_output_that_stays_on(chip):
    port = open_expander(DEVICE_NAME, WIRES)
    port.outputs[100].on()
    wait_until(chip.list_active_offsets)
    chip.bus_mode = "silent"
    with pytest.raises(MachineFault, match="did not confirm"):
        port.close()


def test_missing_chip_names_the_remedy(chip):
    with pytest.raises(MachineFault, match=r"1-0021 has no GPIO chip.*kernel driver"):
        open_expander("1-0021", WIRES)


def test_expander_failure_stops_the_motor_and_the_heartbeat(chip):
    with run_control_rig(load_mixed_belt(), open_expander=open_expander) as rig:
        rig.run_until(time_s=0.5)
        chip.bus_mode = "error"
        with pytest.raises(MachineFault, match="I2C expander 1-0020"):
            wait_until(lambda: rig.run_until(time_s=rig.now_s + 0.005))
        assert [rig.get_level(pin) for pin in (32, 31, 40)] == [0, 0, 0]
        chip.bus_mode = "ok"


def test_record_of_a_killed_run_switches_off_the_motor_servo_and_expander(chip, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    pin_factory = create_mock_pin_factory(lambda: 0)
    pin_factory.open_expander = open_expander
    with shutdown.record_claimed_outputs("pi5", list_wires(dict(load_mixed_belt())), pin_factory):
        _, recorded_wires = shutdown.read_output_record()
    pin_factory.levels[[31, 32, 33]] = 1, 0.7, 0.075
    chip.values[2] = Value.ACTIVE
    shutdown.switch_off_outputs(recorded_wires, pin_factory)
    assert pin_factory.levels[[31, 32, 33]].tolist() == [0, 0, 0.05]
    assert chip.list_active_offsets() == []
