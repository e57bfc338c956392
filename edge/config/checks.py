"""Cross-key validation. A check's parameter names are the sections that it reads; it runs only if those are valid."""

from collections.abc import Callable, Iterator, Mapping
from inspect import signature
from math import ceil
from typing import Any

from edge.config import belt_checks, hanger_checks, shelf_checks
from edge.config.camera import find_camera_problems
from edge.config.colours import find_colour_problems
from edge.config.drive_checks import find_drive_problems
from edge.config.grades import LABEL_FEATURE, FallbackConfig, GradeRule, list_grade_names
from edge.config.items import ItemsConfig
from edge.config.modbus import find_modbus_problems, find_plc_outlet_problems
from edge.config.mqtt import find_mqtt_problems
from edge.config.panel import find_panel_problems
from edge.config.recipes import NO_GRADE_RULES_PROBLEM, find_recipe_problems
from edge.config.rule_checks import find_rule_problems
from edge.config.wiring import find_wiring_problems
from edge.config.yaml_source import ConfigProblem, KeyPath

MACHINE_CHECKS: dict[str, Any] = {"belt": belt_checks, "hanger": hanger_checks, "shelf": shelf_checks}
Grades = tuple[GradeRule, ...]
Problems = Iterator[ConfigProblem]


def find_problems(sections: Mapping[str, Any]) -> list[ConfigProblem]:
    """Return all cross-key problems in `sections`. Geometry is checked only if `camera` and `items` have none."""
    machine_module = MACHINE_CHECKS.get(sections.get("machine", ""))
    machine_checks = machine_module.CHECKS if machine_module else ()
    rule_checks = (find_rule_problems, _check_fallback)
    problems = _run_checks(sections, find_camera_problems, _check_items, find_colour_problems, *rule_checks)
    problems += _run_checks(sections, find_drive_problems, *machine_checks)
    problems += [*_check_outlets(sections), *_check_coils(sections), *find_wiring_problems(sections)]
    grade_checks = [check for check in machine_checks if "grades" in signature(check).parameters]
    problems += [
        *_run_checks(sections, find_panel_problems, find_modbus_problems, find_mqtt_problems),
        *find_plc_outlet_problems(sections),
        *find_recipe_problems(
            sections,
            lambda recipe_sections: _run_checks(recipe_sections, *rule_checks, *grade_checks),
        ),
    ]
    invalid_names = {problem.key[0] for problem in problems} & {"camera", "items"}
    valid_sections = {name: sections[name] for name in sections.keys() - invalid_names}
    return problems + _run_checks(valid_sections, *(machine_module.GEOMETRY_CHECKS if machine_module else ()))


def _run_checks(sections: Mapping[str, Any], *checks: Callable[..., Problems]) -> list[ConfigProblem]:
    """Call each check whose parameters are all in `sections`, and return their problems."""
    runnable = [
        (check, section_names)
        for check in checks
        if (section_names := signature(check).parameters).keys() <= sections.keys()
    ]
    return [
        problem for check, section_names in runnable for problem in check(*(sections[name] for name in section_names))
    ]


def _check_items(items: ItemsConfig) -> Problems:
    if items.smallest_mm > items.largest_mm:
        yield ConfigProblem(("items", "smallest_mm"), f"is more than largest_mm ({items.largest_mm:g}). Swap them.")


def _check_fallback(end_of_belt: str | None, grades: Grades, fallback: FallbackConfig | None) -> Problems:
    """Require a fallback for class rules. The `end_of_belt` parameter restricts this check to sorting machines."""
    if fallback is None and any(rule.classes or LABEL_FEATURE in rule.conditions for rule in grades):
        yield ConfigProblem(
            ("grades",),
            f"go by {'class' if any(rule.classes for rule in grades) else 'label'}, which a model can be unsure of. "
            "Say where such items go, as in `fallback: {grade: check}`.",
        )


def _check_outlets(sections: Mapping[str, Any]) -> Problems:
    """Check that every outlet names a grade, and that every grade has an outlet."""
    kind = "gates" if "gates" in sections else "channels"
    if not {kind, "grades", "fallback", "end_of_belt"} <= sections.keys():
        return
    names = list_grade_names(sections["grades"], sections["fallback"])
    end_of_belt = sections["end_of_belt"]
    outlets: list[tuple[KeyPath, str]] = [
        ((kind, index, "grade"), outlet.grade) for index, outlet in enumerate(sections[kind])
    ]
    outlets += [(("end_of_belt",), end_of_belt)] if end_of_belt else []
    if outlets and not sections["grades"]:
        yield NO_GRADE_RULES_PROBLEM
        return
    outlet_grades = set()
    for key, name in outlets:
        if name not in names:
            yield ConfigProblem(key, f"there is no grade {name!r}. Use one of: {', '.join(names)}.")
        elif name in outlet_grades and key[0] != "channels":
            yield ConfigProblem(key, f"grade {name} already has a {kind[:-1]}. Give each grade one outlet.")
        outlet_grades.add(name)
    for name in names:
        if name not in outlet_grades:
            yield ConfigProblem(
                (kind,), f"grade {name} has no outlet. Add a {kind[:-1]} for it, or set end_of_belt: {name}."
            )


def _check_coils(sections: Mapping[str, Any]) -> Problems:
    for name in sections.keys() & {"ejector", "cylinder"}:
        coil = sections[name]
        if coil.on_ms >= coil.longest_on_ms:
            yield ConfigProblem(
                (name, "longest_on_ms"), f"would cut every pulse short. Use more than {ceil(coil.on_ms)}."
            )
        if coil.on_ms > 1000 * coil.most_duty * coil.duty_window_s:
            yield ConfigProblem((name, "most_duty"), "allows less than one pulse. Raise it, or duty_window_s.")
