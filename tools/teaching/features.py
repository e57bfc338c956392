"""The part of a classifier's graph that needs no fitting: the backbone, pooled statistics and patch features."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from edge.core.arrays import FloatArray, ImageArray
from edge.inference.backends.onnxruntime import load_onnxruntime
from edge.inference.classifier import convert_to_tensor

from .architectures import FeatureMap
from .backbone import Backbone
from .graph import INPUT_NAME, GraphBuilder

STRIDES = (4, 8, 16)  # of the stages in use. Deeper ones describe ImageNet's classes more than a surface
PATCH_STRIDE = 8
COLOUR_FEATURE_COUNT = 192
COLOUR_GRID_PX = 16
COLOUR_OFFSET = 0.05  # added before the logarithm, so that noise in dark pixels is not amplified
# From log RGB to lightness, red - green and green - blue, each scaled by the inverse of its kernel's bandwidth.
OPPONENT_MATRIX = np.array([[2 / 3, 2 / 3, 2 / 3], [8, -8, 0], [0, 6, -6]])
WINDOW_RAMP = 0.5
FEATURE_RADIUS = 1.1  # of the pooling window, in half crop sides
COLOUR_RADIUS = 0.9
VARIANCE_EPSILON = 1e-4
MAX_PCA_ROW_COUNT = 1200
COLOUR_WEIGHT = 1.5  # relative to the backbone's features, which outnumber the colour features
DEVIATION_FLOOR_RATIO = 0.1  # of the median, so that an almost constant feature is not amplified


def create_window(side_px: int, radius: float) -> FloatArray:
    """Return flat weights that fall from 1 in the centre to 0 at `radius`, where the background and neighbours are."""
    y, x = (np.indices((side_px, side_px)) + 0.5) * 2 / side_px - 1
    return np.asarray(np.clip((radius - np.hypot(x, y)) / WINDOW_RAMP, 0, 1).ravel())


def fit_standardisation(vectors: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the mean and the scale factor of each feature. `vectors` is (examples, views, features)."""
    deviations = vectors.std(axis=(0, 1))
    scales = 1 / (deviations + DEVIATION_FLOOR_RATIO * np.median(deviations) + 1e-6)
    scales[-COLOUR_FEATURE_COUNT:] *= COLOUR_WEIGHT
    return vectors.mean(axis=(0, 1)), scales


def compute_principal_axes(rows: FloatArray, max_count: int) -> tuple[FloatArray, FloatArray]:
    """Return the largest variances of a sample of centred `rows`, and their unit axes as columns."""
    sample = rows[np.random.default_rng(0).permutation(len(rows))[:MAX_PCA_ROW_COUNT]]
    variances, row_axes = np.linalg.eigh(sample @ sample.T / len(sample))
    variances = variances[-max_count:].clip(1e-4)  # a smaller one is rounding error, and its axis becomes short
    return variances, sample.T @ row_axes[:, -max_count:] / np.sqrt(len(sample) * variances)


class FeatureGraph:
    """`vector` is (batch, features): each channel's mean and spread, then a colour descriptor.

    `patches` is (batch, channels, positions), on a square grid of `patch_side_px`.
    """

    def __init__(self, backbone: Backbone, input_px: int) -> None:
        self.graph = graph = GraphBuilder(input_px)
        sides_px = [input_px // stride for stride in STRIDES]
        stages = [maps for maps in backbone.add_to_graph(graph) if maps[-1].side_px in sides_px]
        graph.prefix = "head"
        statistics = [tensor for maps in stages for source in maps[-2:] for tensor in self._add_statistics(source)]
        self.vector = graph.add_node("Concat", *statistics, self._add_colour_descriptor(), axis=1)
        self.patch_side_px = input_px // PATCH_STRIDE
        self.patches = self._add_patches([maps[-1] for maps in stages])

    def _apply_window(self, tensor: str, side_px: int, radius: float) -> str:
        window = create_window(side_px, radius)
        return self.graph.add_node("Mul", tensor, window / window.mean())

    def _add_mean(self, tensor: str) -> str:
        return self.graph.add_node("ReduceMean", tensor, axes=[2], keepdims=0)

    def _add_statistics(self, source: FeatureMap) -> tuple[str, str]:
        add_node = self.graph.add_node
        values = add_node("Reshape", source.tensor, [0, source.channel_count, -1])
        weighted = self._apply_window(values, source.side_px, FEATURE_RADIUS)
        mean, mean_square = self._add_mean(weighted), self._add_mean(add_node("Mul", weighted, values))
        variance = add_node("Relu", add_node("Sub", mean_square, add_node("Mul", mean, mean)))
        return mean, add_node("Sqrt", add_node("Add", variance, VARIANCE_EPSILON))

    def _add_colour_descriptor(self) -> str:
        """Add a smooth colour histogram, as random Fourier features. A backbone is trained to ignore fine tints."""
        add_node = self.graph.add_node
        cell_px = [self.graph.input_px // COLOUR_GRID_PX] * 2
        cells = add_node("AveragePool", INPUT_NAME, kernel_shape=cell_px, strides=cell_px)
        logarithms = add_node("Log", add_node("Add", add_node("Reshape", cells, [0, 3, -1]), COLOUR_OFFSET))
        generator = np.random.default_rng(0)
        frequencies = generator.normal(size=(COLOUR_FEATURE_COUNT, 3)) @ OPPONENT_MATRIX
        phases = generator.uniform(0, 2 * np.pi, (COLOUR_FEATURE_COUNT, 1))
        waves = add_node("Cos", add_node("Add", add_node("MatMul", frequencies, logarithms), phases))
        return self._add_mean(self._apply_window(waves, COLOUR_GRID_PX, COLOUR_RADIUS))

    def _add_patches(self, sources: Sequence[FeatureMap]) -> str:
        add_node = self.graph.add_node
        tensors = []
        for source in sources:
            ratio = self.patch_side_px / source.side_px
            if ratio < 1:
                tensors.append(add_node("AveragePool", source.tensor, kernel_shape=[2, 2], strides=[2, 2]))
            elif ratio == 1:
                tensors.append(source.tensor)
            else:
                tensors.append(add_node("Resize", source.tensor, "", [1.0, 1.0, ratio, ratio], mode="linear"))
        merged = add_node("Concat", *tensors, axis=1)
        smoothed = add_node("AveragePool", merged, kernel_shape=[3, 3], pads=[1] * 4)
        return add_node("Reshape", smoothed, [0, -1, self.patch_side_px**2])


class FeatureSession:
    """Computes `FeatureGraph.vector`, and optionally its patches, on one thread. Several threads may share it."""

    def __init__(self, features: FeatureGraph, *, with_patches: bool) -> None:
        outputs = {"vector": (features.vector, [None])}
        if with_patches:
            outputs["patches"] = (features.patches, [None, None])
        self._session = create_session(features.graph.create_model(outputs))

    def compute_features(self, crops: Sequence[ImageArray]) -> list[FloatArray]:
        """Return the outputs for `crops`. They run one by one, which keeps the activations in the CPU's cache."""
        results = [self._session.run(None, {INPUT_NAME: convert_to_tensor([crop])}) for crop in crops]
        return [np.concatenate(output) for output in zip(*results, strict=True)]


def create_session(model: onnx.ModelProto) -> Any:
    onnxruntime = load_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
