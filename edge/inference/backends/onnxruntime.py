"""Detection on the CPU, with onnxruntime."""

import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from edge.config.model import ModelConfig
from edge.core.arrays import FloatArray
from edge.core.detections import Detections
from edge.core.errors import InputError
from edge.core.frame import Frame
from edge.core.roi import Roi
from edge.core.timing import StageTimers
from edge.inference.candidates import assemble_rows, read_pass_output
from edge.inference.layout_selection import OutputProbe
from edge.inference.layouts import get_static_size, sort_output_names
from edge.inference.network import NetworkDetector, add_error_context
from edge.inference.preflight import check_onnxruntime_loads
from edge.inference.spec import ModelSpec, find_image_axes, read_model_spec
from edge.preprocessing.letterbox import Preprocessor

INPUT_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}
_DETECTOR_INPUT_TYPES = {**INPUT_TYPES, "tensor(uint8)": np.uint8}
PROBE_SIDE_PX = 320  # gives enough grid cells for a head that selects its top 300


class CpuDetector(NetworkDetector):
    """Runs an ONNX model with onnxruntime's CPU execution provider."""

    def __init__(
        self,
        path: Path,
        config: ModelConfig,
        item_px: tuple[float, float] | None = None,
        stages: StageTimers | None = None,
    ) -> None:
        self._session = open_session(path, config.threads)
        self._input = self._session.get_inputs()[0]
        output_shapes = {output.name: output.shape for output in self._session.get_outputs()}
        self._output_names = sort_output_names(output_shapes)
        with add_error_context(path):
            if len(self._session.get_inputs()) != 1 or self._input.type not in _DETECTOR_INPUT_TYPES:
                raise InputError("its input is not one float or uint8 image. Export it with: yolo export format=onnx")
            self._input_type = _DETECTOR_INPUT_TYPES[self._input.type]
            output_shape, *other_output_shapes = (output_shapes[name] for name in self._output_names)
            spec = read_model_spec(
                self._session.get_modelmeta().custom_metadata_map,
                self._input.shape,
                output_shape,
                config,
                other_output_shapes=other_output_shapes,
                has_byte_input=self._input_type is np.uint8,
                probe_outputs=self._probe_outputs,
            )
        super().__init__(spec, config, item_px, stages)
        self._preprocessor = Preprocessor(spec, self._input_type)
        self._last_rows: list[FloatArray] = []

    def detect_objects(self, frame: Frame, roi: Roi) -> Detections:
        with self._stages.reconstruction:
            tensors = self.prepare_tensors(frame, roi)
        with self._stages.inference:
            pass_tensors = [self._run_session(tensor) for tensor in tensors]
        with self._stages.decoding:
            layout = self.spec.layout
            self._last_rows = [assemble_rows(outputs, layout) for outputs in pass_tensors]
            pass_outputs = []
            for outputs, rows in zip(pass_tensors, self._last_rows, strict=True):
                self._check_output(rows.shape)
                pass_outputs.append(read_pass_output(outputs, layout, rows, self._score_threshold))
            return self._decode_outputs(frame, roi, pass_outputs)

    def prepare_tensors(self, frame: Frame, roi: Roi) -> list[FloatArray]:
        """Return the input tensor of each pass. The tensors are valid until the next call."""
        return [self._preprocessor.prepare_tensor(frame, letterbox) for _, letterbox in self._get_passes(roi)]

    def _get_last_outputs(self) -> list[FloatArray]:
        return self._last_rows

    def _run_diagnostic_pass(self, frame: Frame, roi: Roi, spec: ModelSpec) -> FloatArray:
        tensor = Preprocessor(spec, self._input_type).prepare_tensor(frame, self._get_passes(roi)[0][1])
        return assemble_rows(self._run_session(tensor), spec.layout)

    def _run_session(self, tensor: FloatArray) -> list[FloatArray]:
        try:
            return list(self._session.run(self._output_names, {self._input.name: tensor}))
        except Exception as error:
            _, height_px, width_px = (tensor.shape[axis] for axis in find_image_axes(self._input.shape))
            raise InputError(
                f"The model fails on a {width_px}x{height_px} input ({_get_error_reason(error)}). "
                "Try another model.input_px."
            ) from error

    def _probe_outputs(self) -> OutputProbe:
        """Run the model on a black image."""
        shape = [1, 1, 1, 1]
        axes = find_image_axes(self._input.shape)
        for axis, default_size in zip(axes, (3, PROBE_SIDE_PX, PROBE_SIDE_PX), strict=True):
            shape[axis] = get_static_size(self._input.shape[axis]) or default_size
        return OutputProbe((shape[axes[2]], shape[axes[1]]), self._run_session(np.zeros(shape, self._input_type)))


def load_onnxruntime() -> ModuleType:
    """Import onnxruntime with telemetry disabled."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, as the library loads
    if "onnxruntime" not in sys.modules:
        check_onnxruntime_loads()
    import onnxruntime

    return onnxruntime  # type: ignore[no-any-return]


def open_session(path: Path, thread_count: int | None) -> Any:
    onnxruntime = load_onnxruntime()
    options = onnxruntime.SessionOptions()
    # Reserve one core for the control thread.
    options.intra_op_num_threads = thread_count or max(1, min(4, (os.cpu_count() or 1) - 1))
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.log_severity_level = 4
    try:
        return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    except Exception as error:
        reason = _get_error_reason(error)
        remedy = "Export one: yolo export format=onnx"
        if "EfficientNMS" in reason:
            remedy = "Export it without that plugin: YOLOv7 with --grid alone, or YOLOv9 with --include onnx."
        raise InputError(f"{path} is not a usable ONNX model ({reason}). {remedy}") from error


def _get_error_reason(error: Exception) -> str:
    """Return the message without its leading status codes. onnxruntime's exceptions have no common base class."""
    return str(error).rpartition(" : ")[2].strip()
