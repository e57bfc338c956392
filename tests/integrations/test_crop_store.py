"""The quota of saved crops, and users' corrections."""

from dataclasses import replace

import numpy as np

from edge.config.classifier import ClassifierConfig
from edge.core.item_crop import ItemCrop
from edge.integrations.collector.crop_collector import CropCollector
from edge.integrations.collector.crop_store import CropStore
from support.classifiers import write_colour_classifier
from support.stubs import create_sort_job

LABELS = ("good", "bad")
JPEG = bytes(100)


def list_scores(directory):
    return sorted(int(path.name[:3]) for path in directory.glob("*/*.crop.jpg"))


def test_full_quota_keeps_the_least_certain_crops_across_runs(tmp_path):
    for index, score in enumerate([0.99, 0.6, 1.0, 0.8, 0.55, 0.9]):
        CropStore(tmp_path, LABELS, 300).add_crop(f"item{index}", LABELS[index % 2], score, JPEG)
    assert list_scores(tmp_path) == [550, 600, 800]


def test_moved_crop_is_neither_evicted_nor_saved_again(tmp_path):
    store = CropStore(tmp_path, LABELS, 100)
    assert store.add_crop("a", "good", 0.9, JPEG)
    [path] = tmp_path.glob("good/*")
    path.rename(tmp_path / "bad" / path.name)
    assert not store.add_crop("a", "good", 0.9, JPEG)
    assert store.add_crop("b", "bad", 0.7, JPEG)
    assert store.add_crop("c", "bad", 0.6, JPEG)
    assert list_scores(tmp_path) == [600, 900]


def test_label_is_one_visible_directory(tmp_path):
    labels = ["1/2 ripe", ".."]
    store = CropStore(tmp_path / "crops", labels, 1000)
    assert all(store.add_crop("a", label, 0.5, JPEG) for label in labels)
    assert sorted(path.parent.name for path in tmp_path.glob("crops/*/*.jpg")) == ["1_2 ripe", "_."]


def test_write_failures_are_counted_and_reported_once(tmp_path, monkeypatch):
    monkeypatch.setattr("edge.integrations.collector.quota.MIN_FREE_BYTES", 10**18)
    config = ClassifierConfig(path=write_colour_classifier(tmp_path / "c.onnx"), save_crops=tmp_path / "crops")
    messages = []
    collector = CropCollector(config, on_failure=lambda _now_s, message: messages.append(message))
    item = create_sort_job(0, "M").item
    for _ in range(3):
        observation = replace(item.observations[0], crop=ItemCrop(np.zeros((8, 8, 3), np.uint8)))
        collector.queue_item(replace(item, observations=(observation,), features={"label": "red", "label_score": 0.6}))
        collector.step(0)
    assert (collector.lost_count, len(messages)) == (3, 1)
