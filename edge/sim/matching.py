"""Matches the journal's records to the true items, without relying on the runtime's odometer or camera model."""

from array import array
from collections.abc import Sequence
from sqlite3 import Row
from typing import NamedTuple

import numpy as np

from edge.core.arrays import FloatArray, IntArray
from edge.runtime.line import Line
from edge.sim.item_motion import advance_bodies, is_removed
from edge.sim.optics import rotate_rays
from edge.sim.plant import Plant
from edge.sim.scene_items import BodyArray, compute_elliptical_distances

UNMATCHED_INDEX = -1


class LineLog:
    """Samples the line's odometer and lots during a run, so that the journal can be related to the plant."""

    def __init__(self, plant: Plant) -> None:
        self._plant = plant
        self._times_s = array("d")
        self._odometer_errors_mm = array("d")
        self._lot_starts_s: dict[int, float] = {}

    def sample_line(self, line: Line) -> None:
        now_s, lot = line.clock(), line.journal.lot
        self._lot_starts_s.setdefault(lot.id, now_s - lot.to_lot_time_s(now_s))
        if line.conveyor:
            self._times_s.append(now_s)
            true_mm = self._plant.belt.get_motion_state(now_s)[0]
            self._odometer_errors_mm.append(line.conveyor.odometer.get_position_mm(now_s) - true_mm)

    def get_clock_time_s(self, record: Row) -> float:
        """Return the time of the record's first observation. A lot too short to be sampled starts with the next."""
        lot_id = record["lot"]
        if lot_id not in self._lot_starts_s:
            lot_id = min(self._lot_starts_s, key=lambda other_id: (other_id < lot_id, abs(other_id - lot_id)))
        return float(self._lot_starts_s[lot_id] + record["time_s"])

    def get_odometer_errors_mm(self, times_s: FloatArray) -> FloatArray:
        """Return the odometer's reading less the belt's true position."""
        return np.asarray(np.interp(times_s, self._times_s, self._odometer_errors_mm))


class RecordMatches(NamedTuple):
    """One value for each record, at the time of its first observation."""

    item_indices: IntArray  # or UNMATCHED_INDEX
    odometer_errors_mm: FloatArray


def match_records(plant: Plant, records: Sequence[Row], log: LineLog) -> RecordMatches:
    """Match each record to the item that covered the centre of its highest-scoring observation."""
    times_s = np.array([log.get_clock_time_s(record) for record in records], float)
    points_px = np.array([(record["best_x_px"], record["best_y_px"]) for record in records], float).reshape(-1, 2)
    best_times_s = times_s + np.array([record["best_time_s"] - record["time_s"] for record in records], float)
    indices, distances = find_nearest_bodies(plant, plant.caps, best_times_s, points_px)
    indices[distances >= 1] = UNMATCHED_INDEX
    return RecordMatches(indices, log.get_odometer_errors_mm(times_s) if len(records) else times_s)


def find_nearest_bodies(
    plant: Plant, bodies: BodyArray, times_s: FloatArray, points_px: FloatArray
) -> tuple[IntArray, FloatArray]:
    """Return the index in `bodies` that is nearest to each image point at its time, and the distance in its radii.

    `points_px` are the runtime's image coordinates. `bodies` is in belt order.
    """
    indices, distances = np.full(len(times_s), UNMATCHED_INDEX), np.full(len(times_s), np.inf)
    lens_rays = plant.optics.cast_rays(points_px - 0.5)
    row_delays_s = plant.optics.compute_row_delays_s(points_px[:, 1] - 0.5)
    crossings_mm = np.array(bodies["crossing_mm"])
    for index, time_s in enumerate(times_s.tolist()):
        pose = plant.get_camera_pose(time_s)
        ray_along, ray_across = rotate_rays(lens_rays[:, index], pose.orientation)
        belt_mm = plant.belt.get_motion_state(time_s + row_delays_s[index])[0]
        margin_mm = (1 + abs(ray_along)) * 2 * plant.config.items.largest_mm + plant.max_lag_mm
        first, last = np.searchsorted(
            crossings_mm, belt_mm - ray_along * pose.height_mm + np.array([-1, 1]) * margin_mm
        )
        nearby = advance_bodies(bodies[first:last], belt_mm)
        depths_mm = pose.height_mm - nearby["height_mm"]
        along_mm = ray_along * depths_mm - (belt_mm - nearby["crossing_mm"])
        radii = compute_elliptical_distances(nearby, along_mm + 1j * (ray_across * depths_mm - nearby["across_mm"]))
        radii[is_removed(nearby, belt_mm)] = np.inf
        if len(radii):
            indices[index], distances[index] = first + radii.argmin(), radii.min()
    return indices, distances
