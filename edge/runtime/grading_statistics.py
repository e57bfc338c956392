"""Counts of graded items, split into those of the active rules and those of earlier rules."""

from collections import Counter, deque
from collections.abc import Collection, Mapping
from typing import NamedTuple, Protocol

from edge.control.sort_job import Outcome, SortJob
from edge.core.item import ClassVotes
from edge.grading.recipe import FeatureValues, Recipe
from edge.runtime.value_histogram import ValueCounts, count_values, truncate_feature
from edge.shelf.monitor import ShelfMonitor
from edge.shelf.snapshot import CapSnapshot

MAX_SAMPLE_COUNT = 1000
_GRADE_KEY = ""  # in place of a feature's name, for the counts by grade alone


class GradingSample(NamedTuple):
    """The inputs from which an item was graded."""

    features: FeatureValues
    class_votes: ClassVotes
    is_size_reliable: bool = True
    fixed_grade: str | None = None  # its grade whatever the limits

    def compute_grade(self, recipe: Recipe) -> str | None:
        if self.fixed_grade:
            return self.fixed_grade
        return recipe.assign_grade(self.features, self.class_votes, is_size_reliable=self.is_size_reliable).grade


class GradingStatistics(Protocol):
    def change_recipe(self, recipe: Recipe, now_s: float) -> None: ...

    def get_value_counts(self, feature: str) -> tuple[ValueCounts, ValueCounts]:
        """Return the counts of the items that the active rules graded, and of those that earlier rules graded."""

    def get_earlier_grade_counts(self) -> Mapping[str, int]: ...

    def list_samples(self) -> list[GradingSample]: ...


class LotStatistics:
    """The current lot of a belt or a hanger line. `record_job` may run concurrently with the other methods."""

    def __init__(self, feature_names: Collection[str]) -> None:
        self._feature_names = feature_names
        self._last_change: tuple[float, Recipe] | None = None
        self.reset_counts()

    def reset_counts(self) -> None:
        # Keyed by (grade, or None if unsorted; truncated value). The earlier counts are a subset of the lot's.
        self._lot_counts: dict[str, Counter[tuple[str | None, float]]] = {
            name: Counter() for name in (_GRADE_KEY, *self._feature_names)
        }
        self._earlier_counts = {name: counts.copy() for name, counts in self._lot_counts.items()}
        self._samples: deque[GradingSample] = deque(maxlen=MAX_SAMPLE_COUNT)

    def change_recipe(self, recipe: Recipe, now_s: float) -> None:
        self._last_change = now_s, recipe
        self._earlier_counts = {name: counts.copy() for name, counts in self._lot_counts.items()}

    def record_job(self, job: SortJob) -> None:
        item = job.item
        sample = GradingSample(item.features, item.class_votes, item.is_size_reliable)
        self._samples.append(sample)
        # An item that was between the camera and its outlet at the change may have an earlier rule's grade.
        change = self._last_change
        is_earlier = change and item.observations[0].time_s < change[0] and sample.compute_grade(change[1]) != job.grade
        grade = job.grade if job.outcome is Outcome.SORTED else None
        for name, counts in self._lot_counts.items():
            value = 0 if name == _GRADE_KEY else truncate_feature(item.features.get(name))
            if value is not None:
                counts[grade, value] += 1
                if is_earlier:
                    self._earlier_counts[name][grade, value] += 1

    def get_value_counts(self, feature: str) -> tuple[ValueCounts, ValueCounts]:
        earlier_counts = self._earlier_counts[feature].copy()
        return self._lot_counts[feature].copy() - earlier_counts, earlier_counts

    def get_earlier_grade_counts(self) -> Mapping[str, int]:
        return {grade: count for (grade, _), count in self._earlier_counts[_GRADE_KEY].copy().items() if grade}

    def list_samples(self) -> list[GradingSample]:
        return list(self._samples.copy())


class ShelfStatistics:
    """The caps of a shelf's last image. They keep their grades until the next one."""

    def __init__(self, monitor: ShelfMonitor) -> None:
        self._monitor = monitor
        self._caps_at_change: tuple[CapSnapshot, ...] = ()

    def change_recipe(self, recipe: Recipe, now_s: float) -> None:
        self._caps_at_change = self._monitor.snapshot.caps

    def get_value_counts(self, feature: str) -> tuple[ValueCounts, ValueCounts]:
        caps = self._monitor.snapshot.caps
        counts = count_values((cap.grade, cap.diameter_mm) for cap in caps)
        return ({}, counts) if caps is self._caps_at_change else (counts, {})

    def get_earlier_grade_counts(self) -> Mapping[str, int]:
        snapshot = self._monitor.snapshot
        return snapshot.by_grade if snapshot.caps is self._caps_at_change else {}

    def list_samples(self) -> list[GradingSample]:
        # A snapshot has no votes, so a cap has a certain class unless it has the fallback grade.
        return [
            GradingSample(
                {"diameter_mm": cap.diameter_mm},
                {cap.class_name: [1.0]},
                fixed_grade=cap.grade if cap.fallback_reason else None,
            )
            for cap in self._monitor.snapshot.caps
            if cap.diameter_mm
        ]
