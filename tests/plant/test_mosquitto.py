"""MQTT against a real Mosquitto on loopback. Run with `make test-plant`."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

if not os.environ.get("EDGE_PLANT_TESTS"):
    pytest.skip("these need Mosquitto: make test-plant", allow_module_level=True)

from pymodbus.client import ModbusTcpClient

from edge.config.bundled import get_bundled_configs
from edge.control.state import MachineState
from edge.core.errors import MachineFault
from edge.integrations.mqtt import backlog, publisher, session
from edge.runtime.commands import StartLot
from support.panel_server import wait_until
from support.plant_line import create_config, open_plant_line, query_rows
from support.servers import find_free_port, is_listening, run_mosquitto, subscribe_topic

TOPIC = "simulated/plant/line-1"
PASSWORD = "c0rrect horse é"


@pytest.fixture(autouse=True)
def short_delays(monkeypatch):
    for name in ("MIN_RETRY_DELAY_S", "MAX_RETRY_DELAY_S", "STATUS_INTERVAL_S"):
        monkeypatch.setattr(publisher, name, 0.1)
    monkeypatch.setattr(backlog, "LOT_SETTLE_S", 0.1)


@pytest.fixture
def port():
    return find_free_port()


@pytest.fixture
def open_line(tmp_path, port):
    def open_line(**keys):
        config = create_config(mqtt={"host": "127.0.0.1", "port": port, "topic": "plant/line-1", **keys})
        return open_plant_line(config, tmp_path / "journal.sqlite")

    return open_line


@pytest.fixture
def open_broker(tmp_path, port):
    @contextmanager
    def open_broker(settings="allow_anonymous true"):
        """Yield a subscriber on a second, unrestricted listener, and the broker's process."""
        subscriber_port = find_free_port()
        settings += f"\nlistener {subscriber_port} 127.0.0.1\nallow_anonymous true"
        with run_mosquitto(tmp_path, port, settings) as process:
            wait_until(lambda: is_listening(subscriber_port))
            with subscribe_topic(subscriber_port, TOPIC) as subscriber:
                yield subscriber, process

    return open_broker


def list_item_keys(subscriber):
    return [(item["lot"], item["number"]) for item in subscriber.list_payloads("item")]


def wait_for_warning(harness, fragment):
    return wait_until(lambda: [text for text in harness.service.get_status().warnings if fragment in text])


@pytest.mark.parametrize("version", ["5", "3.1.1"])
def test_items_faults_lots_and_the_retained_status(open_broker, open_line, port, tmp_path, version):
    with open_broker() as (subscriber, _):
        with open_line(version=version) as harness:
            harness.record_items(4)
            harness.service.submit_command(StartLot("Bed 7 «é»"), "test")
            harness.line.latch_fault(MachineFault("The belt slips.", "belt_slip"))
            harness.record_items(2)
            (fault,) = subscriber.wait_for_payloads("fault")
            with subscribe_topic(port, TOPIC) as late_subscriber:
                status = late_subscriber.wait_for_payloads("status")[0]
                assert late_subscriber.messages[0].retain
        lots = subscriber.wait_for_payloads("lot", 2)
        wait_until(lambda: not subscriber.list_payloads("status")[-1]["online"])
    assert (status["online"], status["state"], status["lot"]["name"]) == (True, "fault", "Bed 7 «é»")
    assert (fault["lot"], fault["name"], fault["message"]) == (2, "belt_slip", "The belt slips.")
    assert [(lot["count"], lot["by_grade"]) for lot in lots] == [(4, {"S": 2, "M": 1, "L": 1}), (2, {"S": 1, "M": 1})]
    columns = ("lot", "number", "grade", "outcome", "diameter_mm")
    rows = query_rows(tmp_path / "journal.sqlite", f"SELECT {', '.join(columns)} FROM items ORDER BY id")
    assert [tuple(item[name] for name in columns) for item in subscriber.list_payloads("item")] == rows
    assert not (tmp_path / "journal.sqlite-wal").exists()


def test_no_item_is_lost_when_the_broker_hangs_or_the_line_restarts(open_broker, open_line, monkeypatch):
    monkeypatch.setattr(session, "RESPONSE_TIMEOUT_S", 0.5)
    monkeypatch.setattr(publisher, "DRAIN_TIMEOUT_S", 0.1)
    with open_line() as harness:  # no broker at all
        harness.record_items(150)
        wait_for_warning(harness, "Connection refused")
    monkeypatch.setattr(publisher, "DRAIN_TIMEOUT_S", 30)
    with open_broker() as (subscriber, broker):
        with open_line() as harness:
            harness.record_items(10)
            subscriber.wait_for_payloads("item", 160)
            broker.send_signal(signal.SIGSTOP)
            harness.record_items(240)
            wait_for_warning(harness, "acknowledged nothing")
            broker.send_signal(signal.SIGCONT)
            wait_until(lambda: not harness.service.get_status().warnings)
            harness.record_items(5)
        subscriber.wait_for_payloads("lot", 2)
        keys = list_item_keys(subscriber)
        assert list(dict.fromkeys(keys)) == [(1, n) for n in range(1, 151)] + [(2, n) for n in range(1, 256)]
        assert len(keys) <= 405 + 2 * session.MAX_IN_FLIGHT
        with open_line() as harness:  # after a clean close, nothing is repeated
            harness.record_items(1)
        assert [lot["count"] for lot in subscriber.wait_for_payloads("lot", 3)] == [150, 255, 1]
        assert list_item_keys(subscriber)[len(keys) :] == [(3, 1)]


def test_items_that_the_broker_refuses_are_sent_once_it_allows_them(open_broker, open_line, tmp_path):
    acl_path = tmp_path / "acl"
    acl_path.write_text(f"topic {TOPIC}/status\n")
    with open_broker(f"allow_anonymous true\nacl_file {acl_path}") as (subscriber, broker), open_line() as harness:
        harness.record_items(3)
        wait_for_warning(harness, "access list")
        acl_path.write_text("topic #\n")
        broker.send_signal(signal.SIGHUP)
        subscriber.wait_for_payloads("item", 3)
    assert list_item_keys(subscriber) == [(1, 1), (1, 2), (1, 3)]


def test_commands_are_off_by_default_and_only_listed_ones_run(open_broker, open_line):
    with open_broker() as (subscriber, _):

        def send_command(name, fields=(), **options):
            subscriber.client.publish(f"{TOPIC}/command/{name}", json.dumps(dict(fields)), 1, **options)

        def get_result(name, fields=(), **options):
            count = len(subscriber.list_payloads("result"))
            send_command(name, fields, **options)
            return harness.run_blocking_call(subscriber.wait_for_payloads, "result", count + 1)[-1]

        with open_line() as harness:
            count = len(subscriber.wait_for_payloads("status"))
            send_command("start", retain=True)
            harness.run_blocking_call(subscriber.wait_for_payloads, "status", count + 4)
            assert harness.service.get_state()[0] is MachineState.STOPPED
            assert not subscriber.list_payloads("result")
        with open_line(commands=["start", "stop", "speed"]) as harness:
            assert "retained" in subscriber.wait_for_payloads("result")[0]["error"]
            assert "allows only" in get_result("fire", {"pin": 7})["error"]
            assert "speed_mm_s" in get_result("speed", {"speed_mm_s": "fast"})["error"]
            assert "too long" in get_result("start", {"as_of_s": -10})["error"]
            assert harness.service.get_state()[0] is MachineState.STOPPED
            assert get_result("start") == {"command": "start", "ok": True, "error": None}
            assert harness.service.get_state()[0] is MachineState.RUNNING
            assert get_result("stop", {"unknown": 1})["ok"]
            assert harness.service.get_state()[0] is not MachineState.RUNNING


def create_certificate(directory, name):
    """Write the self-signed NAME.crt for 127.0.0.1 and NAME.key, and return their paths."""
    certificate_path, key_path = directory / f"{name}.crt", directory / f"{name}.key"
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -addext subjectAltName=IP:127.0.0.1"
    paths = ["-subj", f"/CN={name}", "-out", certificate_path, "-keyout", key_path]
    subprocess.run(["openssl", *options.split(), *paths], check=True, capture_output=True)
    return certificate_path, key_path


def test_tls_certificates_and_credentials(open_broker, open_line, tmp_path, caplog):
    broker_certificate, broker_key = create_certificate(tmp_path, "broker")
    line_certificate, line_key = create_certificate(tmp_path, "line")
    subprocess.run(["mosquitto_passwd", "-c", "-b", tmp_path / "users", "line-1", PASSWORD], check=True)
    settings = (
        f"password_file {tmp_path / 'users'}\ncertfile {broker_certificate}\nkeyfile {broker_key}\n"
        f"cafile {line_certificate}\nrequire_certificate true"
    )
    credentials_path = tmp_path / "credentials"
    keys = {"credentials_file": credentials_path, "certificate_file": line_certificate, "key_file": line_key}
    with open_broker(settings) as (subscriber, _):
        for password, ca_path, fragment in [
            (PASSWORD, line_certificate, "certificate was refused"),
            (PASSWORD + "!", broker_certificate, "refused the connection"),
        ]:
            credentials_path.write_text(f"line-1\n{password}\n")
            with open_line(ca_file=ca_path, **keys) as harness:
                harness.record_items(1)
                wait_for_warning(harness, fragment)
        assert not subscriber.messages
        credentials_path.write_bytes(f"\ufeffline-1\r\n{PASSWORD}\r\n\r\n".encode())
        with open_line(ca_file=broker_certificate, **keys):
            subscriber.wait_for_payloads("item", 2)
    assert b"horse" not in (tmp_path / "journal.sqlite").read_bytes() and "horse" not in caplog.text


def test_the_command_line_serves_a_plc_and_leaves_a_will_when_killed(open_broker, port, tmp_path):
    config_text = get_bundled_configs()["sim-belt"].read_text()
    (tmp_path / "line.yaml").write_text(config_text + "\nmqtt: {host: localhost, topic: plant/line-1}\n")
    command = [sys.executable, "-m", "edge.tools", "simulate", "line.yaml", "--realtime", "--modbus", "0"]
    command += ["--mqtt", f"127.0.0.1:{port}"]
    options = {"cwd": tmp_path, "env": os.environ | {"TMPDIR": str(tmp_path)}, "stderr": subprocess.PIPE, "text": True}
    with open_broker() as (subscriber, _):
        with subprocess.Popen(command, **options) as process:
            try:
                modbus_port = next(int(text.split()[-1]) for text in process.stderr if text.startswith("Modbus TCP"))
                with ModbusTcpClient("127.0.0.1", port=modbus_port, timeout=30) as client:
                    wait_until(lambda: client.read_input_registers(0, count=4).registers[3], 120)
                    assert not client.write_coil(0, False).isError()
                    wait_until(lambda: client.read_input_registers(0).registers == [0])
                subscriber.wait_for_payloads("item")
                assert subscriber.list_payloads("status")[-1]["online"]
            finally:
                process.kill()
        wait_until(lambda: subscriber.list_payloads("status")[-1] == {"online": False})
        with subscribe_topic(port, TOPIC) as late_subscriber:
            assert late_subscriber.wait_for_payloads("status") == [{"online": False}]
