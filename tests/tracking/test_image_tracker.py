from dataclasses import replace

import numpy as np
import pytest

from edge.core.roi import Roi
from edge.tracking.following import BeltVelocity
from edge.tracking.image_track import Instant
from edge.tracking.image_tracker import ImageTracker
from edge.tracking.templates import ImagePyramid
from support.stubs import create_observation

ROI = Roi(0, 0, 300, 300)


@pytest.mark.parametrize(("box_px", "track_count"), [((140, 60, 190, 140), 2), ((110, 60, 160, 140), 1)])
def test_tracks_with_overlapping_outlines_are_one_item_only_if_their_boxes_overlap(box_px, track_count):
    observations = [
        replace(create_observation(0, 100, 100, 90, 0.9), box_px=np.array([60.0, 55, 145, 145])),
        replace(create_observation(0, 145, 100, 80, 0.3), box_px=np.array(box_px, float)),
    ]
    tracker = ImageTracker(ROI)
    pyramid = ImagePyramid(np.zeros((300, 300, 3), np.uint8), ROI)
    tracker.add_observations(observations, pyramid, Instant(0, 0, 0j), BeltVelocity(0j, 0j, 0j))
    assert len(tracker.tracks) == track_count
