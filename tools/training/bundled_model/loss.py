"""A dense detection loss for one class of round objects. Its shapes are static, so a GPU never waits for the host."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

BOX_WEIGHT = 2.5
HARD_NEGATIVE_WEIGHT = 3  # added in proportion to the score, where labels are complete
PIN_WEIGHT = 0.25  # of a negative whose predicted box could be an unlabelled pin
SIZE_RANGES_PX = {8: (0, 80), 16: (48, 10_000)}  # by stride: the caps that each output level is trained to score


class DetectionLoss:
    """Assigns each anchor to the cap whose centre is nearest, relative to that cap's size.

    An anchor's target score is its box's IoU, falling to zero away from the centre. Boxes are trained over a wider
    area than scores, so that any anchor that passes the score threshold has an accurate box.
    """

    def __init__(self, side_px: int, strides: Sequence[int], device: torch.device) -> None:
        anchors = [
            ((column + 0.5) * stride, (row + 0.5) * stride, stride, *SIZE_RANGES_PX[stride])
            for stride in strides
            for row in range(side_px // stride)
            for column in range(side_px // stride)
        ]
        table = torch.tensor(anchors, device=device)
        self._centres, self._strides = table[:, :2], table[:, 2:3]
        self._min_size_px, self._max_size_px = table[:, 3], table[:, 4]

    def __call__(self, distances: Tensor, logits: Tensor, boxes_px: Tensor, max_pin_px: Tensor) -> Tensor:
        """`distances` (batch, 4, anchors) and `logits` (batch, 1, anchors) are the head's training outputs."""
        extents = distances.float().transpose(1, 2) * self._strides
        first, last = self._centres - extents[..., :2], self._centres + extents[..., 2:]
        target_boxes, score_weights, box_weights, is_counted = self._assign_anchors(boxes_px)
        target_first, target_last = target_boxes[..., :2], target_boxes[..., 2:]

        sizes, target_sizes = (last - first).clamp(min=0), (target_last - target_first).clamp(min=1)
        intersection = _get_area((torch.minimum(last, target_last) - torch.maximum(first, target_first)).clamp(min=0))
        iou = intersection / (_get_area(sizes) + _get_area(target_sizes) - intersection)
        edge_error = (((first - target_first).abs() + (last - target_last).abs()) / target_sizes).mean(-1)
        box_loss = ((1 - iou + 0.5 * edge_error) * box_weights).sum() / box_weights.sum().clamp(min=1)

        hardness = logits[:, 0].detach().float().sigmoid() * (max_pin_px[:, None] == 0)
        may_be_pin = sizes.detach().amax(-1) < max_pin_px[:, None]
        negative_weights = torch.where(may_be_pin, PIN_WEIGHT, 1 + HARD_NEGATIVE_WEIGHT * hardness)
        weights = torch.where(box_weights > 0, 1, negative_weights) * is_counted
        score_loss = functional.binary_cross_entropy_with_logits(
            logits[:, 0].float(), score_weights * iou.detach().sqrt(), weights, reduction="sum"
        )
        return score_loss / score_weights.sum().clamp(min=1) + BOX_WEIGHT * box_loss

    def _assign_anchors(self, boxes_px: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return each anchor's box, score weight and box weight, and whether its score contributes to the loss."""
        centres, radii = (boxes_px[..., :2] + boxes_px[..., 2:]) / 2, (boxes_px[..., 2:] - boxes_px[..., :2]) / 2
        centres = torch.where(radii > 0, centres, -1e5)  # unused rows
        scales = 1 / radii.clamp(min=12)
        x, y = (
            (self._centres[:, None, axis] - centres[:, None, :, axis]).mul_(scales[:, None, :, axis]) for axis in (0, 1)
        )
        distance, nearest = torch.hypot(x, y).min(-1)
        nearest_boxes = boxes_px.gather(1, nearest[..., None].expand(-1, -1, 4))
        sizes = nearest_boxes[..., 2:] - nearest_boxes[..., :2]
        size_px = sizes.amax(-1)
        in_level = (size_px >= self._min_size_px) & (size_px <= self._max_size_px) & (size_px > 0)
        offsets = self._centres - (nearest_boxes[..., :2] + nearest_boxes[..., 2:]) / 2
        score_radii = torch.minimum((sizes / 2).clamp(min=14), 3 * self._strides)
        score_weights = ((0.75 - (offsets / score_radii).norm(dim=-1)) / 0.3).clamp(0, 1) * in_level
        near_level = (size_px >= 0.7 * self._min_size_px) & (size_px <= 1.3 * self._max_size_px)
        box_weights = ((0.9 - distance) / 0.5).clamp(0, 1) * near_level * self._strides[:, 0] / size_px.clamp(min=16)
        # Next to its size range a level may score a cap or not: the boundary is arbitrary.
        return nearest_boxes, score_weights, box_weights, in_level | ~near_level | (distance > 0.75)


def _get_area(sizes: Tensor) -> Tensor:
    return sizes[..., 0] * sizes[..., 1]
