"""Compare two saved benchmark results."""

from typing import Any

from edge.core.errors import InputError

from .results import BenchmarkResult, TimingSeries

MIN_RELATIVE_CHANGE = 0.03


def compare_results(before: BenchmarkResult, after: BenchmarkResult) -> dict[str, Any]:
    """Return a row per common series, the differences in environment, and the names of unmatched series."""
    before_by_name = {series.name: series for series in before.series}
    rows = [
        _compare_series(before_by_name[series.name], series) for series in after.series if series.name in before_by_name
    ]
    if not rows:
        raise InputError("The two runs have no series in common. Compare stages with stages, or a sweep with a sweep.")
    old, new = _describe_environment(before), _describe_environment(after)
    differences = {key: [old.get(key), new.get(key)] for key in {**old, **new} if old.get(key) != new.get(key)}
    unmatched = sorted(before_by_name.keys() ^ {series.name for series in after.series})
    return {"rows": rows, "differences": differences, "in_one_run_only": unmatched}


def _compare_series(before: TimingSeries, after: TimingSeries) -> dict[str, Any]:
    """Return a comparison row. A change is within noise if it is small or the repeats' medians overlap."""
    ratio = after.p50_ms / before.p50_ms if before.p50_ms else None
    old_ms, new_ms = before.repeat_medians_ms, after.repeat_medians_ms
    if min(len(old_ms), len(new_ms)) < 2:
        verdict = "needs repeats"
    elif (
        ratio is None
        or abs(ratio - 1) < MIN_RELATIVE_CHANGE
        or (min(old_ms) <= max(new_ms) and min(new_ms) <= max(old_ms))
    ):
        verdict = "within noise"
    else:
        verdict = "slower" if ratio > 1 else "faster"
    times = {"p50_ms": [before.p50_ms, after.p50_ms], "p99_ms": [before.p99_ms, after.p99_ms]}
    return {"name": after.name, **times, "ratio": ratio and round(ratio, 3), "verdict": verdict}


def _describe_environment(result: BenchmarkResult) -> dict[str, Any]:
    board = result.board.model_dump(exclude={"versions"})
    workload: dict[str, Any] = {
        "source": result.source,
        "network": result.model,
        "throttled": result.conditions.throttled,
    }
    workload["disturbed"] = result.conditions.is_disturbed
    gpu = result.gpu.model_dump(include={"name", "tensorrt", "graph"}) if result.gpu else {}
    return {**board, **{f"gpu {key}": value for key, value in gpu.items()}, **result.board.versions, **workload}
