"""Hangers on a belt, a photo sensor with contact bounce, and channels that fill and are emptied."""

from collections.abc import Mapping
from itertools import count
from math import ceil
from typing import Any, get_args

import numpy as np
from numpy.random import Generator

from edge.config.schema import HangerMachine
from edge.config.simulation import ItemMotionPart
from edge.core.errors import InputError
from edge.hardware.pins import Edge
from edge.sim import scene_items
from edge.sim.plant import END_OF_BELT, SPILLED, Outlet, Plant, PlantLayout, Scene, TrueOutcomes
from edge.sim.troubles import is_in_intervals

EMPTY_FRACTION = 0.1
PITCH_STD_MM = 0.5
SWING_STD_MM = 3.0
FLAG_FRACTION = 0.15  # the fraction of the pitch in which a hanger blocks the beam
BOUNCE_OFFSETS_S = (0, 0.0003, 0.0008)  # each sensor transition has three edges
FULL_DURATION_S = 3.0  # if a grade has several channels, they are full in rotation
FILL_DURATION_S = 4.0
OVERFLOW_DELAY_S = 0.5  # a channel accepts items for this long after its full sensor trips


class HangerPlant(Plant):
    config: HangerMachine

    def __init__(self, config: HangerMachine, scene: Scene) -> None:
        for index in (*scene.troubles.missed_pulses, *(index for index, _ in scene.troubles.extra_pulses)):
            if not -scene.item_count <= index < scene.item_count:
                raise InputError(
                    f"troubles has item index {index}, and the plant feeds {scene.item_count} items. Give a lower "
                    "index, or feed for longer."
                )
        if parts := sorted(set(config.simulation.scene) & set(get_args(ItemMotionPart))):
            raise InputError(f"The scene's part {parts[0]} does not apply to a hanger line. Remove it.")
        hangers, cylinder = config.hangers, config.cylinder
        delays_s = (cylinder.stroke_ms / 1000, cylinder.return_ms / 1000)
        outlets = [
            Outlet(
                channel.grade,
                hangers.get_channel_distance_mm(channel),
                (channel.pin,) if channel.pin else (),
                cylinder.window_mm,
                delays_s,
            )
            for channel in config.channels
        ]
        layout = PlantLayout(outlets, 1, 2 * config.items.largest_mm, 0, cylinder.window_mm)
        super().__init__(config, scene, layout)
        self.drain_distance_mm += hangers.pitch_mm / 2
        self._full_pins = {channel.full_pin: index for index, channel in enumerate(config.channels)}
        self._transitions_mm = self._compute_sensor_transitions_mm()

    @staticmethod
    def compute_rate_per_min(config: HangerMachine, speed_mm_s: float) -> float:
        return 60 * speed_mm_s / config.hangers.pitch_mm * (1 - EMPTY_FRACTION)

    def _generate_bodies(self, rng: Generator) -> tuple[scene_items.BodyArray, scene_items.BodyArray]:
        """Generate the items, and hangers from before the first item until past the last channel."""
        config = self.config
        pitch_mm = config.hangers.pitch_mm
        item_count = self.scene.item_count
        if self.scene.lead_in:
            self.feed_start_mm += config.hangers.sensor_to_camera_mm
        loadable_count = max(int(self.scene.feed_length_mm / pitch_mm), item_count)
        leading_count = ceil(max(self.feed_start_mm, 0) / pitch_mm) + 3
        hanger_indices = np.arange(
            -leading_count, loadable_count + max(channel.hangers for channel in config.channels) + 12
        )
        self.hangers_mm = (
            self.feed_start_mm + pitch_mm * (hanger_indices + 0.5) + rng.normal(0, PITCH_STD_MM, len(hanger_indices))
        )
        self.loaded_carriers = leading_count + np.sort(rng.choice(loadable_count, item_count, replace=False))
        caps = self._generate_items(rng)
        caps["crossing_mm"] = self.hangers_mm[self.loaded_carriers] + rng.normal(0, SWING_STD_MM, item_count)
        caps["across_mm"] = rng.normal(0, SWING_STD_MM, item_count)
        hooks = np.zeros(len(hanger_indices), scene_items.BODY_DTYPE)
        hooks["kind"] = scene_items.KIND_STEM
        hooks["crossing_mm"] = self.hangers_mm
        hooks["angle"] = np.pi / 2
        hooks["reflectance"] = 0.3
        hooks["major_mm"] = config.items.largest_mm / 2
        hooks["minor_mm"] = 2.5
        hooks["across_mm"] = -hooks["major_mm"]
        hooks["height_mm"] = 2
        return caps, np.concatenate([scene_items.generate_stems(caps, rng), hooks])

    def _compute_sensor_transitions_mm(self) -> list[float]:
        """Return the belt positions at which the beam is alternately blocked and cleared."""
        hangers, troubles = self.config.hangers, self.troubles
        detected_mm = np.delete(self.hangers_mm, self.loaded_carriers[list(troubles.missed_pulses)])
        spans = [(position_mm, position_mm + FLAG_FRACTION * hangers.pitch_mm) for position_mm in detected_mm.tolist()]
        for item_index, pitches in troubles.extra_pulses:
            position_mm = self.hangers_mm[self.loaded_carriers[item_index]] + pitches * hangers.pitch_mm
            spans.append((position_mm, position_mm + FLAG_FRACTION * hangers.pitch_mm / 3))
        transitions_mm: list[float] = []
        for start_mm, end_mm in (np.array(sorted(spans)) - hangers.sensor_to_camera_mm).tolist():
            if transitions_mm and start_mm <= transitions_mm[-1]:
                transitions_mm[-1] = max(transitions_mm[-1], end_mm)
            elif start_mm > 0:
                transitions_mm += [start_mm, end_mm]
        return transitions_mm

    def _get_transition_mm(self, index: int) -> float:
        """Return the position of transition `index`. The chain is a loop, so empty hangers follow the scene's last."""
        if index < len(self._transitions_mm):
            return self._transitions_mm[index]
        hangers = self.config.hangers
        hanger_offset, is_clearing = divmod(index - len(self._transitions_mm), 2)
        pitches = 1 + hanger_offset + (FLAG_FRACTION if is_clearing else 0)
        return float(self.hangers_mm[-1]) - hangers.sensor_to_camera_mm + pitches * hangers.pitch_mm

    def get_edges(self, header_pin: int, read_count: int, now_s: float) -> list[Edge]:
        if header_pin != self.config.hangers.sensor_pin:
            return super().get_edges(header_pin, read_count, now_s)
        edges = []
        for index in count(read_count):
            change, bounce = divmod(index, len(BOUNCE_OFFSETS_S))
            time_s = self.belt.get_arrival_time_s(self._get_transition_mm(change)) + BOUNCE_OFFSETS_S[bounce]
            if time_s > now_s:
                break
            edges.append(Edge(index + 1, time_s, (index % 2 == 0) != self.config.hangers.sensor_active_low))
        return edges

    def is_high(self, header_pin: int, now_s: float) -> bool:
        if header_pin in self._full_pins:
            return self.is_channel_full(self._full_pins[header_pin], now_s) != self.config.hangers.full_active_low
        return super().is_high(header_pin, now_s)

    def is_channel_full(self, index: int, now_s: float) -> bool:
        channels = self.config.channels
        time_s = now_s - self.belt.started_s
        if self.troubles.full_channels is not None:
            return is_in_intervals(self.troubles.full_channels.get(index + 1, ()), time_s)
        same_grade_indices = [
            other_index
            for other_index, other in enumerate(channels)
            if other.grade == channels[index].grade and other.full_pin
        ]
        cycle_index, phase_s = divmod(time_s, FILL_DURATION_S + FULL_DURATION_S)
        return (
            len(same_grade_indices) > 1
            and same_grade_indices[int(cycle_index) % len(same_grade_indices)] == index
            and phase_s > FILL_DURATION_S
        )

    def compute_outcomes(self, now_s: float) -> TrueOutcomes:
        """Return each item's outlet. A rod ejects the item in its window, and spills any that then runs into it."""
        outlets = np.full(len(self.caps), END_OF_BELT)
        times_s = np.full(len(self.caps), np.inf)
        loaded_mm = self.hangers_mm[self.loaded_carriers]
        half_window_mm = self.layout.footprint_mm / 2
        actuations = self._get_actuations(now_s)
        retracted_s: dict[int, float] = {}
        for actuation in actuations:
            distance_mm = self.layout.outlets[actuation.outlet].distance_mm
            extended_mm, retracted_mm = (
                self.belt.get_motion_state(time_s)[0] - distance_mm for time_s in (actuation.start_s, actuation.end_s)
            )
            was_retracted = actuation.start_s - self.config.cylinder.stroke_ms / 2000 > retracted_s.get(
                actuation.outlet, -np.inf
            )
            has_capacity = not all(
                self.is_channel_full(actuation.outlet, actuation.start_s - ago_s) for ago_s in (0, OVERFLOW_DELAY_S)
            )
            retracted_s[actuation.outlet] = actuation.end_s
            for index in range(
                *np.searchsorted(loaded_mm, [extended_mm - half_window_mm, retracted_mm + half_window_mm])
            ):
                if outlets[index] == END_OF_BELT:
                    is_ejected = was_retracted and has_capacity and loaded_mm[index] <= extended_mm + half_window_mm
                    outlets[index] = actuation.outlet if is_ejected else SPILLED
                    times_s[index] = actuation.start_s
        return TrueOutcomes(outlets, times_s, actuations)

    @staticmethod
    def compute_scheduled_edges(
        config: HangerMachine, record: Mapping[str, Any]
    ) -> list[tuple[int, bool, float, float]]:
        pin = config.channels[record["channel"] - 1].pin
        return [(pin, False, record["valve_open_mm"], config.cylinder.stroke_ms / 1000)] if pin else []
