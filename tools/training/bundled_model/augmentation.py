"""Batch augmentation and channel reconstruction in torch, so that both run on the training device."""

import torch
from torch import Tensor
from torch.nn import functional

from edge.preprocessing.modes import GAUSSIAN_SIGMA_2_TAPS, GRAY_WEIGHTS_Q15, ChannelMode

GRAY_FRACTION = 0.3  # of the images, as from a monochrome camera


def flip_batch(images: Tensor, boxes_px: Tensor, symmetry: int) -> tuple[Tensor, Tensor]:
    """Apply one of a square's 8 symmetries to (batch, height, width, 3) images and their (batch, n, 4) boxes."""
    left, top, right, bottom = boxes_px.unbind(-1)
    side_px = images.shape[1]
    if symmetry & 1:
        images, left, right = images.flip(2), side_px - right, side_px - left
    if symmetry & 2:
        images, top, bottom = images.flip(1), side_px - bottom, side_px - top
    if symmetry & 4:
        images, left, top, right, bottom = images.transpose(1, 2), top, left, bottom, right
    return images.contiguous(), torch.stack([left, top, right, bottom], -1)


def jitter_colours(images: Tensor) -> Tensor:
    """Vary white balance, exposure, gamma, black level and saturation of 8-bit BGR images. The result is from 0 to 1.

    Each image gets one lookup table and one colour matrix, which on a CPU is much cheaper than per-pixel arithmetic.
    """
    batch_size, device = len(images), images.device

    def sample_normal(deviation: float, channel_count: int = 1) -> Tensor:
        return deviation * torch.randn(batch_size, channel_count, 1, device=device).clamp(-2, 2)

    gains = (sample_normal(0.09, 3) + sample_normal(0.13) - 0.06).exp()
    tables = (torch.linspace(0, 1, 256, device=device) * gains).clamp(max=1) ** sample_normal(0.15).exp()
    black_level = sample_normal(0.04).clamp(min=0)
    saturation = sample_normal(0.3).exp() * (torch.rand_like(black_level) > GRAY_FRACTION)
    identity = torch.eye(3, device=device)
    matrices = (1 - black_level - saturation) * convert_to_gray(identity).T + saturation * identity
    planes = tables.gather(2, images.flatten(1, 2).transpose(1, 2).contiguous().long())
    return torch.baddbmm(black_level, matrices, planes).clamp_(0, 1).transpose(1, 2).unflatten(1, images.shape[1:3])


def convert_to_gray(bgr: Tensor) -> Tensor:
    blue, green, red = (weight / 2**15 for weight in GRAY_WEIGHTS_Q15)
    return (blue * bgr[..., :1]).add_(bgr[..., 1:2], alpha=green).add_(bgr[..., 2:], alpha=red)


def reconstruct_channels(bgr: Tensor, mode: ChannelMode, *, vary_range: bool = False) -> Tensor:
    """Return the network's (batch, 3, height, width) input, as `edge.reconstruct` computes it.

    The runtime normalises over a whole frame, whose range is wider than a crop's. `vary_range` imitates that.
    """
    if mode == "rgb":
        return bgr.flip(-1).contiguous().permute(0, 3, 1, 2)
    if mode != "gggau":
        raise ValueError(f"mode must be 'rgb' or 'gggau', not {mode!r}.")
    gray = (255 * convert_to_gray(bgr)[..., 0]).round()  # normalisation amplifies rounding, so keep it
    gradient = torch.hypot(
        _apply_separable_filter(gray, (-1, 0, 1), (1, 2, 1)), _apply_separable_filter(gray, (1, 2, 1), (-1, 0, 1))
    )
    taps = GAUSSIAN_SIGMA_2_TAPS[:0:-1] + GAUSSIAN_SIGMA_2_TAPS
    planes = [gray / 255]
    for plane in (gradient, (_apply_separable_filter(gray, taps, taps) / 2**16).round()):
        low, high = plane.amin((1, 2), keepdim=True), plane.amax((1, 2), keepdim=True)
        if vary_range:
            widening = (2 * torch.rand_like(low) - 1).clamp(min=0)  # zero for half of the images
            low, high = low * (1 - widening), high * (1 + widening * torch.rand_like(high))
        planes.append((plane - low) / (high - low).clamp(min=1e-6))
    return torch.stack(planes, -1).permute(0, 3, 1, 2)


def _apply_separable_filter(planes: Tensor, horizontal_taps: tuple[int, ...], vertical_taps: tuple[int, ...]) -> Tensor:
    """Apply a separable filter to (batch, height, width) planes, with OpenCV's default border."""
    filtered = functional.pad(planes, (len(horizontal_taps) // 2,) * 4, mode="reflect")
    for axis, taps in ((2, horizontal_taps), (1, vertical_taps)):
        source, filtered = filtered, taps[0] * filtered.narrow(axis, 0, planes.shape[axis])
        for offset, tap in enumerate(taps[1:], 1):
            filtered.add_(source.narrow(axis, offset, planes.shape[axis]), alpha=tap)
    return filtered
