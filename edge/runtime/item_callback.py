"""Delivers each recorded item to a user's callback, outside the control thread."""

import threading
from collections.abc import Callable
from dataclasses import replace
from types import SimpleNamespace

from edge.core.errors import MachineFault
from edge.core.item import Item
from edge.runtime.events import INBOX_SIZE, ItemRecorded
from edge.runtime.service import TICK_S, LineService

ItemCallback = Callable[[Item], object]


class ItemCallbackError(RuntimeError):
    """The callback did not receive every item. If it raised an exception, that is the `__cause__`."""


class ItemDispatcher:
    """Adds two tasks to a line that is not yet running: one calls `on_item`, and the other monitors its backlog.

    As a task, the callback gets the line's CPU priority, which prevents priority inversion while it holds the GIL.
    """

    def __init__(self, service: LineService, on_item: ItemCallback, max_backlog: int) -> None:
        self._line = service.line
        self._on_item = on_item
        self._max_backlog = max_backlog
        # The headroom takes the items that are on the belt when the backlog stops the line.
        self._subscription = service.subscribe_events(max_backlog + INBOX_SIZE)
        self._lock = threading.Lock()  # serialises the calls: `close` runs in another thread than `step`
        self._delivered_count = 0
        self._error: BaseException | None = None
        self._line.add_task("callback", self)
        self._line.add_task("backlog", SimpleNamespace(step=self._check_backlog))

    def step(self, now_s: float) -> float:
        with self._lock:
            while not self._line.stop_event.is_set() and self._deliver_next_event():
                pass
        if self._error:
            raise ItemCallbackError(f"on_item raised {self._error!r}.") from self._error
        return now_s + TICK_S

    def close(self) -> None:
        """Deliver the remaining items after the service closes. Raise ItemCallbackError unless all were delivered."""
        with self._lock:
            while self._deliver_next_event():
                pass
        backlog = self._get_backlog()
        if self._error or backlog:
            cause = f"on_item raised {self._error!r}" if self._error else "The event queue overflowed"
            raise ItemCallbackError(
                f"{cause}, so the line was stopped. {self._delivered_count} items were delivered and {backlog} were "
                f"not. The journal has them all, in lot {self._line.journal.lot_id}."
            ) from self._error

    def _deliver_next_event(self) -> bool:
        """Return False if the queue is empty, or the callback has failed."""
        event = None if self._error else self._subscription.get_event(timeout_s=0)
        if isinstance(event, ItemRecorded):
            try:
                self._on_item(replace(event.item, outcome=event.outcome.value))
            except BaseException as error:  # including SystemExit, which would only end this thread
                self._error = error
                return False
            self._delivered_count += 1
        return event is not None

    def _get_backlog(self) -> int:
        return self._line.outcome_counts.copy().total() - self._delivered_count

    def _check_backlog(self, now_s: float) -> float:
        if (backlog := self._get_backlog()) > self._max_backlog and not self._line.fault:
            raise MachineFault(
                f"on_item is {backlog} items behind (max_backlog = {self._max_backlog}). Make it faster, or slow the "
                "line.",
                "callback_backlog",
            )
        return now_s + TICK_S
