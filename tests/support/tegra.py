"""A test double of an Orin Nano's kernel, below the real pin factory: sysfs PWM and GPIO line requests.

It follows pwm-tegra.c and pinctrl-tegra.c, and shares no code with the runtime. It does not model the period that a
reconfiguration aborts. The minimum of the scaled clock, 408 MHz / 128, is an assumption that no test result depends on.
"""

import errno
import os
import platform
from math import nan
from types import SimpleNamespace
from typing import NamedTuple

import gpiod
from gpiod.line import Direction, Value

from edge.hardware import jetpack, pin_factory, pwm
from edge.hardware.boards import BOARDS
from edge.sim.pins import PinChange

NS_PER_256_S = 256 * 10**9


class Release(NamedTuple):
    l4t: str
    kernel: str
    scales_clock: bool
    rounds_divider: bool  # to nearest; such a driver truncates the duty instead
    floats_on_release: bool


RELEASES = {
    "5.1.2": Release("R35 (release), REVISION: 4.1", "5.10.120-tegra", True, False, False),
    "6.0": Release("R36 (release), REVISION: 3.0", "5.15.136-tegra", True, False, True),
    "6.2.1": Release("R36 (release), REVISION: 4.4", "5.15.148-tegra", True, False, True),
    "6.2.2": Release("R36 (release), REVISION: 5.0", "5.15.185-tegra", False, True, False),
    # The fixed clock of L4T 36.5 is from a bug report that does not give the rounding, so both kinds are modelled.
    "6.2.2-truncating": Release("R36 (release), REVISION: 5.0", "5.15.185-tegra", False, False, False),
    "7.2": Release("R39 (release), REVISION: 2.0", "6.8.12-1021-tegra", False, True, False),
}


class TegraPwm:
    """`frequency_hz` and `duty` are the generated output. `values` is what sysfs reads back."""

    def __init__(self, directory, device_name, release, on_change):
        self.directory = directory
        self._release = release
        self._on_change = on_change
        self.parent_clock_hz = 408_000_000
        self.is_broken = False
        self.rejected_periods_ns = ()
        self.values = {"period": 0, "duty_cycle": 0, "enable": 0}
        self.frequency_hz = self.duty = 0.0
        directory.mkdir(parents=True)
        (directory.parent / "device").symlink_to(device_name)
        self.update_files()

    def write(self, name, value):
        values = self.values | {name: value}
        period_ns = values["period"]
        pulse_ns = values["duty_cycle"]
        if self.is_broken or pulse_ns > period_ns or not period_ns or period_ns in self.rejected_periods_ns:
            raise OSError(errno.EINVAL, "Invalid argument")
        clock_hz = self._select_clock_hz(period_ns)
        if self._release.rounds_divider:
            required_hz = NS_PER_256_S // period_ns
            divider = (clock_hz + required_hz // 2) // required_hz
            duty_steps = 256 * pulse_ns // period_ns
        else:
            divider = clock_hz * period_ns // NS_PER_256_S
            duty_steps = (256 * pulse_ns + period_ns // 2) // period_ns
        if not 1 <= divider <= 8192 or period_ns <= NS_PER_256_S // self.parent_clock_hz:
            raise OSError(errno.EINVAL, "Invalid argument")
        self.values = values
        self.frequency_hz = clock_hz / 256 / divider
        self.duty = values["enable"] * duty_steps / 256
        self.update_files()
        self._on_change(self.duty, self.frequency_hz)

    def update_files(self):
        for name, value in self.values.items():
            with (self.directory / name).open("r+" if (self.directory / name).exists() else "w") as file:
                file.write(f"{value:<20}\n")  # a fixed width avoids a slow truncation

    def _select_clock_hz(self, period_ns):
        if not self._release.scales_clock:
            return self.parent_clock_hz
        required_hz = -(-NS_PER_256_S // period_ns)
        return self.parent_clock_hz // min(max(self.parent_clock_hz // required_hz, 1), 128)


class LineRequest:
    def __init__(self, board, pin, settings):
        if pin in board.requested_pins:
            raise OSError(errno.EBUSY, "Device or resource busy")
        board.requested_pins.add(pin)
        self._board = board
        self._pin = pin
        self._edge_count = 0
        self._edges = []
        self._is_output = settings.direction is Direction.OUTPUT
        if self._is_output:
            self.set_value(None, settings.output_value)
        elif pin in board.levels:
            board.set_level(pin, nan)

    def set_value(self, _offset, value):
        assert self._is_output
        self._board.set_level(self._pin, float(value is Value.ACTIVE))

    def get_values(self):
        return [Value.ACTIVE if self._board.sensors.is_high(self._pin, self._board.clock()) else Value.INACTIVE]

    def wait_edge_events(self, _timeout):
        self._edges = self._board.sensors.get_edges(self._pin, self._edge_count, self._board.clock())
        return bool(self._edges)

    def read_edge_events(self, max_events):
        self._edge_count = self._edges[-1].number
        kinds = gpiod.EdgeEvent.Type
        return [
            SimpleNamespace(
                line_seqno=edge.number,
                timestamp_ns=round(edge.time_s * 1e9),
                event_type=kinds.RISING_EDGE if edge.is_rising else kinds.FALLING_EDGE,
                Type=kinds,
            )
            for edge in self._edges[-max_events:]
        ]

    def release(self):
        board = self._board
        board.requested_pins.remove(self._pin)
        if self._is_output and (board.release.floats_on_release or self._pin in board.special_function_pins):
            board.set_level(self._pin, nan)


class TegraBoard:
    """`levels` has each output by header pin: 0, 1, a duty cycle, or NaN while it floats."""

    def __init__(self, jetpack_version, directory, monkeypatch):
        self.release = RELEASES[jetpack_version]
        self.levels = {}
        self.pin_changes = []
        self.requested_pins = set()
        self.special_function_pins = set()  # by their pinmux at boot, which a release restores
        self.clock = lambda: 0.0
        self.listener = lambda _change: None
        self.sensors = SimpleNamespace(is_high=lambda *_: False, get_edges=lambda *_: [])
        self.pwm_channels = {
            pin: TegraPwm(
                directory / f"pwmchip{pin}/pwm0",
                device_name,
                self.release,
                lambda duty, frequency_hz, pin=pin: self.set_level(pin, duty, frequency_hz),
            )
            for pin, device_name in ((32, "32e0000.pwm"), (33, "32c0000.pwm"))
        }
        self._attributes_by_inode = {
            (controller.directory / name).stat().st_ino: (controller, name)
            for controller in self.pwm_channels.values()
            for name in controller.values
        }
        (directory / "gpiochip0").touch()
        (directory / "nv_tegra_release").write_text(f"# {self.release.l4t}, GCID: 1, BOARD: generic, EABI: aarch64\n")
        monkeypatch.setenv("XDG_STATE_HOME", str(directory))
        monkeypatch.setattr(jetpack, "RELEASE_FILE", directory / "nv_tegra_release")
        monkeypatch.setattr(platform, "release", lambda: self.release.kernel)
        monkeypatch.setattr(pwm, "PWM_CLASS_DIRECTORY", directory)
        monkeypatch.setattr(os, "pwrite", self._write_sysfs)
        monkeypatch.setattr(pin_factory, "_find_chips", lambda _: {"tegra234-gpio": directory / "gpiochip0"})
        monkeypatch.setattr(gpiod, "request_lines", self._request_lines)

    def set_level(self, pin, level, frequency_hz=0.0):
        self.levels[pin] = level
        self.pin_changes.append(PinChange(self.clock(), pin, level, frequency_hz))
        self.listener(self.pin_changes[-1])

    def _write_sysfs(self, descriptor, text, _offset):
        controller, name = self._attributes_by_inode[os.fstat(descriptor).st_ino]
        controller.write(name, int(text))

    def _request_lines(self, _path, settings_by_offset, *_options):
        ((offset, settings),) = settings_by_offset.items()
        (pin,) = (pin for pin, line in BOARDS["orin-nano"].lines.items() if line.offset == offset)
        return LineRequest(self, pin, settings)
