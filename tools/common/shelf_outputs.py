"""The files that a shelf monitor writes to its output directory, for the overwrite check."""

from pathlib import Path
from typing import Literal

import numpy as np

from edge.core.provenance import read_producer
from edge.shelf.pick_list import CAPS_COLUMNS, JSON_NAME, PICK_LIST_COLUMNS, read_feature_columns

from .image_encoding import encode_image
from .overwrite import Output, Recognizer, read_prefix
from .recognizers import is_unmarked_figure, match_csv_header, match_json_keys

ShelfProducer = Literal["run", "simulate"]
_JPEG_TABLES_BYTES = 158  # SOI, the JFIF segment and both quantisation tables
_is_pick_list = match_json_keys("format", "frame", "pick", "others")


def list_shelf_outputs(directory: Path | None, producer: ShelfProducer) -> list[Output]:
    """Return the outputs in `directory`.

    `edge run` also replaces the images of `edge simulate` and `edge growth`, which must not stop a service.
    """
    if directory is None:
        return []
    pick_list, growth_plot = directory / JSON_NAME, directory / "growth.png"

    def is_own_image(path: Path) -> bool:
        if marked_by := read_producer(path):
            return marked_by in ("simulate", *(("run", "growth") if producer == "run" else ()))
        # Release 0.1.0 marked no image, and a service must start again after the upgrade.
        has_own_encoding = is_unmarked_figure(path) if path == growth_plot else _has_opencv_jpeg_tables(path)
        return has_own_encoding and _is_pick_list(pick_list)

    return [
        Output(pick_list, _is_pick_list),
        Output(directory / "pick-list.csv", _match_cap_table(PICK_LIST_COLUMNS)),
        Output(directory / "caps.csv", _match_cap_table(CAPS_COLUMNS)),
        Output(growth_plot, is_own_image),
        Output(directory / "shelf.jpg", is_own_image),
    ]


def _match_cap_table(columns: tuple[str, ...]) -> Recognizer:
    """Match a CSV file with `columns`, alone or followed by the feature columns of the pick list beside it."""

    def is_cap_table(path: Path) -> bool:
        return match_csv_header(columns)(path) or match_csv_header([*columns, *read_feature_columns(path.parent)])(path)

    return is_cap_table


def _has_opencv_jpeg_tables(path: Path) -> bool:
    reference = encode_image(np.zeros((8, 8, 3), np.uint8), ".jpg")
    return read_prefix(path, _JPEG_TABLES_BYTES) == reference[:_JPEG_TABLES_BYTES]
