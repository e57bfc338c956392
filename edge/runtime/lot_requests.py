"""Distinguishes a request for a new lot from a duplicate or an accidental one."""

from dataclasses import dataclass

from edge.runtime.commands import CommandRejectedError, StartLot

RETRY_WINDOW_S = 10.0
DEBOUNCE_S = 2.0


@dataclass(frozen=True)
class _AcceptedRequest:
    name: str
    ended_lot_id: int
    time_s: float


class LotRequestFilter:
    def __init__(self) -> None:
        self._previous: _AcceptedRequest | None = None

    def should_start_lot(self, command: StartLot, current_lot_id: int, issued_at_s: float, now_s: float) -> bool:
        """Return False if `command` repeats the request that started the current lot.

        Raise CommandRejectedError if it would end a lot that its sender has not seen.
        """
        previous = self._previous
        name = _normalise_name(command)
        is_stale = command.lot_id not in (None, current_lot_id)
        if previous:
            age_s = now_s - previous.time_s
            if name == previous.name:
                is_retry = command.lot_id is None and age_s < RETRY_WINDOW_S
                if is_retry or command.lot_id == previous.ended_lot_id or age_s < DEBOUNCE_S:
                    return False
            elif not name and age_s < DEBOUNCE_S:
                raise CommandRejectedError(
                    f"The current lot began less than {DEBOUNCE_S:g} s ago, so it was not ended. "
                    "To end it, give the next lot a name, or try again."
                )
            is_stale = is_stale or issued_at_s < previous.time_s
        if is_stale:
            raise CommandRejectedError(
                "Another lot has begun since, and it was not ended. Check the current lot, and try again."
            )
        return True

    def record_start(self, command: StartLot, ended_lot_id: int, now_s: float) -> None:
        self._previous = _AcceptedRequest(_normalise_name(command), ended_lot_id, now_s)


def _normalise_name(command: StartLot) -> str:
    return " ".join((command.name or "").split())
