"""The alert rules and the dashboard, against promtool and a real Prometheus. Run with `make test-plant`."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from urllib.parse import urlencode

import pytest
import yaml

if not os.environ.get("EDGE_PLANT_TESTS"):
    pytest.skip("these need Prometheus: make test-plant", allow_module_level=True)

from edge.core.errors import MachineFault
from support.panel_server import serve_panel, wait_until, write_config
from support.servers import find_free_port, run_server

RUNNING = {'edge_state{state="running"}': "1x60"}
HEALTHY_SERIES = {
    **RUNNING,
    "up": "1x60",
    "edge_lot": "1x60",
    'edge_sorted_items_total{grade="M"}': "0+1000x60",
    'edge_unsorted_items_total{reason="late"}': "0+40x60",
    "edge_belt_fastest_meters_per_second": "0.5x60",
    "edge_belt_set_meters_per_second": "0.4x60",
    "edge_unseen_belt_meters_total": "2x60",
    'edge_channel_full{channel="2"}': "0x60",
    "edge_pick_list_stale": "0x60",
    "edge_journal_free_bytes": "2e9x60",
    "edge_warnings": "0x60",
}
IDLE = {'edge_sorted_items_total{grade="M"}': "5x60", 'edge_unsorted_items_total{reason="late"}': "0x60"}
CHANGES_BY_ALERT = {
    "EdgeLineDown": {"up": "1x5 0x55", "edge_lot": "1x5 stale"},
    "EdgeLineFault": {'edge_fault{name="estop"}': "1x60"},
    "EdgeUnsortedShareHigh": {'edge_unsorted_items_total{reason="late"}': "0+60x60"},
    "EdgeNoItems": IDLE,
    "EdgeVisionTooSlow": {"edge_belt_fastest_meters_per_second": "0.3x60"},
    "EdgeBeltUnseen": {"edge_unseen_belt_meters_total": "0+0.1x60"},
    "EdgeChannelFull": {'edge_channel_full{channel="2"}': "1x60"},
    "EdgePickListStale": {"edge_pick_list_stale": "1x60"},
    "EdgeJournalDiskLow": {"edge_journal_free_bytes": "5e8x60"},
    "EdgeLineWarning": {"edge_warnings": "1x60"},
}


def print_monitoring_file(name):
    return subprocess.check_output([sys.executable, "-m", "edge.tools", "monitoring", name], text=True)


@pytest.fixture(scope="module")
def rules_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("rules") / "alerts.yaml"
    path.write_text(print_monitoring_file("alerts"))
    return path


def list_rules(rules_path):
    return yaml.safe_load(rules_path.read_text())["groups"][0]["rules"]


def create_rule_test(changes, alert):
    expected = [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else []
    query = 'count by (alertname) (ALERTS{alertstate="firing"})'
    return {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in (HEALTHY_SERIES | changes).items()],
        "promql_expr_test": [{"expr": query, "eval_time": "30m", "exp_samples": expected}],
    }


def test_each_alert_fires_on_its_own_condition_only(rules_path, tmp_path):
    assert [rule["alert"] for rule in list_rules(rules_path)] == list(CHANGES_BY_ALERT)
    stopped_line = IDLE | CHANGES_BY_ALERT["EdgeVisionTooSlow"] | {'edge_state{state="running"}': "0x60"}
    tests = [create_rule_test(changes, None) for changes in ({}, stopped_line, {'up{job="other"}': "0x60"})]
    tests += [create_rule_test(changes, alert) for alert, changes in CHANGES_BY_ALERT.items()]
    (tmp_path / "tests.yaml").write_text(yaml.safe_dump({"rule_files": [str(rules_path)], "tests": tests}))
    subprocess.run(["promtool", "check", "rules", rules_path], check=True)
    subprocess.run(["promtool", "test", "rules", tmp_path / "tests.yaml"], check=True)


def query_prometheus(port, expression):
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("GET", f"/api/v1/query?{urlencode({'query': expression})}")
        response = connection.getresponse()
        body = response.read()
    if response.status == 503:  # still starting
        return []
    assert response.status == 200, body
    return json.loads(body)["data"]["result"]


def test_prometheus_scrapes_three_lines_and_answers_every_panel(rules_path, tmp_path):
    with ExitStack() as resources:
        lines = []
        for name in ("sim-belt", "sim-hanger", "sim-shelf"):
            (tmp_path / name).mkdir()
            lines.append(resources.enter_context(serve_panel(write_config(tmp_path / name, name, ""), time_scale=1)))
            assert lines[-1].send_command("start") == (200, None)
        belt, hanger, shelf = instances = [f"127.0.0.1:{line.port}" for line in lines]
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(rules_path)],
            "scrape_configs": [{"job_name": "graders", "static_configs": [{"targets": instances}]}],
        }
        (tmp_path / "prometheus.yaml").write_text(yaml.safe_dump(config))
        port = find_free_port()
        command = ["prometheus", f"--config.file={tmp_path / 'prometheus.yaml'}"]
        command += [f"--storage.tsdb.path={tmp_path / 'data'}", f"--web.listen-address=127.0.0.1:{port}"]
        resources.enter_context(run_server(command, port, tmp_path / "prometheus.log"))

        def read_values(expression):
            expression = expression.replace("$instance", ".+").replace("$__rate_interval", "1m")
            results = query_prometheus(port, expression)
            return {result["metric"].get("instance"): float(result["value"][1]) for result in results}

        wait_until(lambda: len(read_values("rate(edge_sorted_items_total[1m]) > 0")) == 2, 120)
        lines[0].context.line.latch_fault(MachineFault("The belt slips.", "belt_slip"))
        alerts = 'ALERTS{alertname="EdgeLineFault", alertstate="firing", name="belt_slip"}'
        assert wait_until(lambda: read_values(alerts)) == {belt: 1}
        panels = json.loads(print_monitoring_file("dashboard"))["panels"]
        assert read_values(panels[0]["targets"][0]["expr"]) == {belt: 2, hanger: 1, shelf: 1}
        expressions = [target["expr"] for panel in panels for target in panel["targets"]]
        assert [expression for expression in expressions if not read_values(expression)] == []
        metric_names = {name for rule in list_rules(rules_path) for name in re.findall(r"edge_\w+", rule["expr"])}
        assert [name for name in metric_names if not read_values(name)] == []
