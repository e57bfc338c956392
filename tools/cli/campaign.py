"""`edge campaign`: seeded fault injection on simulated lines."""

import signal
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache, partial
from shlex import quote
from typing import TYPE_CHECKING, Annotated, Any

import typer

from edge.core.file_writing import Row

from ..common.output import format_counts, print_json, print_summary, show_progress
from . import options

if TYPE_CHECKING:
    from edge.sim.campaign.runs import TrialRunner

DEFAULT_CONFIGS = ("sim-belt", "sim-hanger", "sim-shelf", "pi5-mixed-belt")
MAX_LISTED_FAILURES = 20


def campaign(
    configs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[CONFIG]...",
            help="Used in rotation. By default the belt, the hanger, the shelf and pi5-mixed-belt.",
        ),
    ] = None,
    runs: Annotated[int, typer.Option(metavar="N", min=1, max=10**6, help="Number of runs, one per seed.")] = 100,
    first: Annotated[int, typer.Option(metavar="K", min=0, max=10**9, help="The first seed.")] = 0,
    seed: Annotated[
        int | None, typer.Option(metavar="K", min=0, max=2 * 10**9, help="Replay one run, and print its timeline.")
    ] = None,
    jobs: Annotated[int, typer.Option(metavar="N", min=1, max=64, help="Number of worker processes.")] = 1,
    as_json: options.JsonOption = False,
) -> None:
    """Inject seeded faults into simulated lines, and check their safety invariants."""
    from edge.sim.campaign.runs import validate_machine

    names = tuple(configs or DEFAULT_CONFIGS)
    for name in names:
        validate_machine(name)
    if seed is not None:
        result = _run_seed(names, seed, include_timeline=True)
        if as_json:
            print_json(result)
        else:
            _print_timeline(result)
        raise typer.Exit(1 if result["broken"] else 0)
    results = []
    failure_count = 0
    with show_progress("Campaign") as report_progress:
        for result in _run_seeds(names, range(first, first + runs), jobs):
            results.append(result)
            if result["broken"]:
                failure_count += 1
                if failure_count <= MAX_LISTED_FAILURES:  # at once, so that it can be debugged during the campaign
                    print(_format_replay_command(result), file=sys.stderr)
            report_progress(len(results) / runs, f"{len(results)} runs, {failure_count} with violations")
    summary = _summarise_results(results)
    if as_json:
        print_json(summary)
    else:
        _print_summary(summary)
    raise typer.Exit(1 if failure_count else 0)


def _run_seeds(names: Sequence[str], seeds: range, job_count: int) -> Iterator[dict[str, Any]]:
    from multiprocessing import get_context

    if job_count == 1:
        yield from map(partial(_run_seed, names), seeds)
        return
    with get_context("spawn").Pool(job_count, _ignore_sigint) as pool:  # the parent handles Ctrl-C
        yield from pool.imap(partial(_run_seed, names), seeds)


def _ignore_sigint() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


@cache
def _get_trial_runner(name: str) -> "TrialRunner":
    import cv2

    from edge.config.load import changed, load_machine
    from edge.sim.campaign.runs import create_trial_runner
    from edge.sim.detector import open_detector_with_fallback

    cv2.setNumThreads(1)
    config = changed(load_machine(name), model={"threads": 1})
    return create_trial_runner(*open_detector_with_fallback(config, warn=partial(typer.echo, err=True)))


def _run_seed(names: Sequence[str], seed: int, *, include_timeline: bool = False) -> dict[str, Any]:
    """Return one run's result, with the field names of the `--json` output."""
    from edge.sim.campaign.runs import evaluate_plan

    name = names[seed % len(names)]
    runner = _get_trial_runner(name)
    result = evaluate_plan(runner, runner.create_plan(seed))
    trial = result.trial
    fields = {
        "config": name,
        "seed": seed,
        "attended": trial.plan.allow_fault_reset,
        "troubles": dict(Counter(fault.kind for fault in trial.plan.faults if fault.start_s <= trial.ended_s)),
        "faults": dict(Counter(event.detail["name"] for event in trial.rows.events if event.kind == "fault")),
        "counts": dict(+result.counts),
        "broken": [{"promise": violation.invariant, "what": violation.message} for violation in result.violations],
        "replayed": result.was_replayed,
        "digest": trial.compute_digest(),
    }
    if include_timeline:
        fields["story"] = [
            {"time_s": round(time_s, 3), "who": source, "what": text}
            for time_s, source, text in result.build_timeline()
        ]
    return fields


def _summarise_results(results: Sequence[dict[str, Any]]) -> dict[str, Any]:
    from edge.sim.campaign.invariants import INVARIANTS

    def sum_counts(key: str) -> dict[str, int]:
        return dict(sum((Counter(result[key]) for result in results), Counter[str]()).most_common())

    failures = [result for result in results if result["broken"]]
    run_counts = Counter(
        name for result in failures for name in {violation["promise"] for violation in result["broken"]}
    )
    return {
        "runs": len(results),
        "by_config": dict(Counter(result["config"] for result in results)),
        **{key: sum_counts(key) for key in ("troubles", "faults", "counts")},
        "replayed": sum(result["replayed"] for result in results),
        "broken": {name: run_counts[name] for name in INVARIANTS},
        "failures": [{key: result[key] for key in ("config", "seed", "broken")} for result in failures],
    }


def _print_summary(summary: dict[str, Any]) -> None:
    from edge.sim.campaign.invariants import INVARIANTS

    totals: Row = {
        "injected": f"{sum(summary['troubles'].values()):,}, of {len(summary['troubles'])} kinds",
        "faults": format_counts(summary["faults"]),
        "counts": format_counts(summary["counts"]),
        "replayed": summary["replayed"],
    }
    title = f"Simulated {summary['runs']:,} runs on the virtual clock: {format_counts(summary['by_config'])}."
    print_summary(title, totals)
    print_summary(
        "Invariants:",
        {INVARIANTS[name]: f"BROKEN in {count}" if count else "held" for name, count in summary["broken"].items()},
    )
    for failure in summary["failures"][:MAX_LISTED_FAILURES]:
        print(_format_replay_command(failure))
    if len(summary["failures"]) > MAX_LISTED_FAILURES:
        print(f"--json lists all {len(summary['failures'])}.")


def _format_replay_command(result: dict[str, Any]) -> str:
    return f"edge campaign {quote(result['config'])} --seed {result['seed']}  # {result['broken'][0]['what']}"


def _print_timeline(result: dict[str, Any]) -> None:
    reset_policy = "an operator resets each fault" if result["attended"] else "the first fault ends it"
    print(f"Seed {result['seed']} on {result['config']}, simulated; {reset_policy}.")
    for entry in result["story"]:
        print(f"{entry['time_s']:10.3f} s  {entry['who']:<8}  {entry['what']}")
    title = f"Invariant violations: {len(result['broken'])}." if result["broken"] else "Every invariant held."
    print_summary(title, {"counts": format_counts(result["counts"]), "digest": result["digest"]})
