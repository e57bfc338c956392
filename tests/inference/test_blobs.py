"""Blob analysis, on rendered scenes of known size."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from edge import Grader, InputError
from edge.config.blobs import BlobsConfig
from edge.config.load import changed, load_config
from edge.config.schema import Config
from edge.core.frame import Frame
from edge.core.roi import Roi
from edge.inference import loading
from edge.inference.blobs.detector import BlobDetector
from support import seed_scenes
from support.seed_scenes import SCENES, Scene, match_outlines, measure_feret_diameters, render_scene

BELT_BGR, ITEM_BGR, RAIL_BGR = (75, 85, 40), (90, 150, 200), (170, 170, 170)


def detect(image, detector=None, time_s=0.0, roi=None):
    detector = detector or BlobDetector(BlobsConfig(), "item")
    return detector.detect_objects(Frame.from_image(image, time_s), roi or Roi(0, 0, *image.shape[1::-1]))


def draw_discs(centres_px, radius_px=24, image=None, colour=ITEM_BGR):
    image = np.full((240, 320, 3), BELT_BGR, np.uint8) if image is None else image
    for centre_px in centres_px:
        cv2.circle(image, centre_px, radius_px, colour, -1, cv2.LINE_AA)
    return image


def get_sizes_px(detections):
    return detections.rectangles_px[:, 2:]


@pytest.mark.parametrize("name", SCENES)
def test_seeds_are_found_and_sized(name):
    scene = SCENES[name]
    image, outlines = render_scene(replace(scene, count=min(scene.count, 60)))
    items = Grader(model="blobs").grade_image(image)
    matches = match_outlines(outlines, [item.centre_px for item in items])
    assert len(matches) >= len(outlines) - (name == "touching, mixed colours")
    if "label" not in scene.props:  # cards and bold print count
        assert len(items) == len(matches)
    true_px = np.array([measure_feret_diameters(outlines[index]) for index, _ in matches])
    measured_px = np.array(
        [[items[index].features[key] for key in ("length_px", "breadth_px")] for _, index in matches]
    )
    tolerances_px = np.maximum(0.02 * np.median(true_px, axis=0), 0.5)
    assert (np.abs(np.median(measured_px - true_px, axis=0)) < tolerances_px).all()


@pytest.mark.parametrize(
    "name", ["cloth", "strong vignette", "broad shadow", "glare on black", "gray camera, dark ground", "dish rim"]
)
def test_an_empty_ground_has_no_items(name):
    assert len(detect(render_scene(replace(SCENES[name], count=0))[0])) == 0


@pytest.mark.parametrize("shape", [(1, 1), (1, 900), (900, 2, 3), (5, 5, 3), (33, 47, 3)])
def test_tiny_and_noisy_images_are_accepted(shape):
    assert len(detect(np.zeros(shape, np.uint8))) == 0
    detections = detect(np.random.default_rng(0).integers(0, 256, shape, np.uint8))
    assert len(detections.contours_px) == len(detections)


def test_large_items_are_reduced_without_an_offset():
    image, outlines = render_scene(Scene(size_px=(1301, 903), count=3, length_px=300, shadow=0.3))
    expected_px = sorted([*outline.min(axis=0), *outline.max(axis=0)] for outline in outlines)
    assert sorted(detect(image).boxes_px.tolist()) == [pytest.approx(box_px, abs=3) for box_px in expected_px]


def test_contours_are_in_frame_coordinates():
    detections = detect(draw_discs([(30, 30), (200, 150)]), roi=Roi(100, 60, 320, 240))
    assert [contour.mean(axis=0).tolist() for contour in detections.contours_px] == [
        pytest.approx((200.5, 150.5), abs=0.3)
    ]


@pytest.mark.parametrize(("single_radius_px", "expected_count"), [(16, 8), (26, 7)], ids=["oversize", "typical size"])
def test_a_wide_neck_is_split_only_in_an_oversize_blob(single_radius_px, expected_count):
    image = draw_discs([(x_px, y_px) for x_px in (50, 160, 270) for y_px in (40, 115)], single_radius_px)
    for centre_px, angle_deg in [((150, 195), 90), ((175, 195), 0)]:  # one item's tip against another's side
        cv2.ellipse(image, centre_px, (22, 12), angle_deg, 0, 360, ITEM_BGR, -1, cv2.LINE_AA)
    assert len(detect(image)) == expected_count


def test_a_divided_item_is_joined_and_small_touching_items_are_not():
    image = draw_discs([(x_px, y_px) for x_px in (50, 160, 270) for y_px in (40, 115)])
    draw_discs([(200, 195), (229, 195)], 14, draw_discs([(80, 195)], 24, image))
    image[165:225, 77:83] = BELT_BGR  # a marking of the background's colour
    breadths_px = np.sort(get_sizes_px(detect(image)).min(axis=1))
    assert breadths_px.tolist() == pytest.approx([29] * 2 + [49] * 7, abs=2.5)


def test_spots_do_not_make_an_item_a_dish():
    image = draw_discs([(160, 120)], 80)
    draw_discs([(130, 100), (180, 150), (190, 90)], 8, image, (20, 30, 60))
    assert get_sizes_px(detect(image)).tolist() == [pytest.approx((162, 162), abs=2)]


def test_a_coin_does_not_make_a_few_small_seeds_debris():
    image = draw_discs([(30 + 30 * index, 30) for index in range(4)], 7, draw_discs([(230, 150)], 45))
    assert len(detect(image)) == 5


def test_a_hole_in_the_belt_does_not_join_an_item():
    image = draw_discs([(160, 120)], 40, draw_discs([(206, 120)], 7, colour=(10, 12, 6)))
    assert get_sizes_px(detect(image)).max() == pytest.approx(81, abs=2)


def test_debris_and_stains_are_not_items():
    image = draw_discs([(60, 60), (160, 60), (260, 60)], 34)
    draw_discs([(60, 180)], 5, image)
    draw_discs([(160, 180)], 25, image, np.multiply(BELT_BGR, 1.35).tolist())
    assert len(detect(image)) == 3


@pytest.mark.parametrize(
    ("limits", "expected_count"),
    [
        ({}, 3),
        ({"max_area_px": 3000}, 2),
        ({"max_area_mm2": 750}, 2),
        ({"min_area_px": 3000}, 1),
        ({"lab_b": (5, 90)}, 2),
    ],
)
def test_limits_exclude_a_card(limits, expected_count):
    image = draw_discs([(60, 60), (160, 60)])
    image[140:200, 100:200] = seed_scenes.BLUE
    config = changed(Config(), model={"path": "blobs"}, blobs=limits)
    assert len(Grader(config, px_per_mm=2).grade_image(image)) == expected_count


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"blobs": {"min_area_mm2": 10}}, "need a scale"),
        ({"blobs": {"min_area_px": 10, "max_area_px": 5}}, "must be below"),
        ({"blobs": {"lab_l": (80, 20)}}, "not below the maximum"),
        ({"model": {"classes": ["apple"]}}, "has one class"),
    ],
)
def test_invalid_settings_are_refused(sections, message):
    with pytest.raises(InputError, match=message):
        Grader(changed(Config(), **sections), model="blobs")


def test_a_config_selects_blobs_and_names_the_class(tmp_path):
    (tmp_path / "seeds.yaml").write_text("model: {path: blobs, class_names: [bean]}\n")
    config = load_config(tmp_path / "seeds.yaml")
    assert (loading.check_model(config), config.grades) == ((("bean",), None), ())
    assert loading.describe_model(config)["file"] == "blobs"
    with pytest.raises(InputError, match="needs a network"):
        loading.require_model_path(config)


def test_a_learnt_belt_stays_the_background_under_a_full_load():
    detector = BlobDetector(BlobsConfig(), "item")
    for index in range(5):
        assert len(detect(draw_discs([]), detector, 1 + index)) == 0
    load = draw_discs([(x, y) for x in range(10, 320, 50) for y in range(20, 240, 50)])
    assert len(detect(load, detector, 10)) >= 25
    assert np.median(get_sizes_px(detect(load, detector, 11))) == pytest.approx(49, abs=2)


def test_a_rail_is_learnt_and_a_cover_hides_partial_items():
    detector = BlobDetector(BlobsConfig(), "item")
    for index in range(12):
        image = draw_discs([(60 + 10 * index, 64), (40, 150)])
        image[:40] = image[:, :40] = RAIL_BGR
        detections = detect(image, detector, 1 + index)
    assert get_sizes_px(detections).tolist() == [pytest.approx((49, 49), abs=3)]


def test_photos_do_not_depend_on_each_other():
    detector = BlobDetector(BlobsConfig(), "item")
    inverted = draw_discs([(160, 120)], image=np.full((240, 320, 3), ITEM_BGR, np.uint8), colour=BELT_BGR)
    for _ in range(5):
        detect(draw_discs([(160, 120)]), detector)
    assert detect(inverted, detector).boxes_px.tolist() == detect(inverted).boxes_px.tolist() != []


def test_real_potatoes_are_counted(shared):
    """The colour card and the label card may count."""
    paths = sorted((shared / "data" / "potatoes").glob("*.jpg"))
    counts = [{"FY3Rd19_14_21": 11, "FY3Ru12_8_7": 6}.get(path.stem, 10) for path in paths]
    extra_counts = [len(detect(cv2.imread(str(path)))) - count for path, count in zip(paths, counts, strict=True)]
    assert len(paths) == 11
    assert set(extra_counts) <= {0, 1, 2}
