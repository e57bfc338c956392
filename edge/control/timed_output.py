"""An output with an off deadline, which the control thread enforces even if the vision thread hangs."""

from math import inf

from edge.control.state import MachineState
from edge.hardware.pins import DigitalOutput


class TimedOutput:
    """An output that is on until a deadline. If `output` is None, only `is_on` is updated."""

    def __init__(self, output: DigitalOutput | None) -> None:
        self._output = output
        self.on_until_s = -inf
        self.is_on = False

    def set_off_deadline(self, time_s: float) -> None:
        """Keep the output on until `time_s`, while the machine is running. Thread-safe."""
        self.on_until_s = time_s

    def step(self, now_s: float, state: MachineState) -> float:
        should_be_on = state is MachineState.RUNNING and now_s < self.on_until_s
        if self._output and should_be_on != self.is_on:
            (self._output.on if should_be_on else self._output.off)()
        self.is_on = should_be_on
        return inf
