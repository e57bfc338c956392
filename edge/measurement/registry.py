"""The feature extractors: the built-in ones, and those that are registered when a pipeline is created."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np

from edge.config.schema import Config
from edge.core.detections import Detections
from edge.core.errors import InputError
from edge.core.frame import Frame
from edge.core.observation import FeatureSample
from edge.measurement.classification import ItemClassifier
from edge.measurement.colour import ColourExtractor
from edge.measurement.features import Aggregation, Feature, FeatureContext, FeatureExtractor
from edge.measurement.size import DIAMETER_FEATURES, GeometryExtractor
from edge.measurement.weight import WeightExtractor

# The other output fields of `edge detect` and `edge grade`.
RESERVED_NAMES = frozenset(
    {"file", "item", "time_s", "x_px", "y_px", "across_px", "width_px", "height_px"}
    | {"class", "score", "grade", "size_from", "cut", "fit_quality"}
)
_registered_extractors: list[FeatureExtractor] = []


@dataclass(frozen=True)
class FeatureSet:
    """The features that a pipeline measures in addition to the diameter, each with its extractor."""

    features_by_extractor: Sequence[tuple[FeatureExtractor, Sequence[Feature]]] = ()
    classifier: ItemClassifier | None = None  # its features are extracted per item, and are not in `features`

    @property
    def features(self) -> tuple[Feature, ...]:
        return tuple(feature for _, features in self.features_by_extractor for feature in features)

    def extract_samples(
        self, frame: Frame, detections: Detections, context: FeatureContext
    ) -> list[dict[str, FeatureSample]]:
        """Return each detection's values by feature name."""
        columns = {}
        for extractor, features in self.features_by_extractor:
            arrays = extractor.extract_features(frame, detections, context)
            for feature in features:
                values = np.asarray(arrays.get(feature.name, ()), float)
                expected_shape = (len(detections), len(feature.labels)) if feature.labels else (len(detections),)
                if values.shape != expected_shape:
                    raise ValueError(
                        f"{type(extractor).__name__}.extract_features returned shape {values.shape} for "
                        f"{feature.name}. Expected {expected_shape}: one row per detection."
                    )
                columns[feature.name] = values.tolist()
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def register_extractor(extractor: FeatureExtractor) -> None:
    """Add `extractor` to every pipeline that is created from now on. Raises InputError for an invalid feature.

    Its features replace any built-in features of the same names, except the diameters.
    """
    used_features = (*DIAMETER_FEATURES, *list_features(_registered_extractors))
    used_names = {*RESERVED_NAMES, *(feature.name for feature in used_features)}
    for feature in extractor.features:
        if not feature.name.isidentifier():
            raise InputError(f"Feature name {feature.name!r} is invalid. Use letters, digits and underscores.")
        if feature.name in used_names:
            raise InputError(f"Feature name {feature.name!r} is already in use. Choose another name.")
        if feature.aggregation not in get_args(Aggregation):
            raise InputError(
                f"Feature {feature.name} has aggregation {feature.aggregation!r}. "
                f"Use one of: {', '.join(get_args(Aggregation))}."
            )
        used_names.add(feature.name)
    _registered_extractors.append(extractor)


def unregister_extractor(extractor: FeatureExtractor) -> None:
    """Undo `register_extractor`. Existing pipelines keep `extractor`."""
    if extractor not in _registered_extractors:
        raise InputError(f"{type(extractor).__name__} was not added by register_extractor, so it cannot be removed.")
    _registered_extractors.remove(extractor)


def get_extra_extractors() -> tuple[FeatureExtractor, ...]:
    """Return the extractors that `register_extractor` added, in order."""
    return tuple(_registered_extractors)


def list_features(extractors: Iterable[FeatureExtractor]) -> tuple[Feature, ...]:
    return tuple(feature for extractor in extractors for feature in extractor.features)


def list_config_features(config: Config) -> tuple[Feature, ...]:
    """Return every feature that `config` offers, in the order of `Item.features`."""
    feature_set = select_features(config)
    classifier_features = feature_set.classifier.features if feature_set.classifier else ()
    return (*DIAMETER_FEATURES, *feature_set.features, *classifier_features)


def select_features(config: Config, feature_names: Collection[str] | None = None) -> FeatureSet:
    """Return the built-in features in `feature_names`, or all of them for None, and then every registered feature."""
    registered_names = {feature.name for feature in list_features(_registered_extractors)}
    selection: list[tuple[FeatureExtractor, Sequence[Feature]]] = []
    for extractor in _create_builtin_extractors(config):
        features = [
            feature
            for feature in extractor.features
            if feature.name not in registered_names and (feature_names is None or feature.name in feature_names)
        ]
        selection.append((extractor, features))
    selection += [(extractor, extractor.features) for extractor in _registered_extractors]
    return FeatureSet(
        [(extractor, features) for extractor, features in selection if features],
        ItemClassifier(config.classifier) if config.classifier else None,
    )


def _create_builtin_extractors(config: Config) -> list[FeatureExtractor]:
    """Return the extractors of `config`. It is called for every image, so their construction must be cheap."""
    return [GeometryExtractor(), ColourExtractor(config.colours), WeightExtractor(config.weight)]
