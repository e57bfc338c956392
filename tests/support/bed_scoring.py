"""Runs the shelf's detection and tracking over a generated time-lapse, and scores its picks."""

from collections import Counter

import numpy as np

from edge.config.load import changed, load_machine
from edge.core.frame import Frame
from edge.pipeline.factory import create_pipeline
from edge.shelf.detection import ShelfDetector
from edge.shelf.tracker import ShelfTracker
from edge.shelf.tracks import HOUR_S

START_AT = 1.8e9
MAX_MATCH_DISTANCE = 0.4  # in diameters
MIN_LABELLED_PX = 40  # smaller pins have no outline, so their removal is neither required nor false


def create_scale_only_config(width_px, height_px, px_per_mm, **sections):
    camera = {"width_px": width_px, "height_px": height_px, "px_per_mm": px_per_mm, "lens": None, "height_mm": None}
    return changed(load_machine("sim-shelf"), camera=camera, **sections)


def score_sequence(config, detector, bed_images, on_image=None):
    """Return counts: caps `harvested`, of those `tracked` and `picked`, `false` picks, and `retracted` picks.

    `on_image(bed_image, tracker)` is called after each image.
    """
    size_px = (config.camera.width_px, config.camera.height_px)
    pipeline = create_pipeline(config, detector, size_px, is_still=True, feature_names=())
    shelf_detector = ShelfDetector(pipeline)
    tracker = ShelfTracker(pipeline.measurer, config.items, detector.class_names)
    cap_by_number, tracks_by_number, reported_numbers, counts = {}, {}, set(), Counter()
    for bed_image in bed_images:
        frame, taken_at = Frame.from_image(bed_image.image), START_AT + bed_image.hour * HOUR_S
        tracker.update(frame.get_luma(), shelf_detector.find_caps(frame, tracker.state.tracks, taken_at), taken_at)
        counts["skipped"] += tracker.state.invalid_reason is not None
        for track in tracker.state.tracks:
            tracks_by_number[track.number] = track
            if track.end_reason == "picked":
                reported_numbers.add(track.number)
            if track.last_seen_at == taken_at and (cap := _find_cap(track, bed_image)) is not None:
                cap_by_number[track.number] = cap
        if on_image:
            on_image(bed_image, tracker)
    is_harvested = bed_image.is_harvested
    is_scored = is_harvested & bed_image.is_half_in_view & (bed_image.discs_px[:, 2] >= MIN_LABELLED_PX)
    picks = [track for track in tracks_by_number.values() if track.end_reason == "picked"]
    picked_caps = set()
    for track in picks:
        cap = cap_by_number.get(track.number)
        if cap is None:
            counts["false"] += track.diameter_mm * config.camera.px_per_mm >= MIN_LABELLED_PX
        else:
            counts["false"] += bool(not is_harvested[cap] or cap in picked_caps)
            picked_caps.add(cap)
    counts.update(
        harvested=int(is_scored.sum()),
        tracked=int(is_scored[list(set(cap_by_number.values()))].sum()),
        picked=int(is_scored[list(picked_caps)].sum()),
        retracted=len(reported_numbers) - len(picks),
    )
    return counts


def _find_cap(track, bed_image):
    """Return the index of the standing cap that `track` is on, or None."""
    distances = np.linalg.norm(bed_image.discs_px[:, :2] - track.centre_px, axis=1) / bed_image.discs_px[:, 2]
    distances[bed_image.is_harvested] = np.inf
    return int(distances.argmin()) if distances.min() < MAX_MATCH_DISTANCE else None
