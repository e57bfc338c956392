"""Score the sizes that `edge detect` gives against the outlines of the M18K dataset.

    python benchmarks/m18k_sizes.py [--model MODEL.onnx] [--images DIRECTORY] [--gray] [--label-boxes]

The groups and errors are those of `edge eval` (docs/training.md), by colour. Exits 1 if the median diameter error of
whole caps of either colour is over 2%, or if 10% of them fall back to the box.
"""

import argparse
import sys
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np

from edge import Grader
from edge.measurement.ellipse import compute_major_axis
from edge.measurement.outline import trace_outlines
from edge.measurement.polygons import measure_polygons
from edge.tools.training.dataset.shapes import compute_bounding_box
from edge.tools.training.dataset.validation import validate_labels
from edge.tools.training.dataset.yolo_labels import ClassList, read_label_file
from edge.tools.training.evaluation.sizes import MeasuredSize, compare_sizes, list_uncut_polygons, summarize_size_errors

VALIDATION_IMAGES = Path(__file__).resolve().parents[2] / "shared/data/m18k/val/images"
BOX_NOISE_RATIO = 0.03
MAX_ERROR_PCT, MAX_FROM_BOX_PCT = 2, 10

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--model", type=Path, help="by default the bundled model")
parser.add_argument("--images", type=Path, default=VALIDATION_IMAGES, help="labels are read from ../labels")
parser.add_argument("--gray", action="store_true", help="convert the images to gray, as from a monochrome camera")
parser.add_argument("--label-boxes", action="store_true", help="trace the labels' boxes, with 3%% noise on each side")
arguments = parser.parse_args()

paths = sorted(arguments.images.glob("*.jpg"))
if not paths:
    parser.error(f"{arguments.images} contains no .jpg files. Set --images to a directory of M18K images.")
grader = Grader(model=arguments.model)
rng = np.random.default_rng(0)
errors_by_colour = defaultdict(list)
for path in paths:
    image = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE if arguments.gray else cv2.IMREAD_COLOR)
    label_path = path.parents[1] / "labels" / f"{path.stem}.txt"
    labels, _ = read_label_file(path, label_path, ClassList(label_path, ["cap", "cap"]))
    labelled_image = validate_labels(labels, path, {"cap": 0}, path.parent)
    assert image is not None and labelled_image is not None, path
    polygons_px = list_uncut_polygons(labelled_image)
    if arguments.label_boxes:
        label_boxes_px = np.reshape(list(map(compute_bounding_box, polygons_px)), (-1, 4))
        sides_px = np.tile(label_boxes_px[:, 2:] - label_boxes_px[:, :2], 2)
        boxes_px = label_boxes_px + sides_px * rng.normal(0, BOX_NOISE_RATIO, sides_px.shape)
        traced = trace_outlines(image, boxes_px)
        diameters_px = compute_major_axis(traced.ellipses.shapes)
        breadths_px = measure_polygons(traced.points_px).breadth
        sizes = list(map(MeasuredSize, boxes_px, diameters_px, breadths_px, ~traced.is_reliable))
    else:
        sizes = [MeasuredSize.from_observation(item.observations[0]) for item in grader.grade_image(image)]
    errors = compare_sizes(polygons_px, sizes)
    for colour in (path.name.split("-")[0], "all"):
        errors_by_colour[colour] += errors

missed = False
for colour, errors in sorted(errors_by_colour.items()):
    for kind, summary in summarize_size_errors(errors).items():
        print(
            f"{kind} {colour:5} {summary.items:5} caps  median diameter error {summary.diameter_error_pct:.2f}% "
            f"(bias {summary.diameter_bias_pct:+.2f}%)  breadth error {summary.breadth_error_pct:.2f}%  "
            f"from the box {summary.from_box_pct:.1f}%"
        )
        is_over_limit = summary.diameter_error_pct > MAX_ERROR_PCT or summary.from_box_pct >= MAX_FROM_BOX_PCT
        missed |= kind == "whole" and is_over_limit
sys.exit("A target was missed." if missed else 0)
