"""Closed-loop speed control of a DC motor or VFD, against the plant's motor."""

import numpy as np
import pytest

from edge.core.errors import MachineFault
from edge.sim import run as sim
from edge.tools.commissioning.selftest import motion
from support.control_rig import load_mixed_belt, run_control_rig

PWM_PIN, ENABLE_PIN = 32, 31


def load_motor_config(**motor_keys):
    return load_mixed_belt(belt={"motor": load_mixed_belt().belt.motor.model_dump() | motor_keys})


@pytest.mark.parametrize(
    ("stated_ms", "true_ms", "gain_ratio"),
    [(120, 120, 1), (120, 15, 1.2), (120, 300, 0.85), (10, 10, 1), (600, 600, 1)],
)
def test_speed_settles_at_the_setpoint_and_stops(stated_ms, true_ms, gain_ratio):
    config, true_config = load_motor_config(response_ms=stated_ms), load_motor_config(response_ms=true_ms)
    with run_control_rig(config, true_config=true_config, step_length_ratio=gain_ratio) as rig:
        rig.run_until(time_s=5)
        speeds_mm_s = np.array([rig.plant.belt.get_motion_state(time_s)[1] for time_s in np.arange(0, 5, 0.05)])
        assert speeds_mm_s[-20:] == pytest.approx(300, rel=0.03)
        assert speeds_mm_s.max() < 1.15 * 300
        rig.control_loop.interlock.submit_request("stop", "test")
        rig.run_until(time_s=9)
        assert rig.control_loop.interlock.state.value == "stopped"
        assert (rig.get_speed_mm_s(), rig.get_level(PWM_PIN), rig.get_level(ENABLE_PIN)) == (0, 0, 0)


def test_speed_follows_a_low_setpoint():
    with run_control_rig(load_mixed_belt()) as rig:
        rig.conveyor.set_speed_setpoint(30)
        rig.run_until(time_s=3)
        assert rig.get_speed_mm_s() == pytest.approx(30, rel=0.05)


@pytest.mark.parametrize(
    ("troubles", "name", "deadline_s"),
    [
        ({"grip": [(0, 0)]}, "belt_stalled", 1.8),
        ({"grip": [(1.5, 0)]}, "belt_stalled", 2.1),
        ({"grip": [(1.5, 0.3)]}, "belt_slip", 5.2),
        ({"runaway_s": 1.5}, "belt_runaway", 2.4),
        ({"estop": [(1.5, 2)]}, "estop", 1.51),
    ],
)
@pytest.mark.parametrize("is_active_low", [False, True])
def test_fault_zeroes_the_reference(troubles, name, deadline_s, is_active_low):
    with run_control_rig(load_motor_config(pwm_active_low=is_active_low), **troubles) as rig:
        with pytest.raises(MachineFault) as fault:
            rig.run_until(time_s=deadline_s)
        assert fault.value.name == name
        assert (rig.get_level(PWM_PIN), rig.get_level(ENABLE_PIN)) == (is_active_low, 0)
        assert rig.plant.belt.get_motion_state(rig.now_s + 1)[1] == 0


def test_belt_that_runs_without_a_reference_is_a_runaway():
    with run_control_rig(load_motor_config(enable_pin=None, max_speed_mm_s=360), runaway_s=1) as rig:
        rig.run_until(time_s=1)
        rig.control_loop.interlock.submit_request("stop", "test")
        with pytest.raises(MachineFault, match="runs away"):
            rig.run_until(time_s=6)


@pytest.mark.parametrize(("gain_ratio", "status", "remedy"), [(1, "pass", ""), (0.8, "fail", "max_speed_mm_s to 34")])
def test_selftest_measures_the_maximum_speed(gain_ratio, status, remedy):
    config = load_mixed_belt()
    plant = sim.make_plant(config, 1, troubles=sim.Troubles(step_length_ratio=gain_ratio))
    with sim.connect_plant(plant, realtime=False) as hardware:
        (result,) = motion.check_motor(config, config.belt.motor, hardware)
    assert result.status == status
    assert remedy in result.cure
