"""The rows and the summary of `edge grade`."""

from typing import NamedTuple

from edge.core.file_writing import Row
from edge.core.item import Item
from edge.pipeline.video_inspector import VideoInspector

from ..common.item_table import ItemTable
from ..common.output import print_json, print_summary

COLUMNS = ("item", "time_s", "across_px", "diameter_px", "diameter_mm", "class", "score", "grade")


class GradingResult(NamedTuple):
    table: ItemTable
    inspector: VideoInspector
    warnings: list[str]
    errors: list[str]  # reasons why the result is incomplete
    error_status: int = 2


def create_position_fields(number: int, item: Item, inspector: VideoInspector) -> Row:
    return {
        "item": number,
        "time_s": round(item.time_s, 3),
        "across_px": round(item.centre_px[1 - inspector.along_axis], 1),
        "diameter_px": round(item.diameter_px, 2),
    }


def print_json_results(result: GradingResult, extra_fields: Row) -> None:
    table, inspector, warnings, errors, _ = result
    incidents = inspector.follower.incident_log.incidents
    fields = {
        "count": table.summary.item_count,
        **table.summary.get_counts(),
        "frames": inspector.frame_count,
        "looks": inspector.inference_count,
        "travel": inspector.travel,
        "opposite_count": inspector.opposite_count,
        "warnings": warnings,
        "incidents": [
            {"kind": kind, "start_s": round(start_s, 3), "end_s": round(end_s, 3)} for kind, start_s, end_s in incidents
        ],
        **extra_fields,
        "errors": errors,
    }
    print_json(fields, items=table.read_rows())


def print_text_results(result: GradingResult, source_name: str, extra_fields: Row) -> None:
    table, inspector = result.table, result.inspector
    fields = dict(table.summary.format_fields())
    fields["belt"] = (
        f"moving {inspector.travel}; inference on {inspector.inference_count} of {inspector.frame_count} frames"
    )
    if inspector.opposite_count:
        fields["not counted"] = f"{inspector.opposite_count} that crossed in the opposite direction"
    print_summary(f"{table.summary.item_count} items crossed the middle of {source_name}.", fields | {**extra_fields})
