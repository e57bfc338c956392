"""Ellipses as a centre and a shape matrix S, whose points satisfy (p - centre)' S^-1 (p - centre) = 1.

The eigenvalues of S are the squared semi-axes, and S scales and averages linearly, which axes and angles do not.
All functions operate on batches.
"""

from dataclasses import dataclass

import numpy as np

from edge.core.arrays import FloatArray


@dataclass(frozen=True)
class Ellipses:
    centres: FloatArray  # (n, 2)
    shapes: FloatArray  # (n, 2, 2)

    @classmethod
    def from_boxes(cls, boxes: FloatArray) -> "Ellipses":
        """Return the axis-aligned ellipse inscribed in each (left, top, right, bottom) box."""
        radii = np.maximum((boxes[:, 2:] - boxes[:, :2]) / 2, 1e-3)
        return cls((boxes[:, :2] + boxes[:, 2:]) / 2, radii[:, :, None] ** 2 * np.eye(2))

    def compute_radial_vectors(self, directions: FloatArray) -> FloatArray:
        """Map k unit-circle `directions` to (n, k, 2) vectors from each centre to its outline."""
        return np.asarray(directions @ compute_square_roots(self.shapes))


def sample_unit_circle(count: int) -> FloatArray:
    angles = np.arange(count) * (2 * np.pi / count)
    return np.stack([np.cos(angles), np.sin(angles)], axis=1)


def compute_determinant(shapes: FloatArray) -> FloatArray:
    return np.asarray(shapes[:, 0, 0] * shapes[:, 1, 1] - shapes[:, 0, 1] ** 2)


def compute_square_roots(shapes: FloatArray) -> FloatArray:
    """Return the symmetric matrices that map the unit circle to the ellipses."""
    root_determinants = np.sqrt(compute_determinant(shapes))[:, None, None]
    traces = shapes[:, :1, :1] + shapes[:, 1:, 1:]
    return np.asarray((shapes + root_determinants * np.eye(2)) / np.sqrt(traces + 2 * root_determinants))


def invert_shapes(shapes: FloatArray) -> FloatArray:
    return np.asarray(shapes[:, ::-1, ::-1] * [[1, -1], [-1, 1]] / compute_determinant(shapes)[:, None, None])


def compute_major_axis(shapes: FloatArray) -> FloatArray:
    """Return the length of each major axis, which is the maximum caliper diameter."""
    xx, xy, yy = shapes[..., 0, 0], shapes[..., 0, 1], shapes[..., 1, 1]
    return np.asarray(2 * np.sqrt((xx + yy) / 2 + np.hypot((xx - yy) / 2, xy)))


def compute_aspect_ratio(shapes: FloatArray) -> FloatArray:
    return np.asarray(compute_major_axis(shapes) ** 2 / (4 * np.sqrt(compute_determinant(shapes))))


def fit_ellipses(points: FloatArray, weights: FloatArray, circularity_weights: FloatArray | None = None) -> Ellipses:
    """Fit ellipses by weighted least squares to (n, k, 2) points that cover each whole outline.

    `circularity_weights` regularise each fit towards a circle, with about the weight of that many points. If the
    weighted points do not define an ellipse, the result is the circle given by the mean and spread of all k points.
    """
    # Only a caller that fits pays for importing Numba.
    from edge.measurement.ellipse_fit import fit_weighted_ellipses
    from edge.measurement.jit import require_float64

    count = len(points)
    fitted = Ellipses(np.empty((count, 2)), np.empty((count, 2, 2)))
    circularity_weights = np.zeros(count) if circularity_weights is None else require_float64(circularity_weights)
    fit_weighted_ellipses(
        require_float64(points), require_float64(weights), circularity_weights, fitted.centres, fitted.shapes
    )
    return fitted
