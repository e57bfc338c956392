"""Edits of a recipe's limits, their forecasts, and the counts that are split at a change of the rules."""

from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.config.grades import GradeRule
from edge.config.limits import Limit, list_limits, replace_limits, validate_rules
from edge.config.load import load_config, load_machine
from edge.config.weight import WeightConfig
from edge.core.errors import InputError
from edge.runtime.recipe_manager import RecipeManager
from edge.runtime.settings import OperatorSettings
from support.journals import create_completed_job

EGG_RULES = (GradeRule(name="S", under_g=53), GradeRule(name="L", from_g=53))
WEIGHTS_G = [52.999, 53.0, *(40 + 0.31 * index for index in range(98))]


def create_job(time_s, grade, weight_g):
    job = create_completed_job(time_s, grade)
    job.item = replace(job.item, features={**job.item.features, "weight_g": weight_g})
    return job


@pytest.fixture
def manager():
    config = load_machine("sim-belt").model_copy(update={"grades": EGG_RULES, "weight": WeightConfig(density_g_cm3=1)})
    manager = RecipeManager(config, ["mushroom"], None, OperatorSettings())
    for weight_g in WEIGHTS_G:
        manager.record_job(create_job(1, "S" if weight_g < 53 else "L", weight_g))
    return manager


def split_rows(histogram, value):
    index = round((value - histogram.from_value) / histogram.bin_width)
    return [(sum(row[:index]), sum(row[index:])) for row in histogram.rows]


def test_histogram_bins_the_graded_feature(manager):
    histogram = manager.get_grading_status().histogram
    small_count = sum(weight_g < 53 for weight_g in WEIGHTS_G)
    assert (histogram.feature, histogram.limits) == ("weight_g", (53,))
    assert split_rows(histogram, 53) == [(small_count, 0), (0, 100 - small_count), (0, 0)]
    manager.reset_lot_counts()
    assert not any(map(any, manager.get_grading_status().histogram.rows))


def test_forecast_regrades_the_items_and_changes_nothing(manager):
    before = manager.get_grading_status()
    manager.record_job(create_job(1, None, None))
    forecast = manager.forecast_grades(None, [Limit("weight_g", 53, 60)])
    for counts, limit_g in ((forecast.current_counts, 53), (forecast.proposed_counts, 60)):
        assert counts == Counter([None, *("S" if weight_g < limit_g else "L" for weight_g in WEIGHTS_G)])
    assert split_rows(forecast.histogram, 60) == [(counts["S"], 0), (0, counts["L"]), (0, 0)]
    assert manager.get_grading_status() == before


def test_items_in_transit_at_an_edit_count_under_the_rules_that_graded_them(manager):
    manager.reset_lot_counts()
    manager.record_job(create_job(1, "L", 70))
    settings, _ = manager.edit_limits(OperatorSettings(), "Standard", [Limit("weight_g", 53, 60)])
    manager.apply_settings(settings, now_s=10)
    manager.record_job(create_job(9, "L", 55))
    manager.record_job(create_job(11, "S", 55))
    manager.apply_settings(replace(settings, speed_mm_s=100), now_s=12)
    status = manager.get_grading_status()
    assert (status.earlier_counts, sum(status.histogram.earlier_row)) == ({"L": 2}, 2)
    assert split_rows(status.histogram, 60) == [(1, 0), (0, 0), (0, 0)]
    assert manager.edit_limits(settings, "Standard", [Limit("weight_g", 53, 53)])[0] == OperatorSettings()


@pytest.mark.parametrize("name", ["sim-belt", "egg-weights", "potato-sizes", "tomato-colours"])
def test_every_limit_of_a_bundled_recipe_moves_without_a_gap(name):
    rules = load_config(name).grades
    assert replace_limits(rules, list_limits(rules)) == rules
    for limit in list_limits(rules):
        moved_rules = replace_limits(rules, [limit._replace(value=0.99 * limit.value)])
        validate_rules(moved_rules)
        assert set(list_limits(moved_rules)) - set(list_limits(rules)) == {(limit.feature, *[0.99 * limit.value] * 2)}


@given(st.floats(-10, 100), st.floats(-10, 100))
def test_limits_are_valid_exactly_if_they_are_positive_and_in_order(lower_mm, upper_mm):
    rules = (
        GradeRule(name="S", under_mm=25),
        GradeRule(name="M", from_mm=25, to_mm=45),
        GradeRule(name="L", above_mm=45),
    )
    try:
        validate_rules(replace_limits(rules, [Limit("diameter_mm", 25, lower_mm), Limit("diameter_mm", 45, upper_mm)]))
    except InputError:
        assert not 0 < lower_mm <= upper_mm
    else:
        assert 0 < lower_mm <= upper_mm
