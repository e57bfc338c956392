"""Cross-key validation of a shelf monitor."""

from collections.abc import Iterator

from edge.config.camera import LineCameraConfig
from edge.config.grades import LABEL_FEATURE, FallbackConfig, GradeRule, list_grade_names
from edge.config.items import ItemsConfig
from edge.config.recipes import NO_GRADE_RULES_PROBLEM
from edge.config.shelf import ShelfConfig
from edge.config.yaml_source import ConfigProblem


def _check_harvest_criteria(
    shelf: ShelfConfig, grades: tuple[GradeRule, ...], fallback: FallbackConfig | None
) -> Iterator[ConfigProblem]:
    if shelf.harvest_mm is None and not shelf.harvest_grades:
        yield ConfigProblem(("shelf",), "does not say what is ready to pick. Add harvest_mm, harvest_grades or both.")
    has_class_rule = any(rule.classes for rule in grades)
    if fallback is None and (has_class_rule or any(LABEL_FEATURE in rule.conditions for rule in grades)):
        yield ConfigProblem(
            ("grades",),
            f"go by {'class' if has_class_rule else 'label'}, so uncertain caps need a grade. "
            "Add `fallback: {grade: check}`.",
        )
    if shelf.harvest_grades and not grades:
        yield NO_GRADE_RULES_PROBLEM
        return
    names = list_grade_names(grades, fallback)
    for name in shelf.harvest_grades:
        if name not in names:
            yield ConfigProblem(
                ("shelf", "harvest_grades"), f"there is no grade {name!r}. Use one of: {', '.join(names)}."
            )


def _check_harvest_size(shelf: ShelfConfig, items: ItemsConfig) -> Iterator[ConfigProblem]:
    if shelf.harvest_mm and not items.smallest_mm <= shelf.harvest_mm <= items.largest_mm:
        yield ConfigProblem(
            ("shelf", "harvest_mm"),
            f"is outside the sizes in `items` ({items.smallest_mm:g} to {items.largest_mm:g} mm). "
            "Change it, or items.smallest_mm and items.largest_mm.",
        )


def _check_image_source(shelf: ShelfConfig, camera: LineCameraConfig) -> Iterator[ConfigProblem]:
    if shelf.photos and camera.source:
        yield ConfigProblem(("shelf", "photos"), "is a second source of images. Keep either this or camera.source.")
    if shelf.photos and shelf.lamp:
        yield ConfigProblem(("shelf", "lamp"), "cannot light photos that another camera takes. Remove it, or `photos`.")
    if not shelf.photos and shelf.settle_s > shelf.interval_s / 2:
        yield ConfigProblem(
            ("shelf", "settle_s"), "is over half the time between images. Lower it, or raise every_min."
        )
    if camera.trigger:
        yield ConfigProblem(("camera", "trigger"), "is for a moving line. Remove it; shelf.lamp switches a light.")
    if camera.travel != "right":
        yield ConfigProblem(
            ("camera", "travel"), "does not apply to a shelf, and would rotate the pick list's axes. Remove it."
        )


CHECKS = (_check_harvest_criteria, _check_harvest_size, _check_image_source)
GEOMETRY_CHECKS = ()
