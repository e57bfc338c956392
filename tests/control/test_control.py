"""The odometer, conveyor, valves and control loop, on mock pins."""

from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from math import inf

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.config.load import changed, load_machine
from edge.config.wiring import list_wires
from edge.control.belt_sorter import BeltSorter
from edge.control.conveyor import Conveyor
from edge.control.odometer import Odometer
from edge.control.sort_job import Outcome
from edge.core.errors import MachineFault
from edge.core.observation import Footprint
from edge.core.timing import StageTimer
from edge.core.trajectory import Trajectory
from edge.hardware.pins import Pins, claim_pins
from edge.runtime.components import create_coils, create_control_loop
from edge.sim.belt import TrueBelt
from edge.sim.pins import create_mock_pin_factory
from support.stubs import create_sort_job

S_PIN, M_PIN, L_PIN = 11, 16, 22  # lane 1


@pytest.fixture(scope="module")
def machine(small_first):
    return small_first


class Bench:
    """A control loop on mock pins and a virtual clock, with a simulated belt that follows the pins."""

    def __init__(self, config):
        self.now_s = 0.0
        self.pin_changes = []
        self.recorded_jobs = []
        self.belt = TrueBelt(config.belt)

    def apply_pin_change(self, change):
        self.pin_changes.append(change)
        self.belt.apply_pin_change(change)

    def run_until(self, belt_mm=inf, time_s=60):
        while self.belt.get_motion_state(self.now_s)[0] < belt_mm and self.now_s < time_s:
            self.now_s = self.control_loop.step(self.now_s)

    def read_pulse_times_s(self, pin):
        edges = [change for change in self.pin_changes if change.header_pin == pin]
        return [(on.time_s, off.time_s) for on, off in pairwise(edges) if on.level == 1]

    def get_jet_intervals_mm(self, pin, delay_s=0.015):
        return [
            tuple(self.belt.get_motion_state(edge_s + delay_s)[0] for edge_s in pulse)
            for pulse in self.read_pulse_times_s(pin)
        ]


@contextmanager
def run_bench(config, *jobs):
    bench = Bench(config)
    with claim_pins(
        list_wires(dict(config)), create_mock_pin_factory(lambda: bench.now_s, bench.apply_pin_change)
    ) as pins:
        bench.conveyor = Conveyor(config.belt, pins, 0)
        coils = create_coils(config, pins)
        bench.sorter = BeltSorter(config, coils, bench.conveyor.odometer, bench.recorded_jobs.append)
        bench.control_loop = create_control_loop(
            config, pins, lambda *_, **__: None, StageTimer(1), bench.conveyor, coils, [bench.sorter]
        )
        bench.control_loop.interlock.submit_request("start", "test")
        bench.conveyor.set_speed_limit(inf)
        for job in jobs:
            bench.sorter.schedule_job(job)
        yield bench


@given(
    st.lists(st.tuples(st.floats(0.01, 2), st.sampled_from([0, 5, 260, 2000])), min_size=1, max_size=20),
    st.floats(0, 1),
)
def test_odometer_position_and_arrival_time_are_inverses(segments, fraction):
    odometer = Odometer(0)
    now_s = 0
    travelled_mm = 0
    for duration_s, speed_mm_s in segments:
        odometer.set_speed(now_s, speed_mm_s)
        now_s = now_s + duration_s
        travelled_mm = travelled_mm + duration_s * speed_mm_s
    odometer.set_speed(now_s, 0)
    assert odometer.get_position_mm(now_s + 5) == pytest.approx(travelled_mm)
    position_mm = fraction * odometer.get_position_mm(now_s)
    assert odometer.get_position_mm(odometer.get_arrival_time_s(position_mm)) == pytest.approx(position_mm, abs=1e-6)
    assert odometer.get_arrival_time_s(travelled_mm + 1) == inf


def test_the_belt_ramps_up_and_down_within_its_limit(machine):
    with run_bench(machine) as bench:
        bench.run_until(time_s=1)
        bench.conveyor.set_speed_limit(0)
        bench.run_until(time_s=2)
    speeds_mm_s = np.array([bench.belt.get_motion_state(time_s)[1] for time_s in np.arange(0.005, 2, 0.05)])
    assert (speeds_mm_s.max(), speeds_mm_s[-1]) == (260, 0)
    assert np.abs(np.diff(speeds_mm_s)).max() / 0.05 == pytest.approx(500, rel=0.01)


@pytest.mark.parametrize("ramp_mm_s2", [500, 20])  # at speed, and still accelerating
def test_jet_is_centred_on_the_item_with_the_valve_delay_compensated(machine, ramp_mm_s2):
    with run_bench(changed(machine, belt={"ramp_mm_s2": ramp_mm_s2}), create_sort_job(100, "M")) as bench:
        bench.run_until(530)
        assert not bench.recorded_jobs  # "sorted" only once it has fired
        bench.run_until(600)
    ((opened_mm, closed_mm),) = bench.get_jet_intervals_mm(M_PIN)
    assert (opened_mm + closed_mm) / 2 == pytest.approx(540, abs=0.05)
    assert np.diff(bench.read_pulse_times_s(M_PIN)[0]) == pytest.approx(0.02, abs=2e-4)
    assert [(job.outcome, job.lane) for job in bench.recorded_jobs] == [(Outcome.SORTED, 1)]


def test_item_between_two_close_neighbours_is_skipped_and_recorded(machine):
    jobs = create_sort_job(100, "L", 50), create_sort_job(134, "S", 18), create_sort_job(168, "L", 50)
    with run_bench(machine, *jobs) as bench:
        bench.run_until(900)
    assert [job.outcome for job in jobs] == [Outcome.SORTED, Outcome.TOO_CLOSE, Outcome.SORTED]
    assert not bench.read_pulse_times_s(S_PIN)


@pytest.mark.parametrize("name", ["sim-belt", "sim-belt-fast", "pi4-belt", "pi5-belt", "orin-nano-belt"])
def test_bundled_belts_eject_large_neighbours_first(machine, name):
    grades = [gate.grade for gate in sorted(load_machine(name).gates, key=lambda gate: gate.distance_mm)]
    gates = tuple(gate.model_copy(update={"grade": grade}) for gate, grade in zip(machine.gates, grades, strict=True))
    jobs = create_sort_job(100, "L", 50), create_sort_job(134, "S", 18), create_sort_job(168, "L", 50)
    with run_bench(machine.model_copy(update={"gates": gates}), *jobs) as bench:
        bench.run_until(900)
    assert {job.outcome for job in jobs} == {Outcome.SORTED}


def test_the_jet_aims_away_from_one_close_neighbour(machine):
    small = create_sort_job(100, "S", 18)
    large = create_sort_job(134, "L", 50)
    with run_bench(machine, small, large) as bench:
        bench.run_until(900)
    assert small.outcome is Outcome.SORTED
    assert bench.get_jet_intervals_mm(S_PIN)[0][1] + 10 < 320 + 134 - 25


def test_touching_items_of_one_grade_share_a_pulse(machine):
    jobs = [create_sort_job(100 + 18 * index, "S", 18) for index in range(3)]
    with run_bench(machine, *jobs) as bench:
        bench.run_until(900)
    assert [job.outcome for job in jobs] == [Outcome.SORTED] * 3
    assert len(bench.read_pulse_times_s(S_PIN)) == 1


def test_unsortable_items_are_never_fired_at(machine):
    late = create_sort_job(0, "S")
    outside_lanes = create_sort_job(500, "S", across_mm=140)
    ungraded = create_sort_job(600, None)
    unfinished = create_sort_job(900, "L")
    with run_bench(machine, outside_lanes, ungraded, unfinished) as bench:
        bench.run_until(335)
        bench.sorter.schedule_job(late)
        bench.run_until(1200)
        bench.control_loop.halt_outputs(bench.now_s)
    assert [job.outcome.value for job in (late, outside_lanes, ungraded, unfinished)] == [
        "late",
        "outside_lanes",
        "no_grade",
        "stopped",
    ]
    assert len(bench.recorded_jobs) == 4
    assert not any(bench.read_pulse_times_s(pin) for gate in machine.gates for pin in gate.pins)


def test_valve_times_out_when_the_belt_stops_during_a_pulse(machine):
    jobs = [create_sort_job(100 + 18 * index, "S", 18) for index in range(4)]
    with run_bench(changed(machine, belt={"ramp_mm_s2": 1e5}), *jobs) as bench:
        bench.run_until(425)
        bench.conveyor.set_speed_limit(0)
        bench.run_until(time_s=5)
        bench.control_loop.halt_outputs(bench.now_s)
    assert np.diff(bench.read_pulse_times_s(S_PIN)[0]) == pytest.approx(1.0)
    assert [job.outcome.value for job in jobs] == ["sorted", "struck", "timed_out", "timed_out"]


def test_item_hit_by_a_valve_that_closed_late_is_struck(machine):
    first = create_sort_job(100, "S", 20)
    behind = create_sort_job(150, "L", 50)
    far = create_sort_job(400, "L", 50)
    with run_bench(machine, first, behind, far) as bench:
        bench.run_until(417)
        bench.now_s += 0.3
        bench.run_until(1100)
    assert [job.outcome.value for job in bench.recorded_jobs] == ["sorted", "struck", "sorted"]
    assert len(bench.read_pulse_times_s(L_PIN)) == 1


def test_the_end_of_the_belt_can_be_a_grade(machine):
    config = machine.model_copy(update={"gates": machine.gates[:2], "end_of_belt": "L"})
    with run_bench(config, large := create_sort_job(100, "L")) as bench:
        bench.run_until(560)
        assert large.outcome is None
        bench.run_until(580)
    assert (large.outcome, large.valve_open_mm) == (Outcome.SORTED, None)


def is_under_jet(item, first_mm, last_mm):
    return first_mm - item.footprint.length_mm / 2 < item.crossing_mm < last_mm + item.footprint.length_mm / 2


@given(
    st.integers(0, 10_000),
    st.sampled_from([40, 260, 600]),
    st.floats(0, 20),
    st.sampled_from([(15, 15), (25, 5), (5, 20)]),
)
def test_no_jet_touches_another_item_and_sorted_means_hit(machine, seed, speed_mm_s, gap_mm, delays_ms):
    rng = np.random.default_rng(seed)
    sizes_mm = rng.uniform(12, 50, 12)
    crossings_mm = 100 + np.cumsum(sizes_mm + rng.exponential(gap_mm, 12)) - sizes_mm / 2
    jobs = [
        create_sort_job(*item)
        for item in zip(crossings_mm, rng.choice(["S", "M", "L"], 12).tolist(), sizes_mm, strict=True)
    ]
    ejector = dict(zip(("opening_ms", "closing_ms"), delays_ms, strict=True))
    with run_bench(changed(machine, belt={"speed_mm_s": speed_mm_s}, ejector=ejector), *jobs) as bench:
        bench.run_until(crossings_mm[-1] + 700)
    assert sorted(map(id, bench.recorded_jobs)) == sorted(map(id, jobs))
    on_belt = list(jobs)
    for gate in machine.gates:
        for on_s, off_s in bench.read_pulse_times_s(gate.pins[0]):
            first_mm = bench.belt.get_motion_state(on_s + delays_ms[0] / 1000)[0] - gate.distance_mm - 10
            last_mm = bench.belt.get_motion_state(off_s + delays_ms[1] / 1000)[0] - gate.distance_mm + 10
            for hit in [job for job in on_belt if is_under_jet(job.item, first_mm, last_mm)]:
                assert (hit.grade, hit.outcome) == (gate.grade, Outcome.SORTED)
                assert first_mm < hit.item.crossing_mm < last_mm
                on_belt.remove(hit)
    assert all(job.outcome is Outcome.TOO_CLOSE for job in on_belt)


def test_active_low_outputs_are_never_pulled_low_by_claiming_or_releasing(machine):
    with run_bench(changed(machine, ejector={"active_low": True})) as bench:
        pass
    levels = [change.level for change in bench.pin_changes if change.header_pin in (S_PIN, M_PIN, L_PIN, 31)]
    assert levels.count(1) == 4
    assert 0 not in levels


def test_one_failing_output_does_not_leave_the_others_on():
    switched_off = []

    class Coil:
        def off(self):
            switched_off.append(self)
            raise OSError

    coils = [Coil() for _ in range(4)]
    pins = Pins()
    pins.outputs = dict(enumerate(coils[:3]))
    pins.pwm_outputs = {3: coils[3]}
    with pytest.raises(OSError):
        pins.switch_off_outputs()
    assert set(switched_off) == set(coils)


def test_arrival_time_of_a_position_skipped_by_a_correction():
    odometer = Odometer(0)
    odometer.correct_position(1, 0.5, 0)
    assert odometer.get_arrival_time_s(0.2) == 1


@pytest.mark.parametrize(("after_s", "outcome"), [(0.002, "struck"), (0.015, "sorted")])
def test_pulse_interrupted_by_a_fault_is_sorted_only_after_the_minimum_on_time(machine, after_s, outcome):
    with run_bench(machine, item := create_sort_job(100, "M")) as bench:
        while not bench.control_loop.coils[M_PIN].is_on:
            fired_s = bench.now_s
            bench.now_s = bench.control_loop.step(bench.now_s)
        bench.control_loop.halt_outputs(fired_s + after_s)
        bench.control_loop.abort_jobs(fired_s + 5)  # as when shutdown has waited for a hung inference cycle
    assert item.outcome.value == outcome


def test_item_scheduled_after_a_jet_hit_it_is_struck(machine):
    with run_bench(machine, create_sort_job(100, "S", 20)) as bench:
        bench.run_until(430)
        bench.sorter.schedule_job(touching := create_sort_job(135, "L", 50))
        bench.run_until(900)
    assert (touching.outcome, bench.read_pulse_times_s(L_PIN)) == (Outcome.STRUCK, [])


def test_reset_in_the_same_tick_as_the_fault_is_ignored(machine):
    with run_bench(machine, item := create_sort_job(100, "M")) as bench:
        bench.run_until(200)
        interlock = bench.control_loop.interlock
        interlock.latch_fault(bench.now_s, fault := MachineFault("Injected fault."))
        interlock.acknowledge_fault(fault)
        interlock.submit_request("reset", "test")
        interlock.submit_request("start", "test")
        bench.run_until(time_s=bench.now_s + 3)
    assert (item.outcome, interlock.fault) == (Outcome.STOPPED, fault)
    assert bench.belt.get_motion_state(bench.now_s)[0] < 202


def test_component_exception_leaves_no_item_without_an_outcome(machine):
    with run_bench(machine, item := create_sort_job(100, "M")) as bench:
        bench.run_until(200)
        bench.conveyor.step = lambda *_: 1 / 0
        with pytest.raises(ZeroDivisionError):
            bench.run_until(300)
        assert (item.outcome, bench.belt.get_motion_state(1e6)[1]) == (Outcome.STOPPED, 0)


def test_halt_during_a_blocked_tick_is_not_undone_by_that_tick(machine):
    def halt_during_tick(now_s, state):
        bench.control_loop.halt_outputs(now_s)
        bench.control_loop.coils[S_PIN].energise(now_s)
        return inf

    with run_bench(machine) as bench:
        bench.sorter.step = halt_during_tick
        bench.control_loop.step(0)
        assert len(bench.read_pulse_times_s(S_PIN)) == 1


def test_skipped_item_that_is_hit_later_is_struck(machine):
    with run_bench(machine, create_sort_job(100, "S", 20), ungraded := create_sort_job(150, None, 50)) as bench:
        bench.run_until(417)
        bench.now_s += 0.3
        bench.run_until(900)
    assert ungraded.outcome is Outcome.STRUCK


def test_item_hit_by_a_test_pulse_is_struck(machine):
    with run_bench(
        changed(machine, belt={"ramp_mm_s2": 1e5}), hit := create_sort_job(100, "L"), far := create_sort_job(200, "L")
    ) as bench:
        bench.run_until(420)
        bench.control_loop.interlock.submit_request("stop", "test")
        bench.run_until(time_s=3)
        bench.control_loop.coils[S_PIN].request_test_pulse(0.02)
        bench.run_until(time_s=4)
        bench.control_loop.interlock.submit_request("start", "test")
        bench.run_until(900)
    assert (hit.outcome, far.outcome) == (Outcome.STRUCK, Outcome.SORTED)


@pytest.mark.parametrize(("ramp_mm_s2", "max_speed_mm_s"), [(500, 150.03), (1, 0.9)])
def test_ramp_skips_step_rates_below_the_minimum(machine, ramp_mm_s2, max_speed_mm_s):
    with run_bench(changed(machine, belt={"ramp_mm_s2": ramp_mm_s2})) as bench:
        for limit_mm_s, until_s in ((max_speed_mm_s, 1.5), (0, 3)):
            bench.conveyor.set_speed_limit(limit_mm_s)
            bench.run_until(time_s=until_s)
    assert min(change.frequency_hz for change in bench.pin_changes if change.header_pin == 32) >= 20
    assert bench.conveyor.odometer.get_position_mm(3) == pytest.approx(bench.belt.get_motion_state(3)[0]) != 0


def change_item(job, **changes):
    job.item = replace(job.item, **changes)
    return job


def test_jet_is_aimed_at_the_predicted_arrival_in_the_predicted_lane(machine):
    trajectory = Trajectory(200, 100, -70, 0.5, speed_ratio=0.8, drift_ratio=0.08, speed_uncertainty=0.005)
    job = change_item(create_sort_job(100, "M", across_mm=-70), trajectory=trajectory)
    with run_bench(machine, job) as bench:
        bench.run_until(700)
    (jet_mm,) = bench.get_jet_intervals_mm(machine.gates[1].pins[1])
    assert (job.outcome, job.lane, np.mean(jet_mm)) == (Outcome.SORTED, 2, pytest.approx(200 + 340 / 0.8, abs=0.1))


@pytest.mark.parametrize(
    "changes", [{"speed_uncertainty": 0.04}, {"drift_uncertainty": 0.1}, {"is_lost": True}, {"speed_ratio": 0}]
)
def test_item_with_an_uncertain_arrival_is_not_fired_at(machine, changes):
    job = change_item(create_sort_job(100, "M"), trajectory=Trajectory(200, 100, -97, **changes))
    with run_bench(machine, job) as bench:
        bench.run_until(800)
    assert (job.outcome, bench.read_pulse_times_s(M_PIN)) == (Outcome.UNCERTAIN, [])


@pytest.mark.parametrize(
    ("across_mm", "footprint", "outcome"),
    [
        (-55, Footprint(40, 40), Outcome.TOO_CLOSE),  # it straddles lanes 1 and 2
        (-140, Footprint(40, 40), Outcome.TOO_CLOSE),  # its centre is outside the lanes
        (-45, Footprint(110, 40), Outcome.SORTED),
        (-32, Footprint(40, 110), Outcome.TOO_CLOSE),
    ],
)
def test_item_is_an_obstacle_in_every_lane_that_its_footprint_covers(machine, across_mm, footprint, outcome):
    small = create_sort_job(100, "S", 18)
    neighbour = change_item(create_sort_job(105, "L", 110, across_mm), footprint=footprint)
    with run_bench(machine, small, neighbour) as bench:
        bench.run_until(900)
    assert small.outcome is outcome
