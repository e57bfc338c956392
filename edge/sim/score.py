"""Scores a run by comparing the journal with the plant's ground truth."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from sqlite3 import Row
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge.config.recipes import STANDARD_RECIPE_NAME, get_configs_by_recipe
from edge.config.schema import MovingMachine
from edge.core.arrays import FloatArray
from edge.sim import true_grades
from edge.sim.item_motion import compute_total_lags_mm
from edge.sim.matching import UNMATCHED_INDEX, RecordMatches
from edge.sim.plant import END_OF_BELT, REMOVED, SPILLED, Plant, TrueOutcomes
from edge.sim.recording import JournalRows

LIMIT_TOLERANCE_MM = 0.5  # a grade is right if the item would have it with this change of length and of breadth
_TOLERATED_CHANGES = ((-1, -1), (1, 1), (-1, 1), (1, -1))  # the signs of those two changes


@dataclass(frozen=True)
class Score:
    fed: int
    right_bin: int
    right_bin_pct: float | None  # each phantom (false positive) counts as one more, wrong item
    graded_pct: float | None  # the same for the grade in the journal, wherever the item went
    routed_pct: float | None  # recorded items that are in the bin of their assigned grade, right or wrong
    classified_pct: float | None  # recorded items that were assigned their true class
    fallback: int
    missed: int
    doubled: int
    phantom: int
    late: int
    spilled: int  # hit by the edge of another item's jet
    unsorted: dict[str, int]  # by the journal's reason
    unseen_belt_mm: float
    belt_speed_mm_s: float
    items_per_min: float | None
    diameter_error_pct: float | None
    aim_error_mm_p99: float | None  # an item's estimated position, against its true position
    valve_error_ms_p99: float | None  # each pin edge, against the belt's true arrival at the scheduled position
    strict_right_bin_pct: float | None  # with no tolerance at the limits
    falsely_sorted: int  # records that say `sorted`, though no such item is in the bin of their grade
    removed: int  # taken off the belt, and not counted as fed
    unknown_features: list[str]  # which rules use and the plant has no truth for, so that no grade is scored


def score_run(
    plant: Plant,
    true_outcomes: TrueOutcomes,
    config: MovingMachine,
    classes: Sequence[str],
    rows: JournalRows,
    matches: RecordMatches,
    now_s: float,
) -> Score:
    """Compute the score, excluding items that a stop left on the belt. `config` is the runtime's, not the plant's."""
    caps, records, indices = plant.caps, rows.items, matches.item_indices
    is_matched = indices != UNMATCHED_INDEX
    record_counts = np.bincount(indices[is_matched], minlength=len(caps))
    belt_mm = plant.belt.get_motion_state(now_s)[0]
    is_removed = true_outcomes.outlet_indices == REMOVED
    has_left = caps["crossing_mm"] + compute_total_lags_mm(caps) + plant.drain_distance_mm < belt_mm
    is_fed = (has_left | (belt_mm <= 0)) & ~is_removed
    grades_by_outlet = {END_OF_BELT: plant.config.end_of_belt, SPILLED: "", REMOVED: ""} | {
        index: outlet.grade for index, outlet in enumerate(plant.layout.outlets)
    }
    bins = np.array([grades_by_outlet[outlet] for outlet in true_outcomes.outlet_indices.tolist()], object)
    assigned_grades = np.full(len(caps), None, object)
    assigned_grades[indices[is_matched]] = np.array([record["grade"] for record in records], object)[is_matched]
    matched_records = [
        (record, index) for record, index in zip(records, indices.tolist(), strict=True) if index != UNMATCHED_INDEX
    ]
    fed_records = [(record, index) for record, index in matched_records if is_fed[index]]
    phantom_count = int((~is_matched).sum())

    features = true_grades.compute_true_features(plant)
    unknown_features = true_grades.list_unknown_features(plant, features)
    is_scored = is_fed & (record_counts == 1) & (not unknown_features)
    is_right_bin = is_strictly_right_bin = is_right_grade = is_scored
    if not unknown_features:
        judge = _GradeJudge(plant, features, classes, rows, matches)
        is_right_bin = is_scored & judge.is_right(bins, LIMIT_TOLERANCE_MM)
        is_strictly_right_bin = is_scored & judge.is_right(bins, 0)
        is_right_grade = is_scored & judge.is_right(assigned_grades, LIMIT_TOLERANCE_MM)

    def compute_accuracy_pct(is_right: NDArray[np.bool_]) -> float | None:
        if unknown_features or not is_fed.any():
            return None
        return round(100 * int(is_right.sum()) / (int(is_fed.sum()) + phantom_count), 2)

    along_mm, diameters_mm = (
        np.array([record[column] for record in records], float) for column in ("along_mm", "diameter_mm")
    )
    observed_caps = caps[indices[is_matched]]
    size_errors_pct = 100 * np.abs(diameters_mm[is_matched] / (2 * observed_caps["major_mm"]) - 1)
    aim_errors_mm = (along_mm - matches.odometer_errors_mm)[is_matched] - observed_caps["crossing_mm"]
    unsorted = Counter(record["outcome"] for record in records if record["outcome"] != "sorted")
    feed_duration_s = plant.belt.get_arrival_time_s(plant.feed_end_mm) - plant.belt.get_arrival_time_s(
        plant.feed_start_mm
    )
    unseen_mm = sum(event.detail["length_mm"] for event in rows.events if event.kind == "unseen_belt")
    return Score(
        fed=int(is_fed.sum()),
        right_bin=int(is_right_bin.sum()),
        right_bin_pct=compute_accuracy_pct(is_right_bin),
        graded_pct=compute_accuracy_pct(is_right_grade),
        routed_pct=_compute_percentage([bins[index] == record["grade"] for record, index in fed_records]),
        classified_pct=_compute_percentage(
            [classes[index].casefold() == record["class"].casefold() for record, index in fed_records]
        ),
        fallback=sum(record["doubt"] is not None for record in records),
        missed=int((is_fed & (record_counts == 0)).sum()),
        doubled=int((is_fed & (record_counts > 1)).sum()),
        phantom=phantom_count,
        late=unsorted["late"],
        spilled=int((is_fed & (true_outcomes.outlet_indices == SPILLED)).sum()),
        unsorted=dict(unsorted),
        unseen_belt_mm=round(unseen_mm, 1),
        belt_speed_mm_s=config.belt.speed_mm_s,
        items_per_min=round(60 * len(caps) / feed_duration_s, 1) if belt_mm > plant.feed_end_mm else None,
        diameter_error_pct=round(float(size_errors_pct.mean()), 3) if is_matched.any() else None,
        aim_error_mm_p99=_compute_p99(aim_errors_mm[observed_caps["lag_ratio"] == 0]),
        valve_error_ms_p99=_compute_p99(_compute_valve_errors_ms(plant, config, records, matches)),
        strict_right_bin_pct=compute_accuracy_pct(is_strictly_right_bin),
        falsely_sorted=sum(record["outcome"] == "sorted" for record in records)
        - len(
            {
                index
                for record, index in matched_records
                if record["outcome"] == "sorted" and bins[index] == record["grade"]
            }
        ),
        removed=int(is_removed.sum()),
        unknown_features=unknown_features,
    )


class _GradeJudge:
    """Compares grades with the true ones, by every recipe in effect between the camera and the first outlet."""

    def __init__(
        self,
        plant: Plant,
        features: true_grades.TrueFeatures,
        classes: Sequence[str],
        rows: JournalRows,
        matches: RecordMatches,
    ) -> None:
        self._caps, self._features, self._classes = plant.caps, features, classes
        switches = [event.detail for event in rows.events if event.kind == "recipe"]
        switches_mm = [-np.inf, *(switch["along_mm"] for switch in switches), np.inf]
        odometer_mm = np.array(plant.caps["crossing_mm"])
        is_matched = matches.item_indices != UNMATCHED_INDEX
        odometer_mm[matches.item_indices[is_matched]] += matches.odometer_errors_mm[is_matched]
        first_outlet_mm = min((outlet.distance_mm for outlet in plant.layout.outlets), default=0)
        configs = get_configs_by_recipe(plant.config)
        self._recipes = [
            (
                configs[name].grades,
                (switches_mm[index] <= odometer_mm + first_outlet_mm) & (odometer_mm < switches_mm[index + 1]),
            )
            for index, name in enumerate([STANDARD_RECIPE_NAME, *(switch["name"] for switch in switches)])
        ]

    def is_right(self, grades: NDArray[Any], tolerance_mm: float) -> NDArray[np.bool_]:
        is_right = np.zeros(len(grades), bool)
        for length_sign, breadth_sign in ((0, 0), *(_TOLERATED_CHANGES if tolerance_mm else ())):
            features = true_grades.resize_features(
                self._features,
                1 + length_sign * tolerance_mm / (2 * self._caps["major_mm"]),
                1 + breadth_sign * tolerance_mm / (2 * self._caps["minor_mm"]),
            )
            for rules, is_in_effect in self._recipes:
                is_right |= is_in_effect & (true_grades.assign_true_grades(rules, features, self._classes) == grades)
        return is_right


def _compute_valve_errors_ms(
    plant: Plant, config: MovingMachine, records: Sequence[Row], matches: RecordMatches
) -> FloatArray:
    """Return the time between each scheduled valve edge and the nearest actual edge of the same direction.

    A pulse that was too late to fire has no edges. Each counts with the time in which its item left the outlet.
    """
    edges_s = {pin: np.array(edges) for pin, edges in plant.coil_edge_times_s.items()}
    late_ms = 1000 * plant.layout.footprint_mm / 2 / config.belt.speed_mm_s
    errors_ms = []
    for record, odometer_error_mm in zip(records, matches.odometer_errors_mm.tolist(), strict=True):
        if record["outcome"] == "late":
            errors_ms += [late_ms] * plant.SCHEDULED_EDGE_COUNT
        elif record["valve_open_mm"] is not None:
            for pin, is_closing, due_mm, lead_s in plant.compute_scheduled_edges(config, dict(record)):
                same_direction_s = edges_s.get(pin, np.empty(0))[1 if is_closing else 0 :: 2]
                due_s = plant.belt.get_arrival_time_s(due_mm - odometer_error_mm) - lead_s
                next_index = int(np.searchsorted(same_direction_s, due_s))
                if np.isfinite(due_s) and len(nearest_s := same_direction_s[max(next_index - 1, 0) : next_index + 1]):
                    errors_ms.append(1000 * np.abs(nearest_s - due_s).min())
    return np.array(errors_ms)


def _compute_percentage(flags: Sequence[bool]) -> float | None:
    return round(100 * sum(flags) / len(flags), 2) if flags else None


def _compute_p99(errors: FloatArray) -> float | None:
    return round(float(np.percentile(np.abs(errors), 99)), 3) if len(errors) else None
