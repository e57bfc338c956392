# mypy: allow-subclassing-any, disable-error-code="import-not-found,import-untyped"
"""Layers from the papers that Ultralytics lacks. Each constructor takes (in_channels, out_channels, stride, ...).

Class and attribute names are stored in checkpoints, so they must not be renamed.
"""

import torch
from torch import Tensor, nn
from torchvision.models import mobilenetv3, shufflenetv2
from ultralytics.nn.modules import C3, C2f, Conv, DWConv, SpatialAttention


class Separable(nn.Sequential):
    """A depthwise convolution, then a pointwise one."""

    def __init__(self, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__(DWConv(in_channels, in_channels, 3, stride), Conv(in_channels, out_channels))


class LSKA(nn.Module):
    """Large separable kernel attention (Lau et al., 2024), with a kernel of 11 and a dilation of 2."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.attention = nn.Sequential(
            nn.Conv2d(channels, channels, (1, 3), padding=(0, 1), groups=channels),
            nn.Conv2d(channels, channels, (3, 1), padding=(1, 0), groups=channels),
            nn.Conv2d(channels, channels, (1, 5), padding=(0, 4), dilation=(1, 2), groups=channels),
            nn.Conv2d(channels, channels, (5, 1), padding=(4, 0), dilation=(2, 1), groups=channels),
            nn.Conv2d(channels, channels, 1),
        )

    def forward(self, features: Tensor) -> Tensor:
        return features * self.attention(features)


class C2fLSKA(C2f):
    def __init__(self, in_channels: int, out_channels: int, _stride: int) -> None:
        super().__init__(in_channels, out_channels)
        self.m = nn.ModuleList([LSKA(self.c)])


class GSConv(nn.Module):
    """Half the channels from a dense convolution and half from a depthwise one, interleaved (Li et al., 2022)."""

    def __init__(
        self, in_channels: int, out_channels: int, stride: int, kernel_size: int = 3, use_activation: bool = True
    ) -> None:
        super().__init__()
        self.dense = Conv(in_channels, out_channels // 2, kernel_size, stride, act=use_activation)
        self.depthwise = DWConv(out_channels // 2, out_channels // 2, 5, act=use_activation)

    def forward(self, features: Tensor) -> Tensor:
        dense = self.dense(features)
        return torch.stack([dense, self.depthwise(dense)], 2).flatten(1, 2)


class GSBottleneck(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.main = nn.Sequential(GSConv(channels, channels, 1, 1), GSConv(channels, channels, 1, use_activation=False))
        self.shortcut = Conv(channels, channels, act=False)

    def forward(self, features: Tensor) -> Tensor:
        return self.main(features) + self.shortcut(features)


class VoVGSCSP(C3):
    def __init__(self, in_channels: int, out_channels: int, _stride: int) -> None:
        super().__init__(in_channels, out_channels)
        self.m = GSBottleneck(out_channels // 2)


class CBAM(nn.Module):
    """Convolutional block attention (Woo et al., 2018). Ultralytics' CBAM omits the max pool and the hidden layer."""

    def __init__(self, channels: int, reduction: int = 16) -> None:
        super().__init__()
        hidden_channels = channels // reduction
        self.shared = nn.Sequential(
            nn.Conv2d(channels, hidden_channels, 1), nn.ReLU(), nn.Conv2d(hidden_channels, channels, 1)
        )
        self.spatial = SpatialAttention(7)

    def forward(self, features: Tensor) -> Tensor:
        mean = features.mean((2, 3), keepdim=True)
        peak = features.amax((2, 3), keepdim=True)
        return self.spatial(features * (self.shared(mean) + self.shared(peak)).sigmoid())


class C3CBAM(C3):
    """C3 followed by CBAM, as one layer so that the parameter names of a stock YOLOv5 still match."""

    def __init__(self, in_channels: int, out_channels: int, _stride: int) -> None:
        super().__init__(in_channels, out_channels)
        self.attention = CBAM(out_channels)

    def forward(self, features: Tensor) -> Tensor:
        return self.attention(super().forward(features))


class EMA(nn.Module):
    """Efficient multi-scale attention (Ouyang et al., 2023)."""

    def __init__(self, channels: int, _out_channels: int, _stride: int, groups: int = 8) -> None:
        super().__init__()
        self.channels = channels
        self.width = channels // groups
        self.strips = nn.Conv2d(self.width, self.width, 1)
        self.local = nn.Conv2d(self.width, self.width, 3, padding=1)
        self.norm = nn.InstanceNorm2d(self.width, affine=True)

    def forward(self, features: Tensor) -> Tensor:
        height, width = features.shape[2:]
        grouped = features.reshape(-1, self.width, height, width)
        rows, columns = (self.strips(grouped.mean(axis, keepdim=True)).sigmoid() for axis in (3, 2))
        global_features = self.norm(grouped * rows * columns)
        local_features = self.local(grouped)
        weights = (
            _compute_channel_weights(global_features) * local_features
            + _compute_channel_weights(local_features) * global_features
        )
        return (grouped * weights.sum(1, keepdim=True).sigmoid()).reshape(-1, self.channels, height, width)


def _compute_channel_weights(features: Tensor) -> Tensor:
    return features.mean((2, 3), keepdim=True).softmax(1)


class MobileBlock(mobilenetv3.InvertedResidual):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        stride: int,
        kernel_size: int,
        expanded_channels: int,
        use_squeeze_excitation: bool,
        activation: str,
    ) -> None:
        config = mobilenetv3.InvertedResidualConfig(
            in_channels, kernel_size, expanded_channels, out_channels, use_squeeze_excitation, activation, stride, 1, 1
        )
        super().__init__(config, nn.BatchNorm2d)


BLOCKS = {
    **{block.__name__: block for block in (Separable, C2fLSKA, GSConv, VoVGSCSP, C3CBAM, EMA, MobileBlock)},
    "ShuffleUnit": shufflenetv2.InvertedResidual,
}
