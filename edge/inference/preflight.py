"""onnxruntime can abort the process on Arm while CPU cores are offline. An abort cannot be caught in-process."""

import platform
import signal
import subprocess
import sys
from pathlib import Path

from edge.core.errors import InputError

CPU_DIRECTORY = Path("/sys/devices/system/cpu")
CRASH_SIGNALS = (signal.SIGABRT, signal.SIGILL, signal.SIGSEGV)
# Some versions abort on import, others on creating a session. The wheel includes this example model.
PROBE_SCRIPT = """
import resource
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
import onnxruntime, onnxruntime.datasets
onnxruntime.InferenceSession(onnxruntime.datasets.get_example("sigmoid.onnx"), providers=["CPUExecutionProvider"])
"""


def check_onnxruntime_loads() -> None:
    """Loads onnxruntime in a child process, only on Arm with offline cores. Raises InputError if the child crashes."""
    if platform.machine() != "aarch64":
        return
    try:
        online_cpus, present_cpus = ((CPU_DIRECTORY / name).read_text().strip() for name in ("online", "present"))
    except OSError:
        return
    if online_cpus == present_cpus:
        return
    probe = subprocess.run([sys.executable, "-c", PROBE_SCRIPT], stdin=subprocess.DEVNULL, capture_output=True)
    if -probe.returncode in CRASH_SIGNALS:
        raise InputError(
            f"onnxruntime crashes with {signal.Signals(-probe.returncode).name} on this board, where only CPUs "
            f"{online_cpus} of {present_cpus} are online. Bring every core online: on a Jetson, select a power mode "
            "that uses them all, such as `sudo nvpmodel -m 0`, and reboot."
        )
