"""The shelf branch of `edge simulate`."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

from edge.config.load import changed
from edge.config.schema import Machine, ShelfMachine
from edge.config.shelf import ShelfSceneName
from edge.core.detections import Detector
from edge.core.errors import InputError
from edge.core.file_writing import Row
from edge.core.timing import StageTimers
from edge.runtime.line import Line
from edge.shelf.snapshot import ShelfSnapshot
from edge.sim.shelf_plant import ShelfPlant
from edge.sim.shelf_run import ShelfSimulationResult, simulate_shelf
from edge.sim.shelf_score import ShelfScore

from ..common.drawing import open_video_writer
from ..common.output import format_counts, format_measurement, show_progress
from ..operation.shelf import write_output_images
from ..reporting.shelf_image import render_annotated_image

MAX_DAYS = 60
VIDEO_FPS = 8


@dataclass(frozen=True)
class ShelfSimulationOptions:
    duration_h: float
    seed: int
    realtime: bool
    video_path: Path | None
    journal_path: Path | None
    output_directory: Path | None


def validate_flags(machine: Machine, **flags: object) -> None:
    inapplicable_flags = (
        ("rate", "produce", "trouble", "outlines", "classifier")
        if isinstance(machine, ShelfMachine)
        else ("days", "output")
    )
    for flag in filter(flags.get, inapplicable_flags):
        raise InputError(f"--{flag} does not apply to a {machine.machine}. Remove it.")
    if flags["days"] and flags["seconds"]:
        raise InputError("--days and --seconds both set the duration. Keep one.")


def select_shelf_scene(machine: ShelfMachine, scene: str) -> ShelfMachine:
    if scene.lower() not in get_args(ShelfSceneName):
        raise InputError(f"--scene is {scene!r}. For a shelf, give {' or '.join(get_args(ShelfSceneName))}.")
    return changed(machine, simulation={"scene": scene})


def run_shelf_simulation(
    machine: ShelfMachine,
    options: ShelfSimulationOptions,
    detector: Detector,
    stages: StageTimers,
    drive: Callable[[Line, Callable[[], bool]], None],
) -> ShelfSimulationResult:
    if options.duration_h > 24 * MAX_DAYS:
        raise InputError(f"A bed is simulated for at most {MAX_DAYS} days. Ask for fewer.")
    with ExitStack() as resources:
        temporary_directory = Path(resources.enter_context(TemporaryDirectory()))
        report_progress = resources.enter_context(show_progress("Simulating"))
        journal_path = options.journal_path or temporary_directory / "journal.sqlite"
        write_frame: Callable[..., object] | None = None  # resources on the first image, which gives the size

        def on_image(fraction: float, snapshot: ShelfSnapshot) -> None:
            nonlocal write_frame
            report_progress(
                fraction,
                format_counts({"caps": len(snapshot.caps), "ready": snapshot.ready, "picked": snapshot.picked}),
            )
            if options.video_path and snapshot.image is not None:
                if write_frame is None:
                    writer = open_video_writer(
                        options.video_path, VIDEO_FPS, *snapshot.image.shape[1::-1], producer="simulate"
                    )
                    write_frame = resources.enter_context(writer)
                write_frame(render_annotated_image(snapshot))

        run = simulate_shelf(
            machine,
            ShelfPlant(machine, options.duration_h, options.seed),
            journal_path,
            output_directory=options.output_directory,
            realtime=options.realtime,
            detector=detector,
            stages=stages,
            on_image=on_image,
            drive=drive,
        )
        if options.output_directory:
            write_output_images(options.output_directory, run.snapshot, journal_path, "simulate")
    return run


def summarise_shelf_score(score: ShelfScore) -> Row:
    fields = asdict(score)

    def format_field(name: str, template: str = "{:.2f}%") -> str:
        return format_measurement(fields[name], template)

    return {
        "images": f"{score.pictures} in {score.days:g} days; {score.spoiled_pictures} made invalid by the plant, "
        f"{score.skipped_pictures} skipped",
        "found": f"{format_field('found_pct')} of {score.sightings:,} observations, and {score.phantom} phantom; "
        f"{format_field('found_all_pct')} with caps that are over half hidden",
        "centre deviation (CDR)": f"{format_field('cdr_pct', '{:.3f}%')}; "
        f"{format_field('position_error_mm', '{:.2f} mm')} on the bed",
        "diameter error": f"{format_field('diameter_error_pct')}; "
        f"{format_field('unhidden_error_pct')} for caps that are fully visible",
        "identity kept": f"{format_field('identity_pct')} of {score.caps} caps",
        "picks noticed": f"{score.picks_noticed} of {score.picks}, and {score.false_picks} false",
        "harvest time, last 24 h": f"error {format_field('harvest_error_h', '{:.1f} h')}; inside the stated range "
        f"{format_field('harvest_in_range_pct', '{:.0f}%')}",
    }
