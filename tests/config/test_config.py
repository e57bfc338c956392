"""Config loading and validation."""

import re
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from edge.config.bundled import get_bundled_configs
from edge.config.grades import GradeRule
from edge.config.load import changed, load_config
from edge.config.schema import Config
from edge.core.errors import InputError
from edge.grading.recipe import Recipe

TEXT = get_bundled_configs()["sim-belt"].read_text()


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("configs") / "line.yaml"

    def load(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_config(path)

    return load


def edit_text(*replacements):
    text = TEXT
    for old, new in replacements:
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    return text


def get_line_number(text, fragment):
    return text[: text.index(fragment)].count("\n") + 1


def get_problems(load, text):
    with pytest.raises(InputError) as caught:
        load(text)
    return str(caught.value).splitlines()


@pytest.mark.parametrize("name", get_bundled_configs())
def test_every_bundled_config_loads_and_is_frozen(name):
    config = load_config(name)
    with pytest.raises(ValidationError):
        config.items.looks = 1


INVALID_EDITS = [
    ("looks: 3", "loks: 3", "items.loks", "Did you mean looks?"),
    ("pulse_ms: 20", "Pulse_MS: 20", "ejector.Pulse_MS", "Did you mean pulse_ms?"),
    ("ramp_mm_s2: 500", "speed_mm_s: 250", "belt.speed_mm_s", "also set on line"),
    ("[16, 18,", "[11, 18,", "gates[1].pins[0]", "already used by gate L, lane 1"),
    ("[22, 23,", "[32, 23,", "gates[2].pins[0]", "already used by the stepper's step_pin"),
    ("enable_pin: 31", "enable_pin: 17", "belt.stepper.enable_pin", "not a GPIO"),
    ("35, 36]", "35]", "gates[2].pins", "3 pins for 4 lanes"),
    ("from_mm: 25", "from_mm: 27", "grades[1]", "gap between S and M. Start M with from_mm: 25"),
    ("from_mm: 25", "above_mm: 25", "grades[1]", "gap between S and M"),
    ("above_mm: 45", "from_mm: 45", "grades[2]", "L overlaps M. Start L with above_mm: 45"),
    ("to_mm: 45", "to_mm: 20", "grades[1]", "matches no size"),
    ("distance_mm: 320", "distance_mm: 190", "gates[0].distance_mm", "Move the gate to"),
    ("distance_mm: 320", "distance_mm: 90", "gates[0].distance_mm", "still being inspected"),
    ("distance_mm: 440", "distance_mm: 330", "gates[1].distance_mm", "overlaps gate L"),
    ("exposure_ms: 2", "exposure_ms: 2,5", "camera.exposure_ms", "with a point"),
    ("to_mm: 45}", "to_mm: 45,5}", "grades[1].5", "decimal point"),
    ("exposure_ms: 2", "exposure_ms: 2 ms", "camera.exposure_ms", "no unit"),
    ("fps: 30", "fps: nan", "camera.fps", "finite"),
    ("travel: right", "travel: east", "camera.travel", "'left'"),
    ("lane_width_mm: 65", "lane_width_mm: -65", "belt.lane_width_mm", "greater than 0"),
    ("right_px: 528", "right_px: 700", "camera.zone", "inside the 640x480"),
    ("right_px: 528", "right_px: 200", "camera.zone", "too short"),
    ("[-0.18, 0.03]", "[-0.9]", "camera.lens.distortion", "not invertible"),
    ("[-0.18, 0.03]", "[-0,18, 0,03]", "camera.lens.distortion", "not a comma"),
    ("# end_of_belt: S", "end_of_belt: XL", "end_of_belt", "no grade 'XL'"),
    ("longest_on_ms: 1000", "longest_on_ms: 10", "ejector.longest_on_ms", "cut every pulse short"),
]


@pytest.mark.parametrize(("old", "new", "key", "remedy"), INVALID_EDITS)
def test_problem_is_reported_with_its_line_key_and_remedy(load, old, new, key, remedy):
    (problem,) = get_problems(load, edit_text((old, new)))
    assert f"line.yaml:{get_line_number(TEXT, old)} {key}: " in problem
    assert remedy in problem


def test_all_problems_are_reported_together_in_line_order(load):
    edits = [INVALID_EDITS[index] for index in (0, 1, 2, 3, 7, 11)]
    problems = get_problems(load, edit_text(*(edit[:2] for edit in edits), ("lux: 300", "lux: bright")))
    lines = [int(re.search(r"yaml:(\d+)", problem)[1]) for problem in problems]
    assert lines == sorted([get_line_number(TEXT, edit[0]) for edit in edits] + [get_line_number(TEXT, "lux: 300")])


def test_both_remedies_for_an_unreachable_gate_work(load):
    near_gate_edit = ("distance_mm: 320", "distance_mm: 190")
    (problem,) = get_problems(load, edit_text(near_gate_edit))
    distance_mm, speed_mm_s = map(int, re.search(r"to (\d+) mm or slow the belt to (\d+)", problem).groups())
    assert load(edit_text((near_gate_edit[0], f"distance_mm: {distance_mm}"))).gates[0].distance_mm == distance_mm
    assert (
        load(edit_text(near_gate_edit, ("speed_mm_s: 260", f"speed_mm_s: {speed_mm_s}"))).belt.speed_mm_s == speed_mm_s
    )
    assert get_problems(load, edit_text((near_gate_edit[0], f"distance_mm: {distance_mm - 1}")))


def test_a_grade_without_an_outlet_and_a_missing_key_are_named(load):
    assert "grade L has no outlet" in get_problems(load, edit_text(("  - {grade: L", "  # {grade: L")))[0]
    assert "belt.stepper.steps_per_mm: is missing" in get_problems(load, edit_text(("steps_per_mm: 40", "")))[0]


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.encode("utf-16-le"),
        TEXT.replace("\n", "\r\n"),
        TEXT.replace(": ", ":\t").replace("  #", "\t#").replace("\n\n", "\t\n\t\n"),
        TEXT.replace(" ", "\u00a0"),
        edit_text(("- {grade: L,", "- &first {grade: L,"), ("{grade: M,", "{<<: *first, grade: M,")),
        "---\n" + TEXT.rstrip(),
        edit_text(
            ("travel: right", "travel: Right"), ("[11, 12", "['11', 012"), ("active_low: false", "active_low: No")
        ),
    ],
    ids=[
        "BOM",
        "UTF-16",
        "bare UTF-16",
        "CRLF",
        "tabs",
        "no-break spaces",
        "merged",
        "marker",
        "loose spelling",
    ],
)
def test_encoding_and_formatting_variants_load_identically(load, machine, content):
    assert load(content) == machine


def test_names_stay_text(load):
    config = load("grades: [{name: no, under_mm: 9}, {name: 1.0, from_mm: 9, under_mm: 20}, {name: 特, from_mm: 20}]")
    assert [rule.name for rule in config.grades] == ["no", "1.0", "特"]


def test_names_are_normalised_to_nfc(load):
    assert load("grades: [{name: cafe\u0301}]").grades[0].name == "caf\u00e9"


def test_explicit_key_overrides_a_merge_key(load):
    config = load("grades: [&s {name: S, under_mm: 9, classes: a}, {name: T, <<: *s, classes: b}]")
    assert config.grades[1] == GradeRule(name="T", under_mm=9, classes="b")


def test_a_model_path_is_relative_to_the_config(load):
    path = load("model: {path: nets/a.onnx}").model.path
    assert path.parents[1].joinpath("line.yaml").is_file()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (
            "a: &a [x, x]\n"
            + "".join(f"{chr(98 + n)}: &{chr(98 + n)} [{f'*{chr(97 + n)}, ' * 9}]\n" for n in range(12)),
            "values",
        ),
        ("a: &a [*a]", "levels"),
        ("a: " + "[" * 5000, "levels"),
        ("#" * 300_000, "KB"),
        ("grades:\n\t- name: S", "yaml:2 is not valid YAML"),
        ("- one\n- two", "key: value"),
        ("", "key: value"),
        ("a: 1\nname: Größe".encode("latin-1"), "yaml:2 is not UTF-8"),
        (f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 5000}]", "256 KB"),
        (f"a: [{'1,' * 120_000}]", "values"),
        ('model: {path: "C:\\Users\\me.onnx"}', "backslash"),
        ('a: "\\UFFFFFFFF"', "backslash"),
        ("items: {}\n---\nitems: {}", "second `---`"),
        ("items:\n  looks: \x1b3", "yaml:2 holds a control character"),
    ],
    ids=lambda value: ascii(value[:12]),
)
def test_unusable_files_are_refused_with_the_cause(load, content, cause):
    assert cause in get_problems(load, content)[0]


VALUES = ["", "0", "-1", "1e300", "1e-300", "x", "[]", "{}", "[[1]]", "[{a: b}]", "{a: b}", "~", "999999", "[1, 2, 3]"]


@given(
    st.lists(st.tuples(st.sampled_from(list(re.finditer(r"(?<=: )[\w.]+", TEXT))), st.sampled_from(VALUES)), max_size=2)
)
def test_any_value_yields_a_config_or_an_input_error(load, edits):
    text = TEXT
    for match, value in sorted(dict(edits).items(), key=lambda edit: -edit[0].start()):
        text = text[: match.start()] + value + text[match.end() :]
    with suppress(InputError):
        assert load(text).belt.speed_mm_s > 0


def test_changed_validates_the_result(machine):
    with pytest.raises(InputError, match="distance_mm"):
        changed(machine, belt={"speed_mm_s": 1500})


@pytest.mark.parametrize(
    ("size_mm", "grade"), [(1, "S"), (24.99, "S"), (25, "M"), (45, "M"), (45.01, "L"), (None, None)]
)
def test_the_default_grades_are_ny_t_1790(size_mm, grade):
    assert Recipe(Config().grades, ["mushroom"]).match_grade_rule({"diameter_mm": size_mm}, "mushroom") == grade


def test_class_rule_takes_precedence_over_a_size_rule():
    rules = [
        *Config().grades,
        GradeRule(name="waste", classes=["Bruised"]),
        GradeRule(name="soup", classes="open", to_mm=30),
    ]
    recipe = Recipe(rules, ["closed", "bruised", "open"])
    cases = [(50, "closed"), (50, "bruised"), (None, "bruised"), (28, "open"), (40, "open"), (None, "open")]
    assert [recipe.match_grade_rule({"diameter_mm": size_mm}, name) for size_mm, name in cases] == [
        "L",
        "waste",
        "waste",
        "soup",
        "M",
        None,
    ]
    with pytest.raises(InputError, match="'open', which the model lacks"):
        Recipe(rules, ["closed", "bruised"])
