"""Mechanical faults of the plant, and operator actions. Times are seconds from the start of the run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from edge.config.schema import SafetyConfig

TimeIntervals = Sequence[tuple[float, float]]  # half-open (start, end) pairs


class CameraMove(NamedTuple):
    """A knock that the config does not describe. It lasts from `time_s` on, and successive moves add up."""

    time_s: float = 0
    tilt_deg: float = 0  # towards the gates
    side_tilt_deg: float = 0  # across the belt
    turn_deg: float = 0  # about the vertical
    lowered_mm: float = 0


@dataclass(frozen=True)
class Troubles:
    """What happens to the plant during a run. Item indices count from 0, and channel numbers from 1."""

    estop: TimeIntervals = ()
    start_button: TimeIntervals = ()
    stop_button: TimeIntervals = ()
    grip: Sequence[tuple[float, float]] = ()  # (start_s, belt travel / drive travel): under 1 is slip, 0 is a jam
    coasting_mm_s2: float | None = None  # a stepper belt's deceleration when its steps are cut; None stops it at once
    missed_pulses: Sequence[int] = ()  # indices of the items whose hangers the sensor does not detect
    extra_pulses: Sequence[tuple[int, float]] = ()  # (item index, pitches behind it at which the beam is blocked)
    full_channels: Mapping[int, TimeIntervals] | None = None  # by channel number; None fills them in rotation
    step_length_ratio: float = 1  # true travel / configured travel, per step or per second of an external drive
    reversed_travel: bool = False  # the image moves opposite to `camera.travel`
    camera_moves: Sequence[CameraMove] = ()
    runaway_s: float | None = None  # from then on, a `belt.motor` ignores its reference and runs at 100% while enabled


def is_in_intervals(intervals: TimeIntervals, time_s: float) -> bool:
    return any(start_s <= time_s < end_s for start_s, end_s in intervals)


def is_contact_high(safety: SafetyConfig, troubles: Troubles, header_pin: int, time_s: float) -> bool:
    """Return an input's level. All are pulled up: the stop contacts are normally closed, and start is normally open."""
    if header_pin == safety.estop_pin:
        return is_in_intervals(troubles.estop, time_s)
    if header_pin == safety.stop_pin:
        return is_in_intervals(troubles.stop_button, time_s)
    return header_pin != safety.start_pin or not is_in_intervals(troubles.start_button, time_s)
