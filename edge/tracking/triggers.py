"""Triggers that run inference per distance of belt travel, and not per frame."""

from collections.abc import Sequence
from math import inf
from typing import Protocol

from edge.core.observation import Observation

TENTATIVE_STRIDE_RATIO = 0.4  # of the normal stride, while a tentative track is in view


class InferenceTrigger(Protocol):
    @property
    def next_trigger_mm(self) -> float:
        """The odometer reading at which the next inference cycle is due."""

    def get_travel_limit_mm(self, belt_mm: float) -> float:
        """Return the odometer reading beyond which, after a cycle at `belt_mm`, an item could pass uninspected."""

    def get_uninspected_mm(self, belt_mm: float) -> float:
        """Return the length of belt on which an item could have passed between the last cycle and one at `belt_mm`."""

    def reset_schedule(self, belt_mm: float) -> None:
        """Make a cycle due immediately. Uninspected belt up to `belt_mm` has been reported."""

    def record_inference(
        self, belt_mm: float, observations: Sequence[Observation], *, has_tentative_tracks: bool
    ) -> None:
        """Schedule the next cycle after one at `belt_mm`."""


class DistanceTrigger:
    """`visible_travel_mm` is how far the belt moves while the largest item is fully inside the ROI."""

    def __init__(self, visible_travel_mm: float, observations_per_item: int) -> None:
        self.visible_travel_mm = visible_travel_mm
        self.next_trigger_mm = -inf
        self.inference_count = 0
        self._observations_per_item = observations_per_item
        self._last_cycle_mm = inf

    def get_uninspected_mm(self, belt_mm: float) -> float:
        return max(belt_mm - self._last_cycle_mm - self.visible_travel_mm, 0)

    def get_travel_limit_mm(self, belt_mm: float) -> float:
        return belt_mm + self.visible_travel_mm

    def reset_schedule(self, belt_mm: float) -> None:
        self.next_trigger_mm = -inf
        self._last_cycle_mm = max(self._last_cycle_mm, belt_mm - self.visible_travel_mm)

    def record_inference(
        self, belt_mm: float, observations: Sequence[Observation], *, has_tentative_tracks: bool
    ) -> None:
        stride_mm = (
            self.visible_travel_mm
            / self._observations_per_item
            * (TENTATIVE_STRIDE_RATIO if has_tentative_tracks else 1)
        )
        # A frame is never exposed exactly when it is due. Counting from the due position keeps the error bounded.
        is_on_schedule = abs(belt_mm - self.next_trigger_mm) < stride_mm / 2
        self.next_trigger_mm = (min(self.next_trigger_mm, belt_mm) if is_on_schedule else belt_mm) + stride_mm
        self._last_cycle_mm = belt_mm
        self.inference_count += 1
