"""Print benchmark results and comparisons as tables."""

from collections.abc import Sequence
from typing import Any

from ..common.output import print_summary
from ..common.tables import print_table
from .results import BenchmarkResult, TimingSeries, compute_speed_up
from .sweep import pair_with_baselines


def print_result(result: BenchmarkResult) -> None:
    summary_fields: dict[str, Any] = {"source": result.source}
    if result.view == "stages":
        print_table(
            ("stage", "p50 ms", "95% CI", "p99 ms", "worst ms", "allocations", "peak kB", "resident MB"),
            map(_format_stage_row, result.series),
        )
        frame_count = len(result.series[0].samples_ms[0])
        summary_fields["model"] = result.model
        summary_fields["method"] = (
            f"{result.repeats} x {frame_count} frames, each after {result.warmup} of warm-up; mock pins"
        )
        summary_fields["throughput"] = (
            f"{result.frames_per_s:g} frames/s measured; the vision stages allow {result.most_frames_per_s:g}"
        )
        if gpu := result.gpu:
            launch = "as a CUDA graph" if gpu.graph else "without a graph"
            summary_fields["GPU"] = (
                f"{gpu.name}, TensorRT {gpu.tensorrt} {launch}; {gpu.memory_mb:.0f} MB of device memory"
            )
    else:
        rows = [_format_sweep_row(*pair) for pair in pair_with_baselines(result.series)]
        titles = ("mode", "size", "backend", "p50 ms", "95% CI", "p99 ms", "Mpx/s", "OpenCV ms", "speed-up", "95% CI")
        print_table(titles, rows)
        summary_fields["Mpx/s"] = "megapixels of the image divided by p50"
        summary_fields["method"] = (
            f"{result.repeats} repeats, each after {result.warmup} calls of warm-up; xN is N threads, for both"
        )
        summary_fields["agreement"] = (
            f"at most {max(series.largest_difference or 0 for series in result.series)} level from OpenCV"
        )
    print_summary("", {**summary_fields, "peak memory": f"{result.peak_rss_mb:.0f} MB", **_describe_board(result)})


def print_comparison(comparison: dict[str, Any]) -> None:
    rows = [
        (
            row["name"],
            *map(_format_ms, (*row["p50_ms"], *row["p99_ms"])),
            f"{row['ratio']:.2f}" if row["ratio"] else "-",
            row["verdict"],
        )
        for row in comparison["rows"]
    ]
    print_table(("", "p50 A", "p50 B", "p99 A", "p99 B", "B / A", ""), rows)
    summary_fields = {name: f"{old} -> {new}" for name, (old, new) in comparison["differences"].items()}
    if comparison["in_one_run_only"]:
        summary_fields["in one run only"] = f"{len(comparison['in_one_run_only'])} rows"
    print_summary(
        "Times are in ms. "
        + ("The runs also differ in:" if summary_fields else "Board, libraries and input are the same."),
        summary_fields,
    )


def _format_stage_row(series: TimingSeries) -> Sequence[str]:
    memory = series.memory
    memory_cells = ("", "", "")
    if memory:
        memory_cells = (
            f"{memory.allocations:.0f}",
            f"{memory.peak_kb:.0f}",
            "" if memory.resident_mb is None else f"{memory.resident_mb:.1f}",
        )
    return (
        series.name.replace("_", " "),
        _format_ms(series.p50_ms),
        _format_interval(series.p50_interval_ms),
        _format_ms(series.p99_ms),
        _format_ms(series.worst_ms),
        *memory_cells,
    )


def _format_sweep_row(series: TimingSeries, baseline: TimingSeries) -> Sequence[str]:
    width_px, height_px = series.size_px or (0, 0)
    speed_up, speed_up_interval = compute_speed_up(series, baseline)
    return (
        str(series.mode),
        f"{width_px}x{height_px}",
        str(series.backend),
        _format_ms(series.p50_ms),
        _format_interval(series.p50_interval_ms),
        _format_ms(series.p99_ms),
        f"{series.megapixels_per_s or 0:.0f}",
        _format_ms(baseline.p50_ms),
        f"{speed_up:.2f}x",
        _format_interval(speed_up_interval),
    )


def _describe_board(result: BenchmarkResult) -> dict[str, str]:
    board = result.board
    conditions = result.conditions
    summary_fields = {"board": f"{board.model}, {board.cores} cores, {board.system}"}
    if board.power_mode or board.governor:
        summary_fields["power mode"] = ", ".join(
            filter(None, [board.power_mode, board.governor and f"{board.governor} governor"])
        )
    for title, key, unit in (
        ("CPU clock", "cpu_mhz", "MHz"),
        ("GPU clock", "gpu_mhz", "MHz"),
        ("temperature", "temperature_c", "C"),
    ):
        if values := [value for reading in conditions.readings if (value := getattr(reading, key)) is not None]:
            summary_fields[title] = f"{min(values):.0f} to {max(values):.0f} {unit}"
    summary_fields["power"] = "no sensor"
    if conditions.mean_power_w:
        summary_fields["power"] = (
            f"{conditions.mean_power_w:.2f} W, from {conditions.idle_power_w or 0:.2f} W before the run"
        )
    if result.energy_per_frame_mj:
        summary_fields["energy"] = f"{result.energy_per_frame_mj:.1f} mJ per frame, for the whole board"
    if conditions.throttled:
        summary_fields["throttled"] = (
            f"YES ({', '.join(conditions.throttled)}): fix the cooling or the supply, and run it again"
        )
    else:
        summary_fields["throttled"] = "not reported by this board" if conditions.throttled is None else "no"
    if conditions.other_cpu_cores is not None:
        summary_fields["other processes"] = f"{conditions.other_cpu_cores:.2f} cores on average"
    return {**summary_fields, "versions": ", ".join(f"{name} {version}" for name, version in board.versions.items())}


def _format_interval(interval: tuple[float, float] | None) -> str:
    return "-".join(map(_format_ms, interval)) if interval else ""


def _format_ms(value_ms: float) -> str:
    return f"{value_ms:.3f}" if value_ms < 1 else f"{value_ms:.2f}"
