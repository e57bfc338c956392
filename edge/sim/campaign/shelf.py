"""Fault trials on a shelf. The `bin` invariant applies to the pick list: unless stale, it dates its image correctly."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from math import inf
from pathlib import Path
from typing import cast

from edge.config.schema import ShelfMachine
from edge.control.control_loop import MAX_TICK_INTERVAL_S
from edge.control.state import MachineState
from edge.core.arrays import ImageArray
from edge.core.detections import Detector
from edge.core.frame import Frame
from edge.core.observation import Observation
from edge.journal.writer import CLOCK_JUMP_THRESHOLD_S
from edge.runtime.line import Line
from edge.shelf.camera import FRAME_TIMEOUT_S
from edge.shelf.monitor import ShelfMonitor
from edge.shelf.pick_list import JSON_NAME
from edge.sim.campaign import invariants
from edge.sim.campaign.camera import BLANK_EXPOSURE, FaultInjectingCamera
from edge.sim.campaign.fault_trial import FaultTrial
from edge.sim.campaign.invariants import Violation
from edge.sim.campaign.plan import FaultPlan, add_required_inputs, generate_fault_plan
from edge.sim.shelf_camera import ShelfCamera
from edge.sim.shelf_plant import HOUR_S, ShelfPlant, ShelfTroubles
from edge.sim.shelf_run import WAKE_MARGIN_S, get_fast_forward_step_s

IMAGE_COUNT = 3  # in a trial without faults
RECOVERY_TIMEOUT_S = 1800.0  # a failed capture is retried after ten minutes
SETTLE_DURATION_S = 1.0  # after a fault, before fast-forwarding resumes
MAX_LIST_LATENCY_S = 0.5  # for the pick list to reflect a fault or a clock jump, between inferences


class _ReusableCamera(ShelfCamera):
    """Shared between trials, because constructing a camera takes as long as a short run."""

    def attach_plant(self, plant: ShelfPlant) -> None:
        self._plant = plant
        self._sequence = 0


class ShelfTrialRunner:
    def __init__(self, config: ShelfMachine, detector: Detector) -> None:
        self._config = config
        self._detector = detector
        self._last_image_s = (IMAGE_COUNT - 1) * config.shelf.interval_s
        self._renderer = _ReusableCamera(self._create_plant(config, 0), lambda: 0)

    def create_plan(self, seed: int) -> FaultPlan:
        shelf = self._config.shelf
        capture_times_s = [index * shelf.interval_s for index in range(IMAGE_COUNT)]
        busy_intervals_s = [(max(time_s - 0.3, 0.01), time_s + shelf.settle_s + 0.5) for time_s in capture_times_s]
        return generate_fault_plan("shelf", seed, busy_intervals_s)

    def run_trial(self, plan: FaultPlan, journal_path: Path) -> tuple[FaultTrial, list[Violation], Counter[str]]:
        config = cast(ShelfMachine, add_required_inputs(self._config, plan))
        plant = self._create_plant(config, plan.seed)
        trial = FaultTrial(config, plan, plant)
        self._renderer.attach_plant(plant)
        camera = create_faulty_shelf_camera(trial, plant, self._renderer)
        checker = InvariantChecker(trial, config, camera, journal_path.parent / JSON_NAME)
        min_end_s = max([self._last_image_s, *(fault.end_s for fault in plan.faults)])

        def attach_observer(line: Line) -> Callable[[], bool]:
            monitor = cast(ShelfMonitor, line.vision)
            monitor.set_inference_observer(checker.record_inference)

            def is_done() -> bool:
                checker.sample_pick_list(line, monitor)
                if line.interlock.state is not MachineState.RUNNING or not monitor.is_caught_up:
                    return False
                if trial.clock() > min_end_s and not monitor.snapshot.stale:
                    return True
                skip_idle_time(trial, monitor.source.due_s, [fault[:2] for fault in plan.faults])
                return False

            return is_done

        deadline_s = min_end_s + RECOVERY_TIMEOUT_S + config.shelf.interval_s
        trial.run(camera.open_camera, self._detector, journal_path, attach_observer, deadline_s)
        return trial, list(checker.find_violations()), checker.counts

    def _create_plant(self, config: ShelfMachine, seed: int) -> ShelfPlant:
        return ShelfPlant(config, self._last_image_s / HOUR_S + 2, seed, ShelfTroubles())


def create_faulty_shelf_camera(trial: FaultTrial, plant: ShelfPlant, renderer: ShelfCamera) -> FaultInjectingCamera:
    def render_yuyv(_index: int, exposed_s: float) -> ImageArray:
        return renderer.render_frame(exposed_s / HOUR_S, max(plant.get_lit_duration_s(exposed_s), 0)).buffer.copy()

    return FaultInjectingCamera(plant.config.camera, trial.plan, trial.clock, render_yuyv)


def skip_idle_time(trial: FaultTrial, due_s: float, busy_intervals_s: Sequence[tuple[float, float]]) -> None:
    """Fast-forward to just before `due_s` or the next of `busy_intervals_s`, unless one is in progress."""
    now_s = trial.clock()
    busy_s = min((start_s for start_s, end_s in busy_intervals_s if end_s + SETTLE_DURATION_S > now_s), default=inf)
    step_s = get_fast_forward_step_s(cast(ShelfMachine, trial.config))
    trial.clock.advance_time(min(busy_s, due_s) - now_s - WAKE_MARGIN_S, step_s)


class InvariantChecker:
    def __init__(
        self, trial: FaultTrial, config: ShelfMachine, camera: FaultInjectingCamera, pick_list_path: Path
    ) -> None:
        self._trial = trial
        self._shelf = config.shelf
        self._camera = camera
        self._pick_list_path = pick_list_path
        self._inferred_exposures: list[int] = []
        self._listed_caps: list[set[int]] = []  # the cap numbers of each valid image
        self._listed_exposure = BLANK_EXPOSURE
        self._image_count = 0
        self._incorrect_since_s = inf
        self._list_violation: Violation | None = None  # the first one
        self.counts = Counter[str]()

    def record_inference(self, frame: Frame, observations: Sequence[Observation]) -> None:
        self._inferred_exposures.append(self._camera.acquired_exposure)

    def sample_pick_list(self, line: Line, monitor: ShelfMonitor) -> None:
        """Check the current snapshot. This is called at 20 Hz, between inferences."""
        snapshot, clock = monitor.snapshot, self._trial.clock
        has_new_image = snapshot.image_count > self._image_count and snapshot.image is not None
        if has_new_image and len(self._inferred_exposures) > len(self._listed_caps):
            self._listed_caps.append({cap.number for cap in snapshot.caps})
            self._listed_exposure = self._inferred_exposures[-1]
        self._image_count = snapshot.image_count
        problem = None
        if not snapshot.stale and snapshot.taken_at:
            true_age_s = clock() - self._camera.get_exposure_time_s(self._listed_exposure)
            stated_age_s = clock.get_wall_time_s() - snapshot.taken_at
            if line.fault:
                problem = "the pick list was not marked stale during a fault"
            elif self._listed_exposure == BLANK_EXPOSURE or abs(true_age_s - stated_age_s) > CLOCK_JUMP_THRESHOLD_S:
                problem = f"the pick list gave its image's age as {stated_age_s:.0f} s, and it was {true_age_s:.0f} s"
        self._incorrect_since_s = min(self._incorrect_since_s, clock()) if problem else inf
        if problem and clock.compute_active_duration_s(self._incorrect_since_s, clock()) > MAX_LIST_LATENCY_S:
            self._list_violation = self._list_violation or Violation(self._incorrect_since_s, "bin", problem)

    def find_violations(self) -> Iterator[Violation]:
        trial = self._trial
        if lamp := self._shelf.lamp:
            max_on_s = self._shelf.settle_s + FRAME_TIMEOUT_S + MAX_TICK_INTERVAL_S
            yield from invariants.check_on_time_limit(trial, lamp.pin, max_on_s)
        yield from invariants.check_outputs_off(trial)
        yield from invariants.check_recovery(trial)
        if self._list_violation:
            yield self._list_violation
        if not json.loads(self._pick_list_path.read_text())["stale"]:
            yield Violation(trial.ended_s, "bin", "the pick list was not marked stale when the monitor closed")
        self.counts.update(
            pictures=len(trial.rows.get_event_times_s("picture")),
            skipped=len(trial.rows.get_event_times_s("picture_skipped")),
        )
        yield from self._check_recorded_once()

    def _check_recorded_once(self) -> Iterator[Violation]:
        rows, ended_s, exposures = self._trial.rows, self._trial.ended_s, self._inferred_exposures
        image_events = [
            event
            for event in rows.events
            if event.kind in ("picture", "picture_skipped") and not event.detail.get("reason", "").startswith("camera_")
        ]
        if len(image_events) != len(exposures) or len(set(exposures)) != len(exposures):
            message = f"{len(set(exposures))} distinct images were processed, and {len(image_events)} were recorded"
            yield Violation(ended_s, "once", message)
        numbers_by_id = {row["id"]: row["number"] for row in rows.items}
        recorded_counts = Counter(numbers_by_id[row["item"]] for row in rows.observations)
        listed_counts = Counter(number for numbers in self._listed_caps for number in numbers)
        unsampled_count = len(exposures) - len(self._listed_caps)  # the last image may follow the last sample
        mismatch_count = sum(
            not 0 <= recorded_counts[number] - count <= unsampled_count for number, count in listed_counts.items()
        )
        if mismatch_count:
            yield Violation(ended_s, "once", f"{mismatch_count} caps are not recorded once for each list that had them")
