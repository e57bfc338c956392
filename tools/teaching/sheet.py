"""The sheet of the examples that cross-validation got wrong."""

from pathlib import Path

import numpy as np

from edge.core.provenance import write_marked
from edge.inference.classifier import convert_to_tensor

from ..common.figures import ORANGE, create_figure_file
from .annotation import draw_heat_map
from .features import create_session
from .graph import INPUT_NAME
from .teaching import TaughtClassifier

COLUMN_COUNT = 6
TILE_COUNT_RANGE = (12, 60)
ROW_INCHES = 1.4
MAX_LINE_LENGTH = 26


def write_sheet(target: Path, taught: TaughtClassifier) -> None:
    """Draw the wrong examples, most confident first, and fill the last row with the closest calls."""
    examples = taught.examples
    probabilities, class_ids = taught.probabilities[:, 0], examples.class_ids
    is_wrong = probabilities.argmax(axis=1) != class_ids
    order = np.lexsort((probabilities[np.arange(len(class_ids)), class_ids], ~is_wrong))
    row_count = -(-min(int(np.clip(is_wrong.sum(), *TILE_COUNT_RANGE)), len(order)) // COLUMN_COUNT)
    order = order[: row_count * COLUMN_COUNT]
    crops = [examples.samples[index].crop for index in order]
    if taught.is_anomaly:
        heat_maps = create_session(taught.model).run(None, {INPUT_NAME: convert_to_tensor(crops)})[1]
        crops = [draw_heat_map(crop, heat_map[0]) for crop, heat_map in zip(crops, heat_maps, strict=True)]
    caption = (
        f"{is_wrong.sum()} of {len(is_wrong)} examples got a wrong label in cross-validation (orange), shown as the "
        "classifier receives them. Move any that is in the wrong directory, and teach again."
    )
    with (
        write_marked(target, "teach") as draft,
        create_figure_file(draft, caption, row_count * ROW_INCHES + 0.4) as figure,
    ):
        for position, (index, crop) in enumerate(zip(order, crops, strict=True)):
            axes = figure.add_subplot(row_count, COLUMN_COUNT, position + 1)
            axes.imshow(crop[..., ::-1])
            axes.set_axis_off()
            label = taught.labels[probabilities[index].argmax()]
            lines = (
                examples.paths[index].name,
                f"{taught.labels[class_ids[index]]} → {label} {probabilities[index].max():.2f}",
            )
            title = "\n".join(map(_shorten_line, lines))
            axes.set_title(title, fontsize=5, color=ORANGE if is_wrong[index] else "black", pad=2)


def _shorten_line(line: str) -> str:
    half = MAX_LINE_LENGTH // 2
    return line if len(line) <= MAX_LINE_LENGTH else f"{line[:half]}…{line[1 - half :]}"
