"""The frame collector and its pseudo-label store."""

import json
import shutil
import sqlite3
from contextlib import closing
from datetime import date, datetime
from functools import partial

import cv2
import numpy as np
import pytest

from edge.config.collect import CollectConfig
from edge.config.load import changed, find_config, load_machine
from edge.core.detections import Detections
from edge.core.errors import InputError
from edge.core.frame import Frame
from edge.core.roi import Roi
from edge.integrations.collector.collector import BUFFER_SLOT_COUNT, FrameCollector, compute_uncertainty
from edge.sim import run as sim
from edge.sources.image_files import read_image
from edge.tools.training.dataset.reading import read_dataset
from support.models import write_model

ROI = Roi(20, 10, 120, 90)
BOX = (40, 30, 80, 60)
IMAGE = np.zeros((100, 140, 3), np.uint8)
IMAGE[30:60, 40:80] = (0, 0, 255)


class StubDetector:
    class_names = ("cap", "stem")
    min_score = 0.5
    score = 0.9

    def detect_objects(self, frame, roi):
        return Detections(np.array([BOX], float), np.array([self.score]), np.array([1]))


class CollectorHarness:
    def __init__(self, directory, **config):
        self.directory = directory
        self.detector = StubDetector()
        self.time_s = 0
        self.collector = FrameCollector(
            self.detector, CollectConfig(folder=directory, **config), datetime(2025, 2, 11, 8)
        )

    def process_frames(self, *scores, should_write=True):
        for score in scores:
            self.detector.score = score
            buffer = IMAGE.copy()
            detections = self.collector.detect_objects(Frame.from_image(buffer, self.time_s), ROI)
            assert detections.scores.tolist() == [self.detector.score]
            buffer[:] = 77  # the driver reuses the buffer
            self.time_s += 1
            if should_write:
                self.collector.step(self.time_s)

    def close_and_list_saved_times_s(self):
        self.collector.close()
        return sorted(int(path.name[13:15]) for path in self.directory.glob("images/*"))


@pytest.fixture(scope="module")
def three_frames_mb(tmp_path_factory):
    harness = CollectorHarness(tmp_path_factory.mktemp("one"))
    harness.process_frames(0.9)
    harness.collector.close()
    return 3.5 * sum(path.stat().st_size for path in harness.directory.glob("*/2025*")) / 1e6


def test_most_uncertain_frame_of_each_interval_is_saved_as_a_dataset(tmp_path):
    harness = CollectorHarness(tmp_path, every_s=3)
    harness.process_frames(0.9, 0.55, 0.8, 0.7, 0.95, 0.6, should_write=False)
    assert not list(tmp_path.glob("images/*"))  # the vision thread writes nothing
    assert harness.close_and_list_saved_times_s() == [1, 5]
    dataset = read_dataset(tmp_path)
    assert dataset.class_names == ("cap", "stem")
    assert "2 labels are a model's unedited drafts" in dataset.notes[0]
    for image in dataset.images:
        assert (image.capture_date, image.class_ids.tolist()) == (date(2025, 2, 11), [1])
        np.testing.assert_allclose(image.boxes_px, [[20, 20, 60, 50]], atol=0.01)
        assert np.abs(read_image(image.path).astype(int) - ROI.crop_image(IMAGE)).mean() < 2


def test_uncertainty_peaks_at_min_score_and_ignores_truncated_items():
    def compute_for_box(score, box=BOX):
        return compute_uncertainty(Detections(np.array([box], float), np.array([score]), np.zeros(1, int)), ROI, 0.25)

    assert (
        compute_for_box(0.25)
        > compute_for_box(0.5)
        > compute_for_box(0.1)
        > compute_for_box(0.95)
        > compute_for_box(0.25, (20, 30, 40, 60))
        == 0
    )


def test_full_quota_keeps_the_most_uncertain_frames_across_a_restart(tmp_path, three_frames_mb):
    harness = CollectorHarness(tmp_path, every_s=0, quota_mb=three_frames_mb)
    harness.process_frames(0.9, 0.52, 0.8, 0.7, 0.95, 0.6)
    assert harness.close_and_list_saved_times_s() == [1, 3, 5]
    restarted = CollectorHarness(tmp_path, every_s=0, quota_mb=three_frames_mb)
    restarted.time_s = 10
    restarted.process_frames(0.85, 0.51)
    assert restarted.close_and_list_saved_times_s() == [1, 5, 11]
    assert len(list(tmp_path.glob("labels/2025*"))) == 3


def test_user_labelled_frame_is_never_evicted(tmp_path, three_frames_mb):
    harness = CollectorHarness(tmp_path, every_s=0, quota_mb=three_frames_mb)
    harness.process_frames(0.9, 0.9, 0.9)
    harness.collector.close()
    sorted(tmp_path.glob("labels/2025*"))[0].write_text("0 0.5 0.5 0.2 0.2\n")
    sorted(tmp_path.glob("images/*"))[1].with_suffix(".json").write_text("{}")
    harness.process_frames(0.6, 0.6, 0.6, 0.6)
    assert set(harness.close_and_list_saved_times_s()) == {0, 1, 3, 4, 5}


def test_moving_the_directory_frees_the_quota_while_running(tmp_path, three_frames_mb):
    harness = CollectorHarness(tmp_path / "frames", every_s=0, quota_mb=three_frames_mb)
    harness.process_frames(0.6, 0.6, 0.6, 0.9, 0.9)
    shutil.move(tmp_path / "frames", tmp_path / "taken")
    harness.process_frames(*[0.9] * 20)
    assert len(harness.close_and_list_saved_times_s()) == len(read_dataset(tmp_path / "frames").images) == 3


def test_stalled_or_full_disk_drops_frames_without_raising(tmp_path, monkeypatch):
    harness = CollectorHarness(tmp_path, every_s=0)
    harness.process_frames(*[0.6] * 20, should_write=False)
    assert (len(harness.close_and_list_saved_times_s()), harness.collector.lost_count) == (
        BUFFER_SLOT_COUNT,
        20 - BUFFER_SLOT_COUNT,
    )
    usage = shutil.disk_usage(tmp_path)._replace(free=10**6)
    monkeypatch.setattr(shutil, "disk_usage", lambda _path: usage)
    harness.process_frames(*[0.6] * 10)
    assert (len(harness.close_and_list_saved_times_s()), harness.collector.lost_count) == (
        BUFFER_SLOT_COUNT,
        30 - BUFFER_SLOT_COUNT,
    )
    assert "of the disk is free" in harness.collector.last_error


@pytest.mark.parametrize("text", ["edge_collected: 1\nnames: [egg]", "names: [cap, stem]", ""])
def test_directory_with_other_files_or_classes_is_rejected(tmp_path, text):
    (tmp_path / "data.yaml").write_text(text)
    with pytest.raises(InputError, match=r"data\.yaml .* Collect into a new directory"):
        CollectorHarness(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["data.yaml"]


def test_directory_with_only_lost_and_found_counts_as_empty(tmp_path):
    (tmp_path / "lost+found").mkdir()
    harness = CollectorHarness(tmp_path)
    harness.process_frames(0.6)
    assert harness.close_and_list_saved_times_s() == [0]


def test_recollecting_keeps_an_edited_label_whose_image_was_moved(tmp_path):
    first, restarted = CollectorHarness(tmp_path), CollectorHarness(tmp_path)
    first.process_frames(0.6)
    first.collector.close()
    next(tmp_path.glob("images/*")).unlink()
    label_path = next(tmp_path.glob("labels/2025*"))
    corrected = "0 0.5 0.5 0.2 0.2\n"
    label_path.write_text(corrected)
    restarted.process_frames(0.6)
    restarted.collector.close()
    assert label_path.read_text() == corrected


def test_collect_directory_is_relative_to_the_config(tmp_path):
    (tmp_path / "line.yaml").write_text(find_config("sim-belt").read_text() + "\ncollect:\n  folder: frames\n")
    assert load_machine(tmp_path / "line.yaml").collect.folder == tmp_path / "frames"


def test_grade_collects_frames_dated_by_the_recording(tmp_path, edge_command):
    belt = cv2.resize(np.random.default_rng(0).integers(0, 255, (16, 64, 3), np.uint8), (512, 128))
    video = cv2.VideoWriter(str(tmp_path / "belt_2025-02-11.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 10, (128, 128))
    for step in range(50):
        video.write(np.ascontiguousarray(belt[:, 6 * step : 6 * step + 128]))
    video.release()
    write_model(tmp_path / "m.onnx", [[32, 32, 16, 16, 0.4, 0]])
    flags = ("--model", "m.onnx", "--layout", "yolov8", "--collect", "frames", "--json")
    assert json.loads(edge_command("grade", "belt_2025-02-11.avi", *flags).stdout)["collected"] == 3
    images = read_dataset(tmp_path / "frames").images
    assert [(image.capture_date, image.boxes_px.round().tolist()) for image in images] == [
        (date(2025, 2, 11), [[48, 48, 80, 80]])
    ] * 3


def test_running_line_saves_frames_with_pseudo_labels(tmp_path, monkeypatch):
    monkeypatch.setattr(sim, "Hardware", partial(sim.Hardware, is_simulated=False))  # only a real line keeps frames
    config = changed(load_machine("sim-belt"), collect={"folder": tmp_path / "frames", "every_s": 1})
    run = sim.simulate(config, sim.make_plant(config, seconds=2))
    images = read_dataset(tmp_path / "frames").images
    assert run.score.right_bin == run.score.fed
    assert run.ended_s / 2 < len(images) <= run.ended_s + 1
    assert {image.size_px for image in images} == {(416, 480)}
    assert max(len(image.boxes) for image in images) >= 8


def test_write_failure_is_logged_once_and_sorting_continues(tmp_path, monkeypatch):
    monkeypatch.setattr("edge.integrations.collector.quota.MIN_FREE_BYTES", 10**18)
    config = changed(load_machine("sim-belt"), collect={"folder": tmp_path / "frames", "every_s": 0})
    run = sim.simulate(config, sim.make_plant(config, seconds=1), journal_path=tmp_path / "line.sqlite")
    with closing(sqlite3.connect(tmp_path / "line.sqlite")) as journal:
        [(detail,)] = journal.execute("SELECT detail FROM events WHERE kind = 'collect_failed'")
    assert "of the disk is free" in detail
    assert run.score.right_bin == run.score.fed
