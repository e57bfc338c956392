"""The plant's own grade rules, and the scorer."""

import numpy as np
import pytest

from edge.config.grades import GradeRule
from edge.config.load import changed, load_machine
from edge.config.schema import BeltMachine
from edge.core.errors import InputError
from edge.grading.recipe import Recipe
from edge.sim.matching import UNMATCHED_INDEX, RecordMatches
from edge.sim.plant import END_OF_BELT, SPILLED, TrueOutcomes
from edge.sim.recording import JournalRows
from edge.sim.run import make_plant, simulate
from edge.sim.score import score_run
from edge.sim.shapes import generate_potato_shapes
from edge.sim.trouble_specs import parse_troubles
from edge.sim.true_grades import assign_true_grades, compute_true_features, validate_rule_features

L, M, S = range(3)  # the outlets of sim-belt


def score_items(*items, matched_indices=None):
    """Score items given as (true diameter, recorded grade, recorded outcome, true outlet)."""
    config = load_machine("sim-belt")
    plant = make_plant(config, 1)
    plant.caps = plant.caps[: len(items)]
    plant.caps["major_mm"] = plant.caps["minor_mm"] = [item[0] / 2 for item in items]
    constants = {"class": "mushroom", "doubt": None, "along_mm": 0, "valve_open_mm": None}
    records = [
        {"diameter_mm": size, "grade": grade, "outcome": outcome, **constants} for size, grade, outcome, _ in items
    ]
    zeros = np.zeros(len(items))
    outcomes = TrueOutcomes(np.array([item[3] for item in items]), zeros, [])
    matches = RecordMatches(np.array(matched_indices or range(len(items))), zeros)
    return score_run(plant, outcomes, config, ["mushroom"] * len(items), JournalRows(records), matches, 0)


def test_strict_accuracy_has_no_tolerance():
    score = score_items(
        (24.7, "M", "sorted", M), (25, "M", "sorted", M), (45.6, "M", "sorted", M), (50, "L", "sorted", L)
    )
    assert (score.right_bin_pct, score.strict_right_bin_pct, score.falsely_sorted) == (75, 50, 0)


def test_sorted_record_that_is_not_in_its_bin_is_counted():
    items = [(20, "S", "sorted", S), (20, "S", "sorted", SPILLED), (20, "S", "too_close", END_OF_BELT)]
    assert score_items(*items).falsely_sorted == 1
    assert score_items(*items, matched_indices=[UNMATCHED_INDEX, 1, 2]).falsely_sorted == 2
    assert score_items(*items, matched_indices=[0, 0, 2]).falsely_sorted == 1


def test_late_pulse_counts_in_the_valve_timing():
    score = score_items((20, "S", "late", END_OF_BELT))
    assert score.valve_error_ms_p99 == pytest.approx(1000 * 10 / 260, abs=0.01)


def test_score_does_not_use_the_runtimes_rules(monkeypatch):
    monkeypatch.setattr(Recipe, "__init__", None)
    assert score_items((20, "S", "sorted", S), (30, "S", "sorted", S)).right_bin_pct == 50


def test_true_grades_follow_the_documented_precedence():
    rules = [
        GradeRule(name="small", under_mm=25),
        GradeRule(name="long", from_mm=25, aspect_ratio={"above": 2}),
        GradeRule(name="round", from_mm=25, to_mm=45, aspect_ratio={"to": 2}),
        GradeRule(name="reject", label=["Bad"]),
        GradeRule(name="brown", classes=["Brown"], to_mm=30),
        GradeRule(name="giant", above_mm=90, priority=1),
    ]
    cases = [
        (24.9, 1, "good", "white", "small"),
        (25, 2, "good", "white", "round"),
        (25, 2.01, "good", "white", "long"),
        (46, 1, "good", "white", None),
        (20, 1, "bad", "brown", "reject"),
        (20, 1, "good", "brown", "brown"),
        (95, 1, "bad", "white", "giant"),
    ]
    *values, classes, expected = zip(*cases, strict=True)
    features = dict(zip(("diameter_mm", "aspect_ratio", "label"), map(np.array, values), strict=True))
    assert assign_true_grades(rules, features, classes).tolist() == list(expected)


def test_true_weight_and_colour_share():
    settings = load_machine("sim-potatoes").model_dump()
    settings["weight"] = {"density_g_cm3": 1.1}
    settings["colours"] = [{"name": "red", "hue_deg": {"from": 340, "to": 10}}]
    shape = generate_potato_shapes()[0]
    image = np.full_like(shape.image, (0, 200, 0))
    image[:, : image.shape[1] // 2] = (20, 0, 200)
    angles = np.linspace(0, 2 * np.pi, 96, endpoint=False)
    ellipse = shape._replace(outline=np.stack([np.cos(angles), np.sin(angles) / 2], 1), image=image)
    plant = make_plant(BeltMachine.model_validate(settings), 1, shapes=[ellipse])
    features, caps = compute_true_features(plant), plant.caps
    volume_cm3 = 4 / 3 * np.pi * caps["major_mm"] * caps["major_mm"] / 2 * caps["half_thickness_mm"] / 1000
    assert features["weight_g"] == pytest.approx(1.1 * volume_cm3, rel=0.002)
    assert features["aspect_ratio"] == pytest.approx(2, rel=0.001)
    assert features["red_pct"] == pytest.approx(50, abs=1)


def test_rule_on_a_feature_without_truth_is_refused():
    with pytest.raises(InputError, match="The rules use label"):
        validate_rule_features(make_plant(load_machine("sim-lemons"), 1))
    shapes = [generate_potato_shapes()[0]._replace(label="test")]
    with pytest.raises(InputError, match="subdirectories are test"):
        validate_rule_features(make_plant(load_machine("sim-lemons"), 1, shapes=shapes))


def test_records_match_their_items_when_the_odometer_is_wrong():
    config = changed(load_machine("sim-belt"), belt={"camera_odometry": False})
    score = simulate(config, make_plant(config, 1.5, troubles=parse_troubles(["slip_pct=5"]))).score
    assert (score.fed, score.missed, score.doubled, score.phantom) == (30, 0, 0, 0)
    assert score.graded_pct > 90
