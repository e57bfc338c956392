"""Typed events, and their delivery to any number of subscribers through bounded queues."""

import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from edge.control.sort_job import Outcome
from edge.control.state import MachineState
from edge.core.errors import InputError
from edge.core.item import Item
from edge.runtime.status import FaultStatus
from edge.shelf.snapshot import CapSnapshot
from edge.shelf.tracks import CapOutcome

DEFAULT_QUEUE_SIZE = 1000
INBOX_SIZE = 50_000


@dataclass(frozen=True)
class Event:
    time_s: float  # on the line's monotonic clock, like `LineStatus.as_of_s`


@dataclass(frozen=True)
class StateChanged(Event):
    """The interlock changed state, or a fatal fault superseded the latched one. Every transition is published."""

    state: MachineState
    fault: FaultStatus | None


@dataclass(frozen=True)
class LotStarted(Event):
    lot_id: int
    name: str
    source: str


@dataclass(frozen=True)
class RecipeSelected(Event):
    name: str
    source: str


@dataclass(frozen=True)
class SpeedChanged(Event):
    speed_mm_s: float
    source: str


@dataclass(frozen=True)
class ItemRecorded(Event):
    """An item on a belt or a hanger line has its final outcome."""

    lot_id: int
    item: Item
    grade: str | None
    outcome: Outcome


@dataclass(frozen=True)
class CapRecorded(Event):
    """A shelf's cap was observed in an image, or was picked or lost. `cap.number` identifies it across events."""

    lot_id: int
    cap: CapSnapshot
    outcome: CapOutcome


class Subscription:
    """One subscriber's queue. When it is full, the oldest event is dropped and counted in `dropped_count`."""

    def __init__(self, queue_size: int) -> None:
        self._events: deque[Event] = deque(maxlen=queue_size)
        self._changed = threading.Condition()
        self.dropped_count = 0
        self.is_closed = False

    def get_event(self, timeout_s: float | None = None) -> Event | None:
        """Return the oldest event, or None after `timeout_s` or if the subscription is closed and empty."""
        with self._changed:
            self._changed.wait_for(lambda: self._events or self.is_closed, timeout_s)
            return self._events.popleft() if self._events else None

    def __iter__(self) -> Iterator[Event]:
        """Yield events until the subscription is closed and empty."""
        return iter(self.get_event, None)

    def close(self) -> None:
        """Stop receiving events. Those already queued can still be read."""
        with self._changed:
            self.is_closed = True
            self._changed.notify_all()

    def put_event(self, event: Event) -> None:
        with self._changed:
            if self.is_closed:
                return
            if len(self._events) == self._events.maxlen:
                self.dropped_count += 1
            self._events.append(event)
            self._changed.notify()


class EventBus:
    """Decouples publishers from subscribers: a publisher shares no lock with them and runs none of their code."""

    def __init__(self) -> None:
        self._inbox: deque[Event] = deque(maxlen=INBOX_SIZE)
        self._subscriptions: list[Subscription] = []
        self._lock = threading.RLock()
        self._is_closed = False

    def publish_event(self, event: Event) -> None:
        """Queue `event` in constant time, without a lock. Safe in the control thread."""
        if self._subscriptions:
            self._inbox.append(event)

    def subscribe_events(self, queue_size: int) -> Subscription:
        if queue_size < 1:
            raise InputError(f"queue_size is {queue_size}. Give 1 or more.")
        subscription = Subscription(queue_size)
        with self._lock:
            self.dispatch_events()  # earlier events are not for this subscriber
            if self._is_closed:
                subscription.close()
            else:
                self._subscriptions.append(subscription)
        return subscription

    def dispatch_events(self) -> None:
        """Copy the published events to every open subscription."""
        with self._lock:
            self._subscriptions = [subscription for subscription in self._subscriptions if not subscription.is_closed]
            for _ in range(len(self._inbox)):
                event = self._inbox.popleft()
                for subscription in self._subscriptions:
                    subscription.put_event(event)

    def close(self) -> None:
        with self._lock:
            self.dispatch_events()
            self._is_closed = True
            for subscription in self._subscriptions:
                subscription.close()
            self._subscriptions = []
