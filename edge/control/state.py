"""The machine state, and the interface of the components that the control loop steps."""

from enum import Enum
from typing import Protocol


class MachineState(str, Enum):
    STOPPED = "stopped"  # ready; item positions remain valid
    RUNNING = "running"
    STOPPING = "stopping"  # still sorting while the belt ramps down
    FAULT = "fault"  # every output is off until a reset


class ControlComponent(Protocol):
    """A component that the control loop steps on every tick."""

    def step(self, now_s: float, state: MachineState) -> float:
        """Return the time of the next required tick. In FAULT the outputs are already off, and must stay off."""
