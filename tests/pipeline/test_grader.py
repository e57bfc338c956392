"""The public API, and its agreement with the commands and the line."""

import json
import pickle
import runpy
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from edge import Grader, InputError, Item
from edge.config.load import changed, load_machine
from edge.core.frame import Frame
from edge.inference.backends.onnxruntime import CpuDetector
from edge.inference.loading import open_detector
from edge.measurement import registry
from edge.sources.video import VideoReader
from support.footage import SyntheticClip

EXAMPLES_DIRECTORY = Path(__file__).resolve().parents[2] / "examples"
BLACK_FRAME = np.zeros((64, 64, 3), np.uint8)


@pytest.fixture
def grader():
    return Grader(px_per_mm=1.25)


def process_frames(grader, path):
    """Return the items from `process_frame`, for a caller that reuses one array, and those from `flush`."""
    video = VideoReader(path)
    image = np.empty((video.height_px, video.width_px, 3), np.uint8)
    items = []
    for frame in video.read_frames():
        image[:] = frame.get_bgr()
        items += grader.process_frame(image, frame.exposed_at_s)
        image[:] = 0
    return items, grader.flush()


def summarise_items(items):
    return [(item.grade, item.class_name, round(item.score, 3), item.diameter_mm) for item in items]


def summarise_rows(rows):
    return [(row["grade"], row["class"], row["score"], row["diameter_mm"]) for row in rows]


def test_grade_image_equals_edge_detect(grader, photo_path, run_command):
    items = grader.grade_image(photo_path)
    assert len(items) > 5 and all(isinstance(item, Item) and len(item.observations) == 1 for item in items)
    assert summarise_items(items) == summarise_rows(run_command("detect", photo_path, "--px-per-mm", 1.25)["items"])
    assert grader.grade_image(str(photo_path)) == items


def test_an_array_gives_the_same_items_in_any_memory_layout(grader, photo_path):
    bgr = cv2.imread(str(photo_path))
    bgr.flags.writeable = False
    reversed_view = cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)[..., ::-1]
    gray = cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY)
    gray.flags.writeable = False
    for image in (bgr, reversed_view, np.asfortranarray(bgr)):
        assert grader.grade_image(image) == grader.grade_image(photo_path)
    assert grader.grade_image(gray) == grader.grade_image(cv2.cvtColor(gray, cv2.COLOR_GRAY2BGR)) != []


def test_without_a_scale_there_is_no_size_in_millimetres_and_no_size_grade(photo_path):
    item = Grader().grade_image(photo_path)[0]
    assert (item.grade, item.diameter_mm) == (None, None)
    sizes_mm = {name: value for name, value in item.features.items() if "_mm" in name}
    assert sizes_mm == dict.fromkeys(["diameter_mm", "length_mm", "breadth_mm", "area_mm2", "volume_mm3"])
    assert item.features["diameter_px"] == item.diameter_px
    assert item.diameter_px > 25


def test_grade_video_and_process_frame_equal_edge_grade(grader, clip_path, run_command):
    items = list(grader.grade_video(clip_path))
    rows = run_command("grade", clip_path, "--px-per-mm", 1.25)["items"]
    assert len(items) > 20
    assert summarise_items(items) == summarise_rows(rows)
    assert [round(item.time_s, 3) for item in items] == [row["time_s"] for row in rows]
    for _ in range(2):  # flush starts a new stream
        streamed, flushed = process_frames(grader, clip_path)
        assert len(streamed) > len(flushed) > 0
        assert streamed + flushed == items


def test_grade_video_yields_before_the_video_is_decoded(grader, clip_path, monkeypatch):
    sequences = []
    read_frames = VideoReader.read_frames
    monkeypatch.setattr(
        VideoReader,
        "read_frames",
        lambda video: (sequences.append(frame.sequence) or frame for frame in read_frames(video)),
    )
    next(grader.grade_video(clip_path))
    assert max(sequences) < 70


def test_a_live_stream_that_starts_with_a_loaded_stopped_belt_counts_every_item(grader, tmp_path):
    truth = SyntheticClip(np.r_[np.zeros(20), np.full(110, 16)], first_item_px=400).write(tmp_path / "clip.mp4")
    streamed, flushed = process_frames(grader, tmp_path / "clip.mp4")
    assert sorted(item.time_s for item in streamed + flushed) == pytest.approx(truth[:, 0], abs=0.03)


def test_a_late_reversal_is_an_error_in_a_stream_and_is_corrected_by_the_command(grader, tmp_path, run_command):
    path = tmp_path / "clip.mp4"
    SyntheticClip(np.r_[np.full(45, -20), np.full(80, 20)], first_item_px=1400, gap_px=120).write(path)
    with pytest.raises(InputError, match="pass travel='right'"):
        list(grader.grade_video(path))
    result = run_command("grade", path, "--px-per-mm", 1.25)
    assert result["travel"] == "right"
    assert len(list(grader.grade_video(path, travel="right"))) == result["count"] > 10


@pytest.mark.parametrize("name", ["sim-belt", "sim-hanger", "sim-shelf"])
def test_a_line_config_gives_the_network_the_lines_own_input(name, monkeypatch):
    config = changed(load_machine(name), model={"threads": 1})
    shapes = []
    prepare_tensors = CpuDetector.prepare_tensors

    def record_shapes(*arguments):
        tensors = prepare_tensors(*arguments)
        shapes.append([tensor.shape for tensor in tensors])
        return tensors

    monkeypatch.setattr(CpuDetector, "prepare_tensors", record_shapes)
    image = np.zeros((config.camera.height_px, config.camera.width_px, 3), np.uint8)
    open_detector(config).detect_objects(Frame.from_image(image), config.camera.roi)
    line_grader = Grader(config)
    line_grader.grade_image(image)
    line_grader.process_frame(image, 0)
    Grader(config, px_per_mm=1).grade_image(image)  # another camera, with no known item size
    assert shapes[0] == shapes[1] == shapes[2] != shapes[3]


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (None, "type NoneType"),
        (BLACK_FRAME.astype(np.float32), "dtype float32"),
        (np.zeros((3, 64, 64), np.uint8), r"shape \(3, 64, 64\)"),
        (np.zeros((64, 64, 4), np.uint8), r"shape \(64, 64, 4\)"),
        (np.zeros((0, 64, 3), np.uint8), r"shape \(0, 64, 3\)"),
        (np.zeros(64, np.uint8), r"shape \(64,\)"),
    ],
)
def test_an_invalid_array_is_rejected(grader, image, message):
    with pytest.raises(InputError, match=message):
        grader.grade_image(image)
    with pytest.raises(InputError, match=message):
        grader.process_frame(image, 0)


@pytest.mark.parametrize(
    ("image", "time_s", "message"),
    [
        (BLACK_FRAME, 1, "previous frame's was 1.0"),
        (BLACK_FRAME, 0.5, "previous frame's was 1.0"),
        (BLACK_FRAME, np.nan, "finite number"),
        (BLACK_FRAME, None, "finite number"),
        (BLACK_FRAME[:40], 2, "first frame had"),
        (BLACK_FRAME[:8], 2, "32 px or more"),
    ],
)
def test_a_rejected_frame_leaves_the_stream_usable(grader, image, time_s, message):
    grader.process_frame(BLACK_FRAME, 1)
    with pytest.raises(InputError, match=message):
        grader.process_frame(image, time_s)
    assert grader.process_frame(BLACK_FRAME, 1.5) == grader.flush() == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"config": "missing.yaml"}, "no config at"),
        ({"config": {}}, "config has type dict"),
        ({"model": "missing.onnx"}, "no model at"),
        ({"classes": ["apple"]}, "apple"),
        ({"px_per_mm": 0}, "px_per_mm"),
    ],
)
def test_an_invalid_argument_is_rejected_by_the_constructor(arguments, message):
    with pytest.raises(InputError, match=message):
        Grader(**arguments)


def test_grade_video_rejects_invalid_arguments_before_iteration(grader, clip_path):
    with pytest.raises(InputError, match=r"missing\.mp4"):
        grader.grade_video("missing.mp4")
    with pytest.raises(InputError, match="travel is 'north'"):
        grader.grade_video(clip_path, travel="north")


ISOLATION_SCRIPT = """
import json, logging, os, signal, sys, warnings
import edge
assert "numpy" not in sys.modules
import cv2, numpy, PIL.Image
import scipy.linalg  # Numba imports it, and older releases add a warning filter on import, as NumPy does

def get_state():
    signal_handlers = [str(signal.getsignal(number)) for number in (signal.SIGINT, signal.SIGTERM)]
    return {
        "environment": dict(os.environ), "pixel_limit": PIL.Image.MAX_IMAGE_PIXELS, "threads": cv2.getNumThreads(),
        "logging": [logging.root.level, len(logging.root.handlers)], "signals": signal_handlers,
        "numpy": numpy.geterr(), "warnings": list(map(str, warnings.filters)), "interval": sys.getswitchinterval(),
    }

before = get_state()
grader = edge.Grader()
assert grader.grade_image(sys.argv[1]) and next(grader.grade_video(sys.argv[2]))
print(json.dumps([before, get_state(), list(sys.modules)]))
"""


def test_a_grader_loads_no_machine_code_and_changes_no_global_state(photo_path, clip_path, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    output = subprocess.check_output([sys.executable, "-c", ISOLATION_SCRIPT, photo_path, clip_path])
    before, after, modules = json.loads(output)
    assert after["environment"].pop("ORT_DISABLE_TELEMETRY") == "1"  # without it, onnxruntime contacts the network
    assert after == before
    forbidden = ("gpio", "sqlite3", "aiohttp", "prometheus", "http.server", "typer", "edge.tools", "edge.sim")
    forbidden += ("edge.runtime", "edge.control", "edge.journal", "edge.integrations", "edge.hardware.pin")
    assert [name for name in modules if name.startswith(forbidden)] == []


@pytest.mark.parametrize("name", ["grade_image", "grade_with_feature", "grade_video", "grade_camera"])
def test_each_example_prints_one_line_per_item(name, grader, photo_path, clip_path, monkeypatch, capsys):
    is_video = name in ("grade_video", "grade_camera")
    items = list(grader.grade_video(clip_path)) if is_video else grader.grade_image(photo_path)
    monkeypatch.setattr(registry, "_registered_extractors", registry._registered_extractors.copy())
    monkeypatch.setattr(sys, "argv", [name, str(clip_path if is_video else photo_path), "1.25"])
    runpy.run_path(str(EXAMPLES_DIRECTORY / f"{name}.py"), run_name="__main__")
    lines = capsys.readouterr().out.splitlines()
    assert all(f"grade {item.grade}," in line for item, line in zip(items, lines, strict=True))


@pytest.mark.parametrize("travel", ["right", "up"])
def test_a_travel_that_contradicts_the_video_is_an_error(grader, tmp_path, travel):
    SyntheticClip(np.full(30, 20), travel="left").write(tmp_path / "clip.mp4")
    with pytest.raises(InputError, match="pass travel='left'"):
        list(grader.grade_video(tmp_path / "clip.mp4", travel=travel))


def test_an_item_is_immutable_hashable_and_picklable(grader, clip_path):
    item = next(grader.grade_video(clip_path))
    copy = pickle.loads(pickle.dumps(item))
    for mapping in (item.features, item.class_votes, copy.features):
        with pytest.raises(TypeError):
            mapping["diameter_mm"] = 1
        with pytest.raises(TypeError):
            mapping.update(diameter_mm=1)
    assert {item, copy} == {item}
    assert json.loads(json.dumps(item.features)) == item.features
