"""The shelf's vision task: processes each image, then updates the journal, the pick list and the ready pin."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from math import inf

import cv2
import numpy as np

from edge.config.schema import ShelfMachine
from edge.control.control_loop import ControlLoop
from edge.control.state import MachineState
from edge.control.timed_output import TimedOutput
from edge.core.arrays import ImageArray
from edge.core.clock import Clock, Scheduler
from edge.core.frame import Frame
from edge.core.observation import Observation
from edge.grading.recipe import Recipe
from edge.journal.writer import Journal
from edge.pipeline.inspection import InspectionPipeline
from edge.shelf import store
from edge.shelf.camera import AcquiredImage, IntervalCamera, ShelfImageSource
from edge.shelf.checkpoint_writer import CapObserver, CheckpointWriter
from edge.shelf.clock_correction import ClockCorrector
from edge.shelf.detection import ShelfDetector
from edge.shelf.image_directory import ImageDirectorySource
from edge.shelf.pick_list import PickListWriter, get_snapshot_counts
from edge.shelf.snapshot import CapSnapshot, ShelfSnapshot, count_names, create_cap_snapshots
from edge.shelf.state_format import Checkpoint
from edge.shelf.tracker import ShelfTracker
from edge.shelf.tracks import CapFeatures, ShelfTrack
from edge.sources.monitor import CameraMonitor

INFERENCE_TIMEOUT_S = 600.0  # a large model on a tiled large image, on a small board
IDLE_POLL_S = 0.1
VALIDITY_INTERVAL_COUNT = 1.5
VALIDITY_MARGIN_S = 60.0
PREVIEW_SIDE_PX = 1280
INVALID_IMAGE_MESSAGES = {
    "dark": "is dark. Check the lamp and the lens cap.",
    "hazy": "has lost its contrast. Wipe the lens, and check its focus.",
    "obscured": "does not show the bed as it was. Is something in the way, or is it of another bed?",
}


class ShelfMonitor:
    """The vision thread owns its state. Other threads read `snapshot` and the counters, and call the `set_` methods."""

    def __init__(
        self,
        config: ShelfMachine,
        pipeline: InspectionPipeline,
        *,
        camera: CameraMonitor,
        journal: Journal,
        control_loop: ControlLoop,
        lamp: TimedOutput,
        ready: TimedOutput,
        clock: Scheduler,
        wall_clock: Clock,
        resources: ExitStack,
    ) -> None:
        """`resources` closes the pick list."""
        self._config = config
        self._pipeline = pipeline
        self._control_loop = control_loop
        self._ready_output = ready
        self._journal = journal
        self._clock = clock
        self._wall_clock = wall_clock
        self._recipe = pipeline.recipe
        self.camera = camera
        shelf = config.shelf
        self._inference_observer: Callable[[Frame, Sequence[Observation]], None] = lambda _frame, _observations: None
        self.snapshot = ShelfSnapshot()
        self.outcome_counts = Counter[str]()
        self.skipped_counts: Counter[str] = Counter()  # this run's invalid images, by reason
        self.last_skip_message: str | None = None  # the message for the last of them
        self._is_single_pass = False
        self._detector = ShelfDetector(pipeline)
        self._tracker = ShelfTracker(pipeline.measurer, config.items, pipeline.detector.class_names)
        checkpoint = Checkpoint.read(journal)
        self._tracker.state = checkpoint.state
        self._tracker.background.restore_reference(checkpoint.decode_background())
        self._tracker.is_time_gap_unknown = shelf.photos is None
        self._directory_source = None
        if shelf.photos:
            signatures = [*store.read_file_signatures(journal), *filter(None, [checkpoint.last_signature])]
            self._directory_source = ImageDirectorySource(
                shelf.photos, shelf.output, config.camera, signatures, wall_clock, last_image=checkpoint.last_image
            )
        self.source: ShelfImageSource = self._directory_source or IntervalCamera(shelf, camera, lamp, clock, wall_clock)
        self._checkpoints = CheckpointWriter(journal, checkpoint, self._tracker, self._directory_source)
        self._clock_corrector = ClockCorrector(journal, clock, wall_clock)
        self._lock = threading.Lock()
        self._is_closed = False
        self._is_busy = False
        pick_list = PickListWriter(shelf.output, self._detector.feature_names, is_simulated=journal.is_simulated)
        self._pick_list = resources.enter_context(closing(pick_list))
        self._written_snapshot = ShelfSnapshot(stale="unwritten")
        self._restore_state(checkpoint, clock())

    @property
    def is_caught_up(self) -> bool:
        return not self.source.pending_count and not self._is_busy

    @property
    def is_single_pass(self) -> bool:
        return self._is_single_pass

    def enable_single_pass(self) -> None:
        """Keep the pick list valid at shutdown if every pending image was processed. Call it before the line runs."""
        self._is_single_pass = True

    def set_recipe(self, recipe: Recipe) -> None:
        """Grade by `recipe` from the next image on. Thread-safe."""
        self._recipe = recipe

    def set_inference_observer(self, observer: Callable[[Frame, Sequence[Observation]], None]) -> None:
        """Call `observer` on the vision thread after each inference. It replaces the previous observer."""
        self._inference_observer = observer

    def set_cap_observer(self, observer: CapObserver) -> None:
        """Call `observer(lot_id, cap, outcome)` for each journal row written, on the vision thread."""
        self._checkpoints.cap_observer = observer

    def step(self, now_s: float) -> float:
        self._control_loop.feed_vision_watchdog(now_s, INFERENCE_TIMEOUT_S)
        interlock = self._control_loop.interlock
        if interlock.fault or interlock.state is not MachineState.RUNNING:
            self.source.suspend_capture()
            if fault := interlock.fault:
                interlock.acknowledge_fault(fault)
            with self._lock:
                self._publish_snapshot(now_s, "fault" if interlock.fault else "stopped")
                self._handle_lot_change()
            return now_s + IDLE_POLL_S
        self._is_busy = True
        with self._lock:
            self._correct_clock_jump(now_s)  # first, or an image dated by the new time would be shifted too
        acquired = self.source.poll_image(now_s)
        observations: list[Observation] = []
        features: list[CapFeatures] = []
        frame = Frame.from_image(acquired.image, now_s) if acquired and acquired.image is not None else None
        if acquired and frame:
            observations = self._detector.find_caps(frame, self._tracker.state.tracks, acquired.taken_at)
            features = self._detector.extract_features(observations)
            self._inference_observer(frame, observations)
        with self._lock:
            now_s = self._clock()
            if acquired and not self._is_closed:
                self._process_image(now_s, acquired, frame, observations, features)
            self._handle_lot_change()
            self._correct_clock_jump(now_s)
            self._publish_snapshot(now_s)
        self._is_busy = False
        return min(self.source.due_s, now_s + IDLE_POLL_S)

    def finish_inspection(self, now_s: float) -> None:
        """Write the final pick list. A running inference is discarded, and its file is reprocessed after a restart."""
        with self._lock:
            try:
                fault = self._control_loop.interlock.fault
                is_complete = self.is_single_pass and self.is_caught_up
                self._publish_snapshot(now_s, "fault" if fault else None if is_complete else "stopped")
                self._handle_lot_change()
            finally:
                self._is_closed = True

    def _restore_state(self, checkpoint: Checkpoint, now_s: float) -> None:
        """Adapt the restored state to the current model, and reset it if the ROI or the calibration has changed."""
        measurer = self._pipeline.measurer
        class_names = self._pipeline.detector.class_names
        for track in self._tracker.state.tracks:  # another model may have other classes
            track.class_votes = [
                (name if name in class_names else class_names[0], score) for name, score in track.class_votes
            ]
            track.lot_id = track.lot_id or self._journal.lot.id  # release 0.1.0 did not store it
        corners_mm = measurer.camera_model.project_to_belt_plane(np.reshape(measurer.roi, (2, 2))).ravel().tolist()
        if not checkpoint.roi_corners_mm or not np.allclose(checkpoint.roi_corners_mm, corners_mm, 0, 1e-6):
            checkpoint.roi_corners_mm = corners_mm
            if lost := self._tracker.reset_tracks(self._wall_clock()):
                self._journal.log_event(now_s, "new_view", lost=len(lost))
                self._checkpoints.save_checkpoint(self._pair_with_snapshots(lost))
        self._update_snapshot()

    def _process_image(
        self,
        now_s: float,
        acquired: AcquiredImage,
        frame: Frame | None,
        observations: list[Observation],
        features: list[CapFeatures],
    ) -> None:
        tracker = self._tracker
        journal = self._journal
        name = acquired.signature.name if acquired.signature else "camera"
        self.snapshot = replace(self.snapshot, image_count=self.snapshot.image_count + 1)
        if frame is None:
            assert acquired.failure
            if not acquired.signature:  # an unusable file says nothing about the bed
                tracker.state.invalid_reason = acquired.failure[0]
            return self._skip_image(now_s, acquired, name, *acquired.failure)
        with self._pipeline.stages.tracking:
            update = tracker.update(frame.get_luma(), observations, acquired.taken_at, features)
        if reason := tracker.state.invalid_reason:
            return self._skip_image(
                now_s, acquired, name, reason, f"The picture ({name}) {INVALID_IMAGE_MESSAGES[reason]}"
            )
        if not acquired.signature:
            self._clock_corrector.record_capture(acquired.taken_at)
        self._update_snapshot(frame.get_bgr())
        visible_caps = zip(
            (track for track in tracker.state.tracks if track.is_visible), self.snapshot.caps, strict=True
        )
        self._checkpoints.save_checkpoint(
            [*self._pair_with_snapshots(update.ended_tracks), *visible_caps], acquired.signature
        )
        if update.is_new_view:
            journal.log_event(now_s, "new_view", lost=len(update.ended_tracks))
        if update.camera_shift_mm:
            journal.log_event(now_s, "camera_moved", by_mm=update.camera_shift_mm)
        taken_s = store.convert_to_lot_time_s(journal.lot, acquired.taken_at)
        journal.log_event(
            now_s,
            "picture",
            taken_s=taken_s,
            source=name,
            mark=acquired.signature,
            **get_snapshot_counts(self.snapshot),
        )
        return journal.check_backlog()

    def _skip_image(self, now_s: float, acquired: AcquiredImage, name: str, reason: str, message: str) -> None:
        self.skipped_counts[reason] += 1
        self.last_skip_message = message
        self.source.handle_invalid_image(now_s)
        # A wrong size may be an error in the config, so the file is retried after a restart.
        signature = None if reason == "wrong_size" else acquired.signature
        if acquired.image is not None:
            self._checkpoints.save_checkpoint(signature=signature)
        self._journal.log_event(now_s, "picture_skipped", reason=reason, source=name, mark=signature, message=message)

    def _update_snapshot(self, image: ImageArray | None = None) -> None:
        state = self._tracker.state
        shelf = self._config.shelf
        caps = create_cap_snapshots([cap for cap in state.tracks if cap.is_visible], shelf, self._recipe)
        self.snapshot = snapshot = replace(
            self.snapshot,
            caps=caps,
            by_class=count_names([cap.class_name for cap in caps]),
            by_grade=count_names([cap.grade for cap in caps]),
            ready=sum(cap.ready for cap in caps),
            hidden=sum(not (cap.is_visible or cap.end_reason) for cap in state.tracks),
            picked=state.picked_count,
            taken_at=state.taken_at,
            valid_until=state.taken_at
            and state.taken_at + VALIDITY_INTERVAL_COUNT * shelf.interval_s + VALIDITY_MARGIN_S,
        )
        if image is not None:
            scale = min(PREVIEW_SIDE_PX / max(image.shape), 1)
            preview = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
            self.snapshot = replace(snapshot, image=preview, image_scale=scale)
        counts = {
            **dict.fromkeys(self.outcome_counts, 0),
            **snapshot.by_grade,
            "ready": snapshot.ready,
            "picked": snapshot.picked,
        }
        dict.update(self.outcome_counts, counts)  # atomic, because other threads read it

    def _pair_with_snapshots(self, tracks: Sequence[ShelfTrack]) -> list[tuple[ShelfTrack, CapSnapshot]]:
        return list(zip(tracks, create_cap_snapshots(tracks, self._config.shelf, self._recipe), strict=True))

    def _handle_lot_change(self) -> None:
        """After New lot, move the standing caps and the checkpoint to the new lot."""
        if self._checkpoints.has_lot_changed and not self._is_closed:
            self._checkpoints.save_checkpoint()

    def _correct_clock_jump(self, now_s: float) -> None:
        if (jump_s := self._clock_corrector.detect_jump_s()) and not self._is_closed:
            self._handle_lot_change()  # only the open lot's rows are corrected
            self._clock_corrector.apply_jump(self._tracker.state, jump_s, now_s)
            self._update_snapshot()
            self._checkpoints.save_checkpoint()

    def _publish_snapshot(self, now_s: float, halt_reason: str | None = None) -> None:
        """Update the snapshot's staleness, the ready pin and, if anything has changed, the pick list."""
        snapshot = self.snapshot
        ready = self._config.shelf.ready
        now_at = self._wall_clock()
        if self._is_closed:
            return
        stale = halt_reason or self._tracker.state.invalid_reason or _get_age_problem(snapshot, now_at)
        if self.source.pending_count > 1 or (self._tracker.is_time_gap_unknown and not self._directory_source):
            stale = stale or "catching_up"
        next_at = None if self._directory_source or halt_reason else float(round(now_at + self.source.due_s - now_s))
        self.snapshot = snapshot = replace(snapshot, stale=stale, next_at=next_at)
        is_ready = ready and not stale and snapshot.ready >= ready.least_caps
        self._ready_output.set_off_deadline(
            now_s + snapshot.valid_until - now_at if is_ready and snapshot.valid_until else -inf
        )
        if (
            snapshot.stale != self._written_snapshot.stale
            or snapshot.caps is not self._written_snapshot.caps
            or snapshot.image_count != self._written_snapshot.image_count
        ):
            self._pick_list.write(snapshot)
            self._written_snapshot = snapshot


def _get_age_problem(snapshot: ShelfSnapshot, now_at: float) -> str | None:
    if snapshot.taken_at is None or snapshot.valid_until is None:
        return "no_picture"
    if now_at < 2 * snapshot.taken_at - snapshot.valid_until:
        return "clock"
    return "overdue" if now_at > snapshot.valid_until else None
