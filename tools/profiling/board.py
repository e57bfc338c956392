"""Identify the board and sample its sensors during a benchmark. A missing sensor gives None, never an estimate."""

import os
import platform
import re
import shutil
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from statistics import fmean

import cv2

from .results import BoardConditions, BoardInfo, SensorReading

SAMPLE_INTERVAL_S = 0.25
MIN_CPU_WINDOW_S = 0.5  # the kernel counts CPU time in 10 ms ticks
LIBRARIES = ("edge-grader", "numpy", "numba", "llvmlite", "onnxruntime", "gpiozero", "simplejpeg")
# The module's total input rail if it has one (Orin Nano and NX), otherwise the rails that sum to it (AGX Orin).
JETSON_RAILS = (("VDD_IN",), ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"))
PI_THROTTLE_BITS = ("under-voltage", "clock capped", "throttled", "soft temperature limit")
PI_SINCE_BOOT_BIT = 16


class BoardSensors:
    """Reads procfs and sysfs under `root`, and `vcgencmd` on a Raspberry Pi."""

    def __init__(self, root: Path = Path("/")) -> None:
        self._root = root
        self._vcgencmd = shutil.which("vcgencmd")

    def describe_board(self) -> BoardInfo:
        cpu = re.search(r"model name\s*: (.*)", self._read_text("proc/cpuinfo"))
        versions = {"python": platform.python_version(), "opencv": cv2.__version__}
        for name in LIBRARIES:
            with suppress(metadata.PackageNotFoundError):
                versions[name] = metadata.version(name)
        return BoardInfo(
            model=self._read_text("proc/device-tree/model") or (cpu[1] if cpu else platform.processor() or "unknown"),
            system=f"{platform.system()} {platform.machine()}",
            kernel=platform.release(),
            cores=os.cpu_count() or 1,
            power_mode=self._read_power_mode(),
            governor=self._read_text("sys/devices/system/cpu/cpufreq/policy0/scaling_governor") or None,
            versions=versions,
        )

    def read(self) -> SensorReading:
        cpu_khz = self._read_numbers("sys/devices/system/cpu/cpufreq/policy*/scaling_cur_freq")
        gpu_hz = self._read_numbers("sys/class/devfreq/*.g[apv]*/cur_freq")
        millidegrees = self._read_numbers("sys/class/thermal/thermal_zone*/temp")
        return SensorReading(
            cpu_mhz=max(cpu_khz) / 1e3 if cpu_khz else None,
            gpu_mhz=max(gpu_hz) / 1e6 if gpu_hz else None,
            temperature_c=max(millidegrees) / 1e3 if millidegrees else None,
            power_w=self._read_jetson_power_w() or self._read_pi_power_w(),
        )

    def read_throttling(self) -> tuple[set[str], dict[str, float]]:
        """Return the active throttling causes and the event counter of each cause; both empty if unsupported."""
        active_causes: set[str] = set()
        counters: dict[str, float] = {}
        if flags := re.search(r"throttled=(0x\w+)", self._run_vcgencmd("get_throttled")):
            for bit, cause in enumerate(PI_THROTTLE_BITS):
                if int(flags[1], 16) >> bit & 1:
                    active_causes.add(cause)
                counters[cause] = float(int(flags[1], 16) >> (PI_SINCE_BOOT_BIT + bit) & 1)
        for cause, pattern in (
            ("over-current", "sys/class/hwmon/hwmon*/oc*_event_cnt"),
            ("overheating", "sys/devices/system/cpu/cpu*/thermal_throttle/core_throttle_count"),
        ):
            if counts := self._read_numbers(pattern):
                counters[cause] = sum(counts)
        for device in self._root.glob("sys/class/thermal/cooling_device*"):
            if self._read_text(device / "type").startswith(("cpufreq", "devfreq")):  # not fans
                counters.setdefault("overheating", 0)
                if self._read_text(device / "cur_state") not in ("", "0"):
                    active_causes.add("overheating")
        return active_causes, counters

    def read_other_cpu_s(self) -> float | None:
        """Return the CPU time since boot that other processes used, or that a hypervisor took from this machine."""
        if not (line := re.match(r"cpu +(.*)", self._read_text("proc/stat"))):
            return None
        user, nice, system, _idle, _iowait, _irq, _softirq, steal = map(int, line[1].split()[:8])
        own_s = sum(os.times()[:4])  # with the finished children, such as vcgencmd
        return (user + nice + system + steal) / os.sysconf("SC_CLK_TCK") - own_s

    def _read_power_mode(self) -> str | None:
        if not (number := re.search(r"pmode:(\d+)", self._read_text("var/lib/nvpmodel/status"))):
            return None
        name = re.search(rf"<\s*POWER_MODEL ID={int(number[1])} NAME=([^\s>]+)", self._read_text("etc/nvpmodel.conf"))
        return name[1] if name else f"mode {int(number[1])}"

    def _read_jetson_power_w(self) -> float | None:
        rails_w = {}
        for label in self._root.glob("sys/class/hwmon/hwmon*/in*_label"):
            channel = label.name.removeprefix("in").removesuffix("_label")
            with suppress(ValueError):
                millivolts, milliamps = (
                    float(self._read_text(label.with_name(f"{kind}{channel}_input"))) for kind in ("in", "curr")
                )
                rails_w[self._read_text(label)] = millivolts * milliamps / 1e6
        return next(
            (sum(rails_w[rail] for rail in rails) for rails in JETSON_RAILS if rails_w.keys() >= set(rails)), None
        )

    def _read_pi_power_w(self) -> float | None:
        """Return the total power of a Pi 5's regulated rails, which excludes USB devices and regulator losses."""
        output = self._run_vcgencmd("pmic_read_adc")
        volts, amps = (dict(re.findall(rf"(\w+)_{unit} \w+\(\d+\)=([\d.]+)", output)) for unit in "VA")
        return sum(float(volts[rail]) * float(amps[rail]) for rail in volts.keys() & amps.keys()) or None

    def _run_vcgencmd(self, command: str) -> str:
        if self._vcgencmd:
            with suppress(OSError, subprocess.TimeoutExpired):
                return subprocess.run([self._vcgencmd, command], capture_output=True, text=True, timeout=2).stdout
        return ""

    def _read_numbers(self, pattern: str) -> list[float]:
        return [float(text) for text in map(self._read_text, self._root.glob(pattern)) if text.lstrip("-").isdigit()]

    def _read_text(self, path: str | Path) -> str:
        """Return the stripped content of `path` under the root, or "" if it is unreadable."""
        try:
            # An unbuffered read returns None on EAGAIN, which a Jetson's powered-down thermal zones report.
            with (self._root / path).open("rb", buffering=0) as file:
                return (file.read(1 << 16) or b"").decode(errors="replace").strip("\0\n ")
        except OSError:
            return ""


class SensorMonitor:
    """Samples the board's sensors during each `sample_sensors` block."""

    def __init__(self, sensors: BoardSensors) -> None:
        self._sensors = sensors
        self._readings: list[SensorReading] = []
        self._causes: set[str] = set()
        self._initial_counters = sensors.read_throttling()[1]
        self._idle_power_w = sensors.read().power_w
        self._other_cpu_s = 0.0
        self._cpu_window_s = 0.0

    @contextmanager
    def sample_sensors(self) -> Iterator[threading.Event]:
        """Sample on a background thread. Recording starts when the yielded event is set, to exclude warm-up."""
        is_recording, stop_event = threading.Event(), threading.Event()

        def run_sampler() -> None:
            while True:
                is_last = stop_event.wait(SAMPLE_INTERVAL_S)
                if is_recording.is_set():
                    self._readings.append(self._sensors.read())
                    self._causes |= self._sensors.read_throttling()[0]
                if is_last:
                    return

        thread = threading.Thread(target=run_sampler, name="sensors", daemon=True)
        started_s = time.monotonic()
        initial_cpu_s = self._sensors.read_other_cpu_s()
        thread.start()
        try:
            yield is_recording
        finally:
            stop_event.set()
            thread.join()
            final_cpu_s = self._sensors.read_other_cpu_s()
            if initial_cpu_s is not None and final_cpu_s is not None:
                self._other_cpu_s += final_cpu_s - initial_cpu_s
                self._cpu_window_s += time.monotonic() - started_s

    def get_conditions(self) -> BoardConditions:
        """Return the readings, mean power and throttling causes recorded so far."""
        counters = self._sensors.read_throttling()[1]
        incremented_causes = {
            cause for cause, count in counters.items() if count > self._initial_counters.get(cause, count)
        }
        powers_w = [reading.power_w for reading in self._readings if reading.power_w]
        has_cpu_window = self._cpu_window_s >= MIN_CPU_WINDOW_S
        return BoardConditions(
            other_cpu_cores=round(max(self._other_cpu_s, 0) / self._cpu_window_s, 2) if has_cpu_window else None,
            throttled=sorted(self._causes | incremented_causes) if counters or self._causes else None,
            idle_power_w=self._idle_power_w,
            mean_power_w=fmean(powers_w) if powers_w else None,
            readings=self._readings,
        )
