"""Reads how the previous run ended, and with which settings, from the journal."""

import json
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from edge.config.recipes import STANDARD_RECIPE_NAME
from edge.core.errors import InputError
from edge.journal.database import open_journal
from edge.journal.lots import list_lot_ids
from edge.journal.writer import DEFAULT_LOT_NAME_FORMAT
from edge.runtime.settings import SETTINGS_EVENT, StoredSettings
from edge.runtime.status import describe_bug

_ARCHIVED = "The previous run's lots have been archived"
_UNREADABLE = "The previous run's settings could not be read from the journal"
# Without one of these events, a lot is from a start that failed or that nobody used, and says nothing of the settings.
_ACTIVITY_EVENTS = (SETTINGS_EVENT, "start", "new_lot", "recipe", "speed")


@dataclass(frozen=True)
class PreviousRun:
    lot_name: str | None = None  # None unless the operator named the lot
    was_killed: bool = False
    settings: StoredSettings | None = None
    problem: str | None = None  # why `settings` is None, if they were lost


def read_previous_run(journal_path: Path, machine: str) -> PreviousRun | None:
    """Return the last real run of this kind of `machine`, or None if there was none. Simulated lots are ignored."""
    if not (journal_path.is_file() and journal_path.stat().st_size):
        return None
    try:
        with closing(open_journal(journal_path, warn=False)) as journal:  # the writer warns
            journal.execute("BEGIN")  # one snapshot, because `edge archive` may be running
            return _read_previous_run(journal, machine)
    except (InputError, sqlite3.Error, ValueError):  # if the file is unusable, opening it to write reports why
        return PreviousRun(problem=_UNREADABLE)


def read_unreset_fault(journal_path: Path, *, is_simulated: bool) -> str | None:
    """Return a warning if the last real (or simulated) run ended with a latched fault."""
    with closing(open_journal(journal_path)) as journal:
        event = _find_last_event(journal, list_lot_ids(journal, is_simulated=is_simulated), "fault", "reset", "start")
    if not event or event["kind"] != "fault":
        return None
    fault = json.loads(event["detail"])
    message = describe_bug(fault["message"]) if fault["name"] == "bug" else fault["message"]
    return f"The last run ended with a fault. {message}"


def _read_previous_run(journal: sqlite3.Connection, machine: str) -> PreviousRun | None:
    lot_ids = list_lot_ids(journal, is_simulated=False)
    has_archived_lots = journal.execute(
        "SELECT coalesce((SELECT max(seq) FROM sqlite_sequence), 0) > (SELECT count(*) FROM lots)"
    ).fetchone()[0]
    if not lot_ids:
        return PreviousRun(problem=_ARCHIVED) if has_archived_lots else None
    activity = _find_last_event(journal, lot_ids, *_ACTIVITY_EVENTS)
    if read_last_config(journal, activity["lot"] if activity else lot_ids[-1]).get("machine") != machine:
        return None
    lot = journal.execute("SELECT name, started_at, ended_s FROM lots WHERE id = ?", (lot_ids[-1],)).fetchone()
    is_named = lot["name"] != datetime.fromisoformat(lot["started_at"]).strftime(DEFAULT_LOT_NAME_FORMAT)
    settings = problem = None
    if activity:
        try:
            settings = _read_settings(journal, [lot_id for lot_id in lot_ids if lot_id <= activity["lot"]])
        except (ValueError, LookupError):
            problem = _UNREADABLE
    elif has_archived_lots:
        problem = _ARCHIVED
    return PreviousRun(lot["name"] if is_named else None, lot["ended_s"] is None, settings, problem)


def _read_settings(journal: sqlite3.Connection, lot_ids: list[int]) -> StoredSettings:
    """Return the settings at the end of the last lot in `lot_ids`."""
    if event := _find_last_event(journal, lot_ids[-1:], SETTINGS_EVENT):
        return StoredSettings.model_validate_json(event["detail"])
    return _infer_settings(journal, lot_ids)


def _infer_settings(journal: sqlite3.Connection, lot_ids: list[int]) -> StoredSettings:
    """Derive the settings from the setups of release 0.1.0, which wrote no `settings` event.

    Each of its runs began with the config's own grades and speed, in a lot without a `new_lot` event.
    """
    first_lot_id = next((lot for lot in reversed(lot_ids) if not _find_last_event(journal, [lot], "new_lot")), None)
    run_lot_ids = [lot_id for lot_id in lot_ids if lot_id >= (first_lot_id or 0)]
    query = "SELECT config FROM setups WHERE lot IN (SELECT value FROM json_each(?)) ORDER BY id"
    configs = [json.loads(row["config"]) for row in journal.execute(query, (json.dumps(run_lot_ids),))]
    active_config = configs[-1]
    matching_names = _list_matching_recipes(active_config)
    if event := _find_last_event(journal, run_lot_ids, "recipe"):
        name = json.loads(event["detail"])["name"]
        # A shelf reverted to the standard recipe when it restarted within the lot.
        recipe = name if name in matching_names else STANDARD_RECIPE_NAME
    else:  # if the run's first lot was archived, the event may be in it
        recipe = matching_names[0] if matching_names and first_lot_id is None else STANDARD_RECIPE_NAME
    standard_configs = [config for config in configs if not _list_matching_recipes(config)]
    if recipe == STANDARD_RECIPE_NAME:
        standard_configs.append(active_config)
    return StoredSettings(
        recipe=recipe,
        grades=active_config["grades"],
        fallback=active_config.get("fallback"),
        speed_mm_s=active_config.get("belt", {}).get("speed_mm_s"),
        config_grades=standard_configs[-1]["grades"] if standard_configs else None,
        config_speed_mm_s=configs[0].get("belt", {}).get("speed_mm_s") if first_lot_id else None,
    )


def _list_matching_recipes(config: dict[str, Any]) -> list[str]:
    """Return the names of the stored config's recipes whose grades were active in it."""
    return [recipe["name"] for recipe in config.get("recipes", ()) if recipe["grades"] == config["grades"]]


def read_last_config(journal: sqlite3.Connection, lot_id: int) -> dict[str, Any]:
    row = journal.execute("SELECT config FROM setups WHERE lot = ? ORDER BY id DESC LIMIT 1", (lot_id,)).fetchone()
    return json.loads(row["config"]) if row else {}


def _find_last_event(journal: sqlite3.Connection, lot_ids: list[int], *kinds: str) -> sqlite3.Row | None:
    row: sqlite3.Row | None = journal.execute(
        "SELECT lot, kind, detail FROM events WHERE id = (SELECT max(id) FROM events "
        "WHERE lot IN (SELECT value FROM json_each(?)) AND kind IN (SELECT value FROM json_each(?)))",
        (json.dumps(lot_ids), json.dumps(kinds)),
    ).fetchone()
    return row
