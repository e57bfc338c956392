"""The measurement of one item in one frame."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import sqrt
from typing import Literal, NamedTuple

from edge.core.arrays import FloatArray
from edge.core.item_crop import ItemCrop

# "outline": the edge in the image. "mask": the detector's contour, which the image's edge did not confirm.
SizeSource = Literal["outline", "mask", "box"]
FeatureSample = float | Sequence[float]  # a number, or one score per label


class Footprint(NamedTuple):
    """An item's extent along and across the direction of travel."""

    length_mm: float
    width_mm: float


@dataclass(frozen=True, slots=True, eq=False)
class Observation:
    """One item in one frame. Without a camera scale, every `_mm` value is in pixels."""

    time_s: float
    belt_mm: float  # the odometer reading at the exposure
    along_mm: float  # from the camera's axis, with the item's height estimated from its diameter
    across_mm: float
    diameter_mm: float
    centre_px: tuple[float, float]
    diameter_px: float
    box_px: FloatArray  # left, top, right, bottom
    shape_px: FloatArray  # (2, 2), as in `edge.measurement.ellipse`
    plane_centre_mm: FloatArray  # projected onto the belt plane, before the perspective correction
    plane_shape_mm2: FloatArray
    depth_ratio: float  # the item's distance from the camera, as a fraction of the belt's
    size_from: SizeSource
    is_truncated: bool  # by the edge of the ROI, so the size is an estimate
    class_id: int
    score: float
    extra_features: Mapping[str, FeatureSample] | None = None  # those other than the diameter
    fit_quality: float = 1.0  # the fraction of the contour that lies on an edge in the image; 0 for a box
    contour_px: FloatArray | None = None  # (k, 2) x and y
    contour_extent_mm: tuple[float, float] | None = None  # along and across
    crop: ItemCrop | None = None  # for the classifier
    # Set on a shelf only:
    shape_harmonics: list[list[float]] | None = None  # as in `edge.shelf.outlines`
    is_tentative: bool = False  # the detector gave it a low score or none, and only its outline confirms it
    disc_mm: tuple[float, float, float] = (0, 0, 0)  # x, y and radius of the part of the bed that the item occludes

    @property
    def has_outline(self) -> bool:
        """Whether the size is that of a contour, and not of the detector's box."""
        return self.size_from != "box"

    @property
    def footprint(self) -> Footprint:
        """The extent of the contour, or without one, of the ellipse."""
        if self.contour_extent_mm is not None:
            return Footprint(*self.contour_extent_mm)
        along_mm2, across_mm2 = self.plane_shape_mm2.diagonal().tolist()
        return Footprint(2 * self.depth_ratio * sqrt(along_mm2), 2 * self.depth_ratio * sqrt(across_mm2))
