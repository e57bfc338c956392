"""The `colours` section: named colour ranges, each of which gives items a feature."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import BeforeValidator, Field

from edge.config.conditions import Interval, parse_limits
from edge.config.fields import ConfigSection, Name
from edge.config.yaml_source import ConfigProblem

_Limits = Annotated[dict[str, float], BeforeValidator(parse_limits)]
_MAX_VALUES = {"hue_deg": 360, "saturation_pct": 100, "brightness_pct": 100}


class ColourRange(ConfigSection):
    name: Name
    """The range `red` gives the feature `red_pct`: the percentage of an item's visible surface that is within it."""
    hue_deg: _Limits | None = None
    """HSV hue limits, such as `{from: 70, to: 170}`. Red is 0, yellow 60, green 120 and blue 240. A lower limit above
    the upper one wraps through 360. Default: any."""
    saturation_pct: _Limits | None = None
    """HSV saturation limits, from 0 for gray to 100. Default: `{from: 15}` with `hue_deg`, otherwise any."""
    brightness_pct: _Limits | None = None
    """HSV value limits, from 0 for black to 100. Default: any."""

    @property
    def feature_name(self) -> str:
        return f"{self.name}_pct"

    @property
    def needs_colour_camera(self) -> bool:
        return bool(self.hue_deg or self.saturation_pct)


ColourRanges = Annotated[tuple[ColourRange, ...], Field(max_length=16)]


def find_colour_problems(colours: ColourRanges) -> Iterator[ConfigProblem]:
    """Yield invalid or duplicate names, and limits that no pixel can meet."""
    for index, colour in enumerate(colours):
        if not colour.feature_name.isidentifier():
            message = "is part of a feature's name. Use letters, digits and underscores, as in light_red."
            yield ConfigProblem(("colours", index, "name"), message)
        if colour.name in (other.name for other in colours[:index]):
            yield ConfigProblem(("colours", index, "name"), f"{colour.name!r} is used twice. Choose another.")
        limits_by_key = {key: limits for key in _MAX_VALUES if (limits := getattr(colour, key))}
        if not limits_by_key:
            yield ConfigProblem(("colours", index), f"has no limits. Add one or more of: {', '.join(_MAX_VALUES)}.")
        for key, limits in limits_by_key.items():
            if not all(0 <= value <= _MAX_VALUES[key] for value in limits.values()):
                yield ConfigProblem(("colours", index, key), f"has a limit outside 0 to {_MAX_VALUES[key]}.")
            elif key != "hue_deg" and Interval.from_limits(limits).is_empty:
                message = "matches no value. Make its lower limit less than its upper one."
                yield ConfigProblem(("colours", index, key), message)
