"""Replaces the numeric limits of grade rules.

A limit is identified by its feature and its value in the config, so rules that share a boundary stay adjacent.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pydantic import ValidationError

from edge.config.conditions import LIMIT_KEYS, Interval, describe_feature
from edge.config.grades import GradeRule, collect_limit_values
from edge.config.rule_checks import find_rule_problems
from edge.core.errors import InputError


class Limit(NamedTuple):
    feature: str
    config_value: float
    value: float

    def describe_change(self) -> str:
        subject, unit = describe_feature(self.feature)
        return f"{subject} {self.config_value:g} to {self.value:g} {unit}".strip()


def list_limits(config_rules: Sequence[GradeRule], overrides: Iterable[Limit] = ()) -> tuple[Limit, ...]:
    """Return every limit of `config_rules`, by feature and then ascending, with the last value in `overrides`.

    Raises InputError for an override that matches no limit.
    """
    values = {
        (feature, value): value
        for feature, feature_values in collect_limit_values(config_rules).items()
        for value in sorted(feature_values)
    }
    for feature, config_value, value in overrides:
        if (feature, config_value) not in values:
            known_limits = ", ".join(f"{name} {known_value:g}" for name, known_value in values) or "none"
            raise InputError(f"The config's recipe has no limit {feature} {config_value:g}. It has: {known_limits}.")
        values[feature, config_value] = value
    return tuple(Limit(*key, value) for key, value in values.items())


def list_adjacent_grades(config_rules: Sequence[GradeRule], limit: Limit) -> tuple[list[str], list[str]]:
    """Return the grades with a rule that ends at `limit`, and those with a rule that starts at it."""
    grades_below: dict[str, None] = {}
    grades_above: dict[str, None] = {}
    for rule in config_rules:
        if isinstance(condition := rule.conditions.get(limit.feature), Interval):
            for grades, (value, _) in ((grades_below, condition.upper), (grades_above, condition.lower)):
                if value == limit.config_value:
                    grades[rule.name] = None
    return list(grades_below), list(grades_above)


def replace_limits(config_rules: Sequence[GradeRule], limits: Iterable[Limit]) -> tuple[GradeRule, ...]:
    """Return `config_rules` with the values of `limits`. Raises InputError if a value is out of its key's range."""
    values = {(limit.feature, limit.config_value): limit.value for limit in limits}
    rules = []
    for rule in config_rules:
        fields = rule.model_dump()
        for key in (f"{key}_mm" for key in LIMIT_KEYS):
            fields[key] = values.get(("diameter_mm", fields[key]), fields[key])
        for feature, condition in (rule.model_extra or {}).items():
            if not isinstance(condition, tuple):
                fields[feature] = {key: values.get((feature, value), value) for key, value in condition.items()}
        try:
            rules.append(GradeRule.model_validate(fields))
        except ValidationError as error:
            problem = error.errors()[0]
            reason = problem["msg"].replace("Input", "it").removeprefix("Value error, ")
            raise InputError(f"Grade {rule.name} has an invalid {problem['loc'][0]}: {reason}.") from None
    return tuple(rules)


def validate_rules(rules: Sequence[GradeRule]) -> None:
    """Raise InputError with the first finding of the rule checks that a config file gets."""
    for problem in find_rule_problems(rules):
        index = problem.key[-1]
        subject = f"Grade {rules[index].name}" if isinstance(index, int) else "The rules"
        raise InputError(f"{subject} {problem.message}")
