"""The overwrite check, for every output of every command."""

import shutil
import stat
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import onnx
import pytest

from edge.config.bundled import get_bundled_configs
from edge.config.load import load_machine
from edge.core.provenance import read_producer
from edge.inference.backends.tensorrt.engine_file import EngineBuildInfo, serialize_engine
from edge.sim.run import render_still_image
from edge.tools.common.model_provenance import is_built_engine, is_trained_onnx
from edge.tools.common.recognizers import match_csv_header
from support.classifiers import write_backbone, write_colour_classifier, write_examples
from support.cli_parameters import invoke_cli, list_parameters
from support.datasets import write_dataset, write_image
from support.footage import SyntheticClip
from support.journals import open_journal_with_lots
from support.models import ULTRALYTICS_METADATA, write_model

SHELF_FILES = ["pick-list.json", "pick-list.csv", "caps.csv", "growth.png", "shelf.jpg"]
TRAINING_FLAGS = "--size 64 --epochs 1 --batch 2"


class Case(NamedTuple):
    command_line: str  # {in} is the directory of input fixtures
    outputs: dict[str, list[str]]  # parameter name to the files that it produces
    required_module: str | None = None  # to run to completion


CASES = [
    Case("simulate --seconds 0.2 --video out.mp4", {"video": ["out.mp4"]}),
    Case(
        "simulate sim-shelf --days 0.05 --output bed --video out.avi",
        {"video": ["out.avi"], "output": [f"bed/{name}" for name in SHELF_FILES]},
    ),
    Case("run shelf.yaml --photos {in}/bed --once", {"config": [f"bed/{name}" for name in SHELF_FILES]}),
    Case("sweep --speed 300 --lux 300 --items 10 --plot o.svg --csv o.csv", {"plot": ["o.svg"], "csv": ["o.csv"]}),
    Case("grade {in}/belt.mp4 --video out.mkv --csv out.csv", {"video": ["out.mkv"], "csv": ["out.csv"]}),
    Case("detect {in}/photos/0.png --draw drawn --csv notes.txt", {"draw": ["drawn/0.png"], "csv": ["notes.txt"]}),
    Case(
        "teach {in}/examples --backbone {in}/backbone --sheet out.png",
        {"output": ["quality.onnx"], "sheet": ["out.png"]},
    ),
    Case(
        "classify {in}/photos/0.png --classifier {in}/classifier.onnx --draw drawn --csv out.csv",
        {"draw": ["drawn/0.png"], "csv": ["out.csv"]},
    ),
    Case("growth {in}/shelf.sqlite --plot out.pdf --csv out.csv", {"plot": ["out.pdf"], "csv": ["out.csv"]}),
    Case("selftest sim-belt --simulate --snapshot out.jpg", {"snapshot": ["out.jpg"]}),
    Case("report {in}/shelf.sqlite --html out.html --csv out.csv", {"html": ["out.html"], "csv": ["out.csv"]}),
    Case("calibrate target", {"output": ["target.pdf"]}),
    Case(
        "eval {in}/model.onnx {in}/dataset", {"plots": ["model-eval/confusion-matrix.png", "model-eval/pr-curves.png"]}
    ),
    Case("channels ggg {in}/photos/0.png out.tif", {"target": ["out.tif"]}),
    Case("channels preview {in}/photos/0.png out.png", {"target": ["out.png"]}),
    Case("build --target cpu --images {in}/photos --output best.onnx", {"output": ["best.onnx"]}),
    Case("build --output best.engine", {"output": ["best.engine"]}, "tensorrt"),
    Case(
        "bench --sweep --photo {in}/photos/0.png --modes ggg --sizes 64x48 --repeats 1 --save o.json --plot o.png "
        "--csv o.csv --plot-modes m.svg",
        {"save": ["o.json"], "plot": ["o.png"], "csv": ["o.csv"], "plot_modes": ["m.svg"]},
    ),
    Case(
        "bench --suite all --video {in}/belt.mp4 --modes ggg --sizes 64x48 --repeats 1 --frames 10 --warmup 0",
        {"suite": ["all/stages.json", "all/stages.csv", "all/stages.pdf", "all/sweep.csv", "all/modes.pdf"]},
    ),
    Case(
        f"train {{in}}/dataset {TRAINING_FLAGS}", {"output": ["model.onnx", "model-training/run.json"]}, "ultralytics"
    ),
    Case(
        f"study {{in}}/dataset --channels ggg --seeds 1 {TRAINING_FLAGS}",
        {
            "output": [
                "study/study.json",
                "study/study.png",
                "study/date-tiny-ggg-seed0.onnx",
                "study/date-tiny-ggg-seed0-training/run.json",
                "study/date-tiny-ggg-seed0-training/test.json",
            ]
        },
        "ultralytics",
    ),
]
# These create or append, and have no way to replace a file. The path under test is `existing`, or a file in it.
NON_REPLACING_CASES = {
    ("simulate", "journal"): ("simulate --seconds 0.2 --journal existing", "existing"),
    ("run", "journal"): ("run shelf.yaml --photos {in}/bed --once --journal existing", "existing"),
    ("archive", "destination"): ("archive {in}/shelf.sqlite existing --keep 0", "existing"),
    ("grade", "collect"): ("grade {in}/belt.mp4 --collect existing", "existing/data.yaml"),
    ("grade", "save_crops"): (
        "grade {in}/belt.mp4 --classifier {in}/classifier.onnx --save-crops existing",
        "existing",
    ),
    ("detect", "save_crops"): (
        "detect {in}/photos --classifier {in}/classifier.onnx --save-crops existing",
        "existing",
    ),
    ("split", "target"): ("split {in}/dataset existing", "existing/data.yaml"),
    ("channels", "target"): ("channels ggg {in}/dataset existing --overwrite", "existing/data.yaml"),
    ("init", "name"): ("init existing", "existing.yaml"),
}
INPUT_PARAMETERS = {
    "simulate": "produce outlines classifier",
    "grade": "recording model classifier",
    "detect": "sources model classifier",
    "teach": "directories",
    "classify": "sources classifier",
    "run": "photos",
    "growth": "journal",
    "report": "journals",
    "archive": "journal",
    "calibrate": "photos on_belt lens",
    "split": "source",
    "train": "data weights",
    "eval": "model data",
    "study": "data weights",
    "channels": "source",
    "build": "model images",
    "bench": "video camera model photo compare load",
}


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory, machine):
    directory = tmp_path_factory.mktemp("inputs")
    (directory / "photos").mkdir()
    for seed in range(5):
        cv2.imwrite(str(directory / f"photos/{seed}.png"), render_still_image(machine, seed))
    SyntheticClip(np.full(12, 9.0)).write(directory / "belt.mp4")
    write_backbone(directory / "backbone")
    write_examples(directory / "examples", {"good": "yellow", "bad": "red"}, 3)
    write_colour_classifier(directory / "classifier.onnx")
    write_model(
        directory / "model.onnx",
        [[20, 20, 10, 10, 0.9, 0]],
        {**ULTRALYTICS_METADATA, "names": "{0: 'big', 1: 'small'}"},
    )
    write_dataset(
        directory / "undivided", "yolo", [f"2025-02-{day}_{index}" for day in range(11, 17) for index in "ab"]
    )
    assert invoke_cli(f"split {directory}/undivided {directory}/dataset").exit_code == 0
    assert invoke_cli(f"simulate sim-shelf --days 0.05 --journal {directory}/shelf.sqlite").exit_code == 0
    camera = load_machine("sim-shelf").camera
    (directory / "bed").mkdir()
    bed = cv2.resize(render_still_image(machine, 0), (camera.width_px, camera.height_px))
    cv2.imwrite(str(directory / "bed/2025-02-11 10.00.png"), bed)
    return directory


@pytest.fixture
def run_cli(input_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shelf_config = get_bundled_configs()["sim-shelf"].read_text()
    Path("shelf.yaml").write_text(shelf_config.replace("\nshelf:\n", "\nshelf:\n  output: bed\n"))
    return lambda command_line: invoke_cli(command_line.replace("{in}", str(input_directory)))


def list_output_paths(case):
    return [Path(name) for names in case.outputs.values() for name in names]


def write_foreign_file(path):
    """Write a user's file, valid for its suffix where that is an image, a video or a model."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix in (".png", ".jpg", ".tif"):
        write_image(path)
    elif path.suffix in (".mp4", ".avi", ".mkv"):
        SyntheticClip(np.full(12, 9.0)).write(path)
    elif path.suffix == ".onnx":
        write_model(path, [[1, 1, 1, 1, 0, 0]])
    else:
        path.write_text('{"format": 1, "notes": "mine"}\n')


def snapshot_tree():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def assert_refused(run_cli, command_line, *expected_texts):
    before = snapshot_tree()
    result = run_cli(command_line)
    assert result.exit_code == 2, result.output
    assert all(text in result.output for text in expected_texts), result.output
    assert snapshot_tree() == before


def test_every_path_parameter_is_a_declared_input_or_a_tested_output():
    path_parameters = {
        (command, name)
        for command, name, types, metadata in list_parameters()
        if Path in types or metadata.metavar in ("FILE", "DIR", "OUT")
    }
    inputs = {(command, name) for command, names in INPUT_PARAMETERS.items() for name in names.split()}
    outputs = {(case.command_line.split()[0], name) for case in CASES for name in case.outputs}
    named_by_string = {("grade", "recording"), ("init", "name"), ("run", "config")}
    assert path_parameters | named_by_string == inputs | outputs | NON_REPLACING_CASES.keys()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.command_line)
def test_foreign_file_and_journal_are_refused_before_any_work(run_cli, input_directory, case):
    for path in list_output_paths(case):
        write_foreign_file(path)
        assert_refused(run_cli, case.command_line, str(path), "pass --overwrite")
        shutil.copyfile(input_directory / "shelf.sqlite", path)
        assert_refused(run_cli, f"{case.command_line} --overwrite", str(path), "journal")
        path.unlink()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.command_line)
def test_overwrite_and_rerun_replace_files_and_keep_permissions(run_cli, case):
    if case.required_module and not find_spec(case.required_module):
        pytest.skip(f"needs {case.required_module}")
    paths = list_output_paths(case)
    for path in paths:
        write_foreign_file(path)
        path.chmod(0o640)
    foreign_contents = snapshot_tree()
    for flags in ("--overwrite", ""):
        result = run_cli(f"{case.command_line} {flags}")
        assert result.exit_code != 2, result.output  # a self-test exits 1 on a busy machine
        for path in paths:
            assert path.read_bytes() != foreign_contents[path], path
            assert stat.S_IMODE(path.stat().st_mode) == 0o640, path


@pytest.mark.parametrize(("command_line", "file_name"), NON_REPLACING_CASES.values())
def test_non_replacing_outputs_leave_an_existing_file_unchanged(run_cli, command_line, file_name):
    write_foreign_file(path := Path(file_name))
    content = path.read_bytes()
    result = run_cli(command_line)
    assert (result.exit_code, path.read_bytes()) == (2, content)
    assert "existing" in result.output


@pytest.mark.parametrize("suffix", ["-wal", "-shm", "-journal"])
def test_journal_sidecars_are_never_written(run_cli, suffix):
    command_line = f"detect {{in}}/photos --overwrite --csv line.sqlite{suffix}"
    journal = open_journal_with_lots(Path("line.sqlite"), 3)
    assert_refused(run_cli, command_line, "journal")
    journal.close(1)
    assert_refused(run_cli, command_line, "journal")
    assert_refused(run_cli, f"simulate --journal line.sqlite{suffix}", "journal")


def test_journal_is_refused_through_a_symlink_and_as_a_detached_wal(run_cli):
    journal = open_journal_with_lots(Path("line.sqlite"), 3)
    shutil.copyfile("line.sqlite-wal", "backup")
    journal.close(1)
    Path("link.csv").symlink_to("line.sqlite")
    for name in ("link.csv", "backup"):
        assert_refused(run_cli, f"detect {{in}}/photos --overwrite --csv {name}", "journal")


@pytest.mark.parametrize(
    "command_line",
    [
        "detect a.png --csv a.png",
        "detect a.png --draw .",
        "detect a.png --config shelf.yaml --csv shelf.yaml",
        "channels preview a.png hard-link.png",
        "grade a.mp4 --video a.mp4",
        "bench --video a.mp4 --save a.mp4",
        "build a.onnx --target cpu --images . --output a.onnx",
        "train {in}/dataset --weights a.onnx --output a.onnx",
    ],
)
def test_overwrite_never_replaces_an_input(run_cli, command_line):
    for name in ("a.png", "a.mp4", "a.onnx"):
        write_foreign_file(Path(name))
    Path("hard-link.png").hardlink_to("a.png")
    assert_refused(run_cli, f"{command_line} --overwrite", "another file of this same command")


def test_output_of_another_command_is_foreign(run_cli):
    assert run_cli("growth {in}/shelf.sqlite --plot plot.png --csv rows.csv").exit_code == 0
    assert_refused(run_cli, "sweep --plot plot.png", "--overwrite")
    assert_refused(run_cli, "report {in}/shelf.sqlite --csv rows.csv", "--overwrite")


def test_redirected_descriptor_with_content_is_refused(run_cli):
    with Path("log.txt").open("a") as log:
        print("earlier", file=log, flush=True)
        assert_refused(run_cli, f"detect {{in}}/photos --csv /dev/fd/{log.fileno()}", "redirected")


def test_empty_file_and_device_need_no_flag(run_cli):
    Path("empty.csv").touch()
    for name in ("empty.csv", "/dev/null"):
        assert run_cli(f"report {{in}}/shelf.sqlite --csv {name}").exit_code == 0
    assert Path("empty.csv").read_text().startswith("lot,")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("id,grade,simulated\r\n1,S,no\r\n", True),
        ("\ufeffid;grade;simulated\r\n", True),
        ("id,grade\r\n", True),  # as release 0.1.0 wrote it
        ("id,grade,simulated,my notes\r\n", False),
        ("id\r\n", False),
    ],
)
def test_csv_is_recognised_by_its_exact_header(tmp_path, content, expected):
    (tmp_path / "rows.csv").write_bytes(content.encode())
    assert match_csv_header(["id", "grade", "simulated"])(tmp_path / "rows.csv") is expected


def test_unmarked_images_of_the_first_release_are_recognised_by_their_encoding(run_cli):
    command_lines = ["run shelf.yaml --photos {in}/bed --once", "eval {in}/model.onnx {in}/dataset"]
    assert [run_cli(line).exit_code for line in command_lines] == [0, 0]
    images = [path for path in Path().glob("*/*") if read_producer(path)]
    assert len(images) == 4
    for path in images:
        path.write_bytes(path.read_bytes().rpartition(b"\ndrawn by")[0])
    assert [run_cli(line).exit_code for line in command_lines] == [0, 0]
    write_foreign_file(Path("bed/shelf.jpg"))
    assert_refused(run_cli, command_lines[0], "shelf.jpg")


def test_model_derived_from_a_build_output_is_foreign(run_cli):
    command_line = "build --target cpu --images {in}/photos --output best.onnx"
    assert run_cli(command_line).exit_code == 0
    model = onnx.load("best.onnx")
    model.graph.node[0].name = "edited"
    onnx.helper.set_model_props(
        model, {**{entry.key: entry.value for entry in model.metadata_props}, "edge_training": "{}"}
    )
    onnx.save(model, "best.onnx")
    assert_refused(run_cli, command_line, "--overwrite")
    assert not is_trained_onnx(Path("best.onnx"))


def test_engine_is_recognised_by_its_build_record(tmp_path):
    record = EngineBuildInfo(tensorrt="10.3", gpu="Orin", capability="8.7", source="a.onnx", precision="fp16")
    header = b'{"author": "Ultralytics"}'
    contents = [
        serialize_engine({}, record, b"plan"),
        len(header).to_bytes(4, "little") + header + b"plan",
        b"ftrt plan",
    ]
    for content, expected in zip(contents, [True, False, False], strict=True):
        (tmp_path / "a.engine").write_bytes(content)
        assert is_built_engine(tmp_path / "a.engine") is expected
