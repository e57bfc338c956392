# mypy: disable-error-code="import-not-found,import-untyped"
"""Decoding of run-length encoded masks, and their conversion to polygons."""

import warnings
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from pycocotools import mask as coco_mask

from edge.core.arrays import FloatArray, ImageArray
from edge.sources.image_files import MAX_MEGAPIXELS

from .shapes import Shape, create_polygon

MAX_SIMPLIFICATION_ERROR_PX = 0.9  # over half a pixel's diagonal, which removes the steps of a slanted edge


def decode_run_lengths(counts: Sequence[Any], row_count: int, column_count: int) -> ImageArray:
    """Decode row-major runs that alternate between 0 and 1, starting with 0."""
    _check_mask_size(row_count, column_count)
    lengths = list(map(int, counts))
    if min(lengths) < 0 or sum(lengths) != row_count * column_count:
        raise ValueError(f"the mask's run lengths do not add up to its {row_count * column_count} pixels")
    return np.repeat((np.arange(len(lengths)) % 2).astype(np.uint8), lengths).reshape(row_count, column_count)


def decode_coco_mask(segmentation: dict[str, Any]) -> ImageArray:
    """Decode COCO's column-major RLE, whose counts are a list or a compressed string."""
    height_px, width_px = map(int, segmentation["size"])
    if not isinstance(counts := segmentation["counts"], str):
        return decode_run_lengths(counts, width_px, height_px).T
    _check_mask_size(height_px, width_px)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # pycocotools' __array__ predates NumPy 2
        return np.asarray(coco_mask.decode({"size": [height_px, width_px], "counts": counts}))


def decode_brush_mask(encoded: Sequence[int], width_px: int, height_px: int) -> ImageArray:
    """Decode Label Studio's RLE of RGBA samples, and threshold the alpha channel.

    The bit stream starts with the sample count, the sample width and four run-length widths. Each run then has a
    repeat flag, the index of its run-length width, its length, and either one sample or all of them.
    """
    _check_mask_size(height_px, width_px)
    bits = f"{int.from_bytes(bytes(encoded), 'big'):0{8 * len(encoded)}b}"
    position = 0

    def read_bits(bit_count: int) -> int:
        nonlocal position
        position += bit_count
        if position > len(bits):
            raise ValueError("the mask's rle is truncated")
        return int(bits[position - bit_count : position], 2)

    if (sample_count := read_bits(32)) != 4 * width_px * height_px:
        raise ValueError(f"the mask's rle is not for an image of {width_px}x{height_px}")
    sample_width = read_bits(5) + 1
    length_widths = [read_bits(4) + 1 for _ in range(4)]
    mask = np.zeros(width_px * height_px, np.uint8)
    start = 0
    while start < sample_count:
        is_repeated = read_bits(1)
        length = read_bits(length_widths[read_bits(2)]) + 1
        for run_length in [length] if is_repeated else [1] * length:
            if read_bits(sample_width) >> (sample_width - 1):
                mask[start // 4 : (start + run_length) // 4] = 1  # the pixels whose fourth sample is in the run
            start += run_length
    return mask.reshape(height_px, width_px)


def trace_mask_regions(mask: ImageArray, origin_px: Sequence[float] = (0, 0)) -> list[Shape]:
    """Return the outer polygon of each connected region of `mask`, whose top-left corner is at `origin_px`."""
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    if not len(rows):
        raise ValueError("the mask is empty")
    crop = mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    # findContours follows pixel centres. At twice the resolution, they round to the edges of the original pixels.
    contours, _ = cv2.findContours(crop.repeat(2, axis=0).repeat(2, axis=1), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    offset_px = np.add(origin_px, (columns[0], rows[0]))
    return [create_polygon(_simplify_contour((contour.reshape(-1, 2) + 1) // 2) + offset_px) for contour in contours]


def _simplify_contour(points_px: Any) -> FloatArray:
    """Drop the vertices of pixel steps, but not those that define the bounding box."""
    points_px = points_px[(points_px != np.roll(points_px, 1, axis=0)).any(axis=1)]
    simplified_px = cv2.approxPolyDP(points_px, MAX_SIMPLIFICATION_ERROR_PX, True).reshape(-1, 2)
    is_kept = np.isin(points_px @ (1, 1j), simplified_px @ np.array([1, 1j]))
    is_kept[[*points_px.argmin(axis=0), *points_px.argmax(axis=0)]] = True
    return np.asarray(points_px[is_kept] if is_kept.sum() > 3 else points_px, float)


def _check_mask_size(row_count: int, column_count: int) -> None:
    if min(row_count, column_count) < 1 or row_count * column_count > MAX_MEGAPIXELS * 1e6:
        raise ValueError(f"the mask's size is not between 1 pixel and {MAX_MEGAPIXELS} megapixels")
