"""The frequencies that a PWM controller can generate. sysfs reads back the requested period, not the generated one."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf

TEGRA_MAX_DIVIDER = 8192  # 13 bits
TEGRA_DUTY_STEPS = 256  # 8 bits
PROBE_RANGE_NS = 1_000_000, 2_000_000_000  # the maximum fits the C int of Linux 5.15's driver


@dataclass(frozen=True)
class PwmClock:
    """A generated period is `tick_ns` times an integer divider."""

    tick_ns: float
    min_divider: int
    max_divider: float = inf
    request_offset_ticks: float = 0  # added to a requested period, so that the driver's rounding selects that divider

    @property
    def min_hz(self) -> float:
        return 1e9 / (self.tick_ns * self.max_divider)

    def get_actual_hz(self, requested_hz: float) -> float:
        """Return the nearest frequency that the controller generates."""
        return 1e9 / (self.tick_ns * self._select_divider(requested_hz))

    def get_resolution_hz(self, requested_hz: float) -> float:
        """Return the difference between `get_actual_hz(requested_hz)` and the next lower frequency."""
        return self.get_actual_hz(requested_hz) / (self._select_divider(requested_hz) + 1)

    def get_period_ns(self, requested_hz: float) -> int:
        """Return the sysfs `period` that generates `get_actual_hz(requested_hz)`."""
        return round(self.tick_ns * (self._select_divider(requested_hz) + self.request_offset_ticks))

    def _select_divider(self, requested_hz: float) -> float:
        return min(max(round(1e9 / requested_hz / self.tick_ns), self.min_divider), self.max_divider)


PI_CLOCK = PwmClock(tick_ns=100, min_divider=2)  # 100 ns is a whole number of cycles on a Pi 4 and a Pi 5


def measure_tegra_clock(try_period: Callable[[int], bool]) -> PwmClock | None:
    """Measure the clock by bisecting for the longest accepted period. Return None if that is outside PROBE_RANGE_NS.

    The clock depends on the kernel and the device tree, and only root can read it. From L4T 36.5 it is fixed, by
    default at 408 MHz. Earlier kernels scale it, but use its minimum for every period of one tick or more. Some drivers
    truncate the divider and others round it to nearest: a quarter-tick offset gives the same divider with both.
    """
    accepted_ns, rejected_ns = PROBE_RANGE_NS
    if not try_period(accepted_ns) or try_period(rejected_ns):
        return None
    while rejected_ns - accepted_ns > 1:
        middle_ns = (accepted_ns + rejected_ns) // 2
        if try_period(middle_ns):
            accepted_ns = middle_ns
        else:
            rejected_ns = middle_ns
    # The maximum divider is left unused, so that measurement error cannot produce a rejected period.
    return PwmClock(accepted_ns / (TEGRA_MAX_DIVIDER + 0.5), 1, TEGRA_MAX_DIVIDER - 1, request_offset_ticks=0.25)
