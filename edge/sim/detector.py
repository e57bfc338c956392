"""Opens a config's detector on a computer that may lack the board's GPU."""

import logging
from collections.abc import Callable
from typing import TypeVar

from edge.config.load import changed
from edge.config.schema import Machine
from edge.core.detections import Detector
from edge.core.errors import InputError
from edge.core.timing import StageTimers
from edge.inference import loading
from edge.inference.backends.tensorrt.device import GpuUnavailableError
from edge.inference.backends.tensorrt.engine_file import EngineFile

AnyMachine = TypeVar("AnyMachine", bound=Machine)
logger = logging.getLogger(__name__)


def open_detector_with_fallback(
    config: AnyMachine, stages: StageTimers | None = None, warn: Callable[[str], object] = logger.warning
) -> tuple[AnyMachine, Detector]:
    """Return the config in effect and its detector. Without a GPU, an engine is replaced by its source ONNX file."""
    try:
        return config, loading.open_detector(config, stages)
    except GpuUnavailableError as error:
        engine = EngineFile.read(loading.get_model_path(config))
        onnx_path = engine.find_source()
        if onnx_path is None:
            raise InputError(f"{error} To simulate on the CPU, put the engine's ONNX file beside it.") from error
        warn(f"{error} Simulating with {onnx_path.name} on the CPU instead.")
        config = changed(config, model={"path": onnx_path, **engine.get_preprocessing_settings()})
        return config, loading.open_detector(config, stages)
