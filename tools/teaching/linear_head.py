"""The head for two or more classes: ridge regression, with its penalty and calibration from cross-validation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from edge.core.arrays import FloatArray, IntArray
from edge.core.parallel import map_ordered

from .features import FeatureGraph, fit_standardisation
from .graph import Outputs
from .kernel import KernelMap, fit_kernel_map

RIDGE_PENALTIES = (0.4, 1.5, 6.0, 24.0)  # relative to the unit variance of a feature
MAX_SOLVER_COUNT = 2  # each holds a copy of the features
BIAS_PRIOR_DEVIATION = 1.0  # in logits


class LinearHead(NamedTuple):
    """Linear in the standardised features followed by the kernel's."""

    mean: FloatArray
    scales: FloatArray
    kernel: KernelMap
    weights: FloatArray  # (features + landmarks, classes)
    biases: FloatArray

    def add_to_graph(self, features: FeatureGraph) -> Outputs:
        add_node = features.graph.add_node
        rows = add_node("Mul", add_node("Sub", features.vector, self.mean), self.scales)
        linear_weights, kernel_weights = np.split(self.weights, [len(self.mean)])
        kernel_logits = self.kernel.add_to_graph(features.graph, rows, kernel_weights)
        logits = add_node("Add", add_node("Gemm", rows, linear_weights, self.biases), kernel_logits)
        return {"output0": (add_node("Softmax", logits, axis=1), [len(self.biases)])}


class _Calibration(NamedTuple):
    loss: float  # the negative log posterior
    gain: float
    biases: FloatArray


def fit_linear_head(vectors: FloatArray, class_ids: IntArray, folds: IntArray) -> tuple[LinearHead, FloatArray]:
    """Return the head and its out-of-fold probabilities. `vectors` is (examples, views, features).

    The head averages the calibrated logits of all the penalties, each weighted by its out-of-fold likelihood. With
    few examples, that is more stable than selecting the best one. Every class has the same weight.
    """
    mean, scales = fit_standardisation(vectors)
    rows = ((vectors - mean) * scales).reshape(-1, len(mean))
    kernel = fit_kernel_map(rows)
    expanded = np.hstack([rows, kernel.compute_features(rows)]).reshape(*vectors.shape[:2], -1)
    scores = predict_out_of_fold(expanded, class_ids, folds, RIDGE_PENALTIES)
    calibrations = [_calibrate_scores(penalty_scores, class_ids) for penalty_scores in scores]
    shares = softmax([-calibration.loss for calibration in calibrations])
    gains = shares * [calibration.gain for calibration in calibrations]
    biases = shares @ np.array([calibration.biases for calibration in calibrations])
    centre, weights_by_penalty = _fit_ridge(expanded, class_ids, RIDGE_PENALTIES)
    weights = np.tensordot(gains, weights_by_penalty, 1)
    head = LinearHead(mean, scales, kernel, weights, biases - centre @ weights)
    return head, softmax(np.tensordot(gains, scores, 1) + biases, axis=-1)


def predict_out_of_fold(
    vectors: FloatArray, class_ids: IntArray, folds: IntArray, penalties: Sequence[float]
) -> FloatArray:
    """Return scores of shape (penalties, examples, views, classes), each from a fit without the example's fold."""

    def predict_fold(fold: int) -> FloatArray:
        centre, weights = _fit_ridge(vectors[folds != fold], class_ids[folds != fold], penalties)
        return np.asarray((vectors[folds == fold] - centre) @ weights[:, None])

    scores = np.zeros((len(penalties), *vectors.shape[:2], class_ids.max() + 1))
    fold_ids = np.unique(folds).tolist()
    for fold, fold_scores in zip(fold_ids, map_ordered(predict_fold, fold_ids, MAX_SOLVER_COUNT), strict=True):
        scores[:, folds == fold] = fold_scores
    return scores


def compute_balanced_accuracy(class_ids: IntArray, predicted_ids: IntArray) -> float:
    """Return the mean of the classes' recalls."""
    return float(_compute_example_weights(class_ids) @ (class_ids == predicted_ids))


def _compute_example_weights(class_ids: IntArray) -> FloatArray:
    """Return weights that sum to 1, with equal totals for all classes."""
    counts = np.bincount(class_ids)
    return np.asarray(1 / (len(counts) * counts[class_ids]))


def _fit_ridge(vectors: FloatArray, class_ids: IntArray, penalties: Sequence[float]) -> tuple[FloatArray, FloatArray]:
    """Return the features' centre, and weights of shape (penalties, features, classes). They share one Gram matrix."""
    _, view_count, feature_count = vectors.shape
    class_count = class_ids.max() + 1
    row_weights = np.repeat(_compute_example_weights(class_ids) / view_count, view_count).astype(vectors.dtype)
    rows = vectors.reshape(-1, feature_count)
    centre = row_weights @ rows
    roots = np.sqrt(row_weights)[:, None]
    design = rows - centre
    design *= roots
    targets = ((np.eye(class_count) - 1 / class_count)[np.repeat(class_ids, view_count)] * roots).astype(rows.dtype)
    is_dual = len(design) < feature_count
    gram, right_side = (design @ design.T, targets) if is_dual else (design.T @ design, design.T @ targets)
    solutions = []
    for penalty in penalties:
        penalised = gram.copy()
        penalised[np.diag_indices(len(gram))] += penalty
        solution = cho_solve(cho_factor(penalised.T, overwrite_a=True, check_finite=False), right_side)
        solutions.append(design.T @ solution if is_dual else solution)
    return centre, np.array(solutions)


def _calibrate_scores(scores: FloatArray, class_ids: IntArray) -> _Calibration:
    """Fit Platt scaling to `scores`, (examples, views, classes). An example counts once, whatever its view count."""
    example_count, view_count, class_count = scores.shape
    smoothing = 1 / (example_count + class_count)  # keeps the gain finite if the classes are separable
    targets = (np.eye(class_count)[class_ids] * (1 - class_count * smoothing) + smoothing)[:, None]
    weights = (_compute_example_weights(class_ids) * example_count / view_count)[:, None, None]

    def compute_loss(parameters: FloatArray) -> tuple[float, FloatArray]:
        gain, biases = parameters[0], parameters[1:]
        log_probabilities = log_softmax(gain * scores + biases, axis=-1)
        errors = weights * (np.exp(log_probabilities) - targets)
        loss = (biases**2).sum() / (2 * BIAS_PRIOR_DEVIATION**2) - (weights * targets * log_probabilities).sum()
        return loss, np.append((errors * scores).sum(), errors.sum(axis=(0, 1)) + biases / BIAS_PRIOR_DEVIATION**2)

    bounds = [(1, 100), *[(None, None)] * class_count]
    result = minimize(compute_loss, np.append(5.0, np.zeros(class_count)), jac=True, bounds=bounds)
    return _Calibration(result.fun, result.x[0], result.x[1:])
