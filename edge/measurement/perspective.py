"""Correction of the perspective error caused by an item's height.

An item is modelled as an ellipsoid whose widest section, the rim, is above the belt. Its *depth ratio* is the rim's
distance from the camera divided by the belt's. Off axis, its thickness also elongates its outline away from the image
centre. With belt-plane centre f, belt-plane shape S, camera height H, depth ratio k and half-thickness c, and with
t = f / H and q = c / (k H), the rim's centre and shape are exactly

    k (1 - q^2) f    and    (1 - q^2) (k^2 S - c^2 t t').
"""

from dataclasses import dataclass
from math import hypot, isinf, sqrt

import numpy as np

from edge.core.arrays import FloatArray
from edge.measurement.ellipse import Ellipses
from edge.measurement.jit import require_float64
from edge.preprocessing.simd import jit_inline, jit_kernel

HEIGHT_SIGMA_MM = 4.0  # standard deviation of rim height about the value predicted from the diameter
# An item that slips lags behind the belt as a lower one would, so parallax may lower an item less than it may raise it.
MAX_HIGHER_SIGMAS, MAX_LOWER_SIGMAS = 3.5, 2.25
POSITION_NOISE_MM = 0.15  # per observation, including timing error
# A long item lies on its side, so its height and thickness follow its breadth. Between these the two are blended.
MAX_ROUND_ASPECT_RATIO, MIN_LONG_ASPECT_RATIO = 1.2, 1.4
MAX_STRETCH_FRACTION = 0.7  # of the squared extent away from the centre; keeps a flat item's shape positive
_Parameters = tuple[float, float, float]  # the fields of PerspectiveModel


@dataclass(frozen=True)
class PerspectiveModel:
    camera_height_mm: float  # infinite if only the scale is known, which disables all corrections
    height_ratio: float
    thickness_ratio: float

    def estimate_depth_ratio(self, plane_ellipses: Ellipses) -> FloatArray:
        """Estimate each item's depth ratio from its diameter, or an elongated item's from its breadth."""
        depth_ratios = np.empty(len(plane_ellipses.centres))
        _estimate_depth_ratios(
            require_float64(plane_ellipses.centres),
            require_float64(plane_ellipses.shapes),
            self._get_parameters(),
            depth_ratios,
        )
        return depth_ratios

    def correct_ellipses(self, plane_ellipses: Ellipses, depth_ratio: FloatArray) -> Ellipses:
        """Convert belt-plane outlines to the ellipses of the rims."""
        rims = Ellipses(
            np.array(plane_ellipses.centres, np.float64, order="C"),
            np.array(plane_ellipses.shapes, np.float64, order="C"),
        )
        _correct_ellipses(rims.centres, rims.shapes, require_float64(depth_ratio), self._get_parameters())
        return rims

    def refine_depth_ratio_by_parallax(
        self, plane_ellipses: Ellipses, belt_mm: FloatArray, prior_ratio: float
    ) -> float:
        """Refine one item's depth ratio from its apparent travel relative to the belt positions `belt_mm`."""
        if isinf(self.camera_height_mm) or len(belt_mm) < 2:
            return prior_ratio
        along_mm = self.correct_ellipses(plane_ellipses, np.full(len(belt_mm), prior_ratio)).centres[:, 0] / prior_ratio
        along_mm = along_mm - along_mm.mean()
        travel_mm = belt_mm - belt_mm.mean()
        baseline = float(along_mm @ along_mm)
        if baseline < 1:
            return prior_ratio
        measured_ratio = float(along_mm @ travel_mm) / baseline
        prior_sigma = HEIGHT_SIGMA_MM / self.camera_height_mm
        residual_variance = float(((travel_mm - measured_ratio * along_mm) ** 2).sum()) / max(len(belt_mm) - 2, 1)
        variance = max(POSITION_NOISE_MM**2, 4 * residual_variance) / baseline
        deviation = (measured_ratio - prior_ratio) / (prior_sigma**2 + variance) ** 0.5
        if not -MAX_HIGHER_SIGMAS <= deviation <= MAX_LOWER_SIGMAS:
            return prior_ratio  # outlier: the item rolled or slid
        return prior_ratio + (measured_ratio - prior_ratio) * prior_sigma**2 / (prior_sigma**2 + variance)

    def _get_parameters(self) -> _Parameters:
        return float(self.camera_height_mm), float(self.height_ratio), float(self.thickness_ratio)


@jit_inline
def _compute_axes(xx: float, xy: float, yy: float) -> tuple[float, float, float]:
    """Return a shape's semi-major and semi-minor axes, and its elongation: 0 if it is round, and 1 if it is long."""
    mean, spread = (xx + yy) / 2, hypot((xx - yy) / 2, xy)
    major, minor = sqrt(mean + spread), sqrt(max(mean - spread, 1e-12))
    elongation = (major / minor - MAX_ROUND_ASPECT_RATIO) / (MIN_LONG_ASPECT_RATIO - MAX_ROUND_ASPECT_RATIO)
    return major, minor, min(max(elongation, 0.0), 1.0)


@jit_kernel
def _correct_shape(
    centre: FloatArray, shape: FloatArray, depth_ratio: float, parameters: _Parameters
) -> tuple[float, float, float, float]:
    """Return the rim's xx, xy and yy, and the factor from the belt-plane centre to the rim's."""
    camera_height_mm, _, thickness_ratio = parameters
    x, y = centre[0] / camera_height_mm, centre[1] / camera_height_mm
    xx, xy, yy = shape[0, 0] * depth_ratio**2, shape[0, 1] * depth_ratio**2, shape[1, 1] * depth_ratio**2
    # A round item's c^2 is proportional to the rim's area, which is stretched by 1 + ratio^2 |t|^2.
    ratio_squared = thickness_ratio**2
    determinant = max(xx * yy - xy * xy, 1e-24)
    c_squared = ratio_squared * sqrt(determinant / (1 + ratio_squared * (x * x + y * y)))
    max_c_squared = MAX_STRETCH_FRACTION * determinant / (yy * x * x - 2 * xy * x * y + xx * y * y + 1e-30)
    round_c_squared = c_squared = min(c_squared, max_c_squared)
    for _ in range(3):  # a long item's is proportional to the squared breadth, which depends on it in turn
        _, minor, elongation = _compute_axes(xx - c_squared * x * x, xy - c_squared * x * y, yy - c_squared * y * y)
        long_c_squared = min(ratio_squared * minor * minor, max_c_squared)
        c_squared = round_c_squared + elongation * (long_c_squared - round_c_squared)
    scale = 1 - c_squared / (depth_ratio * camera_height_mm) ** 2
    return (
        (xx - c_squared * x * x) * scale,
        (xy - c_squared * x * y) * scale,
        (yy - c_squared * y * y) * scale,
        depth_ratio * scale,
    )


@jit_kernel
def _correct_ellipses(
    centres: FloatArray, shapes: FloatArray, depth_ratios: FloatArray, parameters: _Parameters
) -> None:
    for item in range(len(centres)):
        xx, xy, yy, factor = _correct_shape(centres[item], shapes[item], depth_ratios[item], parameters)
        shapes[item, 0, 0], shapes[item, 0, 1], shapes[item, 1, 0], shapes[item, 1, 1] = xx, xy, xy, yy
        centres[item, 0] *= factor
        centres[item, 1] *= factor


@jit_kernel
def _estimate_depth_ratios(
    centres: FloatArray, shapes: FloatArray, parameters: _Parameters, depth_ratios: FloatArray
) -> None:
    camera_height_mm, height_ratio, _ = parameters
    for item in range(len(centres)):
        depth_ratio = 1.0
        for _ in range(2):  # the size is nearly proportional to the depth ratio
            xx, xy, yy, _factor = _correct_shape(centres[item], shapes[item], depth_ratio, parameters)
            major, minor, elongation = _compute_axes(xx, xy, yy)
            height_mm = height_ratio * 2 * (major + elongation * (minor - major))
            depth_ratio = 1 / (1 + height_mm / depth_ratio / camera_height_mm)
        depth_ratios[item] = depth_ratio
