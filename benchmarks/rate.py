"""Benchmark the lines in real time: rate targets, a CPU-starved vision loop, and the fast belt's maximum rate.

python benchmarks/rate.py [targets] [starved] [breaking], on an idle machine. Each run is a separate process.
"""

import json
import multiprocessing
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict

import cv2
import numpy as np

from edge.config.load import changed, load_machine
from edge.core.timing import StageTimers
from edge.inference import loading
from edge.sim import run as sim
from edge.tools.common.memory import get_peak_rss_mb

PRINTED_KEYS = (
    "fed",
    "items_per_min",
    "right_bin_pct",
    "strict_right_bin_pct",
    "diameter_error_pct",
    "valve_error_ms_p99",
    "peak_rss_mb",
)
# Config, feed rate, minimum items per minute, minimum right_bin_pct, maximum diameter_error_pct.
TARGETS = (
    ("sim-belt-fast", 10_800, 10_667, 99.5, 0.54),
    ("sim-belt", 1100, 1067, 99, 1.08),
    ("sim-hanger", 275, 270, 99.5, 1.08),
)
OVERLOAD_RATES = (18_000, 22_000, 26_000, 34_000)


class SlowDetector:
    """Wraps a detector, and runs each inference ten times."""

    def __init__(self, detector):
        self._detector = detector
        self.class_names = detector.class_names
        self.min_score = detector.min_score

    def detect_objects(self, *args, **kwargs):
        return [self._detector.detect_objects(*args, **kwargs) for _ in range(10)][-1]


def print_score(label, score):
    extra = {key: score[key] for key in ("unsorted", "phantom", "missed", "unseen_belt_mm", "look_ms") if key in score}
    print(f"{label}: " + ", ".join(f"{key} {score[key]}" for key in PRINTED_KEYS), extra, flush=True)


def run_simulate_command(name, rate, seed=0, seconds=30):
    flags = f"{name} --rate {rate} --seed {seed} --seconds {seconds} --realtime --json".split()
    return json.loads(subprocess.check_output([sys.executable, "-m", "edge.tools", "simulate", *flags]))


def _simulate_fast_belt(rate, seconds, slow_model, gate_offset_mm):
    cv2.setNumThreads(1)
    config = load_machine("sim-belt-fast")
    stages = StageTimers()
    gates = tuple(gate.model_copy(update={"distance_mm": gate.distance_mm + gate_offset_mm}) for gate in config.gates)
    config = sim.configure_for_rate(changed(config.model_copy(update={"gates": gates})), rate)
    detector = loading.open_detector(config, stages)
    plant = sim.make_plant(config, seconds, 0, rate)
    start_cpu_s = time.process_time()
    detector = SlowDetector(detector) if slow_model else detector
    score = sim.simulate(config, plant, realtime=True, detector=detector, stages=stages).score
    cycle_cpu_ms = 1000 * (time.process_time() - start_cpu_s) / len(stages.tracking.samples_s)
    return asdict(score) | {"peak_rss_mb": get_peak_rss_mb(), "look_ms": float(np.round(cycle_cpu_ms, 1))}


def run_fast_belt(rate, seconds, *, slow_model=False, gate_offset_mm=0):
    """Simulate the fast belt in a new process, and return its score."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(_simulate_fast_belt, rate, seconds, slow_model, gate_offset_mm).result()


def check_targets():
    """Yield whether each run of `TARGETS` meets its limits."""
    for name, rate, min_rate, min_right_bin_pct, max_error_pct in TARGETS:
        for seed in range(3):
            print_score(f"{name}, seed {seed}", score := run_simulate_command(name, rate, seed))
            yield (
                score["items_per_min"] >= min_rate
                and score["right_bin_pct"] >= min_right_bin_pct
                and score["diameter_error_pct"] <= max_error_pct
                and score["valve_error_ms_p99"] <= 1
                and score["peak_rss_mb"] < 350
            )


def check_cpu_starvation():
    """Yield whether sorting stays accurate with a slow model, and with a competing process."""
    print_score("a model ten times slower", score := run_fast_belt(10_800, 10, slow_model=True))
    yield score["right_bin_pct"] >= 99.5
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy_process:
        try:
            print_score("a busy core", score := run_simulate_command("sim-belt-fast", 10_800, seconds=20))
        finally:
            busy_process.kill()
    yield score["right_bin_pct"] >= 99.5


def measure_overload():
    """Print the scores at `OVERLOAD_RATES`, with the gates 1 m further so that config validation is not the limit."""
    for rate in OVERLOAD_RATES:
        score = run_fast_belt(rate, 10, gate_offset_mm=1000)
        print_score(f"{rate} a minute, at {score['belt_speed_mm_s']:.0f} mm/s", score)
    return ()


if __name__ == "__main__":
    sections = {"targets": check_targets, "starved": check_cpu_starvation, "breaking": measure_overload}
    selected = [sections[name] for name in sys.argv[1:] or sections]
    results = [result for run_section in selected for result in run_section()]
    sys.exit(not all(results))
