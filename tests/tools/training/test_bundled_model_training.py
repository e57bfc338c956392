"""The training loop of `make model`. These tests need the `train` extra."""

import math

import numpy as np
import pytest

import edge
from edge.config.bundled import is_bundled_model
from edge.config.model import ModelConfig
from edge.inference.backends.onnxruntime import CpuDetector
from edge.tools.training.bundled_model import rebuild
from edge.tools.training.bundled_model.crops import SIDE_PX
from edge.tools.training.bundled_model.samples import SampleStore
from edge.tools.training.offline import configure_ultralytics_offline

torch = pytest.importorskip("torch", reason="torch is not installed; see the `train` extra")

from edge.tools.training.bundled_model import augmentation, training  # noqa: E402
from edge.tools.training.bundled_model.loss import PIN_WEIGHT, DetectionLoss  # noqa: E402

ANCHOR_COUNT = (SIDE_PX // 8) ** 2


@pytest.mark.parametrize("mode", ["rgb", "gggau"])
def test_training_channels_match_the_runtime(mode):
    bgr = np.random.default_rng(0).integers(256, size=(12, 16, 3), dtype=np.uint8).repeat(4, 0).repeat(4, 1)
    planes = augmentation.reconstruct_channels(torch.from_numpy(bgr)[None] / 255, mode)[0]
    np.testing.assert_allclose(255 * planes, edge.reconstruct(bgr, mode), atol=2)


@pytest.mark.parametrize("symmetry", range(8))
def test_boxes_are_flipped_with_their_images(symmetry):
    images = torch.zeros(1, 32, 32, 3)
    images[0, 2:7, 10:19] = 1
    flipped, boxes = augmentation.flip_batch(images, torch.tensor([[[10, 2, 19, 7]]]), symmetry)
    left, top, right, bottom = boxes[0, 0]
    assert flipped[0, top:bottom, left:right].mean() == 1 and (right - left) * (bottom - top) == 45


def test_the_loss_is_lowest_for_the_labelled_box():
    compute_loss = DetectionLoss(SIDE_PX, [8], torch.device("cpu"))
    boxes = torch.tensor([[[100.0, 60, 150, 100], [0, 0, 0, 0]]])
    distances = torch.full((1, 4, ANCHOR_COUNT), 2.0, requires_grad=True)
    logits = torch.full((1, 1, ANCHOR_COUNT), -3.0, requires_grad=True)
    optimizer = torch.optim.Adam([distances, logits], 0.05)
    for _ in range(200):
        optimizer.zero_grad()
        compute_loss(distances, logits, boxes, torch.zeros(1)).backward()
        optimizer.step()
    best = int(logits.argmax())
    centre = 8 * (np.array(divmod(best, SIDE_PX // 8))[::-1] + 0.5)
    extents = 8 * distances[0, :, best].detach().numpy()
    assert [*(centre - extents[:2]), *(centre + extents[2:])] == pytest.approx([100, 60, 150, 100], abs=1)
    assert 1 <= (logits > 0).sum() <= 20


def test_a_detection_that_may_be_an_unlabelled_pin_is_penalised_less():
    compute_loss = DetectionLoss(SIDE_PX, [8], torch.device("cpu"))
    outputs = torch.full((1, 4, ANCHOR_COUNT), 2.0), torch.zeros(1, 1, ANCHOR_COUNT)  # boxes of 32 px
    pin_loss, cap_loss = (
        compute_loss(*outputs, torch.zeros(1, 1, 4), torch.tensor([limit_px])) for limit_px in (40, 30)
    )
    assert float(pin_loss / cap_loss) == pytest.approx(PIN_WEIGHT, rel=1e-3)


def test_an_interrupted_run_resumes_and_exports_a_bundled_model(tmp_path, monkeypatch):
    configure_ultralytics_offline(tmp_path)
    from edge.tools.training.networks import build_network

    store = SampleStore.open(tmp_path, 2, "w+")
    settings = rebuild.Settings(step_count=4, batch_size=2)
    messages = []
    store.images[:, 100:150, 100:150] = 200
    store.boxes_px[:, 0] = (100, 100, 150, 150)
    monkeypatch.setattr(training, "CHECKPOINT_INTERVAL_S", 0)
    monkeypatch.setattr(training, "REPORT_INTERVAL_STEPS", 1)

    def run_training(report):
        network = build_network(settings.network, rebuild.CLASS_NAMES)
        training.train_network(network, store, settings, tmp_path / "checkpoint.pt", math.inf, report)
        return network

    def interrupt_at_step_3(_progress, message):
        if message.startswith("step 3"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_training(interrupt_at_step_3)
    network = run_training(lambda _progress, message: messages.append(message.partition(",")[0]))
    assert messages == ["step 3", "step 4"]

    rebuild.export_network(network, settings, tmp_path, tmp_path / "model.onnx")
    spec = CpuDetector(tmp_path / "model.onnx", ModelConfig()).spec
    assert (spec.channels, spec.min_score, spec.padding) == (settings.channels, rebuild.MIN_SCORE, "edge")
    assert is_bundled_model(tmp_path / "model.onnx")
