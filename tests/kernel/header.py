"""Helpers for reading a Raspberry Pi 5's header pins through the kernel."""

import time
from pathlib import Path

from edge.hardware.boards import BOARDS

PI5 = BOARDS["pi5"]


def get_line_offset(header_pin):
    return PI5.lines[header_pin].offset


def read_pwm_state(channel=0):
    """Return the period in ns, the duty cycle in ns, and whether the channel is enabled."""
    (directory,) = Path("/sys/class/pwm").glob(f"pwmchip*/pwm{channel}")
    return tuple(int((directory / name).read_text()) for name in ("period", "duty_cycle", "enable"))


def wait_until(condition, timeout_s=120):
    deadline_s = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline_s
        time.sleep(0.05)
