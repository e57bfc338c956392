"""gpiozero mock pins that report each output change to the plant, and read each input level from it.

As on a real board, an output keeps its level when it is released or its process is killed.
"""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from gpiozero.pins.mock import MockFactory, MockPWMPin

from edge.core.arrays import FloatArray
from edge.core.clock import Clock
from edge.hardware.pins import EDGE_BUFFER_SIZE, Edge
from edge.hardware.wire import Wire

HEADER_PIN_COUNT = 40


class PinChange(NamedTuple):
    time_s: float
    header_pin: int
    level: float  # 0, 1 or a duty cycle
    frequency_hz: float


class InputProvider(Protocol):
    def is_high(self, header_pin: int, now_s: float) -> bool: ...

    def get_edges(self, header_pin: int, read_count: int, now_s: float) -> list[Edge]:
        """Return the edges until `now_s`, except the first `read_count`."""


class _PlantPin(MockPWMPin):  # type: ignore[misc]
    _state: float
    _frequency: float | None
    _is_driven = False
    _read_count = 0

    def close(self) -> None:
        self._is_driven = False

    def read_edges(self) -> list[Edge]:
        edges: list[Edge] = self.factory.sensors.get_edges(self.info.number, self._read_count, self.factory.clock())
        self._read_count = edges[-1].number if edges else self._read_count
        return edges[-EDGE_BUFFER_SIZE:]

    def _get_state(self) -> float:
        if self._function == "input" and self.factory.sensors:
            return bool(self.factory.sensors.is_high(self.info.number, self.factory.clock()))
        return float(self._state)

    def _change_state(self, value: float) -> bool:
        has_changed = bool(self._state != value)
        self._state = value  # bypasses the mock's history, which is unbounded
        if self._function == "output" and (has_changed or not self._is_driven):
            self._is_driven = True
            self._report_change()
        return has_changed

    def _set_frequency(self, value: float | None) -> None:
        if value not in (None, self._frequency):
            self._frequency = value
            if self._is_driven:
                self._report_change()

    def _report_change(self) -> None:
        change = PinChange(self.factory.clock(), self.info.number, float(self._state), self._frequency or 0.0)
        self.factory.levels[change.header_pin] = change.level
        self.factory.listener(change)


class _ExpanderOutput:
    def __init__(self, factory: Any, wire: Wire) -> None:
        self._factory = factory
        self._wire = wire
        self._is_on: bool | None = None
        self.off()

    def on(self) -> None:
        self._switch_output(is_on=True)

    def off(self) -> None:
        self._switch_output(is_on=False)

    def _switch_output(self, *, is_on: bool) -> None:
        if is_on != self._is_on:
            self._is_on = is_on
            self._factory.listener(
                PinChange(self._factory.clock(), self._wire.pin, float(is_on != self._wire.active_low), 0.0)
            )


class _MockExpander:
    """Reports each write when it is requested. The plant adds the bus's delay."""

    def __init__(self, factory: Any, _device_name: str, wires: Sequence[Wire]) -> None:
        self.outputs = {wire.pin: _ExpanderOutput(factory, wire) for wire in wires}

    def take_fault(self) -> None:
        return None

    def measure_write_s(self) -> None:
        return None

    def close(self) -> None:
        for output in self.outputs.values():
            output.off()


def create_mock_pin_factory(
    clock: Clock,
    listener: Callable[[PinChange], object] = lambda _: None,
    input_provider: InputProvider | None = None,
    state_path: Path | None = None,
) -> Any:
    """Create a pin factory whose `levels` holds each output by header pin, shared through `state_path` if given."""
    factory = MockFactory(pin_class=_PlantPin)
    factory.clock = clock
    factory.listener = listener
    factory.sensors = input_provider
    factory.open_expander = partial(_MockExpander, factory)
    factory.levels = _open_level_array(state_path)
    return factory


def _open_level_array(state_path: Path | None) -> FloatArray:
    undriven = np.full(HEADER_PIN_COUNT + 1, np.nan)
    if state_path is None:
        return undriven
    if not state_path.exists():
        undriven.tofile(state_path)
    return np.memmap(state_path, float, "r+")
