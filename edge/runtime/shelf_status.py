"""Computes the production status of a shelf."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from types import MappingProxyType

from edge.config.schema import ShelfMachine
from edge.runtime.status import DueCap, GradeCount, Pick, ShelfStatus, compute_histogram
from edge.shelf.monitor import ShelfMonitor
from edge.shelf.snapshot import ShelfSnapshot

MAX_PICK_COUNT = 100
DAY_S = 86_400
_STALE_REASONS = {
    "no_picture": "there has been no usable picture yet",
    "catching_up": "newer pictures are still being processed",
    "stopped": "the monitor is stopped. Press Start",
    "overdue": "no usable picture has come for too long. Check the camera and the lamp",
    "clock": "its picture is dated in the future. Check this board's clock",
}


class ShelfStatusProvider:
    def __init__(self, monitor: ShelfMonitor, config: ShelfMachine, grade_names: Sequence[str]) -> None:
        self._monitor = monitor
        self._config = config
        self._grade_names = grade_names

    def get_status(self, now_s: float) -> ShelfStatus:
        snapshot = self._monitor.snapshot
        items = self._config.items
        sizes = Counter((cap.grade, int(cap.diameter_mm)) for cap in snapshot.caps if cap.diameter_mm)
        ready_caps = [] if snapshot.stale else [cap for cap in snapshot.caps if cap.ready]
        ready_caps.sort(key=lambda cap: cap.diameter_mm or 0, reverse=True)
        forecasts = [DueCap(cap.number, cap.diameter_mm, cap.harvest_at) for cap in snapshot.caps if cap.harvest_at]
        due_caps = [cap for cap in forecasts if cap.harvest_at <= (snapshot.taken_at or 0) + DAY_S]
        due_caps.sort(key=lambda cap: cap.harvest_at)
        is_overdue = time.time() > snapshot.valid_until if snapshot.valid_until else bool(self._monitor.skipped_counts)
        return ShelfStatus(
            grades=tuple(GradeCount(name, snapshot.by_grade.get(name, 0)) for name in self._grade_names),
            count=len(snapshot.caps),
            sizes=compute_histogram(sizes, self._grade_names, (items.smallest_mm, items.largest_mm)),
            by_class=MappingProxyType(dict(snapshot.by_class)),
            ready=snapshot.ready,
            ready_in_a_day=len(due_caps) if forecasts else None,
            picked=snapshot.picked,
            picks=tuple(
                Pick(cap.number, cap.grade, cap.diameter_mm, cap.x_mm, cap.y_mm) for cap in ready_caps[:MAX_PICK_COUNT]
            ),
            taken_at=snapshot.taken_at,
            next_at=snapshot.next_at,
            stale=snapshot.stale,
            overdue=is_overdue and snapshot.stale != "stopped",
            skipped_by_reason=MappingProxyType(dict(self._monitor.skipped_counts.copy())),
            warnings=tuple(self._list_warnings(snapshot)),
            due=() if snapshot.stale else tuple(due_caps[:MAX_PICK_COUNT]),
            harvest_mm=self._config.shelf.harvest_mm,
            harvest_grades=self._config.shelf.harvest_grades,
        )

    def _list_warnings(self, snapshot: ShelfSnapshot) -> Iterator[str]:
        skip_reason = self._monitor.last_skip_message
        if snapshot.stale in _STALE_REASONS:
            yield f"Do not pick from the list: {_STALE_REASONS[snapshot.stale]}."
            if snapshot.stale in ("no_picture", "overdue") and skip_reason:
                yield f"The last picture that was skipped: {skip_reason}"
        elif snapshot.stale and snapshot.stale != "fault":
            yield f"Do not pick from the list. {skip_reason or f'The last picture was {snapshot.stale}.'}"
