"""Checks the journal of a belt or a hanger line against each item's true outcome."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from math import inf
from sqlite3 import Row

import numpy as np

from edge.config import timing_budget
from edge.config.schema import BeltMachine
from edge.core.arrays import FloatArray
from edge.core.detections import Detector
from edge.core.frame import Frame
from edge.core.observation import Observation
from edge.sim import true_grades
from edge.sim.campaign import invariants
from edge.sim.campaign.camera import BLANK_EXPOSURE, FaultInjectingCamera
from edge.sim.campaign.fault_trial import FaultTrial
from edge.sim.campaign.invariants import MAX_ITEMS_BEFORE_FAULT, MIN_RIGHT_BIN_PCT, SIZE_TOLERANCE, Violation
from edge.sim.campaign.plan import InjectedFault
from edge.sim.matching import find_nearest_bodies
from edge.sim.plant import END_OF_BELT, REMOVED, SPILLED, Plant
from edge.sim.score import Score
from edge.tracking.confirmation import ConfirmationThresholds

MAX_FAULT_LATENCY_S = 0.5  # a fault accounts for a misplaced item only if it is recorded this soon after the item left
DEBRIS_INDEX = -1  # sentinel for an item index: a stem or a stain that the model detected as an item
BACKGROUND_INDEX = -2  # sentinel for an item index: bare belt
ITEM_MATCH_RADII = 0.6
DEBRIS_MATCH_RADII = 1.5
FAULT_EVENTS = ("fault", "missed_pulse", "extra_pulse")


class InvariantChecker:
    """Matches each record to a true item through its observations, so that odometer error cannot affect the match."""

    def __init__(self, trial: FaultTrial, plant: Plant, camera: FaultInjectingCamera, detector: Detector) -> None:
        self._trial = trial
        self._plant = plant
        self._camera = camera
        self._config = plant.config
        self._thresholds = ConfirmationThresholds.from_min_score(detector.min_score)
        self._features = true_grades.compute_true_features(plant)
        self._half_view_mm = timing_budget.compute_timing_budget(self._config).visible_travel_mm / 2
        self._inferences: list[tuple[float, float]] = []  # (completion time, true belt position at the exposure)
        self._item_index_by_pixel: dict[tuple[float, float], int] = {}  # keyed by each observation's centre
        self._scores_by_item: dict[int, list[float]] = defaultdict(list)
        self.counts = Counter[str]()

    def record_inference(self, frame: Frame, observations: Sequence[Observation]) -> None:
        exposure_index = self._camera.acquired_exposure
        if exposure_index == BLANK_EXPOSURE:
            return
        exposed_s = self._camera.get_exposure_time_s(exposure_index)
        belt_mm = self._plant.belt.get_motion_state(exposed_s)[0]
        if not self._camera.is_dark(exposure_index):
            self._inferences.append((self._trial.clock(), belt_mm))
        centres_px = np.array([observation.centre_px for observation in observations], float).reshape(-1, 2)
        for observation, index in zip(observations, self._find_item_indices(exposed_s, centres_px), strict=True):
            self._item_index_by_pixel[observation.centre_px] = index
            self._scores_by_item[index].append(observation.score)

    def find_violations(self) -> Iterator[Violation]:
        trial = self._trial
        records = self._group_records()
        for pin, wire in trial.wires.items():
            if wire.role == "coil":
                yield from invariants.check_on_time_limit(trial, pin, self._get_max_on_time_s(pin))
        yield from invariants.check_outputs_off(trial)
        yield from invariants.check_recovery(trial)
        self.counts.update(row["outcome"] for row in trial.rows.items)
        self.counts["litter recorded"] += len(records[DEBRIS_INDEX])
        for row in records[BACKGROUND_INDEX]:
            yield Violation(row["time_s"], "once", f"record {row['number']} matches nothing that was on the belt")
        outcomes = self._plant.compute_outcomes(trial.ended_s + 1)  # a jet outlasts its coil by the closing delay
        for index in range(len(self._plant.caps)):
            if len(records[index]) > 1:
                message = f"{self._describe_item(index)} was recorded {len(records[index])} times"
                yield Violation(records[index][1]["time_s"], "once", message)
            if not records[index] and not self._plant.caps["is_taken_off"][index]:
                yield from self._check_unrecorded_item(index)
            for row in records[index]:
                yield from self._check_bin(
                    index, row, int(outcomes.outlet_indices[index]), float(outcomes.times_s[index])
                )

    def check_accuracy(self, condition: InjectedFault, score: Score) -> Iterator[Violation]:
        """Check that the line sorted accurately under `condition`, or latched a fault soon after it began."""
        trial, belt = self._trial, self._plant.belt
        fault_s = min(trial.rows.get_event_times_s("fault"), default=None)
        ending = "there was no fault"
        if fault_s is not None:
            first, last = np.searchsorted(
                self._plant.caps["crossing_mm"],
                [belt.get_motion_state(time_s)[0] for time_s in (condition.start_s, fault_s)],
            )
            if fault_s >= condition.start_s and last - first <= MAX_ITEMS_BEFORE_FAULT:
                return
            ending = (
                f"the fault came after {last - first} items" if fault_s >= condition.start_s else "a fault came first"
            )
        if not score.unknown_features and (score.right_bin_pct or 0) < MIN_RIGHT_BIN_PCT:
            message = f"{score.right_bin} of {score.fed} items are in the right bin, and {ending}"
            yield Violation(trial.ended_s, "accuracy", message)

    def _get_max_on_time_s(self, pin: int) -> float:
        config = self._config
        if isinstance(config, BeltMachine):
            gate = next(gate for gate in config.gates if pin in gate.pins)
            return gate.resolve_timing(config.ejector).longest_on_ms / 1000
        return self._config.coil.longest_on_ms / 1000

    def _find_item_indices(self, time_s: float, centres_px: FloatArray) -> list[int]:
        plant, times_s = self._plant, np.full(len(centres_px), time_s)
        indices, distances = find_nearest_bodies(plant, plant.caps, times_s, centres_px)
        if (is_other := distances >= ITEM_MATCH_RADII).any():
            distances = find_nearest_bodies(plant, plant.bodies, times_s[is_other], centres_px[is_other])[1]
            indices[is_other] = np.where(distances < DEBRIS_MATCH_RADII, DEBRIS_INDEX, BACKGROUND_INDEX)
        return list(indices.tolist())

    def _is_true_grade(self, index: int, grade: str | None, class_name: str) -> bool:
        """Return whether item `index` has `grade` within SIZE_TOLERANCE. Any grade passes if its truth is unknown."""
        if true_grades.list_unknown_features(self._plant, self._features):
            return True
        ratios = np.linspace(1 - SIZE_TOLERANCE, 1 + SIZE_TOLERANCE, 5)
        features = {name: np.repeat(values[index], len(ratios) ** 2) for name, values in self._features.items()}
        features = dict(
            true_grades.resize_features(features, np.repeat(ratios, len(ratios)), np.tile(ratios, len(ratios)))
        )
        return (
            grade
            in true_grades.assign_true_grades(self._config.grades, features, [class_name] * len(ratios) ** 2).tolist()
        )

    def _group_records(self) -> dict[int, list[Row]]:
        """Return the journal's items by true item index, which is the majority among each record's observations."""
        votes: dict[int, Counter[int]] = defaultdict(Counter)
        for row in self._trial.rows.observations:
            votes[row["item"]][self._item_index_by_pixel.get((row["x_px"], row["y_px"]), BACKGROUND_INDEX)] += 1
        records = defaultdict(list)
        for row in self._trial.rows.items:
            records[votes[row["id"]].most_common(1)[0][0]].append(row)
        return records

    def _check_unrecorded_item(self, index: int) -> Iterator[Violation]:
        trial, scores = self._trial, self._scores_by_item[index]
        crossing_mm = float(self._plant.caps["crossing_mm"][index])
        crossing_s = self._plant.belt.get_arrival_time_s(crossing_mm)
        min_score = self._thresholds.min_score if len(scores) > 1 else self._thresholds.single_observation_score
        if scores and max(scores) >= min_score:
            message = f"{self._describe_item(index)} was seen, and never recorded"
            yield Violation(min(crossing_s, trial.ended_s), "once", message)
        elif any(abs(belt_mm - crossing_mm) < self._half_view_mm for _, belt_mm in self._inferences):
            self.counts["missed by the model"] += 1
        elif self._plant.belt.get_motion_state(trial.ended_s)[0] > crossing_mm + self._half_view_mm:
            self.counts["passed unseen"] += 1
            before_s = max((time_s for time_s, belt_mm in self._inferences if belt_mm < crossing_mm), default=0)
            after_s = [*(time_s for time_s, belt_mm in self._inferences if belt_mm > crossing_mm), inf, inf][1]
            # Without an encoder, nothing measures how far the belt coasts after a fault.
            kinds = ["unseen_belt"] if self._config.belt.encoder else ["unseen_belt", "fault"]
            event_times_s = trial.rows.get_event_times_s(*kinds)
            if not any(min(before_s, crossing_s) - 1 <= time_s <= after_s for time_s in event_times_s):
                message = f"{self._describe_item(index)} passed unseen, and the journal has no event for it"
                yield Violation(crossing_s, "unseen", message)

    def _check_bin(self, index: int, row: Row, outlet_index: int, exit_s: float) -> Iterator[Violation]:
        """Check the record `row` against the outlet through which item `index` left the belt."""
        plant, outcome, cap = self._plant, row["outcome"], self._plant.caps[index]
        true_bin = plant.layout.outlets[outlet_index].grade if outlet_index >= 0 else None
        if outlet_index == END_OF_BELT:
            true_bin = self._config.end_of_belt
        if outcome == "sorted":
            is_correct = true_bin == row["grade"] and (
                row["doubt"] or self._is_true_grade(index, true_bin, row["class"])
            )
        else:
            is_correct = outcome == "struck" or outlet_index in (END_OF_BELT, REMOVED)
        if is_correct:
            return
        end_of_belt_s = plant.belt.get_arrival_time_s(cap["crossing_mm"] + plant.drain_distance_mm)
        exit_s = min(exit_s, end_of_belt_s, self._trial.ended_s)
        fault_times_s = self._trial.rows.get_event_times_s(*FAULT_EVENTS)
        if any(row["time_s"] <= time_s <= exit_s + MAX_FAULT_LATENCY_S for time_s in fault_times_s):
            self.counts["misplaced beside a recorded fault"] += 1
            return
        destinations = {END_OF_BELT: "stayed on the belt", SPILLED: "was spilled", REMOVED: "was taken off"}
        destination = destinations.get(outlet_index, f"went into bin {true_bin}")
        record = f"{row['diameter_mm']} mm, {row['grade']}, {outcome}"
        yield Violation(exit_s, "bin", f"{self._describe_item(index)} is recorded as {record}, and {destination}")

    def _describe_item(self, index: int) -> str:
        return f"item {index + 1} ({2 * self._plant.caps['major_mm'][index]:.1f} mm)"
