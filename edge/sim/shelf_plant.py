"""The true bed: caps emerge in clusters, grow, displace each other and are picked."""

from dataclasses import dataclass
from math import pi, sin

import numpy as np

from edge.config.schema import ShelfMachine
from edge.core.arrays import BoolArray, FloatArray
from edge.hardware.pins import Edge
from edge.sim import scene_items
from edge.sim.pins import PinChange
from edge.sim.troubles import TimeIntervals, Troubles, is_contact_high, is_in_intervals

HOUR_S = 3600.0
INITIAL_DIAMETER_MM = 3.0
DOUBLING_TIME_H = 21.0  # of a young cap; growth is logistic, with a final size for each cap
GROWTH_RATE_SIGMA = 0.15
CLIMATE_AMPLITUDE = 0.1  # amplitude of the daily variation in growth rate
LIFETIME_H = 110.0  # approximately, from emergence to picking
CAPS_PER_CLUSTER = 4
CLUSTER_STD_MM = 14.0
MAX_OVERLAP = 0.12  # of the sum of two caps' radii, before they displace each other
PICK_INTERVAL_H = 8.0
MISSED_PICK_FRACTION = 0.15
REGROWTH_FRACTION = 0.3
STEP_H = 1.0
# The hard scene:
TILT_STD_DEG = 22.0  # at harvest size
LEAN_RATIO = 0.6  # a tilted cap's displacement over its growth in diameter, per unit of the tilt's sine
CLUSTER_PICK_SIZE_RATIO = 0.6  # of the harvest size: a cap this large is picked with a ripe one that it touches


@dataclass(frozen=True)
class ShelfTroubles:
    """Times are hours from the start."""

    occlusions: TimeIntervals = ()
    fog: TimeIntervals = ()
    lamp_failures: TimeIntervals = ()
    camera_shifts: tuple[float, ...] = ()  # each rotates the camera permanently by about two degrees
    power_cuts: TimeIntervals = ()

    @classmethod
    def create_standard(cls, hours: float) -> "ShelfTroubles":
        """Return one trouble of each kind for a run of a day or more, and otherwise none."""
        if hours < 24:
            return cls()
        hand_h, fog_h, lamp_h, shift_h, cut_h = (fraction * hours for fraction in (0.2, 0.35, 0.5, 0.62, 0.8))
        return cls(
            [(hand_h, hand_h + 1)], [(fog_h, fog_h + 1)], [(lamp_h, lamp_h + 1)], (shift_h,), [(cut_h, cut_h + 3)]
        )

    def is_image_invalid(self, hour: float) -> bool:
        return any(is_in_intervals(intervals, hour) for intervals in (self.occlusions, self.fog, self.lamp_failures))


class ShelfPlant:
    """Positions are relative to the point under the camera. `advance_time` only moves forward."""

    def __init__(
        self,
        config: ShelfMachine,
        hours: float,
        seed: int = 0,
        troubles: ShelfTroubles | None = None,
        contacts: Troubles | None = None,
    ) -> None:
        self.contacts = contacts or Troubles()  # the e-stop and the buttons, in seconds on the line's clock
        self.config = config
        self.duration_h = hours
        self.seed = seed
        self.troubles = troubles or ShelfTroubles.create_standard(hours)
        self._rng = rng = np.random.default_rng([seed, 0])
        camera = config.camera
        self.half_extent_mm = np.array([camera.width_px, camera.height_px]) / camera.camera_model.px_per_mm * 0.58
        self.pick_mm = config.shelf.harvest_mm or 0.7 * config.items.largest_mm
        per_hour = (
            config.simulation.caps_per_m2 * 4e-6 * self.half_extent_mm.prod() / LIFETIME_H * (1 - REGROWTH_FRACTION)
        )
        count = round(per_hour * (hours + 2 * LIFETIME_H)) + 1
        cluster = rng.integers(0, count // CAPS_PER_CLUSTER + 1, count)
        initial_mm = rng.uniform(-1, 1, (count, 2))[cluster] * self.half_extent_mm + rng.normal(
            0, CLUSTER_STD_MM, (count, 2)
        )
        emergence_h = rng.uniform(-2 * LIFETIME_H, hours, count)[cluster] + rng.normal(0, 10, count)
        spare_count = 3 * count  # for the caps that emerge where one was picked
        self.positions_mm = np.vstack([initial_mm, np.zeros((spare_count, 2))])
        self.emergence_times_h = np.append(emergence_h, [np.inf] * spare_count)
        self._cap_count = count
        self.pick_times_h = np.full(count + spare_count, np.inf)
        self._growth_rates = np.log(2) / DOUBLING_TIME_H * rng.lognormal(0, GROWTH_RATE_SIGMA, count + spare_count)
        self._final_diameters_mm = self.pick_mm * rng.uniform(1.5, 2.2, count + spare_count)
        self._shapes = scene_items.generate_caps(config.items, count + spare_count, rng)
        self._height_offsets_mm = rng.normal(0, scene_items.HEIGHT_STD_MM, count + spare_count)
        self.is_hard_scene = config.simulation.scene == "hard"
        tilt_std_rad = np.radians(TILT_STD_DEG) * self.is_hard_scene
        self._tilts_rad = np.random.default_rng([seed, 5]).normal(0, tilt_std_rad, count + spare_count).clip(-0.8, 0.8)
        self._hour = -2 * LIFETIME_H
        self._levels: dict[int, float] = {}
        self.lamp_on_s = 0.0  # cumulative
        self._lamp_since_s: float | None = None
        self.advance_time(0)

    def compute_diameters_mm(self, hour: float, indices: BoolArray | FloatArray) -> FloatArray:
        growth_factor = np.exp(
            self._growth_rates[indices] * (_compute_effective_hours(hour) - self.emergence_times_h[indices])
        )
        return np.asarray(
            self._final_diameters_mm[indices]
            / (1 + (self._final_diameters_mm[indices] / INITIAL_DIAMETER_MM - 1) / growth_factor)
        )

    def compute_hour_at_diameter(self, index: int, diameter_mm: float) -> float:
        """Return when cap `index` reaches `diameter_mm`, whether or not it is picked first."""
        final_mm = self._final_diameters_mm[index]
        target_h = (
            self.emergence_times_h[index]
            + np.log((final_mm / INITIAL_DIAMETER_MM - 1) / (final_mm / diameter_mm - 1)) / self._growth_rates[index]
        )
        hour = target_h
        for _ in range(6):
            hour += target_h - _compute_effective_hours(hour)
        return float(hour)

    def get_present_indices(self, hour: float) -> FloatArray:
        return np.flatnonzero((self.emergence_times_h <= hour) & (self.pick_times_h > hour))

    def advance_time(self, hour: float) -> None:
        while self._hour + STEP_H <= hour:
            self._hour += STEP_H
            if self._hour % PICK_INTERVAL_H == 4:
                self._pick_ripe_caps()
            self._lean_caps()
            self._resolve_overlaps()

    def get_bodies(self, hour: float) -> scene_items.BodyArray:
        """Return the caps that are present, in index order."""
        indices = self.get_present_indices(hour)
        items = self.config.items
        caps = self._shapes[indices]
        diameters_mm = self.compute_diameters_mm(hour, indices)
        for size in ("minor_mm", "half_thickness_mm"):
            caps[size] *= diameters_mm / 2 / caps["major_mm"]
        caps["major_mm"] = diameters_mm / 2
        caps["minor_mm"] *= np.cos(self._tilts_rad[indices] * np.minimum(diameters_mm / self.pick_mm, 1))
        height_mm = items.height_ratio * diameters_mm + self._height_offsets_mm[indices]
        caps["height_mm"] = np.maximum(height_mm, caps["half_thickness_mm"])
        caps["crossing_mm"], caps["across_mm"] = -self.positions_mm[indices, 0], self.positions_mm[indices, 1]
        return caps

    def apply_pin_change(self, change: PinChange) -> None:
        self._levels[change.header_pin] = change.level
        if self.is_output_on("lamp") and self._lamp_since_s is None:
            self._lamp_since_s = change.time_s
        elif not self.is_output_on("lamp") and self._lamp_since_s is not None:
            self.lamp_on_s = self.lamp_on_s + change.time_s - self._lamp_since_s
            self._lamp_since_s = None

    def is_output_on(self, name: str) -> bool:
        output = getattr(self.config.shelf, name)
        return bool(output and self._levels.get(output.pin) == (not output.active_low))

    def get_lit_duration_s(self, now_s: float) -> float:
        """Return how long the lamp has been on. Without `shelf.lamp`, the room is always lit."""
        if self.config.shelf.lamp is None:
            return np.inf
        return 0 if self._lamp_since_s is None else now_s - self._lamp_since_s

    def is_high(self, header_pin: int, now_s: float) -> bool:
        return is_contact_high(self.config.safety, self.contacts, header_pin, now_s)

    def get_edges(self, header_pin: int, read_count: int, now_s: float) -> list[Edge]:
        return []

    def _pick_ripe_caps(self) -> None:
        """Pick the ripe caps by their true size, independently of the pick list."""
        rng = self._rng
        indices = self.get_present_indices(self._hour)
        is_ripe = self.compute_diameters_mm(self._hour, indices) >= self.pick_mm
        picked = indices[is_ripe & (rng.random(len(indices)) > MISSED_PICK_FRACTION)]
        if self.is_hard_scene:
            picked = self._add_touching_caps(picked, indices)
        self.pick_times_h[picked] = self._hour
        regrown = picked[rng.random(len(picked)) < REGROWTH_FRACTION][: len(self.emergence_times_h) - self._cap_count]
        new = slice(self._cap_count, self._cap_count + len(regrown))
        self._cap_count += len(regrown)
        self.positions_mm[new] = self.positions_mm[regrown] + rng.normal(0, 3, (len(regrown), 2))
        self.emergence_times_h[new] = self._hour - rng.uniform(0, 40, len(regrown))  # it grew under the picked cap

    def _add_touching_caps(self, picked: FloatArray, indices: FloatArray) -> FloatArray:
        """Return `picked` and the large caps among `indices` that touch one of them."""
        diameters_mm, picked_diameters_mm = (self.compute_diameters_mm(self._hour, caps) for caps in (indices, picked))
        distances_mm = np.linalg.norm(self.positions_mm[indices, None] - self.positions_mm[picked], axis=2)
        is_touching = (2 * distances_mm < diameters_mm[:, None] + picked_diameters_mm).any(axis=1)
        return np.asarray(indices[is_touching & (diameters_mm >= CLUSTER_PICK_SIZE_RATIO * self.pick_mm)])

    def _lean_caps(self) -> None:
        """Move each tilted cap along its minor axis, by the last step's growth."""
        indices = self.get_present_indices(self._hour)
        before_mm, after_mm = (self.compute_diameters_mm(hour, indices) for hour in (self._hour - STEP_H, self._hour))
        leans_mm = LEAN_RATIO * (after_mm - before_mm) * np.sin(self._tilts_rad[indices])
        angles = self._shapes["angle"][indices]
        self.positions_mm[indices] += leans_mm[:, None] * np.column_stack([np.sin(angles), np.cos(angles)])

    def _resolve_overlaps(self) -> None:
        """Push overlapping caps apart. The smaller cap moves more."""
        indices = self.get_present_indices(self._hour)
        positions_mm = self.positions_mm[indices] @ [1, 1j]
        radii_mm = self.compute_diameters_mm(self._hour, indices) / 2
        min_distances_mm = (radii_mm[:, None] + radii_mm) * (1 - MAX_OVERLAP)
        is_near = (np.abs(positions_mm[:, None] - positions_mm) < min_distances_mm + 3) & ~np.eye(
            len(indices), dtype=bool
        )
        movers, pushers = np.nonzero(is_near)
        displacement_ratios = radii_mm[pushers] ** 2 / (radii_mm[movers] ** 2 + radii_mm[pushers] ** 2)
        for _ in range(3):
            offsets_mm = positions_mm[movers] - positions_mm[pushers]
            push_mm = np.clip(min_distances_mm[movers, pushers] - np.abs(offsets_mm), 0, 0.6) * displacement_ratios
            np.add.at(positions_mm, movers, push_mm * offsets_mm / (np.abs(offsets_mm) + 1e-9))
        self.positions_mm[indices] = np.column_stack([positions_mm.real, positions_mm.imag])


def _compute_effective_hours(hour: float) -> float:
    """Return the equivalent hours of growth at the nominal rate."""
    return hour + CLIMATE_AMPLITUDE * 24 / (2 * pi) * sin(2 * pi * hour / 24)
