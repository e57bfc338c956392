"""The outlines of a frame's items.

Coordinates follow the boxes' convention: the centre of the top-left pixel is (0.5, 0.5).
"""

from dataclasses import dataclass

import numpy as np

from edge.core.arrays import BoolArray, FloatArray, ImageArray
from edge.core.detections import Detections
from edge.core.frame import Frame
from edge.measurement.ellipse import Ellipses
from edge.measurement.tracing import trace_detections


@dataclass(frozen=True)
class Outlines:
    ellipses: Ellipses  # the major axis is the item's diameter
    points_px: FloatArray  # (n, POINT_COUNT, 2): the contours
    weights: FloatArray  # (n, POINT_COUNT): a row's mean is the fit quality
    is_reliable: BoolArray  # if False, the contour is the detector's, or the ellipse inscribed in its box
    circularity_weights: FloatArray  # positive if so much is outside the image that the eccentricity is uncertain


def trace_frame(frame: Frame, detections: Detections, errors_px: FloatArray | None = None) -> Outlines:
    """Locate the outline of each detection. `errors_px` widens the search around a detector's contours."""
    traces = trace_detections(frame, detections, errors_px)
    ellipses = Ellipses(traces.centres_px, traces.shapes_px)
    weights = np.broadcast_to(traces.fit_qualities[:, None], traces.contours_px.shape[:2])
    return Outlines(ellipses, traces.contours_px, weights, ~traces.is_from_detector, traces.circularity_weights)


def trace_outlines(image: ImageArray, boxes_px: FloatArray) -> Outlines:
    """Locate the outline of the item in each (left, top, right, bottom) box of a gray or BGR image."""
    count = len(boxes_px)
    return trace_frame(Frame.from_image(image), Detections(boxes_px, np.ones(count), np.zeros(count, int)))
