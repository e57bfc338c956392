"""Record a line's memory and CPU time during a shift on the virtual clock. Exits 1 if either grows.

The real line runs the network on rendered frames. The plant's items are generated before the first reading, its record
of valve edges is subtracted from the heap size, and the run is scored after the last reading. Times are thread CPU
times, so other processes have little effect. Requires Linux and glibc 2.33.
"""

import argparse
import ctypes
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from edge.config.load import changed, load_moving_machine
from edge.core.timing import StageTimer, StageTimers
from edge.sim import run as sim
from edge.tools.common.memory import get_rss_mb

READING_COUNT = 8
DRAIN_INTERVAL_S = 10
MAX_HEAP_GROWTH_MB = 1.0
MAX_RSS_GROWTH_MB = 5.0
MAX_OBJECT_GROWTH = 0.01
MAX_SLOWDOWN = 1.25
BIN_EDGES_S = np.geomspace(1e-6, 10, 1600)  # 1% bins; a histogram's size does not depend on the run's length
STAGE_GROUPS = {
    "cycle": ("reconstruction", "inference", "decoding", "measurement", "tracking"),
    "control": ("scheduling",),
    "journal": ("journal",),
}


class CpuStageTimer(StageTimer):
    def __enter__(self):
        self._started_s = time.thread_time()

    def __exit__(self, *_):
        self.samples_s.append(time.thread_time() - self._started_s)


class MallocInfo(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in ("arena", "a", "b", "c", "mapped", "d", "e", "used", "f", "g")]


def get_heap_mb(plant):
    """Return the heap in use. The resident size would hide a leak while it fills memory freed after start-up."""
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = MallocInfo
    heap = mallinfo()
    return (heap.used + heap.mapped - sum(map(sys.getsizeof, plant.coil_edge_times_s.values()))) / 1e6


class ShiftMonitor:
    """Drives the line and takes the readings. It also wraps the journal's task in order to time it."""

    def __init__(self, plant, seconds, leak_bytes):
        self.plant = plant
        self.period_s = seconds / READING_COUNT
        self.leak_bytes = leak_bytes
        self.leaked = []
        self.stages = StageTimers(max_samples=None, timer_type=CpuStageTimer)
        self.readings = []
        self.stages.journal = CpuStageTimer(None)
        self.histograms = {group: np.zeros(len(BIN_EDGES_S) + 1, int) for group in STAGE_GROUPS}

    def drive(self, line, is_finished):
        self.journal = line.journal
        line.tasks["journal"] = self
        line.interlock.submit_request("start", "simulator")
        with line.run_tasks():
            while len(self.readings) < READING_COUNT and line.wait(min(DRAIN_INTERVAL_S, self.period_s)):
                self.drain_samples()
                if line.clock() >= self.period_s * (len(self.readings) + 1):
                    self.record_reading(line)
            while line.wait(0.5) and not is_finished():
                pass

    def step(self, now_s):
        with self.stages.journal:
            return self.journal.step(now_s)

    def drain_samples(self):
        """Move the timers' samples into the histograms."""
        stages = self.stages.get_timers_by_name()
        for group, names in STAGE_GROUPS.items():
            durations_s = [
                sum(stage_times_s)
                for stage_times_s in zip(*filter(None, (stages[name].samples_s for name in names)), strict=False)
            ]
            np.add.at(self.histograms[group], np.searchsorted(BIN_EDGES_S, durations_s), 1)
        self.leaked += [bytes(self.leak_bytes) for _ in stages["inference"].samples_s if self.leak_bytes]
        for stage in stages.values():
            stage.samples_s.clear()

    def record_reading(self, line):
        reading = {
            "hour": line.clock() / 3600,
            "items": line.outcome_counts.total(),
            "cycles": self.histograms["cycle"].sum(),
            "resident MB": get_rss_mb(),
            "heap MB": get_heap_mb(self.plant),
            "Python blocks": sys.getallocatedblocks(),
            "open files": len(list(Path("/proc/self/fd").iterdir())),
            "journal MB": line.journal.path.stat().st_size / 1e6,
        }
        for group, histogram in self.histograms.items():
            ranks = np.searchsorted(histogram.cumsum(), np.array([0.5, 0.99]) * histogram.sum())
            reading[f"{group} p50 ms"], reading[f"{group} p99 ms"] = 1000 * BIN_EDGES_S[ranks]
            histogram[:] = 0
        if not self.readings:
            print("|", " | ".join(reading), "|\n" + "|---" * len(reading) + "|")
        cells = (f"{value:.4g}" if isinstance(value, float) else f"{value:,}" for value in reading.values())
        print("|", " | ".join(cells), "|", flush=True)
        self.readings.append(reading)


def list_growing_metrics(readings):
    """Return the metrics whose mean in the last quarter exceeds its limit relative to the first quarter."""
    early, late = (
        {key: np.mean([row[key] for row in rows]) for key in rows[0]} for rows in (readings[:2], readings[-2:])
    )
    limits = {
        "resident MB": early["resident MB"] + MAX_RSS_GROWTH_MB,
        "heap MB": early["heap MB"] + MAX_HEAP_GROWTH_MB,
        "Python blocks": early["Python blocks"] * (1 + MAX_OBJECT_GROWTH),
        "open files": early["open files"],
        **{f"{group} p50 ms": early[f"{group} p50 ms"] * MAX_SLOWDOWN for group in STAGE_GROUPS},
    }
    return [key for key, limit in limits.items() if late[key] > limit]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", nargs="?", default="sim-belt")
    parser.add_argument("--hours", type=float, default=8)
    parser.add_argument("--speed", type=float, metavar="MM_S", help="belt speed (default: the config's)")
    parser.add_argument("--journal", type=Path, help="keep the journal at this path")
    parser.add_argument("--leak", type=int, default=0, metavar="BYTES", help="leak per cycle, to verify the check")
    options = parser.parse_args()
    cv2.setNumThreads(1)
    config = load_moving_machine(options.config)
    config = changed(config, belt={"speed_mm_s": options.speed or config.belt.speed_mm_s}, model={"threads": 1})
    plant = sim.make_plant(config, 3600 * options.hours)
    monitor = ShiftMonitor(plant, 3600 * options.hours, options.leak)
    with TemporaryDirectory() as directory:
        journal = options.journal or Path(directory) / "shift.sqlite"
        score = sim.simulate(config, plant, journal_path=journal, stages=monitor.stages, drive=monitor.drive).score
    print(f"\n{options.config} at {config.belt.speed_mm_s:g} mm/s, in {time.process_time():.0f} s of CPU: {score}")
    growing_metrics = list_growing_metrics(monitor.readings)
    sys.exit(f"Grew: {', '.join(growing_metrics)}" if growing_metrics else 0)


if __name__ == "__main__":
    main()
