"""Writes the files that a harvesting robot reads. docs/shelf.md explains each field."""

import fcntl
import json
import os
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from edge.core.errors import InputError, MachineFault
from edge.core.file_writing import Row, write_atomically, write_csv
from edge.shelf.snapshot import CapSnapshot, ShelfSnapshot

FORMAT_VERSION = 1
JSON_NAME = "pick-list.json"
FEATURE_COLUMNS_KEY = "feature_columns"
COORDINATE_FRAME = (
    "mm on the bed, from the point under the lens at the first picture; x to that picture's right, y down it"
)
_CAP_COLUMNS = ("id", "x_mm", "y_mm", "diameter_mm", "class", "grade", "size_from", "growth_mm_h")
_VALIDITY_COLUMNS = ("taken_at", "valid_until", "stale")
_HARVEST_COLUMNS = ("ready", "harvest_at", "harvest_earliest", "harvest_latest")
PICK_LIST_COLUMNS = (*_CAP_COLUMNS, *_VALIDITY_COLUMNS, "simulated")
CAPS_COLUMNS = (*_CAP_COLUMNS, *_HARVEST_COLUMNS, *_VALIDITY_COLUMNS, "simulated")


class PickListWriter:
    """Locks `directory` until it is closed, so that two monitors cannot write the same pick list."""

    def __init__(self, directory: Path, feature_names: Sequence[str] = (), *, is_simulated: bool) -> None:
        self._feature_columns = tuple(name for name in feature_names if name not in CAPS_COLUMNS)
        self._directory = directory
        self._is_simulated = is_simulated
        try:
            directory.mkdir(parents=True, exist_ok=True)
            self._lock_descriptor = os.open(directory, os.O_RDONLY)
        except OSError as error:
            raise InputError(f"Cannot use {directory}: {error.strerror}. Change shelf.output.") from error
        try:
            fcntl.flock(self._lock_descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            self.close()
            if not isinstance(error, BlockingIOError):
                raise InputError(f"Cannot lock {directory}: {error.strerror}. Change shelf.output.") from error
            raise InputError(f"Another monitor is writing to {directory}. Stop it, or change shelf.output.") from None

    def write(self, snapshot: ShelfSnapshot) -> None:
        document = {
            **create_document(snapshot),
            "simulated": self._is_simulated,
            FEATURE_COLUMNS_KEY: self._feature_columns,
        }
        common = {key: document[key] for key in _VALIDITY_COLUMNS} | {"stale": snapshot.stale or "no"}
        common["simulated"] = "yes" if self._is_simulated else "no"
        try:
            self._directory.mkdir(parents=True, exist_ok=True)
            with write_atomically(self._directory / JSON_NAME) as staged_path:
                staged_path.write_text(json.dumps(document, allow_nan=False) + "\n")
            for name, columns, caps in (
                ("pick-list.csv", PICK_LIST_COLUMNS, document["pick"]),
                ("caps.csv", CAPS_COLUMNS, document["pick"] + document["others"]),
            ):
                rows = ({**dict.fromkeys(self._feature_columns), **cap["features"], **cap, **common} for cap in caps)
                write_csv(self._directory / name, columns + self._feature_columns, rows)
        except OSError as error:
            raise MachineFault(
                f"Cannot write the pick list in {self._directory}: {error.strerror}. Check its free space.", "pick_list"
            ) from error

    def close(self) -> None:
        os.close(self._lock_descriptor)


def find_real_pick_list(directory: Path) -> Path | None:
    """Return the path of the pick list in `directory`, unless there is none or it is marked as simulated."""
    path = directory / JSON_NAME
    try:
        content = json.loads(path.read_bytes())
    except PermissionError:
        return path  # it cannot be shown to be simulated
    except (OSError, ValueError):
        return None
    is_pick_list = isinstance(content, dict) and "pick" in content
    return path if is_pick_list and content.get("simulated") is not True else None


def read_feature_columns(directory: Path) -> list[str]:
    """Return the feature columns that the pick list in `directory` declares for its CSV files, if it is readable."""
    try:
        return [str(name) for name in json.loads((directory / JSON_NAME).read_bytes())[FEATURE_COLUMNS_KEY]]
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return []


def create_document(snapshot: ShelfSnapshot) -> Row:
    caps = sorted(snapshot.caps, key=lambda cap: -(cap.diameter_mm or 0))
    return {
        "format": FORMAT_VERSION,
        "frame": COORDINATE_FRAME,
        "taken_at": format_iso_time(snapshot.taken_at),
        "valid_until": format_iso_time(snapshot.valid_until),
        "stale": snapshot.stale is not None,
        "stale_because": snapshot.stale,
        **get_snapshot_counts(snapshot),
        "pick": [_create_cap_row(cap) for cap in caps if cap.ready],
        "others": [_create_cap_row(cap) for cap in caps if not cap.ready],
    }


def get_snapshot_counts(snapshot: ShelfSnapshot) -> Row:
    totals = {"caps": len(snapshot.caps), "ready": snapshot.ready, "hidden": snapshot.hidden, "picked": snapshot.picked}
    return {**totals, "by_class": snapshot.by_class, "by_grade": snapshot.by_grade}


def format_iso_time(unix_s: float | None) -> str | None:
    return None if unix_s is None else datetime.fromtimestamp(unix_s).astimezone().isoformat(timespec="seconds")


def _create_cap_row(cap: CapSnapshot) -> Row:
    values = (
        cap.number,
        cap.x_mm,
        cap.y_mm,
        cap.diameter_mm,
        cap.class_name,
        cap.grade,
        cap.size_from,
        cap.growth_mm_h,
    )
    times = map(format_iso_time, (cap.harvest_at, *(cap.harvest_window or (None, None))))
    row = dict(zip(_CAP_COLUMNS + _HARVEST_COLUMNS, (*values, cap.ready, *times), strict=True))
    return {**row, "features": dict(cap.features)}
