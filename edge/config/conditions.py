"""The conditions of a grade rule: an interval of a numeric feature, or a set of labels."""

import re
from collections.abc import Mapping
from math import inf, isfinite
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from edge.config.fields import Names

LIMIT_KEYS = ("from", "above", "to", "under")
# Words that users write instead of a limit key. They are answered with the key, and not accepted.
LIMIT_SYNONYMS = {
    **dict.fromkeys(("min", "minimum", "least", "at_least", "ge", "gte", ">=", "low", "lower", "start"), "from"),
    **dict.fromkeys(("over", "more_than", "greater_than", "gt", ">"), "above"),
    **dict.fromkeys(("max", "maximum", "most", "at_most", "up_to", "le", "lte", "<=", "high", "upper", "end"), "to"),
    **dict.fromkeys(("below", "less_than", "lt", "<"), "under"),
}
UNIT_SUFFIXES = frozenset(
    {"mm", "cm", "m", "in", "inch", "px", "mm2", "cm2", "px2", "mm3", "cm3", "px3", "ml", "g", "kg", "oz", "lb"}
    | {"pct", "deg", "ms", "s", "h", "hz"}
)
_MEASURE_UNITS = frozenset({"mm", "px", "mm2", "px2", "mm3", "px3", "cm3", "ml", "g"})
_SHAPE_FEATURES = frozenset({"aspect_ratio", "circularity", "solidity", "angle_deg"})
_NUMBER_PATTERN = r"-?\d+(?:\.\d+)?"

Limits = Mapping[str, float]  # by the keys in LIMIT_KEYS
Bound = tuple[float, int]  # (value, side), so that tuple comparison orders them: under 25 < exactly 25 < above 25


class Interval(NamedTuple):
    lower: Bound = (-inf, -1)
    upper: Bound = (inf, 1)

    @classmethod
    def from_limits(cls, limits: Limits) -> "Interval":
        return cls(
            (limits["above"], 1) if "above" in limits else (limits.get("from", -inf), -1),
            (limits["under"], -1) if "under" in limits else (limits.get("to", inf), 1),
        )

    @property
    def limits(self) -> dict[str, float]:
        keys = ("above" if self.lower[1] > 0 else "from", "to" if self.upper[1] > 0 else "under")
        return {key: value for key, (value, _) in zip(keys, self, strict=True) if isfinite(value)}

    @property
    def is_empty(self) -> bool:
        return self.lower >= self.upper

    def intersect(self, other: "Interval") -> "Interval":
        return Interval(max(self.lower, other.lower), min(self.upper, other.upper))


Condition = Interval | tuple[str, ...]
_DOMAINS = {
    "aspect_ratio": Interval((1, -1)),
    "lab_l": Interval((0, -1), (100, 1)),
    **dict.fromkeys(("circularity", "solidity", "label_score"), Interval((0, -1), (1, 1))),
}


def get_unit_suffix(key: str) -> str:
    """Return the unit at the end of a key or feature name, such as "mm" or "mm_s", or "" if it has none."""
    words = key.lower().split("_")
    unit_words: list[str] = []
    while len(words) > 1 and words[-1] in UNIT_SUFFIXES:
        unit_words.insert(0, words.pop())
    return "_".join(unit_words)


def is_geometric_feature(name: str) -> bool:
    """Return whether the feature is derived from the outline's geometry, so that a poor outline makes it wrong."""
    return name in _SHAPE_FEATURES or get_unit_suffix(name) in _MEASURE_UNITS


def get_feature_domain(name: str) -> Interval:
    """Return the values that a numeric feature can take, as far as its name implies them."""
    if name.endswith("_pct"):
        return Interval((0, -1), (100, 1))
    is_measure = re.fullmatch(r"(diameter|length|breadth|area|volume|weight)_[^_]+", name)
    return Interval((0, -1)) if is_measure else _DOMAINS.get(name, Interval())


def describe_feature(name: str) -> tuple[str, str]:
    """Return a feature's name in words and its unit, such as ("length", "mm") or ("red", "%")."""
    suffix = get_unit_suffix(name)
    unit = {"pct": "%", "mm2": "mm²", "mm3": "mm³"}.get(suffix, suffix)
    return name.removesuffix(f"_{suffix}").replace("_", " "), unit


def describe_condition(name: str, condition: Condition) -> str:
    """Return text such as "from 25 to 45 mm" for the diameter, "length from 40 mm" or "label good or fair"."""
    if not isinstance(condition, Interval):
        return f"{name} {' or '.join(condition)}"
    subject, unit = describe_feature(name)
    limits = [f"{key} {value:g}" for key, value in condition.limits.items()]
    if len(limits) == 1 and "to" in condition.limits and name != "diameter_mm":
        limits.insert(0, "up")
    return " ".join(filter(None, ["" if name == "diameter_mm" else subject, *limits, unit])).replace(" %", "%")


def parse_condition(value: Any) -> Limits | tuple[str, ...]:
    """Validate the value of a feature's key in a rule."""
    if isinstance(value, Mapping):
        return parse_limits(value)
    labels = TypeAdapter(Names).validate_python(value) if isinstance(value, str | list | tuple) else ()
    if not labels:
        raise ValueError("it must be limits, as in {from: 40, under: 60}, or labels, as in [good, fair]")
    return tuple(labels)


def parse_limits(value: Any) -> Limits:
    """Validate a mapping such as {from: 40, under: 60}. A null limit is omitted."""
    if not isinstance(value, Mapping):
        raise ValueError(f"it must be limits. Write {suggest_limits(value)}")
    limits = {}
    for key, number in value.items():
        if key not in LIMIT_KEYS:
            raise ValueError(f"{key} is not a limit. {_suggest_limit_key(str(key))}")
        if number is not None:
            limits[key] = _parse_number(key, number)
    if not limits:
        raise ValueError("has no limit. Add from or above, to or under, or one of each")
    if {"from", "above"} <= limits.keys() or {"to", "under"} <= limits.keys():
        raise ValueError("has two limits on one side. Keep from or above, and to or under")
    return limits


def suggest_limits(value: Any) -> str:
    """Return the spelling of limits that were written like `40-60`, `[40, 60]`, `>= 40` or `under 40`."""
    text = " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    numbers = re.findall(rf"(?<![\d.]){_NUMBER_PATTERN}", text)
    if len(numbers) == 2:
        return f"{{from: {numbers[0]}, under: {numbers[1]}}}"
    if len(numbers) == 1:
        word = text.partition(numbers[0])[0].strip(" :").lower().replace(" ", "_")
        return f"{{{word if word in LIMIT_KEYS else LIMIT_SYNONYMS.get(word, 'from')}: {numbers[0]}}}"
    return "{from: 40, under: 60}"


def _suggest_limit_key(key: str) -> str:
    if key.isdigit():
        return "If it is the end of a number, write that with a decimal point, not a comma"
    if ":" in key:
        return "Put a space after the colon"
    word = key.lower().removesuffix(f"_{get_unit_suffix(key)}")
    if suggestion := word if word in LIMIT_KEYS else LIMIT_SYNONYMS.get(word):
        return f"Write {suggestion}"
    return "Use from or to, which include their value, or above or under, which exclude it"


def _parse_number(key: str, value: Any) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = inf
    if not isfinite(number):
        raise ValueError(f"{key}: {str(value)[:80]!r} is not a number. Write digits and a decimal point, with no unit")
    return number
