"""Cross-key validation of a belt machine."""

from collections.abc import Iterator
from itertools import pairwise
from math import ceil, floor

from edge.config import timing_budget
from edge.config.camera import LineCameraConfig
from edge.config.conveyor import BeltConfig
from edge.config.expanders import Expanders, find_expander
from edge.config.items import ItemsConfig
from edge.config.outlets import FLAP_STROKE_MARGIN, EjectorConfig, FlapTiming, GateConfig
from edge.config.yaml_source import ConfigProblem, KeyPath

Gates = tuple[GateConfig, ...]
Problems = Iterator[ConfigProblem]
JET_KEYS = ("opening_ms", "closing_ms", "pulse_ms", "footprint_mm")
COIL_KEYS = ("longest_on_ms", "most_duty", "active_low")
MIN_SERVO_RANGE_US = 100


def _check_pin_counts(belt: BeltConfig, gates: Gates) -> Problems:
    for index, gate in enumerate(gates):
        if gate.pins and len(gate.pins) != belt.lanes:
            yield ConfigProblem(
                ("gates", index, "pins"), f"has {len(gate.pins)} pins for {belt.lanes} lanes. List one per lane."
            )


def _check_ejector(ejector: EjectorConfig) -> Problems:
    return _check_jet(ejector, ("ejector",))


def _check_jet(ejector: EjectorConfig, key: KeyPath) -> Problems:
    if ejector.on_ms <= 0:
        min_pulse_ms = floor(ejector.closing_ms - ejector.opening_ms) + 1
        yield ConfigProblem((*key, "pulse_ms"), f"is shorter than this valve can close. Use at least {min_pulse_ms}.")
    if ejector.clearance_mm >= ejector.footprint_mm / 2:
        yield ConfigProblem((*key, "clearance_mm"), f"leaves no aim tolerance. Use under {ejector.footprint_mm / 2:g}.")


def _check_gate_keys(gates: Gates) -> Problems:
    """Check that each gate has one kind of actuator, and only that kind's keys."""
    for index, gate in enumerate(gates):
        if gate.flap and gate.servo:
            yield ConfigProblem(("gates", index, "flap"), "is an alternative to servo. Remove one of them.")
        for name in (*JET_KEYS, *(COIL_KEYS if gate.servo else ())) if gate.diverter else ():
            if getattr(gate, name) is not None:
                remedy = "Use its travel_ms, return_ms and length_mm" if name in JET_KEYS else "Remove it"
                yield ConfigProblem(
                    ("gates", index, name), f"does not apply to a {'servo' if gate.servo else 'flap'}. {remedy}."
                )
        if gate.servo and abs(gate.servo.divert_us - gate.servo.rest_us) < MIN_SERVO_RANGE_US:
            yield ConfigProblem(
                ("gates", index, "servo", "divert_us"),
                f"would hardly move the flap. Make it differ from rest_us by {MIN_SERVO_RANGE_US} or more.",
            )


def _check_gate_timings(items: ItemsConfig, belt: BeltConfig, ejector: EjectorConfig, gates: Gates) -> Problems:
    """Check each gate that has values of its own, as `ejector` itself is checked."""
    for index, gate in enumerate(gates):
        timing = gate.resolve_timing(ejector)
        on_ms, action = timing.on_ms, "one pulse"
        if isinstance(timing, FlapTiming):
            passage_mm = items.largest_mm + timing.footprint_mm + 2 * timing.clearance_mm
            on_ms = FLAP_STROKE_MARGIN * timing.opening_ms + 1000 * passage_mm / belt.speed_mm_s
            action = f"diverting a {items.largest_mm:g} mm item"
            if timing.aim_tolerance_mm <= 0:
                yield ConfigProblem(
                    ("gates", index, "servo" if gate.servo else "flap", "length_mm"),
                    f"is too short for its clearance. Use more than {2 * timing.clearance_mm:g}.",
                )
        elif dict(timing) == dict(ejector):
            continue
        else:
            yield from _check_jet(timing, ("gates", index))
        if on_ms >= timing.longest_on_ms:
            yield ConfigProblem(
                ("gates", index, "longest_on_ms"),
                f"is {timing.longest_on_ms:g}, which is less than {action} takes. If the coil is rated for it, set "
                f"more than {ceil(on_ms)} on this gate.",
            )
        if timing.most_duty < 1 and on_ms > 1000 * timing.most_duty * timing.duty_window_s:
            yield ConfigProblem(
                ("gates", index, "most_duty"),
                f"allows less than {action}. Use {ceil(on_ms / timing.duty_window_s / 10) / 100:g} or more.",
            )


def _check_expander_jitter(belt: BeltConfig, ejector: EjectorConfig, gates: Gates, expanders: Expanders) -> Problems:
    """Check that each gate's clearance covers the wait for the bus, which is one transfer per chip on it."""
    for index, gate in enumerate(gates):
        buses = {expander.bus for pin in gate.pins if (expander := find_expander(expanders, pin))}
        wait_ms = max((sum(chip.latency_ms for chip in expanders if chip.bus == bus) for bus in buses), default=0)
        clearance_mm = gate.resolve_timing(ejector).clearance_mm
        if (error_mm := belt.speed_mm_s * wait_ms / 1000) > clearance_mm:
            yield ConfigProblem(
                ("gates", index, "pins"),
                f"may wait {wait_ms:g} ms for the I2C bus, in which the belt moves {error_mm:.1f} mm. Set clearance_mm "
                f"to {ceil(10 * error_mm) / 10:g}, slow the belt to {floor(1000 * clearance_mm / wait_ms)} mm/s, or "
                "use header pins.",
            )


def _check_gate_spacing(ejector: EjectorConfig, gates: Gates) -> Problems:
    for (_, near), (index, far) in pairwise(sorted(enumerate(gates), key=lambda entry: entry[1].distance_mm)):
        min_spacing_mm = sum(gate.resolve_timing(ejector).footprint_mm for gate in (near, far)) / 2
        if far.distance_mm - near.distance_mm < min_spacing_mm:
            min_distance_mm = ceil(near.distance_mm + min_spacing_mm)
            yield ConfigProblem(
                ("gates", index, "distance_mm"), f"overlaps gate {near.grade}. Move it to {min_distance_mm} mm or more."
            )


def _check_field_of_view(camera: LineCameraConfig, items: ItemsConfig, belt: BeltConfig) -> Problems:
    """Check that the ROI covers the lanes and shows each item for at least three frames."""
    visible_travel_mm = timing_budget.compute_visible_travel_mm(camera, items)
    if visible_travel_mm < items.largest_mm / 4:
        yield ConfigProblem(
            ("camera", "zone"), f"is too short for a {items.largest_mm:g} mm item. Lengthen it or raise the camera."
        )
        return
    if belt.speed_mm_s > (max_speed_mm_s := visible_travel_mm * camera.fps / 3):
        yield ConfigProblem(
            ("belt", "speed_mm_s"),
            f"takes an item through the zone in under three frames. Slow the belt to {floor(max_speed_mm_s)} mm/s, "
            "lengthen the zone or raise camera.fps.",
        )
    elif camera.source and camera.source.driver == "rtsp":
        # The travel limit is one visible length past the last exposure, so a longer latency makes the belt stutter.
        max_speed_mm_s = visible_travel_mm / 2 / (camera.latency_s + 1 / camera.fps)
        if belt.speed_mm_s > max_speed_mm_s:
            yield ConfigProblem(
                ("belt", "speed_mm_s"),
                f"is too high for the camera's latency of {1000 * camera.latency_s:.0f} ms. Slow the belt to "
                f"{floor(max_speed_mm_s)} mm/s, or lengthen the zone.",
            )
    near_mm, far_mm = camera.camera_model.compute_span_mm(camera.roi, axis=1)
    half_width_mm = belt.lanes * belt.lane_width_mm / 2
    if belt.offset_mm - half_width_mm < near_mm - 0.5 or belt.offset_mm + half_width_mm > far_mm + 0.5:
        yield ConfigProblem(
            ("belt", "lanes"),
            f"cover {belt.offset_mm - half_width_mm:.0f} to {belt.offset_mm + half_width_mm:.0f} mm across the belt, "
            f"but the zone shows {near_mm:.0f} to {far_mm:.0f}. Widen the zone, raise the camera or use fewer lanes.",
        )


def _check_gate_distances(
    camera: LineCameraConfig,
    items: ItemsConfig,
    belt: BeltConfig,
    ejector: EjectorConfig,
    gates: Gates,
    expanders: Expanders,
) -> Problems:
    """Check that each gate is far enough downstream to grade an item and open the valve or the flap in time."""
    timings = timing_budget.resolve_gate_timings(ejector, gates, expanders)
    for index, (gate, timing) in enumerate(zip(gates, timings, strict=True)):
        decision_position_mm = timing_budget.compute_decision_position_mm(camera, items, timing)
        lead_time_s = timing_budget.compute_lead_time_s(camera, timing, belt.decision_ms / 1000 + camera.latency_s)
        available_mm = gate.distance_mm - decision_position_mm
        if available_mm < lead_time_s * belt.speed_mm_s:
            remedy = f"Move the gate to {ceil(decision_position_mm + lead_time_s * belt.speed_mm_s)} mm"
            action = "the flap's two strokes" if gate.diverter else "opening"
            if available_mm < lead_time_s:
                message = (
                    f"items are still being inspected until {decision_position_mm:.0f} mm. "
                    f"{remedy} or end the zone sooner."
                )
            else:
                message = (
                    f"items arrive {1000 * available_mm / belt.speed_mm_s:.0f} ms after their last "
                    f"observation, but deciding and {action} takes {1000 * lead_time_s:.0f} ms. "
                    f"{remedy} or slow the belt to {floor(available_mm / lead_time_s)} mm/s."
                )
            yield ConfigProblem(("gates", index, "distance_mm"), message)


CHECKS = (
    _check_pin_counts,
    _check_ejector,
    _check_gate_keys,
    _check_gate_timings,
    _check_expander_jitter,
    _check_gate_spacing,
)
GEOMETRY_CHECKS = (_check_field_of_view, _check_gate_distances)
