"""Pass the graphs of `edge build` through NVIDIA's parser and builder. Start it with `make test-tensorrt-builder`.

TensorRT for RTX builds without a GPU, and is strongly typed like TensorRT 11. It has no Jetson target, so this shows
that a graph is well formed, not that JetPack's TensorRT builds it.

By default the graphs for TensorRT 10 are only parsed, and the larger networks have a fixed input size. With
EDGE_TENSORRT_BUILDER_TESTS=full, which takes several minutes, every graph is built, at the sizes of `edge train`.
"""

import os
from contextlib import nullcontext
from copy import deepcopy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from edge.config.model import ModelConfig
from edge.config.schema import Config
from edge.core.errors import InputError
from edge.core.frame import Frame
from edge.inference.loading import get_model_path
from edge.tools.export import plans
from edge.tools.export.images import BuildImage
from edge.tools.export.int8 import quantise_model
from edge.tools.export.references import open_reference_model
from edge.tools.training.offline import configure_ultralytics_offline
from edge.tools.training.recipe import DETR_NETWORK, NETWORKS
from support import model_families

pytestmark = pytest.mark.skipif(not os.environ.get("EDGE_TENSORRT_BUILDER_TESTS"), reason="see the Makefile")
IS_FULL_RUN = os.environ.get("EDGE_TENSORRT_BUILDER_TESTS") == "full"
SIDE_PX = 64
IMAGE = np.random.default_rng(0).integers(0, 256, (SIDE_PX, SIDE_PX, 3), np.uint8)
GPU = SimpleNamespace(name="No GPU", activate_context=nullcontext)
# Each head is on a small backbone, since a build's time grows with the number of layers. Exports with nms=True are
# absent, because TensorRT for RTX needs a plugin for their NonZero operator and does not include it.
BACKBONE = [[-1, 1, "Conv", [16, 3, 2]]] * 5
HEADS = {
    "segment": ("Segment", [2, 8, 16], {}),
    "obb": ("OBB", [2, 1], {}),
    "pose": ("Pose", [2, [3, 3]], {}),
    "segment 26 end to end": ("Segment26", [2, 8, 16], {"nms": False}),
    "obb 26 end to end": ("OBB26", [2, 1], {"nms": False}),
    "rtdetr": ("RTDETRDecoder", [2, 32, 20, 4, 4, 1, 64], {}),  # 32 features, 20 queries and one layer
}


@pytest.fixture(scope="module")
def tensorrt():
    """Return TensorRT for RTX behind the names that `build_plan` uses, with a fixed target in place of a GPU."""
    import tensorrt_rtx_libs  # noqa: F401 (loads the shared libraries)

    # isort: split
    import tensorrt_rtx_bindings as rtx

    class Builder(rtx.Builder):
        def create_builder_config(self):
            config = super().create_builder_config()
            config.num_compute_capabilities = 1
            config.set_compute_capability(rtx.ComputeCapability.SM86, 0)
            config.builder_optimization_level = 0
            return config

        def build_serialized_network(self, network, config):
            if IS_FULL_RUN or module.__version__.startswith("11"):
                return super().build_serialized_network(network, config)
            return b"parsed"

    # It has no precision flags, so for TensorRT 10 it builds the same graph in the graph's own types.
    flags = SimpleNamespace(FP16=rtx.BuilderFlag.TF32, INT8=rtx.BuilderFlag.TF32)
    module = SimpleNamespace(**{**vars(rtx), "Builder": Builder, "BuilderFlag": flags})
    return module, rtx.Logger(rtx.Logger.ERROR)


@pytest.fixture
def build_graphs(tensorrt, tmp_path, monkeypatch):
    """Return a function that builds a model in FP16 and INT8, with the graphs for TensorRT 10 and for 11."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(plans, "load_tensorrt", lambda: tensorrt)
    configure_ultralytics_offline(tmp_path.parent / "settings")

    def build_graphs(path, **settings):
        model = onnx.load(path)
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        reference = open_reference_model(Path(path), metadata, ModelConfig(**settings))
        tensors = reference.prepare_tensors(BuildImage(Frame.from_image(IMAGE)))
        for graph in (model, quantise_model(model, iter(tensors), for_tensorrt=True)):
            for tensorrt[0].__version__ in ("10.3.0", "11.4.0"):
                assert plans.build_plan(GPU, graph, reference)

    return build_graphs


def export_network(network, **options):
    from ultralytics.engine.exporter import Exporter
    from ultralytics.utils import DEFAULT_CFG_DICT

    network.args, network.pt_path = dict(DEFAULT_CFG_DICT), "network.pt"
    return Exporter(overrides={"format": "onnx", "imgsz": SIDE_PX, "opset": 17, "batch": 1, **options})(model=network)


def test_bundled_model(build_graphs):
    build_graphs(get_model_path(Config()))


# `small` is the bundled model, and yolov8s has the layers of yolov8n.
@pytest.mark.parametrize("name", [name for name in NETWORKS if name not in ("small", "yolov8s")])
def test_network_of_edge_train(build_graphs, name):
    from edge.tools.training.networks import build_network

    if name == DETR_NETWORK and not IS_FULL_RUN:
        pytest.skip("it is slow to build; test_ultralytics_head covers its decoder")
    network = build_network(name, ["cap", "stem"])
    network.task = "detect"
    is_dynamic = name == "tiny" or (IS_FULL_RUN and name != DETR_NETWORK)
    side_px = 128 if name == DETR_NETWORK else SIDE_PX  # RT-DETR selects 300 grid cells
    build_graphs(export_network(network, dynamic=is_dynamic, simplify=is_dynamic, imgsz=side_px))


@pytest.mark.parametrize("name", HEADS)
def test_ultralytics_head(build_graphs, name):
    from ultralytics.nn import tasks

    head, arguments, options = HEADS[name]
    task = name.split()[0]
    definition = {"nc": 2, "kpt_shape": [3, 3], "backbone": BACKBONE, "head": [[[2, 3, 4], 1, head, arguments]]}
    if "26" in name:
        definition |= {"end2end": True, "reg_max": 1}
    model_classes = {
        "segment": tasks.SegmentationModel,
        "obb": tasks.OBBModel,
        "pose": tasks.PoseModel,
        "rtdetr": tasks.RTDETRDetectionModel,
    }
    network = model_classes[task](deepcopy(definition), verbose=False)
    network.task = "detect" if task == "rtdetr" else task
    build_graphs(export_network(network, simplify=False, **options))


@pytest.mark.parametrize("name", ["yolox", "yolov9 dual", "rfdetr masks", "gray", "nhwc uint8", "yolov5 segment"])
def test_other_family(build_graphs, tmp_path, name):
    path = model_families.write_family_model(tmp_path / "m.onnx", model_families.FAMILIES[name])
    build_graphs(path, class_names=model_families.CLASS_NAMES)


def test_classifier(build_graphs, tmp_path):
    build_graphs(model_families.write_classifier(tmp_path / "m.onnx"))


def test_malformed_graph_is_refused(build_graphs):
    """Shows that the other tests can fail: the CPU's quantisation breaks TensorRT's rules."""
    path = get_model_path(Config())
    reference = open_reference_model(path, {}, ModelConfig())
    tensors = reference.prepare_tensors(BuildImage(Frame.from_image(IMAGE)))
    model = quantise_model(onnx.load(path), iter(tensors), for_tensorrt=False)
    plans.load_tensorrt()[0].__version__ = "10.3.0"
    with pytest.raises(InputError, match="cannot read this model"):
        plans.build_plan(GPU, model, reference)
