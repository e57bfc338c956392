"""Opens a config's model with the backend for its file type."""

import hashlib
from importlib import resources
from pathlib import Path

import numpy as np

from edge.config import timing_budget
from edge.config.bundled import BLOBS_MODEL_NAME, is_blobs_model
from edge.config.camera import LineCameraConfig
from edge.config.schema import Config, Machine, ShelfMachine
from edge.core.detections import Detector
from edge.core.errors import InputError
from edge.core.frame import Frame
from edge.core.timing import StageTimers
from edge.inference.backends.onnxruntime import CpuDetector
from edge.inference.backends.tensorrt.engine_file import EngineFile
from edge.inference.network import NetworkDetector, add_error_context
from edge.inference.spec import read_class_names

ENGINE_SUFFIXES = (".engine", ".plan", ".trt")
BLOB_CLASS_NAME = "item"


def get_model_path(config: Config) -> Path:
    """Return `model.path`, or the path of the bundled model."""
    return config.model.path or Path(str(resources.files("edge.engines") / "mushroom.onnx"))


def require_model_path(config: Config) -> Path:
    """Return `get_model_path(config)`. Raises InputError if that is not a file."""
    path = get_model_path(config)
    if is_blobs_model(path):
        raise InputError("`blobs` is blob analysis, and this command needs a network. Give an ONNX file.")
    if not path.is_file():
        raise InputError(f"There is no model at {path}. Check the path, or use `blobs`, which needs no file.")
    return path


def describe_model(config: Config) -> dict[str, str]:
    """Return the model's `file` name and `sha256`, as a journal records them. For `blobs` the digest is empty."""
    path = get_model_path(config)
    if is_blobs_model(path):
        return {"file": BLOBS_MODEL_NAME, "sha256": ""}
    return {"file": path.name, "sha256": hashlib.sha256(path.read_bytes()).hexdigest()}


def is_engine_file(path: Path) -> bool:
    return path.suffix.lower() in ENGINE_SUFFIXES


def open_detector(config: Config, stages: StageTimers | None = None) -> Detector:
    """Load the model. With a line's camera, the network's input is scaled for the size range of the line's items."""
    if is_blobs_model(config.model.path):
        return _create_blob_detector(config, stages)
    path = require_model_path(config)
    size_range_px = _compute_item_size_range_px(config)
    if is_engine_file(path):
        from edge.inference.backends.tensorrt.detector import GpuDetector

        detector: GpuDetector | CpuDetector = GpuDetector(path, config.model, size_range_px, stages)
    else:
        detector = CpuDetector(path, config.model, size_range_px, stages)
    if isinstance(config, ShelfMachine):
        detector.enable_low_score_detections()
    return detector


def load_class_names(config: Config) -> tuple[str, ...]:
    """Return the model's class names, after checking the model as far as is possible without a GPU."""
    return check_model(config)[0]


def check_model(config: Config) -> tuple[tuple[str, ...], str | None]:
    """Check the model as far as is possible without a GPU. Return its class names and any scale warning."""
    if is_engine_file(path := get_model_path(config)):
        with add_error_context(require_model_path(config)):
            return read_class_names(EngineFile.read(path).metadata, config.model), None
    detector = open_detector(config)
    return detector.class_names, get_scale_warning(config, detector) if isinstance(config, Machine) else None


def get_scale_warning(config: Machine, detector: Detector) -> str | None:
    """Return a warning if items reach the network at another size than it was trained on."""
    return detector.get_scale_warning(config.camera.roi) if isinstance(detector, NetworkDetector) else None


def warm_up_detector(config: Machine, detector: Detector) -> None:
    """Run inference on a black frame, so that compilation and allocation finish before the belt moves."""
    image = np.zeros((config.camera.height_px, config.camera.width_px), np.uint8)
    for _ in range(2):  # onnxruntime plans its memory on the second run
        detector.detect_objects(Frame.from_image(image), config.camera.roi)


def _create_blob_detector(config: Config, stages: StageTimers | None) -> Detector:
    from edge.inference.blobs.detector import BlobDetector

    class_name, *other_names = config.model.class_names or (BLOB_CLASS_NAME,)
    if other_names or any(name.casefold() != class_name.casefold() for name in config.model.classes):
        raise InputError(
            f"`blobs` has one class, {class_name!r}. Remove --class and model.classes, and give at most one name in "
            "model.class_names. To tell kinds of item apart, add a classifier from `edge teach`."
        )
    camera = config.camera
    size_range_px = _compute_item_size_range_px(config)
    return BlobDetector(
        config.blobs,
        class_name,
        px_per_mm=camera.create_camera_model(1, 1).px_per_mm if camera.has_scale else None,
        min_item_px=size_range_px[0] if size_range_px else None,
        learns_belt=not isinstance(config, ShelfMachine),  # a shelf's items do not move
        stages=stages,
    )


def _compute_item_size_range_px(config: Config) -> tuple[float, float] | None:
    camera, items = config.camera, config.items
    if not isinstance(camera, LineCameraConfig):
        return None
    min_px, max_px = (
        size_mm * camera.camera_model.px_per_mm / timing_budget.compute_depth_ratio(camera, items, size_mm)
        for size_mm in (items.smallest_mm, items.largest_mm)
    )
    return min_px, max_px
