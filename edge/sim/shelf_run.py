"""Runs the unmodified shelf monitor against a growing bed, and scores it."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from edge.config.schema import ShelfMachine
from edge.core.clock import RealTimeScheduler, Scheduler
from edge.core.detections import Detector
from edge.core.timing import StageTimers
from edge.inference import loading
from edge.runtime import factory
from edge.runtime.components import Hardware
from edge.runtime.line import Line
from edge.shelf.monitor import ShelfMonitor
from edge.shelf.snapshot import ShelfSnapshot
from edge.sim.pins import create_mock_pin_factory
from edge.sim.recording import read_journal_rows
from edge.sim.run import run_line
from edge.sim.shelf_camera import ShelfCamera
from edge.sim.shelf_plant import HOUR_S, ShelfPlant
from edge.sim.shelf_score import ShelfScore, ShelfScorer
from edge.sim.virtual import VirtualClock

WAKE_MARGIN_S = 0.1  # fast-forwarding ends this long before the next image or fault is due


class FastForwardClock(VirtualClock):
    def advance_time(self, duration_s: float, step_s: float) -> None:
        """Skip `duration_s` of idle time, in which each task runs only once every `step_s`."""
        until_s = self._now_s + duration_s
        while self._now_s < until_s and not self._stop_event.is_set():
            self._now_s = min(self._now_s + step_s, until_s)
            self.sleep(0)


@dataclass(frozen=True)
class ShelfSimulationResult:
    score: ShelfScore
    snapshot: ShelfSnapshot  # the final one
    stop_signal: int | None


def get_fast_forward_step_s(config: ShelfMachine) -> float:
    """Return the longest clock step that trips no watchdog."""
    return min(config.safety.watchdog_ms / 1200, 300)


def connect_shelf_plant(plant: ShelfPlant, clock: Scheduler) -> tuple[Hardware, ShelfCamera]:
    camera = ShelfCamera(plant, clock)
    epoch_s = round(time.time()) - clock()
    pin_factory = create_mock_pin_factory(clock, plant.apply_pin_change, plant)
    return Hardware(lambda: nullcontext(camera), pin_factory, clock, lambda: epoch_s + clock()), camera


def simulate_shelf(
    config: ShelfMachine,
    plant: ShelfPlant,
    journal_path: Path,
    *,
    output_directory: Path | None = None,
    realtime: bool = False,
    detector: Detector | None = None,
    stages: StageTimers | None = None,
    on_image: Callable[[float, ShelfSnapshot], None] = lambda _fraction, _snapshot: None,
    drive: Callable[[Line, Callable[[], bool]], None] = run_line,
) -> ShelfSimulationResult:
    """Run a shelf monitor against `plant` in a new lot, and score it.

    The monitor is closed for each power cut, and reopened on the same journal. The pick list goes to
    `output_directory`, by default a temporary directory, and never to `shelf.output`.
    """
    detector = detector or loading.open_detector(config)
    scorer = ShelfScorer(plant)
    clock = RealTimeScheduler() if realtime else FastForwardClock()
    hardware, camera = connect_shelf_plant(plant, clock)
    first_lot_ids: list[int] = []

    def run_until(end_h: float, *, resume: bool) -> Line:
        with factory.open_line(
            config,
            hardware,
            detector,
            journal_path,
            stages or StageTimers(),
            resume=resume,
            simulation_output_directory=output_directory,
        ) as line:
            first_lot_ids.append(line.journal.first_lot_id)
            monitor = cast(ShelfMonitor, line.vision)
            scored_count = 0

            def is_finished() -> bool:
                nonlocal scored_count
                if not monitor.is_caught_up:
                    return False
                if (snapshot := monitor.snapshot).image_count > scored_count and camera.ground_truth:
                    scored_count = snapshot.image_count
                    scorer.add_snapshot(camera.ground_truth, snapshot)
                    on_image(camera.elapsed_hours / plant.duration_h, snapshot)
                if isinstance(clock, FastForwardClock):
                    remaining_s = (end_h - camera.elapsed_hours) * HOUR_S
                    idle_s = min(monitor.source.due_s - clock() - WAKE_MARGIN_S, remaining_s)
                    clock.advance_time(idle_s, get_fast_forward_step_s(config))
                return camera.elapsed_hours >= end_h

            drive(line, is_finished)
        return line

    outages = [*plant.troubles.power_cuts, (plant.duration_h, plant.duration_h)]
    for index, (off_h, on_h) in enumerate(outages):
        line = run_until(off_h, resume=index > 0)
        if line.stop_signal:
            break
        clock.sleep((on_h - off_h) * HOUR_S)
    score = scorer.compute_score(read_journal_rows(journal_path, first_lot_ids[0]).items)
    return ShelfSimulationResult(score, cast(ShelfMonitor, line.vision).snapshot, line.stop_signal)
