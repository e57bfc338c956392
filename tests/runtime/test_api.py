"""`run_line`: a whole line from Python, with a callback for each item."""

import runpy
import threading
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from edge import Item, run_line
from edge.config.bundled import get_bundled_configs
from edge.config.load import changed, load_machine
from edge.core.errors import InputError, MachineFault
from edge.runtime import factory
from edge.runtime.api import ItemCallbackError
from edge.sim.recording import read_journal_rows
from edge.sim.run import connect_plant, make_plant
from edge.sim.troubles import Troubles

TIMEOUT_S = 60


class SimulatedLine:
    def __init__(self, config, directory, seconds=1, **troubles):
        self.config = config
        self.plant = make_plant(config, seconds, troubles=Troubles(**troubles))
        self.journal_path = directory / "journal.sqlite"

    def run(self, on_item, realtime=False, **options):
        options = {"start": True, "duration_s": 6, "journal_path": self.journal_path} | options
        with connect_plant(self.plant, realtime=realtime) as hardware:
            self.clock = hardware.clock
            try:
                return run_line(self.config, on_item, hardware=hardware, **options)
            finally:
                assert self.plant.get_energised_pins() == []
                assert self.plant.belt.get_motion_state(1e12)[1] == 0

    def read_rows(self):
        return read_journal_rows(self.journal_path, first_lot_id=0)

    def assert_all_delivered(self, items):
        expected = [(row["grade"], row["outcome"], row["diameter_mm"]) for row in self.read_rows().items]
        assert [(item.grade, item.outcome, pytest.approx(item.diameter_mm, abs=0.01)) for item in items] == expected


@pytest.mark.parametrize("name", ["sim-belt", "sim-hanger"])
def test_callback_receives_every_item_in_order(name, tmp_path):
    line, items = SimulatedLine(load_machine(name), tmp_path), []
    result = line.run(items.append)
    line.assert_all_delivered(items)
    assert {(type(item), item.outcome) for item in items} == {(Item, "sorted")}
    assert len(items) == sum(result.counts.values()) == len(line.plant.caps)


def test_stop_event_ends_the_run_and_delivers_the_items_on_the_belt(machine, tmp_path):
    line, items, stop_event = SimulatedLine(machine, tmp_path), [], threading.Event()
    line.run(lambda item: (items.append(item), stop_event.set()), stop_event=stop_event)
    line.assert_all_delivered(items)
    assert {item.outcome for item in items} == {"sorted", "stopped"}


def test_machine_fault_is_raised_after_every_item_is_delivered(machine, tmp_path):
    line, items = SimulatedLine(changed(machine, safety={"estop_pin": 37}), tmp_path, estop=[(2.5, 3)]), []
    with pytest.raises(MachineFault, match="emergency stop"):
        line.run(items.append)
    line.assert_all_delivered(items)
    assert "stopped" in {item.outcome for item in items}


def test_valves_fire_while_the_callback_is_blocked(machine, tmp_path):
    line, items, stop_event = SimulatedLine(machine, tmp_path, seconds=30), [], threading.Event()
    edge_counts = []

    def count_edges():
        return sum(map(len, line.plant.coil_edge_times_s.values()))

    def block_until_valves_fire(item):
        items.append(item)
        if len(items) == 1:
            edge_counts.append(count_edges())
            deadline_s = line.clock() + TIMEOUT_S
            while count_edges() < edge_counts[0] + 10 and line.clock() < deadline_s:
                stop_event.wait(0.01)
            edge_counts.append(count_edges())
            stop_event.set()

    line.run(block_until_valves_fire, realtime=True, duration_s=TIMEOUT_S, stop_event=stop_event)
    assert edge_counts[1] >= edge_counts[0] + 10
    line.assert_all_delivered(items)


def test_backlog_stops_the_line_and_loses_no_item(machine, tmp_path):
    line, items = SimulatedLine(machine, tmp_path, seconds=3), []

    def append_slowly(item):
        items.append(item)
        line.clock.sleep(0.3)

    with pytest.raises(MachineFault, match="max_backlog = 3") as raised:
        line.run(append_slowly, max_backlog=3)
    assert raised.value.name == "callback_backlog"
    line.assert_all_delivered(items)


@pytest.mark.parametrize("error", [KeyError("grade"), SystemExit(0), MachineFault("from the callback")], ids=repr)
def test_exception_in_the_callback_stops_the_line_and_counts_the_undelivered_items(machine, tmp_path, error):
    line, items = SimulatedLine(changed(machine, safety={"start_pin": 38}), tmp_path), []

    def fail_on_third_item(item):
        items.append(item)
        if len(items) == 3:
            raise error

    with pytest.raises(ItemCallbackError) as raised:
        line.run(fail_on_third_item)
    rows = line.read_rows()
    assert raised.value.__cause__ is error
    assert f"2 items were delivered and {len(rows.items) - 2} were not" in str(raised.value)
    assert len(items) == 3
    assert rows.items[-1]["outcome"] == "stopped"


def test_belt_waits_for_its_start_button_by_default(machine, tmp_path):
    line = SimulatedLine(changed(machine, safety={"start_pin": 38}), tmp_path, start_button=[(1, 1.2)])
    line.run(None, start=False, duration_s=2)
    assert line.plant.belt.get_motion_state(1.2)[0] == 0
    assert line.plant.belt.get_motion_state(2)[0] > 50


def test_default_is_real_hardware_and_the_journal_beside_the_config(tmp_path, monkeypatch):
    config_path = tmp_path / "line.yaml"
    config_path.write_text(get_bundled_configs()["sim-belt"].read_text())
    with pytest.raises(InputError, match="real pins"):
        run_line(config_path, start=True)

    @contextmanager
    def open_stub_hardware(config):
        with connect_plant(make_plant(config, 1), realtime=False) as hardware:
            yield replace(hardware, is_simulated=False)

    monkeypatch.setattr(factory, "open_hardware", open_stub_hardware)
    result = run_line(config_path, start=True, duration_s=0.2)
    assert result.journal_path == tmp_path / "line.sqlite"
    assert read_journal_rows(result.journal_path, result.lot_id).get_event_times_s("start") == [0]


def test_simulation_does_not_write_the_configs_journal(machine, tmp_path):
    line = SimulatedLine(machine.model_copy(update={"journal": tmp_path / "real.sqlite"}), tmp_path)
    assert line.run(None, duration_s=0.2, journal_path=None).journal_path is None
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("config", "options", "message"),
    [
        ("sim-belt", {}, "Pass start=True"),
        ("sim-belt", {"start": True, "on_item": 3}, "on_item is 3"),
        ("sim-belt", {"start": True, "duration_s": 0}, "duration_s is 0"),
        ("sim-belt", {"start": True, "max_backlog": 0}, "max_backlog is 0"),
        ("sim-belt", {"start": True}, "Pass journal_path"),
        ("sim-shelf", {"on_item": print}, "does not apply to a shelf"),
    ],
)
def test_invalid_arguments_are_rejected(config, options, message):
    with pytest.raises(InputError, match=message):
        run_line(load_machine(config), **options)


def test_example_prints_each_item(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "run_line.py"), run_name="__main__")
    *item_lines, _counts = capsys.readouterr().out.splitlines()
    assert len(item_lines) > 10
    assert all(line.endswith(", sorted") for line in item_lines)


def test_empty_hangers_keep_passing_the_sensor_after_the_feed_ends(tmp_path):
    line = SimulatedLine(load_machine("sim-hanger"), tmp_path)
    result = line.run(None, duration_s=12)
    assert sum(result.counts.values()) == line.plant.scene.item_count
