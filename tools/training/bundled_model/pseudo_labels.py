"""Pseudo-labels for unlabelled images of white caps, by agreement over flipped and resized views."""

from itertools import product
from pathlib import Path

import numpy as np

from edge.config.model import ModelConfig
from edge.core.arrays import FloatArray, ImageArray
from edge.core.detections import Detections
from edge.core.frame import Frame
from edge.core.roi import Roi
from edge.inference.backends.onnxruntime import CpuDetector
from edge.inference.suppression import suppress_overlaps

SCALES = (0.6, 0.8, 1.0, 1.25)
MIN_MEAN_SCORE = 0.25
MIN_CAP_LEVEL = 100  # every cap in these images is white, so anything darker is a gap between them


def predict_boxes(model_path: Path, bgr: ImageArray) -> FloatArray:
    """Return (left, top, right, bottom) of each cap in the BGR image `bgr`."""
    views = []
    size_px = np.array(bgr.shape[1::-1])
    for scale in SCALES:
        detector = CpuDetector(model_path, ModelConfig(least_score=0.1, input_px=round(scale * size_px.max())))
        for flips in product((False, True), repeat=2):
            flipped = np.ascontiguousarray(bgr[:: -1 if flips[1] else 1, :: -1 if flips[0] else 1])
            detections = detector.detect_objects(Frame.from_image(flipped), Roi(0, 0, *size_px.tolist()))
            corners = detections.boxes_px.reshape(-1, 2, 2)
            corners = np.sort(np.where(flips, size_px - corners, corners), axis=1)
            views.append(Detections(corners.reshape(-1, 4), detections.scores, detections.class_ids))
    pooled = Detections.concatenate(views)
    labels = []
    for box in suppress_overlaps(pooled).boxes_px:
        is_matching = np.abs(pooled.boxes_px - box).max(axis=1) < 0.22 * (box[2:] - box[:2]).max()
        scores = pooled.scores[is_matching]
        mean_box = np.average(pooled.boxes_px[is_matching], axis=0, weights=scores)
        left, top, right, bottom = mean_box.astype(int)
        if scores.sum() / len(views) > MIN_MEAN_SCORE and np.median(bgr[top:bottom, left:right]) > MIN_CAP_LEVEL:
            labels.append([*mean_box, scores.sum() / len(views)])
    rows = np.reshape(labels, (-1, 5))
    return suppress_overlaps(Detections(rows[:, :4], rows[:, 4], np.zeros(len(rows), int))).boxes_px
