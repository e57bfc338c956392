"""A line's recipes with the operator's edits, and the statistics of the items that they grade."""

import threading
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from edge.config.grades import GradeRule, select_main_feature
from edge.config.limits import Limit, list_limits, replace_limits, validate_rules
from edge.config.recipes import get_configs_by_recipe
from edge.config.schema import Machine
from edge.control.sort_job import SortJob
from edge.core.errors import InputError
from edge.grading.recipe import Recipe
from edge.runtime.grading_statistics import GradingStatistics, LotStatistics, ShelfStatistics
from edge.runtime.recipes import RecipeCatalog
from edge.runtime.settings import OperatorSettings, RecipeEdit
from edge.runtime.value_histogram import FeatureHistogram, ValueCounts, compute_feature_histogram, count_values
from edge.shelf.monitor import ShelfMonitor

REGRADE_BATCH_SIZE = 10  # samples between releases of the GIL


@dataclass(frozen=True)
class GradingStatus:
    """The selected recipe's limits, and the lot's items split at the last change of the rules."""

    config_rules: tuple[GradeRule, ...]
    limits: tuple[Limit, ...]
    histogram: FeatureHistogram  # of the recipe's main feature
    earlier_counts: Mapping[str, int]  # the sorted items that earlier rules graded, by grade


@dataclass(frozen=True)
class RecipeForecast:
    """How the recent items would be graded with other limits. The grade None means that no rule matches."""

    grade_names: tuple[str, ...]
    histogram: FeatureHistogram
    current_counts: Counter[str | None]
    proposed_counts: Counter[str | None]


class RecipeManager:
    """Thread-safe. `record_job` takes no lock, so the control thread may call it."""

    def __init__(self, config: Machine, class_names: Sequence[str], vision: object, settings: OperatorSettings) -> None:
        self._config = config
        self._class_names = class_names
        self._configs_by_recipe = get_configs_by_recipe(config)
        self._settings = settings
        self._lock = threading.Lock()
        self.catalog = RecipeCatalog(settings.apply_edits(config), class_names)
        # Cached, so that applying limits that were just forecast does not repeat the rule checks.
        self._create_recipe = lru_cache(8)(self._create_validated_recipe)
        main_features = {select_main_feature(entry.grades)[0] for entry in self._configs_by_recipe.values()}
        self._statistics: GradingStatistics = (
            ShelfStatistics(vision) if isinstance(vision, ShelfMonitor) else LotStatistics(main_features)
        )

    def apply_settings(self, settings: OperatorSettings, now_s: float) -> Recipe:
        """Return the recipe that `settings` select, which grades the items from `now_s` on."""
        with self._lock:
            previous_config = self.catalog.configs[self._settings.recipe]
            if settings.edits != self._settings.edits:
                self.catalog = RecipeCatalog(settings.apply_edits(self._config), self._class_names)
            self._settings = settings
            config = self.catalog.configs[settings.recipe]
            recipe = self.catalog.recipes[settings.recipe]
            if (config.grades, config.fallback) != (previous_config.grades, previous_config.fallback):
                self._statistics.change_recipe(recipe, now_s)
            return recipe

    def record_job(self, job: SortJob) -> None:
        if isinstance(self._statistics, LotStatistics):
            self._statistics.record_job(job)

    def reset_lot_counts(self) -> None:
        if isinstance(self._statistics, LotStatistics):
            with self._lock:
                self._statistics.reset_counts()

    def edit_limits(
        self, settings: OperatorSettings, name: str, limits: Sequence[Limit]
    ) -> tuple[OperatorSettings, list[dict[str, str | float]]]:
        """Return `settings` with `limits` in recipe `name`, and the journal's entry for each limit that changed.

        Raises InputError if the rules would be invalid.
        """
        all_limits = self._merge_limits(settings, name, limits)
        self._create_recipe(name, all_limits)
        changes = [
            {**limit._asdict(), "previous_value": previous.value}
            for limit, previous in zip(all_limits, self._merge_limits(settings, name, ()), strict=True)
            if limit != previous
        ]
        overrides = tuple(limit for limit in all_limits if limit.value != limit.config_value)
        edit = RecipeEdit(recipe=name, config_grades=self._configs_by_recipe[name].grades, limits=overrides)
        return settings.replace_edit(edit), changes

    def get_grading_status(self) -> GradingStatus:
        with self._lock:
            name = self._settings.recipe
            limits = self._merge_limits(self._settings, name, ())
            feature, _ = select_main_feature(self._configs_by_recipe[name].grades)
            counts, earlier_counts = self._statistics.get_value_counts(feature)
            earlier_grade_counts = self._statistics.get_earlier_grade_counts()
        histogram = self._compute_histogram(feature, counts, earlier_counts, limits, limits)
        return GradingStatus(self._configs_by_recipe[name].grades, limits, histogram, earlier_grade_counts)

    def forecast_grades(self, name: str | None, limits: Sequence[Limit], feature: str | None = None) -> RecipeForecast:
        """Regrade the recent items by recipe `name` with `limits`, and bin them by `feature`. Nothing is changed.

        Raises InputError if the rules would be invalid. Do not call it on a thread that must stay responsive.
        """
        with self._lock:
            settings, catalog, samples = self._settings, self.catalog, self._statistics.list_samples()
        name = name or settings.recipe
        proposed_limits = self._merge_limits(settings, name, limits)
        feature = feature or select_main_feature(self._configs_by_recipe[name].grades)[0]
        if feature not in (features := dict.fromkeys(["diameter_mm", *(limit.feature for limit in proposed_limits)])):
            raise InputError(f"Recipe {name} has no limit on {feature!r}. Use one of: {', '.join(features)}.")
        current_recipe, proposed_recipe = catalog.recipes[name], self._create_recipe(name, proposed_limits)
        current_grades, proposed_grades = [], []
        for index, sample in enumerate(samples):
            current_grades.append(sample.compute_grade(current_recipe))
            proposed_grades.append(sample.compute_grade(proposed_recipe))
            if index % REGRADE_BATCH_SIZE == 0:
                time.sleep(0)
        counts = count_values(zip(proposed_grades, (sample.features.get(feature) for sample in samples), strict=True))
        histogram = self._compute_histogram(
            feature, counts, {}, proposed_limits, self._merge_limits(settings, name, ())
        )
        return RecipeForecast(proposed_recipe.grade_names, histogram, Counter(current_grades), Counter(proposed_grades))

    def _merge_limits(self, settings: OperatorSettings, name: str, limits: Sequence[Limit]) -> tuple[Limit, ...]:
        """Return every limit of recipe `name`: from `limits`, else from `settings`, else from the config."""
        if name not in self._configs_by_recipe:
            raise InputError(f"There is no such recipe. Use one of: {', '.join(self._configs_by_recipe)}.")
        return list_limits(self._configs_by_recipe[name].grades, [*settings.get_overrides(name), *limits])

    def _create_validated_recipe(self, name: str, limits: tuple[Limit, ...]) -> Recipe:
        config = self._configs_by_recipe[name]
        rules = replace_limits(config.grades, limits)
        validate_rules(rules)
        return Recipe(rules, self._class_names, config.fallback)

    def _compute_histogram(
        self,
        feature: str,
        counts: ValueCounts,
        earlier_counts: ValueCounts,
        limits: Sequence[Limit],
        applied_limits: Sequence[Limit],
    ) -> FeatureHistogram:
        """Only `applied_limits` get a margin on the axis, so that it does not move while a limit is dragged."""
        values, span = (
            [limit.value for limit in entries if limit.feature == feature] for entries in (limits, applied_limits)
        )
        if span:
            margin = 0.1 * (max(span) - min(span) or abs(span[0]) or 1)
            span = [min(span) - min(margin, abs(min(span))), max(span) + margin]
        if feature == "diameter_mm":
            span += [self._config.items.smallest_mm, self._config.items.largest_mm]
        return compute_feature_histogram(feature, counts, earlier_counts, self.catalog.grade_names, values, span)
