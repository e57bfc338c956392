"""Finds overlaps and gaps among grade rules, with an example item for each.

Each numeric feature's axis is divided into cells at the rules' limits, so that a rule is a box of cell indices.
"""

from collections.abc import Iterator, Sequence
from math import isfinite, isinf
from typing import NamedTuple

import numpy as np

from edge.config.conditions import Interval, describe_condition, get_feature_domain
from edge.config.grades import GradeRule, list_rule_features
from edge.config.yaml_source import MAX_PROBLEMS_SHOWN, ConfigProblem
from edge.core.arrays import IntArray

MAX_FEATURE_COUNT = 16
MAX_SEARCH_STEPS = 10_000  # coverage by boxes is NP-hard in the feature count; a 200-rule grid needs under 1,000
_CLASS = "class"  # the detector's class is treated as one more label feature
_CATCH_ALL_REMEDY = "end the list with a rule that has no conditions, such as {name: other}"


class _SearchLimitError(Exception):
    pass


class _Region(NamedTuple):
    """A box of cells, from `starts` up to but excluding `ends`, with a label for some label features."""

    starts: IntArray
    ends: IntArray
    labels: dict[str, str]


def find_rule_problems(grades: Sequence[GradeRule]) -> Iterator[ConfigProblem]:
    """Yield invalid rules, overlaps between rules of equal precedence, and gaps within the rules' outer limits."""
    if len(list_rule_features(grades)) > MAX_FEATURE_COUNT:
        yield ConfigProblem(("grades",), f"test over {MAX_FEATURE_COUNT} different features. Remove some.")
        return
    valid_indices = []
    is_numeric_by_name: dict[str, bool] = {}
    for index, rule in enumerate(grades):
        if message := _find_condition_problem(rule, is_numeric_by_name):
            yield ConfigProblem(("grades", index), message)
        else:
            valid_indices.append(index)
    space = _RuleSpace([grades[index] for index in valid_indices])
    problems = space.find_overlaps()
    if len(valid_indices) == len(grades):
        try:
            problems += space.find_gaps()
        except _SearchLimitError:
            yield ConfigProblem(
                ("grades",), f"are too complex to check for gaps. Simplify them, or {_CATCH_ALL_REMEDY}."
            )
    for index, message in dict.fromkeys(problems):
        yield ConfigProblem(("grades", valid_indices[index]), message)


def describe_ungraded_items(grades: Sequence[GradeRule]) -> str | None:
    """Return an example of the items beyond the outer limits of valid rules, or None if none is found."""
    try:
        return _RuleSpace(grades).describe_uncovered_region()
    except _SearchLimitError:
        return None


def _find_condition_problem(rule: GradeRule, is_numeric_by_name: dict[str, bool]) -> str | None:
    limits = rule.diameter_limits
    if {"from", "above"} <= limits.keys() or {"to", "under"} <= limits.keys():
        return "has two limits on one side. Keep from_mm or above_mm, and to_mm or under_mm."
    if limits and "diameter_mm" in (rule.model_extra or {}):
        return "has diameter_mm and a key such as from_mm, which is short for it. Keep one of them."
    for name, condition in rule.conditions.items():
        is_numeric = isinstance(condition, Interval)
        if is_numeric_by_name.setdefault(name, is_numeric) != is_numeric:
            return f"and an earlier rule disagree on whether {name} is a number or a label. Correct one of them."
        if not isinstance(condition, Interval):
            continue
        if condition.is_empty:
            subject = "size" if name == "diameter_mm" else name
            return f"matches no {subject}. Make its lower limit less than its upper one."
        domain = get_feature_domain(name)
        if condition.intersect(domain).is_empty:
            return f"matches no item, since every item has {describe_condition(name, domain)}. Correct its limits."
    return None


class _RuleSpace:
    def __init__(self, rules: Sequence[GradeRule]) -> None:
        self._rules = rules
        self._precedences = [rule.precedence for rule in rules]
        self._remaining_steps = MAX_SEARCH_STEPS
        self._labels: list[dict[str, frozenset[str]]] = []
        intervals: list[dict[str, Interval]] = []
        for rule in rules:
            conditions = {**({_CLASS: rule.classes} if rule.classes else {}), **rule.conditions}.items()
            intervals.append({name: value for name, value in conditions if isinstance(value, Interval)})
            self._labels.append(
                {
                    name: frozenset(map(str.casefold, value))
                    for name, value in conditions
                    if not isinstance(value, Interval)
                }
            )
        self._names = list(dict.fromkeys(name for row in intervals for name in row))
        self._bounds = []  # for each feature, the boundaries of its cells
        cells = np.zeros((2, len(rules), len(self._names)), np.intp)
        for axis, name in enumerate(self._names):
            domain = get_feature_domain(name)
            column = [row.get(name, domain).intersect(domain) for row in intervals]
            bounds = sorted({*domain, *(bound for interval in column for bound in interval)})
            index_by_bound = {bound: index for index, bound in enumerate(bounds)}
            cells[:, :, axis] = np.transpose([[index_by_bound[bound] for bound in interval] for interval in column])
            self._bounds.append(bounds)
        self._starts, self._ends = cells

    def find_overlaps(self) -> list[tuple[int, str]]:
        """Return (rule index, message) for the first rule that each rule overlaps."""
        starts = np.maximum(self._starts[:, None], self._starts)
        ends = np.minimum(self._ends[:, None], self._ends)
        intersects = (starts < ends).all(axis=2)
        problems = []
        for index, rule in enumerate(self._rules):
            is_catch_all = index == len(self._rules) - 1 and not (rule.conditions or rule.classes)
            for other in np.flatnonzero(intersects[index, :index]).tolist():
                if is_catch_all and (self._rules[other].conditions or self._rules[other].classes):
                    continue
                labels = self._find_common_labels(index, other)
                if labels is not None and self._precedences[index] == self._precedences[other]:
                    region = _Region(starts[index, other], ends[index, other], labels)
                    problems.append(self._describe_overlap(other, index, region))
                    break
        return problems

    def find_gaps(self) -> list[tuple[int, str]]:
        """For each combination of labels, search the bounding box of the rules that are tried last."""
        problems: list[tuple[int, str]] = []
        for labels, indices in self._group_by_labels():
            min_precedence = min(self._precedences[index] for index in indices)
            last = [index for index in indices if self._precedences[index] == min_precedence]
            hull = _Region(self._starts[last].min(axis=0), self._ends[last].max(axis=0), labels)
            for gap in self._find_uncovered_regions(hull, indices):
                problems.append(self._describe_gap(gap, last))
                if len(self._names) > 1 or len(problems) > MAX_PROBLEMS_SHOWN:  # one gap may be split into many boxes
                    break
        return problems

    def describe_uncovered_region(self) -> str | None:
        ends = np.array([len(bounds) - 1 for bounds in self._bounds], np.intp)
        for labels, indices in self._group_by_labels():
            has_all_labels = all(name in labels for row in self._labels for name in row)
            if has_all_labels or not any(self._labels[index] for index in indices):
                for region in self._find_uncovered_regions(_Region(np.zeros_like(ends), ends, labels), indices):
                    return self._describe_region(region)
        return None

    def _group_by_labels(self) -> list[tuple[dict[str, str], list[int]]]:
        """Return each distinct set of rules that can apply to one item, with labels that select it."""
        groups: dict[tuple[int, ...], dict[str, str]] = {tuple(range(len(self._rules))): {}}
        for name in dict.fromkeys(name for row in self._labels for name in row):
            parents, groups = groups, {}
            for indices, labels in parents.items():
                indices_by_label: dict[str, list[int]] = {}
                for index in indices:
                    for label in sorted(self._labels[index].get(name, ())):
                        indices_by_label.setdefault(label, []).append(index)
                general = [index for index in indices if name not in self._labels[index]]
                groups.setdefault(tuple(general), labels)
                for label, label_indices in indices_by_label.items():
                    self._count_step()
                    groups.setdefault(tuple(sorted(general + label_indices)), labels | {name: label})
        return [(labels, list(indices)) for indices, labels in groups.items() if indices]

    def _find_uncovered_regions(self, region: _Region, indices: Sequence[int]) -> Iterator[_Region]:
        """Subtract the rule that covers most of `region`, and continue with each remaining slab."""
        stack = [(region.starts, region.ends, np.array(indices))]
        while stack:
            self._count_step()
            starts, ends, candidates = stack.pop()
            extents = np.minimum(self._ends[candidates], ends) - np.maximum(self._starts[candidates], starts)
            volumes = np.maximum(extents, 0).prod(axis=1, dtype=float)
            if not volumes.any():
                yield _Region(starts, ends, region.labels)
                continue
            best = candidates[volumes.argmax()]
            candidates = candidates[volumes > 0]
            for axis, (start, end) in enumerate(zip(self._starts[best], self._ends[best], strict=True)):
                if starts[axis] < start:
                    stack.append((starts, _replace_value(ends, axis, start), candidates))
                    starts = _replace_value(starts, axis, start)
                if end < ends[axis]:
                    stack.append((_replace_value(starts, axis, end), ends, candidates))
                    ends = _replace_value(ends, axis, end)

    def _count_step(self) -> None:
        self._remaining_steps -= 1
        if self._remaining_steps < 0:
            raise _SearchLimitError

    def _find_common_labels(self, first: int, second: int) -> dict[str, str] | None:
        """Return labels that both rules accept, or None if there are none."""
        rows = self._labels[first], self._labels[second]
        common = {name: labels & rows[0].get(name, labels) for name, labels in (rows[0] | rows[1]).items()}
        return {name: min(labels) for name, labels in common.items()} if all(common.values()) else None

    def _describe_overlap(self, first: int, second: int, region: _Region) -> tuple[int, str]:
        axes = self._list_differing_axes(first, second)
        if len(axes) == 1 and self._starts[second, axes[0]] < self._starts[first, axes[0]]:
            first, second = second, first
        first_name, second_name = self._rules[first].name, self._rules[second].name
        if len(axes) != 1 or self._labels[first].keys() != self._labels[second].keys():
            remedy = "Add a limit that separates them, or give `priority: 1` to the rule that should apply."
        elif self._ends[first, axes[0]] == len(self._bounds[axes[0]]) - 1:
            remedy = f"Give {first_name} an upper limit, or give `priority: 1` to the rule that should apply."
        else:
            remedy = self._suggest_start(first, second, axes[0])
        return second, f"{second_name} overlaps {first_name}. {remedy} Both match {self._describe_example(region)}."

    def _describe_gap(self, gap: _Region, indices: Sequence[int]) -> tuple[int, str]:
        example = f"No rule matches {self._describe_example(gap)}."
        for axis in range(len(self._names)):
            is_aligned = (self._starts[indices] < gap.ends) & (self._ends[indices] > gap.starts)
            aligned = np.array(indices)[np.delete(is_aligned, axis, axis=1).all(axis=1)]
            below = aligned[self._ends[aligned, axis] == gap.starts[axis]]
            above = aligned[self._starts[aligned, axis] == gap.ends[axis]]
            if len(below) and len(above):
                names = f"{self._rules[below[0]].name} and {self._rules[above[0]].name}"
                remedy = self._suggest_start(below[0], above[0], axis)
                return int(above[0]), f"leaves a gap between {names}. {remedy} {example}"
        remedy = f"Add a rule for it, or {_CATCH_ALL_REMEDY}."
        return indices[-1], f"leaves a gap at {self._describe_region(gap)}. {remedy} {example}"

    def _list_differing_axes(self, first: int, second: int) -> list[int]:
        differs = (self._starts[first] != self._starts[second]) | (self._ends[first] != self._ends[second])
        return list(np.flatnonzero(differs))

    def _suggest_start(self, lower_rule: int, upper_rule: int, axis: int) -> str:
        value, side = self._bounds[axis][self._ends[lower_rule, axis]]
        key = "above" if side > 0 else "from"
        name = self._names[axis]
        limit = f"{key}_mm: {value:g}" if name == "diameter_mm" else f"{name}: {{{key}: {value:g}}}"
        return f"Start {self._rules[upper_rule].name} with {limit}."

    def _get_intervals(self, region: _Region) -> dict[str, Interval]:
        """Return the interval of each feature that `region` restricts."""
        return {
            name: Interval(bounds[start], bounds[end])
            for name, bounds, start, end in zip(self._names, self._bounds, region.starts, region.ends, strict=True)
            if end - start < len(bounds) - 1
        }

    def _describe_region(self, region: _Region) -> str:
        terms = [f"{name} {label}" for name, label in region.labels.items()]
        for name, (lower, upper) in self._get_intervals(region).items():
            domain, unbounded = get_feature_domain(name), Interval()
            interval = Interval(
                unbounded.lower if lower == domain.lower else lower, unbounded.upper if upper == domain.upper else upper
            )
            terms.append(describe_condition(name, interval))
        return ", ".join(terms)

    def _describe_example(self, region: _Region) -> str:
        terms = [f"{name} {label}" for name, label in region.labels.items()]
        terms += [f"{name} {_select_value(interval):g}" for name, interval in self._get_intervals(region).items()]
        return f"an item with {' and '.join(terms)}" if terms else "every item"


def _select_value(interval: Interval) -> float:
    """Return a value within `interval`."""
    (lower, _), (upper, _) = interval
    if isfinite(lower) and isfinite(upper):
        return (lower + upper) / 2
    return upper - max(abs(upper) / 10, 1) if isinf(lower) else lower + max(abs(lower) / 10, 1)


def _replace_value(values: IntArray, index: int, value: int) -> IntArray:
    result = values.copy()
    result[index] = value
    return result
