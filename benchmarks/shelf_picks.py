"""Score the shelf's pick detection on time-lapses that are generated from photos of real beds.

    python benchmarks/shelf_picks.py [--split val] [--count 28] [--seed 0] [--model MODEL.onnx] [--output DIRECTORY]

Each sequence has six images, 10 minutes to 4 hours apart, of one M18K photo or, for every fifth, a button-beds photo.
Caps are harvested before the second image and before the last, and a hand is in the fourth. Exits 1 if under 90% of
the harvested caps are recorded as picked, or if false picks exceed 3% of them.
"""

import argparse
import sys
from collections import Counter, defaultdict
from pathlib import Path

import cv2
import numpy as np
import yaml

from edge.inference import loading

PROJECT_DIRECTORY = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(PROJECT_DIRECTORY / "tests"))
from support.bed_scoring import create_scale_only_config, score_sequence  # noqa: E402
from support.bed_sequences import UNDERLAYS, SequenceOptions, create_circle, generate_sequence  # noqa: E402

DATA_DIRECTORY = PROJECT_DIRECTORY.parent / "shared/data"
INTERVALS_H = (1, 1 / 6, 4)
MIN_OUTLINE_COUNT = 15
MIN_PICKED_FRACTION, MAX_FALSE_FRACTION = 0.9, 0.03
COLUMNS = ("harvested", "tracked", "picked", "false", "retracted", "skipped")


def read_bed(split, index, rng):
    """Return the photo of sequence `index`, its outlines in pixels, and its approximate scale in px/mm."""
    if index % 5 == 4:
        circles = yaml.safe_load((PROJECT_DIRECTORY / "tests/fixtures/kept_out_caps.yaml").read_text())
        photo = cv2.imread(str(DATA_DIRECTORY / "button-beds/sample_mushroom_5.jpg"))
        return photo, [create_circle(*circle) for circle in circles], 2
    paths = sorted((DATA_DIRECTORY / "m18k" / split / "labels").glob("white*" if index % 2 else "brown*"))
    path = rng.choice([path for path in paths if path.read_text().count("\n") >= MIN_OUTLINE_COUNT])
    photo = cv2.imread(str(path.parents[1] / "images" / f"{path.stem}.jpg"))
    rows = [np.array(line.split()[1:], float) for line in path.read_text().splitlines()]
    return photo, [row.reshape(-1, 2) * photo.shape[1::-1] for row in rows], 3


def create_sequence(split, index, seed):
    """Return the options and the images of sequence `index`."""
    photo, outlines_px, px_per_mm = read_bed(split, index, np.random.default_rng([seed, index]))
    mycelium = cv2.imread(str(DATA_DIRECTORY / "button-beds/sample_mushroom_6.jpg"))[130:620, 620:1180]
    options = SequenceOptions(UNDERLAYS[index % len(UNDERLAYS)], px_per_mm, INTERVALS_H[index % len(INTERVALS_H)])
    return options, list(generate_sequence(photo, outlines_px, mycelium, options, [seed, index]))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--split", choices=("train", "val"), default="val")
    parser.add_argument("--count", type=int, default=28, help="the number of sequences")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--model", type=Path, help="by default the bundled model")
    parser.add_argument("--output", type=Path, help="write the images to this directory")
    arguments = parser.parse_args()
    if not (DATA_DIRECTORY / "m18k").is_dir() or arguments.count < 1:
        parser.error(f"--count must be at least 1, and {DATA_DIRECTORY} must contain m18k and button-beds.")

    cv2.setNumThreads(1)
    counts_by_underlay = defaultdict(Counter)
    sections = {"model": {"path": arguments.model}} if arguments.model else {}
    for index in range(arguments.count):
        options, bed_images = create_sequence(arguments.split, index, arguments.seed)
        for bed_image in bed_images if arguments.output else ():
            (directory := arguments.output / f"{index:02}-{options.underlay}").mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(directory / f"{1_700_000_000 + round(3600 * bed_image.hour)}.jpg"), bed_image.image)
        config = create_scale_only_config(*bed_images[0].image.shape[1::-1], options.px_per_mm, **sections)
        counts_by_underlay[options.underlay].update(score_sequence(config, loading.open_detector(config), bed_images))
    total = sum(counts_by_underlay.values(), Counter())
    print(f"{'':10}", *(f"{column:>9}" for column in COLUMNS))
    for name, counts in {**counts_by_underlay, "all": total}.items():
        cells = (f"{counts[column]:9}" for column in COLUMNS)
        print(f"{name:10}", *cells, f"{counts['picked'] / counts['harvested']:7.1%}")
    is_missed = total["picked"] < MIN_PICKED_FRACTION * total["harvested"]
    sys.exit("A target was missed." if is_missed or total["false"] > MAX_FALSE_FRACTION * total["harvested"] else 0)


if __name__ == "__main__":
    main()
