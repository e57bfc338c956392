"""The base class of network detectors: pass planning and candidate decoding, shared by all backends."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial, reduce
from pathlib import Path

import numpy as np

from edge.config.model import ModelConfig
from edge.core.arrays import FloatArray
from edge.core.detections import MIN_CANDIDATE_SCORE, Detections
from edge.core.errors import InputError
from edge.core.frame import Frame
from edge.core.roi import Roi
from edge.core.timing import StageTimers
from edge.inference.candidates import PassOutput
from edge.inference.decode import merge_scales, to_detections
from edge.inference.diagnostics import OutputMonitor
from edge.inference.layouts import UNUSED_SLOT
from edge.inference.scales import MAX_INPUT_PX, InferencePass, Tiling, describe_scale_mismatch, plan_passes, plan_tiling
from edge.inference.spec import ModelSpec
from edge.inference.suppression import select_distinct_boxes
from edge.preprocessing.letterbox import Letterbox

MAX_ROI_FILL_RATIO = 0.9  # of both sides


@contextmanager
def add_error_context(path: Path) -> Iterator[None]:
    """Prefix the message of an InputError with the model's `path`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"Cannot use {path}: {error}") from error


class NetworkDetector(ABC):
    """A detector that runs a network on a region of interest, in one or more passes at different scales.

    `item_px` is the expected (min, max) item size in frame pixels, or None if the camera's scale is unknown.
    """

    _select_boxes = staticmethod(select_distinct_boxes)

    def __init__(
        self,
        spec: ModelSpec,
        config: ModelConfig,
        item_px: tuple[float, float] | None,
        stages: StageTimers | None,
        max_input_px: int = MAX_INPUT_PX,
    ) -> None:
        self.spec = spec
        self.class_names = spec.class_names
        self.min_score = config.least_score or spec.min_score
        self._score_threshold = self.min_score or MIN_CANDIDATE_SCORE
        self._low_score_threshold = config.least_score or min(self._score_threshold, MIN_CANDIDATE_SCORE)
        self._stages = stages or StageTimers()
        enabled_names = [name.casefold() for name in config.classes or spec.class_names]
        self._is_class_enabled = np.isin([name.casefold() for name in spec.class_names], enabled_names)
        self._get_passes = lru_cache(8)(partial(_plan_letterboxed_passes, spec, config.input_px, item_px, max_input_px))
        self._input_px = config.input_px
        self._item_px = item_px
        self._max_input_px = max_input_px
        self._monitor = OutputMonitor(spec, self.min_score, is_time_critical=item_px is not None)

    def enable_low_score_detections(self) -> None:
        """Also return detections below the model's `min_score`, for a caller that confirms them by other evidence.

        Call it before the first `detect_objects`.
        """
        self._score_threshold = self._low_score_threshold

    def select_tiling(self, roi: Roi, min_item_px: float | None) -> Tiling | None:
        """Return the tiling for a still image, or None if it needs none.

        `min_item_px` is used only if neither the camera's scale nor the model's metadata gives an item size range.
        """
        item_px = self._item_px
        if item_px is None and min_item_px and self.spec.item_size_range_px is None:
            item_px = min_item_px, max(roi.width_px, roi.height_px)
        return plan_tiling(self.spec, roi, self._input_px, item_px, self._max_input_px)

    def get_scale_warning(self, roi: Roi) -> str | None:
        """Return a warning if items reach the network at another size than in training.

        There is none if the camera's scale is unknown or if tiling selects the scale.
        """
        if self._item_px is None or self.select_tiling(roi, None):
            return None
        return describe_scale_mismatch(self.spec, roi, self._get_passes(roi)[0][0].scale, self._item_px[1])

    def get_last_pass_outputs(self, roi: Roi) -> list[tuple[Letterbox, FloatArray]]:
        """Return the letterbox and raw output of each pass of the last `detect_objects`, which must have used `roi`."""
        letterboxes = [letterbox for _, letterbox in self._get_passes(roi)]
        return list(zip(letterboxes, self._get_last_outputs(), strict=True))

    @abstractmethod
    def _get_last_outputs(self) -> list[FloatArray]: ...

    @abstractmethod
    def _run_diagnostic_pass(self, frame: Frame, roi: Roi, spec: ModelSpec) -> FloatArray:
        """Return the raw rows of the first pass with the input of `spec`. `_get_last_outputs` is unaffected."""

    def _check_output(self, shape: Sequence[int]) -> None:
        if not self.spec.layout.matches_shape(shape, len(self.class_names)):
            raise InputError(
                f"The model's output {list(shape)} is not {self.spec.layout.name} for {len(self.class_names)} classes. "
                "Check --layout and model.class_names."
            )

    def _decode_outputs(self, frame: Frame, roi: Roi, outputs: Sequence[PassOutput]) -> Detections:
        """Decode each pass's candidates, merge the passes and drop disabled classes."""
        detections = reduce(
            merge_scales, (self._decode_pass(roi, *pair) for pair in zip(self._get_passes(roi), outputs, strict=True))
        )
        self._monitor.check_frame(frame, roi, lambda: self._get_last_outputs()[0], self._run_diagnostic_pass)
        if len(detections) and not 0 <= detections.class_ids.min() <= detections.class_ids.max() < len(
            self.class_names
        ):
            raise InputError(
                f"The model outputs class IDs outside its {len(self.class_names)} class names. Check --layout."
            )
        return detections[self._is_class_enabled[detections.class_ids]]

    def _decode_pass(self, roi: Roi, plan: tuple[InferencePass, Letterbox], output: PassOutput) -> Detections:
        inference_pass, letterbox = plan
        layout = self.spec.layout
        detections = to_detections(output.candidates, layout, letterbox, self._select_boxes, output.masks)
        self._monitor.check_pass(output, detections)
        if layout.slot_class_ids:
            detections = detections[detections.class_ids != UNUSED_SLOT]
        sides_px = detections.longer_sides_px
        sizes_px = detections.boxes_px[:, 2:] - detections.boxes_px[:, :2]
        is_valid = (sizes_px >= 1).all(axis=1)
        if self.spec.item_size_range_px:
            # Such a model runs on inputs as small as one item, where a featureless image looks like an item's inside.
            is_valid &= (sizes_px < np.multiply(MAX_ROI_FILL_RATIO, (roi.width_px, roi.height_px))).any(axis=1)
        return detections[is_valid & (sides_px >= inference_pass.min_box_px) & (sides_px <= inference_pass.max_box_px)]


def _plan_letterboxed_passes(
    spec: ModelSpec, input_px: int | None, item_px: tuple[float, float] | None, max_input_px: int, roi: Roi
) -> list[tuple[InferencePass, Letterbox]]:
    return [
        (inference_pass, Letterbox.from_roi(roi, inference_pass.scale, spec))
        for inference_pass in plan_passes(spec, roi, input_px, item_px, max_input_px)
    ]
