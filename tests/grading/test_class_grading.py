"""Grades by class: the recipe's rules, and the whole loop with a model trained on real photos."""

from dataclasses import replace

import pytest

from edge.config.grades import FallbackConfig, GradeRule
from edge.config.load import changed, load_config, load_machine
from edge.core.errors import InputError
from edge.grading.recipe import Recipe
from edge.sim import run as sim
from edge.tools.training.dataset.cutouts import extract_cutouts
from edge.tools.training.dataset.reading import read_dataset
from support.paths import FIXTURES_DIRECTORY

OYSTERS = FIXTURES_DIRECTORY / "oysters.onnx"
RULES = (GradeRule(name="L", classes=("big",)), GradeRule(name="M", classes=("small",)))


@pytest.mark.parametrize(
    ("votes", "expected"),
    [
        ({"a": [0.9, 0.8, 0.9]}, ("first", None)),
        ({"a": [0.6], "b": [0.6, 0.7]}, ("first", None)),  # two classes, image grade
        ({"a": [0.9, 0.9], "c": [0.3]}, ("first", None)),
        ({"a": [0.9, 0.9], "c": [0.9]}, ("check", "looks_disagree")),
        ({"c": [0.4, 0.55]}, ("check", "low_score")),
        ({"c": [0.5]}, ("second", None)),
    ],
)
def test_low_scores_or_disagreeing_observations_give_the_fallback_grade(votes, expected):
    rules = [GradeRule(name="first", classes=("a", "b")), GradeRule(name="second", classes=("c",))]
    assert Recipe(rules, "abc", FallbackConfig(grade="check")).assign_grade({}, votes) == expected


@pytest.mark.parametrize(
    ("name", "classes", "grades"),
    [
        ("rose-openness", ["Degree1", "Degree2", "Degree3", "Degree4", "Deformed"], ["degree 4", "deformed"]),
        ("oyster-grades", ["special", "first", "second", "unripe"], ["second", "unripe"]),
    ],
)
def test_the_example_recipes_need_no_size_and_refuse_a_model_without_their_classes(name, classes, grades):
    config = load_config(name)
    assert [Recipe(config.grades, classes).match_grade_rule({}, class_name) for class_name in classes[-2:]] == grades
    with pytest.raises(InputError, match="which the model lacks"):
        Recipe(config.grades, classes[1:])


@pytest.mark.parametrize("name", ["sim-belt", "sim-hanger"])
def test_a_machine_that_sorts_by_class_must_say_where_uncertain_items_go(name):
    by_class = load_machine(name).model_copy(update={"grades": (*RULES, GradeRule(name="S", classes=("x",)))})
    with pytest.raises(InputError, match="fallback"):
        changed(by_class)
    with pytest.raises(InputError, match="grade check has no outlet"):
        changed(by_class, fallback={"grade": "check"})


@pytest.fixture(scope="module")
def clusters(shared):
    """Equal numbers of small and big cutouts, from the two days that were held out of training."""
    dataset = read_dataset(shared / "data/oyster-bags")
    dataset = replace(
        dataset, images=[replace(image, split=None) for image in dataset.images if "20250211" not in image.path.name]
    )
    return [cutout for name in ("big", "small") for cutout in extract_cutouts(dataset, [name], max_count=20)]


@pytest.mark.parametrize(("name", "input_px", "seconds"), [("sim-hanger", 480, 11), ("sim-belt", 704, 2)])
def test_real_oysters_are_routed_by_the_class_that_the_model_gives(clusters, name, input_px, seconds):
    model = {"path": OYSTERS, "classes": ["big", "small"], "least_score": 0.25, "input_px": input_px}
    config = changed(load_machine(name).model_copy(update={"grades": RULES}), model=model, fallback={"grade": "S"})
    run = sim.simulate(config, sim.make_plant(config, seconds, cutouts=clusters))
    score = run.score
    assert score.fed - score.missed >= 36
    # A cutout's margin can overlap the next lane, and block its jet. The machine must route every other item.
    blocked_count = score.unsorted.get("too_close", 0)
    assert blocked_count <= 2 and score.spilled == score.falsely_sorted == 0
    assert score.routed_pct == pytest.approx(100 - 100 * blocked_count / (score.fed - score.missed))
    assert score.classified_pct >= 75  # the model's; guessing would give 50
    for record in run.records:
        assert record["grade"] == ("S" if record["doubt"] else {"big": "L", "small": "M"}[record["class"]])
    assert 0 < score.fallback < score.fed / 2
