"""Builds timm's convolutional networks as ONNX graphs straight from their weights, so that teaching needs no torch.

The layers' shapes come from the weights. Only strides and activations are stated here.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import count, takewhile
from typing import NamedTuple

import numpy as np

from edge.core.arrays import FloatArray

from .graph import GraphBuilder

BATCH_NORM_EPSILON = 1e-5


class FeatureMap(NamedTuple):
    tensor: str
    channel_count: int
    side_px: int


class LayerBuilder:
    """Adds layers to `graph`. A layer is named by the prefix of its keys in `weights`."""

    def __init__(self, graph: GraphBuilder, weights: Mapping[str, FloatArray]) -> None:
        self.graph = graph
        self._weights = weights

    def has_layer(self, name: str) -> bool:
        return any(key.startswith(f"{name}.") for key in self._weights)

    def list_blocks(self, stage: str) -> list[str]:
        return list(takewhile(self.has_layer, (f"{stage}.{index}" for index in count())))

    def add_convolution(
        self, source: FeatureMap, name: str, batch_norm: str | None, activation: str | None = None, stride: int = 1
    ) -> FeatureMap:
        """Add a convolution with its batch normalisation folded in."""
        kernel: FloatArray = self._weights[f"{name}.weight"].astype(np.float32)
        if batch_norm:
            scale, shift, mean, variance = (
                self._weights[f"{batch_norm}.{key}"].astype(np.float32)
                for key in ("weight", "bias", "running_mean", "running_var")
            )
            gain = scale / np.sqrt(variance + BATCH_NORM_EPSILON)
            kernel, bias = kernel * gain[:, None, None, None], shift - mean * gain
        else:
            bias = self._weights[f"{name}.bias"].astype(np.float32)
        tensor = self.graph.add_node(
            "Conv",
            source.tensor,
            kernel,
            bias,
            kernel_shape=kernel.shape[2:],
            strides=[stride] * 2,
            pads=[kernel.shape[2] // 2] * 4,
            group=source.channel_count // kernel.shape[1],
        )
        return FeatureMap(self.add_activation(tensor, activation), len(kernel), -(-source.side_px // stride))

    def add_activation(self, tensor: str, activation: str | None) -> str:
        add_node = self.graph.add_node
        if activation == "HardSigmoid":  # ONNX's default slope is 0.2, and torch's is 1/6
            return add_node(activation, tensor, alpha=1 / 6, beta=0.5)
        if activation in ("Swish", "HardSwish"):
            return add_node("Mul", tensor, self.add_activation(tensor, activation.replace("Swish", "Sigmoid")))
        return add_node(activation, tensor) if activation else tensor

    def add_shortcut(self, source: FeatureMap, result: FeatureMap) -> FeatureMap:
        """Return the sum of the two maps if they have one shape, and otherwise `result`."""
        if source[1:] != result[1:]:
            return result
        return result._replace(tensor=self.graph.add_node("Add", source.tensor, result.tensor))

    def add_squeeze_excitation(self, source: FeatureMap, name: str, activation: str, gate: str) -> FeatureMap:
        if not self.has_layer(name):
            return source
        means = FeatureMap(self.graph.add_node("GlobalAveragePool", source.tensor), source.channel_count, 1)
        reduced = self.add_convolution(means, f"{name}.conv_reduce", None, activation)
        gates = self.add_convolution(reduced, f"{name}.conv_expand", None, gate)
        return source._replace(tensor=self.graph.add_node("Mul", source.tensor, gates.tensor))


def _build_resnet(layers: LayerBuilder, image: FeatureMap) -> Iterator[list[FeatureMap]]:
    stem = layers.add_convolution(image, "conv1", "bn1", "Relu", 2)
    pooled = layers.graph.add_node("MaxPool", stem.tensor, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    current = FeatureMap(pooled, stem.channel_count, -(-stem.side_px // 2))
    for stage in range(1, 5):
        maps = []
        for index, block in enumerate(layers.list_blocks(f"layer{stage}")):
            stride = 2 if stage > 1 and index == 0 else 1
            strides = (1, stride, 1) if layers.has_layer(f"{block}.conv3") else (stride, 1)
            result = current
            for number, layer_stride in enumerate(strides, 1):
                activation = "Relu" if number < len(strides) else None
                names = f"{block}.conv{number}", f"{block}.bn{number}"
                result = layers.add_convolution(result, *names, activation, layer_stride)
            if layers.has_layer(f"{block}.downsample"):
                current = layers.add_convolution(
                    current, f"{block}.downsample.0", f"{block}.downsample.1", None, stride
                )
            result = layers.add_shortcut(current, result)
            current = result._replace(tensor=layers.add_activation(result.tensor, "Relu"))
            maps.append(current)
        yield maps


def _build_inverted_residual_network(
    layers: LayerBuilder,
    image: FeatureMap,
    *,
    strides: Sequence[int],
    activation: str,
    relu_stage_count: int = 0,
    excitation: tuple[str, str] = ("Relu", "HardSigmoid"),
) -> Iterator[list[FeatureMap]]:
    """Build MobileNetV3 or EfficientNet. The first `relu_stage_count` stages use ReLU in place of `activation`."""
    current = layers.add_convolution(image, "conv_stem", "bn1", activation, 2)
    for stage, stage_stride in enumerate(strides):
        stage_activation = "Relu" if stage < relu_stage_count else activation
        maps = []
        for index, block in enumerate(layers.list_blocks(f"blocks.{stage}")):
            batch_norms = (f"{block}.bn{number}" for number in count(1))
            is_expanding = layers.has_layer(f"{block}.conv_pwl")
            result = current
            if is_expanding:
                result = layers.add_convolution(result, f"{block}.conv_pw", next(batch_norms), stage_activation)
            stride = 1 if index else stage_stride
            result = layers.add_convolution(result, f"{block}.conv_dw", next(batch_norms), stage_activation, stride)
            maps.append(result)
            result = layers.add_squeeze_excitation(result, f"{block}.se", *excitation)
            projection = f"{block}.conv_pwl" if is_expanding else f"{block}.conv_pw"
            current = layers.add_shortcut(current, layers.add_convolution(result, projection, next(batch_norms)))
        yield [*maps, current]


def _build_mobilenet_v4(layers: LayerBuilder, image: FeatureMap) -> Iterator[list[FeatureMap]]:
    current = layers.add_convolution(image, "conv_stem", "bn1", "Relu", 2)
    for stage in range(4):
        maps = []
        for index, block in enumerate(layers.list_blocks(f"blocks.{stage}")):
            stride = 1 if index else 2
            if layers.has_layer(f"{block}.conv"):
                current = layers.add_convolution(current, f"{block}.conv", f"{block}.bn1", "Relu", stride)
                maps += [current] if stride > 1 else []
                continue
            result = current
            for part, activation in (("dw_start", None), ("pw_exp", "Relu"), ("dw_mid", "Relu"), ("pw_proj", None)):
                if part == "pw_proj":
                    maps.append(result)
                if layers.has_layer(name := f"{block}.{part}"):
                    part_stride = stride if part == "dw_mid" else 1
                    result = layers.add_convolution(result, f"{name}.conv", f"{name}.bn", activation, part_stride)
            current = layers.add_shortcut(current, result)
        yield [*maps, current]


# By timm's name. Each yields one list per stage: an activation from each block, ending with the stage's output.
ARCHITECTURES: dict[str, Callable[[LayerBuilder, FeatureMap], Iterator[list[FeatureMap]]]] = {
    "efficientnet_b0": partial(
        _build_inverted_residual_network,
        strides=(1, 2, 2, 2, 1, 2, 1),
        activation="Swish",
        excitation=("Swish", "Sigmoid"),
    ),
    "mobilenetv3_large_100": partial(
        _build_inverted_residual_network, strides=(1, 2, 2, 2, 1, 2), activation="HardSwish", relu_stage_count=3
    ),
    "mobilenetv3_small_100": partial(
        _build_inverted_residual_network, strides=(2, 2, 2, 1, 2), activation="HardSwish", relu_stage_count=2
    ),
    "mobilenetv4_conv_small": _build_mobilenet_v4,
    **dict.fromkeys(("resnet18", "resnet34", "resnet50"), _build_resnet),
}
