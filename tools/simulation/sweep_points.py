"""Runs one simulation for each belt speed, illuminance and layout."""

import multiprocessing
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from math import floor
from typing import NamedTuple

import cv2
import numpy as np

from edge.config.load import changed
from edge.config.schema import BeltMachine, MovingMachine
from edge.core.detections import Detector
from edge.core.file_writing import Row
from edge.inference import loading
from edge.sim import run as sim

DEFAULT_MIN_SPEED_MM_S = 47  # the reference paper's slowest belt
SPEED_COUNT = 7
MAX_WORKER_COUNT = 8
SCORE_FIELDS = (
    "fed",
    "right_bin_pct",
    "graded_pct",
    "diameter_error_pct",
    "items_per_min",
    "late",
    "missed",
    "phantom",
)


class SweepPoint(NamedTuple):
    layout: str
    lux: float
    speed_mm_s: float


UNSORTED_OUTCOMES = ("too_close", "uncertain")
COLUMNS = (*SweepPoint._fields, *SCORE_FIELDS, *UNSORTED_OUTCOMES)


def generate_speeds_mm_s(limit_mm_s: float) -> list[float]:
    min_speed_mm_s = min(DEFAULT_MIN_SPEED_MM_S, limit_mm_s / 4)
    return sorted({max(floor(speed + 1e-6), 1) for speed in np.geomspace(min_speed_mm_s, limit_mm_s, SPEED_COUNT)})


def plan_sweep(config: MovingMachine, speeds_mm_s: Sequence[float], lux_levels: Sequence[float]) -> list[SweepPoint]:
    """Return the points to simulate. Raise InputError at once for a speed or illuminance that the config rejects."""
    layouts = ("lanes", "scattered") if isinstance(config, BeltMachine) else ("lanes",)
    points = [
        SweepPoint(layout, lux, speed)
        for layout in layouts
        for lux in sorted(set(lux_levels))
        for speed in sorted(set(speeds_mm_s))
    ]
    for point in points:
        _configure_point(config, point)
    return points


def run_sweep_points(config: MovingMachine, points: Sequence[SweepPoint], item_count: int, seed: int) -> Iterator[Row]:
    """Yield each point's row in order, using every core. On the virtual clock, the core count changes no result."""
    worker_count = min(os.cpu_count() or 1, len(points), MAX_WORKER_COUNT)
    pool = ProcessPoolExecutor(worker_count, multiprocessing.get_context("spawn"), cv2.setNumThreads, (1,))
    try:
        yield from pool.map(partial(_simulate_point, changed(config, model={"threads": 1}), item_count, seed), points)
    finally:
        pool.shutdown(cancel_futures=True)


def _configure_point(config: MovingMachine, point: SweepPoint) -> MovingMachine:
    return changed(config, belt={"speed_mm_s": point.speed_mm_s}, simulation={"lux": point.lux, "layout": point.layout})


@cache
def _get_detector(config: MovingMachine) -> Detector:
    return loading.open_detector(config)


def _simulate_point(config: MovingMachine, item_count: int, seed: int, point: SweepPoint) -> Row:
    point_config = _configure_point(config, point)
    seconds = 60 * item_count / sim.compute_capacity_per_min(point_config)
    score = sim.simulate(
        point_config, sim.make_plant(point_config, seconds, seed), detector=_get_detector(config)
    ).score
    return {
        **point._asdict(),
        **{name: getattr(score, name) for name in SCORE_FIELDS},
        **{outcome: score.unsorted.get(outcome, 0) for outcome in UNSORTED_OUTCOMES},
    }
