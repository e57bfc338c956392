"""Grade rules by features and class."""

from collections.abc import Mapping, Sequence
from enum import Enum
from typing import NamedTuple

from edge.config.conditions import Interval, is_geometric_feature
from edge.config.grades import (
    LABEL_FEATURE,
    LABEL_SCORE_FEATURE,
    FallbackConfig,
    GradeRule,
    list_grade_names,
    list_rule_features,
)
from edge.core.errors import InputError
from edge.core.item import ClassVotes, FallbackReason
from edge.grading.class_vote import select_class

FeatureValues = Mapping[str, float | str | None]


class GradeResult(NamedTuple):
    grade: str | None
    fallback_reason: FallbackReason | None = None  # why `grade` is the fallback grade


class _Match(Enum):
    UNDETERMINED = 0  # the result depends on a feature that has no value


class _CompiledRule(NamedTuple):
    grade: str
    conditions: tuple[tuple[str, Interval | frozenset[str]], ...]  # labels are case-folded


class Recipe:
    """Assigns grades. Rules are tried by `GradeRule.precedence`, and the first match gives the grade."""

    def __init__(
        self, rules: Sequence[GradeRule], class_names: Sequence[str], fallback: FallbackConfig | None = None
    ) -> None:
        known_names = {name.casefold() for name in class_names}
        for rule in rules:
            for name in rule.classes:
                if name.casefold() not in known_names:
                    raise InputError(
                        f"Grade {rule.name} names class {name!r}, which the model lacks. "
                        f"It has: {', '.join(class_names)}."
                    )
        self.rules = tuple(rules)
        self.grade_names = list_grade_names(rules, fallback)
        self.feature_names = list_rule_features(rules)
        if fallback and LABEL_FEATURE in self.feature_names and LABEL_SCORE_FEATURE not in self.feature_names:
            self.feature_names += (LABEL_SCORE_FEATURE,)
        self._fallback = fallback
        self._geometric_names = list(filter(is_geometric_feature, self.feature_names))
        ordered_rules = [
            ({name.casefold() for name in rule.classes}, _compile_rule(rule))
            for rule in sorted(rules, key=lambda rule: rule.precedence, reverse=True)
        ]
        self._rules_by_class = {
            name: [rule for classes, rule in ordered_rules if not classes or name.casefold() in classes]
            for name in class_names
        }

    def match_grade_rule(self, features: FeatureValues, class_name: str) -> str | None:
        """Return the first matching rule's grade, or None if none matches or the result needs a missing feature."""
        grade = self._match_rules(features, class_name)
        return None if grade is _Match.UNDETERMINED else grade

    def assign_grade(self, features: FeatureValues, votes: ClassVotes, *, is_size_reliable: bool = True) -> GradeResult:
        """Return an item's grade, or the fallback grade. Votes for classes with the same grade count as agreeing."""
        class_name = select_class(votes)
        grade = self.match_grade_rule(features, class_name)
        fallback = self._fallback
        if not fallback:
            return GradeResult(grade)
        agreeing_scores = [
            score
            for name, scores in votes.items()
            if name == class_name or self.match_grade_rule(features, name) == grade
            for score in scores
        ]
        if sum(agreeing_scores) < fallback.least_agreement * sum(map(sum, votes.values())) - 1e-9:
            return GradeResult(fallback.grade, "looks_disagree")
        if sum(agreeing_scores) / len(agreeing_scores) < fallback.least_score:
            return GradeResult(fallback.grade, "low_score")
        label_score = features.get(LABEL_SCORE_FEATURE)
        is_label_uncertain = isinstance(label_score, float) and label_score < fallback.least_label_score
        if is_label_uncertain and self._depends_on([LABEL_FEATURE], features, class_name):
            return GradeResult(fallback.grade, "low_score")
        if not is_size_reliable and self._depends_on(self._geometric_names, features, class_name):
            return GradeResult(fallback.grade, "unreliable_size")
        return GradeResult(grade)

    def _depends_on(self, names: Sequence[str], features: FeatureValues, class_name: str) -> bool:
        """Return whether the grade is undetermined without the features `names`, of which at least one has a value."""
        has_value = any(features.get(name) is not None for name in names)
        return has_value and self._match_rules({**features, **dict.fromkeys(names)}, class_name) is _Match.UNDETERMINED

    def _match_rules(self, features: FeatureValues, class_name: str) -> str | _Match | None:
        for grade, conditions in self._rules_by_class[class_name]:
            result: str | _Match = grade
            for name, condition in conditions:
                value = features.get(name)
                if value is None or value != value:  # NaN
                    result = _Match.UNDETERMINED
                elif isinstance(condition, Interval):
                    if not condition.lower < (value, 0) < condition.upper:
                        break
                elif str(value).casefold() not in condition:
                    break
            else:
                return result
        return None


def _compile_rule(rule: GradeRule) -> _CompiledRule:
    return _CompiledRule(
        rule.name,
        tuple(
            (name, condition if isinstance(condition, Interval) else frozenset(map(str.casefold, condition)))
            for name, condition in rule.conditions.items()
        ),
    )
