"""A Nyström approximation of a Gaussian kernel, which lets a linear head fit a class with several appearances."""

from typing import NamedTuple

import numpy as np

from edge.core.arrays import FloatArray

from .features import compute_principal_axes
from .graph import GraphBuilder

COMPONENT_COUNT = 128
LANDMARK_COUNT = 1024
GAMMA = 0.5  # where the mean squared norm of a projected row is 1
KERNEL_WEIGHT = 8.0  # relative to the linear kernel
EIGENVALUE_FLOOR = 1e-3


class KernelMap(NamedTuple):
    projection: FloatArray  # (features, components), which includes the square root of GAMMA
    landmarks: FloatArray  # (landmarks, components)
    whitening: FloatArray  # (landmarks, landmarks)

    def compute_features(self, rows: FloatArray) -> FloatArray:
        """Map standardised `rows` to one feature per landmark."""
        return np.asarray(_compute_similarities(rows @ self.projection, self.landmarks) @ self.whitening)

    def add_to_graph(self, graph: GraphBuilder, rows: str, weights: FloatArray) -> str:
        """Add `compute_features(rows) @ weights`."""
        points = graph.add_node("MatMul", rows, self.projection)
        norms = graph.add_node("ReduceSum", graph.add_node("Mul", points, points), [1])
        exponents = graph.add_node("Gemm", points, 2 * self.landmarks.T, -(self.landmarks**2).sum(axis=1))
        similarities = graph.add_node("Exp", graph.add_node("Sub", exponents, norms))
        return graph.add_node("MatMul", similarities, self.whitening @ weights)


def fit_kernel_map(rows: FloatArray) -> KernelMap:
    """Fit standardised `rows`. It uses no labels."""
    _, axes = compute_principal_axes(rows, COMPONENT_COUNT)
    points = rows @ axes
    scale = (GAMMA / max(float((points**2).sum(axis=1).mean()), 1e-6)) ** 0.5
    landmarks = scale * np.random.default_rng(0).permutation(points)[:LANDMARK_COUNT]
    eigenvalues, eigenvectors = np.linalg.eigh(_compute_similarities(landmarks, landmarks))
    gains = np.sqrt(KERNEL_WEIGHT * rows.shape[1] / (eigenvalues.clip(0) + EIGENVALUE_FLOOR))
    return KernelMap(scale * axes, landmarks, eigenvectors * gains)


def _compute_similarities(points: FloatArray, landmarks: FloatArray) -> FloatArray:
    exponents = 2 * points @ landmarks.T - (points**2).sum(axis=1)[:, None] - (landmarks**2).sum(axis=1)
    return np.asarray(np.exp(exponents))
