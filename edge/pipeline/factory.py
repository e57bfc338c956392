"""Creates the inspection pipeline from a config."""

from collections.abc import Collection
from dataclasses import replace

from edge.config.camera import LineCameraConfig
from edge.config.schema import Config
from edge.core.detections import Detector
from edge.core.errors import InputError
from edge.core.timing import StageTimers
from edge.grading.aggregation import TrackAggregator
from edge.grading.recipe import Recipe
from edge.grading.recipe_factory import create_recipe
from edge.measurement.camera_model import TravelDirection
from edge.measurement.ellipse_measurer import EllipseMeasurer
from edge.measurement.motion_blur import Exposure, ExposureEstimator
from edge.measurement.perspective import PerspectiveModel
from edge.measurement.registry import select_features
from edge.measurement.warm_up import warm_up_measurement
from edge.pipeline.inspection import InspectionPipeline
from edge.pipeline.settings import is_conveyor_config
from edge.tracking.confirmation import ConfirmationThresholds
from edge.tracking.track import ObjectTracker
from edge.tracking.tracker import BeltTracker
from edge.tracking.triggers import DistanceTrigger, InferenceTrigger


def create_pipeline(
    config: Config,
    detector: Detector,
    size_px: tuple[int, int],
    *,
    is_still: bool = False,
    travel: TravelDirection | None = None,
    recipe: Recipe | None = None,
    stages: StageTimers | None = None,
    trigger: InferenceTrigger | None = None,
    tracker: ObjectTracker | None = None,
    feature_names: Collection[str] | None = None,
) -> InspectionPipeline:
    """Return a pipeline for frames of `size_px` (width, height), with a `detector` that was opened from `config`.

    `is_still` allows tiling, except for a conveyor's config: a conveyor never tiles, and its photos get the same
    inference. `travel` and `recipe` override the config's. `feature_names` limits the built-in features to those in
    use; the default is all of them.

    A line passes its `trigger`, which implies an exact odometer.
    """
    measurer = create_measurer(config, *size_px, travel, feature_names)
    start_mm, end_mm = measurer.camera_model.compute_span_mm(measurer.roi)
    thresholds = ConfirmationThresholds.from_min_score(detector.min_score)
    has_exact_odometer = trigger is not None
    has_scale = config.camera.has_scale
    if has_exact_odometer:
        warm_up_measurement()
        if isinstance(camera := config.camera, LineCameraConfig) and (not camera.source or camera.source.lock_exposure):
            measurer.exposure_estimator = ExposureEstimator(Exposure(camera.exposure_ms / 1000))
    return InspectionPipeline(
        detector=detector,
        measurer=measurer,
        tracker=tracker or BeltTracker((start_mm, end_mm), thresholds),
        trigger=trigger or DistanceTrigger(end_mm - start_mm, config.items.looks),
        thresholds=thresholds,
        aggregator=TrackAggregator(
            measurer.perspective,
            detector.class_names,
            measurer.feature_set.features,
            has_scale=has_scale,
            use_parallax=has_exact_odometer,
            classifier=measurer.feature_set.classifier,
        ),
        recipe=recipe or create_recipe(config, detector.class_names),
        stages=stages or StageTimers(),
        use_tiling=is_still and not is_conveyor_config(config),
        min_item_px=config.items.smallest_mm * measurer.camera_model.px_per_mm if has_scale else None,
    )


def create_measurer(
    config: Config,
    width_px: int,
    height_px: int,
    travel: TravelDirection | None = None,
    feature_names: Collection[str] | None = (),
) -> EllipseMeasurer:
    """Return a measurer for frames of this size. Raises InputError if the config's camera has another size."""
    camera = config.camera
    size = f"{width_px}x{height_px}"
    if (camera.width_px or width_px, camera.height_px or height_px) != (width_px, height_px):
        raise InputError(
            f"The image is {size}, but the config's camera is {camera.width_px}x{camera.height_px}, and its scale "
            "and zone are valid for that size only. Use a config for this camera, or give --px-per-mm."
        )
    roi = camera.zone.to_roi(width_px, height_px)
    if roi.right > width_px or roi.bottom > height_px or min(roi.width_px, roi.height_px) < 1:
        raise InputError(f"The config's camera.zone does not fit in a {size} image. Change or remove it.")
    camera_model = replace(camera.create_camera_model(width_px, height_px), travel=travel or camera.travel)
    perspective = PerspectiveModel(camera_model.height_mm, config.items.height_ratio, config.items.thickness_ratio)
    min_diameter_mm = config.items.smallest_mm if config.items.ignore_smaller and camera.has_scale else 0
    return EllipseMeasurer(camera_model, roi, perspective, select_features(config, feature_names), min_diameter_mm)
