"""Add a feature to every item: the brightness of the middle of its box.

Usage: python examples/grade_with_feature.py PHOTO PX_PER_MM
"""

import sys

import numpy as np

from edge import Feature, FeatureContext, Grader, register_extractor
from edge.core.arrays import FloatArray
from edge.core.detections import Detections
from edge.core.frame import Frame


class BrightnessExtractor:
    features = (Feature("brightness", unit="gray level", aggregation="median"),)

    def extract_features(self, frame: Frame, detections: Detections, context: FeatureContext) -> dict[str, FloatArray]:
        luma = frame.get_luma()
        starts_px, ends_px = detections.boxes_px[:, :2], detections.boxes_px[:, 2:]
        margins_px = (ends_px - starts_px) / 4
        patches_px = np.hstack([np.floor(starts_px + margins_px), np.ceil(ends_px - margins_px)]).astype(int)
        means = [luma[top:bottom, left:right].mean() for left, top, right, bottom in patches_px]
        return {"brightness": np.array(means)}


if __name__ == "__main__":
    register_extractor(BrightnessExtractor())
    for item in Grader(px_per_mm=float(sys.argv[2])).grade_image(sys.argv[1]):
        print(f"grade {item.grade}, brightness {item.features['brightness']:.0f}")
