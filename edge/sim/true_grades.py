"""Each item's true features, and its true grade by the plant's own implementation of the config's rules."""

from collections.abc import Mapping, Sequence
from operator import ge, gt, le, lt
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from edge.config.colours import ColourRange
from edge.config.grades import GradeRule
from edge.config.recipes import get_configs_by_recipe
from edge.core.arrays import FloatArray
from edge.core.errors import InputError
from edge.sim.plant import Plant
from edge.sim.shapes import ItemShape

TrueFeatures = Mapping[str, NDArray[Any]]  # one value per item; labels are case-folded
DEFAULT_MIN_SATURATION_PCT = 15  # of a colour range that has only hue limits
_COMPARISONS = {"from": ge, "above": gt, "to": le, "under": lt}


def compute_true_features(plant: Plant) -> TrueFeatures:
    """Return every feature whose truth the plant knows. Only items with an `ItemShape` have a colour."""
    caps = plant.caps
    if plant.scene.cutouts:  # only their box is known
        return {"diameter_mm": 2 * caps["major_mm"]}
    if plant.shapes:
        properties = [_measure_shape(shape, plant.config.colours) for shape in plant.shapes]
        features = {name: np.array([row[name] for row in properties])[caps["shape"] - 1] for name in properties[0]}
        area_mm2 = features.pop("area") * caps["major_mm"] ** 2
        if all(shape.label for shape in plant.shapes):
            features["label"] = np.array([str(shape.label).casefold() for shape in plant.shapes])[caps["shape"] - 1]
            features["label_score"] = np.ones(len(caps))
    else:
        area_mm2 = np.pi * caps["major_mm"] * caps["minor_mm"]
        features = {"circularity": np.ones(len(caps)), "solidity": np.ones(len(caps))}  # to within 0.5%
    volume_mm3 = 4 / 3 * area_mm2 * caps["half_thickness_mm"]  # every vertical section is an ellipse
    weight = plant.config.weight
    if density_g_cm3 := plant.config.simulation.density_g_cm3 or (weight and weight.density_g_cm3):
        features["weight_g"] = density_g_cm3 * volume_mm3 / 1000
    return features | {
        "diameter_mm": 2 * caps["major_mm"],
        "length_mm": 2 * caps["major_mm"],
        "breadth_mm": 2 * caps["minor_mm"],
        "aspect_ratio": caps["major_mm"] / caps["minor_mm"],
        "area_mm2": area_mm2,
        "volume_mm3": volume_mm3,
    }


def list_true_classes(plant: Plant, class_names: Sequence[str]) -> list[str]:
    """Return each item's class: that of its image if the detector has it, or else the detector's first."""
    if plant.scene.cutouts:
        return [plant.scene.cutouts[number - 1].class_name for number in plant.caps["cutout"].tolist()]
    names = {name.casefold(): name for name in class_names}
    by_shape = [class_names[0], *(names.get((shape.label or "").casefold(), class_names[0]) for shape in plant.shapes)]
    return [by_shape[number] for number in plant.caps["shape"].tolist()]


def resize_features(features: TrueFeatures, length_ratios: FloatArray, breadth_ratios: FloatArray) -> TrueFeatures:
    """Return the features of the same items if they were longer and broader. The thickness follows the breadth."""
    volume_ratios = length_ratios * breadth_ratios**2
    ratios = {
        "diameter_mm": length_ratios,
        "length_mm": length_ratios,
        "breadth_mm": breadth_ratios,
        "aspect_ratio": length_ratios / breadth_ratios,
        "area_mm2": length_ratios * breadth_ratios,
        "volume_mm3": volume_ratios,
        "weight_g": volume_ratios,
    }
    return {name: values * ratios[name] if name in ratios else values for name, values in features.items()}


def list_unknown_features(plant: Plant, features: TrueFeatures) -> list[str]:
    """Return the features that some rule uses, and `features` lacks."""
    rules = [rule for config in get_configs_by_recipe(plant.config).values() for rule in config.grades]
    return sorted({name for rule in rules for name in _get_conditions(rule)} - features.keys())


def validate_rule_features(plant: Plant) -> None:
    """Raise InputError if a rule needs a feature that the plant has no truth for, so that no grade could be scored."""
    features = compute_true_features(plant)
    if unknown := list_unknown_features(plant, features):
        raise InputError(
            f"The rules use {unknown[0]}, and these simulated items have no true value of it. They have: "
            f"{', '.join(sorted(features))}. For labels and colours, give --produce a directory with one subdirectory "
            "of photos per class."
        )
    rule_labels = [label for rule in plant.config.grades for label in _get_conditions(rule).get("label", ())]
    labels = sorted({shape.label for shape in plant.shapes if shape.label})
    if rule_labels and not _is_among([label.casefold() for label in labels], rule_labels).any():
        raise InputError(
            f"The rules name the labels {', '.join(rule_labels)}, and the photos' subdirectories are "
            f"{', '.join(labels)}. Give --produce the directory whose subdirectories are the labels."
        )


def assign_true_grades(rules: Sequence[GradeRule], features: TrueFeatures, classes: Sequence[str]) -> NDArray[Any]:
    """Return each item's grade, or None where no rule matches."""

    def get_rank(rule: GradeRule) -> tuple[int, bool]:
        names_labels = any(not isinstance(condition, Mapping) for condition in _get_conditions(rule).values())
        return -rule.priority, not (rule.classes or names_labels)

    folded_classes = [name.casefold() for name in classes]
    grades = np.full(len(classes), None, object)
    for rule in sorted(rules, key=get_rank)[::-1]:  # the first rule that matches is written last
        is_match = _is_among(folded_classes, rule.classes) if rule.classes else np.ones(len(classes), bool)
        for name, condition in _get_conditions(rule).items():
            if isinstance(condition, Mapping):
                is_match &= _test_limits(features[name], condition).all(axis=0)
            else:
                is_match &= _is_among(features[name], condition)
        grades[is_match] = rule.name
    return grades


def _is_among(folded_values: Any, names: Sequence[str]) -> NDArray[np.bool_]:
    return np.isin(folded_values, [name.casefold() for name in names])


def _get_conditions(rule: GradeRule) -> dict[str, Any]:
    """Return each feature's limits or labels, read from the keys as the config has them."""
    limits = {key: limit for key in _COMPARISONS if (limit := getattr(rule, f"{key}_mm")) is not None}
    return ({"diameter_mm": limits} if limits else {}) | (rule.model_extra or {})


def _measure_shape(shape: ItemShape, colours: Sequence[ColourRange]) -> dict[str, float]:
    """Return the properties that do not depend on the item's size, and the area in square half-lengths."""
    outline = shape.outline.astype(np.float32)
    area = cv2.contourArea(outline)
    bgr = shape.image[shape.compute_mask() > 0][None].astype(np.float32) / 255
    hsv = cv2.cvtColor(bgr, cv2.COLOR_BGR2HSV)[0]
    lab = cv2.cvtColor(bgr, cv2.COLOR_BGR2Lab)[0].mean(axis=0)
    return {
        "area": area,
        "circularity": 4 * np.pi * area / cv2.arcLength(outline, closed=True) ** 2,
        "solidity": area / cv2.contourArea(cv2.convexHull(outline)),
        **dict(zip(("lab_l", "lab_a", "lab_b"), lab.tolist(), strict=True)),
        **{colour.feature_name: _compute_colour_share_pct(hsv, colour) for colour in colours},
    }


def _compute_colour_share_pct(hsv: FloatArray, colour: ColourRange) -> float:
    hue_deg, saturation, brightness = hsv.T
    hue_limits = colour.hue_deg or {}
    hue_tests = _test_limits(hue_deg, hue_limits)
    lower_deg, upper_deg = (
        hue_limits.get(key, hue_limits.get(other)) for key, other in (("from", "above"), ("to", "under"))
    )
    is_wrapped = lower_deg is not None and upper_deg is not None and lower_deg > upper_deg
    is_inside = (hue_tests.any if is_wrapped else hue_tests.all)(axis=0)
    saturation_limits = colour.saturation_pct or ({"from": DEFAULT_MIN_SATURATION_PCT} if hue_limits else {})
    is_inside &= _test_limits(100 * saturation, saturation_limits).all(axis=0)
    is_inside &= _test_limits(100 * brightness, colour.brightness_pct or {}).all(axis=0)
    return 100 * float(is_inside.mean())


def _test_limits(values: FloatArray, limits: Mapping[str, float]) -> NDArray[np.bool_]:
    """Return whether each value meets each limit, by (limit, value)."""
    return np.array([_COMPARISONS[key](values, limit) for key, limit in limits.items()], bool).reshape(-1, len(values))
