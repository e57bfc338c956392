"""Flaps and per-gate timing. Each recorded outcome is compared with the plant's."""

import numpy as np
import pytest

from edge.core.errors import MachineFault
from edge.sim import run as sim
from edge.tools.commissioning.selftest import motion
from support.control_rig import load_mixed_belt, run_control_rig

PINS = {"S": 100, "L": 102, "M": 33}  # lane 1: a jet, a solenoid flap and a servo flap
REST_DUTY = 0.05


@pytest.fixture(scope="module")
def config():
    return load_mixed_belt()


def count_strokes(rig, grade):
    return len(rig.plant.coil_edge_times_s[PINS[grade]]) // 2


@pytest.mark.parametrize("grade", ["L", "M"])
@pytest.mark.parametrize("pitch_mm", [31, 150])
def test_flap_holds_through_a_run(config, grade, pitch_mm):
    with run_control_rig(config, [(100 + index * pitch_mm, grade) for index in range(4)]) as rig:
        assert rig.drain_belt() == [("sorted", grade)] * 4
        assert count_strokes(rig, grade) == 1


def test_flap_returns_for_another_grade(config):
    with run_control_rig(config, [(100, "L"), (260, "M"), (420, "L"), (580, "S")]) as rig:
        assert rig.drain_belt() == [("sorted", grade) for grade in "LMLS"]
        assert count_strokes(rig, "L") == 2


@pytest.mark.parametrize("items", [[(100, "L"), (180, None)], [(100, None), (180, "L")]])
def test_flap_stays_at_rest_without_a_gap(config, items):
    with run_control_rig(config, items) as rig:
        assert sorted(rig.drain_belt()) == [("no_grade", "end"), ("too_close", "end")]
        assert count_strokes(rig, "L") == 0


def test_flap_holds_rather_than_move_against_an_item_graded_after_it_extended(config):
    items = [(100 + 60 * index, "L") for index in range(8)] + [(580, None)]
    with run_control_rig(config, items) as rig:
        assert rig.drain_belt() == [("sorted", "L")] * 8 + [("struck", "L")]


def test_solenoid_flap_rests_between_items_to_keep_its_on_time_limit():
    config = load_mixed_belt({"L": {"longest_on_ms": 600}})
    with run_control_rig(config, [(100 + 160 * index, "L") for index in range(3)]) as rig:
        assert rig.drain_belt() == [("sorted", "L")] * 3
        assert count_strokes(rig, "L") == 3


@pytest.mark.parametrize("seed", range(4))
def test_random_feed_with_a_stop_is_never_spilled_or_falsely_sorted(config, seed):
    rng = np.random.default_rng(seed)
    items = list(zip(np.cumsum(rng.uniform(40, 260, 14)).tolist(), rng.choice(list("SML"), 14).tolist(), strict=True))
    with run_control_rig(config, items) as rig:
        rig.run_until(rng.uniform(700, 1500))
        rig.control_loop.interlock.submit_request("stop", "test")
        rig.run_until(time_s=rig.now_s + 1.5)
        rig.control_loop.interlock.submit_request("start", "test")
        results = rig.drain_belt()
    assert sum(outcome == "sorted" for outcome, _ in results) >= 7
    for (_, grade), (outcome, destination) in zip(items, results, strict=True):
        assert destination != "spilled"
        assert outcome == "struck" or destination == (grade if outcome == "sorted" else "end")


def test_plant_spills_items_under_a_flap_that_is_slower_than_stated(config):
    true_config = load_mixed_belt({"L": {"flap": {"travel_ms": 150, "length_mm": 70}}})
    with run_control_rig(config, [(100, "L")], true_config) as rig:
        assert rig.drain_belt() == [("sorted", "spilled")]


def test_fault_returns_a_servo_to_rest_and_records_its_item_as_struck(config):
    with run_control_rig(config, [(100, "M"), (400, "M")]) as rig:
        rig.run_until(700)
        assert rig.get_level(PINS["M"]) == 0.075
        rig.control_loop.interlock.latch_fault(rig.now_s, MachineFault("test", "estop"))
        rig.run_until(time_s=rig.now_s + 1)
        assert rig.get_level(PINS["M"]) == REST_DUTY
        assert rig.list_results() == [("struck", "spilled"), ("stopped", "end")]
    assert rig.get_level(PINS["M"]) == REST_DUTY


@pytest.mark.parametrize("latency_ms", [0.3, 4])
def test_jet_uses_its_own_delay_and_the_expander_latency(latency_ms):
    expanders = [{"chip": "mcp23017", "latency_ms": latency_ms}]
    config = load_mixed_belt({"S": {"opening_ms": 70, "closing_ms": 60}}, expanders=expanders)
    with run_control_rig(config, [(300, "S")]) as rig:
        assert rig.drain_belt() == [("sorted", "S")]
        due_s = rig.plant.belt.get_arrival_time_s(rig.jobs[0].valve_open_mm) - 0.07
        assert rig.plant.coil_edge_times_s[PINS["S"]][0] == pytest.approx(due_s, abs=0.0015)


def test_selftest_strokes_each_flap_fully(config):
    plant = sim.make_plant(config, 1)
    with sim.connect_plant(plant, realtime=False) as hardware:
        list(motion.pulse_all_valves(config, hardware, lambda _message: None))
    on_times_s = {grade: np.diff(plant.coil_edge_times_s[pin]).item() for grade, pin in PINS.items()}
    assert on_times_s == pytest.approx({"S": 0.02, "L": 0.26, "M": 0.36}, abs=0.003)
