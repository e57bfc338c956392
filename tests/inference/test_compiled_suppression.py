"""The GPU detector's non-maximum suppression, which runs on the host and needs no GPU."""

import numpy as np
import pytest

from edge.core.detections import Detections
from edge.inference.suppression import select_distinct_boxes, select_distinct_boxes_compiled


@pytest.mark.parametrize("box_count", [0, 1, 2, 37, 3000])
@pytest.mark.parametrize("decimals", [0, 6], ids=["tied scores and IoU at the threshold", "no ties"])
def test_the_same_boxes_are_kept_in_the_same_order_as_by_opencv(box_count, decimals):
    rng = np.random.default_rng(box_count)
    corners = rng.uniform(0, 2 * box_count**0.5, (box_count, 2)).round(decimals)
    boxes = np.hstack([corners, corners + rng.uniform(5, 20, (box_count, 2)).round(decimals)])
    detections = Detections(boxes, rng.uniform(0.1, 1, box_count).round(decimals + 1), np.zeros(box_count, int))
    expected = select_distinct_boxes(detections)
    assert select_distinct_boxes_compiled(detections).tolist() == expected.tolist()
    assert box_count < 37 or 0 < len(expected) < box_count
