"""Detection of models that run without an error but lose items: collapsed scores, a wrong input, a saturated head."""

import logging
from collections.abc import Callable

import cv2
import numpy as np

from edge.core.arrays import FloatArray, ImageArray
from edge.core.detections import Detections
from edge.core.errors import InputError
from edge.core.frame import Frame
from edge.core.roi import Roi
from edge.inference.candidates import SCORE_FIELD, PassOutput, compute_scores
from edge.inference.layouts import UNUSED_SLOT
from edge.inference.spec import ModelSpec

logger = logging.getLogger(__name__)

ITEM_SCORE = 0.25  # the default minimum score of an item
CONFIDENT_SCORE = 0.5
INPUT_CHECK_FRAME_NUMBERS = (1, 4, 16, 64, 256)  # among the frames before the first detection
MIN_COLLAPSED_STEP = 0.25  # of an 8-bit output; with a larger step between its levels it cannot represent scores
YOLOV7_ROW_LIMIT = 100  # the default of its --topk-all
NetworkRunner = Callable[[Frame, Roi, ModelSpec], FloatArray]  # returns the raw rows of the first pass


class CollapsedScoresError(InputError):
    """The model's output is quantised too coarsely to hold scores."""


class OutputMonitor:
    """Checks one detector's results. Each warning is logged once, and extra inference ends at the first detection."""

    def __init__(self, spec: ModelSpec, min_score: float | None, *, is_time_critical: bool) -> None:
        self._spec = spec
        self._item_score = min_score or ITEM_SCORE
        self._plausible_inputs = spec.plausible_inputs[:1] if is_time_critical else spec.plausible_inputs
        self._logged_warnings: set[str] = set()
        self._has_detected = False
        self._has_checked_scores = False
        self._empty_frame_count = 0

    def check_pass(self, output: PassOutput, detections: Detections) -> None:
        """Check one pass's `detections`, which include every class."""
        layout = self._spec.layout
        if len(detections) and detections.scores[0] >= self._item_score:
            self._has_detected = True
        if layout.needs_nms:
            return
        row_limit = YOLOV7_ROW_LIMIT if layout.assembly == "yolov7_nms" else output.row_count
        if len(detections) == row_limit > 1 and output.candidates[:, SCORE_FIELD].min() >= self._item_score:
            self._warn_once(
                f"All {row_limit} rows of the model's output hold an item, so any further items in the image are "
                "missed. Export it with a higher limit (max_det, or YOLOv7's --topk-all) or with its raw head, or "
                "put fewer items in view."
            )
        if layout.slot_class_ids and (detections.class_ids == UNUSED_SLOT).any():
            other_name = "rfdetr-from-0" if layout.name == "rfdetr" else "rfdetr"
            self._warn_once(
                f"The model detects items with a class ID that has no name under --layout {layout.name}, so they are "
                f"dropped, and the other names may be shifted. Set --layout {other_name}."
            )

    def check_frame(
        self, frame: Frame, roi: Roi, get_last_rows: Callable[[], FloatArray], run_network: NetworkRunner
    ) -> None:
        """Look for the reason why nothing has been detected yet. Raises InputError if the scores have collapsed."""
        if self._has_detected:
            return
        if not self._has_checked_scores:
            if self._has_constant_scores(get_last_rows()):
                self._check_collapse(Frame.from_image(_draw_test_pattern(frame)), roi, run_network)
            self._has_checked_scores = True
        if self._plausible_inputs and np.ptp(frame.get_luma()[::4, ::4]):  # a warm-up frame is flat
            self._empty_frame_count += 1
            if self._empty_frame_count in INPUT_CHECK_FRAME_NUMBERS:
                self._check_input(frame, roi, run_network)

    def _has_constant_scores(self, rows: FloatArray) -> bool:
        scores = compute_scores(rows, self._spec.layout)
        is_padding = not self._spec.layout.has_class_scores and not rows.any()  # as after an export's own NMS
        return len(scores) > 1 and not is_padding and not np.ptp(scores) > 0

    def _check_collapse(self, pattern: Frame, roi: Roi, run_network: NetworkRunner) -> None:
        """Check the output for a test pattern, on which a working model's scores vary, however low they are."""
        for spec in (*map(self._spec.replace_input, self._plausible_inputs), self._spec):
            if not self._has_constant_scores(rows := run_network(pattern, roi, spec)):
                return
        remedy = "Export the float model (yolo export format=onnx), and quantise that with `edge build`"
        levels = np.unique(rows)
        step = np.diff(levels).min(initial=np.inf)
        # A float model's boxes may be whole pixels, whereas a quantisation scale is a calibrated range over 255.
        if len(levels) <= 256 and MIN_COLLAPSED_STEP <= step < np.inf and step % 1:
            raise CollapsedScoresError(
                f"The model's scores have collapsed: its output is quantised in steps of {step:.2g}, which cannot "
                f"represent scores from 0 to 1, so it can detect nothing. {remedy}."
            )
        self._warn_once(
            "The model gives every candidate the same score, on this image and on a test pattern. If it detects "
            f"nothing, its scores have collapsed, usually through INT8 quantisation. {remedy}."
        )

    def _check_input(self, frame: Frame, roi: Roi, run_network: NetworkRunner) -> None:
        """Warn if another input convention gives a detection. Out-of-range input can give them on any image."""

        def has_detection(image: Frame, spec: ModelSpec, min_score: float) -> bool:
            return bool((compute_scores(run_network(image, roi, spec), spec.layout) >= min_score).any())

        if self._empty_frame_count == INPUT_CHECK_FRAME_NUMBERS[0]:
            bgr = frame.get_bgr()
            flat_frame = Frame.from_image(np.full_like(bgr, np.median(bgr[::16, ::16], axis=(0, 1))))
            self._plausible_inputs = tuple(
                name
                for name in self._plausible_inputs
                if not has_detection(flat_frame, self._spec.replace_input(name), ITEM_SCORE)
            )
        for name in self._plausible_inputs:
            if has_detection(frame, self._spec.replace_input(name), CONFIDENT_SCORE):
                self._warn_once(
                    f"The model detects nothing in this image, but it does with its input as {name}. "
                    f"If there are items in view, set --channels {name} (model.channels in a config)."
                )
                self._plausible_inputs = ()
                return

    def _warn_once(self, message: str) -> None:
        if message not in self._logged_warnings:
            self._logged_warnings.add(message)
            logger.warning("%s", message)


def _draw_test_pattern(frame: Frame) -> ImageArray:
    """Return random blocks of saturated colour, at the size of `frame`."""
    blocks = np.random.default_rng(0).integers(0, 2, (6, 6, 3), np.uint8) * np.uint8(255)
    return np.asarray(cv2.resize(blocks, (frame.width_px, frame.height_px), interpolation=cv2.INTER_NEAREST))
