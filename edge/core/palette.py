"""The grade colours that the panel, the report and annotated images share."""

from collections.abc import Sequence

# The Okabe-Ito palette, distinguishable with colour blindness.
GRADE_COLOURS = ("#56b4e9", "#e69f00", "#cc79a7", "#009e73", "#f0e442", "#d55e00", "#0072b2")
UNGRADED_COLOUR = "#7d8998"


def select_grade_colour(grade: str | None, grade_names: Sequence[str]) -> str:
    """Return the CSS colour of `grade`, by its index in `grade_names`."""
    if grade is None or grade not in grade_names:
        return UNGRADED_COLOUR
    return GRADE_COLOURS[grade_names.index(grade) % len(GRADE_COLOURS)]
