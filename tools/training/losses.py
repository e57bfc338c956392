# mypy: allow-subclassing-any
"""The papers' box losses. Boxes are rows of left, top, right, bottom."""

from typing import Any

import torch
from torch import Tensor, nn
from ultralytics.utils.loss import BboxLoss
from ultralytics.utils.metrics import bbox_iou


class DistanceIoU(nn.Module):
    def forward(self, predicted: Tensor, target: Tensor) -> Tensor:
        return 1 - bbox_iou(predicted, target, xywh=False, DIoU=True)


class WiseIoU(nn.Module):
    """Wise-IoU v3 (Tong et al., 2023), which weights boxes of medium quality above both easy boxes and outliers."""

    ALPHA = 1.9
    DELTA = 3.0
    MOMENTUM = 0.01

    def __init__(self) -> None:
        super().__init__()
        # Initialised from the first batch, so that a resumed run needs no saved value.
        self.running_mean_loss: Tensor | None = None

    def forward(self, predicted: Tensor, target: Tensor) -> Tensor:
        iou_loss = 1 - bbox_iou(predicted, target, xywh=False)
        batch_mean_loss = iou_loss.detach().mean()
        self.running_mean_loss = (
            batch_mean_loss
            if self.running_mean_loss is None
            else self.running_mean_loss.lerp(batch_mean_loss, self.MOMENTUM)
        )
        centre_offsets = (predicted[:, :2] + predicted[:, 2:] - target[:, :2] - target[:, 2:]) / 2
        enclosing_sizes = torch.maximum(predicted[:, 2:], target[:, 2:]) - torch.minimum(
            predicted[:, :2], target[:, :2]
        )
        distance = centre_offsets.square().sum(1, keepdim=True) / enclosing_sizes.detach().square().sum(1, keepdim=True)
        outlier_degree = iou_loss.detach() / self.running_mean_loss
        return outlier_degree / (self.DELTA * self.ALPHA ** (outlier_degree - self.DELTA)) * distance.exp() * iou_loss


BOX_LOSSES = {"diou": DistanceIoU, "wiou3": WiseIoU}


class SwappedBoxLoss(BboxLoss):
    """Ultralytics' box loss, with the CIoU term replaced by BOX_LOSSES[name]."""

    def __init__(self, reg_max: int, name: str) -> None:
        super().__init__(reg_max)
        self.overlap = BOX_LOSSES[name]()

    def forward(self, *arguments: Any) -> tuple[Tensor, Tensor]:
        _, predicted, _, target, scores, score_sum, is_matched = arguments[:7]
        ciou_loss, distribution_loss = super().forward(*arguments)
        if not is_matched.any():
            return ciou_loss, distribution_loss
        weights = scores[is_matched].sum(-1, keepdim=True)
        return (self.overlap(predicted[is_matched], target[is_matched]) * weights).sum() / score_sum, distribution_loss
