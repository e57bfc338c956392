"""`edge simulate`: the whole line against a simulated plant."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import asdict
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, cast

import typer

from edge.core.errors import InputError
from edge.core.file_writing import Row

from ..common.output import format_counts, format_measurement, print_json, print_summary, show_progress
from ..common.overwrite import Output, check_outputs
from ..common.recognizers import match_mark
from ..operation.panel import PanelOption, PortOption, open_panel, validate_panel_options
from ..operation.plant import ModbusOption, MqttOption, apply_simulation_options, print_addresses
from . import options
from .classifier_options import ClassifierOption, apply_classifier_options

if TYPE_CHECKING:
    from edge.runtime.line import Line
    from edge.sim.score import Score
    from edge.sim.shelf_run import ShelfSimulationResult

DEFAULT_DURATION_S = 30
DEFAULT_INTERACTIVE_DURATION_S = 600
DEFAULT_SHELF_DURATION_H = 72


def simulate(
    config: options.ConfigArgument = "sim-belt",
    rate: Annotated[
        float | None, typer.Option(metavar="PER_MIN", help="The feed rate. The belt speed is set to carry it.")
    ] = None,
    seconds: Annotated[
        float | None,
        typer.Option(metavar="S", help="How long to feed for: by default 30, or 600 with --panel or --modbus."),
    ] = None,
    days: Annotated[float | None, typer.Option(metavar="D", help="How long a shelf's bed grows: by default 3.")] = None,
    seed: Annotated[
        int,
        typer.Option(
            metavar="K", min=0, max=options.MAX_INT64, help="On the virtual clock, a seed repeats a run exactly."
        ),
    ] = 0,
    realtime: Annotated[
        bool, typer.Option("--realtime", help="Use threads and the real clock, as a real line does.")
    ] = False,
    video: options.VideoOutputOption = None,
    journal: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Add the run to this journal, as a new lot.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep a shelf's pick list, growth plot and last image here.")
    ] = None,
    produce: Annotated[
        Path | None,
        typer.Option(
            metavar="DATASET",
            help="Carry a dataset's labelled items, or those in a directory with one subdirectory of photos per class.",
        ),
    ] = None,
    classifier: ClassifierOption = None,
    scene: Annotated[
        str | None,
        typer.Option(
            metavar="NAMES", help="standard, hard, or parts of the hard scene with commas, as in holes,rolling."
        ),
    ] = None,
    outlines: Annotated[
        Path | None,
        typer.Option(metavar="DATASET", help="Give the items the outlines and skins in this YOLO polygon dataset."),
    ] = None,
    trouble: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE[@S]",
            help="Disturb the machine, from S seconds on: slip_pct, step_error_pct, jam_s, tilt_deg, side_tilt_deg, "
            "turn_deg, lowered_mm or reversed_travel. Repeatable.",
        ),
    ] = None,
    panel: PanelOption = False,
    port: PortOption = None,
    modbus: ModbusOption = None,
    mqtt: MqttOption = None,
    overwrite: options.Overwrite = False,
    as_json: options.JsonOption = False,
) -> None:
    """Run the whole line against a simulated plant, and score it."""
    import cv2

    from edge.config.load import find_config, load_machine
    from edge.config.schema import MovingMachine, ShelfMachine
    from edge.core.clock import NO_REALTIME_PRIORITY_WARNING, can_set_realtime_priority
    from edge.core.timing import StageTimers
    from edge.inference import loading
    from edge.integrations.plant import accepts_remote_command, open_plant_connections
    from edge.runtime.isolation import check_output_directory
    from edge.runtime.service import LineService
    from edge.sim import run as sim
    from edge.sim.detector import open_detector_with_fallback
    from edge.sim.trouble_specs import parse_troubles
    from edge.sim.true_grades import validate_rule_features

    from ..common.drawing import validate_video_path
    from ..common.memory import get_peak_rss_mb
    from ..common.shelf_outputs import list_shelf_outputs
    from ..simulation import shelf
    from ..simulation.produce import load_produce, select_scene
    from ..simulation.replay import write_replay

    for flag, value in (("--rate", rate), ("--seconds", seconds), ("--days", days)):
        if value is not None and not 0 < value < 1e7:
            raise InputError(f"{flag} is {value:g}. Give a number above 0 and under ten million.")
    validate_panel_options(is_enabled=panel, port=port)
    troubles = parse_troubles(trouble or ())
    machine = load_machine(config)
    stages = StageTimers()
    is_interactive = panel or modbus is not None
    realtime = realtime or is_interactive or mqtt is not None
    machine = apply_simulation_options(machine, modbus, mqtt, realtime=realtime)
    validate_video_path(video)
    shelf.validate_flags(
        machine,
        rate=rate,
        seconds=seconds,
        days=days,
        output=output,
        produce=produce,
        trouble=trouble,
        scene=scene,
        outlines=outlines,
        classifier=classifier,
    )
    if isinstance(machine, MovingMachine):
        machine = select_scene(machine, scene)
        if classifier:
            machine = cast(MovingMachine, apply_classifier_options(machine, classifier, None, None))
    if scene is not None and isinstance(machine, ShelfMachine):
        machine = shelf.select_shelf_scene(machine, scene)
    if output and isinstance(machine, ShelfMachine):  # first, because --overwrite does not lift this refusal
        check_output_directory(machine, output)
    check_outputs(
        [Output(video, match_mark("simulate")), *list_shelf_outputs(output, "simulate")],
        options.list_input_files(config, machine),
        overwrite=overwrite,
        journal=journal,
        directories=[output],
    )
    seconds = seconds or (DEFAULT_INTERACTIVE_DURATION_S if is_interactive else None)
    machine = sim.configure_for_rate(machine, rate) if rate and isinstance(machine, MovingMachine) else machine
    cv2.setNumThreads(1)  # at these image sizes, OpenCV's pool only competes with the control thread
    machine, detector = open_detector_with_fallback(machine, stages, partial(typer.echo, err=True))
    if scale_warning := loading.get_scale_warning(machine, detector):
        typer.echo(scale_warning, err=True)
    backend = "tensorrt" if loading.is_engine_file(loading.get_model_path(machine)) else "cpu"
    run: sim.SimulationResult | ShelfSimulationResult
    title = f"{find_config(config).stem} (simulated)"
    with ExitStack() as resources:
        serve_panel = resources.enter_context(open_panel(title, machine, detector, stages, is_enabled=panel, port=port))
        if machine.mqtt:  # it reads the journal after the simulation has ended
            journal = journal or Path(resources.enter_context(TemporaryDirectory()), "journal.sqlite")
        connections = resources.enter_context(open_plant_connections(machine, journal or Path(), is_simulated=True))

        def drive(line: "Line", is_finished: Callable[[], bool]) -> None:
            with ExitStack() as adapters:
                service = None
                if machine.modbus or machine.mqtt:
                    service = adapters.enter_context(closing(LineService(line, machine, stages)))
                    connections.serve_line(service)
                if accepts_remote_command(machine, "reset"):
                    line.set_fault_reset_allowed(True)
                adapters.enter_context(serve_panel(line, service))
                print_addresses(machine, connections)
                sim.run_line(line, is_finished)

        if isinstance(machine, ShelfMachine):
            if days:
                duration_h = 24 * days
            elif seconds or realtime:
                duration_h = (seconds or DEFAULT_DURATION_S) / 3600
            else:
                duration_h = DEFAULT_SHELF_DURATION_H
            if output and journal:  # the journal may be inside it, and is opened first
                output.mkdir(parents=True, exist_ok=True)
            shelf_options = shelf.ShelfSimulationOptions(duration_h, seed, realtime, video, journal, output)
            run = shelf.run_shelf_simulation(machine, shelf_options, detector, stages, drive)
            summary = shelf.summarise_shelf_score(run.score)
        else:
            assert isinstance(machine, MovingMachine)
            cutouts, shapes = load_produce(produce, outlines, machine.model.classes or detector.class_names)
            plant = sim.make_plant(
                machine, seconds or DEFAULT_DURATION_S, seed, rate, cutouts=cutouts, shapes=shapes, troubles=troubles
            )
            validate_rule_features(plant)
            with show_progress("Simulating") as report_progress:
                run = sim.simulate(
                    machine,
                    plant,
                    realtime=realtime,
                    journal_path=journal,
                    detector=detector,
                    stages=stages,
                    drive=drive,
                    on_progress=lambda fraction, counts: report_progress(
                        fraction, format_counts(dict(sorted(counts.items())))
                    ),
                )
            elapsed_s = run.ended_s - plant.belt.started_s
            if any(start_s >= elapsed_s for start_s, *_ in (*troubles.grip, *troubles.camera_moves)):
                typer.echo(f"The run ended at {elapsed_s:.1f} s, before a --trouble began. Add --seconds.", err=True)
            summary = {
                **_summarise_score(run.score, realtime=realtime),
                **(_summarise_classes(run.score) if cutouts else {}),
            }
    memory_mb = get_peak_rss_mb()
    if as_json:
        metadata = {
            "clock": "real" if realtime else "virtual",
            "backend": backend,
            "interrupted": run.stop_signal is not None,
        }
        print_json({**asdict(run.score), "peak_rss_mb": memory_mb, "seed": seed, **metadata})
    else:
        clock_text = "in real time" if realtime else "on the virtual clock"
        backend_text = "on the CPU" if backend == "cpu" else "with TensorRT"
        memory = f"{memory_mb:.0f} MB" + (
            "" if realtime and isinstance(run, sim.SimulationResult) else ", plant included"
        )
        print_summary(f"Simulated {config} {clock_text}, detecting {backend_text}.", {**summary, "peak memory": memory})
    if realtime and isinstance(run, sim.SimulationResult) and not can_set_realtime_priority():
        typer.echo(NO_REALTIME_PRIORITY_WARNING, err=True)
    if run.stop_signal:
        typer.echo("Stopped early, with every output off. Items left on the belt are not scored.", err=True)
        raise typer.Exit(128 + run.stop_signal)
    if video and isinstance(run, sim.SimulationResult):
        with show_progress("Drawing") as report_progress:
            write_replay(run, video, report_progress)


def _summarise_classes(score: "Score") -> Row:
    return {
        "routed as graded": format_measurement(score.routed_pct, "{:.1f}%"),
        "given the true class": format_measurement(score.classified_pct, "{:.1f}%"),
        "given the fallback": score.fallback,
    }


def _summarise_score(score: "Score", *, realtime: bool) -> Row:
    caveat = "" if realtime else " (modelled; use --realtime to measure it)"
    return {
        "right bin": f"{score.right_bin} of {score.fed}" + (f" ({score.right_bin_pct:.2f}%)" if score.fed else ""),
        "with no tolerance": format_measurement(score.strict_right_bin_pct, "{:.2f}%"),
        "missed, doubled, phantom": f"{score.missed}, {score.doubled}, {score.phantom}",
        "unsorted": format_counts(score.unsorted),
        "hit by accident": score.spilled,
        "falsely recorded as sorted": score.falsely_sorted,
        **({"taken off the belt": score.removed} if score.removed else {}),
        "diameter error": format_measurement(score.diameter_error_pct, "{:.2f}%"),
        "rate": format_measurement(score.items_per_min, "{:,.0f} a minute")
        + f", belt set to {score.belt_speed_mm_s:g} mm/s{caveat}",
        "valve edges, p99": format_measurement(score.valve_error_ms_p99, "{:.2f} ms") + caveat,
    }
