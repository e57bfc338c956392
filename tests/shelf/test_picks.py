"""Pick detection over each kind of ground, on small generated beds with a detector that knows the caps' boxes."""

import cv2
import numpy as np
import pytest

from edge.core.detections import Detections
from edge.core.frame import Frame
from edge.pipeline.factory import create_measurer
from edge.shelf.tracker import ShelfTracker
from edge.shelf.tracks import HOUR_S
from support.bed_scoring import START_AT, create_scale_only_config, score_sequence
from support.bed_sequences import SequenceOptions, create_circle, generate_sequence

WIDTH_PX, HEIGHT_PX = 480, 320
CAPS_PX = [(x, y, 52 + (x + y) % 9) for x in (150, 210, 270, 330) for y in (100, 160, 220)]


def generate_ground(mean, contrast, seed=0):
    noise = cv2.GaussianBlur(np.random.default_rng(seed).standard_normal((HEIGHT_PX, WIDTH_PX)), (0, 0), 1.5)
    return cv2.cvtColor(np.clip(mean + contrast * noise / noise.std(), 1, 255).astype(np.uint8), cv2.COLOR_GRAY2BGR)


SOIL, MYCELIUM = generate_ground(55, 14), generate_ground(185, 28, seed=1)


def draw_caps(ground, caps_px):
    image = ground.copy()
    rows, columns = np.mgrid[:HEIGHT_PX, :WIDTH_PX] + 0.5
    for x_px, y_px, diameter_px in caps_px:
        radii = 2 * np.hypot(columns - x_px, rows - y_px) / diameter_px
        image[radii < 1] = (215 - 75 * radii[radii < 1] ** 3)[:, None]
    return image


def create_detections(caps_px):
    caps_px = np.array(caps_px, float).reshape(-1, 3)
    boxes_px = np.hstack([caps_px[:, :2] - caps_px[:, 2:] / 2, caps_px[:, :2] + caps_px[:, 2:] / 2])
    return Detections(boxes_px, np.full(len(boxes_px), 0.9), np.zeros(len(boxes_px), int))


@pytest.fixture(scope="module")
def config():
    return create_scale_only_config(WIDTH_PX, HEIGHT_PX, 1.5)


@pytest.fixture
def track_image(config):
    """A function that tracks the next hourly image, and returns the counts of visible, hidden and picked caps."""
    measurer = create_measurer(config, WIDTH_PX, HEIGHT_PX)
    tracker = ShelfTracker(measurer, config.items, ["mushroom"])

    def track(image, detected_px):
        frame, state = Frame.from_image(image), tracker.state
        observations = measurer.measure_detections(frame, create_detections(detected_px))
        tracker.update(frame.get_luma(), observations, (state.taken_at or START_AT) + HOUR_S)
        assert state.invalid_reason is None
        standing = [cap.is_visible for cap in state.tracks if not cap.end_reason]
        return sum(standing), len(standing) - sum(standing), state.picked_count

    return track


@pytest.mark.parametrize(
    ("before", "after"), [(SOIL, SOIL), (MYCELIUM, MYCELIUM), (SOIL, MYCELIUM)], ids=["soil", "mycelium", "changed"]
)
def test_cluster_is_picked_in_the_first_image_without_it(track_image, before, after):
    track_image(draw_caps(before, CAPS_PX), CAPS_PX)
    ground = before.copy()
    ground[40:, 100:] = after[40:, 100:]
    assert track_image(draw_caps(ground, CAPS_PX[:3]), CAPS_PX[:3]) == (3, 0, 9)


def test_undetected_cap_is_hidden_despite_growth_light_and_camera_shift(track_image):
    track_image(draw_caps(MYCELIUM, CAPS_PX), CAPS_PX)
    grown_px = [(x + 2, y, 1.06 * diameter) for x, y, diameter in CAPS_PX]
    image = np.roll(cv2.convertScaleAbs(draw_caps(MYCELIUM, grown_px), alpha=0.7), 8, axis=0)
    assert track_image(image, [(x, y + 8, diameter) for x, y, diameter in grown_px[::2]]) == (6, 6, 0)


@pytest.mark.parametrize("level", [25, 150, 230])
def test_caps_under_an_arm_are_hidden_until_it_leaves(track_image, level):
    image = draw_caps(SOIL, CAPS_PX)
    track_image(image, CAPS_PX)
    image[65:255, 240:] = level
    assert [track_image(image, CAPS_PX[:6]) for _ in range(2)] == [(6, 6, 0)] * 2
    assert track_image(draw_caps(SOIL, CAPS_PX[:10]), CAPS_PX[:10]) == (10, 0, 2)


def test_smaller_cap_under_a_picked_one_gets_its_own_track(track_image):
    track_image(draw_caps(SOIL, CAPS_PX), CAPS_PX)
    x_px, y_px, diameter_px = CAPS_PX[0]
    caps_px = [(x_px + 4, y_px, 0.8 * diameter_px), *CAPS_PX[1:]]
    assert track_image(draw_caps(SOIL, caps_px), caps_px) == (12, 0, 1)


@pytest.mark.parametrize("fill", [MYCELIUM, np.full_like(SOIL, 15)], ids=["mycelium", "hole"])
def test_detection_of_the_ground_in_a_caps_outline_does_not_keep_its_track(track_image, fill):
    image = draw_caps(SOIL, CAPS_PX)
    track_image(image, CAPS_PX)
    x_px, y_px, diameter_px = CAPS_PX[4]
    cv2.copyTo(fill, cv2.circle(np.zeros(image.shape[:2], np.uint8), (x_px, y_px), diameter_px // 2, 1, -1), image)
    assert [track_image(image, CAPS_PX) for _ in range(2)] == [(11, 0, 1)] * 2


def test_removal_of_a_cut_stem_is_not_a_second_pick(track_image):
    track_image(draw_caps(SOIL, CAPS_PX), CAPS_PX)
    with_stem_px = [(*CAPS_PX[0][:2], 26), *CAPS_PX[1:]]
    assert track_image(draw_caps(SOIL, with_stem_px), with_stem_px) == (12, 0, 1)
    assert track_image(draw_caps(SOIL, CAPS_PX[1:]), CAPS_PX[1:]) == (11, 0, 1)


class SequenceDetector:
    """Returns the boxes of each image's standing caps in turn, including those under a hand."""

    class_names = ("mushroom",)
    min_score = 0.5

    def __init__(self, bed_images):
        self._bed_images = iter(bed_images)

    def select_tiling(self, roi, min_item_px):
        return None

    def detect_objects(self, frame, roi):
        bed_image = next(self._bed_images)
        return create_detections(bed_image.discs_px[~bed_image.is_harvested])


@pytest.mark.parametrize("underlay", ["mycelium", "disturbed"])
def test_generated_time_lapse_has_every_pick_and_no_false_one(config, underlay):
    options = SequenceOptions(underlay, 1.5, 2, 4, harvest_fractions=((1, 0.3), (3, 0.6)), hand_indices=())
    outlines_px = [create_circle(*cap) for cap in CAPS_PX]
    bed_images = list(generate_sequence(draw_caps(SOIL, CAPS_PX), outlines_px, MYCELIUM, options, seed=0))
    counts = score_sequence(config, SequenceDetector(bed_images), bed_images)
    assert (counts["harvested"], counts["picked"], counts["false"]) == (9, 9, 0), counts
