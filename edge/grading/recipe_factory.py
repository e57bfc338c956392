"""Creates a config's recipe, after checking that its rules test only features that can be measured."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches

from edge.config.conditions import Condition, Interval, get_unit_suffix
from edge.config.grades import LABEL_FEATURE, LABEL_SCORE_FEATURE
from edge.config.key_suggestions import SUPPORTED_UNITS
from edge.config.schema import Config, MovingMachine
from edge.core.errors import InputError
from edge.grading.recipe import Recipe
from edge.measurement.features import Feature
from edge.measurement.registry import list_config_features

_CLASSIFIER_REMEDY = "It needs a classifier: add `classifier: {path: FILE}`, or give --classifier."
_REMEDIES = {
    "weight_g": "It needs a weight model: run `edge calibrate weight`, or add `weight: {density_g_cm3: 1.0}`.",
    LABEL_FEATURE: _CLASSIFIER_REMEDY,
    LABEL_SCORE_FEATURE: _CLASSIFIER_REMEDY,
}


def create_recipe(config: Config, class_names: Sequence[str]) -> Recipe:
    """Raise InputError if a rule names an unknown class, label or feature, or one that the camera cannot give.

    A missing camera scale is no error: items whose grade depends on it get none.
    """
    recipe = Recipe(config.grades, class_names, config.fallback)
    recorded_names = config.record_features if isinstance(config, MovingMachine) else ()
    if not {*recipe.feature_names, *recorded_names} - {"diameter_mm"}:
        return recipe
    features = {feature.name: feature for feature in list_config_features(config)}
    for name in recorded_names:
        if problem := _find_feature_problem(name, features, config):
            raise InputError(f"record_features names {name}, {problem}")
    for rule in config.grades:
        for name, condition in rule.conditions.items():
            if problem := _find_feature_problem(name, features, config) or _find_type_problem(
                features[name], condition
            ):
                raise InputError(f"Grade {rule.name} tests {name}, {problem}")
    return recipe


def _find_feature_problem(name: str, features: Mapping[str, Feature], config: Config) -> str | None:
    if name not in features:
        return f"which is not a feature of this config. {_REMEDIES.get(name) or _suggest_feature(name, list(features))}"
    source = getattr(config.camera, "source", None)
    colour_names = {"lab_a", "lab_b", *(colour.feature_name for colour in config.colours if colour.needs_colour_camera)}
    if source and source.pixel_format == "GREY" and name in colour_names:
        return "which needs colour, but camera.source.pixel_format is GREY. Use a colour camera and format."
    return None


def _find_type_problem(feature: Feature, condition: Condition) -> str | None:
    if isinstance(condition, Interval):
        return f"which is a label. Write `{feature.name}: {feature.labels[0]}`." if feature.labels else None
    if not feature.labels:
        return f"which is a number. Write limits, as in `{feature.name}: {{from: 1, under: 2}}`."
    known_labels = set(map(str.casefold, feature.labels))
    if unknown_labels := [label for label in condition if label.casefold() not in known_labels]:
        return f"which is never {unknown_labels[0]!r}. Its labels are: {', '.join(feature.labels)}."
    return None


def _suggest_feature(name: str, known_names: Sequence[str]) -> str:
    """Return the remedy for an unknown feature. A suggested feature never has another unit."""
    unit = get_unit_suffix(name)
    if supported_unit := SUPPORTED_UNITS.get(unit):
        return f"Convert its limits from {unit} to {supported_unit}, and end its name with _{supported_unit}."
    spelling = name.lower().replace("width", "breadth").replace("mass", "weight").replace("size", "diameter")
    if spelling in ("weight", "weight_g") and "weight_g" not in known_names:
        return f"Did you mean weight_g? {_REMEDIES['weight_g']}"
    candidates = [known for known in known_names if not unit or get_unit_suffix(known) == unit]
    matches = [known for known in candidates if known.rpartition("_")[0] == spelling]
    if matches := matches or get_close_matches(spelling, candidates, 1, 0.8):
        return f"Did you mean {' or '.join(matches)}?"
    remedy = f"Define `{name.removesuffix('_pct')}` under `colours`, or use" if unit == "pct" else "Use"
    return f"{remedy} one of: {', '.join(known_names)}. A program's own feature must be registered before grading."
