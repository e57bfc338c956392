"""Planning of the scales and tiles at which a region of interest is passed to the network."""

import sys
from math import inf
from typing import NamedTuple

from edge.core.roi import Roi
from edge.inference.spec import ModelSpec

MAX_INPUT_PX = 1920
MIN_SIZE_MARGIN = 1.5  # the smallest item is scaled to this multiple of the model's minimum trained size
DEFAULT_MIN_ITEM_PX = 12  # if the metadata gives no size range: 1.5 cells of YOLO's finest grid
MAX_ZOOM_FACTOR = 1.5  # `edge train` zooms images by 1 / factor to factor
TILE_INPUT_PX = 1280
TILE_OVERLAP = 0.125  # fraction of a tile's side


class InferencePass(NamedTuple):
    scale: float
    min_box_px: float = 0  # range of box sizes, in frame pixels, accepted from this pass
    max_box_px: float = inf


class Tiling(NamedTuple):
    side_px: int  # maximum tile side, in frame pixels
    overlap_px: int


def plan_passes(
    spec: ModelSpec, roi: Roi, input_px: int | None, item_px: tuple[float, float] | None, max_input_px: int
) -> list[InferencePass]:
    """Return one pass if the model, `input_px` or `item_px` determines the scale, and otherwise a scale pyramid."""
    long_side_px = max(roi.width_px, roi.height_px)
    if spec.fixed_size_px:
        return [InferencePass(min(spec.fixed_size_px[0] / roi.width_px, spec.fixed_size_px[1] / roi.height_px))]
    if input_px or spec.item_size_range_px is None:
        return [InferencePass(min(input_px or spec.trained_side_px, max_input_px) / long_side_px)]
    min_trained_px, max_trained_px = spec.item_size_range_px
    if item_px is not None:
        scale = min(MIN_SIZE_MARGIN * min_trained_px / item_px[0], 0.9 * max_trained_px / item_px[1])
        if scale * item_px[0] >= min_trained_px:
            return [InferencePass(min(1.0 if 0.9 < scale < MIN_SIZE_MARGIN else scale, max_input_px / long_side_px))]
    passes = [InferencePass(min(1, max_input_px / long_side_px))]
    while min(roi.width_px, roi.height_px) * passes[-1].scale > max_trained_px:
        scale = passes[-1].scale
        crossover_px = 0.8 * max_trained_px / scale
        passes[-1] = passes[-1]._replace(max_box_px=1.2 * crossover_px)
        passes.append(InferencePass(scale / 4, crossover_px))
    return passes


def plan_tiling(
    spec: ModelSpec, roi: Roi, input_px: int | None, item_px: tuple[float, float] | None, max_input_px: int
) -> Tiling | None:
    """Return a tiling, or None if the untiled `roi` resolves the smallest items or their size is unknown."""
    long_side_px = max(roi.width_px, roi.height_px)
    first_pass = plan_passes(spec, roi, input_px, item_px, max_input_px)[0]
    if spec.item_size_range_px and not (input_px or spec.fixed_size_px):
        scale = plan_passes(spec, roi, None, item_px, sys.maxsize)[0].scale
        side_px = min(TILE_INPUT_PX, max_input_px) / scale
        needs_tiling = first_pass.scale < 0.9 * min(scale, 1)
    elif item_px:
        min_trained_px = spec.item_size_range_px[0] if spec.item_size_range_px else DEFAULT_MIN_ITEM_PX
        side_px = first_pass.scale * long_side_px / min(MIN_SIZE_MARGIN * min_trained_px / item_px[0], 1)
        needs_tiling = long_side_px > MAX_INPUT_PX and first_pass.scale * item_px[0] < min_trained_px
    else:
        return None
    return Tiling(round(side_px), round(side_px * TILE_OVERLAP)) if needs_tiling and side_px < long_side_px else None


def describe_scale_mismatch(spec: ModelSpec, roi: Roi, scale: float, max_item_px: float) -> str | None:
    """Return a warning if `max_item_px` at `scale` is outside the zoom range of training, else None.

    At such a scale a model predicts wrong classes with high scores.
    """
    input_item_px = scale * max_item_px
    trained_item_px = spec.max_label_px
    if (
        trained_item_px is None
        or spec.item_size_range_px
        or 1 / MAX_ZOOM_FACTOR <= input_item_px / trained_item_px <= MAX_ZOOM_FACTOR
    ):
        return None
    stride_count = max(roi.width_px, roi.height_px) * trained_item_px / max_item_px / spec.stride_px
    input_px = max(round(stride_count), 2) * spec.stride_px
    can_resize = input_px <= MAX_INPUT_PX and not spec.fixed_size_px
    remedy = f"set model.input_px to {input_px}" if can_resize else "train on images of this camera's zone"
    return (
        f"An item of items.largest_mm reaches the network {input_item_px:.0f} px across, but the largest in its "
        f"training images were {trained_item_px:.0f} px. If those are the same size of item, {remedy}."
    )
