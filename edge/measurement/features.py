"""The interface of a feature extractor."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Protocol

import numpy as np

from edge.core.arrays import FloatArray
from edge.core.detections import Detections
from edge.core.frame import Frame
from edge.measurement.camera_model import CameraModel
from edge.measurement.ellipse import Ellipses
from edge.measurement.outline import Outlines
from edge.measurement.polygons import PolygonGeometry, measure_polygons

Aggregation = Literal["mean", "median", "min", "max", "inlier_mean", "inlier_axis"]


@dataclass(frozen=True)
class Feature:
    """A named number, or one of `labels`, that is measured in each observation of an item.

    `aggregation` combines an item's observations into one number. "inlier_mean" is the mean over the observations
    that determine the item's size: those with the best outlines that agree on the diameter. "inlier_axis" is their
    circular mean, for an angle from 0 to 180 degrees.

    For a feature with `labels`, an extractor returns a score per label. The item has the label with the highest sum.
    """

    name: str  # its key in `Item.features` and in JSON, and its CSV column
    unit: str  # "" if it is dimensionless
    aggregation: Aggregation = "median"
    labels: tuple[str, ...] = ()
    # 1 for a length, 2 for an area, 3 for a volume or weight, if derived from `contours_mm`; otherwise 0. Such a
    # feature is None without a camera scale, and is rescaled when parallax refines the item's height.
    scale_exponent: float = 0
    decimals: int | None = None  # to which an item's value is rounded before it is graded


@dataclass(frozen=True)
class FeatureContext:
    """The geometry of one frame's detections. Row i of each array belongs to detection i.

    Without a camera scale, every `_mm` value is in pixels. The properties are computed on first use.
    """

    outlines: Outlines  # in pixels
    rims: Ellipses  # in mm, corrected for the lens, the shutter and perspective
    camera_model: CameraModel
    rim_jacobians: FloatArray  # (n, 2, 2): from an item's (x, y) pixel offsets to its (along, across) offsets in mm
    feature_names: Collection[str] = ()  # those in use; an extractor may omit its other features

    @property
    def contours_px(self) -> FloatArray:
        """(n, k, 2) x and y: each item's closed sub-pixel contour. That of a truncated item may leave the image."""
        return self.outlines.points_px

    @cached_property
    def contours_mm(self) -> FloatArray:
        """(n, k, 2) along and across: `contours_px` with the corrections of `rims`."""
        offsets_px = self.contours_px - self.outlines.ellipses.centres[:, None]
        return np.asarray(offsets_px @ self.rim_jacobians.transpose(0, 2, 1) + self.rims.centres[:, None])

    @cached_property
    def geometry_px(self) -> PolygonGeometry:
        return measure_polygons(self.contours_px)

    @cached_property
    def geometry_mm(self) -> PolygonGeometry:
        return measure_polygons(self.contours_mm)


class FeatureExtractor(Protocol):
    """Measures features of all the detections of a frame at once. It may be called from several threads."""

    @property
    def features(self) -> Sequence[Feature]: ...

    def extract_features(
        self, frame: Frame, detections: Detections, context: FeatureContext
    ) -> Mapping[str, FloatArray]:
        """Return, for each name in `features`, one value per detection, or NaN where it cannot be measured.

        For a feature with labels, the array has shape (detection count, label count).

        `frame` is valid only during the call, and must not be modified.
        """
