"""Converts between the HTTP API's JSON and the service's commands and status. docs/panel.md lists the fields."""

from collections.abc import Callable
from dataclasses import asdict
from math import inf, nan
from typing import Annotated, Any, TypeVar

from pydantic import Field, ValidationError

from edge.config.fields import ConfigSection
from edge.config.limits import Limit
from edge.control.sort_job import Outcome
from edge.core.errors import InputError
from edge.core.palette import select_grade_colour
from edge.journal.writer import MAX_LOT_NAME_LENGTH
from edge.runtime import commands
from edge.runtime.status import LineStatus, ShelfStatus, SorterStatus

Json = dict[str, Any]
MAX_LIMIT_MAGNITUDE = 10**12  # keeps the histogram's range finite
OUTCOME_LABELS = {
    Outcome.STRUCK: "Struck, so perhaps in the wrong bin",
    Outcome.TOO_CLOSE: "Too close to a neighbour",
    Outcome.LATE: "Decided too late",
    Outcome.UNCERTAIN: "Position too uncertain",
    Outcome.TIMED_OUT: "Valve on for too long",
    Outcome.RESTING: "Coil resting",
    Outcome.FULL: "Channel full",
    Outcome.BUSY: "Cylinder not back yet",
    Outcome.OFF_HANGER: "Off its hanger",
    Outcome.NO_GRADE: "No grade fits",
    Outcome.OUTSIDE_LANES: "Outside the lanes",
    Outcome.STOPPED: "On the line at a fault or at start-up",
}
_SHELF_FIELDS = (
    "taken_at",
    "next_at",
    "stale",
    "ready",
    "picked",
    "ready_in_a_day",
    "overdue",
    "harvest_mm",
    "harvest_grades",
)


class _LimitEntry(ConfigSection):
    feature: str
    config_value: float
    value: Annotated[float, Field(ge=-MAX_LIMIT_MAGNITUDE, le=MAX_LIMIT_MAGNITUDE)]


class _LimitsBody(ConfigSection):
    name: str | None = None
    limits: tuple[_LimitEntry, ...] = ()

    def list_limits(self) -> tuple[Limit, ...]:
        return tuple(Limit(entry.feature, entry.config_value, entry.value) for entry in self.limits)


class ForecastBody(_LimitsBody):
    feature: str | None = None


_Body = TypeVar("_Body", bound=ConfigSection)


class _CommandBody(_LimitsBody):
    as_of_s: float = inf  # the timestamp of the status that the sender acted on
    speed_mm_s: float | None = None
    pin: int | None = None
    lot_id: int | None = None
    notice_id: str | None = None


# A missing argument becomes a value that is never valid, so that the service's error lists the valid ones.
_COMMAND_FACTORIES: dict[str, Callable[[_CommandBody], commands.Command]] = {
    "stop": lambda _: commands.Stop(),
    "start": lambda _: commands.Start(),
    "reset": lambda _: commands.ResetFault(),
    "speed": lambda body: commands.SetSpeed(nan if body.speed_mm_s is None else body.speed_mm_s),
    "lot": lambda body: commands.StartLot(body.name, body.lot_id),
    "recipe": lambda body: commands.SelectRecipe(body.name or ""),
    "limits": lambda body: commands.EditLimits(body.list_limits(), body.name),
    "fire": lambda body: commands.FireValve(body.pin or 0),
    "dismiss": lambda body: commands.DismissNotice(body.notice_id),
}


def parse_command(name: str, body: bytes) -> tuple[commands.Command, float]:
    """Return the command of `POST /api/{name}`, and the body's `as_of_s` (infinite if absent)."""
    if name not in _COMMAND_FACTORIES:
        raise InputError(f"Unknown command {name!r}. Use one of: {', '.join(_COMMAND_FACTORIES)}.")
    fields = parse_body(_CommandBody, body)
    return _COMMAND_FACTORIES[name](fields), fields.as_of_s


def parse_body(body_type: type[_Body], body: bytes) -> _Body:
    try:
        return body_type.model_validate_json(body or b"{}", strict=True)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"{'.'.join(map(str, problem['loc'])) or 'The body'}: {problem['msg']}.") from None


def serialise_status(status: LineStatus) -> Json:
    lot, production, speed_range = status.lot, status.production, status.speed_range
    fields = _serialise_shelf(production) if isinstance(production, ShelfStatus) else _serialise_sorter(production)
    for grade in fields["grades"]:
        grade["rule"] = status.grade_rules[grade["name"]]
        grade["colour"] = select_grade_colour(grade["name"], list(status.grade_rules))
    exposed_counts = production.exposed_counts if isinstance(production, SorterStatus) else {}
    return {
        "as_of_s": status.as_of_s,
        "machine": status.machine,
        "state": status.state.value,
        "fault": status.fault and asdict(status.fault),
        "closing": status.closing,
        "lot": {"id": lot.id, "name": lot.name, "started_at": lot.started_at.isoformat(timespec="seconds")},
        "max_lot_name_length": MAX_LOT_NAME_LENGTH,
        "recipe": status.recipe,
        "recipes": status.recipes,
        "limits_mm": status.limits_mm,
        "speeds": speed_range and {"least_mm_s": speed_range.min_mm_s, "most_mm_s": speed_range.max_mm_s},
        "valves": [asdict(valve) | {"exposed_count": exposed_counts.get(valve.pin, 0)} for valve in status.valves],
        "stages": [asdict(stage) for stage in status.stages],
        "count": production.count,
        "sizes": dict(vars(production.sizes)),  # asdict would copy every bin
        "warnings": status.warnings,
        "notice": status.notice and status.notice.model_dump(),
        **fields,
    }


def serialise_health(status: LineStatus) -> Json:
    """Return the body of `/health`. An overdue image is unhealthy too: a shelf retries its camera without a fault."""
    is_overdue = isinstance(status.production, ShelfStatus) and status.production.overdue
    return {
        "ok": not (status.fault or is_overdue),
        "state": status.state.value,
        "fault": status.fault and asdict(status.fault),
        "warnings": status.warnings,
    }


def _serialise_sorter(sorter: SorterStatus) -> Json:
    return {
        "grades": [{"name": grade.name, "count": grade.count, "per_min": grade.per_min} for grade in sorter.grades],
        "unsorted": [
            {
                "reason": entry.outcome.value,
                "words": OUTCOME_LABELS.get(entry.outcome, entry.outcome.value),
                "count": entry.count,
            }
            for entry in sorter.unsorted
            if entry.count
        ],
        "per_min": sorter.per_min,
        "belt": asdict(sorter.belt),
        "channels": [asdict(channel) for channel in sorter.channels],
        "unseen_mm": sorter.unseen_mm,
        "dropped_frames": sorter.total_dropped_frames,
    }


def _serialise_shelf(shelf: ShelfStatus) -> Json:
    return {
        "grades": [asdict(grade) for grade in shelf.grades],
        "shelf": {
            **{name: getattr(shelf, name) for name in _SHELF_FIELDS},
            "by_class": dict(shelf.by_class),
            "picks": [asdict(pick) for pick in shelf.picks],
            "due": [dict(vars(cap)) for cap in shelf.due],
        },
    }
