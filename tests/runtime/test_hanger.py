"""The hanger line: the unchanged runtime against its plant."""

from collections import deque

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.config.load import changed, load_machine
from edge.control.carrier_counter import CarrierCounter
from edge.control.odometer import Odometer
from edge.control.state import MachineState
from edge.core.errors import InputError
from edge.hardware.pins import Edge
from edge.sim import run as sim
from support.journals import query_rows
from support.simulation import RecordedSimulation, create_press_interval

BUTTONS = {"estop_pin": 36, "start_pin": 38, "stop_pin": 40}


@pytest.fixture(scope="module")
def hanger():
    return sim.configure_for_rate(load_machine("sim-hanger"), 275)


def assert_all_sorted_correctly(trial):
    score = trial.result.score
    assert score.right_bin == score.fed > 10
    assert (score.phantom, score.spilled, score.unseen_belt_mm) == (0, 0, 0)


def test_every_item_is_routed_past_empty_hangers_neighbours_bounce_and_full_channels(hanger, tmp_path):
    trial = RecordedSimulation(tmp_path, hanger, seconds=9)
    assert_all_sorted_correctly(trial)
    assert trial.result.score.diameter_error_pct < 0.54
    numbers = np.sort([record["hanger"] for record in trial.result.records])
    assert np.diff(numbers).tolist() == np.diff(trial.plant.loaded_carriers).tolist() != [1] * (len(numbers) - 1)
    assert trial.get_event_times_s("channel_full")
    assert {record["channel"] for record in trial.result.records} >= {2, 3, 4, 5}
    assert not trial.get_event_times_s("missed_pulse") + trial.get_event_times_s("extra_pulse")


def test_item_whose_channels_are_all_full_passes_and_is_recorded(hanger, tmp_path):
    trial = RecordedSimulation(tmp_path, hanger, full_channels={2: [(0, 99)], 3: [(0, 99)], 4: [(0, 99)]})
    assert {(record["grade"], record["outcome"], record["channel"]) for record in trial.result.records} >= {
        ("M", "full", None),
        ("L", "sorted", 5),
    }
    assert not any(trial.plant.coil_edge_times_s[pin] for pin in (12, 13, 15))


def test_an_item_falling_past_the_sensor_does_not_fill_its_channel(hanger, tmp_path):
    short_intervals = [(time_s, time_s + 0.1) for time_s in np.arange(0, 9, 0.15)]
    assert not RecordedSimulation(tmp_path, hanger, seconds=1, full_channels={2: short_intervals}).get_event_times_s(
        "channel_full"
    )


def test_missed_and_extra_pulses_are_recorded_and_shift_nothing(hanger, tmp_path):
    trial = RecordedSimulation(tmp_path, hanger, missed_pulses=[2, 7], extra_pulses=[(4, 0.5), (9, 0.9)])
    assert_all_sorted_correctly(trial)
    assert (len(trial.get_event_times_s("missed_pulse")), len(trial.get_event_times_s("extra_pulse"))) == (2, 2)


@pytest.mark.parametrize(
    "troubles", [{"missed_pulses": range(3, 12)}, {"grip": [(2.5, 0)]}], ids=["sensor failure", "jammed"]
)
def test_a_lost_count_is_a_named_fault(hanger, tmp_path, troubles):
    assert RecordedSimulation(tmp_path, hanger, **troubles).fault.name == "hanger_count"


def test_hanger_sensor_compensates_for_belt_slip(hanger, tmp_path):
    assert RecordedSimulation(tmp_path, hanger, grip=[(0, 0.95)]).result.score.unsorted == {}


EXTERNAL_DRIVE = {"stepper": None, "permit_pin": 26, "encoder": {"pin": 7, "counts_per_mm": 2}}


@pytest.mark.parametrize("belt", [{}, EXTERNAL_DRIVE], ids=["stepper", "external drive"])
def test_a_stop_and_restart_mid_run_loses_no_item(hanger, tmp_path, belt):
    trial = RecordedSimulation(
        tmp_path,
        changed(hanger, safety=BUTTONS, belt=belt),
        stop_button=[create_press_interval(3)],
        start_button=[create_press_interval(6)],
    )
    assert trial.get_speed_mm_s(5) == 0
    assert_all_sorted_correctly(trial)


def test_count_restarts_after_an_estop_and_no_item_is_misrouted(hanger, tmp_path):
    troubles = {
        "estop": [(3.5, 4)],
        "start_button": [create_press_interval(4.5), create_press_interval(5)],
        "coasting_mm_s2": 2000,
    }
    trial = RecordedSimulation(tmp_path, changed(hanger, safety=BUTTONS), seconds=5, **troubles)
    outcomes = [record["outcome"] for record in trial.result.records]
    assert outcomes.count("stopped") > 3
    assert outcomes.count("sorted") == (trial.result.true_outcomes.outlet_indices >= 0).sum() > 10
    assert trial.result.score.spilled == 0


def test_cylinder_is_not_fired_before_it_has_retracted(hanger, tmp_path):
    slow = changed(hanger, cylinder={"stroke_ms": 120, "return_ms": 90, "window_mm": 40})
    trial = RecordedSimulation(tmp_path, slow, seconds=5, full_channels={})
    assert {record["channel"] for record in trial.result.records} >= {2, 3, 4, 5}  # the next channel is used instead
    for edges_s in trial.plant.coil_edge_times_s.values():
        assert (np.diff(edges_s)[1::2] >= 0.09).all()
    assert trial.result.score.spilled <= 1


@pytest.mark.parametrize(
    ("overrides", "outcome"),
    [({"hangers": {"sensor_to_camera_mm": 115}}, "off_hanger"), ({"cylinder": {"stroke_ms": 0}}, "sorted")],
)
def test_a_wrong_config_lowers_the_score(hanger, tmp_path, overrides, outcome):
    trial = RecordedSimulation(tmp_path, changed(hanger, **overrides), plant_config=hanger, seconds=2)
    assert trial.result.score.right_bin == 0
    assert {record["outcome"] for record in trial.result.records} == {outcome}


def test_slow_vision_slows_the_belt_and_no_hanger_passes_unseen(hanger, tmp_path):
    trial = RecordedSimulation(tmp_path, changed(hanger, simulation={"look_ms": 200}))
    assert trial.result.score.items_per_min < 200
    assert_all_sorted_correctly(trial)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"cylinder": {"return_ms": 200}}, "before a cylinder is back"),
        ({"belt": {"decision_ms": 900}}, r"channels\[0\].hangers: is too near"),
        ({"hangers": {"sensor_pin": 19}}, "already used by the hanger sensor"),
        ({"camera": {"zone": {"left_px": 310, "right_px": 600}}}, "both sides of the camera's axis"),
    ],
)
def test_infeasible_config_is_rejected(hanger, keys, cause):
    with pytest.raises(InputError, match=cause):
        changed(hanger, **keys)


@given(st.integers(0, 10_000), st.floats(0.96, 1.04))
def test_bounce_and_isolated_bad_pulses_do_not_shift_the_count(hanger, seed, scale):
    rng = np.random.default_rng(seed)
    edges = deque()
    events = []
    true_s = 0.1 + 0.2 * scale * np.arange(40)  # the odometer advances 100 mm in 0.2 s
    for index, time_s in enumerate(true_s):
        kind = rng.choice(["clean", "missed", "extra"]) if index % 2 else "clean"
        starts_s = [] if kind == "missed" else [time_s, time_s + rng.uniform(0.03, 0.175)]
        if kind == "clean":
            starts_s.pop()
        for change_s in (start_s + offset_s for start_s in starts_s for offset_s in (0, 0.01)):
            edges.extend(change_s + np.append(0, np.cumsum(rng.uniform(0, 0.001, 2 * rng.integers(3)))))

    class Sensor:
        count = now_s = 0

        def read_edges(self):
            while edges and edges[0] <= self.now_s:
                self.count += 1
                yield Edge(self.count, edges.popleft(), self.count % 2 == 0)

    odometer = Odometer(0)
    sensor = Sensor()
    odometer.set_speed(0, 500)
    counter = CarrierCounter(hanger.hangers, sensor, odometer, lambda *_, **__: events.append(1))
    for sensor.now_s in np.arange(0, true_s[-1] + 0.06, 0.005):
        counter.step(sensor.now_s, MachineState.RUNNING)
    assert [carrier.number for carrier in counter.counted_carriers] == list(range(1, 41))
    assert [carrier.crossing_mm - 80 for carrier in counter.counted_carriers] == pytest.approx(500 * true_s, abs=20)


def test_simulation_writes_a_video(edge_command, tmp_path):
    assert edge_command("simulate", "sim-hanger", "--rate", 275, "--seconds", 1, "--video", "v.mp4").returncode == 0
    assert (tmp_path / "v.mp4").stat().st_size > 10_000


@pytest.mark.parametrize("fault", ["estop", "jam"])
def test_stroke_interrupted_by_a_fault_is_recorded_as_struck(hanger, tmp_path, fault):
    config = changed(hanger, safety=BUTTONS, belt={"encoder": {"pin": 7, "counts_per_mm": 1}})
    (tmp_path / "first").mkdir()
    plant = RecordedSimulation(tmp_path / "first", config, seconds=0.25).plant
    fired_s = min(edges_s[0] for edges_s in plant.coil_edge_times_s.values() if edges_s)
    troubles = {"estop": [(fired_s + 0.01, 99)]} if fault == "estop" else {"grip": [(fired_s + 0.001, 0)]}
    RecordedSimulation(tmp_path, config, seconds=0.25, **troubles)
    assert query_rows(tmp_path / "j", "SELECT outcome FROM items") == [("struck",)]
