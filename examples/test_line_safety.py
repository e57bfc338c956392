"""Tests of a machine's config against the simulated plant. Run them with `pytest examples`.

The `simulate_line` fixture is installed with Edge Grader. Replace the bundled names with the paths of your own configs.
"""

from math import inf

from edge.config.load import changed, load_machine
from edge.sim.scenario import InjectedFault, Troubles

STEP_PIN = 32


def test_motor_pin_is_low_within_5_ms_of_an_estop(simulate_line):
    run = simulate_line("pi5-belt", troubles=Troubles(estop=[(2.0, 2.5)]))
    assert [fault.name for fault in run.faults] == ["estop"]
    assert run.pins[STEP_PIN].get_level(1.999) > 0
    assert run.pins[STEP_PIN].is_low(start_s=2.005)


def test_every_item_reaches_the_right_bin(simulate_line):
    run = simulate_line("pi5-hanger", seconds=2)
    assert run.faults == []
    assert run.score.right_bin == run.score.fed == len(run.journal.items) > 0


def test_line_resumes_after_an_unplugged_camera_and_a_reset(simulate_line):
    presses = [(3.0, 3.2), (3.5, 3.7)]  # the first resets the fault, and the second starts the belt
    run = simulate_line(
        "pi5-belt",
        seconds=2,
        faults=[InjectedFault(start_s=0.5, end_s=1.0, kind="lost_camera")],
        troubles=Troubles(start_button=presses),
    )
    assert [fault.name for fault in run.faults] == ["camera_lost"]
    assert run.pins[STEP_PIN].is_low(run.faults[0].time_s + 0.005, end_s=3.7)
    assert run.score.right_bin == run.score.fed > 0


def test_valves_slower_than_the_config_miss_the_bins(simulate_line):
    true_machine = changed(load_machine("sim-belt"), ejector={"opening_ms": 90, "closing_ms": 90})
    run = simulate_line("sim-belt", plant_config=true_machine, seconds=1)
    assert run.score.graded_pct == 100
    assert run.score.right_bin_pct < 50


def test_shelf_lamp_is_off_when_the_disk_is_full(simulate_line):
    run = simulate_line("pi5-shelf", faults=[InjectedFault(start_s=60, end_s=inf, kind="full_disk")])
    assert run.exit_fault.name == "disk_full"
    assert len(run.pins[11].get_on_intervals_s()) == run.score.pictures == 1
    assert run.pins[11].is_low(start_s=60)
