"""Compiles the measurement kernels ahead of their first use."""

from functools import cache

import cv2
import numpy as np

from edge.core.detections import Detections
from edge.core.frame import Frame
from edge.core.roi import Roi
from edge.measurement.camera_model import CameraModel
from edge.measurement.ellipse_measurer import EllipseMeasurer
from edge.measurement.perspective import PerspectiveModel
from edge.measurement.polygons import measure_polygons


@cache
def warm_up_measurement() -> None:
    """Measure a drawn item, so that every kernel is compiled or loaded before a belt moves."""
    image = cv2.circle(np.zeros((64, 64), np.uint8), (32, 32), 16, (200,), cv2.FILLED)
    contour_px = np.array([[32.0, 16], [48, 32], [32, 48], [16, 32]])
    detections = Detections(np.array([[16.0, 16, 48, 48]]), np.ones(1), np.zeros(1, int), (contour_px,))
    measurer = EllipseMeasurer(CameraModel((32, 32), 1), Roi(0, 0, 64, 64), PerspectiveModel(np.inf, 0, 0))
    measurer.measure_detections(Frame.from_image(image), detections)
    measure_polygons(contour_px[None])
