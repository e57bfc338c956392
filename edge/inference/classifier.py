"""Image classifiers: those of `edge teach`, and Ultralytics' classification exports."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol

import cv2
import numpy as np

from edge.core.arrays import FloatArray, ImageArray
from edge.core.errors import InputError
from edge.inference.classifier_spec import read_classifier_spec

MAX_BATCH_SIZE = 8
PROBABILITY_SUM_TOLERANCE = 0.05  # covers FP16 and INT8 outputs


class BatchRunner(Protocol):
    """Runs a network on tensors in host memory. It may be called from several threads."""

    metadata: Mapping[str, str]
    input_shape: Sequence[int | str | None]

    def run_batch(self, tensor: FloatArray) -> list[FloatArray]:
        """Return the outputs for a float32 NCHW `tensor`. The probabilities come first."""


class _OnnxRunner:
    def __init__(self, path: Path, thread_count: int) -> None:
        from edge.inference.backends.onnxruntime import INPUT_TYPES, open_session

        self._session = open_session(path, thread_count)
        self._input, *other_inputs = self._session.get_inputs()
        if other_inputs or self._input.type not in INPUT_TYPES:
            raise InputError(f"The input of {path} is not one floating-point image. Make a classifier with edge teach.")
        self._input_type = INPUT_TYPES[self._input.type]
        self.metadata: Mapping[str, str] = self._session.get_modelmeta().custom_metadata_map
        self.input_shape: Sequence[int | str | None] = self._input.shape

    def run_batch(self, tensor: FloatArray) -> list[FloatArray]:
        return list(self._session.run(None, {self._input.name: tensor.astype(self._input_type, copy=False)}))


def convert_to_tensor(crops: Sequence[ImageArray]) -> FloatArray:
    """Convert BGR crops of one size to a classifier's input: float32 NCHW, RGB, from 0 to 1."""
    tensor: Any = cv2.dnn.blobFromImages(list(crops), 1 / 255, swapRB=True)
    return np.asarray(tensor)


class CropClassifier:
    """Classifies BGR crops whose side is `spec.input_px`. It is thread-safe."""

    def __init__(self, runner: BatchRunner) -> None:
        self._runner = runner
        self.spec = read_classifier_spec(runner.metadata, runner.input_shape)
        self.class_names = self.spec.class_names
        self._check_output()

    def compute_probabilities(self, crops: Sequence[ImageArray]) -> FloatArray:
        """Return an array of shape (crop count, class count) for one or more `crops`."""
        return self.compute_outputs(crops)[0]

    def compute_outputs(self, crops: Sequence[ImageArray]) -> list[FloatArray]:
        """Return the probabilities and, from an anomaly classifier, heat maps on which 1 is the threshold."""
        batch_size = self.spec.fixed_batch_size or MAX_BATCH_SIZE
        batches = []
        for start in range(0, len(crops), batch_size):
            batch = list(crops[start : start + batch_size])
            if self.spec.fixed_batch_size:
                batch += batch[:1] * (batch_size - len(batch))
            batches.append(self._runner.run_batch(convert_to_tensor(batch)))
        return [np.concatenate(output, dtype=float)[: len(crops)] for output in zip(*batches, strict=True)]

    def _check_output(self) -> None:
        """Run a gray crop, which also warms up the backend, and check that the output is a distribution."""
        crop = np.full((self.spec.input_px, self.spec.input_px, 3), 128, np.uint8)
        output = self.compute_probabilities([crop])
        if output.shape != (1, len(self.class_names)):
            raise InputError(
                f"its output {list(output.shape)} does not match {len(self.class_names)} classes. Export it again."
            )
        if not (output.min() >= 0 and abs(output.sum() - 1) <= PROBABILITY_SUM_TOLERANCE):
            raise InputError("its outputs are not probabilities. Export it with its softmax layer.")


def open_classifier(path: Path, thread_count: int = 1) -> CropClassifier:
    """Load an ONNX file or an engine. The result is cached until the file changes: each photo has its own pipeline."""
    if not path.is_file():
        raise InputError(f"There is no classifier at {path}. Check the path, or make one with `edge teach`.")
    status = path.stat()
    return _load_classifier(path, thread_count, (status.st_dev, status.st_ino, status.st_mtime_ns, status.st_size))


@lru_cache(4)
def _load_classifier(path: Path, thread_count: int, _file_version: tuple[int, ...]) -> CropClassifier:
    from edge.inference.loading import is_engine_file
    from edge.inference.network import add_error_context

    runner: BatchRunner
    if is_engine_file(path):
        from edge.inference.backends.tensorrt.batch_runner import EngineBatchRunner

        runner = EngineBatchRunner(path)
    else:
        runner = _OnnxRunner(path, thread_count)
    with add_error_context(path):
        return CropClassifier(runner)
