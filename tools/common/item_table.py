"""The rows of `edge detect` and `edge grade`. They are spooled to disk, so memory does not grow with their number."""

import json
import weakref
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import TYPE_CHECKING

from edge.core.file_writing import Row, write_spreadsheet_csv

from .item_summary import ItemSummary
from .overwrite import read_prefix

if TYPE_CHECKING:
    from edge.config.schema import Config
    from edge.core.item import Item

QUALITY_COLUMNS = ("size_from", "cut", "diameter_px", "fit_quality")
MAX_MEMORY_BYTES = 4_000_000
MAX_HEADER_BYTES = 65_536
_CLASSIFIER_COLUMNS = ",label,label_score"


class ItemTable:
    """Collects one row per item. The columns are `base_columns`, the quality of the size, and then every feature."""

    def __init__(self, base_columns: Sequence[str], config: "Config") -> None:
        from edge.measurement.registry import get_extra_extractors, list_config_features, list_features

        features = list_config_features(config)
        self._base_columns = tuple(base_columns)
        self._registered_count = len(list_features(get_extra_extractors()))
        self.columns = tuple(dict.fromkeys([*base_columns, *QUALITY_COLUMNS, *(feature.name for feature in features)]))
        self.summary = ItemSummary(config, features)
        self._spool = SpooledTemporaryFile(MAX_MEMORY_BYTES)  # noqa: SIM115 - the finalizer closes it
        weakref.finalize(self, self._spool.close)

    def add_item(self, item: "Item", position_fields: Row) -> Row:
        """Append and return the row of `item`. `position_fields` has the base columns specific to the command."""
        fields = {
            **item.features,
            "class": item.class_name,
            "score": round(item.score, 3),
            "grade": item.grade,
            "size_from": item.size_from,
            "cut": item.is_truncated,
            "diameter_px": round(item.diameter_px, 2),
            "fit_quality": round(item.fit_quality, 3),
            **position_fields,
        }
        self._spool.write(json.dumps([fields[column] for column in self.columns]).encode() + b"\n")
        self.summary.add_item(item)
        return fields

    def read_rows(self) -> Iterator[Row]:
        """Yield the rows in order. Call it after the last `add_item`, and finish one iteration before the next."""
        self._spool.seek(0)
        for line in self._spool:
            yield dict(zip(self.columns, json.loads(line), strict=True))

    def write_csv(self, target: Path) -> None:
        write_spreadsheet_csv(target, self.columns, self.read_rows)

    def match_csv(self, path: Path) -> bool:
        """Return whether this command wrote `path`. A column that the user added makes it the user's file.

        It may be from release 0.1.0, differ in having a classifier, or predate the last registered features.
        """
        header, separator, _ = read_prefix(path, MAX_HEADER_BYTES).decode("utf-8-sig", "replace").partition("\r\n")
        column_counts = range(len(self.columns) - self._registered_count, len(self.columns) + 1)
        versions = [self._base_columns, *(self.columns[:count] for count in column_counts)]
        return bool(separator) and _normalise_header(header.split(";")) in map(_normalise_header, versions)


def _normalise_header(columns: Iterable[str]) -> str:
    return ",".join(columns).replace(_CLASSIFIER_COLUMNS, "")
