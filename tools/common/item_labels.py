"""The text that is drawn on an item."""

from collections.abc import Sequence

from edge.config.grades import GradeRule, list_rule_features
from edge.core.item import Item

from .item_summary import format_feature_value


def format_item_label(item: Item, rules: Sequence[GradeRule], default_name: str = "") -> str:
    """Return the grade, or else the classifier's label or `default_name`, and the value that was graded."""
    label = item.features.get("label")
    name = item.grade or (label if isinstance(label, str) else default_name)
    separator = ": " if name[-1:].isdigit() else " "  # "No. 1 61.4" would read as one number
    return f"{name}{separator}{_format_graded_value(item, rules)}".strip()


def _format_graded_value(item: Item, rules: Sequence[GradeRule]) -> str:
    """Return the first number that the rules of the item's grade test, or that any rule tests, or else the size."""
    own_rules = [rule for rule in rules if rule.name == item.grade]
    names = list_rule_features([*own_rules, *rules])
    for name in names:
        if (value := item.get_number(name)) is not None:
            return format_feature_value(value) + ("g" if name == "weight_g" else "px" if name.endswith("_px") else "")
    if "diameter_mm" in names:
        return f"{item.diameter_px:.0f}px"
    if item.diameter_mm is None:
        return f"{item.get_number('length_px'):.0f}x{item.get_number('breadth_px'):.0f}px"
    return f"{item.get_number('length_mm'):.1f}x{item.get_number('breadth_mm'):.1f}"
