"""Diagnostics for known failures of onnxruntime on Arm and of TensorRT on JetPack 6."""

import os
import subprocess
import sys

import pytest

from edge.inference import preflight
from edge.inference.layouts import OUTPUT_LAYOUTS
from edge.tools.export.plans import describe_build_failure

COMMAND_SCRIPT = """
import platform, sys
from pathlib import Path
from edge.inference import preflight
from edge.tools.cli.main import main
platform.machine = lambda: "aarch64"
preflight.CPU_DIRECTORY = Path(sys.argv.pop(1))
main()
"""


@pytest.fixture
def cpu_directory(tmp_path, monkeypatch):
    (tmp_path / "online").write_text("0-3\n")
    (tmp_path / "present").write_text("0-5\n")
    monkeypatch.setattr(preflight, "CPU_DIRECTORY", tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    "source",
    ["import os; os.abort()", "import os; InferenceSession = lambda *_, **__: os.abort()"],
    ids=["on import", "on session creation"],
)
def test_build_reports_an_onnxruntime_abort_with_a_remedy(cpu_directory, source):
    package = cpu_directory / "site/onnxruntime"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text(source)
    (package / "datasets.py").write_text("get_example = str")
    search_path = os.pathsep.join(filter(None, [str(package.parent), os.environ.get("PYTHONPATH")]))
    result = subprocess.run(
        [sys.executable, "-c", COMMAND_SCRIPT, cpu_directory, "build"],
        cwd=cpu_directory,
        env={**os.environ, "PYTHONPATH": search_path},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 2, result.stderr
    assert all(text in " ".join(result.stderr.split()) for text in ("SIGABRT", "CPUs 0-3 of 0-5", "nvpmodel"))


@pytest.mark.parametrize(
    ("architecture", "online_cpus", "expected_exit_codes"),
    [("aarch64", "0-3", [0]), ("aarch64", "0-5", []), ("x86_64", "0-3", [])],
)
def test_the_probe_runs_only_on_arm_with_offline_cores(
    cpu_directory, monkeypatch, architecture, online_cpus, expected_exit_codes
):
    results, run_process = [], subprocess.run
    (cpu_directory / "online").write_text(online_cpus)
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    monkeypatch.setattr("platform.machine", lambda: architecture)
    monkeypatch.setattr(subprocess, "run", lambda *a, **k: results.append(run_process(*a, **k)) or results[-1])
    preflight.check_onnxruntime_loads()
    assert [result.returncode for result in results] == expected_exit_codes


@pytest.mark.parametrize(
    ("version", "layout", "is_quantised", "is_known_failure"),
    [
        ("10.3.0", "end2end", True, True),
        ("10.3.0", "end2end", False, False),
        ("10.3.0", "yolov8", True, False),
        ("10.16.2", "end2end", True, False),
    ],
)
def test_a_failed_int8_build_names_the_nms_free_head_on_tensorrt_10_3(version, layout, is_quantised, is_known_failure):
    message = describe_build_failure(version, OUTPUT_LAYOUTS[layout], is_quantised=is_quantised)
    assert ("--precision fp16" in message, "memory" in message) == (is_known_failure, not is_known_failure)
