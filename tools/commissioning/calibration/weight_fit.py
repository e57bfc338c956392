"""Fits the weight model to weighed items."""

from typing import NamedTuple

import numpy as np

from edge.config.weight import EXPONENT_RANGE, WeightConfig
from edge.core.arrays import FloatArray
from edge.measurement.weight import compute_weight_g

# With fewer items, or a narrower range of volumes, a fitted exponent mostly follows the noise.
MIN_ITEMS_FOR_EXPONENT = 10
MIN_VOLUME_RATIO_FOR_EXPONENT = 2


class WeightFit(NamedTuple):
    model: WeightConfig
    predictions_g: FloatArray  # each from a fit to the other items only


def fit_weight_model(volumes_mm3: FloatArray, weights_g: FloatArray) -> WeightFit:
    """Minimise the squared error of the logarithm of the weight, and cross-validate by leaving one item out."""
    predictions_g = [
        compute_weight_g(
            volumes_mm3[index : index + 1], _fit_model(np.delete(volumes_mm3, index), np.delete(weights_g, index))
        )
        for index in range(len(weights_g))
    ]
    return WeightFit(_fit_model(volumes_mm3, weights_g), np.concatenate(predictions_g))


def _fit_model(volumes_mm3: FloatArray, weights_g: FloatArray) -> WeightConfig:
    log_volumes, log_weights = np.log(volumes_mm3 / 1000), np.log(weights_g)
    exponent = 1.0
    if len(weights_g) >= MIN_ITEMS_FOR_EXPONENT and np.ptp(log_volumes) >= np.log(MIN_VOLUME_RATIO_FOR_EXPONENT):
        exponent = round(float(np.clip(np.polyfit(log_volumes, log_weights, 1)[0], *EXPONENT_RANGE)), 4)
    density_g_cm3 = float(np.exp(np.mean(log_weights - exponent * log_volumes)))
    return WeightConfig(density_g_cm3=float(f"{density_g_cm3:.5g}"), exponent=exponent)
