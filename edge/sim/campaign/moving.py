"""Fault trials on a belt or a hanger line."""

from collections import Counter
from collections.abc import Callable
from math import isfinite
from pathlib import Path
from typing import cast

from edge.config.schema import MovingMachine
from edge.core.detections import Detector
from edge.runtime.line import Line
from edge.runtime.vision_loop import VisionLoop
from edge.sim.campaign.camera import FaultInjectingCamera
from edge.sim.campaign.fault_trial import FaultTrial
from edge.sim.campaign.invariants import Violation
from edge.sim.campaign.moving_checks import InvariantChecker
from edge.sim.campaign.plan import FaultPlan, add_required_inputs, generate_condition_plan, generate_fault_plan
from edge.sim.collage import create_renderer
from edge.sim.matching import LineLog
from edge.sim.run import compute_capacity_per_min, evaluate_run, make_plant
from edge.sim.troubles import CameraMove, Troubles

FEED_DURATION_S = 2.0
MAX_FEED_LENGTH_MM = 800.0
RECOVERY_TIMEOUT_S = 60.0  # beyond the last fault and the nominal duration
CONDITION_ITEM_COUNT = 80
CAMERA_MOVE_FIELDS = {
    "camera_tilt": "tilt_deg",
    "camera_side_tilt": "side_tilt_deg",
    "camera_turn": "turn_deg",
    "camera_lowered": "lowered_mm",
}


class MovingTrialRunner:
    def __init__(self, config: MovingMachine, detector: Detector) -> None:
        self._config = config
        self._detector = detector
        speed_mm_s = config.belt.speed_mm_s
        self._feed_duration_s = min(FEED_DURATION_S, MAX_FEED_LENGTH_MM / speed_mm_s)
        plant = make_plant(config, self._feed_duration_s)
        self._renderer = create_renderer(plant)
        self._condition_feed_duration_s = 60 * CONDITION_ITEM_COUNT / compute_capacity_per_min(config)
        self._item_count = plant.scene.item_count
        ramp_delay_s = speed_mm_s / config.belt.ramp_mm_s2 / 2
        self._feed_start_s = ramp_delay_s + plant.feed_start_mm / speed_mm_s
        feed_end_s = ramp_delay_s + plant.feed_end_mm / speed_mm_s
        self._nominal_duration_s = feed_end_s + plant.drain_distance_mm / speed_mm_s

    def create_plan(self, seed: int) -> FaultPlan:
        first_half = (self._feed_start_s, self._feed_start_s + self._condition_feed_duration_s / 2)
        if self._config.machine == "belt" and (plan := generate_condition_plan(seed, first_half)):
            return plan
        whole_run = (0.01, self._nominal_duration_s)
        in_view = (self._feed_start_s, self._feed_start_s + self._feed_duration_s)
        sorting = (self._feed_start_s + self._feed_duration_s / 2, self._nominal_duration_s)
        return generate_fault_plan(self._config.machine, seed, [whole_run, in_view, in_view, sorting, sorting])

    def run_trial(self, plan: FaultPlan, journal_path: Path) -> tuple[FaultTrial, list[Violation], Counter[str]]:
        config = cast(MovingMachine, add_required_inputs(self._config, plan))
        feed_duration_s = self._condition_feed_duration_s if plan.condition else self._feed_duration_s
        plant = make_plant(config, feed_duration_s, plan.seed, troubles=self._create_troubles(plan))
        trial = FaultTrial(config, plan, plant)
        self._renderer.attach_plant(plant)
        camera = FaultInjectingCamera(config.camera, plan, trial.clock, self._renderer.render_yuyv, plant.is_capturing)
        checker = InvariantChecker(trial, plant, camera, self._detector)
        log = LineLog(plant)

        def attach_observer(line: Line) -> Callable[[], bool]:
            cast(VisionLoop, line.vision).set_inference_observer(checker.record_inference)

            def is_done() -> bool:
                log.sample_line(line)
                return plant.is_drained(trial.clock()) and not line.fault

            log.sample_line(line)
            return is_done

        last_fault_s = max((time_s for fault in plan.faults for time_s in fault[:2] if isfinite(time_s)), default=0)
        deadline_s = last_fault_s + feed_duration_s + self._nominal_duration_s + RECOVERY_TIMEOUT_S
        trial.run(camera.open_camera, self._detector, journal_path, attach_observer, deadline_s)
        violations = list(checker.find_violations())
        if plan.condition:
            score = evaluate_run(config, plant, self._detector, trial.rows, log, trial.ended_s).score
            violations += checker.check_accuracy(plan.condition, score)
        return trial, violations, checker.counts

    def _create_troubles(self, plan: FaultPlan) -> Troubles:
        """Convert the plan's mechanical faults to the plant's format."""
        item_count = self._item_count

        def get_item_index(time_s: float) -> int:
            return int((time_s - self._feed_start_s) / self._feed_duration_s * item_count) % item_count

        def get_grip(time_s: float) -> float:
            fault = plan.find_active_fault(time_s, "jam", "long_jam") or plan.find_active_fault(
                time_s, "slip", "steady_slip"
            )
            return fault.magnitude if fault else 1

        grip_faults = plan.select_faults("slip", "steady_slip", "jam", "long_jam")
        grip_times_s = sorted(time_s for fault in grip_faults for time_s in fault[:2] if isfinite(time_s))
        missed_indices = {
            (get_item_index(fault.start_s) + offset) % item_count
            for fault in plan.select_faults("missed_pulse")
            for offset in range(round(fault.magnitude))
        }
        coasting_mm_s2 = plan.coasting_ramp_ratio * self._config.belt.ramp_mm_s2
        extra_pulses = plan.select_faults("extra_pulse")
        return Troubles(
            grip=[(time_s, get_grip(time_s)) for time_s in grip_times_s],
            coasting_mm_s2=coasting_mm_s2 if isfinite(coasting_mm_s2) else None,
            missed_pulses=sorted(missed_indices),
            extra_pulses=[(get_item_index(fault.start_s), fault.magnitude) for fault in extra_pulses],
            step_length_ratio=next((fault.magnitude for fault in plan.select_faults("step_error")), 1),
            reversed_travel=bool(plan.select_faults("reversed_travel")),
            camera_moves=[
                CameraMove(fault.start_s, **{CAMERA_MOVE_FIELDS[fault.kind]: fault.magnitude})
                for fault in plan.select_faults(*CAMERA_MOVE_FIELDS)
            ],
        )
