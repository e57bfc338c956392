"""Training, the papers' networks, and agreement with Ultralytics. These need the `train` extra."""

import importlib.util
import json
import os
import shlex
import socket
import sys
import tempfile
import zipfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from edge.config.model import ModelConfig
from edge.config.schema import Config
from edge.core.detections import Detections
from edge.core.errors import InputError
from edge.core.frame import Frame
from edge.core.roi import Roi
from edge.inference import loading
from edge.inference.backends.onnxruntime import CpuDetector
from edge.inference.suppression import NMS_IOU_THRESHOLD
from edge.preprocessing.letterbox import Letterbox, Preprocessor
from edge.preprocessing.modes import MODES
from edge.sources.image_files import read_image
from edge.tools.export.agreement import compute_iou_matrix
from edge.tools.training import experiment
from edge.tools.training.dataset.images import LabelledImage
from edge.tools.training.dataset.reading import read_dataset
from edge.tools.training.evaluation.model_evaluator import ModelEvaluator
from edge.tools.training.evaluation.scores import compute_metrics
from edge.tools.training.job import TrainingJob
from edge.tools.training.offline import configure_ultralytics_offline
from edge.tools.training.recipe import CHECKPOINT_FILENAME, TrainingRecipe
from support.cli_parameters import invoke_cli
from support.datasets import CLASS_NAMES, format_yolo, write_image, write_text_file
from support.models import write_model

if importlib.util.find_spec("ultralytics") is None:
    pytest.skip("Ultralytics and torch are not installed; see the `train` extra", allow_module_level=True)

SETTINGS_DIRECTORY = tempfile.TemporaryDirectory()
configure_ultralytics_offline(Path(SETTINGS_DIRECTORY.name))
os.environ["YOLO_VERBOSE"] = "False"

import onnx  # noqa: E402
import torch  # noqa: E402
from ultralytics import YOLO  # noqa: E402
from ultralytics.engine.validator import BaseValidator  # noqa: E402
from ultralytics.utils.metrics import ap_per_class, box_iou  # noqa: E402

from edge.tools.training import losses, networks, pretrained_weights, trainer  # noqa: E402

IMAGE_PX = 160
MINIMAL_RECIPE = TrainingRecipe(size_px=64, epochs=1)
# (million parameters, GFLOPs). YOLOv8s-F's published 20.8 MB is FP16; the CBAM paper gives YOLOv5s's values.
PUBLISHED_SIZES = {
    "omc-yolo": (2.23, 6.6),
    "yolov5s-cbam": (7.0, 15.8),
    "yolov8s-f": (10.4, 23.7),
    "yolov5-shufflenetv2": (0.8, 1.8),
}


@pytest.fixture(autouse=True, scope="module")
def forbid_network():
    addresses = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket.socket, "connect", lambda _self, address: addresses.append(address))
        patch.setattr(socket, "getaddrinfo", lambda host, *_, **__: addresses.append(host) or [])
        yield
    assert addresses == []


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("patches"), np.random.default_rng(0)
    write_text_file(root / "data.yaml", "names: [big, small]")
    for number, (split, day) in enumerate([("train", 10)] * 16 + [("val", 11)] * 4 + [("test", 12)] * 4):
        (x, y), (u, v) = rng.integers(0, (20, 90)), rng.integers((90, 0), (120, 120))
        boxes = [("big", (x, y, x + 64, y + 64)), ("small", (u, v, u + 40, v + 40))]
        image = write_image(root / split / f"2025-02-{day}_{number:02}.png", number, boxes, (IMAGE_PX, IMAGE_PX))
        write_text_file(image.with_suffix(".txt"), format_yolo(boxes, (IMAGE_PX, IMAGE_PX)))
    return read_dataset(root)


def create_trainer(job):
    return trainer.Trainer(job.dataset.get_split("train"), job.spec, job.recipe, None, job.run_directory, "cpu", print)


def read_frame_and_roi(path):
    frame = Frame.from_image(read_image(path))
    return frame, Roi(0, 0, frame.width_px, frame.height_px)


@pytest.fixture(scope="module")
def resumed_run(dataset, tmp_path_factory):
    """Return a job that was interrupted and resumed, and the progress fractions that it reported after resuming.

    Its name has an apostrophe, which Ultralytics would strip from a checkpoint's path.
    """
    recipe = replace(MINIMAL_RECIPE, network="small", channels="gggau", epochs=60, batch=4, weights="bundled")
    job = TrainingJob(dataset, recipe, tmp_path_factory.mktemp("run") / "Jo's model.onnx")
    fractions = []

    def stop_early(fraction, _message):
        if fraction > 0.055:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trainer, "CHECKPOINT_INTERVAL_S", 0)
        job.run(stop_early)
    assert not job.output.exists()
    job.run(lambda fraction, _message: fractions.append(fraction))
    return job, fractions


def test_interrupted_run_resumes_and_converges(resumed_run, dataset):
    job, fractions = resumed_run
    assert fractions[0] == pytest.approx(3.25 / 60)
    assert (
        ModelEvaluator(ModelConfig(path=job.output))
        .evaluate_images(dataset.get_split("test"), CLASS_NAMES)
        .overall["map50"]
        > 0.8
    )


def test_exported_metadata_matches_spec_and_contains_no_path(resumed_run):
    job, _ = resumed_run
    spec = CpuDetector(job.output, ModelConfig()).spec
    assert replace(spec, min_score=None) == job.spec
    assert spec.min_score is not None
    assert [opset.version for opset in onnx.load(job.output).opset_import] == [17]
    assert len(YOLO(job.output, task="detect").predict(np.zeros((40, 64, 3), np.uint8), imgsz=64)[0]) == 0
    assert str(job.run_directory.parent).encode() not in job.output.read_bytes()


def find_nested_boxes(detections):
    """Return which boxes overlap a stronger one of another class. The runtime keeps those that are nested."""
    is_overlapping = compute_iou_matrix(detections.boxes_px, detections.boxes_px) > NMS_IOU_THRESHOLD
    return np.tril(is_overlapping & (detections.class_ids[:, None] != detections.class_ids)).any(axis=1)


def test_runtime_detections_match_ultralytics_on_training_images(resumed_run, dataset):
    job, _ = resumed_run
    reference = YOLO(job.trained_weights_path)
    detector = CpuDetector(job.output, ModelConfig(least_score=0.25))
    images = create_trainer(replace(job, recipe=replace(job.recipe, rearrange=False))).build_dataset()
    for index, image in enumerate(dataset.get_split("train")[:4]):
        network_input = images.load_image(index)[0]
        expected = reference.predict(network_input, imgsz=64, conf=0.25, iou=NMS_IOU_THRESHOLD, agnostic_nms=True)[
            0
        ].boxes
        detections = detector.detect_objects(*read_frame_and_roi(image.path))
        detections = detections[~find_nested_boxes(detections)]
        assert len(detections) == len(expected) >= 2
        np.testing.assert_allclose(detections.boxes_px, expected.xyxy.numpy() * IMAGE_PX / 64, atol=0.01)
        np.testing.assert_allclose(detections.scores, expected.conf, atol=1e-4)
        assert detections.class_ids.tolist() == expected.cls.tolist()


def test_train_replaces_a_foreign_model_only_with_overwrite(dataset, tmp_path):
    output = write_model(tmp_path / "best.onnx", [[1, 1, 1, 1, 0, 0]])
    foreign_content = output.read_bytes()
    output.chmod(0o640)
    command_line = shlex.join(["train", str(dataset.root), "--size=64", "--epochs=1", f"--output={output}"])
    assert (invoke_cli(command_line).exit_code, output.read_bytes()) == (2, foreign_content)
    assert [invoke_cli(f"{command_line} {flag}").exit_code for flag in ("--overwrite", "")] == [0, 0]
    assert output.read_bytes() != foreign_content
    assert output.stat().st_mode & 0o777 == 0o640
    output.write_bytes(foreign_content)  # the run record alone does not identify the model as this run's
    assert (invoke_cli(command_line).exit_code, output.read_bytes()) == (2, foreign_content)


def test_a_finished_run_is_neither_repeated_nor_mixed_with_another(resumed_run, dataset, tmp_path):
    job, _ = resumed_run
    initial_mtime_ns = job.output.stat().st_mtime_ns
    assert job.run()["parameters"] > 200_000
    with pytest.raises(InputError, match="differs in channels"):
        replace(job, recipe=replace(job.recipe, channels="rgb")).run()
    with pytest.raises(InputError, match="differs in photos"):
        replace(job, dataset=replace(dataset, images=dataset.images[:10])).run()
    assert job.output.stat().st_mtime_ns == initial_mtime_ns
    with pytest.raises(InputError, match="already exists"):
        replace(job, output=write_text_file(tmp_path / "foreign.onnx", "someone's model")).run()


@pytest.mark.parametrize(("mode", "rebuild"), [*((mode, "after_resize") for mode in MODES), ("gglog", "before_resize")])
def test_training_input_equals_runtime_input(dataset, tmp_path, mode, rebuild):
    recipe = replace(MINIMAL_RECIPE, channels=mode, rebuild=rebuild, rearrange=False, recolour=mode != "rgb")
    job = TrainingJob(dataset, recipe, tmp_path / "m.onnx")
    frame, roi = read_frame_and_roi(dataset.get_split("train")[0].path)
    network_input = np.rint(
        255 * Preprocessor(job.spec).prepare_tensor(frame, Letterbox.from_roi(roi, 64 / IMAGE_PX, job.spec))[0]
    )
    training_image = create_trainer(job).build_dataset()[0]["img"].numpy()
    assert (training_image == network_input).all() or (training_image == network_input[..., ::-1]).all()


@pytest.mark.parametrize("use_mosaic", [True, False])
def test_augmentation_preserves_channel_values_and_box_alignment(dataset, tmp_path, use_mosaic):
    model_trainer = create_trainer(
        TrainingJob(dataset, replace(MINIMAL_RECIPE, channels="ggcanny"), tmp_path / "m.onnx")
    )
    images = model_trainer.build_dataset()
    if not use_mosaic:
        images.close_mosaic(model_trainer.args)
    matches = []
    for index in range(len(images)):
        sample = images[index]
        assert set(sample["img"][2].unique().tolist()) <= {0, 114, 255}  # no edge, padding, edge
        for (x, y, _, _), class_id in zip((sample["bboxes"] * 64).int(), sample["cls"], strict=True):
            matches.append(int(sample["img"][0, y, x]) == (255, 150)[int(class_id)])
    assert len(matches) > 20 and np.mean(matches) > 0.9


def test_loading_bundled_weights_preserves_outputs():
    bundled = loading.require_model_path(Config())
    network = networks.build_network("small", ["mushroom"])
    images = torch.rand(4, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    pretrained_weights.load_pretrained_weights(network, bundled, images)
    expected = CpuDetector(bundled, ModelConfig())._run_session(images[:1].numpy())[0]
    with torch.no_grad():
        np.testing.assert_allclose(network.eval()(images)[0][:1], expected, atol=0.01)
        as_trained = network.train()(images)["scores"][:1].sigmoid()
    np.testing.assert_allclose(as_trained, expected[:, 4:], atol=0.02)
    with pytest.raises(InputError, match="Set --network"):
        pretrained_weights.load_pretrained_weights(networks.build_network("omc-yolo", CLASS_NAMES), bundled, images)


@pytest.mark.parametrize("name", PUBLISHED_SIZES)
def test_paper_network_matches_published_size_and_exports_dynamic_input(dataset, tmp_path, name):
    small_dataset = replace(dataset, images=dataset.get_split("train")[:4])
    job = TrainingJob(small_dataset, replace(MINIMAL_RECIPE, network=name, batch=4), tmp_path / "m.onnx")
    record = job.run()
    assert (record["parameters"] / 1e6, record["gflops_at_640"]) == pytest.approx(PUBLISHED_SIZES[name], rel=0.1)
    images = torch.rand(1, 3, 96, 160)
    with torch.no_grad():
        expected = YOLO(job.trained_weights_path).model(images)[0]
    np.testing.assert_allclose(
        CpuDetector(job.output, ModelConfig())._run_session(images.numpy())[0], expected, atol=0.01
    )


def save_with_released_module_paths(path):
    """Rewrite a checkpoint's pickle to name this package's classes as release 0.1.0 did."""
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    (pickle_name,) = (name for name in entries if name.endswith("/data.pkl"))
    assert b"edge.tools.training.networks" in entries[pickle_name]
    entries[pickle_name] = entries[pickle_name].replace(b"edge.tools.training.", b"edge.tools.learning.")
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in entries.items():
            archive.writestr(name, content)


def test_checkpoints_of_release_0_1_resume_export_and_initialise_a_run(dataset, tmp_path, monkeypatch):
    small_dataset = replace(dataset, images=dataset.get_split("train")[:4])
    recipe = replace(MINIMAL_RECIPE, network="omc-yolo", epochs=2, batch=4)
    job = TrainingJob(small_dataset, recipe, tmp_path / "m.onnx")
    monkeypatch.setattr(trainer, "CHECKPOINT_INTERVAL_S", 0)

    def interrupt_second_epoch(fraction, _message):
        if fraction > 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        job.run(interrupt_second_epoch)
    save_with_released_module_paths(job.run_directory / CHECKPOINT_FILENAME)
    messages = []
    job.run(lambda _fraction, message: messages.append(message))
    assert messages[0].startswith("epoch 2 of 2")

    save_with_released_module_paths(job.trained_weights_path)
    job.output.unlink()
    record = job.run()
    assert job.output.exists()

    recipe = replace(recipe, epochs=1, weights=str(job.trained_weights_path))
    assert TrainingJob(small_dataset, recipe, tmp_path / "next.onnx").run()["parameters"] == record["parameters"]
    assert not [name for name in sys.modules if name.startswith("edge.tools.learning")]


def test_multiple_devices_are_rejected(dataset, tmp_path):
    with pytest.raises(InputError, match="Pass one GPU"):
        TrainingJob(dataset, MINIMAL_RECIPE, tmp_path / "m.onnx").run(device="0,1")


def test_box_loss_values_and_selection():
    detections, targets = torch.tensor([[0.0, 0, 4, 4]] * 2), torch.tensor([[2.0, 0, 6, 4], [0, 0, 4, 4]])
    iou_loss, distance = 1 - 8 / 24, 2**2 / (6**2 + 4**2)
    assert losses.DistanceIoU()(detections, targets).ravel().tolist() == pytest.approx(
        [iou_loss + distance, 0], abs=1e-5
    )
    gain = 2 / (3 * 1.9 ** (2 - 3))  # the first box's loss is twice the mean
    wise = losses.WiseIoU()(detections, targets).ravel().tolist()
    assert wise == pytest.approx([gain * np.exp(distance) * iou_loss, 0], abs=1e-5)
    for name, loss_class in (("omc-yolo", losses.DistanceIoU), ("yolov8s-f", losses.WiseIoU)):
        network = networks.build_network(name, CLASS_NAMES)
        network.args = SimpleNamespace()
        assert isinstance(network.init_criterion().bbox_loss.overlap, loss_class)


@pytest.mark.parametrize("noise_px", [1, 4, 8])
def test_map_agrees_with_ultralytics_on_the_same_boxes(noise_px):
    rng = np.random.default_rng(noise_px)
    images, detections, matches = [], [], []
    validator = SimpleNamespace(iouv=torch.linspace(0.5, 0.95, 10))
    for _ in range(40):
        corners, class_ids = rng.uniform(0, 200, (8, 2)), rng.integers(2, size=8)
        targets = np.hstack([corners, corners + rng.uniform(40, 56, (8, 2))])
        images.append(LabelledImage(Path(), (256, 256), targets / 256, class_ids))
        indices, scores = rng.integers(8, size=14), np.sort(rng.random(14))[::-1]
        boxes = targets[indices] + rng.normal(0, noise_px, (14, 4)).clip(-19, 19) * (1.2 - scores[:, None])
        detections.append(Detections(boxes, scores, class_ids[indices] ^ (rng.random(14) < 0.1)))
        ids = torch.tensor(detections[-1].class_ids), torch.tensor(class_ids)
        matches.append(
            BaseValidator.match_predictions(validator, *ids, box_iou(torch.tensor(targets), torch.tensor(boxes)))
        )
    pooled, true_ids = Detections.concatenate(detections), np.concatenate([image.class_ids for image in images])
    expected_ap = ap_per_class(np.concatenate(matches), pooled.scores, pooled.class_ids, true_ids)[5]
    metrics = compute_metrics(images, detections, CLASS_NAMES, 0.25).overall
    assert (metrics["map50"], metrics["map50_95"]) == pytest.approx(
        (expected_ap[:, 0].mean(), expected_ap.mean()), abs=0.01
    )


def test_study_trains_only_missing_models(dataset, tmp_path, edge_command):
    cells = experiment.plan_experiment(dataset, tmp_path, MINIMAL_RECIPE, ["date"], ["tiny"], ["rgb", "ggg"], 2)
    experiment.run_experiment(cells[:1], lambda _fraction, _message: None, None)
    initial_mtimes = {path: path.stat().st_mtime_ns for path in tmp_path.glob("*.onnx")}
    assert len({onnx.load(path).graph.SerializeToString() for path in initial_mtimes}) == 2  # the seeds differ
    experiment.run_experiment(cells, lambda _fraction, _message: None, None)
    assert initial_mtimes.items() < {path: path.stat().st_mtime_ns for path in tmp_path.glob("*.onnx")}.items()

    flags = ("--output", ".", "--channels", "RGB,ggg", "--seeds", 2, "--size", 64, "--epochs", 1, "--json")
    rows = json.loads(edge_command("study", dataset.root, *flags).stdout)["rows"]
    assert [(row["channels"], row["verdict"]) for row in rows] == [("rgb", "baseline"), ("ggg", "no difference")]
    assert all(len(row["map50"]["seeds"]) == 2 and 0 < row["input_ms"] < row["detect_ms"] for row in rows)
    assert read_image(tmp_path / "study.png").std() > 10
