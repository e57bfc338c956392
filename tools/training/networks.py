# mypy: allow-subclassing-any
"""Construction of a network by name.

The project's networks are YAML files in `engines`, in Ultralytics' format with three additions: the layers of `blocks`,
whose arguments start with output channels and stride; `box_loss`; and `coupled_head`.
"""

from collections.abc import Sequence
from copy import deepcopy
from importlib import resources
from typing import Any

import yaml
from torch import nn
from ultralytics.nn.tasks import DetectionModel, RTDETRDetectionModel

from .blocks import BLOCKS
from .losses import SwappedBoxLoss
from .recipe import DETR_NETWORK, STOCK_NETWORKS


class PaperModel(DetectionModel):
    """A detection model with custom layers. The class name is stored in checkpoints."""

    def __init__(self, definition: dict[str, Any], class_count: int) -> None:
        # Ultralytics' parser accepts only its own layers, so it builds placeholder convolutions of the same shape.
        placeholder_definition = deepcopy(definition)
        custom_layers = {}
        for index, layer in enumerate(placeholder_definition["backbone"] + placeholder_definition["head"]):
            if layer[2] in BLOCKS:
                custom_layers[index] = BLOCKS[layer[2]], layer[3]
                layer[2:] = "Conv", [layer[3][0], 1, layer[3][1]]
        super().__init__(placeholder_definition, nc=class_count, verbose=False)
        for index, (block, arguments) in custom_layers.items():
            placeholder = self.model[index]
            self.model[index] = layer = block(placeholder.conv.in_channels, *arguments)
            layer.i, layer.f, layer.type = placeholder.i, placeholder.f, block.__name__
        if definition.get("coupled_head"):
            self._couple_head()
        for norm in self.modules():
            if isinstance(norm, nn.BatchNorm2d):
                norm.eps, norm.momentum = 1e-3, 0.03  # the values that Ultralytics uses

    def _couple_head(self) -> None:
        """Replace the decoupled head with YOLOv5's: one pointwise convolution per scale."""
        head = self.model[-1]
        channel_counts = [branch[0].conv.in_channels for branch in head.cv2]
        head.cv2, head.cv3 = (
            nn.ModuleList(nn.Sequential(nn.Conv2d(in_channels, out_channels, 1)) for in_channels in channel_counts)
            for out_channels in (4 * head.reg_max, head.nc)
        )
        head.bias_init()

    def init_criterion(self) -> Any:
        criterion = super().init_criterion()
        if name := self.yaml.get("box_loss"):
            criterion.bbox_loss = SwappedBoxLoss(self.model[-1].reg_max, name).to(criterion.device)
        return criterion


def build_network(name: str, class_names: Sequence[str]) -> Any:
    if name in STOCK_NETWORKS:
        model_class = RTDETRDetectionModel if name == DETR_NETWORK else DetectionModel
        network = model_class(f"{name}.yaml", nc=len(class_names), verbose=False)
    else:
        definition = yaml.safe_load(resources.files("edge.engines").joinpath(f"{name}.yaml").read_text())
        network = PaperModel(definition, len(class_names))
    network.names = dict(enumerate(class_names))
    return network
