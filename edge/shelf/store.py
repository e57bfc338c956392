"""Converts the shelf's tracks and image signatures to journal rows, and corrects stored rows."""

import json
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from datetime import datetime
from typing import Any

import numpy as np

from edge.journal.database import open_journal
from edge.journal.lots import list_lot_ids
from edge.journal.records import ItemRow, Lot, ObservationRow, encode_features, write_event
from edge.journal.writer import Journal
from edge.measurement.ellipse import compute_major_axis
from edge.shelf.camera import ImageFileSignature
from edge.shelf.snapshot import CapSnapshot
from edge.shelf.tracks import CapOutcome, ShelfTrack


def read_file_signatures(journal: Journal) -> list[ImageFileSignature]:
    """Return the signatures of the images processed in any lot that is real or simulated as `journal` is."""
    with closing(open_journal(journal.path)) as reader:
        return _read_signatures(reader, list_lot_ids(reader, is_simulated=journal.is_simulated))


def copy_signatures_to_lot(journal: sqlite3.Connection, lot: Lot) -> None:
    """Copy the earlier lots' image signatures to `lot`, so that archiving them causes no image to be reprocessed."""
    if journal.execute("SELECT 1 FROM events WHERE lot = ? AND kind = 'earlier_photos'", (lot.id,)).fetchone():
        return
    earlier_lot_ids = [lot_id for lot_id in list_lot_ids(journal, is_simulated=lot.is_simulated) if lot_id < lot.id]
    if signatures := _read_signatures(journal, earlier_lot_ids):
        write_event(journal, lot, 0, "earlier_photos", {"marks": signatures})


def _read_signatures(journal: sqlite3.Connection, lot_ids: Iterable[int]) -> list[ImageFileSignature]:
    query = "SELECT detail FROM events WHERE lot = ? AND kind IN ('picture', 'picture_skipped', 'earlier_photos')"
    details = (json.loads(detail) for lot_id in lot_ids for (detail,) in journal.execute(query, (lot_id,)))
    return sorted(
        {
            ImageFileSignature(*signature)
            for detail in details
            for signature in detail.get("marks", [detail.get("mark")])
            if signature
        }
    )


def convert_to_lot_time_s(lot: Lot, unix_s: float) -> float:
    return _compute_elapsed_s(lot.started_at, unix_s)


def _compute_elapsed_s(started_at: datetime, unix_s: float) -> float:
    return round(unix_s - started_at.timestamp() + 0.00499, 2)  # rounded up, or 06:00:00 would be shown as 05:59:59


def move_caps(journal: sqlite3.Connection, lot: Lot, source_lot_id: int, cap_numbers: list[int]) -> None:
    """Move the rows of `cap_numbers` from lot `source_lot_id` to `lot`, and rebase their times to its start.

    Caps that have already been moved or archived are skipped.
    """
    source_lot = journal.execute("SELECT started_at FROM lots WHERE id = ?", (source_lot_id,)).fetchone()
    if source_lot is None:
        return
    # Converting one instant into both lots keeps the rebased times exact, which `write_time_correction` needs.
    reference_s = round(lot.started_at.timestamp())
    shift_s = convert_to_lot_time_s(lot, reference_s) - _compute_elapsed_s(
        datetime.fromisoformat(source_lot[0]), reference_s
    )
    parameters = {"source": source_lot_id, "target": lot.id, "shift_s": shift_s, "numbers": json.dumps(cap_numbers)}
    condition = "lot = :source AND number IN (SELECT value FROM json_each(:numbers))"
    rebase = "time_s = round(time_s + :shift_s, 2)"
    journal.execute(
        f"UPDATE observations SET {rebase} WHERE item IN (SELECT id FROM items WHERE {condition})", parameters
    )
    journal.execute(f"UPDATE items SET lot = :target, {rebase} WHERE {condition}", parameters)


def get_cap_outcome(track: ShelfTrack, snapshot: CapSnapshot) -> CapOutcome:
    return track.end_reason or ("ready" if snapshot.ready else "growing")


def create_journal_rows(lot: Lot, track: ShelfTrack, snapshot: CapSnapshot) -> tuple[ItemRow, list[ObservationRow]]:
    """Return the cap's row and, if it is visible, the row of its last observation."""
    row = ItemRow(
        number=track.number,
        time_s=convert_to_lot_time_s(lot, track.first_seen_at),
        outcome=get_cap_outcome(track, snapshot),
        grade=snapshot.grade,
        class_name=snapshot.class_name,
        score=snapshot.score,
        diameter_mm=snapshot.diameter_mm,
        size_source=snapshot.size_from,
        fallback_reason=snapshot.fallback_reason,
        along_mm=track.x_mm,
        across_mm=track.y_mm,
        ended_s=None if track.ended_at is None else convert_to_lot_time_s(lot, track.ended_at),
        features_json=encode_features(snapshot.features),
    )
    if not track.is_visible:
        return row, []
    diameter_px = float(compute_major_axis(np.array(track.shape_px)))
    return row, [
        ObservationRow(
            convert_to_lot_time_s(lot, track.last_seen_at),
            *track.centre_px,
            diameter_px,
            snapshot.diameter_mm,
            *track.class_votes[-1],
        )
    ]


def write_time_correction(
    journal: sqlite3.Connection, lot: Lot, corrected_times: dict[float, float], jump_s: float
) -> None:
    """Add `jump_s` to the stored times of the images taken at the keys of `corrected_times`."""
    parameters: dict[str, Any] = {
        "lot": lot.id,
        "jump": jump_s,
        "times": json.dumps([convert_to_lot_time_s(lot, taken_at) for taken_at in corrected_times]),
    }
    time_filter, taken_expression = "IN (SELECT value FROM json_each(:times))", "json_extract(detail, '$.taken_s')"
    for table, assignment, lot_filter, time_s in (
        ("items", "time_s = {}", "lot = :lot", "time_s"),
        ("items", "ended_s = {}", "lot = :lot", "ended_s"),
        ("observations", "time_s = {}", "item IN (SELECT id FROM items WHERE lot = :lot)", "time_s"),
        ("events", "detail = json_set(detail, '$.taken_s', {})", "lot = :lot AND kind = 'picture'", taken_expression),
    ):
        corrected = assignment.format(f"round({time_s} + :jump, 2)")
        journal.execute(f"UPDATE {table} SET {corrected} WHERE {lot_filter} AND {time_s} {time_filter}", parameters)
