"""Validate a config against its model, and summarise it (`edge check`)."""

import sys

from edge.config import timing_budget
from edge.config.conditions import get_unit_suffix
from edge.config.grades import list_rule_features
from edge.config.load import load_config
from edge.config.rule_checks import describe_ungraded_items
from edge.config.schema import BeltMachine, Config, HangerMachine, Machine, ShelfMachine
from edge.config.wiring import list_wires
from edge.grading.recipe_factory import create_recipe
from edge.inference import loading
from edge.integrations.plant import describe_connections
from edge.runtime.recipes import RecipeCatalog

from ..common.output import print_json, print_summary


def run_check_command(config_name: str, *, as_json: bool) -> None:
    """Print a summary of the config. Raise InputError if it, its model, its tokens or its recipes are invalid."""
    config = load_config(config_name)
    class_names, scale_warning = loading.check_model(config)
    model_path = loading.get_model_path(config)
    grade_names = create_recipe(config, class_names).grade_names
    summary_fields = {
        "model": f"{model_path.name} ({', '.join(class_names)})",
        "grades": ", ".join(grade_names) or "none, so items are only measured and counted",
        **_describe_rules(config),
        "calibration": str(config.calibration or "none"),
    }
    if isinstance(config, BeltMachine):
        summary_fields |= _describe_belt(config)
    elif isinstance(config, HangerMachine):
        summary_fields |= _describe_hangers(config)
    elif isinstance(config, ShelfMachine):
        summary_fields |= _describe_shelf(config)
    if isinstance(config, Machine):
        config.panel.read_tokens()  # raises if a token is invalid
        if scale_warning:
            print(scale_warning, file=sys.stderr)
        summary_fields["recipes"] = ", ".join(RecipeCatalog(config, class_names).recipes)
        no_board_text = "none, so this is for `edge simulate`" if list_wires(dict(config)) else "none needed"
        summary_fields["board"] = config.board or no_board_text
        summary_fields |= describe_connections(config)
    else:
        summary_fields["machine"] = "none, so this is for `edge grade` and `edge detect`"
    if as_json:
        print_json({"ok": True, "config": config.model_dump(mode="json"), "classes": class_names})
    else:
        print_summary(f"{config_name} is valid.", summary_fields)


def _describe_rules(config: Config) -> dict[str, str]:
    """Return the features that the rules test, and the items that get no grade."""
    names = list_rule_features(config.grades)
    fields = {"graded by": ", ".join(names)} if set(names) - {"diameter_mm"} else {}
    scaled_names = [name for name in names if get_unit_suffix(name) in ("mm", "mm2", "mm3", "g")]
    if scaled_names and not config.camera.has_scale:
        fields["scale"] = f"none, so there is no grade by {', '.join(scaled_names)}. Calibrate, or give --px-per-mm"
    if description := describe_ungraded_items(config.grades):
        fields["no grade"] = description
    return fields


def _describe_belt(config: BeltMachine) -> dict[str, str]:
    belt = config.belt
    stride_mm = timing_budget.compute_visible_travel_mm(config.camera, config.items) / config.items.looks
    return {
        "belt": f"{belt.lanes} x {belt.lane_width_mm:g} mm at {belt.speed_mm_s:g} mm/s",
        "looks": f"one every {stride_mm:.0f} mm, {belt.speed_mm_s / stride_mm:.1f} a second",
        "gates": ", ".join(f"{gate.grade} at {gate.distance_mm:g} mm" for gate in config.gates) or "none",
        "end of belt": config.end_of_belt or "unsorted items only",
    }


def _describe_hangers(config: HangerMachine) -> dict[str, str]:
    pitch_mm = config.hangers.pitch_mm
    speed_mm_s = config.belt.speed_mm_s
    return {
        "hangers": f"one every {pitch_mm:g} mm at {speed_mm_s:g} mm/s, {60 * speed_mm_s / pitch_mm:.0f} a minute",
        "channels": ", ".join(f"{channel.grade} at {channel.hangers}" for channel in config.channels),
        "end of belt": config.end_of_belt or "unsorted items only",
    }


def _describe_shelf(config: ShelfMachine) -> dict[str, str]:
    shelf = config.shelf
    min_diameter_mm = config.items.smallest_mm
    min_diameter_px = min_diameter_mm * config.camera.camera_model.px_per_mm
    harvest_sizes = f"from {shelf.harvest_mm:g} mm" if shelf.harvest_mm else "any size"
    return {
        "images": f"one every {shelf.every_min:g} min, from {shelf.photos or 'the camera'}",
        "smallest cap": f"{min_diameter_mm:g} mm, or {min_diameter_px:.0f} px",
        "ready": f"{harvest_sizes}, {' or '.join(shelf.harvest_grades) or 'any grade'}",
        "pick list": f"in {shelf.output}",
    }
