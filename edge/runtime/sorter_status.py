"""Computes the production status of a belt or a hanger line."""

from collections import deque
from collections.abc import Iterator, Sequence
from types import MappingProxyType

from edge.config.schema import HangerMachine, MovingMachine
from edge.control.carrier_sorter import CarrierSorter
from edge.control.sort_job import Outcome
from edge.control.state import MachineState
from edge.runtime.status import BeltStatus, ChannelStatus, SortedCount, SorterStatus, UnsortedCount, compute_histogram
from edge.runtime.vision_loop import VisionLoop

RATE_WINDOW_S = 20.0
MIN_RATE_WINDOW_S = 2.0
RATE_SAMPLE_INTERVAL_S = 1.0
_UNSORTED_KEYS = {outcome: f"unsorted: {outcome.value}" for outcome in Outcome if outcome is not Outcome.SORTED}


class SorterStatusProvider:
    def __init__(self, vision: VisionLoop, config: MovingMachine, grade_names: Sequence[str]) -> None:
        self._vision = vision
        self._sorter = vision.sorter
        self._config = config
        self._grade_names = grade_names
        sample_count = round(RATE_WINDOW_S / RATE_SAMPLE_INTERVAL_S)
        self._rate_samples = deque([(vision.clock(), self._sorter.outcome_counts.copy())], sample_count)
        self._sampled_rules = vision.recipe.rules
        self.reset_lot_counts()

    def reset_lot_counts(self) -> None:
        self._counts_before_lot = self._sorter.outcome_counts.copy()
        self._channel_counts_before_lot = self._sorter.channel_counts.copy()
        self._sizes_before_lot = self._sorter.size_histogram.copy()
        self._unseen_before_lot_mm = self._vision.uninspected_mm

    def sample_rates(self, now_s: float) -> None:
        """Record the counts for the rates, whose window starts no earlier than the last start or change of rules."""
        rules = self._vision.recipe.rules
        if not self._is_moving or rules != self._sampled_rules:
            self._rate_samples.clear()
        self._sampled_rules = rules
        if not self._rate_samples or now_s >= self._rate_samples[-1][0] + RATE_SAMPLE_INTERVAL_S:
            self._rate_samples.append((now_s, self._sorter.outcome_counts.copy()))

    def get_status(self, now_s: float) -> SorterStatus:
        totals = self._sorter.outcome_counts.copy()
        counts = totals - self._counts_before_lot
        sampled_s, sampled_totals = self._rate_samples[0]
        window_s = max(now_s - sampled_s, MIN_RATE_WINDOW_S)
        window_counts = totals - sampled_totals if self._is_moving else {}
        per_min = {key: 60 * count / window_s for key, count in window_counts.items()}
        sizes = self._sorter.size_histogram.copy() - self._sizes_before_lot
        items = self._config.items
        belt = self._get_belt(now_s)
        channels = self._get_channels()
        return SorterStatus(
            grades=tuple(
                SortedCount(name, counts[name], totals[name], round(per_min.get(name, 0), 1))
                for name in self._grade_names
            ),
            unsorted=tuple(UnsortedCount(outcome, counts[key], totals[key]) for outcome, key in _UNSORTED_KEYS.items()),
            count=counts.total(),
            per_min=round(sum(per_min.values()), 1),
            sizes=compute_histogram(sizes, self._grade_names, (items.smallest_mm, items.largest_mm)),
            belt=belt,
            channels=channels,
            unseen_mm=round(self._vision.uninspected_mm - self._unseen_before_lot_mm, 1),
            total_unseen_mm=self._vision.uninspected_mm,
            total_dropped_frames=self._vision.camera.dropped_frames,
            exposed_counts=MappingProxyType(self._count_exposed_items(now_s)),
            warnings=tuple(self._list_warnings(belt, channels)),
        )

    @property
    def _is_moving(self) -> bool:
        return self._vision.control_loop.interlock.state in (MachineState.RUNNING, MachineState.STOPPING)

    def _count_exposed_items(self, now_s: float) -> dict[int, int]:
        if self._is_moving:
            return {}
        return self._sorter.count_exposed_items(self._vision.conveyor.odometer.get_position_mm(now_s))

    def _get_belt(self, now_s: float) -> BeltStatus:
        conveyor = self._vision.conveyor
        fastest_mm_s = self._vision.governor.max_speed_mm_s
        return BeltStatus(
            speed_mm_s=round(conveyor.odometer.get_speed_mm_s(now_s), 1),
            set_mm_s=conveyor.speed_setpoint_mm_s,
            fastest_mm_s=round(fastest_mm_s, 1) or None,
            headroom=round(fastest_mm_s / conveyor.speed_setpoint_mm_s, 2) or None,
        )

    def _get_channels(self) -> tuple[ChannelStatus, ...]:
        if not (isinstance(self._config, HangerMachine) and isinstance(self._sorter, CarrierSorter)):
            return ()
        full_numbers = self._sorter.full_channels
        totals = self._sorter.channel_counts.copy()
        counts = totals - self._channel_counts_before_lot
        return tuple(
            ChannelStatus(number, channel.grade, number in full_numbers, counts[number], totals[number])
            for number, channel in enumerate(self._config.channels, 1)
        )

    def _list_warnings(self, belt: BeltStatus, channels: Sequence[ChannelStatus]) -> Iterator[str]:
        if self._vision.control_loop.interlock.state is MachineState.RUNNING and (belt.headroom or 1) < 1:
            yield (
                f"Vision keeps up with only {belt.fastest_mm_s:.0f} mm/s. Check what else is running on this board, "
                "and its cooling."
            )
        for channel in channels:
            if channel.full:
                yield f"Channel {channel.number} ({channel.grade}) is full, and is being skipped. Empty it."
