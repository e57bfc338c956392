"""Run a benchmark or compare two saved ones, and write the outputs (`edge bench`)."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

import cv2

from edge.config.load import changed
from edge.config.schema import MovingMachine
from edge.core.errors import InputError
from edge.core.file_writing import escape_invalid_unicode
from edge.inference import loading
from edge.preprocessing.modes import MODES, ChannelMode
from edge.sources.image_files import read_image

from ..common.memory import get_peak_rss_mb
from ..common.output import print_json, show_progress
from ..common.overwrite import check_outputs
from . import tables
from .board import BoardSensors, SensorMonitor
from .compare import compare_results
from .outputs import ResultFiles, list_suite_files
from .results import BenchmarkResult, load_result
from .sources import override_camera_device
from .stages import Workload, time_stages
from .sweep import WARMUP_CALLS, run_sweep

MAX_SIDE_PX = 8192


@dataclass(frozen=True)
class BenchOptions:
    """The options of `edge bench`. `modes` and `sizes` are unparsed comma-separated lists."""

    config_name: str
    model_overrides: dict[str, Any]
    video_path: Path | None
    camera_device: Path | None
    photo_path: Path | None
    frame_count: int
    warmup: int
    repeats: int
    is_sweep: bool
    modes: str
    sizes: str
    compare_paths: tuple[Path, Path] | None
    load_path: Path | None
    files: ResultFiles
    suite_directory: Path | None


def run_bench_command(
    config: MovingMachine, options: BenchOptions, *, inputs: Sequence[Path | None], overwrite: bool, as_json: bool
) -> None:
    """Print a result or a comparison, and write the requested files. No output may replace any of `inputs`."""
    if options.suite_directory:
        _run_suite(config, options, options.suite_directory, inputs=inputs, overwrite=overwrite, as_json=as_json)
        return
    check_outputs(options.files.list_outputs(), inputs, overwrite=overwrite)
    if options.compare_paths:
        labelled_paths = zip("AB", options.compare_paths, strict=True)
        runs = {f"{letter} ({path.name})": load_result(path) for letter, path in labelled_paths}
        comparison = compare_results(*runs.values())
        if as_json:
            print_json(comparison)
        else:
            tables.print_comparison(comparison)
    else:
        result = load_result(options.load_path) if options.load_path else _run_benchmark(config, options)
        if options.files.modes_plot_path and result.view != "sweep":
            raise InputError(f"--plot-modes needs a sweep, and {options.load_path} is a run of the stages.")
        runs = {result.source: result}
        options.files.write_data(result)
        if as_json:
            print_json(result.model_dump(mode="json"))
        else:
            tables.print_result(result)
        _warn_if_disturbed(result)
    options.files.write_figures(runs)


def _run_suite(
    config: MovingMachine,
    options: BenchOptions,
    directory: Path,
    *,
    inputs: Sequence[Path | None],
    overwrite: bool,
    as_json: bool,
) -> None:
    """Time the stages and the sweep, and write all their files to `directory`."""
    suite_files = list_suite_files(directory)
    outputs = [output for files in suite_files for output in files.list_outputs()]
    check_outputs(outputs, inputs, overwrite=overwrite, directories=[directory])
    _parse_modes(options.modes)  # fail before the stages are timed
    _parse_sizes_px(options.sizes)
    results = []
    for files, is_sweep in zip(suite_files, (False, True), strict=True):
        results.append(_run_benchmark(config, replace(options, is_sweep=is_sweep)))
        directory.mkdir(parents=True, exist_ok=True)
        files.write_data(results[-1])
    for files, result in zip(suite_files, results, strict=True):
        files.write_figures({result.source: result})
        if not as_json:
            tables.print_result(result)
            print()
        _warn_if_disturbed(result)
    paths = [str(output.path) for output in outputs if output.path]
    if as_json:
        print_json({**{result.view: result.model_dump(mode="json") for result in results}, "files": paths})
    else:
        print(f"Wrote {', '.join(paths)}.")


def _warn_if_disturbed(result: BenchmarkResult) -> None:
    if result.conditions.is_disturbed:
        print(
            f"Other processes used {result.conditions.other_cpu_cores:.2f} cores during the timing of the "
            f"{result.view}, so the times may be too long. Stop them and run it again.",
            file=sys.stderr,
        )


def _run_benchmark(config: MovingMachine, options: BenchOptions) -> BenchmarkResult:
    config = changed(config, model=options.model_overrides)
    if options.camera_device:
        config = override_camera_device(config, options.camera_device)
    workload = Workload(config, options.video_path, use_camera=options.camera_device is not None)
    source = options.video_path or options.camera_device or options.photo_path
    sensors = BoardSensors()
    started_at = datetime.now().astimezone().isoformat(timespec="seconds")
    monitor = SensorMonitor(sensors)
    measure = _measure_sweep if options.is_sweep else _measure_stages
    measured_fields = measure(workload, options, monitor)
    return BenchmarkResult(
        conditions=monitor.get_conditions(),
        peak_rss_mb=get_peak_rss_mb(),
        started_at=started_at,
        source=escape_invalid_unicode(source.name if source else f"simulated {Path(options.config_name).stem}"),
        repeats=options.repeats,
        board=sensors.describe_board(),
        **measured_fields,
    )


def _measure_stages(workload: Workload, options: BenchOptions, monitor: SensorMonitor) -> dict[str, Any]:
    """Time the line's stages, and return the `BenchmarkResult` fields of that view."""
    thread_count = cv2.getNumThreads()
    cv2.setNumThreads(1)  # as on a running line
    with show_progress("Measuring") as report_progress:
        timings = time_stages(workload, options.warmup, options.frame_count, options.repeats, monitor, report_progress)
    cv2.setNumThreads(thread_count)
    return {
        "view": "stages",
        "model": loading.get_model_path(workload.config).name,
        "warmup": options.warmup,
        "series": timings.series,
        "frames_per_s": timings.frames_per_s,
        "most_frames_per_s": timings.max_frames_per_s,
        "gpu": timings.gpu,
    }


def _measure_sweep(workload: Workload, options: BenchOptions, monitor: SensorMonitor) -> dict[str, Any]:
    """Time channel reconstruction, and return the `BenchmarkResult` fields of that view."""
    modes = _parse_modes(options.modes)
    sizes_px = _parse_sizes_px(options.sizes)
    image = read_image(options.photo_path) if options.photo_path else workload.read_sample_image()
    with show_progress("Measuring") as report_progress, monitor.sample_sensors() as is_recording:
        is_recording.set()
        series = run_sweep(image, modes, sizes_px, options.repeats, report_progress)
    return {"view": "sweep", "warmup": WARMUP_CALLS, "series": series}


def _parse_modes(text: str) -> list[ChannelMode]:
    requested_modes = set(text.lower().replace(",", " ").split())
    if not requested_modes or not requested_modes <= set(MODES):
        raise InputError(f"--modes is {text!r}. List one or more of {','.join(MODES)}.")
    return [mode for mode in MODES if mode in requested_modes]


def _parse_sizes_px(text: str) -> list[tuple[int, int]]:
    sizes_px = []
    for size in text.split(","):
        sides = re.fullmatch(r"\s*(\d{1,5})\s*[xX\u00d7]\s*(\d{1,5})\s*", size)
        if not sides or not all(1 <= int(side) <= MAX_SIDE_PX for side in sides.groups()):
            raise InputError(f"--sizes has {size!r}. Write sizes as 640x480,1280x720, with sides up to {MAX_SIDE_PX}.")
        sizes_px.append((int(sides[1]), int(sides[2])))
    return list(dict.fromkeys(sizes_px))
