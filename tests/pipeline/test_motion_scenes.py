"""Counting where items do not ride one belt, or the image fails, and the warnings that name the cause."""

import logging

import numpy as np
import pytest

from edge import Grader
from edge.config.schema import Config
from edge.pipeline.live import LiveGrader
from edge.pipeline.video_inspector import VideoInspector
from edge.pipeline.video_warnings import list_warnings
from edge.sources.video import VideoReader
from support.motion_scenes import FPS, SCENE_FACTORIES, ThresholdDetector, generate_scene


def inspect_scene(scene, detector=None):
    """Return the items, the warnings and the inspector."""
    frames = list(scene.render_frames())
    inspector = VideoInspector(Config(), detector or ThresholdDetector(), (frames[0].width_px, frames[0].height_px))
    counted_items = [counted for frame in frames for counted in inspector.process_frame(frame)] + inspector.flush()
    items = [counted.item for counted in counted_items]
    return items, list_warnings(inspector, "clip", len(items)), inspector


@pytest.mark.parametrize("kind", SCENE_FACTORIES)
def test_each_crossing_is_counted_once_and_only_a_real_incident_is_reported(kind):
    scene = generate_scene(kind, seed=0)
    items, warnings, inspector = inspect_scene(scene)
    assert inspector.travel == scene.travel
    assert [item.time_s for item in items] == pytest.approx(scene.list_crossing_times_s(), abs=2.5 / FPS)
    if scene.incident is None:
        assert warnings == []
        return
    ((incident_kind, *period_s),) = inspector.follower.incident_log.incidents
    assert incident_kind == scene.incident[0]
    assert period_s == pytest.approx(scene.incident[1:], abs=0.07)
    (warning,) = warnings
    assert f"{incident_kind} from {period_s[0]:.2f} to {period_s[1]:.2f} s" in warning


def test_an_item_that_the_detector_misses_upstream_is_traced_back():
    scene = generate_scene("plain", seed=1)
    items, _, _ = inspect_scene(scene, ThresholdDetector(miss_probability=0.2))
    assert [item.time_s for item in items] == pytest.approx(scene.list_crossing_times_s(), abs=1 / FPS)


@pytest.mark.parametrize("travel", ["left", "up"])
def test_a_footprint_is_along_and_across_the_detected_direction(travel):
    scene = generate_scene("long_items", seed=0)
    scene.travel = travel
    items, _, _ = inspect_scene(scene)
    assert np.median([item.footprint.width_mm / item.footprint.length_mm for item in items]) > 3


def test_moving_items_that_are_not_detected_are_reported():
    _, (warning,), _ = inspect_scene(generate_scene("plain", seed=2), ThresholdDetector(miss_probability=1))
    assert "Things move in clip, but no item is detected" in warning


def test_an_empty_belt_gives_no_warning():
    scene = generate_scene("plain", seed=2)
    scene.is_textured = True
    scene.centres_px[:] = np.nan
    assert inspect_scene(scene)[:2] == ([], [])


def test_a_live_stream_logs_an_outage_and_tolerates_late_timestamps(caplog):
    scene = generate_scene("dark_frames", seed=1)
    frames = list(scene.render_frames())
    grader = LiveGrader(Config(), ThresholdDetector(), frames[0].buffer.shape)
    items = []
    for frame in frames:
        delay_s = 0.2 * (frame.sequence > len(frames) // 3)  # the caller was busy, and the camera queued its frames
        items += grader.process_frame(frame.buffer, frame.exposed_at_s + delay_s)
    assert len(items + grader.flush()) == len(scene.list_crossing_times_s())
    (record,) = caplog.records
    assert record.levelno == logging.WARNING and "dark" in record.message


@pytest.mark.parametrize(
    ("name", "count", "cause"),
    [("queue.mp4", 8, None), ("return-belt.mp4", 10, None), ("raw.h264", 12, None), ("blank-frames.mp4", 12, "blank")],
)
def test_a_stored_clip_gives_the_same_items_as_a_file_and_as_frames(name, count, cause, shared, caplog):
    path = shared / "cases" / "videos" / name
    grader = Grader(px_per_mm=2)
    items = list(grader.grade_video(path))
    assert len(items) == count
    assert [cause in record.message for record in caplog.records] == [True] * bool(cause)
    frames = VideoReader(path).read_frames()
    streamed = [item for frame in frames for item in grader.process_frame(frame.get_bgr(), frame.exposed_at_s)]
    assert streamed + grader.flush() == items
