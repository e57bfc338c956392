"""The description of one header pin's use."""

from typing import Literal, NamedTuple

# `coil` and `output` are digital outputs, `pwm` is hardware PWM, `input` is polled, and `edges` are timestamped by the
# kernel.
PinRole = Literal["coil", "output", "pwm", "input", "edges"]


class ExpanderLine(NamedTuple):
    device_name: str  # the kernel's BUS-ADDRESS, as in 1-0020
    offset: int


class ServoPulses(NamedTuple):
    frequency_hz: float
    rest_us: float
    divert_us: float

    @property
    def rest_duty(self) -> float:
        return self.rest_us * self.frequency_hz / 1e6

    @property
    def divert_duty(self) -> float:
        return self.divert_us * self.frequency_hz / 1e6


class Wire(NamedTuple):
    """A header pin's role, polarity and purpose."""

    pin: int
    role: PinRole
    active_low: bool
    purpose: str
    key: tuple[str | int, ...] = ()  # the config key that assigns the pin
    expander_line: ExpanderLine | None = None  # for a `coil` that is not on the header
    servo_pulses: ServoPulses | None = None  # for a `coil` that is a servo, whose off state is the rest pulse

    @property
    def uses_pwm(self) -> bool:
        return self.role == "pwm" or self.servo_pulses is not None

    @property
    def is_header_gpio(self) -> bool:
        return not self.uses_pwm and self.expander_line is None

    @property
    def is_output(self) -> bool:
        return self.role in ("coil", "output", "pwm")
