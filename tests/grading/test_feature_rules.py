"""Rules over features: their syntax, their validation, and the grades that they assign."""

import itertools
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import edge
from edge.config import rule_checks
from edge.config.grades import FallbackConfig, GradeRule
from edge.config.key_suggestions import suggest_key
from edge.config.load import changed, load_config
from edge.config.rule_checks import describe_ungraded_items, find_rule_problems
from edge.config.schema import Config
from edge.core.errors import InputError
from edge.grading.recipe import Recipe
from edge.grading.recipe_factory import create_recipe
from edge.measurement.features import Feature

VOTES = {"item": [0.9]}
FALLBACK = FallbackConfig(grade="check")


@pytest.fixture
def load_rules(tmp_path):
    def load(rules, other_sections=""):
        (tmp_path / "c.yaml").write_text(f"model: {{path: blobs}}\ngrades: [{rules}]\n{other_sections}")
        return load_config(tmp_path / "c.yaml")

    return load


@pytest.mark.parametrize(
    ("features", "expected"),
    [
        ({"weight_g": 52.99, "aspect_ratio": 1.3}, "S"),
        ({"weight_g": 53, "aspect_ratio": 2}, "L"),
        ({"weight_g": 53, "aspect_ratio": 2.01}, "long"),
        ({"weight_g": None, "aspect_ratio": 2.01}, "long"),
        ({"weight_g": None, "aspect_ratio": 1.3}, None),
        ({"weight_g": float("nan"), "aspect_ratio": 1.3}, None),
        ({"weight_g": 60}, None),
        ({"weight_g": 200, "aspect_ratio": 1.3}, "other"),
    ],
)
def test_first_match_by_priority_gives_the_grade_and_a_missing_feature_gives_none(load_rules, features, expected):
    config = load_rules(
        "{name: S, under_g: 53}, {name: L, weight_g: {from: 53, to: 99}}, "
        "{name: long, aspect_ratio: {above: 2}, priority: 1}, {name: other}"
    )
    assert changed(config).grades == config.grades
    recipe = Recipe(config.grades, ["item"], FALLBACK)
    assert recipe.assign_grade(features, VOTES) == (expected, None)
    assert recipe.feature_names == ("weight_g", "aspect_ratio")


@pytest.mark.parametrize(
    ("label", "label_score", "is_size_reliable", "expected"),
    [
        ("good", 0.9, True, ("L", None)),
        ("Bad", 0.9, True, ("reject", None)),
        ("good", 0.6, True, ("check", "low_score")),
        ("good", 0.9, False, ("check", "unreliable_size")),
        ("bad", 0.9, False, ("reject", None)),  # the size did not decide it
        (None, None, True, (None, None)),
    ],
)
def test_uncertain_label_or_size_gives_the_fallback_grade(load_rules, label, label_score, is_size_reliable, expected):
    config = load_rules("{name: S, under_mm: 40}, {name: L, from_mm: 40}, {name: reject, label: bad}")
    features = {"diameter_mm": 50, "label": label, "label_score": label_score}
    recipe = Recipe(config.grades, ["item"], FALLBACK)
    assert recipe.assign_grade(features, VOTES, is_size_reliable=is_size_reliable) == expected


@pytest.mark.parametrize(
    ("condition", "remedy"),
    [
        ("min_length_mm: 40", "Write `length_mm: {from: 40}`"),
        ("weight_max_g: 40", "Write `weight_g: {to: 40}`"),
        ("max_mm: 40", "Did you mean to_mm?"),
        ("undr_g: 40", "Did you mean under_g?"),
        ("under_px: 40", "Write `diameter_px: {under: 40}`"),
        ("under_kg: 1", "from kg to g, and write `weight_g: {under: ...}`"),
        ("length_cm: 4", "from cm to mm"),
        ("under: 40", "Name the feature too"),
        ("length_mm: 40-60", "`length_mm: {from: 40, under: 60}`"),
        ("length_mm: [40, 60]", "`length_mm: {from: 40, under: 60}`"),
        ("aspect_ratio: '>1.5'", "`aspect_ratio: {above: 1.5}`"),
        ("length_mm: {min: 40}", "min is not a limit. Write from"),
        ("length_mm: {under_mm: 40}", "Write under"),
        ("length_mm: {from: 40,5}", "decimal point"),
        ("length_mm: {from: 40 mm}", "with no unit"),
        ("length_mm: {from: nan}", "is not a number"),
        ("length_mm: {}", "has no limit"),
        ("length_mm: ", "it must be limits"),
        ("length_mm: {from: 40, above: 40}", "two limits on one side"),
        ("length_mm: {from: 40, under: 40}", "matches no length_mm"),
        ("solidity: {from: 90}", "every item has solidity from 0 to 1"),
        ("class: egg", "Did you mean classes?"),
        ("under_g: 5, weight_g: {from: 1}", "Keep one of them"),
    ],
)
def test_mistaken_condition_is_answered_with_its_spelling(load_rules, condition, remedy):
    with pytest.raises(InputError, match=re.escape(remedy)):
        load_rules(f"{{name: A, {condition}}}")


@pytest.mark.parametrize("key", ["pulse_s", "pulse_mm", "speed_m_s", "largest_cm", "largest_g", "largst_px"])
def test_suggested_key_never_has_another_unit(key):
    assert "Did you mean" not in suggest_key(key, ["pulse_ms", "speed_mm_s", "largest_mm"])


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        (
            "{name: A, under_g: 53}, {name: B, from_g: 55}",
            "gap between A and B. Start B with weight_g: {from: 53}. No rule matches an item with weight_g 54.",
        ),
        (
            "{name: A, length_mm: {under: 40}}, {name: B, length_mm: {from: 40}, solidity: {from: 0.9}}",
            "No rule matches an item with length_mm 44 and solidity 0.45.",
        ),
        (
            "{name: A, length_mm: {under: 40}}, {name: B, red_pct: {from: 50}}",
            "Both match an item with length_mm 20 and red_pct 75.",
        ),
        ("{name: A, label: [x, y]}, {name: B, label: Y}", "Both match an item with label y."),
        ("{name: A, label: x, to_mm: 9}, {name: B, label: x, from_mm: 11}", "label x and diameter_mm 10."),
        ("{name: other}, {name: A, under_g: 5}", "overlaps"),
    ],
)
def test_gap_or_overlap_is_reported_with_an_example(load_rules, rules, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_rules(rules)


def test_items_beyond_the_outer_limits_are_described(load_rules):
    assert describe_ungraded_items(load_rules("{name: A, from_g: 5}").grades) == "weight under 5 g"
    assert describe_ungraded_items(load_rules("{name: A, from_g: 5}, {name: B}").grades) is None


INTERVALS = st.tuples(st.integers(0, 2), st.integers(1, 3)).map(lambda pair: {"from": pair[0], "under": sum(pair)})


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.fixed_dictionaries({"x": INTERVALS, "y": INTERVALS, "z": INTERVALS}), min_size=1, max_size=4))
def test_gaps_and_overlaps_agree_with_enumeration(boxes):
    axes = [range(min(box[name]["from"] for box in boxes), max(box[name]["under"] for box in boxes)) for name in "xyz"]
    match_counts = {
        sum(
            all(box[name]["from"] <= value < box[name]["under"] for name, value in zip("xyz", point, strict=True))
            for box in boxes
        )
        for point in itertools.product(*axes)
    }
    text = " ".join(problem.message for problem in find_rule_problems([GradeRule(name="A", **box) for box in boxes]))
    assert ("leaves a gap" in text, "overlaps" in text) == (0 in match_counts, max(match_counts) > 1)


def test_missing_cell_among_200_rules_is_found_in_bounded_steps(monkeypatch):
    monkeypatch.setattr(rule_checks, "MAX_SEARCH_STEPS", 1000)
    rules = [
        GradeRule(
            name="A", **{name: {"from": value, "under": value + 1} for name, value in zip("wxyz", cell, strict=True)}
        )
        for cell in itertools.product(range(2), range(4), range(5), range(5))
    ]
    assert not list(find_rule_problems(rules))
    (problem,) = find_rule_problems(rules[:137] + rules[138:])
    assert "w 1.5 and x 1.5 and y 2.5 and z 2.5" in problem.message
    monkeypatch.setattr(rule_checks, "MAX_SEARCH_STEPS", 10)
    assert "too complex" in next(find_rule_problems(rules)).message


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("under_g: 53", "edge calibrate weight"),
        ("length_cm: {from: 4}", "from cm to mm"),
        ("label: bad", "--classifier"),
        ("lenght_mm: {from: 4}", "Did you mean length_mm?"),
        ("width_mm: {from: 4}", "Did you mean breadth_mm?"),
        ("length: {from: 4}", "length_px or length_mm"),
        ("green_pct: {from: 4}", "Define `green` under `colours`"),
        ("solidity: high", "which is a number"),
    ],
)
def test_rule_on_an_unavailable_feature_is_an_error(load_rules, condition, message):
    with pytest.raises(InputError, match=re.escape(message)):
        create_recipe(load_rules(f"{{name: A, {condition}}}"), ["item"])


def test_rule_can_test_a_registered_feature():
    class SideExtractor:
        features = (Feature("side", "", labels=("up", "down")),)

    edge.register_extractor(extractor := SideExtractor())
    try:
        recipe = create_recipe(Config(grades=[{"name": "A", "side": "up"}]), ["item"])
        assert recipe.match_grade_rule({"side": "up"}, "item") == "A"
        with pytest.raises(InputError, match=r"never 'left'. Its labels are: up, down"):
            create_recipe(Config(grades=[{"name": "A", "side": "left"}]), ["item"])
    finally:
        edge.unregister_extractor(extractor)


def test_gray_camera_refuses_features_that_it_cannot_measure():
    grades = (*Config().grades, GradeRule(name="L", lab_a={"above": 9}, priority=1))
    belt = load_config("sim-belt").model_copy(update={"grades": grades})
    source = {"driver": "v4l2", "device": "0", "pixel_format": "gray"}
    with pytest.raises(InputError, match="needs colour"):
        create_recipe(changed(belt, camera={"source": source}), ["item"])
