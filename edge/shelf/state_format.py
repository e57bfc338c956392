"""The shelf's checkpoint, and the one mapping between its fields and the keys that format 1 stores.

Decoding and encoding both fail on a field or key that is not mapped, so that a rename cannot lose data silently.
"""

from base64 import b64decode, b64encode
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np
from pydantic import TypeAdapter

from edge.core.arrays import ImageArray
from edge.core.errors import InputError
from edge.journal.writer import Journal
from edge.shelf.camera import ImageFileSignature
from edge.shelf.tracker import ShelfState

FORMAT_VERSION = 1

# Stored key by field name, in stored order. The keys are released, and never change.
CHECKPOINT_KEYS = {
    "format_version": "format",
    "state": "memory",
    "roi_corners_mm": "corners_mm",
    "background_png": "ground_png",
    "last_image": "newest_photo",
    "last_signature": "last_mark",
}
STATE_KEYS = {
    "tracks": "caps",
    "last_track_number": "numbered",
    "picked_count": "picked",
    "taken_at": "taken_at",
    "invalid_reason": "spoiled",
    "occluded_since": "covered_since",
    "hazy_since": "hazy_since",
    "mismatch_count": "strange_pictures",
    "to_bed": "to_bed",
}
TRACK_KEYS = {
    "number": "number",
    "first_seen_at": "first_at",
    "last_seen_at": "seen_at",
    "x_mm": "x_mm",
    "y_mm": "y_mm",
    "diameter_mm": "diameter_mm",
    "disc_mm": "disc_mm",
    "centre_px": "centre_px",
    "shape_px": "shape_px",
    "shape_harmonics": "form",
    "is_truncated": "cut",
    "has_outline": "outlined",
    "observation_count": "sightings",
    "class_votes": "votes",
    "size_history": "history",
    "is_visible": "in_view",
    "miss_count": "misses",
    "has_vanished": "vanished",
    "end_reason": "end",
    "ended_at": "ended_at",
    "lot_id": "lot_id",
    "is_mask_outline": "mask_outline",
    "may_be_stem": "may_be_stem",
    "features": "features",
}
_SPARSE_TRACK_KEYS = ("mask_outline", "may_be_stem", "features")  # stored only if they are set
_OPTIONAL_TRACK_KEYS = ("lot_id", *_SPARSE_TRACK_KEYS)  # release 0.1.0 did not store them


@dataclass
class Checkpoint:
    """Everything that the shelf monitor needs to resume after a restart."""

    format_version: int = FORMAT_VERSION
    state: ShelfState = field(default_factory=ShelfState)
    roi_corners_mm: list[float] = field(default_factory=list)  # `state` is valid only for this ROI and calibration
    background_png: str = ""  # base64
    last_image: tuple[float, str] | None = None  # time and name of the last accepted image file
    last_signature: ImageFileSignature | None = None  # also in the next event, which a power cut could lose

    @classmethod
    def read(cls, journal: Journal) -> "Checkpoint":
        """Return the checkpoint of the journal's current lot, or an empty one if the lot has none."""
        stored = journal.read_state()
        if stored is None:
            return cls()
        version = stored.get("format") if isinstance(stored, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise InputError(f"{journal.path} holds a shelf from a newer release. Upgrade edge-grader.")
        try:
            return _ADAPTER.validate_python(_decode_keys(stored))
        except ValueError as error:
            reason = str(error).splitlines()[0]
            raise InputError(
                f"The shelf's state in {journal.path} is damaged ({reason}). Move it aside to start a new journal."
            ) from error

    def to_json(self, background: ImageArray | None) -> dict[str, Any]:
        """Store the reference image `background` in this checkpoint, and return the checkpoint's stored form."""
        png = b"" if background is None else cv2.imencode(".png", background)[1].tobytes()
        self.background_png = b64encode(png).decode()
        stored = _rename_keys(_ADAPTER.dump_python(self, mode="json"), CHECKPOINT_KEYS)
        stored["memory"] = state = _rename_keys(stored["memory"], STATE_KEYS)
        state["caps"] = [
            {
                key: value
                for key, value in _rename_keys(track, TRACK_KEYS).items()
                if value or key not in _SPARSE_TRACK_KEYS
            }
            for track in state["caps"]
        ]
        return stored

    def decode_background(self) -> ImageArray | None:
        png = np.frombuffer(b64decode(self.background_png), np.uint8)
        return cv2.imdecode(png, cv2.IMREAD_GRAYSCALE) if len(png) else None


_ADAPTER = TypeAdapter(Checkpoint)


def _decode_keys(stored: object) -> dict[str, Any]:
    """Return a copy of the stored checkpoint with field names as its keys."""
    checkpoint = _rename_keys(stored, _invert_mapping(CHECKPOINT_KEYS))
    checkpoint["state"] = state = _rename_keys(checkpoint["state"], _invert_mapping(STATE_KEYS))
    if not isinstance(state["tracks"], list):
        raise ValueError("'caps' is not a list")
    track_fields = _invert_mapping(TRACK_KEYS)
    state["tracks"] = [_rename_keys(track, track_fields, _OPTIONAL_TRACK_KEYS) for track in state["tracks"]]
    return checkpoint


def _rename_keys(values: object, new_keys: Mapping[str, str], optional_keys: Collection[str] = ()) -> dict[str, Any]:
    """Return `values` with its keys translated by `new_keys`. Raise ValueError for an unknown or a missing key."""
    if not isinstance(values, dict):
        raise ValueError(f"expected an object, got {type(values).__name__}")
    if unknown_keys := values.keys() - new_keys.keys():
        raise ValueError(f"unknown key {min(unknown_keys)!r}")
    if missing_keys := new_keys.keys() - values.keys() - set(optional_keys):
        raise ValueError(f"missing key {min(missing_keys)!r}")
    return {new_key: values[key] for key, new_key in new_keys.items() if key in values}


def _invert_mapping(mapping: Mapping[str, str]) -> dict[str, str]:
    return {value: key for key, value in mapping.items()}
