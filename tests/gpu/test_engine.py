"""Tests of building TensorRT engines and of `GpuDetector`."""

import gc
import json
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from mmap import PAGESIZE

import cv2
import numpy as np
import pytest

from edge.config.bundled import get_bundled_configs
from edge.config.model import ModelConfig
from edge.config.schema import Config
from edge.core.errors import InputError, MachineFault
from edge.core.frame import Frame, create_strided_view
from edge.core.roi import Roi
from edge.core.timing import StageTimers
from edge.inference import loading
from edge.inference.backends.onnxruntime import CpuDetector
from edge.inference.backends.tensorrt.detector import GpuDetector
from edge.inference.backends.tensorrt.device import Gpu
from edge.inference.backends.tensorrt.engine_file import EngineFile, serialize_engine
from edge.tools.export import graphs
from edge.tools.export.job import BuildJob
from support.footage import apply_blur_and_noise, draw_cap

BUNDLED_MODEL_PATH = loading.get_model_path(Config())
ROI = Roi(0, 0, 160, 96)


def draw_caps(seed, width_px=160, height_px=96):
    rng = np.random.default_rng(seed)
    image = np.full((height_px, width_px), 50, np.float32)
    for x_px in range(30, width_px - 20, 50):
        draw_cap(image, x_px, rng.uniform(25, height_px - 25), rng.uniform(24, 44))
    return apply_blur_and_noise(image, rng)


def assert_same_boxes(detections, expected):
    assert len(detections) == len(expected) > 0
    boxes, expected_boxes = (result.boxes_px[np.argsort(result.boxes_px[:, 0])] for result in (detections, expected))
    assert boxes == pytest.approx(expected_boxes, abs=1)


@pytest.fixture
def image_directory(tmp_path):
    (tmp_path / "images").mkdir()
    for seed in range(20):
        cv2.imwrite(str(tmp_path / f"images/{seed}.png"), draw_caps(seed))
    return tmp_path / "images"


@pytest.fixture
def build_engine(tensorrt, tmp_path, image_directory):
    def build_engine(precision="fp16"):
        job = BuildJob(
            BUNDLED_MODEL_PATH,
            tmp_path / "m.engine",
            precision,
            True,
            image_directory if precision == "int8" else image_directory / "0.png",
            ModelConfig(),
        )
        job.run(lambda *_: None)
        return job.output

    return build_engine


@pytest.fixture(scope="module")
def cpu_detector():
    return CpuDetector(BUNDLED_MODEL_PATH, ModelConfig())


def test_engine_matches_the_onnx_model_in_a_worker_thread(build_engine, cpu_detector):
    stages = StageTimers()
    detector = GpuDetector(build_engine(), ModelConfig(), stages=stages)
    frames = [Frame.from_image(draw_caps(seed)) for seed in range(5)]
    with ThreadPoolExecutor(1) as executor:
        for frame, detections in zip(frames, executor.map(detector.detect_objects, frames, [ROI] * 5), strict=True):
            assert_same_boxes(detections, cpu_detector.detect_objects(frame, ROI))
    assert detector.uses_graph
    assert (detector.spec, len(stages.gpu), len(stages.inference.samples_s)) == (cpu_detector.spec, 5, 5)
    assert min(stages.gpu[-1]) > 0


def test_changing_sizes_and_several_passes_give_no_stale_results(build_engine, cpu_detector):
    detector = GpuDetector(build_engine(), ModelConfig())
    for seed, size_px in enumerate([(160, 96)] * 3 + [(230, 210), (100, 70), (160, 96), (160, 96), (160, 96)]):
        frame = Frame.from_image(draw_caps(seed, *size_px))
        roi = Roi(0, 0, *size_px)
        assert_same_boxes(detector.detect_objects(frame, roi), cpu_detector.detect_objects(frame, roi))


def test_warm_inference_allocates_nothing_launches_three_graphs_and_synchronises_once(
    build_engine, get_driver_counter, cpu_detector
):
    detector = GpuDetector(build_engine(), ModelConfig())
    with detector.gpu.activate_context():
        ring = [detector.gpu.allocate_mapped_array((96, 160)) for _ in range(2)]
    for index in range(6):
        names = ("allocations", "launches", "graph launches", "waits")
        initial_count = list(map(get_driver_counter, names))
        ring[index % 2][:] = draw_caps(index)
        frame = Frame.from_image(ring[index % 2])
        assert_same_boxes(detector.detect_objects(frame, ROI), cpu_detector.detect_objects(frame, ROI))
    assert np.subtract(list(map(get_driver_counter, names)), initial_count).tolist() == [0, 0, 3, 1]


def test_frame_in_mapped_memory_is_read_without_a_copy(build_engine, cpu_detector):
    detector = GpuDetector(build_engine(), ModelConfig())
    ring = detector.gpu.allocate_frame_memory(4 * 8 * PAGESIZE).reshape(
        4, -1
    )  # split into buffers as the V4L2 driver does
    assert ring.ctypes.data % PAGESIZE == 0
    for index in range(8):
        pixels = create_strided_view(ring[index % 4], "YUYV", 160, 96, 336)
        pixels[..., 0], pixels[..., 1] = draw_caps(index), 128
        frame = Frame(pixels, "YUYV", 160, 96)
        detections = detector.detect_objects(frame, ROI)
        assert (frame._luma, frame._bgr, detector._resources.mapper._staging_buffer.size) == (None, None, 0)
        assert_same_boxes(detections, cpu_detector.detect_objects(frame, ROI))


def test_frame_memory_is_freed_when_unreferenced(get_driver_counter):
    gc.collect()
    gpu = Gpu()
    initial_count = get_driver_counter("live")
    in_use = gpu.allocate_frame_memory(PAGESIZE)
    for _ in range(5):  # a camera that is reopened repeatedly
        gpu.allocate_frame_memory(PAGESIZE)
    assert get_driver_counter("live") == initial_count + 2
    in_use[:] = 1
    del in_use
    gpu.close()
    assert (get_driver_counter("live"), get_driver_counter("depth")) == (initial_count, 0)


@pytest.mark.parametrize("failure", ["capture", "silent_capture"])
def test_engine_is_enqueued_directly_if_graph_capture_fails(build_engine, tensorrt_double, cpu_detector, failure):
    detector = GpuDetector(build_engine(), ModelConfig())
    tensorrt_double._failing_calls.add(failure)
    for frame in (Frame.from_image(draw_caps(seed)) for seed in range(4)):
        assert_same_boxes(detector.detect_objects(frame, ROI), cpu_detector.detect_objects(frame, ROI))
    assert not detector.uses_graph


def test_closing_frees_everything_and_leaves_no_context(build_engine, get_driver_counter):
    path = build_engine()
    gc.collect()
    initial_count = get_driver_counter("live")
    detector = GpuDetector(path, ModelConfig())
    for _ in range(3):
        detector.detect_objects(Frame.from_image(draw_caps(0)), ROI)
    assert get_driver_counter("live") > initial_count
    detector.close()
    assert (get_driver_counter("live"), get_driver_counter("depth")) == (initial_count, 0)


@pytest.mark.parametrize("call", ["create_execution_context", "set_tensor_address", "execute"])
def test_tensorrt_failure_raises_machine_fault(build_engine, tensorrt_double, call):
    path = build_engine()
    tensorrt_double._failing_calls.add(call)
    with pytest.raises(MachineFault, match=r"TensorRT|GPU"):
        GpuDetector(path, ModelConfig()).detect_objects(Frame.from_image(draw_caps(0)), ROI)


@pytest.mark.parametrize("call", ["parse", "build"])
def test_a_failed_build_writes_nothing(build_engine, tensorrt_double, tmp_path, call):
    (tmp_path / "m.engine").write_text("earlier")
    tensorrt_double._failing_calls.add(call)
    with pytest.raises(InputError, match="TensorRT"):
        build_engine()
    assert (tmp_path / "m.engine").read_text() == "earlier"
    assert not list(tmp_path.glob(".edge-*"))


def test_timing_cache_is_reused_unless_corrupt(build_engine, tensorrt_double, tmp_path):
    build_engine()
    build_engine()
    next((tmp_path / "cache").rglob("*.bin")).write_bytes(b"junk")
    build_engine()
    assert [build["timings"] for build in tensorrt_double._builds[-3:]] == [b"", b"timings", b""]


@pytest.mark.parametrize("other", [{"tensorrt": "8.5.2"}, {"gpu": "Xavier", "capability": "7.2"}])
def test_incompatible_engine_is_rejected_with_a_valid_rebuild_command(build_engine, edge_command, other):
    engine_file = EngineFile.read(build_engine("int8"))
    engine_file.path.write_bytes(
        serialize_engine(engine_file.metadata, engine_file.build_info.model_copy(update=other), engine_file.plan)
    )
    refusal = edge_command("detect", "images/0.png", "--model", engine_file.path)
    assert refusal.returncode == 2
    assert edge_command(*shlex.split(refusal.stderr.partition("Build it here: edge")[2])).returncode == 0
    assert (
        json.loads(edge_command("detect", "images/0.png", "--model", engine_file.path, "--json").stdout)["count"] == 3
    )


def test_ultralytics_engines_and_bare_plans_load(build_engine, tmp_path, cpu_detector):
    plan = bytes(EngineFile.read(build_engine()).plan)
    frame = Frame.from_image(draw_caps(0))
    header = json.dumps(
        {"author": "Ultralytics", "head": "Detect", "names": {0: "cap"}, "imgsz": [160, 160], "end2end": False}
    ).encode()
    (tmp_path / "ultralytics.engine").write_bytes(len(header).to_bytes(4, "little") + header + plan)
    (tmp_path / "bare.engine").write_bytes(plan)
    (tmp_path / "truncated.engine").write_bytes(plan[1:2000])
    ultralytics_detector = GpuDetector(tmp_path / "ultralytics.engine", ModelConfig())
    bare_detector = GpuDetector(
        tmp_path / "bare.engine", ModelConfig(channels="rgb", class_names=["cap"], layout="yolov8", input_px=160)
    )
    for detector in (ultralytics_detector, bare_detector):
        assert detector.class_names == ("cap",)
        assert_same_boxes(detector.detect_objects(frame, ROI), cpu_detector.detect_objects(frame, ROI))
    assert GpuDetector(tmp_path / "ultralytics.engine", ModelConfig(channels="gggau")).spec.channels == "gggau"
    with pytest.raises(InputError, match=r"edge build .*truncated\.onnx"):
        GpuDetector(tmp_path / "truncated.engine", ModelConfig())


@pytest.mark.parametrize("version", ["8.6.1", "10.3.0", "11.4.0"])
@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_precision_is_requested_as_each_tensorrt_version_requires(
    tensorrt_double, image_directory, tmp_path, version, precision, monkeypatch
):
    monkeypatch.setenv("TENSORRT_DOUBLE", version)
    script = f"""
import gc, json, sys, tensorrt
from edge.tools.cli.main import app
app("build --precision {precision} --images images --output m.engine --json".split(), standalone_mode=False)
gc.collect()
(build,) = tensorrt._builds
has_half_weights = any(tensor.data_type == 10 for tensor in build["model"].graph.initializer)
print(json.dumps([sorted(build["flags"]), has_half_weights, tensorrt._violations]))
"""
    result, request = map(
        json.loads, subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).splitlines()
    )
    flags = [] if version == "11.4.0" else {"fp16": ["FP16"], "int8": ["FP16", "INT8"]}[precision]
    assert request == [flags, version == "11.4.0", []]
    assert result["agreement"]["kept"] == result["agreement"]["float_boxes"] >= 10


def test_int8_graph_satisfies_tensorrt_qdq_rules(build_engine, tensorrt_double):
    build_engine("int8")
    model = tensorrt_double._builds[-1]["model"]
    assert "QuantizeLinear" in graphs.get_operator_types(model)
    assert list(graphs.find_qdq_violations(model)) == []


def test_simulation_uses_the_engine_and_reports_cpu_fallback(build_engine, edge_command, tmp_path, monkeypatch):
    text = get_bundled_configs()["sim-belt"].read_text().replace("# path: my-model.onnx", f"path: {build_engine()} #")
    (tmp_path / "line.yaml").write_text(text.replace("looks: 3", "looks: 2"))
    score = json.loads(edge_command("simulate", "line.yaml", "--seconds", 0.5, "--json").stdout)
    assert (score["backend"], score["right_bin"]) == ("tensorrt", score["fed"])
    monkeypatch.setenv("EMULATE_NO_DEVICE", "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert edge_command("check", "line.yaml").returncode == 0
    assert edge_command("detect", "images/0.png", "--model", "m.engine").returncode == 2
    fallback = edge_command("simulate", "line.yaml", "--seconds", 0.5, "--json")
    assert json.loads(fallback.stdout)["backend"] == "cpu"
    assert "on the CPU" in fallback.stderr


def test_bench_reports_gpu_stages_and_a_cuda_sweep(build_engine, edge_command, tmp_path):
    writer = cv2.VideoWriter(str(tmp_path / "v.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 30, (96, 64))
    writer.write(cv2.merge([draw_caps(0, 96, 64)] * 3))
    writer.release()
    (tmp_path / "line.yaml").write_text(
        get_bundled_configs()["sim-belt"].read_text().replace("# path: my-model.onnx", "input_px: 96 #")
    )
    arguments = ("--model", build_engine(), "--video", "v.avi", "--frames", 10, "--warmup", 2, "--repeats", 1, "--json")
    result = json.loads(edge_command("bench", "line.yaml", *arguments).stdout)
    assert [series["name"] for series in result["series"]][-4:] == [
        "gpu_preprocessing",
        "gpu_engine",
        "gpu_filtering",
        "around_the_engine",
    ]
    assert result["gpu"]["graph"]
    assert result["gpu"]["memory_mb"] > 0
    sweep = edge_command(
        "bench",
        "--sweep",
        "--video",
        "v.avi",
        "--modes",
        "gggau",
        "--sizes",
        "64x48",
        "--repeats",
        1,
        "--json",
        "--plot",
        "s.png",
    )
    (cuda,) = (series for series in json.loads(sweep.stdout)["series"] if series["backend"] == "cuda")
    assert cuda["largest_difference"] <= 1
