"""Sort jobs and their outcomes."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

from edge.control.gate_passage import GatePassage
from edge.core.item import FallbackReason, Item


class Outcome(str, Enum):
    """The final result of a job. The values are stored in the journal."""

    SORTED = "sorted"
    STRUCK = "struck"  # hit by another item's jet or rod, or off-centre by its own, so its bin is unknown
    # Items with the remaining outcomes are not fired at, and leave at the end of the belt.
    TOO_CLOSE = "too_close"  # the valve would have hit a neighbour as well
    LATE = "late"  # graded, or processed by the control loop, after it had passed its gate
    UNCERTAIN = "uncertain"  # its arrival at the gate was unknown, or too uncertain for the jet to hit it
    TIMED_OUT = "timed_out"  # the valve reached its maximum on-time
    RESTING = "resting"  # the coil reached its duty cycle limit
    FULL = "full"  # the last channel of its grade was full
    BUSY = "busy"  # the cylinder of the last channel of its grade had not retracted
    OFF_HANGER = "off_hanger"  # too far from its carrier's counted position
    NO_GRADE = "no_grade"
    OUTSIDE_LANES = "outside_lanes"
    STOPPED = "stopped"  # still on the belt at a fault or at shutdown


@dataclass(eq=False)
class SortJob:
    """A graded item on its way to an outlet. It ends with exactly one outcome."""

    item: Item
    grade: str | None
    fallback_reason: FallbackReason | None = None
    lane: int | None = None  # 1-based
    channel: int | None = None  # 1-based
    outcome: Outcome | None = None
    skip_reason: Outcome | None = None  # why it is not fired at; becomes the outcome unless the item is struck
    valve_open_mm: float | None = None  # odometer positions of the scheduled valve opening and closing
    valve_close_mm: float | None = None
    passages: Sequence[GatePassage] = ()  # on a belt, one per gate
    is_acknowledged: bool = False  # a PLC has taken it from the Modbus item queue
