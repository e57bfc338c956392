"""Planning of a valve pulse that hits its target items and no other.

Positions are those of `edge.control.gate_passage`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from edge.config.outlets import EjectorConfig
from edge.control.gate_passage import GatePassage
from edge.control.sort_job import SortJob


class Target(NamedTuple):
    job: SortJob
    passage: GatePassage


@dataclass
class ValvePulse:
    """One opening of a valve, and the jobs that it targets."""

    targets: list[Target]
    open_mm: float
    close_mm: float
    latest_close_mm: float  # closing later would hit the next item


def plan_valve_pulse(
    queue: Sequence[Target], obstacles: Mapping[SortJob, GatePassage], ejector: EjectorConfig, speed_mm_s: float
) -> ValvePulse | None:
    """Plan a pulse for `queue[0]` that avoids the other `obstacles`. Return None if a neighbour is too close."""
    half_pulse_mm = speed_mm_s * ejector.pulse_ms / 2000
    margin_mm = ejector.footprint_mm / 2 + ejector.clearance_mm
    # Merge into this pulse as many as possible of the following same-grade items that the jet would graze.
    max_group_size = 1
    while (
        max_group_size < len(queue)
        and queue[max_group_size].passage.leading_edge_mm
        < queue[max_group_size - 1].passage.crossing_mm + half_pulse_mm + margin_mm
    ):
        max_group_size += 1
    for group_size in range(max_group_size, 0, -1):
        targets = list(queue[:group_size])
        first, last = targets[0].passage, targets[-1].passage
        first_mm, last_mm = first.crossing_mm, last.crossing_mm
        if (
            group_size > 1
            and last_mm - first_mm > speed_mm_s * (ejector.longest_on_ms - ejector.opening_ms - ejector.pulse_ms) / 1000
        ):
            continue
        jobs = {target.job for target in targets}
        neighbours = [passage for job, passage in obstacles.items() if job not in jobs]
        earliest_mm = (
            max(
                (neighbour.trailing_edge_mm for neighbour in neighbours if neighbour.crossing_mm < first_mm),
                default=-inf,
            )
            + margin_mm
        )
        latest_mm = (
            min(
                (neighbour.leading_edge_mm for neighbour in neighbours if neighbour.crossing_mm >= first_mm),
                default=inf,
            )
            - margin_mm
        )
        # Shift each end just clear of its neighbour. A single-item pulse shifts as a whole.
        open_mm = min(max(first_mm - half_pulse_mm, earliest_mm), latest_mm - 2 * half_pulse_mm)
        close_mm = max(min(last_mm + half_pulse_mm, latest_mm), open_mm + 2 * half_pulse_mm)
        if (
            open_mm >= earliest_mm
            and open_mm + half_pulse_mm - first_mm <= first.aim_tolerance_mm
            and last_mm - (close_mm - half_pulse_mm) <= last.aim_tolerance_mm
        ):
            return ValvePulse(targets, open_mm, close_mm, latest_mm)
    return None
