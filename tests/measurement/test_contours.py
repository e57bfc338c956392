"""Sizes and shapes of rendered items, from each kind of detection."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.core.detections import Detections
from edge.measurement import duplicates, edge_path, edge_points, ellipse_fit, perspective, polygons, resampling
from edge.measurement.camera_model import CameraModel
from edge.measurement.perspective import PerspectiveModel
from edge.measurement.polygons import measure_polygons
from edge.measurement.warm_up import warm_up_measurement
from support.shapes import SHAPE_NAMES, create_detections, create_outline, measure_calipers, measure_image, render_items


def get_calipers_px(observation):
    return observation.extra_features["length_px"], observation.extra_features["breadth_px"]


def create_box_detections(boxes_px, class_ids=None):
    count = len(boxes_px)
    return Detections(np.array(boxes_px, float), np.ones(count), np.array(class_ids or [0] * count))


@given(st.sampled_from(SHAPE_NAMES), st.floats(1, 8), st.floats(0, np.pi), st.sampled_from([3, -3]))
def test_polygon_geometry_agrees_with_opencv_and_brute_force(name, aspect_ratio, angle_rad, stride):
    outline_px = create_outline(name, 100, aspect_ratio, angle_rad, (900, -40))[::stride]
    geometry = measure_polygons(outline_px[None])
    contour = outline_px.astype(np.float32)
    assert (geometry.length[0], geometry.breadth[0]) == pytest.approx(measure_calipers(outline_px), abs=0.25)
    assert (geometry.area[0], geometry.convex_area[0], geometry.perimeter[0]) == pytest.approx(
        (cv2.contourArea(contour), cv2.contourArea(cv2.convexHull(contour)), cv2.arcLength(contour, True)), rel=1e-3
    )


@pytest.mark.parametrize("angle_deg", [5, 60, 135])
def test_features_of_an_ellipse_match_their_formulas(angle_deg):
    outline_px = create_outline("ellipse", 120, 2, np.radians(angle_deg), (80.3, 79.6))
    (observation,) = measure_image(render_items([outline_px], (160, 160)), create_detections([outline_px]))
    expected = {
        "length_mm": 60,
        "breadth_mm": 30,
        "area_px": np.pi * 60 * 30,
        "area_mm2": np.pi * 30 * 15,
        "volume_mm3": 4 / 3 * np.pi * 30 * 15**2,
        "aspect_ratio": 2,
        "circularity": 0.841,
        "solidity": 1,
    }
    assert {name: observation.extra_features[name] for name in expected} == pytest.approx(expected, rel=0.01)
    assert observation.extra_features["angle_deg"] == pytest.approx(angle_deg, abs=0.3)
    assert observation.footprint == pytest.approx(np.ptp(outline_px, axis=0) / 2, abs=0.2)


@pytest.mark.parametrize("name", SHAPE_NAMES)
@pytest.mark.parametrize(("length_px", "aspect_ratio"), [(30, 1.5), (60, 2), (150, 5)])
@pytest.mark.parametrize("angle_rad", [0, 0.8, 2])
def test_length_and_breadth_are_within_two_percent_from_any_detection(name, length_px, aspect_ratio, angle_rad):
    side_px = int(1.4 * length_px) + 20
    outline_px = create_outline(name, length_px, aspect_ratio, angle_rad, (side_px / 2 + 0.3, side_px / 2 - 0.2))
    image = render_items([outline_px], (side_px, side_px))
    expected_px = measure_calipers(outline_px)
    for kind in ("box", "oriented", "mask"):
        (observation,) = measure_image(image, create_detections([outline_px], kind))
        assert get_calipers_px(observation) == pytest.approx(expected_px, rel=0.02), kind
        assert observation.diameter_px == pytest.approx(expected_px[0], rel=0.02), kind
        assert observation.size_from == "outline"
        assert observation.fit_quality > 0.85


@pytest.mark.parametrize("kind", ["box", "mask"])
def test_colour_gives_the_edge_where_luma_has_none(kind):
    outline_px = create_outline("egg", 70, 1.3, 1, (50, 50))
    image = render_items([outline_px], (100, 100), colour=(60, 85, 145), background=(110, 110, 77))
    assert cv2.cvtColor(image, cv2.COLOR_BGR2GRAY).std() < 2
    (observation,) = measure_image(image, create_detections([outline_px], kind, error=0.06))
    assert get_calipers_px(observation) == pytest.approx(measure_calipers(outline_px), rel=0.01)


@pytest.mark.parametrize(("kind", "size_from"), [("mask", "mask"), ("oriented", "box")])
def test_without_an_edge_the_size_is_the_detectors(kind, size_from):
    outline_px = create_outline("ellipse", 100, 2, 0.7, (70, 70))
    (observation,) = measure_image(np.full((140, 140), 90, np.uint8), create_detections([outline_px], kind, error=0))
    assert (observation.size_from, observation.fit_quality) == (size_from, 0)
    assert get_calipers_px(observation) == pytest.approx((100, 50), abs=1)


@pytest.mark.parametrize(
    "contour_px", [np.empty((0, 2)), np.full((4, 2), 20.0), np.array([[9.0, 9], [20, 20], [30, 30]])]
)
def test_a_degenerate_contour_gives_finite_values_and_spares_the_others(contour_px):
    outlines_px = [create_outline("ellipse", 40, 1.2, 0, (x_px, 30)) for x_px in (30, 90)]
    detections = create_detections(outlines_px, "mask")
    detections = replace(detections, contours_px=(contour_px, detections.contours_px[1]))
    first, second = measure_image(render_items(outlines_px, (120, 60)), detections)
    assert np.isfinite([first.diameter_mm, *first.footprint, *first.extra_features.values()]).all()
    assert second.diameter_px == pytest.approx(40, abs=0.3)
    if not len(contour_px):
        assert first.diameter_px == pytest.approx(40, abs=0.3)


@given(st.lists(st.floats(-60, 100), min_size=4, max_size=4), st.sampled_from([(1, 1), (3, 40), (40, 40, 3)]))
def test_any_box_gives_finite_values(coordinates_px, image_shape):
    image = np.random.default_rng(0).integers(0, 256, image_shape, np.uint8)
    box_px = np.sort(np.reshape(coordinates_px, (2, 2)), axis=0).ravel() + np.array([0, 0, 0.01, 0.01])
    (observation,) = measure_image(image, create_box_detections([box_px]), speed_mm_s=100)
    assert np.isfinite([observation.diameter_mm, *observation.footprint, *observation.extra_features.values()]).all()


@pytest.mark.parametrize("angle_rad", [0, np.pi / 2])
def test_long_items_side_by_side_are_not_duplicates(angle_rad):
    across = np.array([np.sin(angle_rad), np.cos(angle_rad)])
    outlines_px = [create_outline("rectangle", 120, 8, angle_rad, 70 + 19 * index * across) for index in range(-2, 3)]
    detections = create_detections([*outlines_px, outlines_px[0]])
    observations = measure_image(render_items(outlines_px, (140, 140)), detections)
    assert [get_calipers_px(observation)[1] for observation in observations] == pytest.approx([15] * 5, abs=0.3)


@pytest.mark.parametrize(("class_ids", "expected_count"), [([0, 1], 2), ([0, 0], 1)])
def test_an_item_inside_one_of_another_class_is_kept(class_ids, expected_count):
    detections = create_box_detections([[20, 20, 140, 140], [30, 30, 130, 130]], class_ids)
    assert len(measure_image(np.zeros((160, 160), np.uint8), detections)) == expected_count


@pytest.mark.parametrize(("angle_rad", "across_mm"), [(0, 0), (0, 55), (0.7, -35)])
def test_a_long_item_is_corrected_for_the_lens_and_for_the_height_of_its_breadth(angle_rad, across_mm):
    camera = CameraModel((160, 130), 1.5, "right", 250, (-0.18, 0.03))
    length_mm, radius_mm = 100, 15
    latitude, longitude = np.meshgrid(np.linspace(-1.5, 1.5, 90), np.linspace(0, 2 * np.pi, 180))
    ring = np.cos(latitude) * (length_mm / 2 * np.cos(longitude) + 1j * radius_mm * np.sin(longitude))
    surface_mm = ring * np.exp(1j * angle_rad) + 20 + 1j * across_mm
    plane_mm = (surface_mm * 250 / (250 - radius_mm * (1 + np.sin(latitude)))).ravel()
    hull_mm = cv2.convexHull(np.float32([plane_mm.real, plane_mm.imag]).T)[:, 0]
    outline_px = camera.project_to_image(hull_mm.astype(float))
    (observation,) = measure_image(
        render_items([outline_px], (320, 260)), create_detections([outline_px]), camera, PerspectiveModel(250, 0.5, 1)
    )
    features = observation.extra_features
    assert (features["length_mm"], features["breadth_mm"]) == pytest.approx((length_mm, 2 * radius_mm), rel=0.01)
    assert observation.across_mm == pytest.approx(across_mm, abs=0.5)


def test_no_kernel_is_compiled_after_the_warm_up():
    kernels = [
        duplicates._mark_duplicates,
        edge_path.find_edge_paths,
        edge_points.locate_edge_points,
        ellipse_fit.fit_robust_ellipses,
        ellipse_fit.fit_weighted_ellipses,
        perspective._correct_ellipses,
        perspective._estimate_depth_ratios,
        polygons._measure_extents,
        polygons._measure_polygons,
        polygons.fit_caliper_ellipses,
        resampling.resample_contour,
    ]
    warm_up_measurement()
    assert [len(kernel.signatures) for kernel in kernels] == [1] * len(kernels)
    outlines_px = [create_outline("banana", 50, 3, 0.8, (x_px, 40)) for x_px in (40, 110)]
    image = render_items(outlines_px, (150, 80))
    image.flags.writeable = False
    for kind in ("box", "oriented", "mask"):
        detections = create_detections(outlines_px, kind)
        detections = replace(detections, boxes_px=detections.boxes_px.astype(np.float32))
        for pixels in (image, image[..., 2]):
            measure_image(pixels, detections, speed_mm_s=50)
            measure_image(pixels, detections[np.array([1])])
    assert [len(kernel.signatures) for kernel in kernels] == [1] * len(kernels)
