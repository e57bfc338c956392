"""The vision loop. It only schedules jobs: the control loop owns the pins and records what fired."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from math import inf

from edge.control.aborted_items import AbortedItemRegistry
from edge.control.belt_monitor import BeltMonitor
from edge.control.control_loop import ControlLoop
from edge.control.conveyor import Conveyor
from edge.control.governor import SpeedGovernor
from edge.control.sort_job import Outcome, SortJob
from edge.control.sorter import Sorter
from edge.core.clock import Clock
from edge.core.errors import MachineFault, WatchdogTimeoutError
from edge.core.frame import Frame
from edge.core.item import Item
from edge.core.observation import Observation
from edge.core.timing import StageTimers
from edge.grading.recipe import Recipe
from edge.journal.writer import Journal
from edge.pipeline.inspection import FinishedTracks, InspectionPipeline
from edge.sources.monitor import POLL_INTERVAL_S, CameraMonitor
from edge.tracking.triggers import InferenceTrigger

IDLE_POLL_S = 0.02  # short enough to return the driver's buffers in time
TRACKER_LOCK_TIMEOUT_S = 5.0


def ignore_inference(frame: Frame, observations: Sequence[Observation]) -> None:
    pass


@dataclass
class VisionLoop:
    camera: CameraMonitor
    trigger: InferenceTrigger
    pipeline: InspectionPipeline
    conveyor: Conveyor
    governor: SpeedGovernor
    sorter: Sorter
    control_loop: ControlLoop
    journal: Journal
    clock: Clock
    stages: StageTimers
    belt_monitor: BeltMonitor | None = None
    _inference_observer: Callable[[Frame, Sequence[Observation]], None] = field(
        default_factory=lambda: ignore_inference, init=False
    )
    uninspected_mm: float = field(default=0, init=False)

    def __post_init__(self) -> None:
        self._aborted_items = AbortedItemRegistry(measures_coasting=self.conveyor.has_encoder)
        self._tracker_lock = threading.Lock()  # `finish_inspection` may run on another thread during `step`
        self._is_finished = False
        self._item_observer: Callable[[Item], None] | None = None

    @property
    def recipe(self) -> Recipe:
        return self.pipeline.recipe

    def set_recipe(self, recipe: Recipe) -> None:
        """Grade by `recipe` from the next item on. Thread-safe: the pipeline reads it once per item."""
        self.pipeline.recipe = recipe

    def set_inference_observer(self, observer: Callable[[Frame, Sequence[Observation]], None]) -> None:
        """Call `observer` on the vision thread after each inference. It replaces the previous observer."""
        self._inference_observer = observer

    def set_item_observer(self, observer: Callable[[Item], None]) -> None:
        """Call `observer` on the vision thread for each graded item, after its job is scheduled. It must not block."""
        self._item_observer = observer

    def step(self, now_s: float) -> float:
        self.control_loop.feed_vision_watchdog(now_s)
        if fault := self.control_loop.interlock.fault:
            self._handle_fault(now_s, fault)
            return now_s + IDLE_POLL_S
        odometer = self.conveyor.odometer
        due_mm = min(self.trigger.next_trigger_mm, self.belt_monitor.recheck_mm if self.belt_monitor else inf)
        due_s = max(odometer.get_arrival_time_s(due_mm), self.conveyor.get_position_valid_since_s(now_s))
        with self.camera.acquire_frame(not_before_s=due_s) as frame:
            if frame is None:
                return min(max(due_s, now_s + POLL_INTERVAL_S), now_s + IDLE_POLL_S)
            exposed_at_s = frame.exposed_at_s
            belt_mm = odometer.get_position_mm(exposed_at_s)
            self.conveyor.set_travel_limit(self.trigger.get_travel_limit_mm(belt_mm))
            observations = self.pipeline.measure_frame(frame, belt_mm, odometer.get_speed_mm_s(exposed_at_s))
            belt_fault = self._check_belt(frame, observations)
            if (corrected_mm := odometer.get_position_mm(exposed_at_s)) != belt_mm:
                belt_mm = corrected_mm
                observations = [replace(observation, belt_mm=belt_mm) for observation in observations]
                self.conveyor.set_travel_limit(self.trigger.get_travel_limit_mm(belt_mm))
            self._inference_observer(frame, observations)
        with self._tracker_lock:
            if self._is_finished:
                return now_s + IDLE_POLL_S
            self._record_uninspected_belt(exposed_at_s)
            self._schedule_jobs(self.pipeline.update_tracks(observations, belt_mm))
        if belt_fault:
            raise belt_fault
        if self.belt_monitor:
            self.pipeline.measurer.camera_model = self.belt_monitor.apply_pose()
        decided_s = self.clock()
        self.stages.exposure_to_decision.samples_s.append(decided_s - exposed_at_s)
        self.governor.update_speed_limit(
            decided_s, cycle_duration_s=decided_s - now_s, latency_s=decided_s - exposed_at_s
        )
        self.journal.check_backlog()
        return decided_s

    def finish_inspection(self, now_s: float) -> None:
        """Schedule every open track, and discard the result of an inference cycle that is still running."""
        self._is_finished = True
        if not self._tracker_lock.acquire(timeout=TRACKER_LOCK_TIMEOUT_S):
            raise WatchdogTimeoutError(
                f"The tracker did not return within {TRACKER_LOCK_TIMEOUT_S:g} s at shutdown, so the items in view "
                "were not recorded. Check the board's load and free memory.",
                "watchdog",
            )
        try:
            self._flush_tracks(now_s)
        finally:
            self._tracker_lock.release()

    def _check_belt(self, frame: Frame, observations: Sequence[Observation]) -> MachineFault | None:
        """Return the belt monitor's fault, which is raised only after the frame's items have been tracked."""
        if self.belt_monitor is None or self.control_loop.interlock.fault:
            return None
        try:
            self.belt_monitor.check_frame(frame, observations)
        except MachineFault as fault:
            return fault
        return None

    def _flush_tracks(self, now_s: float) -> None:
        self._schedule_jobs(self.pipeline.flush())
        self._record_uninspected_belt(now_s)
        self.trigger.reset_schedule(self.conveyor.odometer.get_position_mm(now_s))

    def _handle_fault(self, now_s: float, fault: BaseException) -> None:
        """Abort the items in view, since the belt may coast unmeasured. They get no second outcome after a reset."""
        if self.control_loop.interlock.acknowledged_fault is not fault:
            self.conveyor.set_speed_limit(0)
            if self.belt_monitor:
                self.belt_monitor.handle_fault()
            with self._tracker_lock:
                self._flush_tracks(now_s)
                self._aborted_items.abort_all_items()
            self.control_loop.interlock.acknowledge_fault(fault)
        self.camera.handle_fault()

    def _record_uninspected_belt(self, time_s: float) -> None:
        if length_mm := round(self.trigger.get_uninspected_mm(self.conveyor.odometer.get_position_mm(time_s)), 1):
            self.uninspected_mm += length_mm
            self.journal.log_event(time_s, "unseen_belt", length_mm=length_mm)

    def _schedule_jobs(self, finished: FinishedTracks) -> None:
        for item in finished.items:
            job = SortJob(item, item.grade, item.fallback_reason)
            if self._aborted_items.match_aborted_item(item, self.conveyor.uncommanded_travel_mm):
                job.outcome = Outcome.STOPPED
            self.sorter.schedule_job(job)
            if self._item_observer:
                self._item_observer(item)
        for item in finished.rejected_tracks:
            position = {"along_mm": round(item.crossing_mm, 1), "across_mm": round(item.across_mm, 1)}
            self.journal.log_event(item.observations[0].time_s, "glimpse", **position, score=round(item.score, 3))
