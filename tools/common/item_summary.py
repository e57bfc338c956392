"""Summarises graded items for the terminal and for JSON, in memory that does not grow with their number."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING

from edge.core.file_writing import Row

from .output import format_counts

if TYPE_CHECKING:
    from edge.config.schema import Config
    from edge.core.item import Item
    from edge.measurement.features import Feature

SIGNIFICANT_DIGITS = 4  # of the histograms, which bounds their size
_SIZE_TITLES = {"diameter": "diameters", "length": "lengths", "breadth": "breadths", "weight": "weights"}


def format_feature_value(value: float) -> str:
    return f"{value:.{0 if abs(value) >= 1000 else 1 if abs(value) >= 10 else 2}f}"


class ItemSummary:
    """Counts items by grade, class and label, and tracks the range of their sizes and graded features."""

    def __init__(self, config: "Config", features: Sequence["Feature"]) -> None:
        from edge.config.grades import list_grade_names, list_rule_features

        self.item_count = 0
        self._has_scale = config.camera.has_scale
        self._has_classifier = config.classifier is not None
        self._grade_names = list_grade_names(config.grades, config.fallback)
        self._grade_counts = Counter[str]()
        self._class_counts = Counter[str]()
        self._label_counts = Counter[str]()
        self._problem_counts = Counter[str]()
        graded_names = list_rule_features(config.grades)
        sizes = ("diameter",) if "diameter_mm" in graded_names else ("length", "breadth")
        names = [*(f"{size}_{'mm' if self._has_scale else 'px'}" for size in sizes), *graded_names]
        self._units = {feature.name: feature.unit for feature in features}
        self._needs_scale = not self._has_scale and any(
            feature.scale_exponent for feature in features if feature.name in graded_names
        )
        self._histograms = {name: Counter[float]() for name in names}

    def add_item(self, item: "Item") -> None:
        self.item_count += 1
        self._class_counts[item.class_name] += 1
        if item.grade is not None:
            self._grade_counts[item.grade] += 1
        if isinstance(label := item.features.get("label"), str):
            self._label_counts[label] += 1
        if item.is_truncated:
            self._problem_counts["cut"] += 1
        if not item.has_outline:
            self._problem_counts["box"] += 1
        elif not (item.is_size_reliable or item.is_truncated):
            self._problem_counts["poor_fit"] += 1
        for name, histogram in self._histograms.items():
            if (value := item.get_number(name)) is not None:
                histogram[float(f"{value:.{SIGNIFICANT_DIGITS}g}")] += 1

    def get_counts(self) -> dict[str, dict[str, int]]:
        """Return the JSON fields `by_grade`, `by_class` and, with a classifier, `by_label`."""
        by_grade = {name: count for name in self._grade_names if (count := self._grade_counts[name])}
        by_label = {"by_label": dict(self._label_counts)} if self._has_classifier else {}
        return {"by_grade": by_grade, "by_class": dict(self._class_counts), **by_label}

    def format_fields(self) -> Row:
        """Return the fields for `print_summary`."""
        fields = {"classes": format_counts(self._class_counts)}
        if self._has_classifier:
            fields["labels"] = format_counts(self._label_counts)
        fields["grades"] = format_counts(self.get_counts()["by_grade"])
        if not self._grade_names:
            fields["grades"] = (
                "none, because this model has no grade rules; define `grades` in a file and pass --config"
            )
        elif self._needs_scale and not self._grade_counts:
            fields["grades"] = "none without a scale; give --px-per-mm"
        elif ungraded_count := self.item_count - self._grade_counts.total():
            fields["no grade fits"] = str(ungraded_count)
        if count := self._problem_counts["cut"]:
            fields["cut by the edge"] = f"{count}, sized from the part in view"
        for name, histogram in self._histograms.items():
            if histogram:
                title = _SIZE_TITLES.get(name.rpartition("_")[0], name)
                fields[name if title in fields else title] = _format_range(histogram, self._units.get(name, ""))
        if count := self._problem_counts["box"]:
            fields["no clean outline"] = f"{count}, sized by the detector's box"
        if count := self._problem_counts["poor_fit"]:
            fields["poor fit"] = f"{count}, whose contour the image does not confirm; see size_from and fit_quality"
        return fields


def _format_range(histogram: Counter[float], unit: str) -> str:
    values = sorted(histogram)
    median = values[bisect_right(list(accumulate(histogram[value] for value in values)), histogram.total() // 2)]
    minimum_text, maximum_text, median_text = map(format_feature_value, (values[0], values[-1], median))
    return f"{minimum_text} to {f'{maximum_text} {unit}'.strip()}, median {median_text}"
