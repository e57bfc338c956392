"""Items on a line that do not ride the belt: one track each, and an honest prediction of their arrival."""

from dataclasses import replace

import numpy as np
import pytest

from edge.core.trajectory import Trajectory
from edge.tracking.confirmation import ConfirmationThresholds
from edge.tracking.tracker import BeltTracker
from support.stubs import create_observation

THRESHOLDS = ConfirmationThresholds.from_min_score(None)
STRIDE_MM = 55
GATE_MM = 500


def run_line(get_along_mm, *, common_ratio=1.0, jitter_mm=0.0, height_error_ratio=0.0):
    """Return the trajectories of a 30 mm item at `get_along_mm(belt_mm)`, and of the items that ride beside it."""
    rng = np.random.default_rng(0)
    tracker = BeltTracker((-150, 150), THRESHOLDS)
    trajectories = ([], [])
    for belt_mm in range(-1000, 1500, STRIDE_MM):
        positions_mm = [(common_ratio * belt_mm - at_mm, 70, 0) for at_mm in range(-900, 1100, 50)]
        positions_mm.append((get_along_mm(belt_mm), 0, 1))
        error_mm = rng.normal(0, jitter_mm)
        observations = [
            create_observation(belt_mm, along_mm + error_mm + rng.normal(0, 0.1), across_mm, 30, 0.9, class_id)
            for along_mm, across_mm, class_id in positions_mm
            if abs(along_mm) < 135
        ]
        tracker.update([replace(each, time_s=belt_mm / 200) for each in observations], belt_mm)
        for track in tracker.finish_exiting_tracks(belt_mm + STRIDE_MM):
            trajectory = tracker.estimate_trajectory(track, track.crossing_mm, track.across_mm, height_error_ratio)
            trajectories[track.observations[0].class_id].append(trajectory)
    assert len(trajectories[0]) == 40
    return trajectories[1], trajectories[0]


@pytest.mark.parametrize("speed_ratio", [0.5, 0.75, 0.94, 1, 1.2])
def test_an_item_that_keeps_its_own_speed_arrives_when_predicted(speed_ratio):
    (trajectory,), _ = run_line(lambda belt_mm: speed_ratio * belt_mm)
    arrival = trajectory.predict_arrival(GATE_MM)
    assert arrival.belt_mm * speed_ratio == pytest.approx(GATE_MM, abs=1.5)
    assert (arrival.along_uncertainty_mm < 2.5) == (speed_ratio == 1)


@pytest.mark.parametrize("stop_mm", [-120, -70, 0, 60, 110])
@pytest.mark.parametrize("lag_mm", [25, 80, 400])
def test_an_item_that_sticks_and_goes_on_is_one_item(stop_mm, lag_mm):
    (trajectory,), _ = run_line(lambda belt_mm: min(belt_mm, max(stop_mm, belt_mm - lag_mm)))
    if stop_mm <= 0:  # it is observed riding the belt again
        arrival = trajectory.predict_arrival(GATE_MM)
        assert arrival.belt_mm == pytest.approx(GATE_MM + lag_mm, abs=arrival.along_uncertainty_mm)


def test_a_speed_that_an_items_height_explains_is_not_its_own():
    (trajectory,), _ = run_line(lambda belt_mm: 1.045 * belt_mm, height_error_ratio=4 / 250)
    assert trajectory.speed_ratio == 1


def test_an_item_that_is_taken_off_has_no_arrival():
    (trajectory,), _ = run_line(lambda belt_mm: belt_mm if belt_mm < -40 else np.inf)
    assert trajectory.predict_arrival(GATE_MM) is None


@pytest.mark.parametrize(("common_ratio", "jitter_mm"), [(0.93, 0), (1.06, 0), (1, 2)])
def test_an_error_of_the_odometer_or_the_timestamps_is_not_an_items_own_motion(common_ratio, jitter_mm):
    _, trajectories = run_line(lambda _: np.inf, common_ratio=common_ratio, jitter_mm=jitter_mm)
    assert {trajectory.speed_ratio for trajectory in trajectories} == {1}


def test_a_drifting_item_arrives_further_across_and_less_certainly_at_a_later_gate():
    trajectory = Trajectory(1000, 100, 10, 1, drift_ratio=0.05, drift_uncertainty=0.02)
    near, far = trajectory.predict_arrival(200), trajectory.predict_arrival(500)
    assert (near.belt_mm, near.across_mm, far.across_mm) == (1100, 15, 30)
    assert 1 < near.across_uncertainty_mm < far.across_uncertainty_mm
    assert replace(trajectory, speed_ratio=0.1).predict_arrival(200) is None


@pytest.mark.parametrize("angle_deg", [0, 45, 90, 135])
def test_long_items_side_by_side_are_separate_tracks(angle_deg):
    axis = np.array([np.cos(np.radians(angle_deg)), np.sin(np.radians(angle_deg))])
    normal = np.array([-axis[1], axis[0]])
    shape_mm2 = 55**2 * np.outer(axis, axis) + 12**2 * np.outer(normal, normal)
    tracker = BeltTracker((-200, 200), THRESHOLDS)
    for belt_mm in (-60, 0, 60):
        centres_mm = [(belt_mm, 0) + 26 * index * normal for index in (-1, 0, 1)]
        observations = [create_observation(belt_mm, *centre_mm, 110) for centre_mm in centres_mm]
        tracker.update([replace(each, plane_shape_mm2=shape_mm2) for each in observations], belt_mm)
    assert [len(track.observations) for track in tracker.flush()] == [3, 3, 3]
