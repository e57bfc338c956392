"""Hardware PWM through sysfs. A channel has no owning process, so it keeps running after a kill."""

import errno
import os
import time
from contextlib import ExitStack
from math import ceil
from pathlib import Path

from edge.hardware.boards import PwmChannel

PWM_CLASS_DIRECTORY = Path("/sys/class/pwm")
UDEV_TIMEOUT_S = 1.0


class SysfsPwm:
    """One PWM channel. Raises OSError, which is FileNotFoundError if the controller is not enabled.

    `duty_steps` is the controller's duty resolution, if that is coarser than its clock.
    """

    def __init__(self, channel: PwmChannel, duty_steps: int | None = None) -> None:
        self._duty_steps = duty_steps
        chips = [
            chip for chip in PWM_CLASS_DIRECTORY.glob("pwmchip*") if (chip / "device").resolve().name == channel.device
        ]
        if not chips:
            raise FileNotFoundError(f"there is no PWM controller {channel.device}")
        directory = chips[0] / f"pwm{channel.number}"
        if not directory.exists():
            (chips[0] / "export").write_text(str(channel.number))
            # Udev assigns the new files to the gpio group asynchronously.
            deadline_s = time.monotonic() + UDEV_TIMEOUT_S
            while not all(os.access(directory / name, os.W_OK) for name in ("period", "duty_cycle", "enable")):
                if time.monotonic() > deadline_s:
                    break
                time.sleep(0.01)
        with ExitStack() as stack:
            self._files = {
                name: stack.enter_context((directory / name).open("r+b", buffering=0))
                for name in ("period", "duty_cycle", "enable")
            }
            self._values = {name: int(file.readline()) for name, file in self._files.items()}
            self.close = stack.pop_all().close

    def try_set(self, period_ns: int, duty: float) -> bool:
        """Set the waveform, and return False if the driver rejects `period_ns`."""
        try:
            self.set_waveform(period_ns, duty)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            return False
        return True

    def set_waveform(self, period_ns: int, duty: float) -> None:
        """Set the period and duty. The channel stays enabled at a duty of 0 or 1: its disabled level is undefined."""
        settings = [("period", period_ns), ("duty_cycle", self._get_pulse_ns(period_ns, duty))]
        # The kernel refuses a pulse longer than the period, even between two writes.
        for name, value in (*(settings[::-1] if period_ns < self._values["period"] else settings), ("enable", 1)):
            if self._values[name] != value:
                os.pwrite(self._files[name].fileno(), b"%d\n" % value, 0)
                self._values[name] = value

    def _get_pulse_ns(self, period_ns: int, duty: float) -> int:
        if self._duty_steps is None or duty in (0, 1):
            return round(duty * period_ns)
        step_count = min(max(round(duty * self._duty_steps), 1), self._duty_steps - 1)  # a pulse never rounds away
        return ceil(step_count * period_ns / self._duty_steps)  # some drivers truncate
