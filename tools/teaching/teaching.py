"""Turns examples into a classifier: augments them, extracts features, cross-validates and fits a head."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import onnx

from edge.core.arrays import FloatArray, IntArray
from edge.core.parallel import map_ordered
from edge.inference.classifier_spec import CLASSIFIER_TASK, METADATA_KEY, ClassifierMetadata

from .anomaly_head import AnomalyHead, fit_anomaly_head
from .augmentation import Sample, augment_sample
from .backbone import Backbone
from .background import is_background_predictive, measure_background_accuracy
from .examples import MIN_CLASS_SIZE, ExampleSet
from .features import FeatureGraph, FeatureSession, fit_standardisation
from .folds import assign_folds, group_near_duplicates
from .linear_head import LinearHead, compute_balanced_accuracy, fit_linear_head, predict_out_of_fold

INPUT_PX = 128
VIEW_BUDGET = 5000  # of all the examples together, which bounds the teaching time
ANOMALY_VIEW_BUDGET = 2500  # each view also holds its patch features
VIEW_COUNT_RANGE = (2, 32)  # per example, including the unchanged one
UNUSUAL_LABELS = ("unusual", "other")  # the second is for a class that is itself named "unusual"
FRAMING_EXAMPLE_COUNT = 300
FRAMING_PENALTY = 2.5
MIN_FRAMING_GAIN = 0.08  # in balanced accuracy
MIN_FRAMING_GAIN_COUNT = 6  # in examples, which matters in a small set
EXTRACTION_SHARE = 0.75  # of the progress


@dataclass(frozen=True)
class TaughtClassifier:
    model: onnx.ModelProto
    examples: ExampleSet  # in the framing that the model uses
    labels: tuple[str, ...]
    is_anomaly: bool
    probabilities: FloatArray  # out of fold: (examples, views, labels), where view 0 is unchanged
    group_count: int  # of near-duplicates, counting an example without any as a group
    background_accuracy: float | None
    warnings: list[str]


def teach_classifier(
    examples: ExampleSet, backbone: Backbone, on_progress: Callable[[float, str], None], view_count: int | None = None
) -> TaughtClassifier:
    """Fit a classifier, or an anomaly detector if `examples` has one class. The result is deterministic."""
    class_ids = examples.class_ids
    is_anomaly = len(examples.class_names) == 1
    budget = ANOMALY_VIEW_BUDGET if is_anomaly else VIEW_BUDGET
    view_count = view_count or int(np.clip(budget // len(class_ids), *VIEW_COUNT_RANGE))
    features = FeatureGraph(backbone, len(examples.samples[0].crop))
    session = FeatureSession(features, with_patches=is_anomaly)
    if not is_anomaly and examples.framing == "item" and _is_whole_framing_better(examples, session):
        examples = replace(examples, samples=examples.whole_samples, framing="whole")
    vectors, *patches = _extract_features(examples, session, view_count, on_progress)
    on_progress(EXTRACTION_SHARE, "cross-validating")
    groups, folds, warnings = _split_examples(examples, vectors)
    head: AnomalyHead | LinearHead
    labels = examples.class_names
    background_accuracy = None
    if is_anomaly:
        head, probabilities = fit_anomaly_head(vectors, patches[0], folds)
        labels += (next(label for label in UNUSUAL_LABELS if label != labels[0].casefold()),)
    else:
        head, probabilities = fit_linear_head(vectors, class_ids, folds)
        background_accuracy = measure_background_accuracy(examples.backgrounds, class_ids, folds)
        if is_background_predictive(background_accuracy, class_ids):
            warnings.append(
                f"The background alone predicts the class ({background_accuracy:.0%} right, against "
                f"{1 / len(labels):.0%} by chance), so the classifier may rely on the light or the backdrop, and the "
                "accuracy may be too high. Photograph all classes in one setting, mixed."
            )
    model = features.graph.create_model(head.add_to_graph(features))
    metadata = ClassifierMetadata(
        kind="anomaly" if is_anomaly else "classes", framing=examples.framing, backbone=backbone.name
    )
    properties = {"task": CLASSIFIER_TASK, "names": repr(dict(enumerate(labels))), "imgsz": features.graph.input_px}
    onnx.helper.set_model_props(
        model, {**{key: str(value) for key, value in properties.items()}, METADATA_KEY: metadata.model_dump_json()}
    )
    group_count = len(np.unique(groups))
    return TaughtClassifier(
        model, examples, labels, is_anomaly, probabilities, group_count, background_accuracy, warnings
    )


def _is_whole_framing_better(examples: ExampleSet, session: FeatureSession) -> bool:
    """Return whether cropping loses much accuracy, as it does in clutter, or if only size separates the classes.

    Cropping is otherwise preferred, because it matches the crops of a belt.
    """
    class_size = max(FRAMING_EXAMPLE_COUNT // len(examples.class_names), MIN_CLASS_SIZE)
    generator = np.random.default_rng(0)
    members = (np.flatnonzero(examples.class_ids == class_id) for class_id in range(len(examples.class_names)))
    indices = np.concatenate([generator.permutation(class_members)[:class_size] for class_members in members])
    class_ids = examples.class_ids[indices]
    folds = assign_folds(indices, class_ids)

    def measure_accuracy(samples: list[Sample]) -> float:
        vectors = session.compute_features([samples[index].crop for index in indices])[0][:, None]
        mean, scales = fit_standardisation(vectors)
        scores = predict_out_of_fold((vectors - mean) * scales, class_ids, folds, [FRAMING_PENALTY])
        return compute_balanced_accuracy(class_ids, scores[0, :, 0].argmax(axis=1))

    item_accuracy, whole_accuracy = map_ordered(measure_accuracy, [examples.samples, examples.whole_samples])
    return whole_accuracy - item_accuracy >= max(MIN_FRAMING_GAIN, MIN_FRAMING_GAIN_COUNT / len(indices))


def _extract_features(
    examples: ExampleSet, session: FeatureSession, view_count: int, on_progress: Callable[[float, str], None]
) -> list[FloatArray]:
    """Return the vectors and any patch features, with examples and views as their first two axes."""
    samples = examples.samples

    def extract_views(index: int) -> list[FloatArray]:
        generator = np.random.default_rng(index)
        views = [samples[index].crop]
        views += [augment_sample(samples[index], samples, generator) for _ in range(view_count - 1)]
        vectors, *patches = session.compute_features(views)
        return [vectors, *(output.astype(np.float16) for output in patches)]

    results = []
    for index, result in enumerate(map_ordered(extract_views, range(len(samples)))):
        on_progress(EXTRACTION_SHARE * index / len(samples), "extracting features")
        results.append(result)
    return [np.array(output) for output in zip(*results, strict=True)]


def _split_examples(examples: ExampleSet, vectors: FloatArray) -> tuple[IntArray, IntArray, list[str]]:
    """Return each example's group of near-duplicates and its fold, and any warnings."""
    class_ids = examples.class_ids
    mean, scales = fit_standardisation(vectors)
    crops = [sample.crop for sample in examples.samples]
    groups = group_near_duplicates(crops, (vectors[:, 0] - mean) * scales, class_ids)
    fold_groups = groups.copy()
    warnings = []
    for class_id, name in enumerate(examples.class_names):
        members = np.flatnonzero(class_ids == class_id)
        if len(np.unique(groups[members])) == 1:  # no fold could be held out
            fold_groups[members] = len(groups) + members
            warnings.append(
                f"All the photos of {name} are near-duplicates, so the cross-validated rates are too good. "
                "Add photos of other items."
            )
    return groups, assign_folds(fold_groups, class_ids), warnings
