"""Read the M18K dataset: images named `brown-*.jpg` or `white-*.jpg`, with YOLO polygon labels."""

from pathlib import Path

import cv2
import numpy as np

from edge.core.arrays import FloatArray, ImageArray
from edge.measurement.ellipse import sample_unit_circle

IMAGE_SIZE_PX = (1280, 720)
MAX_PIN_PX = 40  # caps under this size are labelled in some images and not in others
MAX_OCCLUDED_SOLIDITY = 0.96  # outline area over convex hull area


def read_outlines(image_path: Path) -> list[FloatArray]:
    """Return the (x, y) vertices, in pixels, of the visible part of each labelled cap."""
    label_path = image_path.parent.with_name("labels") / f"{image_path.stem}.txt"
    rows = [line.split()[1:] for line in label_path.read_text().splitlines() if line.strip()]
    return [np.array(row, np.float32).reshape(-1, 2) * np.array(IMAGE_SIZE_PX, np.float32) for row in rows]


def get_bounding_boxes(outlines: list[FloatArray]) -> FloatArray:
    """Return (left, top, right, bottom) for each outline."""
    return np.array([[*outline.min(axis=0), *outline.max(axis=0)] for outline in outlines]).reshape(-1, 4)


def complete_outlines(outlines: list[FloatArray]) -> list[FloatArray]:
    """Extend each outline by the part that its neighbours hide, since the detector's boxes include hidden parts.

    An occluded cap has a concave outline. A circle is fitted to its convex part, and the points of that circle that
    lie inside other outlines are added. The result is a point set, for use with `get_bounding_boxes`.
    """
    labelled = np.zeros(IMAGE_SIZE_PX[::-1], np.uint8)
    for outline in outlines:
        cv2.fillPoly(labelled, [np.rint(outline).astype(np.int32)], 1)
    return [np.vstack([outline, _estimate_hidden_rim(outline, labelled)]) for outline in outlines]


def _estimate_hidden_rim(outline: FloatArray, labelled: ImageArray) -> FloatArray:
    hull = cv2.convexHull(outline).reshape(-1, 2)
    rim = hull[((hull > 2) & (hull < np.subtract(IMAGE_SIZE_PX, 2))).all(axis=1)]
    if len(rim) < 8 or cv2.contourArea(outline) > MAX_OCCLUDED_SOLIDITY * cv2.contourArea(hull):
        return np.empty((0, 2), np.float32)
    design = np.column_stack([2 * rim, np.ones(len(rim))])
    centre = np.linalg.lstsq(design, np.square(rim, dtype=float).sum(axis=1), rcond=None)[0][:2]
    distances_px = np.linalg.norm(rim - centre, axis=1)
    radius_px = distances_px.mean()
    if distances_px.std() > 0.07 * radius_px or radius_px > 0.6 * np.ptp(outline, axis=0).max():
        return np.empty((0, 2), np.float32)
    circle = np.clip(centre + radius_px * sample_unit_circle(64), 0, np.subtract(IMAGE_SIZE_PX, 1))
    return np.asarray(circle[labelled[circle[:, 1].astype(int), circle[:, 0].astype(int)] > 0], np.float32)


def is_held_out(image_path: Path) -> bool:
    """Return whether a `train` image belongs to the part on which variants are compared.

    That part is the short brown recordings and the end of the only white one. The number before `_` is the frame
    index, and the one after it is the Unix time.
    """
    colour, _, name = image_path.stem.partition("-")
    prefix, _, suffix = name.partition("_")
    if colour == "white":
        return int(prefix) >= 3020
    return prefix != "Dataset11" if prefix.startswith("Dataset") else int(suffix[:10]) < 1680295355
