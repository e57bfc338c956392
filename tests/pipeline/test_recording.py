import csv

import numpy as np
import pytest

from edge import Grader
from edge.config.load import changed
from edge.config.schema import Config
from edge.inference.loading import open_detector
from edge.pipeline.recordings import RecordingGrader
from edge.sources.video import VideoReader
from support.footage import SyntheticClip

STEADY = np.full(150, 8.0)
STOP_AND_GO = np.concatenate([np.zeros(20), np.linspace(0, 12, 30), np.full(30, 12), np.zeros(30), np.full(80, 7)])
CLIPS = {
    "right": SyntheticClip(STEADY),
    "left": SyntheticClip(STEADY, travel="left", seed=1),
    "down": SyntheticClip(STEADY, travel="down", seed=2),
    "up": SyntheticClip(STEADY, travel="up", seed=3),
    "starts and stops": SyntheticClip(STOP_AND_GO),
    "changes speed": SyntheticClip(10 + 8 * np.sin(np.arange(150) / 9)),
    "creeps": SyntheticClip(np.full(500, 0.5), first_item_px=300),
    "fast": SyntheticClip(np.full(70, 45.0)),
    "reverses": SyntheticClip(np.concatenate([np.full(70, 8), np.full(15, -6), np.full(70, 8)])),
    "reverses first": SyntheticClip(np.concatenate([np.full(30, -8), np.full(140, 8)])),
    "reverses a long way": SyntheticClip(np.concatenate([np.full(90, 8), np.full(65, -8), np.full(90, 8)]), gap_px=120),
    "fast on a plain belt": SyntheticClip(np.full(40, 70.0), "plain", gap_px=90),
    "drifts": SyntheticClip(STEADY, drift_px=22),
    "plain": SyntheticClip(STEADY, "plain"),
    "plain and nearly empty": SyntheticClip(np.full(300, 14.0), "plain", gap_px=2500, seed=4),
    "plain, stopping": SyntheticClip(STOP_AND_GO, "plain"),
    "slats": SyntheticClip(STEADY, "slats"),
    "slats that seem to run backward": SyntheticClip(np.full(100, 19.0), "slats", gap_px=150),
    "slats that seem to stand": SyntheticClip(np.full(90, 24.0), "slats", gap_px=150),
    "holes": SyntheticClip(STOP_AND_GO, "holes"),
    "a strip of the image": SyntheticClip(STEADY, belt_y_range=(0.4, 0.64)),
    "a plain window in the image": SyntheticClip(STEADY, "plain", belt_y_range=(0.2, 0.7), belt_x_range=(0.2, 0.85)),
    "repeated frames": SyntheticClip(STEADY, duplicate_interval=3),
    "every frame twice": SyntheticClip(STEADY, "holes", duplicate_interval=2),
    "rolling items": SyntheticClip(STEADY, roll_px=7),
    "touching items of one size": SyntheticClip(STEADY, "plain", diameter_range_px=(44, 44.1), gap_px=0.5),
    "flicker": SyntheticClip(STOP_AND_GO, flicker=0.08),
    "loaded from the start": SyntheticClip(STEADY, first_item_px=500),
    "small items": SyntheticClip(STEADY, diameter_range_px=(20, 28), gap_px=40),
    "large items": SyntheticClip(STEADY, diameter_range_px=(150, 240), first_item_px=0),
}


def grade_recording(path, config=None):
    """Return the items, and the inspector that measured them."""
    config = config or Config()
    grader = RecordingGrader(VideoReader(path), config, open_detector(config))
    return list(grader.stream_items()), grader.inspector


@pytest.mark.parametrize("name", CLIPS)
def test_each_crossing_is_reported_once_with_its_time_position_and_size(name, tmp_path):
    clip = CLIPS[name]
    truth = clip.write(tmp_path / "clip.mp4")
    items, inspector = grade_recording(tmp_path / "clip.mp4")
    across_axis = 1 - inspector.along_axis
    measured = np.array([(item.time_s, item.centre_px[across_axis], item.diameter_px) for item in items])
    assert (inspector.travel, inspector.follower.incident_log.incidents) == (clip.travel, [])
    assert len(measured) == len(truth) > 2
    # A creeping or stopped belt turns an error of one pixel into many frames, so times are compared as belt travel too.
    frames = np.arange(len(clip.speeds_px))
    belt_px = np.cumsum(np.abs(clip.speeds_px))
    measured[:, 0], truth[:, 0] = (np.interp(rows[:, 0] * 30, frames, belt_px) for rows in (measured, truth))
    nearest = np.linalg.norm(measured[:, None, :2] - truth[:, :2], axis=2).argmin(axis=0)
    assert len(set(nearest)) == len(truth)
    assert np.abs(measured[nearest, :2] - truth[:, :2]).max() < 6 + clip.roll_px + (8 if clip.duplicate_interval else 0)
    assert np.abs(measured[nearest, 2] / truth[:, 2] - 1).mean() < 0.01


def test_a_belt_too_fast_to_follow_is_reported(tmp_path):
    SyntheticClip(np.full(30, 135.0), gap_px=20).write(tmp_path / "clip.mp4")
    _, inspector = grade_recording(tmp_path / "clip.mp4")
    assert {incident.kind for incident in inspector.follower.incident_log.incidents} == {"untracked"}


def test_a_scale_gives_millimetres_and_grades(tmp_path):
    truth = SyntheticClip(STEADY, diameter_range_px=(24, 70)).write(tmp_path / "clip.mp4")
    items, _ = grade_recording(tmp_path / "clip.mp4", changed(Config(), camera={"px_per_mm": 1.25}))
    assert sorted(item.diameter_mm for item in items) == pytest.approx(sorted(truth[:, 2] / 1.25), abs=0.5)
    assert {item.grade for item in items} == {"S", "M", "L"}


def test_class_rules_and_the_fallback_hold_for_a_recording_and_a_photo_as_on_a_line(tmp_path):
    SyntheticClip(np.full(40, 18.0)).write(tmp_path / "clip.mp4")
    image = next(VideoReader(tmp_path / "clip.mp4").read_frames({30})).get_bgr()
    by_class = Config(grades=[*Config().grades, {"name": "soup", "classes": "Mushroom"}])
    for min_score, expected in ((0.01, "soup"), (0.9999, "by hand")):
        config = changed(by_class, fallback={"grade": "by hand", "least_score": min_score})
        assert {item.grade for item in Grader(config).grade_video(tmp_path / "clip.mp4")} == {expected}
        assert {item.grade for item in Grader(config).grade_image(image)} == {expected}


def test_the_network_runs_per_length_of_belt_and_not_per_frame(tmp_path):
    SyntheticClip(np.full(60, 16.0)).write(tmp_path / "quick.mp4")
    SyntheticClip(np.full(240, 4.0)).write(tmp_path / "slow.mp4")
    slow_count, quick_count = (
        grade_recording(tmp_path / name)[1].inference_count for name in ("slow.mp4", "quick.mp4")
    )
    assert slow_count <= quick_count + 2 < 20


def test_the_real_egg_clip_gives_each_of_its_38_eggs(shared):
    directory = shared / "data" / "egg-belt"
    config = changed(Config(), model={"path": directory / "egg-yolo11n.onnx", "classes": ["Egg"]})
    items, _ = grade_recording(directory / "egg.mp4", config)
    with (directory / "crossings_x239.csv").open() as file:
        truth = np.array([(float(row["frame"]), float(row["y_px"])) for row in csv.DictReader(file)])
    errors = np.array([(30 * item.time_s, item.centre_px[1]) for item in items])[:, None] - truth
    nearest = np.linalg.norm(errors * [4, 1], axis=2).argmin(axis=0)
    assert len(items) == len(set(nearest)) == 38
    assert (np.abs(errors[nearest, np.arange(38)]).max(axis=0) < [6, 30]).all()
