"""Recipes: the sets of grade rules that an operator can select."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from edge.config.grades import LABEL_FEATURE, LABEL_SCORE_FEATURE, RecipeConfig, list_grade_names, list_rule_features
from edge.config.schema import Machine, MovingMachine
from edge.config.yaml_source import ConfigProblem

STANDARD_RECIPE_NAME = "Standard"  # the recipe formed by the top-level `grades`
NO_GRADE_RULES_PROBLEM = ConfigProblem(
    ("grades",),
    "has no rules, but this machine refers to grades. Only the bundled mushroom model has default limits. Add rules, "
    "as in `grades: [{name: S, under_mm: 25}, {name: M, from_mm: 25, to_mm: 45}, {name: L, above_mm: 45}]`.",
)


def get_configs_by_recipe(config: Machine) -> dict[str, Machine]:
    """Return the effective config of each recipe, by recipe name."""
    return {STANDARD_RECIPE_NAME: config} | {
        recipe.name: config.model_copy(update=_get_recipe_sections(recipe, dict(config))) for recipe in config.recipes
    }


def list_line_grades(config: Machine) -> tuple[str, ...]:
    """Return the grades of every recipe, so that a grade keeps its index and its colour when the recipe changes."""
    recipes = get_configs_by_recipe(config).values()
    return tuple(dict.fromkeys(name for recipe in recipes for name in list_grade_names(recipe.grades, recipe.fallback)))


def list_line_features(config: MovingMachine) -> tuple[str, ...]:
    """Return the features that a line must measure: those of every recipe's rules, and its `record_features`."""
    names = list_rule_features(rule for recipe in get_configs_by_recipe(config).values() for rule in recipe.grades)
    score_names = [LABEL_SCORE_FEATURE] if LABEL_FEATURE in names else []
    return tuple(dict.fromkeys([*names, *score_names, *config.record_features]))


def find_recipe_problems(
    sections: Mapping[str, Any], find_rule_problems: Callable[[Mapping[str, Any]], list[ConfigProblem]]
) -> Iterator[ConfigProblem]:
    """Yield duplicate names, invalid rules and grades without an outlet. A recipe may leave an outlet unused."""
    outlets = sections.get("gates", sections.get("channels"))
    outlet_grades = dict.fromkeys(
        filter(None, [*(outlet.grade for outlet in outlets or ()), sections.get("end_of_belt")])
    )
    used_names = {STANDARD_RECIPE_NAME.casefold()}
    for index, recipe in enumerate(sections.get("recipes", ())):
        if recipe.name.casefold() in used_names:
            yield ConfigProblem(
                ("recipes", index, "name"),
                f"{recipe.name!r} is taken; `grades` itself is {STANDARD_RECIPE_NAME}. Choose another.",
            )
        used_names.add(recipe.name.casefold())
        recipe_sections = _get_recipe_sections(recipe, sections)
        for problem in find_rule_problems({**sections, **recipe_sections}):
            yield ConfigProblem(("recipes", index, *problem.key), problem.message)
        for name in list_grade_names(recipe.grades, recipe_sections["fallback"]):
            if outlets is not None and name not in outlet_grades:
                yield ConfigProblem(
                    ("recipes", index), f"grade {name} has no outlet. Use one of: {', '.join(outlet_grades)}."
                )


def _get_recipe_sections(recipe: RecipeConfig, sections: Mapping[str, Any]) -> dict[str, Any]:
    return {"grades": recipe.grades, "fallback": recipe.fallback or sections.get("fallback")}
