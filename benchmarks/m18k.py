"""Score `edge detect`, with default settings, against the outlines of the M18K dataset.

    python benchmarks/m18k.py [--model MODEL.onnx] [--images DIRECTORY] [--gray]

A detection is correct at a box IoU of 0.5 with an outline, which covers the cap's visible part. Pins are unlabelled,
so unmatched detections under 40 px are ignored. Exits 1 if F1 is under 0.89 or recall of brown caps is under 85%.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2

from edge.tools.training.bundled_model.scoring import score_detections

VALIDATION_IMAGES = Path(__file__).resolve().parents[2] / "shared/data/m18k/val/images"
MIN_F1, MIN_BROWN_RECALL = 0.89, 0.85

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--model", type=Path, help="by default the bundled model")
parser.add_argument("--images", type=Path, default=VALIDATION_IMAGES, help="labels are read from ../labels")
parser.add_argument("--gray", action="store_true", help="convert the images to gray, as from a monochrome camera")
arguments = parser.parse_args()

paths = sorted(arguments.images.glob("*.jpg"))
if not paths:
    parser.error(f"{arguments.images} contains no .jpg files. Set --images to a directory of M18K images.")
with TemporaryDirectory() as gray_directory:
    for path in paths if arguments.gray else ():
        cv2.imwrite(f"{gray_directory}/{path.stem}.png", cv2.imread(str(path), cv2.IMREAD_GRAYSCALE))
    command = [Path(sys.executable).with_name("edge"), "detect", gray_directory if arguments.gray else arguments.images]
    command += ["--json", *(["--model", arguments.model] if arguments.model else [])]
    items = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)["items"]

scores = score_detections(paths, items)
for name, score in scores.items():
    print(
        f"{name:5}  {score.label_count:5} caps  precision {score.precision:.3f}  recall {score.recall:.3f}  "
        f"F1 {score.f1:.3f}"
    )
missed = scores["all"].f1 < MIN_F1 or scores["brown"].recall < MIN_BROWN_RECALL
sys.exit("A target was missed." if missed else 0)
