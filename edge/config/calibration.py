"""The calibration file that `edge calibrate` writes, and how its values override a config's.

Users keep these files, so every later release must read every format. A `stated_` value is the config's value at
calibration time. If the config now differs, the machine has been modified and the measurement is stale.
"""

from collections.abc import Iterator
from math import isclose
from statistics import fmean
from typing import Annotated, Any, Literal, get_args

from pydantic import Field

from edge.config.camera import Degrees, LensConfig
from edge.config.conveyor import BeltConfig
from edge.config.fields import ConfigSection, HeaderPin, NonNegative, Positive, SidePx
from edge.config.outlets import EjectorConfig
from edge.config.weight import WeightCalibration, apply_weight_calibration
from edge.config.yaml_source import ConfigProblem, KeyPath, YamlSource
from edge.core.errors import InputError

FORMAT = 1
MAX_RAIL_OFFSET_MM = 4.0  # from the lanes' centre, for the rails' spacing to serve as `belt.width_mm`
CalibrationStep = Literal["camera", "belt", "gates", "weight"]  # in dependency order
Sections = dict[str, Any]


class CameraCalibration(ConfigSection):
    width_px: SidePx
    height_px: SidePx
    lens: LensConfig
    height_mm: Positive
    tilt_deg: tuple[Degrees, Degrees]
    turn_deg: Degrees
    covered_px: tuple[int, int, int, int]  # left, top, right and bottom of the area that the target covered
    square_mm: Positive
    board_mm: NonNegative
    error_mm: NonNegative
    stated_height_mm: Positive | None = None


class BeltCalibration(ConfigSection):
    steps_per_mm: Positive | None = None
    stated_steps_per_mm: Positive | None = None
    counts_per_mm: Positive | None = None
    stated_counts_per_mm: Positive | None = None
    rails_mm: tuple[float, float] | None = None  # the side rails' positions across the belt, if both were in view


class ShutterCalibration(ConfigSection):
    width_px: SidePx
    height_px: SidePx
    readout_ms: NonNegative
    stated_readout_ms: NonNegative


class GateCalibration(ConfigSection):
    pins: tuple[HeaderPin, ...]  # identify the gate, even if its grade changes
    distance_mm: Positive
    delay_ms: Annotated[float, Field(ge=-1e4, le=1e4)]  # mean of opening and closing, plus timestamp lag
    stated_distance_mm: Positive


class Calibration(ConfigSection):
    format: int = FORMAT
    camera: CameraCalibration | None = None
    belt: BeltCalibration | None = None
    shutter: ShutterCalibration | None = None
    gates: Annotated[tuple[GateCalibration, ...], Field(max_length=26)] = ()
    weight: WeightCalibration | None = None


def check_format(source: YamlSource) -> None:
    """Raise InputError unless `source` is a calibration file in a supported format."""
    file_format = str(source.values.get("format"))
    if not file_format.isdecimal():
        raise InputError(f"{source.name} is not a calibration file. Correct the config's `calibration:` line.")
    if file_format != str(FORMAT):
        raise InputError(
            f"{source.name} has format {file_format}, and this release reads {FORMAT}. Upgrade Edge Grader."
        )


def apply_calibration(
    sections: Sections, calibration: Calibration, before_step: CalibrationStep | None = None
) -> list[ConfigProblem]:
    """Replace the measured values in `sections`, in place, and return a problem for each stale measurement.

    With `before_step`, only the earlier calibration steps are applied.
    """
    steps = get_args(CalibrationStep)
    active_steps = steps[: steps.index(before_step)] if before_step else steps
    problems: list[ConfigProblem] = []
    if "camera" in active_steps and calibration.camera and "camera" in sections:
        problems += _apply_camera(sections, calibration.camera)
    if "belt" in active_steps and calibration.shutter and "camera" in sections:
        problems += _apply_shutter(sections, calibration.shutter)
    if "belt" in active_steps and calibration.belt and "belt" in sections:
        problems += _apply_belt(sections, calibration.belt)
    if "gates" in active_steps and calibration.gates and {"belt", "ejector", "gates"} <= sections.keys():
        problems += _apply_gates(sections, calibration.gates)
    if "weight" in active_steps and calibration.weight and "weight" in sections:
        problems += apply_weight_calibration(sections, calibration.weight)
    return problems


def _apply_camera(sections: Sections, measurement: CameraCalibration) -> Iterator[ConfigProblem]:
    camera = sections["camera"]
    if size_problems := list(_check_resolution(camera, measurement, "camera")):
        yield from size_problems
        return
    yield from _check_unchanged(
        ("camera", "height_mm"), camera.height_mm, measurement.stated_height_mm, measurement.height_mm, "camera"
    )
    roi = camera.zone.to_roi(measurement.width_px, measurement.height_px)
    left, top, right, bottom = measurement.covered_px
    if roi.left < left or roi.top < top or roi.right > right or roi.bottom > bottom:
        yield ConfigProblem(
            ("camera", "zone"),
            f"goes beyond the calibrated part of the image (x {left} to {right}, y {top} to {bottom}). "
            "Shrink it, or run `edge calibrate camera` again.",
        )
    measured = ("width_px", "height_px", "lens", "height_mm", "tilt_deg", "turn_deg")
    sections["camera"] = camera.copy_without_scale().model_copy(
        update={key: getattr(measurement, key) for key in measured}
    )


def _apply_shutter(sections: Sections, measurement: ShutterCalibration) -> Iterator[ConfigProblem]:
    camera = sections["camera"]
    yield from _check_resolution(camera, measurement, "belt")
    stated_ms = camera.readout_ms if "readout_ms" in camera.model_fields_set else None
    yield from _check_unchanged(
        ("camera", "readout_ms"), stated_ms, measurement.stated_readout_ms, measurement.readout_ms, "belt"
    )
    sections["camera"] = camera.model_copy(update={"readout_ms": measurement.readout_ms})


def _apply_belt(sections: Sections, measurement: BeltCalibration) -> Iterator[ConfigProblem]:
    belt, rails_mm = sections["belt"], measurement.rails_mm
    if rails_mm and isinstance(belt, BeltConfig) and abs(fmean(rails_mm) - belt.offset_mm) < MAX_RAIL_OFFSET_MM:
        sections["belt"] = belt.model_copy(update={"width_mm": round(abs(rails_mm[1] - rails_mm[0]), 2) or None})
    for name, key in (("stepper", "steps_per_mm"), ("encoder", "counts_per_mm")):
        device = getattr(sections["belt"], name, None)
        measured = getattr(measurement, key)
        if device and measured:
            stated = getattr(measurement, f"stated_{key}")
            yield from _check_unchanged(("belt", name, key), getattr(device, key), stated, measured, "belt")
            sections["belt"] = sections["belt"].model_copy(update={name: device.model_copy(update={key: measured})})


def _apply_gates(sections: Sections, measurements: tuple[GateCalibration, ...]) -> Iterator[ConfigProblem]:
    """Apply the gates' measured distances and delays.

    The valves that take their delays from `ejector` share one correction, so each one's deviation from it is converted
    to distance at the speed setpoint. A jet with delays of its own gets its own correction, and a flap gets none.
    """
    ejector = sections["ejector"]
    gates = list(sections["gates"])
    indices = {frozenset(gate.pins): index for index, gate in enumerate(gates)}
    own_timing_pins = {
        frozenset(gate.pins) for gate in gates if gate.diverter or (gate.opening_ms, gate.closing_ms) != (None, None)
    }
    shared_delays_ms = [entry.delay_ms for entry in measurements if frozenset(entry.pins) not in own_timing_pins]
    shared_delays = _shift_delays(ejector, fmean(shared_delays_ms)) if shared_delays_ms else {}
    sections["ejector"] = ejector.model_copy(update={key: round(value, 2) for key, value in shared_delays.items()})
    for gate_index, gate in enumerate(gates):
        if not gate.diverter and frozenset(gate.pins) in own_timing_pins:  # it must not inherit half a correction
            timing = gate.resolve_timing(ejector)
            gates[gate_index] = gate.model_copy(
                update={"opening_ms": timing.opening_ms, "closing_ms": timing.closing_ms}
            )
    for measurement in measurements:
        if (index := indices.get(frozenset(measurement.pins))) is None:
            pins = ", ".join(map(str, measurement.pins))
            yield ConfigProblem(
                ("gates",), f"no longer has the calibrated gate on pins {pins}. Run `edge calibrate gates`."
            )
            continue
        key = ("gates", index, "distance_mm")
        gate = gates[index]
        yield from _check_unchanged(
            key, gate.distance_mm, measurement.stated_distance_mm, measurement.distance_mm, "gates"
        )
        own_delays, advance_mm = {}, 0.0
        if not gate.diverter:
            if frozenset(gate.pins) in own_timing_pins:
                own_delays = _shift_delays(gate.resolve_timing(ejector), measurement.delay_ms)
            residual_ms = measurement.delay_ms - fmean((own_delays or shared_delays).values())
            advance_mm = sections["belt"].speed_mm_s * residual_ms / 1000
        gates[index] = gate.model_copy(
            update={"distance_mm": max(round(measurement.distance_mm - advance_mm, 2), 0.01), **own_delays}
        )
    sections["gates"] = tuple(gates)


def _shift_delays(ejector: EjectorConfig, mean_delay_ms: float) -> dict[str, float]:
    """Return the opening and closing delays, shifted equally toward a mean of `mean_delay_ms` but not below 0."""
    delays_ms = {"opening_ms": ejector.opening_ms, "closing_ms": ejector.closing_ms}
    shift_ms = max(mean_delay_ms - fmean(delays_ms.values()), -min(delays_ms.values()))
    return {key: delay_ms + shift_ms for key, delay_ms in delays_ms.items()}


def _check_resolution(
    camera: Any, measurement: CameraCalibration | ShutterCalibration, step: CalibrationStep
) -> Iterator[ConfigProblem]:
    if (camera.width_px or measurement.width_px, camera.height_px or measurement.height_px) != (
        measurement.width_px,
        measurement.height_px,
    ):
        yield ConfigProblem(
            ("camera",),
            f"was calibrated at {measurement.width_px}x{measurement.height_px}, and is valid for no other "
            f"resolution. Restore that resolution, or run `edge calibrate {step}` again.",
        )


def _check_unchanged(
    key: KeyPath, current: float | None, stated: float | None, measured: float, step: CalibrationStep
) -> Iterator[ConfigProblem]:
    """Yield a problem if the config's `current` value equals neither the `stated` nor the `measured` one."""
    if current is not None and current != stated and not isclose(current, measured, rel_tol=1e-3):
        yield ConfigProblem(
            key,
            f"has been changed since it was calibrated as {measured:g}. "
            f"Run `edge calibrate {step}` again, or write {measured:g} if the machine is as it was.",
        )
