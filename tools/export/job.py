"""A build: convert the model, validate it against the float model, and then write it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import onnx
from onnx import ModelProto

from edge.config.model import ModelConfig
from edge.core.arrays import FloatArray
from edge.core.errors import InputError
from edge.core.file_writing import write_atomically
from edge.inference.backends.onnxruntime import open_session
from edge.inference.backends.tensorrt.device import Gpu
from edge.inference.backends.tensorrt.engine_file import EngineBuildInfo, serialize_engine
from edge.inference.backends.tensorrt.runner import load_tensorrt
from edge.inference.diagnostics import CollapsedScoresError

from ..common.model_provenance import BUILD_DIGEST_KEY, compute_graph_digest
from . import graphs
from .agreement import ModelAgreement
from .images import BuildImages, create_simulated_images, select_user_images
from .int8 import quantise_model
from .plans import build_plan
from .references import ReferenceModel, Validation, open_reference_model


@dataclass(frozen=True)
class BuildResult:
    """The field names are keys of `edge build --json`."""

    agreement: ModelAgreement
    calibrated_on: int
    float_cpu_ms: float  # minimum inference time for one image, on this machine
    built_ms: float


@dataclass(frozen=True)
class BuildJob:
    source: Path
    output: Path
    precision: str
    for_tensorrt: bool
    images: Path | None
    config: ModelConfig  # input settings that override or complete the source's metadata

    def read_metadata(self) -> dict[str, str]:
        return dict(open_session(self.source, 1).get_modelmeta().custom_metadata_map)

    def run(self, on_progress: Callable[..., None]) -> BuildResult:
        metadata = self.read_metadata()
        reference = open_reference_model(self.source, metadata, self.config)
        model = onnx.load(self.source)
        self._validate_source(model, reference)
        gpu = Gpu() if self.for_tensorrt and load_tensorrt() else None  # fail before calibration, which takes minutes
        is_int8 = self.precision == "int8"
        build_images = (
            select_user_images(self.images, needs_calibration=is_int8) if self.images else create_simulated_images()
        )
        metadata = reference.complete_metadata(metadata)
        if is_int8:
            model = quantise_model(
                model,
                _generate_calibration_tensors(reference, build_images, on_progress),
                for_tensorrt=self.for_tensorrt,
            )
        with write_atomically(self.output) as temporary_path:
            if gpu:
                on_progress(0.5, "TensorRT is timing its kernels, which takes minutes")
                temporary_path.write_bytes(
                    serialize_engine(metadata, self._create_build_info(gpu), build_plan(gpu, model, reference))
                )
            else:
                onnx.helper.set_model_props(model, {**metadata, BUILD_DIGEST_KEY: compute_graph_digest(model)})
                onnx.save(model, temporary_path)
            on_progress(0.8, "checking")
            agreement, float_ms, built_ms = self._validate_result(temporary_path, reference, build_images)
        return BuildResult(agreement, build_images.calibration_count, round(float_ms, 2), round(built_ms, 2))

    def _validate_result(self, path: Path, reference: ReferenceModel, images: BuildImages) -> Validation:
        try:
            validation = reference.validate_built_model(
                path, images.read_validation_images, is_engine=self.for_tensorrt
            )
        except CollapsedScoresError:
            cause = "its scores have collapsed"
        else:
            if not validation.agreement.is_degraded:
                return validation
            cause = str(validation.agreement)
        remedy = "Calibrate on more images from the line" if self.precision == "int8" else "Run the ONNX model instead"
        raise InputError(f"The {self.precision} model failed validation, so nothing was written: {cause}. {remedy}.")

    def _validate_source(self, model: ModelProto, reference: ReferenceModel) -> None:
        remedy = "Export it again from the trained weights, without quantising: yolo export format=onnx opset=17"
        has_nms = "NonMaxSuppression" in graphs.get_operator_types(model)
        if self.for_tensorrt and has_nms and reference.layout and reference.layout.assembly == "yolov7_nms":
            raise InputError(
                f"The number of output rows of {self.source} depends on the image, and an engine needs a fixed one. "
                "Export it with --grid, and without --end2end."
            )
        if self.for_tensorrt and (counts := graphs.count_unsupported_operators(model)):
            operators = ", ".join(f"{name} ({count})" for name, count in counts.most_common())
            raise InputError(f"TensorRT cannot build these operators in {self.source}: {operators}. {remedy}")
        if self.precision == "int8" and graphs.get_operator_types(model) & (
            graphs.INTEGER_OPERATORS | graphs.QDQ_OPERATORS
        ):
            raise InputError(f"{self.source} is quantised already. {remedy}")
        if self.precision == "int8" and model.graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT16:
            raise InputError(f"{self.source} is in half precision, and INT8 starts from float32. {remedy}")
        if self.for_tensorrt and (violation := next(graphs.find_qdq_violations(model), None)):
            raise InputError(f"{self.source} is quantised in a way that TensorRT rejects: {violation}. {remedy}")

    def _create_build_info(self, gpu: Gpu) -> EngineBuildInfo:
        flag_values = {
            "--images": self.images and self.images.resolve(),
            "--channels": self.config.channels,
            "--layout": self.config.layout,
        }
        return EngineBuildInfo(
            tensorrt=load_tensorrt()[0].__version__,
            gpu=gpu.name,
            capability=gpu.capability,
            source=str(self.source.resolve()),
            precision=self.precision,
            flags=[word for flag, value in flag_values.items() if value for word in (flag, str(value))],
        )


def _generate_calibration_tensors(
    reference: ReferenceModel, build_images: BuildImages, on_progress: Callable[..., None]
) -> Iterator[FloatArray]:
    for index, image in enumerate(build_images.read_calibration_images()):
        on_progress(0.5 * index / build_images.calibration_count, "calibrating")
        yield from reference.prepare_tensors(image)
