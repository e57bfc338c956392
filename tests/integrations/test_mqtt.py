"""What MQTT reads from the journal and from its files. tests/plant has the tests with a broker."""

import json

import pytest

from edge.config.bundled import get_bundled_configs
from edge.config.load import changed, load_machine
from edge.config.mqtt import MqttConfig
from edge.control.sort_job import Outcome
from edge.core.errors import InputError
from edge.integrations.mqtt import backlog as backlog_module
from edge.integrations.mqtt.backlog import Backlog, Cursor, get_cursor_path, read_cursor
from edge.integrations.mqtt.security import create_tls_context, read_credentials
from edge.integrations.plant import describe_connections
from edge.journal.archive import archive_lots
from edge.journal.records import LotSetup
from edge.journal.writer import Journal
from edge.tools.operation.plant import apply_plant_options, apply_simulation_options
from edge.tools.operation.systemd import create_service_unit
from support.stubs import create_sort_job


@pytest.fixture
def journal_path(tmp_path):
    return tmp_path / "line.sqlite"


def open_line_journal(path, **options):
    return Journal(path, LotSetup('{"machine": "belt"}', {}, ["mushroom"]), 0, **options)


def open_backlog(journal, has_items=True):
    stored_cursor = read_cursor(get_cursor_path(journal.path, is_simulated=journal.is_simulated))
    backlog = Backlog(journal, stored_cursor, has_items=has_items)
    backlog.save_cursor()
    return backlog


def record_items(journal, count):
    for _ in range(count):
        job = create_sort_job(0, "M")
        job.outcome = Outcome.SORTED
        journal.record_sort_job(job)
    journal.step(1)


def drain_backlog(backlog):
    """Acknowledge every message, and return each as "LOT.NUMBER" or "SUBTOPIC LOT"."""
    names = []
    while messages := backlog.read_messages(backlog.cursor):
        backlog.cursor = messages[-1].cursor
        for subtopic, payload, _ in messages:
            is_item = subtopic == "item"
            names.append(f"{payload['lot']}.{payload['number']}" if is_item else f"{subtopic} {payload['lot']}")
    backlog.save_cursor()
    return names


def run_line(path, item_count, *, has_mqtt=True, has_broker=True, **options):
    journal = open_line_journal(path, **options)
    backlog = open_backlog(journal) if has_mqtt else None
    record_items(journal, item_count)
    journal.close(2)
    return drain_backlog(backlog) if backlog and has_broker else []


def test_catching_up_skips_history_and_simulated_lots(journal_path):
    run_line(journal_path, 1, has_mqtt=False)
    run_line(journal_path, 2, has_broker=False)
    assert run_line(journal_path, 1, is_simulated=True) == ["3.1", "lot 3"]
    run_line(journal_path, 0, has_broker=False)
    assert run_line(journal_path, 1) == ["2.1", "2.2", "lot 2", "lot 4", "5.1", "lot 5"]
    assert run_line(journal_path, 250) == [*(f"6.{number}" for number in range(1, 251)), "lot 6"]


def test_an_archived_or_replaced_journal_loses_no_later_item(journal_path, tmp_path):
    run_line(journal_path, 3)
    run_line(journal_path, 0, has_broker=False)
    archive_lots(journal_path, tmp_path / "archive.sqlite", keep_count=1)
    assert run_line(journal_path, 1) == ["lot 2", "3.1", "lot 3"]
    journal_path.unlink()
    assert run_line(journal_path, 1) == ["1.1", "lot 1"]


def test_an_item_that_is_recorded_as_its_lot_ends_is_published(journal_path, monkeypatch):
    journal = open_line_journal(journal_path)
    backlog = open_backlog(journal)
    first_lot = journal.lot
    second_lot = journal.start_lot(1)
    record_items(journal, 1)
    monkeypatch.setattr(backlog_module, "LOT_SETTLE_S", 3600)
    assert drain_backlog(backlog) == []
    journal.lot = first_lot
    record_items(journal, 1)
    journal.lot = second_lot
    monkeypatch.setattr(backlog_module, "LOT_SETTLE_S", 0)
    assert drain_backlog(backlog) == ["1.1", "lot 1", "2.1"]
    journal.close(2)


def test_a_resumed_shelf_lot_publishes_each_image_once(journal_path):
    for _ in range(2):
        journal = open_line_journal(journal_path, resume=True)
        backlog = open_backlog(journal, has_items=False)
        journal.log_event(1, "picture", caps=3)
        record_items(journal, 1)
        assert drain_backlog(backlog) == ["image 1"]
        journal.close(2)
        assert drain_backlog(backlog) == ["lot 1"]


def test_the_cursor_file_format(tmp_path):
    path = tmp_path / "cursor"
    stored = {"format": 1, "lot": 3, "item_number": 7, "event_id": 9, "has_summary": True}
    path.write_text(json.dumps(stored))
    assert read_cursor(path).model_dump() == stored
    for text, message in [("{", "Delete it"), (Cursor(format=2, lot=1).model_dump_json(), "newer release")]:
        path.write_text(text)
        with pytest.raises(InputError, match=message):
            read_cursor(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", ["line\npass wörd", "line \r\npass wörd\r\n\r\n"])
def test_credentials_are_read_however_they_were_saved(tmp_path, text, encoding):
    (tmp_path / "credentials").write_bytes(text.encode(encoding))
    assert read_credentials(tmp_path / "credentials") == ("line", "pass wörd")


def test_bad_files_are_refused_without_their_content(tmp_path):
    path = tmp_path / "file"
    with pytest.raises(InputError, match="No such file"):
        read_credentials(path)
    path.write_text("line\nsecret\nsecret\n")
    for load in (
        lambda: read_credentials(path),
        lambda: create_tls_context(MqttConfig(host="localhost", ca_file=path)),
        lambda: create_tls_context(MqttConfig(host="localhost", certificate_file=path)),
    ):
        with pytest.raises(InputError, match=r"mqtt\.\w+_file") as error:
            load()
        assert "secret" not in str(error.value)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, (False, 1883)),
        ({"credentials_file": "a"}, (True, 8883)),
        ({"credentials_file": "a", "tls": False}, (False, 1883)),
        ({"credentials_file": "a", "host": "localhost"}, (False, 1883)),
        ({"ca_file": "a", "port": 443}, (True, 443)),
        ({"port": 8883}, (True, 8883)),
    ],
)
def test_a_password_leaves_the_board_encrypted_by_default(keys, expected):
    config = MqttConfig(**{"host": "broker.invalid", **keys})
    assert (config.uses_tls, config.broker_port) == expected


@pytest.mark.parametrize(
    "keys",
    [
        {"host": "mqtt://line:secret@broker.invalid"},
        {"topic": "plant/#"},
        {"key_file": "a"},
        {"tls": False, "ca_file": "a"},
        {"commands": ["fire"]},
    ],
)
def test_invalid_sections_are_refused(machine, keys):
    with pytest.raises(InputError, match="mqtt") as error:
        changed(machine, mqtt={"host": "localhost", **keys})
    assert "secret" not in str(error.value)


def test_a_simulation_reaches_the_plant_only_with_the_flags(machine):
    config = changed(machine, modbus={"host": "192.0.2.1"}, mqtt={"host": "broker.invalid", "topic": "a"})
    simulated = apply_simulation_options(config, None, None, realtime=False)
    assert (simulated.modbus, simulated.mqtt) == (None, None)
    simulated = apply_simulation_options(config, None, None, realtime=True)
    assert (simulated.modbus.host, simulated.mqtt) == ("127.0.0.1", None)
    simulated = apply_simulation_options(config, 15502, "[::1]:1884", realtime=True)
    assert (simulated.modbus.host, simulated.modbus.port) == ("192.0.2.1", 15502)
    assert (simulated.mqtt.host, simulated.mqtt.port, simulated.mqtt.topic) == ("::1", 1884, "a")
    for broker in ("", "localhost:port", "line:secret@localhost", "mqtts://localhost"):
        with pytest.raises(InputError, match=r"^--mqtt takes HOST"):
            apply_plant_options(machine, None, broker)


def test_the_service_unit_allows_a_plc_and_a_broker(tmp_path):
    path = tmp_path / "line.yaml"
    sections = "\nmodbus: {}\nmqtt: {host: localhost, credentials_file: broker.credentials}\n"
    path.write_text(get_bundled_configs()["sim-belt"].read_text() + sections)
    unit = create_service_unit(str(path), has_panel=False)  # the PLC starts it
    assert "\nAmbientCapabilities=CAP_NET_BIND_SERVICE\n" in unit
    assert f'\nReadWritePaths="-{tmp_path}"\n' in unit  # for the cursor
    assert load_machine(path).mqtt.credentials_file == tmp_path / "broker.credentials"
    with pytest.raises(InputError, match="credentials_file"):
        describe_connections(load_machine(path))
    (tmp_path / "broker.credentials").write_text("line\nsecret\n")
    assert describe_connections(load_machine(path))["MQTT"] == "localhost:1883, unencrypted; commands: none"
