"""The recipes that an operator can select."""

from collections.abc import Sequence

from edge.config.conditions import Interval
from edge.config.recipes import get_configs_by_recipe, list_line_grades
from edge.config.schema import Machine
from edge.core.errors import InputError
from edge.grading.recipe import Recipe
from edge.grading.recipe_factory import create_recipe


class RecipeCatalog:
    """Every recipe of `config` by name. Raises InputError if one names a class that is not in `class_names`."""

    def __init__(self, config: Machine, class_names: Sequence[str]) -> None:
        self.configs = get_configs_by_recipe(config)
        self.recipes: dict[str, Recipe] = {}
        for name, recipe_config in self.configs.items():
            try:
                self.recipes[name] = create_recipe(recipe_config, class_names)
            except InputError as error:
                raise InputError(f"Recipe {name}: {error}") from error
        self.grade_names = list_line_grades(config)

    def get_limits_mm(self, recipe_name: str) -> tuple[float, ...]:
        """Return the recipe's distinct size limits in ascending order."""
        rules = self.configs[recipe_name].grades
        conditions = [rule.conditions.get("diameter_mm") for rule in rules]
        intervals = [condition for condition in conditions if isinstance(condition, Interval)]
        limits_mm = {limit_mm for interval in intervals for limit_mm in interval.limits.values() if limit_mm}
        return tuple(sorted(limits_mm))

    def describe_grades(self, recipe_name: str) -> dict[str, str]:
        """Return, for each name in `grade_names`, the recipe's rules for it as text."""
        config = self.configs[recipe_name]
        descriptions = {}
        for grade in self.grade_names:
            conditions = [rule.describe_conditions() or "any size" for rule in config.grades if rule.name == grade]
            if config.fallback and config.fallback.grade == grade:
                conditions.append("in doubt")
            descriptions[grade] = "; ".join(conditions) or "not in this recipe"
        return descriptions
