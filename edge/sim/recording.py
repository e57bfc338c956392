"""What a simulated run leaves to examine: each output pin's edges, and the journal's rows."""

import json
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from sqlite3 import Row
from typing import Any, NamedTuple

from edge.core.errors import InputError
from edge.journal.database import open_journal
from edge.sim.pins import PinChange

_ITEMS_QUERY = """
SELECT items.*, best.x_px AS best_x_px, best.y_px AS best_y_px, coalesce(best.time_s, items.time_s) AS best_time_s
FROM items LEFT JOIN observations AS best ON best.item = items.id
    AND best.number = (SELECT number FROM observations WHERE item = items.id ORDER BY score DESC, number LIMIT 1)
WHERE lot >= ? ORDER BY id
"""


@dataclass(frozen=True)
class PinTrace:
    """One output pin's history. A level is electrical: 0, 1, or the duty cycle of a PWM signal."""

    purpose: str
    active_low: bool
    edges: Sequence[PinChange] = field(repr=False)  # the initial level, then each change of level or frequency
    rest_duty: float | None = None  # of a servo, which is off at that level

    def get_level(self, time_s: float) -> float:
        """Return the level at `time_s`, after any edge at that instant."""
        index = bisect_right(self.edges, time_s, key=lambda edge: edge.time_s)
        if index == 0:
            raise InputError(f"time_s is {time_s:g}, which is before {self.purpose} was first driven.")
        return self.edges[index - 1].level

    def is_low(self, start_s: float, end_s: float = inf) -> bool:
        """Return whether the level is 0 from `start_s` until just before `end_s`."""
        if not start_s < end_s:
            raise InputError(f"end_s is {end_s:g}. Give a time after start_s, {start_s:g}.")
        later_levels = (edge.level for edge in self.edges if start_s < edge.time_s < end_s)
        return self.get_level(start_s) == 0 and not any(later_levels)

    def get_on_intervals_s(self) -> list[tuple[float, float]]:
        """Return the (on, off) times of the load, allowing for `active_low`. `off` is infinite if it stayed on."""
        intervals_s: list[tuple[float, float]] = []
        for edge in self.edges:
            is_on = edge.level != (self.active_low if self.rest_duty is None else self.rest_duty)
            was_on = bool(intervals_s) and intervals_s[-1][1] == inf
            if is_on and not was_on:
                intervals_s.append((edge.time_s, inf))
            elif was_on and not is_on:
                intervals_s[-1] = (intervals_s[-1][0], edge.time_s)
        return intervals_s


class JournalEvent(NamedTuple):
    time_s: float
    kind: str
    detail: dict[str, Any]


@dataclass(frozen=True)
class JournalRows:
    """The rows of one run, in the order in which they were written."""

    items: Sequence[Row] = ()  # with best_x_px, best_y_px and best_time_s of the highest-scoring observation
    events: Sequence[JournalEvent] = ()
    observations: Sequence[Row] = ()

    def get_event_times_s(self, *kinds: str) -> list[float]:
        return [event.time_s for event in self.events if event.kind in kinds]


def read_journal_rows(path: Path, first_lot_id: int, *, include_observations: bool = False) -> JournalRows:
    """Read the lots from `first_lot_id` on. Observations are optional, because a long run has millions."""
    with closing(open_journal(path)) as journal:

        def fetch_rows(query: str) -> list[Row]:
            return journal.execute(query, (first_lot_id,)).fetchall()

        events = fetch_rows("SELECT time_s, kind, detail FROM events WHERE lot >= ? ORDER BY id")
        observations_query = "SELECT * FROM observations WHERE item IN (SELECT id FROM items WHERE lot >= ?)"
        return JournalRows(
            items=fetch_rows(_ITEMS_QUERY),
            events=[JournalEvent(time_s, kind, json.loads(detail)) for time_s, kind, detail in events],
            observations=fetch_rows(observations_query) if include_observations else (),
        )
