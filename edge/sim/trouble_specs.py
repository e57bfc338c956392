"""Parses troubles written as text, NAME=VALUE@SECONDS, which is how `edge simulate --trouble` takes them."""

import re
from collections.abc import Iterable
from math import inf

from edge.core.errors import InputError
from edge.sim.troubles import CameraMove, Troubles

VALUE_RANGES: dict[str, tuple[float, float] | None] = {
    "slip_pct": (0, 99),
    "step_error_pct": (-50, 100),
    "jam_s": (0.001, 3600),
    "tilt_deg": (-20, 20),
    "side_tilt_deg": (-20, 20),
    "turn_deg": (-180, 180),
    "lowered_mm": (-1000, 1000),
    "reversed_travel": None,
}
PERMANENT_NAMES = ("step_error_pct", "reversed_travel")  # mistakes in the config, which have no start time
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)"
_SPEC_PATTERN = re.compile(rf"(\w+)(?:=({_NUMBER}))?(?:@({_NUMBER}))?")


def parse_troubles(specs: Iterable[str]) -> Troubles:
    """Return the troubles of `specs`, such as `["slip_pct=7", "tilt_deg=2@4"]`. The start time defaults to 0."""
    entries = sorted(map(_parse_spec, specs), key=lambda entry: entry[2])
    slips = [(start_s, 1 - value / 100) for name, value, start_s in entries if name == "slip_pct"]
    jams = [(start_s, start_s + value) for name, value, start_s in entries if name == "jam_s"]

    def get_grip(time_s: float) -> float:
        if any(start_s <= time_s < end_s for start_s, end_s in jams):
            return 0
        return next((ratio for start_s, ratio in reversed(slips) if start_s <= time_s), 1)

    grip_times_s = sorted({start_s for start_s, _ in slips} | {time_s for jam in jams for time_s in jam})
    values = {name: value for name, value, _ in entries}
    return Troubles(
        grip=[(time_s, get_grip(time_s)) for time_s in grip_times_s],
        step_length_ratio=1 + values.get("step_error_pct", 0) / 100,
        reversed_travel="reversed_travel" in values,
        camera_moves=[
            CameraMove(start_s, **{name: value}) for name, value, start_s in entries if name in CameraMove._fields
        ],
    )


def _parse_spec(spec: str) -> tuple[str, float, float]:
    """Return (name, value, start_s)."""
    match = _SPEC_PATTERN.fullmatch("".join(spec.split()).lower())
    if not match or match[1] not in VALUE_RANGES:
        raise InputError(
            f"Trouble {spec!r} is not valid. Write NAME=NUMBER or NAME=NUMBER@SECONDS, as in tilt_deg=2@4, with one "
            f"of these names: {', '.join(VALUE_RANGES)}."
        )
    name, value_text, start_text = match.groups()
    value, start_s = float(value_text or 0), float(start_text or 0)
    if (value_range := VALUE_RANGES[name]) is None:
        if value_text:
            raise InputError(f"Trouble {name} takes no value. Remove ={value_text}.")
    elif not value_text or not value_range[0] <= value <= value_range[1]:
        raise InputError(f"Trouble {spec!r} needs a value from {value_range[0]:g} to {value_range[1]:g}.")
    if start_text and name in PERMANENT_NAMES:
        raise InputError(f"Trouble {name} lasts for the whole run. Remove @{start_text}.")
    if not 0 <= start_s < inf:
        raise InputError(f"Trouble {spec!r} starts at {start_s:g} s. Give a time of 0 or more.")
    return name, value, start_s
