"""What an operator has selected, and the form in which the journal stores it."""

from dataclasses import dataclass, replace
from math import ceil
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict

from edge.config.grades import FallbackConfig, GradeRule
from edge.config.limits import Limit, replace_limits
from edge.config.recipes import STANDARD_RECIPE_NAME, get_configs_by_recipe, list_line_grades
from edge.config.schema import Machine, MovingMachine

SETTINGS_EVENT = "settings"
MIN_SPEED_FRACTION = 0.1  # of belt.speed_mm_s


class SpeedRange(NamedTuple):
    min_mm_s: float
    max_mm_s: float


class _StoredModel(BaseModel):
    """Field names are journal keys. Unknown keys are ignored, so that a later release can add some."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)


class RestartNotice(_StoredModel):
    """Covers every restart since a notice was last dismissed."""

    id: str
    restarted_at: str  # of the latest restart, in ISO 8601
    restart_count: int
    restored: str | None = None  # a sentence that lists what the latest restart restored
    warnings: tuple[str, ...] = ()  # from all of these restarts


class RecipeEdit(_StoredModel):
    """The operator's limits for one recipe, and the config's rules that they were entered for."""

    recipe: str
    config_grades: tuple[GradeRule, ...]
    limits: tuple[Limit, ...]  # those that differ from the config's

    def apply_limits(self) -> tuple[GradeRule, ...]:
        return replace_limits(self.config_grades, self.limits)

    def describe_limits(self) -> str:
        return ", ".join(limit.describe_change() for limit in self.limits)


class StoredSettings(_StoredModel):
    """The detail of a `settings` event: the selection, and the config values under which it was made."""

    recipe: str
    grades: tuple[GradeRule, ...]
    fallback: FallbackConfig | None = None
    speed_mm_s: float | None = None  # None on a shelf
    config_grades: tuple[GradeRule, ...] | None = None  # None if unknown
    config_speed_mm_s: float | None = None  # None on a shelf, or if unknown
    notice: RestartNotice | None = None
    edits: tuple[RecipeEdit, ...] = ()
    grade_names: tuple[str, ...] = ()  # of all recipes, in the order of their colours


@dataclass(frozen=True)
class OperatorSettings:
    """The defaults select the config's own grades and speed."""

    recipe: str = STANDARD_RECIPE_NAME
    speed_mm_s: float | None = None
    notice: RestartNotice | None = None
    edits: tuple[RecipeEdit, ...] = ()

    def get_overrides(self, recipe_name: str) -> tuple[Limit, ...]:
        """Return the limits of recipe `recipe_name` that differ from the config's."""
        return next((edit.limits for edit in self.edits if edit.recipe == recipe_name), ())

    def replace_edit(self, edit: RecipeEdit) -> "OperatorSettings":
        """Return a copy with `edit` in place of its recipe's previous edit."""
        other_edits = tuple(other for other in self.edits if other.recipe != edit.recipe)
        return replace(self, edits=(*other_edits, edit) if edit.limits else other_edits)

    def apply_edits(self, config: Machine) -> Machine:
        """Return `config` with the edited limits in each of its recipes."""
        if not self.edits:
            return config
        updates = {edit.recipe: {"grades": edit.apply_limits()} for edit in self.edits}
        recipes = tuple(recipe.model_copy(update=updates.get(recipe.name)) for recipe in config.recipes)
        return config.model_copy(update={"recipes": recipes, **updates.get(STANDARD_RECIPE_NAME, {})})

    def apply_to(self, config: Machine) -> Machine:
        """Return `config` with this recipe's rules and this speed."""
        config = get_configs_by_recipe(self.apply_edits(config))[self.recipe]
        if self.speed_mm_s is None or not isinstance(config, MovingMachine):
            return config
        return config.model_copy(update={"belt": config.belt.model_copy(update={"speed_mm_s": self.speed_mm_s})})

    def to_stored(self, config: Machine) -> StoredSettings:
        active_config = self.apply_to(config)
        return StoredSettings(
            recipe=self.recipe,
            grades=active_config.grades,
            fallback=active_config.fallback,
            speed_mm_s=get_config_speed_mm_s(active_config),
            config_grades=config.grades,
            config_speed_mm_s=get_config_speed_mm_s(config),
            notice=self.notice,
            edits=self.edits,
            grade_names=list_line_grades(config),
        )


def get_config_speed_mm_s(config: Machine) -> float | None:
    return config.belt.speed_mm_s if isinstance(config, MovingMachine) else None


def get_speed_range(config: Machine) -> SpeedRange | None:
    """Return the selectable speeds, or None for a fixed drive. The config was validated up to belt.speed_mm_s."""
    if not (isinstance(config, MovingMachine) and config.belt.has_speed_control):
        return None
    return SpeedRange(ceil(MIN_SPEED_FRACTION * config.belt.speed_mm_s), config.belt.speed_mm_s)
