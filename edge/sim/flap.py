"""A flap as the plant models it: it crosses its lane at a finite, varying rate, and can reverse in mid-stroke."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from numpy.random import Generator

from edge.config.outlets import FlapConfig, ServoConfig
from edge.sim.pins import PinChange

STROKE_TIME_RANGE = (0.9, 1.12)  # true / configured, sampled uniformly for each stroke
SERVO_TOLERANCE = 0.1  # of the difference between its two pulse widths


class Excursion(NamedTuple):
    """One interval in which a flap is not at rest."""

    start_s: float
    extended_s: float  # infinite if it turned back sooner
    returning_s: float
    end_s: float


def is_servo_diverting(servo: ServoConfig, change: PinChange) -> bool | None:
    """Return whether `change` commands a position other than rest, or None if it stops the pulses."""
    if not 0 < change.level < 1 or not change.frequency_hz:
        return None
    pulse_us = 1e6 * change.level / change.frequency_hz
    return abs(pulse_us - servo.rest_us) > SERVO_TOLERANCE * abs(servo.divert_us - servo.rest_us)


def compute_excursions(flap: FlapConfig, on_intervals_s: Sequence[Sequence[float]], rng: Generator) -> list[Excursion]:
    """Return the flap's motion for the (on, off) times of its command."""
    max_dead_time_s = 1 / flap.pwm_hz if isinstance(flap, ServoConfig) else 0  # until the next pulse
    excursions: list[Excursion] = []
    for command_on_s, command_off_s in on_intervals_s:
        on_s = command_on_s + rng.uniform(0, max_dead_time_s)
        off_s = max(command_off_s + rng.uniform(0, max_dead_time_s), on_s)
        travel_s, return_s = (
            stroke_ms / 1000 * rng.uniform(*STROKE_TIME_RANGE)
            for stroke_ms in (flap.travel_ms, flap.return_ms or flap.travel_ms)
        )
        start_fraction = min(max(excursions[-1].end_s - on_s, 0) / return_s, 1) if excursions else 0
        if start_fraction:
            excursions[-1] = excursions[-1]._replace(end_s=on_s)
        extended_s = on_s + (1 - start_fraction) * travel_s
        end_s = off_s + min(start_fraction + (off_s - on_s) / travel_s, 1) * return_s
        excursions.append(Excursion(on_s, extended_s if extended_s < off_s else inf, off_s, end_s))
    return excursions
