"""Items of known outline, for checking sizes and shapes."""

import cv2
import numpy as np

from edge.core.detections import Detections
from edge.core.frame import Frame
from edge.core.roi import Roi
from edge.measurement.camera_model import CameraModel
from edge.measurement.ellipse_measurer import EllipseMeasurer
from edge.measurement.perspective import PerspectiveModel
from edge.measurement.registry import FeatureSet
from edge.measurement.size import GeometryExtractor

SUPERSAMPLING = 8
SHAPE_NAMES = ("ellipse", "egg", "capsule", "banana", "rectangle")


def create_outline(name, length_px, aspect_ratio, angle_rad, centre_px):
    """Return a dense polygon. `length_px` and `aspect_ratio` are those before a banana is bent."""
    angles = np.linspace(0, 2 * np.pi, 360, endpoint=False)
    x, y = np.cos(angles), np.sin(angles)
    if name in ("capsule", "rectangle"):
        exponent = 3 if name == "capsule" else 60
        x, y = np.array([x, y]) / (np.abs(x) ** exponent + np.abs(y) ** exponent) ** (1 / exponent)
    y = y * (1 + 0.18 * x * (name == "egg")) / aspect_ratio + 0.45 * x**2 * (name == "banana")
    points = (x + 1j * y) * length_px / 2 * np.exp(1j * angle_rad)
    return np.column_stack([points.real, points.imag]) + centre_px


def render_coverage(outlines_px, size_px):
    """Return the fraction of each pixel that is inside `outlines_px`. `size_px` is (width, height)."""
    mask = np.zeros((size_px[1] * SUPERSAMPLING, size_px[0] * SUPERSAMPLING), np.uint8)
    polygons = [np.rint((outline_px * SUPERSAMPLING - 0.5) * 16).astype(np.int32) for outline_px in outlines_px]
    cv2.fillPoly(mask, polygons, 255, shift=4)
    cv2.polylines(mask, polygons, True, 128, shift=4)  # fillPoly includes the whole of each boundary pixel
    return cv2.resize(mask, size_px, interpolation=cv2.INTER_AREA).astype(np.float32) / 255


def render_items(outlines_px, size_px, colour=(40, 130, 230), background=(60, 70, 45), smear_px=(0, 0), gamma=1.0):
    """Return a BGR image with lens blur and noise. The smear is linear in the pixel values raised to `gamma`."""
    coverage = render_coverage(outlines_px, size_px)
    if any(smear_px):
        shifts = [np.float32([[1, 0, t * smear_px[0]], [0, 1, t * smear_px[1]]]) for t in (np.arange(40) - 19.5) / 40]
        coverage = np.mean([cv2.warpAffine(coverage, shift, size_px) for shift in shifts], axis=0)
    coverage = cv2.GaussianBlur(coverage, (0, 0), 0.6)[..., None]
    image = (coverage * np.power(colour, gamma) + (1 - coverage) * np.power(background, gamma)) ** (1 / gamma)
    noise = np.random.default_rng(0).normal(0, 1.5, (*coverage.shape[:2], 1))
    return np.clip(image + noise + 0.5, 0, 255).astype(np.uint8)


def measure_calipers(outline_px):
    """Return the maximum and minimum Feret diameters by brute force, independently of the code under test."""
    angles = np.linspace(0, np.pi, 720, endpoint=False)
    widths_px = np.ptp(outline_px @ np.array([np.cos(angles), np.sin(angles)]), axis=0)
    return widths_px.max(), widths_px.min()


def create_detections(outlines_px, kind="box", error=0.02):
    """Return detections as a detector of `kind` (box, oriented or mask) would, with a relative `error`."""
    rng = np.random.default_rng(0)
    boxes_px = np.array([[*outline_px.min(axis=0), *outline_px.max(axis=0)] for outline_px in outlines_px])
    boxes_px += np.tile(boxes_px[:, 2:] - boxes_px[:, :2], 2) * rng.uniform(-error, error, boxes_px.shape)
    contours_px = oriented_boxes_px = None
    if kind == "mask":  # pixel steps, in either direction, and shifted
        contours_px = tuple(np.rint(outline_px[:: rng.choice([-3, 3])] + 0.7) for outline_px in outlines_px)
    if kind == "oriented":
        rectangles = [cv2.minAreaRect(outline_px.astype(np.float32)) for outline_px in outlines_px]
        oriented_boxes_px = np.array(
            [[*centre, *np.multiply(sides, 1 + error), np.radians(angle)] for centre, sides, angle in rectangles]
        )
    count = len(boxes_px)
    return Detections(boxes_px, np.ones(count), np.zeros(count, int), contours_px, oriented_boxes_px)


def measure_image(image, detections, camera_model=None, perspective=None, **options):
    """Return the observations, with every geometric feature. The default camera has 2 px per mm and no lens."""
    height_px, width_px = image.shape[:2]
    extractor = GeometryExtractor()
    measurer = EllipseMeasurer(
        camera_model or CameraModel((width_px / 2, height_px / 2), 2.0),
        Roi(0, 0, width_px, height_px),
        perspective or PerspectiveModel(np.inf, 0.5, 0.6),
        FeatureSet([(extractor, extractor.features)]),
    )
    return measurer.measure_detections(Frame.from_image(image), detections, **options)
