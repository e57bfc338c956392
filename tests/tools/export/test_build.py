"""Tests of `edge build` that need no GPU."""

import json

import cv2
import numpy as np
import onnx
import pytest

from edge.config.load import changed
from edge.config.model import ModelConfig
from edge.config.schema import Config
from edge.core.errors import InputError
from edge.core.frame import Frame
from edge.core.roi import Roi
from edge.inference import loading
from edge.inference.backends.onnxruntime import CpuDetector
from edge.inference.classifier import open_classifier
from edge.sim import run as sim
from edge.tools.export import graphs, int8
from edge.tools.export.agreement import compare_probabilities
from edge.tools.export.build_command import run_build_command
from edge.tools.export.images import select_user_images
from edge.tools.export.job import BuildJob
from support import model_families
from support.footage import SyntheticClip
from support.models import write_model

BUNDLED_MODEL_PATH = loading.get_model_path(Config())


@pytest.fixture(scope="module")
def image_directory(machine, tmp_path_factory):
    directory = tmp_path_factory.mktemp("photos")
    for seed in range(10):
        cv2.imwrite(str(directory / f"{seed}.png"), sim.render_still_image(machine, seed))
    return directory


def quantise_bundled_model(image_directory, **options):
    frame = Frame.from_image(cv2.imread(str(image_directory / "0.png")))
    return int8.quantise_model(
        onnx.load(BUNDLED_MODEL_PATH),
        iter(CpuDetector(BUNDLED_MODEL_PATH, ModelConfig()).prepare_tensors(frame, Roi(0, 0, 640, 480))),
        **options,
    )


def test_int8_for_the_cpu_keeps_its_metadata_and_sorts_the_line(edge_command, machine, image_directory, tmp_path):
    result = json.loads(edge_command("build", "--target", "cpu", "--images", image_directory, "--json").stdout)
    assert (result["output"], result["calibrated_on"], result["agreement"]["pictures"]) == ("mushroom.int8.onnx", 8, 2)
    config = changed(machine, model={"path": tmp_path / result["output"]})
    assert loading.open_detector(config).spec == loading.open_detector(machine).spec
    assert "QuantizeLinear" in graphs.get_operator_types(onnx.load(config.model.path))
    assert sim.simulate(config, sim.make_plant(config, seconds=5)).score.right_bin_pct >= 98


def test_tensorrt_graph_satisfies_qdq_rules_and_keeps_head_in_float(image_directory):
    model = quantise_bundled_model(image_directory, for_tensorrt=True)
    producers = {output: node.op_type for node in model.graph.node for output in node.output}
    convolutions = {
        node.name: [producers.get(name) for name in node.input] for node in model.graph.node if node.op_type == "Conv"
    }
    head = convolutions.keys() & set(graphs.find_head_nodes(model))
    assert len(head) == 4  # boxes and scores, at two strides
    for name, inputs in convolutions.items():
        assert inputs[1:] == ([None, None] if name in head else ["DequantizeLinear", None]), name
    assert list(graphs.find_qdq_violations(model)) == []
    assert not graphs.count_unsupported_operators(model)
    assert [entry.domain for entry in model.opset_import] == [""]


def test_qdq_violations_are_detected(image_directory):
    violations = " ".join(graphs.find_qdq_violations(quantise_bundled_model(image_directory, for_tensorrt=False)))
    assert "is uint8, not int8" in violations
    assert "is int32, not int8" in violations


def test_half_precision_leaves_box_decoding_in_float32():
    model = onnx.shape_inference.infer_shapes(graphs.convert_to_half_precision(onnx.load(BUNDLED_MODEL_PATH)))
    types = {value.name: value.type.tensor_type.elem_type for value in (*model.graph.value_info, *model.graph.output)}
    convolutions = [types[node.output[0]] for node in model.graph.node if node.op_type == "Conv"]
    assert convolutions.count(onnx.TensorProto.FLOAT) == 4 < convolutions.count(onnx.TensorProto.FLOAT16)
    assert types["output0"] == onnx.TensorProto.FLOAT


def test_half_precision_model_is_not_converted_again(tmp_path):
    path = write_model(tmp_path / "m.onnx", [[1, 1, 1, 1, 0, 0]], dtype=np.float16)
    assert graphs.convert_to_half_precision(onnx.load(path)) == onnx.load(path)


def test_degraded_model_is_rejected_and_output_is_preserved(image_directory, tmp_path, monkeypatch):
    # Quantising the head applies one scale to both coordinates and scores, which destroys the scores.
    monkeypatch.setattr(graphs, "find_head_nodes", lambda _: [])
    (tmp_path / "m.onnx").write_text("earlier")
    with pytest.raises(InputError, match="failed validation"):
        BuildJob(BUNDLED_MODEL_PATH, tmp_path / "m.onnx", "int8", False, image_directory, ModelConfig()).run(
            lambda *_: None
        )
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_calibration_and_validation_images_are_disjoint(tmp_path):
    SyntheticClip(np.full(23, 8.0)).write(tmp_path / "belt.mp4")
    images = select_user_images(tmp_path / "belt.mp4", needs_calibration=True)
    calibration_indices, validation_indices = (
        [image.frame.sequence for image in read_images()]
        for read_images in (images.read_calibration_images, images.read_validation_images)
    )
    assert (sorted(calibration_indices + validation_indices), len(validation_indices)) == (list(range(23)), 5)


def test_unsupported_operators_are_reported_before_opening_the_gpu(edge_command, shared):
    result = edge_command("build", shared / "data/egg-belt/egg-yolo11n.onnx")
    assert result.returncode == 2
    assert "ConvInteger" in result.stderr
    assert "DynamicQuantizeLinear" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--precision", "int8"], "--images"),
        (["--target", "cpu", "--precision", "fp16"], "no faster"),
        (["--target", "cpu", "--images", "."], "at least 5"),
        (["--output", "m.onnx"], ".engine"),
        (["m.onnx", "--target", "cpu", "--images", ".", "--output", "m.onnx"], "would replace"),
        (["gone.onnx"], "no model"),
    ],
)
def test_bad_input_is_explained(edge_command, tmp_path, arguments, cause):
    write_model(tmp_path / "m.onnx", [[1, 1, 1, 1, 0, 0]])
    result = edge_command("build", *arguments)
    assert result.returncode == 2
    assert cause in result.stderr


@pytest.mark.parametrize("name", ["yolox decoded", "rfdetr from 0", "nhwc uint8", "gray 0-255", "segment"])
def test_int8_model_of_another_family_needs_no_flags(tmp_path, name):
    (tmp_path / "images").mkdir()
    for index in range(5):
        cv2.imwrite(str(tmp_path / f"images/{index}.png"), model_families.IMAGE)
    source = model_families.write_family_model(tmp_path / "m.onnx", model_families.FAMILIES[name])
    config = ModelConfig(class_names=model_families.CLASS_NAMES, **model_families.SETTINGS.get(name, {}))
    BuildJob(source, tmp_path / "int8.onnx", "int8", False, tmp_path / "images", config).run(lambda *_: None)
    model_families.assert_item_is_detected(CpuDetector(tmp_path / "int8.onnx", ModelConfig()), name)


def test_classifier_is_quantised_and_keeps_its_labels(tmp_path):
    crops = model_families.write_classifier_images(tmp_path / "images")
    source = model_families.write_classifier(tmp_path / "m.onnx")
    job = BuildJob(source, tmp_path / "int8.onnx", "int8", False, tmp_path / "images", ModelConfig())
    agreement = job.run(lambda *_: None).agreement
    assert agreement.kept == agreement.float_boxes == 12
    assert "QuantizeLinear" in graphs.get_operator_types(onnx.load(job.output))
    assert open_classifier(job.output).compute_probabilities(crops).argmax(axis=1).tolist() == [0, 1] * 5 + [0]


def test_a_slower_int8_classifier_is_reported_with_its_own_flag(capsys, monkeypatch, tmp_path):
    model_families.write_classifier_images(tmp_path / "images")
    source = model_families.write_classifier(tmp_path / "m.onnx")
    durations_ms = iter([2.0, 3.0])  # float, then INT8
    monkeypatch.setattr("edge.tools.export.references._time_call_ms", lambda *_: next(durations_ms))
    monkeypatch.chdir(tmp_path)
    settings = Config(model=ModelConfig(path=source))
    options = {"for_tensorrt": False, "inputs": [], "overwrite": False, "as_json": False}
    run_build_command(settings, "int8", tmp_path / "images", None, **options)
    stdout, stderr = capsys.readouterr()
    assert "INT8 is slower than the float model" in stderr
    assert "--classifier m.int8.onnx" in stdout


def test_changed_labels_fail_validation():
    probabilities = np.tile([[0.9, 0.1], [0.2, 0.8]], (10, 1))
    assert not compare_probabilities(probabilities, probabilities + np.array([0.03, -0.03])).is_degraded
    assert compare_probabilities(probabilities, np.vstack([probabilities[:16], probabilities[16:, ::-1]])).is_degraded


def test_int8_graph_for_tensorrt_11_is_half_precision_outside_its_head(image_directory):
    model = graphs.convert_to_half_precision(quantise_bundled_model(image_directory, for_tensorrt=True))
    graph = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.value_info, *graph.output)}
    for operator, float_count in {"Conv": 4, "DequantizeLinear": 0, "Resize": 0}.items():
        output_types = [types[node.output[0]] for node in graph.node if node.op_type == operator]
        assert output_types.count(onnx.TensorProto.FLOAT) == float_count < output_types.count(onnx.TensorProto.FLOAT16)
    assert list(graphs.find_qdq_violations(model)) == []
