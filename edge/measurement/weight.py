"""The estimated weight."""

import numpy as np

from edge.config.weight import WeightConfig
from edge.core.arrays import FloatArray
from edge.core.detections import Detections
from edge.core.frame import Frame
from edge.measurement.features import Feature, FeatureContext


def compute_weight_g(volume_mm3: FloatArray, model: WeightConfig) -> FloatArray:
    return np.asarray(model.density_g_cm3 * (volume_mm3 / 1000) ** model.exponent)


class WeightExtractor:
    """Converts each item's estimated volume to a weight. Without a `model` it offers no feature."""

    def __init__(self, model: WeightConfig | None) -> None:
        self._model = model
        exponent = model.exponent if model else 1
        self.features = (
            (Feature("weight_g", "g", "inlier_mean", scale_exponent=3 * exponent, decimals=3),) if model else ()
        )

    def extract_features(self, frame: Frame, detections: Detections, context: FeatureContext) -> dict[str, FloatArray]:
        assert self._model is not None
        return {"weight_g": compute_weight_g(np.maximum(context.geometry_mm.volume, 0), self._model)}
