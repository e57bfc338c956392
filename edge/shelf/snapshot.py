"""The immutable state of the bed as of its last valid image. Any thread may read it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from edge.config.shelf import ShelfConfig
from edge.core.arrays import ImageArray
from edge.core.frozen_dict import FrozenDict
from edge.grading.class_vote import collect_class_votes, compute_class_score, select_class
from edge.grading.recipe import FeatureValues, Recipe
from edge.shelf.growth import GrowthTrend, HarvestForecaster, fit_growth_trend
from edge.shelf.tracks import HOUR_S, ShelfTrack


@dataclass(frozen=True)
class CapSnapshot:
    """One cap. Times are Unix seconds, and unknown values are None."""

    number: int
    centre_px: tuple[float, float]
    shape_px: list[list[float]]  # as in `ellipse`
    x_mm: float
    y_mm: float
    diameter_mm: float | None  # None if the cap is truncated by the ROI
    size_from: str
    class_name: str
    score: float
    grade: str | None
    fallback_reason: str | None
    ready: bool
    growth_mm_h: float | None = None
    harvest_at: float | None = None  # only for a cap that is under harvest size
    harvest_window: tuple[float, float] | None = None
    features: FeatureValues = field(default_factory=FrozenDict)  # those of the grade rules, without `diameter_mm`


@dataclass(frozen=True)
class ShelfSnapshot:
    caps: tuple[CapSnapshot, ...] = ()
    by_class: Mapping[str, int] = field(default_factory=dict)
    by_grade: Mapping[str, int] = field(default_factory=dict)
    ready: int = 0
    hidden: int = 0  # tracked, but not observed in this image
    picked: int = 0  # since the journal was created
    taken_at: float | None = None
    valid_until: float | None = None
    stale: str | None = "no_picture"  # the reason why the pick list is invalid
    next_at: float | None = None
    image_count: int = 0  # processed in this run, valid or not
    image: ImageArray | None = None  # BGR; None until this run has had a valid image
    image_scale: float = 1  # pixels of `image` per camera pixel


def create_cap_snapshots(tracks: Sequence[ShelfTrack], shelf: ShelfConfig, recipe: Recipe) -> tuple[CapSnapshot, ...]:
    trends = [None if track.is_truncated else fit_growth_trend(track.size_history) for track in tracks]
    forecaster = HarvestForecaster([*filter(None, trends)], shelf.harvest_mm) if shelf.harvest_mm else None
    return tuple(
        _create_cap_snapshot(track, trend, forecaster, shelf, recipe)
        for track, trend in zip(tracks, trends, strict=True)
    )


def _create_cap_snapshot(
    track: ShelfTrack,
    trend: GrowthTrend | None,
    forecaster: HarvestForecaster | None,
    shelf: ShelfConfig,
    recipe: Recipe,
) -> CapSnapshot:
    votes = collect_class_votes(track.class_votes)
    class_name = select_class(votes)
    diameter_mm = None if track.is_truncated else track.diameter_mm
    grade, fallback_reason = recipe.assign_grade({**track.features, "diameter_mm": diameter_mm}, votes)
    is_large = diameter_mm is not None and diameter_mm >= (shelf.harvest_mm or 0)
    forecast = forecaster.predict_harvest(trend, track.diameter_mm) if forecaster and trend and not is_large else None
    times = [track.last_seen_at + hours * HOUR_S for hours in forecast or ()]
    return CapSnapshot(
        number=track.number,
        centre_px=track.centre_px,
        shape_px=track.shape_px,
        x_mm=track.x_mm,
        y_mm=track.y_mm,
        diameter_mm=diameter_mm,
        size_from="mask" if track.is_mask_outline else "outline" if track.has_outline else "box",
        class_name=class_name,
        score=round(compute_class_score(votes, class_name), 3),
        grade=grade,
        fallback_reason=fallback_reason,
        ready=is_large and (grade in shelf.harvest_grades if shelf.harvest_grades else fallback_reason is None),
        growth_mm_h=round(trend.rate_mm_h, 3) if trend else None,
        harvest_at=times[0] if times else None,
        harvest_window=(times[1], times[2]) if times else None,
        features=FrozenDict(track.features),
    )


def count_names(names: list[str | None]) -> dict[str, int]:
    return dict(sorted(Counter(filter(None, names)).items()))
