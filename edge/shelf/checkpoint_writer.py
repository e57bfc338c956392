"""Queues the shelf's checkpoint and its caps' rows for the journal, and moves standing caps to each new lot."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from edge.journal.records import Lot
from edge.journal.writer import Journal
from edge.shelf import store
from edge.shelf.camera import ImageFileSignature
from edge.shelf.image_directory import ImageDirectorySource
from edge.shelf.snapshot import CapSnapshot
from edge.shelf.state_format import Checkpoint
from edge.shelf.tracker import ShelfTracker
from edge.shelf.tracks import CapOutcome, ShelfTrack

CapObserver = Callable[[int, CapSnapshot, CapOutcome], None]


class CheckpointWriter:
    def __init__(
        self,
        journal: Journal,
        checkpoint: Checkpoint,
        tracker: ShelfTracker,
        directory_source: ImageDirectorySource | None,
    ) -> None:
        self._journal = journal
        self._checkpoint = checkpoint
        self._tracker = tracker
        self._directory_source = directory_source
        self._saved_lot_id = 0
        self.cap_observer: CapObserver | None = None

    @property
    def has_lot_changed(self) -> bool:
        """Whether the open lot has no checkpoint from this run yet."""
        return self._saved_lot_id != self._journal.lot.id

    def save_checkpoint(
        self, caps: Sequence[tuple[ShelfTrack, CapSnapshot]] = (), signature: ImageFileSignature | None = None
    ) -> None:
        """Queue the tracker's state, and a row for each of `caps`. `signature` is that of the last image file."""
        state = self._tracker.state
        lot = self._journal.lot  # read once: another thread may start a lot at any time
        changes = [store.create_journal_rows(lot, track, cap_snapshot) for track, cap_snapshot in caps]
        ended_tracks = [track for track, _ in caps if track.end_reason]
        self._assign_caps_to_lot([*ended_tracks, *(track for track in state.tracks if not track.end_reason)], lot)
        if self._directory_source and self._saved_lot_id != lot.id:
            self._journal.enqueue_write(store.copy_signatures_to_lot, lot=lot)
        self._saved_lot_id = lot.id
        checkpoint = self._checkpoint
        checkpoint.state = state
        checkpoint.last_signature = signature or checkpoint.last_signature
        checkpoint.last_image = self._directory_source.last_image if self._directory_source else None
        self._journal.record_item_changes(
            changes, checkpoint.to_json(self._tracker.background.reference_image), lot=lot
        )
        if self.cap_observer:
            for track, cap_snapshot in caps:
                self.cap_observer(lot.id, cap_snapshot, store.get_cap_outcome(track, cap_snapshot))

    def _assign_caps_to_lot(self, tracks: Sequence[ShelfTrack], lot: Lot) -> None:
        """Keep one row per cap in the journal: it follows the open lot until the cap is picked or lost."""
        numbers_by_source_lot: dict[int, list[int]] = defaultdict(list)
        for track in tracks:
            if track.lot_id is not None and track.lot_id != lot.id:
                numbers_by_source_lot[track.lot_id].append(track.number)
            track.lot_id = lot.id
        for source_lot_id, cap_numbers in numbers_by_source_lot.items():
            self._journal.enqueue_write(store.move_caps, source_lot_id, cap_numbers, lot=lot)
