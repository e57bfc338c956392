"""The pin interfaces that the runtime uses, over gpiozero devices from a real or mock pin factory."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from gpiozero import InputDevice, OutputDevice, PWMOutputDevice

from edge.core.errors import MachineFault
from edge.hardware.pwm_clock import PwmClock
from edge.hardware.wire import ServoPulses, Wire

EDGE_BUFFER_SIZE = 32  # edges kept between reads; bounds the cost of a read at any encoder speed
IDLE_PWM_HZ = 1000  # a short period, because a new frequency takes effect only when the period ends


class DigitalOutput(Protocol):
    def on(self) -> None: ...

    def off(self) -> None: ...


class DigitalInput(Protocol):
    @property
    def is_active(self) -> bool: ...


class Edge(NamedTuple):
    number: int  # 1-based sequence number, including dropped edges
    time_s: float
    is_rising: bool


class EdgeSource(Protocol):
    """An encoder or a hanger sensor. The kernel counts and timestamps its edges, since Python is too slow."""

    def read_edges(self) -> list[Edge]: ...


class ExpanderPort(Protocol):
    """The claimed outputs of one I2C expander. Switching one returns at once, and the write follows."""

    @property
    def outputs(self) -> Mapping[int, DigitalOutput]: ...

    def take_fault(self) -> MachineFault | None:
        """Return and clear the failure since the last call, if any. One that persists is returned again."""

    def measure_write_s(self) -> float | None:
        """Return the duration of one write, with every output off, or None if there is no real bus."""

    def close(self) -> None:
        """Switch the outputs off and release them. Raise MachineFault if any may still be on."""


class ServoOutput:
    """An RC servo as a two-position output. Off is the rest pulse: without pulses, a servo stays where it is."""

    def __init__(self, device: Any, pulses: ServoPulses) -> None:
        self._device = device
        self._pulses = pulses

    def on(self) -> None:
        self._device.value = self._pulses.divert_duty

    def off(self) -> None:
        self._device.value = self._pulses.rest_duty


class PwmOutput:
    """A hardware PWM output. Python only sets its frequency and duty cycle."""

    MIN_FREQUENCY_HZ = 1.0

    def __init__(self, device: Any) -> None:
        self._device = device

    @cached_property
    def clock(self) -> PwmClock | None:
        """The controller's clock, or None for a mock pin, which generates any frequency."""
        pin = self._device.pin
        return pin.get_pwm_clock() if hasattr(pin, "get_pwm_clock") else None

    def set_frequency_hz(self, rate_hz: float, duty: float = 0.5) -> float:
        """Set the nearest frequency that the controller generates, and return it for the odometer to integrate."""
        if rate_hz < self.MIN_FREQUENCY_HZ:
            self.off()
            return 0.0
        clock = self.clock
        self._device.frequency = 1e9 / clock.get_period_ns(rate_hz) if clock else rate_hz
        self._device.value = duty
        return clock.get_actual_hz(rate_hz) if clock else rate_hz

    def set_duty(self, duty: float) -> None:
        """Set the duty cycle at the present frequency."""
        self._device.value = duty

    def off(self) -> None:
        self._device.value = 0


class Pins:
    """The claimed pins, by header position."""

    def __init__(self) -> None:
        self.outputs: dict[int, DigitalOutput] = {}
        self.pwm_outputs: dict[int, PwmOutput] = {}
        self.inputs: dict[int, DigitalInput] = {}
        self.edge_sources: dict[int, EdgeSource] = {}
        self.expanders: dict[str, ExpanderPort] = {}  # by device name; their lines are also in `outputs`

    def switch_off_outputs(self) -> None:
        """Switch every output off, even if some of them raise."""
        with ExitStack() as stack:
            for pwm_output in self.pwm_outputs.values():
                stack.callback(pwm_output.off)
            for output in reversed(self.outputs.values()):
                stack.callback(output.off)


@contextmanager
def claim_pins(wires: Iterable[Wire], pin_factory: Any) -> Iterator[Pins]:
    """Claim `wires` for the block. Outputs start off, and are switched off before they are released."""
    pins = Pins()
    header_wires = []
    wires_by_expander: dict[str, list[Wire]] = {}
    for wire in sorted(wires, key=lambda wire: not wire.is_output):
        if wire.expander_line:
            wires_by_expander.setdefault(wire.expander_line.device_name, []).append(wire)
        else:
            header_wires.append(wire)
    with ExitStack() as stack:
        for wire in header_wires:

            def claim_device(device: Any, wire: Wire = wire, **options: Any) -> Any:
                return stack.enter_context(device(f"BOARD{wire.pin}", pin_factory=pin_factory, **options))

            if pulses := wire.servo_pulses:
                device = claim_device(PWMOutputDevice, initial_value=pulses.rest_duty, frequency=pulses.frequency_hz)
                pins.outputs[wire.pin] = ServoOutput(device, pulses)
            elif wire.role == "pwm":
                device = claim_device(PWMOutputDevice, active_high=not wire.active_low, frequency=IDLE_PWM_HZ)
                pins.pwm_outputs[wire.pin] = PwmOutput(device)
            elif wire.is_output:
                pins.outputs[wire.pin] = claim_device(OutputDevice, active_high=not wire.active_low)
            else:
                # Always pulled up: contacts and NPN sensors switch to ground.
                device = claim_device(InputDevice, pull_up=True)
                if wire.role == "edges":
                    device.pin.edges = "both"
                    pins.edge_sources[wire.pin] = device.pin
                pins.inputs[wire.pin] = device if wire.active_low else _InvertedInput(device)
                _ = device.is_active  # request the line now, so that a failure occurs before the belt moves
        for device_name, expander_wires in wires_by_expander.items():
            port = stack.enter_context(closing(pin_factory.open_expander(device_name, expander_wires)))
            pins.expanders[device_name] = port
            pins.outputs |= port.outputs
        stack.callback(pins.switch_off_outputs)
        yield pins


class _InvertedInput(NamedTuple):
    device: DigitalInput

    @property
    def is_active(self) -> bool:
        return not self.device.is_active
