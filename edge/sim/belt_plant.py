"""A belt with lanes, and an air jet or a flap for each lane and grade."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from edge.config.schema import BeltMachine
from edge.core.arrays import FloatArray, IntArray
from edge.sim import scene_items
from edge.sim.flap import Excursion, compute_excursions, is_servo_diverting
from edge.sim.item_motion import add_item_motion, advance_bodies, is_removed
from edge.sim.pins import PinChange
from edge.sim.plant import END_OF_BELT, REMOVED, SPILLED, Actuation, Outlet, Plant, PlantLayout, Scene, TrueOutcomes

ACTUATIONS_PER_BATCH = 500  # limits the memory of the pairs of an actuation and an item


class BeltPlant(Plant):
    SCHEDULED_EDGE_COUNT = 2
    config: BeltMachine

    def __init__(self, config: BeltMachine, scene: Scene) -> None:
        belt = config.belt
        timings = [gate.resolve_timing(config.ejector) for gate in config.gates]
        outlets = [
            Outlet(
                gate.grade,
                gate.distance_mm,
                gate.pins,
                timing.footprint_mm,
                (timing.opening_ms / 1000, timing.closing_ms / 1000),
            )
            for gate, timing in zip(config.gates, timings, strict=True)
        ]
        footprint_mm = max(timing.footprint_mm for timing in timings or [config.ejector])
        self._gates_by_pin = {pin: gate for gate in config.gates for pin in gate.pins}
        self._excursions: dict[Actuation, Excursion] = {}  # of the flaps, as last computed
        super().__init__(
            config,
            scene,
            PlantLayout(outlets, belt.lanes, belt.lanes * belt.lane_width_mm, belt.offset_mm, footprint_mm),
        )

    def _is_energising(self, change: PinChange) -> bool | None:
        gate = self._gates_by_pin[change.header_pin]
        if gate.servo:
            return is_servo_diverting(gate.servo, change)
        return change.level == (not (self.config.ejector.active_low if gate.active_low is None else gate.active_low))

    def _compute_active_intervals_s(self, outlet_index: int, lane: int, now_s: float) -> Sequence[Sequence[float]]:
        gate = self.config.gates[outlet_index]
        if gate.diverter is None:
            return super()._compute_active_intervals_s(outlet_index, lane, now_s)
        on_intervals_s, rng = self._get_on_intervals_s(gate.pins[lane], now_s)
        excursions = compute_excursions(gate.diverter, on_intervals_s.tolist(), rng)
        self._excursions |= {Actuation(outlet_index, lane, entry.start_s, entry.end_s): entry for entry in excursions}
        return [(excursion.start_s, excursion.end_s) for excursion in excursions]

    @staticmethod
    def compute_rate_per_min(config: BeltMachine, speed_mm_s: float) -> float:
        radii_mm = np.random.default_rng(0).uniform(config.items.smallest_mm, config.items.largest_mm, 4000) / 2
        pitch_mm = scene_items.MEAN_SPACING_RATIO * float(
            scene_items.compute_min_spacing_mm(radii_mm[:-1], radii_mm[1:], config, speed_mm_s).mean()
        )
        return 60 * config.belt.lanes * speed_mm_s / pitch_mm

    def _generate_bodies(self, rng: Generator) -> tuple[scene_items.BodyArray, scene_items.BodyArray]:
        caps = self._generate_items(rng)
        caps = scene_items.place_on_belt(
            caps, self.config, self.shapes, self.feed_start_mm, self.scene.feed_length_mm, rng
        )
        parts = self.config.simulation.scene_parts
        add_item_motion(caps, parts, self.config.belt, self.optics.compute_view_mm(), self.drain_distance_mm, rng)
        stems, debris = scene_items.generate_stems(caps, rng), scene_items.generate_debris(caps, self.config, rng)
        return caps, np.concatenate(
            [stems, debris if self.has_stems else scene_items.convert_stems_to_soil(debris, caps)]
        )

    def compute_outcomes(self, now_s: float) -> TrueOutcomes:
        """Return each item's outlet. A jet ejects an item whose centre it covers, and spills any other it hits.

        A flap diverts an item only if it is fully extended throughout, and likewise spills any other it touches.
        """
        caps = self.caps
        is_taken = is_removed(caps, self.belt.get_motion_state(now_s)[0])
        outlets = np.where(is_taken, REMOVED, END_OF_BELT)
        times_s = np.full(len(caps), np.inf)
        times_s[is_taken] = [self.belt.get_arrival_time_s(position_mm) for position_mm in caps["removal_mm"][is_taken]]
        actuations = self._get_actuations(now_s)
        crossings_mm = np.array(caps["crossing_mm"])
        max_reach_mm = scene_items.get_radii_mm(caps).max() + self.max_lag_mm + self.layout.footprint_mm / 2
        for start in range(0, len(actuations), ACTUATIONS_PER_BATCH):
            batch = actuations[start : start + ACTUATIONS_PER_BATCH]
            for index, outlet, time_s in zip(*self._find_hits(batch, crossings_mm, max_reach_mm), strict=True):
                if time_s < times_s[index]:
                    outlets[index], times_s[index] = outlet, time_s
        return TrueOutcomes(outlets, times_s, actuations)

    def _find_hits(
        self, actuations: list[Actuation], crossings_mm: FloatArray, max_reach_mm: float
    ) -> tuple[IntArray, IntArray, FloatArray]:
        """Return the item's index, its outlet or SPILLED, and the time, for each time that a jet hits an item."""
        belt = self.config.belt
        outlets, lanes, starts_s, ends_s = map(np.array, zip(*actuations, strict=True))
        start_mm, end_mm = (
            np.array([self.belt.get_motion_state(time_s)[0] for time_s in times_s]) for times_s in (starts_s, ends_s)
        )
        gates_mm = np.take([outlet.distance_mm for outlet in self.layout.outlets], outlets)
        footprints_mm = np.take([outlet.footprint_mm for outlet in self.layout.outlets], outlets)
        is_flap = np.array([actuation in self._excursions for actuation in actuations])
        first = np.searchsorted(crossings_mm, start_mm - gates_mm - max_reach_mm)
        last = np.maximum(np.searchsorted(crossings_mm, end_mm - gates_mm + max_reach_mm), first)
        jets = np.repeat(np.arange(len(actuations)), last - first)
        indices = np.concatenate(list(map(np.arange, first, last)))
        items = advance_bodies(self.caps[indices], start_mm[jets])
        final_crossings_mm = advance_bodies(self.caps[indices], end_mm[jets])["crossing_mm"]
        # The rectangle that the jet sweeps, relative to the item's centre.
        start_along_mm = gates_mm[jets] - (start_mm[jets] - items["crossing_mm"])
        end_along_mm = gates_mm[jets] - (end_mm[jets] - final_crossings_mm)
        centres_mm = (start_along_mm + end_along_mm) / 2 + 1j * (
            scene_items.get_lane_centres_mm(lanes[jets], belt) - items["across_mm"]
        )
        half_lengths_mm = (np.abs(start_along_mm - end_along_mm) + footprints_mm[jets]) / 2

        def compute_distances_mm(offsets_mm: Any, half_length_mm: FloatArray) -> FloatArray:
            along_mm = np.maximum(np.abs(offsets_mm.real) - half_length_mm, 0)
            return np.asarray(np.hypot(along_mm, np.maximum(np.abs(offsets_mm.imag) - belt.lane_width_mm / 2, 0)))

        distances_mm = compute_distances_mm(centres_mm, half_lengths_mm)
        is_hit = distances_mm < scene_items.get_radii_mm(items) - 1e-6
        # In its own lane, a cap counts with its largest radius at any angle, as the standard scene is defined.
        needs_outline = is_hit & (
            bool(self.shapes) | is_flap[jets] | (np.abs(centres_mm.imag) > belt.lane_width_mm / 2)
        )
        vertices_mm = (
            scene_items.compute_outlines_mm(items[needs_outline], self.shapes) - centres_mm[needs_outline, None]
        )
        is_hit[needs_outline] = compute_distances_mm(vertices_mm, half_lengths_mm[needs_outline, None]).min(axis=1) == 0
        is_hit |= distances_mm == 0
        destinations = np.where(distances_mm == 0, outlets[jets], SPILLED)
        times_s = starts_s[jets]
        for pair in np.flatnonzero(is_hit & is_flap[jets]):
            is_diverted, times_s[pair] = self._trace_flap_contact(actuations[jets[pair]], indices[pair])
            destinations[pair] = destinations[pair] if is_diverted else SPILLED
        return indices[is_hit], destinations[is_hit], times_s[is_hit]

    def _trace_flap_contact(self, actuation: Actuation, item_index: int) -> tuple[bool, float]:
        """Return whether the flap is extended from the item's entry until its centre leaves, and when they meet."""
        excursion, outlet = self._excursions[actuation], self.layout.outlets[actuation.outlet]
        times_s = (min(excursion.extended_s, excursion.returning_s), excursion.returning_s)
        belt_mm = np.array([self.belt.get_motion_state(time_s)[0] for time_s in times_s])
        item = advance_bodies(self.caps[[item_index, item_index]], belt_mm)
        extended_mm, returning_mm = belt_mm - item["crossing_mm"] - outlet.distance_mm  # its centre, from the flap's
        entry_mm = -outlet.footprint_mm / 2 - scene_items.compute_outlines_mm(item, self.shapes)[0].real.max()
        is_diverted = (
            excursion.extended_s < np.inf and extended_mm <= entry_mm and returning_mm >= outlet.footprint_mm / 2
        )
        entry_s = self.belt.get_arrival_time_s(belt_mm[0] + entry_mm - extended_mm)
        return bool(is_diverted), min(max(entry_s, actuation.start_s), actuation.end_s)

    @staticmethod
    def compute_scheduled_edges(config: BeltMachine, record: Mapping[str, Any]) -> list[tuple[int, bool, float, float]]:
        gate = next(gate for gate in config.gates if gate.grade == record["grade"])
        pin, timing = gate.pins[record["lane"] - 1], gate.resolve_timing(config.ejector)
        return [
            (pin, False, record["valve_open_mm"], timing.opening_ms / 1000),
            (pin, True, record["valve_close_mm"], timing.closing_ms / 1000),
        ]
