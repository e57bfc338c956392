"""Errors of measured sizes against labelled polygons."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edge.core.arrays import FloatArray
from edge.core.observation import Observation
from edge.measurement.polygons import measure_polygons

from ..dataset.images import LabelledImage
from ..dataset.shapes import compute_bounding_box
from .coco import MATCH_IOU, compute_overlaps

MIN_VERTEX_COUNT = 6  # a polygon with fewer is an oriented box or a sketch
MIN_BORDER_DISTANCE_PX = 3
MIN_WHOLE_SOLIDITY = 0.97


class MeasuredSize(NamedTuple):
    box_px: FloatArray
    diameter_px: float
    breadth_px: float
    is_from_box: bool

    @classmethod
    def from_observation(cls, observation: Observation) -> "MeasuredSize":
        breadth_px = (observation.extra_features or {})["breadth_px"]
        assert not isinstance(breadth_px, Sequence)
        return cls(observation.box_px, observation.diameter_px, breadth_px, not observation.has_outline)


class SizeError(NamedTuple):
    diameter_ratio: float  # measured / labelled - 1
    breadth_ratio: float
    is_from_box: bool
    is_whole: bool  # the polygon is nearly convex, so little of a round item is hidden


class SizeSummary(NamedTuple):
    """The field names are keys of `edge eval --json`."""

    items: int
    diameter_error_pct: float  # the median of the absolute errors
    diameter_bias_pct: float  # the median of the signed errors
    breadth_error_pct: float
    from_box_pct: float


def list_uncut_polygons(image: LabelledImage) -> list[FloatArray]:
    """Return the polygons, in pixels, that follow an item's outline and are clear of the image's border."""
    return [
        polygon_px
        for polygon_px in image.polygons_px
        if len(polygon_px) >= MIN_VERTEX_COUNT
        and np.minimum(polygon_px, image.size_px - polygon_px).min() >= MIN_BORDER_DISTANCE_PX
    ]


def compare_sizes(polygons_px: Sequence[FloatArray], sizes: Sequence[MeasuredSize]) -> list[SizeError]:
    """Compare each polygon's maximum and minimum Feret diameters with the size whose box matches it best, if any."""
    ious = compute_overlaps(
        np.reshape([compute_bounding_box(polygon_px) for polygon_px in polygons_px], (-1, 4)),
        np.reshape([size.box_px for size in sizes], (-1, 4)),
    )
    errors = []
    for index in np.flatnonzero(ious.max(axis=1, initial=0) >= MATCH_IOU).tolist():
        size, expected = sizes[ious[index].argmax()], measure_polygons(polygons_px[index][None])
        if expected.breadth[0] > 0:
            errors.append(
                SizeError(
                    size.diameter_px / expected.length[0] - 1,
                    size.breadth_px / expected.breadth[0] - 1,
                    size.is_from_box,
                    expected.area[0] >= MIN_WHOLE_SOLIDITY * expected.convex_area[0],
                )
            )
    return errors


def summarize_size_errors(errors: Sequence[SizeError]) -> dict[str, SizeSummary]:
    """Summarise all `errors` as "uncut", and those of whole items as "whole". An empty group is omitted."""
    summaries = {}
    for name, group in (("uncut", errors), ("whole", [error for error in errors if error.is_whole])):
        if group:
            diameters_pct, breadths_pct, from_box_pct, _ = 100 * np.array(group, float).T
            medians_pct = np.median([np.abs(diameters_pct), diameters_pct, np.abs(breadths_pct)], axis=1).tolist()
            summaries[name] = SizeSummary._make((len(group), *medians_pct, float(from_box_pct.mean())))
    return summaries
