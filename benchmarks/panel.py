"""Measure what the panel, a polling PLC, MQTT and a busy core cost the fast belt, at 10,800 items a minute.

Usage: python benchmarks/panel.py [SECONDS] [SEED] [LOADS ...], where each LOADS is a run: `none`, `all`, or some of
panel,plc,mqtt,busy. It prints a row of JSON for each run. It needs Mosquitto, and permission for real-time priority.
"""

import json
import logging
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

from pymodbus import ModbusException
from pymodbus.client import ModbusTcpClient

from edge.core.realtime_policy import NICENESS

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.servers import find_free_port, run_mosquitto

LOADS = ("panel", "plc", "mqtt", "busy")
PLANES = ("camera", "camera", "camera", "rebuilt")  # one per active viewer
PLC_SCAN_S = 0.02
DRAIN_TIMEOUT_S = 15
PRINTED_KEYS = ("interrupted", "fed", "right_bin", "late", "items_per_min", "valve_error_ms_p99", "peak_rss_mb")


def run_viewer(port, plane, image_numbers):
    """Poll as the page does: an image ten times per second, and the state twice per second."""
    with closing(HTTPConnection("127.0.0.1", port)) as connection, suppress(OSError, HTTPException):

        def fetch(path):
            connection.request("GET", path)
            return connection.getresponse().read()

        after = ""
        started_s = time.monotonic()
        for tick in range(sys.maxsize):
            if tick % 5 == 0:
                fetch("/api/state")
            view = json.loads(fetch(f"/api/view?plane={plane}&after={after}") or "{}")
            if "number" in view:  # not if there is no new image, or the request was rate limited
                after = view["number"]
                image_numbers.append(after)
            time.sleep(max(started_s + (tick + 1) / 10 - time.monotonic(), 0))


def run_stalled_viewer(port, stop_event):
    """Request images without reading the responses, which fills the socket buffers within seconds."""
    with socket.socket() as connection, suppress(OSError):
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.connect(("127.0.0.1", port))
        while not stop_event.wait(0.04):
            connection.sendall(b"GET /api/view HTTP/1.1\r\nHost: localhost\r\n\r\n")


def read_cpu_time_s(pid):
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def run_plc(port, lead_times_ms):
    """On each scan, read the status and the item queue, and write the heartbeat and the acknowledgement."""
    with suppress(OSError, ModbusException), ModbusTcpClient("127.0.0.1", port=port, retries=0) as client:
        sequence_number = 0
        started_s = time.monotonic()
        for scan in range(sys.maxsize):
            client.read_input_registers(0, count=26)
            registers = client.read_input_registers(100, count=125).registers
            for start in range(5, 125, 12):
                if registers[start]:
                    sequence_number = registers[start]
                    lead_times_ms.append(registers[start + 7])
            client.write_registers(2, [scan & 0xFFFF, sequence_number])
            time.sleep(max(started_s + (scan + 1) * PLC_SCAN_S - time.monotonic(), 0))


def raise_camera_priority(pid):
    """Give the simulated camera the line's priority. It stands for hardware, which a busy core does not slow."""
    for child_pid in subprocess.check_output(["pgrep", "--parent", str(pid)]).split():
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, int(child_pid), NICENESS)


def start_thread(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()


def start_process(resources, command, **options):
    process = resources.enter_context(subprocess.Popen(command, **options))
    resources.callback(process.kill)
    return process


def read_stderr_until(process, prefix):
    """Return the last word of the next line that starts with `prefix`."""
    for text in process.stderr:
        if text.startswith(prefix):
            return text.split()[-1]
        print(text, end="", file=sys.stderr)
    sys.exit("The line did not start.")


def measure_run(seconds, seed, loads, directory, resources):
    """Run one simulation, and return its score, its CPU load and what each client received."""
    journal_path, items_path = directory / "journal.sqlite", directory / "items.jsonl"
    command = [sys.executable, "-m", "edge.tools", "simulate", "sim-belt-fast", "--rate", "10800", "--realtime"]
    command += ["--json", "--seconds", str(seconds), "--seed", str(seed), "--journal", str(journal_path)]
    command += ["--panel", "--port", "0"] if "panel" in loads else []
    command += ["--modbus", "0"] if "plc" in loads else []
    if "mqtt" in loads:
        port = find_free_port()
        resources.enter_context(run_mosquitto(directory, port))
        subscriber = ["mosquitto_sub", "-h", "127.0.0.1", "-p", str(port), "-t", "simulated/+/+/item"]
        start_process(resources, subscriber, stdout=resources.enter_context(items_path.open("w")))
        command += ["--mqtt", f"127.0.0.1:{port}"]
    process = start_process(resources, command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    while not journal_path.exists() and process.poll() is None:  # created just before the line starts
        time.sleep(0.05)
    if process.poll() is None:
        raise_camera_priority(process.pid)
    image_numbers, lead_times_ms = [], []
    if "busy" in loads:
        start_process(resources, [sys.executable, "-c", "while True: pass"])
    if "panel" in loads:
        port = urlsplit(read_stderr_until(process, "The panel")).port
        stop_event = threading.Event()
        resources.callback(stop_event.set)
        start_thread(run_stalled_viewer, port, stop_event)
        for plane in PLANES:
            start_thread(run_viewer, port, plane, image_numbers)
    if "plc" in loads:
        start_thread(run_plc, int(read_stderr_until(process, "Modbus TCP")), lead_times_ms)
    time.sleep(2)  # until the belt is at speed
    before_s = read_cpu_time_s(process.pid)
    before_count = len(image_numbers)
    span_s = seconds - 2
    time.sleep(span_s)
    row = {
        "cpu_pct": round(100 * (read_cpu_time_s(process.pid) - before_s) / span_s, 1),
        "images_per_viewer_s": round((len(image_numbers) - before_count) / len(PLANES) / span_s, 1),
    }
    try:
        process.wait(DRAIN_TIMEOUT_S)
    except subprocess.TimeoutExpired:  # a faulted line waits for its reset, and reports the fault when it is closed
        process.terminate()
    score = json.loads(process.communicate()[0])
    if "error" in score:
        sys.exit(score["error"])
    if "plc" in loads:
        row |= {"plc_items": len(lead_times_ms), "plc_min_lead_ms": min(lead_times_ms, default=None)}
    if "mqtt" in loads:
        row["mqtt_items"] = len({json.loads(text)["number"] for text in items_path.read_text().splitlines()})
    return {key: score[key] for key in PRINTED_KEYS} | row


def main(seconds=20, seed=0, *cases):
    logging.getLogger("pymodbus").setLevel(logging.CRITICAL)  # it logs the end of each run as an error
    for case in cases or ("none", "all"):
        loads = {"none": (), "all": LOADS}.get(case, case.split(","))
        if unknown_loads := set(loads) - set(LOADS):
            sys.exit(f"There is no load {unknown_loads.pop()}. Use none, all, or some of: {','.join(LOADS)}.")
        with TemporaryDirectory() as directory, ExitStack() as resources:
            row = measure_run(int(seconds), int(seed), loads, Path(directory), resources)
        print(json.dumps({"loads": case, "seed": int(seed), **row}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
