"""Evaluates a model on labelled images with the inspection pipeline."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from edge.config.bundled import is_blobs_model
from edge.config.camera import CameraConfig
from edge.config.model import ModelConfig
from edge.config.schema import Config
from edge.core.arrays import ImageArray
from edge.core.detections import Detections
from edge.core.errors import InputError
from edge.core.frame import Frame
from edge.core.parallel import map_ordered
from edge.core.roi import Roi
from edge.core.timing import StageTimers
from edge.inference import loading
from edge.inference.network import NetworkDetector
from edge.pipeline.factory import create_pipeline
from edge.pipeline.inspection import InspectionPipeline
from edge.sources.image_files import read_image
from edge.tracking.confirmation import DEFAULT_MIN_SCORE

from ..dataset.images import LabelledImage, has_boxes
from .predictions import decode_multilabel_predictions
from .scores import EvaluationMetrics, compute_metrics
from .selection import ItemSelector, SelectionOptions
from .sizes import MeasuredSize, compare_sizes, list_uncut_polygons, summarize_size_errors

CURVE_MIN_SCORE = 0.001  # average precision needs the whole curve
DEFAULT_MAX_BOXES = 300  # in an image, as in Ultralytics; more where the labels are denser


def require_boxes(images: Sequence[LabelledImage]) -> None:
    if not has_boxes(images):
        raise InputError(f"None of the {len(images)} images to score has a box. Choose images that show items.")


class ModelEvaluator:
    def __init__(self, model: ModelConfig, *, use_full_score_range: bool = True, base: Config | None = None) -> None:
        """If `model` is `blobs`, its limits and the scale that they need are taken from `base`."""
        self.stages = StageTimers()
        self.notes: list[str] = []
        model_config = (
            model.model_copy(update={"least_score": CURVE_MIN_SCORE, "classes": ()}) if use_full_score_range else model
        )
        self._config = Config(model=model_config)
        if base and is_blobs_model(model.path):
            px_per_mm = base.camera.create_camera_model(1, 1).px_per_mm if base.camera.has_scale else None
            self._config = Config(model=model_config, blobs=base.blobs, camera=CameraConfig(px_per_mm=px_per_mm))
        self._detector = loading.open_detector(self._config, self.stages)
        self._network = self._detector if isinstance(self._detector, NetworkDetector) else None
        stated_min_score = self._network.spec.min_score if self._network else None
        self.min_score = model.least_score or stated_min_score or DEFAULT_MIN_SCORE

    def detect_objects(self, pixels: ImageArray) -> Detections:
        frame = Frame.from_image(pixels)
        return self._create_pipeline(frame).detect_objects(frame)

    def evaluate_images(
        self,
        images: Sequence[LabelledImage],
        names: Sequence[str],
        report: Callable[[float], None] = lambda _fraction: None,
        *,
        options: SelectionOptions | None = None,
        measure_sizes: bool = False,
    ) -> EvaluationMetrics:
        """Score the model on `images`, whose classes are `names`. `measure_sizes` applies to those with polygons."""
        require_boxes(images)
        selector = ItemSelector(names, self._detector.class_names, options or SelectionOptions())
        self.notes += selector.notes
        scored_images = list(map(selector.select_labels, images))
        if not has_boxes(scored_images):
            raise InputError("Every labelled item is ignored. Lower --min-size-px, or remove an --ignore-class.")
        max_boxes = max(DEFAULT_MAX_BOXES, *(3 * len(image.boxes) for image in images))
        detections: list[Detections] = []
        predictions: list[Detections] = []
        size_errors = []
        for index, pixels in enumerate(map_ordered(read_image, (image.path for image in images), worker_count=1)):
            report(index / len(images))
            boxes = self.detect_objects(pixels)
            # Multi-label decoding would report a box once for each of the merged classes.
            candidates = boxes if selector.merges_model_classes else self._get_predictions(pixels, boxes)
            for results, unselected in ((detections, boxes), (predictions, candidates)):
                selected = selector.select_detections(images[index], unselected)
                results.append(selected[np.arange(min(len(selected), max_boxes))])
            if measure_sizes and (polygons_px := list_uncut_polygons(scored_images[index])):
                size_errors += compare_sizes(polygons_px, self._measure_sizes(pixels, detections[-1]))
        metrics = compute_metrics(scored_images, detections, selector.class_names, self.min_score, predictions)
        summaries = summarize_size_errors(size_errors)
        return replace(metrics, sizes={name: summary._asdict() for name, summary in summaries.items()})

    def _create_pipeline(self, frame: Frame) -> InspectionPipeline:
        return create_pipeline(
            self._config, self._detector, (frame.width_px, frame.height_px), feature_names=["breadth_px"]
        )

    def _measure_sizes(self, pixels: ImageArray, detections: Detections) -> list[MeasuredSize]:
        frame = Frame.from_image(pixels)
        confident = detections[detections.scores >= self.min_score]
        observations = self._create_pipeline(frame).measure_still_detections(frame, confident)
        return list(map(MeasuredSize.from_observation, observations))

    def _get_predictions(self, pixels: ImageArray, detections: Detections) -> Detections:
        """Return the multi-label predictions for mAP, or `detections` unless a single-scale network needs NMS."""
        if (network := self._network) is None:
            return detections
        (letterbox, output), *coarser_passes = network.get_last_pass_outputs(
            Roi(0, 0, pixels.shape[1], pixels.shape[0])
        )
        if coarser_passes or not network.spec.layout.needs_nms:
            return detections
        return decode_multilabel_predictions(output, network.spec.layout, letterbox, CURVE_MIN_SCORE)
