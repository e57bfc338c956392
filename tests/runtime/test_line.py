"""Hardware in the loop: the unchanged runtime against the simulated plant."""

import json
import os
import signal
import sqlite3
from contextlib import closing, contextmanager

import pytest

from edge.config.load import changed
from edge.core.errors import MachineFault
from edge.inference import loading
from edge.journal.database import open_journal
from edge.sim import run as sim
from edge.sim.virtual import VirtualCamera


def simulate(config, plant_config=None, seconds=6, seed=0, **options):
    return sim.simulate(config, sim.make_plant(plant_config or config, seconds, seed), **options)


def replace_gate(config, index, **keys):
    gates = [
        gate.model_copy(update=keys) if gate_index == index else gate for gate_index, gate in enumerate(config.gates)
    ]
    return config.model_copy(update={"gates": tuple(gates)})


def query_rows(path, query):
    with closing(open_journal(path)) as journal:
        return journal.execute(query).fetchall()


def assert_all_off(plant):
    assert plant.get_energised_pins() == []
    assert plant.belt.get_motion_state(1e12)[1] == 0


@pytest.fixture(scope="module")
def standard(machine):
    return simulate(machine, seconds=15)


def test_the_standard_scene_is_sorted(standard):
    score = standard.score
    assert score.fed > 290
    assert score.right_bin_pct >= 99
    assert score.diameter_error_pct <= 0.54
    assert (score.missed, score.doubled, score.late, score.spilled, score.unseen_belt_mm) == (0, 0, 0, 0, 0)
    assert score.aim_error_mm_p99 < 0.5
    assert_all_off(standard.plant)


def test_a_seed_repeats_exactly(machine):
    first, repeated, other = (list(map(tuple, simulate(machine, seconds=2, seed=seed).records)) for seed in (5, 5, 6))
    assert first == repeated != other


def test_a_wrong_gate_distance_lowers_the_score(machine):
    score = simulate(replace_gate(machine, 1, distance_mm=465), machine).score
    assert score.right_bin_pct < 65
    assert score.spilled


def test_swapped_pins_lower_the_score(small_first):
    assert simulate(replace_gate(small_first, 1, pins=(18, 16, 19, 21)), small_first).score.right_bin_pct < 85


def test_a_slower_valve_than_configured_lowers_the_score(machine):
    assert simulate(machine, changed(machine, ejector={"opening_ms": 90, "closing_ms": 90})).score.right_bin_pct < 30


def test_a_belt_that_is_never_enabled_sorts_nothing(machine):
    stepper = machine.belt.stepper.model_copy(update={"enable_active_low": False})
    score = simulate(changed(machine, belt={"stepper": stepper}), machine, seconds=1).score
    assert (score.right_bin, score.items_per_min) == (0, None)
    assert score.missed == score.fed > 0


@pytest.mark.parametrize(
    "overrides", [{"readout_ms": 0}, {"lens": {"focal_px": 440}}], ids=["rolling shutter", "distortion"]
)
def test_each_correction_is_needed(machine, standard, overrides):
    config = machine.model_validate({**machine.model_dump(), "camera": {**machine.camera.model_dump(), **overrides}})
    config = changed(config, belt={"camera_odometry": False})  # which would stop a line with the wrong lens
    assert simulate(config, machine).score.diameter_error_pct > 2 * standard.score.diameter_error_pct


UPRIGHT = {"width_px": 480, "height_px": 640, "zone": {"top_px": 112, "bottom_px": 528}}
VARIATIONS = {
    "left": {"camera": {"travel": "left"}},
    "down": {"camera": {"travel": "down", **UPRIGHT}},
    "up": {"camera": {"travel": "up", **UPRIGHT}},
    "100 lx": {"simulation": {"lux": 100}},
    "1000 lx": {"simulation": {"lux": 1000}},
    "active low": {"ejector": {"active_low": True}},
    "off-centre lanes": {"belt": {"offset_mm": 12}},
    "slow": {"belt": {"speed_mm_s": 130}},
    "fast": {"belt": {"speed_mm_s": 700}},
}


@pytest.mark.parametrize("name", VARIATIONS)
def test_other_machines_and_conditions_sort_as_well(machine, name):
    config = changed(machine, **VARIATIONS[name])
    score = simulate(config, seconds=1300 / config.belt.speed_mm_s).score
    assert score.right_bin_pct >= 98
    assert score.diameter_error_pct < 1.08


def test_px_per_mm_alone_is_sufficient_for_a_distant_camera(machine):
    config = changed(machine, camera={"lens": None, "height_mm": None, "px_per_mm": 1.7})
    score = simulate(config).score
    assert score.right_bin_pct >= 95
    assert score.diameter_error_pct < 1.5


def test_scattered_items_that_cannot_be_separated_are_recorded_and_not_hit(small_first):
    run = simulate(changed(small_first, simulation={"layout": "scattered"}))
    assert run.score.unsorted["too_close"] > 10
    assert run.score.spilled <= 1
    assert sum(record["outcome"] == "sorted" for record in run.records) <= run.score.right_bin + 4


def test_when_vision_is_slow_the_belt_slows_and_accuracy_holds(machine, standard, tmp_path):
    run = simulate(changed(machine, simulation={"look_ms": 600}), journal_path=tmp_path / "j")
    assert run.score.items_per_min < 0.7 * standard.score.items_per_min
    assert run.score.right_bin_pct >= 98
    assert query_rows(tmp_path / "j", "SELECT * FROM events WHERE kind = 'speed_limit'")


class FaultInjectingDetector:
    """Wraps the real detector, and calls `inject_fault` at the tenth inference."""

    def __init__(self, config, inject_fault):
        self.detector = loading.open_detector(config)
        self.inject_fault = inject_fault
        self.inference_count = 0
        self.class_names = self.detector.class_names
        self.min_score = self.detector.min_score

    def detect_objects(self, frame, roi):
        self.inference_count += 1
        if self.inference_count == 10:
            self.inject_fault()
        return self.detector.detect_objects(frame, roi)


def drop_frames(monkeypatch, start_s, end_s):
    acquire_frame = VirtualCamera.acquire_frame

    @contextmanager
    def acquire_frame_with_gap(camera, not_before_s):
        if start_s < camera._clock() < end_s:
            yield None
        else:
            with acquire_frame(camera, not_before_s) as frame:
                yield frame

    monkeypatch.setattr(VirtualCamera, "acquire_frame", acquire_frame_with_gap)


def test_belt_waits_for_frames_and_uninspected_length_is_recorded(machine, monkeypatch):
    drop_frames(monkeypatch, 3, 4.8)
    score = simulate(machine).score
    assert 50 < score.unseen_belt_mm < 90  # the stopping distance is 68 mm
    assert score.right_bin >= score.fed - 8
    assert score.doubled == 0


def test_camera_timeout_stops_the_line(machine, monkeypatch, tmp_path):
    drop_frames(monkeypatch, 3, 1e9)
    plant = sim.make_plant(machine, 10)
    with pytest.raises(MachineFault, match="camera"):
        sim.simulate(machine, plant, journal_path=tmp_path / "j")
    assert_all_off(plant)
    assert [row["kind"] for row in query_rows(tmp_path / "j", "SELECT kind FROM events ORDER BY id")][-3:] == [
        "fault",
        "unseen_belt",
        "closed",
    ]


def test_blocked_inference_stops_the_belt_and_then_the_line(machine):
    plant = sim.make_plant(changed(machine, simulation={"look_ms": 60_000}), 10)
    with pytest.raises(MachineFault, match="Vision loop watchdog timeout"):
        sim.simulate(machine, plant)
    assert_all_off(plant)


@pytest.mark.parametrize("realtime", [False, True])
def test_a_crash_switches_everything_off_and_every_item_keeps_an_outcome(machine, tmp_path, realtime):
    plant = sim.make_plant(machine, 10)
    detector = FaultInjectingDetector(machine, lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        sim.simulate(machine, plant, realtime=realtime, detector=detector, journal_path=tmp_path / "j")
    assert_all_off(plant)
    assert query_rows(tmp_path / "j", "SELECT * FROM items WHERE outcome = 'stopped'")
    (fault,) = query_rows(tmp_path / "j", "SELECT detail FROM events WHERE kind = 'fault'")
    assert json.loads(fault["detail"]) == {"name": "bug", "message": "division by zero"}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_closes_an_open_valve(machine, number):
    config = changed(machine, belt={"speed_mm_s": 500}, ejector={"pulse_ms": 200})
    plant = sim.make_plant(config, 60)
    handler = signal.getsignal(number)
    sent = []
    if handler is signal.SIG_IGN:
        pytest.skip("the tests were started with this signal ignored")

    def send_signal_if_valve_is_open(*_):
        if plant.get_energised_pins() and not sent:
            sent.append(os.kill(os.getpid(), number))

    assert sim.simulate(config, plant, realtime=True, on_progress=send_signal_if_valve_is_open).stop_signal == number
    assert_all_off(plant)
    assert signal.getsignal(number) is handler


def test_a_journal_that_cannot_be_written_stops_the_line(machine, tmp_path):
    def drop_observations_table():
        with closing(sqlite3.connect(tmp_path / "j")) as other:
            other.execute("DROP TABLE observations")

    plant = sim.make_plant(machine, 10)
    with pytest.raises(MachineFault, match="Cannot write the journal"):
        sim.simulate(
            machine,
            plant,
            detector=FaultInjectingDetector(machine, drop_observations_table),
            journal_path=tmp_path / "j",
        )
    assert_all_off(plant)


def test_real_time_sorts_and_records_each_item_once(machine):
    """A slow belt and wide jets make this independent of the machine's load. The benchmarks test speed."""
    score = simulate(
        changed(machine, belt={"speed_mm_s": 150}, ejector={"footprint_mm": 40}), seconds=3, realtime=True
    ).score
    assert score.right_bin >= score.fed - 1 > 20
    assert score.doubled == 0
