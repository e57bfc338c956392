"""Agreement with timm and Ultralytics, and the default backbone from Hugging Face. `make test-train` runs these."""

import json

import cv2
import numpy as np
import pytest

from edge.tools.cli.teach import DEFAULT_BACKBONE
from edge.tools.teaching.architectures import ARCHITECTURES
from edge.tools.teaching.backbone import Backbone
from edge.tools.teaching.features import create_session
from edge.tools.teaching.graph import GraphBuilder
from support.classifiers import COLOURS_BGR, draw_item

timm = pytest.importorskip("timm")
torch = pytest.importorskip("torch")


def randomise_batch_norms(network, images):
    """Give every batch normalisation the statistics of `images` and random parameters, then freeze it."""
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            torch.nn.init.uniform_(layer.weight, 0.3, 0.8)
            torch.nn.init.uniform_(layer.bias, -0.2, 0.2)
    network.train()(images)
    return network.eval()


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_graph_matches_timm(architecture):
    torch.manual_seed(0)
    images = torch.rand(4, 3, 64, 64)
    network = randomise_batch_norms(timm.create_model(architecture), images)
    graph = GraphBuilder(64)
    weights = {key: value.numpy() for key, value in network.state_dict().items()}
    stages = Backbone("random", architecture, weights, np.zeros(1), np.ones(1)).add_to_graph(graph)
    expected = []
    last_stage = network.layer4 if architecture.startswith("resnet") else network.blocks[len(stages) - 1]
    last_stage.register_forward_hook(lambda _module, _inputs, output: expected.append(output.detach().numpy().copy()))
    network(images)
    session = create_session(graph.create_model({"output": (stages[-1][-1].tensor, [None] * 3)}))
    np.testing.assert_allclose(session.run(None, {"images": images.numpy()})[0], expected[0], atol=2e-3)


def test_default_backbone_tells_spotted_from_clean(tmp_path, edge_command):
    for seed in range(40):
        image = draw_item(COLOURS_BGR["yellow"], seed, radius_px=38)
        if seed % 2:
            cv2.circle(image, np.random.default_rng(seed).integers((46, 34), (74, 62)).tolist(), 4, (30, 60, 90), -1)
        directory = tmp_path / ("teach" if seed < 20 else "test") / ("bad" if seed % 2 else "good")
        directory.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(directory / f"{seed}.png"), image)
    result = edge_command("teach", "teach", "--json")
    assert json.loads(result.stdout).get("backbone") == DEFAULT_BACKBONE, result.stderr
    rows = json.loads(edge_command("classify", "test", "--classifier", "quality.onnx", "--json").stdout)["items"]
    assert [row["label"] for row in rows] == ["bad"] * 10 + ["good"] * 10


def test_ultralytics_export_gives_its_own_predictions(tmp_path, edge_command, monkeypatch):
    monkeypatch.setenv("YOLO_OFFLINE", "1")
    monkeypatch.chdir(tmp_path)
    from ultralytics import YOLO

    torch.manual_seed(0)
    model = YOLO("yolo11n-cls.yaml")
    randomise_batch_norms(model.model, torch.rand(4, 3, 64, 64))
    path = model.export(format="onnx", imgsz=64, simplify=False)
    cv2.imwrite("photo.png", draw_item(COLOURS_BGR["red"], 0, (211, 140)))
    [expected] = YOLO(path, task="classify")("photo.png", imgsz=64)
    [row] = json.loads(edge_command("classify", "photo.png", "--classifier", path, "--json").stdout)["items"]
    assert row["label"] == expected.names[expected.probs.top1]
    assert row["score"] == pytest.approx(float(expected.probs.top1conf), rel=2e-3)
