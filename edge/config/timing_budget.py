"""Distances and times derived from a config, shared by validation and the runtime."""

from collections.abc import Iterable
from math import inf
from typing import NamedTuple

from edge.config.camera import LineCameraConfig
from edge.config.expanders import Expanders, get_latency_ms
from edge.config.items import ItemsConfig
from edge.config.outlets import FLAP_STROKE_MARGIN, EjectorConfig, FlapTiming, GateConfig, HangersConfig
from edge.config.schema import BeltMachine, HangerMachine, MovingMachine


class TimingBudget(NamedTuple):
    """The travel and time that a machine's geometry leaves for inspection and grading."""

    visible_travel_mm: float  # travel during which an item can be observed
    frame_period_s: float
    outlet_distance_mm: float  # from the last observation to the first outlet
    lead_time_s: float  # time needed within that distance, excluding the decision


def compute_timing_budget(config: MovingMachine) -> TimingBudget:
    camera = config.camera
    frame_period_s = 1 / config.camera.fps
    if isinstance(config, HangerMachine):
        first_mm, last_mm = compute_carrier_window_mm(camera, config.items, config.hangers)
        outlet_distance_mm = min(map(config.hangers.get_channel_distance_mm, config.channels)) - last_mm
        return TimingBudget(
            last_mm - first_mm, frame_period_s, outlet_distance_mm, frame_period_s + config.cylinder.stroke_ms / 1000
        )
    assert isinstance(config, BeltMachine)
    timings = resolve_gate_timings(config.ejector, config.gates, config.expanders)
    gate_budgets = [
        (
            gate.distance_mm - compute_decision_position_mm(camera, config.items, timing),
            compute_lead_time_s(camera, timing, 0),
        )
        for gate, timing in zip(config.gates, timings, strict=True)
    ]
    outlet_distance_mm, lead_time_s = min(  # of the gate that allows the lowest speed
        gate_budgets,
        key=lambda budget: budget[0] / (budget[1] + config.belt.decision_ms / 1000),
        default=(inf, compute_lead_time_s(camera, config.ejector, 0)),
    )
    return TimingBudget(
        compute_visible_travel_mm(camera, config.items), frame_period_s, outlet_distance_mm, lead_time_s
    )


def resolve_gate_timings(
    ejector: EjectorConfig, gates: Iterable[GateConfig], expanders: Expanders
) -> list[EjectorConfig]:
    """Return each gate's timing as the control loop sees it, which includes an expander's latency."""
    return [gate.resolve_timing(ejector, get_latency_ms(expanders, gate.pins)) for gate in gates]


def compute_depth_ratio(camera: LineCameraConfig, items: ItemsConfig, diameter_mm: float) -> float:
    """Return an item's distance from the camera divided by the belt's. Its magnification is the inverse."""
    return 1 - items.height_ratio * diameter_mm / camera.camera_model.height_mm


def compute_visible_travel_mm(camera: LineCameraConfig, items: ItemsConfig) -> float:
    """Return the belt travel during which the largest item is fully inside the ROI."""
    start_mm, end_mm = camera.camera_model.compute_span_mm(camera.roi)
    return (end_mm - start_mm) * compute_depth_ratio(camera, items, items.largest_mm) - items.largest_mm


def compute_centred_visible_travel_mm(camera: LineCameraConfig, items: ItemsConfig) -> float:
    """Return the part of the visible travel that is symmetric about the camera axis."""
    start_mm, end_mm = camera.camera_model.compute_span_mm(camera.roi)
    return 2 * min(-start_mm, end_mm) * compute_depth_ratio(camera, items, items.largest_mm) - items.largest_mm


def compute_carrier_window_mm(
    camera: LineCameraConfig, items: ItemsConfig, hangers: HangersConfig
) -> tuple[float, float]:
    """Return the start and end of a carrier's inspection window, relative to the camera axis.

    It starts after the carrier is counted, and is at most one pitch long.
    """
    half_travel_mm = compute_centred_visible_travel_mm(camera, items) / 2
    first_mm = -min(half_travel_mm, hangers.pitch_mm / 2, hangers.sensor_to_camera_mm)
    return first_mm, min(half_travel_mm, first_mm + hangers.pitch_mm)


def compute_decision_position_mm(camera: LineCameraConfig, items: ItemsConfig, ejector: EjectorConfig) -> float:
    """Return the position by which an item and any close follower have had their last observation.

    A flap extends before the item enters its sweep, and must by then know that the follower leaves it room to retract.
    """
    view_end_mm = camera.camera_model.compute_span_mm(camera.roi)[1]
    if isinstance(ejector, FlapTiming):
        return view_end_mm + 1.5 * ejector.footprint_mm + 3 * ejector.clearance_mm + items.largest_mm
    return view_end_mm + ejector.footprint_mm + ejector.clearance_mm


def compute_lead_time_s(camera: LineCameraConfig, ejector: EjectorConfig, decision_s: float) -> float:
    """Return the time needed after the decision position.

    That is a frame period and the decision, plus a jet's opening and half its pulse, or both strokes of a flap.
    """
    if isinstance(ejector, FlapTiming):
        return 1 / camera.fps + decision_s + FLAP_STROKE_MARGIN * (ejector.opening_ms + ejector.closing_ms) / 1000
    return 1 / camera.fps + decision_s + (ejector.opening_ms + ejector.pulse_ms / 2) / 1000
