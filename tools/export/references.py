"""The float model of a build, as a detector or a classifier: its input tensors, and the comparison with the result."""

import json
import os
import timeit
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol

from edge.config.model import ModelConfig
from edge.core.arrays import FloatArray, ImageArray
from edge.core.detections import MIN_CANDIDATE_SCORE
from edge.core.frame import Frame
from edge.core.roi import Roi
from edge.core.timing import StageTimers
from edge.inference.backends.onnxruntime import CpuDetector
from edge.inference.backends.tensorrt.batch_runner import EngineBatchRunner
from edge.inference.backends.tensorrt.detector import GpuDetector
from edge.inference.classifier import MAX_BATCH_SIZE, CropClassifier, convert_to_tensor, open_classifier
from edge.inference.classifier_locator import frame_photo
from edge.inference.classifier_spec import is_classifier_metadata
from edge.inference.layouts import OutputLayout
from edge.inference.metadata import METADATA_FORMAT
from edge.inference.scales import MAX_INPUT_PX

from .agreement import ModelAgreement, compare_detectors, compare_probabilities
from .images import BuildImage, ImageReader

TIMED_CALLS = 3
OPTIMAL_INPUT_PX = (640, 480)  # a dynamic engine is tuned for this width and height
ProfileShapes = list[tuple[int, ...]]  # the minimum, optimal and maximum input shape of a dynamic engine


class Validation(NamedTuple):
    agreement: ModelAgreement
    float_ms: float  # minimum inference time for one image
    built_ms: float


class ReferenceModel(Protocol):
    @property
    def layout(self) -> OutputLayout | None: ...

    def get_profile_shapes(self) -> ProfileShapes: ...

    def complete_metadata(self, metadata: dict[str, str]) -> dict[str, str]:
        """Return the source's `metadata` plus the resolved settings, so that the built model needs no flags."""

    def prepare_tensors(self, image: BuildImage) -> list[FloatArray]:
        """Return the input tensors that the runtime makes from `image`."""

    def validate_built_model(self, path: Path, read_images: ImageReader, *, is_engine: bool) -> Validation: ...


def open_reference_model(path: Path, metadata: Mapping[str, str], config: ModelConfig) -> ReferenceModel:
    return ReferenceClassifier(path) if is_classifier_metadata(metadata) else ReferenceDetector(path, config)


class ReferenceDetector:
    def __init__(self, path: Path, config: ModelConfig) -> None:
        self._settings = {"threads": os.cpu_count(), "least_score": MIN_CANDIDATE_SCORE}
        self._stages = StageTimers()
        self._detector = CpuDetector(path, config.model_copy(update=self._settings), stages=self._stages)
        self._spec = self._detector.spec
        self.layout = self._spec.layout

    def get_profile_shapes(self) -> ProfileShapes:
        spec = self._spec
        if spec.fixed_size_px:
            sizes_px = [spec.fixed_size_px] * 3
        elif spec.item_size_range_px:
            sizes_px = [(spec.stride_px, spec.stride_px), OPTIMAL_INPUT_PX, (MAX_INPUT_PX, MAX_INPUT_PX)]
        else:
            side_px = -(-spec.trained_side_px // spec.stride_px) * spec.stride_px
            if spec.layout.needs_nms:
                min_side_px = spec.stride_px
            elif spec.layout.is_detr:
                min_side_px = side_px
            else:
                min_side_px = min(side_px, 128)  # a head that selects its top 300 needs at least 300 grid cells
            sizes_px = [(min_side_px, min_side_px), (side_px, side_px), (side_px, side_px)]
        return [spec.get_input_shape(*size_px) for size_px in sizes_px]

    def complete_metadata(self, metadata: dict[str, str]) -> dict[str, str]:
        spec = self._spec
        edge_metadata = {
            **json.loads(metadata.get("edge", "{}")),
            "format": METADATA_FORMAT,
            "channels": spec.input_name,
            "rebuild": spec.reconstruction_order,
            "channel_order": spec.channel_order,
            "layout": spec.layout.name,
        }
        return {**metadata, "names": repr(dict(enumerate(spec.class_names))), "edge": json.dumps(edge_metadata)}

    def prepare_tensors(self, image: BuildImage) -> list[FloatArray]:
        return self._detector.prepare_tensors(image.frame, _get_full_roi(image.frame))

    def validate_built_model(self, path: Path, read_images: ImageReader, *, is_engine: bool) -> Validation:
        built_stages = StageTimers()
        config = ModelConfig().model_copy(update=self._settings)
        built = (GpuDetector if is_engine else CpuDetector)(path, config, stages=built_stages)
        agreement = compare_detectors(self._detector, built, (image.frame for image in read_images()))
        frame = next(read_images()).frame
        for detector in (self._detector, built) * TIMED_CALLS:
            detector.detect_objects(frame, _get_full_roi(frame))
        times_s = [min(list(stages.inference.samples_s)[-TIMED_CALLS:]) for stages in (self._stages, built_stages)]
        return Validation(agreement, *(1000 * time_s for time_s in times_s))


class ReferenceClassifier:
    """Each image of its build shows one item."""

    layout = None

    def __init__(self, path: Path) -> None:
        self._classifier = open_classifier(path)
        self._spec = self._classifier.spec

    def get_profile_shapes(self) -> ProfileShapes:
        batch_sizes = [self._spec.fixed_batch_size or size for size in (1, MAX_BATCH_SIZE // 2, MAX_BATCH_SIZE)]
        return [(batch_size, 3, self._spec.input_px, self._spec.input_px) for batch_size in batch_sizes]

    def complete_metadata(self, metadata: dict[str, str]) -> dict[str, str]:
        return metadata

    def prepare_tensors(self, image: BuildImage) -> list[FloatArray]:
        return [convert_to_tensor([self._crop_item(image)] * (self._spec.fixed_batch_size or 1))]

    def validate_built_model(self, path: Path, read_images: ImageReader, *, is_engine: bool) -> Validation:
        classifiers = self._classifier, CropClassifier(EngineBatchRunner(path)) if is_engine else open_classifier(path)
        crops = list(map(self._crop_item, read_images()))
        agreement = compare_probabilities(*(classifier.compute_probabilities(crops) for classifier in classifiers))
        return Validation(agreement, *(_time_call_ms(each.compute_probabilities, crops[:1]) for each in classifiers))

    def _crop_item(self, image: BuildImage) -> ImageArray:
        return frame_photo(image.frame.get_bgr(), self._spec.framing, self._spec.input_px, image.file_name)


def _get_full_roi(frame: Frame) -> Roi:
    return Roi(0, 0, frame.width_px, frame.height_px)


def _time_call_ms(classify: Callable[[list[ImageArray]], FloatArray], crops: list[ImageArray]) -> float:
    """Return the minimum duration of TIMED_CALLS calls."""
    return 1000 * min(timeit.repeat(partial(classify, crops), number=1, repeat=TIMED_CALLS))
