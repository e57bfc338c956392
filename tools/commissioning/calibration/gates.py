"""Calibrate a gate: its distance by ruler, and its delay from the earliest and latest pulses that eject an item."""

from collections.abc import Callable
from typing import NamedTuple

from edge.config.calibration import GateCalibration
from edge.config.expanders import get_latency_ms
from edge.config.outlets import GateConfig
from edge.config.schema import BeltMachine
from edge.core.detections import Detector
from edge.core.errors import InputError
from edge.core.observation import Observation
from edge.grading.recipe import Recipe
from edge.pipeline.factory import create_pipeline
from edge.runtime.jog import JogController

from .prompts import Prompter, prompt_distance_mm, prompt_yes_no, require_confirmation

POSITIONING_SPEED_MM_S = 100.0
TIMEOUT_S = 90.0
SEARCH_OFFSETS = (0, 1, -1, 2, 3, -2, 4, 5)  # in strides of 0.8 windows; valves are more often slow than fast
BISECTION_COUNT = 4
PLACE_ITEM_PROMPT = "Put one item on the belt, before the camera."


class ItemCrossing(NamedTuple):
    crossing_mm: float  # the odometer's reading when the item was on the camera's axis
    lane: int


class GateCalibrator:
    """Guides the operator through the measurement of each gate."""

    def __init__(
        self, jog_controller: JogController, config: BeltMachine, detector: Detector, prompter: Prompter
    ) -> None:
        self._jog_controller = jog_controller
        self._config = config
        self._prompter = prompter
        size_px = (config.camera.width_px, config.camera.height_px)
        self._pipeline = create_pipeline(config, detector, size_px, recipe=Recipe((), detector.class_names))

    def measure_gate(self, gate: GateConfig) -> GateCalibration:
        """Measure the distance and the valve delay of `gate`. Runs the belt and fires the gate's valves.

        Only the distance of a flap is measured: its travel time is a limit to stay clear of, not a delay to aim by.
        """
        distance_mm = self._measure_distance_mm(gate)
        ejector = gate.resolve_timing(self._config.ejector)
        advance_ms = 0 if gate.diverter else self._measure_advance_ms(gate, distance_mm)
        return GateCalibration(
            pins=gate.pins,
            distance_mm=round(distance_mm, 1),
            delay_ms=round((ejector.opening_ms + ejector.closing_ms) / 2 + advance_ms, 1),
            stated_distance_mm=gate.distance_mm,
        )

    def _measure_advance_ms(self, gate: GateConfig, distance_mm: float) -> float:
        """Return how much earlier than configured the valves of `gate` must fire."""
        ejector = gate.resolve_timing(self._config.ejector)
        require_confirmation(
            self._prompter,
            f"Take the item and the ruler away, and keep clear of the gates: the belt will run at full speed, and gate "
            f"{gate.grade} will fire at about a dozen items, early and late on purpose.",
        )
        self._jog_controller.set_speed(self._config.belt.speed_mm_s)
        window_ms = ejector.pulse_ms + 1000 * ejector.footprint_mm / self._config.belt.speed_mm_s
        advance_ms = find_hit_window_centre(lambda shift_ms: self._test_pulse(gate, distance_mm, shift_ms), window_ms)
        self._jog_controller.set_speed(0)
        if advance_ms is None:
            raise InputError(
                f"Gate {gate.grade} ejected every item or none, so its delay is undetermined. Check its air supply, "
                "that its pins are listed in lane order, ejector.footprint_mm, and the sign of the ruler reading."
            )
        return advance_ms

    def _measure_distance_mm(self, gate: GateConfig) -> float:
        """Stop an item near the gate, and return the camera-to-gate distance from the operator's ruler reading."""
        jog_controller = self._jog_controller
        require_confirmation(
            self._prompter, f"Gate {gate.grade}: clear the belt. It will run, and stop with an item near the gate."
        )
        jog_controller.set_speed(POSITIONING_SPEED_MM_S)
        crossing_mm = self._wait_for_item().crossing_mm
        jog_controller.set_speed(0)
        if (
            remaining_mm := crossing_mm + gate.distance_mm - jog_controller.get_position_mm(jog_controller.clock())
        ) > 1:
            jog_controller.move_belt(remaining_mm, POSITIONING_SPEED_MM_S)
        while True:
            offset_mm = prompt_distance_mm(
                self._prompter,
                f"The belt has stopped. How many mm is the item's middle short of the middle of gate {gate.grade}? "
                "If it is past the gate, put a minus first:",
                max_mm=10_000,
            )
            if (distance_mm := jog_controller.get_position_mm(jog_controller.clock()) - crossing_mm + offset_mm) > 1:
                return distance_mm
            self._prompter.show_message("That would put the gate before the camera.")

    def _test_pulse(self, gate: GateConfig, distance_mm: float, advance_ms: float) -> bool:
        """Fire `advance_ms` earlier than the line would, and return whether the operator saw the item ejected."""
        jog_controller = self._jog_controller
        ejector = gate.resolve_timing(self._config.ejector, get_latency_ms(self._config.expanders, gate.pins))
        item = self._wait_for_item()
        speed_mm_s = jog_controller.get_speed_mm_s(jog_controller.clock())
        lead_mm = speed_mm_s * (ejector.opening_ms + ejector.pulse_ms / 2 + advance_ms) / 1000
        pulse_position_mm = item.crossing_mm + distance_mm - lead_mm
        if pulse_position_mm < jog_controller.get_position_mm(jog_controller.clock()):
            raise InputError(
                f"The item passed the firing position of gate {gate.grade} before it was detected. "
                "Check that the gate fires; then reduce belt.speed_mm_s, or move the gate downstream."
            )
        jog_controller.pulse_coil(gate.pins[item.lane], ejector.on_ms, pulse_position_mm)
        jog_controller.wait(0.5 + max(lead_mm, 0) / speed_mm_s)
        return prompt_yes_no(self._prompter, f"Did it go cleanly into bin {gate.grade}?")

    def _wait_for_item(self) -> ItemCrossing:
        """Wait until a single item passes the camera, and return its crossing position and lane.

        The item is observed in motion, as on the line, so that any timestamp lag is included in the delay.
        """
        belt = self._config.belt
        jog_controller = self._jog_controller
        middle_mm = sum(self._config.camera.camera_model.compute_span_mm(self._config.camera.roi)) / 2
        self._prompter.show_message(PLACE_ITEM_PROMPT)
        observations: list[Observation] = []
        deadline_s = jog_controller.clock() + TIMEOUT_S
        while jog_controller.clock() < deadline_s:
            if len(current := self._observe_items()) != 1:
                continue
            observations = [
                observation for observation in observations if _is_same_item(observation, current[0])
            ] + current
            if len(observations) > 1 and current[0].along_mm >= middle_mm:
                # Parallax from the item's height is smallest nearest to the optical axis.
                best = min(observations, key=lambda observation: abs(observation.along_mm))
                if (lane := belt.get_lane_index(best.across_mm)) is not None:
                    return ItemCrossing(best.belt_mm - best.along_mm, lane)
        raise InputError(
            f"No single item passed in a lane within {TIMEOUT_S:.0f} s. "
            "Use an item that the model detects, with no other item in view."
        )

    def _observe_items(self) -> list[Observation]:
        """Capture a frame, and return the observations of confidently detected, untruncated items."""
        jog_controller = self._jog_controller
        frame = jog_controller.capture_still()
        belt_mm = jog_controller.get_position_mm(frame.exposed_at_s)
        speed_mm_s = jog_controller.get_speed_mm_s(frame.exposed_at_s)
        return [
            observation
            for observation in self._pipeline.measure_frame(frame, belt_mm, speed_mm_s)
            if observation.score >= self._pipeline.thresholds.min_score and not observation.is_truncated
        ]


def _is_same_item(first: Observation, second: Observation) -> bool:
    return abs(first.belt_mm - first.along_mm - second.belt_mm + second.along_mm) < second.diameter_mm / 2


def find_hit_window_centre(is_hit: Callable[[float], bool], window: float) -> float | None:
    """Return the centre of the interval in which `is_hit` is true, or None if no bounded interval is found.

    The interval is expected to be about `window` long and near zero.
    """
    stride = 0.8 * window
    missed_offsets = set()
    for first in SEARCH_OFFSETS:
        if is_hit(first * stride):
            break
        missed_offsets.add(first)
    else:
        return None
    edges = []
    for side in (1, -1):
        offsets = (first + side * count for count in range(1, len(SEARCH_OFFSETS)))
        if (
            miss_offset := next(
                (offset for offset in offsets if offset in missed_offsets or not is_hit(offset * stride)), None
            )
        ) is None:
            return None
        inside, outside = (miss_offset - side) * stride, miss_offset * stride
        for _ in range(BISECTION_COUNT):
            midpoint = (inside + outside) / 2
            inside, outside = (midpoint, outside) if is_hit(midpoint) else (inside, midpoint)
        edges.append((inside + outside) / 2)
    return sum(edges) / 2
