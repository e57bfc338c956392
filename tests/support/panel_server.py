"""A simulated line with its real panel on loopback. The clock is virtual, so a busy computer cannot fault it."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from math import inf
from urllib.parse import urlsplit

from edge.config.bundled import get_bundled_configs
from edge.config.load import load_machine
from edge.config.schema import ShelfMachine
from edge.core.errors import MachineFault
from edge.core.timing import StageTimers
from edge.inference import loading
from edge.integrations.panel.server import PanelServer
from edge.journal.database import open_journal
from edge.runtime.service import LineService
from edge.sim import run as sim
from edge.sim import shelf_run
from edge.sim.shelf_plant import ShelfPlant
from edge.sim.troubles import Troubles

OPERATOR_TOKEN, READ_ONLY_TOKEN = "c0rrect-horse-battery-staple", "for-monitoring-and-no-more"
EXTRA_CONFIG_YAML = """
safety: {estop_pin: 38, stop_pin: 40}
recipes:
  - name: Coarse
    grades: [{name: S, under_mm: 40}, {name: L, from_mm: 40}]
"""


def write_config(directory, name="sim-belt", extra_yaml=EXTRA_CONFIG_YAML, name_replacements=None):
    """Write a bundled config, with `extra_yaml` in place of its recipes, and a token file. Return its path."""
    before_recipes, _, rest = get_bundled_configs()[name].read_text().partition("\nrecipes:")
    text = before_recipes + "\n\n" + rest.partition("\n\n")[2] + extra_yaml
    for old, new in (name_replacements or {}).items():
        text = text.replace(f": {old},", f": {json.dumps(new)},")
    (directory / "token").write_text(f"{OPERATOR_TOKEN}\n{READ_ONLY_TOKEN}\n")
    (directory / "line.yaml").write_text(text)
    return directory / "line.yaml"


def wait_until(condition, timeout_s=30):
    deadline_s = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline_s, f"the condition was still false after {timeout_s} s"
        time.sleep(0.02)
    return result


class PanelHarness:
    def __init__(self, config, directory):
        self.config = config
        self.journal_path = directory / "journal.sqlite"
        self.stages = StageTimers()
        self.detector = loading.open_detector(config, self.stages)
        self.panel = PanelServer("test line", config, self.detector, port=0)
        self.url = self.panel.url
        self.port = urlsplit(self.url).port
        self.token = config.panel.token_file and OPERATOR_TOKEN
        self.estop_intervals, self.stop_button_intervals, self.pin_changes = [], [], []
        self.full_channels = {2: [(0, inf)]}
        self.context = None
        self.stop_event = threading.Event()

    def run_line(self, time_scale):
        self.time_scale = time_scale

        def drive(line, _):
            service = LineService(line, self.config, self.stages)
            with closing(service), self.panel.serve_line(service) as self.context:
                line.run(lambda: self.stop_event.wait(0.05 / self.time_scale))

        options = {"detector": self.detector, "stages": self.stages, "drive": drive}
        with closing(self.panel), suppress(MachineFault):
            if isinstance(self.config, ShelfMachine):
                self.plant = ShelfPlant(self.config, 0.1)
                shelf_run.simulate_shelf(self.config, self.plant, self.journal_path, **options)
            else:
                troubles = Troubles(
                    self.estop_intervals, stop_button=self.stop_button_intervals, full_channels=self.full_channels
                )
                self.plant = sim.make_plant(self.config, 120, troubles=troubles, lead_in=False)
                apply_pin_change = self.plant.apply_pin_change

                def record_pin_change(change):
                    self.pin_changes.append(change)
                    return apply_pin_change(change)

                self.plant.apply_pin_change = record_pin_change
                sim.simulate(self.config, self.plant, journal_path=self.journal_path, **options)

    def set_full_channels(self, numbers):
        self.full_channels.update({number: [(0, inf)] if number in numbers else [] for number in range(1, 6)})

    def send_request(self, method, path, body=None, **headers):
        """Return the response's status, body and headers. A request header whose value is None is omitted."""
        default_headers = {"Content_Type": "application/json", "Authorization": self.token and f"Bearer {self.token}"}
        headers = {
            name.replace("_", "-"): value for name, value in (default_headers | headers).items() if value is not None
        }
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=30)) as connection:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            content = response.read()
        is_json = content and "json" in response.headers["Content-Type"]
        return response.status, json.loads(content) if is_json else content.decode(), response.headers

    def get_body(self, path):
        """Return the body of a GET request, retrying while it is rate limited."""
        while (response := self.send_request("GET", path))[0] == 429:
            pass
        return response[1]

    def get_status(self):
        return self.get_body("/api/state")

    def send_command(self, command, /, **fields):
        """Return the HTTP status and the error message, which is None on success."""
        while (response := self.send_request("POST", f"/api/{command}", json.dumps(fields)))[0] == 429:
            pass
        return response[0], response[1].get("error")

    def stop_and_wait(self):
        assert self.send_command("stop") == (200, None)
        wait_until(lambda: self.get_status()["state"] == "stopped")
        coils = self.context.line.control_loop.coils.values()
        # A coil that is on at the stop switches off on its timer, which records its item's outcome.
        wait_until(lambda: not any(coil.is_on for coil in coils))
        settled_s = self.context.line.clock()
        wait_until(lambda: self.context.line.clock() > settled_s)

    def query_rows(self, query):
        with closing(open_journal(self.journal_path)) as journal:
            return [tuple(row) for row in journal.execute(query)]

    def read_events(self):
        return [
            (kind, json.loads(detail))
            for kind, detail in self.query_rows("SELECT kind, detail FROM events ORDER BY id")
        ]


@contextmanager
def serve_panel(config_path, time_scale=4):
    """Yield the harness of a stopped line, whose clock runs at most `time_scale` times faster than real time."""
    harness = PanelHarness(load_machine(config_path), config_path.parent)
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(harness.run_line, time_scale)
        try:
            wait_until(lambda: harness.context or future.done(), 120)
            assert harness.context, future.result()
            yield harness
        finally:
            harness.stop_event.set()
            future.result()
