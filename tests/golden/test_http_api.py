"""The panel's routes, JSON fields, metrics and journal events, on a loopback port."""

import json
import time
from contextlib import closing
from http.client import HTTPConnection
from math import inf

import pytest
from prometheus_client.parser import text_string_to_metric_families

from golden import internals

from .compare import as_key_set, assert_fields, assert_values
from .journal_files import read_events

TIMEOUT_S = 30


def wait_until(get_result):
    deadline_s = time.monotonic() + TIMEOUT_S
    while not (result := get_result()):
        assert time.monotonic() < deadline_s, f"The condition was still false after {TIMEOUT_S} s."
        time.sleep(0.05)
    return result


class PanelClient:
    def __init__(self, port):
        self.port = port

    def send_request(self, path, body=None):
        """GET `path`, or POST `body` to it, retrying while rate-limited. Return the status and the decoded body."""

        def try_request():
            with closing(HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT_S)) as connection:
                method, payload = ("GET", None) if body is None else ("POST", json.dumps(body))
                connection.request(method, path, payload, {"Content-Type": "application/json"})
                response = connection.getresponse()
                text = response.read().decode()
            is_json = text and "json" in response.headers["Content-Type"]
            return response.status != 429 and (response.status, json.loads(text) if is_json else text)

        return wait_until(try_request)

    def send_command(self, command, /, **body):
        status, state = self.send_request(f"/api/{command}", body)
        assert status == 200, state
        assert {"as_of_s", "state", "lot"} <= state.keys()

    def wait_for_json(self, path, predicate):
        def get_matching_body():
            body = self.send_request(path)[1]
            return body and predicate(body) and body

        return wait_until(get_matching_body)

    def describe_metrics(self):
        """Return each `edge_` sample's type and label names, and the values of the labels that enumerate."""
        metrics = {}
        for family in text_string_to_metric_families(self.send_request("/metrics")[1]):
            for sample in family.samples:
                if sample.name.startswith("edge_") or sample.name == "process_resident_memory_bytes":
                    metric = metrics.setdefault(sample.name, {"type": family.type, "labels": as_key_set(sample.labels)})
                    for label in sorted(sample.labels.keys() & {"state", "stage", "statistic", "reason", "name"}):
                        metric.setdefault(label, {})[sample.labels[label]] = True
        return metrics


@pytest.mark.parametrize("machine", ["belt", "hanger", "shelf"])
def test_state_view_health_and_metrics(machine, working_directory):
    def is_populated(state):
        """Return whether the arrays have elements. The simulated hanger line's second channel is always full."""
        stage_names = {stage["name"] for stage in state["stages"]}
        if machine == "shelf":
            return state["shelf"]["picks"] and {"tracking", "scheduling"} <= stage_names
        has_items = state["unsorted"] and state["warnings"] if machine == "hanger" else state["count"]
        return has_items and {"scheduling", "exposure_to_decision"} <= stage_names

    with internals.serve_panel(working_directory / f"{machine}.yaml") as line:
        client = PanelClient(line.port)
        client.send_command("start")
        view = client.wait_for_json("/api/view?plane=camera", lambda view: view["items"])
        assert_fields(f"http-view-{machine}", view)
        state = client.wait_for_json("/api/state", is_populated)
        assert_fields(f"http-state-{machine}", state)
        assert_values(f"http-metrics-{machine}", client.describe_metrics())
        status, health = client.send_request("/health")
        assert (status, health["ok"], health["state"], health["fault"]) == (200, True, "running", None)
        assert isinstance(health["warnings"], list)


def test_commands_faults_and_their_events(working_directory):
    with internals.serve_panel(working_directory / "belt.yaml") as line:
        client = PanelClient(line.port)
        assert client.send_request("/")[0] == 200
        client.send_command("fire", pin=11)
        client.send_command("lot", name="Farm 12")
        client.send_command("recipe", name="Coarse")
        client.send_command("speed", speed_mm_s=200)
        status, refusal = client.send_request("/api/speed", {"speed_mm_s": "fast"})
        assert (status, "error" in refusal) == (400, True)
        client.send_command("start")
        line.estop_intervals.append((0, inf))
        client.wait_for_json("/api/state", lambda state: state["fault"])
        status, health = client.send_request("/health")
        assert (status, health["ok"], health["state"], health["fault"]["name"]) == (503, False, "fault", "estop")
        assert_fields("http-health-fault", health)
        assert_values("http-metrics-fault", {"edge_fault": client.describe_metrics()["edge_fault"]})
        assert client.send_request("/api/start", {})[0] == 409
        line.estop_intervals.clear()
        wait_until(lambda: client.send_request("/api/reset", {})[0] == 200)
        client.wait_for_json("/api/state", lambda state: state["state"] == "stopped")
        client.send_command("start")
        client.wait_for_json("/api/state", lambda state: state["state"] == "running")
        client.send_command("stop")
        state = client.wait_for_json("/api/state", lambda state: state["state"] == "stopped")
        assert (state["lot"]["name"], state["recipe"], state["belt"]["set_mm_s"]) == ("Farm 12", "Coarse", 200)
    events = read_events(line.journal_path)
    kinds = ("test_fire", "new_lot", "recipe", "speed", "start", "stop", "fault", "reset")
    assert_fields("journal-panel-events", {kind: events[kind] for kind in kinds})
