"""The shelf-specific parts of `edge run`: `--photos`, `--once`, the output images and the summary."""

from contextlib import closing
from pathlib import Path
from typing import cast

import typer

from edge.config.load import changed
from edge.config.schema import Machine, ShelfMachine
from edge.core.errors import InputError, MachineFault
from edge.core.file_writing import Row
from edge.core.provenance import write_marked
from edge.journal.database import open_journal
from edge.runtime.commands import Start
from edge.runtime.line import Line
from edge.runtime.service import LineService
from edge.shelf.monitor import ShelfMonitor
from edge.shelf.pick_list import format_iso_time, get_snapshot_counts
from edge.shelf.snapshot import ShelfSnapshot

from ..common.output import format_counts, print_json, print_summary, show_progress
from ..reporting.growth_plot import GrowthHistory
from ..reporting.shelf_image import write_annotated_image


def override_image_directory(machine: Machine, image_directory: Path | None) -> ShelfMachine:
    """Return `machine` reading from `image_directory`, if given. That needs no board, so every pin is removed."""
    if not isinstance(machine, ShelfMachine):
        raise InputError(f"--once and --photos are for a shelf monitor, and this is a {machine.machine}. Remove them.")
    if image_directory is None:
        return machine
    cleared_pins = {key: None for key in dict(machine.safety) if key.endswith("_pin")}
    shelf = {"photos": image_directory, "lamp": None, "ready": None}
    return changed(machine, camera={"source": None}, shelf=shelf, safety=cleared_pins)


def run_single_pass(service: LineService) -> None:
    """Process the images that are available now, then stop."""
    line = service.line
    monitor = cast(ShelfMonitor, line.vision)
    monitor.enable_single_pass()
    service.submit_command(Start(), "start-up")
    with show_progress("Processing") as report_progress:

        def is_finished() -> bool:
            processed_count = monitor.snapshot.image_count
            report_progress(
                processed_count / max(processed_count + monitor.source.pending_count, 1), f"{processed_count} pictures"
            )
            return monitor.is_caught_up

        line.run(is_finished)


def write_output_images(directory: Path, snapshot: ShelfSnapshot, journal: Path, producer: str) -> None:
    with closing(open_journal(journal)) as connection, write_marked(directory / "growth.png", producer) as staged_path:
        GrowthHistory(connection).plot_growth(staged_path)
    if snapshot.image is not None:
        write_annotated_image(snapshot, directory / "shelf.jpg", producer)


def report_shelf_run(machine: ShelfMachine, line: Line, *, as_json: bool) -> None:
    monitor = cast(ShelfMonitor, line.vision)
    directory = machine.shelf.output
    snapshot = monitor.snapshot
    skipped = dict(monitor.skipped_counts)
    write_output_images(directory, snapshot, line.journal.path, "run")
    if monitor.is_single_pass and not line.stop_signal:
        _require_valid_image(machine, monitor)
    if as_json:
        run = {"journal": str(line.journal.path), "lot": line.journal.lot_id, "output": str(directory)}
        image_summary = {
            "pictures": snapshot.image_count,
            "skipped": skipped,
            "taken_at": format_iso_time(snapshot.taken_at),
        }
        print_json(
            {
                **run,
                **image_summary,
                "stale_because": snapshot.stale,
                **get_snapshot_counts(snapshot),
                "signal": line.stop_signal,
            }
        )
    else:
        summary = {
            "new pictures": f"{snapshot.image_count}; skipped: {format_counts(skipped)}",
            **_summarise_bed(snapshot),
        }
        summary |= {"pick list": f"in {directory}; stale ({snapshot.stale})" if snapshot.stale else f"in {directory}"}
        print_summary("The monitor has closed, with every output off.", {**summary, "journal": line.journal.path})
    if monitor.last_skip_message:
        typer.echo(f"The last picture that was skipped: {monitor.last_skip_message}", err=True)


def _summarise_bed(snapshot: ShelfSnapshot) -> Row:
    if snapshot.taken_at is None:
        return {"caps": "no usable picture yet"}
    next_at = min((cap.harvest_at for cap in snapshot.caps if cap.harvest_at), default=None)
    return {
        "caps": f"{len(snapshot.caps)} at {format_iso_time(snapshot.taken_at)}, and {snapshot.hidden} hidden",
        "classes": format_counts(snapshot.by_class),
        "grades": format_counts(snapshot.by_grade),
        "ready": f"{snapshot.ready}; the next at about {format_iso_time(next_at)}" if next_at else str(snapshot.ready),
        "picked so far": snapshot.picked,
    }


def _require_valid_image(machine: ShelfMachine, monitor: ShelfMonitor) -> None:
    if machine.shelf.photos is None and monitor.last_skip_message:
        raise MachineFault(monitor.last_skip_message)
    if monitor.snapshot.taken_at is None:
        raise InputError(
            monitor.last_skip_message or f"{machine.shelf.photos} holds no usable photo. Check the directory."
        )
