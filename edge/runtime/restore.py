"""Decides which of the previous run's settings still apply under the current config."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from uuid import uuid4

from edge.config.limits import validate_rules
from edge.config.recipes import STANDARD_RECIPE_NAME, get_configs_by_recipe
from edge.config.schema import Machine
from edge.core.errors import InputError
from edge.journal.database import get_missing_log_warning
from edge.runtime.history import PreviousRun, read_previous_run
from edge.runtime.settings import (
    OperatorSettings,
    RecipeEdit,
    RestartNotice,
    StoredSettings,
    get_config_speed_mm_s,
    get_speed_range,
)

MAX_WARNING_COUNT = 20
KILLED_WARNING = "The program was killed or lost power. Items that had no recorded outcome by then are in no lot."


@dataclass(frozen=True)
class RestoredRun:
    settings: OperatorSettings = field(default_factory=OperatorSettings)
    lot_name: str | None = None
    messages: tuple[str, ...] = ()  # the notice's part about this restart, except what `open_journal` logs


def restore_run(journal_path: Path, config: Machine, *, use_defaults: bool = False) -> RestoredRun:
    """Return the settings and lot name with which a real line continues. Call it before the journal is opened.

    With `use_defaults`, only the pending notice is carried over.
    """
    previous = read_previous_run(journal_path, config.machine)
    missing_log_warning = get_missing_log_warning(journal_path)
    if not (previous or missing_log_warning):
        return RestoredRun()
    previous = previous or PreviousRun()
    stored = previous.settings
    warnings: list[str] = []
    recipe = STANDARD_RECIPE_NAME
    speed_mm_s = None
    lot_name = None
    edits: tuple[RecipeEdit, ...] = ()
    if previous.was_killed:
        warnings.append(KILLED_WARNING)
    if use_defaults:
        warnings.append("As requested, the previous run's settings were not restored, and the config's own applied.")
        warnings += [_describe_discarded_edit(edit) for edit in (stored.edits if stored else ())]
    else:
        lot_name = previous.lot_name
        if previous.problem:
            warnings.append(f"{previous.problem}, so the config's own grades and speed applied.")
        if stored:
            recipe = _restore_recipe(stored, config, warnings)
            edits = _restore_edits(stored, config, warnings)
            speed_mm_s = _restore_speed(stored, config, warnings)
    restored = _describe_restored(recipe, speed_mm_s, lot_name, edits)
    notice_warnings = [missing_log_warning, *warnings] if missing_log_warning else warnings
    settings = OperatorSettings(recipe, speed_mm_s, _create_notice(previous, restored, notice_warnings), edits)
    return RestoredRun(settings, lot_name, tuple(filter(None, [restored, *warnings])))


def _restore_recipe(stored: StoredSettings, config: Machine, warnings: list[str]) -> str:
    """Return the recipe to select, and append to `warnings` if its rules differ from the stored ones."""
    name = stored.recipe
    recipe_config = get_configs_by_recipe(config).get(stored.recipe)
    replacement = f"Recipe {name} was not restored, and {STANDARD_RECIPE_NAME} applied."
    if stored.config_grades is not None and stored.config_grades != config.grades:
        consequence = "The new grades applied." if name == STANDARD_RECIPE_NAME else replacement
        warnings.append(f"The config's grades have changed. {consequence}")
        return STANDARD_RECIPE_NAME
    if recipe_config is None:
        warnings.append(f"The config no longer has the selected recipe. {replacement}")
        return STANDARD_RECIPE_NAME
    unedited_grades = next((edit.config_grades for edit in stored.edits if edit.recipe == name), stored.grades)
    if (recipe_config.grades, recipe_config.fallback) != (unedited_grades, stored.fallback):
        warnings.append(f"The config's rules for recipe {name} have changed. It stayed selected, with the new rules.")
    return name


def _restore_edits(stored: StoredSettings, config: Machine, warnings: list[str]) -> tuple[RecipeEdit, ...]:
    """Return the edits of the recipes whose rules the config has not changed. Append to `warnings` for the others."""
    grades_by_recipe = {name: recipe.grades for name, recipe in get_configs_by_recipe(config).items()}
    edits = []
    for edit in stored.edits:
        config_grades = grades_by_recipe.get(edit.recipe)
        try:
            edited_grades = edit.apply_limits()
            validate_rules(edited_grades)
        except InputError as error:  # another release may have other checks
            warnings.append(f"{_describe_discarded_edit(edit)} {error}")
            continue
        if config_grades == edit.config_grades:
            edits.append(edit)
        elif config_grades != edited_grades:  # otherwise the limits were copied to the config
            warnings.append(f"{_describe_discarded_edit(edit)} The config's recipe has changed since they were set.")
    return tuple(edits)


def _describe_discarded_edit(edit: RecipeEdit) -> str:
    return f"The edited limits of recipe {edit.recipe} ({edit.describe_limits()}) were discarded."


def _restore_speed(stored: StoredSettings, config: Machine, warnings: list[str]) -> float | None:
    """Return the speed to set, or None for the config's. Append to `warnings` if the stored speed is replaced."""
    speed_mm_s = stored.speed_mm_s
    config_mm_s = get_config_speed_mm_s(config)
    if speed_mm_s is None or speed_mm_s == config_mm_s:
        return None
    speed_range = get_speed_range(config)
    if stored.config_speed_mm_s not in (None, config_mm_s):
        reason = "The config's belt.speed_mm_s has changed"
    elif not (speed_range and speed_range.min_mm_s <= speed_mm_s <= speed_range.max_mm_s):
        reason = "The config no longer allows the selected speed"
    else:
        return speed_mm_s
    warnings.append(f"{reason}. The speed was set to {config_mm_s:g} mm/s instead of {speed_mm_s:g} mm/s.")
    return None


def _describe_restored(
    recipe: str, speed_mm_s: float | None, lot_name: str | None, edits: Sequence[RecipeEdit]
) -> str | None:
    parts = []
    if recipe != STANDARD_RECIPE_NAME:
        parts.append(f"recipe {recipe}")
    if speed_mm_s is not None:
        parts.append(f"speed {speed_mm_s:g} mm/s")
    if lot_name is not None:
        parts.append(f"lot name {lot_name}")
    parts += [f"edited limits of recipe {edit.recipe} ({edit.describe_limits()})" for edit in edits]
    return f"Restored: {', '.join(parts)}." if parts else None


def _create_notice(previous: PreviousRun, restored: str | None, warnings: list[str]) -> RestartNotice:
    """Return a notice that includes the pending one: another restart must not hide an unread warning."""
    pending = previous.settings.notice if previous.settings else None
    earlier_warnings = [warning for warning in pending.warnings if warning not in warnings] if pending else []
    return RestartNotice(
        id=uuid4().hex,
        restarted_at=datetime.now().astimezone().isoformat(timespec="seconds"),
        restart_count=pending.restart_count + 1 if pending else 1,
        restored=restored,
        warnings=tuple(earlier_warnings + warnings)[-MAX_WARNING_COUNT:],
    )
