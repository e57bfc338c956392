"""Runs a fault plan on a machine, and reports the violated invariants."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

from edge.config.load import load_machine
from edge.config.schema import Machine, MovingMachine, ShelfMachine
from edge.core.detections import Detector
from edge.sim.campaign.fault_trial import FaultTrial
from edge.sim.campaign.invariants import Violation
from edge.sim.campaign.moving import MovingTrialRunner
from edge.sim.campaign.plan import FaultPlan, InjectedFault, add_required_inputs
from edge.sim.campaign.shelf import ShelfTrialRunner

REPLAY_INTERVAL = 50  # in seeds; a trial with a violation is always replayed
_OMITTED_DETAILS = ("message", "taken_s", "by_class", "by_grade")  # long, or different on every run


class TrialRunner(Protocol):
    def create_plan(self, seed: int) -> FaultPlan: ...

    def run_trial(self, plan: FaultPlan, journal_path: Path) -> tuple[FaultTrial, list[Violation], Counter[str]]: ...


@dataclass(frozen=True)
class TrialResult:
    trial: FaultTrial
    violations: list[Violation]
    counts: Counter[str]  # of items, by outcome and by the invariant checker's categories
    was_replayed: bool

    def build_timeline(self) -> list[tuple[float, str, str]]:
        """Return the trial's faults, button presses, events and violations as sorted (time_s, source, text)."""
        trial = self.trial
        entries = [
            (fault.start_s, "trouble", str(fault)) for fault in trial.plan.faults if fault.start_s <= trial.ended_s
        ]
        entries += [(start_s, "operator", "presses start") for start_s, _ in trial.start_press_intervals_s]
        for time_s, kind, detail in trial.rows.events:
            fields = [
                f"{key} {value}" for key, value in detail.items() if key not in _OMITTED_DETAILS and value is not None
            ]
            entries.append((time_s, "journal", f"{kind}: {', '.join(fields)}".removesuffix(": ")))
        entries += [(time_s, "BROKEN", f"{invariant}: {message}") for time_s, invariant, message in self.violations]
        return sorted(entries, key=lambda entry: entry[0])


def validate_machine(path_or_name: str) -> None:
    """Raise InputError before the campaign starts if some trial could not use this config."""
    add_required_inputs(load_machine(path_or_name), FaultPlan(0, (InjectedFault(0, 1, "encoder_dither"),)))


def create_trial_runner(config: Machine, detector: Detector) -> TrialRunner:
    if isinstance(config, ShelfMachine):
        return ShelfTrialRunner(config, detector)
    assert isinstance(config, MovingMachine)
    return MovingTrialRunner(config, detector)


def evaluate_plan(runner: TrialRunner, plan: FaultPlan, *, allow_replay: bool = True) -> TrialResult:
    """Run `plan` and check the invariants. Some trials are run twice, to check that they are deterministic."""
    trial, violations, counts = _run_trial(runner, plan)
    should_replay = allow_replay and (bool(violations) or plan.seed % REPLAY_INTERVAL == 0)
    if should_replay and _run_trial(runner, plan)[0].compute_digest() != trial.compute_digest():
        violations.append(Violation(trial.ended_s, "replay", "the same seed gave different pin changes or rows"))
    return TrialResult(trial, sorted(violations), counts, should_replay)


def _run_trial(runner: TrialRunner, plan: FaultPlan) -> tuple[FaultTrial, list[Violation], Counter[str]]:
    with TemporaryDirectory() as directory:
        return runner.run_trial(plan, Path(directory) / "journal.sqlite")
