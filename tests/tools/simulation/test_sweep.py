"""The speed sweep, and the fast belt."""

import csv
import json

import pytest

from edge.config.load import changed, load_machine
from edge.core.errors import InputError
from edge.sim import run as sim
from edge.tools.common.speed_limit import find_max_valid_speed
from edge.tools.simulation.sweep_points import generate_speeds_mm_s


def test_default_speeds_span_47_mm_s_to_the_configs_limit(machine):
    limit_mm_s, cause = find_max_valid_speed(machine)
    speeds_mm_s = generate_speeds_mm_s(limit_mm_s)
    assert (speeds_mm_s[0], len(speeds_mm_s)) == (47, 7)
    assert "gates" in cause
    changed(machine, belt={"speed_mm_s": speeds_mm_s[-1]})
    with pytest.raises(InputError, match="Move the gate"):
        changed(machine, belt={"speed_mm_s": speeds_mm_s[-1] + 2})


def test_sweep_scores_grading_and_ejection_separately(edge_command, tmp_path):
    flags = ("--speed", 400, "--lux", 300, "--items", 40, "--plot", "p.svg", "--csv", "p.csv", "--json")
    in_lanes, scattered = json.loads(edge_command("sweep", *flags).stdout)["points"]
    assert (in_lanes["fed"], in_lanes["right_bin_pct"], in_lanes["graded_pct"], scattered["graded_pct"]) == (
        40,
        100,
        100,
        100,
    )
    assert scattered["right_bin_pct"] == 100 - 2.5 * (scattered["too_close"] + scattered["uncertain"]) < 100
    with (tmp_path / "p.csv").open() as file:
        assert [row["layout"] for row in csv.DictReader(file)] == ["lanes", "scattered"]
    assert "300 lx, scattered" in (tmp_path / "p.svg").read_text()


@pytest.mark.parametrize(("flags", "cause"), [(["sim-shelf"], "no belt speed"), (["--speed", 5000], "slow the belt")])
def test_invalid_sweep_exits_2(edge_command, flags, cause):
    result = edge_command("sweep", *flags)
    assert (result.returncode, cause in result.stderr) == (2, True)


@pytest.mark.parametrize(("latency_ms", "should_slow"), [(30, False), (300, True)])
def test_fast_belt_sorts_correctly_and_slows_for_a_slow_model(latency_ms, should_slow):
    config = sim.configure_for_rate(changed(load_machine("sim-belt-fast"), simulation={"look_ms": latency_ms}), 10_800)
    score = sim.simulate(config, sim.make_plant(config, seconds=2, rate_per_min=10_800)).score
    assert score.right_bin_pct >= 99
    assert score.diameter_error_pct <= 0.54
    assert (score.fed, score.late, score.spilled, score.unseen_belt_mm) == (360, 0, 0, 0)
    assert (score.items_per_min < 10_667) == should_slow
