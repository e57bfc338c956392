"""Combines the observations of a track into one graded item."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import atan2, cos, degrees, isfinite, isinf, radians, sin
from statistics import fmean, median
from typing import Any, NamedTuple

import numpy as np

from edge.core.frozen_dict import FrozenDict
from edge.core.item import FeatureValue, Item, is_size_reliable
from edge.core.observation import Footprint, Observation
from edge.grading.class_vote import collect_class_votes, compute_class_score, select_class
from edge.grading.recipe import Recipe
from edge.measurement.classification import ItemClassifier
from edge.measurement.ellipse import Ellipses, compute_major_axis
from edge.measurement.features import Aggregation, Feature
from edge.measurement.perspective import PerspectiveModel
from edge.tracking.track import Track

INLIER_TOLERANCE = 0.03  # of the median diameter
FIT_QUALITY_TOLERANCE = 0.15  # below the best observation's; a poorer fit is often of a partly hidden item
DECISIVE_FIT_QUALITY_DIFFERENCE = 0.05  # of the two middle diameters, the one fitted this much better is the median
MAX_DIAMETER_SPREAD = 0.25  # relative; observations that differ by this much give a fit quality of 0
ROLLING_SPREAD_RATIO = 0.1  # of the diameter: an item whose position on the belt varies by more has rolled


def _compute_mean_axis_deg(angles_deg: list[float]) -> float:
    doubled_rad = [2 * radians(angle_deg) for angle_deg in angles_deg]
    return degrees(atan2(sum(map(sin, doubled_rad)), sum(map(cos, doubled_rad)))) / 2 % 180


_REDUCERS: dict[Aggregation, Callable[[list[float]], float]] = {
    "mean": fmean,
    "median": median,
    "min": min,
    "max": max,
    "inlier_mean": fmean,
    "inlier_axis": _compute_mean_axis_deg,
}


class _Geometry(NamedTuple):
    crossing_mm: float
    across_mm: float
    diameter_mm: float
    depth_ratio: float


@dataclass(frozen=True)
class TrackAggregator:
    """`use_parallax` refines heights from the belt's travel. That needs an exact odometer, not visual odometry."""

    perspective: PerspectiveModel
    class_names: Sequence[str]
    extra_features: Sequence[Feature] = ()
    has_scale: bool = True
    use_parallax: bool = False
    classifier: ItemClassifier | None = None

    def create_items(self, tracks: Sequence[Track], recipe: Recipe) -> list[Item]:
        """Call `create_item` on each track, with the classifier's inference in shared batches."""
        if self.classifier:
            self.classifier.classify_tracks([track.observations for track in tracks])
        return [self.create_item(track, recipe) for track in tracks]

    def create_item(self, track: Track, recipe: Recipe) -> Item:
        """Aggregate the features and the class of `track`, and grade it by `recipe`."""
        observations = track.observations
        inliers = _select_inliers(observations)
        geometry = self._estimate_geometry(inliers)
        features: dict[str, FeatureValue] = {
            "diameter_mm": round(geometry.diameter_mm, 2) if self.has_scale else None,
            "diameter_px": fmean([inlier.diameter_px for inlier in inliers]),
        }
        for feature in self.extra_features:
            samples = inliers if feature.aggregation.startswith("inlier") else observations
            is_measurable = self.has_scale or not feature.scale_exponent
            features[feature.name] = (
                _aggregate_feature(feature, samples, geometry.depth_ratio) if is_measurable else None
            )
        if self.classifier:
            features |= self.classifier.extract_item_features(observations)
        votes = collect_class_votes(
            (self.class_names[observation.class_id], observation.score) for observation in observations
        )
        class_name = select_class(votes)
        fit_quality = _compute_fit_quality(inliers)
        is_truncated = all(observation.is_truncated for observation in observations)
        is_reliable = is_size_reliable(inliers[0].size_from, fit_quality, is_truncated)
        grade, fallback_reason = recipe.assign_grade(features, votes, is_size_reliable=is_reliable)
        camera_height_mm = self.perspective.camera_height_mm
        return Item(
            grade=grade,
            class_name=class_name,
            score=compute_class_score(votes, class_name),
            features=FrozenDict(features),
            footprint=_estimate_footprint(inliers, geometry),
            time_s=observations[-1].time_s,
            centre_px=observations[-1].centre_px,
            crossing_mm=geometry.crossing_mm,
            across_mm=geometry.across_mm,
            size_from=inliers[0].size_from,
            observations=tuple(observations),
            class_votes=FrozenDict({name: tuple(scores) for name, scores in votes.items()}),
            fallback_reason=fallback_reason,
            height_mm=None if isinf(camera_height_mm) else (1 - geometry.depth_ratio) * camera_height_mm,
            miss_count=track.miss_count,
            carrier=track.carrier,
            fit_quality=fit_quality,
        )

    def _estimate_geometry(self, inliers: Sequence[Observation]) -> _Geometry:
        """Repeat the perspective correction of `inliers` with one common depth ratio, and average the results."""
        first = inliers[0]
        if len(inliers) == 1:  # the measurer has corrected it with this depth ratio already
            return _Geometry(first.belt_mm - first.along_mm, first.across_mm, first.diameter_mm, first.depth_ratio)
        plane_ellipses = Ellipses(
            np.array([inlier.plane_centre_mm for inlier in inliers]),
            np.array([inlier.plane_shape_mm2 for inlier in inliers]),
        )
        belt_mm = np.array([inlier.belt_mm for inlier in inliers])
        depth_ratio = fmean(inlier.depth_ratio for inlier in inliers)
        if self.use_parallax and first.has_outline:
            depth_ratio = self.perspective.refine_depth_ratio_by_parallax(plane_ellipses, belt_mm, depth_ratio)
        rims = self.perspective.correct_ellipses(plane_ellipses, np.full(len(inliers), depth_ratio))
        crossings_mm = belt_mm - rims.centres[:, 0]
        # A valve must aim at the last position of an item that has rolled.
        has_rolled = np.ptp(crossings_mm) > ROLLING_SPREAD_RATIO * first.diameter_mm
        return _Geometry(
            crossing_mm=float(crossings_mm[-1] if has_rolled else crossings_mm.mean()),
            across_mm=float(rims.centres[-1, 1]),
            diameter_mm=float(compute_major_axis(rims.shapes).mean()),
            depth_ratio=depth_ratio,
        )


def _aggregate_feature(feature: Feature, observations: Sequence[Observation], depth_ratio: float) -> FeatureValue:
    """Combine the finite values of `feature`, rescaled to `depth_ratio`. Return None if there are none."""
    samples: list[Any] = [
        (observation.extra_features[feature.name], observation.depth_ratio)
        for observation in observations
        if observation.extra_features
    ]
    if feature.labels:
        votes = [scores for scores, _ in samples if all(map(isfinite, scores))]
        return feature.labels[int(np.sum(votes, axis=0).argmax())] if votes else None
    values = [value * (depth_ratio / ratio) ** feature.scale_exponent for value, ratio in samples if isfinite(value)]
    if not values:
        return None
    value = values[0] if len(values) == 1 else _REDUCERS[feature.aggregation](values)
    return float(value if feature.decimals is None else round(value, feature.decimals))


def _select_inliers(observations: Sequence[Observation]) -> Sequence[Observation]:
    """Return the observations of the best quality whose diameters agree with their median."""
    if len(observations) == 1:
        return observations
    best_quality = max(map(_get_quality, observations))
    candidates = [observation for observation in observations if _get_quality(observation) == best_quality]
    min_fit_quality = max(candidate.fit_quality for candidate in candidates) - FIT_QUALITY_TOLERANCE
    candidates = [candidate for candidate in candidates if candidate.fit_quality >= min_fit_quality]
    candidates_by_size = sorted(candidates, key=lambda candidate: candidate.diameter_mm)
    lower, upper = candidates_by_size[(len(candidates) - 1) // 2], candidates_by_size[len(candidates) // 2]
    median_mm = (lower.diameter_mm + upper.diameter_mm) / 2
    if abs(lower.fit_quality - upper.fit_quality) > DECISIVE_FIT_QUALITY_DIFFERENCE:
        median_mm = max(lower, upper, key=lambda candidate: candidate.fit_quality).diameter_mm
    inliers = [candidate for candidate in candidates if abs(candidate.diameter_mm / median_mm - 1) <= INLIER_TOLERANCE]
    return inliers or candidates


def _compute_fit_quality(inliers: Sequence[Observation]) -> float:
    """Return the mean fit quality, reduced if no diameters agree and `inliers` therefore differ widely."""
    diameters_mm = [inlier.diameter_mm for inlier in inliers]
    excess_spread = max(1 - min(diameters_mm) / max(diameters_mm) - 2 * INLIER_TOLERANCE, 0)
    agreement = max(1 - excess_spread / (MAX_DIAMETER_SPREAD - 2 * INLIER_TOLERANCE), 0)
    return round(agreement * fmean([inlier.fit_quality for inlier in inliers]), 2)


def _get_quality(observation: Observation) -> tuple[bool, bool]:
    """Return a sort key: an outline ranks above a box, and then a whole item above a truncated one."""
    return observation.has_outline, not observation.is_truncated


def _estimate_footprint(inliers: Sequence[Observation], geometry: _Geometry) -> Footprint:
    """Return the latest extents, in case the item has turned, but none longer than the item is in most `inliers`."""
    extents_mm = [
        [extent_mm * geometry.depth_ratio / inlier.depth_ratio for extent_mm in inlier.footprint] for inlier in inliers
    ]
    max_extent_mm = max(geometry.diameter_mm, median(map(max, extents_mm)))
    return Footprint(*(round(min(extent_mm, max_extent_mm), 2) for extent_mm in extents_mm[-1]))
