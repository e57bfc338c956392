"""Finds the maximum belt speed that passes a config's validation."""

from edge.config.load import changed
from edge.config.schema import MovingMachine
from edge.core.errors import InputError

MAX_SEARCH_SPEED_MM_S = 20_000


def find_max_valid_speed(
    config: MovingMachine, ceiling_mm_s: float = MAX_SEARCH_SPEED_MM_S
) -> tuple[float, str | None]:
    """Bisect for the maximum valid speed, to 0.5 mm/s, and return it with the validation error that limits it.

    The error is None if every speed below `ceiling_mm_s` is valid.
    """
    low_mm_s, high_mm_s = 0.0, min(ceiling_mm_s, MAX_SEARCH_SPEED_MM_S)
    cause = None
    while high_mm_s - low_mm_s > 0.5:
        trial_mm_s = (low_mm_s + high_mm_s) / 2
        try:
            changed(config, belt={"speed_mm_s": max(trial_mm_s, 1)})
            low_mm_s = trial_mm_s
        except InputError as error:
            high_mm_s = trial_mm_s
            cause = str(error).partition(". ")[0]
    return low_mm_s, cause
