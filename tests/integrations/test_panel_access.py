"""The panel's access control and its isolation from the line. Every request goes to the test's own server."""

import asyncio
import json
import socket
import sys
import threading
from contextlib import ExitStack, nullcontext, suppress
from types import SimpleNamespace

import pytest

from edge.config.load import load_machine
from edge.core.errors import InputError
from edge.integrations.panel import access, server
from edge.runtime import factory
from edge.runtime.recipes import RecipeCatalog
from edge.sim import run as sim
from edge.tools.cli import run, service
from support.panel_server import (
    EXTRA_CONFIG_YAML,
    OPERATOR_TOKEN,
    READ_ONLY_TOKEN,
    serve_panel,
    wait_until,
    write_config,
)

TOKEN_CONFIG_YAML = EXTRA_CONFIG_YAML + "panel: {names: [Grader-1.example], token_file: token}\n"
PROTECTED_PATHS = ["/api/state", "/api/view", "/metrics", "/health"]


@pytest.fixture(autouse=True)
def disable_rejection_delay(monkeypatch):
    monkeypatch.setattr(access, "REJECTION_DELAY_S", 0)


@pytest.fixture(scope="module")
def local_line(tmp_path_factory):
    with serve_panel(write_config(tmp_path_factory.mktemp("local")), time_scale=1) as line:
        yield line


@pytest.fixture(scope="module")
def token_line(tmp_path_factory):
    with serve_panel(
        write_config(tmp_path_factory.mktemp("locked"), extra_yaml=TOKEN_CONFIG_YAML), time_scale=1
    ) as line:
        yield line


def open_connection(line, data=b""):
    connection = socket.create_connection(("127.0.0.1", line.port), timeout=30)
    connection.sendall(data)
    return connection


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "rebound.example"}, 403),
        ({"Host": "rebound.example", "Origin": "http://rebound.example"}, 403),
        ({"Host": "localhost.rebound.example"}, 403),
        ({"Host": "127.0.0.1.rebound.example"}, 403),
        ({"Host": "0.0.0.0"}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec_Fetch_Site": "same-site"}, 403),
        ({"Content_Type": "text/plain"}, 415),
        ({"Content_Type": "application/x-www-form-urlencoded"}, 415),
        ({"Content_Type": None}, 415),
    ],
)
def test_cross_site_request_is_rejected(local_line, headers, status):
    assert local_line.send_request("POST", "/api/start", "{}", **headers)[0] == status
    assert status != 403 or {local_line.send_request("GET", path, **headers)[0] for path in PROTECTED_PATHS} == {403}
    assert local_line.get_status()["state"] == "stopped"


def test_default_panel_is_on_loopback_and_accepts_local_host_names(local_line):
    assert local_line.url == f"http://127.0.0.1:{local_line.port}/"
    for host in ("LOCALHOST:9000", "[::1]:80", "127.0.0.1"):  # as through a tunnel
        assert local_line.send_request("GET", "/api/state", Host=host, Origin=f"http://{host.lower()}")[0] == 200
    assert [local_line.send_request("GET", path)[0] for path in ("/api/start", "/../access.py", "/access.py")] == [
        405,
        404,
        404,
    ]
    for path in ("/", "/panel.js", "/api/state", "/nothing"):
        headers = local_line.send_request("GET", path)[2]
        assert "frame-ancestors 'none'" in headers["Content-Security-Policy"]
        assert "unsafe" not in headers["Content-Security-Policy"] and "Access-Control-Allow-Origin" not in headers


def test_token_protects_all_but_static_files_and_is_never_logged(token_line, caplog, capfd):
    for authorization in (
        None,
        "Bearer",
        f"Bearer {OPERATOR_TOKEN[:-1]}",
        f"Bearer {OPERATOR_TOKEN}x",
        f"Basic {OPERATOR_TOKEN}",
        "Bearer é",
    ):
        statuses = [
            token_line.send_request("GET", f"{path}?token={OPERATOR_TOKEN}", Authorization=authorization)[0]
            for path in PROTECTED_PATHS
        ]
        assert {*statuses, token_line.send_request("POST", "/api/start", "{}", Authorization=authorization)[0]} == {401}
    assert token_line.send_request("GET", "/", Authorization=None)[0] == 200
    assert token_line.send_request("GET", "/metrics", Host="grader-1.example:8321")[0] == 200
    assert token_line.send_request("GET", "/metrics", Host="grader-2.example:8321")[0] == 403
    with open_connection(
        token_line, f"GET / HTTP/1.1\r\nAuthorization: Bearer {OPERATOR_TOKEN}\0\r\n\r\n".encode()
    ) as connection:
        assert b" 400 " in connection.recv(100)
    assert token_line.send_command("recipe", name="Coarse") == (200, None)
    wait_until(lambda: any(kind == "recipe" for kind, _ in token_line.read_events()))
    journal = b"".join(path.read_bytes() for path in token_line.journal_path.parent.glob("journal.sqlite*"))
    assert b"token_file" in journal and OPERATOR_TOKEN.encode() not in journal
    assert OPERATOR_TOKEN not in repr([token_line.config, token_line.get_status(), caplog.text, capfd.readouterr()])


def test_monitoring_token_is_read_only(token_line):
    monitoring_headers = {"Authorization": f"Bearer {READ_ONLY_TOKEN}"}
    assert [token_line.send_request("GET", path, **monitoring_headers)[0] for path in PROTECTED_PATHS] == [
        401,
        401,
        200,
        200,
    ]
    assert {
        token_line.send_request("POST", f"/api/{name}", "{}", **monitoring_headers)[0]
        for name in ("start", "stop", "fire", "limits", "forecast")
    } == {401}


def test_body_size_and_rate_are_limited_but_stop_is_always_accepted(local_line, monkeypatch):
    assert local_line.send_request("POST", "/api/lot", json.dumps({"name": "x" * 5000}))[0] == 413
    assert local_line.send_command("start") == (200, None)
    encoding_started, release_encoder = threading.Event(), threading.Event()

    def render_when_released(frame, _plane):
        encoding_started.set()
        release_encoder.wait(30)
        return frame.get_bgr()

    monkeypatch.setattr(local_line.context.encoder, "_render_plane", render_when_released)
    frozen_s = access.monotonic()
    monkeypatch.setattr(access, "monotonic", lambda: frozen_s)
    request_head = "HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: 2\r\n\r\n"
    with ExitStack() as stack:
        stack.callback(release_encoder.set)
        wait_until(local_line.context.previews.get_preview)
        idle_connections = [
            stack.enter_context(open_connection(local_line, b"GET / HT")) for _ in range(server.MAX_CONNECTIONS + 10)
        ]
        stack.enter_context(open_connection(local_line, b"GET /api/view HTTP/1.1\r\nHost: localhost\r\n\r\n"))
        assert encoding_started.wait(30)
        slow_start = stack.enter_context(open_connection(local_line, f"POST /api/start {request_head}".encode()))
        requested_s = local_line.context.line.clock()
        wait_until(lambda: local_line.context.line.clock() > requested_s + 0.1)
        assert 429 in [
            local_line.send_request("POST", "/api/reset")[0] for _ in range(access.MAX_REQUESTS_PER_S["command"] + 1)
        ]

        status, state, _ = local_line.send_request("POST", "/api/stop")
        assert status == 200 and state["state"] in ("stopping", "stopped")
        slow_start.sendall(b"{}")
        assert b" 409 " in slow_start.recv(100)
        with suppress(ConnectionResetError):
            assert idle_connections[0].recv(1) == b""
    monkeypatch.undo()
    local_line.stop_and_wait()


def test_line_survives_a_failure_of_any_part_of_the_panel(tmp_path, monkeypatch, caplog):
    def create_failing_stub(error_type):
        def fail(*_):
            raise error_type("broken")

        return fail

    monkeypatch.setattr(server, "RESTART_DELAY_S", 0.05)
    with serve_panel(write_config(tmp_path)) as line:
        assert line.send_command("start") == (200, None)
        with monkeypatch.context() as patches:
            # This one fails in the vision thread.
            patches.setattr("edge.integrations.panel.preview_sampler.Preview", create_failing_stub(MemoryError))
            patches.setattr("edge.integrations.panel.metrics.render_metrics", create_failing_stub(KeyError))
            assert line.send_request("GET", "/metrics")[0] == 500
            wait_until(
                lambda: (
                    not line.get_body("/api/view")
                    and len([1 for kind, _ in line.read_events() if kind == "panel_error"]) == 2
                )
            )
            patches.setattr(
                server, "asyncio", SimpleNamespace(**vars(asyncio) | {"sleep": create_failing_stub(OSError)})
            )  # terminates the server loop
            wait_until(lambda: ("panel_error", {"message": "OSError: broken"}) in line.read_events())
        with suppress(ConnectionError):  # the server may be restarting
            line.get_status()
        assert wait_until(lambda: (state := line.get_status())["count"] and state)["state"] == "running"
    logged_types = {record.exc_info[0] for record in caplog.records if record.name.startswith("edge.integrations")}
    assert logged_types == {KeyError, MemoryError, OSError}


@pytest.mark.parametrize(
    ("extra_yaml", "cause"),
    [
        ("panel: {host: 0.0.0.0}", "panel.host: .*needs a token"),
        ("panel: {host: '::'}", "panel.host: .*needs a token"),
        ("panel: {names: grader}", "panel.names: .*needs a token"),
        ("panel: {host: grader}", "not an IP address"),
        ("panel: {names: 'http://grader', token_file: token}", "Leave out http"),
        (f"panel: {{token: {OPERATOR_TOKEN}}}", "not a known key. Did you mean token_file"),
        ("recipes: [{name: A, grades: [{name: XL}]}]", r"recipes\[0\]: grade XL has no outlet. Use one of: L, M, S"),
        ("recipes: [{name: standard, grades: [{name: S}]}]", "is taken"),
        ("recipes: [{name: A, grades: [{name: S, to_mm: 30}, {name: L, from_mm: 20}]}]", r"\[0\].grades\[1\]: L over"),
        ("recipes: [{name: A, grades: [{name: S, classes: mushroom}]}]", "Say where such items go"),
        ("recipes: [{name: A, fallback: {grade: S}, grades: [{name: S, classes: egg}]}]", "Recipe A: .*model lacks"),
        ("panel: {token_file: absent}", "Cannot read the panel's token"),
        ("panel: {token_file: line.yaml}", "must hold a token of 16"),
    ],
)
def test_unsafe_or_invalid_config_is_rejected(tmp_path, extra_yaml, cause):
    with pytest.raises(InputError, match=cause) as error_info:
        config = load_machine(write_config(tmp_path, extra_yaml=extra_yaml))
        config.panel.read_tokens()
        RecipeCatalog(config, ["mushroom"])
    assert OPERATOR_TOKEN not in str(error_info.value)


def test_token_file_accepts_bom_crlf_and_rejects_missing_or_equal_tokens(tmp_path):
    config = load_machine(write_config(tmp_path, extra_yaml=TOKEN_CONFIG_YAML))
    (tmp_path / "token").write_bytes(f"\ufeff {OPERATOR_TOKEN}\r\n\r\n".encode())
    assert config.panel.read_tokens() == [OPERATOR_TOKEN]
    for text, cause in (("\n", "must hold a token"), (f"{OPERATOR_TOKEN}\n{OPERATOR_TOKEN}", "two different tokens")):
        (tmp_path / "token").write_text(text)
        with pytest.raises(InputError, match=cause):
            config.panel.read_tokens()


def test_port_in_use_is_rejected_before_the_line_is_built(tmp_path, monkeypatch, machine):
    plant = sim.make_plant(machine, 1)
    with (
        socket.create_server(("127.0.0.1", 0)) as occupied_socket,
        sim.connect_plant(plant, realtime=False) as hardware,
    ):
        monkeypatch.setattr(factory, "open_hardware", lambda _: nullcontext(hardware))
        with pytest.raises(InputError, match=r"port \d+ of 127.0.0.1: it is in use"):
            run.run(str(write_config(tmp_path)), panel=True, port=occupied_socket.getsockname()[1])
    assert not list(tmp_path.glob("*.sqlite")) and not any(plant.coil_edge_times_s.values())


def test_service_accepts_the_panel_as_its_only_start_control(tmp_path, capsys):
    config = str(write_config(tmp_path))
    with pytest.raises(InputError, match="Add --panel or"):
        service.service(config)
    service.service(config, panel=True)
    assert f'ExecStart="{sys.executable}" -m edge.tools run "{config}" --panel\n' in capsys.readouterr().out
