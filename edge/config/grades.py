"""The `grades`, `fallback` and `recipes` sections."""

from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import ConfigDict, Field, PlainValidator, model_validator

from edge.config.conditions import LIMIT_KEYS, Condition, Interval, describe_condition, parse_condition, parse_limits
from edge.config.fields import (
    ConfigSection,
    Name,
    Names,
    NonNegative,
    Positive,
)

LABEL_FEATURE = "label"  # the classifier's
LABEL_SCORE_FEATURE = "label_score"
WEIGHT_LIMIT_KEYS = {f"{key}_g": key for key in LIMIT_KEYS}


class GradeRule(ConfigSection):
    """Every other key names a feature, and holds its limits or its labels."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Annotated[Any, PlainValidator(parse_condition)]] = Field(init=False)

    name: Name
    """The grade. Several rules may share a name."""
    from_mm: NonNegative | None = None
    """The lower diameter limit, inclusive."""
    above_mm: NonNegative | None = None
    """The lower diameter limit, exclusive."""
    to_mm: Positive | None = None
    """The upper diameter limit, inclusive."""
    under_mm: Positive | None = None
    """The upper diameter limit, exclusive."""
    classes: Names = ()
    """The classes that the rule applies to. Such a rule takes precedence over rules without classes. Default: all."""
    priority: Annotated[int, Field(ge=-100, le=100)] = 0
    """Rules with a higher priority are tried first, so they may overlap the others."""

    @model_validator(mode="before")
    @classmethod
    def _expand_weight_limits(cls, values: Any) -> Any:
        """Convert `under_g: 53` and the like to `weight_g: {under: 53}`."""
        if not isinstance(values, dict) or not values.keys() & WEIGHT_LIMIT_KEYS:
            return values
        if "weight_g" in values:
            raise ValueError("has weight_g and a key such as under_g, which is short for it. Keep one of them")
        limits = {WEIGHT_LIMIT_KEYS[key]: value for key, value in values.items() if key in WEIGHT_LIMIT_KEYS}
        others = {key: value for key, value in values.items() if key not in WEIGHT_LIMIT_KEYS}
        return others | {"weight_g": parse_limits(limits)}

    @property
    def diameter_limits(self) -> dict[str, float]:
        """The limits that are set by `from_mm`, `above_mm`, `to_mm` and `under_mm`."""
        return {key: limit_mm for key in LIMIT_KEYS if (limit_mm := getattr(self, f"{key}_mm")) is not None}

    @property
    def conditions(self) -> dict[str, Condition]:
        """The condition on each feature, by feature name."""
        values = {"diameter_mm": self.diameter_limits, **(self.model_extra or {})}
        return {
            name: value if isinstance(value, tuple) else Interval.from_limits(value)
            for name, value in values.items()
            if value
        }

    @property
    def precedence(self) -> tuple[int, bool]:
        """Rules are tried in descending order of this key, and then in config order."""
        has_labels = any(not isinstance(condition, Interval) for condition in self.conditions.values())
        return self.priority, bool(self.classes) or has_labels

    def describe_conditions(self) -> str:
        """Return the classes and conditions as text, or "" if the rule has none."""
        conditions = [describe_condition(name, condition) for name, condition in self.conditions.items()]
        return ", ".join(filter(None, [" or ".join(self.classes), *conditions]))


class FallbackConfig(ConfigSection):
    grade: Name
    """The grade of items whose class, label or size is uncertain."""
    least_score: Annotated[float, Field(ge=0, lt=1)] = 0.5
    """The minimum mean score of the observations that vote for the winning grade. A detection under `model.least_score`
    is not an item at all."""
    least_agreement: Annotated[float, Field(ge=0, le=1)] = 0.75
    """The minimum fraction of an item's observation scores that must vote for the winning grade. Classes of one grade
    vote together."""
    least_label_score: Annotated[float, Field(ge=0, le=1)] = 0.7
    """The minimum `label_score` of an item whose grade depends on the classifier's `label`."""


class RecipeConfig(ConfigSection):
    name: Name
    """The name shown on the panel. `Standard` is reserved for the top-level `grades`."""
    grades: Annotated[tuple[GradeRule, ...], Field(min_length=1, max_length=200)]
    """Rules with the same keys as the top-level [`grades`](#grades)."""
    fallback: FallbackConfig | None = None
    """The same keys as the top-level [`fallback`](#fallback). Default: the top-level `fallback`."""


def list_grade_names(rules: Iterable[GradeRule], fallback: FallbackConfig | None = None) -> tuple[str, ...]:
    """Return the distinct grade names in config order. Several rules may share a name."""
    return tuple(dict.fromkeys([*(rule.name for rule in rules), *([fallback.grade] if fallback else [])]))


def list_rule_features(rules: Iterable[GradeRule]) -> tuple[str, ...]:
    """Return the distinct names of the features that `rules` test, in config order."""
    return tuple(dict.fromkeys(name for rule in rules for name in rule.conditions))


def collect_limit_values(rules: Iterable[GradeRule]) -> dict[str, set[float]]:
    """Return the distinct limits of each numeric feature that `rules` test, in config order."""
    limits_by_name: dict[str, set[float]] = {}
    for rule in rules:
        for name, condition in rule.conditions.items():
            if isinstance(condition, Interval):
                limits_by_name.setdefault(name, set()).update(condition.limits.values())
    return limits_by_name


def select_main_feature(rules: Iterable[GradeRule]) -> tuple[str, tuple[float, ...]]:
    """Return the numeric feature with the most distinct limits in `rules`, by default the diameter, and its limits."""
    limits_by_name = collect_limit_values(rules)
    name = max(limits_by_name, key=lambda name: len(limits_by_name[name]), default="diameter_mm")
    return name, tuple(sorted(limits_by_name.get(name, ())))


NY_T_1790 = (
    GradeRule(name="S", under_mm=25),
    GradeRule(name="M", from_mm=25, to_mm=45),
    GradeRule(name="L", above_mm=45),
)
