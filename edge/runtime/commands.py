"""The commands that `LineService.submit_command` accepts."""

from dataclasses import dataclass

from edge.config.limits import Limit


class CommandRejectedError(Exception):
    """The line's state does not allow the command. The message names the cause and the remedy."""


@dataclass(frozen=True)
class Start:
    """Start the line, unless a fault is latched or a stop button is pressed."""


@dataclass(frozen=True)
class Stop:
    """Ramp the belt down. This is not an emergency stop."""


@dataclass(frozen=True)
class ResetFault:
    """Clear the latched fault. The line stays stopped."""


@dataclass(frozen=True)
class SetSpeed:
    speed_mm_s: float


@dataclass(frozen=True)
class SelectRecipe:
    name: str


@dataclass(frozen=True)
class EditLimits:
    """Replace some limits of a recipe. The config file is not changed."""

    limits: tuple[Limit, ...]
    name: str | None = None  # of the recipe; by default the selected one


@dataclass(frozen=True)
class StartLot:
    """End the current lot and start another. Without `name`, it is named after its start time."""

    name: str | None = None
    lot_id: int | None = None  # the lot to end; no other is ended


@dataclass(frozen=True)
class FireValve:
    """Send one test pulse to the valve on header pin `pin`, while the line is stopped."""

    pin: int


@dataclass(frozen=True)
class DismissNotice:
    notice_id: str | None = None  # the restart notice to dismiss; by default the pending one


Command = Start | Stop | ResetFault | SetSpeed | SelectRecipe | EditLimits | StartLot | FireValve | DismissNotice
