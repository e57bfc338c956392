"""Describes a lot's model, recipe and calibration as text.

A stored config is read as plain JSON, because it may come from another release.
"""

import json
from itertools import starmap
from pathlib import PurePath
from sqlite3 import Connection
from typing import Any

from edge.config.conditions import LIMIT_KEYS, Condition, Interval, describe_condition

JsonObject = dict[str, Any]


def describe_setups(journal: Connection, lot_id: int) -> tuple[list[JsonObject], list[str], list[str]]:
    """Return the lot's setups and, in order, every grade name that they define and every feature that they test.

    The first setup is complete. Later ones have only the fields that changed.
    """
    setups: list[JsonObject] = []
    grades: dict[str, None] = {}
    feature_names: dict[str, None] = {}
    previous: dict[str, str] = {}
    for time_s, config_json, model, version in journal.execute(
        "SELECT time_s, config, model, version FROM setups WHERE lot = ? ORDER BY id", (lot_id,)
    ):
        config = json.loads(config_json)
        grades |= dict.fromkeys(rule["name"] for rule in config.get("grades", ()))
        grades |= dict.fromkeys([config["fallback"]["grade"]] if config.get("fallback") else [])
        feature_names |= dict.fromkeys(name for rule in config.get("grades", ()) for name in _get_conditions(rule))
        descriptions = {
            "model": _describe_model(json.loads(model)),
            "recipe": _describe_recipe(config),
            **({"harvest": _describe_harvest(config["shelf"])} if config.get("shelf") else {}),
            "calibration": _describe_calibration(config),
            "machine": _describe_machine(config),
            "software": f"edge-grader {version}",
        }
        if changed := {field: text for field, text in descriptions.items() if text != previous.get(field)}:
            setups.append({"time_s": time_s, **changed})
        previous = descriptions
    return setups, list(grades), list(feature_names)


def _describe_model(model: JsonObject) -> str:
    return f"{model.get('file')}" + (f", SHA-256 {model['sha256']}" if "sha256" in model else "")


def _get_conditions(rule: JsonObject) -> dict[str, Condition]:
    """Return a stored rule's conditions by feature name. They are its objects and lists, apart from `classes`."""
    diameter_limits = {key: rule[f"{key}_mm"] for key in LIMIT_KEYS if rule.get(f"{key}_mm") is not None}
    return {
        name: Interval.from_limits(value) if isinstance(value, dict) else tuple(value)
        for name, value in {"diameter_mm": diameter_limits, **rule}.items()
        if value and name != "classes" and isinstance(value, dict | list)
    }


def _describe_recipe(config: JsonObject) -> str:
    rules = []
    for rule in config.get("grades", ()):
        terms = [" or ".join(rule.get("classes", ())), *starmap(describe_condition, _get_conditions(rule).items())]
        terms += [f"priority {rule['priority']}"] if rule.get("priority") else []
        rules.append(f"{rule['name']}: {', '.join(filter(None, terms)) or 'any'}")
    if fallback := config.get("fallback"):
        rules.append(
            f"{fallback['grade']}: a score under {fallback['least_score']:g}, "
            f"or observations that agree less than {fallback['least_agreement']:.0%}"
        )
    recipe_names = [recipe["name"] for recipe in config.get("recipes", ()) if recipe["grades"] == config["grades"]]
    return ("; ".join(rules) or "none") + (f" ({' or '.join(recipe_names)})" if recipe_names else "")


def _describe_harvest(shelf: JsonObject) -> str:
    criteria = [f"from {shelf['harvest_mm']:g} mm"] if shelf.get("harvest_mm") else []
    criteria += [f"with grade {' or '.join(shelf['harvest_grades'])}"] if shelf.get("harvest_grades") else []
    return f"a cap is ready {', '.join(criteria)}"


def _describe_calibration(config: JsonObject) -> str:
    """Describe the calibration from the stored config, which holds the values even if the file has since changed."""
    camera, belt = config.get("camera") or {}, config.get("belt") or {}
    values = []
    if lens := camera.get("lens"):
        values.append(f"camera {camera['height_mm']:g} mm up, focal length {lens['focal_px']:g} px")
        if lens.get("distortion"):
            values.append("distortion " + " ".join(f"{term:.4g}" for term in lens["distortion"]))
        if any(camera.get("tilt_deg", ())):
            values.append("tilt " + " and ".join(f"{angle:.2f}°" for angle in camera["tilt_deg"]))
    elif camera.get("px_per_mm"):
        values.append(f"{camera['px_per_mm']:g} px/mm")
    for device, unit in (("stepper", "steps"), ("encoder", "counts")):
        if belt.get(device):
            values.append(f"{belt[device][f'{unit}_per_mm']:g} {unit}/mm")
    source = PurePath(config["calibration"]).name if config.get("calibration") else "not measured; from the config"
    return f"{source}: {', '.join(values)}" if values else "none"


def _describe_machine(config: JsonObject) -> str:
    belt = config.get("belt") or {}
    parts = [config.get("machine") or "unknown"]
    if "lanes" in belt:
        parts.append(f"{belt['lanes']} x {belt['lane_width_mm']:g} mm")
    if "hangers" in config:
        parts.append(f"one every {config['hangers']['pitch_mm']:g} mm")
    if belt:
        parts.append(f"set to {belt['speed_mm_s']:g} mm/s")
    if config.get("end_of_belt"):
        parts.append(f"{config['end_of_belt']} runs off the end, along with every unsorted item")
    return ", ".join(parts)
