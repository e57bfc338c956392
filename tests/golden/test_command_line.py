"""Commands, flags, JSON fields and CSV columns."""

from enum import Enum, EnumMeta
from inspect import unwrap
from pathlib import Path
from typing import get_args, get_type_hints

import cv2
import pytest

from golden import internals, synthetic

from .compare import COUNT_MAPS, as_key_set, assert_columns, assert_fields, assert_values


def describe_parameter(parameter, annotation):
    description = {}
    if not parameter.required:
        default = parameter.default.value if isinstance(parameter.default, Enum) else parameter.default
        description["default"] = str(default) if isinstance(default, Path) else default
    if getattr(parameter, "is_flag", False):
        description["switch"] = True
    if parameter.multiple:
        description["repeatable"] = True
    if parameter.nargs != 1:
        description["value_count"] = parameter.nargs
    for value_type in (annotation, *get_args(annotation)):
        if isinstance(value_type, EnumMeta):
            description["choices"] = as_key_set(member.value for member in value_type)
    return description


def test_commands_flags_and_defaults():
    parameters = {}
    for name, command in internals.get_commands().items():
        annotations = get_type_hints(unwrap(command.callback))
        positional_count = 0
        for parameter in command.params:
            spellings = parameter.opts
            if parameter.param_type_name == "argument":
                positional_count += 1
                spellings = [f"argument {positional_count}"]
            description = describe_parameter(parameter, annotations.get(parameter.name))
            parameters |= {f"{name} {spelling}": description for spelling in spellings}
    assert_values("flags", parameters)


@pytest.mark.parametrize(
    ("name", "command_line"),
    [
        ("off", "off disc-shelf.yaml"),
        ("calibrate-target", "calibrate target"),
        ("simulate-belt", "simulate belt.yaml --seconds 2"),
        ("simulate-hanger", "simulate hanger.yaml --seconds 1"),
        ("simulate-shelf", "simulate shelf.yaml --days 0.05"),
        ("bench-sweep", "bench belt.yaml --sweep --modes ggg --sizes 64x48 --repeats 1"),
    ],
)
def test_json_fields(name, command_line, run_json):
    result = run_json(command_line)
    # The board's sensors and installed packages differ between computers. The stored benchmark covers their fields.
    assert_fields(f"{name}-fields", result, COUNT_MAPS | {"conditions", "versions"})


def test_init_and_service(run_json):
    assert_fields("init-fields", run_json("init bed --from pi5-shelf"))
    assert_fields("service-fields", run_json("service bed.yaml"))


def test_campaign(run_json):
    """Exit code 1 is a violated invariant, which is for the campaign's own tests to judge."""
    assert_fields("campaign-fields", run_json("campaign sim-hanger --runs 1 --first 1", exit_codes=(0, 1)))
    assert_fields("campaign-seed-fields", run_json("campaign sim-hanger --seed 1", exit_codes=(0, 1)))


def test_selftest(run_json):
    result = run_json("selftest belt.yaml --simulate", exit_codes=(0, 1))  # the speed check fails on a busy computer
    assert_fields("selftest-fields", result)
    assert_values("selftest-checks", as_key_set(check["check"] for check in result["checks"]))
    assert {"pass", "not checked"} <= {check["status"] for check in result["checks"]}


def test_sweep(run_json):
    assert_fields("sweep-fields", run_json("sweep hanger.yaml --speed 400 --lux 300 --items 10 --csv points.csv"))
    assert_columns("sweep-columns", Path("points.csv"))


def test_detect(run_json):
    cv2.imwrite("discs.png", synthetic.draw_discs())
    result = run_json("detect discs.png --config discs.yaml --csv items.csv")
    assert_fields("detect-fields", result)
    assert_columns("detect-columns", Path("items.csv"))
    assert (result["by_grade"]["S"], result["by_grade"]["M"], result["by_class"]) == (1, 2, {"disc": 3})
    assert {item["size_from"] for item in result["items"]} == {"outline"}
    measured = sorted((item["x_px"], item["y_px"], item["diameter_mm"]) for item in result["items"])
    for values, (x_px, y_px, radius_px) in zip(measured, synthetic.DISCS, strict=True):
        assert values == pytest.approx((x_px + 0.5, y_px + 0.5, radius_px), abs=1)  # at 2 px/mm


def test_grade(run_json):
    synthetic.write_video("discs.avi")
    assert_fields("grade-fields", run_json("grade discs.avi --config discs.yaml --csv items.csv --collect frames"))
    assert_columns("grade-columns", Path("items.csv"))


def test_build(run_json):
    synthetic.write_dataset(Path("dataset"))
    assert_fields("build-fields", run_json("build discs.onnx --target cpu --images dataset/images"))


def test_channels(run_json):
    cv2.imwrite("discs.png", synthetic.draw_discs())
    assert_fields("channels-fields", run_json("channels gggau discs.png planes.png"))


def test_split_and_eval(run_json):
    synthetic.write_dataset(Path("dataset"))
    assert_fields("split-fields", run_json("split dataset splits"))
    assert_fields("eval-fields", run_json("eval discs.onnx dataset"), count_maps=())
