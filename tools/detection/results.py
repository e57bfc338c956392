"""The outputs of `edge detect`: rows, annotated images and the summary."""

from collections.abc import Sequence
from pathlib import Path

from edge.config.grades import list_grade_names
from edge.config.schema import Config
from edge.core.arrays import ImageArray
from edge.core.file_writing import Row
from edge.core.item import Item

from ..common.drawing import draw_observation, get_grade_colour, write_image
from ..common.item_labels import format_item_label
from ..common.item_table import ItemTable
from ..common.output import print_json, print_summary

COLUMNS = ("file", "x_px", "y_px", "width_px", "height_px", "diameter_mm", "class", "score", "grade")


def create_position_fields(name: str, item: Item) -> Row:
    """Return the item's centre and extent. Those of a truncated item describe its part in view."""
    observation = item.observations[0]
    if item.is_truncated:
        width_px, height_px = (observation.box_px[2:] - observation.box_px[:2]).tolist()
    else:
        width_px, height_px = (2 * observation.shape_px.diagonal() ** 0.5).tolist()
    return {
        "file": name,
        "x_px": round(item.centre_px[0], 2),
        "y_px": round(item.centre_px[1], 2),
        "width_px": round(width_px, 2),
        "height_px": round(height_px, 2),
    }


def write_annotated_image(image: ImageArray, items: Sequence[Item], config: Config, path: Path) -> None:
    """Draw `items` on `image`, in place, and write it to `path`."""
    grade_names = list_grade_names(config.grades, config.fallback)
    for item in items:
        label = format_item_label(item, config.grades)
        draw_observation(image, item.observations[0], label, get_grade_colour(item.grade, grade_names))
    write_image(path, image, "detect")


def print_results(
    table: ItemTable, photo_count: int, generated_count: int, errors: list[str], extra_fields: Row, *, as_json: bool
) -> None:
    """Print the summary. `generated_count` is the number of images that were skipped as edge's own output."""
    summary = table.summary
    if as_json:
        fields = {"count": summary.item_count, "photos": photo_count, **summary.get_counts(), "errors": errors}
        print_json({**fields, "skipped_generated": generated_count, **extra_fields}, items=table.read_rows())
        return
    skipped = {"skipped": f"{_format_count(generated_count, 'image')} written by edge"} if generated_count else {}
    title = f"{_format_count(summary.item_count, 'item')} in {_format_count(photo_count, 'photo')}."
    print_summary(title, {**summary.format_fields(), **skipped, **extra_fields})


def _format_count(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"
