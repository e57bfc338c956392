"""Suppression of nested and long items, and contours from masks."""

import cv2
import numpy as np
import pytest

from edge.core.detections import Detections
from edge.core.frame import Frame
from edge.core.roi import Roi
from edge.inference.decode import to_detections
from edge.inference.layouts import OUTPUT_LAYOUTS, OutputLayout
from edge.inference.masks import MaskDecoder
from edge.inference.scales import Tiling
from edge.inference.suppression import suppress_overlaps
from edge.inference.tiling import detect_with_tiling
from edge.preprocessing.letterbox import Letterbox

LETTERBOX = Letterbox(Roi(0, 0, 256, 256), Roi(0, 0, 256, 256), 256, 256, uses_area_interpolation=False)
CELL_CENTRES_PX = np.stack(np.meshgrid(*[np.arange(2, 256, 4)] * 2), axis=-1)


@pytest.mark.parametrize(
    ("inner_box", "inner_class_id", "expected_count"),
    [
        ([10, 10, 110, 110], 1, 2),
        ([0, 0, 110, 110], 1, 2),
        ([10, 10, 110, 110], 0, 1),
        ([1, 1, 119, 119], 1, 1),
        ([15, 15, 130, 130], 1, 1),
    ],
    ids=["nested", "nested in a corner", "same class", "one item with two labels", "overlapping, not nested"],
)
@pytest.mark.parametrize("scores", [[0.8, 0.6], [0.6, 0.8]])
def test_only_an_item_inside_a_box_of_another_class_survives(inner_box, inner_class_id, expected_count, scores):
    boxes_px = np.array([[0, 0, 120, 120], inner_box], float)
    assert (
        len(suppress_overlaps(Detections(boxes_px, np.array(scores), np.array([0, inner_class_id])))) == expected_count
    )


def make_parallel_items(angle):
    """Return the centres of five items of 140x14 px that lie side by side, and the unit vectors along and across."""
    along, across = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    return 128 + np.arange(-2, 3)[:, None] * 16 * across, along, across


def add_duplicates(candidates):
    duplicates = candidates.copy()
    duplicates[:, :5] += [1, -1, 2, 0.5, -0.1]
    return np.vstack([duplicates, candidates])


@pytest.mark.parametrize("angle", [0, 0.3, 0.8, 2.0])
def test_long_oriented_boxes_side_by_side_are_kept_once_each(angle):
    centres_px = make_parallel_items(angle)[0]
    candidates = np.array([[*centre_px, 140, 14, 0.9, 0, 0, angle] for centre_px in centres_px])
    layout = OutputLayout("yolov8", has_class_scores=True, extra_fields="angle", extra_field_count=1)
    detections = to_detections(add_duplicates(candidates), layout, LETTERBOX)
    np.testing.assert_allclose(detections.oriented_boxes_px, candidates[:, [0, 1, 2, 3, 7]])
    corners_px = cv2.boxPoints((centres_px[0], (140, 14), np.degrees(angle)))
    np.testing.assert_allclose(detections.boxes_px[0], [*corners_px.min(axis=0), *corners_px.max(axis=0)], atol=1e-3)


@pytest.mark.parametrize("angle", [0, 0.3, 0.8, 2.0])
def test_long_masks_side_by_side_are_kept_once_each(angle):
    centres_px, along, across = make_parallel_items(angle)
    offsets_px = CELL_CENTRES_PX - centres_px[:, None, None]
    prototypes = np.minimum(70 - np.abs(offsets_px @ along), 7 - np.abs(offsets_px @ across))
    size_px = 140 * np.abs(along) + 14 * np.abs(across)
    candidates = np.hstack([[[*centre_px, *size_px, 0.9, 0, 0] for centre_px in centres_px], np.eye(5)])
    detections = to_detections(add_duplicates(candidates), OUTPUT_LAYOUTS["yolov8"], LETTERBOX, masks=prototypes)
    rectangles = [cv2.minAreaRect(contour_px.astype(np.float32)) for contour_px in detections.contours_px]
    np.testing.assert_allclose([rectangle[0] for rectangle in rectangles], centres_px, atol=1)
    assert len(suppress_overlaps(Detections.concatenate([detections, detections]))) == 5  # as between tiles


@pytest.mark.parametrize(("centre_px", "radius_px"), [((100.3, 77.8), 41.4), ((30, 200.5), 17)])
def test_contour_is_the_zero_crossing_of_the_logits(centre_px, radius_px):
    prototypes = radius_px - np.linalg.norm(CELL_CENTRES_PX - centre_px, axis=-1)[None]
    decoder = MaskDecoder(prototypes, (256, 256), np.array([[0.7], [0]]), np.arange(2))
    box_px = np.tile(centre_px, 2) + np.repeat([-1, 1], 2) * (radius_px + 3)
    radii_px = np.linalg.norm(decoder.trace_contour(0, box_px) - centre_px, axis=1)
    assert np.abs(radii_px - radius_px).max() < 0.2
    assert decoder.trace_contour(1, box_px).shape == decoder.trace_contour(0, box_px + 300).shape == (0, 2)


class ShapeDetector:
    """Detects bright rectangles, with their contours and oriented boxes."""

    def select_tiling(self, roi, min_item_px):
        return Tiling(200, 60)

    def detect_objects(self, frame, roi):
        x, y, width, height = cv2.connectedComponentsWithStats(frame.get_luma())[2][1:, :4].T.astype(float)
        boxes_px = np.column_stack([x, y, x + width, y + height])
        contours_px = tuple(box_px[[[0, 1], [2, 1], [2, 3], [0, 3]]] for box_px in boxes_px)
        oriented_boxes_px = np.column_stack([x + width / 2, y + height / 2, width, height, 0 * x])
        return Detections(boxes_px, 0.9 + 0 * x, np.zeros(len(x), int), contours_px, oriented_boxes_px)


def test_tiling_keeps_each_shape_with_its_box():
    image = np.zeros((300, 500), np.uint8)
    for x, y in [(20, 30), (165, 140), (330, 250), (460, 20)]:
        image[y : y + 12, x : x + 20] = 255
    detections = detect_with_tiling(ShapeDetector(), Frame.from_image(image), Roi(0, 0, 500, 300))
    assert sorted(detections.boxes_px[:, 0]) == [20, 165, 330, 460]
    np.testing.assert_equal([contour_px[0] for contour_px in detections.contours_px], detections.boxes_px[:, :2])
    np.testing.assert_equal(detections.oriented_boxes_px[:, :2], detections.boxes_px[:, :2] + np.array([10, 6]))
