import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.core.detections import Detections
from edge.core.frame import Frame
from edge.core.roi import Roi
from edge.measurement import ellipse
from edge.measurement.camera_model import CameraModel
from edge.measurement.ellipse_measurer import EllipseMeasurer
from edge.measurement.outline import trace_outlines
from edge.measurement.perspective import PerspectiveModel
from support.footage import apply_blur_and_noise, draw_cap

seeds = st.integers(0, 10_000)
angles = st.floats(0, np.pi)


def sample_ellipse_points(centre, major, minor, angle):
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    return ellipse.sample_unit_circle(96) * [major, minor] @ rotation + centre


def create_noisy_box(centre, diameter_px, rng):
    """Return a box with an error of up to 6% of the size on each side, like a detector's."""
    return (np.tile(centre, 2) + diameter_px * (np.array([-0.5, -0.5, 0.5, 0.5]) + rng.uniform(-0.06, 0.06, 4)))[None]


@given(st.floats(-4000, 4000), st.floats(0.01, 500), st.floats(0.4, 1), angles, st.integers(0, 45))
def test_an_ellipse_is_recovered_from_part_of_its_outline(x, major, axis_ratio, angle, hidden_count):
    points = sample_ellipse_points((x, 7), major, major * axis_ratio, angle)
    fitted = ellipse.fit_ellipses(points[None], (np.arange(96) >= hidden_count)[None].astype(float))
    assert fitted.centres[0] == pytest.approx([x, 7], abs=1e-4 * major)
    assert ellipse.compute_major_axis(fitted.shapes)[0] == pytest.approx(2 * major, rel=1e-4)


@given(st.floats(20, 200), st.floats(0.85, 1), angles, seeds, st.sampled_from(["alone", "stem", "neighbour", "dark"]))
def test_the_largest_diameter_is_measured_to_a_fraction_of_a_pixel(diameter_px, axis_ratio, angle, seed, surroundings):
    rng = np.random.default_rng(seed)
    image = np.full((420, 420), 200 if surroundings == "dark" else 50, np.float32)
    centre, bearing = 210 + rng.random(2), rng.uniform(0, 7)
    outward = np.array([np.cos(bearing), np.sin(bearing)]) * diameter_px
    if surroundings == "stem":
        cv2.line(image, (210, 210), (centre + 0.6 * outward).astype(int).tolist(), 200, round(0.3 * diameter_px))
    if surroundings == "neighbour":
        draw_cap(image, *(centre + 0.9 * outward), diameter_px)
    draw_cap(image, *centre, diameter_px, axis_ratio, angle, gray_level=90 if surroundings == "dark" else 225)
    outlines = trace_outlines(
        apply_blur_and_noise(image, rng), create_noisy_box(centre, diameter_px * (1 + axis_ratio) / 2, rng)
    )
    assert outlines.is_reliable[0]
    assert ellipse.compute_major_axis(outlines.ellipses.shapes)[0] == pytest.approx(diameter_px, abs=0.5)
    assert outlines.ellipses.centres[0] == pytest.approx(centre, abs=0.25)


def test_size_falls_back_to_longer_box_side_without_reliable_outline():
    texture = cv2.GaussianBlur(np.random.default_rng(0).integers(0, 256, (200, 200), np.uint8), (0, 0), 1.5)
    measurer = EllipseMeasurer(CameraModel((100, 100), 2.0), Roi(0, 0, 200, 200), PerspectiveModel(np.inf, 0.5, 0.6))
    for image in (texture, np.zeros_like(texture)):
        detections = Detections(np.array([[40.0, 60, 160, 130]]), np.array([0.9]), np.array([0]))
        (observation,) = measurer.measure_detections(Frame.from_image(image), detections)
        assert not observation.has_outline
        assert (observation.diameter_px, observation.diameter_mm) == pytest.approx((120, 60))


@pytest.mark.parametrize("centre", [(40, 100), (10, 100), (-10, 100), (100, 185), (180, 25)])
def test_truncated_cap_is_measured_from_its_visible_part(centre):
    image = np.full((200, 200), 50, np.float32)
    draw_cap(image, *centre, 100)
    rows, columns = np.nonzero(image > 100)
    detections = Detections(
        np.array([[columns.min(), rows.min(), columns.max() + 1.0, rows.max() + 1.0]]), np.ones(1), np.zeros(1, int)
    )
    measurer = EllipseMeasurer(CameraModel((100, 100), 2.0), Roi(0, 0, 200, 200), PerspectiveModel(np.inf, 0.5, 0.6))
    (observation,) = measurer.measure_detections(
        Frame.from_image(apply_blur_and_noise(image, np.random.default_rng(0))), detections
    )
    assert (*observation.centre_px, observation.diameter_mm) == pytest.approx(
        (*centre, 50), abs=2.5 if centre == (180, 25) else 1
    )


def test_tracing_is_accurate_across_batches():
    image = np.full((800, 800), 40, np.float32)
    centres = np.mgrid[20:800:40, 20:800:40].reshape(2, -1).T.astype(float)
    sizes_px = np.linspace(22, 34, len(centres))
    for centre, size_px in zip(centres, sizes_px, strict=True):
        draw_cap(image, *centre, size_px)
    boxes_px = np.hstack([centres - sizes_px[:, None] / 2, centres + sizes_px[:, None] / 2])
    outlines = trace_outlines(apply_blur_and_noise(image, np.random.default_rng(0)), boxes_px)
    assert ellipse.compute_major_axis(outlines.ellipses.shapes) == pytest.approx(sizes_px, abs=0.4)


@given(st.sampled_from(["right", "left", "down", "up"]), st.floats(0, 640), st.floats(0, 480))
def test_projection_round_trip(travel, x, y):
    camera = CameraModel((322, 238), 440 / 280, travel, 280, (-0.18, 0.03, 0.001, -0.002))
    assert camera.project_to_image(camera.project_to_belt_plane(np.array([x, y]))) == pytest.approx([x, y], abs=0.01)


@pytest.mark.parametrize(
    ("travel", "expected_mm"), [("right", (5, 15)), ("left", (-5, 15)), ("down", (15, 5)), ("up", (-15, 5))]
)
def test_along_axis_follows_travel_direction(travel, expected_mm):
    assert CameraModel((100, 100), 2.0, travel).project_to_belt_plane(np.array([110, 130])) == pytest.approx(
        expected_mm
    )


def project_silhouette(along_mm, across_mm, height_mm, radius_mm, thickness_ratio, camera_mm=250):
    """Fit an ellipse to the convex hull of an ellipsoid's surface points, projected onto the belt."""
    latitude, longitude = np.meshgrid(np.linspace(-1.5, 1.5, 150), np.linspace(0, 2 * np.pi, 200))
    ring = radius_mm * np.cos(latitude)
    scale = camera_mm / (camera_mm - height_mm - thickness_ratio * radius_mm * np.sin(latitude))
    points = np.stack([along_mm + ring * np.cos(longitude), across_mm + ring * np.sin(longitude)], 2) * scale[..., None]
    hull = cv2.convexHull(points.reshape(-1, 2).astype(np.float32))[:, 0].astype(float)
    fitted = ellipse.fit_ellipses(hull[None], np.ones((1, len(hull))))
    return fitted.centres[0], fitted.shapes[0]


@given(st.floats(9, 30), st.floats(-6, 6), st.floats(-100, 100), st.sampled_from([0, 0.6, 1]))
def test_parallax_gives_height_and_true_size(radius_mm, height_offset_mm, across_mm, thickness_ratio):
    height_mm, belt_mm = radius_mm + height_offset_mm, np.array([-70.0, 0, 70])
    silhouettes = [
        project_silhouette(along_mm, across_mm, height_mm, radius_mm, thickness_ratio) for along_mm in belt_mm
    ]
    plane_ellipses = ellipse.Ellipses(*map(np.array, zip(*silhouettes, strict=True)))
    perspective = PerspectiveModel(250, 0.5, thickness_ratio)
    depth_ratio = perspective.refine_depth_ratio_by_parallax(
        plane_ellipses, belt_mm, perspective.estimate_depth_ratio(plane_ellipses).mean()
    )
    rims = perspective.correct_ellipses(plane_ellipses, np.full(3, depth_ratio))
    assert 250 * (1 - depth_ratio) == pytest.approx(height_mm, abs=0.3)
    assert ellipse.compute_major_axis(rims.shapes) == pytest.approx(2 * radius_mm, rel=0.003)
    assert rims.centres[:, 1] == pytest.approx(across_mm, abs=0.2)


def test_parallax_outlier_falls_back_to_prior_depth_ratio():
    silhouettes = [project_silhouette(along_mm, 0, 20, 20, 0.6) for along_mm in (-70, 0, 70)]
    plane_ellipses = ellipse.Ellipses(*map(np.array, zip(*silhouettes, strict=True)))
    assert (
        PerspectiveModel(250, 0.5, 0.6).refine_depth_ratio_by_parallax(plane_ellipses, np.array([-60.0, 0, 60]), 0.92)
        == 0.92
    )
