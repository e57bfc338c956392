"""The mapping between the shelf's checkpoint and the stored format 1."""

import json
from dataclasses import fields
from types import SimpleNamespace

import pytest

from edge.core.errors import InputError
from edge.shelf import state_format
from edge.shelf.state_format import Checkpoint
from edge.shelf.tracker import ShelfState
from edge.shelf.tracks import ShelfTrack
from support.paths import FIXTURES_DIRECTORY


@pytest.fixture
def stored():
    return json.loads((FIXTURES_DIRECTORY / "shelf-state-1.json").read_text())


def read_checkpoint(stored):
    return Checkpoint.read(SimpleNamespace(path="old.sqlite", read_state=lambda: stored))


def test_format_1_is_read_and_written_unchanged(stored):
    checkpoint = read_checkpoint(stored)
    assert checkpoint.decode_background().shape == (4, 6)
    assert checkpoint.last_signature.name == checkpoint.last_image[1] == "bed_20260304_0700.jpg"
    assert (checkpoint.state.last_track_number, checkpoint.state.picked_count) == (7, 2)
    written = checkpoint.to_json(checkpoint.decode_background())
    assert (read_checkpoint(written).decode_background() == checkpoint.decode_background()).all()
    assert written["memory"]["caps"][0].pop("lot_id") is None  # release 0.1.0 did not store it
    written["ground_png"] = stored["ground_png"]  # the bytes depend on the PNG encoder
    assert json.dumps(written) == json.dumps(stored)


def test_newer_format_is_rejected(stored):
    with pytest.raises(InputError, match="newer release"):
        read_checkpoint(stored | {"format": 2})


@pytest.mark.parametrize("key", ["last_mark", "picked", "history"])
def test_unknown_or_missing_key_is_rejected(stored, key):
    section = next(section for section in (stored, stored["memory"], stored["memory"]["caps"][0]) if key in section)
    section["renamed"] = section.pop(key)
    with pytest.raises(InputError, match=r"damaged \(unknown key 'renamed'"):
        read_checkpoint(stored)
    del section["renamed"]
    with pytest.raises(InputError, match=rf"damaged \(missing key '{key}'"):
        read_checkpoint(stored)


def test_every_field_has_a_stored_key():
    for record_type, keys in (
        (Checkpoint, state_format.CHECKPOINT_KEYS),
        (ShelfState, state_format.STATE_KEYS),
        (ShelfTrack, state_format.TRACK_KEYS),
    ):
        assert {field.name for field in fields(record_type)} == set(keys)


def test_unmapped_field_is_not_written_silently(stored, monkeypatch):
    checkpoint = read_checkpoint(stored)
    monkeypatch.delitem(state_format.TRACK_KEYS, "miss_count")
    with pytest.raises(ValueError, match="unknown key 'miss_count'"):
        checkpoint.to_json(None)
