"""Samples previews from a moving line, in the vision thread. Without a viewer it copies nothing."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from math import inf, isfinite

from edge.config.grades import select_main_feature
from edge.control.state import MachineState
from edge.core.detections import Detector
from edge.core.frame import Frame
from edge.core.observation import Observation
from edge.grading.recipe import Recipe
from edge.integrations.panel.preview import Annotation, Preview, PreviewSource
from edge.runtime.vision_loop import VisionLoop, ignore_inference
from edge.tracking.confirmation import ConfirmationThresholds

PREVIEW_INTERVAL_S = 0.095  # every third frame at 30 fps
VIEWER_TIMEOUT_S = 1.0
IDLE_TO_WORK_RATIO = 4  # limits previews to a fifth of a core, whatever the board and the frame size


@lru_cache(1)
def _select_label_feature(recipe: Recipe) -> tuple[str, tuple[float, ...]]:
    return select_main_feature(recipe.rules)


class PreviewSampler(PreviewSource):
    def __init__(self, vision: VisionLoop, detector: Detector, log_error: Callable[[Exception], None]) -> None:
        self._vision = vision
        self._class_names = detector.class_names
        self._log_error = log_error
        self._min_score = ConfirmationThresholds.from_min_score(detector.min_score).min_score
        self._observations: Sequence[Observation] = ()
        self._preview: Preview | None = None
        self._viewed_until_s = self._next_sample_s = self._idle_until_s = -inf
        vision.camera.frame_observer = self
        vision.set_inference_observer(self._handle_inference)

    def get_preview(self) -> Preview | None:
        self._viewed_until_s = self._vision.clock() + VIEWER_TIMEOUT_S
        return self._preview

    def record_cost(self, cpu_time_s: float) -> None:
        self._idle_until_s = max(self._idle_until_s, self._vision.clock()) + IDLE_TO_WORK_RATIO * cpu_time_s

    def close(self) -> None:
        self._vision.camera.frame_observer = None
        self._vision.set_inference_observer(ignore_inference)

    @property
    def due_s(self) -> float:
        return max(self._next_sample_s, self._idle_until_s) if self._vision.clock() < self._viewed_until_s else inf

    def observe_frame(self, frame: Frame) -> None:
        """Sample a frame that inference skipped. The camera monitor calls this once `due_s` has passed."""
        state = self._vision.control_loop.interlock.state
        if state is MachineState.FAULT:  # the belt may have coasted
            self._observations = ()
        self._sample_frame(frame, run_inference=state is MachineState.STOPPED)

    def _handle_inference(self, frame: Frame, observations: Sequence[Observation]) -> None:
        """Keep `observations`. Sample `frame` only if the preview is overdue, as when inference skips no frame."""
        self._observations = observations
        if frame.exposed_at_s >= self.due_s + PREVIEW_INTERVAL_S / 2:
            self._sample_frame(frame, run_inference=False)

    def _sample_frame(self, frame: Frame, *, run_inference: bool) -> None:
        """Store an annotated copy of `frame` as the newest preview.

        `run_inference` is for a stopped line, where items may be moved by hand. It does not update the tracker.
        """
        vision = self._vision
        started_s = vision.clock()
        self._next_sample_s = frame.exposed_at_s + PREVIEW_INTERVAL_S
        try:
            belt_mm = vision.conveyor.odometer.get_position_mm(frame.exposed_at_s)
            if run_inference:
                self._observations = vision.pipeline.measure_frame(frame, belt_mm, 0)
            annotations = [
                self._annotate_observation(observation, belt_mm)
                for observation in self._observations
                if observation.score >= self._min_score
            ]
            number = self._preview.number + 1 if self._preview else 1
            self._preview = Preview(number, frame.copy(), annotations)
        except Exception as error:  # an error that affects the line recurs in the next inference cycle
            self._log_error(error)
        self.record_cost(vision.clock() - started_s)

    def _annotate_observation(self, observation: Observation, belt_mm: float) -> Annotation:
        # A label needs the vote of a whole track, so a rule that tests one leaves the item uncoloured.
        samples = (observation.extra_features or {}).items()
        features = {name: value for name, value in samples if isinstance(value, float) and isfinite(value)}
        features |= {"diameter_mm": observation.diameter_mm, "diameter_px": observation.diameter_px}
        recipe = self._vision.recipe
        grade = recipe.match_grade_rule(features, self._class_names[observation.class_id])
        feature_name, limits = _select_label_feature(recipe)
        return Annotation(
            observation.centre_px,
            observation.shape_px,
            grade,
            observation.diameter_mm,
            value=None if grade and not limits else features.get(feature_name),  # no number decides a grade by class
            is_box=not observation.has_outline,
            travel_mm=(belt_mm - observation.belt_mm) / observation.depth_ratio,
        )
