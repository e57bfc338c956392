"""The size and shape features."""

from collections.abc import Callable

import numpy as np

from edge.core.arrays import FloatArray
from edge.core.detections import Detections
from edge.core.frame import Frame
from edge.measurement.features import Feature, FeatureContext

# Tracking depends on the diameter, so the measurer always provides it.
DIAMETER_FEATURES = (
    Feature("diameter_mm", "mm", "inlier_mean", scale_exponent=1),
    Feature("diameter_px", "px", "inlier_mean"),
)
_MIN_DIVISOR = 1e-9
_FORMULAS: dict[Feature, Callable[[FeatureContext], FloatArray]] = {
    Feature("length_px", "px", "inlier_mean", decimals=2): lambda context: context.geometry_px.length,
    Feature("length_mm", "mm", "inlier_mean", scale_exponent=1, decimals=2): lambda context: context.geometry_mm.length,
    Feature("breadth_px", "px", "inlier_mean", decimals=2): lambda context: context.geometry_px.breadth,
    Feature("breadth_mm", "mm", "inlier_mean", scale_exponent=1, decimals=2): lambda context: (
        context.geometry_mm.breadth
    ),
    Feature("area_px", "px2", "inlier_mean", decimals=2): lambda context: context.geometry_px.area,
    Feature("area_mm2", "mm2", "inlier_mean", scale_exponent=2, decimals=2): lambda context: context.geometry_mm.area,
    Feature("volume_px", "px3", "inlier_mean", decimals=2): lambda context: context.geometry_px.volume,
    Feature("volume_mm3", "mm3", "inlier_mean", scale_exponent=3, decimals=2): lambda context: (
        context.geometry_mm.volume
    ),
    Feature("aspect_ratio", "", "inlier_mean", decimals=3): lambda context: _divide(
        context.geometry_mm.length, context.geometry_mm.breadth
    ),
    Feature("circularity", "", "inlier_mean", decimals=3): lambda context: _divide(
        4 * np.pi * context.geometry_mm.area, context.geometry_mm.perimeter**2
    ),
    Feature("solidity", "", "inlier_mean", decimals=3): lambda context: np.minimum(
        _divide(context.geometry_mm.area, context.geometry_mm.convex_area), 1
    ),
    Feature("angle_deg", "deg", "inlier_axis", decimals=2): lambda context: context.geometry_px.angle_deg,
}


class GeometryExtractor:
    """Measures each item's contour."""

    features = tuple(_FORMULAS)

    def extract_features(self, frame: Frame, detections: Detections, context: FeatureContext) -> dict[str, FloatArray]:
        return {
            feature.name: formula(context)
            for feature, formula in _FORMULAS.items()
            if feature.name in context.feature_names
        }


def _divide(dividends: FloatArray, divisors: FloatArray) -> FloatArray:
    return np.asarray(dividends / np.maximum(divisors, _MIN_DIVISOR))
