"""The camera as a second odometer, on a simulated line."""

from contextlib import closing

import pytest

from edge.config.load import changed, load_machine
from edge.control.position_audit import PositionAudit
from edge.journal.database import open_journal
from edge.sim.troubles import CameraMove
from support.simulation import RecordedSimulation

PLAIN_BELT = {"simulation": {"scene": ["plain_belt"]}}
WITH_ENCODER = {"belt": {"encoder": {"pin": 7, "counts_per_mm": 3}}}
WITHOUT_WIDTH = {"belt": {"width_mm": None}}
# A rolling shutter whose rows cross the belt, and belt axes that mirror the image's.
DOWNWARD_CAMERA = {
    "camera": {"travel": "down", "readout_ms": 16, "zone": {"left_px": 64, "right_px": 576}},
}


@pytest.fixture(scope="module")
def pi5():
    return load_machine("pi5-belt")


def read_outcomes(tmp_path):
    with closing(open_journal(tmp_path / "j")) as journal:
        return [outcome for (outcome,) in journal.execute("SELECT outcome FROM items")]


def list_event_details(trial, kind):
    return [event.detail for event in trial.events if event.kind == kind]


@pytest.mark.parametrize(
    ("changes", "troubles", "ratio", "source"),
    [
        ({}, {"grip": [(0, 0.93)]}, 0.93, "texture"),
        (WITHOUT_WIDTH, {"step_length_ratio": 1.04}, 1.04, "texture"),
        (DOWNWARD_CAMERA, {"step_length_ratio": 1.08}, 1.08, "texture"),
        ({"simulation": {"scene": ["holes"]}}, {"grip": [(2, 0.9)]}, 0.9, "texture"),
        (PLAIN_BELT, {"grip": [(0, 0.93)]}, 0.93, "items"),
    ],
)
def test_slip_and_a_wrong_step_length_are_corrected(pi5, tmp_path, changes, troubles, ratio, source):
    trial = RecordedSimulation(tmp_path, changed(pi5, **changes), seconds=1.5, **troubles)
    assert trial.fault is None
    assert trial.score.right_bin == trial.score.fed >= 30
    assert list_event_details(trial, "belt_scale")[-1] == {
        "ratio": pytest.approx(ratio, abs=0.006),
        "measured_on": source,
    }


@pytest.mark.parametrize(
    ("changes", "troubles", "name"),
    [
        ({}, {"reversed_travel": True}, "camera_reversed"),
        (PLAIN_BELT, {"reversed_travel": True}, "camera_reversed"),
        ({}, {"grip": [(0, 0.75)]}, "belt_slip"),
        ({}, {"camera_moves": [CameraMove(lowered_mm=-12)]}, "camera_moved"),
        (WITHOUT_WIDTH, {"camera_moves": [CameraMove(lowered_mm=25)]}, "camera_moved"),
        (WITH_ENCODER, {"camera_moves": [CameraMove(tilt_deg=-2)]}, "camera_moved"),
        (PLAIN_BELT, {"camera_moves": [CameraMove(tilt_deg=2)]}, "camera_moved"),
        (PLAIN_BELT, {"camera_moves": [CameraMove(side_tilt_deg=4)]}, "camera_moved"),
    ],
)
def test_a_large_disagreement_is_a_named_fault_within_20_items(pi5, tmp_path, changes, troubles, name):
    trial = RecordedSimulation(tmp_path, changed(pi5, **changes), **troubles)
    assert trial.fault.name == name
    assert len(read_outcomes(tmp_path)) <= 20


@pytest.mark.parametrize(
    ("changes", "troubles", "name"),
    [
        ({}, {"grip": [(4, 0)]}, "belt_stalled"),
        (PLAIN_BELT, {"grip": [(4, 0)]}, "belt_stalled"),
        ({}, {"camera_moves": [CameraMove(4, tilt_deg=2)]}, "camera_moved"),
    ],
)
def test_pulses_after_a_jam_or_a_knock_are_not_recorded_as_sorted(pi5, tmp_path, changes, troubles, name):
    trial = RecordedSimulation(tmp_path, changed(pi5, **changes), **troubles)
    assert (trial.fault.name, trial.fault.time_s < 5) == (name, True)
    assert {"sorted", "struck"} <= set(read_outcomes(tmp_path))
    assert (trial.score.falsely_sorted, trial.score.doubled) == (0, 0)


def test_a_slightly_rotated_camera_is_compensated(pi5, tmp_path):
    config = changed(pi5, **DOWNWARD_CAMERA)
    true_camera = {"tilt_deg": (0.5, -0.7), "turn_deg": 2}
    trial = RecordedSimulation(tmp_path, config, changed(config, camera=true_camera), seconds=1.5)
    assert (trial.score.spilled, trial.score.falsely_sorted) == (0, 0)
    assert trial.score.right_bin >= trial.score.fed - 1 >= 29  # a side tilt takes about ten cycles to measure
    pose = list_event_details(trial, "camera_pose")[-1]
    assert (*pose["tilt_deg"], pose["turn_deg"]) == pytest.approx((0.5, -0.7, 2), abs=0.2)


def test_a_wrong_height_ratio_on_a_plain_belt_is_not_taken_for_slip(pi5, tmp_path):
    config = changed(pi5, **PLAIN_BELT)
    trial = RecordedSimulation(tmp_path, config, changed(config, items={"height_ratio": 0.15, "thickness_ratio": 0.2}))
    assert (trial.fault, trial.score.spilled, list_event_details(trial, "belt_scale")) == (None, 0, [])


def test_audit_extends_an_open_interval_and_keeps_closed_ones():
    audit = PositionAudit()
    audit.invalidate_position(1)
    audit.restore_position(2)
    audit.invalidate_position(5)
    audit.invalidate_position(4)
    assert not audit.is_position_known
    audit.restore_position(6)
    assert audit.is_position_known
    assert [audit.was_position_known(time_s) for time_s in (0.5, 1.5, 3, 4.5, 7)] == [True, False, True, False, True]
