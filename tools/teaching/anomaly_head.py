"""The head for one class: how far an item, or any patch of it, is from the examples.

The item's Mahalanobis distance catches an unusual colour, texture or shape. A patch's distance to the nearest cluster
of the examples' patches catches a small defect, and gives the heat map.
"""

import warnings
from typing import NamedTuple

import numpy as np
from scipy.cluster.vq import kmeans2
from scipy.special import expit

from edge.core.arrays import FloatArray, IntArray

from .features import FEATURE_RADIUS, FeatureGraph, compute_principal_axes, create_window, fit_standardisation
from .graph import Outputs

MAX_COMPONENT_COUNT = 32
ITEM_VARIANCE_FLOOR = 5.0  # of a principal component, where each feature has unit variance
PATCH_VARIANCE_FLOOR = 1.0
CLUSTER_COUNT = 128
MAX_PATCH_COUNT = 12_000
# The share of held-out views that each score accepts. Augmented views score higher than real photos do.
ITEM_PERCENTILE = 90
PATCH_PERCENTILE = 99
MIN_WINDOW_WEIGHT = 0.3  # a patch farther out is mostly background
LOGIT_GAIN = 2.0  # per standard deviation of a score


class _Distances(NamedTuple):
    item: FloatArray  # (examples, views): logarithms
    patch: FloatArray  # (examples, views, positions): logarithms


class _DistanceModel(NamedTuple):
    mean: FloatArray
    scales: FloatArray
    components: FloatArray  # (features, k): a squared distance is reduced by the squared projection on these
    patch_mean: FloatArray  # (channels, 1)
    whitening: FloatArray  # (channels, channels)
    centres: FloatArray  # (clusters, channels)

    def compute_distances(self, vectors: FloatArray, patches: FloatArray) -> _Distances:
        standardised = (vectors - self.mean) * self.scales
        squares = (standardised**2).sum(axis=-1) - ((standardised @ self.components) ** 2).sum(axis=-1)
        offsets = (self.centres**2).sum(axis=1)[:, None]
        whitened = (self.whitening @ (views - self.patch_mean) for views in patches)
        patch_squares = [
            (views**2).sum(axis=1) + (offsets - 2 * self.centres @ views).min(axis=1) for views in whitened
        ]
        return _Distances(np.log1p(np.maximum(squares, 0)), np.log1p(np.maximum(patch_squares, 0)))

    def add_to_graph(self, features: FeatureGraph) -> tuple[str, str]:
        """Add `compute_distances`, with results of shape (batch, 1) and (batch, positions)."""
        add_node = features.graph.add_node

        def add_squared_norm(tensor: str, keepdims: int) -> str:
            return add_node("ReduceSum", add_node("Mul", tensor, tensor), [1], keepdims=keepdims)

        def add_logarithm(tensor: str) -> str:
            return add_node("Log", add_node("Add", add_node("Relu", tensor), 1.0))

        standardised = add_node("Mul", add_node("Sub", features.vector, self.mean), self.scales)
        projected = add_node("MatMul", standardised, self.components)
        squares = add_node("Sub", add_squared_norm(standardised, 1), add_squared_norm(projected, 1))
        whitened = add_node("MatMul", self.whitening, add_node("Sub", features.patches, self.patch_mean))
        terms = add_node("Add", add_node("MatMul", -2 * self.centres, whitened), (self.centres**2).sum(axis=1)[:, None])
        nearest = add_node("ReduceMin", terms, axes=[1], keepdims=0)
        return add_logarithm(squares), add_logarithm(add_node("Add", add_squared_norm(whitened, 0), nearest))


class AnomalyHead(NamedTuple):
    """Each score is in standard deviations above its threshold, and the higher one decides."""

    distances: _DistanceModel
    item_threshold: float
    item_deviation: float
    patch_means: FloatArray  # by position
    patch_scales: FloatArray  # by position: they bring the threshold to 1 on the heat map
    heat_deviation: float

    def compute_logits(self, distances: _Distances) -> FloatArray:
        heat = (distances.patch - self.patch_means) * self.patch_scales
        item_scores = (distances.item - self.item_threshold) / self.item_deviation
        return np.asarray(LOGIT_GAIN * np.maximum(item_scores, (heat.max(axis=-1) - 1) / self.heat_deviation))

    def add_to_graph(self, features: FeatureGraph) -> Outputs:
        add_node = features.graph.add_node
        item, patch = self.distances.add_to_graph(features)
        heat = add_node("Mul", add_node("Sub", patch, self.patch_means), self.patch_scales)
        item_score = add_node("Div", add_node("Sub", item, self.item_threshold), self.item_deviation)
        patch_score = add_node("Div", add_node("Sub", add_node("ReduceMax", heat, axes=[1]), 1.0), self.heat_deviation)
        logits = add_node("Mul", add_node("Max", item_score, patch_score), [[0.0, LOGIT_GAIN]])
        map_shape = [1, features.patch_side_px, features.patch_side_px]
        return {
            "output0": (add_node("Softmax", logits, axis=1), [2]),
            "heat_map": (add_node("Reshape", heat, [0, *map_shape]), map_shape),
        }


def fit_anomaly_head(vectors: FloatArray, patches: FloatArray, folds: IntArray) -> tuple[AnomalyHead, FloatArray]:
    """Return the head and its out-of-fold probabilities. The first two axes of the features are examples and views."""
    held_out = _Distances(np.zeros(vectors.shape[:2]), np.zeros((*patches.shape[:2], patches.shape[-1])))
    for fold in np.unique(folds):
        model = _fit_distance_model(vectors, patches, np.flatnonzero(folds != fold))
        is_held_out = folds == fold
        held_out.item[is_held_out], held_out.patch[is_held_out] = model.compute_distances(
            vectors[is_held_out], patches[is_held_out]
        )
    patch_means = held_out.patch.mean(axis=(0, 1))
    patch_scales = _get_patch_weights(patches) / (held_out.patch.std(axis=(0, 1)) + 1e-3)
    peaks = ((held_out.patch - patch_means) * patch_scales).max(axis=-1)
    peak_threshold = max(float(np.percentile(peaks, PATCH_PERCENTILE)), 1e-3)
    head = AnomalyHead(
        distances=_fit_distance_model(vectors, patches, np.arange(len(vectors))),
        item_threshold=float(np.percentile(held_out.item, ITEM_PERCENTILE)),
        item_deviation=float(held_out.item.std()) + 1e-3,
        patch_means=patch_means,
        patch_scales=patch_scales / peak_threshold,
        heat_deviation=float(peaks.std()) / peak_threshold + 1e-3,
    )
    unusual = expit(head.compute_logits(held_out))
    return head, np.stack([1 - unusual, unusual], axis=-1)


def _get_patch_weights(patches: FloatArray) -> FloatArray:
    window = create_window(round(patches.shape[-1] ** 0.5), FEATURE_RADIUS)
    return np.where(window >= MIN_WINDOW_WEIGHT, np.sqrt(window), 0)


def _fit_distance_model(vectors: FloatArray, patches: FloatArray, indices: IntArray) -> _DistanceModel:
    """Fit the examples at `indices`."""
    generator = np.random.default_rng(0)
    mean, scales = fit_standardisation(vectors[indices])
    rows = (vectors[indices].reshape(-1, len(mean)) - mean) * scales
    variances, axes = compute_principal_axes(rows, MAX_COMPONENT_COUNT)
    components = axes * np.sqrt(variances / (variances + ITEM_VARIANCE_FLOOR))
    selection = (indices, np.arange(patches.shape[1]), np.flatnonzero(_get_patch_weights(patches)))
    examples, views, positions = (generator.choice(values, MAX_PATCH_COUNT) for values in selection)
    patch_rows = patches[examples, views, :, positions].astype(np.float32)
    patch_mean, patch_scales = patch_rows.mean(axis=0), 1 / (patch_rows.std(axis=0) + 1e-3)
    patch_rows = (patch_rows - patch_mean) * patch_scales
    patch_variances, patch_axes = np.linalg.eigh(patch_rows.T @ patch_rows / len(patch_rows))
    whitening = patch_axes / np.sqrt(patch_variances + PATCH_VARIANCE_FLOOR)
    whitened = patch_rows @ whitening
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "One of the clusters is empty")  # it keeps its centre, which is a patch
        centres, _ = kmeans2(whitened, whitened[:CLUSTER_COUNT], iter=5, minit="matrix", check_finite=False)
    return _DistanceModel(mean, scales, components, patch_mean[:, None], whitening.T * patch_scales, centres)
