"""Scripted runs: the function behind the `simulate_line` fixture."""

from functools import partial
from math import inf, nan

import pytest

from edge.config.bundled import get_bundled_configs
from edge.config.load import changed, load_config, load_machine
from edge.config.schema import Machine
from edge.core.errors import InputError
from edge.sim.pins import PinChange
from edge.sim.recording import PinTrace
from edge.sim.run import make_plant, simulate
from edge.sim.scenario import InjectedFault, Troubles, run_scenario
from edge.tracking.tracker import BeltTracker

BOARD_CONFIGS = [name for name in get_bundled_configs() if name.startswith(("pi", "orin"))]


@pytest.fixture
def simulate_line(tmp_path):
    return partial(run_scenario, journal_path=tmp_path / "journal.sqlite", seconds=0.5)


def test_score_without_faults_equals_that_of_simulate(simulate_line, machine):
    run = simulate_line(machine, seed=3)
    assert run.score == simulate(machine, make_plant(machine, 0.5, seed=3)).score
    assert (run.faults, run.exit_fault) == ([], None)
    assert len(run.journal.items) == run.score.fed > 0


@pytest.mark.parametrize("name", BOARD_CONFIGS)
def test_board_config_stops_within_5_ms_of_an_estop(simulate_line, name):
    config = load_config(name)
    assert isinstance(config, Machine)
    config = changed(config, safety={"estop_pin": 37})
    run = simulate_line(config, seconds=2, troubles=Troubles(estop=[(0.3, inf)]))
    assert run.exit_fault.name == "estop"
    assert 0.3 <= run.exit_fault.time_s <= 0.305
    off_times_s = [off_s for pin in run.pins.values() for _, off_s in pin.get_on_intervals_s()]
    assert max(off_times_s) == pytest.approx(run.exit_fault.time_s, abs=1e-4)  # pins and journal share a time base


def test_config_file_is_run_without_touching_its_journal(simulate_line, tmp_path):
    path = tmp_path / "line.yaml"
    path.write_text(get_bundled_configs()["sim-hanger"].read_text() + "\njournal: real.sqlite\n")
    assert simulate_line(path).score.right_bin_pct == 100
    assert not (tmp_path / "real.sqlite").exists()


@pytest.mark.parametrize(
    ("kind", "magnitude", "expected_name"),
    [
        ("lost_camera", 0, "camera_lost"),
        ("silent_camera", 0, "camera_stalled"),
        ("frozen_camera", 1, "camera_frozen"),
        ("dark", 0, "camera_dark"),
        ("inference_fault", 0, "engine"),
        ("inference_bug", 0, "bug"),
        ("inference_hang", 0, "vision_hung"),
        ("full_disk", 0, "disk_full"),
        ("pause", 0, "watchdog"),
    ],
)
def test_injected_fault_is_returned(simulate_line, kind, magnitude, expected_name):
    run = simulate_line("sim-belt", faults=[InjectedFault(0.5, 30, kind, magnitude)])
    assert run.faults == [run.exit_fault]
    assert run.exit_fault.name == expected_name
    assert run.exit_fault.time_s >= 0.5


def test_disk_that_fails_until_the_close_is_returned_as_a_fault(simulate_line):
    run = simulate_line("sim-belt", seconds=4, faults=[InjectedFault(0, inf, "failing_disk")])
    assert run.exit_fault.name == "disk_full"


def test_bug_is_raised(simulate_line, monkeypatch):
    monkeypatch.setattr(BeltTracker, "update", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        simulate_line("sim-belt")


def test_stop_without_a_restart_ends_the_run(simulate_line):
    config = load_machine("pi5-hanger")
    troubles = Troubles(stop_button=[(0.5, 0.7)])
    assert simulate_line(config, troubles=troubles).ended_s < 2
    assert simulate(config, make_plant(config, 0.5, troubles=troubles)).ended_s < 2


def test_shelf_is_scored_and_keeps_the_time_base_through_a_clock_jump(simulate_line):
    config = changed(load_machine("sim-shelf"), safety={"estop_pin": 37})
    estop_s = 1.5 * config.shelf.interval_s
    faults = [InjectedFault(100, 101, "clock_jump", 5000)]
    run = simulate_line(config, seconds=None, faults=faults, troubles=Troubles(estop=[(estop_s, inf)]))
    assert run.exit_fault.time_s == pytest.approx(estop_s, abs=0.005)
    assert run.score.pictures == len(run.pins[config.shelf.lamp.pin].get_on_intervals_s()) == 2
    assert run.score.found_pct > 90


@pytest.mark.parametrize(
    ("config", "options", "message"),
    [
        ("sim-belt", {"troubles": Troubles(estop=[(1, 2)])}, "no safety.estop_pin"),
        ("pi5-belt", {"troubles": Troubles(estop=(1, 2))}, "pairs"),
        ("pi5-belt", {"troubles": Troubles(estop=[(2, 1)])}, "pairs"),
        ("pi5-belt", {"troubles": Troubles(estop=[(99, 100)])}, "the run ended at"),
        ("sim-belt", {"troubles": Troubles(missed_pulses=[1])}, "does not apply to a belt"),
        ("sim-hanger", {"troubles": Troubles(missed_pulses=[99])}, "item index 99"),
        ("sim-hanger", {"troubles": Troubles(full_channels={0: [(0, 1)]})}, "channel 0"),
        ("sim-shelf", {"troubles": Troubles(grip=[(0, 0.5)])}, "does not apply to a shelf"),
        ("sim-shelf", {"faults": [InjectedFault(0, 1, "dark")]}, "Use one of"),
        ("sim-belt", {"faults": [InjectedFault(0, 1, "jam")]}, "fields of Troubles"),
        ("sim-belt", {"faults": [InjectedFault(0, 1, "dropped_frames")]}, "fraction of frames"),
        ("sim-belt", {"faults": [InjectedFault(0, 1, "lost_camera", 2)]}, "takes none"),
        ("sim-belt", {"faults": [InjectedFault(1, 1, "lost_camera")]}, "start_s < end_s"),
        ("sim-belt", {"seconds": nan}, "seconds is nan"),
        ("sim-belt", {"plant_config": "sim-hanger"}, "plant_config is a hanger"),
    ],
)
def test_scenario_that_could_not_take_effect_is_rejected(simulate_line, config, options, message):
    with pytest.raises(InputError, match=message):
        simulate_line(config, **options)


def test_pin_trace_gives_electrical_levels_and_logical_intervals():
    edges = [PinChange(time_s, 11, level, 0) for time_s, level in [(0, 1), (1, 0), (2, 1), (3, 0)]]
    trace = PinTrace("a valve", active_low=True, edges=edges)
    assert [trace.get_level(time_s) for time_s in (0, 0.5, 1, 2, 9)] == [1, 1, 0, 1, 0]
    assert [trace.is_low(*interval) for interval in [(1, 2), (1, 2.1), (0.9, 2), (1,), (3,)]] == [1, 0, 0, 0, 1]
    assert trace.get_on_intervals_s() == [(1, 2), (3, inf)]
    with pytest.raises(InputError, match="first driven"):
        trace.get_level(-1)
    with pytest.raises(InputError, match="end_s is 1"):
        trace.is_low(2, 1)
