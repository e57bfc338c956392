"""The estimators of the camera odometer, on generated flows."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge.measurement.camera_model import CameraModel
from edge.tracking.camera_odometry.flow import Exposure, Flow
from edge.tracking.camera_odometry.item_flow import ItemMatcher, ItemPositions
from edge.tracking.camera_odometry.pose import PoseEstimator, rotate_camera_model
from edge.tracking.camera_odometry.rails import RailMonitor, RailPositions
from edge.tracking.camera_odometry.scale import ItemScaleEstimator, TextureScaleEstimator

ANGLES_DEG = st.floats(-1, 1)


@settings(max_examples=30)
@given(st.sampled_from(["right", "left", "down", "up"]), st.floats(-10, 10), ANGLES_DEG, ANGLES_DEG, ANGLES_DEG)
def test_the_flow_of_a_plane_recovers_the_cameras_rotation(travel, tilt_deg, right_deg, down_deg, turn_deg):
    calibrated = CameraModel((320, 240), 1.5, travel, 500, (-0.2, 0.05), tilt_deg=(tilt_deg, 3), turn_deg=4)
    moved = replace(calibrated, tilt_deg=(tilt_deg + right_deg, 3 + down_deg), turn_deg=4 + 2 * turn_deg)
    starts_mm = np.mgrid[-110:51:40, -100:101:50].reshape(2, -1).T.astype(float)
    first_mm, second_mm = (
        calibrated.project_to_belt_plane(moved.project_to_image(starts_mm + np.array([shift_mm, 0])))
        for shift_mm in (0, 60)
    )
    estimator = PoseEstimator(calibrated)
    estimator.add_flow(Flow("texture", (first_mm + second_mm) / 2, second_mm - first_mm, np.zeros(len(first_mm)), 0.15))
    recovered = rotate_camera_model(calibrated, estimator.error.angles)
    assert recovered.project_to_belt_plane(moved.project_to_image(starts_mm)) == pytest.approx(starts_mm, abs=0.6)


def test_timestamp_jitter_is_not_taken_for_slip():
    rng = np.random.default_rng(0)
    texture, items = TextureScaleEstimator(), ItemScaleEstimator(700)
    for belt_mm in 160 + np.diff(rng.normal(0, 0.8, 300)):
        heights = rng.uniform(0.013, 0.043, 40)
        travels_mm = belt_mm * rng.normal(1, 0.004, 40)
        for estimate in (texture.add_travel(160, belt_mm, 2000), items.add_travels(160, travels_mm, heights, 2000)):
            assert abs(estimate.ratio - 1) < estimate.tolerance


def test_items_show_slip_although_their_height_ratio_is_wrong():
    rng = np.random.default_rng(0)
    estimator = ItemScaleEstimator(500)
    for _ in range(60):
        heights = rng.uniform(0.018, 0.06, 12)
        estimate = estimator.add_travels(65, 65 * (0.95 - 0.7 * heights + rng.normal(0, 0.006, 12)), heights, 260)
    assert estimate.ratio == pytest.approx(0.95, abs=0.004)


def create_items(*rows):
    """Each row is along_mm, across_mm and diameter_mm."""
    rows = np.array(rows, float)
    return ItemPositions(Exposure(0, 0, 0), rows[:, :2], np.ones(len(rows)), np.log(rows[:, 2]))


def test_stationary_detections_are_a_jam_unless_they_stayed_while_the_belt_moved():
    bolts = [(0, -90, 20), (40, 90, 24)]
    items = [(-30, 20, 40), (10, -30, 50)]
    matcher = ItemMatcher()
    assert matcher.measure_flow(create_items(*bolts), create_items(*bolts), 60) is None
    before, after = create_items(*bolts, (-90, 20, 40), (-50, -30, 50)), create_items(*bolts, *items)
    assert matcher.measure_flow(before, after, 60).median_shift_mm == pytest.approx((60, 0))
    matcher.record_motion(before, after)
    assert matcher.measure_flow(create_items(*bolts), create_items(*bolts), 60) is None
    assert matcher.measure_flow(after, after, 60).shifts_mm.tolist() == [[0, 0], [0, 0]]


def test_one_rolling_item_is_no_evidence_of_belt_travel():
    assert ItemMatcher().measure_flow(create_items((0, 0, 30)), create_items((25, 0, 30)), 60) is None


@pytest.mark.parametrize(
    ("rails_mm", "has_moved"),
    [((-124, 148), True), ((-140, 140), True), ((-110, np.nan), True), ((-136, 120), False), ((-133, 139), False)],
)
def test_only_a_change_of_both_rails_is_a_camera_move(rails_mm, has_moved):
    monitor = RailMonitor(None, 0, (-160, 160))
    movements = [monitor.add_positions(RailPositions(*rails)) for rails in [(-136, 136)] * 5 + [rails_mm] * 3]
    assert [movement is not None for movement in movements] == [False] * 7 + [has_moved]
