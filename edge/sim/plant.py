"""The true machine: it responds to output pins, drives the sensors, and alone knows where each item ends up."""

from abc import ABC, abstractmethod
from array import array
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import floor
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from edge.config.expanders import find_expander
from edge.config.schema import MovingMachine
from edge.core.arrays import FloatArray, ImageArray, IntArray
from edge.core.errors import InputError
from edge.hardware.pins import EDGE_BUFFER_SIZE, Edge
from edge.sim import scene_items
from edge.sim.belt import TrueBelt
from edge.sim.item_motion import compute_total_lags_mm
from edge.sim.optics import CameraPose, TrueOptics
from edge.sim.pins import PinChange
from edge.sim.shapes import ItemShape, generate_irregular_caps, generate_potato_shapes
from edge.sim.troubles import CameraMove, Troubles, is_contact_high

# Sentinels in `TrueOutcomes.outlet_indices`.
END_OF_BELT = -1
SPILLED = -2
REMOVED = -3  # taken off the belt before the first outlet

I2C_TRANSFER_RANGE = (0.7, 1.3)  # true duration / `latency_ms`, sampled uniformly
KNOCK = CameraMove(tilt_deg=0.5, side_tilt_deg=0.3, turn_deg=1)  # of the hard scene, halfway through the feed


class Outlet(NamedTuple):
    grade: str
    distance_mm: float
    pins: tuple[int, ...]  # by lane; empty if a PLC ejects, which the plant does not model
    footprint_mm: float
    delays_s: tuple[float, float]  # the actuator's opening and closing delays


class Actuation(NamedTuple):
    outlet: int
    lane: int
    start_s: float
    end_s: float


@dataclass(frozen=True)
class TrueOutcomes:
    outlet_indices: IntArray
    times_s: FloatArray  # when each item left the belt at an outlet; otherwise infinite
    actuations: list[Actuation]


class Cutout(NamedTuple):
    """A BGR image with a real item at its centre, which the plant carries in place of a synthetic cap."""

    image: ImageArray
    item_size_px: tuple[float, float]  # the item's width and height in `image`
    relative_size: float  # in any unit: a scene's largest cutout is scaled to `items.largest_mm`
    class_name: str


@dataclass(frozen=True)
class Scene:
    """The plant's load. `type(plant)(plant.config, plant.scene)` recreates the same plant in any process."""

    item_count: int
    feed_length_mm: float
    seed: int = 0
    lead_in: bool = True  # the first item enters the view after the ramp; if False, the view starts full
    troubles: Troubles = Troubles()  # noqa: RUF009 - it is frozen
    cutouts: Sequence[Cutout] = ()
    shapes: Sequence[ItemShape] = ()  # they replace the items that the config's `simulation` section generates


@dataclass(frozen=True)
class PlantLayout:
    outlets: list[Outlet]
    lane_count: int
    width_mm: float
    offset_mm: float
    footprint_mm: float  # the longest of any outlet


class Plant(ABC):
    SCHEDULED_EDGE_COUNT = 1  # per pulse

    def __init__(self, config: MovingMachine, scene: Scene, layout: PlantLayout) -> None:
        self.config = config
        self.scene = scene
        self.layout = layout
        self.seed = scene.seed
        self.troubles = scene.troubles
        belt = config.belt
        distances_mm = [outlet.distance_mm for outlet in layout.outlets] or [1000]
        ramp_distance_mm = belt.speed_mm_s**2 / (2 * belt.ramp_mm_s2)
        self.feed_start_mm = ramp_distance_mm + min(distances_mm) if scene.lead_in else -min(distances_mm)
        self.drain_distance_mm = max(distances_mm) + 3 * layout.footprint_mm + 2 * config.items.largest_mm
        self.optics = TrueOptics(config.camera, config.items)
        self.shapes = _select_shapes(config, scene)
        self.has_stems = config.simulation.produce == "mushrooms" and not (self.shapes and self.shapes[0].label)
        rng = np.random.default_rng([scene.seed, 0])
        self.caps, other_bodies = self._generate_bodies(rng)
        self.bodies = np.sort(np.concatenate([self.caps, other_bodies]), order="crossing_mm")
        if scene.cutouts:  # they replace the caps and their stems
            self.bodies = self.bodies[self.bodies["cutout"] == 0]
        self.feed_end_mm = max(self.feed_start_mm + scene.feed_length_mm, float(self.caps["crossing_mm"][-1]))
        self.max_lag_mm = float(np.abs(compute_total_lags_mm(self.caps)).max())
        self.belt = TrueBelt(belt, scene.troubles)
        self._move_times_s, self._poses = self._compute_camera_poses()
        # Alternating on and off times.
        self.coil_edge_times_s = {pin: array("d") for outlet in layout.outlets for pin in outlet.pins}
        self._levels: dict[int, float] = {}
        self._bus_rng = np.random.default_rng([scene.seed, 2])
        self._bus_idle_s: dict[int, float] = {}  # when each I2C bus ends its last transfer

    @property
    def total_travel_mm(self) -> float:
        """The belt position at which the last item has passed every outlet."""
        return self.feed_end_mm + self.drain_distance_mm + self.max_lag_mm

    @staticmethod
    @abstractmethod
    def compute_rate_per_min(config: Any, speed_mm_s: float) -> float:
        """Return the feed rate that this type of machine carries at `speed_mm_s`."""

    @abstractmethod
    def _generate_bodies(self, rng: Generator) -> tuple[scene_items.BodyArray, scene_items.BodyArray]:
        """Return the items in belt order, and the other visible bodies."""

    @abstractmethod
    def compute_outcomes(self, now_s: float) -> TrueOutcomes: ...

    @staticmethod
    @abstractmethod
    def compute_scheduled_edges(config: Any, record: Mapping[str, Any]) -> list[tuple[int, bool, float, float]]:
        """Return (pin, is_closing, position_mm, lead_s) for each valve edge that was scheduled for `record`."""

    def _generate_items(self, rng: Generator) -> scene_items.BodyArray:
        caps = scene_items.generate_caps(
            self.config.items, self.scene.item_count, rng, [cutout.relative_size for cutout in self.scene.cutouts]
        )
        if self.shapes:
            scene_items.assign_shapes(caps, self.shapes, rng, has_stem=self.has_stems)
        return caps

    def _compute_camera_poses(self) -> tuple[list[float], list[CameraPose]]:
        """Return the times of the camera's moves, and its poses before the first and after each."""
        belt, items = self.config.belt, self.config.items
        moves = sorted(self.troubles.camera_moves)
        if "knock" in self.config.simulation.scene_parts:
            halfway_s = (
                belt.speed_mm_s / belt.ramp_mm_s2 + (self.feed_start_mm + self.feed_end_mm) / belt.speed_mm_s
            ) / 2
            moves = sorted([*moves, KNOCK._replace(time_s=halfway_s)])
        poses = [
            self.optics.compute_pose(moves[:count], is_reversed=self.troubles.reversed_travel)
            for count in range(len(moves) + 1)
        ]
        min_height_mm = min(items.largest_mm * (1 + items.height_ratio), poses[0].height_mm)
        if (height_mm := min(pose.height_mm for pose in poses)) < min_height_mm:
            raise InputError(
                f"lowered_mm leaves the camera at {height_mm:g} mm. Keep it {min_height_mm:g} mm above the belt."
            )
        return [move.time_s for move in moves], poses

    def apply_pin_change(self, change: PinChange) -> bool:
        """Apply `change`, and return whether it affects the camera's image."""
        self._levels[change.header_pin] = change.level
        if (edges_s := self.coil_edge_times_s.get(change.header_pin)) is not None:
            was_energised = len(edges_s) % 2 == 1
            if self._is_energising(change) not in (was_energised, None):
                edges_s.append(self._compute_output_time_s(change))
        trigger = self.config.camera.trigger
        return self.belt.apply_pin_change(change) or bool(
            trigger and change.header_pin in (trigger.pin, trigger.strobe_pin)
        )

    def _is_energising(self, change: PinChange) -> bool | None:
        """Return the state that `change` commands of its actuator, or None if it commands neither."""
        return change.level == (not self.config.coil.active_low)

    def _compute_output_time_s(self, change: PinChange) -> float:
        """Return when `change` reaches its load. Each write to an expander waits for its bus, and then takes time."""
        if (expander := find_expander(self.config.expanders, change.header_pin)) is None:
            return change.time_s
        start_s = max(change.time_s, self._bus_idle_s.get(expander.bus, 0))
        end_s = start_s + expander.latency_ms / 1000 * self._bus_rng.uniform(*I2C_TRANSFER_RANGE)
        self._bus_idle_s[expander.bus] = end_s
        return end_s

    def get_camera_pose(self, time_s: float) -> CameraPose:
        return self._poses[bisect_right(self._move_times_s, max(time_s - self.belt.started_s, 0))]

    def is_capturing(self) -> bool:
        """Return whether the camera captures. A triggered camera needs trigger pulses and an armed strobe."""
        if (trigger := self.config.camera.trigger) is None:
            return True
        is_armed = trigger.strobe_pin is None or self._levels.get(trigger.strobe_pin) == 1
        return is_armed and 0 < self._levels.get(trigger.pin, 0) < 1

    def is_high(self, header_pin: int, now_s: float) -> bool:
        return is_contact_high(self.config.safety, self.troubles, header_pin, now_s - self.belt.started_s)

    def get_edges(self, header_pin: int, read_count: int, now_s: float) -> list[Edge]:
        encoder = self.config.belt.encoder
        if encoder is None or header_pin != encoder.pin:
            return []
        edges_per_mm = 2 * encoder.counts_per_mm
        # The signal starts low, and rises at each whole count.
        last_number = floor(self.belt.get_motion_state(now_s)[0] * edges_per_mm) - 1
        numbers = range(max(read_count, last_number - EDGE_BUFFER_SIZE) + 1, last_number + 1)
        return [
            Edge(number, self.belt.get_arrival_time_s((number + 1) / edges_per_mm), number % 2 == 1)
            for number in numbers
        ]

    def is_channel_full(self, index: int, now_s: float) -> bool:
        return False

    def get_energised_pins(self) -> list[int]:
        return [pin for pin, edges_s in self.coil_edge_times_s.items() if len(edges_s) % 2]

    def is_drained(self, now_s: float) -> bool:
        return self.belt.get_motion_state(now_s)[0] > self.total_travel_mm

    def _get_actuations(self, now_s: float) -> list[Actuation]:
        return sorted(self._generate_actuations(now_s), key=lambda actuation: actuation.start_s)

    def _generate_actuations(self, now_s: float) -> Iterator[Actuation]:
        for index, outlet in enumerate(self.layout.outlets):
            for lane in range(len(outlet.pins)):
                for start_s, end_s in self._compute_active_intervals_s(index, lane, now_s):
                    if end_s > start_s:  # too short a pulse never opens the valve
                        yield Actuation(index, lane, start_s, end_s)

    def _compute_active_intervals_s(self, outlet_index: int, lane: int, now_s: float) -> Sequence[Sequence[float]]:
        """Return the (start, end) times at which one lane's actuator acts on the belt."""
        outlet = self.layout.outlets[outlet_index]
        edges_s, rng = self._get_on_intervals_s(outlet.pins[lane], now_s)
        jitter = rng.normal(1, scene_items.DELAY_JITTER_RATIO, edges_s.shape)
        return list((edges_s + outlet.delays_s * jitter).tolist())

    def _get_on_intervals_s(self, pin: int, now_s: float) -> tuple[FloatArray, Generator]:
        """Return the (on, off) times of `pin`'s load, and a new generator for that load's random errors."""
        times_s = self.coil_edge_times_s[pin]
        is_on = len(times_s) % 2 == 1
        return np.append(times_s, [now_s] if is_on else []).reshape(-1, 2), np.random.default_rng([self.seed, 1, pin])


def _select_shapes(config: MovingMachine, scene: Scene) -> Sequence[ItemShape]:
    if scene.cutouts:
        return ()
    if scene.shapes:
        return scene.shapes
    if config.simulation.produce == "potatoes":
        return generate_potato_shapes()
    return generate_irregular_caps() if "outlines" in config.simulation.scene_parts else ()
