"""Remedies for unknown config keys. A suggested key never has another unit than the key that was written."""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

from edge.config.conditions import LIMIT_KEYS, LIMIT_SYNONYMS, get_unit_suffix, suggest_limits
from edge.config.grades import LABEL_FEATURE, WEIGHT_LIMIT_KEYS, GradeRule

_RULE_KEYS = (*GradeRule.model_fields, *WEIGHT_LIMIT_KEYS)
_LIMIT_WORDS = {**LIMIT_SYNONYMS, **{key: key for key in LIMIT_KEYS}}
# For a limit without a feature, such as `under_px`.
_FEATURE_BY_UNIT = {"mm": "diameter_mm", "px": "diameter_px", "g": "weight_g", "mm2": "area_mm2", "mm3": "volume_mm3"}
SUPPORTED_UNITS = {
    **dict.fromkeys(("cm", "m", "in", "inch"), "mm"),
    **dict.fromkeys(("kg", "oz", "lb"), "g"),
    **{"cm2": "mm2", "cm3": "mm3", "ml": "mm3"},
}


def suggest_key(name: str, known_keys: Sequence[str]) -> str:
    """Return the remedy for the unknown key `name`."""
    if name.isdigit():
        return "If it is the end of a number, write that with a decimal point, not a comma."
    unit = get_unit_suffix(name)
    stem = _remove_unit(name)
    for key in known_keys:
        if unit and _remove_unit(key) == stem and (key_unit := get_unit_suffix(key)) not in ("", unit):
            return f"Its unit must be {_format_unit(key_unit)}: convert the value from {_format_unit(unit)}."
    candidates = [key for key in known_keys if not unit or get_unit_suffix(key) == unit]
    matches = [key for key in candidates if _remove_unit(key) == stem] or get_close_matches(name.lower(), candidates, 1)
    return f"Did you mean {matches[0]}?" if matches else f"Remove it, or use one of: {', '.join(known_keys)}."


def is_feature_key(name: str, value: Any) -> bool:
    """Return whether an extra key of a grade rule has the form of a condition, rather than that of a mistake."""
    if name in WEIGHT_LIMIT_KEYS or name == LABEL_FEATURE:
        return True
    if not name.isidentifier() or _split_limit_key(name)[1:] == ("", get_unit_suffix(name)):
        return False
    if isinstance(value, dict) or value is None:
        return True
    labels = value if isinstance(value, list) else [value]
    is_numeric = any(re.match(r"[<>=\s]*[-.]?\d|(from|above|to|under) \d", str(label)) for label in labels)
    return not (is_numeric or get_unit_suffix(name) or get_close_matches(name.lower(), _RULE_KEYS, 1, 0.75))


def suggest_rule_key(name: str, value: Any) -> str | None:
    """Return the remedy for a mistaken key of a grade rule, or None if the general remedy applies."""
    if not name.isidentifier():
        return None
    limit_key, subject, unit = _split_limit_key(name)
    if supported_unit := SUPPORTED_UNITS.get(unit):
        converted = f"{subject}_{supported_unit}" if subject else _FEATURE_BY_UNIT[supported_unit]
        spelling = f"{converted}: {{{limit_key or 'from'}: ...}}"
        return f"Convert the value from {unit} to {supported_unit}, and write `{spelling}`."
    if limit_key and subject is not None:
        if not subject and f"{limit_key}_{unit}" in _RULE_KEYS:
            return f"Did you mean {limit_key}_{unit}?"
        if feature := "_".join(filter(None, [subject, unit])) if subject else _FEATURE_BY_UNIT.get(unit):
            return f"Write `{feature}: {{{limit_key}: {value}}}`."
        limits = f"{{{limit_key}: {value}}}"
        return f"Name the feature too, as in `length_mm: {limits}` or `weight_g: {limits}`."
    same_unit_keys = [key for key in _RULE_KEYS if not unit or get_unit_suffix(key) == unit]
    if matches := get_close_matches(name.lower(), same_unit_keys, 1, 0.75):
        return f"Did you mean {matches[0]}?"
    return f"If it is a feature, write its limits as `{name}: {suggest_limits(value)}`."


def _split_limit_key(name: str) -> tuple[str | None, str | None, str]:
    """Split `min_length_mm` or `length_min_mm` into ("from", "length", "mm").

    The subject is "" if there is only a limit word, and None if there is neither that nor an unsupported unit.
    """
    unit = get_unit_suffix(name)
    stem = _remove_unit(name)
    for word in sorted(_LIMIT_WORDS, key=len, reverse=True):
        if stem == word or stem.startswith(f"{word}_") or stem.endswith(f"_{word}"):
            subject = "" if stem == word else stem.removeprefix(f"{word}_").removesuffix(f"_{word}")
            return _LIMIT_WORDS[word], subject, unit
    return None, stem if unit in SUPPORTED_UNITS else None, unit


def _remove_unit(key: str) -> str:
    return key.lower().removesuffix(f"_{get_unit_suffix(key)}")


def _format_unit(suffix: str) -> str:
    return suffix.replace("_", "/")
