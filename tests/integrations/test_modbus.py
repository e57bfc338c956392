"""The Modbus server, through pymodbus's stock client."""

import re
import socket
import struct
from contextlib import ExitStack, closing, contextmanager

import pytest
from pymodbus.client import ModbusTcpClient

from edge.config.load import changed, load_machine
from edge.control.odometer import Odometer
from edge.core.errors import InputError
from edge.integrations.modbus import item_queue
from edge.integrations.modbus.item_queue import ItemQueue
from edge.integrations.modbus.server import MAX_CONNECTIONS, ModbusServer
from edge.integrations.modbus.status_registers import FAULT_CODES
from edge.integrations.modbus.words import encode_double_word, encode_signed, encode_unsigned
from edge.runtime.commands import Stop
from support.paths import PROJECT_DIRECTORY
from support.plant_line import create_config, open_plant_line, query_rows
from support.stubs import create_sort_job

RUN, RESET, NEW_LOT = range(3)
RECIPE, SPEED, HEARTBEAT, ACKNOWLEDGE, LOT_NAME = range(5)
ILLEGAL_FUNCTION, ILLEGAL_ADDRESS, ILLEGAL_VALUE, DEVICE_FAILURE = range(1, 5)
READ_STATE_FRAME = struct.pack(">HHHBBHH", 7, 0, 6, 1, 4, 0, 1)


class Plc:
    """Each write returns its exception code, or 0."""

    def __init__(self, harness, client):
        self.harness = harness
        self.client = client

    def read_inputs(self, address, count=1):
        return self.client.read_input_registers(address, count=count).registers

    def get_state(self):
        return self.read_inputs(0)[0]

    def write_coil(self, address, value):
        return self.send_write(self.client.write_coil, address, value)

    def write_register(self, address, value):
        return self.send_write(self.client.write_register, address, value)

    def send_write(self, method, address, value):
        response = self.harness.run_blocking_call(method, address, value)
        return response.exception_code if response.isError() else 0


def connect_client(port, source="127.0.0.1"):
    return closing(ModbusTcpClient("127.0.0.1", port=port, timeout=30, retries=0, source_address=(source, 0)))


@pytest.fixture
def open_plc(tmp_path):
    @contextmanager
    def open_plc(modbus=(), name="sim-belt", has_plc_outlets=False, **options):
        config = create_config(name, has_plc_outlets, modbus={"port": 0, **dict(modbus)})
        with (
            open_plant_line(config, tmp_path / "journal.sqlite", **options) as harness,
            connect_client(harness.connections.modbus.port) as client,
        ):
            yield Plc(harness, client), harness

    return open_plc


def split_records(registers):
    return [registers[start : start + 12] for start in range(5, 125, 12) if registers[start]]


def test_a_stock_client_starts_the_line_reads_its_counts_and_stops_it(open_plc, tmp_path):
    with open_plc() as (plc, harness):
        assert plc.read_inputs(0, 4) == [0, 0, 0, 0]
        assert plc.write_coil(RUN, True) == 0
        assert (plc.get_state(), plc.client.read_coils(RUN).bits[0]) == (1, True)
        harness.advance_clock(6)
        registers = plc.read_inputs(0, 125)
        assert plc.write_coil(RUN, False) == 0
        assert plc.get_state() == 1  # while it ramps down
        assert plc.client.read_discrete_inputs(0, count=6).bits[:6] == [False, False, True, False, False, True]
        harness.advance_clock(2)
        assert plc.get_state() == 0
    counts = dict(query_rows(tmp_path / "journal.sqlite", "SELECT grade, count(*) FROM items GROUP BY grade"))
    assert registers[:4] == [1, 0, 0, len(harness.plant.caps)]
    assert registers[4] == pytest.approx(10 * len(harness.plant.caps), rel=0.05)
    assert registers[5] == pytest.approx(60, abs=1)
    assert registers[20:28] == [0, counts["S"], 0, counts["M"], 0, counts["L"], 0, 0]
    senders = query_rows(tmp_path / "journal.sqlite", "SELECT detail FROM events WHERE kind IN ('start', 'stop')")
    assert senders == [('{"by": "modbus 127.0.0.1"}',)] * 2


def test_nothing_overrides_the_emergency_stop(open_plc):
    with open_plc(estop_intervals=[(0.1, 1)]) as (plc, harness):
        harness.advance_clock(0.3)
        assert plc.read_inputs(0, 2) == [2, 1]
        assert (plc.write_coil(RESET, True), plc.write_coil(RUN, True)) == (DEVICE_FAILURE, DEVICE_FAILURE)
        harness.advance_clock(1)
        assert plc.write_coil(RESET, False) == plc.write_coil(RESET, True) == 0
        assert plc.write_coil(RUN, True) == 0  # still held from before the reset
        assert plc.read_inputs(0, 2) == [0, 0]
        assert harness.line.conveyor.odometer.get_position_mm(harness.line.clock()) == 0


def test_a_cyclic_write_neither_restarts_the_line_nor_repeats_a_command(open_plc):
    with open_plc() as (plc, harness):
        assert plc.send_write(plc.client.write_coils, RUN, [True, False, True]) == 0
        harness.service.submit_command(Stop(), "panel")
        for _ in range(12):
            harness.advance_clock(1)
            assert plc.send_write(plc.client.write_coils, RUN, [True, False, True]) == 0
        assert (plc.get_state(), plc.read_inputs(10, 2), plc.read_inputs(16)) == (0, [0, 2], [3])
        harness.advance_clock(5)
        assert (plc.write_coil(RUN, True), plc.get_state()) == (0, 0)
        assert (plc.write_coil(RUN, False), plc.write_coil(RUN, True), plc.get_state()) == (0, 0, 1)


def test_recipe_speed_and_lot_name(open_plc):
    with open_plc() as (plc, harness):
        assert plc.send_write(plc.client.write_registers, RECIPE, [2, 100, 0, 0, 1, 2]) == 0
        assert plc.write_coil(NEW_LOT, True) == 0
        assert (plc.write_register(RECIPE, 3), plc.write_register(SPEED, 60_000)) == (ILLEGAL_VALUE, ILLEGAL_VALUE)
        assert plc.send_write(plc.client.write_registers, RECIPE, [0, 0]) == 0
        status = harness.service.get_status()
        assert (status.recipe, status.production.belt.set_mm_s, status.lot.name) == ("Coarse", 100, "65538")
        assert plc.client.read_holding_registers(0, count=6).registers == [2, 100, 0, 0, 1, 2]
        assert plc.read_inputs(7, 5) == [100, 2, 2, 0, 2]


def test_only_listed_clients_write(open_plc):
    with open_plc({"clients": ["127.0.0.2"]}) as (plc, harness):
        assert plc.write_coil(RUN, True) == plc.write_register(HEARTBEAT, 1) == ILLEGAL_FUNCTION
        assert plc.get_state() == 0
        with connect_client(harness.connections.modbus.port, "127.0.0.2") as client:
            assert Plc(harness, client).write_coil(RUN, True) == 0
        assert plc.get_state() == 1


def test_a_lost_heartbeat_faults_a_running_line_only(open_plc):
    with open_plc({"heartbeat_timeout_ms": 300}) as (plc, harness):
        harness.advance_clock(1)
        assert plc.write_coil(RUN, True) == 0
        for value, expected in [(1, 1), (2, 1), (3, 1), (3, 2)]:  # an unchanged value is no heartbeat
            plc.write_register(HEARTBEAT, value)
            harness.advance_clock(0.2)
            assert plc.get_state() == expected
        assert plc.read_inputs(1) == [2]
        assert harness.plant.belt.get_motion_state(1e12)[1] == 0


def test_bad_requests_and_idle_connections_leave_the_plc_served(open_plc):
    with open_plc() as (plc, harness), ExitStack() as connections:
        assert plc.client.read_input_registers(224, count=2).exception_code == ILLEGAL_ADDRESS
        assert plc.client.read_holding_registers(6).exception_code == ILLEGAL_ADDRESS
        assert plc.send_write(plc.client.write_coils, RUN, [True] * 4) == ILLEGAL_ADDRESS
        address = ("127.0.0.1", harness.connections.modbus.port)
        for data in (b"GET / HTTP/1.1\r\n\r\n", READ_STATE_FRAME * 200):
            with socket.create_connection(address, 30) as connection:
                connection.sendall(data)
                with connection.makefile("rb") as stream, pytest.raises((ConnectionResetError, StopIteration)):
                    next(stream)
        for _ in range(2 * MAX_CONNECTIONS):
            connection = connections.enter_context(socket.create_connection(address, 30))
            connection.sendall(READ_STATE_FRAME[:5])
            assert plc.get_state() == 0
            connection.sendall(READ_STATE_FRAME[5:])
            assert connection.recv(100) == struct.pack(">HHHBBBH", 7, 0, 5, 1, 4, 2, 0)


@pytest.mark.parametrize("name", ["sim-belt", "sim-hanger"])
def test_a_plc_learns_of_each_item_in_time_to_eject_it(open_plc, tmp_path, name):
    config = load_machine(name)
    records = []
    modbus = {"heartbeat_timeout_ms": 500}
    with open_plc(modbus, name, has_plc_outlets=True) as (plc, harness):
        plc.write_coil(RUN, True)
        for scan in range(1, 80):
            harness.advance_clock(0.1)
            new_records = split_records(plc.read_inputs(100, 125))
            records += new_records
            plc.send_write(plc.client.write_registers, HEARTBEAT, [scan, records[-1][0] if records else 0])
    caps = harness.plant.caps
    assert [record[0] for record in records] == list(range(1, len(caps) + 1))
    outcomes = query_rows(tmp_path / "journal.sqlite", "SELECT outcome FROM items")
    assert outcomes == [("sorted",)] * len(caps)
    ejected_records = [record for record in records if record[2]]
    assert ejected_records and all(0 < record[6] < 0x8000 and record[7] > 50 for record in ejected_records)
    if name == "sim-belt":
        for _, grade, gate, _, high, low, _, _, diameter, *_ in records:
            crossing_mm = (high << 16 | low) / 10 - config.gates[gate - 1].distance_mm
            assert config.gates[gate - 1].grade == "SML"[grade - 1]
            assert any((abs(caps["crossing_mm"] - crossing_mm) < 2) & (abs(2 * caps["major_mm"] - diameter / 10) < 2))


def test_an_item_that_the_plc_acknowledges_too_late_is_not_sorted(open_plc, tmp_path):
    with open_plc({"heartbeat_timeout_ms": 60_000}, has_plc_outlets=True, feed_s=0.3) as (plc, harness):
        plc.write_coil(RUN, True)
        harness.advance_clock(6)
        records = split_records(plc.read_inputs(100, 125))
        assert records and all(record[2] == 0 and record[6] >= 0x8000 for record in records)
        plc.write_register(ACKNOWLEDGE, records[-1][0])
    assert query_rows(tmp_path / "journal.sqlite", "SELECT DISTINCT outcome FROM items") == [("late",)]


def test_the_queue_keeps_items_until_acknowledged_and_counts_overflow(machine):
    queue = ItemQueue(machine, "SML", Odometer(0))
    jobs = [create_sort_job(index, "M") for index in range(25)]

    def read_numbers(count=125, can_acknowledge=True):
        registers = queue.read_registers(0, 0, count, can_acknowledge=can_acknowledge)
        return registers[:2], [number for number in registers[5::12] if number]

    for job in jobs:
        queue.add_job(job)
    assert read_numbers(can_acknowledge=False) == ([25, 0], list(range(1, 11)))
    assert read_numbers(5 + 2 * 12) == ([25, 0], [1, 2])
    queue.acknowledge_items(3)  # not read by a PLC yet
    assert read_numbers() == read_numbers() == ([25, 0], list(range(1, 11)))
    for number in (3, 3, 0, 2):
        queue.acknowledge_items(number)
    assert read_numbers() == ([22, 0], list(range(4, 14)))
    assert [job.is_acknowledged for job in jobs] == [True] * 3 + [False] * 22
    for _ in range(65_535 + item_queue.CAPACITY - 25 - 2):
        queue.add_job(jobs[0])
    assert read_numbers() == ([1000, 65_530], [65_534, 65_535, *range(1, 9)])
    queue.acknowledge_items(1)
    assert read_numbers()[1] == list(range(2, 12))
    assert not jobs[13].is_acknowledged  # dropped before it was read


def test_numbers_are_clamped_and_high_word_first():
    assert encode_double_word(70_000) == (1, 4464)
    assert encode_double_word(2**32 + 5) == (0, 5)
    assert [encode_unsigned(value) for value in (-1, 2.6, float("inf"))] == [0, 3, 65_535]
    assert [encode_signed(value) for value in (-1, -1e9, 1e9)] == [65_535, 0x8000, 0x7FFF]


def test_every_documented_fault_has_a_documented_code():
    faults = (PROJECT_DIRECTORY / "docs/line.md").read_text().partition("\n## Faults")[2].partition("\n#")[0]
    names = {name for cell in re.findall(r"(?m)^\| (`.*?) \|", faults) for name in re.findall(r"`(\w+)`", cell)}
    assert len(names) > 20 and names <= FAULT_CODES.keys()
    codes = re.findall(r"(\d+) `([a-z_]+)`", (PROJECT_DIRECTORY / "docs/integration.md").read_text())
    assert {name: int(code) for code, name in codes} == FAULT_CODES


@pytest.mark.parametrize(
    ("modbus", "message"),
    [
        ({"host": "plc.local"}, "not an IP address"),
        ({"clients": ["0.0.0.0/0"]}, "every computer"),
        ({"clients": "192.168.1.300"}, "not an IP address or network"),
        ({"clients": [], "heartbeat_timeout_ms": 500}, "no heartbeat could be written"),
    ],
)
def test_invalid_sections_are_refused(machine, modbus, message):
    with pytest.raises(InputError, match=message):
        changed(machine, modbus=modbus)


def test_a_gate_without_pins_needs_a_heartbeat():
    with pytest.raises(InputError, match=r"set modbus\.heartbeat_timeout_ms"):
        create_config(has_plc_outlets=True)


def test_only_loopback_writes_by_default_and_a_used_port_is_refused(machine):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        config = changed(machine, modbus={"port": listener.getsockname()[1]}).modbus
        with pytest.raises(InputError, match=r"in use.*--modbus"):
            ModbusServer(config)
    addresses = ("127.0.0.1", "::1", "::ffff:127.0.0.1", "192.0.2.1", "::ffff:192.0.2.1")
    assert [config.is_write_allowed(address) for address in addresses] == [True, True, True, False, False]
