"""`edge sweep`: simulated accuracy against belt speed and illuminance."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from edge.core.errors import InputError
from edge.core.file_writing import Row, write_spreadsheet_csv
from edge.core.provenance import write_marked

from ..common.output import format_measurement, print_json, show_progress, validate_plot_path
from ..common.overwrite import Output, check_outputs
from ..common.recognizers import match_csv_header, match_mark
from ..common.tables import print_table
from . import options

MAX_POINT_COUNT = 1000


def sweep(
    config: options.ConfigArgument = "sim-belt",
    speed: Annotated[
        list[float] | None,
        typer.Option(metavar="MM_S", help="May be repeated. By default seven, from 47 to the config's limit."),
    ] = None,
    lux: Annotated[
        list[float] | None, typer.Option(metavar="LX", help="May be repeated. By default 100, 300 and 1000.")
    ] = None,
    items: Annotated[int, typer.Option(metavar="N", min=10, max=100_000, help="Number of items per point.")] = 200,
    seed: Annotated[
        int, typer.Option(metavar="K", min=0, max=options.MAX_INT64, help="The seed of every point's scene.")
    ] = 0,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a figure (.pdf, .svg or .png).")] = None,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a row per point.")] = None,
    overwrite: options.Overwrite = False,
    as_json: options.JsonOption = False,
) -> None:
    """Simulate accuracy against belt speed and light, to choose a speed."""
    from edge.config.load import find_config, load_machine
    from edge.config.schema import MovingMachine
    from edge.grading.recipe import Recipe
    from edge.sim.detector import open_detector_with_fallback

    from ..common.speed_limit import find_max_valid_speed
    from ..simulation.sweep_points import COLUMNS, generate_speeds_mm_s, plan_sweep, run_sweep_points

    machine = load_machine(config)
    if not isinstance(machine, MovingMachine):
        raise InputError(f"A {machine.machine} has no belt speed to sweep. Try it with `edge simulate`.")
    validate_plot_path(plot)
    check_outputs(
        [Output(plot, match_mark("sweep")), Output(csv, match_csv_header(COLUMNS))],
        options.list_input_files(config, machine),
        overwrite=overwrite,
    )
    limit_mm_s, cause = find_max_valid_speed(machine)
    speeds_mm_s = speed or generate_speeds_mm_s(limit_mm_s)
    lux_levels = lux or [100, 300, 1000]
    if len(speeds_mm_s) * len(lux_levels) > MAX_POINT_COUNT:
        raise InputError(f"That is over {MAX_POINT_COUNT} pairs of --speed and --lux. Give fewer.")
    points = plan_sweep(machine, speeds_mm_s, lux_levels)
    rows = []
    machine, detector = open_detector_with_fallback(machine, warn=partial(typer.echo, err=True))
    Recipe(machine.grades, detector.class_names, machine.fallback)  # raises now for an unknown class
    with show_progress("Sweeping") as report_progress:
        for row in run_sweep_points(machine, points, items, seed):
            rows.append(row)
            report_progress(len(rows) / len(points))
    parameters = f"{items} items a point, seed {seed}, inference latency {machine.simulation.look_ms:g} ms"
    caption = f"{find_config(config).stem}, simulated: {parameters}."
    if as_json:
        print_json({"points": rows, "limit_mm_s": round(limit_mm_s), "limited_by": cause, "seed": seed})
    else:
        print(caption)
        _print_points(rows)
        print(f"The config allows up to {limit_mm_s:.0f} mm/s." + (f" Past that, {cause}." if cause else ""))
    if csv:
        write_spreadsheet_csv(csv, COLUMNS, lambda: rows)
    if plot:
        from ..simulation.sweep_plot import plot_sweep

        with write_marked(plot, "sweep") as temporary_path:
            plot_sweep(rows, caption, temporary_path)


def _print_points(rows: list[Row]) -> None:
    columns = {
        "layout": ("layout", "{}"),
        "lux": ("lx", "{:g}"),
        "speed_mm_s": ("mm/s", "{:g}"),
        "items_per_min": ("a minute", "{:,.0f}"),
        "right_bin_pct": ("right bin", "{:.1f}%"),
        "graded_pct": ("right grade", "{:.1f}%"),
        "diameter_error_pct": ("diameter error", "{:.2f}%"),
        "too_close": ("too close", "{}"),
        "uncertain": ("uncertain", "{}"),
    }
    cells = ([format_measurement(row[key], template) for key, (_, template) in columns.items()] for row in rows)
    print_table([title for title, _ in columns.values()], cells)
