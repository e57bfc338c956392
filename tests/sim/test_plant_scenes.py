"""The plant's troubles, scenes and shaped items, examined without running a line."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from edge.config.load import changed, load_machine
from edge.core.buffers import BufferPool
from edge.core.errors import InputError
from edge.sim import scene_items
from edge.sim.collage import create_renderer
from edge.sim.item_motion import advance_bodies, compute_total_lags_mm
from edge.sim.matching import find_nearest_bodies
from edge.sim.pins import PinChange
from edge.sim.plant import END_OF_BELT, REMOVED, SPILLED, Cutout
from edge.sim.run import make_plant
from edge.sim.trouble_specs import parse_troubles
from edge.sim.troubles import CameraMove, Troubles
from edge.sim.true_grades import compute_true_features
from edge.sim.webcam import wrap_yuyv_frame


def load_scene(*parts, name="sim-belt", **simulation):
    return changed(load_machine(name), simulation={"scene": parts or ["standard"], **simulation})


def start_belt(plant, speed_mm_s=100):
    """Drive the belt from time 0, so that its nominal position is `speed_mm_s` times the time."""
    stepper = plant.config.belt.stepper
    plant.apply_pin_change(PinChange(0, stepper.direction_pin, 0, 0))
    plant.apply_pin_change(PinChange(0, stepper.enable_pin, 0, 0))
    plant.apply_pin_change(PinChange(0, stepper.step_pin, 0.5, speed_mm_s * stepper.steps_per_mm))


def keep_one_item(plant, **fields):
    plant.caps = plant.bodies = plant.caps[:1].copy()
    for name, value in fields.items():
        plant.caps[name] = value
    plant.max_lag_mm = float(np.abs(compute_total_lags_mm(plant.caps)).max())


def fire_jet(plant, lane_index, belt_mm):
    """Return the item's outlet after a short pulse of the first gate, when the belt is at `belt_mm`."""
    start_belt(plant)
    pin, on_s = plant.layout.outlets[0].pins[lane_index], belt_mm / 100 - 0.025
    plant.apply_pin_change(PinChange(on_s, pin, 1, 0))
    plant.apply_pin_change(PinChange(on_s + 0.02, pin, 0, 0))
    return plant.compute_outcomes(100).outlet_indices[0]


def render_bgr(renderer, time_s=0.0, sequence=0):
    return wrap_yuyv_frame(renderer.render_yuyv(sequence, time_s), 0, 0, BufferPool()).get_bgr()


def test_trouble_specs_combine():
    troubles = parse_troubles(["jam_s=2@4", " Slip_pct = 7@1", "step_error_pct=-4", "reversed_travel", "tilt_deg=2@3"])
    assert troubles.grip == [(1, pytest.approx(0.93)), (4, 0), (6, pytest.approx(0.93))]
    assert (troubles.step_length_ratio, troubles.reversed_travel) == (0.96, True)
    assert troubles.camera_moves == [CameraMove(3, tilt_deg=2)]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("slip=7", "one of these names"),
        ("slip_pct=7,5", "not valid"),
        ("slip_pct=nan", "not valid"),
        ("slip_pct", "from 0 to 99"),
        ("slip_pct=100", "from 0 to 99"),
        ("reversed_travel=1", "takes no value"),
        ("step_error_pct=4@2", "whole run"),
        ("jam_s=1@-2", "0 or more"),
    ],
)
def test_invalid_trouble_spec_is_refused(spec, message):
    with pytest.raises(InputError, match=message):
        parse_troubles([spec])


def test_step_length_and_slip_scale_the_travel():
    plant = make_plant(load_scene(), 1, troubles=parse_troubles(["step_error_pct=4", "slip_pct=50@1"]))
    start_belt(plant)
    assert plant.belt.get_motion_state(2) == pytest.approx((104 + 52, 52))


def test_camera_cannot_be_lowered_into_the_items():
    with pytest.raises(InputError, match="lowered_mm"):
        make_plant(load_scene(), 1, troubles=parse_troubles(["lowered_mm=250"]))


@pytest.mark.parametrize(
    ("spec", "expected_offset_px"),
    [
        ("lowered_mm=25@1", (440 * 10 / 235, 0)),
        ("reversed_travel", (-440 * 10 / 260, 0)),
        ("tilt_deg=2@1", (440 * np.tan(np.arctan(10 / 260) - np.radians(2)), 0)),
        ("side_tilt_deg=2@1", (440 * 10 / 260, -440 * np.tan(np.radians(2)))),
        ("turn_deg=90@1", (0, -440 * 10 / 260)),
    ],
)
def test_item_is_rendered_and_matched_where_the_moved_camera_sees_it(spec, expected_offset_px):
    plant = make_plant(load_scene(), 1, troubles=parse_troubles([spec]))
    keep_one_item(plant, crossing_mm=-10, across_mm=0, height_mm=20, major_mm=5, minor_mm=5, half_thickness_mm=0.1)
    luma = create_renderer(plant).render_yuyv(0, 2.0)[140:340, 220:420, 0]
    centre_px = np.argwhere(luma > 125).mean(axis=0)[::-1] + np.array([220.5, 140.5])
    assert centre_px - (320, 240) == pytest.approx(expected_offset_px, abs=0.4)
    assert find_nearest_bodies(plant, plant.caps, np.array([2.0]), centre_px[None])[1][0] < 0.06


@pytest.mark.parametrize(("across_mm", "expected"), [(10, 0), (-10, SPILLED), (-19.5, SPILLED), (-20.5, END_OF_BELT)])
def test_jet_acts_on_an_item_whose_centre_is_in_the_next_lane(across_mm, expected):
    plant = make_plant(load_scene(), 1)
    keep_one_item(plant, crossing_mm=0, across_mm=across_mm, major_mm=22, minor_mm=20, angle=0, lobes=0)
    assert fire_jet(plant, lane_index=2, belt_mm=320) == expected


@pytest.mark.parametrize(("angle", "expected"), [(0, END_OF_BELT), (np.pi / 2, SPILLED)])
def test_jet_acts_on_the_outline_of_an_elongated_item(angle, expected):
    plant = make_plant(load_scene(name="sim-potatoes"), 1)
    narrowest = int(np.argmin([shape.breadth for shape in plant.shapes]))
    keep_one_item(plant, shape=narrowest + 1, crossing_mm=0, across_mm=-40, major_mm=50, angle=angle)
    assert fire_jet(plant, lane_index=2, belt_mm=600) == expected


@pytest.mark.parametrize(("belt_mm", "expected"), [(320, END_OF_BELT), (370, 0)])
def test_jet_meets_a_stuck_item_later(belt_mm, expected):
    plant = make_plant(load_scene(), 1)
    keep_one_item(plant, crossing_mm=0, across_mm=30, major_mm=20, motion_end_mm=50, lag_ratio=1)
    assert fire_jet(plant, lane_index=2, belt_mm=belt_mm) == expected


def test_removed_item_is_neither_rendered_nor_ejected():
    plant = make_plant(load_scene(), 1)
    keep_one_item(plant, crossing_mm=0, across_mm=30, major_mm=20, is_taken_off=True, removal_mm=10)
    assert fire_jet(plant, lane_index=2, belt_mm=320) == REMOVED
    renderer = create_renderer(plant)
    before, after = (renderer.render_yuyv(0, time_s)[140:340, :, 0].max() for time_s in (0.09, 0.11))
    assert after < 110 < 150 < before


@pytest.mark.parametrize("seed", range(3))
def test_hard_scene_has_every_motion_and_no_item_passes_through_another(seed):
    plant = make_plant(load_scene("hard"), 20, seed)
    caps, belt = plant.caps, plant.config.belt
    lane_centres_mm = scene_items.get_lane_centres_mm(scene_items.get_lane_indices(caps["across_mm"], belt), belt)
    assert (np.abs(caps["across_mm"] - lane_centres_mm) + caps["minor_mm"] > belt.lane_width_mm / 2 + 3).sum() > 5
    assert caps["is_taken_off"].any() and caps["drift_ratio"].any() and (caps["lag_ratio"] == 1).any()
    queue_lengths = np.unique(caps["motion_end_mm"][caps["lag_ratio"] > 0].round(3), return_counts=True)[1]
    assert queue_lengths.max() >= 3
    radii_mm = scene_items.get_radii_mm(caps)
    for belt_mm in np.arange(0, plant.total_travel_mm, 150):
        moved = advance_bodies(caps, belt_mm)
        centres_mm = moved["crossing_mm"] + 1j * moved["across_mm"]
        gaps_mm = np.abs(centres_mm[:, None] - centres_mm) - radii_mm[:, None] - radii_mm
        assert gaps_mm[np.triu_indices(len(caps), 1)].min() > -0.01


def test_item_motion_is_refused_on_a_hanger_line():
    with pytest.raises(InputError, match="does not apply to a hanger"):
        make_plant(load_scene("rolling", name="sim-hanger"), 5)


@pytest.fixture(scope="module")
def standard_belt_luma():
    return render_empty_belt()


def render_empty_belt(*parts):
    plant = make_plant(load_scene(*parts, lux=1e6), 1)
    keep_one_item(plant, crossing_mm=1e4)
    start_belt(plant, 260)
    return create_renderer(plant).render_yuyv(0, 1.3)[..., 0].astype(float)


@pytest.mark.parametrize(
    ("part", "min_difference"),
    [("holes", 30), ("seams", 30), ("bolts", 30), ("flicker", 5), ("blur", 2), ("plain_belt", 2)],
)
def test_scene_part_changes_the_belt(standard_belt_luma, part, min_difference):
    assert np.abs(render_empty_belt(part) - standard_belt_luma)[100:380].max() > min_difference


def test_noise_of_successive_frames_is_not_a_translation():
    plant = make_plant(load_scene("plain_belt"), 1)
    renderer = create_renderer(plant)
    first, second, third = (renderer.render_yuyv(sequence, 0)[..., 0].astype(np.float32) for sequence in range(3))
    assert cv2.matchTemplate(third - second, (second - first)[200:264, 300:364], cv2.TM_CCOEFF_NORMED).max() < 0.2


def test_rendered_potatoes_have_their_true_size_and_colour():
    plant = make_plant(load_scene(name="sim-potatoes", lux=1e5), 2, 3)
    renderer = create_renderer(plant)
    features = compute_true_features(plant)
    for index, cap in enumerate(plant.caps[:6].copy()):
        plant.bodies = np.array([cap])
        plant.bodies["crossing_mm"] = plant.bodies["across_mm"] = 0
        renderer.refresh_body_index()
        bgr = render_bgr(renderer)[200:400, 300:500]
        redness = cv2.resize(bgr[..., 2].astype(np.float32), None, fx=4, fy=4, interpolation=cv2.INTER_LINEAR)
        mask = (redness > 85).astype(np.uint8)
        points = cv2.convexHull(cv2.findNonZero(mask))[:, 0]
        angles = np.radians(np.arange(180))
        mm_per_px = (900 - cap["height_mm"]) / 1200 / 4
        widths_mm = np.ptp(points @ [np.cos(angles), np.sin(angles)], axis=0) * mm_per_px
        assert widths_mm.max() == pytest.approx(features["length_mm"][index], abs=0.8)
        assert widths_mm.min() == pytest.approx(features["breadth_mm"][index], abs=0.8)
        assert mask.sum() * mm_per_px**2 == pytest.approx(features["area_mm2"][index], rel=0.03)
        lab = cv2.cvtColor(bgr.astype(np.float32) / 255, cv2.COLOR_BGR2Lab)[mask[2::4, 2::4] > 0].mean(axis=0)
        assert lab == pytest.approx([features[name][index] for name in ("lab_l", "lab_a", "lab_b")], abs=3)


def test_plant_is_recreated_from_its_config_and_scene():
    plant = make_plant(load_scene("hard"), 3, 5, troubles=Troubles())
    copy = type(plant)(plant.config, replace(plant.scene))
    assert copy.bodies.tolist() == plant.bodies.tolist()


def test_rectangular_cutout_follows_its_items_own_motion():
    red = Cutout(np.full((40, 40, 3), (0, 0, 255), np.uint8), (32, 32), 1, "cap")
    plant = make_plant(load_scene(), 1, cutouts=[red])
    keep_one_item(plant, crossing_mm=0, across_mm=0, motion_end_mm=50, lag_ratio=1)
    plant.bodies = plant.bodies[:0]
    start_belt(plant)
    bgr = render_bgr(create_renderer(plant), time_s=0.4)
    assert np.argwhere(bgr[..., 2] > 200).mean(axis=0) == pytest.approx((239.5, 319.5), abs=1)
