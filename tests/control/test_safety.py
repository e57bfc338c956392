"""The interlock, drives and coil limits: the whole line against a plant with injected faults."""

from contextlib import contextmanager
from itertools import pairwise

import numpy as np
import pytest

from edge.config.load import changed
from edge.core.errors import MachineFault
from edge.runtime.jog import open_jog_controller
from edge.sim import run as sim
from edge.sim.virtual import VirtualCamera
from support.simulation import RecordedSimulation, create_press_interval

ESTOP = 37
START = 38
STOP = 40
HEARTBEAT = 7
ENCODER = 24
PERMIT = 26
TRIGGER = 33
STROBE = 8
BUTTONS = {"estop_pin": ESTOP, "start_pin": START, "stop_pin": STOP, "heartbeat_pin": HEARTBEAT}
WITH_ENCODER = {"encoder": {"pin": ENCODER, "counts_per_mm": 3}}
EXTERNAL_DRIVE = {**WITH_ENCODER, "stepper": None, "permit_pin": PERMIT}


@pytest.fixture(scope="module")
def machine_with_buttons(machine):
    return changed(machine, safety=BUTTONS)


def test_the_estop_cuts_every_output_at_once_and_its_release_starts_nothing(machine_with_buttons, tmp_path):
    trial = RecordedSimulation(tmp_path, machine_with_buttons, estop=[(3.5, 4)], start_button=[(9, 9.001)])
    assert trial.fault.name == "estop"
    assert trial.get_speed_mm_s(3.49) == 260
    assert trial.pin_changes[-1].time_s <= 3.505


def test_an_open_estop_wire_keeps_the_line_from_starting(machine_with_buttons, machine, tmp_path):
    trial = RecordedSimulation(tmp_path, machine_with_buttons, plant_config=machine)  # a plant with nothing on that pin
    assert trial.fault.name == "estop"
    assert trial.plant.belt.get_motion_state(1e6)[0] == 0


def test_a_reset_needs_the_estop_released_and_only_a_second_press_starts(machine_with_buttons, tmp_path):
    presses = [create_press_interval(3.7), create_press_interval(5), create_press_interval(7)]
    trial = RecordedSimulation(
        tmp_path, machine_with_buttons, seconds=6, estop=[(3.5, 4.5)], start_button=presses, coasting_mm_s2=1000
    )
    assert trial.get_event_times_s("reset") == [pytest.approx(5.2, abs=0.01)]
    assert (trial.get_speed_mm_s(7.2), trial.get_speed_mm_s(8.5)) == (0, 260)
    # The belt coasted 34 mm unmeasured. Nothing that was on it is fired at, or recorded again.
    outcomes = [record["outcome"] for record in trial.result.records]
    is_ejected = trial.result.true_outcomes.outlet_indices >= 0
    assert outcomes.count("stopped") > 20
    assert outcomes.count("sorted") == is_ejected.sum() == count_correctly_sorted(trial) > 60
    assert len(outcomes) <= len(is_ejected)
    assert (trial.result.true_outcomes.outlet_indices == -2).sum() == 0


def count_correctly_sorted(trial):
    """Return the number of items in the bin of their true grade."""
    sizes_mm = 2 * trial.plant.caps["major_mm"]
    outlets = 2 - trial.result.true_outcomes.outlet_indices  # the largest grade has the first gate
    return int(
        ((np.digitize(sizes_mm - 0.5, [25, 45]) == outlets) | (np.digitize(sizes_mm + 0.5, [25, 45]) == outlets)).sum()
    )


@pytest.mark.parametrize("button", [(0, 6), (5, 5.01), (5, 11)], ids=["held from the start", "a spike", "jammed"])
def test_invalid_button_presses_are_ignored(machine_with_buttons, tmp_path, button):
    trial = RecordedSimulation(tmp_path, machine_with_buttons, estop=[(0, 1)], start_button=[button])
    assert trial.fault.name == "estop"
    assert not trial.get_event_times_s("reset")


@pytest.mark.parametrize("belt", [{}, WITH_ENCODER, EXTERNAL_DRIVE], ids=["stepper", "encoder", "external drive"])
def test_a_stop_and_restart_loses_no_item(machine_with_buttons, tmp_path, belt):
    trial = RecordedSimulation(
        tmp_path,
        changed(machine_with_buttons, belt=belt),
        stop_button=[create_press_interval(3.5)],
        start_button=[create_press_interval(6)],
    )
    assert (trial.get_speed_mm_s(3.4), trial.get_speed_mm_s(5)) == (pytest.approx(260, abs=1), 0)
    score = trial.result.score
    assert score.right_bin >= score.fed - 1 > 50
    assert score.aim_error_mm_p99 < 0.6


def test_heartbeat_toggles_while_stopped_and_ends_at_a_fault(machine_with_buttons, tmp_path):
    edge_times_s = RecordedSimulation(
        tmp_path, machine_with_buttons, stop_button=[(0.1, 9)], estop=[(1, 9)], start_button=[create_press_interval(2)]
    ).get_edge_times_s(HEARTBEAT)
    assert np.diff(edge_times_s[1:-1]) == pytest.approx(0.01, abs=1e-3)
    assert 0.98 < edge_times_s[-1] <= 1.005


def test_encoder_compensates_for_belt_slip(machine, tmp_path):
    scores = [
        RecordedSimulation(tmp_path, changed(machine, belt=belt), grip=[(0, 0.95)]).result.score
        for belt in (WITH_ENCODER, {"camera_odometry": False})
    ]
    assert scores[0].right_bin_pct >= 98
    assert scores[1].right_bin_pct < 50


@pytest.mark.parametrize(
    ("belt", "grip", "name", "within_s"),
    [
        (WITH_ENCODER, 0, "belt_stalled", 0.05),
        (WITH_ENCODER, 0.7, "belt_slip", 0.8),
        (EXTERNAL_DRIVE, 0, "belt_stalled", 3.3),
    ],
)
def test_a_stall_or_a_bad_slip_is_a_named_fault(machine, tmp_path, belt, grip, name, within_s):
    trial = RecordedSimulation(tmp_path, changed(machine, belt=belt), grip=[(1.5, grip)])
    assert trial.fault.name == name
    assert 1.5 < trial.get_event_times_s("fault")[0] < 1.5 + within_s


def test_external_drive_is_tracked_at_its_actual_speed(machine, tmp_path):
    config = changed(machine, belt=EXTERNAL_DRIVE)
    score = RecordedSimulation(
        tmp_path, config, changed(config, belt={"speed_mm_s": 210}), grip=[(3, 1.2)]
    ).result.score
    assert score.right_bin >= score.fed - 1 > 40


def test_a_conveyor_that_ignores_its_permit_is_a_fault(machine):
    config = changed(machine, belt=EXTERNAL_DRIVE)
    plant = sim.make_plant(changed(config, belt={"permit_active_low": True}), 3)
    with (
        pytest.raises(MachineFault, match="without its permit"),
        sim.connect_plant(plant, realtime=False) as hardware,
        open_jog_controller(config, hardware) as jog,
    ):
        jog.wait(10)


def test_coil_never_exceeds_its_duty_cycle_and_skipped_items_are_recorded(machine, tmp_path):
    trial = RecordedSimulation(tmp_path, changed(machine, ejector={"most_duty": 0.02, "duty_window_s": 2}), seconds=5)
    assert trial.result.score.unsorted["resting"] > 10
    assert trial.result.score.spilled == 0
    for edges_s in trial.plant.coil_edge_times_s.values():
        pulses_s = np.reshape(edges_s, (-1, 2))
        for start_s in pulses_s[:, 0]:
            assert np.diff(np.clip(pulses_s, start_s, start_s + 2)).sum() <= 0.04 + 1e-6


def test_a_triggered_camera_gets_a_pulse_as_long_as_its_exposure(machine, tmp_path):
    trigger = {"pin": TRIGGER, "active_low": True, "strobe_pin": STROBE}
    trial = RecordedSimulation(
        tmp_path, changed(machine, camera={"trigger": trigger, "readout_ms": 0, "exposure_ms": 1}), seconds=1
    )
    pulses = [(change.level, change.frequency_hz) for change in trial.pin_changes if change.header_pin == TRIGGER]
    assert (pulses[0][0], pulses[-2], pulses[-1][0]) == (1, (pytest.approx(0.97), 30), 1)
    assert [change.level for change in trial.pin_changes if change.header_pin == STROBE] == [0, 1, 0]
    assert trial.result.score.right_bin_pct > 90


def patch_frames(monkeypatch, transform):
    acquire_frame = VirtualCamera.acquire_frame

    @contextmanager
    def acquire_transformed_frame(camera, not_before_s):
        with acquire_frame(camera, not_before_s) as frame:
            yield transform(frame, camera._clock()) if frame else None

    monkeypatch.setattr(VirtualCamera, "acquire_frame", acquire_transformed_frame)


def test_frozen_frame_is_a_named_fault_without_false_positives(machine, tmp_path, monkeypatch):
    cache = {}

    def freeze_frame(frame, now_s):
        if now_s > 2:
            frame.buffer[:] = cache.setdefault("frame", frame.buffer.copy())
        return frame

    patch_frames(monkeypatch, freeze_frame)
    trial = RecordedSimulation(tmp_path, machine, seconds=8)
    assert trial.fault.name == "camera_frozen"
    assert trial.score.phantom == 0


def test_corrupt_frame_is_counted_and_skipped(machine, tmp_path, monkeypatch):
    def corrupt_frame(frame, _):
        if frame.sequence % 5 == 0:
            frame.buffer = frame.buffer.ravel()
            frame.pixel_format = "MJPEG"
        return frame

    patch_frames(monkeypatch, corrupt_frame)
    trial = RecordedSimulation(tmp_path, machine)
    assert trial.result.score.right_bin_pct >= 98
    assert sum(detail["count"] for _, kind, detail in trial.events if kind == "dropped_frames") > 2


def test_a_lost_camera_is_opened_again_after_a_reset(machine_with_buttons, tmp_path, monkeypatch):
    def unplug_camera(frame, now_s):
        if 2 < now_s < 4:
            raise MachineFault("It is unplugged.")
        return frame

    patch_frames(monkeypatch, unplug_camera)
    trial = RecordedSimulation(
        tmp_path,
        machine_with_buttons,
        start_button=[create_press_interval(3), create_press_interval(5), create_press_interval(6)],
    )
    assert [detail["name"] for _, kind, detail in trial.events if kind == "fault"] == ["camera_lost"] * 2
    assert trial.result.score.right_bin > 30
    assert (trial.result.score.doubled, trial.result.score.spilled) == (0, 0)


def test_a_stalled_process_is_a_fault_that_no_reset_clears(machine_with_buttons):
    plant = sim.make_plant(machine_with_buttons, 3)
    with (
        pytest.raises(MachineFault, match=r"no tick for 20\d\d ms"),
        sim.connect_plant(plant, realtime=False) as hardware,
        open_jog_controller(machine_with_buttons, hardware) as jog,
    ):
        jog.supervisor.set_fault_reset_allowed(True)
        jog.set_speed(100)
        hardware.clock._now_s += 2
        jog.wait(1)
    assert plant.belt.get_motion_state(1e6)[1] == 0


@pytest.mark.parametrize("belt", [{}, WITH_ENCODER, EXTERNAL_DRIVE], ids=["stepper", "encoder", "external drive"])
def test_jog_moves_the_requested_distance_and_fires_a_valve_once(machine, belt):
    config = changed(machine, belt=belt)
    plant = sim.make_plant(config, 3)
    with sim.connect_plant(plant, realtime=False) as hardware, open_jog_controller(config, hardware) as jog:
        jog.wait(1)
        assert jog.capture_still().exposed_at_s >= 1
        assert plant.belt.get_motion_state(1)[0] == 0
        moved_mm = jog.move_belt(200, 150)
        assert moved_mm == pytest.approx(200, abs=5)
        assert plant.belt.get_motion_state(1e6)[0] == pytest.approx(moved_mm, abs=0.7)
        jog.pulse_coil(11, 5000)
        jog.set_speed(260)
        jog.pulse_coil(12, 20, at_mm=600)
    assert [on_s for on_s, _ in pairwise(plant.coil_edge_times_s[11])] == [
        pytest.approx(plant.coil_edge_times_s[11][1] - 1)
    ]
    assert plant.belt.get_motion_state(plant.coil_edge_times_s[12][0])[0] == pytest.approx(600, abs=0.1)
