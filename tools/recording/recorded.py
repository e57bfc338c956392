"""`edge grade` on a video file: the outputs are written at the end, when the direction of travel is certain."""

from collections.abc import Callable
from pathlib import Path

from edge.config.schema import Config
from edge.core.detections import Detector
from edge.core.item import Item
from edge.measurement.camera_model import TravelDirection
from edge.pipeline.recordings import RecordingGrader, TravelReversedError
from edge.pipeline.video_inspector import CountedItem
from edge.sources.video import VideoReader

from ..common.item_table import ItemTable
from ..common.output import show_progress
from ..reporting.video_overlay import write_overlay
from .results import COLUMNS, GradingResult, create_position_fields


def grade_recording(
    reader: VideoReader,
    config: Config,
    detector: Detector,
    travel: TravelDirection | None,
    *,
    csv_path: Path | None,
    overlay_path: Path | None,
    on_frame: Callable[[], object],
    on_item: Callable[[Item], object],
) -> GradingResult:
    grader = RecordingGrader(reader, config, detector, travel)

    def grade_items() -> tuple[ItemTable, list[CountedItem]]:
        """Return the rows, and the items if they are to be drawn."""
        table = ItemTable(COLUMNS, config)
        drawn_items = []
        with show_progress("Grading") as report_progress:

            def handle_progress(fraction: float) -> None:
                report_progress(fraction)
                on_frame()

            for number, counted in enumerate(grader.stream_counted_items(handle_progress), 1):
                table.add_item(counted.item, create_position_fields(number, counted.item, grader.inspector))
                on_item(counted.item)
                if overlay_path:
                    drawn_items.append(counted)
        return table, drawn_items

    try:
        table, drawn_items = grade_items()
    except TravelReversedError:
        table, drawn_items = grade_items()
    inspector = grader.inspector
    if csv_path:
        table.write_csv(csv_path)
    if overlay_path:
        with show_progress("Drawing") as report_progress:
            write_overlay(reader, inspector, drawn_items, config, overlay_path, report_progress)
    errors = []
    if reader.corruption_message:
        errors.append(
            f"{reader.corruption_message} Only the {inspector.frame_count} frames that could be read were graded."
        )
    return GradingResult(table, inspector, grader.list_warnings(), errors)
