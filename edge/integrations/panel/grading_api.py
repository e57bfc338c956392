"""Converts the recipe's limits, histograms and forecasts to the HTTP API's JSON."""

from collections.abc import Sequence

from edge.config.conditions import describe_feature, get_feature_domain
from edge.config.grades import GradeRule
from edge.config.limits import Limit, list_adjacent_grades
from edge.integrations.panel.api import Json
from edge.runtime.recipe_manager import GradingStatus, RecipeForecast
from edge.runtime.value_histogram import FeatureHistogram


def add_grading_fields(state: Json, grading: GradingStatus) -> Json:
    """Return `state`, a result of `serialise_status`, with the fields of `grading`."""
    return state | {
        "grades": [
            grade | {"earlier_count": min(grading.earlier_counts.get(grade["name"], 0), grade["count"])}
            for grade in state["grades"]
        ],
        "limits": [_serialise_limit(limit, grading.config_rules) for limit in grading.limits],
        "histogram": _serialise_histogram(grading.histogram),
    }


def serialise_forecast(forecast: RecipeForecast) -> Json:
    current_counts, proposed_counts = forecast.current_counts, forecast.proposed_counts
    no_grade = [None] if current_counts[None] or proposed_counts[None] else []
    return {
        "count": proposed_counts.total(),
        "grades": [
            {"name": name, "current_count": current_counts[name], "proposed_count": proposed_counts[name]}
            for name in (*forecast.grade_names, *no_grade)
        ],
        "histogram": _serialise_histogram(forecast.histogram),
    }


def _serialise_limit(limit: Limit, config_rules: Sequence[GradeRule]) -> Json:
    grades_below, grades_above = list_adjacent_grades(config_rules, limit)
    return limit._asdict() | {
        "label": _format_feature(limit.feature),
        "unit": describe_feature(limit.feature)[1],
        "is_signed": get_feature_domain(limit.feature).lower[0] < 0,
        "grades_below": grades_below,
        "grades_above": grades_above,
    }


def _serialise_histogram(histogram: FeatureHistogram) -> Json:
    return {**vars(histogram), "label": _format_feature(histogram.feature)}


def _format_feature(name: str) -> str:
    return ", ".join(filter(None, describe_feature(name)))
