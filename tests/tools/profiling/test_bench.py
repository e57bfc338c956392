"""Test the benchmark's statistics and stored results. No test asserts a speed."""

import csv
import json
import os
import time
import tracemalloc

import cv2
import numpy as np
import pytest

import edge
from edge.config.load import find_config
from edge.core.frame import Frame
from edge.tools.profiling import sources
from edge.tools.profiling.allocations import AllocationTracer
from edge.tools.profiling.baseline import OpenCvBaseline
from edge.tools.profiling.board import BoardSensors, SensorMonitor
from edge.tools.profiling.compare import compare_results
from edge.tools.profiling.results import BenchmarkResult, TimingSeries, compute_speed_up
from support.cli_parameters import invoke_cli
from support.footage import SyntheticClip

STAGES = [
    "capture",
    "reconstruction",
    "inference",
    "decoding",
    "measurement",
    "tracking",
    "scheduling",
    "exposure_to_decision",
]


@pytest.mark.parametrize("source", [[], ["--video", "belt.mp4"]], ids=["simulator", "video"])
def test_every_stage_is_measured_saved_and_plotted(edge_command, tmp_path, source):
    SyntheticClip(np.full(25, 8.0), first_item_px=400).write(tmp_path / "belt.mp4")
    process = edge_command(
        "bench", *source, "--frames", 12, "--warmup", 3, "--repeats", 2, "--json", "--save", "a.json", "--plot", "a.svg"
    )
    result = json.loads(process.stdout)
    series = {entry["name"]: entry for entry in result["series"]}
    assert result == json.loads((tmp_path / "a.json").read_text())
    assert list(series) == STAGES
    assert all(
        [len(repeat) for repeat in series[name]["samples_ms"]] == [12, 12] for name in STAGES if name != "scheduling"
    )
    assert series["inference"]["worst_ms"] == np.max(series["inference"]["samples_ms"])
    parts_ms = np.sum([series[name]["samples_ms"] for name in STAGES[:6]], axis=0)
    assert (np.array(series["exposure_to_decision"]["samples_ms"]) > parts_ms).all()
    assert series["reconstruction"]["memory"]["allocations"] == 0 < series["measurement"]["memory"]["allocations"]
    assert result["board"]["versions"]["numpy"] == np.__version__
    assert "exposure to decision" in (tmp_path / "a.svg").read_text()
    assert "within noise" in edge_command("bench", "--compare", "a.json", "a.json", "--plot", "both.pdf").stdout
    assert (tmp_path / "both.pdf").read_bytes().startswith(b"%PDF")


def test_sweep_has_a_baseline_for_every_cell(edge_command, tmp_path):
    process = edge_command(
        "bench",
        "--sweep",
        "--modes",
        "gglog,ggcanny",
        "--sizes",
        "64x48, 700x40",
        "--repeats",
        1,
        "--save",
        "s.json",
        "--plot",
        "s.png",
    )
    series = {entry["name"]: entry for entry in json.loads((tmp_path / "s.json").read_text())["series"]}
    for cell in ("gglog 64x48", "gglog 700x40", "ggcanny 64x48", "ggcanny 700x40"):
        assert series[f"{cell} numba x1"]["largest_difference"] <= 1
        assert len(series[f"{cell} opencv x1"]["samples_ms"][0]) >= 3
    assert "speed-up" in process.stdout
    assert cv2.imread(str(tmp_path / "s.png")) is not None


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--sweep", "--sizes", "640by480"], "640x480"),
        (["--sweep", "--modes", "hsv"], "gggau"),
        (["--sizes", "64x48"], "--sweep"),
        (["--plot", "a.doc"], ".pdf"),
        (["--video", "gone.mp4"], "no video file"),
        (["--camera", "gone"], "Cannot open the camera"),
        (["--camera", "config"], "names no camera"),
        (["--compare", "junk", "junk"], "not a valid benchmark result"),
        (["--compare", "newer", "newer"], "newer release"),
        (["own.yaml", "--save", "junk"], "would replace"),
    ],
)
def test_invalid_input_exits_2_with_the_cause(edge_command, tmp_path, arguments, cause):
    (tmp_path / "own.yaml").write_text(
        find_config("sim-belt").read_text().replace("# path: my-model.onnx", "path: junk")
    )
    (tmp_path / "junk").write_text('{"format": 1}')
    (tmp_path / "newer").write_text('{"format": 2}')
    result = edge_command("bench", *arguments)
    assert result.returncode == 2
    assert cause in result.stderr


@pytest.mark.parametrize("mode", edge.MODES)
def test_baseline_matches_the_reference(reference, mode):
    image = cv2.GaussianBlur(np.random.default_rng(0).integers(0, 256, (60, 80, 3), np.uint8), (0, 0), 0.7)
    assert np.abs(OpenCvBaseline(mode, 60, 80)(image).astype(int) - reference(image, mode)).max() <= 1


def test_allocations_are_counted_even_when_freed_at_once():
    def allocate_arrays():
        for _ in range(5):
            np.empty(100_000, np.uint8)

    stage = AllocationTracer(10)
    tracemalloc.start()
    for _ in range(3):
        with stage:
            allocate_arrays()
    tracemalloc.stop()
    assert stage.get_memory_usage().allocations == 5
    assert stage.get_memory_usage().peak_kb == pytest.approx(100, abs=3)


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


ORIN_NANO = {
    "proc/device-tree/model": "NVIDIA Jetson Orin Nano Developer Kit\0",
    "var/lib/nvpmodel/status": "pmode:0002",
    "etc/nvpmodel.conf": "< POWER_MODEL ID=0 NAME=15W >\n< POWER_MODEL ID=2 NAME=MAXN_SUPER >",
    "sys/devices/system/cpu/cpufreq/policy0/scaling_cur_freq": 1728000,
    "sys/class/devfreq/17000000.gpu/cur_freq": 1020000000,
    "sys/class/thermal/thermal_zone0/temp": 51500,
    "sys/class/thermal/thermal_zone1/temp": "",
    "sys/class/thermal/cooling_device0/type": "pwm-fan",
    "sys/class/thermal/cooling_device0/cur_state": 2,
    "sys/class/hwmon/hwmon3/oc3_event_cnt": 7,
    **{
        f"sys/class/hwmon/hwmon1/in{n}_label": rail for n, rail in enumerate(["VDD_IN", "VDD_CPU_GPU_CV", "VDD_SOC"], 1)
    },
    **{f"sys/class/hwmon/hwmon1/in{n}_input": 5000 for n in (1, 2, 3)},
    **{f"sys/class/hwmon/hwmon1/curr{n}_input": 1500 // n for n in (1, 2, 3)},
}


def record_conditions(sensors, during_sampling=lambda: None):
    monitor = SensorMonitor(sensors)
    with monitor.sample_sensors() as is_recording:
        is_recording.set()
        during_sampling()
    return monitor.get_conditions()


def test_jetson_sensors_are_read_from_a_fake_sysfs(tmp_path):
    write_files(tmp_path, ORIN_NANO)
    sensors = BoardSensors(tmp_path)
    assert (sensors.describe_board().model, sensors.describe_board().power_mode) == (
        "NVIDIA Jetson Orin Nano Developer Kit",
        "MAXN_SUPER",
    )
    assert sensors.read().model_dump() == {"cpu_mhz": 1728, "gpu_mhz": 1020, "temperature_c": 51.5, "power_w": 7.5}
    assert record_conditions(sensors).throttled == []  # earlier events and an active fan are not throttling
    assert record_conditions(
        sensors, lambda: write_files(tmp_path, {"sys/class/hwmon/hwmon3/oc3_event_cnt": 9})
    ).throttled == ["over-current"]


def test_pi_sensors_are_read_from_a_fake_vcgencmd(tmp_path, monkeypatch):
    rails = " VDD_CORE_A current(7)=2.00000000A\n VDD_CORE_V volt(15)=0.80000000V\n EXT5V_V volt(24)=5.10000000V"
    write_files(
        tmp_path,
        {
            "vcgencmd": f'#!/bin/sh\n/bin/cat "{tmp_path}/$1"',
            "pmic_read_adc": rails,
            "get_throttled": "throttled=0x10000",
        },
    )
    (tmp_path / "vcgencmd").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    idle_conditions = record_conditions(BoardSensors(tmp_path))
    assert (idle_conditions.mean_power_w, idle_conditions.throttled) == (1.6, [])
    throttled_conditions = record_conditions(
        BoardSensors(tmp_path), lambda: write_files(tmp_path, {"get_throttled": "throttled=0x50008"})
    )
    assert throttled_conditions.throttled == ["soft temperature limit", "throttled"]


def test_board_without_sensors_reports_none(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    conditions = record_conditions(BoardSensors(tmp_path))
    assert (conditions.throttled, conditions.mean_power_w) == (None, None)


def create_result(tmp_path, samples_ms, **overrides):
    write_files(tmp_path, ORIN_NANO)
    sensors = BoardSensors(tmp_path)
    series = [TimingSeries(name="inference", samples_ms=samples_ms)]
    fields = {
        "view": "stages",
        "started_at": "",
        "source": "a",
        "warmup": 0,
        "repeats": 2,
        "peak_rss_mb": 1,
        **overrides,
    }
    return BenchmarkResult(
        board=sensors.describe_board(), conditions=record_conditions(sensors), series=series, **fields
    )


@pytest.mark.parametrize("repeat_count", [2, 3, 10])
def test_confidence_interval_covers_the_true_median_in_95_percent_of_runs(repeat_count):
    rng = np.random.default_rng(repeat_count)
    samples_ms = 5 * np.exp(rng.normal(0, 0.05, (600, repeat_count, 1)) + rng.normal(0, 0.1, (600, repeat_count, 9)))
    intervals = np.array([TimingSeries(name="a", samples_ms=run.tolist()).p50_interval_ms for run in samples_ms])
    assert np.mean((intervals[:, 0] < 5) & (intervals[:, 1] > 5)) == pytest.approx(0.95, abs=0.03)


def test_speed_up_interval_ignores_drift_that_affects_both_backends():
    series = TimingSeries(name="a", samples_ms=[[1], [2], [4]])
    assert compute_speed_up(series, TimingSeries(name="b", samples_ms=[[3], [6], [12]])) == (3, (3, 3))


def test_saved_sweep_is_exported_and_plotted_without_measuring(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = create_result(tmp_path, [[1]], view="sweep", source="=cmd")
    result.series = [
        TimingSeries(name=backend, samples_ms=samples_ms, mode="gglog", size_px=(1000, 500), backend=backend)
        for backend, samples_ms in (("numba x1", [[2, 2, 50], [2, 2, 2]]), ("opencv x1", [[5], [5]]))
    ]
    result.conditions.other_cpu_cores = 0.9
    (tmp_path / "a.json").write_text(result.model_dump_json())
    output = invoke_cli("bench --load a.json --csv a.csv --plot-modes a.svg").output
    row = next(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    assert (row["megapixels_per_s"], row["speed_up"], row["source"]) == ("250.0", "2.5", "'=cmd")
    assert "Other processes used 0.90 cores" in output
    assert all(text in (tmp_path / "a.svg").read_text() for text in ("gglog", "1000x500", "DISTURBED"))


@pytest.mark.parametrize(("busy_s", "is_disturbed"), [(0, False), (5, True)])
def test_cpu_time_of_other_processes_marks_a_run_as_disturbed(tmp_path, monkeypatch, busy_s, is_disturbed):
    def advance_time():
        write_files(tmp_path, {"proc/stat": f"cpu  {100 + busy_s * os.sysconf('SC_CLK_TCK')} 0 0 9000 0 0 0 0 0 0"})
        monkeypatch.setattr(time, "monotonic", lambda monotonic=time.monotonic: monotonic() + 10)

    write_files(tmp_path, {"proc/stat": "cpu  100 0 0 900 0 0 0 0 0 0"})
    assert record_conditions(BoardSensors(tmp_path), advance_time).is_disturbed == is_disturbed


def test_energy_per_frame_is_mean_power_over_frame_rate(tmp_path):
    assert create_result(tmp_path, [[1]], frames_per_s=25).energy_per_frame_mj == 300


@pytest.mark.parametrize(
    ("after_ms", "verdict"),
    [([[5], [6]], "faster"), ([[14], [15]], "slower"), ([[11], [15]], "within noise"), ([[5]], "needs repeats")],
)
def test_a_change_counts_only_beyond_the_spread_of_the_repeats(tmp_path, after_ms, verdict):
    comparison = compare_results(create_result(tmp_path, [[10], [12]]), create_result(tmp_path, after_ms, source="b"))
    assert comparison["rows"][0]["verdict"] == verdict
    assert comparison["differences"] == {"source": ["a", "b"]}


def test_adapted_config_keeps_the_roi_length(machine):
    frame = Frame.from_image(np.zeros((720, 1280), np.uint8))
    adapted_camera = sources.adapt_config_to_frame(machine, frame).camera
    assert adapted_camera.camera_model.compute_span_mm(adapted_camera.roi) == pytest.approx(
        machine.camera.camera_model.compute_span_mm(machine.camera.roi)
    )
