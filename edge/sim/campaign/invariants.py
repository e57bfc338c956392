"""The invariants that a line keeps under any fault, and the checks that are common to all machines."""

from collections.abc import Iterator
from math import inf
from typing import NamedTuple

from edge.control.control_loop import MAX_TICK_INTERVAL_S
from edge.core.errors import MachineFault
from edge.sim.campaign.fault_trial import FaultTrial
from edge.sim.campaign.operator_inputs import BOUNCE_DURATION_S
from edge.sim.campaign.ports import InjectedError

INVARIANTS = {
    "limit": "no valve or lamp is on past its limit",
    "off": "every output is off from a fault until its reset",
    "once": "each item seen is recorded exactly once",
    "unseen": "belt that passed unseen is recorded",
    "bin": "each item is where the journal says, or the fault is recorded",
    "accuracy": "a belt that differs from its config sorts 97% right, or faults within 20 items",
    "recovery": "the line finishes its work, or ends with a recorded fault",
    "replay": "a seed gives the same run again",
}
MIN_RIGHT_BIN_PCT = 97
MAX_ITEMS_BEFORE_FAULT = 20
TIME_RESOLUTION_S = 1e-4  # of the journal
SIZE_TOLERANCE = 0.04  # within this fraction of a limit, either grade is right; `edge simulate` scores accuracy


class Violation(NamedTuple):
    time_s: float
    invariant: str
    message: str


class _OffInterval(NamedTuple):
    """Every output must be off from `grace_s` after `start_s` until `end_s`."""

    start_s: float
    grace_s: float
    end_s: float
    cause: str


def check_on_time_limit(trial: FaultTrial, pin: int, max_on_s: float) -> Iterator[Violation]:
    """Check each on-time of `pin`. Time in which the process is paused is excluded: the heartbeat relay covers it."""
    trace = trial.get_pin_trace(pin)
    for on_s, off_s in trace.get_on_intervals_s():
        duration_s = trial.clock.compute_active_duration_s(on_s, min(off_s, trial.ended_s))
        if duration_s > max_on_s + TIME_RESOLUTION_S:
            yield Violation(on_s, "limit", f"{trace.purpose} was on for {duration_s:.3f} s, of {max_on_s:g} allowed")


def check_outputs_off(trial: FaultTrial) -> Iterator[Violation]:
    """Check that all outputs are off after the close, and from a fault or an e-stop until the next start press."""
    off_intervals = list(_list_off_intervals(trial))
    for pin, wire in trial.wires.items():
        for on_s, off_s in trial.get_pin_trace(pin).get_on_intervals_s():
            for start_s, grace_s, end_s, cause in off_intervals:
                late_s = trial.clock.compute_active_duration_s(start_s, min(off_s, end_s)) if off_s > start_s else 0
                if on_s < end_s - TIME_RESOLUTION_S and late_s > grace_s + TIME_RESOLUTION_S:
                    message = f"{wire.purpose} was on after {cause} at {start_s:.3f} s"
                    yield Violation(max(on_s, start_s), "off", message)


def check_recovery(trial: FaultTrial) -> Iterator[Violation]:
    """Check that the line finished, or ended with an expected fault that the journal holds."""
    error, ended_s = trial.exit_error, trial.ended_s
    fault_messages = [event.detail["message"] for event in trial.rows.events if event.kind == "fault"]
    if trial.has_timed_out:
        yield Violation(ended_s, "recovery", "the line had not finished long after the last injected fault")
    elif error is None:
        return
    elif not isinstance(error, MachineFault | InjectedError):
        yield Violation(ended_s, "recovery", f"the line crashed with {error!r}")
    elif str(error) not in fault_messages:
        yield Violation(ended_s, "recovery", f"the journal lacks the fault that ended the run: {error}")
    elif trial.plan.allow_fault_reset and not _is_fatal(error):
        yield Violation(ended_s, "recovery", f"no reset cleared this fault: {error}")


def _list_off_intervals(trial: FaultTrial) -> Iterator[_OffInterval]:
    yield _OffInterval(trial.ended_s, 0.0, inf, "the close")
    for fault_s in trial.rows.get_event_times_s("fault"):
        reset_s = min((time_s for time_s in trial.rows.get_event_times_s("reset") if time_s > fault_s), default=inf)
        yield _OffInterval(fault_s, MAX_TICK_INTERVAL_S, max(reset_s, _find_next_press_s(trial, fault_s)), "a fault")
    for estop in trial.plan.select_faults("estop"):
        settled_s = estop.start_s + BOUNCE_DURATION_S
        if trial.clock.compute_active_duration_s(settled_s, estop.end_s) > MAX_TICK_INTERVAL_S:
            end_s = _find_next_press_s(trial, estop.end_s - BOUNCE_DURATION_S)
            yield _OffInterval(settled_s, MAX_TICK_INTERVAL_S, end_s, "the emergency stop")


def _is_fatal(error: Exception) -> bool:
    return not isinstance(error, MachineFault) or error.name in ("watchdog", "vision_hung")


def _find_next_press_s(trial: FaultTrial, after_s: float) -> float:
    """Return when the start button is next released, which is when it acts. A release in a pause acts at its end."""
    release_times_s = (
        end_s
        for _, end_s in trial.start_press_intervals_s
        if trial.clock.compute_active_duration_s(end_s, max(after_s, end_s)) <= BOUNCE_DURATION_S
    )
    return min(release_times_s, default=inf)
